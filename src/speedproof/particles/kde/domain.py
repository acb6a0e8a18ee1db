"""A box with a boundary, and the images of points in it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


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

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point is in the box or on its edge."""
        return ((self.low <= points) & (points <= self.high)).all(axis=1)

    def confine(self, points: np.ndarray) -> np.ndarray:
        """Return the points wrapped into a periodic box, or folded into any other."""
        outside = (points < self.low) | (points > self.high)
        if not outside.any():
            return points
        if self.boundary == "periodic":
            return np.where(outside, self.low + (points - self.low) % self.length, points)
        return np.where(outside, self.high - np.abs((points - self.low) % (2 * self.length) - self.length), points)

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

    def _images_in(self, cell: tuple[int, ...], points: np.ndarray, reach: np.ndarray) -> Images:
        """Return the images in one copy of the box, which lies `cell` lengths away on each axis."""
        columns = []
        is_near = np.ones(len(points), bool)
        sign = 1.0
        for axis, shift in enumerate(cell):
            column = points[:, axis]
            if shift % 2 and self.boundary != "periodic":
                column = self.low[axis] + (self.high[axis] - column)
                if self.boundary == "absorbing":
                    sign = -sign
            if shift:
                column = column + shift * self.length[axis]
                is_near &= (self.low[axis] - reach[axis] < column) & (column < self.high[axis] + reach[axis])
            columns.append(column)
        indices = np.flatnonzero(is_near)
        return Images(np.column_stack([column[indices] for column in columns]), indices, np.full(len(indices), sign))
