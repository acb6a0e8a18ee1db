"""TREC runs: a line `query Q0 document rank score name` for each hit of each query."""

import gzip
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_finite, require_real_array
from speedproof.errors import InputError
from speedproof.fde.evaluation.ids import escape_id, require_id, unescape_id
from speedproof.files.atomic import atomic_write
from speedproof.files.text import numbered_lines

_COLUMN_COUNT = 6


def write_run(
    path: str | os.PathLike[str],
    query_ids: Iterable[str | int],
    hit_ids: Iterable[Iterable[str | int]],
    hit_scores: Iterable[ArrayLike],
    *,
    name: str = "speedproof",
) -> None:
    r"""Write ranked hits as a TREC run, which `evaluate`, trec_eval and ir_measures read.

    The three iterables are read in step, one query at a time, so they may be generators. Whitespace in an id is
    escaped: "my notes.txt" is written as `my\x20notes.txt`, and `read_run` turns it back.

    Parameters
    ----------
    path
        The file to write. It appears only once it is complete, and is compressed if its name ends in `.gz`.
    query_ids
        The id of each query, as text or an integer.
    hit_ids
        For each query, the ids of its hits, best first. A query without hits gets no line.
    hit_scores
        For each query, the scores of those hits. Higher is better. Each is written with as many digits as its dtype
        needs, so scores that differ still differ in the file.
    name
        The name of the run, which is the last column of every line.

    Raises
    ------
    InputError
        If the iterables differ in length, an id is empty or repeated, or a query's scores rise or aren't finite.

    Examples
    --------
    >>> from pathlib import Path
    >>> from speedproof import fde
    >>> fde.write_run("run.trec", ["q1"], [["a", "my notes.txt"]], [[2.5, 1.0]])
    >>> print(Path("run.trec").read_text())
    q1 Q0 a 1 2.5 speedproof
    q1 Q0 my\x20notes.txt 2 1.0 speedproof
    """
    path = Path(path)
    last_column = escape_id(require_id(name, "name"))
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with atomic_write(path) as temporary, open_file(temporary, "wt", encoding="utf-8", newline="\n") as file:
        for query, documents, scores in _checked_queries(query_ids, hit_ids, hit_scores, path):
            first_column = escape_id(query)
            # NumPy prints the fewest digits that identify a value within its dtype.
            for rank, (document, score) in enumerate(zip(documents, scores.astype(str).tolist(), strict=True), 1):
                file.write(f"{first_column} Q0 {escape_id(document)} {rank} {score} {last_column}\n")


def _checked_queries(
    query_ids: Iterable[object], hit_ids: Iterable[object], hit_scores: Iterable[object], path: Path
) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Yield each query's id, the ids of its hits, and their scores."""
    arguments = {"query_ids": query_ids, "hit_ids": hit_ids, "hit_scores": hit_scores}
    iterables = [_require_iterable(values, f"{path}: {name}") for name, values in arguments.items()]
    ended = object()
    seen: set[str] = set()
    for values in zip_longest(*iterables, fillvalue=ended):
        for name, value in zip(arguments, values, strict=True):
            if value is ended:
                raise InputError(f"{path}: {name} ends after {len(seen)} queries, but another argument has more.")
        query = require_id(values[0], f"{path}: query_ids[{len(seen)}]")
        where = f"{path}: query {query!r}"
        if query in seen:
            raise InputError(f"{where} is given twice; give each query its own id.")
        seen.add(query)
        documents = _require_hit_ids(values[1], where)
        yield query, documents, _require_hit_scores(values[2], len(documents), where)


def _require_iterable(values: object, name: str) -> Iterable[object]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {values!r:.60}; give a list.")
    return values


def _require_hit_ids(values: object, where: str) -> list[str]:
    documents = [require_id(value, where) for value in _require_iterable(values, f"{where}: hit_ids")]
    if len(set(documents)) < len(documents):
        repeated, _ = Counter(documents).most_common(1)[0]
        raise InputError(f"{where} has the hit {repeated!r} more than once; keep its best score only.")
    return documents


def _require_hit_scores(values: object, hit_count: int, where: str) -> np.ndarray:
    name = f"{where}: hit_scores"
    scores = require_real_array(name, values)
    if scores.shape != (hit_count,):
        raise InputError(f"{where} has {hit_count} hits, but its scores have shape {scores.shape}.")
    require_finite(name, scores)
    # Evaluation sorts by score and ignores the rank, so it would silently turn a list of distances upside down.
    if (scores[1:] > scores[:-1]).any():
        raise InputError(f"{where} has scores that rise; give the best hit first, and negate distances.")
    return scores.astype(np.promote_types(scores.dtype, np.float32))


def read_run(path: str | os.PathLike[str]) -> dict[str, dict[str, float]]:
    """Read a TREC run.

    Parameters
    ----------
    path
        A text file, gzipped or not, with the columns query, Q0, document, rank, score and name. They are separated by
        whitespace. If they are separated by tabs, an id may contain spaces.

    Returns
    -------
    dict
        The score of each hit, as `run[query_id][document_id]`, in the order of the file. The ranks are not kept, since
        the scores alone decide the order in an evaluation.

    Raises
    ------
    InputError
        If a line has other columns or a score that isn't a finite number, or a query has the same hit twice.

    Examples
    --------
    >>> from speedproof import fde
    >>> fde.write_run("run.trec", ["q1"], [["a", "my notes.txt"]], [[2.5, 1.0]])
    >>> fde.read_run("run.trec")
    {'q1': {'a': 2.5, 'my notes.txt': 1.0}}
    """
    path = Path(path)
    run: dict[str, dict[str, float]] = {}
    for number, line in numbered_lines(path):
        cells = _split_line(line)
        if not cells or _is_comment(cells):
            continue
        try:
            query, document, score = _parse_hit(cells)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        hits = run.setdefault(query, {})
        if document in hits:
            raise InputError(f"{path}, line {number}: query {query!r} has the hit {document!r} a second time.")
        hits[document] = score
    return run


def starts_like_a_run(path: Path) -> bool:
    """Return whether `path` is a text file whose first line is a hit."""
    try:
        _, line = next(iter(numbered_lines(path)), (0, ""))
        _parse_hit(_split_line(line))
    except InputError:
        return False
    return True


def _split_line(line: str) -> list[str]:
    # Files that were joined may have a byte-order mark on any line.
    line = line.lstrip("\ufeff").strip()
    if line.count("\t") == _COLUMN_COUNT - 1:
        cells = [cell.strip() for cell in line.split("\t")]
        if all(cells):
            return cells
    return line.split()


def _is_comment(cells: list[str]) -> bool:
    """Return whether a line is a comment, and not a hit of a query such as "#1"."""
    if not cells[0].startswith("#"):
        return False
    return not (len(cells) == _COLUMN_COUNT and cells[1] in ("Q0", "0") and cells[3].isdecimal())


def _parse_hit(cells: list[str]) -> tuple[str, str, float]:
    if len(cells) != _COLUMN_COUNT:
        fix = "a TREC run has six, with whitespace between them: query, Q0, document, rank, score and name"
        if len(cells) > _COLUMN_COUNT:
            fix += r". Write a space within an id as \x20"
        raise InputError(f"has {len(cells)} columns; {fix}.")
    query, _, document, rank, score_text, _ = cells
    # The rank is unused, but it shows whether the columns are in their places.
    if not rank.removesuffix(".0").isdecimal():
        raise InputError(f"the rank {rank!r:.60} in column 4 is not an integer; a run has no header and no quotes.")
    try:
        score = float(score_text)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"the score {score_text!r:.60} is not a finite number, such as 12.5.")
    return unescape_id(query), unescape_id(document), score
