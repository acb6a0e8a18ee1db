"""A corpus and queries of random values. They need no compression, and reach every value that a kernel can meet."""

from collections.abc import Sequence

import numpy as np

from speedproof.fde.search.compression.encodings import compress_encodings, round_query_encodings
from speedproof.fde.search.compression.types import Basis, Centroids, CompressedTokens, narrow_scales
from speedproof.fde.search.ranking.types import Corpus, Queries, prepare_queries
from speedproof.fde.types import offsets_from_lengths


def random_corpus(
    rng: np.random.Generator, lengths: np.ndarray, *, dimension: int, centroid_count: int, encoding_width: int = 0
) -> Corpus:
    """Return documents of these lengths. With an `encoding_width`, they have FDEs for the first stage."""
    token_count = int(lengths.sum())
    basis = Basis(
        axes=rng.standard_normal((dimension, dimension), np.float32) / np.float32(dimension**0.5),
        steps=rng.uniform(0.05, 0.2, dimension).astype(np.float32),
        digit_counts=rng.integers(1, 4, dimension, np.uint8),
    )
    tokens = CompressedTokens(
        codes=rng.integers(0, centroid_count, token_count, np.uint16),
        scales=narrow_scales(rng.random(token_count, np.float32)),
        digits=rng.integers(0, 2**32, (token_count, basis.word_count), np.uint32),
    )
    centroids = Centroids.from_vectors(rng.standard_normal((centroid_count, dimension), np.float32))
    offsets = offsets_from_lengths(lengths)
    distinct_counts = lengths.astype(np.uint32)
    if not encoding_width:
        return Corpus(offsets, distinct_counts, tokens, centroids, basis)
    encodings = rng.standard_normal((len(lengths), encoding_width), np.float32)
    encodings[lengths == 0] = 0
    return Corpus(offsets, distinct_counts, tokens, centroids, basis, *compress_encodings(encodings))


def random_queries(rng: np.random.Generator, lengths: Sequence[int], corpus: Corpus) -> Queries:
    """Return queries of these lengths for `corpus`."""
    encodings = None
    if corpus.encodings is not None:
        encodings = round_query_encodings(rng.normal(size=(len(lengths), 2 * corpus.encodings.shape[1])))
    return prepare_queries([rng.normal(size=(length, len(corpus.basis.axes))) for length in lengths], corpus, encodings)
