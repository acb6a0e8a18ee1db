"""Tables as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from pathlib import Path

from speedproof.errors import InputError
from speedproof.files.text import check_size, lines

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SNIFFED_LINES = 200
MAX_BYTES = 2**28
# A spreadsheet's error value starts like a comment, but stands in a row.
_NO_ROW = re.compile(r'\s*#(?!N/A|DIV/0|VALUE!|NUM!|REF!|NAME\?|NULL!)|"?sep=."?\s*$', re.IGNORECASE)


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Line number and trimmed cells of each row. Blank rows, `#` comments and `sep=` lines are left out."""
    check_size(path, MAX_BYTES, "a table of text")
    kept = [(number, line) for number, line in lines(path) if line.strip() and not _NO_ROW.match(line)]
    separator = max(_SEPARATORS, key=lambda mark: _agreement(kept[:_SNIFFED_LINES], mark, path))
    rows = [(number, _split(line, separator, path, number)) for number, line in kept]
    return [(number, cells) for number, cells in rows if any(cells)]


def _split(line: str, separator: str, path: Path, number: int) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}.") from error
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _agreement(rows: list[tuple[int, str]], separator: str, path: Path) -> int:
    """How many rows `separator` splits into the same number of cells, two or more."""
    widths = Counter(len(_split(line, separator, path, number)) for number, line in rows)
    return max((count for width, count in widths.items() if width > 1), default=0)
