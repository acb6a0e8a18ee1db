"""From a caller's documents, in any of their forms, to checked batches of bounded size.

Shapes and types are checked here. Values are checked by the back ends, which read every token anyway.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int
from speedproof.device.arrays import require_host_array
from speedproof.device.base import Device, DeviceArray
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.fde.constants import MAX_TOKENS
from speedproof.fde.cuda import packing
from speedproof.fde.padding import warning_of_padding
from speedproof.fde.tensors import plain_tensor
from speedproof.fde.types import Batch, Budget, Source, offsets_from_lengths

_FLOAT_DTYPES = frozenset(map(np.dtype, (np.float16, np.float32, np.float64)))


class SliceableArray(Protocol):
    """An array whose rows can be read a few at a time: in memory, on a device, memory-mapped or in a file."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


Documents = Iterable[ArrayLike] | SliceableArray
"""An array of shape (tokens, dimension) for each document, one 3-D array, or one flat array that has offsets."""


def first_array(docs: Documents) -> object:
    """Return the array that decides where the results of a call go, and of what kind they are. In a list, the first."""
    if isinstance(docs, list | tuple) and docs:
        return docs[0]
    return docs


def is_read_in_place(docs: Documents) -> bool:
    """Return whether `docs` is one array on a device, which the kernels can read without a copy."""
    device = device_of(docs)
    if device is None:
        return False
    with device.stream_of(docs):
        array = device.borrow(docs)
    return array.dtype in packing.READABLE_DTYPES and array.flags.c_contiguous


def open_source(
    docs: Documents,
    offsets: ArrayLike | None,
    dimension: int | None,
    budget: Budget,
    noun: str,
    lengths: ArrayLike | None = None,
    *,
    warn_of_padding: bool = True,
) -> Source:
    """Return `docs` as a source of batches within `budget`.

    If `dimension` is None, the first document's holds for all. `noun` is what messages call a document. Arrays on a
    device are read on its current stream. With `warn_of_padding`, the first document in host memory that starts or ends
    with a row of zeros gets a warning, unless `lengths` or a mask says where the padding is.
    """
    source = _open_any_form(docs, offsets, dimension, budget, noun, lengths)
    if not warn_of_padding or lengths is not None or isinstance(first_array(docs), np.ma.MaskedArray):
        return source
    is_3d = len(getattr(docs, "shape", ())) == 3

    def describe(index: int) -> str:
        if is_3d:
            return f"item {budget.first_document + index} of the 3-D array"
        return f"{noun} {budget.first_document + index}"

    return Source(warning_of_padding(source.batches, describe), source.count)


def _open_any_form(
    docs: Documents,
    offsets: ArrayLike | None,
    dimension: int | None,
    budget: Budget,
    noun: str,
    lengths: ArrayLike | None,
) -> Source:
    if device := device_of(docs):
        docs = device.borrow(docs)
    shape: tuple[int, ...] = getattr(docs, "shape", ())
    checked_lengths = None
    if lengths is not None:
        if len(shape) != 3 or offsets is not None or isinstance(docs, np.ma.MaskedArray):
            raise InputError(
                f"with lengths, give one plain (items, tokens, dimension) array with every {noun}, and no offsets."
            )
        checked_lengths = _require_lengths(lengths, shape[0], shape[1])

    if offsets is not None:
        if len(shape) != 2:
            raise InputError(f"with offsets, give one (tokens, dimension) array that holds every {noun}.")
        checked_offsets = require_offsets(offsets, shape[0])
        if not hasattr(docs, "dtype"):  # A DataFrame has a dtype for each column.
            docs = np.asarray(docs)
    elif len(shape) == 3:
        _check_length(f"each {noun}", shape[1])
        checked_offsets = np.arange(shape[0] + 1) * shape[1]
    elif len(shape) == 2:
        raise InputError(f"got one array of shape {tuple(shape)}; give a list with each {noun}, or add offsets=.")
    else:
        return _open_iterable(docs, dimension, budget, noun)

    if dimension not in (None, shape[-1]):
        raise InputError(f"the vectors have {shape[-1]} dimensions, but the config's dimension is {dimension}.")
    batches = _slice_batches(cast(SliceableArray, docs), checked_offsets, checked_lengths, budget)
    return Source(batches, len(checked_offsets) - 1)


def _open_iterable(docs: object, dimension: int | None, budget: Budget, noun: str) -> Source:
    if isinstance(docs, str | bytes | os.PathLike | Mapping) or not isinstance(docs, Iterable):
        raise InputError(f"got a {type(docs).__name__}; give a list or a generator with an array for each {noun}.")
    count = None
    if isinstance(docs, Sized):
        count = len(docs)
    return Source(_gather_batches(docs, dimension, budget, noun), count)


def _slice_batches(
    vectors: SliceableArray, offsets: np.ndarray, lengths: np.ndarray | None, budget: Budget
) -> Iterator[Batch]:
    """Cut one flat or 3-D array into batches, reading no more than a batch at a time.

    `offsets` count all rows, including any padding. For a padded array, `lengths` gives each item's number of tokens.
    """
    dimension = vectors.shape[-1]
    name = "the array of vectors"
    # A float16 token may have to be widened, so it counts as float32.
    token_bytes = dimension * max(getattr(vectors.dtype, "itemsize", 8), 4)
    is_flat = len(vectors.shape) == 2
    for start, stop in budget.cut(offsets, token_bytes):
        first_token = int(offsets[start])
        end_token = int(offsets[stop])
        if is_flat:
            rows = vectors[first_token:end_token]
        else:
            rows = vectors[start:stop].reshape(end_token - first_token, dimension)
        tokens = require_tokens(rows, dimension, name)
        batch_offsets = offsets[start : stop + 1] - first_token
        if isinstance(rows, np.ma.MaskedArray):
            # The masked rows are gone, so each offset becomes the number of tokens before it.
            batch_offsets = offsets_from_lengths(_unmasked_rows(rows, name))[batch_offsets]
        if lengths is None:
            yield _make_batch([tokens], np.diff(batch_offsets))
        else:
            yield _without_padding(tokens.reshape(stop - start, *vectors.shape[1:]), lengths[start:stop])
        del rows, tokens  # Free this batch before the next is read.


def _without_padding(items: np.ndarray | DeviceArray, lengths: np.ndarray) -> Batch:
    padded = _make_batch([items], lengths)
    if padded.device:
        return padded
    return Batch(padded.documents(), lengths)


def _gather_batches(docs: Iterable[np.ndarray], dimension: int | None, budget: Budget, noun: str) -> Iterator[Batch]:
    """Collect separate documents into batches. A batch also ends where the dtype or the kind of array changes."""
    # A generator may fill one buffer again and again, so what it yields is copied.
    must_copy = not isinstance(docs, list | tuple)
    pieces: list[np.ndarray | DeviceArray] = []
    batch_bytes = 0
    dtype = None
    for index, tokens in enumerate(docs):
        # Most documents look just like the one before. They skip the full check, which would cost more than encoding
        # a short document does.
        is_like_previous = type(tokens) is np.ndarray and tokens.dtype is dtype and tokens.shape[1:] == (dimension,)
        if must_copy or not (is_like_previous and tokens.flags.c_contiguous):
            if getattr(tokens, "ndim", None) == 2:  # Refuse a huge document before it is copied.
                _check_length(f"{noun} {index}", tokens.shape[0])
            tokens = require_tokens(tokens, dimension, f"{noun} {index}", copy=must_copy)
            dimension = dimension or tokens.shape[1] or None
        if len(tokens) > MAX_TOKENS:  # Tested here first, so that the name is only built for an error.
            _check_length(f"{noun} {index}", len(tokens))

        document_bytes = tokens.nbytes + budget.row_bytes
        if pieces and (
            batch_bytes + document_bytes > budget.max_bytes
            or len(pieces) == budget.max_documents
            or tokens.dtype != dtype
            or type(tokens) is not type(pieces[0])
        ):
            yield _make_batch(pieces, _lengths_of(pieces))
            pieces = []
            batch_bytes = 0
        pieces.append(tokens)
        batch_bytes += document_bytes
        dtype = tokens.dtype
    if pieces:
        yield _make_batch(pieces, _lengths_of(pieces))


def _lengths_of(arrays: list[np.ndarray | DeviceArray]) -> np.ndarray:
    return np.fromiter(map(len, arrays), np.int64, len(arrays))


def _make_batch(pieces: list[np.ndarray | DeviceArray], lengths: np.ndarray) -> Batch:
    return Batch(pieces, lengths, device_of(pieces[0]))


def require_tokens(
    value: ArrayLike | DeviceArray, dimension: int | None, name: str, *, copy: bool = False
) -> np.ndarray | DeviceArray:
    """Return `value` as C-contiguous floats of shape (tokens, dimension), on the device where it lives."""
    if isinstance(value, np.ma.MaskedArray) and value.ndim == 2:
        value = value.data[_unmasked_rows(value, name)]
    if type(value) is not np.ndarray and (device := device_of(value)):
        return _require_device_tokens(device, value, dimension, name, copy)
    tokens = _as_host_floats(value, name, copy)
    if tokens.shape in ((0,), (0, 0)):  # An empty list has no width of its own.
        tokens = tokens.reshape(0, dimension or 0)
    _check_shape(tokens.shape, dimension, name)
    return tokens


def _require_device_tokens(device: Device, value: object, dimension: int | None, name: str, copy: bool) -> DeviceArray:
    if not copy:
        return _borrow_tokens(device, value, dimension, name)
    # The copy must be complete before the array's owner fills it again, on whichever stream that is.
    with device.stream_of(value):
        tokens = packing.copy_as_float32(device, _borrow_tokens(device, value, dimension, name))
        device.synchronize()
    return tokens


def _borrow_tokens(device: Device, value: object, dimension: int | None, name: str) -> DeviceArray:
    tokens = device.borrow(value)
    _check_shape(tokens.shape, dimension, name)
    # A dtype's name is slow to look up, and a list has many documents.
    if tokens.dtype not in _FLOAT_DTYPES and tokens.dtype.name not in packing.TOKEN_DTYPES:
        raise InputError(f"{name} is a device array of {tokens.dtype}; give float16, bfloat16, float32 or float64.")
    return device.contiguous(tokens)


def _check_shape(shape: tuple[int, ...], dimension: int | None, name: str) -> None:
    if len(shape) != 2 or dimension not in (None, shape[1]):
        raise InputError(f"{name} has shape {shape}, but should have (tokens, {dimension or 'dimension'}).")


def _as_host_floats(value: ArrayLike, name: str, copy: bool) -> np.ndarray:
    try:
        # To NumPy, copy=False would forbid a copy, and None allows one where it is needed.
        array = np.asarray(plain_tensor(value), order="C", copy=copy or None)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not a (tokens, dimension) array of numbers: {error}") from error
    if array.dtype in _FLOAT_DTYPES:
        return array
    # What remains to convert is integers, bfloat16, long doubles and floats in the other byte order.
    if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16":
        raise InputError(f"{name} holds {array.dtype} values, not real numbers.")
    if array.itemsize <= 4:
        return array.astype(np.float32)
    return array.astype(np.float64)


def _unmasked_rows(tokens: np.ma.MaskedArray, name: str) -> np.ndarray:
    """Return, for each row of a masked array, whether it is a token."""
    mask = np.ma.getmaskarray(tokens)
    if (mask.any(axis=1) != mask.all(axis=1)).any():
        raise InputError(f"{name} has a token that is only partly masked; mask whole tokens, or call .filled().")
    return ~np.asarray(mask.any(axis=1))


def require_offsets(values: ArrayLike, token_count: int, name: str = "offsets") -> np.ndarray:
    """Return `values` as int64 offsets that rise from 0 to `token_count`."""
    offsets = _on_host(name, values)
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or len(offsets) == 0:
        raise InputError(f"{name} must be a list of integers, one more than there are documents.")
    offsets = offsets.astype(np.int64)
    if offsets[0] != 0 or offsets[-1] != token_count:
        raise InputError(
            f"{name} run from {offsets[0]} to {offsets[-1]}, but the vectors' rows from 0 to {token_count}."
        )
    lengths = np.diff(offsets)
    if len(lengths):
        if lengths.min() < 0:
            raise InputError(f"{name} decrease at position {lengths.argmin() + 1}.")
        _check_length(f"{name}: item {lengths.argmax()}", lengths.max())
    return offsets


def _require_lengths(values: ArrayLike, item_count: int, padded_length: int) -> np.ndarray:
    lengths = _on_host("lengths", values)
    if lengths.shape != (item_count,) or (item_count and lengths.dtype.kind not in "iu"):
        raise InputError(f"lengths must be a list of {item_count} integers, one for each item of the array.")
    is_outside = (lengths < 0) | (lengths > padded_length)
    if is_outside.any():
        item = is_outside.argmax()
        raise InputError(f"lengths: item {item} has {lengths[item]} tokens; give from 0 to {padded_length}.")
    return lengths.astype(np.int64)


def _on_host(name: str, values: ArrayLike) -> np.ndarray:
    if device_of(values):
        return require_host_array(name, values)
    try:
        return np.asarray(plain_tensor(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a flat list of integers.") from error


def _check_length(name: str, token_count: int) -> None:
    if token_count > MAX_TOKENS:
        raise InputError(f"{name} has {token_count:,} tokens; the limit is {MAX_TOKENS:,}.")


def require_count(name: str, value: object) -> int:
    """Return `value` as an integer of 0 or more. A float is rounded down, since people write sizes such as 2e9."""
    if isinstance(value, float) and np.isfinite(value):
        value = int(value)
    return require_int(name, value, 0)


def refuse_input_stored_in(path: Path, docs: Documents) -> Documents:
    """Return `docs`, unless they or one of them is a memmap or an HDF5 dataset in the file at `path`.

    An iterator can be read only once, so it is replaced by one that checks each document as it passes.
    """
    if isinstance(docs, Iterator):
        return _refuse_each_stored_in(path, docs)
    _refuse_stored_in(path, docs)
    return docs


def _refuse_each_stored_in(path: Path, docs: Iterator[ArrayLike]) -> Iterator[ArrayLike]:
    for document in docs:
        _refuse_stored_in(path, document)
        yield document


def _refuse_stored_in(path: Path, arrays: object) -> None:
    if not isinstance(arrays, list | tuple):
        arrays = [arrays]
    for array in arrays:
        file_name = _backing_file(array)
        if file_name and Path(file_name).exists() and path.samefile(file_name):
            raise InputError(f"memmap_path: {path} holds the input, and is never overwritten; name another file.")


def _backing_file(array: object) -> str | None:
    # A plain view of a memmap doesn't know the file, but its base does.
    while isinstance(array, np.ndarray) and not getattr(array, "filename", None):
        array = array.base
    # An h5py dataset has the name on its `file`.
    return getattr(getattr(array, "file", array), "filename", None)
