"""The loops that take tiles of particles through their steps. They are the same for every SDE, and are compiled once.

What is particular to an SDE is in the functions that `codegen` makes, which these loops call by their addresses.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.llvm import Definition, define
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.numerics.noise import draw_normals
from speedproof.particles.sde.cpu.codegen import FUNCTION_TYPE
from speedproof.particles.sde.cpu.records import count_cells, store_positions, sum_moments
from speedproof.particles.sde.formulas.parser import MAX_MEANS
from speedproof.particles.sde.noise import CHOSEN_LANES, draw_chosen_normals, draw_chosen_words, draw_touch_words
from speedproof.particles.sde.types import (
    MAX_AXES,
    MAX_OBSERVED,
    MAX_PARTICLE_PARAMETERS,
    MOVING,
    first_parameter_column,
)

MEAN_LANES = 128
"""The tiles' sums for a mean are added in this many interleaved sums, as a block of GPU threads would add them."""
_NOISE_VALUES = MAX_AXES * TILE
_OUTPUT_VALUES = max(1 + MAX_MEANS, 2 * MAX_OBSERVED, first_parameter_column(MAX_AXES) + MAX_PARTICLE_PARAMETERS) * TILE
_MAX_GATHERED = 176  # With more moving particles, it is quicker to step the whole tile.
_STEPS_BETWEEN_COUNTS = 8


class Plan(NamedTuple):
    """What stays the same throughout a simulation."""

    step: int
    """The address of the step's function. The next two are those of the other programs."""
    mean_terms: int
    observe: int
    scalars: np.ndarray
    normal_rows: int
    """A bit for each row of normal numbers that the step reads. The next has those of the uniform numbers."""
    uniform_rows: int
    seed: np.uint64
    dt: float
    steps: int
    record_every: int
    ndim: int
    column_count: int
    average_count: int
    cells: np.ndarray
    """(marginals, 3): the first node, the last node and the number of nodes."""


class Batch(NamedTuple):
    """Some tiles of particles."""

    first_tile: int
    state: np.ndarray
    """(tiles, columns, TILE)."""
    means: np.ndarray
    mean_sums: np.ndarray
    """(1 + means, tiles): each tile's moving particles, and its sum for each mean."""


class Window(NamedTuple):
    """Room for the records of a batch, from `first_record` on."""

    first_record: int
    moments: np.ndarray
    """(records, tiles, values): what `sum_moments` writes. It starts as zeros."""
    counts: np.ndarray
    """(records, nodes). Each thread has its own."""
    paths: np.ndarray
    """(records, tiles * TILE, axes), or empty."""


@intrinsic
def _call_program(
    _: object,
    address: types.Integer,
    lanes: types.Integer,
    columns: types.CPointer,
    scalars: types.CPointer,
    means: types.CPointer,
    time: types.Float,
    normals: types.CPointer,
    words: types.CPointer,
    out: types.CPointer,
) -> Definition:
    """Call the function of `FUNCTION_TYPE` at `address`."""

    def emit(builder: ir.IRBuilder, _: ir.Type, address: ir.Value, *arguments: ir.Value) -> None:
        builder.call(builder.inttoptr(address, FUNCTION_TYPE.as_pointer()), arguments)

    parameters = [types.intp, types.intp, columns, scalars, means, types.float64, normals, words, out]
    return define(types.none, parameters, emit)


@helper
def _sum_by_halves(values: Pointer, count: int) -> float:
    """Add the upper half to the lower, again and again. A GPU adds in the same order, and so gets the same means."""
    while count > 1:
        count //= 2
        upper = advance(values, count)
        for i in range(count):
            values[i] += upper[i]
    return values[0]


@subroutine
def _step_all(plan: Plan, tile: int, columns: Pointer, means: Pointer, start: int, stop: int) -> None:
    """Take a whole tile through some steps. The program leaves the particles that have stopped as they are."""
    normals, words = scratch(_NOISE_VALUES, np.float32(0)), scratch(_NOISE_VALUES, np.uint32(0))
    scalars = data_pointer(plan.scalars)
    for step in range(start, stop):
        for row in range(MAX_AXES):
            if plan.normal_rows >> row & 1:
                draw_normals(plan.seed, tile, step, row, advance(normals, row * TILE))
            if plan.uniform_rows >> row & 1:
                draw_touch_words(plan.seed, tile, step, row, advance(words, row * TILE))
        _call_program(plan.step, TILE, columns, scalars, means, step * plan.dt, normals, words, columns)


@subroutine
def _step_moving(plan: Plan, tile: int, columns: Pointer, means: Pointer, start: int, stop: int, room: Pointer) -> None:
    """Do what `_step_all` does, by gathering the few particles that move into the first lanes of `room`."""
    status = advance(columns, plan.ndim * TILE)
    chosen = scratch(TILE, np.int32(0))
    lanes = 0
    for i in range(TILE):
        chosen[lanes] = i
        lanes += status[i] == MOVING
    while lanes % CHOSEN_LANES:  # Copies of the first particle fill the last vector.
        chosen[lanes] = chosen[0]
        lanes += 1
    for column in range(plan.column_count):
        for lane in range(lanes):
            room[column * TILE + lane] = columns[column * TILE + chosen[lane]]

    normals, words = scratch(_NOISE_VALUES, np.float32(0)), scratch(_NOISE_VALUES, np.uint32(0))
    scalars = data_pointer(plan.scalars)
    for step in range(start, stop):
        for row in range(MAX_AXES):
            if (plan.normal_rows | plan.uniform_rows) >> row == 0:
                break
            for lane in range(0, lanes, CHOSEN_LANES):
                place = row * TILE + lane
                if plan.normal_rows >> row & 1:
                    draw_chosen_normals(plan.seed, tile, step, row, advance(chosen, lane), advance(normals, place))
                if plan.uniform_rows >> row & 1:
                    draw_chosen_words(plan.seed, tile, step, row, advance(chosen, lane), advance(words, place))
        _call_program(plan.step, lanes, room, scalars, means, step * plan.dt, normals, words, room)

    for column in range(plan.column_count):
        for lane in range(lanes):
            columns[column * TILE + chosen[lane]] = room[column * TILE + lane]


@subroutine
def _count_moving(status: Pointer) -> int:
    moving = 0
    for i in range(TILE):
        moving += status[i] == MOVING
    return moving


@kernel
def advance_tiles(
    plan: Plan, batch: Batch, window: Window, start_tile: int, stop_tile: int, start_frame: int, stop_frame: int
) -> None:
    """Take each tile through some frames while it is in the cache.

    At a frame it is recorded if that is due, and then moved on. At the end it is summed for the next frame's means. So
    an SDE with means must go a frame at a time, and starts at frame -1, where there is only the summing.
    """
    out = scratch(_OUTPUT_VALUES, 0.0)
    no_normals, no_words = scratch(1, np.float32(0)), scratch(1, np.uint32(0))
    scalars, means = data_pointer(plan.scalars), data_pointer(batch.means)
    for tile in range(start_tile, stop_tile):
        columns = data_pointer(batch.state[tile])
        status = advance(columns, plan.ndim * TILE)
        frame = max(start_frame, 0)
        while frame < stop_frame:
            moving = _count_moving(status)
            if frame % plan.record_every == 0 or frame == plan.steps:
                record = (frame + plan.record_every - 1) // plan.record_every - window.first_record
                _call_program(plan.observe, TILE, columns, scalars, means, frame * plan.dt, no_normals, no_words, out)
                moments = data_pointer(window.moments[record, tile])
                sum_moments(columns, plan.ndim, moving, out, plan.average_count, moments)
                count_cells(advance(out, plan.average_count * TILE), status, plan.cells, window.counts[record])
                if window.paths.size:
                    store_positions(columns, plan.ndim, data_pointer(window.paths[record, tile * TILE]))
            if frame == plan.steps:
                break

            next_record = (frame // plan.record_every + 1) * plan.record_every
            stop = min(next_record, stop_frame, plan.steps)
            if moving > _MAX_GATHERED:
                stop = min(stop, frame + _STEPS_BETWEEN_COUNTS)
                _step_all(plan, batch.first_tile + tile, columns, means, frame, stop)
            elif moving > 0:
                stop = min(stop, frame + 4 * _STEPS_BETWEEN_COUNTS)
                _step_moving(plan, batch.first_tile + tile, columns, means, frame, stop, out)
            elif not window.paths.size:  # Its records stay at zero.
                break
            frame = stop

        if len(batch.means):
            time = stop_frame * plan.dt
            _call_program(plan.mean_terms, TILE, columns, scalars, means, time, no_normals, no_words, out)
            for row in range(len(batch.mean_sums)):
                batch.mean_sums[row, tile] = _sum_by_halves(advance(out, row * TILE), TILE)


@kernel
def update_means(mean_sums: np.ndarray, means: np.ndarray) -> None:
    """Add up the tiles' sums, in an order that doesn't depend on the threads, and divide by the moving particles."""
    lanes = scratch(MEAN_LANES, 0.0)
    moving = 1.0
    for row in range(len(mean_sums)):
        for lane in range(MEAN_LANES):
            lanes[lane] = 0
        for tile in range(mean_sums.shape[1]):
            lanes[tile % MEAN_LANES] += mean_sums[row, tile]
        total = _sum_by_halves(lanes, MEAN_LANES)
        if row == 0:
            moving = total
        else:
            means[row - 1] = total / moving


@kernel
def advance_together(plan: Plan, batch: Batch, window: Window, start_frame: int, stop_frame: int) -> None:
    """Take all tiles of an SDE with means through some frames, on one thread, without returning to Python."""
    for frame in range(start_frame, stop_frame):
        advance_tiles(plan, batch, window, np.intp(0), len(batch.state), frame, frame + 1)
        update_means(batch.mean_sums, batch.means)
