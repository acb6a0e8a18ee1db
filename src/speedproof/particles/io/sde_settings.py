"""An SDE as a file or a workflow case states it: the arguments of `simulate`, by name.

Workflow cases must run on a machine without pydantic, so this module doesn't need it.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from speedproof.core.arguments import require_int, require_number
from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.particles.io.fields import FieldSource, parse_source
from speedproof.particles.io.particle_values import read_parameter, read_rows
from speedproof.particles.io.settings import parse_numbers
from speedproof.particles.sde.checks.arguments import MAX_MARGINAL_NODES, require_sde
from speedproof.particles.sde.types import Sde

_REQUIRED = ("x0", "drift", "sigma", "T", "Nt")
_NODE_KEYS = ("low", "high", "nodes")
# YAML's own spellings are null and .inf. Python's reach us as text.
_OPEN_ENDS = {"none": None, "inf": np.inf, "+inf": np.inf, "-inf": -np.inf}


@dataclass(frozen=True, eq=False, kw_only=True)
class SdeSettings:
    """The arguments of `simulate` that state the SDE, with their defaults. The values are not checked yet.

    `x0`, and each of the `parameters`, is a number, a list, an array, or a file as `parse_source` reads it.
    """

    x0: object
    drift: object
    sigma: object
    T: object
    Nt: object
    seed: object = 0
    num_particles: object = None
    parameters: Mapping[str, object] = dataclasses.field(default_factory=dict)
    axes: object = None
    scheme: object = "euler"
    bounds: object = None
    boundary: object = None
    record_every: object = None
    averages: object = None
    marginals: Mapping[str, object] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_keys(cls, values: Mapping[str, Json]) -> Self:
        """Return the settings that YAML's `values` state. No file is read."""
        for key in values:
            if key not in SDE_KEYS:
                raise InputError(unknown_name("key", key, SDE_KEYS))
        missing = tuple(key for key in _REQUIRED if values.get(key) is None)
        if len(missing) == 1:
            raise InputError(f"{missing[0]} is missing.", arguments=missing)
        if missing:
            raise InputError(f"{' and '.join(missing)} are missing.", arguments=missing)
        for key in ("drift", "sigma", "averages"):
            _check_formulas_are_whole(key, values.get(key))

        parsed = {key: parse_numbers(value) for key, value in values.items() if value is not None}
        parsed["averages"] = values.get("averages")  # They stay text, even if they spell a number.
        parsed["x0"] = parse_tuples(parsed["x0"])
        parsed["bounds"] = parse_tuples(parsed.get("bounds"))
        parameters = _require_mapping("parameters", parsed.get("parameters", {}), "{k: 2}")
        parsed["parameters"] = {name: parse_numbers(value) for name, value in parameters.items()}
        marginals = _require_mapping("marginals", parsed.get("marginals", {}), "{x: {low: -3, high: 3, nodes: 61}}")
        parsed["marginals"] = {formula: _parse_nodes(formula, nodes) for formula, nodes in marginals.items()}
        return cls(**parsed)

    def sources(self, folder: Path) -> dict[str, FieldSource]:
        """Return the source of "x0" and of each parameter, if that is a file. Relative paths start from `folder`."""
        values = {**self.parameters, "x0": self.x0}
        return {key: parse_source(key, value, folder) for key, value in values.items() if _names_a_file(value)}

    def with_arrays(self, folder: Path) -> Self:
        """Return the settings with the files' values in place of their names."""
        x0, parameters = self.x0, dict(self.parameters)
        for key, source in self.sources(folder).items():
            if key == "x0":
                x0 = read_rows("x0", source, self.axes, list(parameters)).values
            else:
                parameters[key] = read_parameter(key, source, ["x0"])
        return dataclasses.replace(self, x0=x0, parameters=parameters)

    def arguments(self) -> dict[str, Json]:
        """Return the keywords for `simulate`. Call `with_arrays` first."""
        return {key: getattr(self, key) for key in SDE_KEYS}

    def require_sde(self, *, keeps_paths: bool = False) -> Sde:
        """Check the settings as `simulate` does, and return the SDE. Call `with_arrays` first."""
        return require_sde(**self.arguments(), keeps_paths=keeps_paths)


SDE_KEYS = tuple(field.name for field in dataclasses.fields(SdeSettings))


@dataclass(frozen=True, eq=False, kw_only=True)
class SdeFileSettings(SdeSettings):
    """An SDE with the two arguments that a problem file has too. A workflow chooses those itself."""

    trajectories: str | None = None
    backend: str = "auto"


def _names_a_file(value: object) -> bool:
    """Return whether a value is a file. Text such as "8/3" is not, and is left for `simulate` to refuse as a number."""
    return isinstance(value, Mapping) or (isinstance(value, str) and re.search(r"\.[A-Za-z]\w*$", value) is not None)


def _require_mapping(key: str, value: Json, example: str) -> Mapping[str, Json]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} is {value!r:.60}; it must look like {example}.", arguments=(key,))
    return value


def _check_formulas_are_whole(key: str, value: Json) -> None:
    """Refuse a formula such as max(x, 0) that YAML has cut at its comma, with a message that says so."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list):
        return
    for formula in value[:-1]:
        if isinstance(formula, str) and formula.count("(") > formula.count(")"):
            raise InputError(
                f"{key} has {formula!r:.60}, which lacks a ')'. If YAML has cut it at a comma, put it in quotes.",
                arguments=(key,),
            )


def parse_tuples(value: Json) -> Json:
    """Return a point or bounds as lists of numbers. YAML leaves `(0, 1)` as text, or cuts it at its comma."""
    if isinstance(value, Mapping):
        return {key: parse_tuples(item) for key, item in value.items()}
    if isinstance(value, str) and not _names_a_file(value):
        if value.startswith("(") and value.endswith(")"):
            return [parse_tuples(item.strip()) for item in value[1:-1].split(",")]
        return _OPEN_ENDS.get(value.lower(), parse_numbers(value))
    if not isinstance(value, list):
        return value
    items: list[Json] = []
    for item in value:
        if items and isinstance(items[-1], str) and items[-1].startswith("(") and not items[-1].endswith(")"):
            items[-1] += f",{item}"
        else:
            items.append(item)
    return [parse_tuples(item) for item in items]


def _parse_nodes(formula: str, value: Json) -> Json:
    """Return a marginal's nodes, which are listed, or are given as {low, high, nodes}."""
    place = f"marginals[{formula!r:.40}]"
    if isinstance(value, list | np.ndarray):
        return parse_numbers(value)
    if not isinstance(value, Mapping) or set(value) != set(_NODE_KEYS):
        raise InputError(
            f"{place} is {value!r:.60}; list its nodes, or give {{low: -3, high: 3, nodes: 61}}.",
            arguments=("marginals",),
        )
    low, high, nodes = (parse_numbers(value[key]) for key in _NODE_KEYS)
    count = require_int(f"{place}: nodes", nodes, 2, MAX_MARGINAL_NODES)
    return np.linspace(require_number(f"{place}: low", low), require_number(f"{place}: high", high), count).tolist()
