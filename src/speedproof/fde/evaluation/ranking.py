"""The workflow's measures: each query's first ten documents by row number, against exact MaxSim and judgements."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from speedproof.fde.evaluation.metrics import Metric, measure_query

DEPTH = 10
"""The length of a ranking: the measures are recall@10 and nDCG@10."""

_NDCG = Metric("ndcg", DEPTH)
_BLOCK_DOCUMENTS = 4096  # Bounds the size of one matrix of scores.


class Ranking:
    """Each query's best documents among those added so far. The earlier document wins a tie.

    `identical_documents` has, for each query, the row of the document that has the query's id, or -1. That document
    ranks below all others, which is how BEIR keeps a query from finding itself.
    """

    def __init__(self, query_count: int, identical_documents: np.ndarray | None = None) -> None:
        self.documents = np.empty((query_count, 0), np.int64)
        self._scores = np.empty((query_count, 0), np.float32)
        self._document_count = 0
        self._identical_documents = identical_documents

    def add(self, scores: np.ndarray) -> None:
        """Take in the next documents, by their `scores` of shape (queries, documents)."""
        new_documents = np.broadcast_to(self._document_count + np.arange(scores.shape[1]), scores.shape)
        self._document_count += scores.shape[1]
        if self._identical_documents is not None:
            scores = np.where(new_documents == self._identical_documents[:, None], -np.inf, scores)
        all_scores = np.hstack([self._scores, scores])
        all_documents = np.hstack([self.documents, new_documents])
        best = np.argsort(-all_scores, axis=1, kind="stable")[:, :DEPTH]
        self._scores = np.take_along_axis(all_scores, best, 1)
        self.documents = np.take_along_axis(all_documents, best, 1)


def rank(
    query_rows: np.ndarray, document_rows: np.ndarray, identical_documents: np.ndarray | None = None
) -> np.ndarray:
    """Return each query's first ten documents by the dot product of their encodings, best first."""
    ranking = Ranking(len(query_rows), identical_documents)
    for start in range(0, len(document_rows), _BLOCK_DOCUMENTS):
        ranking.add(query_rows @ document_rows[start : start + _BLOCK_DOCUMENTS].T)
    return ranking.documents


def recall(ranked: np.ndarray, exact: np.ndarray) -> float:
    """Return the fraction of queries whose best document in the `exact` ranking is anywhere in `ranked`."""
    return float((ranked == exact[:, :1]).any(axis=1).mean())


def ndcg(ranked: np.ndarray, pairs: np.ndarray, gains: np.ndarray) -> float:
    """Return the mean nDCG@10 over the queries that have a relevant document.

    Each row of `pairs` is a query and a document that is relevant to it.
    """
    relevant: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for (query, document), gain in zip(pairs.tolist(), gains.tolist(), strict=True):
        relevant[query][document] = gain
    return fmean(
        measure_query(ranked[query].tolist(), judged, [_NDCG])[_NDCG.name] for query, judged in relevant.items()
    )
