"""Opening a device, choosing a back end for each batch, and what `auto` does when the GPU fails."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from speedproof.core import counters
from speedproof.core.locks import ForkSafeLock
from speedproof.core.messages import one_line, unknown_name
from speedproof.device import crossover, exchange
from speedproof.device.base import Device
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.hardware import probe
from speedproof.errors import DeviceError, DeviceMemoryError, InputError, SpeedproofWarning

BACKENDS = ("auto", "reference", "cpu", "cuda", "emulated")
Result = TypeVar("Result")
Backend = TypeVar("Backend")
Target = str | Device
"""Where a batch runs: "reference", "cpu", or a GPU or its emulator."""


class FallbackWarning(SpeedproofWarning):
    """`auto` met a device error, and used the CPU."""


class _State:
    """What this process has learned of its GPUs."""

    def __init__(self) -> None:
        self.gpus: dict[int, Device] = {}  # By CuPy's index.
        self.opened_by: int | None = None  # The ID of the process that first used CUDA. A forked child inherits it.
        self.given_up = False  # Whether `auto` leaves the GPU alone from here on.
        self.warned = False


_lock = ForkSafeLock()
_state = _State()


def get_device(backend: str = "cuda") -> Device:
    """Return the device object of the GPU or of the emulator.

    The first request for a GPU tests it in a subprocess, which takes a few seconds. Later ones return the same object,
    for whichever GPU is CuPy's current one.

    Parameters
    ----------
    backend
        "cuda" or "emulated".

    Returns
    -------
    Device
        It copies arrays and launches kernels.

    Raises
    ------
    DeviceError
        For "cuda", if there is no usable GPU, or if this process was forked from one that had used CUDA.
    InputError
        If `backend` is anything else.

    Examples
    --------
    >>> from speedproof.device import get_device
    >>> get_device("emulated").backend
    'emulated'
    """
    if backend == "cuda":
        return _gpu()
    if backend == "emulated":
        return _emulator()
    raise InputError(unknown_name("device", backend, ("cuda", "emulated")), arguments=("backend",))


@functools.cache
def _emulator() -> Device:
    from speedproof.device.emulator import Emulator

    return Emulator()


def _gpu() -> Device:
    result = probe.probe()
    if result.state != "usable":
        raise DeviceError(f"no usable GPU: {result.reason}. `speedproof doctor` says what to install.")
    if _state.opened_by not in (None, os.getpid()):
        raise DeviceError("CUDA cannot be used in a process forked after its first use; start it with 'spawn'.")
    # Only after the probe has passed is it safe to load CuPy into this process.
    from speedproof.device.hardware import gpu

    with _lock:
        _state.opened_by = os.getpid()
        index = gpu.current_index()
        if index not in _state.gpus:
            _state.gpus[index] = gpu.Gpu()
        return _state.gpus[index]


def device_of(array: object) -> Device | None:
    """Return the device that any library's `array` lives on, or None for host data. See also `Device.borrow`."""
    if type(array) is np.ndarray:  # The usual case, which a small call meets many times.
        return None
    # Without a CuPy that works, another library's array can only go through the host, if that library allows it.
    if exchange.is_on_a_gpu(array) and probe.probe().state == "usable":
        return get_device("cuda")
    return owner_of(array)


def owner_of(array: object) -> Device | None:
    """Return the device of a CuPy array or an emulated one, and None for anything else."""
    cupy = sys.modules.get("cupy")  # If CuPy isn't loaded, no array can be one of its own.
    if cupy is not None and isinstance(array, cupy.ndarray):
        return get_device("cuda")
    return getattr(array, "emulator", None)


def resolve_backend(backend: str) -> str:
    """Check the name of a back end, and return it, with `SPEEDPROOF_BACKEND` in place of "auto" if that is set."""
    source = "backend"
    if backend == "auto":
        source = "SPEEDPROOF_BACKEND"
        backend = os.environ.get(source, "").strip().lower() or "auto"
    if backend == "gpu":
        raise InputError(f"unknown {source} 'gpu'; did you mean 'cuda'?")
    if backend not in BACKENDS:
        raise InputError(unknown_name(source, backend, BACKENDS))
    return backend


class Router(Generic[Backend]):
    """Sends each batch of one call to the back end that the caller asked for.

    With `auto`, the back end may change between batches: a small batch stays on the CPU, and so does one that the GPU
    has failed on.

    Parameters
    ----------
    operation
        The name under which the call is counted, such as "fde" or "particles.solve".
    backend
        The caller's `backend=`, or a device.
    open_backend
        Builds the workload's back end for a target. It is called at most once for each.

    Attributes
    ----------
    requested
        The name that was asked for, after `SPEEDPROOF_BACKEND` has replaced "auto".
    used
        The names of the back ends that have finished a batch.
    """

    def __init__(self, operation: str, backend: str | Device, open_backend: Callable[[Target], Backend]) -> None:
        self._operation = operation
        self._open_backend = open_backend
        self._backends: dict[Target, Backend] = {}
        self._device: Device | None = None
        self.used: set[str] = set()
        if isinstance(backend, Device):
            self.requested = backend.backend
            self._device = backend
        else:
            self.requested = resolve_backend(backend)
            if self.requested in ("cuda", "emulated"):
                self._device = get_device(self.requested)

    def is_past_crossover(self, size: float, unit: str, default: float) -> bool:
        """Return whether `auto` should use a GPU for `size` units of work.

        The crossover is the one that a run has measured on this machine for `unit`, or else `default`.
        """
        workload = self._operation.partition(".")[0]
        return self.requested == "auto" and crossover.is_reached(workload, size, unit, default)

    def run(self, work: Callable[[Backend], Result], *, prefer_gpu: bool, limits: Sequence[BatchLimit] = ()) -> Result:
        """Run one batch as `work(backend)`.

        `work` is called again if a GPU fails, so it must be safe to repeat. If the GPU ran out of memory, `limits`
        are lowered first. `prefer_gpu` says whether `auto` should try a GPU at all.
        """
        with counters.operation(self._operation):
            if self._device is not None:
                return self._run_on_device(self._device, work, limits)
            if self.requested != "auto":
                return self._run_on(self.requested, self.requested, work)
            if prefer_gpu and not _state.given_up:
                try:
                    if probe.probe().state != "absent":
                        return self._run_on_device(get_device("cuda"), work, limits)
                except DeviceError as error:
                    _fall_back(error)
            return self._run_on("cpu", "cpu", work)

    def _run_on_device(self, device: Device, work: Callable[[Backend], Result], limits: Sequence[BatchLimit]) -> Result:
        while True:
            try:
                return self._run_on(device, device.backend, work)
            except DeviceMemoryError:
                has_shrunk = [limit.shrink() for limit in limits]
                if not any(has_shrunk):
                    raise
                counters.add(device.backend, retries=1)

    def _run_on(self, target: Target, name: str, work: Callable[[Backend], Result]) -> Result:
        with counters.call(name):
            if target not in self._backends:
                self._backends[target] = self._open_backend(target)
            result = work(self._backends[target])
        self.used.add(name)
        return result


def _fall_back(error: DeviceError) -> None:
    """Note that `auto` is leaving a batch to the CPU, and warn the first time."""
    counters.add("cuda", fallbacks=1)
    with _lock:
        # Memory may come free again, but after any other error the CUDA context stays broken.
        if not isinstance(error, DeviceMemoryError):
            _state.given_up = True
        if _state.warned:
            return
        _state.warned = True
    warnings.warn(f"using the CPU, because the GPU failed: {one_line(error)}", FallbackWarning, stacklevel=2)
