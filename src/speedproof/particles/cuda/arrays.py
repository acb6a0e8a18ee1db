"""Converting, measuring and reordering an array on a device, without a copy of it on the host."""

import math

import numpy as np

from speedproof.device import Device
from speedproof.device.base import DeviceArray
from speedproof.device.convert import C_TYPES, as_dtype
from speedproof.particles.cuda.launches import doubles_or_floats, kernel, launch_threads

_EXTENT_THREADS = 256  # As in points.cu.
_EXTENT_BLOCKS_PER_MULTIPROCESSOR = 8
_MAX_SUM_BLOCKS = 1024  # The same on every card, so that a sum's rounding is too.


def as_floats(device: Device, array: DeviceArray) -> DeviceArray | None:
    """Return `array` as contiguous float32 or float64, or None if no kernel reads its dtype."""
    if array.dtype in (np.float32, np.float64):
        return device.contiguous(array)
    if array.dtype.kind == "c" or array.dtype.name not in C_TYPES:
        return None
    return as_dtype(device.contiguous(array), np.float64, device)


def extent(device: Device, array: DeviceArray, columns: int = 1) -> np.ndarray:
    """Return the least and the greatest value of each of one or two columns, as (2, columns). NaN counts as infinite.

    The array holds contiguous floats, and isn't empty.
    """
    extents = kernel("points.cu", "column_extents")
    blocks = min(math.ceil(array.size / _EXTENT_THREADS), _EXTENT_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
    parts = device.empty((2 * blocks, columns))
    device.launch(extents, blocks, _EXTENT_THREADS, *doubles_or_floats(array), array.size, columns, parts)
    result = device.empty((2, columns))
    device.launch(extents, 1, _EXTENT_THREADS, parts, None, parts.size, columns, result)
    return device.download(result)


def total(device: Device, array: DeviceArray) -> float:
    """Return the sum of an array that holds contiguous floats, and isn't empty."""
    sum_values = kernel("points.cu", "sum_values")
    blocks = min(math.ceil(array.size / _EXTENT_THREADS), _MAX_SUM_BLOCKS)
    parts = device.empty(blocks)
    device.launch(sum_values, blocks, _EXTENT_THREADS, *doubles_or_floats(array), array.size, parts)
    result = device.empty(1)
    device.launch(sum_values, 1, _EXTENT_THREADS, parts, None, blocks, result)
    return float(device.download(result)[0])


def take(device: Device, array: DeviceArray, index: tuple[np.ndarray, ...]) -> DeviceArray:
    """Return `array[index]`, for a contiguous array of float64 and an index from `np.ix_`."""
    entries = np.ravel_multi_index(index, array.shape).astype(np.int64)
    out = device.empty(entries.shape)
    launch_threads(device, "points.cu", "take_entries", entries.size, array, device.upload(entries), entries.size, out)
    return out
