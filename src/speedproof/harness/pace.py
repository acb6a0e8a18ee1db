"""How fast the machine itself was during a timing. A shared core's speed moves by more than most regressions."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PART = 0.01  # Of a call's time, so much goes to the yardstick after it.
_MOST_SECONDS = 0.02


def _yardstick() -> float:
    started, total = time.perf_counter(), 0
    for number in range(300):
        total += number % 7
    return time.perf_counter() - started


class Pace:
    def __init__(self) -> None:
        self._yardsticks: list[float] = []
        self._wall = self._busy = 0.0

    @contextmanager
    def around(self) -> Iterator[None]:
        wall, busy = time.perf_counter(), time.process_time()
        yield
        self._busy += time.process_time() - busy
        self._wall += (seconds := time.perf_counter() - wall)
        tries, end = [_yardstick() for _ in range(3)], time.perf_counter() + min(_PART * seconds, _MOST_SECONDS)
        while time.perf_counter() < end:
            tries.append(_yardstick())
        self._yardsticks.append(statistics.median(tries))

    def summary(self) -> dict[str, float]:
        """The seconds of a fixed loop beside the calls, and the part of their time that they kept a CPU busy."""
        found = {"yardstick": statistics.median(self._yardsticks), "busy": min(self._busy / self._wall, 1)}
        return {name: float(f"{value:.3g}") for name, value in found.items()}
