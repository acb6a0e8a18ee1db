"""The loops of a search, for one query. Each of the query's tokens has its own lane, so a maximum is one instruction.

`ranking.types.Queries` gives the formulas. Panels are int32 of shape (panels, quads, `PANEL_LANES`), and the table of
centroid scores is int16 of shape (panels, centroids, `PANEL_LANES`), in which a centroid's scores fill one cache line.
"""

import numpy as np

from speedproof.cpu.integer_simd import (
    add_quad_products,
    integer_maximum,
    load_shorts,
    shift_right,
    sum_integers,
    to_floats,
    to_shorts,
)
from speedproof.cpu.jit import helper, kernel
from speedproof.cpu.llvm import Vector
from speedproof.cpu.pointers import Pointer, advance, data_pointer, prefetch, scratch
from speedproof.cpu.simd import from_bits, load, maximum, multiply_add, splat, store, sum_lanes
from speedproof.fde.search.compression.encodings import BLOCK_VALUES
from speedproof.fde.search.compression.products import TILE, multiply_four_rows, sum_lane_values
from speedproof.fde.search.compression.types import CENTROID_ZERO, DIGIT_ZERO
from speedproof.fde.search.ranking.types import PANEL_LANES

_EACH_BYTE = 0x01010101
_BLOCK_WORDS = BLOCK_VALUES // 8
UNPACKED_TOKENS = 32
"""How many tokens `rerank` unpacks at a time. They stay in the first-level cache."""


@kernel
def score_centroids(
    panels: np.ndarray, scales: np.ndarray, centroids: np.ndarray, centroid_scales: np.ndarray, table: np.ndarray
) -> None:
    """Fill the table. `centroids` are given as quads."""
    count, quads = centroids.shape
    for panel in range(len(panels)):
        for lane in range(0, PANEL_LANES, TILE):
            lanes = advance(data_pointer(panels[panel]), lane)
            lane_scales = load(data_pointer(scales[panel]), lane, TILE)
            zero = sum_lane_values(lanes, PANEL_LANES, quads) * splat(CENTROID_ZERO, TILE)
            entries = advance(data_pointer(table[panel]), lane)
            for first in range(0, count, 4):
                sums = multiply_four_rows(lanes, PANEL_LANES, data_pointer(centroids), quads, first, count)
                for i in range(4):
                    if first + i < count:
                        products = to_floats(sums[i] - zero) * splat(centroid_scales[first + i], TILE)
                        store(entries, (first + i) * PANEL_LANES, to_shorts(products * lane_scales))


@kernel
def estimate_by_centroids(
    table: np.ndarray,
    codes: np.ndarray,
    offsets: np.ndarray,
    distinct_counts: np.ndarray,
    rows: np.ndarray,
    estimates: np.ndarray,
) -> None:
    """Write each row's MaxSim as it would be if each of its tokens were its centroid."""
    panel_count, centroid_count, _ = table.shape
    for position in range(len(rows)):
        start = offsets[rows[position]]
        stop = start + distinct_counts[rows[position]]
        # The gaps between the codes that are read would mislead the processor's own prefetching.
        upcoming = codes.ctypes.data + 2 * offsets[rows[min(position + 4, len(rows) - 1)]]
        for line in range(4):
            prefetch(upcoming + 64 * line)
        total = 0
        if start < stop:
            for panel in range(panel_count):
                entries = advance(data_pointer(table), panel * centroid_count * PANEL_LANES)
                total += sum_integers(_best_entries(entries, data_pointer(codes), start, stop))
        estimates[position] = total


@helper
def _best_entries(table: Pointer, codes: Pointer, start: int, stop: int) -> Vector:
    # Two running maxima, so that neither waits for the other. Both start with the first token.
    even = odd = load_shorts(table, codes[start] * PANEL_LANES, PANEL_LANES)
    for token in range(start + (stop - start) % 2, stop, 2):
        even = integer_maximum(even, load_shorts(table, codes[token] * PANEL_LANES, PANEL_LANES))
        odd = integer_maximum(odd, load_shorts(table, codes[token + 1] * PANEL_LANES, PANEL_LANES))
    return integer_maximum(even, odd)


@kernel
def estimate_by_encodings(
    query: np.ndarray, zero: int, encodings: np.ndarray, scales: np.ndarray, rows: np.ndarray, estimates: np.ndarray
) -> None:
    """Write the product of the query's FDE with each row's. Both are int32 words; a row of zeros gives `zero`."""
    words = encodings.shape[1]
    values = data_pointer(query)
    low_halves = splat(15 * _EACH_BYTE, _BLOCK_WORDS)

    for position in range(len(rows)):
        row = advance(data_pointer(encodings), rows[position] * words)
        low_sums = high_sums = splat(0, _BLOCK_WORDS)
        for word in range(0, words, _BLOCK_WORDS):
            block = load(row, word, _BLOCK_WORDS)
            high = shift_right(block, splat(4, _BLOCK_WORDS)) & low_halves
            low_sums = add_quad_products(low_sums, block & low_halves, load(values, 2 * word, _BLOCK_WORDS))
            high_sums = add_quad_products(high_sums, high, load(values, 2 * word + _BLOCK_WORDS, _BLOCK_WORDS))
        estimates[position] = np.float32(sum_integers(low_sums + high_sums) - zero) * scales[rows[position]]


@kernel
def rerank(
    panels: np.ndarray,
    panel_scales: np.ndarray,
    table: np.ndarray,
    codes: np.ndarray,
    token_scales: np.ndarray,
    digits: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    unpacked: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write each row's MaxSim over its compressed tokens. `unpacked` is scratch memory for some tokens' quads."""
    words = digits.shape[1]
    quads = 4 * words
    scores[:] = 0
    for first_lane in range(0, len(panels) * PANEL_LANES, TILE):
        panel, lane = divmod(first_lane, PANEL_LANES)
        lanes = advance(data_pointer(panels[panel]), lane)
        entries = advance(data_pointer(table[panel]), lane)
        scales = load(data_pointer(panel_scales), first_lane, TILE)
        shifts = to_floats(sum_lane_values(lanes, PANEL_LANES, quads)) * splat(-DIGIT_ZERO, TILE) * scales

        for position in range(len(rows)):
            start = offsets[rows[position]]
            stop = offsets[rows[position] + 1]
            # The next candidate lies anywhere, so its tokens are fetched while these are multiplied.
            to_next = offsets[rows[min(position + 1, len(rows) - 1)]] - start
            best = splat(-np.inf, TILE)
            for first in range(start, stop, UNPACKED_TOKENS):
                count = min(UNPACKED_TOKENS, stop - first)
                _unpack(advance(data_pointer(digits), first * words), count * words, data_pointer(unpacked))
                prefetch(codes.ctypes.data + 2 * (first + to_next))
                prefetch(token_scales.ctypes.data + 2 * (first + to_next))
                for i in range(0, count, 4):
                    for word in range(0, 4 * words, 16):
                        prefetch(digits.ctypes.data + 4 * ((first + i + to_next) * words + word))
                    sums = multiply_four_rows(lanes, PANEL_LANES, data_pointer(unpacked), quads, i, count)
                    for j in range(4):
                        token = first + min(i + j, count - 1)
                        residual = multiply_add(to_floats(sums[j]), scales, shifts)
                        size = from_bits(splat(np.int32(data_pointer(token_scales)[token]) << 16, TILE))
                        centroid = to_floats(load_shorts(entries, data_pointer(codes)[token] * PANEL_LANES, TILE))
                        best = maximum(best, multiply_add(size, residual, centroid))
            if start < stop:
                scores[position] += sum_lanes(best)


@helper
def _unpack(words: Pointer, count: int, quads: Pointer) -> None:
    """Spread the sixteen digits of each word over four quads."""
    shifts = scratch(4, np.int32(0))
    for quad in range(4):
        shifts[quad] = 2 * quad
    for word in range(count):
        store(quads, 4 * word, shift_right(splat(words[word], 4), load(shifts, 0, 4)) & splat(3 * _EACH_BYTE, 4))
