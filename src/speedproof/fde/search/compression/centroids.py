"""Adding centroids as an index grows.

A centroid never changes once a token uses it, so no token is ever compressed twice. Instead, each block of new tokens
brings new centroids, which k-means puts where the old ones fit worst. New topics thus get centroids of their own,
however the index began.
"""

import math

import numpy as np

from speedproof.fde.search.compression.nearest import Points, find_nearest, move_to_means
from speedproof.fde.search.compression.types import MAX_CENTROIDS, Centroids

_CENTROIDS_PER_ROOT = 10
_ROUNDS = 4


def count_new_centroids(centroid_count: int, token_count: int, new_token_count: int) -> int:
    """Return how many centroids the new tokens bring, so that their number follows the square root of the tokens'."""
    wanted_before = _wanted_centroids(token_count)
    wanted = _wanted_centroids(token_count + new_token_count)
    # An index whose documents come and go may gather more than are wanted, but only up to twice as many.
    room = min(2 * wanted, MAX_CENTROIDS) - centroid_count
    return max(0, min(wanted - wanted_before, room, new_token_count))


def _wanted_centroids(token_count: int) -> int:
    return int(_CENTROIDS_PER_ROOT * math.sqrt(token_count))


def grow_centroids(
    tokens: np.ndarray, old: Centroids, new_count: int, rng: np.random.Generator
) -> tuple[Centroids, np.ndarray]:
    """Return up to `new_count` new centroids, and each token's centroid among the old ones followed by the new."""
    points = Points.from_vectors(tokens)
    if len(old):
        codes, old_closeness = find_nearest(points, old)
        squared_distances = np.einsum("ij,ij->i", tokens, tokens) - 2 * old_closeness
    else:
        codes = np.zeros(len(tokens), np.int32)
        old_closeness = np.full(len(tokens), -np.inf, np.float32)
        squared_distances = np.ones(len(tokens))
    if new_count == 0:
        return old.take(np.arange(0)), codes

    # As in k-means++, a token's chance to start a centroid grows with its distance from those that exist.
    priorities = np.maximum(squared_distances, 0) / rng.exponential(size=len(tokens))
    new = Centroids.from_vectors(tokens[np.argsort(-priorities, kind="stable")[:new_count]])
    for _ in range(_ROUNDS):
        labels, closeness = find_nearest(points, new)
        labels[closeness <= old_closeness] = -1
        new = move_to_means(new, tokens, labels)

    moved = np.flatnonzero(labels >= 0)
    used, numbers = np.unique(labels[moved], return_inverse=True)
    codes[moved] = len(old) + numbers
    return new.take(used), codes
