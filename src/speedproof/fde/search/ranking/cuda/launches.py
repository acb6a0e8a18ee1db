"""The launches of the kernels in `search.cu`. Each function queues one stage, and returns its result on the device."""

import functools
import math
from pathlib import Path

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.device.kernel import Kernel
from speedproof.fde.search.ranking.cuda.arrays import DeviceCorpus, DeviceQueries
from speedproof.fde.search.ranking.types import PANEL_LANES

# As in the kernels.
_THREADS = 128
_WARPS = 4
_CENTROIDS_PER_BLOCK = 128
_TILE_ROWS = 4
_TILE_QUERIES = 8
_PIECE_BYTES = 16
_SELECTING_THREADS = 256

# One block selects from one segment, so that even a single query's scores are spread over the card.
_MIN_SEGMENT_LENGTH = 8192
_MIN_SHRINKAGE = 8


@functools.cache
def _kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).with_name("search.cu"), name)


def score_centroids(device: Device, corpus: DeviceCorpus, queries: DeviceQueries) -> DeviceArray:
    """Return the table of centroid scores, in the shape (panels, centroids, lanes)."""
    panel_count, quad_count, _ = queries.values.shape
    table = device.empty((panel_count, corpus.centroid_count, PANEL_LANES), np.int16)
    if panel_count == 0:
        return table
    device.launch(
        _kernel("score_centroids"),
        (math.ceil(corpus.centroid_count / _CENTROIDS_PER_BLOCK), panel_count),
        _THREADS,
        corpus.centroids,
        corpus.centroid_scales,
        corpus.centroid_count,
        quad_count,
        queries.values,
        queries.scales,
        table,
    )
    return table


def estimate_by_centroids(
    device: Device, corpus: DeviceCorpus, queries: DeviceQueries, table: DeviceArray, rows: DeviceArray
) -> DeviceArray:
    """Return each query's MaxSim with the centroids of each row's tokens."""
    estimates = device.empty((len(queries), len(rows)), np.float32)
    device.launch(
        _kernel("estimate_by_centroids"),
        (math.ceil(len(rows) / _WARPS), len(queries)),
        _THREADS,
        table,
        corpus.centroid_count,
        queries.panel_offsets,
        corpus.codes,
        corpus.offsets,
        rows,
        len(rows),
        estimates,
    )
    return estimates


def estimate_by_encodings(
    device: Device, corpus: DeviceCorpus, queries: DeviceQueries, rows: DeviceArray
) -> DeviceArray:
    """Return the product of each query's FDE with each row's."""
    estimates = device.empty((len(queries), len(rows)), np.float32)
    device.launch(
        _kernel("estimate_by_encodings"),
        math.ceil(len(rows) / (_WARPS * _TILE_ROWS)) * math.ceil(len(queries) / _TILE_QUERIES),
        _THREADS,
        queries.encodings,
        len(queries),
        corpus.encodings,
        corpus.encoding_scales,
        corpus.encodings.shape[1] // _PIECE_BYTES,
        rows,
        len(rows),
        estimates,
    )
    return estimates


def rerank(
    device: Device, corpus: DeviceCorpus, queries: DeviceQueries, table: DeviceArray, rows: DeviceArray
) -> DeviceArray:
    """Return MaxSim over the compressed tokens of `rows`, which are one list for all queries or a list for each."""
    row_count = rows.shape[-1]
    scores = device.empty((len(queries), row_count), np.float32)
    device.launch(
        _kernel("rerank"),
        (math.ceil(row_count / _WARPS), len(queries)),
        _THREADS,
        table,
        corpus.centroid_count,
        queries.panel_offsets,
        queries.projections,
        queries.projection_scales,
        queries.units,
        corpus.codes,
        corpus.token_scales,
        corpus.digits,
        corpus.digits.shape[1],
        corpus.offsets,
        rows,
        _row_stride(rows),
        row_count,
        scores,
    )
    return scores


def keep_best(device: Device, scores: DeviceArray, rows: DeviceArray, keep: int) -> tuple[DeviceArray, DeviceArray]:
    """Return each query's best `keep` scores and their rows, in their old order. The earlier one wins a tie.

    The best of all are among the best of their segments. So each round keeps those, until one segment is left.
    """
    while True:
        query_count, score_count = scores.shape
        segment_length = min(max(_MIN_SEGMENT_LENGTH, _MIN_SHRINKAGE * keep), score_count)
        whole_segments, rest = divmod(score_count, segment_length)
        kept_count = whole_segments * keep + min(rest, keep)
        kept_scores = device.empty((query_count, kept_count), np.float32)
        kept_rows = device.empty((query_count, kept_count), np.int32)
        device.launch(
            _kernel("keep_best"),
            (math.ceil(score_count / segment_length), query_count),
            _SELECTING_THREADS,
            scores,
            rows,
            _row_stride(rows),
            score_count,
            segment_length,
            keep,
            kept_scores,
            kept_rows,
            kept_count,
        )
        if kept_count == keep:
            return kept_scores, kept_rows
        scores, rows = kept_scores, kept_rows


def _row_stride(rows: DeviceArray) -> int:
    """Return the distance from one query's rows to the next one's."""
    if rows.ndim == 1:
        return 0
    return rows.shape[1]
