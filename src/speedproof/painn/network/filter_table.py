"""Functions of an edge's length as tables of polynomials, which both fused back ends read.

The filter, with its radial basis and its envelope, depends on an edge's length alone. So the range up to the cutoff is
cut into equal pieces, and on each piece a polynomial of 8 terms replaces a sum over the whole basis. Its variable t
runs from -1/2 to 1/2 across the piece. Thus the kernels are the same for every basis and envelope.
"""

import math
from collections.abc import Callable

import numpy as np

from speedproof.painn.network import radial
from speedproof.painn.network.weights import Weights

TERMS = 8

# With so many pieces, the slope errs by about as much as float32 rounds.
_PIECES_PER_WIDTH = 1.5  # Of the narrowest Gaussian.
_PIECES_PER_RADIAN = 0.65  # Of the fastest Bessel function.
_MIN_PIECES = {"cosine": 6, "mollifier": 48}  # The mollifier's high derivatives are large just inside the cutoff.


def interpolate(function: Callable[[np.ndarray], np.ndarray], pieces: int) -> np.ndarray:
    """Return (pieces, terms, values), with the highest term first, for a function from (..., 1) to (..., values).

    The function's argument runs from 0 to 1 across the table.
    """
    # Chebyshev points that include both ends, so that neighbouring pieces join and the energy has no steps.
    t = np.cos(np.linspace(np.pi, 0, TERMS)) / 2
    x = (np.arange(pieces)[:, None, None] + 0.5 + t[:, None]) / pieces
    return np.linalg.inv(np.vander(t)) @ function(x)


def interpolate_filters(weights: Weights, filters: np.ndarray) -> np.ndarray:
    """Interpolate the `filters` of a `Layout`.

    The result is (layers, pieces, terms, 3, F) in float32, with the highest term first.
    """

    def faded_basis(x: np.ndarray) -> np.ndarray:
        d = x * weights.cutoff
        if weights.frequencies is None:
            basis = radial.gaussians(d, weights.centers, weights.widths)
        else:
            basis = radial.bessel_functions(d, weights.frequencies)
        # The column of ones meets the filter's bias, which the envelope multiplies too.
        return np.concatenate([basis, np.ones_like(d)], axis=2) * radial.envelope(weights.envelope, x)

    # The filter is linear in the basis, so the basis is interpolated once for all layers.
    pieces = _count_pieces(weights)
    coefficients = interpolate(faded_basis, pieces)
    tables = np.stack([(coefficients @ layer_filter).astype(np.float32) for layer_filter in filters])
    tables[np.abs(tables) < 1e-20] = 0  # Their products would be denormal, which is slow.
    return tables.reshape(len(filters), pieces, TERMS, 3, -1)


def _count_pieces(weights: Weights) -> int:
    if weights.frequencies is None:
        for_basis = _PIECES_PER_WIDTH * (weights.cutoff / np.abs(weights.widths).min())
    else:
        for_basis = _PIECES_PER_RADIAN * weights.cutoff * np.abs(weights.frequencies).max()
    return max(math.ceil(for_basis), _MIN_PIECES[weights.envelope])
