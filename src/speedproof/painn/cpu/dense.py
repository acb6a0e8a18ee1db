"""Dense layers on the CPU: a matrix product for weights that were packed once, and the activations.

BLAS packs the weights again at every call, which for a few atoms is most of its time.
"""

import math
from collections.abc import Callable

import numba
import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, advance
from speedproof.cpu.simd import LANES, load, maximum, minimum, multiply_add, splat, store
from speedproof.cpu.vector_maths import power_of_two
from speedproof.painn.cpu.vectors import Vector
from speedproof.painn.network.weights import ACTIVATIONS

# The weights are cut into panels of columns, of three widths. A tile of the product is six rows of one panel, and its
# sums stay in registers: 24 of the 32 that AVX-512 has, or 12 of the 16 of narrower instruction sets.
_TILE_ROWS = 6
_SHORT_TILE_ROWS = 3
_MIDDLE_PANEL = 2 * LANES
_WIDE_PANEL = _MIDDLE_PANEL
if LANES == 16:
    _WIDE_PANEL = 4 * LANES

_SILU = ACTIVATIONS.index("silu")
_TANH = ACTIVATIONS.index("tanh")
_LOG2_E = math.log2(math.e)
_MAX_EXPONENT = 50.0  # Beyond 2**50 either way, the sigmoid is as good as 0 or 1. The clamp avoids an overflow.


def pack_panels(matrix: np.ndarray) -> np.ndarray:
    """Rearrange a matrix of (inputs, outputs) into contiguous panels, in the order in which `multiply` reads them."""
    panels = []
    start = 0
    for width in (_WIDE_PANEL, _MIDDLE_PANEL, LANES):
        while matrix.shape[1] - start >= width:
            panels.append(matrix[:, start : start + width].ravel())
            start += width
    return np.concatenate(panels)


def _make_tile(width: int, height: int) -> Callable[..., None]:
    """Return the product for one tile. Its size is a constant of the closure, so that the sums are registers."""

    @subroutine
    def tile(a: Pointer, depth: int, panel: Pointer, bias: Pointer, out: Pointer, stride: int, rows: int) -> None:
        # Where fewer rows are left than the tile has, the last is computed several times. That needs no branch.
        row1 = min(1, rows - 1)
        row2 = min(2, rows - 1)
        row3 = min(3, rows - 1)
        row4 = min(4, rows - 1)
        row5 = min(5, rows - 1)
        a1 = advance(a, row1 * depth)
        a2 = advance(a, row2 * depth)
        a3 = advance(a, row3 * depth)
        a4 = advance(a, row4 * depth)
        a5 = advance(a, row5 * depth)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load(bias, 0, width)
        for k in range(depth):
            weights = load(panel, k * width, width)
            sum0 = multiply_add(splat(a[k], width), weights, sum0)
            sum1 = multiply_add(splat(a1[k], width), weights, sum1)
            sum2 = multiply_add(splat(a2[k], width), weights, sum2)
            sum3 = multiply_add(splat(a3[k], width), weights, sum3)
            sum4 = multiply_add(splat(a4[k], width), weights, sum4)
            sum5 = multiply_add(splat(a5[k], width), weights, sum5)
        store(out, 0, sum0)
        store(out, row1 * stride, sum1)
        store(out, row2 * stride, sum2)
        if height > _SHORT_TILE_ROWS:  # In a short tile these sums are never stored, so the compiler drops them.
            store(out, row3 * stride, sum3)
            store(out, row4 * stride, sum4)
            store(out, row5 * stride, sum5)

    return tile


_wide_tile = _make_tile(_WIDE_PANEL, _TILE_ROWS)
_short_wide_tile = _make_tile(_WIDE_PANEL, _SHORT_TILE_ROWS)
_middle_tile = _make_tile(_MIDDLE_PANEL, _TILE_ROWS)
_narrow_tile = _make_tile(LANES, _TILE_ROWS)


@subroutine
def multiply(a: Pointer, rows: int, depth: int, weights: Pointer, bias: Pointer, columns: int, out: Pointer) -> None:
    """Set `out = a @ weights + bias`, for weights from `pack_panels`.

    Each sum runs in the same order in every tile, so an atom's result doesn't depend on the other atoms of its batch.
    """
    column = 0
    # Panels are the outer loop, so that one stays in the cache while all rows pass by it.
    while column < columns:
        if columns - column >= _WIDE_PANEL:
            width = _WIDE_PANEL
        elif columns - column >= _MIDDLE_PANEL:
            width = _MIDDLE_PANEL
        else:
            width = LANES
        panel = advance(weights, column * depth)
        panel_bias = advance(bias, column)
        for row in range(0, rows, _TILE_ROWS):
            tile_out = advance(out, row * columns + column)
            arguments = (advance(a, row * depth), depth, panel, panel_bias, tile_out, columns, rows - row)
            if width == _WIDE_PANEL:
                if rows - row > _SHORT_TILE_ROWS:
                    _wide_tile(*arguments)
                else:
                    _short_wide_tile(*arguments)
            elif width == _MIDDLE_PANEL:
                _middle_tile(*arguments)
            else:
                _narrow_tile(*arguments)
        column += width


@subroutine
def multiply_by_blas(
    a: Pointer, rows: int, depth: int, weights: Pointer, bias: Pointer, columns: int, out: Pointer
) -> None:
    """Do the same as `multiply`, for weights in C order."""
    np.dot(numba.carray(a, (rows, depth)), numba.carray(weights, (depth, columns)), numba.carray(out, (rows, columns)))
    for row_start in range(0, rows * columns, columns):
        for column in range(0, columns, LANES):
            store(out, row_start + column, load(out, row_start + column, LANES) + load(bias, column, LANES))


@helper
def _sigmoid(x: Vector) -> Vector:
    ones = splat(1.0, LANES)
    exponent = x * splat(-_LOG2_E, LANES)  # exp(-x) is 2 to this power.
    exponent = minimum(maximum(exponent, splat(-_MAX_EXPONENT, LANES)), splat(_MAX_EXPONENT, LANES))
    return ones / (ones + power_of_two(exponent))


@helper
def _shifted_softplus(x: Vector, sigmoid: Vector) -> Vector:
    """Return log((1 + exp(x)) / 2), which is max(x, 0) - log(y) for y = 2 sigmoid(|x|).

    Since y is between 1 and 2, the series of log(y) = 2 atanh(z) with z = (y - 1) / (y + 1) converges quickly.
    """
    ones = splat(1.0, LANES)
    y = splat(2.0, LANES) * maximum(sigmoid, ones - sigmoid)
    z = (y - ones) / (y + ones)
    series = splat(0.0, LANES)
    for power in range(13, 0, -2):
        series = multiply_add(series, z * z, splat(2 / power, LANES))
    return maximum(splat(0.0, LANES), x) - series * z


@subroutine
def activate(activation: int, values: Pointer, size: int, slopes: Pointer) -> None:
    """Apply one of `ACTIVATIONS` in place, and write its derivative to `slopes` for the backward pass."""
    ones = splat(1.0, LANES)
    if activation == _SILU:
        for at in range(0, size, LANES):
            x = load(values, at, LANES)
            sigmoid = _sigmoid(x)
            silu = x * sigmoid
            store(values, at, silu)
            store(slopes, at, multiply_add(silu, ones - sigmoid, sigmoid))
    elif activation == _TANH:
        for at in range(0, size, LANES):
            x = load(values, at, LANES)
            tanh = splat(2.0, LANES) * _sigmoid(x + x) - ones
            store(values, at, tanh)
            store(slopes, at, ones - tanh * tanh)
    else:
        for at in range(0, size, LANES):
            x = load(values, at, LANES)
            sigmoid = _sigmoid(x)
            store(values, at, _shifted_softplus(x, sigmoid))
            store(slopes, at, sigmoid)


@helper
def activate_back(gradients: Pointer, size: int, slopes: Pointer) -> None:
    """Take gradients back through the activation, in place."""
    for at in range(0, size, LANES):
        store(gradients, at, load(gradients, at, LANES) * load(slopes, at, LANES))
