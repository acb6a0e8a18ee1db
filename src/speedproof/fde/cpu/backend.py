"""The host side of the CPU path: it finds where the documents lie, and spreads them over threads."""

import numpy as np

from speedproof.core.stages import stage
from speedproof.cpu import simd
from speedproof.cpu.addresses import matrix_addresses
from speedproof.cpu.threads import run_ranges
from speedproof.fde.cpu.kernel import encode_range
from speedproof.fde.cpu.tables import build_tables
from speedproof.fde.cpu.workspace import allocate_scratch
from speedproof.fde.draws import draw
from speedproof.fde.types import BadValueError, Batch, Problem

# A rough cost, from which the thread pool decides whether a batch is worth more than one thread.
_SECONDS_PER_VALUE = 5e-11


class CpuBackend:
    """Encodes with the fused Numba kernel."""

    device = None

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._tables = build_tables(problem)
        self._draws = draw(problem)

    def encode(self, batch: Batch, out: np.ndarray) -> None:
        """Write the row of each document in `batch` to `out`."""
        problem = self._problem
        tables = self._tables
        draws = self._draws
        batch = batch.on_host()
        if batch.pieces[0].dtype == np.float16 and not simd.HAS_FLOAT16:
            batch = Batch([piece.astype(np.float32) for piece in batch.pieces], batch.lengths)
        addresses = document_addresses(batch, problem.dimension)
        bad_documents: list[int] = []

        def work(start: int, stop: int) -> None:
            lengths = batch.lengths[start:stop]
            scratch, scratch_starts = allocate_scratch(tables.sizes, int(lengths.max()))
            bad_document = encode_range(
                addresses[start:stop],
                lengths,
                batch.pieces[0].itemsize,
                tables.sizes,
                tables.center,
                tables.planes,
                tables.plane_pairs,
                tables.margins,
                draws.ams.bins,
                draws.ams.signs,
                draws.final.bins,
                draws.final.signs,
                scratch,
                scratch_starts,
                out[start:stop],
            )
            if bad_document >= 0:
                bad_documents.append(start + bad_document)

        value_count = int(batch.offsets[-1]) * problem.dimension * problem.repetitions + out.size
        with stage("Hash, sum and project"):
            run_ranges(work, len(batch), value_count * _SECONDS_PER_VALUE)
        if bad_documents:
            # Threads finish in any order, but the error always names the first.
            raise BadValueError(min(bad_documents))


def document_addresses(batch: Batch, dimension: int) -> np.ndarray:
    """Return the address of each document's first token, so that the kernel can read it in place."""
    pieces = batch.pieces
    matrices = matrix_addresses(pieces, pieces[0].dtype)
    if matrices is None:  # The quick way takes only plain, aligned arrays.
        addresses = np.array([piece.ctypes.data for piece in pieces], np.int64)
    else:
        addresses = np.array(matrices[:, 0], np.int64)
    if len(pieces) == len(batch):
        return addresses
    return addresses + batch.offsets[:-1] * (dimension * pieces[0].itemsize)
