"""The host side of the GPU path: it cuts a batch into chunks, and overlaps their copies with the kernels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from speedproof.cpu.threads import run_ranges
from speedproof.device.base import Device, DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.fde.cuda.launches import Launcher
from speedproof.fde.types import BadValueError, Batch, Budget, Problem

# With three streams, one chunk uploads while another computes and a third downloads.
_STREAMS = 3
_CHUNK_BYTES = 32 * 2**20
# With tokens on the device there is no upload to overlap, so chunks only bound the arrays between the kernels.
_DEVICE_CHUNK_BYTES = 256 * 2**20
# A rough cost, from which the thread pool decides whether a copy is worth more than one thread.
_SECONDS_PER_COPIED_BYTE = 1e-10


@dataclass(frozen=True)
class _QueuedChunk:
    """A chunk whose work is on a stream, and the pinned memory that must live until that work is done."""

    first_document: int
    out: np.ndarray | DeviceArray
    bad_from_end: np.ndarray
    pinned_tokens: np.ndarray | None
    """None if the tokens were on the device already."""
    pinned_rows: np.ndarray | None
    """None if `out` is on the device."""


class CudaBackend:
    """Encodes on a GPU or its emulator.

    `batch_bytes` is the call's budget for one batch. `chunk_limit`, in bytes, is lowered when memory runs out.
    """

    def __init__(self, device: Device, problem: Problem, batch_bytes: int, chunk_limit: BatchLimit) -> None:
        self.device = device
        self._problem = problem
        self._batch_bytes = batch_bytes
        self._chunk_limit = chunk_limit

    def encode(self, batch: Batch, out: np.ndarray | DeviceArray) -> None:
        """Write the row of each document in `batch` to `out`. Each of them may be on the host or on the device."""
        launcher = Launcher(self.device, self._problem)
        token_bytes, row_bytes = self._bytes_to_allocate(launcher, batch, out)
        max_bytes = min(_CHUNK_BYTES, self._batch_bytes // _STREAMS)
        if batch.device is self.device:
            max_bytes = min(_DEVICE_CHUNK_BYTES, self._batch_bytes)
        needed_bytes = int(batch.offsets[-1]) * token_bytes + len(batch) * row_bytes
        # A chunk holds at least one document, so a limit below one row would change nothing.
        chunk_bytes = self._chunk_limit.take(min(max_bytes, needed_bytes), smallest=row_bytes)
        chunks = Budget(chunk_bytes, row_bytes).cut(batch.offsets, token_bytes)

        def queue(start: int, stop: int) -> _QueuedChunk:
            return self._queue(launcher, batch.part(start, stop), out[start:stop], start)

        if batch.device is self.device or self.device.owns(out):
            # The caller's arrays are ordered on the caller's stream, so the work stays there.
            for start, stop in chunks:
                self._finish(queue(start, stop))
        else:
            self._encode_overlapped(queue, chunks)

    def _bytes_to_allocate(self, launcher: Launcher, batch: Batch, out: np.ndarray | DeviceArray) -> tuple[int, int]:
        """Return the most device memory that a chunk allocates for each token, and for each document beside that."""
        problem = self._problem
        token_bytes = launcher.sign_bytes_per_token
        if batch.device is not self.device:
            token_bytes += 4 * problem.dimension
        row_bytes = launcher.unsketched_bytes
        if problem.final_dimension:
            row_bytes += 4 * problem.unprojected_width
        if not self.device.owns(out):
            row_bytes += 4 * problem.width
        return token_bytes, row_bytes

    def _encode_overlapped(self, queue: Callable[[int, int], _QueuedChunk], chunks: Iterable[tuple[int, int]]) -> None:
        """Give the chunks to the streams in turn. They finish in order, so an error names the first bad document."""
        device = self.device
        queued: dict[int, _QueuedChunk] = {}  # By stream, oldest first.
        try:
            for number, (start, stop) in enumerate(chunks):
                stream = number % _STREAMS
                with device.stream(stream):
                    if stream in queued:
                        self._finish(queued.pop(stream))
                    queued[stream] = queue(start, stop)
            for stream in list(queued):
                with device.stream(stream):
                    self._finish(queued.pop(stream))
        finally:
            # After an error, queued copies still use pinned memory that is about to be freed.
            for stream in range(_STREAMS):
                with device.stream(stream):
                    device.synchronize()

    def _queue(
        self, launcher: Launcher, chunk: Batch, out: np.ndarray | DeviceArray, first_document: int
    ) -> _QueuedChunk:
        """Queue one chunk's upload, kernels and download on the current stream."""
        device = self.device
        rows = out
        if not device.owns(out):
            rows = device.empty(out.shape, np.float32)
        bad_from_end = device.zeros(1, np.int32)
        if chunk.device is device:
            pinned_tokens = None
            (tokens,) = chunk.pieces
        else:
            pinned_tokens = pin_tokens(device, chunk)
            tokens = device.upload(pinned_tokens)
        launcher.encode(tokens, chunk.offsets, bad_from_end, rows)

        # Both buffers are allocated before either download is queued, so that a failure frees nothing that is in use.
        pinned_flag = device.pinned(1, np.int32)
        pinned_rows = None
        if rows is not out:
            pinned_rows = device.pinned(out.shape, np.float32)
        device.download(bad_from_end, out=pinned_flag, wait=False)
        if pinned_rows is not None:
            device.download(rows, out=pinned_rows, wait=False)
        return _QueuedChunk(first_document, out, pinned_flag, pinned_tokens, pinned_rows)

    def _finish(self, chunk: _QueuedChunk) -> None:
        """Wait for a chunk on the current stream, and hand over its rows."""
        self.device.synchronize()
        if chunk.bad_from_end[0]:
            raise BadValueError(chunk.first_document + len(chunk.out) - int(chunk.bad_from_end[0]))
        if chunk.pinned_rows is not None:
            _copy_rows(chunk.pinned_rows, chunk.out)


def pin_tokens(device: Device, chunk: Batch) -> np.ndarray:
    """Return the chunk's tokens as one array in pinned memory, from which an upload doesn't block."""
    first_piece = chunk.pieces[0]
    # The bus is the limit, so float16 stays as it is, and float64 is narrowed here.
    dtype = np.float16 if first_piece.itemsize == 2 else np.float32
    pinned = device.pinned((int(chunk.offsets[-1]), first_piece.shape[1]), dtype)

    def gather(start: int, stop: int) -> None:
        with np.errstate(over="ignore"):  # The kernel refuses what overflows.
            np.concatenate(chunk.part(start, stop).pieces, out=pinned[chunk.offsets[start] : chunk.offsets[stop]])

    run_ranges(gather, len(chunk), pinned.nbytes * _SECONDS_PER_COPIED_BYTE)
    return pinned


def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    def copy(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    run_ranges(copy, len(source), source.nbytes * _SECONDS_PER_COPIED_BYTE)
