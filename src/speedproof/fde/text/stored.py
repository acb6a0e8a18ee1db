"""The file that `speedproof fde embed` writes: a `.npz` of vectors, lengths and ids, with a record of their making."""

import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np

from speedproof.core.records import RecordError, from_json, to_json
from speedproof.errors import InputError
from speedproof.fde.text.settings import EmbedderSettings
from speedproof.files.atomic import atomic_write
from speedproof.files.containers.stored_array import naming_damage
from speedproof.files.text import check_version, require_file

FORMAT_VERSION = 1
VECTOR_TYPE = np.dtype("<f2")

_RECORD_NAME = "speedproof.json"
_MAX_RECORD_BYTES = 2**20
# By these names, `read_embeddings` refuses to take queries for documents.
_PREFIXES = {"documents": "", "queries": "query_"}


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a file of embeddings holds, and what it was made from."""

    side: Literal["documents", "queries"]
    count: int
    token_count: int
    dimension: int
    settings: EmbedderSettings
    precisions: tuple[str, ...]
    """One, unless the job was resumed on other hardware."""
    texts_checksum: str
    model_checksum: str


def write_embeddings(path: Path, record: Record, raw_vectors: Path, lengths: np.ndarray, ids: list[str]) -> None:
    """Write the file. `raw_vectors` holds the bytes of all vectors, and is copied piece by piece."""
    prefix = _PREFIXES[record.side]
    header = {"descr": VECTOR_TYPE.str, "fortran_order": False, "shape": (record.token_count, record.dimension)}
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        with _create(archive, _RECORD_NAME) as member:
            member.write(json.dumps({"format_version": FORMAT_VERSION, **to_json(record)}, indent=1).encode())
        with _create(archive, f"{prefix}vectors.npy") as member, raw_vectors.open("rb") as raw:
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(raw, member)
        with _create(archive, f"{prefix}lengths.npy") as member:
            np.save(member, lengths)
        with _create(archive, f"{prefix}ids.npy") as member:
            np.save(member, np.array(ids))


def _create(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # A `ZipInfo` has a fixed date, so the same vectors give the same bytes.
    return archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)


def read_record(path: Path) -> Record | None:
    """Return the record of a file that `speedproof fde embed` wrote, or None for any other file."""
    require_file(path)
    with naming_damage(path):
        with path.open("rb") as file:
            if file.read(4) != b"PK\x03\x04":
                return None
        with zipfile.ZipFile(path) as archive:
            if _RECORD_NAME not in archive.namelist():
                return None
            with archive.open(_RECORD_NAME) as member:
                value = json.loads(member.read(_MAX_RECORD_BYTES))
    version = None
    if isinstance(value, dict):
        version = value.get("format_version")
    check_version(path, version, FORMAT_VERSION, "a file of embeddings")
    try:
        return from_json(Record, value)
    except RecordError as error:
        raise InputError(f"{path}: its {_RECORD_NAME} is damaged: {error}") from error


def read_settings(path: str | os.PathLike[str]) -> EmbedderSettings | None:
    """Return the settings of the embedder that made a file of embeddings, or None if the file doesn't have them.

    Raises
    ------
    InputError
        If the file is missing or damaged, or a later release wrote it.
    """
    record = read_record(Path(path))
    if record is None:
        return None
    return record.settings
