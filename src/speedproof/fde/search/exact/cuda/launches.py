"""The launch of the kernel in `maxsim.cu`: which shape of tile it takes, and which runs each block owns."""

import functools
import math
from pathlib import Path

import numpy as np

from speedproof.core.stages import stage
from speedproof.device.base import Device, DeviceArray
from speedproof.device.convert import C_TYPES
from speedproof.device.kernel import Kernel
from speedproof.fde.search.exact.types import Queries
from speedproof.fde.types import Budget, offsets_from_lengths

# As in maxsim.cu. A tile has 32 or 128 query tokens, and the narrow one has more strips.
_THREADS = 256
_STRIP = 8
_NARROW = 32
_WIDE = 128
_STRIPS_PER_TILE = {_NARROW: 32, _WIDE: 16}

# A run's last tile is half empty on average, so long runs waste less. But there must be blocks enough to fill the card.
_MAX_TILES_PER_RUN = 16
_BLOCKS_PER_MULTIPROCESSOR = 8
_MIN_QUERIES_PER_RUN = 4


@functools.cache
def _score_kernel(dtype: np.dtype, query_tile: int) -> Kernel:
    return Kernel(Path(__file__).with_name("maxsim.cu"), f"score<{C_TYPES[dtype.name]}, {query_tile}>")


class Launcher:
    """Keeps a call's queries on a device, and queues the kernel for them."""

    def __init__(self, device: Device, queries: Queries) -> None:
        self._device = device
        self._dimension = queries.dimension
        # Up to three narrow tiles are less work than one wide one.
        self._query_tile = _WIDE
        if len(queries.tokens) <= _WIDE - _NARROW:
            self._query_tile = _NARROW
        runs = _cut_query_runs(queries.offsets, self._query_tile)
        self._query_run_count = len(runs) - 1
        self._queries = [device.upload(array) for array in (queries.tokens, queries.offsets, runs)]

    def score(
        self, tokens: DeviceArray, offsets: np.ndarray, bad_from_end: DeviceArray, out: DeviceArray, first_column: int
    ) -> None:
        """Write the scores of the document `tokens[offsets[i]:offsets[i + 1]]` to `out[:, first_column + i]`.

        The tokens are float16 or float32. `bad_from_end[0]` must be zero. If a document holds a bad value, it becomes
        the first such document's distance from the end of the documents.
        """
        device = self._device
        strip_counts = np.maximum((np.diff(offsets) + _STRIP - 1) // _STRIP, 1)
        strip_offsets = offsets_from_lengths(strip_counts).astype(np.int32)
        runs = self._cut_document_runs(strip_offsets)
        layout = [device.upload(array) for array in (offsets, strip_offsets, runs)]
        with stage("Products, maximum and sum"):
            device.launch(
                _score_kernel(tokens.dtype, self._query_tile),
                (len(runs) - 1) * self._query_run_count,
                _THREADS,
                tokens,
                *layout,
                len(offsets) - 1,
                *self._queries,
                self._query_run_count,
                self._dimension,
                out.reshape(-1)[first_column:],
                out.shape[1],
                bad_from_end,
            )

    def _cut_document_runs(self, strip_offsets: np.ndarray) -> np.ndarray:
        """Return the first document of each run, and then the number of documents. Runs have about equal work."""
        strips = int(strip_offsets[-1])
        wanted_runs = math.ceil(_BLOCKS_PER_MULTIPROCESSOR * self._device.multiprocessors / self._query_run_count)
        strips_per_tile = _STRIPS_PER_TILE[self._query_tile]
        tiles_per_run = min(math.ceil(strips / (wanted_runs * strips_per_tile)), _MAX_TILES_PER_RUN)
        starts = np.searchsorted(strip_offsets, np.arange(0, strips, tiles_per_run * strips_per_tile))
        return np.union1d(starts, [len(strip_offsets) - 1]).astype(np.int32)


def _cut_query_runs(offsets: np.ndarray, query_tile: int) -> np.ndarray:
    """Return the first query of each run, and then the number of queries."""
    # With room for several of the longest query, no more than a small part of a run stays empty.
    longest = int(np.diff(offsets).max())
    run_tokens = query_tile * math.ceil(_MIN_QUERIES_PER_RUN * longest / query_tile)
    runs = Budget(run_tokens, row_bytes=0).cut(offsets, token_bytes=1)  # At one byte each, the budget counts tokens.
    return np.array([0, *(stop for _, stop in runs)], np.int32)
