"""The index at one moment, as checked arrays. docs/formats.md describes each file."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from speedproof.errors import InputError
from speedproof.fde.config import require_config
from speedproof.fde.draws import draw
from speedproof.fde.search.compression.encodings import padded_width
from speedproof.fde.search.compression.types import DIGITS_PER_WORD, Basis, Centroids, CompressedTokens
from speedproof.fde.search.index.checks import Id
from speedproof.fde.search.index.files import DataFiles
from speedproof.fde.search.index.manifest import DamagedIndexError, FileRecord, parse_manifest, read_manifest_bytes
from speedproof.fde.search.ranking.dispatch import Ranker
from speedproof.fde.search.ranking.types import Corpus

# The files of every index.
IDS = "ids.jsonl"
ENDS = "ends.bin"
DELETED = "deleted.bin"
# That of a small index, which isn't compressed yet.
TOKENS = "tokens.bin"
# Those of a compressed index.
CENTROIDS = "centroids.bin"
CENTROID_SCALES = "centroid_scales.bin"
AXES = "axes.bin"
STEPS = "steps.bin"
DIGIT_COUNTS = "digit_counts.bin"
DISTINCT_COUNTS = "distinct_counts.bin"
CODES = "codes.bin"
SCALES = "scales.bin"
DIGITS = "digits.bin"
# Those of a first stage that uses FDEs.
ENCODINGS = "encodings.bin"
ENCODING_SCALES = "encoding_scales.bin"

# These are nearly all of an index, and no value in them can lead a kernel outside its arrays.
_BULK_FILES = (SCALES, DIGITS, ENCODINGS)


@dataclass
class IdTable:
    """The ids of one data folder. Its snapshots share the table, so a change costs no more in a large index."""

    ids: list[Id] = field(default_factory=list)
    """The id of each row. Rows are only ever appended, so this is right for older snapshots too."""
    rows: dict[str, int] = field(default_factory=dict)
    """The row of each document in the newest snapshot, by its id as text."""


@dataclass(frozen=True)
class Snapshot:
    """An index as one manifest describes it. It stays readable after the index has changed."""

    manifest_bytes: bytes
    files: DataFiles
    id_table: IdTable
    offsets: np.ndarray
    deleted_rows: np.ndarray
    exact_tokens: np.ndarray
    """All tokens of a small index, as float32. A compressed one has none."""
    ranker: Ranker | None
    """None until the index is compressed."""

    def __len__(self) -> int:
        return len(self.offsets) - 1 - len(self.deleted_rows)

    @functools.cached_property
    def live_rows(self) -> np.ndarray:
        """The rows that aren't deleted, in ascending order."""
        return np.delete(np.arange(len(self.offsets) - 1), self.deleted_rows)


def load_snapshot(folder: Path, previous: Snapshot | None, verify: bool) -> Snapshot:
    """Return the index as it is now. Only what is new since `previous` is read and checked."""
    manifest_bytes = read_manifest_bytes(folder)
    if previous is not None and manifest_bytes == previous.manifest_bytes:
        return previous
    while True:
        try:
            return _load(folder, manifest_bytes, previous, verify)
        except (DamagedIndexError, FileNotFoundError):
            # A writer may have replaced the data folder since the manifest was read.
            newer_bytes = read_manifest_bytes(folder)
            if newer_bytes == manifest_bytes and previous is None:
                raise
            manifest_bytes = newer_bytes
            previous = None


def _load(folder: Path, manifest_bytes: bytes, previous: Snapshot | None, verify: bool) -> Snapshot:
    files = DataFiles(folder, parse_manifest(folder, manifest_bytes))
    if previous is not None and not _has_only_grown(previous.files, files):
        previous = None
    for name, record in files.manifest.files.items():
        verified = FileRecord()
        if not verify and name in _BULK_FILES:
            verified = record
        elif previous is not None:
            verified = previous.files.manifest.record(name)
        files.verify(name, verified)

    offsets = np.concatenate([[0], files.map(ENDS, np.int64)])
    if (np.diff(offsets) < 0).any():
        raise DamagedIndexError(files.path(ENDS), "has a document that ends before it starts")
    deleted_rows = files.map(DELETED, np.int64)
    _require_below(files, DELETED, deleted_rows, len(offsets) - 1)

    exact_tokens = np.empty((0, files.manifest.dimension or 0), np.float32)
    ranker = None
    if is_compressed(files):
        ranker = Ranker(_map_corpus(files, offsets, previous))
    else:
        exact_tokens = _map_table(files, TOKENS, np.float32, offsets[-1], exact_tokens.shape[1])
    id_table = _update_ids(files, len(offsets) - 1, deleted_rows, previous)
    return Snapshot(manifest_bytes, files, id_table, offsets, deleted_rows, exact_tokens, ranker)


def _has_only_grown(before: DataFiles, after: DataFiles) -> bool:
    is_same_folder = before.manifest.data_folder == after.manifest.data_folder
    return is_same_folder and all(after.size(name) >= before.size(name) for name in before.manifest.files)


def is_compressed(files: DataFiles) -> bool:
    """Return whether the tokens are stored as centroids and residuals."""
    return files.size(AXES) > 0


def read_centroids(files: DataFiles) -> Centroids:
    """Return a copy of the centroids."""
    dimension = files.manifest.dimension or 0
    scales = files.map(CENTROID_SCALES, np.float32)
    values = _map_table(files, CENTROIDS, np.uint8, len(scales), dimension + -dimension % 4)
    return Centroids(values.copy(), scales.copy())


def read_basis(files: DataFiles) -> Basis:
    """Return a copy of a compressed index's basis."""
    dimension = files.manifest.dimension or 0
    digit_counts = _map_table(files, DIGIT_COUNTS, np.uint8, dimension).copy()
    _require_below(files, DIGIT_COUNTS, digit_counts, DIGITS_PER_WORD)
    axes = _map_table(files, AXES, np.float32, dimension, dimension).copy()
    return Basis(axes, _map_table(files, STEPS, np.float32, dimension).copy(), digit_counts)


def _map_corpus(files: DataFiles, offsets: np.ndarray, previous: Snapshot | None) -> Corpus:
    centroids = read_centroids(files)
    basis = read_basis(files)
    token_count = offsets[-1]
    tokens = CompressedTokens(
        codes=_map_table(files, CODES, np.uint16, token_count),
        scales=_map_table(files, SCALES, np.uint16, token_count),
        digits=_map_table(files, DIGITS, np.uint32, token_count, basis.word_count),
    )
    checked_count = 0
    if previous is not None:
        checked_count = previous.offsets[-1]
    _require_below(files, CODES, tokens.codes[checked_count:], len(centroids))
    distinct_counts = _map_table(files, DISTINCT_COUNTS, np.uint32, len(offsets) - 1)
    if (distinct_counts > np.diff(offsets)).any():
        raise DamagedIndexError(files.path(DISTINCT_COUNTS), "gives a document more centroids than tokens")

    settings = files.manifest.settings
    if settings.first_stage != "fde":
        return Corpus(offsets, distinct_counts, tokens, centroids, basis)
    problem = require_config(settings.encoding_config(len(basis.axes)))
    if files.manifest.draws != draw(problem).fingerprint():
        raise InputError(
            f"{files.folder}: was made with a NumPy that draws other random numbers, so queries would not match its "
            "FDEs. Use that version of NumPy, or build the index again."
        )
    encodings = _map_table(files, ENCODINGS, np.uint8, len(offsets) - 1, padded_width(problem.width) // 2)
    encoding_scales = _map_table(files, ENCODING_SCALES, np.float32, len(offsets) - 1)
    return Corpus(offsets, distinct_counts, tokens, centroids, basis, encodings, encoding_scales)


def _map_table(files: DataFiles, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
    values = files.map(name, dtype)
    if values.size != np.prod(shape):
        raise DamagedIndexError(files.path(name), f"has {values.size:,} values instead of {np.prod(shape):,}")
    return values.reshape(shape)


def _require_below(files: DataFiles, name: str, values: np.ndarray, limit: int) -> None:
    """Refuse numbers that would lead outside an array. The kernels don't check bounds."""
    if len(values) and not 0 <= values.min() <= values.max() < limit:
        raise DamagedIndexError(files.path(name), f"has a value that isn't from 0 to {limit - 1}")


def _update_ids(files: DataFiles, row_count: int, deleted_rows: np.ndarray, previous: Snapshot | None) -> IdTable:
    """Bring the previous snapshot's table up to date. If that is interrupted, it is safe to do again."""
    table = IdTable()
    known_bytes = known_rows = known_deletions = 0
    if previous is not None:
        table = previous.id_table
        known_bytes = previous.files.size(IDS)
        known_rows = len(previous.offsets) - 1
        known_deletions = len(previous.deleted_rows)

    lines = files.map(IDS, np.uint8)[known_bytes:].tobytes().splitlines()
    try:
        new_ids = json.loads(b"[" + b",".join(lines) + b"]")  # Many times as fast as parsing each line.
    except (ValueError, RecursionError):
        raise DamagedIndexError(files.path(IDS), "has a line that is no id") from None
    if known_rows + len(new_ids) != row_count:
        raise DamagedIndexError(files.path(IDS), f"has {known_rows + len(new_ids):,} ids for {row_count:,} documents")

    table.ids[known_rows:] = new_ids
    table.rows.update(zip(map(str, new_ids), range(known_rows, row_count), strict=True))
    for row in deleted_rows[known_deletions:].tolist():
        key = str(table.ids[row])
        if table.rows.get(key) == row:  # Otherwise the document was replaced, and the id has moved to a later row.
            del table.rows[key]
    return table
