"""Numba compilation, with a disk cache that notices every edit."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


@functools.cache
def _stamp(file: str) -> str:
    sources = Path(file).read_bytes() + Path(__file__).with_name("simd.py").read_bytes()
    return hashlib.sha256(sources).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, to run without the GIL. Its helpers stand in its own file or in `simd`."""
    # Numba names the cache file after the function, and doesn't look at helpers in other files.
    function.__qualname__ += "_" + _stamp(function.__code__.co_filename)
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # Neither the install nor the user's cache can be written.
        return numba.njit(nogil=True, error_model="numpy")(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile `function` as a part of the kernels that call it."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)
