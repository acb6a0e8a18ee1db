"""Generated embeddings with some of the structure of real ones, so that recall means something."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speedproof.fde.batches import Batch, Budget, offsets_of
from speedproof.fde.io import Collection

_VOCABULARY = 8192
_QUERY_TOKENS = 32
_NOISE = 0.5


def generate(
    rng: np.random.Generator, *, documents: int, queries: int, shortest: int, longest: int, dimension: int
) -> tuple[Collection, Collection | None]:
    """Each token is a word's vector plus noise, at unit length. A query takes half its words from one document."""
    vocabulary = rng.standard_normal((_VOCABULARY, dimension), np.float32)
    lengths = rng.integers(shortest, longest + 1, documents)
    offsets = offsets_of(lengths)
    words = rng.integers(0, _VOCABULARY, offsets[-1], np.int16)
    query_words = rng.integers(0, _VOCABULARY, (queries, _QUERY_TOKENS), np.int16)
    for row, document in zip(query_words, rng.choice(np.flatnonzero(lengths), queries), strict=True):
        row[::2] = rng.choice(words[offsets[document] : offsets[document + 1]], len(row[::2]))

    def collection(side: str, words: np.ndarray, offsets: np.ndarray, seed: int) -> Collection:
        def read(budget: Budget) -> Iterator[Batch]:
            noise = np.random.default_rng(seed)
            for start, stop in budget.cut(offsets, 4 * dimension):
                tokens = vocabulary[words[offsets[start] : offsets[stop]]]
                tokens += _NOISE * noise.standard_normal(tokens.shape, np.float32)
                tokens /= np.linalg.norm(tokens, axis=1, keepdims=True)
                yield Batch([tokens], np.diff(offsets[start : stop + 1]))

        return Collection(Path("generated"), side, len(offsets) - 1, dimension, None, read)

    document_seed, query_seed = rng.integers(2**63, size=2).tolist()
    asked = collection("queries", query_words.ravel(), np.arange(queries + 1) * _QUERY_TOKENS, query_seed)
    return collection("documents", words, offsets, document_seed), asked if queries else None
