"""Sums of the kernel `2 ** -distance**2` in 1-D and 2-D, at a cost near the samples plus the points.

The kernel is replaced by its polynomial interpolant on a lattice, at the sample's end and at the point's. So the
samples are spread onto the nodes, the nodes are smoothed axis by axis, and the points read from them. A stencil has as
many nodes on an axis as a vector has lanes. 1-D is a lattice of one row.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, kernel
from speedproof.cpu.llvm import Vector
from speedproof.cpu.pointers import data_pointer, scratch
from speedproof.cpu.simd import DOUBLE_LANES, load, load_doubles, multiply_add, splat_doubles, store, sum_lanes
from speedproof.cpu.threads import run_ranges

MIN_SUM = 1e-6
"""The interpolant's relative error grows with the distance. A smaller sum may be due to far samples, and is dropped."""

_STENCIL = DOUBLE_LANES
_CENTRE = _STENCIL // 2 - 1  # A position lies between this node of its stencil and the next.
_REACH = 6.3  # The kernel is 1e-12 here, which is a millionth of the smallest sum that is kept.
_ROWS_AT_ONCE = 2**22  # Between two returns to Python.
_NODES_AT_ONCE = 4 * DOUBLE_LANES  # That the smoothing keeps in registers.
_MIN_PAIRS = 10**6  # Fewer are summed before a lattice is set up.
_MAX_LATTICES = 32
_MAX_SURVEYED = 1024
# By the number of axes.
_NODES_PER_UNIT = {1: 16, 2: 8}
_MAX_SIDE = {1: 2**14, 2: 192}
# Rough costs on one thread.
_SECONDS_PER_PAIR = 2e-10
_SECONDS_PER_TAP = 1e-10
_SECONDS_PER_STENCIL = 1e-8


def _lagrange_polynomials() -> np.ndarray:
    """Return the coefficients of each node's weight as a polynomial in the fraction, (falling powers, nodes)."""
    nodes = np.arange(_STENCIL) - _CENTRE
    others = [np.delete(nodes, index) for index in range(_STENCIL)]
    return np.column_stack([np.poly(rest) / np.prod(node - rest) for node, rest in zip(nodes, others, strict=True)])


_POLYNOMIALS = np.ascontiguousarray(_lagrange_polynomials())


def fill_sums(centres: np.ndarray, weights: np.ndarray, places: np.ndarray, sums: np.ndarray) -> None:
    """Set `sums` at the places where a lattice is both quick and accurate, and leave the others 0.

    A lattice has a limited size, so outliers are left out, and each distant cluster gets its own.
    """
    ndim = len(places)
    if centres.shape[1] * places.shape[1] < _MIN_PAIRS:
        return
    centre_survey, place_survey = _survey(centres), _survey(places)
    place_share = places.shape[1] / place_survey.shape[1]
    centre_share = centres.shape[1] / centre_survey.shape[1]
    # No sum is above `MIN_SUM` beyond these limits.
    lowest = np.maximum(places.min(axis=1), centres.min(axis=1) - _REACH)
    highest = np.minimum(places.max(axis=1), centres.max(axis=1) + _REACH)
    place_survey = place_survey[:, _is_within(place_survey, lowest, highest)]

    for _ in range(_MAX_LATTICES):
        if place_survey.size == 0:
            return
        middle = place_survey[:, place_survey[0].argsort()[place_survey.shape[1] // 2]]
        low = np.maximum(lowest, np.minimum(middle - _MAX_SIDE[ndim] / 2, highest - _MAX_SIDE[ndim]))
        high = np.minimum(highest, low + _MAX_SIDE[ndim])
        is_covered = _is_within(place_survey, low, high)
        covered = place_survey[:, is_covered]
        place_survey = place_survey[:, ~is_covered]
        if covered.size == 0:  # The coordinates are so large that a lattice is lost in their rounding.
            return

        # The box need reach only a little beyond the points that the survey has seen in it.
        slack = np.ptp(covered, axis=1) / 4 + _REACH
        low, high = np.maximum(low, covered.min(axis=1) - slack), np.minimum(high, covered.max(axis=1) + slack)

        # The tree would sum only the samples within reach of each point.
        probes = covered[:, :: 1 + covered.shape[1] // 16, None]
        neighbours = centre_share * (np.abs(probes - centre_survey[:, None]) < _REACH).all(axis=0).sum(axis=1).mean()
        tree_seconds = place_share * covered.shape[1] * neighbours * _SECONDS_PER_PAIR
        nodes = np.prod((high - low + 2 * _REACH) * _NODES_PER_UNIT[ndim])
        if tree_seconds > nodes * ndim * 2 * _REACH * _NODES_PER_UNIT[ndim] * _SECONDS_PER_TAP:
            _fill_box(centres, weights, places, low, high, sums)


def _survey(coordinates: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(coordinates[:, :: 1 + coordinates.shape[1] // _MAX_SURVEYED])


def _is_within(coordinates: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.logical_and.reduce((low[:, None] <= coordinates) & (coordinates <= high[:, None]))


def _fill_box(
    centres: np.ndarray, weights: np.ndarray, places: np.ndarray, low: np.ndarray, high: np.ndarray, sums: np.ndarray
) -> None:
    """Set `sums` at the places from `low` to `high`."""
    ndim = len(places)
    scale = float(_NODES_PER_UNIT[ndim])
    margin = math.ceil(_REACH * scale)
    taps = np.exp2(-((np.arange(-margin, margin + 1) / scale) ** 2))
    shape = ((high - low) * scale).astype(int) + _STENCIL
    shape[-1] += -shape[-1] % _NODES_AT_ONCE

    values = np.zeros((1, *(shape + 2 * margin))[-2:])
    for start in range(0, len(weights), _ROWS_AT_ONCE):
        _spread(centres, weights, start, min(start + _ROWS_AT_ONCE, len(weights)), low, scale, margin, values)
    values = _smoothed(values, taps, 1, (len(values), shape[-1]))
    if ndim == 2:
        values = _smoothed(values, taps, shape[-1], tuple(shape))

    for first in range(0, len(sums), _ROWS_AT_ONCE):

        def read(start: int, stop: int, first: int = first) -> None:
            _interpolate(values, low, scale, places, first + start, first + stop, sums)

        count = min(_ROWS_AT_ONCE, len(sums) - first)
        run_ranges(read, count, count * _SECONDS_PER_STENCIL)


def _smoothed(values: np.ndarray, taps: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """Correlate along the axis on which neighbours are `stride` apart. The result is without that axis's margins."""
    out = np.empty(shape)
    seconds = out.size * len(taps) * _SECONDS_PER_TAP
    run_ranges(lambda start, stop: _smooth_rows(values, taps, stride, start, stop, out), len(out), seconds)
    return out


@kernel
def _smooth_rows(values: np.ndarray, taps: np.ndarray, stride: int, start: int, stop: int, out: np.ndarray) -> None:
    source, target = data_pointer(values), data_pointer(out)
    for column in range(0, out.shape[1], _NODES_AT_ONCE):
        for row in range(start, stop):
            a = b = c = d = splat_doubles(0.0)
            for tap in range(len(taps)):
                factor = splat_doubles(taps[tap])
                node = row * values.shape[1] + column + tap * stride
                a = multiply_add(factor, load_doubles(source, node), a)
                b = multiply_add(factor, load_doubles(source, node + DOUBLE_LANES), b)
                c = multiply_add(factor, load_doubles(source, node + 2 * DOUBLE_LANES), c)
                d = multiply_add(factor, load_doubles(source, node + 3 * DOUBLE_LANES), d)
            node = row * out.shape[1] + column
            store(target, node, a)
            store(target, node + DOUBLE_LANES, b)
            store(target, node + 2 * DOUBLE_LANES, c)
            store(target, node + 3 * DOUBLE_LANES, d)


@helper
def _stencil_weights(position: float) -> Vector:
    """Return the weights of the nodes from `int(position)` on."""
    polynomials = data_pointer(_POLYNOMIALS)
    fraction = splat_doubles(position - int(position))
    weights = load_doubles(polynomials, 0)
    for power in range(1, _STENCIL):
        weights = multiply_add(weights, fraction, load_doubles(polynomials, power * _STENCIL))
    return weights


@helper
def _fits(position: float, nodes: int) -> bool:
    return 0 <= position < nodes - _STENCIL + 1


@kernel
def _spread(
    centres: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    low: np.ndarray,
    scale: float,
    margin: int,
    values: np.ndarray,
) -> None:
    """Add each sample's weight to its stencil. One thread does it all, so the order of the additions is fixed."""
    nodes = data_pointer(values)
    rows, columns = values.shape
    row_weights = scratch(_STENCIL, 0.0)
    for i in range(start, stop):
        x = (centres[-1, i] - low[-1]) * scale + margin
        if not _fits(x, columns):
            continue
        shares = _stencil_weights(x) * splat_doubles(weights[i])
        if len(centres) == 1:
            store(nodes, int(x), load_doubles(nodes, int(x)) + shares)
            continue
        y = (centres[0, i] - low[0]) * scale + margin
        if _fits(y, rows):
            store(row_weights, 0, _stencil_weights(y))
            for row in range(_STENCIL):
                node = (int(y) + row) * columns + int(x)
                store(nodes, node, multiply_add(shares, splat_doubles(row_weights[row]), load_doubles(nodes, node)))


@kernel
def _interpolate(
    values: np.ndarray, low: np.ndarray, scale: float, places: np.ndarray, start: int, stop: int, sums: np.ndarray
) -> None:
    nodes = data_pointer(values)
    rows, columns = values.shape
    lanes = scratch(_STENCIL, 0.0)
    for i in range(start, stop):
        x = (places[-1, i] - low[-1]) * scale
        if not _fits(x, columns):
            continue
        if len(places) == 1:
            line = load_doubles(nodes, int(x))
        else:
            y = (places[0, i] - low[0]) * scale
            if not _fits(y, rows):
                continue
            store(lanes, 0, _stencil_weights(y))
            line = splat_doubles(0.0)
            for row in range(_STENCIL):
                node = (int(y) + row) * columns + int(x)
                line = multiply_add(splat_doubles(lanes[row]), load_doubles(nodes, node), line)
        store(lanes, 0, line * _stencil_weights(x))
        total = sum_lanes(load(lanes, 0, _STENCIL))  # In float32, which is finer than the interpolant.
        if total >= MIN_SUM:
            sums[i] = total
