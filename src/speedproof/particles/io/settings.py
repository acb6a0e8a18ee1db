"""A problem as a file or a workflow case states it: the arguments of `solve_fp_system` or `solve_mfg`, by name.

Workflow cases must run on a machine without pydantic, so this module doesn't need it. `problem_file` does.
"""

import dataclasses
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from speedproof.core.arguments import require_choice, require_int
from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.device import Device
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.io.fields import FieldSource, parse_source
from speedproof.particles.io.formula_fields import is_formula
from speedproof.particles.io.stored_field import FIELDS

ARRAY_KEYS = (*FIELDS, "interaction", "obstacles", "exits")
"""The keys whose values may be files or formulas."""
_GAME_KEYS = (
    *("terminal_cost", "running_cost", "exit_cost", "congestion", "congestion_power", "interaction", "coupling"),
    *("damping", "tolerance", "max_iterations"),
)
_PARTICLE_KEYS = ("num_particles", "bandwidth", "seed", "density", "chunk_size", "variant", "torch_device")
# A result lists these only if they are set, so that a plain problem's settings stay short.
_RECORDED_IF_SET = ("method", "nodes", "parameters", "exit_cost", "congestion_power", "coupling")
_REQUIRED_TO_SOLVE = ("m0", "U", "bounds", "T", "sigma")
_REQUIRED_FOR_A_GAME = ("m0", "terminal_cost", "bounds", "T", "Nt", "sigma")
_NUMBER = re.compile(r"[-+]?(\d*\.?\d+|(\d+\.?\d*|\.\d+)[eE][-+]?\d+)")


@dataclass(frozen=True)
class Place:
    """Where in a problem an array stands: at a key, or as one of the named `exits`."""

    key: str
    exit_name: str | None = None

    @property
    def name(self) -> str:
        """The name under which a file is searched for the array."""
        return self.exit_name or self.key

    def __str__(self) -> str:
        if self.exit_name is None:
            return self.key
        return f"{self.key}[{self.exit_name!r}]"


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The arguments of `solve_fp_system` and `solve_mfg`, with their defaults. The values are not checked yet.

    A field, such as `m0`, is an array, a list of values, a number, a formula, or what `parse_source` reads. `nodes`
    and `parameters` are no arguments, but serve the formulas.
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
    method: object = "particles"
    obstacles: object = None
    exits: object = None
    exit_cost: object = 0.0
    congestion_power: object = 1.0
    interaction: object = None
    coupling: object = None
    nodes: object = None
    parameters: object = None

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
            raise InputError(
                f"{game_keys[0]} is for a game, which has terminal_cost in place of U.", arguments=(game_keys[0],)
            )

        missing = tuple(key for key in required if values.get(key) is None)
        if len(missing) == 1:
            raise InputError(f"{missing[0]} is missing.", arguments=missing)
        if missing:
            raise InputError(f"{' and '.join(missing)} are missing.", arguments=missing)
        mappings = {key: _parse_mapping(values[key]) for key in ("exit_cost", "parameters") if key in values}
        return cls(**{**values, **mappings})

    @property
    def is_game(self) -> bool:
        """Whether these are the arguments of `solve_mfg`."""
        return self.terminal_cost is not None

    @property
    def uses_grid(self) -> bool:
        """Whether the method is "grid". Raises an `InputError` if it is unknown."""
        return require_choice("method", self.method, ("particles", "grid")) == "grid"

    def options(self) -> dict[str, Json]:
        """Return the arguments that the solve reads, but for the trajectories and the values of arrays."""
        left_out = {"trajectories", *(key for key in _RECORDED_IF_SET if getattr(self, key) == getattr(Settings, key))}
        left_out.update(ARRAY_KEYS)
        if not self.is_game:
            left_out.update(_GAME_KEYS)
        if self.uses_grid:
            left_out.update(_PARTICLE_KEYS)
        typed = {str(place): value for place, value in self.fields().items() if is_formula(value) or is_number(value)}
        return {**{key: getattr(self, key) for key in KEYS if key not in left_out}, **typed}

    def fields(self) -> dict[Place, object]:
        """Return the value of each field and mask that is given."""
        values = {Place(key): getattr(self, key) for key in ARRAY_KEYS if getattr(self, key) is not None}
        if isinstance(self.exits, Mapping) and not {"file", "formula"} & set(self.exits):
            del values[Place("exits")]
            values.update({Place("exits", str(name)): value for name, value in self.exits.items()})
        return values

    def with_fields(self, values: Mapping[Place, object]) -> Self:
        """Return the settings with these values in the places that `fields` names."""
        changes: dict[str, Json] = {}
        for place, value in values.items():
            if place.exit_name is None:
                changes[place.key] = value
            else:
                changes.setdefault(place.key, {})[place.exit_name] = value
        return dataclasses.replace(self, **changes)

    def sources(self, folder: Path) -> dict[Place, FieldSource]:
        """Return the source of each field and mask that is in a file. Relative paths start from `folder`."""
        sources = {}
        for place, value in self.fields().items():
            if isinstance(value, list) or is_formula(value) or (is_number(value) and place.key in FIELDS):
                continue
            sources[place] = parse_source(str(place), value, folder)
            _refuse_bare_formula(place, value, sources[place])
        return sources


KEYS = tuple(field.name for field in dataclasses.fields(Settings))


def _refuse_bare_formula(place: Place, value: object, source: FieldSource) -> None:
    """Say how to write a formula, if text that names no file looks like one."""
    if isinstance(value, str) and re.search(r"[*<>=]|\)$", value) and not os.path.exists(source.path):  # noqa: PTH110
        # Unlike `Path.exists`, that raises nothing for a name that is too long.
        raise InputError(
            f'{place} is {value!r:.60}, and there is no such file; write a formula as {{formula: "..."}}.',
            arguments=(place.key,),
        )


def is_number(value: object) -> bool:
    """Return whether a key's value is one number. YAML's booleans are not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def require_nodes(nodes: Json, ndim: int, minimum: int) -> tuple[int, ...]:
    """Return the shape that the key `nodes` states: one count for all axes, or one for each."""
    counts = nodes
    if not isinstance(nodes, list):
        counts = [nodes] * ndim
    if len(counts) != ndim or ndim not in (1, 2):
        raise InputError(
            f"nodes is {nodes!r:.60}, but the grid is {ndim}-D; give one count, or one for each axis.",
            arguments=("nodes",),
        )
    # As text, a float such as 1e3 is read as the integer that it spells.
    shape = tuple(require_int("nodes", parse_numbers(str(count)), minimum) for count in counts)
    checks.check_nodes("nodes", shape, minimum)
    return shape


def _parse_mapping(value: Json) -> Json:
    """Return a mapping with its keys as text, and its values as numbers. YAML reads the name 1 as a number."""
    if isinstance(value, Mapping):
        return {str(name): parse_numbers(item) for name, item in value.items()}
    return parse_numbers(value)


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
