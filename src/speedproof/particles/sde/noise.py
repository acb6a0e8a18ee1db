"""The simulator's random numbers, beyond the normal ones of a whole tile, which `numerics.noise` draws.

A step uses a uniform number to test whether it has touched an absorbing wall. And where few of a tile's particles
still move, each gets its numbers by itself: the same ones, at several times the cost for each.
"""

import math

import numpy as np

from speedproof.cpu.jit import kernel, subroutine
from speedproof.cpu.philox import philox
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.numerics.noise import GROUPS, STEP_STREAM, draw_words, normal_pair

TOUCH_STREAM = 4
"""The last word of Philox's counter, which keeps these numbers apart from all others."""
CHOSEN_LANES = 16
"""Chosen particles come in multiples of this number, so that the loops over them vectorise."""


@subroutine
def draw_touch_words(seed: np.uint64, tile: int, step: int, axis: int, out: Pointer) -> None:
    """Write a random uint32 for each of a tile's particles. The uniform number is (word + 1/2) / 2**32."""
    draw_words(seed, tile, step, axis, TOUCH_STREAM, out)


@subroutine
def draw_chosen_words(seed: np.uint64, tile: int, step: int, axis: int, chosen: Pointer, out: Pointer) -> None:
    """Write what `draw_touch_words` gives to the `CHOSEN_LANES` particles whose places in the tile are `chosen`."""
    words = scratch(CHOSEN_LANES, np.uint32(0))  # The compiler knows that this overlaps nothing.
    for i in range(CHOSEN_LANES):
        a, b, c, d = philox(tile * GROUPS + (chosen[i] & GROUPS - 1), step, axis, TOUCH_STREAM, seed)
        if chosen[i] & GROUPS:
            a, c = b, d
        if chosen[i] & 2 * GROUPS:
            a = c
        words[i] = a
    for i in range(CHOSEN_LANES):
        out[i] = words[i]


@subroutine
def draw_chosen_normals(seed: np.uint64, tile: int, step: int, axis: int, chosen: Pointer, out: Pointer) -> None:
    """Write what `draw_normals` gives to the `CHOSEN_LANES` particles whose places in the tile are `chosen`."""
    radial, angular = scratch(CHOSEN_LANES, np.int32(0)), scratch(CHOSEN_LANES, np.int32(0))
    for i in range(CHOSEN_LANES):
        a, b, c, d = philox(tile * GROUPS + (chosen[i] & GROUPS - 1), step, axis, STEP_STREAM, seed)
        if chosen[i] & GROUPS:
            a, c = b, d
        radial[i], angular[i] = a, c
    for i in range(CHOSEN_LANES):
        first, second = normal_pair(radial[i], angular[i])
        if chosen[i] & 2 * GROUPS:
            first = second
        out[i] = first


@kernel
def _fill_words(seed: np.uint64, step: int, axis: int, out: np.ndarray) -> None:
    for tile in range(len(out) // TILE):
        draw_touch_words(seed, tile, step, axis, advance(data_pointer(out), tile * TILE))


def touch_uniforms(seed: int, step: int, axis: int, count: int) -> np.ndarray:
    """Return each particle's number in (0, 1), for one step and axis."""
    words = np.empty(math.ceil(count / TILE) * TILE, np.uint32)
    _fill_words(np.uint64(seed), step, axis, words)
    return (words[:count] + 0.5) * 2.0**-32
