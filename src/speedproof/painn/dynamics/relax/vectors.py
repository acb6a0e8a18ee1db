"""Arithmetic for the optimisers' kernels: on flat arrays, and on tuples of three numbers, which stay in registers."""

import math

import numpy as np

from speedproof.cpu.jit import helper, reduction, subroutine

Triple = tuple[float, float, float]


@reduction
def inner(x: np.ndarray, y: np.ndarray) -> float:
    """Return the dot product of two arrays."""
    total = 0.0
    for index in range(len(x)):
        total += x[index] * y[index]
    return total


@subroutine
def combine(out: np.ndarray, a: float, x: np.ndarray, b: float, y: np.ndarray) -> None:
    """Set `out` to a x + b y. It may be `x` or `y`."""
    for index in range(len(out)):
        out[index] = a * x[index] + b * y[index]


@subroutine
def assign(out: np.ndarray, a: float, x: np.ndarray) -> None:
    """Set `out` to a x. It may be `x`."""
    for index in range(len(out)):
        out[index] = a * x[index]


@helper
def load(values: np.ndarray, row: int) -> Triple:
    """Return a row of a flat array with three values in each row."""
    return values[3 * row], values[3 * row + 1], values[3 * row + 2]


@helper
def store(values: np.ndarray, row: int, a: Triple) -> None:
    """Write a row of such an array."""
    values[3 * row], values[3 * row + 1], values[3 * row + 2] = a


@helper
def add(a: Triple, b: Triple) -> Triple:
    """Return a + b."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def subtract(a: Triple, b: Triple) -> Triple:
    """Return a - b."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scale(factor: float, a: Triple) -> Triple:
    """Return `a` times a number."""
    return factor * a[0], factor * a[1], factor * a[2]


@helper
def dot(a: Triple, b: Triple) -> float:
    """Return a · b."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def norm(a: Triple) -> float:
    """Return |a|."""
    return math.sqrt(dot(a, a))


@helper
def cross(a: Triple, b: Triple) -> Triple:
    """Return a × b."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


Matrix = tuple[Triple, Triple, Triple]


@helper
def load_matrix(values: np.ndarray, row: int) -> Matrix:
    """Return three rows, from `row` on."""
    return load(values, row), load(values, row + 1), load(values, row + 2)


@helper
def store_matrix(values: np.ndarray, row: int, m: Matrix) -> None:
    """Write three rows, from `row` on."""
    store(values, row, m[0])
    store(values, row + 1, m[1])
    store(values, row + 2, m[2])


@helper
def transform(a: Triple, m: Matrix) -> Triple:
    """Return the row vector `a` times the matrix."""
    return add(add(scale(a[0], m[0]), scale(a[1], m[1])), scale(a[2], m[2]))


@subroutine
def multiply(a: Matrix, b: Matrix) -> Matrix:
    """Return the product of two matrices."""
    return transform(a[0], b), transform(a[1], b), transform(a[2], b)


@subroutine
def add_scaled(a: Matrix, factor: float, b: Matrix) -> Matrix:
    """Return a + factor b."""
    return add(a[0], scale(factor, b[0])), add(a[1], scale(factor, b[1])), add(a[2], scale(factor, b[2]))


@helper
def determinant(m: Matrix) -> float:
    """Return the determinant."""
    return dot(m[0], cross(m[1], m[2]))


@subroutine
def invert_symmetric(m: Matrix) -> Matrix:
    """Return the inverse of a symmetric matrix."""
    factor = 1 / determinant(m)
    return scale(factor, cross(m[1], m[2])), scale(factor, cross(m[2], m[0])), scale(factor, cross(m[0], m[1]))


@subroutine
def symmetric_part(m: Matrix) -> Matrix:
    """Return the mean of a matrix and its transpose."""
    xy, xz, yz = (m[0][1] + m[1][0]) / 2, (m[0][2] + m[2][0]) / 2, (m[1][2] + m[2][1]) / 2
    return (m[0][0], xy, xz), (xy, m[1][1], yz), (xz, yz, m[2][2])
