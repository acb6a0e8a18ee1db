"""From a caller's documents, queries and ids to checked ones."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device.arrays import on_stream_of
from speedproof.errors import InputError
from speedproof.fde.checks import Documents, first_array, open_source
from speedproof.fde.search.exact.types import bad_value_error, has_bad_value
from speedproof.fde.search.index.settings import require_dimension
from speedproof.fde.types import Batch, Budget, Source

Id = str | int
"""A document's id. An integer and its decimal text are the same id, as they are in a file of results."""

MAX_ID_CHARACTERS = 4096
MAX_QUERY_TOKENS = 4096

# Centroids are fitted to one block at a time. This is 262,144 tokens of 128 dimensions, or 128 MiB.
_BLOCK_VALUES = 2**25
_BLOCK_DOCUMENTS = 2**16
_READ_BUDGET = Budget(max_bytes=2**24, row_bytes=0)


class Block(NamedTuple):
    """Documents that are compressed together."""

    tokens: np.ndarray
    """float32 of shape (tokens, dimension). If there are no tokens, the dimension may be 0."""
    lengths: np.ndarray


def read_ids(name: str, values: Iterable[object]) -> Iterator[Id]:
    """Return an iterator that checks each id as it passes."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {values!r:.60}; give a list of ids, even for one.", arguments=(name,))
    if hasattr(values, "tolist"):  # An array, a tensor or a column of a table.
        return read_ids(name, values.tolist())
    return (_require_id(name, position, value) for position, value in enumerate(values))


def _require_id(name: str, position: int, value: object) -> Id:
    if isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARACTERS:
        return str(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and abs(int(value)) < 2**128:
        return int(value)
    raise InputError(
        f"{name}[{position}] is {value!r:.60}; an id is an integer, or text of 1 to {MAX_ID_CHARACTERS:,} characters.",
        arguments=(name,),
    )


def read_ids_of(source: Source, ids: Iterable[object]) -> Iterator[Id]:
    """Return the ids for the documents of `source`. A list of them is checked before any work starts."""
    if isinstance(ids, set | frozenset):
        raise InputError("ids is a set, which has no order; give a list, in the documents' order.", arguments=("ids",))
    checked = read_ids("ids", ids)
    if not isinstance(ids, Sized):
        return checked
    if source.count not in (None, len(ids)):
        raise InputError(f"there are {len(ids):,} ids for {source.count:,} documents.", arguments=("ids",))
    by_text: dict[str, Id] = {}
    note_ids(by_text, checked)
    return iter(by_text.values())


def note_ids(added: dict[str, Id], ids: Iterable[Id]) -> None:
    """Put more of a call's ids into `added`, under their text, and refuse one that is there already."""
    for document_id in ids:
        key = str(document_id)
        if key in added:
            raise InputError(
                f"documents {list(added).index(key)} and {len(added)} both have the id {document_id!r}; "
                "give each its own. Nothing was added.",
                arguments=("ids",),
            )
        added[key] = document_id


def read_subsets(subset: Iterable[object] | None) -> tuple[list[list[Id] | None], bool]:
    """Return the lists of ids in a search's `subset`, and whether there is one for each query, or one for all."""
    if subset is None:
        return [None], False
    if isinstance(subset, list | tuple | np.ndarray) and len(subset):
        first = subset[0]
        if isinstance(first, Iterable) and not isinstance(first, str | bytes):
            return [list(read_ids(f"subset[{query}]", ids)) for query, ids in enumerate(subset)], True
    return [list(read_ids("subset", subset))], False


def open_items(items: Documents, offsets: ArrayLike | None, lengths: ArrayLike | None, noun: str) -> Source:
    """Return documents or queries as batches. Arrays on a device are read on its current stream."""
    if isinstance(first_array(items), str):
        raise InputError(f"got text, but a {noun} is an array of token vectors; make those with fde.Embedder.")
    shape = tuple(getattr(items, "shape", ()))
    if len(shape) == 2 and offsets is None:
        raise InputError(f"got one array of shape {shape}; for one {noun} give [{noun}], or add offsets=.")
    return open_source(items, offsets, None, _READ_BUDGET, noun, lengths, warn_of_padding=False)


def read_queries(
    queries: Documents, offsets: ArrayLike | None, lengths: ArrayLike | None, dimension: int | None
) -> list[np.ndarray]:
    """Return each query as float32 of shape (tokens, dimension)."""
    with on_stream_of(first_array(queries)):
        checked = list(read_items(open_items(queries, offsets, lengths, "query").batches, dimension, "query"))
    for position, query in enumerate(checked):
        if len(query) > MAX_QUERY_TOKENS:
            raise InputError(f"query {position} has {len(query):,} tokens; the limit is {MAX_QUERY_TOKENS:,}.")
    return checked


def read_items(batches: Iterable[Batch], dimension: int | None, noun: str) -> Iterator[np.ndarray]:
    """Yield a checked float32 copy of each item's tokens, without its padding: the rows that are all zeros.

    If `dimension` is None, that of the first token holds for all.
    """
    items = (item for batch in batches for item in batch.on_host().documents())
    for position, item in enumerate(items):
        if len(item) == 0:
            yield np.empty((0, dimension or 0), np.float32)
            continue
        dimension = dimension or require_dimension(item.shape[1])
        if item.shape[1] != dimension:
            raise InputError(f"{noun} {position} has {item.shape[1]} dimensions, but the index has {dimension}.")
        with np.errstate(over="ignore"):  # What overflows is refused below.
            tokens = item.astype(np.float32)
        if has_bad_value(tokens):
            raise bad_value_error(f"{noun} {position}")
        # Only a row that starts with a zero can be padding, and that is much quicker to see.
        if not tokens[:, 0].all():
            tokens = tokens[tokens.any(axis=1)]
        yield tokens


def gather_blocks(documents: Iterable[np.ndarray]) -> Iterator[Block]:
    """Join documents into blocks of bounded size."""
    pending = []
    value_count = 0
    for tokens in documents:
        pending.append(tokens)
        value_count += tokens.size
        if value_count >= _BLOCK_VALUES or len(pending) == _BLOCK_DOCUMENTS:
            block = _join(pending)
            pending.clear()
            value_count = 0
            yield block
            del block  # Free this block before the next is read.
    if pending:
        yield _join(pending)


def _join(documents: list[np.ndarray]) -> Block:
    lengths = np.array([len(tokens) for tokens in documents], np.int64)
    if not lengths.any():
        return Block(np.empty((0, 0), np.float32), lengths)
    return Block(np.concatenate([tokens for tokens in documents if len(tokens)]), lengths)
