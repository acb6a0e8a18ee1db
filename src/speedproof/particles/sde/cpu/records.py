"""The kernels that record a tile of particles, and that merge the tiles' moments."""

import numpy as np

from speedproof.cpu.jit import kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, scratch
from speedproof.cpu.simd import DOUBLE_LANES, load_doubles, multiply_add, splat_doubles, store, sum_lanes
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.types import MAX_AXES, MOVING

_DEVIATION_VALUES = MAX_AXES * TILE


def moment_count(ndim: int, average_count: int) -> int:
    """Return the number of values that `sum_moments` writes."""
    return 1 + ndim + ndim * (ndim + 1) // 2 + average_count


@subroutine
def _sum_products(a: Pointer, b: Pointer) -> float:
    """Return the dot product of two rows. Four vectors of sums hide the latency of the additions."""
    first = second = third = fourth = splat_doubles(0.0)
    for i in range(0, TILE, 4 * DOUBLE_LANES):
        first = multiply_add(load_doubles(a, i), load_doubles(b, i), first)
        second = multiply_add(load_doubles(a, i + DOUBLE_LANES), load_doubles(b, i + DOUBLE_LANES), second)
        third = multiply_add(load_doubles(a, i + 2 * DOUBLE_LANES), load_doubles(b, i + 2 * DOUBLE_LANES), third)
        fourth = multiply_add(load_doubles(a, i + 3 * DOUBLE_LANES), load_doubles(b, i + 3 * DOUBLE_LANES), fourth)
    return sum_lanes((first + second) + (third + fourth))


@subroutine
def sum_moments(columns: Pointer, ndim: int, moving: int, averaged: Pointer, average_count: int, out: Pointer) -> None:
    """Write a tile's `moving` particles, their mean, the lower triangle of their products, and each average's sum.

    The products are of deviations from the tile's own mean, so a narrow cloud far from zero keeps its digits.
    """
    out[0] = moving
    if moving == 0:
        return
    status = advance(columns, ndim * TILE)
    weights = scratch(TILE, 0.0)
    for i in range(TILE):
        weights[i] = status[i] == MOVING

    deviations = scratch(_DEVIATION_VALUES, 0.0)
    place = 1 + ndim
    for axis in range(ndim):
        # A particle that has stopped still has a finite position, so a weight of 0 leaves it out.
        x, deviation = advance(columns, axis * TILE), advance(deviations, axis * TILE)
        out[1 + axis] = _sum_products(x, weights) / moving
        mean = splat_doubles(out[1 + axis])
        for i in range(0, TILE, DOUBLE_LANES):
            store(deviation, i, (load_doubles(x, i) - mean) * load_doubles(weights, i))
        for other in range(axis + 1):
            out[place] = _sum_products(deviation, advance(deviations, other * TILE))
            place += 1

    for average in range(average_count):
        values = advance(averaged, average * TILE)
        if moving < TILE:
            for i in range(TILE):
                if weights[i] == 0:  # Its value may be NaN.
                    values[i] = 0
        out[place + average] = _sum_products(values, weights)


@subroutine
def count_cells(values: Pointer, status: Pointer, cells: np.ndarray, counts: np.ndarray) -> None:
    """Count each moving particle at the nearest node of each marginal, unless it lies beyond the ends."""
    first_node = 0
    for marginal in range(len(cells)):
        low, high, nodes = cells[marginal, 0], cells[marginal, 1], int(cells[marginal, 2])
        nodes_per_unit = (nodes - 1) / (high - low)
        for i in range(TILE):
            value = values[marginal * TILE + i]
            if status[i] == MOVING and low <= value <= high:
                counts[first_node + int((value - low) * nodes_per_unit + 0.5)] += 1
        first_node += nodes


@subroutine
def store_positions(columns: Pointer, ndim: int, out: Pointer) -> None:
    """Write a tile's positions as (TILE, axes), with NaN for a particle that has stopped."""
    status = advance(columns, ndim * TILE)
    for i in range(TILE):
        for axis in range(ndim):
            out[i * ndim + axis] = columns[axis * TILE + i]
            if status[i] != MOVING:
                out[i * ndim + axis] = np.nan


@kernel
def merge_moments(
    moments: np.ndarray, moving: np.ndarray, mean: np.ndarray, products: np.ndarray, sums: np.ndarray
) -> None:
    """Add the tiles' moments, (records, tiles, values), to those of `Records`, one tile after another.

    This is the pairwise update of Chan, Golub and LeVeque.
    """
    ndim = mean.shape[1]
    for record in range(len(moments)):
        for tile in moments[record]:
            if tile[0] == 0:
                continue
            fraction = tile[0] / (moving[record] + tile[0])
            place = 1 + ndim
            for axis in range(ndim):
                gap = tile[1 + axis] - mean[record, axis]
                for other in range(axis + 1):
                    other_gap = tile[1 + other] - mean[record, other]
                    products[record, axis, other] += tile[place] + gap * other_gap * moving[record] * fraction
                    products[record, other, axis] = products[record, axis, other]
                    place += 1
            for axis in range(ndim):
                mean[record, axis] += (tile[1 + axis] - mean[record, axis]) * fraction
            for average in range(sums.shape[1]):
                sums[record, average] += tile[place + average]
            moving[record] += tile[0]
