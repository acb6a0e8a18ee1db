"""Timing calls side by side."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from speedproof.harness.timing import on_threads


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
