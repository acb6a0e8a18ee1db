"""Work on each of a caller's points, on the host. `cuda/points.py` does the same for points that stay on a device."""

from collections.abc import Callable, Iterator

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.device.arrays import require_host_array
from speedproof.device.base import DeviceArray
from speedproof.particles.numerics.constants import MIN_PILOT
from speedproof.particles.types import BadSampleError, Cloud, PathPiece, Problem, Samples


class HostPoints:
    """Work on each point, by any back end, with the result on the host.

    NaN marks an absorbed point, which no back end sees. A point that is too large raises `BadSampleError`.
    """

    def __init__(
        self, paths: Callable[[Cloud], Iterator[PathPiece]], interpolate: Callable[[Samples, np.ndarray], np.ndarray]
    ) -> None:
        """Work with these two methods of a back end."""
        self._paths = paths
        self._interpolate = interpolate

    def draw(self, problem: Problem) -> np.ndarray:
        """Return the positions, (count, axes), of a problem that has a single frame."""
        return self._first_frame(problem)

    def confine(self, samples: Samples) -> np.ndarray:
        """Return the points, (count, axes), brought into the domain."""
        living, is_alive = _living(samples)
        result = np.full(samples.points.shape, np.nan)
        if living.count:
            result[is_alive] = self._first_frame(living)
        return result

    def interpolate(self, samples: Samples, values: np.ndarray | DeviceArray) -> np.ndarray:
        """Interpolate `values`, given at the nodes of the samples' grid, at each sample."""
        living, is_alive = _living(samples)
        if 0 < living.count == samples.count:  # The usual case, which needs no copy through the mask.
            return self._interpolate(living, _host_table(values))
        result = np.full(samples.count, np.nan)
        if living.count:
            result[is_alive] = self._interpolate(living, _host_table(values))
        return result

    def adaptive_widths(
        self, samples: Samples, pilot: np.ndarray | DeviceArray, min_pilot: float, widths: np.ndarray
    ) -> np.ndarray:
        """Return `widths` scaled for each sample, (count, axes), by a pilot estimate.

        The pilot is clipped below at `min_pilot` times the sample's weight. An absorbed sample gets NaN.
        """
        weights = samples.host_weights()
        at_samples = self.interpolate(samples, pilot)
        logs = np.log(np.maximum(at_samples, min_pilot * np.maximum(weights, MIN_PILOT)))
        is_alive = ~np.isnan(logs)
        return np.exp((np.average(logs[is_alive], weights=weights[is_alive]) - logs) / 2)[:, None] * widths

    def _first_frame(self, cloud: Cloud) -> np.ndarray:
        positions = np.empty((cloud.count, cloud.grid.ndim))
        for piece in self._paths(cloud):
            frame = piece.positions[0]
            positions[piece.first_particle : piece.first_particle + len(frame)] = frame
        return positions


def _host_table(values: np.ndarray | DeviceArray) -> np.ndarray:
    return np.ascontiguousarray(require_host_array("values", values), np.float64)


def _living(samples: Samples) -> tuple[Samples, np.ndarray]:
    """Return the points that are not NaN, on the host, and a mask that says which those are."""
    samples = samples.on_host()
    points = samples.points
    # A NaN makes both the minimum and the maximum NaN, which fails the comparison.
    if samples.count == 0 or -MAX_VALUE <= points.min() <= points.max() <= MAX_VALUE:
        return samples, np.ones(samples.count, bool)
    if (np.abs(points) > MAX_VALUE).any():
        raise BadSampleError
    is_alive = ~np.isnan(points).any(axis=1)
    return Samples(samples.grid, points[is_alive]), is_alive
