"""What `speedproof fde index --tune` does before the index is made."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from speedproof.core.records import Json
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.fde.io.collection import Collection
from speedproof.fde.search.commands import inputs
from speedproof.fde.search.commands.documents import DocumentRequest
from speedproof.fde.search.commands.models import Model
from speedproof.fde.search.tuning.api import tune
from speedproof.fde.search.tuning.choice import Goal


@dataclass(frozen=True, kw_only=True)
class TuneRequest:
    """The flags that ask for the settings to be chosen."""

    queries: Path
    split: str | None
    goal: Goal
    plot: Path | None


def open_sample_queries(
    request: TuneRequest, documents: DocumentRequest, model: Model | None, stack: ExitStack
) -> Collection:
    """Return the queries to tune on. Text is embedded with the documents' model."""
    queries = inputs.QueryRequest(source=request.queries, split=request.split, backend=documents.backend)
    texts = inputs.read_query_texts(queries)
    return inputs.open_queries(queries, texts, model, documents.source, stack)


def choose_settings(
    request: TuneRequest,
    documents: Collection,
    queries: Collection,
    first_stage: str,
    backend: str,
    show: Callable[[str], None],
) -> dict[str, Json]:
    """Show the trials, and return the settings that meet the goal. If none do, raise `InputError`."""
    inputs.require_dimension_of(queries, documents.dimension, documents.path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SpeedproofWarning)  # A goal that is missed is an error here.
            tuning = tune(
                inputs.read_tokens(documents),
                inputs.read_tokens(queries),
                recall=request.goal.recall,
                max_bytes=request.goal.max_bytes,
                k=request.goal.k,
                first_stage=first_stage,
                ids=documents.ids,
                backend=backend,
            )
    except InputError as error:
        if "queries" in error.arguments:
            raise InputError(f"{queries.path}: {error}") from None
        raise

    show(f"{tuning}\n")
    if request.plot is not None:
        tuning.plot(request.plot)
    if tuning.is_met:
        return tuning.settings
    closest = f"--bits {tuning.settings['bits']:g}"
    if tuning.settings["candidates"] is not None:
        closest += f" --candidates {tuning.settings['candidates']}"
    raise InputError(f"no index was made, since {tuning.shortfall} The closest settings are {closest}.")
