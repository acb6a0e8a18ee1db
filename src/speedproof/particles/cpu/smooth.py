"""From bins to the nodes on the CPU: each node gathers the kernels of the bins within its reach.

Sharing a particle between two bins widens its kernel, on average by a variance of a sixth of a squared bin. Smoothing
uses a kernel that is narrower by as much, so that the leading error of binning cancels.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, data_pointer
from speedproof.cpu.simd import LANES, load, multiply_add, splat, store, sum_lanes
from speedproof.particles.cpu.deposit import COUNT_SHIFT, SUBDIVISIONS
from speedproof.particles.cpu.direct import STEEPNESS, bell
from speedproof.particles.cpu.geometry import Axes, Axis, find_images, node_pointer
from speedproof.particles.numerics.constants import BIN, OPEN, REACH
from speedproof.particles.numerics.kernel_types import Record

_LANE_INDICES = np.arange(LANES, dtype=np.float32)


@kernel
def smooth(plans: np.ndarray, moments: np.ndarray, sums: np.ndarray, axes: Axes, out: np.ndarray) -> None:
    """For each frame that was binned, add the sum of kernels of height 1 to `out`, and clear the bins.

    `sums` has a row for each thread that binned. A frame's bins are its own, so frames may go to different threads.
    """
    for frame in range(len(plans)):
        plan, seen = plans[frame], moments[frame]
        if plan.action != BIN or seen.count == 0:
            continue
        top, bottom = _occupied_bins(seen.low0, seen.high0, plan.origin0, plan.scale0, plan.bins0)
        left, right = _occupied_bins(seen.low1, seen.high1, plan.origin1, plan.scale1, plan.bins1)
        weights = _collect_bins(sums, plan, top, bottom, left, right - left)
        origin1 = plan.origin1 + left / plan.scale1
        if plan.bins0 == 1:
            width = math.sqrt(plan.width1**2 - 1 / (6 * plan.scale1**2))
            gain = plan.width1 / width / _bin_unit(plan)  # The narrower kernel is taller, to keep its mass.
            line = data_pointer(weights)
            _gather_line(line, right - left, origin1, plan, width, axes[1], gain, data_pointer(out[frame]))
        else:
            _smooth_plane(weights, plan.origin0 + top / plan.scale0, origin1, plan, axes, out[frame])


@helper
def _bin_unit(plan: Record) -> float:
    """Return what a particle of weight 1 has added to the bins."""
    if plan.weight_unit:
        return plan.weight_unit
    if plan.bins0 == 1:
        return SUBDIVISIONS
    return SUBDIVISIONS**2


@helper
def _occupied_bins(low: float, high: float, origin: float, scale: float, bins: int) -> tuple[int, int]:
    """Return the range of bins that particles from `low` to `high` may have touched, with a margin for rounding."""
    # Strays may be any distance away, so the ends are clipped before they become integers.
    first = min(max((low - origin) * scale - 1, 0.0), bins - 1.0)
    return int(first), int(min(max((high - origin) * scale + 3, first + 1), float(bins)))


@helper
def _collect_bins(sums: np.ndarray, plan: Record, top: int, bottom: int, left: int, size: int) -> np.ndarray:
    """Add up the threads' bins in a rectangle, and clear them. Each row of the result ends in a vector of zeros."""
    weights = np.zeros((bottom - top, size + LANES), np.float32)
    totals = np.zeros(size, np.int64)
    for row in range(top, bottom):
        row_weights = data_pointer(weights[row - top])
        row_totals = data_pointer(totals)
        for thread_sums in sums:
            bins = advance(data_pointer(thread_sums), plan.offset + row * plan.bins1 + left)
            for i in range(size):
                row_totals[i] += bins[i]
                bins[i] = 0
        if plan.bins0 == 1 and not plan.weight_unit:
            _unpack_words(row_totals, size)
        for i in range(size):
            row_weights[i] = row_totals[i]
            row_totals[i] = 0
    return weights


@helper
def _unpack_words(words: Pointer, size: int) -> None:
    """Turn the packed bins of 1-D into weights. The fractions of a bin's particles belong to the next bin."""
    carried = 0
    for i in range(size):
        fractions = words[i] & ((1 << COUNT_SHIFT) - 1)
        particles = np.int64(np.uint64(words[i]) >> np.uint64(COUNT_SHIFT))
        words[i] = particles * SUBDIVISIONS - fractions + carried
        carried = fractions


@helper
def _gather_line(
    line: Pointer, size: int, origin: float, plan: Record, width: float, axis: Axis, gain: float, out: Pointer
) -> None:
    """Add the kernels of a line of weights, which stand at origin + i / plan.scale1, to each node of `axis`."""
    scale = plan.scale1
    gains = (gain, gain * plan.mirror_sign)
    reach = REACH * width
    nodes = node_pointer(axis)
    # Distances are in the argument of `bell`: from one bin to the next, across the lanes, and between vectors.
    bin_step = STEEPNESS / (width * scale)
    lane_offsets = load(data_pointer(_LANE_INDICES), 0, LANES) * splat(bin_step, LANES)
    vector_step = LANES * bin_step
    for node in range(axis.size):
        for mirror in range(axis.mirrors):
            place, images = find_images(axis, nodes[node], mirror, origin - reach, origin + size / scale + reach)
            for _ in range(images):
                centre = (place - origin) * scale
                start = max(int(centre - reach * scale), 0)
                offset = (start - centre) * bin_step
                sums = splat(0.0, LANES)
                for i in range(start, min(int(centre + reach * scale) + 1, size), LANES):
                    sums = multiply_add(bell(lane_offsets + splat(offset, LANES)), load(line, i, LANES), sums)
                    offset += vector_step
                out[node] += sum_lanes(sums) * gains[mirror]
                place += axis.period


@subroutine
def _smooth_plane(
    weights: np.ndarray, origin0: float, origin1: float, plan: Record, axes: Axes, out: np.ndarray
) -> None:
    """Smooth 2-D bins.

    A correlated kernel is separable once it is sheared. So for each row of nodes, the rows of bins within reach are
    slid sideways and summed into one line, which is then gathered as in 1-D.
    """
    # Taking the bins' variance off the first axis changes the slope and the variance about it, but not the covariance.
    variance0 = plan.width0**2 - 1 / (6 * plan.scale0**2)
    slope = plan.slope * plan.width0**2 / variance0
    variance1 = plan.width1**2 + (plan.slope * plan.width0) ** 2 - slope**2 * variance0
    reach = REACH * math.sqrt(variance0)

    rows, padded_size = weights.shape
    row_axis = axes[0]
    if row_axis.boundary == OPEN:
        # An outlier can make the kernel far longer than any distance from a bin to a node.
        reach = min(reach, max(row_axis.high - origin0, origin0 + rows / plan.scale0 - row_axis.low))
    margin = int(abs(slope) * reach * plan.scale1) + 2  # The furthest that a row slides, in bins.
    line = np.zeros(padded_size + 2 * margin + LANES, np.float32)
    line_size = len(line) - LANES
    line_origin = origin1 - margin / plan.scale1
    reached_high = origin0 + rows / plan.scale0 + reach
    for node in range(row_axis.size):
        for mirror in range(row_axis.mirrors):
            place, images = find_images(row_axis, node_pointer(row_axis)[node], mirror, origin0 - reach, reached_high)
            for _ in range(images):
                centre = (place - origin0) * plan.scale0
                blur = _shear_rows(weights, centre, reach, variance0, slope, margin, plan, line)
                width = math.sqrt(variance1 - (1 / 6 + blur) / plan.scale1**2)
                gain = plan.width0 * plan.width1 / (math.sqrt(variance0) * width * _bin_unit(plan))
                if mirror:
                    gain *= plan.mirror_sign
                row = data_pointer(out[node])
                _gather_line(data_pointer(line), line_size, line_origin, plan, width, axes[1], gain, row)
                place += row_axis.period


@helper
def _shear_rows(
    weights: np.ndarray,
    centre: float,
    reach: float,
    variance: float,
    slope: float,
    margin: int,
    plan: Record,
    line: np.ndarray,
) -> float:
    """Fill `line` with the rows of bins near row `centre`, each weighted by the kernel and slid along its slope.

    Sliding by a fraction of a bin blurs a row. The result is the mean variance that this adds, in squared bins.
    """
    rows, padded_size = weights.shape
    line[:] = 0
    total_height = 1e-300  # Not zero, since no row may be within reach.
    total_blur = 0.0
    first_row = max(math.ceil(centre - reach * plan.scale0), 0)
    for row in range(first_row, min(int(centre + reach * plan.scale0) + 1, rows)):
        offset = (centre - row) / plan.scale0
        height = math.exp(-0.5 * offset**2 / variance)
        shift = min(max(margin + slope * offset * plan.scale1, 1.0), 2.0 * margin - 1)
        fraction = shift - int(shift)
        total_height = total_height + height
        total_blur = total_blur + height * fraction * (1 - fraction)
        target = advance(data_pointer(line), int(shift))
        _add_slid_row(
            data_pointer(weights[row]), padded_size - LANES, height * (1 - fraction), height * fraction, target
        )
    return total_blur / total_height


@helper
def _add_slid_row(row: Pointer, size: int, stays: float, moves: float, line: Pointer) -> None:
    """Add `row` to `line` with the weight `stays`, and one place further on with `moves`. The row ends in zeros."""
    line[0] += np.float32(stays) * row[0]
    for i in range(1, size + 1, LANES):
        sums = multiply_add(load(row, i, LANES), splat(stays, LANES), load(line, i, LANES))
        store(line, i, multiply_add(load(row, i - 1, LANES), splat(moves, LANES), sums))
