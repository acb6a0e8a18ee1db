"""`evaluate`: check a run and its judgements, measure each query, and say what was left out."""

import math
import numbers
import os
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from speedproof.errors import InputError, SpeedproofWarning
from speedproof.fde.evaluation.ids import require_id
from speedproof.fde.evaluation.judgements import find_qrels, read_qrels
from speedproof.fde.evaluation.metrics import DEFAULT_METRICS, Metric, measure_query, parse_metric, rank_hits
from speedproof.fde.evaluation.runs import read_run, starts_like_a_run

PairValues = Mapping[str, Mapping[str, float]]
"""A number for each pair of a query and a document, as `values[query_id][document_id]`: a score, or a gain."""

_IDS_IN_A_MESSAGE = 3


@dataclass(frozen=True)
class Evaluation:
    """The metrics of a run. `evaluation["nDCG@10"]` gives a mean, by any spelling of the metric's name.

    Attributes
    ----------
    means
        Each metric's mean over the queries in `per_query`, under a name such as "ndcg@10".
    per_query
        The metrics of each query that was measured, as `per_query[query_id][name]`.
    missing_queries
        The queries that have judgements, but aren't in the run.
    unjudged_queries
        The queries of the run that have no judgements.
    identical_hits
        How many hits were left out because they have their query's id.

    Examples
    --------
    >>> from speedproof import fde
    >>> evaluation = fde.evaluate({"q1": {"a": 2.0, "b": 1.0}}, {"q1": {"b": 1}}, metrics=["MRR"])
    >>> evaluation["MRR"], evaluation.means, evaluation.per_query
    (0.5, {'mrr': 0.5}, {'q1': {'mrr': 0.5}})
    """

    means: dict[str, float]
    per_query: dict[str, dict[str, float]] = field(repr=False)
    missing_queries: list[str] = field(repr=False)
    unjudged_queries: list[str] = field(repr=False)
    identical_hits: int

    def __getitem__(self, metric: str) -> float:
        """Return the mean of one of the metrics that were asked for."""
        name = parse_metric(metric).name
        if name not in self.means:
            raise KeyError(f"{name} was not measured, only {', '.join(self.means)}; add it to evaluate's metrics.")
        return self.means[name]


def evaluate(
    run: PairValues | str | os.PathLike[str],
    qrels: PairValues | str | os.PathLike[str],
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    *,
    split: str | None = None,
    ignore_identical_ids: bool = True,
    missing_as_zero: bool = False,
) -> Evaluation:
    """Measure ranked hits against relevance judgements, as trec_eval does.

    The means are taken over the queries that are in both the run and the judgements. A query that is in only one of
    them gets a `SpeedproofWarning`, and is listed in the result.

    Parameters
    ----------
    run
        A TREC run's file, or the score of each hit as `run[query_id][document_id]`. Higher is better. Scores are
        compared as float32, and in a tie the id that sorts last comes first. Ids are text or integers.
    qrels
        A file in BEIR's or TREC's format, a BEIR folder, or the gains as `qrels[query_id][document_id]`. A document is
        relevant if its gain is above 0.
    metrics
        Any of "ndcg", "recall", "precision", "map" and "mrr". With a depth, as in "ndcg@10", only the first hits count.
    split
        Which judgements of a BEIR folder to use. The default is "test".
    ignore_identical_ids
        Leave out a hit that has its query's id, as BEIR does, since some corpora contain their queries. Turn this off
        if queries and documents are numbered separately.
    missing_as_zero
        Count a judged query that isn't in the run as 0 in every metric, as `trec_eval -c` does.

    Returns
    -------
    Evaluation
        The means, each query's values, and what was left out.

    Raises
    ------
    InputError
        If a metric is unknown, a file or a mapping is malformed, or no query is in both the run and the judgements.

    Examples
    --------
    The one relevant document is the second hit:

    >>> from speedproof import fde
    >>> run = {"q1": {"a": 12.5, "b": 11.0, "c": 7.25}}
    >>> evaluation = fde.evaluate(run, {"q1": {"b": 1}}, metrics=["ndcg@10", "recall@1", "mrr"])
    >>> round(evaluation["ndcg@10"], 3), evaluation["recall@1"], evaluation["mrr"]
    (0.631, 0.0, 0.5)
    """
    checked_metrics = _require_metrics(metrics)
    try:
        judged = _open_qrels(qrels, split)
    except InputError:
        if isinstance(qrels, str | os.PathLike) and starts_like_a_run(Path(qrels)):
            raise InputError(f"{qrels}: holds a run; the run comes first, then the judgements.") from None
        raise
    scores = _open_run(run)
    _require_shared_query(scores, judged, _describe(run, "run"), _describe(qrels, "qrels"))
    if not _are_integers(judged) and _are_integers(scores):
        warnings.warn(
            "the run's scores are all integers and the judgements are not, so they may be swapped; the run comes first",
            SpeedproofWarning,
            stacklevel=2,
        )

    per_query = {}
    queries_that_lost_a_hit = []
    for query, gains in judged.items():
        if query not in scores and not missing_as_zero:
            continue
        hits = scores.get(query, {})
        if ignore_identical_ids and query in hits:
            del hits[query]
            queries_that_lost_a_hit.append(query)
        per_query[query] = measure_query(rank_hits(hits), gains, checked_metrics)

    evaluation = Evaluation(
        means={metric.name: fmean(values[metric.name] for values in per_query.values()) for metric in checked_metrics},
        per_query=per_query,
        missing_queries=[query for query in judged if query not in scores],
        unjudged_queries=[query for query in scores if query not in judged],
        identical_hits=len(queries_that_lost_a_hit),
    )
    _warn_of_unmatched_queries(evaluation, missing_as_zero)
    _warn_of_queries(
        [query for query in queries_that_lost_a_hit if judged[query].get(query, 0) > 0],
        "queries lost a relevant hit because it has the query's id",
        "if queries and documents are numbered separately, give ignore_identical_ids=False or --keep-identical-ids",
    )
    _warn_of_queries(
        [query for query in per_query if _has_lookalike(scores.get(query, {}), judged[query])],
        "queries have a hit whose id differs from a judged one only in its Unicode form",
        "those don't match, so apply unicodedata.normalize('NFC', id) to both sides",
    )
    return evaluation


def _require_metrics(names: str | Iterable[str]) -> list[Metric]:
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if not isinstance(names, Iterable):
        raise InputError(f"metrics is {names!r:.60}; give a list of names, such as ['ndcg@10', 'map'].")
    metrics = [parse_metric(name) for name in names]
    if not metrics:
        raise InputError("no metric is named; give at least one, such as ndcg@10.")
    return metrics


def _open_run(run: object) -> dict[str, dict[str, float]]:
    if isinstance(run, str | os.PathLike):
        return read_run(run)
    return _require_pair_values(run, "run")


def _open_qrels(qrels: object, split: str | None) -> dict[str, dict[str, float]]:
    if isinstance(qrels, str | os.PathLike):
        return read_qrels(find_qrels(Path(qrels), split))
    if split is not None:
        raise InputError("split has no effect unless qrels is a BEIR folder; drop it.")
    return {query: gains for query, gains in _require_pair_values(qrels, "qrels").items() if gains}


def _require_pair_values(given: object, name: str) -> dict[str, dict[str, float]]:
    """Return a copy of a caller's mapping, with text for ids and floats for values."""
    if not isinstance(given, Mapping):
        raise InputError(f"{name} is a {type(given).__name__}; give a path, or {{query_id: {{document_id: number}}}}.")
    checked = {}
    for query, values in given.items():
        where = f"{name}[{query!r}]"
        if not isinstance(values, Mapping):
            raise InputError(f"{where} is a {type(values).__name__}; give {{document_id: number}}.")
        for document, value in values.items():
            if not isinstance(value, float | numbers.Real) or not math.isfinite(value):
                raise InputError(f"{where}[{document!r}] is {value!r:.60}; give a finite number.")
        checked_values = {require_id(document, where): float(value) for document, value in values.items()}
        query_id = require_id(query, name)
        if query_id in checked or len(checked_values) < len(values):
            raise InputError(f"{where}: an id is there both as an integer and as text; keep one.")
        checked[query_id] = checked_values
    return checked


def _are_integers(pair_values: PairValues) -> bool:
    return all(value.is_integer() for values in pair_values.values() for value in values.values())


def _describe(source: object, name: str) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    return name


def _require_shared_query(scores: PairValues, judged: PairValues, run_name: str, qrels_name: str) -> None:
    if not scores:
        raise InputError(f"{run_name}: holds no hits.")
    if not judged:
        raise InputError(f"{qrels_name}: holds no judgements.")
    if scores.keys().isdisjoint(judged):
        raise InputError(
            f"{run_name}: none of its queries ({_some_of(list(scores))}) is among those of {qrels_name} "
            f"({_some_of(list(judged))}); check the ids and the split."
        )


def _warn_of_unmatched_queries(evaluation: Evaluation, missing_as_zero: bool) -> None:
    effect = "they are left out of the means"
    if missing_as_zero:
        effect = "they count as 0"
    _warn_of_queries(evaluation.missing_queries, "judged queries are missing from the run", effect)
    _warn_of_queries(
        evaluation.unjudged_queries, "queries of the run have no judgements", "they are left out of the means"
    )


def _has_lookalike(hits: Mapping[str, float], gains: Mapping[str, float]) -> bool:
    """Return whether a hit misses its judgement only by how an accent is encoded, as file names from macOS may."""
    missed = {unicodedata.normalize("NFC", name) for name in gains if not name.isascii() and name not in hits}
    return bool(missed) and any(unicodedata.normalize("NFC", name) in missed for name in hits if name not in gains)


def _warn_of_queries(queries: Sequence[str], problem: str, advice: str) -> None:
    if queries:
        message = f"{len(queries):,} of the {problem} ({_some_of(queries)}); {advice}"
        warnings.warn(message, SpeedproofWarning, stacklevel=3)


def _some_of(ids: Sequence[str]) -> str:
    text = ", ".join(f"{item_id!r:.60}" for item_id in ids[:_IDS_IN_A_MESSAGE])
    if len(ids) > _IDS_IN_A_MESSAGE:
        return text + ", ..."
    return text
