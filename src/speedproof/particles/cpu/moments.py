"""The particles' moments at each frame: their number, mean, covariance and range. See `numerics.density.MOMENTS`."""

import numpy as np

from speedproof.cpu.jit import helper, kernel, reduction
from speedproof.cpu.pointers import Pointer
from speedproof.cpu.simd import cast_like, finite_maximum, finite_minimum
from speedproof.particles.cpu.geometry import Axes
from speedproof.particles.numerics.kernel_types import Real, Record

_AxisMoments = tuple[float, float, float, float]
"""The mean, the sum of squares about it, the minimum and the maximum."""


@reduction
def _axis_moments(x: Pointer, count: int) -> _AxisMoments:
    # Summing about the first particle avoids cancellation, and needs only one pass.
    shift = low = high = x[0]
    linear = square = cast_like(shift, 0)
    for i in range(count):
        offset = x[i] - shift
        linear = linear + offset
        square = square + offset * offset
        low = finite_minimum(low, x[i])
        high = finite_maximum(high, x[i])
    mean = np.float64(linear) / count
    return shift + mean, square - linear * mean, np.float64(low), np.float64(high)


@reduction
def _cross_moment(w: Pointer, x: Pointer, count: int, mean0: Real, mean1: Real) -> float:
    product = cast_like(mean0, 0)
    for i in range(count):
        product += (w[i] - mean0) * (x[i] - mean1)
    return np.float64(product)


@reduction
def _weighted_axis_moments(x: Pointer, weights: Pointer, count: int, total: float) -> _AxisMoments:
    # Two passes, since the first sample may be of next to no weight, and far from the others.
    low = high = x[0]
    mean = 0.0
    for i in range(count):
        mean += weights[i] * x[i]
        low = finite_minimum(low, x[i])
        high = finite_maximum(high, x[i])
    mean /= total
    linear = square = 0.0
    for i in range(count):
        offset = x[i] - mean
        linear += weights[i] * offset
        square += weights[i] * offset * offset
    return mean + linear / total, square - linear * linear / total, low, high


@reduction
def _weighted_cross_moment(w: Pointer, x: Pointer, weights: Pointer, count: int, mean0: float, mean1: float) -> float:
    product = 0.0
    for i in range(count):
        product += weights[i] * (w[i] - mean0) * (x[i] - mean1)
    return product


@reduction
def _sum_weights(weights: Pointer, count: int) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(count):
        total += weights[i]
        squares += weights[i] * weights[i]
    return total, squares


@helper
def _add_group(moments: Record, count: float, along0: _AxisMoments, along1: _AxisMoments, cross: float) -> None:
    """Merge another group's moments into `moments` (Chan, Golub and LeVeque 1979)."""
    mean0, square0, low0, high0 = along0
    mean1, square1, low1, high1 = along1
    if moments.count == 0:
        moments.low0, moments.high0 = low0, high0
        moments.low1, moments.high1 = low1, high1
    fraction = count / (moments.count + count)
    gap0 = mean0 - moments.mean0
    gap1 = mean1 - moments.mean1
    weight = moments.count * fraction
    if fraction > 0.5:  # Step from the heavier group's mean, so that a far, light group costs no digits.
        rest = moments.count / (moments.count + count)
        moments.mean0, moments.mean1 = mean0 - gap0 * rest, mean1 - gap1 * rest
    else:
        moments.mean0 += gap0 * fraction
        moments.mean1 += gap1 * fraction
    moments.count += count
    moments.square0 += square0 + gap0 * gap0 * weight
    moments.square1 += square1 + gap1 * gap1 * weight
    moments.cross += cross + gap0 * gap1 * weight
    moments.low0, moments.high0 = min(moments.low0, low0), max(moments.high0, high0)
    moments.low1, moments.high1 = min(moments.low1, low1), max(moments.high1, high1)


@helper
def add_to_moments(w: Pointer, x: Pointer, weights: Pointer | None, count: int, axes: Axes, moments: Record) -> None:
    """Add `count` living particles to one frame's moments. Any weights are above zero."""
    along0 = (0.0, 0.0, 0.0, 0.0)
    cross = 0.0
    if weights is None:
        total = squared_weights = float(count)
        along1 = _axis_moments(x, count)
        if axes[0].address:
            along0 = _axis_moments(w, count)
            cross = _cross_moment(w, x, count, cast_like(x[0], along0[0]), cast_like(x[0], along1[0]))
    else:
        total, squared_weights = _sum_weights(weights, count)
        along1 = _weighted_axis_moments(x, weights, count, total)
        if axes[0].address:
            along0 = _weighted_axis_moments(w, weights, count, total)
            cross = _weighted_cross_moment(w, x, weights, count, along0[0], along1[0])
    _add_group(moments, total, along0, along1, cross)
    moments.squared_weights += squared_weights


@kernel
def merge_moments(parts: np.ndarray, moments: np.ndarray) -> None:
    """Add up moments of shape (shares, frames), always in the same order, so that the rounding is always the same."""
    for frame in range(len(moments)):
        for part in parts[:, frame]:
            if part.count > 0:
                along0 = (part.mean0, part.square0, part.low0, part.high0)
                along1 = (part.mean1, part.square1, part.low1, part.high1)
                _add_group(moments[frame], part.count, along0, along1, part.cross)
                moments[frame].squared_weights += part.squared_weights
