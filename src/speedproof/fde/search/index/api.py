"""The public class `SearchIndex`, and the hits that it returns."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int, require_number
from speedproof.core.locks import ForkSafeLock
from speedproof.core.messages import one_line
from speedproof.core.progress import progress
from speedproof.core.records import Json, to_json
from speedproof.device.arrays import on_stream_of
from speedproof.device.base import Device
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.fde.checks import Documents, first_array
from speedproof.fde.config import FixedDimensionalEncodingConfig
from speedproof.fde.search.index import checks
from speedproof.fde.search.index.checks import Id
from speedproof.fde.search.index.files import Change, changing, create_index_files, writer_lock
from speedproof.fde.search.index.searching import search_snapshot
from speedproof.fde.search.index.settings import DEFAULT_BITS, require_settings
from speedproof.fde.search.index.snapshot import Snapshot, load_snapshot

_WAIT_SECONDS = 60.0

# Held while an index moves on to a newer snapshot, or looks up ids, since snapshots share their table of ids.
_snapshot_lock = ForkSafeLock()


@dataclass(frozen=True)
class Hits:
    """The best documents for each query, best first. Of two with the same score, the one added earlier comes first.

    Attributes
    ----------
    ids
        For each query, a list of ids. It is shorter than `k` only if there are fewer documents to choose from.
    scores
        For each query, those documents' MaxSim scores as a float32 array.

    Examples
    --------
    >>> from speedproof import fde
    >>> hits = fde.Hits(ids=[["dog", "cat"]], scores=[[4.0, 3.0]])
    >>> dict(zip(hits.ids[0], hits.scores[0]))
    {'dog': 4.0, 'cat': 3.0}
    """

    ids: list[list[Id]]
    scores: list[np.ndarray]


class SearchIndex:
    """Documents of token vectors in a folder, searched by MaxSim. Make one with `create` or `open`.

    Each change is on the disk, whole, when its call returns; if the call fails or is killed, nothing has changed. Any
    number of threads and processes may search meanwhile, and each call sees all changes that were finished before it.
    There is nothing to save or close.

    Attributes
    ----------
    folder
        Where the index is, as an absolute path.

    Examples
    --------
    >>> from speedproof import fde
    >>> index = fde.SearchIndex.create("animals")
    >>> index.add([[[1, 0], [0, 1]], [[0, 2]], [[-1, 0]]], ids=["cat", "dog", "eel"])
    ['cat', 'dog', 'eel']
    >>> hits = index.search([[[1, 0], [0, 2]]], k=2)
    >>> hits.ids[0], hits.scores[0].tolist()
    (['dog', 'cat'], [4.0, 3.0])
    >>> index.delete(["dog"])
    1
    >>> len(fde.SearchIndex.open("animals"))
    2
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, verify: bool = True, wait_seconds: float = _WAIT_SECONDS
    ) -> None:
        self.folder = Path(folder).absolute()
        self._verify = verify
        self._wait_seconds = require_number("wait_seconds", wait_seconds, 0)
        self._snapshot = load_snapshot(self.folder, None, verify)

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        *,
        bits: float = DEFAULT_BITS,
        candidates: int | None = None,
        first_stage: str = "centroids",
        fde_config: FixedDimensionalEncodingConfig | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> "SearchIndex":
        """Make an empty index. The defaults suit ColBERT-like embeddings; `tune` chooses settings for a goal.

        Parameters
        ----------
        folder
            A new or empty folder.
        bits
            The bits that are kept for each dimension of a token, from 0.5 to 6. More are more exact, and larger.
        candidates
            How many documents a search for ten hits reranks. By default, that follows the size of the index.
        first_stage
            What picks the candidates: "centroids", or compressed FDEs with "fde".
        fde_config
            The config of those FDEs. The default has 20 repetitions, 5 bits and an AMS sketch to 16 dimensions.
        metadata
            Any JSON values to keep with the index, such as the name of the model that made the tokens.

        Returns
        -------
        SearchIndex
            Its dimension is that of the first token that is added.

        Raises
        ------
        InputError
            If a setting is bad, or the folder holds anything already.
        """
        settings = require_settings(bits, candidates, first_stage, fde_config)
        try:
            plain_metadata = json.loads(json.dumps(dict(metadata or {}), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"metadata must be a dict of JSON values: {one_line(error)}") from None
        create_index_files(Path(folder), settings, plain_metadata)
        return cls(folder)

    @classmethod
    def open(
        cls, folder: str | os.PathLike[str], *, verify: bool = True, wait_seconds: float = _WAIT_SECONDS
    ) -> "SearchIndex":
        """Open an index, to search it or to change it. Its tokens are memory-mapped, and only its ids are held.

        Parameters
        ----------
        folder
            The folder that `create` was given.
        verify
            Whether to compare all data with their checksums. If false, the largest files are skipped. A search is then
            still safe, but a wrong bit in those files goes unnoticed.
        wait_seconds
            How long a change waits for another writer before it raises `speedproof.errors.BusyError`.

        Returns
        -------
        SearchIndex
            The index.

        Raises
        ------
        InputError
            If the folder is no index, is damaged, or has a newer format.
        """
        return cls(folder, verify=verify, wait_seconds=wait_seconds)

    def add(
        self,
        docs: Documents,
        *,
        ids: Iterable[Id] | None = None,
        offsets: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> list[Id]:
        """Add documents. One whose id is in the index already replaces the old one.

        Parameters
        ----------
        docs
            An array of shape (tokens, dimension) for each document, in any form that `generate_document_fde_batch`
            takes. A generator is read a block at a time. Rows of zeros are padding, and are left out. A document
            without tokens is kept, and scores 0.
        ids
            An integer or a text for each document; 7 and "7" are the same id. By default, the documents are numbered
            on from the highest number that the index has ever held.
        offsets
            Integers of shape (documents + 1,), if `docs` is one flat array.
        lengths
            Integers of shape (documents,), if `docs` is one padded 3-D array.

        Returns
        -------
        list
            The documents' ids.

        Raises
        ------
        InputError
            If a document has the wrong dimension or a value that isn't finite, an id is given twice, or the numbers of
            ids and documents differ. Nothing is added then.
        """
        from speedproof.fde.search.index.changes import add_documents  # Numba takes half a second to import.

        with on_stream_of(first_array(docs)):
            source = checks.open_items(docs, offsets, lengths, "document")
            checked_ids = None
            if ids is not None:
                checked_ids = checks.read_ids_of(source, ids)
            with self._changing() as (change, snapshot):
                documents = checks.read_items(source.batches, change.manifest.dimension, "document")
                blocks = checks.gather_blocks(documents)
                return add_documents(change, snapshot.id_table.rows, blocks, checked_ids, source.count)

    def delete(self, ids: Iterable[Id], *, missing_ok: bool = False) -> int:
        """Delete documents. Their room on the disk is freed by `compact`.

        Parameters
        ----------
        ids
            The documents' ids.
        missing_ok
            Whether to skip ids that aren't in the index.

        Returns
        -------
        int
            The number of documents that were deleted.

        Raises
        ------
        InputError
            If an id isn't in the index, unless `missing_ok` is true. Nothing is deleted then.
        """
        from speedproof.fde.search.index.changes import delete_documents

        checked_ids = list(checks.read_ids("ids", ids))
        with self._changing() as (change, snapshot):
            return delete_documents(change, snapshot.id_table.rows, checked_ids, missing_ok)

    def compact(self) -> None:
        """Free the room of deleted and replaced documents. It needs as much free room as the remaining ones take."""
        from speedproof.fde.search.index.changes import compact

        with self._changing() as (change, snapshot):
            if len(snapshot.deleted_rows):
                compact(change, snapshot)

    def search(
        self,
        queries: Documents,
        k: int = 10,
        subset: Iterable[Id] | Sequence[Iterable[Id]] | None = None,
        *,
        candidates: int | None = None,
        offsets: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        backend: str | Device = "auto",
    ) -> Hits:
        """Return each query's best documents by MaxSim.

        Parameters
        ----------
        queries
            An array of shape (tokens, dimension) for each query, in any form that documents may have. One query is
            `[query]`.
        k
            How many hits to return for each query.
        subset
            The ids to choose from, or a list of such ids for each query. Ids that aren't in the index get a warning.
        candidates
            How many documents to rerank, if not as many as the index's settings say. More find more, and take longer.
        offsets
            Integers of shape (queries + 1,), if `queries` is one flat array.
        lengths
            Integers of shape (queries,), if `queries` is one padded 3-D array.
        backend
            "auto", "cpu", "cuda", "reference" or "emulated".

        Returns
        -------
        Hits
            `hits.ids[q]` and `hits.scores[q]`, best first. The scores are exact until the index has 32,768 tokens,
            and from then on are those of the compressed tokens.

        Raises
        ------
        InputError
            If a query has the wrong dimension or a value that isn't finite, or an argument is bad.
        DeviceError
            If `backend` is "cuda" and the GPU is missing or fails.
        """
        k = require_int("k", k, 1)
        if candidates is not None:
            candidates = require_int("candidates", candidates, 1)
        if not isinstance(backend, Device):
            resolve_backend(backend)
        subsets, is_for_each_query = checks.read_subsets(subset)
        with _snapshot_lock:
            snapshot = self._current()
            allowed_rows = [_rows_of(snapshot, ids) for ids in subsets]
        tokens = checks.read_queries(queries, offsets, lengths, snapshot.files.manifest.dimension)

        query_groups = [tokens]
        if is_for_each_query:
            if len(subsets) != len(tokens):
                raise InputError(f"subset has {len(subsets)} lists of ids, but there are {len(tokens)} queries.")
            query_groups = [[query] for query in tokens]
        hits = Hits([], [])
        with progress("Searching", len(tokens)) as advance:
            for group, rows in zip(query_groups, allowed_rows, strict=True):
                for ranked in search_snapshot(snapshot, group, rows, k, candidates, backend):
                    hits.ids.extend([snapshot.id_table.ids[row] for row in best] for best in ranked.rows.tolist())
                    hits.scores.extend(ranked.scores)
                    advance(len(ranked.rows))
        return hits

    @property
    def ids(self) -> list[Id]:
        """The ids of all documents, in the order in which they were added."""
        snapshot = self._current()
        return [snapshot.id_table.ids[row] for row in snapshot.live_rows.tolist()]

    @property
    def dimension(self) -> int | None:
        """The number of values in a token. None until one is added."""
        return self._current().files.manifest.dimension

    @property
    def settings(self) -> dict[str, Json]:
        """The index's `bits`, `candidates`, `first_stage` and the fields of its `fde_config`."""
        return to_json(self._current().files.manifest.settings)

    @property
    def metadata(self) -> dict[str, Json]:
        """What `create` was given as `metadata`."""
        return to_json(self._current().files.manifest.metadata)

    @property
    def size_bytes(self) -> int:
        """The size of the index's files together."""
        snapshot = self._current()
        return len(snapshot.manifest_bytes) + sum(record.size for record in snapshot.files.manifest.files.values())

    def __len__(self) -> int:
        return len(self._current())

    def __contains__(self, document_id: object) -> bool:
        with _snapshot_lock:
            return str(document_id) in self._current().id_table.rows

    def __repr__(self) -> str:
        return f"<SearchIndex of {len(self):,} documents in {self.folder}>"

    def __reduce__(self) -> tuple[Callable[[], "SearchIndex"], tuple[()]]:
        # Another process opens the folder itself, instead of being sent a copy of the tokens.
        return functools.partial(type(self), self.folder, verify=self._verify, wait_seconds=self._wait_seconds), ()

    def _current(self) -> Snapshot:
        with _snapshot_lock:
            self._snapshot = load_snapshot(self.folder, self._snapshot, self._verify)
            return self._snapshot

    @contextmanager
    def _changing(self) -> Iterator[tuple[Change, Snapshot]]:
        self._current()  # If the folder has gone, this says so before the lock would make it again.
        with writer_lock(self.folder, self._wait_seconds):
            snapshot = self._current()
            with changing(snapshot.files) as change:
                yield change, snapshot
        self._current()  # The disk frees a replaced file only when the old snapshot no longer maps it.


def _rows_of(snapshot: Snapshot, ids: list[Id] | None) -> np.ndarray:
    """Return the rows of `ids` in the newest snapshot, in ascending order. None stands for all documents."""
    if ids is None:
        return snapshot.live_rows
    rows = np.array([snapshot.id_table.rows.get(str(document_id), -1) for document_id in ids], np.int64)
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        warnings.warn(
            f"the index lacks {len(missing):,} of the subset's {len(ids):,} ids, such as {ids[missing[0]]!r}.",
            SpeedproofWarning,
            stacklevel=3,
        )
    return np.unique(rows[rows >= 0])
