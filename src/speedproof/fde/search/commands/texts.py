"""Where an index's texts came from, so that a ranking can show them. The index itself holds only tokens."""

import logging
from collections.abc import Iterable
from pathlib import Path

from speedproof.core.messages import one_line, printable
from speedproof.errors import InputError
from speedproof.fde.text import sources
from speedproof.files.atomic import write_json
from speedproof.files.text import read_json

FILE_NAME = "texts.json"
"""In the index's folder: a list of paths, with the most recently indexed one last. A search works without it."""

_PREVIEW_CHARACTERS = 90

log = logging.getLogger("speedproof.fde")


def known_sources(folder: Path) -> list[Path]:
    """Return the files and folders of text that were added to the index."""
    path = folder / FILE_NAME
    if not path.exists():
        return []
    try:
        names = read_json(path)
    except InputError:
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        log.warning("%s: is not a JSON list of paths, so it is ignored", path)
        return []
    return [Path(name) for name in names]


def remember_source(folder: Path, source: Path) -> None:
    """Add `source` to those that `known_sources` returns."""
    source = source.resolve()
    others = [path for path in known_sources(folder) if path != source]
    write_json(folder / FILE_NAME, [str(path) for path in (*others, source)])


def find_previews(folder: Path, named_sources: Iterable[Path], ids: set[str]) -> dict[str, str]:
    """Return the start of each text that can be found: in the sources that the user named, or else in the index's."""
    previews: dict[str, str] = {}
    if paths := list(named_sources):
        for source in paths:
            _add_previews(previews, source, ids)
        if len(previews) < len(ids):
            log.warning(
                "--texts: has no text for %d hits, such as %r", len(ids) - len(previews), min(ids - {*previews})
            )
        return previews

    for source in reversed(known_sources(folder)):  # A later source may have replaced a document.
        try:
            _add_previews(previews, source, ids)
        except InputError as error:
            log.warning("%s Its texts aren't shown; if it has moved, give --texts", printable(one_line(error)))
    return previews


def _add_previews(previews: dict[str, str], source: Path, ids: set[str]) -> None:
    if len(previews) == len(ids):
        return
    for item_id, text in sources.read_texts(source):
        if item_id in ids and item_id not in previews:
            previews[item_id] = preview(text)
            if len(previews) == len(ids):
                return


def preview(text: str) -> str:
    """Return the start of a text, as one line that is safe to print."""
    line = " ".join(printable(text).split())
    if len(line) > _PREVIEW_CHARACTERS:
        return line[: _PREVIEW_CHARACTERS - 3] + "..."
    return line
