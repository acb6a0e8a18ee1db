"""From a caller's queries to `Queries`, and from a caller's documents to batches of the same dimension.

The documents' values are checked by the back ends, which read every token anyway.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device.arrays import on_stream_of
from speedproof.errors import InputError
from speedproof.fde.checks import Documents, first_array, is_read_in_place, open_source
from speedproof.fde.search.exact.types import Queries, bad_value_error, has_bad_value
from speedproof.fde.types import DEFAULT_MEMORY_BYTES, Batch, Budget, Source, offsets_from_lengths

_BATCH_BYTES = 256 * 2**20


def require_queries(queries: Documents, offsets: ArrayLike | None, lengths: ArrayLike | None) -> Queries:
    """Read all of `queries`, in any form that documents may have."""
    shape = tuple(getattr(queries, "shape", ()))
    if len(shape) == 2 and offsets is None:
        raise InputError(f"queries is one array of shape {shape}; for one query give [query], or add query_offsets=.")
    with on_stream_of(first_array(queries)):
        try:
            source = open_source(queries, offsets, None, Budget(_BATCH_BYTES, row_bytes=0), "query", lengths)
        except InputError as error:
            # The message speaks of offsets and lengths, which the documents have too.
            raise InputError(f"queries: {error}") from None
        return join_queries(source.batches)


def join_queries(batches: Iterable[Batch]) -> Queries:
    """Copy batches of queries into one float32 array on the host, and check their values."""
    items = [item for batch in batches for item in batch.on_host().documents()]
    offsets = offsets_from_lengths(np.array([len(item) for item in items], np.int64))
    for index, item in enumerate(items):
        if len(item) and not item.shape[1]:
            raise InputError(f"query {index} has shape {item.shape}; a token needs at least one dimension.")
    if not offsets[-1]:
        return Queries(np.empty((0, 0), np.float32), offsets)

    # An empty query may have no dimension, so it is left out. What overflows here is refused below.
    with np.errstate(over="ignore"):
        tokens = np.concatenate([item for item in items if len(item)], dtype=np.float32)
    if has_bad_value(tokens):
        index = next(i for i in range(len(items)) if has_bad_value(tokens[offsets[i] : offsets[i + 1]]))
        raise bad_value_error(f"query {index}")
    return Queries(tokens, offsets)


def open_documents(docs: Documents, offsets: ArrayLike | None, lengths: ArrayLike | None, queries: Queries) -> Source:
    """Return `docs` as batches of bounded size. Arrays on a device are read on its current stream."""
    max_bytes = _BATCH_BYTES
    if lengths is None and is_read_in_place(docs):
        # Such batches take no memory, and each ends with a wait for the GPU. So the fewer, the better.
        max_bytes = DEFAULT_MEMORY_BYTES
    shape: tuple[int, ...] = getattr(docs, "shape", ())
    if len(shape) in (2, 3):
        require_same_dimension(queries, shape[-1])
    budget = Budget(max_bytes, row_bytes=4 * len(queries))
    return open_source(docs, offsets, queries.dimension or None, budget, "document", lengths)


def require_same_dimension(queries: Queries, dimension: int) -> None:
    """Refuse documents whose tokens have another dimension than the queries' do."""
    if queries.dimension not in (0, dimension):
        raise InputError(
            f"the documents' tokens have {dimension} dimensions, but the queries' have {queries.dimension}."
        )
