"""What `speedproof fde delete` does."""

import logging
import unicodedata
from pathlib import Path

from speedproof.errors import InputError
from speedproof.fde.search.commands.inputs import read_id_file
from speedproof.fde.search.index.api import SearchIndex

log = logging.getLogger("speedproof.fde")


def delete_ids(index: SearchIndex, typed_ids: list[str], id_file: Path | None, *, missing_ok: bool) -> int:
    """Delete the documents that are named on the command line or in a file, and return how many they were."""
    ids = list(typed_ids)
    if id_file is not None:
        ids += read_id_file(id_file)
    if not ids:
        raise InputError("name the documents to delete, or give a file of their ids with --ids.")

    present = set(map(str, index.ids))
    if missing := [document_id for document_id in ids if document_id not in present]:
        lack = f"{index.folder}: lacks {len(missing):,} of the {len(ids):,} ids, such as {missing[0]!r:.100}"
        if missing[0] not in typed_ids:
            lack += f" from {id_file}"
        if not missing_ok:
            raise InputError(f"{lack}, so nothing was deleted. {_advice_on(missing[0], present)}")
        log.warning("%s", lack)
    return index.delete([document_id for document_id in ids if document_id in present], missing_ok=missing_ok)


def _advice_on(missing_id: str, present: set[str]) -> str:
    """Return what to do about an id that the index lacks, with the id that was probably meant."""
    composed = unicodedata.normalize("NFC", missing_id)
    for document_id in sorted(present):
        if unicodedata.normalize("NFC", document_id) == composed:
            return f"The index has {document_id!r}, whose accents are in another Unicode form; copy that id."
    if endings := [document_id for document_id in present if missing_id.endswith(f"/{document_id}")]:
        return f"A file's id is its path within the indexed folder; did you mean {max(endings, key=len)!r}?"
    return "Give --missing-ok to skip such ids, or --ids FILE to read a list."
