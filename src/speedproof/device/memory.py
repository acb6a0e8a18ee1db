"""Host memory for vector kernels."""

import math

import numpy as np
from numpy.typing import DTypeLike

_LINE_BYTES = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An unfilled array that starts on a cache line, so that no vector load or store is split."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + _LINE_BYTES, np.uint8)
    start = -block.ctypes.data % _LINE_BYTES
    return block[start : start + size].view(dtype).reshape(shape)
