"""Absorbing the particles that touched a wall within a step, although they ended it inside.

Given its two ends, a step is a Brownian bridge. From a distance a to a distance b of a wall, it has touched that wall
with the probability exp(-a b / v), where v is half the step's variance. A particle is absorbed if that exceeds a
uniform number exp(-E), which is to say if a b < v E. So the usual case needs no exponential function.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, scratch
from speedproof.cpu.simd import cast_like, minimum
from speedproof.particles.numerics.constants import HOPELESS_VARIANCE, NEGLIGIBLE_EXPONENT, TILE
from speedproof.particles.numerics.noise import draw_exponentials

_LOG_TWO = 0.7  # Rounded up. Two walls are at most twice as likely to be touched as the nearer one.


@helper
def _touch_probability(start: float, end: float, length: float, half_variance: float) -> float:
    """Return the probability that a bridge touches either wall, by the method of images."""
    if half_variance > HOPELESS_VARIANCE * length * length:
        return 1.0
    images = int(math.sqrt(NEGLIGIBLE_EXPONENT * half_variance) / length) + 1
    total = 0.0
    for image in range(-images, images + 1):
        shift = image * length
        total += math.exp(-(shift + start) * (shift + end) / half_variance)
        if image:
            total -= math.exp(-shift * (shift + end - start) / half_variance)
    return total


@subroutine
def absorb_touching(
    seed: np.uint64,
    tile: int,
    step: int,
    channel: int,
    noise: float,
    length: float,
    before: Pointer,
    x: Pointer,
    other: Pointer,
) -> None:
    """Make NaN of those of a tile that touched a wall of one axis on their way from `before` to `x`, in cells."""
    high = cast_like(x[0], length)
    half_variance = cast_like(high, noise * noise / 2)
    negligible = cast_like(high, NEGLIGIBLE_EXPONENT) * half_variance
    any_near = False
    for i in range(TILE):
        any_near |= minimum(before[i] * x[i], (high - before[i]) * (high - x[i])) < negligible
    if not any_near:
        return

    exponentials = scratch(TILE, np.float32(0))
    is_doubtful = scratch(TILE, np.int32(0))
    draw_exponentials(seed, tile, step, channel, exponentials)
    absorbed = cast_like(high, np.nan)
    margin = cast_like(high, _LOG_TWO) * half_variance
    any_doubtful = False
    for i in range(TILE):
        position, beside = x[i], other[i]
        to_low, to_high = before[i] * position, (high - before[i]) * (high - position)
        nearer = minimum(to_low, to_high)
        threshold = half_variance * exponentials[i]
        # The further wall can tip the balance only if it is in reach, and the nearer one just fails.
        doubtful = (nearer >= threshold) & (nearer < threshold + margin) & (to_low + to_high - nearer < negligible)
        is_doubtful[i] = doubtful
        any_doubtful |= doubtful
        if nearer < threshold:
            position = beside = absorbed
        other[i] = beside
        x[i] = position
    if not any_doubtful:
        return
    for i in range(TILE):
        if is_doubtful[i]:
            probability = _touch_probability(np.float64(before[i]), np.float64(x[i]), length, noise * noise / 2)
            if probability > math.exp(-np.float64(exponentials[i])):
                x[i] = other[i] = absorbed
