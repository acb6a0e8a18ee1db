"""A table of numbers, under whatever titles and headings it was saved with."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.errors import InputError
from speedproof.files.tables import read_rows

Row = tuple[int, list[str]]
_PLAIN = str.maketrans({"−": "-", ",": ".", "d": "e", "D": "e", "_": "?"})
# What a damaged or missing number looks like, as against a heading.
_FAILED_NUMBER = re.compile(r"[-+−]?[.,]?\d[^\s]*|#.*|n/?a|null|none|-+|\?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, eq=False)
class Numbers:
    headings: list[str]
    """One for each column, or none."""
    values: np.ndarray
    lines: list[int]


def to_number(cell: str) -> float | None:
    try:
        return float(cell.translate(_PLAIN))
    except ValueError:
        return None


def _is_heading(cells: list[str]) -> bool:
    """A row that starts with a word, or with pandas' empty corner."""
    return to_number(cells[0]) is None and not (
        _FAILED_NUMBER.fullmatch(cells[0]) and (len(cells) > 1 or len(re.findall(r"[^\d.,eE+-]", cells[0])) < 5)
    )


def _without_margin(rows: list[Row]) -> list[Row]:
    """A sheet's table may start some columns in. Its title need not."""
    body = [cells for _, cells in rows if to_number(cells[-1]) is not None]
    margin = min((next(at for at, cell in enumerate(cells) if cell) for cells in body), default=0)
    return [(line, cells if any(cells[:margin]) else cells[margin:]) for line, cells in rows] if margin else rows


def _rejoined(rows: list[Row]) -> list[Row]:
    """One column with decimal commas reads as two of whole numbers, but its first is then no rising label."""
    if max(len(cells) for _, cells in rows) != 2 or not all(
        re.fullmatch(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?", ",".join(cells)) for _, cells in rows
    ):
        return rows
    firsts = [to_number(cells[0]) for _, cells in rows]
    is_rising = all(len(cells) == 2 for _, cells in rows) and (np.diff(np.array(firsts, float)) > 0).all()
    return rows if is_rising else [(line, [",".join(cells)]) for line, cells in rows]


def _check_decimal_marks(path: Path, rows: list[Row]) -> None:
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if not commas:
        return
    line, cell = commas[0]
    if point := next((cell for _, cells in rows for cell in cells if "." in cell), None):
        raise InputError(
            f'{path}, line {line}: "{cell}" and "{point}" use different marks; use one, for decimals only.'
        )
    if all(_GROUPED.fullmatch(cell) for _, cell in commas):
        raise InputError(
            f'{path}, line {line}: the comma in "{cell}" may mark decimals or thousands; use a decimal point.'
        )


def _starts_with_column_numbers(path: Path, rows: list[Row]) -> bool:
    """As pandas writes an array."""
    (line, first), rest = rows[0], rows[1:]
    if len(first) < 3 or not rest or first != list(map(str, range(len(first)))) or rest[0][1] == first:
        return False
    if all(cell.lstrip("-").isdecimal() for _, cells in rest for cell in cells):
        raise InputError(f"{path}, line {line}: 0, 1, 2… may be headings or values; remove the row, or write 0.0.")
    return True


def read_numbers(path: Path) -> Numbers:
    """Every cell under the headings must be a finite number, and every row as long as the first."""
    rows = _without_margin(read_rows(path))
    start = next((at for at, (_, cells) in enumerate(rows) if not _is_heading(cells)), None)
    if start is None:
        raise InputError(f"{path}: holds no row that starts with a number.")
    above, rows = rows[:start], rows[start:]
    for line, cells in above[:-1]:  # Only the last may be a label followed by numbers, such as the columns' nodes.
        if len(cells) > 2 and all(to_number(cell) is not None for cell in cells[1:]) and len(cells) == len(rows[0][1]):
            raise InputError(f"{path}, line {line}, column 1: {cells[0][:40]!r} is not a number.")
    if not above or len(above[-1][1]) == 1 or len(above[-1][1]) != len(rows[0][1]):
        rows = _rejoined(rows)
    if _starts_with_column_numbers(path, rows):
        above, rows = rows[:1], rows[1:]
    width = len(rows[0][1])
    values = np.empty((len(rows), width))
    for at, (line, cells) in enumerate(rows):
        numbers = list(map(to_number, cells))
        for column, number in enumerate(numbers):
            if number is None or not math.isfinite(number):
                found = f"{cells[column][:40]!r} is not a finite number" if cells[column] else "is empty"
                raise InputError(f"{path}, line {line}, column {column + 1}: {found}.")
        if len(cells) != width:
            raise InputError(f"{path}, line {line}: has {len(cells)} values, but line {rows[0][0]} has {width}.")
        values[at] = numbers
    _check_decimal_marks(path, rows)
    # Of headings and a row of units under them, the first counts.
    headings = next((cells for _, cells in (above[-2:] if width > 1 else above[-1:]) if len(cells) == width), [])
    return Numbers(headings, values, [line for line, _ in rows])
