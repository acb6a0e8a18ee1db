"""A drift or a noise that is a Python function."""

import inspect
from collections.abc import Callable, Collection, Mapping

import numpy as np

from speedproof.core.arguments import require_real_array
from speedproof.errors import InputError
from speedproof.particles.sde.types import MAX_AXES, FieldFunction

_TIME_NAMES = ("t", "time")
_TRIAL_COUNT = MAX_AXES + 1  # So that the particles can't be mistaken for the axes.


def wrap_function(
    name: str, function: Callable[..., object], x0: np.ndarray, parameters: Mapping[str, float | np.ndarray]
) -> FieldFunction:
    """Return `function` in the form that the back ends call, with a check of each result.

    Its arguments are matched by name, so that `f(x)`, `f(x, t)` and `f(t, x)` all work: `t` is the time, a parameter's
    name gets that parameter, and the one that remains gets the positions.
    """
    arguments = _arguments_of(name, function, parameters)

    def call(positions: np.ndarray, time: float, parameters: Mapping[str, float | np.ndarray]) -> object:
        # The function gets a copy, since it may well compute its result in place.
        known = {**dict.fromkeys(_TIME_NAMES, time), **parameters}
        by_position, by_keyword = [], {}
        for argument in arguments:
            if argument.name in known:
                value = known[argument.name]
            else:
                value = positions.copy(order="K")
            if argument.kind == argument.POSITIONAL_ONLY:
                by_position.append(value)
            else:
                by_keyword[argument.name] = value
        return function(*by_position, **by_keyword)

    columns = [argument.name for argument in arguments if isinstance(parameters.get(argument.name), np.ndarray)]
    if columns:
        _check_broadcasting(name, call, x0, parameters, columns)
    return lambda positions, time, values: _require_result(name, call(positions, time, values), positions.shape)


def _check_broadcasting(
    name: str,
    call: Callable[..., object],
    x0: np.ndarray,
    parameters: Mapping[str, float | np.ndarray],
    columns: list[str],
) -> None:
    """Refuse a function such as `-k * x`, which sets the particles' values of k against the axes of x.

    In 1-D its result has a value for each pair of particles, which may exhaust the memory. So it is tried on a few.
    `columns` names the parameters that it takes and that have a value for each particle.
    """
    few = np.arange(_TRIAL_COUNT) % len(x0)

    def fits(shape: tuple[int, ...]) -> bool:
        values = {**parameters, **{column: np.resize(parameters[column], shape) for column in columns}}
        try:
            with np.errstate(all="ignore"):
                _require_result(name, call(x0[few], 0.0, values), (_TRIAL_COUNT, x0.shape[1]))
        except Exception:  # The function may need all the particles. If it is at fault, the run will show that.
            return False
        return True

    if not fits((_TRIAL_COUNT,)) and fits((_TRIAL_COUNT, 1)):
        raise InputError(
            f"{name} gets the positions as (particles, axes), but {columns[0]} as (particles,); "
            f"write {columns[0]}[:, None] in the function.",
            arguments=(name, "parameters"),
        )


def _arguments_of(
    name: str, function: Callable[..., object], parameter_names: Collection[str]
) -> list[inspect.Parameter]:
    """Return the arguments that a call must fill."""
    only_positions = [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some compiled functions, such as NumPy's, have none.
        return only_positions

    known = {*_TIME_NAMES, *parameter_names}
    arguments, others = [], []
    for argument in signature.parameters.values():
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if argument.name in known:
            arguments.append(argument)
        elif argument.default is argument.empty:
            arguments.append(argument)
            others.append(argument.name)
    if len(others) > 1:
        raise InputError(
            f"{name} takes {', '.join(others)}, but only one argument gets the positions, (particles, axes). "
            "Call the time t, and give any other in parameters.",
            arguments=(name,),
        )
    return arguments


def _require_result(name: str, result: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return a function's result as (particles, axes). A list has an entry for each axis."""
    count, ndim = shape
    try:
        if isinstance(result, list | tuple) and len(result) == ndim:
            result = np.column_stack([np.broadcast_to(np.ravel(entry), count) for entry in result])
        values = require_real_array(f"the result of {name}", result)
        if ndim == 1 and values.ndim == 1:
            values = values[:, None]
        return np.broadcast_to(values.astype(float, copy=False), shape)
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"the result of {name} doesn't fit its positions, which have shape {shape}; "
            "return an array like them, or a list with an array for each axis.",
            arguments=(name,),
        ) from None
