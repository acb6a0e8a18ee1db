"""Stacks of eigenproblems on a GPU, through cuSOLVER's batched solver."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.device.base import DeviceArray
from speedproof.errors import DeviceError

MOST_MATRICES = 2**14  # The batched solver has failed on about twice as many.
_MOST_VALUES = 2**28  # It counts its workspace, a few times as large, in an int.
_MOST_BATCHED_ORDER = 512  # It is Jacobi's method, which takes several times the arithmetic of the lone one.
_SAMPLES = 4


@functools.cache
def kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).with_name("spectra.cu"), name)


@dataclass
class Budget:
    """The most matrix entries that are on the device at once."""

    values: int = 2**25

    def shrink(self) -> bool:
        self.values //= 4
        return self.values > 0


def verify(matrices: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> None:
    """The batched solver has returned wrong vectors without an error. One product with a probe shows that."""
    probe = np.cos(np.arange(1, values.shape[1] + 1))[:, None]
    mixed, allowed = vectors @ probe, 1e4 * np.finfo(values.dtype).eps * math.sqrt(len(probe))
    residual = np.abs(matrices @ mixed - vectors @ (values[:, :, None] * probe)).max(axis=(1, 2))
    skew = np.abs(vectors.conj().swapaxes(1, 2) @ mixed - probe).max()
    if not (skew <= allowed and (residual <= allowed * np.abs(values).max(axis=1)).all()):
        raise DeviceError("the GPU's eigensolver gave vectors that are not orthonormal eigenvectors.")


def _at_once(order: int, values: int) -> int:
    """How many matrices one call of the solver takes, if there is room for so many entries."""
    return 1 if order > _MOST_BATCHED_ORDER else min(max(values // order**2, 1), MOST_MATRICES)


def solve(stack: np.ndarray, device: Device, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.empty(stack.shape[:2], stack.real.dtype), np.empty(stack.shape, stack.dtype)
    step = _at_once(stack.shape[1], budget.values)
    for start in range(0, len(stack), step):
        own = [array[start : start + step] for array in (stack, values, vectors)]
        there = device.upload(own[0] if len(own[0]) > 1 else own[0][0])  # A lone matrix gets the solver for large ones.
        for found, out in zip(device.eigh(there), own[1:], strict=True):
            device.download(found.reshape(out.shape), out=out)
        verify(*(array[:: len(array) // _SAMPLES + 1] for array in own))
    return values, vectors


def takes(matrices: DeviceArray, device: Device) -> bool:
    """Whether a caller's device array can be solved where it is. If not, the host checks and divides it."""
    order = matrices.shape[-1]
    if matrices.dtype not in (np.float64, np.complex128) or not matrices.size:
        return False
    if matrices.size > _at_once(order, _MOST_VALUES) * order**2:
        return False
    fault, is_real = device.zeros(1, np.int32), matrices.dtype == np.float64
    arrays = (matrices, None) if is_real else (None, matrices)
    device.launch(
        kernel("inspect"), matrices.size // order**2, min(32 * math.ceil(order**2 / 32), 256), *arrays, order, fault
    )
    return not device.download(fault)[0]


def in_place(matrices: DeviceArray, device: Device) -> tuple[Any, Any]:
    is_batch = matrices.ndim == 3 and len(matrices) > 1
    values, vectors = device.eigh(matrices if is_batch else matrices.reshape(matrices.shape[-2:]))
    if is_batch:
        verify(*(device.download(array[-1:]) for array in (matrices, values, vectors)))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)
