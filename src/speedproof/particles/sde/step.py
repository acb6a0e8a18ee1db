"""One step of an SDE, with its walls, as programs that both tuned back ends translate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.particles.sde.formulas.derivative import derivative
from speedproof.particles.sde.formulas.elementary import clip, exp_of_moderate
from speedproof.particles.sde.formulas.expression import TIME, Expression, apply, as_expression, leaf, select
from speedproof.particles.sde.formulas.program import Program, build_program
from speedproof.particles.sde.types import MOVING, OVERFLOWED, UNDEFINED, Sde, Walls

_NO_EXIT = 2.0  # As a fraction of the step: later than any exit.
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Programs:
    """All the arithmetic that is particular to one SDE."""

    step: Program
    """Gives the new coordinates, status and time of stopping, which replace the first columns."""
    mean_terms: Program
    """Gives 1, and then the argument of each mean. All are 0 for a particle that has stopped."""
    observe: Program
    """Gives the quantity of each average, and then that of each marginal."""
    scalars: np.ndarray


def build_programs(sde: Sde) -> Programs:
    """Return the programs of an SDE whose drift and noise are formulas or numbers."""
    builder = _StepBuilder(sde)
    step = build_program(builder.new_columns())
    mean_terms = [select(builder.is_moving, term, 0) for term in (as_expression(1), *sde.means)]
    observed = [*sde.averages.values(), *(marginal.formula for marginal in sde.marginals.values())]
    return Programs(step, build_program(mean_terms), build_program(observed), np.array(builder.scalars))


class _Approach(NamedTuple):
    """An absorbing wall, and a particle's distances from it. A distance beyond the wall is negative."""

    side: Expression
    place: Expression
    before: Expression
    after: Expression


class _StepBuilder:
    """Builds the expressions of a step. Numbers such as dt become scalars, so that changing them compiles nothing."""

    def __init__(self, sde: Sde) -> None:
        self.scalars = list(sde.scalars)
        self._sde = sde
        self._start = [leaf("column", axis) for axis in range(sde.ndim)]
        self._status = leaf("column", sde.ndim)
        self._stop_time = leaf("column", sde.ndim + 1)
        self.is_moving = self._status.equals(MOVING)
        self._dt = self._scalar(sde.dt)
        self._root_dt = self._scalar(math.sqrt(sde.dt))

    def _scalar(self, value: float) -> Expression:
        self.scalars.append(value)
        return leaf("scalar", len(self.scalars) - 1)

    def new_columns(self) -> list[Expression]:
        """Return the coordinates, the status and the time of stopping after the step."""
        moves = [self._move(axis) for axis in range(self._sde.ndim)]
        free_end = [end for end, _ in moves]
        end = free_end
        status = as_expression(MOVING)
        fraction = as_expression(1)  # Of the step, after which a particle stops, if it does.
        if any("absorbing" in walls.kinds for walls in self._sde.walls):
            end, status, fraction = self._absorb(free_end, [variance for _, variance in moves])
        end = [self._confine(x, walls) for x, walls in zip(end, self._sde.walls, strict=True)]

        # The sum is NaN if any coordinate is.
        size = sum(map(abs, free_end[1:]), abs(free_end[0]))
        is_sound = size <= MAX_VALUE
        status = select(is_sound, status, select(size.equals(size), OVERFLOWED, UNDEFINED))
        stops = self.is_moving & ~status.equals(MOVING)
        takes_step = self.is_moving & is_sound
        return [
            *(select(takes_step, new, old) for new, old in zip(end, self._start, strict=True)),
            select(stops, status, self._status),
            select(stops, TIME + select(is_sound, fraction, 1) * self._dt, self._stop_time),
        ]

    def _move(self, axis: int) -> tuple[Expression, Expression | None]:
        """Return a coordinate after a step without walls, and the variance of its noise, if it has any."""
        drift, sigma = self._sde.drift, self._sde.sigma
        assert not callable(drift)
        assert not callable(sigma)
        end = self._start[axis] + drift[axis] * self._dt

        if isinstance(sigma, np.ndarray):
            if not sigma[axis].any():
                return end, None
            for source in np.flatnonzero(sigma[axis]).tolist():
                end = end + self._scalar(sigma[axis, source]) * self._brownian_step(source)
            return end, self._scalar(np.sum(sigma[axis] ** 2)) * self._dt

        strength = sigma[axis]
        if strength.is_constant(0):
            return end, None
        dW = self._brownian_step(axis)
        end = end + strength * dW
        if self._sde.scheme == "milstein":
            slope = derivative(strength, axis)
            if not slope.is_constant(0):
                # Where sqrt(x) is 0 its slope is infinite, and the product would be NaN.
                end = end + select(strength.equals(0), 0, 0.5 * strength * slope) * (dW * dW - self._dt)
        return end, strength * strength * self._dt

    def _brownian_step(self, source: int) -> Expression:
        return self._root_dt * leaf("normal", source)

    def _absorb(
        self, free_end: list[Expression], variances: list[Expression | None]
    ) -> tuple[list[Expression], Expression, Expression]:
        """Cut the step at the first absorbing wall that it touches. Return its end, the status and the fraction."""
        first = as_expression(_NO_EXIT)
        status = as_expression(MOVING)
        nearer_walls = {}
        for axis, walls in enumerate(self._sde.walls):
            if "absorbing" in walls.kinds:
                wall = nearer_walls[axis] = self._nearer_wall(axis, self._confine(free_end[axis], walls))
                fraction = _touch(wall, leaf("uniform", axis), variances[axis])
                status = select(fraction < first, wall.side, status)
                first = select(fraction < first, fraction, first)

        stays = status.equals(MOVING)
        ends = [select(stays, new, old + first * (new - old)) for old, new in zip(self._start, free_end, strict=True)]
        for axis, wall in nearer_walls.items():
            ends[axis] = select(status.equals(wall.side), wall.place, ends[axis])
        return ends, status, first

    def _nearer_wall(self, axis: int, end: Expression) -> _Approach:
        """Return how the step approaches the absorbing wall of an axis. Of two, it is the likelier one to touch."""
        walls, start = self._sde.walls[axis], self._start[axis]
        low, high = self._scalar(walls.low), self._scalar(walls.high)
        to_low = _Approach(as_expression(2 * axis), low, start - low, end - low)
        to_high = _Approach(as_expression(2 * axis + 1), high, high - start, high - end)
        if walls.kinds[1] != "absorbing":
            return to_low
        if walls.kinds[0] != "absorbing":
            return to_high
        is_high = to_high.before * to_high.after < to_low.before * to_low.after
        return _Approach(*(select(is_high, *pair) for pair in zip(to_high, to_low, strict=True)))

    def _confine(self, x: Expression, walls: Walls) -> Expression:
        """Wrap or reflect a coordinate. One that is inside keeps its bits."""
        if walls.kinds in (("periodic", "periodic"), ("reflecting", "reflecting")):
            low, high = self._scalar(walls.low), self._scalar(walls.high)
            length = high - low
            if walls.kinds[0] == "periodic":
                inside = low + _wrap(x - low, length)
            else:
                inside = high - abs(_wrap(x - low, 2 * length) - length)
            return select((x < low) | (x > high), clip(inside, low, high), x)
        if walls.kinds[0] == "reflecting":
            low = self._scalar(walls.low)
            return select(x < low, 2 * low - x, x)
        if walls.kinds[1] == "reflecting":
            high = self._scalar(walls.high)
            return select(x > high, 2 * high - x, x)
        return x


def _touch(wall: _Approach, uniform: Expression, variance: Expression | None) -> Expression:
    """Return the fraction of the step after which it touches the wall, or `_NO_EXIT`."""
    touches = wall.after <= 0
    if variance is not None:
        # A path that ends inside may have crossed and come back. This is the Brownian bridge's chance of that.
        # No uniform number is as small as exp(-40).
        exponent = wall.before * wall.after * (-2 / variance)
        touches = touches | (uniform < exp_of_moderate(clip(exponent, -40, 0)))
    return select(touches, wall.before / (wall.before + abs(wall.after) + _TINY), _NO_EXIT)


def _wrap(x: Expression, period: Expression) -> Expression:
    """Return x % period, to rounding. The one division is shared by all particles."""
    return x - period * apply("floor", x * (1 / period))
