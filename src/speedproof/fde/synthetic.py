"""Generated embeddings with some of the structure of real ones, so that recall means something."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.fde.dataset import Dataset
from speedproof.fde.io.collection import Collection
from speedproof.fde.types import Batch, Budget, offsets_from_lengths

_VOCABULARY_WORDS = 8192
_QUERY_TOKENS = 32
_NOISE = 0.5


@dataclass(frozen=True)
class Sizes:
    """How many documents and queries to generate, and the range of the documents' lengths."""

    documents: int
    queries: int
    min_tokens: int
    max_tokens: int


def generate_dataset(rng: np.random.Generator, sizes: Sizes, dimension: int) -> Dataset:
    """Return random documents and queries. Each token is a word's vector plus noise, scaled to unit length."""
    vocabulary = rng.standard_normal((_VOCABULARY_WORDS, dimension), np.float32)
    lengths = rng.integers(sizes.min_tokens, sizes.max_tokens + 1, sizes.documents)
    offsets = offsets_from_lengths(lengths)
    words = rng.integers(0, _VOCABULARY_WORDS, offsets[-1], np.int16)

    # A query takes every other word from one document, which makes that document its best match.
    query_words = rng.integers(0, _VOCABULARY_WORDS, (sizes.queries, _QUERY_TOKENS), np.int16)
    for query, document in zip(query_words, rng.choice(np.flatnonzero(lengths), sizes.queries), strict=True):
        query[::2] = rng.choice(words[offsets[document] : offsets[document + 1]], len(query[::2]))

    document_seed, query_seed = rng.integers(2**63, size=2).tolist()
    documents = _embed_words("documents", vocabulary, words, offsets, document_seed)
    if not sizes.queries:
        return Dataset(documents)
    query_offsets = np.arange(sizes.queries + 1) * _QUERY_TOKENS
    return Dataset(documents, _embed_words("queries", vocabulary, query_words.ravel(), query_offsets, query_seed))


def _embed_words(side: str, vocabulary: np.ndarray, words: np.ndarray, offsets: np.ndarray, seed: int) -> Collection:
    """Return a collection that makes its tokens as it is read, so that a large one never has to fit in memory."""
    dimension = vocabulary.shape[1]

    def read(budget: Budget) -> Iterator[Batch]:
        noise = np.random.default_rng(seed)  # Seeded anew, so that every reading gives the same tokens.
        for start, stop in budget.cut(offsets, 4 * dimension):
            tokens = vocabulary[words[offsets[start] : offsets[stop]]]
            tokens += _NOISE * noise.standard_normal(tokens.shape, np.float32)
            tokens /= np.linalg.norm(tokens, axis=1, keepdims=True)
            yield Batch([tokens], np.diff(offsets[start : stop + 1]))

    return Collection(Path("generated"), side, len(offsets) - 1, dimension, None, read)
