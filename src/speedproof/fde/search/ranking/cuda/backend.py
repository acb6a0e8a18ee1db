"""The host side of the search on a GPU: it keeps the corpus there, and takes the queries through in chunks."""

from collections.abc import Iterator

import numpy as np

from speedproof.core.stages import stage
from speedproof.device.base import Device, DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.fde.search.ranking.cuda import launches
from speedproof.fde.search.ranking.cuda.arrays import DeviceQueries, upload_corpus, upload_queries
from speedproof.fde.search.ranking.types import PANEL_LANES, Corpus, Queries, Ranked
from speedproof.fde.types import Budget

_CHUNK_BYTES = 512 * 2**20
# A query has at most 128 panels, so a chunk's stay within the 65,535 blocks that a grid may have along y.
_CHUNK_QUERIES = 256
_BYTES_PER_ROW = 6  # Its estimate, and its share of what the selection keeps on the way.
_BYTES_PER_CANDIDATE = 20  # Its row and its score, before and after each selection.


class CudaBackend:
    """Searches on a GPU or its emulator. Several threads may share it, since each call has its own scratch arrays."""

    def __init__(self, device: Device, corpus: Corpus) -> None:
        self._device = device
        self._corpus = upload_corpus(device, corpus)
        # Searches without a subset all pass the same array of rows, so its copy on the device is kept.
        self._latest_rows: tuple[np.ndarray | None, DeviceArray] = (None, None)

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int, chunk_limit: BatchLimit) -> Ranked:
        """Return each query's best `k` of `rows`. `chunk_limit`, in bytes, is lowered when memory runs out."""
        device_rows = self._upload_rows(rows)
        ranked = Ranked(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        for start, stop in self._cut_chunks(queries, len(rows), candidates, chunk_limit):
            ranked.rows[start:stop], ranked.scores[start:stop] = self._rank_chunk(
                upload_queries(self._device, queries, start, stop), device_rows, candidates, k
            )
        return ranked

    def _upload_rows(self, rows: np.ndarray) -> DeviceArray:
        latest_rows, device_rows = self._latest_rows
        if rows is not latest_rows:
            device_rows = self._device.upload(rows.astype(np.int32))
            self._device.synchronize()  # Another thread may use them on another stream.
            self._latest_rows = (rows, device_rows)
        return device_rows

    def _cut_chunks(
        self, queries: Queries, row_count: int, candidates: int, chunk_limit: BatchLimit
    ) -> Iterator[tuple[int, int]]:
        """Return the ranges of queries whose tables and scores stay within the limit."""
        token_bytes = 2 * self._corpus.centroid_count + queries.values.shape[2] + queries.projections.shape[2]
        panel_bytes = PANEL_LANES * token_bytes
        query_bytes = _BYTES_PER_ROW * row_count + _BYTES_PER_CANDIDATE * candidates
        if queries.encodings is not None:
            query_bytes += queries.encodings.shape[1]
        sizes = np.diff(queries.panel_offsets) * panel_bytes + query_bytes
        # A chunk holds at least one query, so a limit below the smallest would change nothing.
        chunk_bytes = chunk_limit.take(min(int(sizes.sum()), _CHUNK_BYTES), smallest=int(sizes.min()))
        return Budget(chunk_bytes, query_bytes, _CHUNK_QUERIES).cut(queries.panel_offsets, panel_bytes)

    def _rank_chunk(self, queries: DeviceQueries, rows: DeviceArray, candidates: int, k: int) -> Ranked:
        """Queue all stages, and wait only for the hits."""
        device = self._device
        with stage("Score centroids"):
            table = launches.score_centroids(device, self._corpus, queries)
        if len(rows) > candidates:
            with stage("First stage"):
                _, rows = launches.keep_best(device, self._estimate(queries, table, rows), rows, candidates)
        with stage("Rerank"):
            scores = launches.rerank(device, self._corpus, queries, table, rows)
            scores, rows = launches.keep_best(device, scores, rows, k)

        hit_rows = device.download(rows)
        hit_scores = device.download(scores)
        order = np.argsort(-hit_scores, axis=1, kind="stable")  # The rows still ascend, so the earlier wins a tie.
        return Ranked(np.take_along_axis(hit_rows, order, axis=1), np.take_along_axis(hit_scores, order, axis=1))

    def _estimate(self, queries: DeviceQueries, table: DeviceArray, rows: DeviceArray) -> DeviceArray:
        if queries.encodings is None:
            return launches.estimate_by_centroids(self._device, self._corpus, queries, table, rows)
        return launches.estimate_by_encodings(self._device, self._corpus, queries, rows)
