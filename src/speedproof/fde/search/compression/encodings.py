"""FDEs in four bits a value, for an index whose first stage uses them."""

import numpy as np

from speedproof.fde.search.compression.types import quantize_rows

NIBBLE_ZERO = 8
"""The stored value that stands for zero. Most of an FDE's values are zero, so that one is exact."""
BLOCK_VALUES = 128
"""A row is stored in blocks of 64 bytes, whose low halves hold 64 values and whose high halves hold the next 64."""

_LARGEST = 7
# Values beyond this many times the root mean square of those that aren't zero are cut, to spend the levels on the rest.
_CLIP = 2.7


def padded_width(width: int) -> int:
    """Return the number of values in a stored row: `width`, rounded up to whole blocks."""
    return width + -width % BLOCK_VALUES


def compress_encodings(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return documents' FDEs as uint8 of shape (documents, padded width / 2), and the float32 scale of each."""
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    limits = _CLIP * np.sqrt(squares / np.maximum(np.count_nonzero(rows, axis=1), 1)).astype(np.float32)[:, None]
    values, _ = quantize_rows(_pad(np.clip(rows, -limits, limits)), _LARGEST)
    # This scale keeps a row's product with itself, so that cutting and rounding favour no document.
    products = np.einsum("ij,ij->i", values[:, : rows.shape[1]], rows, dtype=np.float64)
    scales = (squares / np.maximum(products, 1e-300)).astype(np.float32)

    halves = (values + NIBBLE_ZERO).view(np.uint8).reshape(len(rows), -1, 2, BLOCK_VALUES // 2)
    return (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(len(rows), -1), scales


def round_query_encodings(rows: np.ndarray) -> np.ndarray:
    """Return queries' FDEs as int8 of the padded width. Their scales are dropped, since those change no ranking."""
    return quantize_rows(_pad(rows), 127)[0]


def unpack_encodings(stored: np.ndarray) -> np.ndarray:
    """Return stored rows as int8 of shape (documents, padded width), still to be multiplied by their scales."""
    blocks = stored.reshape(len(stored), -1, BLOCK_VALUES // 2)
    return np.concatenate([blocks & 15, blocks >> 4], axis=2).reshape(len(stored), -1).view(np.int8) - NIBBLE_ZERO


def _pad(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, [(0, 0), (0, padded_width(rows.shape[1]) - rows.shape[1])])
