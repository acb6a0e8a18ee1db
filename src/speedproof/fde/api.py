"""The public functions. Each checks its input once, builds a `Dispatcher`, and returns the rows."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device.arrays import on_stream_of
from speedproof.device.base import Device
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.fde.checks import (
    Documents,
    first_array,
    is_read_in_place,
    open_source,
    refuse_input_stored_in,
    require_count,
)
from speedproof.fde.config import EncodingType, FixedDimensionalEncodingConfig, require_config, require_member
from speedproof.fde.dispatch import Dispatcher
from speedproof.fde.io.sinks import open_sink
from speedproof.fde.simhash.center import mean_token
from speedproof.fde.types import DEFAULT_MEMORY_BYTES, Budget

_MEAN_BUDGET = Budget(max_bytes=64 * 2**20, row_bytes=0)


def generate_document_fde_batch(
    doc_embeddings_list: Documents,
    config: FixedDimensionalEncodingConfig,
    *,
    memmap_path: str | os.PathLike[str] | None = None,
    max_bytes_in_memory: int = DEFAULT_MEMORY_BYTES,
    log_every: int = 10_000,
    flush_interval: int = 1000,
    offsets: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    backend: str = "auto",
) -> np.ndarray:
    """Encode many documents, each as one row that holds the mean token of every bucket.

    Parameters
    ----------
    doc_embeddings_list
        A list or generator of arrays of shape (tokens, dimension); one array of shape (documents, tokens, dimension);
        or, with `offsets`, one flat array of shape (tokens, dimension). A flat or 3-D array may be a memmap or an h5py
        dataset. Tokens are read as float32. The masked tokens of a `numpy.ma` array are left out, but rows of zeros
        are not: a document that starts or ends with one gets a warning. The arrays may be torch tensors, also in
        bfloat16 or with a gradient, and may be on a GPU, as torch's, CuPy's or any other DLPack arrays.
    config
        The parameters of the encoding. Its `encoding_type` is ignored.
    memmap_path
        A file to write the rows to, which `open_index` opens again. It appears only once it is complete, and has
        NumPy's header if its name ends in `.npy`.
    max_bytes_in_memory
        Bounds the size of the batches. Without `memmap_path`, a larger result goes to a new file in the temporary
        folder. That file's name is logged, and it is yours to delete.
    log_every
        Log the progress after this many rows, at level INFO, to the logger `speedproof.fde`.
    flush_interval
        The most rows that are held before they are written to `memmap_path`.
    offsets
        Integers of shape (documents + 1,). Document `i` is rows `offsets[i]:offsets[i + 1]` of the flat array.
    lengths
        Integers of shape (documents,), for a padded 3-D array. Document `i` is the first `lengths[i]` rows of item `i`.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (documents, width), with a row of zeros for an empty document. Rows in a file come back as a
        `numpy.memmap`. Otherwise an array on a GPU, or a list of them, gives an array of its own kind on that GPU.

    Raises
    ------
    InputError
        If the config or an argument is bad; if a document has the wrong shape, a NaN, an infinity or a value beyond
        1e30; or if `memmap_path` is the file that holds the input.
    DeviceError
        If `backend` is "cuda" and the GPU is missing or fails.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(dimension=4, num_repetitions=2, num_simhash_projections=3)
    >>> tokens = np.random.default_rng(0).normal(size=(8, 4))
    >>> rows = fde.generate_document_fde_batch([tokens[:3], tokens[3:]], config)
    >>> rows.shape
    (2, 64)
    >>> np.array_equal(rows, fde.generate_document_fde_batch(tokens, config, offsets=[0, 3, 8]))
    True
    """
    return encode_documents(
        doc_embeddings_list,
        config,
        is_query=False,
        backend=backend,
        offsets=offsets,
        lengths=lengths,
        memmap_path=memmap_path,
        max_bytes_in_memory=max_bytes_in_memory,
        log_every=log_every,
        flush_interval=flush_interval,
    )


def generate_query_fde_batch(
    queries: Documents,
    config: FixedDimensionalEncodingConfig,
    *,
    memmap_path: str | os.PathLike[str] | None = None,
    max_bytes_in_memory: int = DEFAULT_MEMORY_BYTES,
    log_every: int | None = None,
    flush_interval: int | None = None,
    offsets: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    backend: str = "auto",
) -> np.ndarray:
    """Encode many queries, each as one row that holds the sum of the tokens in every bucket.

    Parameters
    ----------
    queries
        An array of shape (tokens, dimension) for each query, in any form that `generate_document_fde_batch` takes.
    config
        The documents' config, but with `fill_empty_partitions` off. Its `encoding_type` is ignored.
    memmap_path
        A file to write the rows to, as for `generate_document_fde_batch`.
    max_bytes_in_memory
        Bounds the size of the batches. Without `memmap_path`, a larger result goes to a new temporary file.
    log_every
        Log the progress after this many rows. By default nothing is logged.
    flush_interval
        The most rows that are held before they are written to `memmap_path`. By default, a full batch.
    offsets
        Integers of shape (queries + 1,). Query `i` is rows `offsets[i]:offsets[i + 1]` of a flat array.
    lengths
        Integers of shape (queries,), for a padded 3-D array. Query `i` is the first `lengths[i]` rows of item `i`.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (queries, width).

    Raises
    ------
    InputError
        If the config fills empty buckets, and for all that `generate_document_fde_batch` refuses.

    Examples
    --------
    Each query scores highest with the document that has its token:

    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(dimension=2)
    >>> documents = fde.generate_document_fde_batch([[[1.0, 0.0]], [[0.0, 1.0]]], config)
    >>> queries = fde.generate_query_fde_batch([[[0.0, 1.0]], [[1.0, 0.0]]], config)
    >>> (queries @ documents.T).argmax(axis=1).tolist()
    [1, 0]
    """
    return encode_documents(
        queries,
        config,
        is_query=True,
        backend=backend,
        offsets=offsets,
        lengths=lengths,
        memmap_path=memmap_path,
        max_bytes_in_memory=max_bytes_in_memory,
        log_every=log_every,
        flush_interval=flush_interval,
    )


def generate_document_fde(
    point_cloud: ArrayLike, config: FixedDimensionalEncodingConfig, *, backend: str = "auto"
) -> np.ndarray:
    """Encode one document. Its buckets are averaged, whatever `config.encoding_type` says.

    Parameters
    ----------
    point_cloud
        The document's tokens, of shape (tokens, dimension).
    config
        The parameters of the encoding.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (width,). Tokens on a GPU give an array of their own kind there.

    Raises
    ------
    InputError
        If the config is bad, or the tokens have the wrong shape or a value that can't be encoded.

    Examples
    --------
    With no planes there is one bucket, which holds the mean token:

    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(dimension=2, num_repetitions=1, num_simhash_projections=0)
    >>> fde.generate_document_fde([[1, 2], [3, 6]], config).tolist()
    [2.0, 4.0]
    """
    return _encode_one(point_cloud, config, is_query=False, backend=backend)


def generate_query_fde(
    point_cloud: ArrayLike, config: FixedDimensionalEncodingConfig, *, backend: str = "auto"
) -> np.ndarray:
    """Encode one query. Its buckets are summed, whatever `config.encoding_type` says.

    Parameters
    ----------
    point_cloud
        The query's tokens, of shape (tokens, dimension).
    config
        The documents' config, but with `fill_empty_partitions` off.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (width,). Tokens on a GPU give an array of their own kind there.

    Raises
    ------
    InputError
        If the config is bad or fills empty buckets, or the tokens have the wrong shape or a value that can't be
        encoded.

    Examples
    --------
    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(dimension=2, num_repetitions=1, num_simhash_projections=0)
    >>> fde.generate_query_fde([[1, 2], [3, 6]], config).tolist()
    [4.0, 8.0]
    """
    return _encode_one(point_cloud, config, is_query=True, backend=backend)


def generate_fde(
    point_cloud: ArrayLike, config: FixedDimensionalEncodingConfig, *, backend: str = "auto"
) -> np.ndarray:
    """Encode one query or one document, as `config.encoding_type` says.

    Parameters
    ----------
    point_cloud
        The tokens, of shape (tokens, dimension).
    config
        With `EncodingType.DEFAULT_SUM` the tokens are a query, and with `EncodingType.AVERAGE` a document.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    numpy.ndarray
        float32 of shape (width,). Tokens on a GPU give an array of their own kind there.

    Raises
    ------
    InputError
        As `generate_query_fde` or `generate_document_fde` does.

    Examples
    --------
    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(2, 1, 0, encoding_type=fde.EncodingType.AVERAGE)
    >>> fde.generate_fde([[1, 2], [3, 6]], config).tolist()
    [2.0, 4.0]
    """
    require_config(config)  # Refuse what is no config before reading its field.
    if not hasattr(config, "encoding_type"):
        raise InputError("config has no encoding_type; call generate_query_fde or generate_document_fde instead.")
    is_query = require_member("encoding_type", EncodingType, config.encoding_type) is EncodingType.DEFAULT_SUM
    return _encode_one(point_cloud, config, is_query=is_query, backend=backend)


def token_mean(docs: Documents, offsets: ArrayLike | None = None, *, lengths: ArrayLike | None = None) -> np.ndarray:
    """Return the mean of all tokens of all documents, to use as a config's `center`.

    Parameters
    ----------
    docs
        The documents, in any form that `generate_document_fde_batch` takes.
    offsets
        Integers of shape (documents + 1,), if `docs` is one flat array.
    lengths
        Integers of shape (documents,), if `docs` is one padded 3-D array.

    Returns
    -------
    numpy.ndarray
        float32 of shape (dimension,). The sum is taken in float64. Tokens on a GPU are summed there, but the mean
        is always on the host, where a config keeps it.

    Raises
    ------
    InputError
        If there are no tokens, or a document has another width than the first or a value that can't be encoded.

    Examples
    --------
    >>> from speedproof import fde
    >>> fde.token_mean([[[1, 2], [3, 4]], [[5, 0]]]).tolist()
    [3.0, 2.0]
    >>> import numpy as np
    >>> fde.token_mean(np.array([[1, 2], [3, 4], [5, 0]]), [0, 2, 3]).tolist()
    [3.0, 2.0]
    """
    with on_stream_of(first_array(docs)):
        source = open_source(docs, offsets, None, _MEAN_BUDGET, "document", lengths)
        return mean_token(source, lambda index: f"document {index}")


def encode_documents(
    docs: Documents,
    config: FixedDimensionalEncodingConfig,
    *,
    is_query: bool,
    backend: str | Device,
    offsets: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    memmap_path: str | os.PathLike[str] | None = None,
    max_bytes_in_memory: int = DEFAULT_MEMORY_BYTES,
    log_every: int | None = None,
    flush_interval: int | None = None,
    prefer_gpu: bool = False,
) -> np.ndarray:
    """Check the arguments and encode. Every public function that encodes ends here."""
    problem = require_config(config, is_query=is_query)
    memory_bytes = require_count("max_bytes_in_memory", max_bytes_in_memory)
    log_every = require_count("log_every", log_every or 0)
    flush_interval = require_count("flush_interval", flush_interval or 0)

    if memmap_path is None:
        path = None
        budget = Budget.for_encoding(problem, memory_bytes)
        if lengths is None and is_read_in_place(docs):
            # Such batches take no memory, and each ends with a wait for the GPU. So the fewer, the better.
            budget = replace(budget, max_bytes=memory_bytes)
    else:
        path = Path(memmap_path)
        # Rows are written after each batch, so the flush interval is a limit on the batch.
        budget = Budget.for_encoding(problem, memory_bytes, max_documents=flush_interval)
        if path.exists():
            docs = refuse_input_stored_in(path, docs)

    noun = "query" if is_query else "document"
    like = first_array(docs)
    with on_stream_of(like) as device:
        source = open_source(docs, offsets, problem.dimension, budget, noun, lengths)
        dispatcher = Dispatcher(problem, backend, budget, prefer_gpu=prefer_gpu)
        with open_sink(config, problem, source.count, path=path, memory_bytes=memory_bytes, device=device) as sink:
            dispatcher.encode(source, sink, lambda index: f"{noun} {index}", log_every)
            rows = sink.result()
        if sink.device is None:
            return rows
        return sink.device.export(rows, like=like)


def _encode_one(
    tokens: ArrayLike, config: FixedDimensionalEncodingConfig, *, is_query: bool, backend: str
) -> np.ndarray:
    device = device_of(tokens)
    if device is None:
        return encode_documents([tokens], config, is_query=is_query, backend=backend)[0]
    # The row is picked before it is exported, since another library's indexing might copy it.
    with device.stream_of(tokens):
        rows = encode_documents([device.borrow(tokens)], config, is_query=is_query, backend=backend)
        return device.export(rows[0], like=tokens)
