"""The uniform numbers with which a step tests whether it has touched an absorbing wall."""

import math

import numpy as np

from speedproof.cpu.jit import kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, data_pointer
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.numerics.noise import GROUPS, philox

TOUCH_STREAM = 4
"""The last word of Philox's counter, which keeps these numbers apart from all others."""


@subroutine
def draw_words(seed: np.uint64, tile: int, step: int, axis: int, out: Pointer) -> None:
    """Write a random uint32 for each of a tile's particles. The uniform number is (word + 1/2) / 2**32."""
    for group in range(GROUPS):
        a, b, c, d = philox(tile * GROUPS + group, step, axis, TOUCH_STREAM, seed)
        out[group] = a
        out[GROUPS + group] = b
        out[2 * GROUPS + group] = c
        out[3 * GROUPS + group] = d


@kernel
def _fill_words(seed: np.uint64, step: int, axis: int, out: np.ndarray) -> None:
    for tile in range(len(out) // TILE):
        draw_words(seed, tile, step, axis, advance(data_pointer(out), tile * TILE))


def touch_uniforms(seed: int, step: int, axis: int, count: int) -> np.ndarray:
    """Return each particle's number in (0, 1), for one step and axis."""
    words = np.empty(math.ceil(count / TILE) * TILE, np.uint32)
    _fill_words(np.uint64(seed), step, axis, words)
    return (words[:count] + 0.5) * 2.0**-32
