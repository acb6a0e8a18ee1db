"""A pair term as both fused back ends read it: one array of float32.

The term itself is no table, since it grows without bound at short range, where a polynomial can't follow it. Its power
and its exponentials are computed for each edge. Only its envelope is a table, as in `filter_table.py`.
"""

import functools

import numpy as np

from speedproof.painn.network import radial
from speedproof.painn.network.filter_table import TERMS, interpolate
from speedproof.painn.network.weights import PairTerm

ENVELOPE_PIECES = 128
_PADDED_EXPONENTIALS = 16  # The CPU loads them as one SIMD vector, and this is the widest.

# Where each field starts. `PairTable` in cuda/totals.cuh is the same.
LENGTH = 0
POWER = 1
ENVELOPE_START = 2
PIECES_PER_LENGTH = 3
COEFFICIENTS = 4
EXPONENTS = COEFFICIENTS + _PADDED_EXPONENTIALS
ENVELOPE = EXPONENTS + _PADDED_EXPONENTIALS
ELEMENTS = ENVELOPE + ENVELOPE_PIECES * TERMS  # For each element, its charge and its screening.


def make_pair_table(term: PairTerm) -> np.ndarray:
    """Pack a pair term. Exponentials that it doesn't have get the coefficient zero."""
    padding = (0, _PADDED_EXPONENTIALS - len(term.coefficients))
    envelope = interpolate(functools.partial(radial.envelope, term.envelope), ENVELOPE_PIECES)
    envelope[np.abs(envelope) < 1e-12] = 0  # Their products could be denormal, which is slow.
    fields = [
        np.array([term.length, term.power, term.start, ENVELOPE_PIECES / (term.cutoff - term.start)]),
        np.pad(term.coefficients, padding),
        np.pad(term.exponents, padding),
        envelope.ravel(),
        np.column_stack([term.charges, term.screening]).ravel(),
    ]
    return np.concatenate(fields).astype(np.float32)
