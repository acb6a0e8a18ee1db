"""The memory that a call takes, as Linux counts the process's resident pages."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _status_bytes(key: str) -> int:
    (kilobytes,) = re.findall(rf"^{key}:\s*(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return 1024 * int(kilobytes)


@contextmanager
def watching(found: dict[str, int]) -> Iterator[None]:
    """Put the block's `peak_bytes` in `found`, and the part of it that the block added. Elsewhere, nothing."""
    before = None
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Or the block would reuse freed pages unseen.
    with suppress(OSError, ValueError):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _status_bytes("VmHWM")
    yield
    if before is not None:
        peak = max(_status_bytes("VmHWM"), before)
        found.update(peak_bytes=peak, added_bytes=peak - before)
