"""Reading what has a row for each particle or sample, such as starting points or weights, from any kind of file."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class Rows:
    """Points, with the headings of their columns if they are from a table that has some."""

    values: np.ndarray
    headings: Sequence[str] = ()
    unused_headings: Sequence[str] = ()
    """Those of the columns of numbers that were passed over, because others have the names of axes."""


def read_rows(key: str, source: FieldSource, axes: object, other_names: Sequence[str]) -> Rows:
    """Return the points that `key` names. A table has a row for each.

    Its columns are those that are headed by the names of the axes: `axes`, or else x, y, z or x1, x2... Without such
    headings they are all that have none of the `other_names`, and hold neither notes nor a count of the rows.
    """
    if is_container(source.path):
        return Rows(_read_array(key, source, other_names))
    namings: list[Sequence[str]] = ["xyz", [f"x{axis + 1}" for axis in range(MAX_AXES)]]
    if isinstance(axes, list):
        namings = [[str(name) for name in axes]]
    table = _read_table(source, [key, *other_names, *(name for names in namings for name in names)])
    if source.array_name is not None:
        return Rows(_take_column(key, source, table), [source.array_name])
    if not table.headings:
        return Rows(table.take(range(table.width)))

    columns = [column for column, heading in enumerate(table.headings) if not _is_other(heading, other_names)]
    chosen = _columns_of_axes(table, columns, namings)
    if not chosen:
        chosen = [column for column in columns if not _holds_notes(table, column)] or columns
    unused = [table.headings[column] for column in columns if column not in chosen and table.is_numeric(column)]
    return Rows(table.take(chosen), [table.headings[column] for column in chosen], unused)


def _holds_notes(table: Numbers, column: int) -> bool:
    """Return whether a column has words and no number. One with only some bad cells is a damaged axis."""
    if table.is_numeric(column):
        return False
    cells = table.texts(column)
    # A cell such as "1.5 m" is a number that was typed with its unit, so it is no note.
    return any(cells) and not any(re.match(r"\W*\d", cell) for cell in cells)


def _columns_of_axes(table: Numbers, columns: list[int], namings: list[Sequence[str]]) -> list[int]:
    """Return those of `columns` that the first fitting naming has, in its order. Case and units needn't match."""
    for names in namings:
        chosen = []
        for name in names:
            matches = [column for column in columns if table.headings[column] == name]
            if not matches:
                others = [column for column in columns if table.headings[column] not in names]
                matches = [column for column in others if bare_name(table.headings[column]) == bare_name(name)]
            chosen += matches  # Two columns of one name make an axis too many, which the caller reports.
            if not chosen:  # A naming fits only if its first name is there.
                break
        if chosen:
            return chosen
    return []


def read_parameter(name: str, source: FieldSource, other_names: Sequence[str]) -> np.ndarray:
    """Return a value for each row: the array or the column of that name, or else the file's only one."""
    if is_container(source.path):
        return _read_array(name, source, other_names)
    return _take_column(name, source, _read_table(source, [name]))


def _is_other(name: str, other_names: Sequence[str]) -> bool:
    return name in other_names or bare_name(name) in ("", "id", *INDEX_NAMES, *other_names)


def _choose(key: str, source: FieldSource, names: list[str], other_names: Sequence[str]) -> str:
    """Return the one of a file's `names` that holds `key`. `other_names` are known to hold something else."""
    wanted = (source.array_name or key).lstrip("/")
    if wanted in names:
        return wanted
    matches = [name for name in names if bare_name(name) == wanted.lower() and name not in other_names]
    if len(matches) == 1:
        return matches[0]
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
    known = {bare_name(str(heading)) for heading in (*headings, source.array_name or "")} - {""}
    table = read_numbers(source.path, lambda cell: bare_name(cell) in known)
    given = {bare_name(heading) for heading in table.headings} - {""}
    if len(given) > 1 and not given & known and table.lines[0] > 2:
        # Under headings that it doesn't know, the reader would pass over a damaged first row as a row of units.
        return read_numbers(source.path, lambda cell: bare_name(cell) in given)
    return table


def _take_column(key: str, source: FieldSource, table: Numbers) -> np.ndarray:
    if table.headings:
        return table.take([table.headings.index(_choose(key, source, table.headings, [""]))])
    values = table.take(range(table.width))
    if source.array_name or 1 not in values.shape:
        raise InputError(f"{source.path}: has no headings, so none is {source.array_name or key!r}.", arguments=(key,))
    return values.reshape(-1, 1)
