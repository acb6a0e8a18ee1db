"""`index.json`, which says how much of each file belongs to the index. Replacing it is what makes a change happen."""

import json
import secrets
import zlib
from dataclasses import dataclass
from pathlib import Path

from speedproof.core.records import Json, RecordError, from_json, to_json
from speedproof.errors import InputError
from speedproof.fde.search.index.settings import Settings
from speedproof.files.atomic import write_json
from speedproof.files.text import check_version

FORMAT_VERSION = 1
FILE_NAME = "index.json"
DATA_FOLDER_PATTERN = "data-" + 12 * "[0-9a-f]"


class DamagedIndexError(InputError):
    """A file of an index is missing, or isn't as it was written."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path}: {cause}, so the index is damaged. Nothing was changed; restore it from a copy, or build it again."
        )


@dataclass(frozen=True)
class FileRecord:
    """The part of a file that belongs to the index. Anything after it is from a change that never finished."""

    size: int = 0
    crc32: int = 0


@dataclass(frozen=True)
class Manifest:
    """The contents of `index.json`."""

    settings: Settings
    metadata: dict[str, Json]
    dimension: int | None
    """None until the first token is added."""
    next_id: int
    """The first integer above all ids that the index has ever held."""
    data_folder: str
    files: dict[str, FileRecord]
    draws: str | None = None
    """A hash of the random numbers behind the stored FDEs, if there are any."""

    def record(self, name: str) -> FileRecord:
        """Return the record of a file. One that was never written is empty."""
        return self.files.get(name, FileRecord())


def new_data_folder() -> str:
    """Return a name that no reader can mistake for that of a folder which it has seen before."""
    return f"data-{secrets.token_hex(6)}"


def read_manifest_bytes(folder: Path) -> bytes:
    """Return the manifest unparsed, which is a quick way to see whether the index has changed."""
    try:
        return (folder / FILE_NAME).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        if any(folder.glob(DATA_FOLDER_PATTERN)):
            raise DamagedIndexError(folder / FILE_NAME, "is missing") from None
        raise InputError(f"{folder}: is not a search index, since it is no folder with an {FILE_NAME}.") from None
    except OSError as error:
        raise InputError(f"{folder / FILE_NAME}: cannot be read: {error.strerror}.") from error


def parse_manifest(folder: Path, text: bytes) -> Manifest:
    """Return the manifest, after checking its version and its checksum."""
    path = folder / FILE_NAME
    try:
        fields = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise DamagedIndexError(path, "is not a JSON object") from None
    check_version(path, fields.get("format_version"), FORMAT_VERSION, "the description of a search index")
    if fields.pop("crc32", None) != _checksum(fields):
        raise DamagedIndexError(path, "doesn't match its checksum")
    try:
        manifest = from_json(Manifest, fields)
    except RecordError as error:
        raise DamagedIndexError(path, str(error).rstrip(".")) from None
    # A writer deletes and shortens files by these names, so they must not lead out of the folder.
    is_plain_name = Path(manifest.data_folder).name == manifest.data_folder
    if not is_plain_name or not Path(manifest.data_folder).match(DATA_FOLDER_PATTERN):
        raise DamagedIndexError(path, f"names the data folder {manifest.data_folder!r}")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Replace the manifest atomically."""
    fields = {"format_version": FORMAT_VERSION, **to_json(manifest)}
    write_json(folder / FILE_NAME, {**fields, "crc32": _checksum(fields)})


def _checksum(fields: dict[str, Json]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
