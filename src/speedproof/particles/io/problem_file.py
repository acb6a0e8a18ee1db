"""The YAML file that `speedproof particles solve` takes. This module needs pydantic: import it only to read one."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.files.settings_file import Integer, Number, SettingsFile, with_fix
from speedproof.files.text import numbered_lines
from speedproof.particles.io.kde_settings import KDE_KEYS, KdeSettings
from speedproof.particles.io.sde_settings import SDE_KEYS, SdeFileSettings
from speedproof.particles.io.settings import KEYS, Settings, is_number, parse_bounds, parse_numbers

# isort: split
# This comes after `settings_file`, which names the package if it is missing.
from pydantic import BeforeValidator, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

_RUN_KEYS = ("trajectories", "backend")


def _only_on_a_grid(value: Json, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Json:
    """Leave a value as it is for an SDE or an estimate, where it has more forms, which their settings read."""
    if info.data.get("drift") is not None or info.data.get("samples") is not None:
        return value
    return handler(value)


def _parse_field(value: Json) -> Json:
    """Read the numbers of values that are written out. A file's name stays text, even if it is all digits."""
    if isinstance(value, list):
        return parse_numbers(value)
    return value


_Field = Annotated[Json, BeforeValidator(_parse_field)]


class ProblemFile(SettingsFile):
    """The keys of all three kinds of problem, and the type of each.

    None stands for a key that is left out. `Settings` has the defaults and knows which keys are required, and
    `checks` has the ranges, since workflow cases need those too.
    """

    DESCRIPTION = "a problem"
    EXAMPLE_LINE = "m0: m0.npy"
    TEXT_KEYS = ("file", "array", "trajectories")

    # These two tell the kind of problem. They come first, so that the validators of the others can see them.
    drift: Json = None
    samples: _Field = None

    m0: _Field = None
    U: _Field = None
    bounds: Annotated[Json, BeforeValidator(parse_bounds), WrapValidator(_only_on_a_grid)] = None
    T: Number | None = None
    sigma: Annotated[Number | None, WrapValidator(_only_on_a_grid)] = None
    coefCT: Number | None = None
    num_particles: Integer | None = None
    boundary: Json = None
    bandwidth: Annotated[Json, BeforeValidator(parse_numbers)] = None
    seed: Integer | None = None
    density: str | None = None
    Nt: Integer | None = None
    trajectories: Annotated[str | None, with_fix("name the HDF5 file to write, such as 'paths.h5'")] = None
    chunk_size: Integer | None = None
    variant: str | None = None
    torch_device: Json = None  # A name, or the number of a GPU.
    backend: str | None = None
    method: str | None = None
    obstacles: _Field = None
    exits: _Field = None
    nodes: Json = None
    parameters: Json = None

    # A game has these, and no U.
    terminal_cost: _Field = None
    congestion: Number | None = None
    running_cost: _Field = None
    damping: Number | None = None
    tolerance: Number | None = None
    max_iterations: Integer | None = None
    exit_cost: Json = None
    congestion_power: Number | None = None
    interaction: _Field = None
    coupling: Json = None

    # An SDE has these.
    x0: Json = None
    axes: Json = None
    scheme: str | None = None
    record_every: Integer | None = None
    averages: Json = None
    marginals: Json = None

    # An estimate has these.
    weights: _Field = None
    points: _Field = None


def read_problem_file(path: Path) -> Settings | SdeFileSettings | KdeSettings:
    """Read a problem's keys. The files that they name are not opened yet."""
    problem = ProblemFile.read(path)
    values = {key: value for key, value in problem if key in problem.model_fields_set}
    for key in ("terminal_cost", "running_cost"):
        # A quoted number is a number, unless a file has that name.
        number = parse_numbers(values.get(key))
        if isinstance(values.get(key), str) and is_number(number) and not (path.parent / values[key]).exists():
            values[key] = number
    try:
        return _settings_of_kind(values)
    except InputError as error:
        raise locate_error(path, error) from error


def _settings_of_kind(values: Mapping[str, Json]) -> Settings | SdeFileSettings | KdeSettings:
    for key in ("drift", "samples"):
        if key in values and values[key] is None:
            raise InputError(f"{key} is empty.", arguments=(key,))
    if "drift" in values:
        _check_keys(values, (*SDE_KEYS, *_RUN_KEYS), "is not a key of an SDE, and drift makes this file one")
        sde = SdeFileSettings.from_keys({key: value for key, value in values.items() if key not in _RUN_KEYS})
        return replace(sde, **{key: values[key] for key in _RUN_KEYS if values.get(key) is not None})
    if "samples" in values:
        _check_keys(values, KDE_KEYS, "is not a key of a density estimate, and samples makes this file one")
        return KdeSettings.from_keys(values)
    _check_keys(values, (*KEYS, *SDE_KEYS), "is for a density estimate, which needs samples")
    _check_keys(values, KEYS, "is for an SDE, which needs drift")
    return Settings.from_keys(values)


def _check_keys(values: Mapping[str, Json], allowed: Collection[str], reason: str) -> None:
    for key in values:
        if key not in allowed:
            raise InputError(f"{key} {reason}.", arguments=(key,))


def locate_error(path: Path, error: InputError, ignored_keys: Collection[str] = ()) -> InputError:
    """Return `error` with the problem's name before it, and the line of the first key at fault that the file has."""
    lines = _key_lines(path)
    for argument in error.arguments:
        key = argument.partition("[")[0]  # An argument may be a part of a key's value, such as drift[1].
        if key.lower() in lines and key not in ignored_keys:
            return InputError(f"{path}, line {lines[key.lower()]}: {error}", arguments=error.arguments)
    return InputError(f"{path}: {error}", arguments=error.arguments)


def _key_lines(path: Path) -> dict[str, int]:
    """Return the line of each key, in lower case, of a file that has been read before. A pipe can't be read again."""
    import yaml

    if path.is_file():
        with suppress(yaml.YAMLError, InputError):
            text = "\n".join(line for _, line in numbered_lines(path))
            root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            if isinstance(root, yaml.MappingNode):
                return {re.sub("[- ]", "_", str(key.value).lower()): key.start_mark.line + 1 for key, _ in root.value}
    return {}
