"""Explicit steps from one frame to the next. Lengths are in spacings, and times in frames.

There are two kinds of step, both of second order, and neither splits the axes:

- A short step is the strong-stability-preserving Runge-Kutta method of three stages. It averages Euler steps that
  can't empty a cell, so the density stays non-negative.
- Where the noise dominates, a long step is the Runge-Kutta-Legendre method of Meyer, Balsara and Aslam. Its s stages
  go as far as s²/4 Euler steps. Steps grow only as the density gets smooth, so their error stays near that of the grid.

The steps' lengths are continuous functions of U, and a frame's last step takes what is left. So a small change in U
makes a small change in the result, which a game's iteration needs.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel
from speedproof.cpu.pointers import Pointer, advance, data_pointer
from speedproof.cpu.simd import DOUBLE_LANES
from speedproof.particles.finite_volume import fluxes
from speedproof.particles.finite_volume.layout import Layout

_SAFETY = 0.9  # The fraction of the longest stable step that is taken.
_SHORT_STAGES = 3
_SHORT_STEP = 2 * _SAFETY  # In Euler steps.
_MIN_LONG_STEP = 4.0  # In Euler steps. Below this, short steps cost about the same.


class Workspace(NamedTuple):
    """A solve's problem, and the arrays that its steps change."""

    U: np.ndarray
    """(frames, nodes), or (1, nodes) if it is constant in time."""
    mobilities: np.ndarray
    """(axes,): the velocity along an edge on which U falls by 1."""
    diffusions: np.ndarray
    """(axes,), above 0."""
    velocities: np.ndarray
    """(2, axes, slots): at the latest even frame and the latest odd one."""
    limits: np.ndarray
    """(2, 2): at those frames, the fastest outflow, and 1 over the longest step that the drift allows."""
    rates: np.ndarray
    """(2, axes, 3, slots): those in use. A long step in a changing U has a second set, for its end."""
    stages: np.ndarray
    """(3, slots): the density, and room for two stages."""
    density: np.ndarray
    """(frames, nodes): the result."""
    escaped: np.ndarray
    """(frames, exits): the result."""
    mass: np.ndarray
    """(1,): what had not escaped at the latest frame."""
    cell_volume: float
    """The product of the spacings."""


class Step(NamedTuple):
    """A step towards `frame`. Its times count from the frame before."""

    frame: int
    start: float
    end: float
    stages: int
    is_long: bool


@helper
def _row(array: np.ndarray, index: int) -> Pointer:
    return advance(data_pointer(array), index * (array.size // len(array)))


@helper
def _aligned(array: np.ndarray) -> Pointer:
    """Return the first place in `array` at which a vector doesn't straddle two cache lines."""
    return advance(data_pointer(array), -np.int64(array.ctypes.data) // array.itemsize % DOUBLE_LANES)


@helper
def _slots(layout: Layout, start: int, stop: int) -> tuple[int, int]:
    return layout.first + layout.pitch * start, layout.first + layout.pitch * stop


@kernel
def set_rates(layout: Layout, work: Workspace, which: int, frame: int, time: float, start: int, stop: int) -> None:
    """Compute `work.rates[which]` for a range of rows, at `time` after the frame before `frame`."""
    slot_count = len(layout.volumes)
    for axis in range(len(layout.strides)):
        before = advance(_row(work.velocities, (frame + 1) % 2), axis * slot_count)
        after = advance(_row(work.velocities, frame % 2), axis * slot_count)
        fluxes.set_axis_rates(
            advance(_row(work.rates, which), 3 * axis * slot_count),
            (before, after),
            time,
            work.diffusions[axis],
            _row(layout.gates, axis),
            _row(layout.inverse_widths, axis),
            layout.strides[axis],
            slot_count,
            _slots(layout, start, stop),
        )


@kernel
def open_frame(layout: Layout, work: Workspace, frame: int) -> None:
    """Compute the velocities and the limits at `frame`. A constant U keeps those of frame 0, and its rates too."""
    if frame >= len(work.U):
        work.limits[1, 0], work.limits[1, 1] = work.limits[0, 0], work.limits[0, 1]
        return
    axes = len(layout.strides)
    slot_count = len(layout.volumes)
    U = _row(work.U, frame)
    drift_limit = 0.0
    for axis in range(axes):
        nodes = _row(layout.edge_nodes, axis)
        velocities = advance(_row(work.velocities, frame % 2), axis * slot_count)
        mobility = work.mobilities[axis]
        speed = 0.0
        for slot in range(slot_count):
            velocity = mobility * (U[nodes[slot]] - U[nodes[slot_count + slot]])
            velocities[slot] = velocity
            speed = max(speed, abs(velocity))
        # A long step is accurate if the drift covers at most a cell, and stable if the noise covers more than that.
        drift_limit += max(speed, speed**2 / work.diffusions[axis])

    set_rates(layout, work, np.int64(0), frame + 1, 0.0, np.int64(0), layout.rows)
    work.limits[frame % 2, 1] = drift_limit
    work.limits[frame % 2, 0] = fluxes.fastest_outflow(
        data_pointer(work.rates),
        data_pointer(layout.inverse_widths),
        data_pointer(layout.strides),
        axes,
        slot_count,
        _slots(layout, 0, layout.rows),
    )


@kernel
def next_step(work: Workspace, frame: int, start: float, until: float) -> Step:
    """Return the step towards `frame` that begins at `start`, and ends at `until` or before."""
    outflow = max(work.limits[0, 0], work.limits[1, 0])
    drift_limit = max(work.limits[0, 1], work.limits[1, 1])
    # By the time t, the noise has smoothed the density over sqrt(outflow * t) cells. The error of a step of
    # sqrt(t / outflow) is then about that of the grid.
    length = min(math.sqrt((frame - 1 + start) / outflow), 1 / drift_limit)
    if not length * outflow >= _MIN_LONG_STEP:
        length = _SHORT_STEP / outflow
    end = min(start + length, until)

    euler_steps = (end - start) * outflow
    if euler_steps <= 2:
        return Step(frame, start, end, _SHORT_STAGES, False)
    # s stages are stable for (s² + s - 2) / 4 Euler steps.
    return Step(frame, start, end, math.ceil(math.sqrt(2.25 + 4 * euler_steps / _SAFETY) - 0.5), True)


@kernel
def count_stages(work: Workspace, frame: int, until: float) -> float:
    """Return about how many stages it takes to go from the frame before `frame` to the time `until` after it."""
    if frame == 1:
        typical = next_step(work, frame, until / 4, math.inf)
    else:
        typical = next_step(work, frame, 0.0, math.inf)
    if typical.end == math.inf:  # Nothing moves.
        return 1.0
    return typical.stages * until / (typical.end - typical.start)


@kernel
def take_part(layout: Layout, work: Workspace, step: Step, part: int, start: int, stop: int) -> None:
    """Do one part of a step for a range of rows. Part 0 computes the rates, and the others are the stages."""
    _take_part(layout, work, step, part, start, stop, _new_lines(layout))


@helper
def _new_lines(layout: Layout) -> np.ndarray:
    """Return room for the fluxes that a stage hands from row to row."""
    return np.empty(3 * layout.pitch * (len(layout.strides) - 1) + DOUBLE_LANES)


@helper
def _take_part(
    layout: Layout, work: Workspace, step: Step, part: int, start: int, stop: int, lines: np.ndarray
) -> None:
    is_varying = len(work.U) > 1
    if part == 0:
        if is_varying and step.is_long:
            # The stiff modes follow U closely, so each stage needs the rates of its own time.
            set_rates(layout, work, np.int64(0), step.frame, step.start, start, stop)
            set_rates(layout, work, np.int64(1), step.frame, step.end, start, stop)
        elif is_varying:
            set_rates(layout, work, np.int64(0), step.frame, (step.start + step.end) / 2, start, stop)
        return

    # A stage is `growth` times an Euler step of `length` from the last stage, plus 1 - growth times the one before.
    # The step's result is `share` of the final stage, plus 1 - share of the density that it started from.
    stages = step.stages
    time = 0.0
    if step.is_long:
        fraction = 4 / (stages**2 + stages - 2)
        growth = (2 * part - 1) / part
        share = 2 / (fraction * stages * (stages + 1))
        if is_varying:
            time = fraction * part * (part - 1) / 2
    else:
        fraction = 1 / (stages - 1)
        growth = 1.0
        share = (stages - 1) / stages
    if part < stages:
        share = 1.0
    length = fraction * (step.end - step.start)

    density = _stage(work, step, part - 1)
    first, last = _slots(layout, start, stop)
    axes = len(layout.strides)
    # The cells' sizes are read in the row and the column of the first node, since those of a ghost have none.
    column = (layout.node_slots[0] - layout.first) % layout.pitch
    widths = advance(_row(layout.inverse_widths, axes - 1), layout.node_slots[0] - column)
    heights = advance(data_pointer(layout.inverse_widths), first + column)
    fluxes.take_stage(
        _stage(work, step, part),
        (density, _stage(work, step, part - 2), data_pointer(work.stages)),
        (share * growth, share * (1 - growth), 1 - share, share * growth * length),
        _edges(work, density, time, axes - 1, layout.strides[-1]),
        _edges(work, density, time, 0, (axes - 1) * layout.pitch),
        (widths, heights),
        (first, last),
        layout.pitch,
        _aligned(lines),
    )


@helper
def _edges(work: Workspace, density: Pointer, time: float, axis: int, stride: int) -> fluxes.Edges:
    slot_count = work.stages.shape[1]
    start, end = _row(work.rates, 0), _row(work.rates, 1)
    offset = 3 * axis * slot_count
    return fluxes.Edges(density, advance(start, offset), advance(end, offset), time, stride, slot_count)


@helper
def _stage(work: Workspace, step: Step, number: int) -> Pointer:
    """Return where a stage is kept. Each replaces the last but one, and the final one replaces the density."""
    if number <= 0 or number == step.stages:
        return data_pointer(work.stages)
    return _row(work.stages, 1 + number % 2)


@kernel
def copy_ghosts(layout: Layout, work: Workspace, step: Step, part: int) -> None:
    """Bring the ghosts of the stage that `part` wrote up to date. Part 0 does so for the density."""
    values = _stage(work, step, part)
    for ghost in range(layout.ghosts.shape[1]):
        values[layout.ghosts[0, ghost]] = values[layout.ghosts[1, ghost]]


@kernel
def close_frame(layout: Layout, work: Workspace, frame: int) -> None:
    """Write the results of `frame`.

    Nothing leaves the node of an exit, so the mass that has escaped since the last frame is lying there. Long and
    implicit steps can leave a far tail slightly below zero. It is raised to zero, and the mass is scaled back.
    """
    values = data_pointer(work.stages)
    mass = work.cell_volume * fluxes.clip_and_weigh(
        values, data_pointer(layout.volumes), _slots(layout, 0, layout.rows)
    )
    scale = 1.0
    if mass > 0:
        scale = work.mass[0] / mass

    for number in range(work.escaped.shape[1]):
        work.escaped[frame, number] = work.escaped[max(frame - 1, 0), number]
    for index in range(layout.exits.shape[1]):
        slot = layout.exits[0, index]
        work.escaped[frame, layout.exits[1, index]] += scale * values[slot] * layout.volumes[slot] * work.cell_volume
        values[slot] = 0.0
    for slot in range(len(layout.volumes)):
        values[slot] *= scale
    if layout.exits.shape[1] > 0:
        work.mass[0] = work.cell_volume * fluxes.clip_and_weigh(
            values, data_pointer(layout.volumes), _slots(layout, 0, layout.rows)
        )

    out = _row(work.density, frame)
    node_slots = data_pointer(layout.node_slots)
    for node in range(len(layout.node_slots)):
        out[node] = values[node_slots[node]]


@kernel
def take_frames(layout: Layout, work: Workspace, frame: int, max_frame_stages: float, max_stages: float) -> int:
    """Compute frames from `frame` on, on one thread, and return the first one that is left to do.

    It stops before a frame that needs more than `max_frame_stages`, and after about `max_stages` in all.
    """
    lines = _new_lines(layout)
    stages = 0
    while frame < len(work.density) and stages < max_stages:
        open_frame(layout, work, frame)
        if count_stages(work, frame, 1.0) > max_frame_stages:
            break
        time = 0.0
        while time < 1:
            step = next_step(work, frame, time, 1.0)
            for part in range(step.stages + 1):
                _take_part(layout, work, step, part, np.int64(0), layout.rows, lines)
                if layout.ghosts.size > 0:
                    copy_ghosts(layout, work, step, part)
            stages += step.stages
            time = step.end
        close_frame(layout, work, frame)
        frame += 1
    return frame
