"""A user's documents together with their queries and judgements, as a case of the workflow names them."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.fde.io.collection import MAX_ITEMS, Collection
from speedproof.fde.io.embeddings.reader import EmbeddingsFile
from speedproof.fde.io.names import ROLES
from speedproof.fde.io.qrels import Judgement, read_judgements
from speedproof.fde.text import beir
from speedproof.fde.text.collection import embed_texts
from speedproof.fde.types import DEFAULT_MEMORY_BYTES
from speedproof.files.containers import StoredArray

_ROLES_IN_FILES = ("offsets", "lengths", "mask", "ids")
FILE_KEYS = ("documents", "queries", "qrels", *_ROLES_IN_FILES)
"""The keys under a case's `input`."""
ARRAY_KEYS = (*ROLES, *(f"query_{role}" for role in ROLES))
"""The keys under a case's `arrays`."""


class Relevance(NamedTuple):
    """Which documents are relevant to which queries."""

    pairs: np.ndarray
    """Of shape (pairs, 2): the row of a query and the row of a document."""
    gains: np.ndarray
    identical_documents: np.ndarray | None = None
    """For each query, the row of the document that has its id, or -1. BEIR leaves such a hit out of its metrics."""


@dataclass(frozen=True)
class Dataset:
    """Documents, and what there is to measure their retrieval with."""

    documents: Collection
    queries: Collection | None = None
    relevance: Relevance | None = None


def open_dataset(
    files: Mapping[str, str], arrays: Mapping[str, str], model: str, dimension: int | None, stack: ExitStack
) -> Dataset:
    """Open the `files` of a case, which stay open as long as `stack`.

    `files` has some of `FILE_KEYS`, and `arrays` some of `ARRAY_KEYS`. Queries and judgements that aren't named are
    looked for in the documents' file or folder.
    """
    path = Path(files["documents"])
    queries_path = _find_queries(files)
    qrels_path = _find_qrels(files)
    judgements = None
    if qrels_path:
        judgements = read_judgements(qrels_path)

    file_choices = {role: files[role] for role in _ROLES_IN_FILES if role in files}
    document_choices = {role: arrays[role] for role in ROLES if role in arrays}
    query_choices = {role: arrays[f"query_{role}"] for role in ROLES if f"query_{role}" in arrays}

    file = None
    if beir.is_text(path):
        _refuse_choices_for_text(beir.require_text_file(path, "documents"), file_choices | document_choices)
        documents = embed_texts(path, "documents", model, "auto", to_host=True)
    else:
        file = EmbeddingsFile(path, stack, DEFAULT_MEMORY_BYTES)
        _require_arrays(file, document_choices)
        documents = file.collection("documents", file_choices | document_choices, dimension)

    if queries_path:
        queries = _open_queries(queries_path, query_choices, judgements, model, dimension, stack)
    elif file and (query_choices or file.has_queries(document_choices.get("vectors"))):
        _require_arrays(file, query_choices)
        queries = file.collection("queries", query_choices, dimension)
    else:
        _refuse_choices_for_text(path, query_choices)
        if qrels_path:
            raise InputError(f"{qrels_path}: there are judgements, but no queries.")
        return Dataset(documents)

    if queries.dimension != documents.dimension:
        raise InputError(
            f"{queries.path}: has {queries.dimension} dimensions, but the documents {documents.dimension}."
        )
    if qrels_path and judgements:
        return Dataset(documents, queries, _match_by_id(judgements, qrels_path, queries, documents))
    # An array of judgements counts rows, so it holds only for the queries in its own file.
    if file and not queries_path and "qrels" in file.arrays:
        return Dataset(documents, queries, _match_by_row(file.arrays["qrels"], queries, documents))
    return Dataset(documents, queries)


def _find_queries(files: Mapping[str, str]) -> Path | None:
    if "queries" in files:
        return Path(files["queries"])
    folder = Path(files["documents"])
    if folder.is_dir():
        return beir.find_text_file(folder, "queries")
    return None


def _find_qrels(files: Mapping[str, str]) -> Path | None:
    if "qrels" in files:
        return Path(files["qrels"])
    folder = Path(files["documents"])
    usual_path = folder / "qrels" / "test.tsv"
    if folder.is_dir() and usual_path.exists():
        return usual_path
    return None


def _open_queries(
    path: Path,
    choices: Mapping[str, str],
    judgements: list[Judgement] | None,
    model: str,
    dimension: int | None,
    stack: ExitStack,
) -> Collection:
    if not beir.is_text(path):
        file = EmbeddingsFile(path, stack, DEFAULT_MEMORY_BYTES)
        _require_arrays(file, choices)
        return file.collection("queries", choices, dimension)
    _refuse_choices_for_text(path, choices)
    # BEIR keeps the queries of all splits in one file, and embedding is slow, so only the judged ones are taken.
    judged_ids = None
    if judgements is not None:
        judged_ids = {judgement.query for judgement in judgements}
    return embed_texts(path, "queries", model, "auto", judged_ids, to_host=True)


def _refuse_choices_for_text(path: Path, choices: Mapping[str, str]) -> None:
    if choices:
        raise InputError(f"{path}: is text, so naming its {next(iter(choices))} has no effect; drop that key.")


def _require_arrays(file: EmbeddingsFile, choices: Mapping[str, str]) -> None:
    """Refuse a choice that names another file: the workflow notices changes only to the files under `input`."""
    for choice in choices.values():
        if choice.lower() != "none" and not file.matching(choice):
            cause = unknown_name("array", choice, list(file.arrays)[:20])
            raise InputError(f"arrays: files go under input, and {file.path} has an {cause}")


def _rows_by_id(collection: Collection) -> dict[str, int]:
    """Map each id to its row. Without ids, a row's number serves as its id."""
    ids = collection.ids or map(str, range(collection.count))
    rows = {item_id: row for row, item_id in enumerate(ids)}
    if len(rows) < collection.count:
        raise InputError(f"{collection.path}: some {collection.side} share an id, so judgements can't name them.")
    return rows


def _match_by_id(judgements: list[Judgement], path: Path, queries: Collection, documents: Collection) -> Relevance:
    query_rows = _rows_by_id(queries)
    document_rows = _rows_by_id(documents)
    relevant = [judgement for judgement in judgements if judgement.gain > 0]
    matched = [pair for pair in relevant if pair.query in query_rows and pair.document in document_rows]
    if not matched:
        raise InputError(f"{path}: no relevant pair names both a query and a document of the input.")
    if len(matched) < len(relevant):
        warnings.warn(
            f"{path.name}: {len(relevant) - len(matched)} of {len(relevant)} relevant pairs name an id that the input "
            "lacks, and are left out",
            SpeedproofWarning,
            stacklevel=2,
        )
    pairs = np.array([(query_rows[pair.query], document_rows[pair.document]) for pair in matched])
    gains = np.array([pair.gain for pair in matched])
    return Relevance(pairs, gains, _find_identical_documents(queries, documents, pairs))


def _match_by_row(stored: StoredArray, queries: Collection, documents: Collection) -> Relevance | None:
    if stored.shape[1:] not in ((2,), (3,)) or stored.dtype.kind not in "iu" or stored.shape[0] > MAX_ITEMS:
        raise InputError(f"{stored.where}: must be integers, in rows of query row, document row and, optionally, gain.")
    table = stored[:].astype(np.int64)
    pairs = table[:, :2]
    is_outside = ((pairs < 0) | (pairs >= (queries.count, documents.count))).any(axis=1)
    if is_outside.any():
        raise InputError(f"{stored.where}: row {is_outside.argmax()} names a query or a document that isn't there.")
    gains = np.ones(len(table))
    if table.shape[1] == 3:
        gains = table[:, 2].astype(float)
    is_relevant = gains > 0
    if not is_relevant.any():
        return None
    pairs = pairs[is_relevant]
    return Relevance(pairs, gains[is_relevant], _find_identical_documents(queries, documents, pairs))


def _find_identical_documents(queries: Collection, documents: Collection, pairs: np.ndarray) -> np.ndarray | None:
    """Return the row of the document that has each query's id, or None if the corpus doesn't contain its queries."""
    if not queries.ids or not documents.ids:
        return None
    document_rows = {item_id: row for row, item_id in enumerate(documents.ids)}
    rows = np.array([document_rows.get(item_id, -1) for item_id in queries.ids])
    # Nobody judges a query to be its own answer. Such a pair shows that the two sides are numbered separately.
    if (rows < 0).all() or (rows[pairs[:, 0]] == pairs[:, 1]).any():
        return None
    return rows
