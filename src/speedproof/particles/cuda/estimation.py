"""One density estimate on a device: its arrays, and the launches that fill them. `particles.cu` has the outline."""

import math
from collections.abc import Iterator

import numpy as np

from speedproof.core.progress import progress
from speedproof.device import Device, stage
from speedproof.device.base import DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.particles.cuda.launches import doubles_or_floats, kernel, launch_threads
from speedproof.particles.cuda.tables import Tables
from speedproof.particles.cuda.walker import MOMENT_WORDS, Walker, Window, batch_size, frames_that_fit, position_dtype
from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import ADAPTIVE, BIN, LOG_PILOT, NEAREST, REACH
from speedproof.particles.numerics.density import max_bins, rule_factor
from speedproof.particles.types import Estimator, Samples

# As in kernels/setup.cuh and kernels/deposit.cuh.
_NODE_LANES = 8
_PLAN_WORDS = 11
_DEPOSIT_THREADS = 256
_RESTORE_THREADS = 256
_MAX_BLOCK_PARTICLES = 2**15

_WORD_BYTES = 8
_BINNED_DEVIATIONS = 10  # `make_plans` lays bins over five of the particles' standard deviations on either side.
_BLOCKS_PER_MULTIPROCESSOR = 12  # Several rounds of `deposit`'s blocks, so that a last, partial round costs little.
_MOVES_BETWEEN_WAITS = 2**30  # The host waits this often, so that the progress is true and Ctrl-C works.
_MAX_LAUNCH_MOVES = 2**33
_MAX_GRAPH_BYTES = 2**25  # A graph's transfers need pinned memory, and beside larger ones the launches cost nothing.


class Estimation:
    """The device's arrays for one density estimate, and the passes that fill them.

    Attributes
    ----------
    result
        The density, flattened, and then the flag that a bad sample sets. So the flag costs no transfer of its own.
    """

    def __init__(
        self,
        device: Device,
        cloud: Walk | Samples,
        estimator: Estimator,
        particle_limit: BatchLimit,
        window_limit: BatchLimit,
        cell_size: float = 1,
    ) -> None:
        """Allocate everything, and upload the tables. The density will be divided by `cell_size`."""
        self.device = device
        self._actions = _actions(estimator)
        self._needs_plans = estimator.rule != "histogram"
        self._restores_mass = estimator.subtracts_images
        self._bin_capacity = _bin_capacity(estimator, cloud.count)
        self.tables = Tables(estimator.grid, estimator.pilot)
        self.tables.set_estimator(estimator, self._bin_capacity, cell_size)

        frames = cloud.frames
        particles = batch_size(particle_limit, cloud.count)
        bytes_per_frame = _frame_bytes(estimator, cloud.count, particles, position_dtype(cloud))
        longest_window = frames
        if isinstance(cloud, Walk):  # With many substeps, a launch must still end soon enough for Ctrl-C.
            longest_window = min(frames, math.ceil(_MAX_LAUNCH_MOVES / (particles * cloud.moves_per_frame.max())))
        window_frames = frames_that_fit(window_limit, longest_window, bytes_per_frame)
        self.walker = Walker(device, cloud, self.tables, particles, window_frames)
        self._sums = device.empty(window_frames * _sum_words(estimator, cloud.count), np.uint64)
        self._moments = device.empty((frames, MOMENT_WORDS))
        self._plans = device.empty((frames, _PLAN_WORDS))
        self._centres = None
        has_weights = isinstance(cloud, Samples) and cloud.weights is not None
        if estimator.unwraps or (has_weights and self._needs_plans):
            self._centres = device.empty((frames, 2))
        self._pilots: DeviceArray = None
        self._log_sums = None
        if estimator.pilot is not None:
            self._pilots = device.empty((frames, math.prod(estimator.pilot.shape)))
            self._log_sums = device.empty(frames, np.uint64)
        self.result = device.zeros(frames * math.prod(estimator.grid.shape) + 1)
        self.density = self.result[:-1].reshape(frames, *estimator.grid.shape)
        self.fault = self.result[-1:]

    @property
    def suits_a_graph(self) -> bool:
        """Whether the estimate is small enough that the cost of its launches matters, and it needs no progress bar."""
        transfer_bytes = self.result.nbytes + self.walker.tables.nbytes
        return self._moves() <= _MOVES_BETWEEN_WAITS and transfer_bytes <= _MAX_GRAPH_BYTES

    def run(self) -> None:
        """Queue every launch, and show the progress of a long estimate."""
        queued = 0
        with progress("Moving particles", self._moves()) as advance:
            for moves in self._queue_passes():
                queued += moves
                if queued >= _MOVES_BETWEEN_WAITS:
                    self.device.synchronize()
                    advance(queued)
                    queued = 0
            advance(queued)

    def queue(self) -> None:
        """Queue every launch, and do nothing else. The plans are made on the device, so the host needn't wait."""
        for _ in self._queue_passes():
            pass

    def _moves(self) -> int:
        cloud = self.walker.cloud
        return len(self._actions) * cloud.count * cloud.moves

    def _queue_passes(self) -> Iterator[int]:
        """Queue the launches, and yield the number of moves after each deposit."""
        if self._log_sums is not None:
            self._clear(self._log_sums, len(self._log_sums))
        if self.walker.batch_size == self.walker.cloud.count:
            yield from self._queue_single_batch()
        else:
            yield from self._queue_batches()
        if self._restores_mass:
            arguments = (self.walker.tables, self._moments, self._plans, self.density)
            with stage("Smooth"):
                self.device.launch(
                    kernel("particles.cu", "restore_mass"), len(self.density), _RESTORE_THREADS, *arguments
                )

    def _queue_single_batch(self) -> Iterator[int]:
        """A pass needs the one before it to have seen all the particles. Here one walk serves all passes."""
        walker, centres = self.walker, self._centres
        for window in walker.windows(self.fault, surveys=self._needs_plans and centres is None):
            if centres is not None:
                walker.add_to_centres(window, self._moments, centres)
            if self._needs_plans:
                walker.add_moments(window, self._moments, centres, self._plans)
            for action in self._actions:
                yield self._deposit(window, action)

    def _queue_batches(self) -> Iterator[int]:
        """Each pass walks the particles again. Their noise depends only on the seed, so the paths are the same."""
        walker, centres = self.walker, self._centres
        is_walk = isinstance(walker.cloud, Walk)
        if centres is not None and not is_walk:
            for window in walker.windows(self.fault):
                walker.add_to_centres(window, self._moments, centres)
        if self._needs_plans:
            for window in walker.windows(self.fault, surveys=centres is None):
                if centres is not None and is_walk:  # A walk's centres come from its first batch.
                    walker.add_to_centres(window, self._moments, centres)
                walker.add_moments(window, self._moments, centres, self._plans)
        for action in self._actions:
            for window in walker.windows(self.fault):
                yield self._deposit(window, action)

    def _deposit(self, window: Window, action: int) -> int:
        """Deposit a window's positions, add their part to the density or the pilot, and return their number."""
        device, walker = self.device, self.walker
        first, frames = window.frames.start, len(window.frames)
        on_pilot = action == BIN and self._pilots is not None
        target = self._pilots if on_pilot else self.density
        nodes = target.size // len(target)

        block_particles = _block_particles(window, device.multiprocessors)
        particles = (walker.tables, walker.positions, *doubles_or_floats(window.weights))
        arguments = (*particles, window.count, block_particles, first, action, on_pilot)
        arrays = (self._moments, self._plans, self._pilots, self._log_sums, self._sums)
        with stage("Bin"):
            if action != LOG_PILOT:
                self._clear(self._sums, frames * (nodes + self._bin_capacity))
            blocks = (math.ceil(window.count / block_particles), frames)
            device.launch(walker.typed_kernel("deposit"), blocks, _DEPOSIT_THREADS, *arguments, *arrays)
        if action != LOG_PILOT:
            inputs = (walker.tables, first, frames, action, on_pilot, window.start == 0, self._plans, self._sums)
            with stage("Smooth"):
                launch_threads(device, "particles.cu", "smooth", frames * nodes * _NODE_LANES, *inputs, target)
        return window.count * walker.moves_in(window)

    def _clear(self, words: DeviceArray, count: int) -> None:
        launch_threads(self.device, "particles.cu", "clear", count, words, count)


class EstimationGraph:
    """A walk's estimate as a CUDA graph, with its two transfers, to be repeated with other drifts."""

    def __init__(self, estimation: Estimation) -> None:
        """Record the graph. It takes over the estimation's arrays."""
        device = self._device = estimation.device
        tables = device.pinned(estimation.walker.tables.shape)
        tables[:] = estimation.tables.packed()
        self._drift = estimation.tables.table_within(tables, "drift")
        self._substeps = estimation.tables.table_within(tables, "substeps")
        density = self._density = device.pinned(estimation.density.shape)

        def work() -> None:
            device.upload(tables, out=estimation.walker.tables)
            estimation.queue()
            device.download(estimation.density, out=density, wait=False)

        self._replay = device.capture(work)

    def run(self, drift: np.ndarray, substeps: np.ndarray) -> np.ndarray:
        """Return the density for these tables of drifts and substeps."""
        self._substeps[...] = substeps
        self._drift[...] = drift
        self._replay()
        self._device.synchronize()
        return self._density.copy()


def count_launches(
    estimator: Estimator, count: int, frames: int, particle_limit: BatchLimit, window_limit: BatchLimit
) -> int:
    """Return the number of kernels that a solve in float64 launches, without running it."""
    particles = batch_size(particle_limit, count)
    bytes_per_frame = _frame_bytes(estimator, count, particles, np.dtype(np.float64))
    windows_per_batch = math.ceil(frames / frames_that_fit(window_limit, frames, bytes_per_frame))
    windows = math.ceil(count / particles) * windows_per_batch
    actions = _actions(estimator)
    plans = int(estimator.rule != "histogram")
    walks = 1
    if particles < count:  # Each pass walks the particles again.
        walks = plans + len(actions)

    launches = windows * (walks + plans) + int(estimator.subtracts_images)
    if estimator.unwraps:  # A `survey` for each window, and two launches for the centres in the first batch.
        launches += windows + 2 * windows_per_batch
    for action in actions:
        if action == LOG_PILOT:
            launches += 1 + windows  # One `clear` in all, and a `deposit` for each window.
        else:
            launches += 3 * windows  # A `clear`, a `deposit` and a `smooth` for each window.
    return launches


def _actions(estimator: Estimator) -> list[int]:
    """Return what each pass over the positions does with them."""
    if estimator.rule == "histogram":
        return [NEAREST]
    if estimator.pilot is None:
        return [BIN]
    return [BIN, LOG_PILOT, ADAPTIVE]


def _frame_bytes(estimator: Estimator, count: int, batch_size: int, dtype: np.dtype) -> int:
    """Return the memory that each frame of a window takes: a batch's positions, and the sums for `count` particles."""
    return batch_size * estimator.grid.ndim * dtype.itemsize + _WORD_BYTES * _sum_words(estimator, count)


def _sum_words(estimator: Estimator, count: int) -> int:
    nodes = math.prod(estimator.grid.shape)
    if estimator.pilot is not None:
        nodes = max(nodes, math.prod(estimator.pilot.shape))
    return nodes + _bin_capacity(estimator, count)


def _block_particles(window: Window, multiprocessors: int) -> int:
    """Return the number of particles for each block of `deposit`.

    Every block flushes its own copy of the sums, so the blocks are as few as will keep the multiprocessors busy.
    """
    share = window.count * len(window.frames) / (multiprocessors * _BLOCKS_PER_MULTIPROCESSOR)
    return min(_DEPOSIT_THREADS * math.ceil(share / _DEPOSIT_THREADS), _MAX_BLOCK_PARTICLES)


def _bin_capacity(estimator: Estimator, count: int) -> int:
    """Return the number of bins to reserve for each frame, before its kernel is known."""
    grid, bins_per_width = estimator.grid, estimator.bins_per_width
    if estimator.rule == "histogram" or not estimator.uses_bins:
        return 0
    if estimator.rule:
        # A rule's kernel is a known fraction of the standard deviation. In 2-D, twice the room allows for correlation.
        factor = rule_factor(estimator.rule, np.array(count), grid.ndim)
        needed = float(grid.ndim * (_BINNED_DEVIATIONS * bins_per_width / factor + 4) ** grid.ndim)
    else:
        spans = (grid.high - grid.low) / estimator.bandwidth
        if grid.boundary is None:
            spans += 2 * REACH
        needed = np.prod(spans * bins_per_width + 4)
    return int(min(needed, max_bins(grid.ndim, count)))
