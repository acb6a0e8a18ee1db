"""Checks of a caller's arguments that the workloads share. Each error names the argument."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from speedproof.device.dispatch import holder
from speedproof.errors import InputError, one_line, unknown, whole

MAX_VALUE = 1e60
"""So that products of squares stay finite."""


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value.strip().lower() in choices:
        return value.strip().lower()
    raise InputError(unknown(name, value, choices))


def check_keys(given: Mapping[str, Any], keys: Sequence[str], sizes: Mapping[str, int]) -> None:
    """Refuse a key that isn't among `keys`, and one of `sizes` whose value isn't from 1 to that size."""
    for key, value in given.items():
        if key not in keys:
            raise InputError(unknown("key", key, keys))
        if key in sizes:
            whole(key, value, 1, sizes[key])


def number(name: str, value: Any, least: float = -MAX_VALUE, most: float = MAX_VALUE) -> float:
    value = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and least <= value <= most:  # type: ignore[operator]
        return float(value)
    low = {-MAX_VALUE: "", 0: " of 0 or more", 1 / MAX_VALUE: " above 0"}.get(least, f" from {least:g}")
    raise InputError(f"{name} is {value!r:.60}; give a finite number{low}{f' up to {most:g}' * (most < MAX_VALUE)}.")


def real_array(name: str, value: Any) -> np.ndarray:
    """`value` as a host array of real numbers, in its own type: its size is checked before it is converted."""
    if device := holder(value):
        value = device.download(device.contiguous(value))
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked values; fill them or leave them out.")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {one_line(error, 200)}") from error
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "SU" else array.dtype if array.ndim else type(value).__name__
        raise InputError(f"{name} holds {kind}; give an array of real numbers.")
    return array


def first_fault(name: str, array: np.ndarray, is_bad: np.ndarray, cure: str) -> InputError:
    at = np.unravel_index(is_bad.argmax(), array.shape)
    return InputError(f"{name}[{', '.join(map(str, at))}] is {array[at]:g}; {cure}.")


def finite(name: str, array: np.ndarray, most: float = MAX_VALUE) -> np.ndarray:
    """`array` as float64."""
    array = array.astype(np.float64, copy=False)
    if array.size and not -most <= array.min() <= array.max() <= most:
        raise first_fault(name, array, ~(np.abs(array) <= most), f"give finite numbers within ±{most:g}")
    return array
