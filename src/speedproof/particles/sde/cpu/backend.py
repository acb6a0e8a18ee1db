"""The host side of the CPU back end: it cuts a simulation into batches of particles and windows of steps."""

import math
import threading
from collections.abc import Iterator

import numpy as np

from speedproof.core.progress import progress
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.device import stage
from speedproof.particles.numerics.constants import MAX_PIECE_VALUES, TILE
from speedproof.particles.sde.cpu import kernels
from speedproof.particles.sde.cpu.codegen import compile_program
from speedproof.particles.sde.cpu.kernels import Batch, Plan, Window
from speedproof.particles.sde.cpu.records import merge_moments
from speedproof.particles.sde.step import build_programs
from speedproof.particles.sde.types import MOVING, PADDING, Outcome, PathWriter, Records, Sde, first_parameter_column
from speedproof.particles.types import PathPiece

_BATCH_TILES_PER_THREAD = 128
_WINDOW_SECONDS = 0.05  # Python gets control back this often, to show progress and to notice Ctrl-C.
_MAX_WINDOW_VALUES = 2**20  # Of the moments and the counts.
_MIN_THREADED_STEP_SECONDS = 4e-4  # Where each step needs the means, threads must meet after each.
# Rough costs for one particle, which only size the pieces of work.
_SECONDS_PER_INSTRUCTION = 4e-11
_SECONDS_PER_RANDOM_NUMBER = 7e-10


class CpuBackend:
    """Compiles an SDE's programs, and runs them on tiles of particles. See `dispatch.Backend`."""

    def run(self, sde: Sde, write_paths: PathWriter | None) -> Outcome:
        """Take every step, and make every record."""
        return _Run(sde, write_paths).finish()


class _Run:
    """One simulation. Without means the particles are independent, so only one batch is in memory at a time."""

    def __init__(self, sde: Sde, write_paths: PathWriter | None) -> None:
        self._sde = sde
        self._write_paths = write_paths
        self._counts_lock = threading.Lock()
        self._outcome = Outcome(
            np.empty((sde.count, sde.ndim)), np.empty(sde.count, np.int8), np.empty(sde.count), Records.zeros(sde)
        )

        programs = build_programs(sde)
        self._code = [compile_program(program) for program in (programs.step, programs.mean_terms, programs.observe)]
        normal_rows, uniform_rows = programs.step.inputs("normal"), programs.step.inputs("uniform")
        cells = [(*marginal.nodes[[0, -1]], len(marginal.nodes)) for marginal in sde.marginals.values()]
        self._plan = Plan(
            step=self._code[0].address,
            mean_terms=self._code[1].address,
            observe=self._code[2].address,
            scalars=programs.scalars,
            normal_rows=sum(1 << row for row in normal_rows),
            uniform_rows=sum(1 << row for row in uniform_rows),
            seed=np.uint64(sde.seed),
            dt=sde.dt,
            steps=sde.steps,
            record_every=sde.record_every,
            ndim=sde.ndim,
            column_count=first_parameter_column(sde.ndim) + len(sde.particle_parameters),
            average_count=len(sde.averages),
            cells=np.array(cells, float).reshape(-1, 3),
        )
        instructions = len(programs.step.instructions) + len(programs.mean_terms.instructions)
        instructions += len(programs.observe.instructions) // sde.record_every
        self._tile_seconds = TILE * (
            _SECONDS_PER_INSTRUCTION * instructions + _SECONDS_PER_RANDOM_NUMBER * len(normal_rows + uniform_rows)
        )

    def finish(self) -> Outcome:
        sde = self._sde
        batch_size = sde.count
        if not sde.means:
            batch_size = _BATCH_TILES_PER_THREAD * TILE * thread_count()
        with progress("Simulating", sde.count * (sde.steps + 1)) as advance, stage("Move and record"):
            for start in range(0, sde.count, batch_size):
                particles = slice(start, min(start + batch_size, sde.count))
                batch = self._load(particles)
                for frames in self._windows(len(batch.state)):
                    self._run_window(batch, particles, frames)
                    advance((particles.stop - start) * (frames.stop - max(frames.start, 0)))
                self._unload(batch, particles)
        return self._outcome

    def _load(self, particles: slice) -> Batch:
        """Return the starting state of some particles."""
        sde = self._sde
        count = particles.stop - particles.start
        columns = [*sde.x0[particles].T, MOVING, np.nan, *(values[particles] for values in sde.particle_parameters)]
        tiles = math.ceil(count / TILE)
        state = aligned_empty((tiles, len(columns), TILE), np.float64)
        padded = np.zeros(tiles * TILE)
        for column, values in enumerate(columns):
            padded[:count] = values
            state[:, column] = padded.reshape(tiles, TILE)
        state[-1, sde.ndim, count - (tiles - 1) * TILE :] = PADDING
        return Batch(particles.start // TILE, state, np.zeros(len(sde.means)), np.zeros((1 + len(sde.means), tiles)))

    def _unload(self, batch: Batch, particles: slice) -> None:
        outcome = self._outcome
        targets = [*outcome.positions[particles].T, outcome.status[particles], outcome.stop_times[particles]]
        for column in range(first_parameter_column(self._sde.ndim)):
            targets[column][:] = batch.state[:, column].ravel()[: particles.stop - particles.start]

    def _windows(self, tiles: int) -> Iterator[range]:
        """Yield runs of frames that take little time, and whose records take little memory."""
        sde = self._sde
        record_values = tiles * sde.moment_count + sde.node_count
        max_records = _MAX_WINDOW_VALUES // record_values
        if self._write_paths is not None:
            max_records = min(max_records, MAX_PIECE_VALUES // (tiles * TILE * sde.ndim))
        tiles_per_thread = math.ceil(tiles / thread_count())
        length = min(int(_WINDOW_SECONDS / (tiles_per_thread * self._tile_seconds)), max_records * sde.record_every)
        length = max(length, 1)

        if sde.means:
            yield range(-1, 0)  # It finds the first means.
        for start in range(0, sde.steps + 1, length):
            yield range(start, min(start + length, sde.steps + 1))

    def _run_window(self, batch: Batch, particles: slice, frames: range) -> None:
        sde, records = self._sde, self._outcome.records
        tiles = len(batch.state)
        due = slice(self._records_before(frames.start), self._records_before(frames.stop))
        due_count = due.stop - due.start
        paths = np.empty((0, 0, 0))
        if self._write_paths is not None:
            paths = np.empty((due_count, tiles * TILE, sde.ndim))
        moments = np.zeros((due_count, tiles, sde.moment_count))
        window = Window(due.start, moments, records.counts[due], paths)

        if not sde.means:
            self._advance_in_threads(batch, window, frames)
        elif tiles * self._tile_seconds < _MIN_THREADED_STEP_SECONDS or thread_count() == 1:
            kernels.advance_together(self._plan, batch, window, frames.start, frames.stop)
        else:
            for frame in frames:
                self._advance_in_threads(batch, window, range(frame, frame + 1))
                kernels.update_means(batch.mean_sums, batch.means)

        merge_moments(moments, records.moving[due], records.mean[due], records.products[due], records.sums[due])
        if self._write_paths is not None and due_count:
            self._write_paths(PathPiece(due.start, particles.start, paths[:, : particles.stop - particles.start]))

    def _records_before(self, frame: int) -> int:
        if frame > self._sde.steps:
            return self._sde.record_count
        return math.ceil(max(frame, 0) / self._sde.record_every)

    def _advance_in_threads(self, batch: Batch, window: Window, frames: range) -> None:
        first, stop = (self._records_before(frame) - window.first_record for frame in (frames.start, frames.stop))
        total_counts = window.counts[first:stop]
        window = Window(window.first_record + first, window.moments[first:stop], total_counts, window.paths[first:stop])

        def advance_range(start_tile: int, stop_tile: int) -> None:
            counts = np.zeros_like(total_counts)
            kernels.advance_tiles(
                self._plan, batch, window._replace(counts=counts), start_tile, stop_tile, frames.start, frames.stop
            )
            with self._counts_lock:
                np.add(total_counts, counts, out=total_counts)

        run_ranges(advance_range, len(batch.state), len(batch.state) * len(frames) * self._tile_seconds)
