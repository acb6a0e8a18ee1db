"""Relevance judgements ("qrels"), in BEIR's three columns or TREC's four."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speedproof.errors import InputError
from speedproof.files.tables import read_rows

# Headings are compared by their letters alone, so "query-id" and "Query ID" are both "queryid".
_QUERY_HEADINGS = ("queryid", "qid", "query", "topic")
_DOCUMENT_HEADINGS = ("corpusid", "docid", "documentid", "pid", "docno", "doc", "document")
_SCORE_HEADINGS = ("score", "relevance", "rel", "label")
_MAX_ROWS_TO_HEADER = 20
_MAX_SCORE = 1e9


@dataclass(frozen=True)
class Judgement:
    """How relevant a document is to a query, both by their ids. A gain of 0 or less means not at all."""

    query: str
    document: str
    gain: float
    line: int = field(default=0, compare=False)


class _Columns(NamedTuple):
    """The position of each value in a row. Without a score, every listed pair has the gain 1."""

    query: int
    document: int
    score: int | None


# By the number of columns. TREC's second column is unused.
_COLUMNS_WITHOUT_HEADER = {3: _Columns(0, 1, 2), 4: _Columns(0, 2, 3)}


def read_judgements(path: Path) -> list[Judgement]:
    """Return the judgements in a file. Under a header, the columns may stand in any order."""
    rows = read_rows(path)
    header = None
    named_columns = None
    for index, (_, cells) in enumerate(rows[:_MAX_ROWS_TO_HEADER]):
        if named_columns := _parse_header(cells):
            header = cells
            rows = rows[index + 1 :]
            break

    judgements = []
    for number, cells in rows:
        if cells == header:  # Files that were joined repeat it.
            continue
        where = f"{path}, line {number}"
        columns = named_columns or _COLUMNS_WITHOUT_HEADER.get(len(cells))
        is_too_long = header is not None and len(cells) > len(header)
        if columns is None or is_too_long or len(cells) <= max(column or 0 for column in columns):
            raise InputError(f"{where}: has {len(cells)} columns; give query-id, corpus-id and score.")
        judgements.append(_parse_row(cells, columns, where, number))
    if not judgements:
        raise InputError(f"{path}: holds no judgements.")
    return judgements


def _parse_header(cells: list[str]) -> _Columns | None:
    """Return the columns that this row names, or None if it is no header."""
    query = _find_heading(cells, _QUERY_HEADINGS)
    document = _find_heading(cells, _DOCUMENT_HEADINGS)
    if query is None or document is None:
        return None
    return _Columns(query, document, _find_heading(cells, _SCORE_HEADINGS))


def _find_heading(cells: list[str], headings: tuple[str, ...]) -> int | None:
    for column, cell in enumerate(cells):
        # A heading ends in a letter: "query1" and "doc7" are ids.
        if cell[-1:].isalpha() and "".join(filter(str.isalpha, cell.lower())) in headings:
            return column
    return None


def _parse_row(cells: list[str], columns: _Columns, where: str, line: int) -> Judgement:
    gain = 1.0
    if columns.score is not None:
        gain = _parse_score(cells[columns.score], where)
    if not cells[columns.query] or not cells[columns.document]:
        raise InputError(f"{where}: an id is empty.")
    return Judgement(cells[columns.query], cells[columns.document], gain, line)


def _parse_score(cell: str, where: str) -> float:
    try:
        score = float(cell.replace(",", "."))
    except ValueError:
        score = float("nan")
    if not abs(score) < _MAX_SCORE:
        raise InputError(f"{where}: the score {cell!r} is not a number.")
    return score
