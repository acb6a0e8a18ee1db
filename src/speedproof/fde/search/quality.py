"""Exact MaxSim, against which the encodings are measured."""

from typing import NamedTuple

import numpy as np

from speedproof.fde.types import Batch, Budget

_BLOCK_TOKENS = 4096  # Bounds the size of one matrix of scores.


class _Block(NamedTuple):
    """A few items of a batch. Empty ones are left out, since `reduceat` can't reduce an empty range."""

    items: np.ndarray
    starts: np.ndarray
    tokens: np.ndarray


def _cut_into_blocks(batch: Batch) -> list[_Block]:
    blocks = []
    # At one byte for each token, the budget counts tokens.
    for start, stop in Budget(max_bytes=_BLOCK_TOKENS, row_bytes=0).cut(batch.offsets, token_bytes=1):
        part = batch.part(start, stop)
        nonempty = np.flatnonzero(part.lengths)
        if len(nonempty):
            tokens = np.concatenate(part.pieces, dtype=np.float32)
            blocks.append(_Block(start + nonempty, part.offsets[nonempty], tokens))
    return blocks


def maxsim(queries: Batch, documents: Batch) -> np.ndarray:
    """Return the exact scores, of shape (queries, documents).

    A score is the sum, over the query's tokens, of each one's best dot product with a token of the document. It is zero
    if either is empty.
    """
    scores = np.zeros((len(queries), len(documents)), np.float32)
    query_blocks = _cut_into_blocks(queries)
    for document_block in _cut_into_blocks(documents):
        for query_block in query_blocks:
            products = query_block.tokens @ document_block.tokens.T
            best = np.maximum.reduceat(products, document_block.starts, axis=1)
            scores[np.ix_(query_block.items, document_block.items)] = np.add.reduceat(best, query_block.starts, axis=0)
    return scores
