"""The names that formulas may use, and the arguments that hold formulas."""

import keyword
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from speedproof.core.arguments import require_finite, require_number
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles.sde.formulas.expression import TIME, Expression, as_expression, leaf
from speedproof.particles.sde.formulas.parser import FormulaReader
from speedproof.particles.sde.types import MAX_PARTICLE_PARAMETERS, first_parameter_column

MAX_PARAMETERS = 1000


def require_axes(axes: object, ndim: int) -> tuple[str, ...]:
    """Return the names of the axes. By default they are x, y and z, or x1, x2... for more than three."""
    if axes is None:
        if ndim <= 3:
            return tuple("xyz"[:ndim])
        return tuple(f"x{axis + 1}" for axis in range(ndim))
    if not isinstance(axes, list | tuple) or len(axes) != ndim:
        raise InputError(f"axes is {axes!r:.80}; give a list of {ndim} names.", arguments=("axes",))
    names = tuple(_require_name("axes", name) for name in axes)
    if len(set(names)) < ndim:
        raise InputError(f"axes is {axes!r:.80}; each name may stand only once.", arguments=("axes",))
    return names


def _require_name(argument: str, name: object) -> str:
    """Return a name as Python's parser spells it, which makes the micro sign a Greek mu, for example."""
    if not isinstance(name, str) or not name.isidentifier():
        reason = "use letters, digits and _, starting with a letter"
    elif keyword.iskeyword(name):
        reason = f"Python reserves that word, so use another, such as {name}_"
    elif name == "t":
        reason = "that is the time"
    else:
        return unicodedata.normalize("NFKC", name)
    raise InputError(f"{argument} has the name {name!r:.60}; {reason}.", arguments=(argument,))


def require_parameters(parameters: object, axes: Sequence[str], count: int) -> dict[str, float | np.ndarray]:
    """Return each parameter as a number, or as a read-only array with a value for each particle."""
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping):
        raise InputError(
            f"parameters is {parameters!r:.60}; give a dict, such as {{'k': 2.0}}.", arguments=("parameters",)
        )
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(
            f"parameters has {len(parameters):,} names; the limit is {MAX_PARAMETERS:,}.", arguments=("parameters",)
        )

    checked: dict[str, float | np.ndarray] = {}
    for given_name, value in parameters.items():
        name = _require_name("parameters", given_name)
        if name in axes:
            raise InputError(f"parameters has the name {name!r}, which is an axis.", arguments=("parameters",))
        place = f"parameters[{name!r}]"
        values = require_host_array(place, value)
        if values.ndim == 0:
            checked[name] = require_number(place, float(values))
        elif values.shape in ((count,), (count, 1)):
            column = require_finite(place, values).reshape(count)
            column.flags.writeable = False  # Of this view only.
            checked[name] = column
        else:
            raise InputError(
                f"{place} has shape {values.shape}; give one number, or one for each of the {count:,} particles.",
                arguments=("parameters",),
            )
    if sum(isinstance(values, np.ndarray) for values in checked.values()) > MAX_PARTICLE_PARAMETERS:
        raise InputError(
            f"more than {MAX_PARTICLE_PARAMETERS} parameters have a value for each particle; that is the limit.",
            arguments=("parameters",),
        )
    return checked


class Symbols:
    """Turns the formulas and the numbers of one simulation into expressions, and collects its scalars and means."""

    def __init__(self, axes: Sequence[str], parameters: Mapping[str, float | np.ndarray]) -> None:
        self.scalars: list[float] = []
        coordinates = [leaf("column", axis) for axis in range(len(axes))]
        names = {"t": TIME}
        # The usual names always work, unless the user has given them another meaning.
        names.update(zip("xyz", coordinates, strict=False))
        names.update({f"x{axis + 1}": coordinate for axis, coordinate in enumerate(coordinates)})
        names.update(zip(axes, coordinates, strict=True))

        next_column = first_parameter_column(len(axes))
        for name, values in parameters.items():
            if isinstance(values, np.ndarray):
                names[name] = leaf("column", next_column)
                next_column += 1
            else:
                names[name] = self._scalar(values)
        self._reader = FormulaReader(names)

    @property
    def means(self) -> tuple[Expression, ...]:
        """The arguments of the means that the formulas have used so far."""
        return tuple(self._reader.means)

    def _scalar(self, value: float) -> Expression:
        self.scalars.append(value)
        return leaf("scalar", len(self.scalars) - 1)

    def expression(self, place: str, entry: object) -> Expression:
        """Return what a formula or a number means. `place` is what an error calls it."""
        if isinstance(entry, str):
            return self._reader.read(place, entry)
        if callable(entry) or np.ndim(np.array(entry, object)):
            raise InputError(
                f"{place} is {entry!r:.60}; give a formula as text, or a number. A function must serve all axes at "
                "once, and values that differ between particles go in parameters.",
                arguments=(place.partition("[")[0],),
            )
        number = require_number(place, entry)
        if number == 0:  # An axis without noise needs no random numbers.
            return as_expression(0)
        return self._scalar(number)
