"""A table of numbers, under whatever titles and headings it was saved with."""

import re
from collections.abc import Callable, Sequence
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
    lines: list[int]
    _values: np.ndarray
    _faults: dict[int, str]
    _rows: list[Row]

    @property
    def width(self) -> int:
        return self._values.shape[1]

    def texts(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self._rows]

    def is_numeric(self, column: int) -> bool:
        return column not in self._faults

    def take(self, columns: Sequence[int]) -> np.ndarray:
        """These columns, which must hold finite numbers. The others may hold notes."""
        for column in sorted(self._faults.keys() & set(columns), key=list(self._faults).index):
            raise InputError(self._faults[column])
        return self._values[:, columns]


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


def check_decimal_marks(path: Path, rows: list[Row]) -> None:
    """Refuse numbers whose commas may not be decimal marks."""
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
    if first == ["0"] and rest and all(len(cells) == 1 and not cells[0].lstrip("-").isdecimal() for _, cells in rest):
        raise InputError(f"{path}, line {line}: this 0 may be a heading or a value; remove it, or write 0.0.")
    if len(first) < 3 or not rest or first != list(map(str, range(len(first)))) or rest[0][1] == first:
        return False
    if all(cell.lstrip("-").isdecimal() for _, cells in rest for cell in cells):
        raise InputError(f"{path}, line {line}: 0, 1, 2… may be headings or values; remove the row, or write 0.0.")
    return True


def _under_known_headings(rows: list[Row], is_known: Callable[[str], bool]) -> tuple[list[str], list[Row]] | None:
    """The headings are the last row with a known one, before any row of numbers without. Units may stand under them."""
    found, heading_row = None, 0
    for at, (_, cells) in enumerate(rows):
        has_numbers = any(to_number(cell) is not None for cell in cells)
        if has_numbers and (found is not None or not _is_heading(cells)):
            body = rows[at:]
            break
        if len(cells) > 1 and any(map(is_known, cells)):
            found, heading_row = cells, at
    else:
        return None
    if found is None or (len(body[0][1]) == 1 and len(found) > 2):  # Over a single column, that was a title.
        return None
    for _, units in rows[heading_row + 1 : at][:1]:
        found = [
            f"{name} ({unit.strip('()[]')})" if unit.strip("-") else name
            for name, unit in zip(found, units + [""] * len(found), strict=False)
        ]
    has_row_names = len(body[0][1]) == len(found) + 1 and body[0][1][0] == "1"  # As R writes them.
    return [""] * has_row_names + found, body


def _under_any_headings(path: Path, rows: list[Row]) -> tuple[list[str], list[Row]]:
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
        return [], rows[1:]
    width = len(rows[0][1])
    # Of headings and a row of units under them, the first counts.
    return next((cells for _, cells in (above[-2:] if width > 1 else above[-1:]) if len(cells) == width), []), rows


def read_numbers(path: Path, is_known: Callable[[str], bool]) -> Numbers:
    """`is_known` tells the headings that the caller expects, which finds their row among the titles."""
    rows = _without_margin(read_rows(path, is_known))
    headings, rows = _under_known_headings(rows, is_known) or _under_any_headings(path, rows)
    width = len(headings or rows[0][1])
    values, faults = np.full((len(rows), width), np.nan), dict[int, str]()
    for at, (line, cells) in enumerate(rows):
        if len(cells) > width or (len(cells) < width and not headings):
            rule = f"there are {width} headings" if headings else f"line {rows[0][0]} has {width}"
            raise InputError(f"{path}, line {line}: has {len(cells)} values, but {rule}.")
        values[at, : len(cells)] = list(map(to_number, cells))
        for column in np.flatnonzero(~np.isfinite(values[at])).tolist():
            cell = cells[column] if column < len(cells) else ""
            found = f"{cell[:40]!r} is not a finite number" if cell else "is empty"
            faults.setdefault(column, f"{path}, line {line}, column {column + 1}: {found}.")
    check_decimal_marks(path, [(line, [c for at, c in enumerate(cells) if at not in faults]) for line, cells in rows])
    return Numbers(headings, [line for line, _ in rows], values, faults, rows)
