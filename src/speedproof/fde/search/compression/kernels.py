"""The loops that compress tokens. Each token's result depends on nothing else, so any split over threads is fine."""

import numpy as np

from speedproof.cpu.integer_simd import to_floats, where_above
from speedproof.cpu.jit import helper, kernel, reduction
from speedproof.cpu.llvm import Vector
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.cpu.simd import load, splat, store
from speedproof.fde.search.compression.products import TILE, multiply_four_rows, sum_lane_values
from speedproof.fde.search.compression.types import CENTROID_ZERO, DIGIT_SHIFTS, DIGITS_PER_WORD

MAX_KEPT = 8
"""The most centroids that `keep_nearest` keeps for a token."""
_KEPT_VALUES = MAX_KEPT * TILE


@kernel
def keep_nearest(
    tokens: np.ndarray,
    token_scales: np.ndarray,
    centroids: np.ndarray,
    centroid_scales: np.ndarray,
    squared_norms: np.ndarray,
    visitors: np.ndarray,
    visitor_offsets: np.ndarray,
    group_offsets: np.ndarray,
    panel: np.ndarray,
    closeness: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Compare each group of centroids with the tokens that visit it, and update those tokens' nearest centroids.

    `tokens` and `centroids` are given as quads. Group g has the centroids from `group_offsets[g]`, and the tokens
    listed in `visitors` from `visitor_offsets[g]`. `nearest` and `closeness` have a row for each token, nearest first.
    Closeness is `token · centroid - |centroid|² / 2`, which is largest where the distance is smallest.
    """
    quads = tokens.shape[1]
    kept = nearest.shape[1]
    lanes = data_pointer(panel)
    lane_scales = scratch(TILE, np.float32(0))
    best = scratch(_KEPT_VALUES, np.float32(0))
    best_centroids = scratch(_KEPT_VALUES, np.int32(0))

    for group in range(len(group_offsets) - 1):
        last_visitor = visitor_offsets[group + 1] - 1
        end_centroid = group_offsets[group + 1]
        for first_visitor in range(visitor_offsets[group], last_visitor + 1, TILE):
            for lane in range(TILE):
                token = visitors[min(first_visitor + lane, last_visitor)]  # Spare lanes repeat the last token.
                source = advance(data_pointer(tokens), token * quads)
                for quad in range(quads):
                    lanes[quad * TILE + lane] = source[quad]
                lane_scales[lane] = token_scales[token]
                for rank in range(kept):
                    best[rank * TILE + lane] = closeness[token, rank]
                    best_centroids[rank * TILE + lane] = nearest[token, rank]

            zero = sum_lane_values(lanes, TILE, quads) * splat(CENTROID_ZERO, TILE)
            for first in range(group_offsets[group], end_centroid, 4):
                sums = multiply_four_rows(lanes, TILE, data_pointer(centroids), quads, first, end_centroid)
                for i in range(4):
                    centroid = first + i
                    if centroid < end_centroid:
                        scales = load(lane_scales, 0, TILE) * splat(centroid_scales[centroid], TILE)
                        half_norm = splat(squared_norms[centroid] / 2, TILE)
                        values = to_floats(sums[i] - zero) * scales - half_norm
                        _insert(values, splat(centroid, TILE), best, best_centroids, kept)

            for lane in range(min(TILE, last_visitor + 1 - first_visitor)):
                token = visitors[first_visitor + lane]
                for rank in range(kept):
                    closeness[token, rank] = best[rank * TILE + lane]
                    nearest[token, rank] = best_centroids[rank * TILE + lane]


@helper
def _insert(values: Vector, labels: Vector, best: Pointer, best_labels: Pointer, kept: int) -> None:
    """Insert each lane's value into that lane's sorted list. Whatever it displaces moves on down the list."""
    for rank in range(kept):
        old_values = load(best, rank * TILE, TILE)
        old_labels = load(best_labels, rank * TILE, TILE)
        store(best, rank * TILE, where_above(values, old_values, values, old_values))
        store(best_labels, rank * TILE, where_above(values, old_values, labels, old_labels))
        labels = where_above(values, old_values, old_labels, labels)
        values = where_above(values, old_values, old_values, values)


@kernel
def round_residuals(
    tokens: np.ndarray,
    centroids: np.ndarray,
    codes: np.ndarray,
    steps: np.ndarray,
    spreads: np.ndarray,
    level_counts: np.ndarray,
    digit_axes: np.ndarray,
    digit_places: np.ndarray,
    parallel_weight: float,
    levels: np.ndarray,
    scales: np.ndarray,
    words: np.ndarray,
) -> None:
    """Write the scale and the digits of each token's residual. Tokens and centroids are given along the basis's axes.

    Digit j is place `digit_places[j]`, in base 4, of the level on axis `digit_axes[j]`. `levels` is scratch memory.
    """
    for token in range(len(tokens)):
        scales[token] = _choose_levels(
            data_pointer(tokens[token]),
            data_pointer(centroids[codes[token]]),
            data_pointer(steps),
            data_pointer(spreads),
            data_pointer(level_counts),
            len(steps),
            parallel_weight,
            data_pointer(levels),
        )
        for word in range(words.shape[1]):
            bits = 0
            for i in range(DIGITS_PER_WORD):
                digit = word * DIGITS_PER_WORD + i
                bits |= (levels[digit_axes[digit]] >> (2 * digit_places[digit]) & 3) << DIGIT_SHIFTS[i]
            words[token, word] = bits


@reduction
def _choose_levels(
    token: Pointer,
    centroid: Pointer,
    steps: Pointer,
    spreads: Pointer,
    level_counts: Pointer,
    dimension: int,
    parallel_weight: float,
    levels: Pointer,
) -> float:
    """Write the level of the residual on each axis, and return the scale that fits those levels best."""
    squares = np.float32(0)
    for axis in range(dimension):
        relative = (token[axis] - centroid[axis]) / spreads[axis]
        squares += relative * relative
    size = max(np.sqrt(squares / np.float32(dimension)), np.float32(1e-12))

    rounded_squares = rounded_dot_residual = rounded_dot_token = residual_dot_token = token_squares = np.float32(0)
    for axis in range(dimension):
        residual = token[axis] - centroid[axis]
        middle = (level_counts[axis] - np.float32(1)) * np.float32(0.5)
        level = np.rint(residual / (size * steps[axis]) + middle)
        level = min(max(level, np.float32(0)), level_counts[axis] - np.float32(1))
        levels[axis] = np.int32(level)
        rounded = (level - middle) * steps[axis]
        rounded_squares += rounded * rounded
        rounded_dot_residual += rounded * residual
        rounded_dot_token += rounded * token[axis]
        residual_dot_token += residual * token[axis]
        token_squares += token[axis] * token[axis]

    # Least squares, in which an error along the token counts extra. The query tokens that a token matches point its
    # way, so that error goes straight into their scores.
    weight = parallel_weight / (np.float64(token_squares) + 1e-60)
    numerator = rounded_dot_residual + weight * rounded_dot_token * residual_dot_token
    return numerator / (rounded_squares + weight * rounded_dot_token * rounded_dot_token)
