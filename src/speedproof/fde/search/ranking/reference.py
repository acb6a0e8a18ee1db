"""Both stages of a search in plain NumPy. Floats hold the integers exactly here, and let BLAS multiply them."""

import numpy as np

from speedproof.core.stages import stage
from speedproof.fde.search.compression.encodings import unpack_encodings
from speedproof.fde.search.compression.types import CENTROID_ZERO, DIGIT_ZERO, unpack_digits, widen_scales
from speedproof.fde.search.ranking.types import Corpus, Queries, Ranked

_ENCODINGS_AT_ONCE = 1024


class ReferenceBackend:
    """Searches one query and one document at a time."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._centroids = corpus.centroids.values - np.float32(CENTROID_ZERO)

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int) -> Ranked:
        """Return each query's best `k` of `rows`."""
        ranked = Ranked(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        for query in range(len(queries)):
            with stage("Score centroids"):
                table = self._centroid_table(queries, query)
            with stage("First stage"):
                if queries.encodings is None:
                    estimates = self._estimate_by_centroids(table, rows)
                else:
                    estimates = self._estimate_by_encodings(queries.encodings[query], rows)
                chosen = np.sort(rows[np.argsort(-estimates, kind="stable")[:candidates]])
            with stage("Rerank"):
                scores = self._rerank(queries, query, table, chosen)
            best = np.argsort(-scores, kind="stable")[:k]
            ranked.rows[query] = chosen[best]
            ranked.scores[query] = scores[best]
        return ranked

    def _centroid_table(self, queries: Queries, query: int) -> np.ndarray:
        """Return the score of each centroid for each of the query's tokens, in the shape (centroids, tokens)."""
        panels = queries.panels_of(query)
        tokens = queries.values[panels].reshape(-1, queries.values.shape[2])
        products = self._centroids @ tokens.T.astype(np.float32)
        return (products * self._corpus.centroids.scales[:, None] * queries.scales[panels].ravel()).astype(np.int16)

    def _estimate_by_centroids(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return MaxSim as it would be if each of the documents' tokens were its centroid."""
        offsets = self._corpus.offsets
        estimates = np.zeros(len(rows), np.float32)
        for position, row in enumerate(rows):
            codes = self._corpus.tokens.codes[offsets[row] : offsets[row + 1]]
            if len(codes):
                estimates[position] = table[codes].max(axis=0).sum()
        return estimates

    def _estimate_by_encodings(self, encoding: np.ndarray, rows: np.ndarray) -> np.ndarray:
        corpus = self._corpus
        assert corpus.encodings is not None and corpus.encoding_scales is not None
        products = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _ENCODINGS_AT_ONCE):
            block = slice(start, start + _ENCODINGS_AT_ONCE)
            products[block] = unpack_encodings(corpus.encodings[rows[block]]) @ encoding.astype(np.float64)
        return products * corpus.encoding_scales[rows]

    def _rerank(self, queries: Queries, query: int, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return MaxSim over the documents' compressed tokens."""
        stored = self._corpus.tokens
        panels = queries.panels_of(query)
        projections = queries.projections[panels] * queries.projection_scales[panels, :, None]
        projections = projections.reshape(-1, projections.shape[2])
        scores = np.zeros(len(rows), np.float32)
        for position, row in enumerate(rows):
            tokens = slice(self._corpus.offsets[row], self._corpus.offsets[row + 1])
            if tokens.start == tokens.stop:
                continue
            digits = unpack_digits(stored.digits[tokens]).astype(np.float32) - DIGIT_ZERO
            residual_scores = widen_scales(stored.scales[tokens])[:, None] * (digits @ projections.T)
            scores[position] = (table[stored.codes[tokens]] + residual_scores).max(axis=0).sum() * queries.units[query]
        return scores
