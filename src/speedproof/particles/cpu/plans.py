"""From the particles' moments at each frame to that frame's plan: its kernel, and the bins that suit it."""

import math

import numpy as np

from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import (
    ADD_STRAYS,
    BIN,
    DIRECT,
    HEAVY_SHARE,
    HOLD_STRAYS,
    MIN_HEAVY_WEIGHT,
    NEAREST,
    NO_STRAYS,
    NOTHING,
    REACH,
)
from speedproof.particles.numerics.density import choose_fineness, effective_counts, kernel_covariances, max_bins
from speedproof.particles.types import Estimator, Samples

PLAN = np.dtype(
    [
        ("action", np.int64),
        ("offset", np.int64),  # Where the frame's sums start.
        # Bin i of an axis stands at origin + i / scale.
        ("bins0", np.int64),
        ("bins1", np.int64),
        ("origin0", float),
        ("origin1", float),
        ("scale0", float),
        ("scale1", float),
        # The kernel is a Gaussian of `width0` on the first axis, times one of `width1` about a line of `slope`.
        ("width0", float),
        ("slope", float),
        ("width1", float),
        ("typical_pilot", float),  # The geometric mean of the pilot estimate at the particles.
        ("fineness", float),  # The bins that one width of the kernel must span.
        ("strays", np.int64),  # What becomes of samples outside the bins. Their sums or their list follow the bins.
        ("heavy_weight", float),  # A heavier sample is a stray too.
        ("mirror_sign", float),  # -1 where mirror images are subtracted, else 1.
        ("weight_unit", float),  # What a weight of 1 adds to the bins or to a histogram; 0 without weights.
        # On a periodic axis, the moments and the bins may take each particle's image nearest to a centre.
        ("unwraps", np.int64),
        ("finds_centre", np.int64),  # Whether the pass sets the centre, from a walk's first tile.
        ("centre0", float),
        ("centre1", float),
    ]
)
"""What a pass does at one frame. A 1-D grid uses axis 1 alone."""

_SPARE_FINENESS = 1.15  # Bins that are guessed from scouts still suit a kernel that turns out this much narrower.
_TOTAL_WEIGHT = 2.0**62  # The sum of all the samples' weights, as an integer.

Ranges = np.ndarray
"""(2, 2, frames): on each axis, the low end and the high end of what each frame's bins must cover."""


def blank_plans(cloud: Walk | Samples) -> np.ndarray:
    """Return a plan for each frame that only takes the moments."""
    plans = np.zeros(cloud.frames, PLAN)
    plans["mirror_sign"] = 1
    plans["heavy_weight"] = max(HEAVY_SHARE * cloud.count, MIN_HEAVY_WEIGHT)
    if cloud.grid.boundary == "absorbing":
        plans["mirror_sign"][int(cloud.starts_at_wall) :] = -1
    if isinstance(cloud, Samples) and cloud.weights is not None:
        plans["weight_unit"] = _TOTAL_WEIGHT / cloud.count
    return plans


def set_kernels(plans: np.ndarray, covariances: np.ndarray) -> None:
    """Store each frame's kernel in its plan, by a Cholesky factorisation of its covariance."""
    variance1 = covariances[:, -1, -1]
    if covariances.shape[1] == 1:
        plans["width0"] = 1
        plans["slope"] = 0
    else:
        plans["width0"] = np.sqrt(covariances[:, 0, 0])
        plans["slope"] = covariances[:, 0, 1] / covariances[:, 0, 0]
        variance1 = variance1 - plans["slope"] * covariances[:, 0, 1]
    plans["width1"] = np.sqrt(variance1)


def kernel_peaks(plans: np.ndarray, ndim: int) -> np.ndarray:
    """Return the height of each frame's kernel, for a mass of 1."""
    return 1 / ((2 * math.pi) ** (ndim / 2) * plans["width0"] * plans["width1"])


def kernel_deviations(plans: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each frame's kernel on both axes, (frames, 2)."""
    return np.column_stack([plans["width0"], np.hypot(plans["width1"], plans["slope"] * plans["width0"])])


def ranges_of(moments: np.ndarray) -> Ranges:
    """Return the ranges that the particles of each frame take up."""
    return np.array([[moments["low0"], moments["high0"]], [moments["low1"], moments["high1"]]])


def make_plans(
    blanks: np.ndarray,
    moments: np.ndarray,
    estimator: Estimator,
    count: int,
    surveyed: int,
    *,
    allows_strays: bool = False,
    bulk: Ranges | None = None,
) -> np.ndarray:
    """Return the plan for each frame of `count` particles, from the moments of `surveyed` of them.

    If strays are allowed, the bins need not cover all particles. They then cover no more than `bulk`, if it is given.
    """
    plans = blanks.copy()
    if estimator.rule == "histogram":
        plans["action"] = NEAREST
        return plans
    set_kernels(plans, kernel_covariances(moments, estimator, count / surveyed))

    # A direct sum, also that of a stray, needs the true kernel. A rule's kernel for the scouts is only a guess.
    is_guess = surveyed < count
    knows_kernel = not (is_guess and estimator.uses_spread)
    fits = np.zeros(len(plans), bool)
    plans["bins0"] = plans["bins1"] = 1
    if estimator.uses_bins:
        ranges = ranges_of(moments)
        spare_fineness = 1.0
        if is_guess:
            _add_room(ranges, plans, estimator)
        if not knows_kernel:
            spare_fineness = _SPARE_FINENESS
        if allows_strays and knows_kernel:
            trimmed = _trim(ranges, plans, estimator, bulk)
            if is_guess or plans["weight_unit"].any() or (trimmed != ranges).any():
                plans["strays"] = ADD_STRAYS
            ranges = trimmed
        elif allows_strays and estimator.grid.ndim == 1:
            # An outlier widens a rule's kernel. In 2-D, a second pass with fewer bins beats smoothing all of these.
            plans["strays"] = HOLD_STRAYS
        counts = effective_counts(moments) * (count / surveyed)
        fits = _place_bins(plans, ranges, estimator, counts, spare_fineness, max_bins(estimator.grid.ndim, count))

    action_without_bins = NOTHING  # The frame waits for a second pass.
    if knows_kernel:
        action_without_bins = DIRECT
    plans["action"] = np.where(moments["count"] > 0, np.where(fits, BIN, action_without_bins), NOTHING)
    return plans


def plans_suit(plans: np.ndarray, moments: np.ndarray, estimator: Estimator) -> np.ndarray:
    """Return whether each plan, now that its true kernel is set, turned out to suit all the particles."""
    needs_no_bins = (plans["action"] > BIN) | (moments["count"] == 0)
    bins_suit = plans["action"] == BIN
    if not bins_suit.any():
        return needs_no_bins
    for axis in _axes_in_use(estimator):
        # The bins are fine enough, but for rounding.
        bins_suit &= plans[f"scale{axis}"] * _width_along(plans, axis) >= 0.999 * plans["fineness"]
    return bins_suit & ((plans["strays"] != NO_STRAYS) | bins_cover(plans, moments, estimator)) | needs_no_bins


def bins_cover(plans: np.ndarray, moments: np.ndarray, estimator: Estimator) -> np.ndarray:
    """Return whether each frame's bins cover its particles at both ends."""
    covers = np.ones(len(plans), bool)
    for axis in _axes_in_use(estimator):
        origin = plans[f"origin{axis}"]
        covers &= origin <= moments[f"low{axis}"]
        covers &= (moments[f"high{axis}"] - origin) * plans[f"scale{axis}"] < plans[f"bins{axis}"] - 1.5
    return covers


def _axes_in_use(estimator: Estimator) -> range:
    return range(2 - estimator.grid.ndim, 2)


def _width_along(plans: np.ndarray, axis: int) -> np.ndarray:
    """Return the kernel's standard deviation along a line that is parallel to `axis`. The bins must resolve it."""
    if axis == 1:
        return plans["width1"]
    return 1 / np.hypot(1 / plans["width0"], plans["slope"] / plans["width1"])


def _add_room(ranges: Ranges, plans: np.ndarray, estimator: Estimator) -> None:
    """Widen the scouts' ranges, since the other particles will spread further, though not past a boundary."""
    for axis in _axes_in_use(estimator):
        low, high = ranges[axis]
        room = (high - low) / 2 + _width_along(plans, axis)
        ranges[axis] = low - room, high + room
        first, last = estimator.grid.axes[axis - 2][[0, -1]]
        if estimator.unwraps:
            half_turn = 0.500001 * (last - first)  # A little more, for positions that are rounded to float32.
            first, last = plans[f"centre{axis}"] - half_turn, plans[f"centre{axis}"] + half_turn
        if estimator.grid.boundary:
            ranges[axis] = np.clip(ranges[axis], first, last)


def _trim(ranges: Ranges, plans: np.ndarray, estimator: Estimator, bulk: Ranges | None) -> Ranges:
    """Return the part of the ranges that is within the bulk, and from which a kernel reaches a node."""
    trimmed = ranges.copy()
    reaches = REACH * kernel_deviations(plans)
    for axis in _axes_in_use(estimator):
        if bulk is not None:
            trimmed[axis] = np.clip(trimmed[axis], *bulk[axis])
        if estimator.grid.boundary is None:
            nodes = estimator.grid.axes[axis - 2]
            trimmed[axis] = trimmed[axis].clip(nodes[0] - reaches[:, axis], nodes[-1] + reaches[:, axis])
    return trimmed


def _place_bins(
    plans: np.ndarray, ranges: Ranges, estimator: Estimator, counts: np.ndarray, spare_fineness: float, limit: int
) -> np.ndarray:
    """Lay each frame's bins over its ranges, and return whether they are at most `limit`."""
    axes = _axes_in_use(estimator)
    widths = {axis: _width_along(plans, axis) for axis in axes}
    spans = {axis: np.minimum((ranges[axis, 1] - ranges[axis, 0]) / widths[axis], limit) for axis in axes}
    volumes = (spans.get(0, 0) + 1) * (spans[1] + 1)
    plans["fineness"] = choose_fineness(estimator, volumes, counts)
    fineness = plans["fineness"] * spare_fineness
    bins = np.ones((2, len(plans)))
    for axis in axes:
        plans[f"origin{axis}"] = ranges[axis, 0]
        plans[f"scale{axis}"] = fineness / widths[axis]
        bins[axis] = np.floor(spans[axis] * fineness) + 3
    fits = bins.prod(axis=0) <= limit
    plans["bins0"], plans["bins1"] = np.where(fits, bins, 1)
    return fits
