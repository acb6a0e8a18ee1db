"""Timing calls side by side."""

import functools
import time
from collections.abc import Callable, Sequence

import numpy as np

from speedproof import Work
from speedproof.harness import limits
from speedproof.harness.timing import on_threads
from speedproof.report.model import at_rates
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


@functools.cache
def _rates() -> dict[str, float]:
    with on_threads(1):
        return limits.measure(1, 1.0)


def limit(seconds: float, work: Work | None) -> str:
    """The ratio to `seconds` of a call that did just this work, at this core's best rates."""
    if work is None:
        return "–"
    least = at_rates(work.flops, work.dtype, work.bytes or 0, _rates())
    return f"{float(f'{seconds / least.seconds:.2g}'):,.0f}× ({least.limit})"


def side_by_side(
    name: str, calls: Sequence[Callable[[], object]], rounds: int, work: Work | None = None, items: int = 1
) -> float:
    """Print a table's row for a plain call and a tuned one, and return their ratio."""
    seconds = in_turns(calls, rounds)
    (theirs, ours), (low, high) = np.median(seconds, axis=1) / items, np.percentile(np.divide(*seconds), (10, 90))
    cells = [duration(theirs), duration(ours), f"{theirs / ours:.1f}×", f"{low:.1f}–{high:.1f}"]
    print(f"| {name} | {' | '.join(cells)} | {limit(theirs * items, work)} |")
    return theirs / ours
