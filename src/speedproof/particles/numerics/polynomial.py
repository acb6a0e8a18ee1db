"""Polynomials within a kernel, in a form that vectorises and that a GPU rounds alike."""

from speedproof.cpu.jit import helper
from speedproof.cpu.simd import multiply_add
from speedproof.particles.numerics.kernel_types import Real


@helper
def polynomial(coefficients: tuple[Real, ...], x: Real) -> Real:
    """Return the value at `x`, by Horner's rule. The highest power comes first."""
    value = coefficients[0]
    for index in range(1, len(coefficients)):
        value = multiply_add(value, x, coefficients[index])
    return value
