"""The host side of the CPU path: it lays the queries out in panels, and spreads the documents over threads."""

import math

import numpy as np

from speedproof.core.stages import stage
from speedproof.cpu import simd
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges
from speedproof.fde.cpu.backend import document_addresses
from speedproof.fde.search.exact.cpu.kernel import PANEL, TILE, score_range
from speedproof.fde.search.exact.types import MAX_VALUE, Queries, has_bad_value
from speedproof.fde.types import BadValueError, Batch

# A block of a document's tokens should stay in the second-level cache while the panels pass.
_BLOCK_BYTES = 128 * 1024
# A rough cost, from which the thread pool decides whether a batch is worth more than one thread.
_SECONDS_PER_MULTIPLY_ADD = 2e-11


class CpuBackend:
    """Scores with the fused Numba kernel."""

    device = None

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._panels = _as_panels(queries.tokens)

    def score(self, documents: Batch, out: np.ndarray, first_column: int) -> None:
        """Write the scores of each document to a column of `out`."""
        panels = self._panels
        dimension = self._queries.dimension
        if documents.pieces[0].dtype == np.float16 and not simd.HAS_FLOAT16:
            documents = Batch([piece.astype(np.float32) for piece in documents.pieces], documents.lengths)
        addresses = document_addresses(documents, dimension)
        block_tokens = TILE * max(1, _BLOCK_BYTES // (4 * dimension * TILE))
        squares = np.zeros(len(documents), np.float32)

        def work(start: int, stop: int) -> None:
            score_range(
                addresses[start:stop],
                documents.lengths[start:stop],
                documents.pieces[0].itemsize,
                panels,
                self._queries.offsets,
                aligned_empty((block_tokens, dimension), np.float32),
                aligned_empty((len(panels) * PANEL,), np.float32),
                squares[start:stop],
                out,
                first_column + start,
            )

        with stage("Products, maximum and sum"):
            run_ranges(work, len(documents), int(documents.offsets[-1]) * panels.size * _SECONDS_PER_MULTIPLY_ADD)

        # A small sum of squares proves that all values are good. The few other documents are read again.
        for index in np.flatnonzero(~(squares < MAX_VALUE**2 / 2)).tolist():
            if has_bad_value(documents.part(index, index + 1).pieces[0]):
                raise BadValueError(index)


def _as_panels(tokens: np.ndarray) -> np.ndarray:
    """Return the tokens with shape (panels, dimension, PANEL). Queries share panels, and zeros fill the last one."""
    count, dimension = tokens.shape
    panels = aligned_empty((math.ceil(count / PANEL), dimension, PANEL), np.float32)
    whole, rest = divmod(count, PANEL)
    panels[:whole] = tokens[: whole * PANEL].reshape(whole, PANEL, dimension).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = tokens[whole * PANEL :].T
        panels[whole, :, rest:] = 0
    return panels
