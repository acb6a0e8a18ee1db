"""Linear binning on a torus, for the spectrum from which `sheather_jones` estimates a density's roughness."""

import numpy as np

from speedproof.cpu.jit import helper, kernel


@helper
def _neighbours(position: float, size: int) -> tuple[int, int, float]:
    """Return the bins on both sides of a position of 0 or more, and the share of the upper one."""
    if not position < size:
        position = np.fmin(position, 2.0**53) % size  # Even a position that has overflowed stays inside.
    lower = int(position)
    if lower + 1 == size:
        return lower, 0, position - lower
    return lower, lower + 1, position - lower


@kernel
def fill_line(x: np.ndarray, weights: np.ndarray, origin: float, scale: float, bins: np.ndarray) -> None:
    """Add each sample's weight round the position `(x - origin) * scale`. Empty `weights` stand for ones."""
    weight = 1.0
    for i in range(len(x)):
        if len(weights):
            weight = weights[i]
        lower, upper, share = _neighbours((x[i] - origin) * scale, len(bins))
        bins[lower] += weight * (1 - share)
        bins[upper] += weight * share


@kernel
def fill_plane(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, origins: np.ndarray, scales: np.ndarray, bins: np.ndarray
) -> None:
    """Do as `fill_line`, on two axes."""
    weight = 1.0
    for i in range(len(x)):
        if len(weights):
            weight = weights[i]
        left, right, x_share = _neighbours((x[i] - origins[0]) * scales[0], bins.shape[0])
        lower, upper, y_share = _neighbours((y[i] - origins[1]) * scales[1], bins.shape[1])
        bins[left, lower] += weight * (1 - x_share) * (1 - y_share)
        bins[left, upper] += weight * (1 - x_share) * y_share
        bins[right, lower] += weight * x_share * (1 - y_share)
        bins[right, upper] += weight * x_share * y_share
