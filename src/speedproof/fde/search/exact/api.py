"""The public function `maxsim`, and the same for batches that are checked already."""

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device.arrays import on_stream_of
from speedproof.device.base import Device
from speedproof.fde.checks import Documents, first_array
from speedproof.fde.search.exact.checks import join_queries, open_documents, require_queries, require_same_dimension
from speedproof.fde.search.exact.dispatch import Dispatcher
from speedproof.fde.types import Batch, Source


def maxsim(
    queries: Documents,
    docs: Documents,
    *,
    offsets: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    query_offsets: ArrayLike | None = None,
    query_lengths: ArrayLike | None = None,
    backend: str = "auto",
) -> np.ndarray:
    """Return the exact MaxSim score of every query with every document.

    A score is the sum, over the query's tokens, of each one's largest dot product with a token of the document. Tokens
    are read as float32, and are not normalised. The queries and the result are held in memory, while the documents are
    read a batch at a time.

    Parameters
    ----------
    queries
        An array of shape (tokens, dimension) for each query, in any form that `docs` may have. One query is `[query]`.
    docs
        A list or generator of arrays of shape (tokens, dimension); one array of shape (documents, tokens, dimension);
        or, with `offsets`, one flat array of shape (tokens, dimension). A flat or 3-D array may be a memmap or an h5py
        dataset. The masked tokens of a `numpy.ma` array are left out, but rows of zeros are not. The arrays may be on a
        GPU, as torch's, CuPy's or any other DLPack arrays.
    offsets
        Integers of shape (documents + 1,). Document `i` is rows `offsets[i]:offsets[i + 1]` of the flat array.
    lengths
        Integers of shape (documents,), for a padded 3-D array. Document `i` is the first `lengths[i]` rows of item `i`.
    query_offsets
        Integers of shape (queries + 1,), if `queries` is one flat array.
    query_lengths
        Integers of shape (queries,), if `queries` is one padded 3-D array.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (queries, documents). An empty query or document scores 0. If the documents, or else the
        queries, are an array on a GPU or a list of them, the result is an array of their kind on that GPU.

    Raises
    ------
    InputError
        If a query or a document has the wrong shape, a NaN, an infinity or a value beyond 1e12, or if an argument is
        bad.
    DeviceError
        If `backend` is "cuda" and the GPU is missing or fails.

    Examples
    --------
    The query's two tokens find 3 and 2 in the first document, and -1 and 4 in the second:

    >>> from speedproof import fde
    >>> query = [[1, 0], [0, 1]]
    >>> fde.maxsim([query], [[[3, 0], [1, 2]], [[-1, 4]], []]).tolist()
    [[5.0, 3.0, 0.0]]
    """
    checked_queries = require_queries(queries, query_offsets, query_lengths)
    with on_stream_of(first_array(docs)) as device:
        source = open_documents(docs, offsets, lengths, checked_queries)
        scores = Dispatcher(checked_queries, backend).score(source, device)
        if device is not None:
            return device.export(scores, like=first_array(docs))
    with on_stream_of(first_array(queries)) as device:
        if device is not None:
            return device.export(device.upload(scores), like=first_array(queries))
    return scores


def maxsim_of_batches(queries: Batch, documents: Batch, backend: str | Device = "auto") -> np.ndarray:
    """Return the scores of two batches on the host, as float32 of shape (queries, documents).

    The batches may be on the host or on a device. A bad value is an `InputError` that gives its place in the batch.
    """
    checked_queries = join_queries([queries])
    if not documents.offsets[-1]:
        return np.zeros((len(queries), len(documents)), np.float32)
    # The first piece may be an empty document, which needn't have a dimension.
    require_same_dimension(checked_queries, next(piece.shape[-1] for piece in documents.pieces if len(piece)))
    return Dispatcher(checked_queries, backend).score(Source(iter([documents]), len(documents)), None)
