"""What a back end offers, and the dispatcher that sends each batch of documents to one."""

import sys
from typing import Protocol

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.dispatch import Router, Target
from speedproof.fde.search.exact.reference import ReferenceBackend
from speedproof.fde.search.exact.types import Queries, bad_value_error
from speedproof.fde.types import BadValueError, Batch, Source

GPU_CROSSOVER_TOKEN_PAIRS = 10**8
"""`auto` takes a batch to a GPU if its tokens times the queries' reach this, until a run has measured the crossover."""


class Backend(Protocol):
    """One way to score documents against a call's `Queries`."""

    @property
    def device(self) -> Device | None:
        """The device that the back end computes on. None is the host."""

    def score(self, documents: Batch, out: np.ndarray | DeviceArray, first_column: int) -> None:
        """Write the scores of document `i` to `out[:, first_column + i]`.

        `out` is C-contiguous float32, with a row for each query. The batch and `out` may each be on the host or on
        `device`. Raises `BadValueError` for the first document that can't be scored.
        """


def open_backend(target: Target, queries: Queries, chunk_limit: BatchLimit) -> Backend:
    """Return the back end for `target`. Only a GPU needs `chunk_limit`, to cut batches into chunks."""
    if (
        target == "reference" or len(queries.tokens) == 0
    ):  # Without a token, all that is left is to check the documents.
        return ReferenceBackend(queries)
    if isinstance(target, Device):
        from speedproof.fde.search.exact.cuda.backend import CudaBackend

        return CudaBackend(target, queries, chunk_limit)
    from speedproof.fde.search.exact.cpu.backend import CpuBackend  # Numba takes half a second to import.

    return CpuBackend(queries)


class Dispatcher:
    """Scores the batches of one call, each on the back end that the router picks."""

    def __init__(self, queries: Queries, backend: str | Device) -> None:
        self._queries = queries
        chunk_limit = BatchLimit(sys.maxsize)  # In bytes. It is lowered when a GPU runs out of memory.
        self._chunk_limit = chunk_limit
        self._router: Router[Backend] = Router(
            "fde.maxsim", backend, lambda target: open_backend(target, queries, chunk_limit)
        )

    def score(self, source: Source, device: Device | None) -> np.ndarray | DeviceArray:
        """Return the scores of all documents, on `device` or else on the host."""
        if source.count is None:
            return self._score_unknown_count(source)
        shape = (len(self._queries), source.count)
        if device is None:
            scores = np.empty(shape, np.float32)
        else:
            scores = device.empty(shape, np.float32)
        done = 0
        for batch in source.batches:
            self._score_batch(batch, done, scores, done, device)
            done += len(batch)
            del batch  # Free this batch before the next is read.
        return scores

    def _score_unknown_count(self, source: Source) -> np.ndarray:
        blocks = [np.empty((len(self._queries), 0), np.float32)]
        done = 0
        for batch in source.batches:
            blocks.append(np.empty((len(self._queries), len(batch)), np.float32))
            self._score_batch(batch, done, blocks[-1], 0, None)
            done += len(batch)
            del batch
        return np.hstack(blocks)

    def _score_batch(
        self,
        batch: Batch,
        first_document: int,
        out: np.ndarray | DeviceArray,
        first_column: int,
        out_device: Device | None,
    ) -> None:
        """Write the batch's scores to `out`, from `first_column` on. An error counts from `first_document`."""

        def work(backend: Backend) -> None:
            documents = batch
            if batch.device is not backend.device:
                documents = batch.on_host()
            if out_device is None or out_device is backend.device:
                backend.score(documents, out, first_column)
                return
            # The back end can't write to that device, so the scores go through the host.
            block = np.empty((len(self._queries), len(batch)), np.float32)
            backend.score(documents, block, 0)
            for query, row in enumerate(block):
                out_device.upload(row, out=out[query, first_column : first_column + len(batch)])

        # Tokens that are on a device already are cheapest to score there, however few they are.
        token_pairs = int(batch.offsets[-1]) * len(self._queries.tokens)
        prefer_gpu = batch.device is not None or self._router.is_past_crossover(
            token_pairs, "token pairs", GPU_CROSSOVER_TOKEN_PAIRS
        )
        try:
            self._router.run(work, prefer_gpu=prefer_gpu, limits=[self._chunk_limit])
        except BadValueError as error:
            raise bad_value_error(f"document {first_document + error.index}") from None
