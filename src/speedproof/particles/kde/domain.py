"""A box with a boundary, and the images of points in it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speedproof.particles.kde.types import Mixture
from speedproof.particles.numerics.constants import REACH

_FLAT_WIDTH = 2  # A kernel this many lengths of an axis wide is flat on it, to 3e-9.
_QUADRATURE_NODES = 16


@dataclass(frozen=True, eq=False)
class Images:
    """Copies of some points. A density at `places`, times `signs`, adds to that at the points of these `indices`."""

    places: np.ndarray
    indices: np.ndarray
    signs: np.ndarray

    @classmethod
    def joined(cls, parts: list["Images"]) -> "Images":
        """Return all the images of `parts`."""
        return cls(
            np.concatenate([part.places for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.signs for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class Domain:
    """The box from `low` to `high`. All points are (count, axes)."""

    low: np.ndarray
    high: np.ndarray
    boundary: str

    @property
    def length(self) -> np.ndarray:
        """The box's length on each axis."""
        return self.high - self.low

    @property
    def flat_widths(self) -> np.ndarray:
        """The bandwidths beyond which a kernel gives the same flat density, at the cost of ever more images."""
        return _FLAT_WIDTH * self.length

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point is in the box or on its edge."""
        return np.logical_and.reduce((self.low <= points) & (points <= self.high), axis=1)

    def confine(self, points: np.ndarray) -> np.ndarray:
        """Return the points wrapped into a periodic box, or folded into any other."""
        outside = (points < self.low) | (points > self.high)
        if not outside.any():
            return points
        if self.boundary == "periodic":
            return np.where(outside, self.low + (points - self.low) % self.length, points)
        # Each point is measured from the wall that it crossed, since the other may be too far away to keep its digits.
        is_below = points < self.low
        depth = np.where(is_below, self.low - points, points - self.high) % (2 * self.length)
        depth = np.minimum(depth, 2 * self.length - depth)
        folded = np.where(is_below, self.low + depth, self.high - depth)
        return np.where(outside, np.clip(folded, self.low, self.high), points)

    def circular_deviations(self, points: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return each point's offset from their circular mean, within half a period either way."""
        turns = (points - self.low) / self.length
        sines, cosines = (np.average(wave(2 * np.pi * turns), axis=0, weights=weights) for wave in (np.sin, np.cos))
        turns -= np.arctan2(sines, cosines) / (2 * np.pi)
        return (turns - np.round(turns)) * self.length

    def images(self, points: np.ndarray, reach: np.ndarray, batch_size: int) -> Iterator[Images]:
        """Yield the points of the box, and their images within `reach` of it, in batches of about `batch_size`."""
        counts = [math.ceil(cells) for cells in reach / self.length]
        parts = []
        size = 0
        for cell in itertools.product(*(range(-count, count + 1) for count in counts)):
            parts.append(self._images_in(cell, points, reach))
            size += len(parts[-1].places)
            if size >= batch_size:
                yield Images.joined(parts)
                parts = []
                size = 0
        if size:
            yield Images.joined(parts)

    def absorbing_mass(self, mixture: Mixture) -> float:
        """Return the mixture's integral over the box, once its mirror images are subtracted.

        That is the mixture's mean of a sign which flips at each wall, and at each image of a wall. In 3-D the result
        neglects the correlation of all three axes at once, which matters only in the corners.
        """
        samples = mixture.samples
        deviations = mixture.widths
        directions = mixture.cholesky / deviations[:, None]
        scales = np.ones(samples.count)
        if mixture.scales is not None:
            scales = mixture.scales
        walls = [
            self._walls(axis, samples.positions[:, axis], deviations[axis] * scales) for axis in range(samples.ndim)
        ]
        signs = np.array([_mean_signs(distances, samples.count) for distances in walls])
        masses = signs.prod(axis=0)
        for first, second in itertools.combinations(range(samples.ndim), 2):
            correlation = directions[first] @ directions[second]
            if correlation:
                covariances = _sign_covariances(walls[first], walls[second], correlation, samples.count)
                masses += covariances * np.delete(signs, [first, second], axis=0).prod(axis=0)
        return float(np.average(masses, weights=samples.weights))

    def _walls(self, axis: int, coordinates: np.ndarray, widths: np.ndarray) -> list["_Wall"]:
        """Return the walls of one axis, and those of their images that some kernel reaches."""
        beyond = int(REACH * widths.max() / self.length[axis])
        walls = []
        for number in range(-beyond, beyond + 2):
            distances = (self._wall_place(axis, number) - coordinates) / widths
            near = np.flatnonzero(np.abs(distances) < REACH)
            walls.append(_Wall(number, near, distances[near]))
        return walls

    def _wall_place(self, axis: int, number: int) -> float:
        """Return the place `number` lengths above the low wall. Both walls are exact, however far apart they are."""
        if number > 0:
            return float(self.high[axis] + (number - 1) * self.length[axis])
        return float(self.low[axis] + number * self.length[axis])

    def _images_in(self, cell: tuple[int, ...], points: np.ndarray, reach: np.ndarray) -> Images:
        """Return the images in one copy of the box, which lies `cell` lengths away on each axis."""
        columns = []
        is_near = np.ones(len(points), bool)
        sign = 1.0
        for axis, shift in enumerate(cell):
            column = points[:, axis]
            if shift % 2 and self.boundary != "periodic":
                mirror = self._wall_place(axis, (shift + 1) // 2)
                column = mirror + (mirror - column)
                if self.boundary == "absorbing":
                    sign = -sign
            elif shift:
                column = column + shift * self.length[axis]
            if shift:
                is_near &= (self.low[axis] - reach[axis] < column) & (column < self.high[axis] + reach[axis])
            columns.append(column)
        indices = np.flatnonzero(is_near)
        return Images(np.column_stack([column[indices] for column in columns]), indices, np.full(len(indices), sign))


@dataclass(frozen=True, eq=False)
class _Wall:
    """The wall `number` lengths above the low one, and its signed distances from the `near` samples, in widths."""

    number: int
    near: np.ndarray
    distances: np.ndarray

    @property
    def jump(self) -> int:
        """By how much the sign rises across the wall."""
        return 2 - 4 * (self.number % 2)


def _mean_signs(walls: list[_Wall], count: int) -> np.ndarray:
    """Return each kernel's mean of the sign along one axis."""
    from scipy.special import ndtr

    means = np.ones(count)
    for wall in walls:
        if wall.number > 0:
            means[wall.near] += wall.jump * ndtr(-wall.distances)
        else:
            means[wall.near] -= wall.jump * ndtr(wall.distances)
    return means


def _sign_covariances(walls: list[_Wall], other_walls: list[_Wall], correlation: float, count: int) -> np.ndarray:
    """Return each kernel's covariance of the signs along two axes.

    Its derivative by the correlation is the kernel's density at each corner, times the two jumps (Price's theorem).
    That is smooth in the correlation's arcsine, over which it is integrated.
    """
    nodes, node_weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    half_range = math.asin(correlation) / 2
    covariances = np.zeros(count)
    for wall, other in itertools.product(walls, other_walls):
        near, here, there = np.intersect1d(wall.near, other.near, assume_unique=True, return_indices=True)
        a, b = wall.distances[here], other.distances[there]
        integral = sum(
            weight * np.exp((2 * a * b * math.sin(angle) - a**2 - b**2) / (2 * math.cos(angle) ** 2))
            for angle, weight in zip((nodes + 1) * half_range, node_weights, strict=True)
        )
        covariances[near] += wall.jump * other.jump * half_range / (2 * np.pi) * integral
    return covariances
