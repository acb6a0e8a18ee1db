"""Adding centroids as an index grows.

A centroid never changes once a token uses it, so no token is ever compressed twice. Instead, each block of new tokens
brings new centroids, which k-means puts where the old ones fit worst. New topics thus get centroids of their own,
however the index began.
"""

import math

import numpy as np

from speedproof.fde.search.compression.nearest import Matches, Points, find_nearest, move_to_means
from speedproof.fde.search.compression.types import MAX_CENTROIDS, Centroids

_CENTROIDS_PER_ROOT = 10
# Centroids that are fitted to a smaller block than this serve later tokens less well, so it brings more of them.
_LARGE_BLOCK_TOKENS = 2**18
_SMALL_BLOCK_FACTOR = 2
# Each round of k-means keeps the most useful centroids, and adds seeds until it has this many times the wanted number.
_SURPLUS_BY_ROUND = (2, 2, 2, 1)
_FIRST_ROUNDS = 2
_TOKENS_PER_MISSING_CENTROID = 20


def count_new_centroids(centroid_count: int, token_count: int, new_token_count: int) -> int:
    """Return how many centroids the new tokens bring, so that their number follows the square root of the tokens'."""
    factor = np.interp(new_token_count, [0, _LARGE_BLOCK_TOKENS], [_SMALL_BLOCK_FACTOR, 1])
    usual_before = _CENTROIDS_PER_ROOT * math.sqrt(token_count)
    usual = _CENTROIDS_PER_ROOT * math.sqrt(token_count + new_token_count)
    count = int(factor * usual) - int(factor * usual_before)
    # Earlier tokens may have been too repetitive to use their share, or their documents may have been deleted.
    count += min(max(0, int(usual_before) - centroid_count), new_token_count // _TOKENS_PER_MISSING_CENTROID)
    # An index whose documents come and go gathers more than usual, but not without end.
    room = min(int(2 * _SMALL_BLOCK_FACTOR * usual), MAX_CENTROIDS) - centroid_count
    return max(0, min(count, room, new_token_count))


def grow_centroids(
    tokens: np.ndarray, old: Centroids, new_count: int, rng: np.random.Generator
) -> tuple[Centroids, np.ndarray]:
    """Return up to `new_count` new centroids, and each token's centroid among the old ones followed by the new."""
    points = Points.from_vectors(tokens)
    if len(old) == 0:
        new, labels = _fit_first(points, new_count, rng)
        codes = labels
    else:
        matches = find_nearest(points, old)
        codes = matches.centroids
        if new_count == 0:
            return old.take(np.arange(0)), codes
        new, labels = _fit_beside(points, matches, new_count, rng)

    moved = np.flatnonzero(labels >= 0)
    used, numbers = np.unique(labels[moved], return_inverse=True)
    codes[moved] = len(old) + numbers
    return new.take(used), codes


def _fit_first(points: Points, count: int, rng: np.random.Generator) -> tuple[Centroids, np.ndarray]:
    """Return an index's first centroids, and each point's label."""
    # Random tokens are mostly common words. So they give only some of the centroids, and the rest go between them.
    centroids = Centroids.from_vectors(points.vectors[rng.choice(len(points), math.ceil(count / 3), replace=False)])
    centroids = move_to_means(centroids, points.vectors, find_nearest(points, centroids).centroids)
    if count > len(centroids):
        others, _ = _fit_beside(points, find_nearest(points, centroids), count - len(centroids), rng)
        centroids = centroids.followed_by(others)
    for _ in range(_FIRST_ROUNDS):
        labels = find_nearest(points, centroids).centroids
        centroids = move_to_means(centroids, points.vectors, labels)
    return centroids, labels


def _fit_beside(points: Points, old: Matches, count: int, rng: np.random.Generator) -> tuple[Centroids, np.ndarray]:
    """Return centroids for the points that the old ones fit worst, and each point's label. -1 means an old centroid."""
    squared_norms = np.einsum("ij,ij->i", points.vectors, points.vectors)
    centroids = Centroids.from_vectors(points.vectors[:0])
    usefulness: np.ndarray = np.zeros(0)
    best_closeness = old.closeness
    for surplus in _SURPLUS_BY_ROUND:
        centroids = centroids.take(np.argsort(-usefulness, kind="stable")[:count])
        # As in k-means++, a point's chance to start a centroid grows with its distance from those that exist.
        priorities = np.maximum(squared_norms - 2 * best_closeness, 0) / rng.exponential(size=len(points))
        seeds = np.argsort(-priorities)[: surplus * count - len(centroids)]
        centroids = centroids.followed_by(Centroids.from_vectors(points.vectors[seeds]))

        labels, closeness = find_nearest(points, centroids)
        best_closeness = np.maximum(closeness, old.closeness)
        usefulness = np.bincount(labels, best_closeness - old.closeness, len(centroids))
        labels[closeness <= old.closeness] = -1
        centroids = move_to_means(centroids, points.vectors, labels)
    return centroids, labels
