"""Adding one particle's kernel straight to the nodes, on the CPU."""

import math

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, advance, scratch
from speedproof.cpu.simd import LANES, add_to_int64, load, load_scaled_offsets, maximum, multiply_add, splat, store
from speedproof.cpu.vector_maths import power_of_two
from speedproof.particles.cpu.geometry import PADDING, Axes, Axis, find_images, first_node, node_pointer
from speedproof.particles.numerics.constants import REACH
from speedproof.particles.numerics.kernel_types import Record, Vector

UNIT = 2.0**28
"""What a kernel's peak, or a logarithm of 1, adds to a sum."""
STEEPNESS = math.sqrt(math.log2(math.e) / 2)
"""exp(-z^2 / 2) is `bell(z * STEEPNESS)`."""
_SPAN = 256  # The nodes of an axis whose heights are worked out at once. It is a multiple of `LANES`.


@helper
def bell(z: Vector) -> Vector:
    """Return 2^-(z^2) in each lane, to a relative 2e-7 near the peak."""
    power = maximum(splat(0.0, LANES) - z * z, splat(-100.0, LANES))  # float32's exponent must not underflow.
    return power_of_two(power)


@helper
def _add_to_row(axis: Axis, centre: float, width: float, height: float, row: Pointer) -> None:
    """Add a Gaussian to a row of nodes, a vector at a time. The last vector may spill into the padding."""
    reach = REACH * width
    nodes = node_pointer(axis)
    for node in range(first_node(axis, centre - reach), axis.size, LANES):
        values = bell(load_scaled_offsets(nodes, node, centre, STEEPNESS / width))
        add_to_int64(row, node, multiply_add(values, splat(height, LANES), splat(0.5, LANES)))  # 0.5 rounds.
        if nodes[node + LANES] > centre + reach:
            break


@helper
def _fill_heights(axis: Axis, start: int, centre: float, width: float, out: Pointer) -> int:
    """Write a Gaussian's heights at up to `_SPAN` nodes from `start` on, and return how many of them it reaches."""
    nodes = node_pointer(axis)
    count = min(first_node(axis, centre + REACH * width) - start, _SPAN)
    for i in range(0, count, LANES):
        store(out, i, bell(load_scaled_offsets(nodes, start + i, centre, STEEPNESS / width)))
    return count


@helper
def _add_to_plane(
    axes: Axes, w: float, x: float, width0: float, slope: float, width1: float, height: float, sums: Pointer
) -> None:
    """Add a Gaussian about (w, x), but not its images, to a plane of nodes."""
    row_heights = scratch(_SPAN, np.float32(0))
    column_heights = scratch(_SPAN, np.float32(0))
    stride = axes[1].size + PADDING
    for top in range(first_node(axes[0], w - REACH * width0), axes[0].size, _SPAN):
        rows = _fill_heights(axes[0], top, w, width0, row_heights)
        if slope:
            # Along each row of nodes, a correlated kernel is a 1-D Gaussian whose centre slides with the row.
            for row in range(rows):
                centre = x + slope * (node_pointer(axes[0])[top + row] - w)
                _add_to_row(axes[1], centre, width1, height * row_heights[row], advance(sums, (top + row) * stride))
        else:
            # Otherwise every row has the same shape.
            for left in range(first_node(axes[1], x - REACH * width1), axes[1].size, _SPAN):
                columns = _fill_heights(axes[1], left, x, width1, column_heights)
                for column in range(0, columns, LANES):
                    shape = load(column_heights, column, LANES) * splat(height, LANES)
                    for row in range(rows):
                        values = multiply_add(shape, splat(row_heights[row], LANES), splat(0.5, LANES))
                        add_to_int64(sums, (top + row) * stride + left + column, values)
                if columns < _SPAN:
                    break
        if rows < _SPAN:
            break


@subroutine
def add_kernel(axes: Axes, w: float, x: float, plan: Record, scale: float, weight: float, sums: Pointer) -> None:
    """Add one particle's kernel, `scale` times as wide but of the same mass, and its images to the nodes."""
    width0, width1 = plan.width0 * scale, plan.width1 * scale
    reach0 = REACH * width0
    reach1 = REACH * width1 + abs(plan.slope) * reach0
    row_axis, column_axis = axes
    height = weight * UNIT / scale
    slope = plan.slope
    for mirror in range(column_axis.mirrors):
        place, images = find_images(column_axis, x, mirror, column_axis.low - reach1, column_axis.high + reach1)
        for _ in range(images):
            if row_axis.address == 0:
                _add_to_row(column_axis, place, width1, height, sums)
            else:
                image_height, image_slope = height / scale, slope
                for row_mirror in range(row_axis.mirrors):
                    row_place, rows = find_images(
                        row_axis, w, row_mirror, row_axis.low - reach0, row_axis.high + reach0
                    )
                    for _ in range(rows):
                        _add_to_plane(axes, row_place, place, width0, image_slope, width1, image_height, sums)
                        row_place += row_axis.period
                    image_height, image_slope = image_height * plan.mirror_sign, -image_slope
            place += column_axis.period
        # A mirror image tilts the other way. Beyond an absorbing wall, it is subtracted.
        height, slope = height * plan.mirror_sign, -slope
