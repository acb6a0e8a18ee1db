"""A lease on one of several GPUs. Snakemake counts GPUs but assigns none."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speedproof.device import probe
from speedproof.errors import DeviceError

_POLL_SECONDS = 0.05


def _visible() -> dict[str, str]:
    """For each GPU, its value for `CUDA_VISIBLE_DEVICES` and a name that is unique on this node."""
    listed = [item.strip() for item in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if item.strip()]
    gpus = probe.probe().gpus
    if not gpus:
        return {item: item for item in listed}
    # A scheduler may show every job its own card as "0", so an index doesn't identify one; the bus does.
    items = listed or [str(index) for index in range(len(gpus))]
    return {item: item if item.startswith("MIG-") else gpu["bus_id"] for item, gpu in zip(items, gpus, strict=False)}


@contextmanager
def lease() -> Iterator[str]:
    """Wait for a visible GPU that none of this user's other jobs holds, and hold it within the block.

    Yields the value of `CUDA_VISIBLE_DEVICES` for a process that is to use it. The lease dies with its
    process.
    """
    from filelock import FileLock, Timeout

    gpus = _visible()
    if not gpus:
        raise DeviceError(f"there is no GPU to lease: {probe.probe().reason}.")
    folder = Path(tempfile.gettempdir(), f"speedproof-leases-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        for item, identity in gpus.items():
            lock = FileLock(folder / hashlib.sha256(identity.encode()).hexdigest()[:16])
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield item
            finally:
                lock.release()
            return
        time.sleep(_POLL_SECONDS)
