"""The files of documents, queries and ids that a user names."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from speedproof.errors import InputError
from speedproof.fde.io.collection import Collection
from speedproof.fde.io.embeddings.reader import read_embeddings
from speedproof.fde.io.lists import read_list
from speedproof.fde.search.commands.models import Model, model_of_file, open_embedder, require_same_model
from speedproof.fde.search.exact.types import bad_value_error, has_bad_value
from speedproof.fde.search.index.checks import MAX_ID_CHARACTERS, MAX_QUERY_TOKENS
from speedproof.fde.text import sources
from speedproof.fde.types import DEFAULT_MEMORY_BYTES, Batch, Budget
from speedproof.files.containers import is_container

_EMBEDDING_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".safetensors", ".pt")
_TEXT_SUFFIXES = (".txt", ".tsv", ".jsonl")
_READ_BUDGET = Budget(max_bytes=2**24, row_bytes=0)
_TEXTS_AT_ONCE = 4096


def holds_embeddings(path: Path) -> bool:
    """Return whether `path` is to be read as embeddings rather than as text."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.is_dir() or path.suffix.lower() in _TEXT_SUFFIXES:
        return False
    return path.suffix.lower() in _EMBEDDING_SUFFIXES or is_container(path)


def open_embeddings(path: Path, side: str, choices: Mapping[str, str], stack: ExitStack) -> Collection:
    """Return a file's documents or queries, if their ids are fit for an index or a run."""
    collection = read_embeddings(path, side, stack, DEFAULT_MEMORY_BYTES, choices)
    position_by_id: dict[str, int] = {}
    for position, item_id in enumerate(collection.ids or ()):
        if not 0 < len(item_id) <= MAX_ID_CHARACTERS:
            raise InputError(f"{path}: id {position} has {len(item_id):,} characters, not 1 to {MAX_ID_CHARACTERS:,}.")
        first = position_by_id.setdefault(item_id, position)
        if first != position:
            raise InputError(
                f"{path}: {side} {first} and {position} both have the id {item_id!r}; give each its own, "
                "or give --ids none."
            )
    return collection


def read_tokens(collection: Collection) -> Iterator[np.ndarray]:
    """Yield each item's tokens. The index checks them too, but its errors can't name the file or the id."""
    items = (item for batch in collection.read(_READ_BUDGET) for item in batch.documents())
    for position, item in enumerate(items):
        with np.errstate(over="ignore"):  # What overflows is refused below.
            tokens = item.astype(np.float32, copy=False)
        if has_bad_value(tokens):
            raise bad_value_error(collection.describe(position))
        if collection.side == "queries" and len(tokens) > MAX_QUERY_TOKENS:
            where = collection.describe(position)
            raise InputError(f"{where} has {len(tokens):,} tokens; the limit is {MAX_QUERY_TOKENS:,}.")
        yield tokens


def require_dimension_of(collection: Collection, dimension: int | None, other: Path | str) -> None:
    """Refuse a collection whose tokens don't have the dimension of those in `other`."""
    if dimension not in (None, collection.dimension):
        raise InputError(
            f"{collection.path}: its tokens have {collection.dimension} dimensions, but those of {other} have "
            f"{dimension}; use the same model for both."
        )


def read_id_file(path: Path) -> list[str]:
    """Return the ids in a list, a table or a JSON file."""
    ids: list[str] = read_list(path, "ids").tolist()
    if not ids:
        raise InputError(f"{path}: holds no ids.")
    return ids


@dataclass(frozen=True, kw_only=True)
class QueryRequest:
    """The flags that say what the queries are, and how to embed them if they are text."""

    source: Path | None
    typed_texts: tuple[str, ...] = ()
    split: str | None = None
    choices: Mapping[str, str] = field(default_factory=dict)
    """For some roles, the array or the file that a flag has named."""
    model: str | None = None
    query_length: int | None = None
    backend: str = "auto"


def read_query_texts(request: QueryRequest) -> dict[str, str] | None:
    """Check the flags, and return each query's text by its id. None means that the queries are embeddings."""
    source = request.source
    if (source is None) == (not request.typed_texts):
        raise InputError('give either a file of queries or --text "a question", and not both.')
    if source is not None and not source.exists() and not source.suffix:
        raise InputError(f"{source}: no such file or folder; if that is a question, put --text before it.")
    if source is not None and holds_embeddings(source):
        for flag, value in (("split", request.split), ("model", request.model), ("query-length", request.query_length)):
            if value is not None:
                raise InputError(f"--{flag} has no effect on {source}, which holds embeddings and not text.")
        return None
    if request.choices:
        raise InputError(f"--{next(iter(request.choices))} has no effect on text.")
    if source is None:
        return _typed_queries(request)

    texts = dict(sources.read_texts(source, "queries", request.split))
    if not texts:
        raise InputError(f"{source}: holds no queries.")
    sources.note_what_is_left_out(source, "queries", request.split, list(texts))
    return texts


def _typed_queries(request: QueryRequest) -> dict[str, str]:
    if request.split is not None:
        raise InputError("--split has no effect on --text; it chooses among the queries of a BEIR folder.")
    if not all(text.strip() for text in request.typed_texts):
        raise InputError("--text is empty; give a question.")
    # Bytes that aren't UTF-8 arrive as lone surrogates, which no tokenizer takes.
    return {f"q{number}": text.encode(errors="replace").decode() for number, text in enumerate(request.typed_texts, 1)}


def open_queries(
    request: QueryRequest, texts: dict[str, str] | None, model: Model | None, documents: Path, stack: ExitStack
) -> Collection:
    """Return the queries for the `documents` that `model` made. Any `texts` are embedded as they are read."""
    if texts is None:
        assert request.source is not None
        require_same_model(model_of_file(request.source), model, request.source, documents)
        return open_embeddings(request.source, "queries", request.choices, stack)

    embedder = open_embedder(request.model, model, documents, request.backend, query_length=request.query_length)

    def read(_: Budget) -> Iterator[Batch]:
        remaining = iter(texts.values())
        while group := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
            vectors = embedder._embed_all(group, "queries", length_option="the search's --query-length")
            yield Batch(vectors, np.array([len(tokens) for tokens in vectors]))

    return Collection(request.source or Path("--text"), "queries", len(texts), embedder.dimension, list(texts), read)
