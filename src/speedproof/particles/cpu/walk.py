"""The CPU's pass over the particles: noise, step and binning, a tile at a time, while the tile is in the cache.

Positions are in cells. In 1-D, `w` and `x` are the same pointer.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, data_pointer, prefetch, scratch
from speedproof.cpu.simd import GATHER_LANES, cast_like, gather_columns, maximum, minimum, multiply_add
from speedproof.particles.cpu.bridge import absorb_touching
from speedproof.particles.cpu.circle import tile_mean
from speedproof.particles.cpu.deposit import deposit_tile, drop_weightless
from speedproof.particles.cpu.geometry import Axes, confine
from speedproof.particles.numerics.constants import ABSORBING, RECORD, TILE
from speedproof.particles.numerics.kernel_types import Real
from speedproof.particles.numerics.noise import draw_normals, draw_uniforms

BLOCK = 8 * TILE
"""This many particles take each step together, so that they share its drift table and bins in the cache."""
_STRIP = 128  # This many of a tile's particles have their drift looked up at once.
_CACHE_LINE_BYTES = 64
# `scratch` needs a constant size, and Numba takes a product as constant only if it has a name.
_TWO_TILES = 2 * TILE
_THREE_TILES = 3 * TILE
_TWO_STRIPS = 2 * _STRIP
_FOUR_STRIPS = 4 * _STRIP


class Walkers(NamedTuple):
    """The particles that `walk` moves. See `numerics.cells.Walk`."""

    seed: np.uint64
    cumulative: np.ndarray
    guide: np.ndarray
    drift: np.ndarray  # One flat table for each step.
    noise: tuple[float, float]
    substeps: np.ndarray
    positions: np.ndarray  # (axes, particles rounded up to tiles). They wait here between calls.
    first_particle: int


class Shares(NamedTuple):
    """The particles of one call: the shares from `start` up to `stop`. Each share has moments of its own."""

    start: int
    stop: int
    particles_per_share: int
    total_particles: int


class Targets(NamedTuple):
    """What a pass adds the particles to, and the pilot estimate that it may need for that."""

    axes: Axes
    pilot_axes: Axes
    pilots: np.ndarray  # One flat estimate for each frame.
    sums: np.ndarray  # They belong to the calling thread alone, so they need no atomics.
    recorded: np.ndarray  # (frames of this pass, particles, axes)


@helper
def _place_in_hat(node: float, uniform: float, last: float) -> float:
    """Invert the distribution function of the hat round `node`. At an end, its outer half folds inwards."""
    tail = np.sqrt(2 * min(uniform, 1 - uniform))
    if uniform < 0.5:
        offset = tail - 1
    else:
        offset = 1 - tail
    place = abs(node + offset)
    return min(place, 2 * last - place)


@subroutine
def _start_tile(
    seed: np.uint64, tile: int, cumulative: Pointer, guide: Pointer, guide_size: int, axes: Axes, w: Pointer, x: Pointer
) -> None:
    """Draw a tile's starting positions: first a node for each particle, then a place in that node's hat."""
    uniforms = scratch(_THREE_TILES, 0.0)
    nodes = scratch(TILE, np.int32(0))
    draw_uniforms(seed, tile, uniforms)
    for i in range(TILE):
        node = guide[int(uniforms[i] * guide_size)]
        while cumulative[node] <= uniforms[i]:
            node += 1
        nodes[i] = node

    columns = float(axes[1].size)  # Division vectorises for floats, but not for integers.
    last0, last1 = axes[0].high, axes[1].high
    if axes[0].address == 0:
        for i in range(TILE):
            x[i] = _place_in_hat(nodes[i], uniforms[TILE + i], last1)
        return
    for i in range(TILE):
        row = np.floor(nodes[i] / columns)
        w[i] = _place_in_hat(row, uniforms[TILE + i], last0)
        x[i] = _place_in_hat(nodes[i] - row * columns, uniforms[2 * TILE + i], last1)


@helper
def _cell_index(x: Real, last: Real) -> np.int32:
    """Return the cell that holds `x`. An absorbed particle gets the first, and stays NaN all the same."""
    return np.int32(minimum(maximum(x, 0), last))


@helper
def _lerp(left: Real, right: Real, fraction: Real) -> Real:
    return multiply_add(right - left, fraction, left)


@helper
def _step_strip_1d(drift: Pointer, fraction: Real, noise: Real, normals: Pointer, high: Real, x: Pointer) -> bool:
    """Move a strip of particles by a `fraction` of the drift, and return whether any has left the domain."""
    cells = scratch(_STRIP, np.uint32(0))
    ends = scratch(_TWO_STRIPS, high)  # The drift at each cell's left end, then at each right end.
    last = high - cast_like(high, 1)
    # The table look-ups have a loop of their own, so that the arithmetic before and after them vectorises.
    for i in range(_STRIP):
        cells[i] = _cell_index(x[i], last)
    for i in range(0, _STRIP, GATHER_LANES):
        gather_columns(drift, advance(cells, i), 2, advance(ends, i), _STRIP)
    any_outside = False
    for i in range(_STRIP):
        pull = _lerp(ends[i], ends[_STRIP + i], x[i] - cast_like(high, np.int32(cells[i])))
        x[i] = moved = multiply_add(noise, normals[i], multiply_add(fraction, pull, x[i]))
        any_outside |= (moved < 0) | (moved > high)
    return any_outside


@helper
def _bilinear(upper: Pointer, lower: Pointer, left: int, down: Real, right: Real) -> Real:
    """Interpolate one component of the drift, whose values at the left corners have the index `left`."""
    beside = left + 2 * _STRIP
    return _lerp(_lerp(upper[left], upper[beside], right), _lerp(lower[left], lower[beside], right), down)


@helper
def _step_strip_2d(
    drift: Pointer,
    fraction: Real,
    noise: tuple[Real, Real],
    normals: Pointer,
    high0: Real,
    high1: Real,
    w: Pointer,
    x: Pointer,
) -> bool:
    """Move a strip of particles by a `fraction` of the drift, and return whether any has left the domain."""
    rows = scratch(_STRIP, np.int32(0))
    columns = scratch(_STRIP, np.int32(0))
    corners = scratch(_STRIP, np.uint32(0))
    # Four adjacent values of the table are both components of the drift at two neighbouring nodes.
    upper = scratch(_FOUR_STRIPS, high0)
    lower = scratch(_FOUR_STRIPS, high0)
    width = int(high1) + 1
    for i in range(_STRIP):
        rows[i] = _cell_index(w[i], high0 - cast_like(high0, 1))
        columns[i] = _cell_index(x[i], high1 - cast_like(high0, 1))
        corners[i] = 2 * (rows[i] * width + columns[i])
    for i in range(0, _STRIP, GATHER_LANES):
        gather_columns(drift, advance(corners, i), 4, advance(upper, i), _STRIP)
        gather_columns(advance(drift, 2 * width), advance(corners, i), 4, advance(lower, i), _STRIP)
    any_outside = False
    for i in range(_STRIP):
        down = w[i] - cast_like(high0, rows[i])
        right = x[i] - cast_like(high0, columns[i])
        drift0 = _bilinear(upper, lower, i, down, right)
        drift1 = _bilinear(upper, lower, _STRIP + i, down, right)
        w[i] = moved0 = multiply_add(noise[0], normals[i], multiply_add(fraction, drift0, w[i]))
        x[i] = moved1 = multiply_add(noise[1], normals[TILE + i], multiply_add(fraction, drift1, x[i]))
        any_outside |= (moved0 < 0) | (moved0 > high0) | (moved1 < 0) | (moved1 > high1)
    return any_outside


@subroutine
def _step_tile(
    seed: np.uint64,
    tile: int,
    step: int,
    substep: int,
    fraction: float,
    drift: Pointer,
    step_noise: tuple[float, float],
    axes: Axes,
    w: Pointer,
    x: Pointer,
) -> None:
    """Take a tile through one Euler-Maruyama substep, which lasts a `fraction` of the step."""
    normals = scratch(_TWO_TILES, np.float32(0))
    before = scratch(_TWO_TILES, x[0])
    high0, high1 = cast_like(x[0], axes[0].high), cast_like(x[0], axes[1].high)
    part = cast_like(high1, fraction)
    noise0, noise1 = step_noise[0] * math.sqrt(fraction), step_noise[1] * math.sqrt(fraction)
    noise = cast_like(high1, noise0), cast_like(high1, noise1)
    tests_bridges = axes[1].boundary == ABSORBING and noise1 > 0
    if tests_bridges:
        for i in range(TILE):
            before[i], before[TILE + i] = w[i], x[i]

    any_outside = False
    channel = 2 * substep
    draw_normals(seed, tile, step, channel, normals)
    if axes[0].address == 0:
        for i in range(0, TILE, _STRIP):
            any_outside |= _step_strip_1d(drift, part, noise[1], advance(normals, i), high1, advance(x, i))
    else:
        draw_normals(seed, tile, step, channel + 1, advance(normals, TILE))
        for i in range(0, TILE, _STRIP):
            strip_w, strip_x = advance(w, i), advance(x, i)
            any_outside |= _step_strip_2d(drift, part, noise, advance(normals, i), high0, high1, strip_w, strip_x)

    if tests_bridges:
        if axes[0].address:
            absorb_touching(seed, tile, step, channel, noise0, axes[0].high, before, w, x)
            channel += 1
        absorb_touching(seed, tile, step, channel, noise1, axes[1].high, advance(before, TILE), x, w)
    # The boundary costs a division for each particle, which a tile that stays inside is spared.
    if any_outside:
        confine(axes[0], w, x, TILE)
        confine(axes[1], x, w, TILE)


@helper
def _record(w: Pointer, x: Pointer, count: int, out: np.ndarray) -> None:
    for i in range(count):
        out[i, 0] = w[i]
        out[i, -1] = x[i]


@kernel
def walk(
    walkers: Walkers, shares: Shares, first_frame: int, plans: np.ndarray, moments: np.ndarray, targets: Targets
) -> None:
    """Take some shares of the particles through one frame for each plan. Frame 0 places them.

    `moments` is (shares, plans). A call owns its shares' positions and moments, so calls may run side by side.
    """
    seed, cumulative, guide, drift, noise, substeps, positions, first_particle = walkers
    axes, pilot_axes, pilots, sums, recorded = targets
    per_share, total = shares.particles_per_share, shares.total_particles
    for block in range(shares.start * per_share, min(shares.stop * per_share, total), BLOCK):
        for index in range(len(plans)):
            frame = first_frame + index
            plan, seen = plans[index], moments[block // per_share, index]
            table = advance(data_pointer(drift), (frame - 1) * drift.shape[1])
            pilot = advance(data_pointer(pilots), frame * pilots.shape[1])
            for start in range(block, min(block + BLOCK, total), TILE):
                # A last tile that is not full is moved whole, but only `count` of its particles are deposited.
                count = min(TILE, total - start)
                tile = (first_particle + start) // TILE
                w = advance(data_pointer(positions), start)
                x = advance(w, positions.size - positions.shape[1])
                if frame == 0:
                    _start_tile(seed, tile, data_pointer(cumulative), data_pointer(guide), len(guide), axes, w, x)
                else:
                    last = int(substeps[frame - 1, 0]) - 1
                    for substep in range(last + 1):
                        fraction = substeps[frame - 1, 1 + (substep == last)]
                        _step_tile(seed, tile, frame - 1, substep, fraction, table, noise, axes, w, x)
                if plan.finds_centre and start == 0:
                    plan.centre1 = tile_mean(axes[1], x, count)
                    if axes[0].address:
                        plan.centre0 = tile_mean(axes[0], w, count)
                if plan.action == RECORD:
                    _record(w, x, count, recorded[index, start:])
                else:
                    deposit_tile(w, x, None, count, plan, seen, axes, pilot_axes, pilot, data_pointer(sums))


@helper
def _copy_tile(points: Pointer, ndim: int, count: int, w: Pointer, x: Pointer) -> bool:
    """Copy a tile of a caller's points, and return whether all are usable numbers. NaN fails the comparison."""
    all_usable = True
    if ndim == 1:
        for i in range(count):
            x[i] = points[i]
            all_usable &= abs(points[i]) <= MAX_VALUE
    else:
        for i in range(count):
            w[i], x[i] = points[2 * i], points[2 * i + 1]
            all_usable &= (abs(points[2 * i]) <= MAX_VALUE) & (abs(points[2 * i + 1]) <= MAX_VALUE)
    return all_usable


@kernel
def visit(
    points: np.ndarray,
    weights: np.ndarray | None,
    weight_scale: float,
    shares: Shares,
    plans: np.ndarray,
    moments: np.ndarray,
    targets: Targets,
) -> bool:
    """Do as `walk` does for the single frame of a caller's points. Return False if one is not a usable number."""
    axes, pilot_axes, pilots, sums, recorded = targets
    ndim = points.shape[1]
    per_share = shares.particles_per_share
    plan, pilot = plans[0], data_pointer(pilots)
    tile_weights = scratch(TILE, 0.0)
    x = scratch(TILE, 0.0)
    w = x
    if ndim == 2:
        w = scratch(TILE, 0.0)
    for start in range(shares.start * per_share, min(shares.stop * per_share, len(points)), TILE):
        count = min(TILE, len(points) - start)
        # The processor's own prefetching rests while a tile is binned, so ask for the tile after the next.
        for line in range(0, TILE * ndim * 8, _CACHE_LINE_BYTES):
            prefetch(points.ctypes.data + (start + 2 * TILE) * ndim * 8 + line)
        if not _copy_tile(advance(data_pointer(points), start * ndim), ndim, count, w, x):
            return False
        confine(axes[0], w, x, count)
        confine(axes[1], x, w, count)
        seen = moments[start // per_share, 0]
        if plan.action == RECORD:
            _record(w, x, count, recorded[0, start:])
        elif weights is None:
            deposit_tile(w, x, None, count, plan, seen, axes, pilot_axes, pilot, data_pointer(sums))
        else:
            given = advance(data_pointer(weights), start)
            for i in range(count):
                tile_weights[i] = given[i] * weight_scale
            count = drop_weightless(w, x, tile_weights, count)
            deposit_tile(w, x, tile_weights, count, plan, seen, axes, pilot_axes, pilot, data_pointer(sums))
    return True
