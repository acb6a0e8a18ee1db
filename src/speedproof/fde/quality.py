"""How well encodings retrieve: against exact MaxSim, and against judgements."""

from collections import defaultdict

import numpy as np

from speedproof.fde.batches import Batch, Budget

DEPTH = 10
_BLOCK_TOKENS = 4096


class Ranking:
    """Each query's best documents among those added so far. The earlier document wins a tie."""

    def __init__(self, queries: int) -> None:
        self.documents = np.empty((queries, 0), np.int64)
        self._scores = np.empty((queries, 0), np.float32)
        self._added = 0

    def add(self, scores: np.ndarray) -> None:
        """`scores` is (queries, the next documents)."""
        numbers = np.broadcast_to(self._added + np.arange(scores.shape[1]), scores.shape)
        self._added += scores.shape[1]
        scores, numbers = np.hstack([self._scores, scores]), np.hstack([self.documents, numbers])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :DEPTH]
        self._scores, self.documents = (np.take_along_axis(scores, best, 1), np.take_along_axis(numbers, best, 1))


def _blocks(batch: Batch) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The items that have tokens, a few at a time: their numbers, where each starts, and the tokens."""
    blocks = []
    for start, stop in Budget(_BLOCK_TOKENS, 0).cut(batch.offsets, 1):
        part = batch.part(start, stop)
        if len(filled := np.flatnonzero(part.lengths)):
            blocks.append((start + filled, part.offsets[filled], np.concatenate(part.pieces, dtype=np.float32)))
    return blocks


def maxsim(queries: Batch, documents: Batch) -> np.ndarray:
    """For each query and document, the sum of each query token's best dot product. Zero if either is empty."""
    scores = np.zeros((len(queries), len(documents)), np.float32)
    query_blocks = _blocks(queries)
    for columns, document_starts, document_tokens in _blocks(documents):
        for rows, query_starts, query_tokens in query_blocks:
            best = np.maximum.reduceat(query_tokens @ document_tokens.T, document_starts, axis=1)
            scores[np.ix_(rows, columns)] = np.add.reduceat(best, query_starts, axis=0)
    return scores


def rank(query_rows: np.ndarray, document_rows: np.ndarray) -> np.ndarray:
    """Each query's first ten documents by dot product."""
    ranking = Ranking(len(query_rows))
    for start in range(0, len(document_rows), _BLOCK_TOKENS):
        ranking.add(query_rows @ document_rows[start : start + _BLOCK_TOKENS].T)
    return ranking.documents


def recall(ranked: np.ndarray, exact: np.ndarray) -> float:
    """How often MaxSim's best document is among the first ten."""
    return float((ranked == exact[:, :1]).any(axis=1).mean())


def ndcg(ranked: np.ndarray, pairs: np.ndarray, gains: np.ndarray) -> float:
    """Mean nDCG@10 over the queries with a relevant document. Gains are linear, as in trec_eval."""
    relevant: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for (query, document), gain in zip(pairs.tolist(), gains.tolist(), strict=True):
        relevant[query][document] = gain

    def discounted(values: list[float]) -> float:
        return float(np.sum(values / np.log2(np.arange(len(values)) + 2)))

    scores = [
        discounted([found.get(document, 0) for document in ranked[query].tolist()])
        / discounted(sorted(found.values(), reverse=True)[:DEPTH])
        for query, found in relevant.items()
    ]
    return float(np.mean(scores))
