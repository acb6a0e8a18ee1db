"""The compiled substeps of the Hamilton-Jacobi-Bellman solver.

A field is a flat array that holds the nodes and two layers of ghost nodes round them. The neighbours along an axis are
then a fixed stride apart, so one vectorised loop serves every axis in 1-D and 2-D.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel, reduction, subroutine

_EULER_COURANT_NUMBER = 0.5  # A step of Euler's method that crosses this many cells makes no new extremum.
_DIFFUSION_MARGIN = 1.2  # At the very limit of stability, the shortest waves would not decay.


class Stencil(NamedTuple):
    """The equation's coefficients on the flat array. A place is an index into that array."""

    strides: np.ndarray
    """For each axis, the distance between the places of neighbours."""
    gains: np.ndarray
    """For each axis, coefCT / spacing². It turns a difference of U between neighbours into a speed in cells."""
    diffusions: np.ndarray
    """For each axis, sigma² / (2 spacing²), or 0 if the caller does the diffusion."""
    is_open: np.ndarray
    """(axes, places): 1 if agents can pass between a place and the next one on that axis, and otherwise 0."""
    is_free: np.ndarray
    """For each place: 1 if U obeys the equation there, and 0 on ghosts, obstacles and exits."""
    ghosts: np.ndarray
    """(count, 2): the place of each ghost, and of the node that it repeats."""
    thresholds: np.ndarray
    """(count, 3): for each free node beside an exit, its place, the exit's place, and the axis."""
    max_exit_rise: float
    """The largest rise of U from a node to an exit that diffusion takes account of."""
    courant_number: float
    """The cells that an agent may cross in a substep."""
    max_stages: int
    max_substeps: int
    """In one step of the game."""


@helper
def _minmod(a: float, b: float) -> float:
    """Return the one that is nearer to zero, or zero if their signs differ."""
    return max(min(a, b), 0.0) + min(max(a, b), 0.0)


@helper
def _upwind_slope(far_behind: float, behind: float, ahead: float, far_ahead: float) -> float:
    """Return the size of the slope on the side that the information comes from, given four successive differences."""
    # Each one-sided difference is corrected by the smoother of two second differences, so kinks cause no wiggles.
    curvature = ahead - behind
    from_behind = behind + _minmod(behind - far_behind, curvature) * 0.5
    from_ahead = ahead - _minmod(far_ahead - ahead, curvature) * 0.5
    return max(max(from_behind, -from_ahead), 0.0)


@helper
def _bits(values: np.ndarray) -> np.ndarray:
    """Return non-negative floats as integers, which have the same order. Only a maximum of integers vectorises."""
    return values.view(np.int64)


@helper
def _largest(values: np.ndarray) -> float:
    """Return the largest of some non-negative floats. It overwrites the first."""
    bits = _bits(values)
    largest = 0
    for i in range(len(bits)):
        largest = max(largest, bits[i])
    bits[0] = largest
    return values[0]


@reduction
def _add_axis(
    U: np.ndarray, stencil: Stencil, axis: int, rate: np.ndarray, differences: np.ndarray, slopes: np.ndarray
) -> None:
    """Add one axis's part of the diffusion to `rate`, and subtract its part of the Hamiltonian. Fill `slopes`."""
    stride = stencil.strides[axis]
    half_gain, diffusion = stencil.gains[axis] / 2, stencil.diffusions[axis]
    is_open, following = stencil.is_open[axis], U[stride:]
    for i in range(len(following)):
        differences[i] = is_open[i] * (following[i] - U[i])

    behind, ahead, far_ahead = differences[stride:], differences[2 * stride :], differences[3 * stride :]
    is_free, out = stencil.is_free[2 * stride :], rate[2 * stride :]
    for i in range(len(slopes)):
        slope = is_free[i] * _upwind_slope(differences[i], behind[i], ahead[i], far_ahead[i])
        out[i] += is_free[i] * diffusion * (ahead[i] - behind[i]) - half_gain * slope * slope
        slopes[i] = slope


@subroutine
def _rate(
    U: np.ndarray, cost: np.ndarray, stencil: Stencil, rate: np.ndarray, scratch: np.ndarray, needs_speed: bool
) -> float:
    """Fill `rate` with the change of U per unit of backward time. Return the greatest speed in cells, if needed."""
    for ghost in range(len(stencil.ghosts)):
        U[stencil.ghosts[ghost, 0]] = U[stencil.ghosts[ghost, 1]]
    for i in range(len(U)):
        rate[i] = cost[i]

    speed = 0.0
    for axis in range(len(stencil.strides)):
        slopes = scratch[1, : len(U) - 4 * stencil.strides[axis]]
        _add_axis(U, stencil, axis, rate, scratch[0], slopes)
        if needs_speed:
            speed += stencil.gains[axis] * _largest(slopes)

    for threshold in range(len(stencil.thresholds)):
        inside, outside = stencil.thresholds[threshold, 0], stencil.thresholds[threshold, 1]
        excess = max(U[outside] - U[inside] - stencil.max_exit_rise, 0.0)
        rate[inside] -= stencil.diffusions[stencil.thresholds[threshold, 2]] * excess
    return speed


@subroutine
def _acceleration(cost: np.ndarray, stencil: Stencil, scratch: np.ndarray) -> float:
    """Return how fast `cost` can raise the speed in cells."""
    acceleration = 0.0
    for axis in range(len(stencil.strides)):
        is_open, following = stencil.is_open[axis], cost[stencil.strides[axis] :]
        rises = scratch[: len(following)]
        for i in range(len(following)):
            rises[i] = is_open[i] * abs(following[i] - cost[i])
        acceleration += stencil.gains[axis] * _largest(rises)
    return acceleration


@helper
def _euler_steps(stages: int) -> float:
    """Return the length of a stable substep of this many stages, in stable steps of Euler's method."""
    return (stages * stages + stages - 2) / 4


@helper
def _legendre_weight(stage: int) -> float:
    """Return the coefficient b of a stage of the second-order Runge-Kutta-Legendre method."""
    stage = max(stage, 2)
    return (stage * stage + stage - 2) / (2 * stage * (stage + 1))


@subroutine
def _substep(
    U: np.ndarray,
    cost: np.ndarray,
    stencil: Stencil,
    step: float,
    stages: int,
    first_rate: np.ndarray,
    work: np.ndarray,
) -> None:
    """Advance `U` in place: by Heun's method if there are two stages, and otherwise by Runge-Kutta-Legendre."""
    rate, latest, earlier, scratch = work[0], work[1], work[2], work[3:]
    euler_step = step / _euler_steps(stages)
    first_step = euler_step
    if stages > 2:
        first_step *= _legendre_weight(1)
    for i in range(len(U)):
        earlier[i] = U[i]
        latest[i] = U[i] + first_step * first_rate[i]

    for stage in range(2, stages + 1):
        of_latest, of_earlier, of_first_rate = 0.5, 0.0, 0.0
        if stages > 2:
            weight = _legendre_weight(stage)
            of_latest = (2 * stage - 1) / stage * weight / _legendre_weight(stage - 1)
            of_earlier = (1 - stage) / stage * weight / _legendre_weight(stage - 2)
            of_first_rate = _legendre_weight(stage - 1) - 1
        _rate(latest, cost, stencil, rate, scratch, False)
        # Written as changes from U, so that the value on an exit stays the same to the bit.
        for i in range(len(U)):
            change = latest[i] - U[i] + euler_step * (rate[i] + of_first_rate * first_rate[i])
            earlier[i] = U[i] + of_latest * change + of_earlier * (earlier[i] - U[i])
        latest, earlier = earlier, latest
    for i in range(len(U)):
        U[i] = latest[i]


@kernel
def advance(
    U: np.ndarray,
    early_cost: np.ndarray,
    late_cost: np.ndarray,
    stencil: Stencil,
    dt: float,
    remaining: float,
    substeps: int,
    work: np.ndarray,
) -> float:
    """Take `U` backwards by up to `substeps` substeps, in place. Return the time that remains after them.

    U is at the time `remaining` after the start of a step of length `dt`. The cost is linear in time over that step,
    and 0 on obstacles and exits. `work` is room for seven fields.

    The result is infinite if the step is sure to take more than `stencil.max_substeps`.
    """
    cost, first_rate = work[0], work[1]
    # The acceleration keeps the substeps short while U is still flat.
    acceleration = max(_acceleration(early_cost, stencil, cost), _acceleration(late_cost, stencil, cost))
    diffusion = 2 * _DIFFUSION_MARGIN * stencil.diffusions.sum()
    substeps_per_time = max(
        math.sqrt(acceleration) / stencil.courant_number, diffusion / _euler_steps(stencil.max_stages)
    )
    if not dt * substeps_per_time <= stencil.max_substeps:
        return math.inf

    for _ in range(substeps):
        speed = _rate(U, early_cost, stencil, first_rate, work[5:], True) + math.sqrt(acceleration) + 1e-300
        euler_step = 1 / (speed / _EULER_COURANT_NUMBER + diffusion)
        step = min(remaining, stencil.courant_number / speed, euler_step * _euler_steps(stencil.max_stages))
        stages = 2
        while euler_step * _euler_steps(stages) * (1 + 1e-12) < step:  # Rounding must not add a stage.
            stages += 1

        lateness = (remaining - step / 2) / dt  # Of the substep's middle.
        for i in range(len(U)):
            rise = lateness * (late_cost[i] - early_cost[i])
            cost[i] = early_cost[i] + rise
            first_rate[i] += rise
        _substep(U, cost, stencil, step, stages, first_rate, work[2:])
        remaining -= step
        if remaining <= 0:
            break
    return remaining
