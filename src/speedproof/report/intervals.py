"""How sure a timing or a ratio is."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speedproof.report import words

Samples = Sequence[float]
FEWEST_CALLS = 3
NOISY_SPREAD = 0.25
_RESAMPLES = 4000


@dataclass(frozen=True)
class Gain:
    """A ratio of median times, with its 95% interval where each side has enough calls."""

    value: float
    interval: tuple[float, float] | None
    is_noisy: bool

    @property
    def brief(self) -> str:
        return words.ratio(self.value) + words.NOISY * self.is_noisy

    def __str__(self) -> str:
        return f"{self.brief} ({'–'.join(map(words.digits, self.interval))})" if self.interval else self.brief


def quartiles(samples: Samples) -> tuple[float, float]:
    low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else [samples[0]] * 3
    return low, high


def is_noisy(samples: Samples) -> bool:
    low, high = quartiles(samples)
    return len(samples) < FEWEST_CALLS or high - low > NOISY_SPREAD * statistics.median(samples)


def _resampled_medians(samples: Samples, rng: np.random.RandomState) -> np.ndarray:
    """Only the middle of each resample is drawn: the k-th of n uniform numbers follows a beta law."""
    ordered, n, k = np.sort(samples), len(samples), (len(samples) + 1) // 2
    lower = rng.beta(k, n - k + 1, _RESAMPLES)
    upper = lower if n % 2 else lower + (1 - lower) * rng.beta(1, n - k, _RESAMPLES)
    return ordered[np.minimum(n * np.array([lower, upper]), n - 1).astype(int)].mean(axis=0)


def bootstrap(pairs: Sequence[tuple[Samples, Samples]]) -> tuple[float, float]:
    """The 95% percentile interval of a product of ratios of medians."""
    rng = np.random.RandomState(0)  # Unlike a Generator's, its stream is the same in every NumPy.
    ratios = np.ones(_RESAMPLES)
    for above, below in pairs:
        ratios *= _resampled_medians(above, rng) / _resampled_medians(below, rng)
    ratios.sort()
    return float(ratios[_RESAMPLES // 40]), float(ratios[-1 - _RESAMPLES // 40])


def gain(value: float, pairs: Sequence[tuple[Samples, Samples]]) -> Gain:
    sides = [side for pair in pairs for side in pair]
    has_enough = all(len(side) >= FEWEST_CALLS for side in sides)
    return Gain(value, bootstrap(pairs) if has_enough else None, any(map(is_noisy, sides)))
