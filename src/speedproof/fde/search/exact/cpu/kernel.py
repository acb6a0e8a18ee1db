"""The fused CPU kernel of MaxSim. The products of tokens exist only in registers.

Each lane of a vector belongs to one query token. A value of a document's token is copied to all lanes, and multiplied
with the same dimension of a whole *panel* of query tokens. So the documents are read as they lie, and the maximum over
their tokens is taken lane by lane, without a shuffle.

One thread owns a range of documents and their columns of the result. Each product is summed in the order of the
dimensions, and each score in the order of the query's tokens. So a score has the same bits for any number of threads,
and whatever else is in the call.
"""

import platform
from collections.abc import Callable

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.pointers import Pointer, advance, data_pointer, pointer, prefetch
from speedproof.cpu.simd import HAS_FLOAT16, LANES, load, maximum, multiply_add, splat, store, sum_lanes


def _panel_tokens() -> int:
    # A tile's sums should fill most of the registers: 12 of AVX2's 16, and 24 of NEON's 32.
    if platform.machine().lower() in ("aarch64", "arm64"):
        return 4 * LANES
    return 2 * LANES


PANEL = _panel_tokens()
"""The number of query tokens in a panel."""
TILE = 6
"""The number of document tokens that are multiplied with a panel together. `_tile_function` names each of them."""

_HALF_PANEL = PANEL // 2
_READ_LANES = 4 * LANES
# How far ahead of the arithmetic a document is fetched from memory.
_PREFETCH_BYTES = 8192
# Without a processor's help, float16 can't even be compiled. The host then widens it, and this type is never read.
_HALF = np.uint16 if HAS_FLOAT16 else np.float32


def _tile_function(lanes: int) -> Callable[..., None]:
    """Return the innermost loop for the first `lanes` tokens of a panel. A vector's width must be a constant."""

    @helper
    def multiply_tile(
        panel: Pointer, tokens: Pointer, count: int, dimension: int, best: Pointer, upcoming: int, step: int
    ) -> None:
        """Raise `best` to the products with `count` tokens. Each turn prefetches `step` more bytes from `upcoming`."""
        # A short tile repeats its last token, which can't change a maximum.
        last = count - 1
        token1 = advance(tokens, min(1, last) * dimension)
        token2 = advance(tokens, min(2, last) * dimension)
        token3 = advance(tokens, min(3, last) * dimension)
        token4 = advance(tokens, min(4, last) * dimension)
        token5 = advance(tokens, min(5, last) * dimension)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat(0.0, lanes)
        for k in range(dimension):
            prefetch(upcoming + k * step)
            values = load(panel, k * PANEL, lanes)
            sum0 = multiply_add(splat(tokens[k], lanes), values, sum0)
            sum1 = multiply_add(splat(token1[k], lanes), values, sum1)
            sum2 = multiply_add(splat(token2[k], lanes), values, sum2)
            sum3 = multiply_add(splat(token3[k], lanes), values, sum3)
            sum4 = multiply_add(splat(token4[k], lanes), values, sum4)
            sum5 = multiply_add(splat(token5[k], lanes), values, sum5)
        largest = maximum(maximum(maximum(sum0, sum1), maximum(sum2, sum3)), maximum(sum4, sum5))
        store(best, 0, maximum(largest, load(best, 0, lanes)))

    return multiply_tile


_multiply_panel = _tile_function(PANEL)
_multiply_half_panel = _tile_function(_HALF_PANEL)


@subroutine
def _widen(source: Pointer, count: int, target: Pointer) -> None:
    """Convert `count` float16 or float64 values to float32."""
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        store(target, i, load(source, i, LANES))
    for i in range(whole, count):
        store(target, i, load(source, i, 1))


@helper
def _sum_of_squares(values: Pointer, count: int) -> float:
    whole = count - count % _READ_LANES
    sums = splat(0.0, _READ_LANES)
    for i in range(0, whole, _READ_LANES):
        vector = load(values, i, _READ_LANES)
        sums = multiply_add(vector, vector, sums)
    total = sum_lanes(sums)
    for i in range(whole, count):
        total += values[i] * values[i]
    return total


@kernel
def score_range(
    addresses: np.ndarray,
    lengths: np.ndarray,
    item_bytes: int,
    panels: np.ndarray,
    query_offsets: np.ndarray,
    widened: np.ndarray,
    best: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
    first_column: int,
) -> None:
    """Write the scores of the documents at `addresses` to the columns of `out`, from `first_column` on.

    Document `i` has `lengths[i]` tokens, whose values are floats of `item_bytes` bytes. `squares[i]` starts at zero,
    and becomes the sum of their squares, in which any bad value shows. `panels` has shape (panels, dimension, PANEL).

    The other two arrays are scratch memory. `best` has a value for each token of the panels. `widened` has shape
    (tokens, dimension): a document passes all panels in blocks of that many tokens, which stay in the cache.
    """
    block_tokens, dimension = widened.shape
    token_bytes = dimension * item_bytes
    query_tokens = query_offsets[len(query_offsets) - 1]
    maxima = data_pointer(best)

    for document in range(len(lengths)):
        length = lengths[document]
        document_end = addresses[document] + length * token_bytes
        next_address = addresses[min(document + 1, len(lengths) - 1)]
        initial = -np.inf
        if length == 0:
            initial = 0.0
        for i in range(len(best)):
            maxima[i] = initial

        for block_start in range(0, length, block_tokens):
            block_length = min(block_tokens, length - block_start)
            for first_token in range(0, query_tokens, PANEL):
                panel = advance(data_pointer(panels), first_token * dimension)
                panel_best = advance(maxima, first_token)
                for t in range(0, block_length, TILE):
                    count = min(TILE, block_length - t)
                    address = addresses[document] + (block_start + t) * token_bytes
                    upcoming = address + _PREFETCH_BYTES
                    if upcoming >= document_end:
                        upcoming += next_address - document_end

                    # The first panel converts and checks each tile as it arrives, so memory is never waited for.
                    tokens = pointer(address, np.float32)
                    if item_bytes != 4:
                        tokens = advance(data_pointer(widened), t * dimension)
                    if first_token == 0:
                        if item_bytes == 2:
                            _widen(pointer(address, _HALF), count * dimension, tokens)
                        elif item_bytes == 8:
                            _widen(pointer(address, np.float64), count * dimension, tokens)
                        squares[document] += _sum_of_squares(tokens, count * dimension)

                    step = TILE * item_bytes
                    if query_tokens - first_token > _HALF_PANEL:
                        _multiply_panel(panel, tokens, count, dimension, panel_best, upcoming, step)
                    else:
                        _multiply_half_panel(panel, tokens, count, dimension, panel_best, upcoming, step)

        for query in range(len(query_offsets) - 1):
            score = 0.0  # This is a float64.
            for i in range(query_offsets[query], query_offsets[query + 1]):
                score += maxima[i]
            out[query, first_column + document] = score
