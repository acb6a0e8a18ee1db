"""The GPU back end: one upload of the tables, the kernels of `particles.cu`, and one download."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speedproof.device import Device
from speedproof.device.base import DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.particles.cuda.estimation import Estimation, EstimationGraph
from speedproof.particles.cuda.launches import download_checked
from speedproof.particles.cuda.points import DevicePoints
from speedproof.particles.cuda.tables import Tables
from speedproof.particles.cuda.walker import MOMENT_WORDS, Walker, batch_size, frames_that_fit, position_dtype, walk_for
from speedproof.particles.numerics import cells
from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import MAX_PIECE_VALUES
from speedproof.particles.numerics.density import MOMENTS, spread_of
from speedproof.particles.types import Cloud, Estimator, PathPiece, Problem, Samples, Spread


@dataclass(eq=False)
class _LastSolve:
    """What a solve leaves on the device, since a game's next iteration makes the same launches."""

    problem: Problem
    estimator: Estimator
    estimation: Estimation
    graph: EstimationGraph | None = None


class CudaBackend:
    """The CUDA kernels, on a GPU or its emulator. See `dispatch.Backend`."""

    def __init__(self, device: Device, dtype: type, particle_limit: BatchLimit, window_limit: BatchLimit) -> None:
        """Walk with positions of `dtype`. The limits are on a batch's particles, and on a window's bytes."""
        self.device = device
        self._dtype = dtype
        self._particle_limit = particle_limit
        self._window_limit = window_limit
        self._last_solve: _LastSolve | None = None

    def estimate(self, cloud: Cloud, estimator: Estimator) -> np.ndarray | DeviceArray:
        """Return the density, (frames, *nodes). It stays on the device if the samples or U came from there."""
        if isinstance(cloud, Problem):
            return self._solve(cloud, estimator)
        estimation = Estimation(self.device, cloud, estimator, self._particle_limit, self._window_limit)
        estimation.run()
        if self.device.owns(cloud.points):
            download_checked(self.device, estimation.fault)
            return estimation.density
        return download_checked(self.device, estimation.result).reshape(estimation.density.shape)

    def paths(self, cloud: Cloud) -> Iterator[PathPiece]:
        """Yield every position at every frame, in pieces."""
        self._last_solve = None  # Free the last solve's arrays, to make room for the paths.
        if isinstance(cloud, Samples):
            return self._record_paths(cloud)
        return cells.paths_in_units(self._record_paths(walk_for(self.device, cloud, self._dtype)), cloud.grid)

    def spread(self, samples: Samples) -> Spread:
        """Return what a rule needs to know of the samples."""
        walker = Walker(self.device, samples, Tables(samples.grid), batch_size(self._particle_limit, samples.count))
        result = self.device.zeros(MOMENT_WORDS + 3)
        sums, centres, fault = result[:MOMENT_WORDS], result[MOMENT_WORDS:-1], result[-1:]
        windows = walker.windows(fault)
        for window in walker.windows(fault):
            walker.add_to_centres(window, sums, centres)
            if window.count == samples.count:  # A single batch is still there for the second pass.
                windows = iter([window])
        for window in windows:
            walker.add_moments(window, sums, centres)

        count, squared_weights, sum0, sum1, square0, _, square1, centre0, centre1 = download_checked(
            self.device, result
        )
        moments = np.zeros(1, MOMENTS)
        if count:
            moments["count"], moments["squared_weights"] = count, squared_weights
            moments["mean0"], moments["square0"] = centre0 + sum0 / count, square0 - sum0**2 / count
            moments["mean1"], moments["square1"] = centre1 + sum1 / count, square1 - sum1**2 / count
        return spread_of(moments, samples.grid.ndim)

    def interpolate(self, samples: Samples, values: np.ndarray) -> np.ndarray:
        """Interpolate `values` at each sample."""
        device = self.device
        size = self._particle_limit.take(samples.count)
        table = device.upload(values)
        out = np.empty(samples.count)
        for start in range(0, samples.count, size):
            batch = Samples(samples.grid, device.upload(samples.points[start : start + size]))
            device.download(DevicePoints(device).interpolate(batch, table), out=out[start : start + size])
        return out

    def _solve(self, problem: Problem, estimator: Estimator) -> np.ndarray | DeviceArray:
        # Nothing is kept while a solve runs, so one that is tried again for lack of memory starts afresh.
        last, self._last_solve = self._last_solve, None
        if last is not None and estimator is last.estimator and problem.differs_only_in_potential(last.problem):
            if last.graph is None:  # A single solve would not repay the recording.
                last.graph = EstimationGraph(last.estimation)
            density = last.graph.run(cells.drift_table(problem.on_host(), self._dtype), cells.substep_table(problem))
            self._last_solve = last
            return density
        del last  # Free its arrays before the new ones are allocated.

        walk = walk_for(self.device, problem, self._dtype)
        limits = (self._particle_limit, self._window_limit)
        cell_size = estimator.grid.spacing.prod()
        estimation = Estimation(self.device, walk, cells.estimator_in_cells(estimator), *limits, cell_size)
        estimation.run()
        if self.device.owns(problem.U):
            # Once the call returns, U's library may reuse its memory on another stream. The wait also shows a failure
            # while `auto` can still fall back.
            self.device.synchronize()
            return estimation.density
        density = self.device.download(estimation.density)
        if estimation.suits_a_graph:
            self._last_solve = _LastSolve(problem, estimator, estimation)
        return density

    def _record_paths(self, cloud: Walk | Samples) -> Iterator[PathPiece]:
        device = self.device
        ndim = cloud.grid.ndim
        # The cap on the particles leaves a piece room for several frames.
        particles = batch_size(self._particle_limit, min(cloud.count, MAX_PIECE_VALUES // 8))
        frames = min(cloud.frames, max(MAX_PIECE_VALUES // (particles * ndim), 1))
        frames = frames_that_fit(self._window_limit, frames, particles * ndim * position_dtype(cloud).itemsize)
        walker = Walker(device, cloud, Tables(cloud.grid), particles, frames)
        fault = device.zeros(1)
        for window in walker.windows(fault):
            if isinstance(cloud, Samples):
                download_checked(device, fault)
            positions = device.download(walker.positions[: len(window.frames) * window.count * ndim])
            positions = positions.astype(np.float64, copy=False).reshape(-1, window.count, ndim)
            yield PathPiece(window.frames.start, window.start, positions)
