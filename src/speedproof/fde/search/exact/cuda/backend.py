"""The host side of the GPU path: it cuts a batch into chunks, and overlaps their copies with the kernel."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.fde.cuda import packing
from speedproof.fde.cuda.backend import pin_tokens
from speedproof.fde.search.exact.cuda.launches import Launcher
from speedproof.fde.search.exact.types import Queries
from speedproof.fde.types import BadValueError, Batch, Budget

# With three streams, one chunk uploads while another computes and a third downloads.
_STREAMS = 3
_CHUNK_BYTES = 32 * 2**20
_LAYOUT_BYTES = 16  # For each document: its offset, its first strip, and at most one run.


@dataclass(frozen=True)
class _QueuedChunk:
    """A chunk whose work is on a stream, and the pinned memory that must live until that work is done."""

    start: int
    stop: int
    bad_from_end: np.ndarray
    pinned_tokens: np.ndarray | None
    """None if the tokens were on the device already."""
    pinned_scores: np.ndarray | None
    """None if the result is on the device."""


class CudaBackend:
    """Scores on a GPU or its emulator. `chunk_limit`, in bytes, is lowered when memory runs out."""

    def __init__(self, device: Device, queries: Queries, chunk_limit: BatchLimit) -> None:
        self.device = device
        self._queries = queries
        self._chunk_limit = chunk_limit
        self._launcher = Launcher(device, queries)

    def score(self, documents: Batch, out: np.ndarray | DeviceArray, first_column: int) -> None:
        """Write the scores of each document to a column of `out`. Each may be on the host or on the device."""
        chunks = self._cut_chunks(documents, out)
        if documents.device is self.device or self.device.owns(out):
            # The caller's arrays are ordered on the caller's stream, so the work stays there.
            for start, stop in chunks:
                self._finish(self._queue(documents, start, stop, out, first_column), out, first_column)
        else:
            self._score_overlapped(documents, chunks, out, first_column)

    def _cut_chunks(self, documents: Batch, out: np.ndarray | DeviceArray) -> Iterator[tuple[int, int]]:
        """Return the ranges of documents for which the device memory stays within the limit."""
        token_bytes = 4 * self._queries.dimension
        if documents.device is self.device and packing.is_packed(documents):
            token_bytes = 0
        document_bytes = _LAYOUT_BYTES
        if not self.device.owns(out):
            document_bytes += 4 * len(self._queries)
        wanted_bytes = int(documents.offsets[-1]) * token_bytes + len(documents) * document_bytes
        if documents.device is not self.device:
            wanted_bytes = min(wanted_bytes, _CHUNK_BYTES)
        # A chunk holds at least one document, so a limit below the shortest would change nothing.
        smallest = int(documents.lengths.min()) * token_bytes + document_bytes
        chunk_bytes = self._chunk_limit.take(wanted_bytes, smallest=smallest)
        return Budget(chunk_bytes, document_bytes).cut(documents.offsets, token_bytes)

    def _score_overlapped(
        self, documents: Batch, chunks: Iterable[tuple[int, int]], out: np.ndarray, first_column: int
    ) -> None:
        """Give the chunks to the streams in turn. They finish in order, so an error names the first bad document."""
        device = self.device
        device.synchronize()  # The queries were uploaded on the caller's stream.
        queued: deque[tuple[int, _QueuedChunk]] = deque()

        def finish_oldest() -> None:
            stream, chunk = queued.popleft()
            with device.stream(stream):
                self._finish(chunk, out, first_column)

        try:
            for number, (start, stop) in enumerate(chunks):
                if len(queued) == _STREAMS:
                    finish_oldest()
                with device.stream(number % _STREAMS):
                    queued.append((number % _STREAMS, self._queue(documents, start, stop, out, first_column)))
            while queued:
                finish_oldest()
        finally:
            # After an error, queued copies still use pinned memory that is about to be freed.
            for stream in range(_STREAMS):
                with device.stream(stream):
                    device.synchronize()

    def _queue(
        self, documents: Batch, start: int, stop: int, out: np.ndarray | DeviceArray, first_column: int
    ) -> _QueuedChunk:
        """Queue the upload, the kernel and the download of the documents from `start` up to `stop`."""
        device = self.device
        chunk = documents.part(start, stop)
        # The buffers are allocated before any download is queued, so that a failure frees nothing that is in use.
        bad_from_end = device.zeros(1, np.int32)
        pinned_flag = device.pinned(1, np.int32)
        if device.owns(out):
            scores = out
            column = first_column + start
            pinned_scores = None
        else:
            scores = device.empty((len(out), len(chunk)), np.float32)
            column = 0
            pinned_scores = device.pinned(scores.shape, np.float32)
        if chunk.device is device:
            pinned_tokens = None
            (tokens,) = packing.pack(device, chunk).pieces
        else:
            pinned_tokens = pin_tokens(device, chunk)
            tokens = device.upload(pinned_tokens)

        self._launcher.score(tokens, chunk.offsets, bad_from_end, scores, column)
        device.download(bad_from_end, out=pinned_flag, wait=False)
        if pinned_scores is not None:
            device.download(scores, out=pinned_scores, wait=False)
        return _QueuedChunk(start, stop, pinned_flag, pinned_tokens, pinned_scores)

    def _finish(self, chunk: _QueuedChunk, out: np.ndarray | DeviceArray, first_column: int) -> None:
        """Wait for a chunk on the current stream, and hand over its scores."""
        self.device.synchronize()
        if chunk.bad_from_end[0]:
            raise BadValueError(chunk.stop - int(chunk.bad_from_end[0]))
        if chunk.pinned_scores is not None:
            out[:, first_column + chunk.start : first_column + chunk.stop] = chunk.pinned_scores
