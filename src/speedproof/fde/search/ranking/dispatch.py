"""What a back end of the search offers, and the choice of one."""

from typing import Protocol

import numpy as np

from speedproof.device.base import Device
from speedproof.device.dispatch import Router, Target
from speedproof.fde.search.ranking.reference import ReferenceBackend
from speedproof.fde.search.ranking.types import Corpus, Queries, Ranked


class Backend(Protocol):
    """One way to search a `Corpus`."""

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int) -> Ranked:
        """Return each query's best `k` documents among `rows`, which ascend.

        The first stage passes its best `candidates` to the rerank. It holds that `1 <= k <= candidates <= len(rows)`.
        """


class Ranker:
    """Searches one corpus. It keeps each back end that it has opened, with whatever that has prepared or uploaded."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._backends: dict[Target, Backend] = {}

    def rank(self, queries: Queries, rows: np.ndarray, candidates: int, k: int, backend: str | Device) -> Ranked:
        """Return what `Backend.rank` does, on the back end that the caller asked for."""
        router = Router("fde.search", backend, self._open_backend)
        return router.run(lambda opened: opened.rank(queries, rows, candidates, k), prefer_gpu=False)

    def _open_backend(self, target: Target) -> Backend:
        if target not in self._backends:
            self._backends[target] = _open_backend(target, self.corpus)
        return self._backends[target]


def _open_backend(target: Target, corpus: Corpus) -> Backend:
    if target == "cpu":
        from speedproof.fde.search.ranking.cpu.backend import CpuBackend  # Numba takes half a second to import.

        return CpuBackend(corpus)
    return ReferenceBackend(corpus)
