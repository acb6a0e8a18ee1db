"""Our own format for a model: its arrays in NAME.npz, and its settings in NAME.json.

The settings are checked by hand, since loading a model must work without pydantic. Most of them repeat what the
arrays show. Such a setting may be left out, but it may not differ.

A plain model is written as version 1. One with optional parts is version 2, which lists them, so that a reader that
doesn't know a part refuses the file.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, dataclass, fields
from pathlib import Path

import numpy as np

from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.files.atomic import atomic_write, write_json
from speedproof.files.containers import open_arrays
from speedproof.files.text import check_version, read_json
from speedproof.painn.io.state_dict import assemble_weights
from speedproof.painn.network.weights import MAX_VALUES, SCHNETPACK_NAMES, Weights

FORMAT_VERSION = 2
_PLAIN_VERSION = 1
# The attributes of `Weights` that are optional, each with its value in a plain model.
_OPTIONAL_PARTS = {field.name: field.default for field in fields(Weights) if field.default is not MISSING}
_MAX_BYTES_PER_VALUE = 16


@dataclass(frozen=True, eq=False)
class StoredModel:
    """What a file says of a model. The weights have been checked; `Model` checks the rest."""

    weights: Weights
    energy_unit: Json = None
    length_unit: Json = None
    elements: Json = None


def with_implied_suffix(path: Path) -> Path:
    """Return `path`, or `NAME.npz` for a `NAME` that doesn't exist."""
    if path.exists():
        return path
    return Path(f"{path}.npz")


def model_paths(path: Path) -> tuple[Path, Path]:
    """Return the files of the arrays and of the settings, given either."""
    if path.suffix.lower() == ".json":
        return path.with_suffix(".npz"), path
    return path, path.with_suffix(".json")


def describe_model(
    weights: Weights, energy_unit: str | None, length_unit: str | None, elements: Sequence[int] | None
) -> dict[str, Json]:
    """Return the contents of NAME.json."""
    settings: dict[str, Json] = {
        "format_version": _PLAIN_VERSION,
        **_architecture(weights),
        **_sizes(weights),
        "cutoff": weights.cutoff,
        "epsilon": weights.epsilon,
        "trained_elements": elements,
        "units": {"length": length_unit, "energy": energy_unit},
        "offsets": {"add_mean": bool(weights.mean), "is_extensive": True, "add_atomrefs": bool(weights.atomrefs.any())},
    }
    if _list_parts(weights):
        settings.update(format_version=FORMAT_VERSION, parts=_list_parts(weights))
    return settings


def _architecture(weights: Weights) -> dict[str, str]:
    names = {
        "architecture": "PaiNN",
        "radial_basis": "gaussian",
        "cutoff_function": weights.envelope,
        "activation": weights.activation,
        "aggregation": "sum",
    }
    if weights.frequencies is not None:
        names["radial_basis"] = "bessel"
    if weights.is_averaged:
        names["aggregation"] = "avg"
    return names


def _list_parts(weights: Weights) -> list[str]:
    """Return the names of the optional parts that a model has."""
    parts = []
    for name, default in _OPTIONAL_PARTS.items():
        value = getattr(weights, name)
        if isinstance(value, np.ndarray) or value != default:
            parts.append(name)
    return parts


def _sizes(weights: Weights) -> dict[str, int]:
    basis_size = weights.layers[0]["filter"].weight.shape[1]
    return {"n_features": weights.features, "n_layers": len(weights.layers), "n_rbf": basis_size}


def write_model_file(path: Path, weights: Weights, settings: Mapping[str, Json]) -> None:
    """Write the arrays to `path`, and the settings beside it."""
    if path.suffix != ".npz":
        raise InputError(f"{path}: a model is saved as NAME.npz, with NAME.json beside it.")
    settings_path = path.with_suffix(".json")
    # The caller didn't name this file, and may have something else under its name.
    if settings_path.is_file() and b'"architecture"' not in settings_path.read_bytes():
        raise InputError(f"{settings_path}: is not a model's settings, and would be overwritten; choose another name.")
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **weights.arrays())  # type: ignore[arg-type]
        write_json(settings_path, settings)


def read_model_file(path: Path) -> StoredModel:
    """Read a model, given the name of either of its files."""
    arrays_path, settings_path = model_paths(path)
    with ExitStack() as stack:
        stored = open_arrays(arrays_path, stack, _MAX_BYTES_PER_VALUE * MAX_VALUES)
        if not settings_path.exists():
            raise InputError(
                f"{settings_path}: no such file. It holds the settings of {arrays_path.name}; "
                "or use painn.from_state_dict."
            )
        settings = read_json(settings_path)
        if not isinstance(settings, dict):
            raise InputError(f"{settings_path}: is not a model's settings.")
        check_version(settings_path, settings.get("format_version", 1), FORMAT_VERSION, "a model's settings")
        # The shapes come from the headers, so a model that is too large is refused before it is read.
        if sum(math.prod(array.shape) for array in stored.values()) > MAX_VALUES:
            raise InputError(f"{arrays_path}: holds over {MAX_VALUES:,} values, the limit for a model.")
        arrays = {name: array.whole() for name, array in stored.items()}
    try:
        return parse_model(arrays, settings)
    except InputError as error:
        raise InputError(f"{arrays_path} with {settings_path.name}: {error}") from error


def parse_model(arrays: Mapping[str, np.ndarray], settings: Mapping[str, Json]) -> StoredModel:
    """Check the contents of the two files against each other."""
    offsets = _section(settings, "offsets")
    units = _section(settings, "units")
    stated = {**settings, **offsets}
    stated_parts = _stated_parts(settings)
    _check_stated_names(stated, {"architecture": "PaiNN", "is_extensive": True}, "; only {!r} is supported.")
    arrays = _without_unused_offsets(arrays, offsets)
    if "epsilon" not in settings:
        raise InputError("epsilon is missing; SchNetPack's is 1e-8.")
    weights = assemble_weights(arrays, SCHNETPACK_NAMES, settings["epsilon"], settings.get("cutoff"))
    _check_stated_names(stated, _architecture(weights), ", but the arrays have {!r}.")
    _check_stated_numbers(stated, weights)
    if set(stated_parts) != set(_list_parts(weights)):
        raise InputError(f"parts is {stated_parts}, but the arrays have {_list_parts(weights)}.")
    return StoredModel(weights, units.get("energy"), units.get("length"), settings.get("trained_elements"))


def _stated_parts(settings: Mapping[str, Json]) -> list[str]:
    if settings.get("format_version", _PLAIN_VERSION) == _PLAIN_VERSION:
        return []
    parts = settings.get("parts")
    if not isinstance(parts, list) or not parts or not all(str(part) in _OPTIONAL_PARTS for part in parts):
        raise InputError(
            f"parts is {parts!r:.200}, which is no list of those that this version knows; upgrade speedproof."
        )
    return parts


def _check_stated_names(stated: Mapping[str, Json], expected: Mapping[str, object], complaint: str) -> None:
    for key, value in expected.items():
        if key in stated and str(stated[key]).strip().lower() != str(value).lower():
            raise InputError(f"{key} is {stated[key]!r:.40}{complaint.format(value)}")


def _section(settings: Mapping[str, Json], key: str) -> Mapping[str, Json]:
    section = settings.get(key) or {}
    if not isinstance(section, Mapping):
        raise InputError(f"{key} is {section!r:.40}; give a mapping.")
    return section


def _without_unused_offsets(arrays: Mapping[str, np.ndarray], offsets: Mapping[str, Json]) -> dict[str, np.ndarray]:
    """Drop the mean or the atom references if the settings switch them off. SchNetPack stores them either way."""
    kept = dict(arrays)
    for role, flag in (("mean", "add_mean"), ("atomrefs", "add_atomrefs")):
        key = SCHNETPACK_NAMES[role]
        is_added = offsets.get(flag, key in arrays)
        if not isinstance(is_added, bool):
            raise InputError(f"offsets.{flag} is {is_added!r:.40}; give true or false.")
        if not is_added:
            kept.pop(key, None)
        elif key not in arrays:
            raise InputError(f"offsets.{flag} is true, but there is no array {key!r}.")
    return kept


def _check_stated_numbers(stated: Mapping[str, Json], weights: Weights) -> None:
    in_arrays: dict[str, float] = dict(_sizes(weights))
    if weights.mean:
        in_arrays["mean_per_atom"] = weights.mean
    for key, actual in in_arrays.items():
        value = stated.get(key, actual)
        if not isinstance(value, int | float) or not math.isclose(value, actual, rel_tol=1e-7):
            raise InputError(f"{key} is {value!r:.40}, but the arrays have {actual}.")
