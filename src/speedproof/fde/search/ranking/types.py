"""The documents and the queries of a search, as the back ends take them.

A *row* is a document's position in the index's files. Deleted documents keep theirs until the index is compacted.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.fde.search.compression.types import Basis, Centroids, CompressedTokens, quantize_rows
from speedproof.fde.types import offsets_from_lengths

PANEL_LANES = 32
"""A query's tokens are scored this many at a time. Spare lanes hold zeros, which add nothing to a score."""
TABLE_PEAK = 32000
"""No product of a query's token with a centroid exceeds this many of the query's units, so each fits in int16."""


@dataclass(frozen=True, eq=False)
class Corpus:
    """The compressed documents of an index. Its large arrays are memory-mapped, and none ever changes."""

    offsets: np.ndarray
    """int64 of shape (rows + 1,): row i has the tokens from `offsets[i]` up to `offsets[i + 1]`."""
    distinct_counts: np.ndarray
    """uint32 of shape (rows,). A row's first so many tokens have all its centroids, and the rest only repeat them."""
    tokens: CompressedTokens
    centroids: Centroids
    basis: Basis
    encodings: np.ndarray | None = None
    """If the first stage uses FDEs: what `compress_encodings` returned for all rows."""
    encoding_scales: np.ndarray | None = None

    @functools.cached_property
    def largest_centroid(self) -> float:
        """The length of the longest centroid."""
        return float(np.sqrt(self.centroids.squared_norms.max()))


@dataclass(frozen=True)
class Queries:
    """Queries in 8-bit integers, cut into panels of `PANEL_LANES` tokens.

    With `products` for the integer products of a token's `values` with `centroid.values - CENTROID_ZERO`, its entry in
    the *table* of centroid scores is `int16(float32(products) * centroid.scale * scale)`, with the fraction dropped.
    Its score for a document's token is that entry, plus that token's scale times
    `(projections @ (digits - DIGIT_ZERO)) * projection_scale`. All of these count in the query's `unit`.
    """

    panel_offsets: np.ndarray
    """int64 of shape (queries + 1,): where each query's panels start. An empty query has none."""
    values: np.ndarray
    """int8 of shape (panels, lanes, the centroids' width)."""
    scales: np.ndarray
    """float32 of shape (panels, lanes)."""
    projections: np.ndarray
    """int8 of shape (panels, lanes, 16 * words): each token's products with the directions of the digits."""
    projection_scales: np.ndarray
    """float32 of shape (panels, lanes)."""
    units: np.ndarray
    """float32 of shape (queries,)."""
    encodings: np.ndarray | None
    """If the first stage uses FDEs: int8 of shape (queries, padded width)."""

    def __len__(self) -> int:
        return len(self.units)

    def panels_of(self, query: int) -> slice:
        """Return which panels belong to a query."""
        return slice(self.panel_offsets[query], self.panel_offsets[query + 1])


class Ranked(NamedTuple):
    """Each query's best documents, best first, in the shape (queries, hits). The earlier row wins a tie."""

    rows: np.ndarray
    scores: np.ndarray


def prepare_queries(queries: list[np.ndarray], corpus: Corpus, encodings: np.ndarray | None) -> Queries:
    """Round queries of shape (tokens, dimension) for a search of `corpus`."""
    panel_counts = np.array([-(-len(query) // PANEL_LANES) for query in queries])
    panel_offsets = offsets_from_lengths(panel_counts)
    # In float64 the rounding of a query doesn't depend on the other queries, though BLAS's order of summing does.
    tokens = np.zeros((panel_offsets[-1] * PANEL_LANES, len(corpus.basis.axes)))
    for query, first_panel in zip(queries, panel_offsets, strict=False):
        tokens[first_panel * PANEL_LANES :][: len(query)] = query
    values, scales = quantize_rows(tokens, 127)
    projections, projection_scales = quantize_rows(tokens @ corpus.basis.directions.T, 127)

    # By Cauchy-Schwarz, no product exceeds the longest token's length times the longest centroid's.
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.int32)) * scales
    longest = np.zeros(len(queries))
    query_of_token = np.repeat(np.arange(len(queries)), PANEL_LANES * panel_counts)
    np.maximum.at(longest, query_of_token, lengths)
    units = np.maximum(longest * max(corpus.largest_centroid, 1e-15) / TABLE_PEAK, 1e-36)

    shape = (panel_offsets[-1], PANEL_LANES)
    return Queries(
        panel_offsets=panel_offsets,
        values=values.reshape(*shape, values.shape[1]),
        scales=(scales / units[query_of_token]).astype(np.float32).reshape(shape),
        projections=projections.reshape(*shape, projections.shape[1]),
        projection_scales=(projection_scales / units[query_of_token]).astype(np.float32).reshape(shape),
        units=units.astype(np.float32),
        encodings=encodings,
    )


def best_positions(scores: np.ndarray, count: int) -> np.ndarray:
    """Return where the `count` highest scores are, in ascending order of position. The earlier one wins a tie."""
    if count >= len(scores):
        return np.arange(len(scores))
    threshold = np.partition(scores, -count)[-count]
    chosen = np.flatnonzero(scores >= threshold)
    surplus = len(chosen) - count
    if surplus:
        tied = np.flatnonzero(scores[chosen] == threshold)
        chosen = np.delete(chosen, tied[-surplus:])
    return chosen


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """Return where the `count` highest scores are, starting with the highest. The earlier one wins a tie."""
    chosen = best_positions(scores, count)
    return chosen[np.argsort(-scores[chosen], kind="stable")]
