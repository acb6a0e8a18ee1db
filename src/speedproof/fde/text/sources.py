"""The ids and texts of any input: a BEIR folder, JSON lines, plain text, a TSV table, or a folder of documents."""

import itertools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from speedproof.core.messages import printable, unknown_name
from speedproof.errors import InputError
from speedproof.fde.io.qrels import read_judgements
from speedproof.fde.text import beir, lines
from speedproof.files.folders import visible_files
from speedproof.files.text import check_size, numbered_lines

MAX_TEXT_CHARACTERS = 2**22
MAX_ID_CHARACTERS = 1024

_DOCUMENT_SUFFIXES = (".txt", ".md")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".tsv", ".tab")
_PLAIN_SUFFIXES = (".txt", ".text", "")
_LINES_TO_INSPECT = 20
_START_OF_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_START_OF_ROW = re.compile(r" *\S+ *\t")

log = logging.getLogger("speedproof.fde")


def read_texts(
    path: str | os.PathLike[str], side: str = "documents", split: str | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the id and the text of each item of an input of `speedproof fde embed`, in the order of its vectors.

    Parameters
    ----------
    path
        A BEIR folder; a JSONL, TSV or plain text file, gzipped or not; or a folder of .txt and .md files.
    side
        "documents" or "queries": which file of a BEIR folder to read.
    split
        For the queries of a BEIR folder: keep only those that `qrels/SPLIT.tsv` judges.

    Raises
    ------
    InputError
        At the first line that is malformed, or that repeats an id.
    """
    path = Path(path)
    judged = None
    if split is not None:
        judged = _judged_queries(path, split)
    for item_id, text in _read_any(path, side):
        if judged is not None and item_id not in judged:
            continue
        _require_id(item_id, path)
        require_text_size(text, f"{path}, id {item_id!r}")
        yield item_id, text


def require_text_size(text: str, where: str) -> None:
    """Refuse a text that would take the tokenizer gigabytes. A model sees only its start anyway."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{where}: has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}, so split it.")


def source_files(path: Path, side: str) -> list[Path]:
    """Return the files that `read_texts` takes its texts from."""
    if file := _single_file(path, side):
        return [file]
    return _document_files(path)


def note_what_is_left_out(path: Path, side: str, split: str | None, ids: list[str]) -> None:
    """Log a note on the files of a folder, or the judged queries, that are not among the `ids` that were read."""
    if split is not None:
        if missing := sorted(_judged_queries(path, split).difference(ids)):
            log.warning("%s: has no text for %d of the judged queries, such as %r", path, len(missing), missing[0])
    elif _single_file(path, side) is None:
        others = [file for file in visible_files(path) if _suffix(file) not in _DOCUMENT_SUFFIXES]
        if others:
            example = printable(others[0].relative_to(path))
            count = f"{len(others):,} of the files"
            log.warning("%s: only .txt and .md are read, which leaves out %s, such as %s", path, count, example)


def _read_any(path: Path, side: str) -> Iterator[tuple[str, str]]:
    file = _single_file(path, side)
    if file is None:
        return _read_folder(path)
    suffix = _suffix(file)
    if suffix in _JSON_SUFFIXES:
        return beir.read_texts(file)
    if suffix in _TABLE_SUFFIXES:
        return lines.read_table(file)
    if suffix == ".md":
        raise InputError(f"{file}: a .md file is read only as one document of a folder; give its folder.")
    if suffix not in _PLAIN_SUFFIXES:
        raise InputError(f"{file}: {suffix} is not read as texts; give .jsonl, .tsv, .txt, or a folder of .txt or .md.")

    # Anything may be called .txt. A spreadsheet gives that name to a table with tabs.
    first_lines = [line for _, line in itertools.islice(lines.content_lines(file), _LINES_TO_INSPECT)]
    if first_lines and _START_OF_JSON_OBJECT.match(first_lines[0]):
        return beir.read_texts(file)
    if 2 * sum(bool(_START_OF_ROW.match(line)) for line in first_lines) > len(first_lines):
        return lines.read_table(file)
    return lines.read_plain(file)


def _single_file(path: Path, side: str) -> Path | None:
    """Return the one file that holds all texts, or None for a folder with a file for each."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if beir.find_text_file(path, "documents") or beir.find_text_file(path, side):
        return beir.require_text_file(path, side)
    return None


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _document_files(folder: Path) -> list[Path]:
    return [file for file in visible_files(folder) if _suffix(file) in _DOCUMENT_SUFFIXES]


def _read_folder(folder: Path) -> Iterator[tuple[str, str]]:
    files = _document_files(folder)
    if not files:
        raise InputError(f"{folder}: has no corpus.jsonl, and no .txt or .md files; give such a folder, or one file.")
    for file in files:
        check_size(file, 4 * MAX_TEXT_CHARACTERS, "one text")  # A character takes at most four bytes.
        text = "\n".join(line for _, line in numbered_lines(file))
        yield file.relative_to(folder).as_posix(), text.strip()


def _judged_queries(folder: Path, split: str) -> set[str]:
    splits = {file.name.partition(".")[0]: file for file in sorted(folder.glob("qrels/*.tsv*"), reverse=True)}
    if not splits:
        raise InputError(f"{folder}: is no BEIR folder with qrels/{split}.tsv; drop --split.")
    if split not in splits:
        raise InputError(f"{folder / 'qrels'}: {unknown_name('split', split, sorted(splits))}")
    return {judgement.query for judgement in read_judgements(splits[split])}


def _require_id(item_id: str, path: Path) -> None:
    if len(item_id) > MAX_ID_CHARACTERS:
        raise InputError(
            f"{path}: the id {item_id[:40]!r}... has {len(item_id):,} characters; the limit is {MAX_ID_CHARACTERS:,}."
        )
    if printable(item_id) != item_id:
        raise InputError(f"{path}: the id {item_id!r} has a control character or is not UTF-8; rename it.")
