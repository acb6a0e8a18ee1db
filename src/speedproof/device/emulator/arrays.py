"""Emulated device arrays. They slice and reshape, and refuse all else that CuPy's would get wrong."""

from typing import Any, NoReturn

import numpy as np

from speedproof.errors import KernelError


class EmulatedArray:
    __array_ufunc__ = None

    def __init__(self, emulator: Any, memory: np.ndarray) -> None:
        self.emulator = emulator
        self.memory = memory
        self.shape, self.dtype, self.ndim = memory.shape, memory.dtype, memory.ndim
        self.size, self.nbytes, self.itemsize, self.flags = (memory.size, memory.nbytes, memory.itemsize, memory.flags)

    def __len__(self) -> int:
        return len(self.memory)

    def __getitem__(self, index: Any) -> "EmulatedArray":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, int | np.integer | slice) or part is ... or part is None for part in parts):
            raise KernelError("an emulated array takes only integers and slices as an index.")
        has_ellipsis = any(part is ... for part in parts)
        return EmulatedArray(self.emulator, self.memory[parts if has_ellipsis else (*parts, ...)])

    def reshape(self, *shape: Any) -> "EmulatedArray":
        return EmulatedArray(self.emulator, self.memory.reshape(*shape))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a device array does not convert to a host array by itself; use device.download.")

    def __repr__(self) -> str:
        return f"EmulatedArray(shape={self.shape}, dtype={self.dtype})"
