"""Adding particles to a frame's sums on the CPU: to bins, to a histogram, or as kernels straight to the nodes.

The sums are integers, so they don't depend on the order in which particles are added, or on the number of threads.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, reduction, subroutine
from speedproof.cpu.pointers import Pointer, advance, scratch
from speedproof.cpu.simd import cast_like, maximum, minimum, multiply_add
from speedproof.particles.cpu.circle import unwrap
from speedproof.particles.cpu.direct import UNIT, add_kernel
from speedproof.particles.cpu.geometry import PADDING, Axes, Axis, first_node, interpolate_at, node_pointer
from speedproof.particles.cpu.moments import add_to_moments
from speedproof.particles.numerics.constants import (
    ABSORBING,
    ADAPTIVE,
    BIN,
    DIRECT,
    HOLD_STRAYS,
    LOG_PILOT,
    MAX_HELD_STRAYS,
    MAX_WEIGHTED_SCALE,
    MIN_PILOT,
    NEAREST,
    OPEN,
    PERIODIC,
    TILE,
)
from speedproof.particles.numerics.kernel_types import Record

_FRACTION_BITS = 8
SUBDIVISIONS = 1 << _FRACTION_BITS
"""A particle's place between two bins is rounded to one of this many steps."""
COUNT_SHIFT = 36
"""In 1-D a bin is one word: its number of particles above this bit, and the sum of their fractions below."""
_MIN_WEIGHT = 1e-200  # A lighter sample is dropped, since sums of such weights could not be divided by.


@reduction
def _to_fixed_point(x: Pointer, count: int, origin: float, scale: float, bins: int, out: Pointer) -> None:
    """Write each position in subdivisions of a bin.

    A position that the plan didn't foresee is held within the bins. The moments give it away, and the frame is redone.
    """
    start = cast_like(x[0], origin)
    factor = cast_like(x[0], scale * SUBDIVISIONS)
    half = cast_like(x[0], 0.5)
    last = cast_like(x[0], (bins - 1.25) * SUBDIVISIONS)
    for i in range(count):
        out[i] = np.int32(minimum(maximum(multiply_add(x[i] - start, factor, half), half), last))


@helper
def _add_to_bins(w: Pointer, x: Pointer, count: int, plan: Record, sums: Pointer) -> None:
    """Share each particle between the bins round it, in proportion to how near they are."""
    rows = scratch(TILE, np.uint32(0))
    columns = scratch(TILE, np.uint32(0))
    width = plan.bins1
    _to_fixed_point(x, count, plan.origin1, plan.scale1, width, columns)
    if plan.bins0 == 1:
        # A packed word makes it one addition for each particle. Smoothing moves the fractions on to the next bin.
        words = scratch(TILE, 0)
        for i in range(count):
            words[i] = columns[i] & (SUBDIVISIONS - 1) | 1 << COUNT_SHIFT
            columns[i] = columns[i] >> _FRACTION_BITS
        for i in range(count):
            sums[np.int64(columns[i])] += words[i]
        return

    _to_fixed_point(w, count, plan.origin0, plan.scale0, plan.bins0, rows)
    for i in range(count):
        row, column = np.int64(rows[i]), np.int64(columns[i])
        corner = (row >> _FRACTION_BITS) * width + (column >> _FRACTION_BITS)
        down, right = row & (SUBDIVISIONS - 1), column & (SUBDIVISIONS - 1)
        sums[corner] += (SUBDIVISIONS - down) * (SUBDIVISIONS - right)
        sums[corner + 1] += (SUBDIVISIONS - down) * right
        sums[corner + width] += down * (SUBDIVISIONS - right)
        sums[corner + width + 1] += down * right


@helper
def _add_weights_to_bins(w: Pointer, x: Pointer, weights: Pointer, count: int, plan: Record, sums: Pointer) -> None:
    """Do as `_add_to_bins`, but with `plan.weight_unit` for each unit of weight, and without packed words."""
    rows = scratch(TILE, np.uint32(0))
    columns = scratch(TILE, np.uint32(0))
    amounts = scratch(TILE, 0)  # For each subdivision of a bin.
    width = plan.bins1
    _to_fixed_point(x, count, plan.origin1, plan.scale1, width, columns)
    unit = plan.weight_unit / SUBDIVISIONS
    if plan.bins0 > 1:
        unit /= SUBDIVISIONS
    for i in range(count):
        amounts[i] = np.int64(weights[i] * unit + 0.5)
    if plan.bins0 == 1:
        for i in range(count):
            column = np.int64(columns[i])
            moved = amounts[i] * (column & (SUBDIVISIONS - 1))
            sums[column >> _FRACTION_BITS] += amounts[i] * SUBDIVISIONS - moved
            sums[(column >> _FRACTION_BITS) + 1] += moved
        return

    _to_fixed_point(w, count, plan.origin0, plan.scale0, plan.bins0, rows)
    for i in range(count):
        row, column = np.int64(rows[i]), np.int64(columns[i])
        corner = (row >> _FRACTION_BITS) * width + (column >> _FRACTION_BITS)
        lower, right = amounts[i] * (row & (SUBDIVISIONS - 1)), column & (SUBDIVISIONS - 1)
        upper = amounts[i] * SUBDIVISIONS - lower
        sums[corner] += upper * (SUBDIVISIONS - right)
        sums[corner + 1] += upper * right
        sums[corner + width] += lower * (SUBDIVISIONS - right)
        sums[corner + width + 1] += lower * right


@helper
def _is_in_bins(x: float, origin: float, scale: float, bins: int) -> bool:
    return (x >= origin) & ((x - origin) * scale < bins - 1.5)


@helper
def _may_have_strays(weights: Pointer | None, count: int, plan: Record, moments: Record) -> bool:
    """Return False if the bins take all of a tile, whose range is within that of `moments`."""
    are_inside = _is_in_bins(moments.low1, plan.origin1, plan.scale1, plan.bins1)
    are_inside &= _is_in_bins(moments.high1, plan.origin1, plan.scale1, plan.bins1)
    if plan.bins0 > 1:
        are_inside &= _is_in_bins(moments.low0, plan.origin0, plan.scale0, plan.bins0)
        are_inside &= _is_in_bins(moments.high0, plan.origin0, plan.scale0, plan.bins0)
    if weights is not None:
        heavy_weight = plan.heavy_weight
        for i in range(count):
            are_inside &= weights[i] <= heavy_weight
    return not are_inside


@helper
def _hold_stray(w: float, x: float, sums: Pointer) -> None:
    """Add a stray to a list that starts with its length, and goes on with the bits of each one's coordinates."""
    held = sums[0]
    if held < MAX_HELD_STRAYS:
        sums[1 + 2 * held] = np.float64(w).view(np.int64)
        sums[2 + 2 * held] = np.float64(x).view(np.int64)
    sums[0] = held + 1


@subroutine
def _take_out_strays(
    w: Pointer, x: Pointer, weights: Pointer | None, count: int, plan: Record, axes: Axes, sums: Pointer
) -> int:
    """Deal with the samples that are outside the bins or too heavy. Pack the others together, and count them."""
    kept = 0
    for i in range(count):
        weight = 1.0
        if weights is not None:
            weight = weights[kept] = weights[i]
        w[kept], x[kept] = w[i], x[i]
        is_inside = _is_in_bins(x[i], plan.origin1, plan.scale1, plan.bins1)
        if plan.bins0 > 1:
            is_inside &= _is_in_bins(w[i], plan.origin0, plan.scale0, plan.bins0)
        if is_inside and weight <= plan.heavy_weight:
            kept += 1
        elif plan.strays == HOLD_STRAYS:
            _hold_stray(np.float64(w[i]), np.float64(x[i]), sums)
        else:
            add_kernel(axes, np.float64(w[i]), np.float64(x[i]), plan, 1.0, weight, sums)
    return kept


@helper
def _nearest_node(axis: Axis, x: float) -> int:
    """Return the node whose cell holds `x`, or -1. A periodic axis's last cell counts as its first."""
    if not axis.low <= x <= axis.high:
        return -1
    nodes = node_pointer(axis)
    node = first_node(axis, x)
    # A subtraction, not a branch: either side is as likely, so a branch would be mispredicted half of the time.
    node -= node > 0 and x < (nodes[node - 1] + nodes[node]) / 2
    if axis.boundary == PERIODIC and node == axis.size - 1:
        return 0
    return node


@subroutine
def _add_one_by_one(
    w: Pointer,
    x: Pointer,
    weights: Pointer | None,
    count: int,
    plan: Record,
    axes: Axes,
    pilot_axes: Axes,
    pilot: Pointer,
    sums: Pointer,
) -> None:
    """Carry out any action but `BIN`. These don't vectorise across particles."""
    for i in range(count):
        position0, position1 = np.float64(w[i]), np.float64(x[i])
        weight, amount = 1.0, np.int64(1)
        if weights is not None:
            weight, amount = weights[i], np.int64(weights[i] * plan.weight_unit + 0.5)
        if plan.action == NEAREST:
            row = 0
            if axes[0].address:
                row = _nearest_node(axes[0], position0)
            column = _nearest_node(axes[1], position1)
            if row >= 0 and column >= 0:
                sums[row * (axes[1].size + PADDING) + column] += amount
            continue

        # The pilot is a sum of kernels of height 1, the particle's own among them, so it is at least its weight.
        pilot_height = 1.0
        if plan.action != DIRECT:
            pilot_height = max(interpolate_at(pilot_axes, pilot, position0, position1), weight, MIN_PILOT)
        if plan.action == LOG_PILOT:
            sums[0] += round(weight * math.log(pilot_height) * UNIT)
            continue
        scale = 1.0
        if plan.action == ADAPTIVE:
            scale = math.sqrt(plan.typical_pilot / pilot_height)
        if weights is not None and axes[1].boundary != OPEN:
            scale = min(scale, MAX_WEIGHTED_SCALE)
        add_kernel(axes, position0, position1, plan, scale, weight, sums)


@subroutine
def drop_weightless(w: Pointer, x: Pointer, weights: Pointer, count: int) -> int:
    """Pack together the samples that are alive and have a weight, and return their number."""
    all_count = True
    for i in range(count):
        all_count &= (weights[i] >= _MIN_WEIGHT) & (x[i] == x[i])
    if all_count:
        return count
    kept = 0
    for i in range(count):
        w[kept], x[kept], weights[kept] = w[i], x[i], weights[i]
        kept += (weights[i] >= _MIN_WEIGHT) & (x[i] == x[i])
    return kept


@subroutine
def deposit_tile(
    w: Pointer,
    x: Pointer,
    weights: Pointer | None,
    count: int,
    plan: Record,
    moments: Record,
    axes: Axes,
    pilot_axes: Axes,
    pilot: Pointer,
    sums: Pointer,
) -> None:
    """Add a tile of particles to one frame's moments, and to its sums as the plan says.

    Samples with weights have been through `drop_weightless`. A plan that expects strays may overwrite the tile.
    """
    spare_w = scratch(TILE, x[0])
    spare_x = scratch(TILE, x[0])
    any_absorbed = False
    if axes[1].boundary == ABSORBING:
        for i in range(count):
            any_absorbed |= x[i] != x[i]
    if any_absorbed:
        # Pack the living together, without a branch: an absorbed particle is overwritten by the next.
        living = 0
        for i in range(count):
            spare_w[living], spare_x[living] = w[i], x[i]
            living += not np.isnan(x[i])
        w, x = spare_w, spare_x
        count = living
    if count == 0:
        return
    sums = advance(sums, plan.offset)
    if BIN < plan.action <= ADAPTIVE:
        _add_one_by_one(w, x, weights, count, plan, axes, pilot_axes, pilot, sums)

    if plan.unwraps:
        # The bins get the unwrapped particles too, so those of a bump on the seam lie together.
        unwrap(axes[1], x, count, plan.centre1, spare_x)
        if axes[0].address:
            unwrap(axes[0], w, count, plan.centre0, spare_w)
        w, x = spare_w, spare_x
    add_to_moments(w, x, weights, count, axes, moments)
    if plan.action != BIN:
        return
    if plan.strays and _may_have_strays(weights, count, plan, moments):
        count = _take_out_strays(w, x, weights, count, plan, axes, advance(sums, plan.bins0 * plan.bins1))
    if weights is None:
        _add_to_bins(w, x, count, plan, sums)
    else:
        _add_weights_to_bins(w, x, weights, count, plan, sums)
