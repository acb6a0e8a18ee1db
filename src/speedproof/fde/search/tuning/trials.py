"""Building a trial index, and measuring its recall, its latency and its size."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from speedproof.fde.search.exact.api import maxsim
from speedproof.fde.search.index import snapshot as stored
from speedproof.fde.search.index.api import Hits, SearchIndex
from speedproof.fde.search.index.settings import Settings
from speedproof.fde.search.tuning.choice import NEGLIGIBLE_RECALL
from speedproof.fde.search.tuning.sample import Sample
from speedproof.fde.search.tuning.types import Trial

CONFIDENCE = 0.95
CANDIDATE_COUNTS = tuple(20 * 2**doublings for doublings in range(9))
_ALWAYS_TRIED_CANDIDATES = 80

# Room for the index's description, with the metadata that the commands put there.
_MANIFEST_BYTES = 2000
_TOKEN_FILES = (stored.TOKENS, stored.CODES, stored.SCALES, stored.DIGITS)
_DOCUMENT_FILES = (stored.ENDS, stored.DISTINCT_COUNTS, stored.ENCODINGS, stored.ENCODING_SCALES)
_CENTROID_FILES = (stored.CENTROIDS, stored.CENTROID_SCALES)


class TrialRunner:
    """Tries settings on one sample of documents and queries. `id_bytes` is what all ids take in an index."""

    def __init__(self, sample: Sample, queries: list[np.ndarray], k: int, id_bytes: int, backend: str) -> None:
        self._sample = sample
        self._queries = queries
        self._k = k
        self._id_bytes = id_bytes
        self._backend = backend
        self._is_in_top_k = _find_exact_top_k(queries, sample.documents, k, backend)

    def run(self, settings: Settings) -> list[Trial]:
        """Build an index with the settings, and search it with ever more candidates until that finds no more."""
        trials: list[Trial] = []
        with tempfile.TemporaryDirectory(prefix="speedproof-tune-", ignore_cleanup_errors=True) as folder:
            index = SearchIndex.create(folder, bits=settings.bits, first_stage=settings.first_stage)
            index.add(self._sample.documents)
            size_bytes = self._predict_size(Path(folder))
            index.search(self._queries, self._k, candidates=1, backend=self._backend)  # This loads the kernels.

            for candidates in CANDIDATE_COUNTS:
                reranked = replace(settings, candidates=candidates).candidates_for(self._k, len(index))
                started = time.perf_counter()
                hits = index.search(self._queries, self._k, candidates=reranked, backend=self._backend)
                milliseconds = 1000 * (time.perf_counter() - started) / len(self._queries)
                recall, standard_error, lower_bound = estimate_recall(self._count_kept(hits), len(hits.ids[0]))
                trials.append(
                    Trial(settings.bits, candidates, recall, standard_error, lower_bound, milliseconds, size_bytes)
                )
                if reranked >= len(index):
                    break
                if candidates >= _ALWAYS_TRIED_CANDIDATES and recall - trials[-2].recall < NEGLIGIBLE_RECALL:
                    break
        return trials

    def _count_kept(self, hits: Hits) -> np.ndarray:
        # A trial index numbers its documents from 0, so a hit's id is its position in the sample.
        return np.take_along_axis(self._is_in_top_k, np.array(hits.ids), axis=1).sum(axis=1)

    def _predict_size(self, folder: Path) -> int:
        """Return the size of an index of all documents, by scaling each file of the sample's index."""
        token_ratio = self._sample.total_tokens / max(1, self._sample.token_count)
        growth = {
            **dict.fromkeys(_TOKEN_FILES, token_ratio),
            **dict.fromkeys(_DOCUMENT_FILES, self._sample.total_documents / len(self._sample.documents)),
            **dict.fromkeys(_CENTROID_FILES, math.sqrt(token_ratio)),
            stored.IDS: 0.0,  # The real ids are counted instead.
        }
        records = stored.load_snapshot(folder, None, verify=False).files.manifest.files
        data_bytes = sum(record.size * growth.get(name, 1.0) for name, record in records.items())
        return math.ceil(data_bytes) + self._id_bytes + _MANIFEST_BYTES


def _find_exact_top_k(queries: list[np.ndarray], documents: list[np.ndarray], k: int, backend: str) -> np.ndarray:
    """Return booleans of shape (queries, documents). A document that ties with the k-th best counts too."""
    scores = maxsim(queries, documents, backend=backend)
    k = min(k, len(documents))
    kth_best = np.array([np.partition(row, -k)[-k] for row in scores])
    # Copies of one document may differ by float32's rounding.
    return scores >= (kth_best - 1e-6 * np.abs(kth_best))[:, None]


def estimate_recall(kept_counts: np.ndarray, k: int) -> tuple[float, float, float]:
    """Return the mean recall, its standard error and its lower bound, from how many of `k` hits each query kept."""
    from scipy import special

    query_count = len(kept_counts)
    kept = int(kept_counts.sum())
    missed = query_count * k - kept
    recall = kept / (kept + missed)
    standard_error = float(np.std(kept_counts / k, ddof=1)) / math.sqrt(query_count)
    if kept == 0:
        return recall, standard_error, 0.0

    # Student's bound allows for some queries being harder than others. But a few queries may agree by chance, and it
    # then sees no error at all. Clopper and Pearson's bound, which takes each hit as a toss of a coin, covers that.
    by_queries = recall - special.stdtrit(query_count - 1, CONFIDENCE) * standard_error
    by_hits = special.betaincinv(kept, missed + 1, 1 - CONFIDENCE)
    return recall, standard_error, max(0.0, float(min(by_queries, by_hits)))
