"""The innermost loop of building and searching an index: dot products of bytes.

One side is a *panel*: int8 vectors that lie side by side, each in its own lane. It is stored as int32 of shape
(quads, lanes), where a quad is four consecutive values of one vector. The other side is *rows* of bytes from 0 to 127.
Each quad of a row is copied to all lanes, so no sum ever has to be added across lanes.
"""

from speedproof.cpu.integer_simd import add_quad_products
from speedproof.cpu.jit import helper
from speedproof.cpu.llvm import Vector
from speedproof.cpu.pointers import Pointer, advance
from speedproof.cpu.simd import LANES, load, splat

TILE = 2 * LANES
"""The lanes that are multiplied at once. With four rows, their sums fill eight registers."""


@helper
def multiply_four_rows(
    panel: Pointer, stride: int, rows: Pointer, quads: int, first: int, stop: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the dot products of four rows, from `first` on, with `TILE` lanes of a panel of `stride` lanes.

    The rows end at `stop`. The last one is repeated in place of any beyond it.
    """
    row0 = advance(rows, first * quads)
    row1 = advance(rows, min(first + 1, stop - 1) * quads)
    row2 = advance(rows, min(first + 2, stop - 1) * quads)
    row3 = advance(rows, min(first + 3, stop - 1) * quads)
    sums0 = sums1 = sums2 = sums3 = splat(0, TILE)
    for quad in range(quads):
        lanes = load(panel, quad * stride, TILE)
        sums0 = add_quad_products(sums0, splat(row0[quad], TILE), lanes)
        sums1 = add_quad_products(sums1, splat(row1[quad], TILE), lanes)
        sums2 = add_quad_products(sums2, splat(row2[quad], TILE), lanes)
        sums3 = add_quad_products(sums3, splat(row3[quad], TILE), lanes)
    return sums0, sums1, sums2, sums3


@helper
def sum_lane_values(panel: Pointer, stride: int, quads: int) -> Vector:
    """Return the sum of each lane's values. It corrects for rows that store their zero as a positive number."""
    sums = splat(0, TILE)
    for quad in range(quads):
        sums = add_quad_products(sums, splat(0x01010101, TILE), load(panel, quad * stride, TILE))
    return sums
