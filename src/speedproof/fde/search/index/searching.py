"""Searching a snapshot: exactly while the index is small, and in two stages once it is compressed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speedproof.device.base import Device
from speedproof.fde.api import encode_documents
from speedproof.fde.search.compression.encodings import round_query_encodings
from speedproof.fde.search.exact.api import maxsim_of_batches
from speedproof.fde.search.index.settings import Settings
from speedproof.fde.search.index.snapshot import Snapshot
from speedproof.fde.search.ranking.types import Ranked, best_first, prepare_queries
from speedproof.fde.types import Batch

QUERIES_AT_ONCE = 256


def search_snapshot(
    snapshot: Snapshot,
    queries: list[np.ndarray],
    rows: np.ndarray,
    k: int,
    candidates: int | None,
    backend: str | Device,
) -> Iterator[Ranked]:
    """Yield the best `k` of `rows` for the checked queries, a few of them at a time."""
    if candidates is None:
        candidates = snapshot.files.manifest.settings.candidates_for(k, len(rows))
    k = min(k, len(rows))
    candidates = min(max(candidates, k), len(rows))
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        group = queries[start : start + QUERIES_AT_ONCE]
        if k == 0:
            yield Ranked(np.empty((len(group), 0), np.int64), np.empty((len(group), 0), np.float32))
        elif snapshot.ranker is None:
            yield _search_exactly(snapshot, group, rows, k, backend)
        else:
            encodings = encode_queries(snapshot.files.manifest.settings, len(snapshot.ranker.corpus.basis.axes), group)
            prepared = prepare_queries(group, snapshot.ranker.corpus, encodings)
            yield snapshot.ranker.rank(prepared, rows, candidates, k, backend)


def _search_exactly(
    snapshot: Snapshot, queries: list[np.ndarray], rows: np.ndarray, k: int, backend: str | Device
) -> Ranked:
    documents = Batch([snapshot.exact_tokens], np.diff(snapshot.offsets))
    scores = maxsim_of_batches(Batch(queries, np.array([len(query) for query in queries])), documents, backend)[:, rows]
    best = np.array([best_first(query_scores, k) for query_scores in scores])
    return Ranked(rows[best], np.take_along_axis(scores, best, axis=1))


def encode_queries(settings: Settings, dimension: int, queries: list[np.ndarray]) -> np.ndarray | None:
    """Return the queries' rounded FDEs, if the first stage uses FDEs."""
    if settings.first_stage != "fde":
        return None
    config = replace(settings.encoding_config(dimension), fill_empty_partitions=False)
    # Always on one back end, since another's last bits could change a rounding, and with it the candidates.
    return round_query_encodings(encode_documents(queries, config, is_query=True, backend="cpu"))
