"""Choosing a back end, batch by batch, and what `auto` does when the device fails."""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import TypeVar

from speedproof.device import crossover, probe, tally
from speedproof.device.base import Device
from speedproof.device.locks import ForkSafeLock
from speedproof.errors import DeviceError, DeviceMemoryError, InputError, SpeedproofWarning, one_line, unknown

BACKENDS = ("auto", "reference", "cpu", "cuda", "emulated")
Result = TypeVar("Result")


class FallbackWarning(SpeedproofWarning):
    """`auto` met a device error, and used the CPU."""


class _State:
    """What this process has learned of its GPUs."""

    def __init__(self) -> None:
        self.gpus: dict[int, Device] = {}
        self.opened_by: int | None = None
        self.given_up = False
        self.warned = False


_lock = ForkSafeLock()
_state = _State()


@functools.cache
def _emulator() -> Device:
    from speedproof.device.emulator import Emulator

    return Emulator()


def _gpu() -> Device:
    found = probe.probe()
    if found.state != "usable":
        raise DeviceError(f"no usable GPU: {found.reason}. `speedproof doctor` says what to install.")
    if _state.opened_by not in (None, os.getpid()):
        raise DeviceError("CUDA cannot be used in a process forked after its first use; start it with 'spawn'.")
    from speedproof.device import gpu

    with _lock:
        _state.opened_by = os.getpid()
        if (index := gpu.current_index()) not in _state.gpus:
            _state.gpus[index] = gpu.Gpu()
        return _state.gpus[index]


def get_device(backend: str = "cuda") -> Device:
    """The device object of `cuda` or `emulated`. Raises `DeviceError` where there is no usable GPU."""
    if backend not in ("cuda", "emulated"):
        raise InputError(unknown("device", backend, ("cuda", "emulated")))
    return _gpu() if backend == "cuda" else _emulator()


def holder(array: object) -> Device | None:
    """The device that `array` lives on; None for host data."""
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return get_device("cuda")
    return getattr(array, "emulator", None)


def resolve(backend: str) -> str:
    """`backend`, checked, with `SPEEDPROOF_BACKEND` in place of `auto`."""
    source = "backend"
    if backend == "auto":
        source, backend = ("SPEEDPROOF_BACKEND", os.environ.get("SPEEDPROOF_BACKEND", "").strip().lower() or "auto")
    if backend == "gpu":
        raise InputError(f"unknown {source} 'gpu'; did you mean 'cuda'?")
    if backend not in BACKENDS:
        raise InputError(unknown(source, backend, BACKENDS))
    return backend


class Route:
    """The back end of one call, which may change between its batches."""

    def __init__(self, operation: str, backend: str | Device) -> None:
        self._operation = operation
        self._device: Device | None
        if isinstance(backend, Device):
            self.backend, self._device = backend.backend, backend
        else:
            self.backend = resolve(backend)
            self._device = get_device(self.backend) if self.backend in ("cuda", "emulated") else None
        self.used: set[str] = set()

    def is_large(self, size: float, unit: str, default: float) -> bool:
        """Whether `auto` has reached the crossover: the one measured here for this `size` and `unit`, or `default`."""
        workload = self._operation.partition(".")[0]
        return self.backend == "auto" and crossover.is_reached(workload, size, unit, default)

    def run(
        self,
        on_host: Callable[[str], Result],
        on_device: Callable[[Device], Result],
        *,
        worth_a_gpu: bool,
        shrink: Callable[[], bool] = lambda: False,
    ) -> Result:
        """Run one batch, by `on_host(backend)` or `on_device(device)`. Either may be called again after it fails.

        `shrink` makes `on_device` use less memory, or returns False if it can't.
        """
        with tally.operation(self._operation):
            if self._device is not None:
                return self._on_device(self._device, on_device, shrink)
            if self.backend == "auto" and worth_a_gpu and not _state.given_up:
                try:
                    if probe.probe().state != "absent":
                        return self._on_device(get_device("cuda"), on_device, shrink)
                except DeviceError as error:
                    _fall_back(error)
            backend = "cpu" if self.backend == "auto" else self.backend
            with tally.call(backend):
                result = on_host(backend)
            self.used.add(backend)
            return result

    def _on_device(self, device: Device, work: Callable[[Device], Result], shrink: Callable[[], bool]) -> Result:
        while True:
            try:
                with tally.call(device.backend):
                    result = work(device)
            except DeviceMemoryError:
                if not shrink():
                    raise
                tally.add(device.backend, retries=1)
            else:
                self.used.add(device.backend)
                return result


def _fall_back(error: DeviceError) -> None:
    tally.add("cuda", fallbacks=1)
    with _lock:
        # Memory may come free again, but after any other error the CUDA context stays broken.
        _state.given_up |= not isinstance(error, DeviceMemoryError)
        warned, _state.warned = _state.warned, True
    if not warned:
        warnings.warn(f"using the CPU, because the GPU failed: {one_line(error)}", FallbackWarning, stacklevel=2)
