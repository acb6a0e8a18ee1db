"""A problem as a file or a workflow case states it: the arguments of `solve_fp_system` or `solve_mfg`, by name.

Workflow cases must run on a machine without pydantic, so this module doesn't need it. `problem_file` does.
"""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.device import Device
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.dispatch import Solver, open_solver
from speedproof.particles.finite_volume.domain import require_domain
from speedproof.particles.games.checks import flat_potential, require_costs, require_iteration
from speedproof.particles.games.types import GameProblem
from speedproof.particles.io.fields import FieldSource, check_coordinates, parse_source, read_field, shape_for_nodes
from speedproof.particles.io.stored_field import FIELDS, Field
from speedproof.particles.types import Problem

_GAME_KEYS = ("terminal_cost", "congestion", "running_cost", "damping", "tolerance", "max_iterations")
_REQUIRED_TO_SOLVE = ("m0", "U", "bounds", "T", "sigma")
_REQUIRED_FOR_A_GAME = ("m0", "terminal_cost", "bounds", "T", "Nt", "sigma")
_NUMBER = re.compile(r"[-+]?(\d*\.?\d+|(\d+\.?\d*|\.\d+)[eE][-+]?\d+)")


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The arguments of `solve_fp_system` and `solve_mfg`, with their defaults. The values are not checked yet.

    A field, such as `m0`, is an array, a list of values, or what `parse_source` reads.
    """

    m0: object
    U: object = None
    bounds: object
    T: object
    sigma: object
    coefCT: object = 0.5
    num_particles: object = 5000
    boundary: object = "periodic"
    bandwidth: object = "scott"
    seed: object = 0
    density: object = "kde"
    Nt: object = None
    trajectories: str | None = None
    chunk_size: int | None = None
    variant: object = None
    torch_device: object = None
    backend: str | Device = "auto"
    terminal_cost: object = None
    congestion: object = 0.0
    running_cost: object = None
    damping: object = 0.1
    tolerance: object = 1e-3
    max_iterations: object = 200

    @classmethod
    def from_keys(cls, values: Mapping[str, Json]) -> Self:
        """Return the settings that `values` state, if those are the keys of one of the two functions."""
        for key in values:
            if key not in KEYS:
                raise InputError(unknown_name("key", key, KEYS))

        required: tuple[str, ...] = _REQUIRED_TO_SOLVE
        game_keys = [key for key in values if key in _GAME_KEYS]
        if "terminal_cost" in values:
            required = _REQUIRED_FOR_A_GAME
            if "U" in values:
                raise InputError("give U, or terminal_cost for a game, not both.")
        elif game_keys:
            raise InputError(f"{game_keys[0]} is for a game, which has terminal_cost in place of U.")

        missing = tuple(key for key in required if values.get(key) is None)
        if len(missing) == 1:
            raise InputError(f"{missing[0]} is missing.", arguments=missing)
        if missing:
            raise InputError(f"{' and '.join(missing)} are missing.", arguments=missing)
        return cls(**values)

    @property
    def is_game(self) -> bool:
        """Whether these are the arguments of `solve_mfg`."""
        return self.terminal_cost is not None

    def options(self) -> dict[str, Json]:
        """Return the arguments of the function that these are for, but for the fields and the trajectories."""
        left_out = {*FIELDS, "trajectories"}
        if not self.is_game:
            left_out.update(_GAME_KEYS)
        return {key: getattr(self, key) for key in KEYS if key not in left_out}

    def sources(self, folder: Path) -> dict[str, FieldSource]:
        """Return the source of each field that is in a file. Relative paths start from `folder`."""
        sources = {}
        for key in FIELDS:
            value = getattr(self, key)
            if value is not None and not isinstance(value, list):
                sources[key] = parse_source(key, value, folder)
        return sources


KEYS = tuple(field.name for field in dataclasses.fields(Settings))


@dataclass(frozen=True, eq=False)
class Calculation:
    """A problem that is checked, and ready to solve. `game` is None unless it is one."""

    problem: Problem
    solver: Solver
    game: GameProblem | None


def parse_numbers(value: Json) -> Json:
    """Return `value` with each text that spells a number as that number, also within lists.

    A number is text if it is quoted or has a leading zero. In the workflow's config, which is YAML 1.1, so are
    1e5 and -.5.
    """
    if isinstance(value, list):
        return [parse_numbers(item) for item in value]
    if not isinstance(value, str) or not _NUMBER.fullmatch(value.strip()):
        return value
    number = float(value)
    if number.is_integer() and abs(number) < 2**53:
        return int(number)
    return number


def parse_bounds(value: Json) -> Json:
    """Return bounds as lists of numbers. YAML has no tuples, so it leaves `(0, 1)` as text, or splits it at commas."""
    text = str(value)
    numbers = re.sub(r"[()\[\]']", "", text).split(",")
    if "(" in text and len(numbers) in (2, 4):
        with suppress(ValueError):
            return np.array(numbers, float).reshape(-1, 2).squeeze().tolist()
    return parse_numbers(value)


def load_calculation(settings: Settings, folder: Path) -> Calculation:
    """Read the files that `settings` name, and check everything. Relative paths start from `folder`."""
    sources = settings.sources(folder)
    fields = {key: read_field(key, source.path, source.array_name) for key, source in sources.items()}
    _check_fields_differ(sources, fields)
    try:
        calculation = build_calculation(_with_arrays(settings, fields))
    except InputError as error:
        origins = [f"{key} is from {field.where}" for key, field in fields.items() if key in error.arguments]
        if origins:
            raise InputError(f"{error} ({'; '.join(origins)})", arguments=error.arguments) from error
        raise
    for field in fields.values():
        check_coordinates(field, calculation.problem, is_Nt_given=settings.Nt is not None)
    return calculation


def _check_fields_differ(sources: Mapping[str, FieldSource], fields: Mapping[str, Field]) -> None:
    """Refuse two keys that both fell back on a file's only array, which is more likely a slip than meant."""
    for (key, source), (other_key, other_source) in itertools.combinations(sources.items(), 2):
        if source != other_source or source.array_name is not None:
            continue
        if np.array_equal(fields[key].values, fields[other_key].values):
            raise InputError(
                f"{source.path}: has one array for both {key} and {other_key}; if that is meant, name it as array.",
                arguments=(key, other_key),
            )


def _with_arrays(settings: Settings, fields: Mapping[str, Field]) -> Settings:
    """Return the settings with arrays in place of the names of files. `m0` decides how the others are shaped."""
    if "m0" in fields:
        settings = dataclasses.replace(settings, m0=fields["m0"].values)
    nodes = require_host_array("m0", settings.m0).shape
    arrays: dict[str, Json] = {key: shape_for_nodes(field, nodes) for key, field in fields.items() if key != "m0"}
    return dataclasses.replace(settings, **arrays)


def build_calculation(settings: Settings) -> Calculation:
    """Check settings whose fields are arrays, as the public functions check their arguments."""
    U = settings.U
    if settings.is_game:
        U = flat_potential(settings.m0, settings.Nt)
    problem = checks.require_problem(
        settings.m0,
        U,
        bounds=settings.bounds,
        T=settings.T,
        sigma=settings.sigma,
        coefCT=settings.coefCT,
        num_particles=settings.num_particles,
        boundary=settings.boundary,
        seed=settings.seed,
        Nt=settings.Nt,
    )
    game = None
    if settings.is_game:
        domain = require_domain(problem.grid, problem.grid.boundary)
        iteration = require_iteration(
            damping=settings.damping, tolerance=settings.tolerance, max_iterations=settings.max_iterations
        )
        costs = require_costs(
            problem,
            domain,
            terminal_cost=settings.terminal_cost,
            running_cost=settings.running_cost,
            congestion=settings.congestion,
        )
        game = GameProblem(problem, domain, costs, iteration)
    solver = open_solver(
        problem.grid,
        bandwidth=settings.bandwidth,
        density=settings.density,
        variant=settings.variant,
        torch_device=settings.torch_device,
        chunk_size=settings.chunk_size,
        backend=settings.backend,
    )
    return Calculation(problem, solver, game)
