"""Reading a user's fields, such as `m0` and `U`, from any kind of file, and fitting them to the problem's nodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.files.containers.opening import is_container
from speedproof.particles.io.containers import read_container_field
from speedproof.particles.io.stored_field import NODE_TOLERANCE, UNNAMED_COORDINATE, Field
from speedproof.particles.io.tables import read_table_field
from speedproof.particles.types import Grid, Problem


@dataclass(frozen=True)
class FieldSource:
    """A file, and the array or column in it, if the user named one."""

    path: Path
    array_name: str | None


def parse_source(key: str, value: object, folder: Path) -> FieldSource:
    """Parse a key's value, `FILE` or `{file: FILE, array: NAME}`. A relative path starts from `folder`."""
    parts: Mapping[str, object] = {"file": value}
    if isinstance(value, Mapping):
        parts = value
    for part in parts:
        if part not in ("file", "array"):
            raise InputError(f"{key}: {unknown_name('key', part, ('file', 'array'))}", arguments=(key,))
    file = parts.get("file")
    if not isinstance(file, str):
        raise InputError(f"{key} is {value!r:.60}; name a file, or give {{file: FILE, array: NAME}}.", arguments=(key,))
    path = folder / Path(file).expanduser()
    if parts.get("array") is None:
        return FieldSource(path, None)
    return FieldSource(path, str(parts["array"]))


def read_field(key: str, path: Path, array_name: str | None) -> Field:
    """Read the array or column called `array_name`; without a name, the one called `key`, or else the only one."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods", ".pkl", ".pickle"):
        raise InputError(f"{path}: save it as CSV, .npy, .npz or HDF5.")
    if is_container(path):
        return read_container_field(key, path, array_name)
    if suffix == ".mat":
        raise InputError(f"{path}: is in MATLAB's older format; save it with -v7.3, which is HDF5.")
    return read_table_field(key, path, array_name)


def shape_for_nodes(field: Field, nodes: tuple[int, ...]) -> np.ndarray:
    """Return the field's values with time first, for a grid of the shape `nodes`.

    A table has only two axes. So on a line it may have a row for each node, and on a plane its frames may stand one
    under another, or each be flattened into a row.
    """
    values = field.values
    if not field.is_matrix or values.ndim != 2 or not nodes:
        return values
    if len(nodes) == 1:
        if field.row_coordinate == "x":
            return values.T
        return values
    are_stacked = values.shape[1] == nodes[1] and len(values) % nodes[0] == 0
    are_flattened = values.shape[1] == math.prod(nodes)
    if values.shape != nodes and (are_stacked or are_flattened):
        return values.reshape(-1, *nodes)
    return values


def check_coordinates(field: Field, problem: Problem, *, is_Nt_given: bool) -> None:
    """Refuse a file that states other nodes than `bounds` and `T` make, since its field would be stretched."""
    if not is_Nt_given:  # Otherwise a row too many would not have fitted.
        _check_first_row(field, problem.grid.axes[-1])

    times = problem.dt * np.arange(problem.frames)
    expected = {"t": times, **dict(zip("xy", problem.grid.axes, strict=False))}
    expected[UNNAMED_COORDINATE] = expected.get("y", times)
    for name, stated in field.coordinates.items():
        if name == "t" and len(stated) not in (len(field.values), problem.frames):
            continue  # These are the times of another array in the file.
        nodes = expected.get(name, stated)
        if _are_same_nodes(stated, nodes):
            continue
        _check_evenly_spaced(field.where, name, stated)
        key = "bounds"
        if nodes is times:
            key = "T"
        raise InputError(
            f"{field.where}: its {name} has {len(stated):,} values from {stated[0]:g} to {stated[-1]:g}, but {key} "
            f"makes {len(nodes):,} evenly spaced ones from {nodes[0]:g} to {nodes[-1]:g}, both ends included."
        )


def check_offsets(field: Field, grid: Grid) -> None:
    """Refuse an interaction whose file states another spacing than the nodes have, since it would be stretched."""
    for name, spacing in zip("xy", grid.spacing, strict=False):
        stated = field.coordinates.get(name)
        if stated is not None and not _are_same_nodes(stated - stated[0], spacing * np.arange(len(stated))):
            raise InputError(
                f"{field.where}: its {name} has {len(stated):,} values from {stated[0]:g} to {stated[-1]:g}, but an "
                f"interaction is given at the offsets between nodes, which are {spacing:g} apart."
            )


def _are_same_nodes(stated: np.ndarray, nodes: np.ndarray) -> bool:
    if len(stated) != len(nodes):
        return False
    return bool(np.abs(stated - nodes).max() <= NODE_TOLERANCE * np.ptp(nodes) / len(nodes))


def _check_first_row(field: Field, nodes: np.ndarray) -> None:
    """Refuse a bare matrix whose first row lists the nodes. It would silently be taken for a frame."""
    if not field.is_matrix or field.coordinates or field.values.ndim != 2:
        return
    if _are_same_nodes(field.values[0], nodes) and not _are_same_nodes(field.values[1], nodes):
        raise InputError(
            f"{field.where}: its first row may be headings, since it equals the nodes; remove it, or give Nt."
        )


def _check_evenly_spaced(where: str, name: str, stated: np.ndarray) -> None:
    if len(stated) <= 2 or _are_same_nodes(stated, np.linspace(stated[0], stated[-1], len(stated))):
        return
    steps = np.diff(stated)
    worst = np.abs(steps - np.median(steps)).argmax()
    raise InputError(
        f"{where}: its {name} steps from {stated[worst]:g} to {stated[worst + 1]:g}, but mostly by "
        f"{np.median(steps):g}; give evenly spaced values."
    )
