"""One pass over the particles on the CPU: cutting it into windows of frames, and into shares for the threads."""

import math
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from speedproof.core.progress import progress
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.device import stage
from speedproof.particles.cpu.direct import UNIT
from speedproof.particles.cpu.geometry import PADDING, Geometry
from speedproof.particles.cpu.moments import merge_moments
from speedproof.particles.cpu.plans import bins_cover, plans_suit, set_kernels
from speedproof.particles.cpu.smooth import smooth
from speedproof.particles.cpu.walk import BLOCK, Shares, Targets, Walkers, visit, walk
from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import (
    ADD_STRAYS,
    BIN,
    DIRECT,
    LOG_PILOT,
    MAX_HELD_STRAYS,
    NEAREST,
    NOTHING,
    TILE,
)
from speedproof.particles.numerics.density import MOMENTS, kernel_covariances
from speedproof.particles.types import BadSampleError, Estimator, Samples

MAX_WINDOW_FRAMES = 256
"""A window is the frames that a block of particles goes through before the next block begins.

A substep counts as a frame, so that a stiff problem returns to Python as often as any other.
"""
_MAX_WINDOW_SUMS = 2**21
_MAX_SHARES = 256
_SPARE_SUMS = 8  # A cache line, so that two threads' rows of sums never share one.

# Rough costs, which decide how many threads are worth waking.
_SECONDS_PER_MOVE = 2e-9
_ONE_BY_ONE_SLOWDOWN = 10
_SECONDS_PER_SMOOTHED_NODE = 2e-8
_SECONDS_PER_CALL = 0.1  # Between calls of a kernel, progress shows and Ctrl-C works.


@dataclass(frozen=True, eq=False)
class Pilot:
    """An adaptive bandwidth's pilot estimate: for each frame, the flat sums of kernels of height 1."""

    geometry: Geometry
    sums: np.ndarray


class Particles:
    """`count` particles of a walk or of a caller's samples, which can be taken through frames in order."""

    def __init__(self, cloud: Walk | Samples, count: int, skipped: int = 0) -> None:
        """Take the cloud's first `count` particles. A walk may leave out `skipped`, a multiple of `TILE`."""
        self.cloud = cloud
        self.count = count
        self.moves_per_frame = np.ones(1, np.int64)
        if isinstance(cloud, Walk):
            ndim = cloud.grid.ndim
            self.moves_per_frame = cloud.moves_per_frame
            self._walkers = Walkers(
                seed=np.uint64(cloud.seed),
                cumulative=cloud.cumulative,
                guide=cloud.guide,
                drift=cloud.drift.reshape(len(cloud.drift), cloud.cumulative.size * ndim),
                noise=(float(cloud.noise[0]), float(cloud.noise[-1])),
                substeps=cloud.substeps,
                positions=aligned_empty((ndim, math.ceil(count / TILE) * TILE), cloud.drift.dtype),
                first_particle=cloud.first_particle + skipped,
            )

    def run(
        self,
        first_frame: int,
        plans: np.ndarray,
        geometry: Geometry,
        *,
        sums: np.ndarray | None = None,
        pilot: Pilot | None = None,
        recorded: np.ndarray | None = None,
        advance: Callable[[int], None] = lambda moves: None,
    ) -> np.ndarray:
        """Follow the plans from `first_frame` on, and return each frame's moments. `sums` has a row for each thread."""
        # Empty arrays stand for what is not needed, so that the kernels are compiled for one set of types.
        if sums is None:
            sums = np.empty((thread_count(), 0), np.int64)
        if pilot is None:
            pilot = Pilot(geometry, np.empty((1, 0)))
        if recorded is None:
            recorded = np.empty((0, 0, 0))
        idle_targets: queue.SimpleQueue[Targets] = queue.SimpleQueue()
        for row in sums:
            idle_targets.put(Targets(geometry.axes, pilot.geometry.axes, pilot.sums, row, recorded))

        # The shares don't depend on the number of threads, so neither does the rounding of the moments.
        per_share = BLOCK * math.ceil(self.count / (BLOCK * _MAX_SHARES))
        share_moments = np.zeros((math.ceil(self.count / per_share), len(plans)), MOMENTS)
        moves = int(self.moves_per_frame[first_frame:][: len(plans)].sum())
        seconds = self._estimate_seconds(plans, moves)
        shares_per_call = math.ceil(len(share_moments) * _SECONDS_PER_CALL / seconds)

        def run_shares(start: int, stop: int) -> None:
            targets = idle_targets.get()
            try:
                for share in range(start, stop, shares_per_call):
                    shares = Shares(share, min(share + shares_per_call, stop), per_share, self.count)
                    if isinstance(self.cloud, Walk):
                        walk(self._walkers, shares, first_frame, plans, share_moments, targets)
                    elif not visit(self.cloud.points, *weights_of(self.cloud), shares, plans, share_moments, targets):
                        raise BadSampleError
                    advance((min(shares.stop * per_share, self.count) - share * per_share) * moves)
            finally:
                idle_targets.put(targets)

        run_ranges(run_shares, len(share_moments), seconds)
        moments = np.zeros(len(plans), MOMENTS)
        merge_moments(share_moments, moments)
        return moments

    def windows(self, sizes: np.ndarray, max_size: int) -> Iterator[slice]:
        """Yield runs of frames whose `sizes` add up to at most `max_size`. A larger frame gets one to itself."""
        if sizes.sum() <= max_size and self.moves_per_frame.sum() <= MAX_WINDOW_FRAMES:  # The usual case.
            yield slice(0, len(sizes))
            return
        size_ends, move_ends = np.cumsum(sizes), np.cumsum(self.moves_per_frame[: len(sizes)])
        start = 0
        while start < len(sizes):
            by_size = size_ends.searchsorted(size_ends[start] - sizes[start] + max_size, "right")
            by_moves = move_ends.searchsorted(
                move_ends[start] - self.moves_per_frame[start] + MAX_WINDOW_FRAMES, "right"
            )
            stop = max(int(min(by_size, by_moves)), start + 1)
            yield slice(start, stop)
            start = stop

    def _estimate_seconds(self, plans: np.ndarray, moves: int) -> float:
        if plans["action"].max() > BIN:
            moves += len(plans) * _ONE_BY_ONE_SLOWDOWN
        return self.count * moves * _SECONDS_PER_MOVE


def weights_of(samples: Samples) -> tuple[np.ndarray | None, float]:
    """Return the samples' weights and their scale, as the kernels take them."""
    if samples.weights is None:
        return None, 1.0
    return samples.weights.values, samples.weights.scale


def survey(cloud: Walk | Samples, count: int, blanks: np.ndarray) -> np.ndarray:
    """Return the moments of the cloud's first `count` particles at each frame. The plans are those of `blank_plans`."""
    particles = Particles(cloud, count)
    geometry = Geometry(cloud.grid.axes, cloud.grid.boundary)
    windows = particles.windows(np.zeros(cloud.frames), 0)
    return np.concatenate([particles.run(window.start, blanks[window], geometry) for window in windows])


def sweep(
    particles: Particles, plans: np.ndarray, estimator: Estimator, out: np.ndarray, pilot: Pilot | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Follow the plans through every frame, and put each frame's sum of kernels, or its counts, into `out`.

    The plans get their true kernels. Returns the moments, and whether each frame's plan suited its particles. A frame
    that it didn't suit is left as it was in `out`.
    """
    geometry = Geometry(estimator.grid.axes, estimator.grid.boundary)
    sizes = _sums_per_frame(plans, *estimator.grid.plane_shape)
    windows = list(particles.windows(sizes, _MAX_WINDOW_SUMS))
    threads = min(thread_count(), math.ceil(particles.count / BLOCK))
    sums = np.zeros((threads, max(sizes[window].sum() for window in windows) + _SPARE_SUMS), np.int64)
    moments = np.empty(len(plans), MOMENTS)
    suited = np.empty(len(plans), bool)

    with progress("Moving particles", particles.count * int(particles.moves_per_frame[: len(plans)].sum())) as advance:
        for window in windows:
            window_plans = plans[window]
            window_plans["offset"] = np.cumsum(sizes[window]) - sizes[window]
            with stage("Move and bin"):
                seen = particles.run(window.start, window_plans, geometry, sums=sums, pilot=pilot, advance=advance)
            moments[window] = seen
            if estimator.uses_spread:
                set_kernels(window_plans, kernel_covariances(seen, estimator))
            suited[window] = plans_suit(window_plans, seen, estimator)
            if plans["strays"][0] and plans["action"][0] == BIN and suited[0]:  # Only samples have strays.
                suited[0] = _add_strays(sums, plans, seen, estimator, out)

            # Each frame's sums are cleared as they are read, here or by smoothing, ready for the next window.
            for frame in window.start + np.flatnonzero((window_plans["action"] > BIN) | ~suited[window]):
                frame_sums = sums[:, plans["offset"][frame] :][:, : sizes[frame]]
                _read_unbinned_sums(frame_sums, plans[frame], moments["count"][frame], out[frame])
                frame_sums[:] = 0
            with stage("Smooth"):
                _smooth_frames(window_plans, seen, sums, geometry, out[window])
    return moments, suited


def _sums_per_frame(plans: np.ndarray, rows: int, columns: int) -> np.ndarray:
    actions = plans["action"]
    nodes = rows * (columns + PADDING)
    for_strays = np.array([0, nodes, 1 + 2 * MAX_HELD_STRAYS])[plans["strays"]]
    sizes = np.where(actions == BIN, plans["bins0"] * plans["bins1"] + for_strays, nodes)
    sizes[actions == LOG_PILOT] = 1
    sizes[actions == NOTHING] = 0
    return sizes


def _add_strays(
    sums: np.ndarray, plans: np.ndarray, moments: np.ndarray, estimator: Estimator, out: np.ndarray
) -> bool:
    """Put the kernels of a single frame's strays into `out`. Return False if there were too many to hold."""
    plan = plans[0]
    if not plan["weight_unit"] and bins_cover(plans, moments, estimator)[0]:
        return True
    after_bins = sums[:, plan["bins0"] * plan["bins1"] :]
    if plan["strays"] == ADD_STRAYS:
        _, rows, columns = out.shape
        out[0] = after_bins[:, : rows * (columns + PADDING)].sum(axis=0).reshape(rows, -1)[:, :columns] / UNIT
        return True

    if after_bins[:, 0].sum() > MAX_HELD_STRAYS:
        return False
    grid = estimator.grid
    held = np.concatenate([thread[1 : 1 + 2 * thread[0]] for thread in after_bins]).view(float).reshape(-1, 2)
    direct_plans = plans.copy()
    direct_plans["action"] = DIRECT
    # The kernel is now known, and a numeric bandwidth keeps the pass from choosing another one.
    strays = Samples(grid, np.ascontiguousarray(held[:, -grid.ndim :]))
    sweep(Particles(strays, strays.count), direct_plans, Estimator(grid, np.ones(grid.ndim)), out)
    return True


def _read_unbinned_sums(sums: np.ndarray, plan: np.void, count: float, out: np.ndarray) -> None:
    """Add up the threads' sums of a frame that is not to be smoothed, into `out` or into its plan."""
    action = plan["action"]
    if action == LOG_PILOT:
        plan["typical_pilot"] = math.exp(sums.sum() / UNIT / count)
    elif action > BIN:
        rows, columns = out.shape
        out[:] = sums.sum(axis=0).reshape(rows, -1)[:, :columns]
        if action != NEAREST:
            out /= UNIT
        elif plan["weight_unit"]:
            out /= plan["weight_unit"]
    else:
        plan["action"] = NOTHING  # The bins didn't suit, so smoothing must skip them.


def _smooth_frames(
    plans: np.ndarray, moments: np.ndarray, sums: np.ndarray, geometry: Geometry, out: np.ndarray
) -> None:
    def smooth_range(start: int, stop: int) -> None:
        smooth(plans[start:stop], moments[start:stop], sums, geometry.axes, out[start:stop])

    run_ranges(smooth_range, len(plans), _SECONDS_PER_SMOOTHED_NODE * out.size)
