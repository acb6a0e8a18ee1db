"""The Improved Sheather-Jones bandwidth (Botev, Grotowski and Kroese, Annals of Statistics 38, 2010).

The best bandwidth depends on the roughness of the density: the integral of its squared second derivative. The best
estimate of that roughness needs the roughness of the third derivative, and so on. The method estimates the last of this
chain with the bandwidth itself, which gives an equation for the bandwidth that assumes no shape of the density.
"""

import functools
import itertools
import math
import sys
import warnings
from dataclasses import dataclass

import numpy as np

from speedproof.errors import SpeedproofWarning

# By the number of axes.
_HIGHEST_DERIVATIVE = {1: 7, 2: 5}
_BINS_PER_WIDTH = {1: 8, 2: 4}
# Samples beyond so many bins wrap round. The two axes differ, so that a diagonal ridge doesn't wrap onto itself.
_MAX_BINS = {1: (2**15,), 2: (1024, 900)}

_SEARCH_RATIO = 2  # One set of bins serves bandwidths within this ratio of the guess for which it was made.
_MAX_SEARCHES = 60
_MAX_SURVEYED = 2**14  # Sorting all of a million samples would take longer than everything else.
_HARMLESS_COPIES_PER_SAMPLE = 0.05  # Such as those that float32 makes by chance.
_WIDEST_GAP = 40  # In guessed bandwidths. No estimate of a roughness reaches across a gap so wide.
_NORMAL_QUARTILE_RANGE = 1.349
_MIN_WIDTH_IN_STEPS = 0.5  # On rounded values, a kernel half a step wide leaves a ripple of 1.4%.


def isj_bandwidth(samples: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the kernel's standard deviation on each axis, for finite float64 samples of shape (count, axes).

    One and two axes follow the paper. With more, each axis gets the bandwidth of its marginal density, widened by the
    ratio that is exact for a normal density. An axis on which all samples are equal gets 0.

    The result is no wider than any density of the samples' variance calls for, and on rounded values no narrower than
    half their step. Where the equation has no root, the result is Silverman's rule, with a `SpeedproofWarning`.
    """
    if weights is not None:
        is_used = weights > 0
        samples = samples[is_used]
        weights = weights[is_used] / weights.max()
        weights /= weights.sum()
    axes = [_Axis.of(column) for column in samples.T]
    varies = np.array([axis.ordered[0] < axis.ordered[-1] for axis in axes])
    widths = np.zeros(len(axes))
    if varies.any():
        widths[varies] = _bandwidths(list(itertools.compress(axes, varies)), weights)
    return widths


@dataclass(frozen=True)
class _Axis:
    """The samples' coordinates on one axis."""

    values: np.ndarray
    ordered: np.ndarray  # The least and the greatest value, and between them all others or a random choice.
    gaps: np.ndarray  # Between neighbours in `ordered`.
    has_ties: bool
    step: float  # To which the values were rounded, or 0.

    @classmethod
    def of(cls, values: np.ndarray) -> "_Axis":
        values = np.ascontiguousarray(values)
        surveyed = values
        if len(values) > _MAX_SURVEYED:
            surveyed = np.random.default_rng(0).choice(values, _MAX_SURVEYED, replace=False, shuffle=False)
        ordered, repeats = np.unique(surveyed, return_counts=True)
        copies_per_sample = (repeats * (repeats - 1)).sum() * len(values) / len(surveyed) ** 2
        has_ties = copies_per_sample > _HARMLESS_COPIES_PER_SAMPLE
        if has_ties and surveyed is not values:
            ordered = np.unique(values)
        else:
            ordered = np.concatenate([[values.min()], ordered, [values.max()]])
        gaps = np.diff(ordered)
        step = 0.0
        if has_ties and gaps.any():
            # Rounding that matters makes most gaps between different values exactly one step wide.
            narrow, typical = np.quantile(gaps[gaps > 0], [0.1, 0.5], method="lower")
            if typical < 1.01 * narrow:
                step = float(typical)
        return cls(values, ordered, gaps, has_ties, step)

    def with_gaps_closed(self, values: np.ndarray, widest: float) -> tuple[np.ndarray, float, float]:
        """Return `values` with each gap narrowed to at most `widest`, and the least and the greatest of them."""
        ends = np.flatnonzero(self.gaps > widest)
        if len(ends) == 0:
            return values, self.ordered[0], self.ordered[-1]
        lows = self.ordered[np.append(0, ends + 1)]
        new_lows = np.append(0, np.cumsum(self.ordered[ends] - lows[:-1] + widest))
        cluster = np.searchsorted(lows[1:], values, side="right")
        return values - lows[cluster] + new_lows[cluster], 0.0, self.ordered[-1] - lows[-1] + new_lows[-1]


def _bandwidths(axes: list[_Axis], weights: np.ndarray | None) -> np.ndarray:
    ndim = len(axes)
    count = _effective_count(len(axes[0].values), weights)
    floors = _MIN_WIDTH_IN_STEPS * np.array([axis.step for axis in axes])

    marginals = [_solve([axis], weights, np.array([_first_guess(axis, count)])) for axis in axes]
    widths = None
    if all(marginal is not None for marginal in marginals):
        widths = np.ravel(np.array(marginals)) * _silverman_factor(count, ndim) / _silverman_factor(count, 1)
    if ndim == 2:
        # The paper smooths both axes alike, which is sound only in units that suit each.
        if widths is None:
            widths = np.array([_first_guess(axis, count) for axis in axes])
        widths = _solve(axes, weights, widths)

    deviations = np.array([_deviation(axis.values, weights, count) for axis in axes])
    if widths is None:
        warnings.warn(
            "the Improved Sheather-Jones equation has no root for these samples, so Silverman's rule is used. "
            "They may be too few, or many may be equal.",
            SpeedproofWarning,
            stacklevel=3,
        )
        widths = deviations * _silverman_factor(count, ndim)
    return np.maximum(np.minimum(widths, deviations * _oversmoothing_factor(count, ndim)), floors)


def _effective_count(count: int, weights: np.ndarray | None) -> float:
    """Return the number of equal samples that are as noisy as these. The weights sum to 1."""
    if weights is None:
        return count
    return 1 / np.square(weights).sum()


def _silverman_factor(count: float, ndim: int) -> float:
    return (count * (ndim + 2) / 4) ** (-1 / (ndim + 4))


def _oversmoothing_factor(count: float, ndim: int) -> float:
    """Return the best bandwidth of the smoothest density of unit variance (Terrell's maximal smoothing principle).

    No density calls for a wider kernel, but the root for a few dozen samples often lies beyond it.
    """
    constant = (ndim + 8) ** (ndim / 2 + 3) / (2 ** (ndim + 4) * (ndim + 2) * math.gamma(ndim / 2 + 4))
    return (constant / count) ** (1 / (ndim + 4))


def _deviation(values: np.ndarray, weights: np.ndarray | None, count: float) -> float:
    """Return the standard deviation as SciPy's KDE takes it. `count` is the effective one."""
    heaviest = 0
    if weights is not None:
        heaviest = int(weights.argmax())
    offsets = values - values[heaviest]  # So that the mean's rounding is small beside the spread.
    offsets -= np.average(offsets, weights=weights)
    variance = np.average(np.square(offsets, out=offsets), weights=weights)
    return math.sqrt(variance / max(1 - 1 / count, sys.float_info.epsilon))


def _first_guess(axis: _Axis, count: float) -> float:
    """Return Silverman's bandwidth from the quartiles, which outliers don't move."""
    quarter = len(axis.ordered) // 4
    spread = axis.ordered[-1 - quarter] - axis.ordered[quarter]
    if spread == 0:
        spread = axis.ordered[-1] - axis.ordered[0]
    return spread / _NORMAL_QUARTILE_RANGE * _silverman_factor(count, 1)


def _solve(axes: list[_Axis], weights: np.ndarray | None, guess: np.ndarray) -> np.ndarray | None:
    """Return the bandwidths at the root to which `guess` leads, on one or two axes, or None if there is none.

    The bins are made for the bandwidth and not for the samples' range, so they are made again as the search moves.
    """
    from scipy.optimize import brentq

    columns, weights = _independent_samples(axes, weights)
    count = _effective_count(len(columns[0]), weights)
    ranges = np.array([axis.ordered[-1] - axis.ordered[0] for axis in axes])
    floors = _MIN_WIDTH_IN_STEPS * np.array([axis.step for axis in axes])
    bins_per_width = _BINS_PER_WIDTH[len(axes)]
    narrow, wide = bins_per_width / _SEARCH_RATIO, bins_per_width * _SEARCH_RATIO

    for _ in range(_MAX_SEARCHES):
        # Below the floor, the equation would describe the rounding and not the density.
        is_at_floor = guess <= _SEARCH_RATIO * floors
        guess = np.maximum(guess, _SEARCH_RATIO * floors)
        bin_widths = guess / bins_per_width
        equation = _Equation(_bin(axes, columns, weights, bin_widths), count)

        # A wider trial never implies a narrower bandwidth, so a move to the implied one passes no root.
        if equation.excess(narrow) < 0:
            if is_at_floor.any():
                return np.where(is_at_floor, floors, guess)
            guess = equation.implied_width(narrow) * bin_widths
        elif equation.excess(wide) > 0:
            guess = equation.implied_width(wide) * bin_widths
            if (guess > ranges).all():
                return None
        else:
            return equation.best_widths(brentq(equation.excess, narrow, wide, rtol=1e-7)) * bin_widths
    return None


def _independent_samples(axes: list[_Axis], weights: np.ndarray | None) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Return the coordinates and the weights, with the copies of a sample merged into one heavier sample.

    Copies, as after resampling, would pass for sharp peaks of the density. Values that are equal only because they
    were rounded are separate observations, and are left alone.
    """
    if all(axis.has_ties and axis.step == 0 for axis in axes):
        keys = axes[0].values
        if len(axes) == 2:
            keys = keys + 1j * axes[1].values
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        merged = np.bincount(groups, weights)
        return [axis.values[firsts] for axis in axes], merged / merged.sum()
    return [axis.values for axis in axes], weights


def _bin(axes: list[_Axis], columns: list[np.ndarray], weights: np.ndarray | None, widths: np.ndarray) -> np.ndarray:
    """Share a mass of 1 between periodic bins of these `widths`. `columns` holds the coordinates on each axis."""
    from scipy.fft import next_fast_len

    from speedproof.particles.kde.periodic_bins import fill_line, fill_plane

    gap_in_bins = _WIDEST_GAP * _BINS_PER_WIDTH[len(axes)]
    closed = [axis.with_gaps_closed(columns[i], gap_in_bins * widths[i]) for i, axis in enumerate(axes)]
    values, lows, highs = zip(*closed, strict=True)
    # Only thin tails are longer than the bins, and they add little where they land.
    sizes = np.minimum(np.subtract(highs, lows) / widths + gap_in_bins, _MAX_BINS[len(axes)])
    bins = np.zeros([next_fast_len(int(size), real=True) for size in sizes])
    if weights is None:
        weights = np.empty(0)
    if len(axes) == 1:
        fill_line(values[0], weights, lows[0], 1 / widths[0], bins)
    else:
        fill_plane(*values, weights, np.array(lows), 1 / widths, bins)
    return bins / bins.sum()


class _Equation:
    """The equation for the bandwidth of binned samples. All lengths are in bins, and a time is a kernel's variance."""

    def __init__(self, bins: np.ndarray, count: float) -> None:
        from scipy import fft

        self._count = count
        self._ndim = bins.ndim
        spectrum = fft.rfftn(bins)
        self._power = (spectrum.real**2 + spectrum.imag**2) / bins.size
        self._power[..., 1:] *= 2  # For the negative frequencies, which a real transform leaves out.
        frequencies = [*map(fft.fftfreq, bins.shape[:-1]), fft.rfftfreq(bins.shape[-1])]
        self._squared_wavenumbers = [(2 * np.pi * frequency) ** 2 for frequency in frequencies]
        self._roughnesses = functools.cache(self._second_order_roughnesses)

    def implied_width(self, trial: float) -> float:
        """Return the best bandwidth for all axes alike, if the highest derivatives are estimated with `trial`."""
        roughnesses = self._roughnesses(trial)
        # That of the Laplacian, in which the mixed term of two axes comes twice.
        total = sum(roughnesses.values()) + roughnesses.get((1, 1), 0)
        return (self._ndim / ((4 * np.pi) ** (self._ndim / 2) * self._count * total)) ** (1 / (self._ndim + 4))

    def excess(self, trial: float) -> float:
        """Return the logarithm of the implied bandwidth over `trial`, which is 0 at a root."""
        return math.log(self.implied_width(trial) / trial)

    def best_widths(self, root: float) -> np.ndarray:
        """Return the bandwidth on each axis that minimises the asymptotic mean integrated squared error."""
        if self._ndim == 1:
            return np.array([root])
        roughnesses = self._roughnesses(root)
        along_x, mixed, along_y = roughnesses[2, 0], roughnesses[1, 1], roughnesses[0, 2]
        geometric_mean = (4 * np.pi * self._count * (mixed + math.sqrt(along_x * along_y))) ** (-1 / 6)
        return geometric_mean * (along_y / along_x) ** np.array([1 / 8, -1 / 8])

    def _second_order_roughnesses(self, trial: float) -> dict[tuple[int, ...], float]:
        """Walk down the chain of derivatives. A key gives the order of the derivative on each axis."""
        highest = _HIGHEST_DERIVATIVE[self._ndim]
        roughnesses = {orders: self._roughness(orders, trial**2) for orders in self._derivatives(highest)}
        for total in range(highest - 1, 1, -1):
            roughnesses = {
                orders: self._roughness(orders, self._pilot_time(orders, roughnesses))
                for orders in self._derivatives(total)
            }
        return roughnesses

    def _derivatives(self, total: int) -> list[tuple[int, ...]]:
        if self._ndim == 1:
            return [(total,)]
        return [(order, total - order) for order in range(total + 1)]

    def _pilot_time(self, orders: tuple[int, ...], higher: dict[tuple[int, ...], float]) -> float:
        """Return the time with which to estimate a roughness, given those of the next higher derivatives."""
        power = sum(orders) + self._ndim / 2
        kernel_at_zero = math.prod(math.prod(range(1, 2 * order, 2)) / math.sqrt(2 * np.pi) for order in orders)
        next_roughness = sum(
            higher[(*orders[:axis], order + 1, *orders[axis + 1 :])] for axis, order in enumerate(orders)
        )
        return (2 * (1 + 2**-power) / 3 * kernel_at_zero / (self._count * next_roughness)) ** (1 / (power + 1))

    def _roughness(self, orders: tuple[int, ...], time: float) -> float:
        """Return the integral of the squared derivative of the samples' density, smoothed for `time`."""
        time -= 1 / 6  # Linear binning has smoothed the samples for this long already.
        total = self._power
        for order, squares in zip(orders, self._squared_wavenumbers, strict=True):
            # `einsum` keeps the sums off the threads of BLAS. The clip avoids slow subnormal numbers.
            total = np.einsum("i,i...", squares**order * np.exp(np.maximum(-time * squares, -200)), total)
        return max(float(total), sys.float_info.min)
