"""The functions of an edge's length, in float64, from which the fused back ends make their tables."""

import numpy as np

ENVELOPES = ("cosine", "mollifier", "switch", "none")
"""The ways in which a filter or a pair term fades to zero at its cutoff. A filter has one of the first two."""


def envelope(shape: str, x: np.ndarray) -> np.ndarray:
    """Return an envelope, which falls from 1 at x = 0 to 0 at x = 1."""
    if shape == "cosine":
        return (1 + np.cos(np.pi * x)) / 2
    if shape == "mollifier":
        return np.e * _smooth_onset(1 - x**2)
    if shape == "switch":
        return _smooth_onset(1 - x) / (_smooth_onset(x) + _smooth_onset(1 - x))
    return np.ones_like(x)


def _smooth_onset(x: np.ndarray) -> np.ndarray:
    """Return exp(-1/x), which is continued as 0 for x ≤ 0."""
    return np.exp(-1 / np.maximum(x, 1e-3))


def gaussians(d: np.ndarray, centers: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return a Gaussian of the lengths `d`, which are (..., 1), for each center."""
    return np.exp(-((d - centers) ** 2) / (2 * widths.astype(float) ** 2))


def bessel_functions(d: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return sin(frequency d) / d for each frequency, and its limit where d is zero."""
    return frequencies * np.sinc(d * frequencies / np.pi)
