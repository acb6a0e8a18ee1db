"""The device object: a few operations, which are checked and counted in the same way on a GPU and on its emulator."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from speedproof.core import counters, stages
from speedproof.device import exchange, graphs
from speedproof.device.graphs import Download, Launch, Step, Upload, refuse_in_capture
from speedproof.device.kernel import Kernel
from speedproof.device.launch_checks import Shape, not_on_the_device
from speedproof.device.launcher import Launcher, LoadedKernel
from speedproof.errors import InputError, KernelError

DeviceArray = Any
"""An array on a device: CuPy's or the emulator's. Portable code only slices and reshapes it, and reads its shape."""

DEFAULT_SHARED_BYTES = 48 * 1024
"""The shared memory that a block may have on any card, without opting in to more."""
_MAX_LOADED_KERNELS = 512  # Generated kernels, such as an SDE's, have no end.


class Device(ABC):
    """A GPU or the emulator. Get one from `get_device`.

    Work is queued on the current stream and runs in order; `download` and `synchronize` wait for it. Any method may
    raise `DeviceError` if the GPU fails. Its subclasses are `DeviceMemoryError`, for a lack of memory, and
    `KernelError`, for misuse; all three are in `speedproof.errors`.

    Attributes
    ----------
    backend
        "cuda" or "emulated".
    max_shared_bytes
        The most shared memory that a block can opt in to.
    multiprocessors
        How many multiprocessors the card has. A launch needs several blocks for each to fill it.

    Examples
    --------
    >>> from speedproof.device import get_device
    >>> device = get_device("emulated")
    >>> device.download(device.upload([1.0, 2.0, 3.0])[1:]).tolist()
    [2.0, 3.0]
    """

    backend: str
    max_shared_bytes: int
    multiprocessors: int

    def __init__(self) -> None:
        self._launchers: dict[str, Launcher] = {}  # By the kernel's name and source.
        self._pinned: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()  # By `id`.

    def upload(self, array: ArrayLike, *, out: DeviceArray = None) -> DeviceArray:
        """Copy a host array to the device.

        Parameters
        ----------
        array
            Numbers of any shape. If it is `pinned`, the copy is only queued: don't change it before `synchronize`.
        out
            A contiguous device array of the same shape and dtype, to fill in place of a new one.

        Returns
        -------
        device array
            The copy, in C order.

        Raises
        ------
        KernelError
            If `array` is on the device already or doesn't hold numbers, or if `out` doesn't match it.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> get_device("emulated").upload([[1.0, 2.0, 3.0]]).shape
        (1, 3)
        """
        if self.owns(array):
            raise KernelError("upload: the array is on the device already.")
        host = np.asarray(array, order="C")
        if host.dtype.kind not in "biufc" and host.dtype.name != "bfloat16":
            raise KernelError(f"upload: a device holds numbers, not {host.dtype}.")
        if not host.dtype.isnative:
            host = host.astype(host.dtype.newbyteorder("="))
        if out is None:
            out = self.empty(host.shape, host.dtype)
        self._require_device_arrays("upload", out)
        _require_matching_output("upload", host, out)
        steps = graphs.recorded_steps.get()
        if steps is not None and self._is_pinned(host):
            steps.append(Upload(host, out))
            return out
        refuse_in_capture("upload an array that is not pinned")
        with stages.phase("Upload"):
            self._upload(host, out)
        counters.add(self.backend, uploads=1, upload_bytes=host.nbytes)
        return out

    def download(self, array: DeviceArray, *, out: np.ndarray | None = None, wait: bool = True) -> np.ndarray:
        """Copy a device array to the host, after the work that is queued before it.

        Parameters
        ----------
        array
            An array on this device.
        out
            A contiguous host array of the same shape and dtype, to fill in place of a new one.
        wait
            If false, the copy is only queued, and the result is undefined until the next `synchronize`.

        Returns
        -------
        numpy.ndarray
            The copy.

        Raises
        ------
        KernelError
            If `array` is not on this device, or if `out` doesn't match it.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> device.download(device.upload([1, 2])).tolist()
        [1, 2]
        """
        self._require_device_arrays("download", array)
        if out is None:
            out = np.empty(array.shape, array.dtype)
        _require_matching_output("download", array, out)
        steps = graphs.recorded_steps.get()
        if steps is not None and self._is_pinned(out) and array.flags.c_contiguous and not wait:
            steps.append(Download(out, array))
            return out
        refuse_in_capture("download other than from a contiguous array to a pinned one, with wait=False")
        with stages.phase("Download"):
            self._download(array, out)
        if wait:
            self.synchronize()
        counters.add(self.backend, downloads=1, download_bytes=out.nbytes)
        return out

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: object, shared_bytes: int = 0) -> None:
        """Check a kernel's sizes and arguments, and queue it. Its source is compiled on first use, and cached.

        An array or a number is checked only the first time that it is passed, so a loop's launches are cheapest if
        its slices are made before it.

        Parameters
        ----------
        kernel
            The kernel to run.
        grid
            The number of blocks: one to three integers.
        block
            The number of threads in a block: one to three integers, whose product is at most 1,024.
        *arguments
            One for each parameter of the kernel. A pointer takes a contiguous device array of the matching dtype, or
            None for a null pointer. A scalar is converted to the parameter's type.
        shared_bytes
            The dynamic shared memory of each block. More than 48 KB is opted in to, up to `max_shared_bytes`.

        Raises
        ------
        KernelError
            If a size is beyond CUDA's limits, an argument doesn't suit its parameter, or the source doesn't compile.
            The emulator also raises it for a race, an access out of bounds and the like.

        Examples
        --------
        >>> from speedproof.device import Kernel, get_device
        >>> scale = Kernel('extern "C" __global__ void scale(double* x, double by) { x[threadIdx.x] *= by; }', "scale")
        >>> device = get_device("emulated")
        >>> x = device.upload([1.0, 2.0, 3.0])
        >>> device.launch(scale, 1, 3, x, 10)
        >>> device.download(x).tolist()
        [10.0, 20.0, 30.0]
        """
        launcher = self._launchers.get(kernel._key)
        if launcher is None:
            launcher = Launcher(kernel, self._load(kernel), self.owns, self.max_shared_bytes)
            if len(self._launchers) >= _MAX_LOADED_KERNELS:
                self._launchers.clear()  # Those that are still in use are loaded again, from the cache on disk.
            self._launchers[kernel._key] = launcher
        (blocks, threads, shared_bytes), checked = launcher.require(grid, block, arguments, shared_bytes)
        run = launcher.run

        steps = graphs.recorded_steps.get()
        if steps is not None:
            steps.append(Launch(run, blocks, threads, checked, shared_bytes))
            return
        # Even an idle `with` is a tenth of a launch's cost.
        if stages.phase_recorder.get() is not None:
            with stages.phase("Compute"):
                run(blocks, threads, checked, shared_bytes)
        else:
            run(blocks, threads, checked, shared_bytes)
        counters.add_launch(self.backend)

    def matmul(self, a: DeviceArray, b: DeviceArray, *, out: DeviceArray = None) -> DeviceArray:
        """Multiply matrices on the device.

        Parameters
        ----------
        a, b
            Device arrays of shapes (..., n, k) and (..., k, m). The leading axes are a batch.
        out
            A contiguous device array of shape (n, m) to fill. It is only for two plain matrices of its own dtype.

        Returns
        -------
        device array
            The products, with shape (..., n, m).

        Raises
        ------
        KernelError
            If an array is not on this device, or if `out` doesn't suit the product.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> shear = device.upload([[1.0, 2.0], [0.0, 1.0]])
        >>> device.download(device.matmul(shear, shear)).tolist()
        [[1.0, 4.0], [0.0, 1.0]]
        """
        refuse_in_capture("multiply matrices")  # CuPy refuses cuBLAS there.
        self._require_device_arrays("matmul", a, b)
        if out is not None:
            self._require_device_arrays("matmul", out)
            has_shape = a.ndim == b.ndim == 2 and out.shape == (len(a), b.shape[1])
            if not (has_shape and out.flags.c_contiguous and a.dtype == b.dtype == out.dtype):
                raise KernelError(
                    f"matmul: out is {out.dtype} {out.shape}, which can't hold {a.dtype} {a.shape} times "
                    f"{b.dtype} {b.shape}; give two matrices and a contiguous out, all of one dtype."
                )
        counters.add(self.backend, launches=1)
        with stages.phase("Compute"):
            return self._matmul(a, b, out)

    def eigh(self, matrices: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Diagonalise Hermitian matrices on the device.

        Parameters
        ----------
        matrices
            A device array of shape (..., n, n).

        Returns
        -------
        values : device array
            The eigenvalues in ascending order, with shape (..., n).
        vectors : device array
            The eigenvectors in columns, with shape (..., n, n).

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> values, vectors = device.eigh(device.upload([[2.0, 1.0], [1.0, 2.0]]))
        >>> device.download(values).round(6).tolist()
        [1.0, 3.0]
        """
        refuse_in_capture("diagonalise matrices")
        self._require_device_arrays("eigh", matrices)
        counters.add(self.backend, launches=1)
        with stages.phase("Compute"):
            return self._eigh(matrices)

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Record a series of launches and copies as a CUDA graph, without running them.

        Parameters
        ----------
        work
            It is called once. It may launch kernels, `upload` a pinned array to an `out`, and `download` to a pinned
            `out` with `wait=False`. The graph keeps all these arrays alive.

        Returns
        -------
        callable
            It queues the whole series on the current stream, and counts as one launch. The copies add only their
            bytes to the counters. If CUDA has refused the graph, it queues and counts the steps one by one.

        Raises
        ------
        KernelError
            If `work` does anything else on the device, such as allocating or waiting.

        Examples
        --------
        >>> from speedproof.device import Kernel, get_device
        >>> scale = Kernel('extern "C" __global__ void scale(double* x, double by) { x[threadIdx.x] *= by; }', "scale")
        >>> device = get_device("emulated")
        >>> x = device.upload([1.0])
        >>> double = device.capture(lambda: device.launch(scale, 1, 1, x, 2))
        >>> for _ in range(3):
        ...     double()
        >>> device.download(x).tolist()
        [8.0]
        """
        refuse_in_capture("capture another graph")
        steps: list[Step] = []
        token = graphs.recorded_steps.set(steps)
        try:
            with stages.paused():
                work()
        finally:
            graphs.recorded_steps.reset(token)

        launch_graph = self._instantiate(steps)
        amounts = graphs.count_replay(steps, is_one_graph=launch_graph is not None)

        def replay() -> None:
            refuse_in_capture("replay another graph")
            with stages.phase("Compute"):
                if launch_graph is None:
                    self._queue_steps(steps)
                else:
                    launch_graph()
            counters.add(self.backend, **amounts)

        return replay

    def borrow(self, array: object) -> DeviceArray:
        """Return a device array that shares the memory of another library's array on this GPU.

        Call it within `stream_of(array)`. The current stream waits for the work that fills `array`.

        Parameters
        ----------
        array
            Any DLPack array, such as a torch tensor. It loses its gradient. This device's own array is kept as it is.

        Raises
        ------
        InputError
            If `array` is on the host or on another GPU, or if its library can't share it.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> x = device.zeros(2)
        >>> device.borrow(x) is x
        True
        """
        if self.owns(array):
            return array
        try:
            return self._from_dlpack(exchange.exportable(array))
        except (BufferError, TypeError) as error:
            raise InputError(f"the GPU can't use the memory of this {type(array).__name__}: {error}") from error

    def export(self, result: DeviceArray, *, like: object) -> DeviceArray:
        """Return a device array as the caller's kind of array, sharing its memory.

        Parameters
        ----------
        result
            An array on this device.
        like
            One of the caller's arrays on this device. The result is a tensor for a tensor of torch's, and an array of
            the same library for one that has `__array_namespace__`, such as JAX's. Otherwise it stays as it is.
            For JAX and its like, a slice that doesn't start on a multiple of 16 bytes is copied.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> result = device.zeros(2)
        >>> device.export(result, like=device.zeros(1)) is result
        True
        """
        self._require_device_arrays("export", result)
        if self.owns(like):
            return result
        return exchange.as_kind_of(like, result)

    def stream_of(self, array: object) -> AbstractContextManager[object]:
        """Queue the work of a `with` block on the stream that an array's library is using.

        Parameters
        ----------
        array
            For a CUDA tensor, that is torch's current stream. For anything else, the current stream stays, and DLPack
            orders it with the library's own.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> x = device.upload([1.0])
        >>> with device.stream_of(x):
        ...     print(device.download(device.borrow(x)).tolist())
        [1.0]
        """
        return nullcontext()

    def reserved_bytes(self) -> int | None:
        """Return the size that this process's pool of device memory has grown to, or None if there is no pool.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> print(get_device("emulated").reserved_bytes())
        None
        """
        return None

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike = np.float64) -> DeviceArray:
        """Return a new device array with undefined contents. On the emulator, floats start as NaN.

        Parameters
        ----------
        shape, dtype
            As for `numpy.empty`.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> get_device("emulated").empty((2, 3), "float32").nbytes
        24
        """

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float64) -> DeviceArray:
        """Return a new device array of zeros.

        Parameters
        ----------
        shape, dtype
            As for `numpy.zeros`.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> device.download(device.zeros(2, "int32")).tolist()
        [0, 0]
        """

    def pinned(self, shape: Shape, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Return an unfilled, page-locked host array, which the device can copy to and from while it computes.

        Parameters
        ----------
        shape, dtype
            As for `numpy.empty`.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> device.download(device.zeros(2), out=device.pinned(2)).tolist()
        [0.0, 0.0]
        """
        array = self._allocate_pinned(shape, dtype)
        self._pinned[id(array)] = array
        return array

    @abstractmethod
    def stream(self, index: int) -> AbstractContextManager[object]:
        """Queue the work of a `with` block on another stream. Work on different streams may overlap.

        Parameters
        ----------
        index
            Any integer. Each thread has its own streams, and the same index gives the same stream.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> with device.stream(1):
        ...     print(device.download(device.upload([1.0])).tolist())
        [1.0]
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work on the current stream.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> result = device.download(device.zeros(2), out=device.pinned(2), wait=False)
        >>> device.synchronize()
        >>> result.tolist()
        [0.0, 0.0]
        """

    @abstractmethod
    def owns(self, array: object) -> bool:
        """Return whether `array` lives on this device.

        Parameters
        ----------
        array
            Any object.

        Raises
        ------
        KernelError
            If it is a CuPy array on another GPU.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> device.owns(device.zeros(2)), device.owns([0.0, 0.0])
        (True, False)
        """

    @abstractmethod
    def contiguous(self, array: DeviceArray) -> DeviceArray:
        """Return a device array in C order, as a kernel needs it.

        Parameters
        ----------
        array
            An array on this device. It is copied only if it is not in C order already.

        Examples
        --------
        >>> from speedproof.device import get_device
        >>> device = get_device("emulated")
        >>> device.contiguous(device.zeros(6)[::2]).flags.c_contiguous
        True
        """

    def _require_device_arrays(self, where: str, *arrays: object) -> None:
        for array in arrays:
            if not self.owns(array):
                raise not_on_the_device(where, array)

    def _is_pinned(self, host: np.ndarray) -> bool:
        return id(host) in self._pinned or id(host.base) in self._pinned

    def _queue_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                step.queue()
            elif isinstance(step, Upload):
                self._upload(step.host, step.array)
            else:
                self._download(step.array, step.host)

    # A subclass does the work in these methods. Their arguments have been checked.

    @abstractmethod
    def _upload(self, host: np.ndarray, out: DeviceArray) -> None: ...

    @abstractmethod
    def _download(self, array: DeviceArray, out: np.ndarray) -> None: ...

    @abstractmethod
    def _allocate_pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray: ...

    @abstractmethod
    def _from_dlpack(self, array: object) -> DeviceArray: ...

    @abstractmethod
    def _load(self, kernel: Kernel) -> LoadedKernel: ...

    @abstractmethod
    def _matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> DeviceArray: ...

    @abstractmethod
    def _instantiate(self, steps: Sequence[Step]) -> Callable[[], None] | None:
        """Return what launches the steps as one graph and keeps them alive, or None if CUDA refuses them."""

    @abstractmethod
    def _eigh(self, matrices: DeviceArray) -> tuple[DeviceArray, DeviceArray]: ...


def _require_matching_output(where: str, source: DeviceArray, out: DeviceArray) -> None:
    if out.shape != source.shape or out.dtype != source.dtype or not out.flags.c_contiguous:
        raise KernelError(f"{where}: out must be a contiguous {source.dtype} array of shape {source.shape}.")
