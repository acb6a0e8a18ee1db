"""The host side of the GPU back end: it cuts a simulation into batches of particles and windows of frames."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from speedproof.core import counters
from speedproof.core.progress import progress
from speedproof.device import Device, stage
from speedproof.device.batch_limit import BatchLimit
from speedproof.errors import DeviceMemoryError
from speedproof.particles.numerics.constants import MAX_PIECE_VALUES, TILE
from speedproof.particles.sde.cuda.batch import GRAPH_FRAMES, Batch
from speedproof.particles.sde.cuda.codegen import Model
from speedproof.particles.sde.step import build_programs
from speedproof.particles.sde.types import MOVING, Outcome, PathWriter, Records, Sde
from speedproof.particles.types import PathPiece

# A batch's size decides the order in which moments are added, so it must not depend on the card.
_BATCH_PARTICLES = 2**22
_BATCH_PATH_VALUES = MAX_PIECE_VALUES // 4  # Of one record, so that a piece of the paths has room for several.
_MAX_WINDOW_VALUES = 2**24  # Of the tiles' moments and the counts.
_WINDOW_SECONDS = 0.05  # Python gets control back this often, to show progress and to notice Ctrl-C.

# Rough costs on a large card, which only size the windows.
_SECONDS_PER_TILE_INSTRUCTION = 5e-9  # On one multiprocessor.
_INSTRUCTIONS_PER_RANDOM_NUMBER = 20
_INSTRUCTIONS_PER_MOMENT = 4
_TILES_TO_FILL_A_MULTIPROCESSOR = 4  # Fewer take about as long.
_LAUNCH_SECONDS = 4e-6


class CudaBackend:
    """Compiles a kernel for an SDE, and runs it on a GPU or its emulator. See `dispatch.Backend`."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def run(self, sde: Sde, write_paths: PathWriter | None) -> Outcome:
        """Take every step, and make every record."""
        return _Run(self._device, sde, write_paths).finish()


class _Run:
    """One simulation. Without means the particles are independent, so only one batch is on the device at a time."""

    def __init__(self, device: Device, sde: Sde, write_paths: PathWriter | None) -> None:
        self._device = device
        self._sde = sde
        self._write_paths = write_paths
        programs = build_programs(sde)
        self._model = Model.of(sde, programs)
        self._scalars = programs.scalars

        batch_size = _BATCH_PARTICLES
        if write_paths is not None:
            batch_size = min(batch_size, _BATCH_PATH_VALUES // (sde.ndim * TILE) * TILE)
        self._particle_limit = BatchLimit(batch_size, multiple=TILE)
        self._record_limit = BatchLimit(sde.record_count)

        self._positions = np.empty((sde.count, sde.ndim))
        self._status = np.empty(sde.count, np.int8)
        # A view of a single value, until a particle stops. Filling the array can take as long as many steps.
        self._stop_times = np.broadcast_to(np.nan, sde.count)
        self._records = Records.zeros(sde)

    def finish(self) -> Outcome:
        sde = self._sde
        with progress("Simulating", sde.count * (sde.steps + 1)) as advance, stage("Move and record"):
            start = 0
            while start < sde.count:
                start = self._run_batch(start, advance)
        return Outcome(self._positions, self._status, self._stop_times, self._records)

    def _run_batch(self, start: int, advance: Callable[[int], None]) -> int:
        """Take a batch through all frames, and return the number of the next particle."""
        batch = self._open_batch(start)
        for frames in self._windows(batch):
            batch.advance(frames)
            due = range(self._records_before(frames.start), self._records_before(frames.stop))
            if due:
                _add_summary(batch.download_summary(due), self._records, slice(due.start, due.stop))
                if self._write_paths is not None:
                    self._write_paths(PathPiece(due.start, start, batch.download_paths(due)))
            else:
                self._device.synchronize()
            advance(batch.count * len(frames))

        status = self._status[batch.particles]
        batch.download_ends(self._positions[batch.particles], status)
        if (status != MOVING).any():
            if not self._stop_times.flags.writeable:
                self._stop_times = self._stop_times.copy()
            batch.download_stop_times(self._stop_times[batch.particles])
        return batch.particles.stop

    def _open_batch(self, start: int) -> Batch:
        """Return the next batch. Where memory runs out, try one with fewer particles and room for fewer records."""
        sde = self._sde
        smallest = TILE
        if sde.means:
            smallest = sde.count
        while True:
            count = self._particle_limit.take(sde.count - start, smallest=smallest)
            try:
                return Batch(
                    self._device,
                    sde,
                    self._model,
                    self._scalars,
                    slice(start, start + count),
                    capacity=self._record_limit.take(self._max_records(count)),
                    keeps_paths=self._write_paths is not None,
                )
            except DeviceMemoryError:
                has_shrunk = [self._particle_limit.shrink(), self._record_limit.shrink()]
                if not any(has_shrunk):
                    raise
                counters.add(self._device.backend, retries=1)

    def _max_records(self, count: int) -> int:
        """Return how many records of `count` particles one window may hold."""
        sde = self._sde
        records = _MAX_WINDOW_VALUES // ((math.ceil(count / TILE) + 1) * sde.moment_count + 2 * sde.node_count)
        if self._write_paths is not None:
            records = min(records, MAX_PIECE_VALUES // (count * sde.ndim))
        return max(records, 1)

    def _windows(self, batch: Batch) -> Iterator[range]:
        """Yield runs of frames that take little time, and whose records the batch has room for."""
        sde = self._sde
        length = max(int(_WINDOW_SECONDS / self._frame_seconds(batch.tiles)), 1)
        if sde.means and length > GRAPH_FRAMES:
            length -= length % GRAPH_FRAMES
        start = 0
        while start <= sde.steps:
            stop = min(start + length, sde.steps + 1)
            first_without_room = (self._records_before(start) // batch.capacity + 1) * batch.capacity
            if first_without_room < sde.record_count:
                stop = min(stop, first_without_room * sde.record_every, sde.steps)
            yield range(start, stop)
            start = stop

    def _frame_seconds(self, tiles: int) -> float:
        sde, model = self._sde, self._model
        record = len(model.observe.instructions) + _INSTRUCTIONS_PER_MOMENT * sde.moment_count
        instructions = len(model.step.instructions) + len(model.mean_terms.instructions) + record / sde.record_every
        instructions += _INSTRUCTIONS_PER_RANDOM_NUMBER * model.noise_count
        tiles_in_turn = max(tiles / self._device.multiprocessors, _TILES_TO_FILL_A_MULTIPROCESSOR)
        seconds = tiles_in_turn * instructions * _SECONDS_PER_TILE_INSTRUCTION
        if sde.means:
            seconds += _LAUNCH_SECONDS
        return seconds

    def _records_before(self, frame: int) -> int:
        if frame > self._sde.steps:
            return self._sde.record_count
        return math.ceil(frame / self._sde.record_every)


def _add_summary(summary: np.ndarray, records: Records, due: slice) -> None:
    """Add a batch's records to those of the earlier batches, by the pairwise update of Chan, Golub and LeVeque."""
    ndim = records.mean.shape[1]
    axes, others = np.tril_indices(ndim)
    ends = np.cumsum([1, ndim, len(axes), records.sums.shape[1]])
    moving, mean, products, sums, counts = np.split(summary, ends, axis=1)

    earlier = records.moving[due, None]
    fraction = moving / np.maximum(earlier + moving, 1)
    gap = mean - records.mean[due]
    records.products[due, axes, others] += products + gap[:, axes] * gap[:, others] * (earlier * fraction)
    records.products[due, others, axes] = records.products[due, axes, others]
    records.mean[due] += gap * fraction
    records.moving[due] += moving[:, 0]
    with np.errstate(over="ignore", invalid="ignore"):  # An average may be infinite.
        records.sums[due] += sums
    records.counts[due] += counts.astype(np.int64)
