"""Finding each token's nearest centroid, in 8-bit integers.

With many centroids the search has two levels. The centroids are clustered into groups, and a token is compared only
with those in its few nearest groups. A token that thereby misses its nearest centroid just has a longer residual.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from speedproof.cpu.threads import run_ranges
from speedproof.fde.search.compression.kernels import MAX_KEPT, keep_nearest
from speedproof.fde.search.compression.products import TILE
from speedproof.fde.search.compression.types import Centroids, quantize_rows
from speedproof.fde.types import offsets_from_lengths

# Below these sizes, making the groups would take longer than it saves.
_MIN_CENTROIDS_FOR_GROUPS = 1024
_MIN_TOKENS_FOR_GROUPS = 8192
_GROUPING_ROUNDS = 3
# A thread works on this many tokens at a time, which stay in its cache while they visit the groups.
_CHUNK_TOKENS = 8192
_SECONDS_PER_PRODUCT = 1e-11


@dataclass(frozen=True)
class Points:
    """Vectors to be clustered, with their 8-bit form."""

    vectors: np.ndarray
    values: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> "Points":
        """Round float32 vectors of shape (points, dimension)."""
        count, dimension = vectors.shape
        values = np.empty((count, dimension + -dimension % 4), np.int8)
        scales = np.empty(count, np.float32)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, 1024):  # NumPy's temporaries then stay in the cache.
                chunk = slice(first, min(first + 1024, stop))
                values[chunk], scales[chunk] = quantize_rows(vectors[chunk], 127)

        run_ranges(work, count, vectors.size * 2e-9)
        return cls(vectors, values, scales)

    def __len__(self) -> int:
        return len(self.scales)


class Matches(NamedTuple):
    """For each point, the number of its nearest centroid, and `point · centroid - |centroid|² / 2`."""

    centroids: np.ndarray
    closeness: np.ndarray


def find_nearest(points: Points, centroids: Centroids) -> Matches:
    """Return each point's nearest centroid, or nearly so. The result doesn't depend on the number of threads."""
    matches = Matches(np.empty(len(points), np.int32), np.empty(len(points), np.float32))
    groups = None
    compared = len(centroids)
    if len(centroids) >= _MIN_CENTROIDS_FOR_GROUPS and len(points) >= _MIN_TOKENS_FOR_GROUPS:
        groups = _make_groups(centroids)
        compared = 3 * len(groups.centers)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, _CHUNK_TOKENS):
            chunk = slice(first, min(first + _CHUNK_TOKENS, stop))
            if groups is None:
                nearest, closeness = _compare_with_all(points, chunk, centroids, kept=1)
            else:
                nearest, closeness = _compare_in_groups(points, chunk, groups)
            matches.centroids[chunk] = nearest[:, 0]
            matches.closeness[chunk] = closeness[:, 0]

    run_ranges(work, len(points), points.values.size * compared * _SECONDS_PER_PRODUCT)
    return matches


def move_to_means(centroids: Centroids, vectors: np.ndarray, labels: np.ndarray) -> Centroids:
    """Return the mean of the vectors with each centroid's label. A centroid without any stays; -1 labels none."""
    members = np.flatnonzero(labels >= 0)
    membership = scipy.sparse.csr_array(
        (np.ones(len(members), np.float32), (labels[members], members)), shape=(len(centroids), len(vectors))
    )
    counts = np.diff(membership.indptr)[:, None]
    means = (membership @ vectors) / np.maximum(counts, 1).astype(np.float32)
    return Centroids.from_vectors(np.where(counts > 0, means, centroids.vectors()[:, : vectors.shape[1]]))


@dataclass(frozen=True)
class _Groups:
    centers: Centroids
    members: Centroids
    """All centroids, one group after another."""
    offsets: np.ndarray
    numbers: np.ndarray
    """Each member's number among the original centroids."""


def _make_groups(centroids: Centroids) -> _Groups:
    # This number makes the two levels cost about the same.
    count = math.isqrt(4 * len(centroids))
    points = Points.from_vectors(centroids.vectors())
    centers = centroids.take(np.linspace(0, len(centroids) - 1, count).astype(np.int64))
    # All centres get one length. Otherwise a short one would be near to everything, and most tokens would visit its
    # huge group.
    length = math.sqrt(centroids.squared_norms.mean())
    for _ in range(_GROUPING_ROUNDS):
        centers = move_to_means(centers, points.vectors, find_nearest(points, centers).centroids)
        centers = Centroids(centers.values, centers.scales * length / np.sqrt(centers.squared_norms + 1e-30))
    labels = find_nearest(points, centers).centroids

    sizes = np.bincount(labels, minlength=count)
    filled = np.flatnonzero(sizes)  # A token must never visit only empty groups.
    numbers = np.argsort(labels, kind="stable")
    return _Groups(centers.take(filled), centroids.take(numbers), offsets_from_lengths(sizes[filled]), numbers)


def _compare_with_all(points: Points, chunk: slice, centroids: Centroids, kept: int) -> tuple[np.ndarray, np.ndarray]:
    count = chunk.stop - chunk.start
    return _compare(
        points, chunk, centroids, np.array([0, len(centroids)]), np.arange(count), np.array([0, count]), kept
    )


def _compare_in_groups(points: Points, chunk: slice, groups: _Groups) -> tuple[np.ndarray, np.ndarray]:
    visit_count = min(MAX_KEPT, len(groups.centers))
    visited, _ = _compare_with_all(points, chunk, groups.centers, visit_count)
    visits = visited.ravel().astype(np.uint16)  # NumPy sorts 16-bit keys in linear time.
    visitors = np.argsort(visits, kind="stable") // visit_count
    visitor_offsets = offsets_from_lengths(np.bincount(visits, minlength=len(groups.centers)))
    members, closeness = _compare(points, chunk, groups.members, groups.offsets, visitors, visitor_offsets, kept=1)
    return groups.numbers[members], closeness


def _compare(
    points: Points,
    chunk: slice,
    centroids: Centroids,
    group_offsets: np.ndarray,
    visitors: np.ndarray,
    visitor_offsets: np.ndarray,
    kept: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `kept` nearest centroids of each point of the chunk, and their closeness. See `keep_nearest`."""
    tokens = points.values[chunk].view(np.int32)
    nearest = np.zeros((len(tokens), kept), np.int32)
    closeness = np.full(nearest.shape, -np.inf, np.float32)
    keep_nearest(
        tokens,
        points.scales[chunk],
        centroids.values.view(np.int32),
        centroids.scales,
        centroids.squared_norms,
        visitors,
        visitor_offsets,
        group_offsets,
        np.empty((tokens.shape[1], TILE), np.int32),
        closeness,
        nearest,
    )
    return nearest, closeness
