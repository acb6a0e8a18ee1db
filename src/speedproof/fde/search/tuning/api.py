"""The public function `tune`, and the order in which it tries settings."""

import json
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int
from speedproof.core.messages import format_size
from speedproof.core.records import Json
from speedproof.device.arrays import on_stream_of
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.fde.checks import Documents, first_array
from speedproof.fde.search.index import checks
from speedproof.fde.search.index.checks import Id
from speedproof.fde.search.index.settings import DEFAULT_BITS, MAX_BITS, MIN_BITS, Settings, require_settings
from speedproof.fde.search.tuning.choice import Goal, choose, require_goal
from speedproof.fde.search.tuning.result import Tuning
from speedproof.fde.search.tuning.sample import Sample, draw_sample
from speedproof.fde.search.tuning.trials import TrialRunner
from speedproof.fde.search.tuning.types import Trial

MAX_QUERIES = 1000
_FIRST_BITS = (MIN_BITS, 1.5, 2.5, 4, MAX_BITS)
_FINEST_STEP_BITS = 0.25
_WORD_BITS = 32


def tune(
    docs: Documents,
    queries: Documents,
    *,
    recall: float | None = None,
    max_bytes: float | None = None,
    k: int = 10,
    first_stage: str = "centroids",
    ids: Iterable[Id] | None = None,
    offsets: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    query_offsets: ArrayLike | None = None,
    query_lengths: ArrayLike | None = None,
    seed: int = 0,
    backend: str = "auto",
) -> Tuning:
    """Choose the `bits` and `candidates` of a `SearchIndex` for a wanted recall, a largest size, or both.

    This builds about nine trial indexes, one at a time, in the system's temporary folder, and compares their hits with
    exact MaxSim's. For a recall, it chooses the cheapest settings that reach it with 95% confidence; twice the
    candidates count as much as a 19% larger index. For a size alone, it chooses the best recall that fits. Timings
    are shown but never used, so the same input gives the same choice.

    Up to 65,536 documents with 2²⁸ values, which are two million tokens of 128 dimensions, are tried whole. Of a larger
    collection, a random sample of that size is tried. The sizes are then predictions, and the recall is the sample's.

    Parameters
    ----------
    docs
        The documents, in any form that `SearchIndex.add` takes. They are read once.
    queries
        Typical queries, in any such form. A hundred measure a recall to about 0.01. At least two are needed, and at
        most 1,000 are used.
    recall
        The fraction of exact MaxSim's top `k` that searches are to return on average. If neither this nor `max_bytes`
        is given, it is 0.9.
    max_bytes
        The largest size of the index. If both goals can't be met, this one is kept.
    k
        How many hits searches will ask for.
    first_stage
        "centroids" or "fde", as for `SearchIndex.create`.
    ids
        The ids that the documents will have. They count only toward the size.
    offsets, lengths
        Where the documents end, if `docs` is one flat or one padded array.
    query_offsets, query_lengths
        The same for `queries`.
    seed
        The seed of the samples, if there are too many documents or queries.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".

    Returns
    -------
    Tuning
        Its `settings` are for `SearchIndex.create`. If the goal can't be met, there is a warning, `is_met` is false,
        and the settings are those that come closest.

    Raises
    ------
    InputError
        If a document, a query or an argument is bad.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import fde
    >>> rng = np.random.default_rng(0)
    >>> docs = rng.normal(size=(1100, 30, 16))
    >>> tuning = fde.tune(docs, queries=docs[:20, :4], recall=0.5)
    >>> tuning.is_met, sorted(tuning.settings)
    (True, ['bits', 'candidates', 'first_stage'])
    >>> index = fde.SearchIndex.create("tuned", **tuning.settings)
    """
    goal = require_goal(recall, max_bytes, k)
    settings = require_settings(DEFAULT_BITS, None, first_stage, None)
    resolve_backend(backend)
    rng = np.random.default_rng(require_int("seed", seed, 0))
    all_queries = checks.read_queries(queries, query_offsets, query_lengths, None)
    tried_queries = _choose_queries(all_queries, rng)

    dimension = tried_queries[0].shape[1]
    with on_stream_of(first_array(docs)):
        source = checks.open_items(docs, offsets, lengths, "document")
        sample = draw_sample(checks.read_items(source.batches, None, "document"), rng)
    _check_sample(sample, dimension)
    runner = TrialRunner(sample, tried_queries, goal.k, _count_id_bytes(ids, sample.total_documents), backend)

    from speedproof.fde.search.index.changes import MIN_TOKENS_TO_COMPRESS  # Numba takes half a second to import.

    notes = []
    chosen_settings: dict[str, Json]
    if sample.total_tokens < MIN_TOKENS_TO_COMPRESS:
        trials = [replace(runner.run(settings)[0], recall_lower_bound=1.0)]
        chosen = trials[0]
        chosen_settings = {"bits": DEFAULT_BITS, "candidates": None}
        notes.append(
            f"An index of under {MIN_TOKENS_TO_COMPRESS:,} tokens is searched exactly, so it gets the defaults."
        )
    else:
        trials = _try_bits(runner, settings, _distinct_bits(dimension), goal)
        chosen = choose(trials, goal)
        # A larger collection has more near misses. The index's own default grows with the square root of its size too.
        candidates = round(chosen.candidates * math.sqrt(sample.total_documents / len(sample.documents)))
        chosen_settings = {"bits": chosen.bits, "candidates": candidates}
    if not sample.is_whole:
        notes.append(
            "The documents are too many to try whole. The sizes are predicted for all of them, and the chosen "
            "candidates are scaled up.\nRecall and time are the sample's; with all documents, recall may be lower."
        )
    if len(tried_queries) < len(all_queries):
        notes.append(f"A random {len(tried_queries):,} of the {len(all_queries):,} queries were used.")

    shortfall = _explain_shortfall(trials, chosen, goal)
    if shortfall is not None:
        warnings.warn(f"the goal is not met: {shortfall}", SpeedproofWarning, stacklevel=2)
    return Tuning(
        settings={**chosen_settings, "first_stage": settings.first_stage},
        shortfall=shortfall,
        chosen=chosen,
        trials=tuple(trials),
        goal=goal,
        document_count=sample.total_documents,
        tried_document_count=len(sample.documents),
        tried_query_count=len(tried_queries),
        notes=tuple(notes),
    )


def _choose_queries(queries: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    if len(queries) < 2:
        raise InputError("tuning needs at least two queries; give about a hundred.", arguments=("queries",))
    for position, query in enumerate(queries):
        if len(query) == 0:  # All documents would tie, which would count as perfect recall.
            raise InputError(f"query {position} has no tokens; leave it out.", arguments=("queries",))
    if len(queries) <= MAX_QUERIES:
        return queries
    return [queries[position] for position in rng.choice(len(queries), MAX_QUERIES, replace=False)]


def _check_sample(sample: Sample, query_dimension: int) -> None:
    if sample.token_count == 0:
        raise InputError("docs has no tokens to tune on.", arguments=("docs",))
    dimension = next(tokens.shape[1] for tokens in sample.documents if len(tokens))
    if dimension != query_dimension:
        raise InputError(f"the documents' tokens have {dimension} dimensions, but the queries' have {query_dimension}.")


def _count_id_bytes(ids: Iterable[Id] | None, document_count: int) -> int:
    """Return the size of an index's file of ids, which has one JSON value on each line."""
    if ids is None:
        ids = range(document_count)
    return sum(len(json.dumps(document_id)) + 1 for document_id in checks.read_ids("ids", ids))


def _distinct_bits(dimension: int) -> list[float]:
    """Return the values of `bits` that are worth telling apart. A token is stored in whole words."""
    step = max(_FINEST_STEP_BITS, _WORD_BITS / dimension)
    multiples = range(math.ceil(MIN_BITS / step), math.floor(MAX_BITS / step) + 1)
    return [round(multiple * step, 2) for multiple in multiples] or [DEFAULT_BITS]


def _try_bits(runner: TrialRunner, settings: Settings, all_bits: list[float], goal: Goal) -> list[Trial]:
    """Try a few widely spaced bits, and then keep halving the gaps on both sides of the best so far."""
    tried: set[int] = set()  # Positions in `all_bits`.
    trials = []
    pending = {int(np.abs(np.array(all_bits) - bits).argmin()) for bits in _FIRST_BITS}
    while pending:
        for position in sorted(pending):
            trials += runner.run(replace(settings, bits=all_bits[position]))
        tried |= pending
        trials.sort(key=lambda trial: (trial.bits, trial.candidates))

        best = all_bits.index(choose(trials, goal).bits)
        below = max((position for position in tried if position < best), default=best)
        above = min((position for position in tried if position > best), default=best)
        pending = {(below + best) // 2, (best + above) // 2} - tried
    return trials


def _explain_shortfall(trials: list[Trial], chosen: Trial, goal: Goal) -> str | None:
    if goal.is_met_by(chosen):
        return None
    if not goal.is_small_enough(chosen):
        return f"the smallest index takes {chosen.size_bytes:,} bytes, more than the {goal.max_bytes:,} allowed."

    best = max(filter(goal.is_small_enough, trials), key=lambda trial: trial.recall)
    best_recall = f"the best recall is {best.recall:.3f}"
    if goal.max_bytes is not None:
        best_recall = f"within {format_size(goal.max_bytes)}, {best_recall}"
    if goal.recall is not None and best.recall >= goal.recall:
        return f"{best_recall}, but the queries are too few to be sure of {goal.recall:g}; give more of them."
    return f"{best_recall}, below the wanted {goal.recall:g}."
