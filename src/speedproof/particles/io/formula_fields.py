"""Fields and masks that a problem states as formulas, such as `{formula: "x**2 + y**2 < 1"}`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.errors import InputError
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.checks.symbols import require_parameters
from speedproof.particles.sde.fields import Ensemble
from speedproof.particles.sde.formulas.expression import TIME, as_expression, in_order, leaf
from speedproof.particles.sde.formulas.parser import FormulaReader

_DECIMALS_OF_A_SPACING = 9


def is_formula(value: object) -> bool:
    """Return whether a key's value is a formula. Bare text is not, since that names a file."""
    return isinstance(value, Mapping) and "formula" in value


def formula_text(place: str, value: object) -> str:
    """Return the text of `{formula: TEXT}`. `place` is what an error calls it, such as "exits['north']"."""
    if not isinstance(value, Mapping) or len(value) != 1 or not isinstance(value.get("formula"), str | int | float):
        raise InputError(
            f'{place} is {value!r:.60}; give {{formula: "..."}}, with quotes, or YAML cuts it at a comma.',
            arguments=(place,),
        )
    return str(value["formula"])


def require_constants(parameters: object) -> dict[str, float]:
    """Return the `parameters` of a problem on a grid, each of which is one number."""
    if isinstance(parameters, Mapping):
        parameters = {name: require_number(f"parameters[{name!r}]", value) for name, value in parameters.items()}
    return {name: float(value) for name, value in require_parameters(parameters, ("x", "y", "m"), 1).items()}


class NodeFormula:
    """A formula of values that each node has, such as x and y, and perhaps of the time."""

    def __init__(
        self, place: str, text: str, variables: Sequence[str], constants: Mapping[str, float], *, has_time: bool = False
    ) -> None:
        """Read `text`. It may use `variables`, `constants`, and `t` if it `has_time`."""
        names = {name: leaf("column", column) for column, name in enumerate(variables)}
        if has_time:
            names["t"] = TIME
        names.update({name: as_expression(value) for name, value in constants.items()})
        reader = FormulaReader(names)
        self._expression = reader.read(place, text)
        if reader.means:
            raise InputError(f"{place} has a mean, which only the formulas of an SDE may have.", arguments=(place,))
        # The nodes are evaluated as the particles of an SDE at rest, which has an axis for each variable.
        self._at_rest = require_sde(np.zeros((1, len(variables))), [0] * len(variables), 0, T=1, Nt=1)

    @property
    def uses_time(self) -> bool:
        """Whether the formula has `t`."""
        return any(part is TIME for part in in_order([self._expression]))

    def evaluate(self, time: float, *variables: np.ndarray) -> np.ndarray:
        """Return the value at each node. The variables are broadcast against each other."""
        arrays = np.broadcast_arrays(*variables)
        columns = np.stack(arrays).reshape(len(arrays), -1).T
        values = Ensemble(self._at_rest, columns, time, {}).evaluate(self._expression)
        return np.array(values, np.float64).reshape(arrays[0].shape)

    def mask(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """Return 1 at the nodes where the formula holds. A value that is no count of true comparisons is kept."""
        values = self.evaluate(0, *np.ix_(*map(_as_decimals, axes)))
        # A sum of shapes is 2 where two of them overlap.
        return np.where((values > 1) & (values == np.floor(values)), 1, values)


def _as_decimals(nodes: np.ndarray) -> np.ndarray:
    """Return the nodes as a person would write them, so that `x <= 0.3` holds at 0.30000000000000004."""
    rounded = np.round(nodes, _DECIMALS_OF_A_SPACING - math.floor(math.log10(nodes[1] - nodes[0])))
    rounded[[0, -1]] = nodes[[0, -1]]
    return rounded
