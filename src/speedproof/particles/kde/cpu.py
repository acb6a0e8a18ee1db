"""The tuned CPU back end. Its kernels take coordinates as (axes, count), in the units of `Mixture.whitening`."""

import numpy as np

from speedproof.cpu.jit import kernel, reduction
from speedproof.cpu.threads import run_ranges
from speedproof.particles.kde import lattice, tree
from speedproof.particles.kde.types import Advance, Mixture, WeightedSamples, covariance_from, middle_of

_BLOCK = 512  # Samples whose coordinates stay in the first-level cache.
_ROWS_AT_ONCE = 2**20  # Between two returns to Python.
_SECONDS_PER_PRODUCT = 5e-10


class CpuBackend:
    """See `types.Backend`."""

    device = None

    def covariance(self, samples: WeightedSamples) -> np.ndarray:
        """Return the weighted mean of the products of the deviations."""
        origin = samples.positions[samples.heaviest]
        first = _moments(samples, origin, 1)
        second = _moments(samples, origin + first[0, 1:] / first[0, 0], samples.ndim + 1)
        return covariance_from(second)

    def density(self, mixture: Mixture, points: np.ndarray, advance: Advance) -> np.ndarray:
        """Return the density at each point."""
        samples, whitening = mixture.samples, mixture.whitening
        origin = middle_of(points)
        centres = _whitened(samples.positions, origin, whitening)
        places = centres
        if points is not samples.positions:
            places = _whitened(points, origin, whitening)
        weights = samples.weights
        if weights is None:
            weights = np.broadcast_to(1 / samples.count, samples.count)

        sums = np.zeros(len(points))
        if samples.ndim <= 2 and mixture.scales is None:
            lattice.fill_sums(centres, weights, places, sums)
        remaining = np.flatnonzero(sums == 0)
        advance(len(points) - len(remaining))
        if len(remaining):
            sums[remaining] = tree.kernel_sums(centres, weights, mixture.scales, places.take(remaining, 1), advance)
        sums *= mixture.peak
        return sums


def _moments(samples: WeightedSamples, origin: np.ndarray, rows: int) -> np.ndarray:
    """Return the first `rows` rows of the weighted sum of `outer(v, v)`, where v is 1 followed by `x - origin`."""
    weights = samples.weights
    if weights is None:
        weights = np.empty(0)
    moments = np.zeros((rows, samples.ndim + 1))
    for start in range(0, samples.count, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        _add_moments(samples.positions[part], weights[part], origin, moments)
    return moments


@reduction
def _weighted_dot(weights: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * a[i] * b[i]
    return total


@kernel
def _add_moments(positions: np.ndarray, weights: np.ndarray, origin: np.ndarray, moments: np.ndarray) -> None:
    """Empty `weights` stand for ones."""
    vectors = np.ones((len(origin) + 1, _BLOCK))
    for start in range(0, len(positions), _BLOCK):
        block = positions[start : start + _BLOCK]
        block_weights = vectors[0, : len(block)]
        if len(weights):
            block_weights = weights[start : start + _BLOCK].copy()
        for axis in range(len(origin)):
            for i in range(len(block)):
                vectors[axis + 1, i] = block[i, axis] - origin[axis]
        for row in range(len(moments)):
            for column in range(len(vectors)):
                moments[row, column] += _weighted_dot(block_weights, vectors[row], vectors[column])


def _whitened(positions: np.ndarray, origin: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    out = np.empty(positions.shape[::-1])
    seconds = len(positions) * whitening.size * _SECONDS_PER_PRODUCT
    run_ranges(lambda start, stop: _whiten(positions, start, stop, origin, whitening, out), len(positions), seconds)
    return out


@kernel
def _whiten(
    positions: np.ndarray, first: int, stop: int, origin: np.ndarray, whitening: np.ndarray, out: np.ndarray
) -> None:
    offsets = np.empty((len(origin), _BLOCK))
    for start in range(first, stop, _BLOCK):
        block = positions[start : min(start + _BLOCK, stop)]
        for axis in range(len(origin)):
            row = out[axis, start : start + len(block)]
            for i in range(len(block)):
                offsets[axis, i] = block[i, axis] - origin[axis]
                row[i] = whitening[axis, axis] * offsets[axis, i]
            for earlier in range(axis):  # The matrix is lower triangular.
                factor = whitening[axis, earlier]
                for i in range(len(block)):
                    row[i] += factor * offsets[earlier, i]
