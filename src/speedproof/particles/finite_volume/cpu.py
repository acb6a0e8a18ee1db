"""The tuned back end of the grid method: which kind of step takes the density to each frame, and on which threads."""

import functools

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
    shape = problem.grid.shape
    layout = lay_out(domain)
    work = _new_workspace(problem, layout, len(domain.exit_names))
    work.stages[0, layout.node_slots] = start.ravel()
    explicit.open_frame(layout, work, 0)
    explicit.close_frame(layout, work, 0)

    fewest, most = _FRAME_STAGES_RANGE
    max_frame_stages = float(min(max(_STAGES_PER_NODE_OF_AN_AXIS * max(shape), fewest), most))
    stage_seconds = _SECONDS_PER_EDGE * layout.inverse_widths.size
    implicit_stepper = None  # It is costly to set up, and most problems never need it.

    def take_frame(frame: int) -> None:
        nonlocal implicit_stepper
        explicit.open_frame(layout, work, frame)
        until = _explicit_part(work, frame, max_frame_stages)
        _take_explicit_steps(layout, work, frame, until, stage_seconds)
        if until < 1:
            if implicit_stepper is None:
                implicit_stepper = ImplicitStepper(layout, work, shape, domain.periodic)
            implicit_stepper.finish_frame(frame, until)
        explicit.close_frame(layout, work, frame)

    frame = 1
    with progress("Solving", problem.frames - 1) as advance:
        while frame < problem.frames:
            reached = frame
            if len(layout.volumes) <= _MAX_SERIAL_SLOTS:
                reached = explicit.take_frames(layout, work, frame, max_frame_stages, _SECONDS_PER_CALL / stage_seconds)
            if reached == frame:
                take_frame(frame)
                reached += 1
            advance(reached - frame)
            frame = reached
    is_smeared = implicit_stepper is not None and implicit_stepper.has_smeared
    return Flow(work.density.reshape(-1, *shape), work.escaped, is_smeared)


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


def _take_explicit_steps(layout: Layout, work: Workspace, frame: int, until: float, stage_seconds: float) -> None:
    """Step to the time `until` after the frame before `frame`, and share each stage between the threads."""
    time = 0.0
    while time < until:
        step = explicit.next_step(work, frame, time, until)
        for part in range(step.stages + 1):
            run_ranges(functools.partial(explicit.take_part, layout, work, step, part), layout.rows, stage_seconds)
            explicit.copy_ghosts(layout, work, step, part)
        time = step.end
