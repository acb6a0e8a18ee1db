"""The arguments of `simulate`, as a whole."""

import math
from collections.abc import Mapping

import numpy as np

from speedproof.core.arguments import MAX_VALUE, require_choice, require_finite, require_int, require_number
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles.checks import MAX_PARTICLES, require_particle_count, require_seed
from speedproof.particles.sde.checks.functions import wrap_function
from speedproof.particles.sde.checks.symbols import Symbols, require_axes, require_parameters
from speedproof.particles.sde.checks.walls import is_list, place_within, require_walls
from speedproof.particles.sde.formulas.expression import Expression
from speedproof.particles.sde.types import MAX_AXES, MAX_OBSERVED, FieldFunction, Marginal, Sde

MAX_STEPS = 1_000_000_000
MAX_COORDINATES = 2**30
MAX_RECORDED_VALUES = 2**28
MAX_MARGINAL_NODES = 2**16

_DEFAULT_RECORDS = 100
_SCHEMES = ("euler", "milstein")


def require_sde(
    x0: object,
    drift: object,
    sigma: object,
    *,
    T: object,
    Nt: object,
    seed: object = 0,
    num_particles: object = None,
    parameters: object = None,
    axes: object = None,
    scheme: object = "euler",
    bounds: object = None,
    boundary: object = None,
    record_every: object = None,
    averages: object = None,
    marginals: object = None,
    keeps_paths: bool = False,
) -> Sde:
    """Return the SDE that these arguments of `simulate` state. `keeps_paths` says whether it has `trajectories`."""
    if isinstance(Nt, float) and Nt.is_integer():
        Nt = int(Nt)
    steps = require_int("Nt", Nt, 1, MAX_STEPS)
    points, count = _require_start(x0, num_particles, _formula_count(drift))
    ndim = points.shape[1]
    axis_names = require_axes(axes, ndim)
    walls = require_walls(axis_names, bounds, boundary)
    values = require_parameters(parameters, axis_names, count)

    symbols = Symbols(axis_names, values)
    checked_drift = _require_field("drift", drift, points, symbols, values)
    checked_sigma = _require_sigma(sigma, points, symbols, values)
    checked_averages = _require_averages(averages, symbols)
    checked_marginals = _require_marginals(marginals, symbols)
    sde = Sde(
        axes=axis_names,
        x0=np.broadcast_to(place_within(points, axis_names, walls), (count, ndim)),
        drift=checked_drift,
        sigma=checked_sigma,
        parameters=values,
        scalars=tuple(symbols.scalars),
        means=symbols.means,
        walls=walls,
        dt=require_number("T", T, 1 / MAX_VALUE) / steps,
        steps=steps,
        scheme=_require_scheme(scheme),
        seed=require_seed(seed),
        record_every=_require_record_every(record_every, steps, keeps_paths),
        averages=checked_averages,
        marginals=checked_marginals,
    )
    _check_record_size(sde)
    return sde


def _formula_count(drift: object) -> int | None:
    """Return the number of axes that the drift implies, if it does."""
    if is_list(drift):
        return len(drift)
    return None


def _require_start(x0: object, num_particles: object, ndim: int | None) -> tuple[np.ndarray, int]:
    """Return the starting points, (particles, axes) or the one that all share, and the number of particles."""
    points = require_host_array("x0", x0)
    given_shape = points.shape
    if points.ndim == 0:
        points = np.broadcast_to(points, (1, ndim or 1))
    elif points.ndim == 1:
        is_one_point = len(points) == ndim or (ndim is None and num_particles not in (None, len(points)))
        if is_one_point:
            points = points[None]
        else:
            points = points[:, None]
    if points.ndim != 2 or points.size == 0:
        raise InputError(
            f"x0 has shape {given_shape}; give (particles, axes), or one point with num_particles.", arguments=("x0",)
        )

    count, columns = points.shape
    fix = "x0 needs a column for each"
    if count == ndim or (ndim is None and count <= MAX_AXES):
        fix = "give x0.T, so that it has a column for each"
    if ndim not in (None, columns):
        raise InputError(f"x0 has shape {given_shape}, but drift is for {ndim} axes; {fix}.", arguments=("x0", "drift"))
    if columns > MAX_AXES:
        raise InputError(f"x0 has shape {given_shape}, but the limit is {MAX_AXES} axes.", arguments=("x0",))
    if num_particles is not None:
        wanted = require_particle_count(num_particles)
        if count not in (1, wanted):
            raise InputError(
                f"num_particles is {wanted:,}, but x0 has {count:,} points; give one point, or leave it out.",
                arguments=("num_particles", "x0"),
            )
        count = wanted
    if count > MAX_PARTICLES or count * columns > MAX_COORDINATES:
        raise InputError(
            f"{count:,} particles on {columns} axes are too many; the limits are {MAX_PARTICLES:,} particles, "
            f"and {MAX_COORDINATES:,} coordinates in all.",
            arguments=("x0", "num_particles"),
        )
    stopped = np.flatnonzero(np.isnan(points[:, 0]))
    if len(stopped):
        raise InputError(
            f"x0[{stopped[0]}, 0] is nan, as it is in `positions` for a particle that has stopped; to go on with the "
            "others, give x0[~np.isnan(x0[:, 0])].",
            arguments=("x0",),
        )
    return require_finite("x0", points), count


def _require_field(
    name: str, value: object, points: np.ndarray, symbols: Symbols, parameters: Mapping[str, float | np.ndarray]
) -> tuple[Expression, ...] | FieldFunction:
    """Return the drift, or the noise's diagonal: a function, or an expression for each axis."""
    if callable(value):
        return wrap_function(name, value, points, parameters)
    ndim = points.shape[1]
    if not is_list(value):
        if name == "drift" and isinstance(value, str) and ndim > 1:
            raise InputError(
                f"drift is one formula, but x0 has {ndim} axes; give a list with one for each.",
                arguments=("drift", "x0"),
            )
        return (symbols.expression(name, value),) * ndim
    entries = list(value)
    if len(entries) != ndim:
        raise InputError(
            f"{name} has {len(entries):,} entries, but there are {ndim} axes. "
            "Values that differ between particles go in parameters.",
            arguments=(name,),
        )
    return tuple(symbols.expression(f"{name}[{axis}]", entry) for axis, entry in enumerate(entries))


def _require_sigma(
    sigma: object, points: np.ndarray, symbols: Symbols, parameters: Mapping[str, float | np.ndarray]
) -> tuple[Expression, ...] | FieldFunction | np.ndarray:
    if not is_list(sigma) or not all(map(is_list, sigma)):
        return _require_field("sigma", sigma, points, symbols, parameters)
    if any(isinstance(entry, str) for row in sigma for entry in row):  # type: ignore[attr-defined]
        raise InputError(
            "a matrix for sigma must be of numbers. Formulas make a diagonal: give a list with one for each axis.",
            arguments=("sigma",),
        )
    matrix, ndim = require_host_array("sigma", sigma), points.shape[1]
    if matrix.ndim != 2 or len(matrix) != ndim or not 1 <= matrix.shape[1] <= MAX_AXES:
        raise InputError(
            f"sigma has shape {matrix.shape}; a matrix needs a row for each of the {ndim} axes, and a column for each "
            f"of up to {MAX_AXES} sources of noise.",
            arguments=("sigma",),
        )
    return require_finite("sigma", matrix)


def _require_scheme(scheme: object) -> str:
    if isinstance(scheme, str) and scheme.strip().lower().replace("_", "-") == "euler-maruyama":
        return "euler"
    return require_choice("scheme", scheme, _SCHEMES)


def _require_record_every(record_every: object, steps: int, keeps_paths: bool) -> int:
    if record_every is not None:
        return min(require_int("record_every", record_every, 1), steps)
    if keeps_paths:
        return 1
    return math.ceil(steps / _DEFAULT_RECORDS)


def _require_observed(name: str, value: object, example: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InputError(f"{name} is {value!r:.60}; give a dict such as {example}.", arguments=(name,))
    if len(value) > MAX_OBSERVED:
        raise InputError(f"{name} has {len(value):,} entries; the limit is {MAX_OBSERVED}.", arguments=(name,))
    return value


def _require_averages(averages: object, symbols: Symbols) -> dict[str, Expression]:
    """Return each average's formula by its name. In a list, a formula is its own name."""
    if averages is None:
        return {}
    if isinstance(averages, str):
        averages = [averages]
    if isinstance(averages, list | tuple) and all(isinstance(formula, str) for formula in averages):
        averages = {formula: formula for formula in averages}
    formulas = _require_observed("averages", averages, "{'energy': 'x**2 / 2'}")
    return {name: symbols.expression(f"averages[{name!r:.40}]", formula) for name, formula in formulas.items()}


def _require_marginals(marginals: object, symbols: Symbols) -> dict[str, Marginal]:
    if marginals is None:
        return {}
    checked = {}
    for formula, given in _require_observed("marginals", marginals, "{'x': np.linspace(-3, 3, 61)}").items():
        place = f"marginals[{formula!r:.40}]"
        nodes = require_host_array(place, given)
        if nodes.ndim != 1 or not 2 <= len(nodes) <= MAX_MARGINAL_NODES:
            raise InputError(
                f"{place} has shape {nodes.shape}; give from 2 to {MAX_MARGINAL_NODES:,} nodes.",
                arguments=("marginals",),
            )
        nodes = require_finite(place, nodes)
        even, spacing = np.linspace(nodes[0], nodes[-1], len(nodes), retstep=True)
        if not spacing >= 1 / MAX_VALUE or np.abs(nodes - even).max() > spacing / 100:
            raise InputError(
                f"{place} must be evenly spaced and ascending, as from np.linspace. For a logarithmic scale, ask for "
                "a formula such as 'log(x)'.",
                arguments=("marginals",),
            )
        checked[formula] = Marginal(symbols.expression(place, formula), even)
    return checked


def _check_record_size(sde: Sde) -> None:
    values = sde.record_count * (2 + sde.ndim + sde.ndim**2 + len(sde.averages) + sde.node_count)
    if values > MAX_RECORDED_VALUES:
        raise InputError(
            f"{sde.record_count:,} records would hold {values:,} values; the limit is {MAX_RECORDED_VALUES:,}. "
            "Raise record_every.",
            arguments=("record_every",),
        )
