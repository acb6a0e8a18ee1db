"""A beam search over assignments, where the lines are linear in the constants.

A hypothesis is a Gaussian over the constants, in units of the priors. Each peak in turn splits it into one for every
line that could be the peak's, by Kalman's update, and one in which the peak is spurious; the likeliest survive.
Peaks where lines are sparse come first, and narrow the choice for the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from speedproof.device.jit import kernel, reduction
from speedproof.device.simd import advance, first
from speedproof.spectra.lines import Levels
from speedproof.spectra.problem import Problem

_GATE = 4.0  # Standard deviations.
_MOST_BEHIND = 14.0  # In the log of the likelihood.
_RIVAL = 5.0
_PEAKS_PER_CONSTANT = 8


@reduction
def _combine(weights: Any, rows: int, table: Any, size: int, out: Any) -> None:
    for row in range(rows):
        weight, own = weights[row], advance(table, row * size)
        for at in range(size):
            out[at] += weight * own[at]


@kernel
def _search(gaps: Any, slopes: Any, starts: Any, variances: Any, hits: Any, misses: Any, widths: Any) -> Any:
    """Peak p may be any line from `starts[p]` on, which lies `gaps` below it at the priors' means."""
    free = slopes.shape[1]
    pairs = free * (free + 1) // 2
    scores, means, spreads = np.zeros(1), np.zeros((1, free)), np.zeros((1, pairs))
    left, right = np.empty(pairs, np.int64), np.empty(pairs, np.int64)
    for a in range(free):
        for b in range(a + 1):
            left[a * (a + 1) // 2 + b], right[a * (a + 1) // 2 + b], spreads[0, a * (a + 1) // 2 + b] = a, b, a == b
    for peak in range(len(hits)):
        start, size = starts[peak], starts[peak + 1] - starts[peak]
        linear, products = np.empty((free, size)), np.empty((pairs, size))
        for line in range(size):
            for a in range(free):
                linear[a, line] = -slopes[start + line, a]
            for at in range(pairs):
                products[at, line] = (
                    slopes[start + line, left[at]] * slopes[start + line, right[at]] * (1 + (left[at] != right[at]))
                )
        room = len(scores) * (size + 1)
        found, parents, lines, count = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64), 0
        away, variance, best = np.empty(size), np.empty(size), scores.max() + misses[peak]
        for parent in range(len(scores)):
            for line in range(size):
                away[line], variance[line] = gaps[start + line], variances[start + line]
            _combine(first(means[parent]), free, first(linear), size, first(away))
            _combine(first(spreads[parent]), pairs, first(products), size, first(variance))
            found[count], parents[count], lines[count], count = scores[parent] + misses[peak], parent, -1, count + 1
            for line in range(size):
                if away[line] ** 2 < _GATE**2 * variance[line]:
                    score = (
                        scores[parent]
                        + hits[peak]
                        - (away[line] ** 2 / variance[line] + math.log(2 * math.pi * variance[line])) / 2
                    )
                    found[count], parents[count], lines[count], best = score, parent, start + line, max(best, score)
                    count += score > best - _MOST_BEHIND
        low, high = best - _MOST_BEHIND, best
        for _ in range(12):  # The least score that leaves no more than the beam's width.
            middle, above = (low + high) / 2, 0
            for at in range(count):
                above += found[at] >= middle
            low, high = (middle, high) if above > widths[peak] else (low, middle)
        kept = np.flatnonzero(found[:count] >= high)[: 2 * widths[peak]]
        scores, means, spreads, gain = found[kept], means[parents[kept]], spreads[parents[kept]], np.empty(free)
        for child in range(len(kept)):
            line = lines[kept[child]]
            if line < 0:
                continue
            gain[:], residual, total = 0, gaps[line], variances[line]
            for at in range(pairs):
                gain[left[at]] += spreads[child, at] * slopes[line, right[at]]
                gain[right[at]] += spreads[child, at] * slopes[line, left[at]] * (left[at] != right[at])
            for a in range(free):
                residual, total = residual - slopes[line, a] * means[child, a], total + slopes[line, a] * gain[a]
            for a in range(free):
                means[child, a] += gain[a] * (residual / total)
            for at in range(pairs):
                spreads[child, at] -= gain[left[at]] * gain[right[at]] * (1 / total)
    return scores, means, spreads[np.argmax(scores)][left == right]


def distinct_lines(
    problem: Problem, levels: Levels, slopes: np.ndarray, low: float, high: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and slopes for a prior deviation of each constant, of lines that could be told apart."""
    lines = problem.rules.lines(levels, low, high)
    own = (slopes[lines.upper] - slopes[lines.lower]) * problem.deviations
    is_new = np.ones(len(lines), bool)
    is_new[1:] = np.diff(lines.frequencies) + np.abs(np.diff(own, axis=0)).sum(axis=1) > sigma / 10
    return lines.frequencies[is_new], own[is_new]


def search(
    problem: Problem, point: np.ndarray, fields: Sequence[tuple[Levels, np.ndarray]], slack: float, width: int
) -> np.ndarray:
    """The likeliest point and any rival, from the levels at `point`. A line may stray by `slack` of its spread."""
    peaks, origin, rows = problem.peaks(), (point - problem.means) / problem.deviations, []
    for own, (levels, slopes) in zip(np.split(peaks, problem.starts[1:-1]), fields, strict=True):
        margin = (2 * _GATE + np.linalg.norm(origin)) * np.linalg.norm(
            slopes.std(axis=0) * problem.deviations
        ) * 2 + _GATE * own[:, 1].max()
        frequencies, g = distinct_lines(
            problem, levels, slopes, own[:, 0].min() - margin, own[:, 0].max() + margin, own[:, 1].min()
        )
        squares = (g**2).sum(axis=1)
        gaps, variances = own[:, :1] - (frequencies - g @ origin), own[:, 1:2] ** 2 + slack**2 * squares
        is_near = gaps**2 < _GATE**2 * (variances + squares)
        crowding = np.exp(-(gaps**2) / (variances + squares) / 2).sum(axis=1) + len(frequencies) / 10
        rows += [
            (crowding[at], gaps[at, near], g[near], variances[at, near], *own[at, 2:])
            for at, near in enumerate(is_near)
        ]
    rows = sorted(rows, key=lambda row: row[0])[: _PEAKS_PER_CONSTANT * (len(point) + 1)]
    _, every_gap, every_g, every_variance, hits, misses = zip(*rows, strict=True)
    starts, widths = (
        np.cumsum([0, *map(len, every_gap)]),
        np.maximum(width * np.minimum(np.linspace(2, 0, len(rows)), 1), 8).astype(np.int64),
    )
    scores, means, variances = _search(
        np.concatenate(every_gap),
        np.concatenate(every_g),
        starts,
        np.concatenate(every_variance),
        np.log(hits),
        np.log(misses),
        widths,
    )
    order = np.argsort(-scores, kind="stable")
    is_rival = ((means[order] - means[order[0]]) ** 2 > 9 * variances).any(axis=1) & (
        scores[order] > scores.max() - _RIVAL
    )
    return np.clip(problem.means + means[[order[0], *order[is_rival][:1]]] * problem.deviations, *problem.bounds)
