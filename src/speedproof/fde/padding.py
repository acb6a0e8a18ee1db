"""The warning for documents that seem to be padded with rows of zeros, which would lower the means of their buckets."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np

from speedproof.errors import SpeedproofWarning
from speedproof.fde.types import Batch


def warning_of_padding(batches: Iterator[Batch], describe: Callable[[int], str]) -> Iterator[Batch]:
    """Pass `batches` on, and warn of the first document in host memory that starts or ends with a row of zeros."""
    documents_before = 0
    for batch in batches:
        padded = _find_padded(batch)
        if padded is not None:
            warnings.warn(
                f"{describe(documents_before + padded)} starts or ends with a row of zeros, which counts as a token. "
                "If it is padding, leave it out: [item[item.any(axis=1)] for item in items]",
                SpeedproofWarning,
                stacklevel=2,
            )
        documents_before += len(batch)
        yield batch
        del batch  # Free this batch before the next is read.
        if padded is not None:
            break
    yield from batches


def _find_padded(batch: Batch) -> int | None:
    """Return the index of the first padded document, if there is one.

    Whole rows are read only where a document's very first or very last value is zero, which real tokens' rarely are.
    """
    if batch.device:
        return None
    if len(batch.pieces) == len(batch):
        for index, tokens in enumerate(batch.pieces):
            if tokens.size and not (tokens.item(0) and tokens.item(-1)) and not (tokens[0].any() and tokens[-1].any()):
                return index
        return None

    tokens = batch.pieces[0]
    if tokens.size == 0:
        return None
    nonempty = np.flatnonzero(batch.lengths)
    first_rows = batch.offsets[nonempty]
    last_rows = batch.offsets[nonempty + 1] - 1
    is_suspect = (tokens[first_rows, 0] == 0) | (tokens[last_rows, -1] == 0)
    is_padded = ~(tokens[first_rows[is_suspect]].any(axis=1) & tokens[last_rows[is_suspect]].any(axis=1))
    if not is_padded.any():
        return None
    return int(nonempty[is_suspect][is_padded][0])
