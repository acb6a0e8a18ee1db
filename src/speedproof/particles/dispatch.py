"""The choice of a back end for each pass over the particles."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from speedproof.core import counters
from speedproof.core.arguments import require_int
from speedproof.core.packages import require_package
from speedproof.device import Device
from speedproof.device.base import DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.cuda.points import DevicePoints
from speedproof.particles.cuda.walker import measure_stiffness_on_device
from speedproof.particles.numerics import substeps
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.points import HostPoints
from speedproof.particles.types import Cloud, Estimator, Grid, PathPiece, Problem, Samples, Spread

GPU_CROSSOVER_MOVES = 50_000_000
"""From this many particles times frames on, `auto` uses a GPU, until a run has measured the crossover."""
DIRECT_SUM_MOVES = 20
"""Summing a particle's kernel directly costs about as much as this many moves."""

_DEFAULT_CHUNK_SIZE = 2**24
_MAX_WINDOW_BYTES = 2**29  # For the positions and the sums of the frames that a GPU holds at once.
_MIN_WINDOW_BYTES = 2**12

Result = TypeVar("Result")
AnyCloud = TypeVar("AnyCloud", bound=Cloud)
PathConsumer = Callable[[Iterator[PathPiece]], None]


class Backend(Protocol):
    """What `ReferenceBackend`, `CpuBackend` and `CudaBackend` offer.

    Positions and densities are in the caller's units. A sample that is not a usable number raises `BadSampleError`.
    A cloud is on the host, or on the back end's `device`.
    """

    @property
    def device(self) -> Device | None:
        """The GPU or emulator that it runs on, if any."""

    def estimate(self, cloud: Cloud, estimator: Estimator) -> np.ndarray | DeviceArray:
        """Return the density, (frames, *nodes). It may stay on the device that the cloud is on."""

    def paths(self, cloud: Cloud) -> Iterator[PathPiece]:
        """Yield every position at every frame, in pieces."""

    def spread(self, samples: Samples) -> Spread:
        """Return what a rule needs to know of the samples."""

    def interpolate(self, samples: Samples, values: np.ndarray) -> np.ndarray:
        """Interpolate `values`, given at the nodes of the samples' grid, at each sample. They are on the host."""


def open_backend(target: Target, dtype: type, particle_limit: BatchLimit, window_limit: BatchLimit) -> Backend:
    """Return the back end for `target`. `dtype` is that of a tuned walk's positions.

    The imports wait until here, because the reference loads SciPy and the CPU back end loads Numba.
    """
    if isinstance(target, Device):
        from speedproof.particles.cuda.backend import CudaBackend

        return CudaBackend(target, dtype, particle_limit, window_limit)
    if target == "reference":
        from speedproof.particles.reference import ReferenceBackend

        return ReferenceBackend()
    from speedproof.particles.cpu.backend import CpuBackend

    return CpuBackend(dtype, particle_limit.size)


class _ParticleLimit(BatchLimit):
    """The limit on a batch's particles. It falls only once the window is down to a single frame.

    A shorter window changes no bit of the result. Several batches change its rounding, and must be walked again.
    """

    def __init__(self, size: int, window_limit: BatchLimit) -> None:
        super().__init__(size, multiple=TILE)
        self._window_limit = window_limit
        window_limit.take(0)  # Until a pass asks for a window, there is none to shorten.

    def shrink(self) -> bool:
        return self._window_limit.shrink() or super().shrink()


def gpu_limits(chunk_size: int | None = None) -> tuple[BatchLimit, BatchLimit]:
    """Return the limits with which a call starts: on a batch's particles, and on the bytes of a window of frames."""
    if chunk_size is None:
        chunk_size = _DEFAULT_CHUNK_SIZE
    window_limit = BatchLimit(_MAX_WINDOW_BYTES, multiple=_MIN_WINDOW_BYTES)
    return _ParticleLimit(chunk_size, window_limit), window_limit


class Dispatcher:
    """Runs the passes of one public call on the back end that the caller asked for.

    A pass is one batch for the router. A bandwidth depends on all the particles, and a GPU keeps its sums between
    chunks, so each back end cuts a pass into chunks itself, within the limits that are held here.
    """

    def __init__(
        self, operation: str, backend: str | Device, *, variant: str = "binned", chunk_size: int | None = None
    ) -> None:
        """Resolve `backend`. The call is counted as "particles.`operation`"."""
        dtype: type = np.float64
        if variant == "mixed":
            dtype = np.float32
        particle_limit, window_limit = gpu_limits(chunk_size)
        self._limits = [particle_limit]  # Its `shrink` lowers the window's limit first.
        opener = functools.partial(open_backend, dtype=dtype, particle_limit=particle_limit, window_limit=window_limit)
        self.router: Router[Backend] = Router(f"particles.{operation}", backend, opener)

    @property
    def backends_used(self) -> set[str]:
        """The names of the back ends that have finished a pass."""
        return self.router.used

    def estimate(self, cloud: Cloud, estimator: Estimator) -> np.ndarray | DeviceArray:
        """Return the density, (frames, *nodes)."""
        cost = 1
        if estimator.pilot is not None or not estimator.uses_bins:
            cost = DIRECT_SUM_MOVES
        return self._run(cloud, lambda backend, readable: backend.estimate(readable, estimator), cost)

    def send_paths(self, cloud: Cloud, consume: PathConsumer) -> None:
        """Give `consume` every position. If a GPU fails, `consume` is called again, with all of them."""
        self._run(cloud, lambda backend, readable: consume(backend.paths(readable)))

    def spread(self, samples: Samples) -> Spread:
        """Return what a rule needs to know of the samples."""
        return self._run(samples, lambda backend, readable: backend.spread(readable))

    def on_points(
        self, cloud: Cloud, work: Callable[[HostPoints | DevicePoints], Result], device: Device | None
    ) -> Result:
        """Do `work` on each of the cloud's points.

        `device` is where the caller's array is. If the back end runs there too, the points stay on that device.
        """

        def work_on(backend: Backend) -> Result:
            if device is not None and backend.device is device:
                return work(DevicePoints(device))
            return work(HostPoints(backend.paths, backend.interpolate))

        prefer_gpu = device is not None or self._is_large(cloud, 1)
        return self.router.run(work_on, prefer_gpu=prefer_gpu, limits=self._limits)

    def _run(self, cloud: AnyCloud, work: Callable[[Backend, AnyCloud], Result], cost_in_moves: int = 1) -> Result:
        """Give `work` a back end, and the cloud where that back end can read it, with any substeps planned."""
        if cloud.device is None:
            cloud = _with_substeps(cloud)  # They count towards the size.

        def work_on(backend: Backend) -> Result:
            if cloud.device is None:
                return work(backend, cloud)
            return work(backend, _with_substeps(_readable(cloud, backend)))

        prefer_gpu = cloud.device is not None or self._is_large(cloud, cost_in_moves)
        return self.router.run(work_on, prefer_gpu=prefer_gpu, limits=self._limits)

    def _is_large(self, cloud: Cloud, cost_in_moves: int) -> bool:
        moves = cloud.count * (cloud.moves + cloud.frames * (cost_in_moves - 1))
        return self.router.is_past_crossover(moves, "moves", GPU_CROSSOVER_MOVES)


def _readable(cloud: AnyCloud, backend: Backend) -> AnyCloud:
    """Return the cloud on the host, unless it is on the back end's own device."""
    if cloud.device is backend.device:
        return cloud
    return cloud.on_host()  # type: ignore[return-value]


def _with_substeps(cloud: AnyCloud) -> AnyCloud:
    """Return a problem with the substeps that its U calls for. Samples take no steps, and are returned as they are."""
    if not isinstance(cloud, Problem):
        return cloud
    if cloud.device is None:
        stiffness = substeps.measure_stiffness(cloud)
    else:
        stiffness = measure_stiffness_on_device(cloud.device, cloud)
    return replace(cloud, substeps=substeps.plan_substeps(stiffness))


class TorchDispatcher:
    """Runs the passes of a solve on `TorchBackend`.

    It has no router: torch finds its devices without CuPy, and the variant never falls back to another one.
    """

    def __init__(self, torch_device: object, backend: str | Device) -> None:
        """Open `torch_device`, or else the torch device that `backend` implies."""
        require_package("torch", "the variant 'torch'")
        from speedproof.particles.torch_backend import TorchBackend

        self._backend = TorchBackend(torch_device, backend)
        self.backends_used = {f"torch ({self._backend.device})"}

    def estimate(self, problem: Problem, estimator: Estimator) -> np.ndarray:
        """Return the density, (frames, *nodes)."""
        with counters.operation("particles.solve"), counters.call("torch"):
            return self._backend.estimate(_with_substeps(problem.on_host()), estimator)

    def send_paths(self, problem: Problem, consume: PathConsumer) -> None:
        """Give `consume` every position."""
        consume(self._backend.paths(_with_substeps(problem.on_host())))


@dataclass(frozen=True)
class Solver:
    """How a problem is solved: the choices that `solve_fp_system` and `solve_mfg` share."""

    estimator: Estimator
    dispatcher: Dispatcher | TorchDispatcher

    def solve(self, problem: Problem) -> np.ndarray | DeviceArray:
        """Return the problem's density, (frames, *nodes). It may stay on the device that U is on."""
        return self.dispatcher.estimate(problem, self.estimator)


def open_solver(
    grid: Grid,
    *,
    bandwidth: object,
    density: object,
    variant: object,
    torch_device: object,
    chunk_size: int | None,
    backend: str | Device,
) -> Solver:
    """Check these arguments of `solve_fp_system`, and return the solver that they ask for."""
    variant = checks.require_variant(variant, torch_device)
    estimator = checks.require_estimator(grid, bandwidth, density, variant)
    if chunk_size is not None:
        chunk_size = require_int("chunk_size", chunk_size, 1)
    if variant == "torch":
        return Solver(estimator, TorchDispatcher(torch_device, backend))
    if torch_device is not None:
        raise InputError(
            f"torch_device is for the variant 'torch', not for {variant!r}.", arguments=("torch_device", "variant")
        )
    return Solver(estimator, Dispatcher("solve", backend, variant=variant, chunk_size=chunk_size))
