"""The kernels that record a tile of particles, and that merge the tiles' moments."""

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, scratch
from speedproof.cpu.simd import DOUBLE_LANES, load_doubles, multiply_add, splat_doubles, sum_lanes
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.types import MAX_AXES, MOVING


@helper
def _sum_deviations(a: Pointer, b: Pointer, origin: int, weights: Pointer, is_weighted: bool) -> tuple[float, float]:
    """Return the sums of `a - a[origin]` and of its product with `b - b[origin]`.

    A particle that has stopped still has a finite position, so a weight of 0 leaves it out.
    """
    a_origin, b_origin = splat_doubles(a[origin]), splat_doubles(b[origin])
    # Two vectors of each sum take turns, which hides the latency of the additions.
    sums = other_sums = products = other_products = splat_doubles(0.0)
    for i in range(0, TILE, DOUBLE_LANES):
        deviation = load_doubles(a, i) - a_origin
        if is_weighted:
            deviation = deviation * load_doubles(weights, i)
        sums, other_sums = other_sums, sums + deviation
        products, other_products = other_products, multiply_add(deviation, load_doubles(b, i) - b_origin, products)
    return sum_lanes(sums + other_sums), sum_lanes(products + other_products)


@subroutine
def sum_moments(columns: Pointer, ndim: int, moving: int, averaged: Pointer, average_count: int, out: Pointer) -> None:
    """Write a tile's `moving` particles, their mean, the lower triangle of their products, and each average's sum.

    The products are of deviations from the tile's own mean. Positions are first measured from one of the particles,
    so that a narrow cloud far from zero keeps its digits.
    """
    out[0] = moving
    if moving == 0:
        return
    status = advance(columns, ndim * TILE)
    weights = scratch(TILE, 0.0)
    origin = 0
    if moving < TILE:
        for i in range(TILE):
            weights[i] = status[i] == MOVING
        while weights[origin] == 0:
            origin += 1

    sums = scratch(MAX_AXES, 0.0)
    place = 1 + ndim
    for axis in range(ndim):
        x = advance(columns, axis * TILE)
        sums[axis], squares = _sum_deviations(x, x, origin, weights, moving < TILE)
        out[1 + axis] = x[origin] + sums[axis] / moving
        for other in range(axis):
            _, products = _sum_deviations(x, advance(columns, other * TILE), origin, weights, moving < TILE)
            out[place + other] = products - sums[axis] * sums[other] / moving
        out[place + axis] = squares - sums[axis] ** 2 / moving
        place += axis + 1

    for average in range(average_count):
        values = advance(averaged, average * TILE)
        if moving < TILE:
            for i in range(TILE):
                if weights[i] == 0:  # Its value may be NaN.
                    values[i] = 0
        totals = splat_doubles(0.0)
        for i in range(0, TILE, DOUBLE_LANES):
            totals = totals + load_doubles(values, i)
        out[place + average] = sum_lanes(totals)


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
