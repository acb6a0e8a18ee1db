"""Compression against the theory of quantisers, and against plain NumPy."""

import numpy as np
import pytest

from speedproof.device import limit_threads
from speedproof.fde.search.compression import centroids as growth
from speedproof.fde.search.compression.encodings import compress_encodings, unpack_encodings
from speedproof.fde.search.compression.nearest import Points, find_nearest
from speedproof.fde.search.compression.residuals import choose_basis, compress
from speedproof.fde.search.compression.types import Centroids, unpack_digits, widen_scales

from support import unit_tokens


def words_with_noise(rng, words, count):
    return (words[rng.integers(0, len(words), count)] + 0.3 * unit_tokens(rng, count, words.shape[1])).astype("f4")


@pytest.mark.parametrize(("centroid_count", "token_count", "fraction"), [(37, 101, 1), (1500, 9000, 0.97)])
def test_the_nearest_centroid_is_found(centroid_count, token_count, fraction):
    rng = np.random.default_rng(0)
    centroids = Centroids.from_vectors(
        unit_tokens(rng, centroid_count, 30) * rng.uniform(0.7, 1.3, (centroid_count, 1))
    )
    vectors = centroids.vectors()[:, :30]
    tokens = words_with_noise(rng, vectors, token_count)
    closeness = tokens @ vectors.T - (vectors**2).sum(axis=1) / 2
    matches = find_nearest(Points.from_vectors(tokens), centroids)
    assert np.mean(matches.centroids == closeness.argmax(axis=1)) >= fraction
    np.testing.assert_allclose(matches.closeness, closeness[np.arange(token_count), matches.centroids], atol=0.01)
    with limit_threads(1):
        assert np.array_equal(find_nearest(Points.from_vectors(tokens), centroids), matches)


@pytest.mark.parametrize(("bits", "squared_error"), [(2, 0.1188), (4, 0.01154), (6, 0.00104)])
def test_normal_residuals_lose_what_the_best_uniform_quantiser_does(bits, squared_error):
    """The errors are from Max's table (1960). A token's own scale may do a little better."""
    rng = np.random.default_rng(0)
    centroids = Centroids.from_vectors(100 * unit_tokens(rng, 5, 128))
    codes = rng.integers(0, 5, 5000)
    residuals = rng.standard_normal((5000, 128), np.float32)
    tokens = centroids.vectors()[codes] + residuals
    basis = choose_basis(residuals, Centroids.from_vectors(np.zeros((5, 128))), codes, bits)
    stored = compress(tokens, centroids, codes, basis)
    decoded = widen_scales(stored.scales)[:, None] * ((unpack_digits(stored.digits) - 1.5) @ basis.directions)
    assert stored.digits.nbytes == 5000 * 128 * bits / 8
    assert np.mean((decoded - residuals) ** 2) == pytest.approx(squared_error, rel=0.15)


def test_a_new_topic_gets_centroids_of_its_own():
    rng = np.random.default_rng(0)
    old_words, new_words = unit_tokens(rng, 40, 32).reshape(2, 20, 32)
    tokens = words_with_noise(rng, np.concatenate([old_words, new_words]), 4000)
    old = Centroids.from_vectors(old_words)
    new, codes = growth.grow_centroids(tokens, old, 40, rng)
    squared_distances = ((tokens - old.followed_by(new).vectors()[codes]) ** 2).sum(axis=1)
    assert squared_distances.mean() < 1.5 * 0.3**2  # The noise alone; an old centroid would leave more than 1.


def test_the_centroids_never_outgrow_their_codes():
    assert growth.count_new_centroids(2**16 - 3, 10**8, 2**18) == 3
    assert growth.count_new_centroids(0, 0, 5) == 5


def test_an_encoding_keeps_its_zeros_and_its_direction():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(20, 1000)) * (rng.random((20, 1000)) < 0.5)).astype(np.float32)
    rows[0] = 0
    stored, scales = compress_encodings(rows)
    decoded = unpack_encodings(stored)[:, :1000] * scales[:, None]
    assert not decoded[rows == 0].any()
    assert ((decoded - rows) ** 2).sum() / (rows**2).sum() < 0.016  # Fifteen levels lose 1.3% of a normal variance.
