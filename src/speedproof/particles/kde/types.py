"""The checked, frozen inputs of a density at scattered points, and what a back end does with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.device.dispatch import device_of

Advance = Callable[[int], None]
"""Takes the number of points that were just finished."""

_MAX_POINTS_FOR_MEDIAN = 101


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    """Samples, (count, axes): float64 on the host, or contiguous floats on a device."""

    positions: np.ndarray | DeviceArray
    weights: np.ndarray | None = None
    """They sum to 1, and are on the host. None stands for equal ones."""

    @property
    def count(self) -> int:
        """The number of samples."""
        return self.positions.shape[0]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.positions.shape[1]

    @property
    def effective_count(self) -> float:
        """The number of equal samples that are as noisy as these."""
        if self.weights is None:
            return self.count
        return 1 / np.square(self.weights).sum()

    @property
    def heaviest(self) -> int:
        """The index of a sample of the greatest weight."""
        if self.weights is None:
            return 0
        return int(self.weights.argmax())

    @property
    def device(self) -> Device | None:
        """The device that the positions are on, if any."""
        return device_of(self.positions)

    def on_host(self) -> "WeightedSamples":
        """Return these samples, downloaded as float64 if they are on a device."""
        device = self.device
        if device is None:
            return self
        return replace(self, positions=device.download(self.positions).astype(np.float64, copy=False))


@dataclass(frozen=True, eq=False)
class Mixture:
    """A Gaussian about each sample."""

    samples: WeightedSamples
    cholesky: np.ndarray
    """The lower Cholesky factor of the kernel's covariance."""
    scales: np.ndarray | None = None
    """For an adaptive bandwidth, the factor on the width of each sample's kernel."""

    @property
    def widths(self) -> np.ndarray:
        """The standard deviation of a kernel of scale 1 on each axis."""
        return np.linalg.norm(self.cholesky, axis=1)

    @property
    def peak(self) -> float:
        """The height of a kernel of mass 1 and scale 1."""
        return math.prod(1 / (math.sqrt(2 * math.pi) * width) for width in np.diag(self.cholesky).tolist())

    @property
    def whitening(self) -> np.ndarray:
        """The matrix that takes an offset to the tuned paths' units, in which the kernel is `2 ** -distance**2`."""
        inverse = np.eye(len(self.cholesky))
        for axis, row in enumerate(self.cholesky):  # Forward substitution is accurate whatever the axes' units.
            inverse[axis] = (inverse[axis] - row[:axis] @ inverse[:axis]) / row[axis]
        return inverse / math.sqrt(2 * math.log(2))


class Backend(Protocol):
    """What the three back ends offer. Samples are on the host, or on the back end's `device`."""

    @property
    def device(self) -> Device | None:
        """The GPU or emulator that it runs on, if any."""

    def covariance(self, samples: WeightedSamples) -> np.ndarray:
        """Return the weighted mean of the products of the deviations. It is exactly 0 for equal samples."""

    def density(self, mixture: Mixture, points: np.ndarray, advance: Advance) -> np.ndarray | DeviceArray:
        """Return the density at one or more points, (count, axes). It may stay on the back end's device."""


def covariance_from(moments: np.ndarray) -> np.ndarray:
    """Return the covariance from the weighted sum of `outer(v, v)`, where v is 1 followed by `x - origin`.

    The origin is the mean but for its rounding, which matters if the samples differ only in their last digits.
    """
    means = moments / moments[0, 0]
    return means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])


def middle_of(points: np.ndarray) -> np.ndarray:
    """Return a place among most of the points, (count, axes), whatever their outliers."""
    chosen = points[:: 1 + len(points) // _MAX_POINTS_FOR_MEDIAN]
    return np.sort(chosen, axis=0)[len(chosen) // 2]
