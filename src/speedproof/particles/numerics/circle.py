"""Points on periodic axes, in NumPy. `cpu/circle.py` and `cuda/kernels/survey.cuh` have the tuned versions."""

import numpy as np

from speedproof.particles.numerics.constants import CENTRE_NUDGE, MIN_RESULTANT, TIE_TURN
from speedproof.particles.types import Grid


def circular_means(points: np.ndarray, grid: Grid, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the circular mean on each axis of points, (count, axes), that are within the domain."""
    period = grid.high - grid.low
    middle = grid.low + period / 2
    resultants = np.average(np.exp(2j * np.pi * (points - middle) / period), axis=0, weights=weights)
    means = middle + period * (np.angle(resultants) / (2 * np.pi) + CENTRE_NUDGE)
    return np.where(np.abs(resultants) < MIN_RESULTANT, points[0] + TIE_TURN * period, means)


def unwrap(points: np.ndarray, grid: Grid, centres: np.ndarray) -> np.ndarray:
    """Return each point's image that is within half a period of the centre."""
    period = grid.high - grid.low
    return points - period * np.floor((points - centres) / period + 0.5)
