"""Rounding a token's residual, which is its difference from its centroid, to digits of two bits."""

import numpy as np

from speedproof.cpu.threads import run_ranges, serial_blas
from speedproof.fde.search.compression.kernels import round_residuals
from speedproof.fde.search.compression.types import (
    DIGITS_PER_WORD,
    Basis,
    Centroids,
    CompressedTokens,
    narrow_scales,
)

# For a standard normal value that is rounded to 1, 4, 16, 64 or 256 evenly spaced levels: the best distance between
# the levels, and the mean squared error that remains (Max, "Quantizing for minimum distortion", 1960).
_BEST_STEPS = np.array([1.0, 0.9957, 0.3352, 0.1041, 0.0308])
_SQUARED_ERRORS = np.array([1.0, 0.1188, 0.01154, 0.00104, 0.000088])

# Later documents may use axes that the first ones hardly did, so no axis counts for less than this part of the mean.
_MIN_VARIANCE = 0.25
_PARALLEL_WEIGHT = 16.0
_SAMPLE_TOKENS = 2**15
_CHUNK_TOKENS = 2048


def choose_basis(tokens: np.ndarray, centroids: Centroids, codes: np.ndarray, bits: float) -> Basis:
    """Return the basis in which residuals like these lose least, with about `bits` for each dimension."""
    dimension = tokens.shape[1]
    stride = max(1, len(tokens) // _SAMPLE_TOKENS)
    sample = tokens[::stride].astype(np.float64)
    residuals = sample - centroids.take(codes[::stride]).vectors()[:, :dimension]
    with serial_blas:  # More threads would change the last bits, and with them the whole index.
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        # Queries look like tokens, so an error costs most along the axes on which the tokens are large.
        importance = np.mean((sample @ axes) ** 2, axis=0)
    # Residuals that are almost zero, as with many copies of a few texts, say nothing of later ones.
    variances += 0.01 * importance.mean() + 1e-30
    variances = np.maximum(variances / variances.mean(), _MIN_VARIANCE)
    importance = np.maximum(importance, _MIN_VARIANCE * importance.mean() + 1e-30)

    digit_count = DIGITS_PER_WORD * max(1, round(bits * dimension / 2 / DIGITS_PER_WORD))
    digit_counts = _share_digits(variances * importance, digit_count)
    steps = np.sqrt(variances) * _BEST_STEPS[digit_counts]
    return Basis(np.ascontiguousarray(axes.T, np.float32), steps.astype(np.float32), digit_counts.astype(np.uint8))


def _share_digits(costs: np.ndarray, digit_count: int) -> np.ndarray:
    """Give each digit to the axis where it removes most error. `costs` is what each axis would cost without any."""
    gains = costs[:, None] * -np.diff(_SQUARED_ERRORS)  # Of each axis's first digit, its second, and so on.
    gains[:, 0] += gains.max()  # No axis gets a second digit until all have one.
    chosen = np.argsort(-gains, axis=None, kind="stable")[:digit_count]
    return np.bincount(chosen // gains.shape[1], minlength=len(costs))


def compress(tokens: np.ndarray, centroids: Centroids, codes: np.ndarray, basis: Basis) -> CompressedTokens:
    """Return float32 `tokens` in their stored form, given the number of each one's centroid."""
    count, dimension = tokens.shape
    used, places = np.unique(codes, return_inverse=True)
    scales = np.empty(count, np.float32)
    words = np.empty((count, basis.word_count), np.uint32)
    digit_axes, digit_places = basis.digit_layout
    spreads = (basis.steps / _BEST_STEPS[basis.digit_counts]).astype(np.float32)
    level_counts = (4.0**basis.digit_counts).astype(np.float32)

    def work(first_chunk: int, end_chunk: int) -> None:
        # The chunks are the same for any number of threads, so BLAS rounds alike.
        for start in range(first_chunk * _CHUNK_TOKENS, end_chunk * _CHUNK_TOKENS, _CHUNK_TOKENS):
            chunk = slice(start, start + _CHUNK_TOKENS)
            round_residuals(
                tokens[chunk] @ basis.axes.T,
                rotated_centroids,
                places[chunk],
                basis.steps,
                spreads,
                level_counts,
                digit_axes,
                digit_places,
                _PARALLEL_WEIGHT,
                np.empty(dimension, np.int32),
                scales[chunk],
                words[chunk],
            )

    with serial_blas:
        rotated_centroids = centroids.take(used).vectors()[:, :dimension] @ basis.axes.T
        run_ranges(work, -(-count // _CHUNK_TOKENS), tokens.size * 5e-9)
    return CompressedTokens(codes.astype(np.uint16), narrow_scales(scales), words)
