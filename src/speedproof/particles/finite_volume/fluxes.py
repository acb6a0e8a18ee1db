"""The rates of the edges and the fluxes along them, for a vector of slots at a time.

Lengths are in spacings, and times in frames. The Scharfetter-Gummel flux along an edge is

    F = forward * m[tail] - backward * m[head].

The two rates are in the ratio exp(P), where P = velocity / diffusion is the cell Péclet number, so F is zero for a
Gibbs density. But F is the flux at a point that lies `lag` = 1/2 - 1/P + 1/(exp(P) - 1) spacings upwind of the edge's
middle. With little noise the lag is 1/2, and F is the first-order upwind flux, which smears a density out. Two
corrections move it back to the middle: one for the slope of the velocity, and one for the slope and the curvature of F
itself, which also removes most of the error where the noise dominates. Each only scales F by a factor between 0 and 2,
so Gibbs densities stay exact and the density stays non-negative.
"""

import math
from typing import NamedTuple

from numba import types
from numba.extending import intrinsic

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.llvm import Definition, Vector, define, shuffle
from speedproof.cpu.pointers import Pointer, advance, scratch
from speedproof.cpu.simd import DOUBLE_LANES, copy_sign, maximum, minimum, multiply_add, store
from speedproof.cpu.simd import load_doubles as load
from speedproof.cpu.simd import splat_doubles as splat

FORWARD, BACKWARD, LAG = range(3)
"""The rows of an axis's rates."""

_LAST_LANE = DOUBLE_LANES - 1
_MIN_PECLET = 1e-3  # Below this, lag / P is 1/12 to nine digits, and its formula would cancel.
_MAX_EXPONENT = 64.0  # Rates in a greater ratio than exp(64) differ only after more time than the limits allow.
_CURVATURE_ALLOWANCE = 1 / 3  # What the correction for the curvature adds to the shortest wave's flux.
_SQUARINGS = 8
# The Taylor series of (exp(x) - 1) / x, with the highest power first. It is exact to rounding for |x| <= 1/4.
_SERIES = tuple(1 / math.factorial(k) for k in range(12, 0, -1))
# Adding and subtracting this rounds a far tail to zero before it becomes subnormal, which is slow on many processors.
_FLUSH = 1e-200


@helper
def _absolute(x: Vector) -> Vector:
    return copy_sign(x, splat(1.0))


@helper
def _clip(x: Vector, bound: Vector) -> Vector:
    return copy_sign(minimum(_absolute(x), bound), x)


@helper
def _decay(peclet: Vector) -> tuple[Vector, Vector]:
    """Return exp(-P) and 1 - exp(-P), both to a small relative error, for P >= 0."""
    x = minimum(peclet, splat(_MAX_EXPONENT)) * splat(-(0.5**_SQUARINGS))
    series = splat(_SERIES[0])
    for term in range(1, len(_SERIES)):
        series = multiply_add(series, x, splat(_SERIES[term]))
    kept = multiply_add(series, x, splat(1.0))
    lost = splat(0.0) - series * x
    for _ in range(_SQUARINGS):
        lost = multiply_add(lost, kept, lost)
        kept = kept * kept
    return kept, lost


@helper
def _between(start: Pointer, end: Pointer, slot: int, fraction: Vector) -> Vector:
    value = load(start, slot)
    return multiply_add(load(end, slot) - value, fraction, value)


@subroutine
def set_axis_rates(
    rates: Pointer,
    velocities: tuple[Pointer, Pointer],
    time: float,
    diffusion: float,
    gates: Pointer,
    inverse_widths: Pointer,
    stride: int,
    slot_count: int,
    slots: tuple[int, int],
) -> None:
    """Compute one axis's `rates` in a range of `slots`, at `time` between two frames that have these `velocities`."""
    start, end = velocities
    fraction = splat(time)
    half = splat(0.5)
    inverse_diffusion = splat(1 / diffusion)
    for slot in range(slots[0], slots[1], DOUBLE_LANES):
        velocity = _between(start, end, slot, fraction)
        speed = _absolute(velocity)
        peclet = speed * inverse_diffusion
        ratio, lost = _decay(peclet)

        # lag / P is flat near P = 0, so a floor on P changes nothing.
        floored = maximum(peclet, splat(_MIN_PECLET))
        lost = maximum(lost, splat(-math.expm1(-_MIN_PECLET)))
        lag_per_peclet = ((splat(1.0) - half * lost) * floored - lost) / (lost * floored * floored)
        lag = lag_per_peclet * peclet

        # The slope is limited, so that a kink in U or a wall doesn't spoil the edges beside it.
        behind = velocity - _between(start, end, slot - stride, fraction)
        ahead = _between(start, end, slot + stride, fraction) - velocity
        slope = _clip(half * (behind + ahead), splat(2.0) * minimum(_absolute(behind), _absolute(ahead)))
        scale = splat(1.0) - _clip(lag_per_peclet * slope * inverse_diffusion, half)

        downhill = scale * multiply_add(speed, half + lag, splat(diffusion))
        uphill = downhill * ratio
        is_forward = half + copy_sign(half, velocity)
        is_backward = splat(1.0) - is_forward
        forward = is_forward * downhill + is_backward * uphill
        backward = is_forward * uphill + is_backward * downhill
        store(rates, FORWARD * slot_count + slot, forward * load(gates, slot))
        store(rates, BACKWARD * slot_count + slot, backward * load(gates, slot_count + slot))

        # A flux out of the half cell at a wall has no slope to follow. A correction would only halve the stable step.
        upwind = is_forward * load(inverse_widths, slot) + is_backward * load(inverse_widths, slot + stride)
        is_whole_cell = minimum(splat(2.0) - upwind, splat(1.0))
        store(rates, LAG * slot_count + slot, copy_sign(lag * is_whole_cell, velocity))


@subroutine
def fastest_outflow(
    rates: Pointer, inverse_widths: Pointer, strides: Pointer, axes: int, slot_count: int, slots: tuple[int, int]
) -> float:
    """Return the greatest rate at which any cell can lose its mass. An Euler step of 1 / rate can just empty it."""
    fastest = splat(0.0)
    for slot in range(slots[0], slots[1], DOUBLE_LANES):
        total = splat(0.0)
        for axis in range(axes):
            ahead = advance(rates, 3 * axis * slot_count + slot)
            behind = advance(ahead, -strides[axis])
            forward, backward = load(ahead, FORWARD * slot_count), load(behind, BACKWARD * slot_count)
            forward = multiply_add(forward, _greatest_correction(load(ahead, LAG * slot_count)), forward)
            backward = multiply_add(backward, _greatest_correction(load(behind, LAG * slot_count)), backward)
            total = multiply_add(forward + backward, load(inverse_widths, axis * slot_count + slot), total)
        fastest = maximum(total, fastest)

    lanes = scratch(DOUBLE_LANES, 0.0)
    store(lanes, 0, fastest)
    result = 0.0
    for lane in range(DOUBLE_LANES):
        result = max(result, lanes[lane])
    return result


@helper
def _greatest_correction(lag: Vector) -> Vector:
    """Return the greatest fraction of a flux that `_corrected` adds or takes away."""
    return maximum(_absolute(lag + lag), splat(_CURVATURE_ALLOWANCE))


@helper
def _corrected(behind: Vector, flux: Vector, ahead: Vector, lag: Vector) -> Vector:
    """Return `flux`, corrected for its slope and its curvature. The change is limited, so that fronts don't ring."""
    rise_behind = flux - behind
    rise_ahead = ahead - flux
    # -1/12 gives the difference of fourth order for pure noise, and +1/12 the upwind one of third order for pure drift.
    curvature_weight = multiply_add(lag * lag, splat(2 / 3), splat(-1 / 12))
    change = multiply_add(lag * splat(0.5), ahead - behind, curvature_weight * (rise_ahead - rise_behind))
    smallest = minimum(minimum(_absolute(rise_behind), _absolute(rise_ahead)), _absolute(flux))
    return flux + _clip(change, _greatest_correction(lag) * smallest)


@intrinsic(prefer_literal=True)
def _window(_: object, low: Vector, high: Vector, start: types.Integer) -> Definition | None:
    """Return one vector's worth of the lanes of `low` and then `high`, from the constant lane `start` on."""
    if not isinstance(start, types.IntegerLiteral):
        return None
    lanes = range(start.literal_value, start.literal_value + DOUBLE_LANES)
    return define(low, [low, low, start], lambda builder, _, low, high, _start: shuffle(builder, low, high, lanes))


class Edges(NamedTuple):
    """What a stage reads along one axis."""

    density: Pointer
    start_rates: Pointer
    end_rates: Pointer
    time: float
    """Where the rates are taken, on the line through `start_rates` at 0 and `end_rates` at 1."""
    stride: int
    slot_count: int


@helper
def _rate(edges: Edges, row: int, slot: int) -> Vector:
    offset = row * edges.slot_count + slot
    if edges.time == 0:
        return load(edges.start_rates, offset)
    return _between(edges.start_rates, edges.end_rates, offset, splat(edges.time))


@helper
def _flux(edges: Edges, slot: int) -> Vector:
    forwards = _rate(edges, FORWARD, slot) * load(edges.density, slot)
    return forwards - _rate(edges, BACKWARD, slot) * load(edges.density, slot + edges.stride)


@helper
def _corrected_flux(edges: Edges, slot: int) -> Vector:
    behind, ahead = _flux(edges, slot - edges.stride), _flux(edges, slot + edges.stride)
    return _corrected(behind, _flux(edges, slot), ahead, _rate(edges, LAG, slot))


@subroutine
def take_stage(
    out: Pointer,
    terms: tuple[Pointer, Pointer, Pointer],
    weights: tuple[float, float, float, float],
    along: Edges,
    across: Edges,
    inverse_widths: tuple[Pointer, Pointer],
    slots: tuple[int, int],
    pitch: int,
    lines: Pointer,
) -> None:
    """Write a weighted sum of three densities, `terms`, and of the rate of change of the first of them.

    `slots` are whole rows of `pitch` slots. The edges lie `along` the rows and `across` them; a 1-D grid has a stride
    of 0 across. `inverse_widths` point to a row of the cells' widths, and to a column of their heights. `out` may be
    the second or the third term.

    Each flux is computed once. Those along a row are handed on in registers, and those across in `lines`, which has
    room for three rows. A range first works out the fluxes just before it, so ranges are independent.
    """
    first, stop = slots
    has_rows = across.stride > 0
    if has_rows:
        for column in range(0, pitch, DOUBLE_LANES):
            store(lines, 3 * column, _flux(across, first - pitch + column))
            store(lines, 3 * column + DOUBLE_LANES, _flux(across, first + column))
            store(lines, 3 * column + 2 * DOUBLE_LANES, _corrected_flux(across, first - pitch + column))
    previous = _flux(along, first - DOUBLE_LANES)
    current = _flux(along, first)
    previous_outflow = _corrected_flux(along, first - DOUBLE_LANES)

    for row_start in range(first, stop, pitch):
        inverse_height = splat(inverse_widths[1][row_start - first])
        for column in range(0, pitch, DOUBLE_LANES):
            slot = row_start + column
            following = _flux(along, slot + DOUBLE_LANES)
            behind, ahead = _window(previous, current, _LAST_LANE), _window(current, following, 1)
            outflow = _corrected(behind, current, ahead, _rate(along, LAG, slot))
            change = (_window(previous_outflow, outflow, _LAST_LANE) - outflow) * load(inverse_widths[0], column)
            previous, current, previous_outflow = current, following, outflow

            if has_rows:
                line = advance(lines, 3 * column)
                behind, flux, inflow = load(line, 0), load(line, DOUBLE_LANES), load(line, 2 * DOUBLE_LANES)
                ahead = _flux(across, slot + pitch)
                outflow = _corrected(behind, flux, ahead, _rate(across, LAG, slot))
                change = multiply_add(inflow - outflow, inverse_height, change)
                store(line, 0, flux)
                store(line, DOUBLE_LANES, ahead)
                store(line, 2 * DOUBLE_LANES, outflow)

            total = multiply_add(change, splat(weights[3]), splat(_FLUSH))
            total = multiply_add(load(terms[0], slot), splat(weights[0]), total)
            total = multiply_add(load(terms[1], slot), splat(weights[1]), total)
            if weights[2] != 0:
                total = multiply_add(load(terms[2], slot), splat(weights[2]), total)
            store(out, slot, total - splat(_FLUSH))


@subroutine
def clip_and_weigh(density: Pointer, volumes: Pointer, slots: tuple[int, int]) -> float:
    """Raise the negative values of `density` to zero, and return its mass."""
    masses = splat(0.0)
    for slot in range(slots[0], slots[1], DOUBLE_LANES):
        values = maximum(load(density, slot), splat(0.0))
        store(density, slot, values)
        masses = multiply_add(values, load(volumes, slot), masses)

    lanes = scratch(DOUBLE_LANES, 0.0)
    store(lanes, 0, masses)
    mass = 0.0
    for lane in range(DOUBLE_LANES):
        mass += lanes[lane]
    return mass
