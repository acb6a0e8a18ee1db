"""Named parts of a call, for the report's breakdown. Outside `recording` they cost almost nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


class _Recorder:
    def __init__(self, synchronize: Callable[[], object]) -> None:
        self.seconds: dict[str, float] = {}
        self._synchronize, self._since = synchronize, 0.0
        self._open: list[str] = []

    def _book(self) -> None:
        """The time since the last change goes to the innermost stage alone, so that shares add up."""
        self._synchronize()
        now = time.perf_counter()
        if self._open:
            self.seconds[self._open[-1]] += now - self._since
        self._since = now

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._book()
        self.seconds.setdefault(name, 0.0)
        self._open.append(name)
        try:
            yield
        finally:
            self._book()
            self._open.pop()


_recorder: ContextVar[_Recorder | None] = ContextVar("stage_recorder", default=None)
_NOTHING = nullcontext()
were_named = False
"""Whether this process has passed a stage, and so has something to record."""


def stage(name: str) -> AbstractContextManager[None]:
    """Book the block's time to `name` in the report's breakdown."""
    global were_named
    were_named, recorder = True, _recorder.get()
    return _NOTHING if recorder is None else recorder.stage(str(name))


def is_recording() -> bool:
    return _recorder.get() is not None


@contextmanager
def recording(synchronize: Callable[[], object] = lambda: None) -> Iterator[dict[str, float]]:
    """The seconds of each stage that this thread passes within the block."""
    recorder = _Recorder(synchronize)
    token = _recorder.set(recorder)
    try:
        yield recorder.seconds
    finally:
        _recorder.reset(token)
