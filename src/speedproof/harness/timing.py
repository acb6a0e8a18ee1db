"""Timing one path of a workload, so that the clock sees all of its work and none of the harness's."""

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.device import Device, limit_threads
from speedproof.harness import footprint, store
from speedproof.harness.contract import Data, Workload
from speedproof.harness.pace import Pace

# Past this many budgets, a slow path is not repeated even to reach `min_repeats`.
_MOST_BUDGETS = 20
_TURNS = 5
_END = object()


@dataclass(frozen=True)
class Schedule:
    budget_seconds: float
    min_repeats: int
    max_repeats: int

    def wants_more(self, series: "Series") -> bool:
        if len(series.samples) < self.min_repeats:
            return series.elapsed < _MOST_BUDGETS * max(self.budget_seconds, 1)
        return self.progress(series) < 1

    def progress(self, series: "Series") -> float:
        return max(len(series.samples) / self.max_repeats, series.elapsed / max(self.budget_seconds, 1e-9))


def rounded(seconds: float) -> float:
    """To five digits, which is past any clock's noise and keeps the summary small."""
    return float(f"{seconds:.5g}")


class Call:
    """One call of `workload.<method>` on its own copy of the data. Iterating over it gives its blocks."""

    def __init__(
        self, workload: Workload, method: str, data: Data, device: Device | None = None, options: Data | None = None
    ) -> None:
        self._function = functools.partial(getattr(workload, method), **(options or {}))
        self._arguments = (store.fresh(data), device) if method == "cuda" else (store.fresh(data),)
        self._device = device
        self.seconds = 0.0

    def _clocked(self, work: Callable[[], Any]) -> Any:
        if self._device:
            self._device.synchronize()
        started = time.perf_counter()
        result = work()
        if self._device:
            self._device.synchronize()
        self.seconds += time.perf_counter() - started
        return result

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        # A library call on `auto` then runs where this path claims to.
        os.environ["SPEEDPROOF_BACKEND"] = self._device.backend if self._device else "cpu"
        result = self._clocked(lambda: self._function(*self._arguments))
        if not isinstance(result, Iterator):
            yield self._arrays(result)
            return
        while (block := self._clocked(lambda: next(result, _END))) is not _END:
            yield self._arrays(block)

    def _arrays(self, block: Any) -> dict[str, np.ndarray]:
        if type(block) is dict and all(isinstance(value, np.ndarray) or np.isscalar(value) for value in block.values()):
            return store.as_arrays(block)
        return self._clocked(lambda: store.as_arrays(block))  # A lazy array does its work only now.


def _pin(cores: set[int]) -> None:
    for task in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cores)


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    """Limit the libraries to `count` threads. One thread also means one core, whatever pools a workload starts."""
    with limit_threads(count):
        if count > 1 or not hasattr(os, "sched_setaffinity"):
            yield
            return
        allowed = os.sched_getaffinity(0)
        current = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[36])
        _pin({current if current in allowed else min(allowed)})
        try:
            yield
        finally:
            _pin(allowed)


@dataclass
class Series:
    """Repeated calls of one path on `threads` threads."""

    make_call: Callable[[], Call]
    threads: int
    spoiler: "Spoiler | None" = None
    watches_memory: bool = False
    recording: Callable[[], AbstractContextManager[dict[str, float]]] | None = None
    """Gives the seconds of a call's `parts`."""
    samples: list[float] = field(default_factory=list)
    parts: list[dict[str, float]] = field(default_factory=list)
    memory: dict[str, int] = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)
    elapsed: float = 0.0

    def add_sample(self) -> None:
        started = time.monotonic()
        call = self.make_call()
        # Only in the first call, since watching hands freed pages back to the system, and that slows the call.
        watching = nullcontext() if self.samples or not self.watches_memory else footprint.watching(self.memory)
        with self.pace.around(), watching, self.recording() if self.recording else nullcontext({}) as parts:
            outputs = [(name, weakref.ref(array)) for block in call for name, array in block.items() if array.ndim]
        self.samples.append(call.seconds)
        self.parts.append(parts)
        del call
        if self.spoiler:
            self.spoiler.spoil(outputs)
        self.elapsed += time.monotonic() - started


def measure(every: list[Series], schedule: Schedule) -> None:
    """Fill each series. They take turns, so that a machine whose speed drifts affects them alike."""
    turn = 0
    while unfinished := [series for series in every if schedule.wants_more(series)]:
        turn += 1
        for series in unfinished:
            with on_threads(series.threads):
                series.add_sample()
                while schedule.wants_more(series) and schedule.progress(series) < turn / _TURNS:
                    series.add_sample()


class Spoiler:
    """Overwrites the outputs that a workload still holds after a call.

    A reused buffer is filled again by the next call. A remembered result is not, and so fails validation.
    An array of the workload's module or class is a constant, and is spared, until a call changes it.
    """

    def __init__(self, workload: type[Workload]) -> None:
        owners = [owner for kind in workload.__mro__ for owner in (kind, sys.modules.get(kind.__module__)) if owner]
        arrays = [value for owner in owners for value in vars(owner).values() if isinstance(value, np.ndarray)]
        self._constants = [(array, hash(array.tobytes())) for array in arrays if array.flags.writeable]
        self.names: set[str] = set()

    def spoil(self, outputs: list[tuple[str, weakref.ref[np.ndarray]]]) -> None:
        for name, reference in outputs:
            array = reference()
            if array is None or not array.flags.writeable or array.dtype.kind == "U":
                continue
            if not any(np.may_share_memory(array, own) and hash(own.tobytes()) == was for own, was in self._constants):
                array[...] = np.nan if array.dtype.kind in "fc" else 1
                self.names.add(name)
