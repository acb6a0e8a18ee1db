"""Taking a call's particles through their frames: a batch of particles and a window of frames at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speedproof.device import Device, Kernel, stage
from speedproof.device.base import DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.particles.cuda.launches import doubles_or_floats, kernel, launch_threads
from speedproof.particles.cuda.tables import Tables
from speedproof.particles.numerics import cells
from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.numerics.substeps import curvature_scales
from speedproof.particles.types import Problem, Samples

# As in kernels/setup.cuh and kernels/bandwidth.cuh.
MOMENT_WORDS = 7
_TILE_THREADS = 128
_MAX_TILE_READERS = 64
_SURVEY_THREADS = 32
_NODES_PER_STIFFNESS_BLOCK = 2**12

_MAX_WINDOW_FRAMES = 65_535  # CUDA's limit on the second axis of a grid of blocks.


@dataclass(frozen=True)
class Window:
    """The particles and the frames of one launch of `walk`."""

    start: int
    """The number of the call's particles that are in earlier batches."""
    count: int
    frames: range
    weights: DeviceArray | None = None
    """Those of the batch, if the particles are a caller's samples with weights."""


def walk_for(device: Device, problem: Problem, dtype: type) -> Walk:
    """Return the problem in cells. If its U is on the device, the table of drifts is made there."""
    if not device.owns(problem.U):
        return cells.problem_in_cells(problem, dtype)
    grid = problem.grid
    drift = device.empty((problem.frames - 1, *grid.shape, grid.ndim), dtype)
    tables = device.upload(Tables(grid).packed())
    size = drift.size // grid.ndim
    for axis, scale in enumerate(cells.drift_scales(problem)):
        arguments = (tables, *doubles_or_floats(problem.U), size, axis, scale, *doubles_or_floats(drift))
        launch_threads(device, "points.cu", "drift_on_axis", size, *arguments)
    return cells.walk_with_drift(problem, drift)


def measure_stiffness_on_device(device: Device, problem: Problem) -> np.ndarray:
    """Return each step's stiffness, for a U that is on the device. See `numerics.substeps`."""
    bits = device.zeros(problem.frames - 1, np.uint64)
    blocks = (len(bits), math.ceil(problem.m0.size / _NODES_PER_STIFFNESS_BLOCK))
    inputs = (device.upload(Tables(problem.grid).packed()), *doubles_or_floats(problem.U), *curvature_scales(problem))
    device.launch(kernel("points.cu", "measure_stiffness"), blocks, _TILE_THREADS, *inputs, bits)
    return device.download(bits).view(np.float64)


def batch_size(particle_limit: BatchLimit, count: int) -> int:
    """Return how many of `count` particles one batch may hold. Only the last batch ends within a tile."""
    return min(TILE * math.ceil(particle_limit.take(count) / TILE), count)


def frames_that_fit(byte_limit: BatchLimit, frames: int, frame_bytes: int) -> int:
    """Return how many of `frames` frames one window may hold: at least one."""
    wanted = min(frames, _MAX_WINDOW_FRAMES)
    return byte_limit.take(wanted * frame_bytes, smallest=frame_bytes) // frame_bytes


def position_dtype(cloud: Walk | Samples) -> np.dtype:
    """Return the type in which the kernels hold the cloud's positions."""
    if isinstance(cloud, Walk):
        return cloud.drift.dtype
    return np.dtype(np.float64)


class Walker:
    """The particles of one call on a device. All its memory is allocated at the start, but for host samples' batches.

    Attributes
    ----------
    tables
        The call's tables, on the device.
    positions
        A flat array that starts with the latest window's positions, (frames, particles, axes).
    """

    def __init__(
        self, device: Device, cloud: Walk | Samples, tables: Tables, batch_size: int, window_frames: int = 1
    ) -> None:
        """Complete the tables and upload them."""
        self.cloud = cloud
        self.batch_size = batch_size
        self._device = device
        self._window_frames = window_frames
        self._drift: DeviceArray = None
        self._all_points: DeviceArray = None
        self._all_weights: DeviceArray = None
        dtype = position_dtype(cloud)
        self._file_name = f"{dtype.name}_{cloud.grid.ndim}d.cu"
        self.positions = device.empty(window_frames * batch_size * cloud.grid.ndim, dtype)
        self._tile_moments = device.empty((window_frames, math.ceil(batch_size / TILE), MOMENT_WORDS))
        if isinstance(cloud, Walk):
            self.tables = self._upload_walk(cloud, tables)
        else:
            self.tables = self._upload_samples(cloud, tables)

    def typed_kernel(self, name: str) -> Kernel:
        """Return `walk` or `deposit` for these positions."""
        return kernel(self._file_name, name)

    def windows(self, fault: DeviceArray | None, *, surveys: bool = False) -> Iterator[Window]:
        """Take every particle through every frame, and yield each window once its launch is queued.

        Its positions, and if `surveys` is set its moments, last until the next window. A bad sample sets `fault`.
        """
        cloud = self.cloud
        moments = None
        if surveys:
            moments = self._tile_moments
        walk = self.typed_kernel("walk")
        if isinstance(cloud, Walk) and cloud.grid.boundary == "absorbing":
            walk = self.typed_kernel("walk_absorbing")
        for start in range(0, cloud.count, self.batch_size):
            count = min(self.batch_size, cloud.count - start)
            points = doubles_or_floats(self._points(start, count))
            weights = self._weights(start, count)
            first_particle = start
            if isinstance(cloud, Walk):
                first_particle += cloud.first_particle
            for first in range(0, cloud.frames, self._window_frames):
                stop = min(first + self._window_frames, cloud.frames)
                previous = None
                if first:  # The last frame of the window before.
                    previous = self.positions[(self._window_frames - 1) * count * cloud.grid.ndim :]
                inputs = (self.tables, self._drift, *points, previous, first_particle, count, first, stop)
                with stage("Move"):
                    blocks = math.ceil(count / TILE)
                    self._device.launch(walk, blocks, _TILE_THREADS, *inputs, self.positions, moments, fault)
                yield Window(start, count, range(first, stop), weights)

    def moves_in(self, window: Window) -> int:
        """Return the number of times that each particle is placed or moved in a window."""
        if isinstance(self.cloud, Walk):
            return int(self.cloud.moves_per_frame[window.frames.start : window.frames.stop].sum())
        return 1

    def add_to_centres(self, window: Window, sums: DeviceArray, centres: DeviceArray) -> None:
        """Add a window to the `sums` of the earlier batches, and find its frames' `centres`, (frames, 2), from them.

        A centre is the weighted mean or the circular mean. That of a walk comes from its first tile.
        """
        tiles = math.ceil(window.count / TILE)
        if isinstance(self.cloud, Walk):
            if window.start:
                return
            tiles = 1
        self._survey(window, tiles, None)
        self._add_up_tiles(window, tiles, True, centres, sums, None)

    def add_moments(
        self, window: Window, moments: DeviceArray, centres: DeviceArray | None, plans: DeviceArray | None = None
    ) -> None:
        """Add a window's moments to those of the earlier batches, and make its frames' plans from them.

        Without `centres`, the walk must have surveyed the window.
        """
        tiles = math.ceil(window.count / TILE)
        if centres is not None:
            self._survey(window, tiles, centres)
        self._add_up_tiles(window, tiles, False, centres, moments, plans)

    def _survey(self, window: Window, tiles: int, centres: DeviceArray | None) -> None:
        arrays = (self.tables, *doubles_or_floats(self.positions), *doubles_or_floats(window.weights))
        arguments = (*arrays, window.count, window.frames.start, window.start == 0, centres, self._tile_moments)
        with stage("Choose bins"):
            blocks = (tiles, len(window.frames))
            self._device.launch(kernel("particles.cu", "survey"), blocks, _SURVEY_THREADS, *arguments)

    def _add_up_tiles(self, window: Window, tiles: int, finds_centres: bool, *outputs: DeviceArray | None) -> None:
        threads = MOMENT_WORDS * min(tiles, _MAX_TILE_READERS)
        arguments = (self.tables, self._tile_moments, tiles, window.frames.start, window.start == 0, finds_centres)
        with stage("Choose bins"):
            self._device.launch(kernel("particles.cu", "make_plans"), len(window.frames), threads, *arguments, *outputs)

    def _upload_walk(self, walk: Walk, tables: Tables) -> DeviceArray:
        tables.set_cloud(walk.count, (walk.grid.low + walk.grid.high) / 2)
        tables.set_walk(walk)
        if self._device.owns(walk.drift):
            self._drift = walk.drift
        else:
            tables.set_drift(walk.drift)
        return self._device.upload(tables.packed())

    def _upload_samples(self, samples: Samples, tables: Tables) -> DeviceArray:
        device, grid = self._device, samples.grid
        is_on_device = device.owns(samples.points)
        if is_on_device:
            self._all_points = samples.points
        elif samples.count <= self.batch_size:
            self._all_points = device.upload(samples.points)
        if samples.weights is not None:
            tables.set_weights(samples.weights.scale)
            if is_on_device:
                self._all_weights = samples.weights.values
            elif samples.count <= self.batch_size:
                self._all_weights = device.upload(samples.weights.values)

        # Sums of squares are taken about a point near the samples, so that they don't cancel badly. Without a
        # boundary, nothing says that the grid's middle is one.
        shift = (grid.low + grid.high) / 2
        if grid.boundary is None and not is_on_device:
            shift = samples.points[0]
        tables.set_cloud(samples.count, shift)
        if grid.boundary == "absorbing":
            tables.allow_nan()
        uploaded = device.upload(tables.packed())
        if grid.boundary is None and is_on_device:
            shift_kernel = kernel("particles.cu", "shift_to_first_point")
            device.launch(shift_kernel, 1, grid.ndim, uploaded, *doubles_or_floats(samples.points))
        return uploaded

    def _points(self, start: int, count: int) -> DeviceArray | None:
        """Return a batch of a caller's points on the device, or None for a walk."""
        if isinstance(self.cloud, Walk):
            return None
        if self._all_points is not None:
            return self._all_points[start : start + count]
        return self._device.upload(self.cloud.points[start : start + count])

    def _weights(self, start: int, count: int) -> DeviceArray | None:
        """Return a batch of a caller's weights on the device, or None if there are none."""
        if isinstance(self.cloud, Walk) or self.cloud.weights is None:
            return None
        if self._all_weights is not None:
            return self._all_weights[start : start + count]
        return self._device.upload(self.cloud.weights.values[start : start + count])
