"""The tuned back end of the grid method: which kind of step takes the density to each frame, and on which threads."""

import functools
from collections.abc import Iterator

import numpy as np

from speedproof.core.progress import progress
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges
from speedproof.particles.finite_volume import explicit
from speedproof.particles.finite_volume.explicit import Workspace
from speedproof.particles.finite_volume.implicit import ImplicitStepper
from speedproof.particles.finite_volume.layout import Layout, lay_out
from speedproof.particles.finite_volume.types import Domain, Flow
from speedproof.particles.types import Problem

_MIN_DIFFUSION = 1e-60  # In place of none, so that the Péclet numbers are finite.
_SECONDS_PER_EDGE = 1e-9  # In one stage.
_SECONDS_PER_CALL = 0.1  # A kernel returns to Python about this often, for Ctrl-C and the progress bar.
_MAX_SERIAL_SLOTS = 2**15  # Up to this size, whole frames run in one kernel.
# A frame that needs more stages than this is left to implicit steps. They smear out a density that travels with
# little noise, so the limit lets it cross the grid several times.
_STAGES_PER_NODE_OF_AN_AXIS = 30
_FRAME_STAGES_RANGE = (2_000, 30_000)


def evolve(problem: Problem, domain: Domain, start: np.ndarray) -> Flow:
    """Return the flow from the density `start`, which has a mass of 1."""
    march = _March(problem, domain, start)
    shown = 0
    # The bar counts percent of the time, since there may be just one long frame.
    with progress("Solving", 100) as advance:
        for time in march.run():
            percent = int(100 * time / (problem.frames - 1))
            advance(percent - shown)
            shown = percent
    return march.flow()


class _March:
    """One solve, from its first frame to its last."""

    def __init__(self, problem: Problem, domain: Domain, start: np.ndarray) -> None:
        self._shape = problem.grid.shape
        self._periodic = domain.periodic
        self._layout = lay_out(domain)
        self._work = _new_workspace(problem, self._layout, len(domain.exit_names))
        self._work.stages[0, self._layout.node_slots] = start.ravel()
        fewest, most = _FRAME_STAGES_RANGE
        self._max_frame_stages = float(min(max(_STAGES_PER_NODE_OF_AN_AXIS * max(self._shape), fewest), most))
        self._stage_seconds = _SECONDS_PER_EDGE * self._layout.inverse_widths.size
        self._implicit: ImplicitStepper | None = None  # It is costly to set up, and most problems never need it.

    def run(self) -> Iterator[float]:
        """Compute all frames, and yield the time that was reached every so often."""
        layout, work = self._layout, self._work
        explicit.open_frame(layout, work, 0)
        explicit.close_frame(layout, work, 0)
        frame = 1
        while frame < len(work.density):
            reached = frame
            if len(layout.volumes) <= _MAX_SERIAL_SLOTS:
                max_stages = _SECONDS_PER_CALL / self._stage_seconds
                reached = explicit.take_frames(layout, work, frame, self._max_frame_stages, max_stages)
            if reached == frame:
                yield from (frame - 1 + time for time in self._take_frame(frame))
                reached += 1
            frame = reached
            yield frame - 1

    def flow(self) -> Flow:
        """Return the result, once `run` has ended."""
        is_smeared = self._implicit is not None and self._implicit.has_smeared
        return Flow(self._work.density.reshape(-1, *self._shape), self._work.escaped, is_smeared)

    def _take_frame(self, frame: int) -> Iterator[float]:
        """Compute one frame, and yield the end of each step. The threads share each stage of an explicit step."""
        layout, work = self._layout, self._work
        explicit.open_frame(layout, work, frame)
        until = _explicit_part(work, frame, self._max_frame_stages)
        time = 0.0
        while time < until:
            step = explicit.next_step(work, frame, time, until)
            for part in range(step.stages + 1):
                take_rows = functools.partial(explicit.take_part, layout, work, step, part)
                run_ranges(take_rows, layout.rows, self._stage_seconds)
                explicit.copy_ghosts(layout, work, step, part)
            time = step.end
            yield time
        if until < 1:
            if self._implicit is None:
                self._implicit = ImplicitStepper(layout, work, self._shape, self._periodic)
            yield from self._implicit.finish_frame(frame, until)
        explicit.close_frame(layout, work, frame)


def _new_workspace(problem: Problem, layout: Layout, exit_count: int) -> Workspace:
    U = problem.U
    if U.strides[0] == 0 or ((U[0] == U[-1]).all() and (U[1:] == U[0]).all()):
        U = U[:1]
    # Numba would compile the kernels again for an array that is read-only or strided.
    if not U.flags.carray or U.dtype != np.float64:
        U = np.array(U, np.float64, order="C")
    U = U.reshape(len(U), -1)
    spacing = problem.grid.spacing
    axes, slot_count = layout.inverse_widths.shape
    # One block holds the arrays that the kernels read in vectors, so that they all start on a cache line.
    block = aligned_empty((8 * axes + 3, slot_count), np.float64)
    block.fill(0)
    return Workspace(
        U,
        mobilities=problem.coefCT * problem.dt / spacing**2,
        diffusions=np.maximum(problem.sigma**2 / 2 * problem.dt / spacing**2, _MIN_DIFFUSION),
        velocities=block[: 2 * axes].reshape(2, axes, -1),
        limits=np.zeros((2, 2)),
        rates=block[2 * axes : -3].reshape(2, axes, 3, -1),
        stages=block[-3:],
        density=np.empty((problem.frames, U.shape[1])),
        escaped=np.zeros((problem.frames, exit_count)),
        mass=np.ones(1),
        cell_volume=float(spacing.prod()),
    )


def _explicit_part(work: Workspace, frame: int, max_stages: float) -> float:
    """Return the fraction of the way to `frame` that explicit steps should cover."""
    if explicit.count_stages(work, frame, 1.0) <= max_stages:
        return 1.0
    if frame > 1:
        return 0.0
    # The density changes fastest at the start, where implicit steps would be short too.
    until = 0.5
    while explicit.count_stages(work, frame, until) > max_stages:
        until /= 2
    return until
