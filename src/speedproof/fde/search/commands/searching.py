"""What `speedproof fde search` does: it turns queries into a TREC run, or into a ranking to read."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.core.messages import printable
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError
from speedproof.fde.evaluation.runs import write_run
from speedproof.fde.io.collection import Collection
from speedproof.fde.search.commands import inputs, texts
from speedproof.fde.search.commands.models import model_of_index
from speedproof.fde.search.index import manifest
from speedproof.fde.search.index.api import SearchIndex
from speedproof.files.atomic import refuse_overwriting_inputs

RUN_DEPTH = 100
RANKING_DEPTH = 10
_QUERIES_AT_ONCE = 4096
# A run with one of these names would replace data, or judgements that were named by mistake.
_SUFFIXES_OF_OTHER_FORMATS = (".npz", ".npy", ".h5", ".hdf5", ".safetensors", ".json", ".jsonl", ".csv", ".md")

log = logging.getLogger("speedproof.fde")


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """The arguments and flags of `speedproof fde search`, but for those of its output."""

    folder: Path
    queries: inputs.QueryRequest
    k: int | None = None
    candidates: int | None = None
    subset: Path | None = None


@dataclass(frozen=True)
class _Job:
    """A request that has been checked as far as is possible without reading the queries' tokens."""

    request: SearchRequest
    index: SearchIndex
    k: int
    subset: list[str] | None
    queries: Collection
    query_ids: list[str]
    query_texts: dict[str, str]
    """By id. It is empty if the queries are embeddings."""


class _Answer(NamedTuple):
    query_id: str
    hit_ids: list[str]
    scores: np.ndarray


def search_to_run(request: SearchRequest, run: Path) -> int:
    """Write the hits as a TREC run, and return the number of queries."""
    _check_run_path(request, run)
    with ExitStack() as stack:
        job = _prepare(request, RUN_DEPTH, stack)
        # `write_run` reads its arguments in step, so only one answer at a time is held for the two.
        for_ids, for_scores = itertools.tee(_answer(job, makes_up_for_own_id=True))
        write_run(run, job.query_ids, (answer.hit_ids for answer in for_ids), (answer.scores for answer in for_scores))
    return len(job.query_ids)


def search_to_ranking(request: SearchRequest, text_sources: list[Path]) -> str:
    """Return each query's hits for a person to read, with the start of their texts where those can be found."""
    for source in text_sources:
        if inputs.holds_embeddings(source):
            raise InputError(f"{source}: holds embeddings; --texts takes the text that they were made from.")
    with ExitStack() as stack:
        job = _prepare(request, RANKING_DEPTH, stack)
        answers = list(_answer(job, makes_up_for_own_id=False))
    hit_ids = {hit_id for answer in answers for hit_id in answer.hit_ids}
    previews = texts.find_previews(request.folder, text_sources, hit_ids)
    return "\n\n".join(_format_answer(answer, job.query_texts, previews) for answer in answers)


def _check_run_path(request: SearchRequest, run: Path) -> None:
    if run.suffix.lower() in _SUFFIXES_OF_OTHER_FORMATS:
        raise InputError(f"{run}: a run is text in TREC's format, not {run.suffix}; name it .trec.")
    named_files = [request.queries.source, request.subset, *map(Path, request.queries.choices.values())]
    input_files = [path for path in named_files if path is not None]
    if request.queries.source is not None:
        input_files += [*request.queries.source.glob("*.jsonl*"), *request.queries.source.glob("qrels/*")]
    refuse_overwriting_inputs([run], input_files + texts.known_sources(request.folder))


def _prepare(request: SearchRequest, default_k: int, stack: ExitStack) -> _Job:
    resolve_backend(request.queries.backend)
    k = default_k
    if request.k is not None:
        k = require_int("-k", request.k, 1)
    if request.candidates is not None:
        require_int("--candidates", request.candidates, 1)
    source = request.queries.source
    if source is not None and _is_index(source) and not _is_index(request.folder):
        raise InputError(f"{request.folder}: is not a search index; the index comes first, then the queries.")
    index = SearchIndex.open(request.folder)
    document_ids = set(map(str, index.ids))
    if not document_ids:
        raise InputError(f"{request.folder}: holds no documents; add some with speedproof fde index.")
    subset = _read_subset(request.subset, document_ids)

    query_texts = inputs.read_query_texts(request.queries)
    queries = inputs.open_queries(request.queries, query_texts, model_of_index(index), request.folder, stack)
    inputs.require_dimension_of(queries, index.dimension, request.folder)
    query_ids = queries.ids or [str(position) for position in range(queries.count)]
    return _Job(request, index, k, subset, queries, query_ids, query_texts or {})


def _is_index(path: Path) -> bool:
    return (path / manifest.FILE_NAME).exists()


def _answer(job: _Job, *, makes_up_for_own_id: bool) -> Iterator[_Answer]:
    """Yield each query's hits, searching for a bounded number of queries at a time."""
    # BEIR's evaluation drops a hit that has the query's own id. Such a query gets one more, so that k are left.
    depth = job.k
    if makes_up_for_own_id and not set(job.query_ids).isdisjoint(map(str, job.index.ids)):
        depth += 1
    request = job.request
    tokens = inputs.read_tokens(job.queries)
    for start in range(0, len(job.query_ids), _QUERIES_AT_ONCE):
        query_ids = job.query_ids[start : start + _QUERIES_AT_ONCE]
        group = list(itertools.islice(tokens, len(query_ids)))
        hits = job.index.search(
            group, depth, job.subset, candidates=request.candidates, backend=request.queries.backend
        )
        for query_id, ids, scores in zip(query_ids, hits.ids, hits.scores, strict=True):
            hit_ids = list(map(str, ids))
            if query_id not in hit_ids[: job.k]:
                hit_ids = hit_ids[: job.k]
            yield _Answer(query_id, hit_ids, scores[: len(hit_ids)])


def _read_subset(path: Path | None, document_ids: set[str]) -> list[str] | None:
    """Return those of a file's ids that the index has, with a note on the others."""
    if path is None:
        return None
    ids = inputs.read_id_file(path)
    missing = [document_id for document_id in ids if document_id not in document_ids]
    if len(missing) == len(ids):
        raise InputError(
            f"{path}: none of its ids, such as {ids[0]!r:.100}, is in the index, whose ids are like "
            f"{min(document_ids)!r:.100}."
        )
    if missing:
        log.warning("%s: the index lacks %d of its %d ids, such as %.100r", path, len(missing), len(ids), missing[0])
    return [document_id for document_id in ids if document_id in document_ids]


def _format_answer(answer: _Answer, query_texts: dict[str, str], previews: dict[str, str]) -> str:
    heading = f"Query {printable(answer.query_id)}"
    if query_text := query_texts.get(answer.query_id):
        heading += f": {texts.preview(query_text)}"
    lines = [heading]
    id_width = max(map(len, answer.hit_ids), default=0)
    for rank, (hit_id, score) in enumerate(zip(answer.hit_ids, answer.scores, strict=True), 1):
        lines.append(f"{rank:>3}. {score:7.3f}  {printable(hit_id):<{id_width}}  {previews.get(hit_id, '')}".rstrip())
    return "\n".join(lines)
