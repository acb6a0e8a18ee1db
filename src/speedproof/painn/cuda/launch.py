"""Finding the kernels of `painn.cu`, and launching those that take any block size."""

import functools
import math
from pathlib import Path

from speedproof.device.base import Device
from speedproof.device.kernel import Kernel

WARP = 32
_BLOCK_THREADS = 128
_MAX_STRUCTURE_THREADS = 256


@functools.cache
def get_kernel(name: str) -> Kernel:
    """Return the kernel of this name."""
    return Kernel(Path(__file__).with_name("painn.cu"), name)


def launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    """Launch a kernel with at least `threads` threads in all."""
    device.launch(get_kernel(name), math.ceil(threads / _BLOCK_THREADS), _BLOCK_THREADS, *arguments)


def structure_threads(atom_count: int, structure_count: int) -> int:
    """Return the size of a block that owns one structure of a batch."""
    return min(WARP * math.ceil(atom_count / structure_count / WARP), _MAX_STRUCTURE_THREADS)
