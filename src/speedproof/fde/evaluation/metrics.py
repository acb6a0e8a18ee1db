"""The metrics of one query, as trec_eval defines them.

Each takes the same three arguments. `gains` has the gain of each hit down to the depth, best hit first, with 0 for a
hit that isn't relevant. `ideal` has the gains of all relevant documents, highest first, and is never empty. `depth` is
the k of a name such as "ndcg@k", or None for the whole ranking.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError

DEFAULT_METRICS = ("ndcg@10", "recall@100", "precision@10", "map", "mrr")

Gains = Sequence[float]
_Id = TypeVar("_Id", str, int)


def _ndcg(gains: Gains, ideal: Gains, depth: int | None) -> float:
    return _discounted_sum(gains) / _discounted_sum(ideal[:depth])


def _discounted_sum(gains: Gains) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1) if gain)


def _recall(gains: Gains, ideal: Gains, depth: int | None) -> float:
    return len(_relevant_ranks(gains)) / len(ideal)


def _precision(gains: Gains, ideal: Gains, depth: int | None) -> float:
    # A ranking that ends before the depth is taken to go on with hits that aren't relevant.
    return len(_relevant_ranks(gains)) / (depth or len(gains))


def _average_precision(gains: Gains, ideal: Gains, depth: int | None) -> float:
    return sum(count / rank for count, rank in enumerate(_relevant_ranks(gains), 1)) / len(ideal)


def _reciprocal_rank(gains: Gains, ideal: Gains, depth: int | None) -> float:
    return 1 / min(_relevant_ranks(gains), default=math.inf)


def _relevant_ranks(gains: Gains) -> list[int]:
    return [rank for rank, gain in enumerate(gains, 1) if gain]


_FORMULAS: dict[str, Callable[[Gains, Gains, int | None], float]] = {
    "ndcg": _ndcg,
    "recall": _recall,
    "precision": _precision,
    "map": _average_precision,
    "mrr": _reciprocal_rank,
}
# The names that trec_eval and ir_measures use.
_OTHER_NAMES = {
    "ndcg_cut": "ndcg",
    "r": "recall",
    "p": "precision",
    "ap": "map",
    "map_cut": "map",
    "rr": "mrr",
    "recip_rank": "mrr",
}
_NAME = re.compile(r"(?P<kind>[a-z_]+?)(?:[@._](?P<depth>[0-9]{1,9}))?")


@dataclass(frozen=True)
class Metric:
    """A formula, and how many of the first hits it looks at."""

    kind: str
    depth: int | None = None

    @property
    def name(self) -> str:
        """The name under which results are reported, such as "ndcg@10"."""
        if self.depth is None:
            return self.kind
        return f"{self.kind}@{self.depth}"


def parse_metric(name: object) -> Metric:
    """Return the metric that a name such as "nDCG@10", "ndcg_cut.10" or "MAP" stands for."""
    match = _NAME.fullmatch(str(name).strip().lower())
    if match is None:
        raise InputError(f"{name!r:.60} is not a metric; give a name and, optionally, a depth, as in ndcg@10 or map.")
    kind = _OTHER_NAMES.get(match["kind"], match["kind"])
    if kind not in _FORMULAS:
        raise InputError(unknown_name("metric", kind, _FORMULAS))
    if match["depth"] is None:
        return Metric(kind)
    if int(match["depth"]) == 0:
        raise InputError(f"the metric {name!r} looks at no hits; give a depth of 1 or more.")
    return Metric(kind, int(match["depth"]))


def rank_hits(scores: Mapping[str, float]) -> list[str]:
    """Return the ids in trec_eval's order: by falling score, and in a tie by falling id.

    trec_eval keeps scores as float32, so two that differ only beyond that precision are tied.
    """
    with np.errstate(over="ignore"):
        rounded = np.array(list(scores.values())).astype(np.float32).tolist()
    return [document for _, document in sorted(zip(rounded, scores, strict=True), reverse=True)]


def measure_query(ranked: Iterable[_Id], judged: Mapping[_Id, float], metrics: Iterable[Metric]) -> dict[str, float]:
    """Return each metric by name, for one query's hits, best first, and the gains of its judged documents.

    A document is relevant if its gain is above 0. Without hits or without a relevant document, every metric is 0.
    """
    relevant = {document: gain for document, gain in judged.items() if gain > 0}
    gains = [relevant.get(document, 0) for document in ranked]
    if not gains or not relevant:
        return {metric.name: 0.0 for metric in metrics}
    ideal = sorted(relevant.values(), reverse=True)
    return {metric.name: _FORMULAS[metric.kind](gains[: metric.depth], ideal, metric.depth) for metric in metrics}
