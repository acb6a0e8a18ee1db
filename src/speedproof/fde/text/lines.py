"""Files with one text on each line: plain text, and tables with tabs such as ColBERT's `collection.tsv`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from speedproof.errors import InputError
from speedproof.files.text import numbered_lines

# Headings are compared by their letters and digits alone, so "_id" is "id" and "Query ID" is "queryid".
_ID_HEADINGS = ("id", "pid", "qid", "docid", "docno", "queryid", "corpusid", "documentid", "passageid")
_TEXT_HEADINGS = ("text", "passage", "query", "document", "contents", "content", "body", "question")
# A spreadsheet quotes a cell that has a quotation mark, and doubles the mark. In other tables, a mark is just text.
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
# A spreadsheet writes a long numeric id like 1.23457E+15, and its last digits are lost.
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+")


class _Columns(NamedTuple):
    """The number of cells in a row, and the position of each value."""

    width: int
    id: int
    text: int
    title: int | None


_WITHOUT_HEADER = _Columns(width=2, id=0, text=1, title=None)


def content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that isn't blank, with its number."""
    for number, line in numbered_lines(path):
        line = line.lstrip("\ufeff")  # Files that were joined may have a byte-order mark on any line.
        if line.strip():
            yield number, line


def read_plain(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line that isn't blank. Its id is its number, from 1."""
    for number, line in content_lines(path):
        yield str(number), line.strip()


def read_table(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the id and the text of each row. Under a header, the columns may stand in any order, beside others."""
    columns = _WITHOUT_HEADER
    header = None
    line_by_id: dict[str, int] = {}
    for number, line in content_lines(path):
        where = f"{path}, line {number}"
        cells = [_unquote(cell) for cell in line.split("\t")]
        if cells == header or not any(cells):  # Files that were joined repeat the header.
            continue
        if named_columns := _parse_header(cells):
            if header or line_by_id:
                raise InputError(f"{where}: is a header, but not the first line; remove it or the lines above it.")
            columns, header = named_columns, cells
            continue

        item_id, text = _parse_row(cells, columns, where)
        if header is None:
            _refuse_unlikely_id(item_id, where, is_first=not line_by_id)
        first_line = line_by_id.setdefault(item_id, number)
        if first_line != number:
            raise InputError(f"{where}: the id {item_id!r} is on line {first_line} too.")
        yield item_id, text


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if _QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def _heading(cell: str) -> str:
    return "".join(filter(str.isalnum, cell[:30].lower()))


def _refuse_unlikely_id(item_id: str, where: str, *, is_first: bool) -> None:
    """Refuse the first cell of a table without a known header, if it is more likely a heading, a title or a text."""
    if is_first and _heading(item_id) in _ID_HEADINGS:
        raise InputError(f"{where}: looks like a header, but has no column called text; rename that column.")
    if " " in item_id:
        raise InputError(
            f"{where}: the first column should be an id, but is {item_id[:40]!r}. If the columns stand in another "
            "order, or ids have spaces, name the columns id and text in a first line."
        )


def _parse_header(cells: list[str]) -> _Columns | None:
    headings = [_heading(cell) for cell in cells]
    id_columns = [headings.index(word) for word in _ID_HEADINGS if word in headings]
    text_columns = [headings.index(word) for word in _TEXT_HEADINGS if word in headings]
    if not id_columns or not text_columns:
        return None
    title_column = None
    if "title" in headings:
        title_column = headings.index("title")
    return _Columns(len(cells), id_columns[0], text_columns[0], title_column)


def _parse_row(cells: list[str], columns: _Columns, where: str) -> tuple[str, str]:
    if len(cells) == 1:
        raise InputError(f"{where}: has no tab; each line must be an id, a tab and the whole text.")
    if len(cells) < columns.width or any(cells[columns.width :]):
        raise InputError(
            f"{where}: has {len(cells)} columns, not {columns.width}; remove any tab within a text, or name all "
            "columns in a first line, with id, text and any title among them."
        )
    item_id = cells[columns.id]
    if not item_id:
        raise InputError(f"{where}: has no id.")
    if _ROUNDED_NUMBER.fullmatch(item_id):
        raise InputError(f"{where}: the id {item_id} is a number that a spreadsheet rounded; save the ids as text.")
    if columns.title is None:
        return item_id, cells[columns.text]
    return item_id, f"{cells[columns.title]} {cells[columns.text]}".strip()
