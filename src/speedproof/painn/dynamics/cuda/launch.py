"""Finding and launching the kernels of `dynamics.cu`."""

import functools
import math
from pathlib import Path

import numpy as np

from speedproof.device.base import Device
from speedproof.device.kernel import Kernel
from speedproof.painn.cuda.launch import WARP

_BLOCK_THREADS = 128
_MAX_REPLICA_THREADS = 512  # As in state.cuh.


@functools.cache
def _get_kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).with_name("dynamics.cu"), name)


def launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    """Launch a kernel with at least `threads` threads in all."""
    device.launch(_get_kernel(name), math.ceil(threads / _BLOCK_THREADS), _BLOCK_THREADS, *arguments)


def launch_on_replicas(device: Device, name: str, sizes: np.ndarray, *arguments: object) -> None:
    """Launch a kernel with one block for each replica. `sizes` has their numbers of atoms."""
    threads = min(WARP * math.ceil(sizes.max() / WARP), _MAX_REPLICA_THREADS)
    device.launch(_get_kernel(name), len(sizes), threads, *arguments)
