"""From the particles' moments at each frame to that frame's kernel, and the bins that suit it.

The kernels know two axes. A 1-D problem lies on the last, with a single node on the first.
"""

import math

import numpy as np

from speedproof.particles.model import Estimator, Grid

# What a pass does with the particles of one frame, beside taking their moments.
NOTHING, BIN, DIRECT, NEAREST, LOG_PILOT, ADAPTIVE, RECORD = range(7)

MOMENTS = np.dtype(
    [
        (name, float)
        for name in ("count", "mean0", "mean1", "square0", "cross", "square1", "low0", "low1", "high0", "high1")
    ]
)
"""The squares and the cross term are sums about the mean."""
PLAN = np.dtype(
    [(name, np.int64) for name in ("action", "offset", "bins0", "bins1")]
    + [(name, float) for name in ("origin0", "origin1", "scale0", "scale1", "width0", "slope", "width1", "typical")]
)
"""A kernel is a Gaussian of `width0` on the first axis, times one of `width1` about a line of `slope`.

Bin i of an axis stands at origin + i / scale. `typical` is the pilot's geometric mean at the particles.
"""

MAX_BINS = {1: 2**17, 2: 2**22}
BINS_PER_PARTICLE = {1: 2, 2: 32}
"""With more bins than either allows, summing each particle's kernel directly is the cheaper way."""


def rule_factor(rule: str | None, count: np.ndarray, axes: int) -> np.ndarray:
    """Scott's or Silverman's ratio of the bandwidth to the samples' standard deviation."""
    return (np.maximum(count, 1) * ((axes + 2) / 4 if rule == "silverman" else 1)) ** (-1 / (axes + 4))


def covariances(moments: np.ndarray, estimator: Estimator, boost: float = 1) -> np.ndarray:
    """The kernel's covariance at each frame, for `boost` times as many particles as the moments are of."""
    grid, axes = estimator.floor or estimator.grid, len(estimator.grid.axes)
    if not isinstance(estimator.bandwidth, str):
        return np.broadcast_to(np.diag(estimator.bandwidth**2), (len(moments), axes, axes))
    cells = np.outer(grid.spacing, grid.spacing)
    names = ("square1",) if axes == 1 else ("square0", "cross", "cross", "square1")
    sums = np.column_stack([moments[name] for name in names]).reshape(-1, axes, axes)
    spread = sums / cells / np.maximum(moments["count"] - 1, 1)[:, None, None]
    factors = rule_factor(estimator.rule, moments["count"] * boost, axes)[:, None] ** 2
    if axes == 1 and spread.min() >= grid.floor_below:
        return spread * cells * factors[:, None]
    variances, directions = np.linalg.eigh(spread)
    widths = variances * factors
    is_narrow = variances < np.maximum(grid.floor_below, 1e-12 * variances[:, -1:])
    widths = np.where(is_narrow, np.maximum(widths, 1 - variances), widths)
    widths = np.maximum(widths, 1e-12 * widths.max(axis=1, keepdims=True))
    return (directions * widths[:, None]) @ directions.swapaxes(1, 2) * cells


def set_kernels(plans: np.ndarray, covariance: np.ndarray) -> None:
    plans["width0"], plans["slope"], last = 1, 0, covariance[:, -1, -1]
    if covariance.shape[1] == 2:
        plans["width0"], plans["slope"] = np.sqrt(covariance[:, 0, 0]), covariance[:, 0, 1] / covariance[:, 0, 0]
        last = last - plans["slope"] * covariance[:, 0, 1]
    plans["width1"] = np.sqrt(last)


def _narrowest(plans: np.ndarray, axis: int) -> np.ndarray:
    """The kernel's standard deviation along a line that is parallel to `axis`."""
    return plans["width1"] if axis else 1 / np.hypot(1 / plans["width0"], plans["slope"] / plans["width1"])


def make(moments: np.ndarray, estimator: Estimator, count: int, surveyed: int) -> np.ndarray:
    """The plan of each frame of `count` particles, from the moments of `surveyed` of them.

    Where those are not all, the bins get room for the rest to differ.
    """
    grid, axes, is_guess = estimator.grid, len(estimator.grid.axes), surveyed < count
    plans = np.zeros(len(moments), PLAN)
    if estimator.rule == "histogram":
        plans["action"] = NEAREST
        return plans
    set_kernels(plans, covariances(moments, estimator, count / surveyed))
    bins = np.ones((2, len(plans)))
    for axis in range(2 - axes, 2) if math.isfinite(estimator.bins_per_width) else ():
        low, high, nodes = moments[f"low{axis}"], moments[f"high{axis}"], grid.axes[axis - 2]
        if is_guess:
            room = (high - low) / 2 + _narrowest(plans, axis)
            low, high = np.clip((low - room, high + room), *(nodes[[0, -1]] if grid.boundary else (None, np.inf)))
        scale = estimator.bins_per_width * (1.15 if is_guess else 1) / _narrowest(plans, axis)
        plans[f"origin{axis}"], plans[f"scale{axis}"], bins[axis] = low, scale, np.floor((high - low) * scale) + 3
    most = min(MAX_BINS[axes], BINS_PER_PARTICLE[axes] * count) if math.isfinite(estimator.bins_per_width) else 0
    fits = np.minimum(bins, most + 1).prod(axis=0) <= most
    plans["bins0"], plans["bins1"] = np.where(fits, bins, 1)
    # A direct sum needs the true kernel, which a guess doesn't give.
    otherwise = NOTHING if is_guess and estimator.rule else DIRECT
    plans["action"] = np.where(moments["count"] > 0, np.where(fits, BIN, otherwise), NOTHING)
    return plans


def holds(plans: np.ndarray, moments: np.ndarray, estimator: Estimator) -> np.ndarray:
    """Whether each plan, with the true kernel set, turned out to suit the particles."""
    suits = plans["action"] == BIN
    if not suits.any():
        return (plans["action"] > BIN) | (moments["count"] == 0)
    for axis in range(2 - len(estimator.grid.axes), 2):
        origin, scale = plans[f"origin{axis}"], plans[f"scale{axis}"]
        suits &= scale * _narrowest(plans, axis) >= 0.999 * estimator.bins_per_width
        suits &= (origin <= moments[f"low{axis}"]) & (
            (moments[f"high{axis}"] - origin) * scale < plans[f"bins{axis}"] - 1.5
        )
    return suits | (plans["action"] > BIN) | (moments["count"] == 0)


def peaks(plans: np.ndarray, axes: int) -> np.ndarray:
    """The height of each frame's kernel."""
    return 1 / ((2 * math.pi) ** (axes / 2) * plans["width0"] * plans["width1"])


def histogram_weights(grid: Grid) -> list[np.ndarray]:
    """One over each cell's width. The two ends of a periodic axis share one cell."""
    widths = grid.cell_widths()
    for along in widths if grid.boundary == "periodic" else ():
        along[[0, -1]] = along[0] + along[-1]
    return [1 / along for along in widths]
