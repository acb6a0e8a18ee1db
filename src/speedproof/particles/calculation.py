"""From the settings of a problem on a grid, with their files and formulas, to what the solvers take."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.core.arguments import MAX_VALUE, require_int, require_number
from speedproof.core.records import Json
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.dispatch import Solver, open_solver
from speedproof.particles.finite_volume import solver as grid_solver
from speedproof.particles.finite_volume.checks import refuse_grid_options, require_grid_problem
from speedproof.particles.finite_volume.domain import require_domain, require_sides
from speedproof.particles.finite_volume.types import Domain
from speedproof.particles.games.checks import flat_potential, require_costs, require_iteration
from speedproof.particles.games.crowds import Crowd, GridCrowd, ParticleCrowd
from speedproof.particles.games.types import GameProblem
from speedproof.particles.io import fields
from speedproof.particles.io.formula_fields import NodeFormula, formula_text, is_formula, require_constants
from speedproof.particles.io.settings import Place, Settings, is_number, require_nodes
from speedproof.particles.io.stored_field import Field
from speedproof.particles.types import Grid, Problem


@dataclass(frozen=True)
class GridMethod:
    """Stands in the place of the particles' `Solver`, where the method is "grid"."""

    backend: str


@dataclass(frozen=True, eq=False)
class Calculation:
    """A problem that is checked, and ready to solve. `game` is None unless it is one."""

    problem: Problem
    domain: Domain
    solver: Solver | GridMethod
    game: GameProblem | None

    def crowd(self, game: GameProblem) -> Crowd:
        """Return the crowd of `game` that this calculation's method moves."""
        if isinstance(self.solver, GridMethod):
            return GridCrowd(game, self.solver.backend)
        return ParticleCrowd(game, self.solver)

    def backends_used(self) -> set[str]:
        """Return the back ends that have solved for the density."""
        if isinstance(self.solver, GridMethod):
            return {self.solver.backend}
        return self.solver.dispatcher.backends_used


def load_calculation(settings: Settings, folder: Path) -> Calculation:
    """Read the files and the formulas in `settings`, and check everything. Relative paths start from `folder`."""
    sources = settings.sources(folder)
    stored = {place: fields.read_field(place.name, source.path, source.array_name) for place, source in sources.items()}
    _check_fields_differ(sources, stored)
    try:
        calculation = build_calculation(_with_arrays(settings, stored))
    except InputError as error:
        origins = [f"{place} is from {field.where}" for place, field in stored.items() if place.key in error.arguments]
        if origins:
            raise InputError(f"{error} ({'; '.join(origins)})", arguments=error.arguments) from error
        raise
    for place, field in stored.items():
        if place.key == "interaction":
            fields.check_offsets(field, calculation.problem.grid)
        else:
            fields.check_coordinates(field, calculation.problem, is_Nt_given=settings.Nt is not None)
    return calculation


def _check_fields_differ(sources: Mapping[Place, fields.FieldSource], stored: Mapping[Place, Field]) -> None:
    """Refuse two keys that both fell back on a file's only array, which is more likely a slip than meant."""
    for (place, source), (other, other_source) in itertools.combinations(sources.items(), 2):
        if source != other_source or source.array_name is not None:
            continue
        if np.array_equal(stored[place].values, stored[other].values):
            raise InputError(
                f"{source.path}: has one array for both {place} and {other}; if that is meant, name it as array.",
                arguments=(place.key, other.key),
            )


def _with_arrays(settings: Settings, stored: Mapping[Place, Field]) -> Settings:
    """Return the settings with what the public functions take, in place of files and formulas."""
    shape = _require_shape(settings, stored.get(Place("m0")))
    constants = require_constants(settings.parameters)
    values: dict[Place, object] = {}
    for place, value in settings.fields().items():
        if place in stored and place.key in ("m0", "interaction"):
            value = stored[place].values
        elif place in stored:
            value = fields.shape_for_nodes(stored[place], shape)
        elif is_formula(value):
            value = _evaluate(place, formula_text(str(place), value), settings, _grid(settings, shape), constants)
        elif is_number(value) and place.key in ("m0", "U"):
            value = np.broadcast_to(require_number(place.key, value), shape)
        values[place] = value
    if settings.coupling is not None:
        values[Place("coupling")] = _coupling_function(settings.coupling, _grid(settings, shape), constants)
    return settings.with_fields(values)


def _require_shape(settings: Settings, stored_m0: Field | None) -> tuple[int, ...]:
    """Return the number of nodes on each axis, which `m0` has, or else `nodes` states."""
    if is_formula(settings.m0) or is_number(settings.m0):
        if settings.nodes is None:
            raise InputError(
                "m0 is no array, so nodes is needed, such as nodes: 101 or nodes: [61, 31].", arguments=("m0", "nodes")
            )
        ndim = 1
        if isinstance(settings.nodes, list):
            ndim = min(max(len(settings.nodes), 1), 2)
        elif require_host_array("bounds", settings.bounds).shape == (2, 2):
            ndim = 2
        return require_nodes(settings.nodes, ndim, checks.MIN_SOLVER_NODES)

    m0 = settings.m0
    if stored_m0 is not None:
        m0 = stored_m0.values
    shape = require_host_array("m0", m0).shape
    if settings.nodes is not None and require_nodes(settings.nodes, len(shape), 1) != shape:
        raise InputError(
            f"nodes is {settings.nodes}, but m0 has shape {shape}; leave nodes out.", arguments=("nodes", "m0")
        )
    return shape


def _grid(settings: Settings, shape: tuple[int, ...]) -> Grid:
    checks.require_field("m0", np.broadcast_to(0.0, shape), checks.MIN_SOLVER_NODES)
    if settings.uses_grid:
        grid_solver.check_size(shape)
    return checks.require_grid(settings.bounds, shape, None, "m0")


def _evaluate(place: Place, text: str, settings: Settings, grid: Grid, constants: Mapping[str, float]) -> object:
    """Return the values of a formula, or for a running cost a function that gives them."""
    has_time = place.key in ("U", "running_cost")
    formula = NodeFormula(str(place), text, ("x", "y")[: grid.ndim], constants, has_time=has_time)
    if place.key == "running_cost":
        return formula.evaluate
    if place.key in ("obstacles", "exits"):
        return formula.mask(grid.axes)
    if place.key == "interaction":
        return formula.evaluate(0, *np.ix_(*_offsets(grid, settings.boundary)))
    if not formula.uses_time:
        return formula.evaluate(0, *np.ix_(*grid.axes))

    if settings.Nt is None:
        raise InputError("U is a formula, so give the number of steps as Nt.", arguments=("U", "Nt"))
    steps = require_int("Nt", settings.Nt, 1)
    checks.check_result_size(steps, grid.shape)
    frames = np.empty((steps + 1, *grid.shape))
    for frame, time in enumerate(np.linspace(0, require_number("T", settings.T, 1 / MAX_VALUE), steps + 1)):
        frames[frame] = formula.evaluate(time, *np.ix_(*grid.axes))
    return frames


def _offsets(grid: Grid, boundary: object) -> list[np.ndarray]:
    """Return every offset between two nodes of each axis. On a periodic axis they go the shorter way round."""
    offsets = []
    for size, spacing, (kind, _) in zip(grid.shape, grid.spacing, require_sides(boundary, grid.ndim), strict=True):
        reach = size - 1
        if kind == "periodic":
            reach //= 2
        offsets.append(spacing * np.arange(-reach, reach + 1))
    return offsets


def _coupling_function(value: Json, grid: Grid, constants: Mapping[str, float]) -> object:
    if isinstance(value, str):  # No file can hold a coupling, so text is a formula.
        value = {"formula": value}
    variables = ("m", "x", "y")[: 1 + grid.ndim]
    formula = NodeFormula("coupling", formula_text("coupling", value), variables, constants, has_time=True)
    return lambda time, density: formula.evaluate(time, density, *np.ix_(*grid.axes))


def build_calculation(settings: Settings) -> Calculation:
    """Check settings whose fields are arrays, as the public functions check their arguments."""
    if settings.is_game:
        settings = dataclasses.replace(settings, U=flat_potential(settings.m0, settings.Nt))
    problem = _require_problem(settings)
    domain = require_domain(problem.grid, settings.boundary, obstacles=settings.obstacles, exits=settings.exits)
    game = None
    if settings.is_game:
        game = _require_game(settings, problem, domain)
    if settings.uses_grid:
        return Calculation(problem, domain, GridMethod(grid_solver.require_backend(settings.backend)), game)
    solver = open_solver(
        problem.grid,
        bandwidth=settings.bandwidth,
        density=settings.density,
        variant=settings.variant,
        torch_device=settings.torch_device,
        chunk_size=settings.chunk_size,
        backend=settings.backend,
    )
    return Calculation(problem, domain, solver, game)


def _require_problem(settings: Settings) -> Problem:
    shared = {key: getattr(settings, key) for key in ("bounds", "T", "sigma", "coefCT", "Nt")}
    if not settings.uses_grid:
        refuse_grid_options(settings.boundary, settings.obstacles, settings.exits, return_escaped=False)
        return checks.require_problem(
            settings.m0,
            settings.U,
            **shared,
            num_particles=settings.num_particles,
            boundary=settings.boundary,
            seed=settings.seed,
        )
    if settings.trajectories is not None:
        raise InputError(
            "method 'grid' follows no particles, so it has no trajectories.", arguments=("trajectories", "method")
        )
    return require_grid_problem(settings.m0, settings.U, **shared)


def _require_game(settings: Settings, problem: Problem, domain: Domain) -> GameProblem:
    iteration = require_iteration(
        damping=settings.damping, tolerance=settings.tolerance, max_iterations=settings.max_iterations
    )
    costs = require_costs(
        problem,
        domain,
        terminal_cost=settings.terminal_cost,
        running_cost=settings.running_cost,
        congestion=settings.congestion,
        congestion_power=settings.congestion_power,
        interaction=settings.interaction,
        coupling=settings.coupling,
        exit_cost=settings.exit_cost,
    )
    return GameProblem(problem, domain, costs, iteration)
