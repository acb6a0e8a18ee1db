"""The data files of an index: reading them, and changing them all or nothing.

A file only ever grows at its end, and the manifest says where the index's part of it ends. So a reader needs no lock,
and a writer that is killed leaves only bytes that nobody reads. A change that can't be made by appending writes a new
data folder, and the manifest then names that one.
"""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from speedproof.core.records import Json
from speedproof.errors import BusyError, InputError
from speedproof.fde.search.index.manifest import (
    DATA_FOLDER_PATTERN,
    FILE_NAME,
    DamagedIndexError,
    FileRecord,
    Manifest,
    new_data_folder,
    parse_manifest,
    read_manifest_bytes,
    write_manifest,
)
from speedproof.fde.search.index.settings import Settings
from speedproof.files.atomic import atomic_write, naming_full_disk

LOCK_NAME = ".writer.lock"
_READ_BYTES = 2**20


class DataFiles:
    """The files that one manifest describes."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest

    def path(self, name: str) -> Path:
        """Return where a file is."""
        return self.folder / self.manifest.data_folder / name

    def size(self, name: str) -> int:
        """Return how many of a file's bytes belong to the index."""
        return self.manifest.record(name).size

    def map(self, name: str, dtype: DTypeLike) -> np.ndarray:
        """Return a file as a flat, read-only array that is read on demand."""
        count, remainder = divmod(self.size(name), np.dtype(dtype).itemsize)
        if remainder:
            raise DamagedIndexError(self.path(name), "ends within a value")
        if count == 0:  # An empty file can't be mapped.
            return np.frombuffer(b"", dtype)
        return np.asarray(np.memmap(self.path(name), dtype, "r", shape=(count,)))

    def verify(self, name: str, verified: FileRecord) -> None:
        """Check that a file is long enough, and that its bytes after the `verified` part have the right checksum."""
        record = self.manifest.record(name)
        checksum = verified.crc32
        try:
            with self.path(name).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size < record.size:
                    raise DamagedIndexError(self.path(name), f"has {size:,} of its {record.size:,} bytes")
                file.seek(verified.size)
                for start in range(verified.size, record.size, _READ_BYTES):
                    checksum = zlib.crc32(file.read(min(_READ_BYTES, record.size - start)), checksum)
        except FileNotFoundError:
            raise DamagedIndexError(self.path(name), "is missing") from None
        if checksum != record.crc32:
            raise DamagedIndexError(self.path(name), "doesn't match its checksum")


class Change(DataFiles):
    """The files as a writer sees them. Nobody else sees what it does until `commit`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._written: set[str] = set()

    def append(self, name: str, values: np.ndarray) -> None:
        """Add the bytes of `values` to the end of a file."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        if len(data) == 0:
            return
        with naming_full_disk(self.path(name)):
            self.path(name).parent.mkdir(exist_ok=True)
            with self.path(name).open("ab") as file:
                file.write(data)
        self._written.add(name)
        before = self.manifest.record(name)
        after = FileRecord(before.size + len(data), zlib.crc32(data, before.crc32))
        self.manifest = replace(self.manifest, files={**self.manifest.files, name: after})

    def start_afresh(self) -> DataFiles:
        """Go on in a new, empty data folder, and return the old files."""
        old = DataFiles(self.folder, self.manifest)
        self.manifest = replace(self.manifest, data_folder=new_data_folder(), files={})
        self._written.clear()
        return old

    def commit(self) -> None:
        """Make the change happen. The data reach the disk before the manifest does, in case the power fails."""
        for name in self._written:
            _flush(self.path(name))
        if self._written:
            _flush(self.folder / self.manifest.data_folder)
        write_manifest(self.folder, self.manifest)
        _flush(self.folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming_full_disk(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writer_lock(folder: Path, wait_seconds: float) -> Iterator[None]:
    """Be the only writer within the block. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise BusyError(f"{folder}: another writer is changing this index; try again when it has finished.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def create_index_files(folder: Path, settings: Settings, metadata: dict[str, Json]) -> None:
    """Write the manifest of an empty index into a new or empty folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder: {error.strerror}.") from error
    _require_empty(folder)
    dimension = None
    if settings.fde_config is not None:
        dimension = settings.fde_config["dimension"]
    with writer_lock(folder, wait_seconds=10):
        _require_empty(folder)  # Another process may have created an index meanwhile.
        write_manifest(folder, Manifest(settings, metadata, dimension, 0, new_data_folder(), {}))


def _require_empty(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        raise InputError(f"{folder}: holds an index already; open that one, or name another folder.")
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder}: is not empty; an index needs a folder of its own.")


@contextmanager
def changing(files: DataFiles) -> Iterator[Change]:
    """Yield a change to the current files, and commit it if the block succeeds. The caller holds the lock."""
    folder = files.folder
    for name, record in files.manifest.files.items():
        files.verify(name, record)  # What is appended to a file that has been cut short would land in the wrong place.
        _unshare(files.path(name))
    _remove_leftovers(files)
    change = Change(folder, files.manifest)
    try:
        yield change
        change.commit()
    finally:
        # Only the disk knows whether an interrupted commit took effect. If this fails, the next writer tries again.
        with suppress(OSError, InputError):
            _remove_leftovers(DataFiles(folder, parse_manifest(folder, read_manifest_bytes(folder))))


def _unshare(path: Path) -> None:
    """Give a file its own data if it has hard links, as a backup may make. A change would otherwise alter that too."""
    if path.stat().st_nlink > 1:
        with atomic_write(path) as temporary:
            shutil.copyfile(path, temporary)


def _remove_leftovers(files: DataFiles) -> None:
    """Remove all data that the manifest doesn't describe. Readers keep what they have mapped until they let it go."""
    for data_folder in files.folder.glob(DATA_FOLDER_PATTERN):
        if data_folder.name != files.manifest.data_folder:
            # NFS refuses to remove a folder while a reader has one of its files open.
            shutil.rmtree(data_folder, ignore_errors=True)
            continue
        for path in data_folder.iterdir():
            if path.suffix in (".bin", ".jsonl") and path.stat().st_size > files.size(path.name):
                os.truncate(path, files.size(path.name))
