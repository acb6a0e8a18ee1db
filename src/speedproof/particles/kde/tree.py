"""Sums of the kernel `2 ** -distance**2` in any dimension, each to a small error relative to itself.

The samples are sorted into a k-d tree. A tile of neighbouring points, one in each lane, walks it from near to far, and
skips each node that can no longer matter to any of them. The arithmetic is float32, with two safeguards. Offsets are
taken from a leaf's centre, so they keep their digits. And a leaf's terms are scaled by the largest, so that a sum
underflows only where float64 does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel
from speedproof.cpu.llvm import Vector
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.cpu.simd import (
    LANES,
    any_above,
    load,
    load_scaled_offsets,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    sum_lanes,
)
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.cpu.vector_maths import power_of_two

MAX_AXES = 16
_LEAF_SIZE = 256
_MAX_IMBALANCE = 8  # A child has at least an eighth of its parent's samples, which bounds the nodes and the depth.
_MAX_DEPTH = 256
_PIVOT_CANDIDATES = 15
_MIN_POINTS_TO_SORT = 256  # For fewer, sorting the samples costs more than it saves.
_MAX_LEAF_SIDE = 64.0  # In a wider leaf, float32 offsets would be too coarse.

_SKIPPED_BITS = 20  # All the skipped nodes together are below 2**-20 of the sum.
_MIN_SHIFT = -1000  # Scaled by it, float32 terms reach below the least float64.
_MIN_EXPONENT = -125.0  # Of `power_of_two`.
_UNDERFLOW = -1075.0
_POWERS_OF_TWO = np.exp2(np.arange(_MIN_SHIFT, -_MIN_SHIFT + 1.0))
_ROUNDING = 1.5 * 2**23  # Adding and subtracting it rounds a float32 to an integer.

# The sizes of a tile's working memory, which must be constants.
_TILE_VALUES = MAX_AXES * LANES
_LEAF_VALUES = _LEAF_SIZE * LANES
_STACK_VALUES = _MAX_DEPTH * LANES

_SECONDS_PER_PAIR = 3e-10
_PAIRS_AT_ONCE = 2**32  # Divided by the values in a row: for each thread, between two returns to Python.
_ROWS_AT_ONCE = 2**23


class _Tree(NamedTuple):
    """A sample's term is `2 ** (log_height - decay * distance**2)`. The samples are in the order of the leaves."""

    # For each node.
    ranges: np.ndarray  # Its first sample, its last plus one, and its first child. The second follows; a leaf has 0.
    boxes: np.ndarray  # (nodes, 2, axes): the least and the greatest coordinates.
    limits: np.ndarray  # The least decay, and the logarithm of the greatest height for a unit of weight.
    # For each sample.
    order: np.ndarray  # Its index in `centres`.
    rows: np.ndarray  # In float32: its offset from the leaf's centre on each axis, its log_height, and minus its decay.
    centres: np.ndarray


def kernel_sums(
    centres: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray | None,
    places: np.ndarray,
    report: Callable[[int], None],
) -> np.ndarray:
    """Return the weighted sum at each place. `scales` widens each sample's kernel, and keeps its mass."""
    count = places.shape[1]
    tree = _build(centres, weights, scales, is_sorted=count >= _MIN_POINTS_TO_SORT)
    order, _ = _split(places, 2 * LANES, is_sorted=True)
    sums = np.empty(count)
    points_at_once = LANES * thread_count() * max(1, _PAIRS_AT_ONCE // (LANES * tree.rows.size))
    for first in range(0, count, points_at_once):
        batch = order[first : first + points_at_once]

        def sum_tiles(start: int, stop: int, batch: np.ndarray = batch) -> None:
            _sum_tiles(tree, places, batch[start * LANES : stop * LANES], sums)

        run_ranges(sum_tiles, -(-len(batch) // LANES), len(batch) * len(weights) * _SECONDS_PER_PAIR)
        report(len(batch))
    return sums


def _build(centres: np.ndarray, weights: np.ndarray, scales: np.ndarray | None, *, is_sorted: bool) -> _Tree:
    ndim, count = centres.shape
    order, ranges = _split(centres, _LEAF_SIZE, is_sorted=is_sorted)
    rows = np.empty((count, ndim + 2), np.float32)
    with np.errstate(divide="ignore"):  # A weight of 0 has a logarithm of minus infinity, which the sums allow for.
        if weights.strides == (0,):  # They are all the same.
            rows[:, ndim] = np.log2(weights[0])
        else:
            rows[:, ndim] = np.log2(weights)[order]
    rows[:, ndim + 1] = -1
    if scales is not None:
        rows[:, ndim] -= ndim * np.log2(scales)[order]
        rows[:, ndim + 1] /= scales[order] ** 2
    tree = _Tree(ranges, np.empty((len(ranges), 2, ndim)), np.empty((len(ranges), 2)), order, rows, centres)
    nodes_at_once = _ROWS_AT_ONCE // _LEAF_SIZE
    for stop in range(len(ranges), 0, -nodes_at_once):
        _measure_nodes(tree, max(stop - nodes_at_once, 0), stop)
    return tree


def _split(coordinates: np.ndarray, leaf_size: int, *, is_sorted: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return `_Tree.order` and `_Tree.ranges`. Unless `is_sorted`, the nodes just halve the given order."""
    count = coordinates.shape[1]
    order = np.arange(count, dtype=np.uint32)
    spare = np.empty_like(order)
    ranges = np.empty((2 * count * _MAX_IMBALANCE // leaf_size + 1, 3), np.int32)
    ranges[0] = 0, count, 0
    done, nodes = 0, 1
    while done < nodes:
        done, nodes = _split_nodes(coordinates, leaf_size, is_sorted, order, spare, ranges, done, nodes)
    return order, ranges[:nodes]


@kernel
def _split_nodes(
    coordinates: np.ndarray,
    leaf_size: int,
    is_sorted: bool,
    order: np.ndarray,
    spare: np.ndarray,
    ranges: np.ndarray,
    node: int,
    nodes: int,
) -> tuple[int, int]:
    """Split some nodes from `node` on, and append their children. Return the next node, and the new number of them."""
    candidates = np.empty(_PIVOT_CANDIDATES)
    rows_done = 0
    while node < nodes and rows_done < _ROWS_AT_ONCE:
        start, stop = ranges[node, 0], ranges[node, 1]
        size = stop - start
        if size > leaf_size:
            left = 0
            if is_sorted:
                left = _partition(coordinates, order[start:stop], spare, candidates)
            # Equal coordinates can make a split lopsided. Any split is correct, since the boxes are measured later.
            least = -(-size // _MAX_IMBALANCE)
            if left == 0:
                left = size // 2
            left = min(max(left, least), size - least)
            ranges[node, 2] = nodes
            ranges[nodes, 0], ranges[nodes, 1], ranges[nodes, 2] = start, start + left, 0
            ranges[nodes + 1, 0], ranges[nodes + 1, 1], ranges[nodes + 1, 2] = start + left, stop, 0
            nodes += 2
            rows_done += size
        node += 1
    return node, nodes


@helper
def _partition(coordinates: np.ndarray, members: np.ndarray, spare: np.ndarray, candidates: np.ndarray) -> int:
    """Move the members below a rough median of their widest axis to the front, and return their number."""
    candidate_count = min(_PIVOT_CANDIDATES, len(members) // 16 * 2 + 1)
    step = len(members) // candidate_count
    widest, widest_side = 0, -1.0
    for axis in range(len(coordinates)):
        low, high = np.inf, -np.inf
        for i in range(candidate_count):
            value = coordinates[axis, members[i * step]]
            low, high = min(low, value), max(high, value)
        if high - low > widest_side:
            widest, widest_side = axis, high - low

    values = coordinates[widest]
    for i in range(candidate_count):
        candidates[i] = values[members[i * step]]
    pivot = -np.inf
    for i in range(candidate_count):
        rank = 0
        for other in range(candidate_count):
            rank += candidates[other] < candidates[i]
        if rank <= candidate_count // 2:
            pivot = max(pivot, candidates[i])

    # Each member is written to both sides, and only one advances, so there is no branch to mispredict.
    lefts, rights = data_pointer(members), data_pointer(spare)
    left = 0
    for i in range(len(members)):
        member = lefts[i]
        lefts[left] = member
        rights[i - left] = member
        left += values[member] < pivot
    for i in range(len(members) - left):
        lefts[left + i] = rights[i]
    return left


@kernel
def _measure_nodes(tree: _Tree, first: int, stop: int) -> None:
    """Fill in the boxes, the limits and the offsets. Children come after their parents, so go back."""
    boxes, limits, rows, centres = tree.boxes, tree.limits, tree.rows, tree.centres
    ndim = len(centres)
    values = np.empty(_LEAF_SIZE)
    for node in range(stop - 1, first - 1, -1):
        start, end, child = tree.ranges[node]
        if child:
            for axis in range(ndim):
                boxes[node, 0, axis] = min(boxes[child, 0, axis], boxes[child + 1, 0, axis])
                boxes[node, 1, axis] = max(boxes[child, 1, axis], boxes[child + 1, 1, axis])
            limits[node, 0] = min(limits[child, 0], limits[child + 1, 0])
            limits[node, 1] = max(limits[child, 1], limits[child + 1, 1])
            continue
        members, leaf_rows = tree.order[start:end], rows[start:end]
        for axis in range(ndim):
            low, high = np.inf, -np.inf
            for i in range(len(members)):
                values[i] = centres[axis, members[i]]
                low, high = minimum(low, values[i]), maximum(high, values[i])
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
            for i in range(len(members)):
                leaf_rows[i, axis] = values[i] - (low + high) / 2
        low, high = np.inf, -np.inf
        for i in range(len(members)):
            decay = -np.float64(leaf_rows[i, ndim + 1])
            low, high = minimum(low, decay), maximum(high, decay)
        # The narrowest kernel is the highest for its weight.
        limits[node, 0], limits[node, 1] = low, ndim / 2 * np.log2(high)


@helper
def _log_bound(tree: _Tree, node: int, tile: Pointer) -> Vector:
    """Return, for each point, the logarithm of the most that the node's samples can add for a unit of their weight."""
    squares = splat(0.0, LANES)
    for axis in range(len(tree.centres)):
        below = load_scaled_offsets(tile, axis * LANES, tree.boxes[node, 0, axis], -1.0)
        above = load_scaled_offsets(tile, axis * LANES, tree.boxes[node, 1, axis], 1.0)
        gap = maximum(maximum(below, above), splat(0.0, LANES))
        squares = multiply_add(gap, gap, squares)
    return multiply_add(squares, splat(-tree.limits[node, 0], LANES), splat(tree.limits[node, 1], LANES))


@helper
def _add_square(offsets: Vector, coordinate: float, squares: Vector) -> Vector:
    difference = offsets - splat(coordinate, LANES)
    return multiply_add(difference, difference, squares)


@helper
def _exponent(squares: Vector, row: Pointer, ndim: int) -> Vector:
    return multiply_add(squares, splat(row[ndim + 1], LANES), splat(row[ndim], LANES))


@helper
def _leaf_exponents(tree: _Tree, node: int, tile: Pointer, offsets: Pointer, exponents: Pointer) -> Vector:
    """Store the logarithm of each sample's term at each point, and return the largest for each point."""
    ndim = len(tree.centres)
    start, size = tree.ranges[node, 0], tree.ranges[node, 1] - tree.ranges[node, 0]
    stride = ndim + 2
    rows = advance(data_pointer(tree.rows), start * stride)
    grouped = size - size % 4
    for axis in range(ndim):
        low, high = tree.boxes[node, 0, axis], tree.boxes[node, 1, axis]
        store(offsets, axis * LANES, load_scaled_offsets(tile, axis * LANES, (low + high) / 2, 1.0))
        if high - low > _MAX_LEAF_SIDE:
            grouped = 0

    largest = splat(float(_MIN_SHIFT), LANES)
    for i in range(0, grouped, 4):
        row = advance(rows, i * stride)
        a = b = c = d = splat(0.0, LANES)
        for axis in range(ndim):
            along_axis = load(offsets, axis * LANES, LANES)
            a = _add_square(along_axis, row[axis], a)
            b = _add_square(along_axis, row[stride + axis], b)
            c = _add_square(along_axis, row[2 * stride + axis], c)
            d = _add_square(along_axis, row[3 * stride + axis], d)
        a = _exponent(a, row, ndim)
        b = _exponent(b, advance(row, stride), ndim)
        c = _exponent(c, advance(row, 2 * stride), ndim)
        d = _exponent(d, advance(row, 3 * stride), ndim)
        store(exponents, i * LANES, a)
        store(exponents, (i + 1) * LANES, b)
        store(exponents, (i + 2) * LANES, c)
        store(exponents, (i + 3) * LANES, d)
        largest = maximum(maximum(maximum(a, b), maximum(c, d)), largest)

    # The last few samples, or all those of a wide leaf, are subtracted in float64.
    for i in range(grouped, size):
        a = splat(0.0, LANES)
        for axis in range(ndim):
            difference = load_scaled_offsets(tile, axis * LANES, tree.centres[axis, tree.order[start + i]], 1.0)
            a = multiply_add(difference, difference, a)
        a = _exponent(a, advance(rows, i * stride), ndim)
        store(exponents, i * LANES, a)
        largest = maximum(a, largest)
    return largest


@kernel
def _sum_tiles(tree: _Tree, places: np.ndarray, indices: np.ndarray, sums: np.ndarray) -> None:
    """Set `sums` at these `indices`. Each `LANES` of them in a row are a tile."""
    tile = scratch(_TILE_VALUES, 0.0)
    offsets = scratch(_TILE_VALUES, np.float32(0))
    exponents = scratch(_LEAF_VALUES, np.float32(0))
    bounds = scratch(_STACK_VALUES, np.float32(0))
    stack = scratch(_MAX_DEPTH, np.int64(0))
    shifts = scratch(LANES, np.float32(0))
    leaf_sums = scratch(LANES, np.float32(0))
    thresholds = scratch(LANES, np.float32(0))
    totals = np.empty(LANES)
    total_bits = totals.view(np.int64)

    for first in range(0, len(indices), LANES):
        members = indices[first : first + LANES]
        for lane in range(LANES):
            totals[lane] = 0
            thresholds[lane] = _UNDERFLOW
            for axis in range(len(places)):
                tile[axis * LANES + lane] = places[axis, members[min(lane, len(members) - 1)]]
        stack[0] = 0
        store(bounds, 0, _log_bound(tree, 0, tile))
        depth = 1

        while depth:
            depth -= 1
            node = stack[depth]
            if not any_above(load(bounds, depth * LANES, LANES), load(thresholds, 0, LANES)):
                continue
            child = tree.ranges[node, 2]
            if child:
                # The nearer child goes on top. It raises the sums, so that the other can more often be skipped.
                left, right = _log_bound(tree, child, tile), _log_bound(tree, child + 1, tile)
                left_is_nearer = int(sum_lanes(left) > sum_lanes(right))
                stack[depth + left_is_nearer] = child
                stack[depth + 1 - left_is_nearer] = child + 1
                store(bounds, (depth + left_is_nearer) * LANES, left)
                store(bounds, (depth + 1 - left_is_nearer) * LANES, right)
                depth += 2
                continue

            largest = minimum(_leaf_exponents(tree, node, tile, offsets, exponents), splat(float(-_MIN_SHIFT), LANES))
            shift = (largest + splat(_ROUNDING, LANES)) - splat(_ROUNDING, LANES)
            leaf_sum = splat(0.0, LANES)
            for i in range(tree.ranges[node, 1] - tree.ranges[node, 0]):
                exponent = load(exponents, i * LANES, LANES) - shift
                leaf_sum = leaf_sum + power_of_two(maximum(exponent, splat(_MIN_EXPONENT, LANES)))
            store(shifts, 0, shift)
            store(leaf_sums, 0, leaf_sum)
            for lane in range(LANES):
                totals[lane] += leaf_sums[lane] * _POWERS_OF_TWO[int(shifts[lane]) - _MIN_SHIFT]
                # The exponent's bits are the logarithm, rounded down. A total of 0 or a subnormal one has none.
                biased_exponent = total_bits[lane] >> 52
                if biased_exponent:
                    thresholds[lane] = biased_exponent - 1023 - _SKIPPED_BITS

        for lane in range(len(members)):
            sums[members[lane]] = totals[lane]
