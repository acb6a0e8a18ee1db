"""What a back end of the search offers, and the choice of one."""

import sys
from typing import Protocol

import numpy as np

from speedproof.core.locks import ForkSafeLock
from speedproof.device.base import Device
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.dispatch import Router, Target
from speedproof.fde.search.ranking.cuda.backend import CudaBackend
from speedproof.fde.search.ranking.reference import ReferenceBackend
from speedproof.fde.search.ranking.types import Corpus, Queries, Ranked

STEP_UNIT = "search steps"
"""The unit of a search's size. In one step, the first stage looks up one document token for one panel of a query."""
GPU_CROSSOVER_STEPS = 2 * 10**7
"""`auto` takes a search of this size to a GPU, until a run has measured the crossover."""

# What other work costs, roughly, as steps on the CPU.
_STEPS_PER_PRODUCT = 40  # Of a panel with a centroid, or with a candidate's token.
_ENCODING_BYTES_PER_STEP = 5
_STEPS_PER_UPLOADED_BYTE = 4

# Held while a corpus is uploaded, so that threads which start together share one copy.
_upload_lock = ForkSafeLock()


class Backend(Protocol):
    """One way to search a `Corpus`."""

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int) -> Ranked:
        """Return each query's best `k` documents among `rows`, which ascend and never change.

        The first stage passes its best `candidates` to the rerank. It holds that `1 <= k <= candidates <= len(rows)`.
        """


def count_steps(corpus: Corpus, panel_count: int, query_count: int, row_count: int, candidates: int) -> int:
    """Return the size of a search, in `STEP_UNIT`."""
    mean_length = int(corpus.offsets[-1]) / (len(corpus.offsets) - 1)
    steps = panel_count * (len(corpus.centroids) + candidates * mean_length) * _STEPS_PER_PRODUCT
    if row_count == candidates:
        return round(steps)
    if corpus.encodings is None:
        return round(steps + panel_count * row_count * mean_length)
    return round(steps + query_count * row_count * corpus.encodings.shape[1] / _ENCODING_BYTES_PER_STEP)


def count_bytes(corpus: Corpus) -> int:
    """Return about how much memory the corpus takes on a GPU."""
    tokens = corpus.tokens
    arrays = [corpus.offsets, corpus.centroids.values, tokens.codes, tokens.scales, tokens.digits, corpus.encodings]
    return sum(array.nbytes for array in arrays if array is not None)


class Ranker:
    """Searches one corpus, for any number of threads. Once the corpus is on a GPU, it stays there while this lives."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._on_host: dict[str, Backend] = {}
        self._uploaded: dict[Device, CudaBackend] = {}
        self._steps_worth_a_gpu = 0
        self._has_left_gpu = False

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int, backend: str | Device) -> Ranked:
        """Return what `Backend.rank` does, on the back end that the caller asked for."""
        chunk_limit = BatchLimit(sys.maxsize)  # In bytes. It is lowered when a GPU runs out of memory.
        chunk_limit.take(0)  # Until a chunk is cut there is nothing to lower, so a failed upload isn't repeated.

        def work(opened: Backend | CudaBackend) -> Ranked:
            if isinstance(opened, CudaBackend):
                return opened.rank(queries, rows, candidates, k, chunk_limit)
            return opened.rank(queries, rows, candidates, k)

        router = Router("fde.search", backend, self._open_backend)
        steps = count_steps(self.corpus, len(queries.values), len(queries), len(rows), candidates)
        prefer_gpu = (
            not self._has_left_gpu
            and router.is_past_crossover(steps, STEP_UNIT, GPU_CROSSOVER_STEPS)
            and self._is_worth_uploading(steps)
        )
        ranked = router.run(work, prefer_gpu=prefer_gpu, limits=[chunk_limit])
        if prefer_gpu and "cpu" in router.used:
            # The GPU is missing, broken or too small. Trying again would cost every later search an upload.
            self._has_left_gpu = True
            self._uploaded.clear()
        return ranked

    def _is_worth_uploading(self, steps: int) -> bool:
        """Count a search that a GPU would speed up, and return whether all of those have cost as much as the upload.

        So one query never uploads a large index, but a long series of them does.
        """
        self._steps_worth_a_gpu += steps  # If threads lose a count here, the upload only comes a little later.
        return bool(self._uploaded) or self._steps_worth_a_gpu >= _STEPS_PER_UPLOADED_BYTE * count_bytes(self.corpus)

    def _open_backend(self, target: Target) -> Backend | CudaBackend:
        if isinstance(target, Device):
            return self._upload_once(target)
        if target not in self._on_host:
            self._on_host[target] = _open_on_host(target, self.corpus)
        return self._on_host[target]

    def _upload_once(self, device: Device) -> CudaBackend:
        opened = self._uploaded.get(device)
        if opened is not None:  # This search needn't wait while another index is uploaded.
            return opened
        with _upload_lock:
            opened = self._uploaded.get(device) or CudaBackend(device, self.corpus)
            self._uploaded[device] = opened
        return opened


def _open_on_host(target: str, corpus: Corpus) -> Backend:
    if target == "cpu":
        from speedproof.fde.search.ranking.cpu.backend import CpuBackend  # Numba takes half a second to import.

        return CpuBackend(corpus)
    return ReferenceBackend(corpus)
