"""Text in BEIR's layout: a folder with `corpus.jsonl` and `queries.jsonl`, which have one JSON object on each line."""

from collections.abc import Iterator
from pathlib import Path

from speedproof.errors import InputError
from speedproof.files.text import numbered_lines, parse_json

_SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson")
_FILE_STEMS = {"documents": "corpus", "queries": "queries"}


def is_text(path: Path) -> bool:
    """Return whether `path` is to be read as text rather than as embeddings."""
    return path.is_dir() or path.name.lower().endswith(_SUFFIXES)


def find_text_file(path: Path, side: str) -> Path | None:
    """Return `path` itself, or the file of that side if `path` is a BEIR folder and has one."""
    if not path.is_dir():
        return path
    names = [_FILE_STEMS[side] + suffix for suffix in _SUFFIXES]
    for file in sorted(path.iterdir()):
        if file.name.lower() in names:
            return file
    return None


def require_text_file(path: Path, side: str) -> Path:
    """Return what `find_text_file` finds, or raise `InputError`."""
    if file := find_text_file(path, side):
        return file
    fix = "give a BEIR folder, or one file"
    if any(path.glob("*.npy")):
        fix = (
            "a folder of .npy files isn't read. Give one file; if each holds one item, join them with "
            "np.savez('all.npz', **{file.stem: np.load(file, 'r') for file in sorted(Path(folder).glob('*.npy'))})"
        )
    raise InputError(f"{path}: is a folder, but has no {_FILE_STEMS[side]}.jsonl; {fix}.")


def read_texts(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the id and the text of each line. A title is put before its text."""
    line_by_id: dict[str, int] = {}
    for number, line in numbered_lines(path):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if line.strip() == "[":
            raise InputError(f"{where}: starts a JSON list; save one object on each line instead.")
        # Files that were joined may have a byte-order mark on any line.
        item_id, text = _require_record(parse_json(line.lstrip("\ufeff"), path, number), where)
        first_line = line_by_id.setdefault(str(item_id), number)
        if first_line != number:
            raise InputError(f"{where}: the id {item_id!r} is on line {first_line} too.")
        # A lone surrogate is valid JSON, but no tokenizer takes it.
        yield str(item_id), text.encode(errors="replace").decode()


def _require_record(record: object, where: str) -> tuple[object, str]:
    """Return a line's id, which is text or an integer, and its title and text joined."""
    if not isinstance(record, dict):
        raise InputError(f'{where}: each line must be one object, such as {{"_id": "1", "text": "..."}}.')
    fields = {key.strip().lower(): value for key, value in record.items()}
    item_id = fields.get("_id", fields.get("id"))
    title = fields.get("title") or ""
    text = fields.get("text")
    if type(item_id) not in (str, int) or item_id == "":
        raise InputError(f'{where}: has no "_id" that is text or an integer.')
    if not isinstance(text, str) or not isinstance(title, str):
        raise InputError(f'{where}: needs a "text", and that and any "title" must be strings.')
    return item_id, f"{title} {text}".strip()
