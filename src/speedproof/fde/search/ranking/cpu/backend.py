"""The host side of the search on the CPU: it calls the kernels for each query, and spreads the work over threads."""

import math

import numpy as np

from speedproof.core.stages import stage
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.fde.search.compression.encodings import NIBBLE_ZERO
from speedproof.fde.search.ranking.cpu import kernels
from speedproof.fde.search.ranking.types import PANEL_LANES, Corpus, Queries, Ranked, best_first, best_positions

# Rough costs, from which the thread pool decides how many threads are worth using.
_SECONDS_PER_SCANNED_TOKEN = 5e-10
_SECONDS_PER_RERANKED_TOKEN = 3e-8
_CACHE_LINE_BYTES = 64


class CpuBackend:
    """Searches with the Numba kernels. Threads share out the queries, or the documents if the queries are too few."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._mean_length = float(corpus.offsets[-1]) / (len(corpus.offsets) - 1)

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int) -> Ranked:
        """Return each query's best `k` of `rows`."""
        ranked = Ranked(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        scan_seconds = len(rows) * self._mean_length * _SECONDS_PER_SCANNED_TOKEN
        rerank_seconds = candidates * self._mean_length * _SECONDS_PER_RERANKED_TOKEN
        # Work of zero seconds stays on the calling thread, so only one of the two levels is split.
        if len(queries) > 1 and len(queries) >= thread_count():
            total_seconds = len(queries) * (scan_seconds + rerank_seconds)
            scan_seconds = rerank_seconds = 0.0
        else:
            total_seconds = 0.0

        def work(start: int, stop: int) -> None:
            for query in range(start, stop):
                with stage("Score centroids"):
                    table = self._centroid_table(queries, query)
                chosen = rows
                if len(rows) > candidates:
                    with stage("First stage"):
                        estimates = self._estimate(queries, query, table, rows, scan_seconds)
                        chosen = rows[best_positions(estimates, candidates)]
                with stage("Rerank"):
                    scores = self._rerank(queries, query, table, chosen, rerank_seconds)
                best = best_first(scores, k)
                ranked.rows[query] = chosen[best]
                ranked.scores[query] = scores[best]

        run_ranges(work, len(queries), total_seconds)
        return ranked

    def _centroid_table(self, queries: Queries, query: int) -> np.ndarray:
        centroids = self._corpus.centroids
        panels = _side_by_side(queries.values[queries.panels_of(query)])
        scales = queries.scales[queries.panels_of(query)]
        table = _aligned_empty((len(panels), len(centroids), PANEL_LANES), np.int16)
        kernels.score_centroids(panels, scales, centroids.values.view(np.int32), centroids.scales, table)
        return table

    def _estimate(
        self, queries: Queries, query: int, table: np.ndarray, rows: np.ndarray, seconds: float
    ) -> np.ndarray:
        corpus = self._corpus
        estimates = np.empty(len(rows), np.float32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            if queries.encodings is None or corpus.encodings is None:
                kernels.estimate_by_centroids(
                    table, corpus.tokens.codes, corpus.offsets, corpus.distinct_counts, rows[part], estimates[part]
                )
                return
            encoding = queries.encodings[query]
            kernels.estimate_by_encodings(
                encoding.view(np.int32),
                NIBBLE_ZERO * int(encoding.sum()),
                corpus.encodings.view(np.int32),
                corpus.encoding_scales,
                rows[part],
                estimates[part],
            )

        run_ranges(work, len(rows), seconds)
        return estimates

    def _rerank(self, queries: Queries, query: int, table: np.ndarray, rows: np.ndarray, seconds: float) -> np.ndarray:
        tokens = self._corpus.tokens
        panels = _side_by_side(queries.projections[queries.panels_of(query)])
        scales = queries.projection_scales[queries.panels_of(query)]
        scores = np.empty(len(rows), np.float32)

        def work(start: int, stop: int) -> None:
            kernels.rerank(
                panels,
                scales,
                table,
                tokens.codes,
                tokens.scales,
                tokens.digits,
                self._corpus.offsets,
                rows[start:stop],
                np.empty((kernels.UNPACKED_TOKENS, panels.shape[1]), np.int32),
                scores[start:stop],
            )

        run_ranges(work, len(rows), seconds)
        return scores * queries.units[query]


def _side_by_side(values: np.ndarray) -> np.ndarray:
    """Turn int8 of shape (panels, lanes, width) into the kernels' panels."""
    quads = values.view(np.int32).transpose(0, 2, 1)
    panels = _aligned_empty(quads.shape, np.int32)
    panels[...] = quads
    return panels


def _aligned_empty(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Return an array that starts on a cache line. A load that straddles two lines costs twice as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)
