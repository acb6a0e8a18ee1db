"""Where encoded rows go: memory, a device, or a file."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from speedproof.device import Device
from speedproof.fde.index import IndexWriter, new_rows

log = logging.getLogger("speedproof.fde")


class Sink(Protocol):
    device: Device | None

    def rows(self, count: int) -> AbstractContextManager[Any]:
        """An array for the next `count` rows, to be filled within the block."""

    def result(self) -> Any: ...


class ArraySink:
    """A known number of rows, in memory or on a device."""

    def __init__(self, count: int, width: int, device: Device | None = None) -> None:
        self.device = device
        self._array = device.empty((count, width), np.float32) if device else new_rows(count, width)
        self._filled = 0

    @contextmanager
    def rows(self, count: int) -> Iterator[Any]:
        yield self._array[self._filled : self._filled + count]
        self._filled += count

    def result(self) -> Any:
        return self._array[: self._filled]


class GrowingSink:
    """Rows in memory, until they would pass `limit_bytes`; then all of them in a new file."""

    device: Device | None = None

    def __init__(
        self, width: int, limit_bytes: int, open_writer: Callable[[Path], IndexWriter], expected: int | None
    ) -> None:
        self._memory = np.empty((0, width), np.float32)
        self._most_rows = limit_bytes // (4 * width)
        self._open_writer = open_writer
        self._expected = expected or 0
        self._writer: IndexWriter | None = None

    @contextmanager
    def rows(self, count: int) -> Iterator[Any]:
        filled, width = self._memory.shape
        if self._writer is None and max(filled + count, self._expected) > self._most_rows:
            self._writer = self._open_writer(_new_file())
            self._writer.append(self._memory)
            self._memory = np.empty((0, width), np.float32)
        if self._writer is not None:
            with self._writer.rows(count) as rows:
                yield rows
            return
        rows = new_rows(count, width)
        yield rows
        # realloc moves pages rather than bytes, so growing needs no second copy of the rows.
        self._memory.resize((filled + count, width), refcheck=False)
        self._memory[filled:] = rows

    def result(self) -> Any:
        if self._writer is None:
            return self._memory
        log.warning("the encodings exceed max_bytes_in_memory, so they are in %s", self._writer.path)
        return self._writer.result()


def _new_file() -> Path:
    handle, name = tempfile.mkstemp(prefix="fde-", suffix=".mmap")
    os.close(handle)
    Path(name).unlink()  # The writer makes it anew once it is whole.
    return Path(name)


@contextmanager
def open_sink(
    count: int | None,
    width: int,
    *,
    path: Path | None,
    limit_bytes: int,
    device: Device | None,
    writer: Callable[[Path], AbstractContextManager[IndexWriter]],
) -> Iterator[Sink]:
    with ExitStack() as stack:
        if path is not None:
            yield stack.enter_context(writer(path))
        elif count is not None and (device or 4 * count * width <= limit_bytes):
            yield ArraySink(count, width, device)
        else:
            yield GrowingSink(width, limit_bytes, lambda spill: stack.enter_context(writer(spill)), count)
