"""Reading an SDE's starting points, and its parameters that differ between particles, from any kind of file."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.files.containers.opening import is_container, open_arrays
from speedproof.files.numbers import Numbers, read_numbers
from speedproof.particles.io.fields import FieldSource
from speedproof.particles.io.stored_field import INDEX_NAMES, bare_name
from speedproof.particles.sde.checks.arguments import MAX_COORDINATES
from speedproof.particles.sde.types import MAX_AXES

_MEMORY_BYTES = 16 * MAX_COORDINATES  # Room for the largest array, and one copy of it.


def read_start(source: FieldSource, axes: object, parameter_names: Sequence[str]) -> np.ndarray:
    """Return the starting points. A table has a row for each particle.

    Its columns are those that are headed by the names of the axes: `axes`, or else x, y, z or x1, x2... Without such
    headings they are all that are no parameter and no count of the rows.
    """
    if is_container(source.path):
        return _read_array("x0", source, parameter_names)
    namings: list[Sequence[str]] = ["xyz", [f"x{axis + 1}" for axis in range(MAX_AXES)]]
    if isinstance(axes, list):
        namings = [axes]
    table = _read_table(source, ["x0", *(name for names in namings for name in names)])
    if source.array_name is not None:
        return _take_column("x0", source, table)
    if not table.headings:
        return table.take(range(table.width))

    columns = [column for column, heading in enumerate(table.headings) if not _is_other(heading, parameter_names)]
    by_heading = {table.headings[column]: column for column in columns}
    for names in namings:
        if names and names[0] in by_heading:
            return table.take([by_heading[name] for name in names if name in by_heading])
    return table.take(columns)


def read_parameter(name: str, source: FieldSource) -> np.ndarray:
    """Return a parameter's values: the array or the column of that name, or else the file's only one."""
    if is_container(source.path):
        return _read_array(name, source, ["x0"])
    return _take_column(name, source, _read_table(source, [name]))


def _is_other(name: str, other_names: Sequence[str]) -> bool:
    return name in other_names or bare_name(name) in ("", *INDEX_NAMES)


def _choose(key: str, source: FieldSource, names: list[str], other_names: Sequence[str]) -> str:
    """Return the one of a file's `names` that holds `key`. `other_names` are known to hold something else."""
    wanted = (source.array_name or key).lstrip("/")
    if wanted in names:
        return wanted
    if source.array_name:
        raise InputError(f"{source.path}: {unknown_name('array', source.array_name, names[:20])}", arguments=(key,))
    candidates = [name for name in names if name not in other_names and bare_name(name) not in INDEX_NAMES]
    if len(candidates) != 1:
        listed = ", ".join(map(repr, names[:12])) or "no array"
        raise InputError(f"{source.path}: holds {listed}; name the array that is {key}.", arguments=(key,))
    return candidates[0]


def _read_array(key: str, source: FieldSource, other_names: Sequence[str]) -> np.ndarray:
    with ExitStack() as stack:
        contents = open_arrays(source.path, stack, _MEMORY_BYTES)
        names = [name for name, stored in contents.items() if stored.shape and not stored.is_attribute]
        chosen = _choose(key, source, names, other_names)
        stored = contents[chosen]
        if math.prod(stored.shape) > MAX_COORDINATES:
            raise InputError(f"{stored.where}: has shape {stored.shape}; the limit is {MAX_COORDINATES:,} values.")
        values = np.array(stored.whole())
        if f"{chosen}@MATLAB_class" in contents:  # MATLAB stores the axes in reverse.
            return values.T
        return values


def _read_table(source: FieldSource, headings: Sequence[object]) -> Numbers:
    return read_numbers(source.path, lambda cell: cell == source.array_name or cell in headings)


def _take_column(key: str, source: FieldSource, table: Numbers) -> np.ndarray:
    if table.headings:
        return table.take([table.headings.index(_choose(key, source, table.headings, [""]))])
    values = table.take(range(table.width))
    if source.array_name or 1 not in values.shape:
        raise InputError(f"{source.path}: has no headings, so none is {source.array_name or key!r}.", arguments=(key,))
    return values.reshape(-1, 1)
