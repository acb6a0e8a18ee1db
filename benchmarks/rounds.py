"""Timing calls side by side."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from speedproof.harness.timing import on_threads
from speedproof.report.words import duration


def in_turns(calls: Sequence[Callable[[], object]], rounds: int) -> np.ndarray:
    """Seconds, (calls, rounds), on one thread that is pinned to one core."""
    seconds = np.empty((len(calls), rounds))
    with on_threads(1):
        for turn in range(rounds):
            for at, call in enumerate(calls):
                started = time.perf_counter()
                result = call()
                seconds[at, turn] = time.perf_counter() - started
                del result
    return seconds


def side_by_side(name: str, calls: Sequence[Callable[[], object]], rounds: int, items: int = 1) -> float:
    """Print a table's row for a plain call and a tuned one, and return their ratio."""
    seconds = in_turns(calls, rounds)
    (theirs, ours), (low, high) = np.median(seconds, axis=1) / items, np.percentile(np.divide(*seconds), (10, 90))
    print(f"| {name} | {duration(theirs)} | {duration(ours)} | {theirs / ours:.1f}× | {low:.1f}–{high:.1f} |")
    return theirs / ours
