"""What `speedproof fde embed` does: it embeds texts into a file once, and resumes if it was stopped.

The input is read three times. The first pass checks it, and needs no model. The second counts its tokens, so that the
note on cut texts and a lack of disk space come before hours of work. The third embeds it.
"""

import array
import errno
import hashlib
import itertools
import json
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from speedproof.core.arguments import require_choice
from speedproof.core.progress import progress
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import DiskFullError, InputError
from speedproof.fde.io.collection import MAX_ITEMS
from speedproof.fde.io.names import classify
from speedproof.fde.text import sources
from speedproof.fde.text.model.hardware import PRECISIONS
from speedproof.fde.text.model.tokenizer import Cuts
from speedproof.fde.text.pipeline import Pipeline
from speedproof.fde.text.settings import DEFAULT_MODEL, EmbedderSettings
from speedproof.fde.text.stored import VECTOR_TYPE, Record, read_record, write_embeddings
from speedproof.files.atomic import refuse_overwriting_inputs
from speedproof.files.resume import SavedWork, resumable_job

# An output with one of these names would mislead whoever opens it, or be a text that was named by mistake.
_SUFFIXES_OF_OTHER_FORMATS = (
    *(".npy", ".h5", ".hdf5", ".safetensors", ".pt", ".parquet", ".fde"),
    *(".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".md", ".gz"),
)

log = logging.getLogger("speedproof.fde")


@dataclass(frozen=True, kw_only=True)
class EmbedRequest:
    """The arguments and flags of `speedproof fde embed`. A length of None is the model's own."""

    source: Path
    target: Path
    are_queries: bool = False
    split: str | None = None
    """Keep only the queries that this split of a BEIR folder judges. It implies `are_queries`."""
    model: str = DEFAULT_MODEL
    document_length: int | None = None
    query_length: int | None = None
    precision: str = "auto"
    backend: str = "auto"

    @property
    def side(self) -> Literal["documents", "queries"]:
        """What the texts are embedded as."""
        if self.are_queries or self.split is not None:
            return "queries"
        return "documents"


@dataclass(frozen=True)
class Outcome:
    """What the target holds."""

    side: str
    count: int
    token_count: int
    dimension: int
    settings: EmbedderSettings
    precisions: tuple[str, ...]
    was_up_to_date: bool
    """Whether it held that already, so that nothing was done."""


class _Reader:
    """Reads the texts, and hashes them with their ids on the way."""

    def __init__(self, request: EmbedRequest) -> None:
        self._request = request
        self.checksum = hashlib.sha256()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for item in sources.read_texts(self._request.source, self._request.side, self._request.split):
            self.checksum.update(json.dumps(item).encode())
            yield item


@dataclass(frozen=True)
class _Job:
    """A request whose input has been checked."""

    request: EmbedRequest
    pipeline: Pipeline
    ids: list[str]
    texts_checksum: str
    model_checksum: str

    def texts(self) -> Iterator[str]:
        """Read the texts again, and refuse them at the end if they are no longer the same."""
        reader = _Reader(self.request)
        for _, text in reader:
            yield text
        if reader.checksum.hexdigest() != self.texts_checksum:
            raise InputError(f"{self.request.source}: changed while it was read; run again.")


def embed_file(request: EmbedRequest) -> Outcome:
    """Write the token vectors of each text in the source to the target, unless the target has them already."""
    resolve_backend(request.backend)
    precision = require_choice("precision", request.precision, PRECISIONS)
    if request.target.suffix.lower() in _SUFFIXES_OF_OTHER_FORMATS:
        raise InputError(f"{request.target}: the output is a NumPy archive, not {request.target.suffix}; name it .npz.")
    refuse_overwriting_inputs([request.target], sources.source_files(request.source, request.side))

    ids, texts_checksum = _check_source(request)
    pipeline = Pipeline(request.model, request.document_length, request.query_length, precision, request.backend)
    job = _Job(request, pipeline, ids, texts_checksum, pipeline.spec.files.checksum())
    if record := _up_to_date_record(job, precision):
        return _outcome(record, was_up_to_date=True)

    # The checksums stand for the input files, so that a file that was only copied or touched costs no work.
    key = {
        "side": request.side,
        "settings": pipeline.settings.to_json(),
        "precision": precision,
        "texts": job.texts_checksum,
        "model": job.model_checksum,
    }
    with resumable_job([request.target], [], key, request.side) as saved:
        return _outcome(_embed_remaining(job, saved), was_up_to_date=False)


def _check_source(request: EmbedRequest) -> tuple[list[str], str]:
    """Return the ids of the texts, and the checksum of both."""
    reader = _Reader(request)
    ids = []
    empty_ids = []
    with progress(f"Checking {request.side}", None) as advance:
        for item_id, text in reader:
            ids.append(item_id)
            if not text:
                empty_ids.append(item_id)
            if len(ids) > MAX_ITEMS:
                raise InputError(f"{request.source}: has too many {request.side}; the limit is {MAX_ITEMS:,}.")
            advance(1)
    if not ids and request.split is not None:
        raise InputError(f"{request.source}: holds no queries that the split {request.split!r} judges.")
    if not ids:
        raise InputError(f"{request.source}: holds no {request.side}.")

    sources.note_what_is_left_out(request.source, request.side, request.split, ids)
    if empty_ids:
        count = f"{len(empty_ids):,} of the {request.side}"
        log.warning("%s: has no text for %s, such as %r; they are kept", request.source, count, empty_ids[0])
    if request.side == "documents" and request.source.is_file() and classify(request.source.name).side == "queries":
        log.warning("%s: is named like queries, but is embedded as documents; give --queries if so", request.source)
    return ids, reader.checksum.hexdigest()


def _up_to_date_record(job: _Job, precision: str) -> Record | None:
    """Return the target's record if the job would only repeat it. A target that is to be replaced gets a note."""
    target = job.request.target
    if not target.is_file():
        return None
    try:
        record = read_record(target)
    except InputError:
        record = None

    if record is None:
        cause = "it is damaged, or another program or a later release wrote it"
    elif (record.side, record.texts_checksum) != (job.request.side, job.texts_checksum):
        cause = "it holds other texts"
    elif (record.settings, record.model_checksum) != (job.pipeline.settings, job.model_checksum):
        cause = "it was made with another model or length"
    elif precision != "auto" and record.precisions != (precision,):
        cause = f"it was made in {' and '.join(record.precisions)}"
    else:
        return record
    log.warning("%s: will be replaced, since %s", target, cause)
    return None


def _embed_remaining(job: _Job, saved: SavedWork) -> Record:
    """Embed the texts that earlier runs have not finished, and write the target."""
    pipeline, side = job.pipeline, job.request.side
    lengths = _count_tokens(job)
    token_count = int(lengths.sum())
    _check_room(job.request.target, token_count * pipeline.spec.dimension * VECTOR_TYPE.itemsize, saved.size)

    # Work is saved at the ends of windows, so a job that resumes forms the same batches and gets the same bits.
    remaining = pipeline.tokenize(itertools.islice(job.texts(), saved.done, None), side)
    with progress(f"Embedding {side}", len(job.ids) - saved.done) as advance:
        for window in pipeline.embed_windows(remaining, side):
            precisions = sorted({*saved.state.get("precisions", ()), pipeline.network(side).precision})
            vectors = np.concatenate(window, dtype=VECTOR_TYPE)
            saved.add(len(window), vectors.tobytes(), precisions=precisions)
            advance(len(window))

    record = Record(
        side=side,
        count=len(job.ids),
        token_count=token_count,
        dimension=pipeline.spec.dimension,
        settings=pipeline.settings,
        precisions=tuple(saved.state["precisions"]),
        texts_checksum=job.texts_checksum,
        model_checksum=job.model_checksum,
    )
    write_embeddings(job.request.target, record, saved.data, lengths, job.ids)
    return record


def _count_tokens(job: _Job) -> np.ndarray:
    """Return the number of vectors that each text will have, and log a note if any text is cut."""
    side = job.request.side
    lengths = array.array("q")
    cuts = Cuts()
    with progress("Counting tokens", len(job.ids)) as advance:
        for tokens in job.pipeline.tokenize(job.texts(), side):
            lengths.append(int(tokens.is_kept.sum()))
            cuts.add(tokens)
            advance(1)
    if cuts.cut_texts:
        log.warning("%s: %s", job.request.source, job.pipeline.describe_cuts(cuts, side, "--length"))
    return np.array(lengths)


def _check_room(target: Path, vector_bytes: int, saved_bytes: int) -> None:
    # At the end the vectors are on the disk twice: as saved work, and in the target.
    needed_bytes = 2 * vector_bytes - saved_bytes
    free_bytes = shutil.disk_usage(target.resolve().parent).free
    if needed_bytes > free_bytes:
        sizes = f"writing it needs {needed_bytes / 1e9:,.1f} GB, but its disk has {free_bytes / 1e9:,.1f} GB free"
        raise DiskFullError(errno.ENOSPC, f"{target}: {sizes}.")


def _outcome(record: Record, *, was_up_to_date: bool) -> Outcome:
    return Outcome(
        record.side,
        record.count,
        record.token_count,
        record.dimension,
        record.settings,
        record.precisions,
        was_up_to_date,
    )
