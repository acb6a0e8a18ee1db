"""Counter-based random numbers: Philox4x32-10 (Salmon et al. 2011), keyed by seed, particle and step.

One call of Philox gives four words. For a step's noise they go to four particles of a tile, `GROUPS` apart, so
that vector lanes and GPU threads each hold neighbouring particles. `cuda/kernels/noise.cuh` does the same
arithmetic, with the same fused operations, and gets the same bits.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.philox import LOW_WORD, philox
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.cpu.simd import multiply_add
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.numerics.kernel_types import Real
from speedproof.particles.numerics.polynomial import polynomial

GROUPS = TILE // 4
"""The calls of Philox that give one tile its noise for one step and axis."""

_WORD_BITS = np.uint64(32)
# The counter's last word keeps the steps' numbers apart from those that place the particles.
STEP_STREAM = 0
_START_STREAM = 1
_WALL_STREAM = 2

_SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)
# Taylor series, the highest power first: of -4 atanh(s) / s, sin(t) / t and cos(t), each in the argument's square.
# Library functions would not vectorise, and would round differently on a GPU.
_LOG = tuple(np.float32(-4 / power) for power in (9, 7, 5, 3, 1))
_SINE = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in reversed(range(6)))
_COSINE = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in reversed(range(7)))


@helper
def _minus_two_log(word: np.int32) -> np.float32:
    """Return -2 log u, for the uniform number u that the low 31 bits of a random word give."""
    # Write u as m 2^e with m near 1; then log m is 2 atanh((m - 1) / (m + 1)).
    uniform = multiply_add(np.float32(np.int32(word & 0x7FFFFFFF)), 2.0**-31, 2.0**-32)
    bits = np.float32(uniform).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = ratio * polynomial(_LOG, ratio * ratio)
    return multiply_add(np.float32(exponent), -2 * math.log(2), series)


@helper
def normal_pair(radial: np.int32, angular: np.int32) -> tuple[Real, Real]:
    """Turn two random words into two standard normal numbers, by the Box-Muller transform."""
    radius = np.sqrt(_minus_two_log(radial))

    # The angle covers only a half turn, where the series are accurate. The spare sign bit of `radial` picks the half.
    angle = np.float32(angular) * np.float32(math.pi / 2**32)
    square = angle * angle
    sine_part = radius * (angle * polynomial(_SINE, square))
    if radial < 0:
        radius = -radius
    return sine_part, radius * polynomial(_COSINE, square)


@helper
def draw_words(seed: np.uint64, tile: int, step: int, channel: int, stream: int, words: Pointer) -> None:
    """Write one random word for each of a tile's particles."""
    for group in range(GROUPS):
        a, b, c, d = philox(tile * GROUPS + group, step, channel, stream, seed)
        words[group] = a
        words[GROUPS + group] = b
        words[2 * GROUPS + group] = c
        words[3 * GROUPS + group] = d


@subroutine
def draw_normals(seed: np.uint64, tile: int, step: int, axis: int, out: Pointer) -> None:
    """Write the float32 noise of a tile's particles, for one step and axis. Substep s draws for `axis` + 2 s."""
    # Two loops, so that each vectorises in its own type: uint64 for the words, and float32 below.
    words = scratch(TILE, np.int32(0))
    draw_words(seed, tile, step, axis, STEP_STREAM, words)
    for i in range(2 * GROUPS):
        out[i], out[2 * GROUPS + i] = normal_pair(words[i], words[2 * GROUPS + i])


@subroutine
def draw_exponentials(seed: np.uint64, tile: int, step: int, axis: int, out: Pointer) -> None:
    """Write -log u, as float32, for the uniform numbers u that decide whether a tile's particles touched a wall."""
    words = scratch(TILE, np.int32(0))
    draw_words(seed, tile, step, axis, _WALL_STREAM, words)
    for i in range(TILE):
        out[i] = np.float32(0.5) * _minus_two_log(words[i])


@subroutine
def draw_uniforms(seed: np.uint64, tile: int, out: Pointer) -> None:
    """Write three rows of a tile's float64 in [0, 1): one to choose the starting node, and one for each axis."""
    for i in range(TILE):
        a, b, c, d = philox(tile * TILE + i, 0, 0, _START_STREAM, seed)
        # The choice of a node gets 53 bits, since its probability may be tiny. A place within a cell needs only 32.
        out[i] = np.int64((a << _WORD_BITS | b & LOW_WORD) >> np.uint64(11)) * 2.0**-53
        out[TILE + i] = (np.int64(c & LOW_WORD) + 0.5) * 2.0**-32
        out[2 * TILE + i] = (np.int64(d & LOW_WORD) + 0.5) * 2.0**-32


@kernel
def _fill_normals(seed: np.uint64, step: int, substep: int, first_tile: int, out: np.ndarray) -> None:
    for axis in range(len(out)):
        for tile in range(out.shape[1] // TILE):
            start = advance(data_pointer(out), axis * out.shape[1] + tile * TILE)
            draw_normals(seed, first_tile + tile, step, axis + 2 * substep, start)


@kernel
def _fill_exponentials(seed: np.uint64, step: int, substep: int, first_tile: int, out: np.ndarray) -> None:
    for axis in range(len(out)):
        for tile in range(out.shape[1] // TILE):
            start = advance(data_pointer(out), axis * out.shape[1] + tile * TILE)
            draw_exponentials(seed, first_tile + tile, step, axis + 2 * substep, start)


@kernel
def _fill_uniforms(seed: np.uint64, first_tile: int, out: np.ndarray) -> None:
    for tile in range(len(out)):
        draw_uniforms(seed, first_tile + tile, advance(data_pointer(out), 3 * TILE * tile))


def normals(seed: int, step: int, count: int, ndim: int, first_particle: int = 0, substep: int = 0) -> np.ndarray:
    """Return the standard normal noise, (count, ndim), of the step that starts at frame `step`."""
    out = np.empty((ndim, math.ceil(count / TILE) * TILE), np.float32)
    _fill_normals(np.uint64(seed), step, substep, first_particle // TILE, out)
    return out[:, :count].T


def exponentials(seed: int, step: int, count: int, ndim: int, first_particle: int = 0, substep: int = 0) -> np.ndarray:
    """Return -log u, (count, ndim), for the uniform numbers u that decide whether a step touched a wall."""
    out = np.empty((ndim, math.ceil(count / TILE) * TILE), np.float32)
    _fill_exponentials(np.uint64(seed), step, substep, first_particle // TILE, out)
    return out[:, :count].T


def uniforms(seed: int, count: int, first_particle: int = 0) -> np.ndarray:
    """Return the numbers, (count, 3), that place the particles at the start."""
    out = np.empty((math.ceil(count / TILE), 3, TILE))
    _fill_uniforms(np.uint64(seed), first_particle // TILE, out)
    return out.transpose(0, 2, 1).reshape(-1, 3)[:count]
