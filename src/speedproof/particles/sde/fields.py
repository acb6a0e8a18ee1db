"""The values of a drift or a noise at many particles, in NumPy, whether it is made of formulas or is a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from speedproof.particles.sde.formulas.expression import Expression, in_order
from speedproof.particles.sde.types import FieldFunction, Sde, first_parameter_column

_DIFFERENCE_STEP = 1e-6  # As a fraction of the coordinate.
_SMALLEST_SCALE = 1e-4  # Of a coordinate, as a fraction of the largest. A step far below that would drown in rounding.

# The operations that NumPy doesn't know by the same name.
_RENAMED: dict[str, Callable[..., np.ndarray]] = {
    "atan": np.arctan,
    "atan2": np.arctan2,
    "min": np.minimum,
    "max": np.maximum,
    "not": np.logical_not,
    "select": np.where,
}


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Some of an SDE's particles at one time."""

    sde: Sde
    positions: np.ndarray
    time: float
    parameters: dict[str, float | np.ndarray]
    means: Sequence[float] = ()

    @classmethod
    def of(cls, sde: Sde, positions: np.ndarray, time: float, chosen: np.ndarray | slice) -> "Ensemble":
        """Return the `chosen` ones of all the particles, with their means."""
        parameters = dict(sde.parameters)
        for name, values in parameters.items():
            if isinstance(values, np.ndarray):
                parameters[name] = values[chosen]
        ensemble = cls(sde, positions[chosen], time, parameters)
        return replace(ensemble, means=[float(np.mean(ensemble.evaluate(term))) for term in sde.means])

    def evaluate(self, formula: Expression) -> np.ndarray:
        """Return a formula's value at each particle."""
        parts = in_order([formula])
        last_users = {operand: part for part in parts for operand in part.operands}
        values: dict[Expression, np.ndarray | float] = {}
        with np.errstate(all="ignore"):  # A NaN or an infinity is reported once, as a particle that has diverged.
            for part in parts:
                if part.operands:
                    operation = _RENAMED.get(part.operation) or getattr(np, part.operation)
                    values[part] = operation(*(values[operand] for operand in part.operands))
                else:
                    values[part] = self._input(part)
                for operand in set(part.operands):
                    if last_users[operand] is part:
                        del values[operand]  # Or a long formula would hold an array for each of its parts.
        return np.broadcast_to(values[formula], len(self.positions))

    def _input(self, part: Expression) -> np.ndarray | float:
        if part.operation == "constant":
            return part.value
        if part.operation == "time":
            return self.time
        if part.operation == "scalar":
            return self.sde.scalars[part.index]
        if part.operation == "mean":
            return self.means[part.index]
        if part.index < self.sde.ndim:
            return self.positions[:, part.index]
        columns = [values for values in self.parameters.values() if isinstance(values, np.ndarray)]
        return columns[part.index - first_parameter_column(self.sde.ndim)]

    def field(self, field: Sequence[Expression] | FieldFunction) -> np.ndarray:
        """Return the drift, or the noise's diagonal, at each particle: (particles, axes)."""
        if callable(field):
            return field(self.positions, self.time, self.parameters)
        return np.stack([self.evaluate(formula) for formula in field]).T

    def slopes(self, field: Sequence[Expression] | FieldFunction, axis: int) -> np.ndarray:
        """Return the derivative of `field` by one coordinate, (particles, axes), by central differences."""
        size = np.abs(self.positions[:, axis])
        # Neighbours move in opposite directions, so that a mean which a function takes stays nearly as it is.
        directions = 1 - 2 * (np.arange(len(size)) % 2)
        shift = np.zeros_like(self.positions)
        shift[:, axis] = _DIFFERENCE_STEP * directions * np.maximum(size, _SMALLEST_SCALE * (size.max() or 1))
        ahead = replace(self, positions=self.positions + shift).field(field)
        behind = replace(self, positions=self.positions - shift).field(field)
        with np.errstate(all="ignore"):
            return (ahead - behind) / (2 * shift[:, axis, None])
