"""The device object for a real GPU, through CuPy. No other module imports CuPy."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from speedproof.core.messages import one_line
from speedproof.device import exchange
from speedproof.device.base import DEFAULT_SHARED_BYTES, Device, DeviceArray
from speedproof.device.graphs import Launch, Step, Upload, refuse_in_capture
from speedproof.device.hardware import nvrtc
from speedproof.device.kernel import Kernel
from speedproof.device.launch_checks import Dimensions, Shape
from speedproof.device.launcher import LoadedKernel
from speedproof.errors import DeviceError, DeviceMemoryError, InputError, KernelError

# CUDA's status codes.
_OUT_OF_MEMORY = 2  # The same in the runtime, the driver and cuSOLVER.
_CUBLAS_OUT_OF_MEMORY = 3
_INSUFFICIENT_DRIVER = 35
_NO_DEVICE = 100

_CUPY_ERRORS = (MemoryError, RuntimeError, ImportError, OSError, cupy.cuda.compiler.CompileException)
_FULL_PRECISION = 1  # CuPy's COMPUTE_TYPE_DEFAULT.

# An upload of up to this size goes through a pinned copy, so that the host needn't wait for the GPU.
_MAX_STAGED_UPLOAD_BYTES = 2**20
# A stream is waited for when it has this many copies queued, so that the host arrays that they hold are freed.
_MAX_QUEUED_COPIES = 256
# JAX takes an array at any address, but refuses to compute with it unless the address is a multiple of this.
_JAX_ALIGNMENT_BYTES = 16


def _translate(error: Exception) -> DeviceError:
    """Return one of CuPy's errors as ours, so that callers can tell it from bad input."""
    out_of_memory = _OUT_OF_MEMORY
    if type(error).__name__ == "CUBLASError":  # Importing that class would load the library.
        out_of_memory = _CUBLAS_OUT_OF_MEMORY
    if isinstance(error, MemoryError) or getattr(error, "status", None) == out_of_memory:
        return DeviceMemoryError(f"the GPU is out of memory: {one_line(error)}")
    return DeviceError(f"{type(error).__name__}: {one_line(error)}")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except _CUPY_ERRORS as error:
        raise _translate(error) from error


@contextmanager
def _use_stream(stream: "cupy.cuda.Stream") -> Iterator[object]:
    """Make `stream` CuPy's current one within the block."""
    outer = cupy.cuda.get_current_stream()
    try:
        with stream:
            yield stream
    finally:
        outer.use()  # CuPy's `with` ends on the default stream if the caller chose theirs with `use`.


def describe_gpus() -> list[dict[str, object]]:
    """Return the name, memory and versions of each visible GPU. Without a driver, there are none."""
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        # A missing driver has the same status as one that is too old, which is a fault worth reporting.
        has_no_driver = error.status == _INSUFFICIENT_DRIVER and runtime.driverGetVersion() == 0
        if has_no_driver or error.status == _NO_DEVICE:
            return []
        raise
    gpus = []
    for index in range(count):
        properties = runtime.getDeviceProperties(index)
        gpus.append(
            {
                "name": properties["name"].decode(),
                "compute_capability": f"{properties['major']}.{properties['minor']}",
                "memory_bytes": properties["totalGlobalMem"],
                "bus_id": runtime.deviceGetPCIBusId(index),
                "driver": runtime.driverGetVersion(),
                "cupy": cupy.__version__,
            }
        )
    return gpus


def current_index() -> int:
    """Return the index of CuPy's current GPU."""
    with _translate_errors():
        return cupy.cuda.runtime.getDevice()


class _Streams(threading.local):
    """One thread's streams. They are kept, since CuPy pools memory by stream and a new one would allocate afresh."""

    def __init__(self) -> None:
        self.by_index: dict[int, cupy.cuda.Stream] = {}


class _Function:
    """A kernel that has been loaded onto the GPU."""

    def __init__(self, function: "cupy.RawKernel") -> None:
        self._function = function
        self._shared_bytes_allowed = 0
        self._lock = threading.Lock()

    def launch(self, grid: Dimensions, block: Dimensions, arguments: tuple[object, ...], shared_bytes: int) -> None:
        function = self._function
        try:  # `_translate_errors` would double the cost of a launch.
            if shared_bytes > self._shared_bytes_allowed:
                self._allow_shared_memory(shared_bytes)
            function(grid, block, arguments, shared_mem=shared_bytes)
        except _CUPY_ERRORS as error:
            raise _translate(error) from error

    def _allow_shared_memory(self, shared_bytes: int) -> None:
        # Opt in even below 48 KB, because the kernel's static shared memory counts towards that limit too.
        function = self._function
        with self._lock:
            if function.max_dynamic_shared_size_bytes < shared_bytes:
                function.max_dynamic_shared_size_bytes = shared_bytes
            self._shared_bytes_allowed = max(self._shared_bytes_allowed, shared_bytes)


class Gpu(Device):
    """The GPU that is CuPy's current one when this object is made."""

    backend = "cuda"

    @_translate_errors()
    def __init__(self) -> None:
        super().__init__()
        device = cupy.cuda.Device()
        self._index = device.id
        self._architecture = int(device.compute_capability)
        self.max_shared_bytes = max(DEFAULT_SHARED_BYTES, device.attributes.get("MaxSharedMemoryPerBlockOptin", 0))
        self.multiprocessors = device.attributes.get("MultiProcessorCount", 1)
        # By the kernel's name and source. A function lives as long as its launcher, or a graph that uses it.
        self._functions: weakref.WeakValueDictionary[str, _Function] = weakref.WeakValueDictionary()
        # For each stream's address, the host arrays and graphs that its queued copies use. Freed early, their memory
        # could be given to another array while the GPU still copies it.
        self._in_use: dict[int, list[object]] = {}
        self._precision_lock = threading.Lock()
        self._streams = _Streams()

    @_translate_errors()
    def empty(self, shape: Shape, dtype: DTypeLike = np.float64) -> DeviceArray:
        """Return an unfilled array from CuPy's pool."""
        refuse_in_capture("allocate")
        return cupy.empty(shape, dtype=dtype)

    @_translate_errors()
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float64) -> DeviceArray:
        """Return an array of zeros from CuPy's pool."""
        refuse_in_capture("allocate")
        return cupy.zeros(shape, dtype=dtype)

    @contextmanager
    def stream(self, index: int) -> Iterator[object]:
        """Make this thread's stream `index` CuPy's current one within the block."""
        streams = self._streams.by_index
        if index not in streams:
            with _translate_errors():
                streams[index] = cupy.cuda.Stream(non_blocking=True)
        with _use_stream(streams[index]):
            yield streams[index]

    @_translate_errors()
    def stream_of(self, array: object) -> AbstractContextManager[object]:
        """Make torch's current stream CuPy's within the block, if `array` is a CUDA tensor."""
        if exchange.is_tensor(array) and exchange.is_on_a_gpu(array):
            self._require_this_gpu(array)
            return _use_stream(cupy.cuda.Stream.from_external(exchange.TorchStream(array)))
        return nullcontext()

    @_translate_errors()
    def synchronize(self) -> None:
        """Wait for CuPy's current stream."""
        refuse_in_capture("synchronize")
        stream = cupy.cuda.get_current_stream()
        # Take them first: what another thread queues during the wait may not be done at its end.
        in_use = self._in_use.pop(stream.ptr, [])
        stream.synchronize()
        in_use.clear()

    def reserved_bytes(self) -> int:
        """Return the size of CuPy's pool."""
        return cupy.get_default_memory_pool().total_bytes()

    def owns(self, array: object) -> bool:
        """Return whether `array` is a CuPy array, and refuse one on another GPU."""
        if not isinstance(array, cupy.ndarray):
            return False
        if array.size and array.device.id != self._index:
            raise KernelError(f"the array is on GPU {array.device.id}, but CuPy's current one is {self._index}.")
        return True

    @_translate_errors()
    def contiguous(self, array: DeviceArray) -> DeviceArray:
        """Return `array` in C order."""
        if array.flags.c_contiguous:
            return array  # `ascontiguousarray` would give a single number an axis.
        refuse_in_capture("allocate")
        return cupy.ascontiguousarray(array)

    def export(self, result: DeviceArray, *, like: object) -> DeviceArray:
        """Return `result` as the caller's kind of array. A slice that JAX couldn't compute with is copied."""
        if exchange.has_namespace(like) and self.owns(result) and result.data.ptr % _JAX_ALIGNMENT_BYTES:
            with _translate_errors():
                result = result.copy()
        return super().export(result, like=like)

    @_translate_errors()
    def _allocate_pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        return cupyx.empty_pinned(np.atleast_1d(shape).tolist(), dtype=dtype)  # It takes no NumPy integer.

    @_translate_errors()
    def _from_dlpack(self, array: object) -> DeviceArray:
        if not exchange.is_on_a_gpu(array):
            raise BufferError("it is not on a GPU.")
        self._require_this_gpu(array)
        return cupy.from_dlpack(array)

    def _require_this_gpu(self, foreign: DeviceArray) -> None:
        _, index = foreign.__dlpack_device__()
        if index != self._index:
            raise InputError(
                f"the array is on GPU {index}, but CuPy's current one is {self._index}; "
                f"make the call within `with cupy.cuda.Device({index})`."
            )

    @_translate_errors()
    def _upload(self, host: np.ndarray, out: DeviceArray) -> None:
        # CUDA doesn't promise to have read ordinary memory when a queued copy returns, and the caller is free to change
        # it then. So such memory is either copied to pinned memory first, or waited for.
        is_pinned = self._is_pinned(host) or not host.size
        if not is_pinned and host.nbytes > _MAX_STAGED_UPLOAD_BYTES:
            out.set(host)
            self.synchronize()
            return
        source = host
        if not is_pinned:
            source = self._allocate_pinned(host.shape, host.dtype)
            source[...] = host
        out.set(source)
        self._keep_until_done(source)

    @_translate_errors()
    def _download(self, array: DeviceArray, out: np.ndarray) -> None:
        # `get` would make the same copy, but would lose the caller's stream over it: see `_use_stream`.
        array = self.contiguous(array)
        array.get(out=out, blocking=False)
        self._keep_until_done(out)

    def _keep_until_done(self, memory: object) -> None:
        in_use = self._in_use.setdefault(cupy.cuda.get_current_stream().ptr, [])
        in_use.append(memory)
        if len(in_use) >= _MAX_QUEUED_COPIES:
            self.synchronize()

    @_translate_errors()
    def _load(self, kernel: Kernel) -> LoadedKernel:
        module = cupy.RawModule(path=str(nvrtc.binary(kernel, self._architecture)))
        function = _Function(module.get_function(nvrtc.symbol(kernel, self._architecture)))
        # If two threads get here, both must end up with one function, whose limit on shared memory only grows.
        return self._functions.setdefault(kernel._key, function).launch

    @_translate_errors()
    def _matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> DeviceArray:
        with self._without_tf32():
            if out is None:
                return cupy.matmul(a, b)
            return cupy.dot(a, b, out=out)

    @contextmanager
    def _without_tf32(self) -> Iterator[None]:
        """Undo `CUPY_TF32` within the block. It would leave float32 products with 10 bits of mantissa."""
        if not os.environ.get("CUPY_TF32"):
            yield
            return
        with self._precision_lock:
            users_choice = cupy._core.get_compute_type(np.float32)
            cupy._core.set_compute_type(np.float32, _FULL_PRECISION)
            try:
                yield
            finally:
                cupy._core.set_compute_type(np.float32, users_choice)

    def _instantiate(self, steps: Sequence[Step]) -> Callable[[], None] | None:
        try:
            graph = _capture(steps)
        except DeviceError:
            return None  # If the fault is not the graph's, queuing the steps one by one meets it again.
        has_copies = not all(isinstance(step, Launch) for step in steps)

        @_translate_errors()
        def launch() -> None:
            graph.launch()
            if has_copies:
                self._keep_until_done(steps)

        return launch

    @_translate_errors()
    def _eigh(self, matrices: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        values, vectors = cupy.linalg.eigh(matrices)
        return cupy.ascontiguousarray(values), cupy.ascontiguousarray(vectors)


@_translate_errors()
def _capture(steps: Sequence[Step]) -> "cupy.cuda.Graph":
    # The default stream can't be captured. A graph runs on any stream, so one of its own serves for all.
    stream = cupy.cuda.Stream(non_blocking=True)
    runtime = cupy.cuda.runtime
    with _use_stream(stream):
        stream.begin_capture()
        try:
            for step in steps:
                if isinstance(step, Launch):
                    step.queue()
                    continue
                # CuPy's own copies refuse to be captured, although CUDA allows it for pinned memory.
                on_host, on_device = step.host.ctypes.data, step.array.data.ptr
                if isinstance(step, Upload):
                    runtime.memcpyAsync(on_device, on_host, step.host.nbytes, runtime.memcpyHostToDevice, stream.ptr)
                else:
                    runtime.memcpyAsync(on_host, on_device, step.host.nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        finally:
            graph = stream.end_capture()
    return graph
