"""Particles on a periodic axis: their circular mean, and their images round it."""

import math

import numpy as np

from speedproof.cpu.jit import helper, kernel, reduction
from speedproof.cpu.pointers import Pointer, scratch
from speedproof.cpu.simd import cast_like
from speedproof.particles.cpu.geometry import Axis
from speedproof.particles.numerics.constants import CENTRE_NUDGE, MIN_RESULTANT, TIE_TURN, TILE
from speedproof.particles.numerics.polynomial import polynomial

# Taylor series in the angle's square, the highest power first. Within a quarter turn they are right to 1e-11.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))


@reduction
def _sum_directions(axis: Axis, x: Pointer, weights: Pointer | None, count: int) -> tuple[float, float]:
    """Return the sums of the sines and the cosines of the particles' angles from the middle of the axis."""
    sines = cosines = 0.0
    for i in range(count):
        turns = (x[i] - axis.low) / axis.period
        half_angle = math.pi * (turns - np.floor(turns) - 0.5)
        sine = half_angle * polynomial(_SINE, half_angle * half_angle)
        cosine = polynomial(_COSINE, half_angle * half_angle)
        weight = 1.0
        if weights is not None:
            weight = weights[i]
        sines += weight * 2 * sine * cosine
        cosines += weight * (1 - 2 * sine * sine)
    return sines, cosines


@helper
def _mean_from_sums(axis: Axis, sines: float, cosines: float, count: float, first: float) -> float:
    if math.hypot(sines, cosines) < MIN_RESULTANT * count:
        return axis.low + (first - axis.low) % axis.period + TIE_TURN * axis.period
    return axis.low + axis.period * (0.5 + math.atan2(sines, cosines) / (2 * math.pi) + CENTRE_NUDGE)


@helper
def tile_mean(axis: Axis, x: Pointer, count: int) -> float:
    """Return the circular mean of one tile of a walk."""
    sines, cosines = _sum_directions(axis, x, None, count)
    return _mean_from_sums(axis, sines, cosines, float(count), np.float64(x[0]))


@kernel
def sum_sample_directions(
    axis: Axis, points: np.ndarray, column: int, weights: np.ndarray | None, scale: float, out: np.ndarray
) -> None:
    """Fill `out`, (tiles, 2), with the sums of the sines and the cosines of each tile of one column of `points`."""
    x = scratch(TILE, 0.0)
    tile_weights = scratch(TILE, 0.0)
    for tile in range(len(out)):
        start = tile * TILE
        count = min(TILE, len(points) - start)
        for i in range(count):
            x[i] = points[start + i, column]
        if weights is None:
            out[tile, 0], out[tile, 1] = _sum_directions(axis, x, None, count)
        else:
            for i in range(count):
                tile_weights[i] = weights[start + i] * scale
            out[tile, 0], out[tile, 1] = _sum_directions(axis, x, tile_weights, count)


@kernel
def sample_mean(axis: Axis, sines: float, cosines: float, count: float, first: float) -> float:
    """Return the circular mean of `count` samples, from the sums of their directions and the first of them."""
    return _mean_from_sums(axis, sines, cosines, count, first)


@helper
def unwrap(axis: Axis, x: Pointer, count: int, centre: float, out: Pointer) -> None:
    """Write each particle's image that is within half a period of `centre`."""
    period = cast_like(x[0], axis.period)
    low, high = cast_like(x[0], centre - axis.period / 2), cast_like(x[0], centre + axis.period / 2)
    for i in range(count):
        position = x[i]
        if position < low:
            position += period
        elif position >= high:
            position -= period
        out[i] = position
