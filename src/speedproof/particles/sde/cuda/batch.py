"""One batch of particles on a device: its arrays, and the launches that move and record it."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.device.base import DeviceArray
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.cuda.codegen import Model, advance_kernel, scalar_arguments
from speedproof.particles.sde.types import Sde

GRAPH_FRAMES = 32
"""With means, this many launches make one CUDA graph."""
_MIN_GRAPH_STEPS = 4 * GRAPH_FRAMES  # Fewer would not repay the recording.
_THREADS = 128  # Of the kernels in batch.cu.


def least_launches(sde: Sde) -> int:
    """Return a lower bound on a run's launches, of which a graph counts as one."""
    launches = 5  # The one that moves the particles, and all of batch.cu but collect_counts.
    if sde.means:
        launches += sde.steps // GRAPH_FRAMES
    return launches


@functools.cache
def _kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).parent / "batch.cu", name)


class Batch:
    """Some consecutive particles, from the start of a tile. All its memory is allocated when it is made.

    Attributes
    ----------
    particles
        Their numbers in the simulation.
    capacity
        The records that it has room for. Those of one window must not lie on both sides of a multiple of this.
    """

    def __init__(
        self,
        device: Device,
        sde: Sde,
        model: Model,
        scalars: np.ndarray,
        particles: slice,
        *,
        capacity: int,
        keeps_paths: bool,
    ) -> None:
        """Allocate the arrays, and put the particles at their starting points."""
        self.particles = particles
        self.capacity = capacity
        self.count = particles.stop - particles.start
        self.tiles = math.ceil(self.count / TILE)
        self._device = device
        self._sde = sde
        self._places = self.tiles * TILE
        self._rows = sde.ndim + model.parameters
        self._nodes = sde.node_count

        self._points = device.empty((self.count, sde.ndim))  # All values pass through it, in the host's order.
        self._values = device.empty((self.tiles, self._rows, TILE))
        self._status = device.empty(self._places, np.int8)
        self._stop_times = device.empty(self._places)
        self._moments = device.empty((capacity, sde.moment_count, self.tiles))
        self._summary = device.empty((capacity, sde.moment_count + self._nodes))
        self._paths: DeviceArray = None
        if keeps_paths:
            self._paths = device.empty((capacity, self.count, sde.ndim))
        self._counts: DeviceArray = None
        cells = None
        if sde.marginals:
            self._counts = device.zeros((capacity, self._nodes), np.uint32)
            cells = device.upload([_cells(marginal.nodes) for marginal in sde.marginals.values()])
        self._coupling: tuple[DeviceArray, ...] = ()
        if sde.means:
            tile_sums = device.empty((1 + len(sde.means), self.tiles))
            self._coupling = (device.zeros(2, np.int32), device.zeros(len(sde.means)), tile_sums)

        self._launch_advance = functools.partial(device.launch, advance_kernel(model), self.tiles, model.threads)
        self._arguments = (
            *(self._values, self._status, self._stop_times, particles.start // TILE, sde.seed),
            *(sde.steps, sde.record_every, capacity, self._moments, cells, self._counts, self._nodes),
            *(self._paths, self.count, sde.dt, *scalar_arguments(device, scalars)),
        )
        self._graph: Callable[[], None] | None = None
        self._start()

    def advance(self, frames: range) -> None:
        """Queue the work of the next frames: at each, the record if one is due, and then the step."""
        if not self._sde.means:
            self._launch_advance(frames.start, frames.stop, *self._arguments)
            return
        launches = len(frames)
        if self._sde.steps >= _MIN_GRAPH_STEPS and launches >= GRAPH_FRAMES:
            if self._graph is None:
                self._graph = self._device.capture(lambda: self._advance_coupled(GRAPH_FRAMES))
            replays, launches = divmod(launches, GRAPH_FRAMES)
            for _ in range(replays):
                self._graph()
        self._advance_coupled(launches)

    def download_summary(self, records: range) -> np.ndarray:
        """Return a row for each of the latest window's records: its moments, and then its counts."""
        held = self._held(records)
        summary = self._summary[held]
        width = summary.shape[1]
        grid = (len(records), self._sde.moment_count)
        arguments = (self._moments[held], self.tiles, self._sde.ndim, width, summary)
        self._device.launch(_kernel("merge_tiles"), grid, _THREADS, *arguments)
        if self._nodes:
            size = len(records) * self._nodes
            self._launch_threads("collect_counts", size, self._counts[held], size, self._nodes, width, summary)
        return self._device.download(summary)

    def download_paths(self, records: range) -> np.ndarray:
        """Return the positions at the latest window's records, (records, particles, axes)."""
        return self._device.download(self._paths[self._held(records)])

    def download_ends(self, positions: np.ndarray, status: np.ndarray) -> None:
        """Write the particles' positions and status to these arrays."""
        arguments = (self._values, self._rows, self.count, self._sde.ndim, self._points)
        self._launch_threads("gather_points", self._points.size, *arguments)
        self._device.download(self._points, out=positions)
        self._device.download(self._status[: self.count], out=status)

    def download_stop_times(self, out: np.ndarray) -> None:
        """Write the times at which the particles stopped to `out`."""
        self._device.download(self._stop_times[: self.count], out=out)

    def _start(self) -> None:
        sde = self._sde
        self._launch_threads("start_moving", self._places, self.count, self._status, self._stop_times)
        self._upload_rows(sde.x0[self.particles], 0)
        for row, values in enumerate(sde.particle_parameters, start=sde.ndim):
            self._upload_rows(values[self.particles, None], row)
        if sde.means:
            self._advance_coupled(1)  # It finds the first means.

    def _upload_rows(self, points: np.ndarray, first_row: int) -> None:
        """Put the columns of `points`, (particles, columns), into the tiles' rows."""
        if points.strides[0] == 0:  # A view of a single point.
            points = points[:1]
        uploaded = self._device.upload(points, out=self._points.reshape(-1)[: points.size].reshape(points.shape))
        arguments = (uploaded, *points.shape, first_row, self._rows, self._values)
        self._launch_threads("scatter_points", self._places, *arguments)

    def _advance_coupled(self, launches: int) -> None:
        for _ in range(launches):
            self._launch_advance(*self._coupling, *self._arguments)

    def _held(self, records: range) -> slice:
        first = records.start % self.capacity
        return slice(first, first + len(records))

    def _launch_threads(self, name: str, threads: int, *arguments: object) -> None:
        self._device.launch(_kernel(name), math.ceil(threads / _THREADS), _THREADS, *arguments)


def _cells(nodes: np.ndarray) -> list[float]:
    """Return a marginal's row of `Records::cells`."""
    return [nodes[0], nodes[-1], (len(nodes) - 1) / (nodes[-1] - nodes[0]), len(nodes)]
