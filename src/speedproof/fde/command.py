"""What `speedproof fde encode` does: it encodes one file into another, and resumes if it was stopped."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from speedproof.core.records import Json
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError
from speedproof.fde.config import (
    EncodingType,
    FixedDimensionalEncodingConfig,
    config_to_json,
    require_config,
    require_member,
)
from speedproof.fde.dispatch import Dispatcher
from speedproof.fde.io.collection import Collection
from speedproof.fde.io.embeddings.reader import read_embeddings
from speedproof.fde.io.index import IndexMetadata, description_path, open_index
from speedproof.fde.io.options import Options, complete_config, require_options
from speedproof.fde.io.sinks import ResumableSink
from speedproof.fde.text import beir
from speedproof.fde.text.collection import embed_texts
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.fde.types import Budget, Problem
from speedproof.files.atomic import refuse_overwriting_inputs
from speedproof.files.containers import linked_files
from speedproof.files.resume import SavedWork, resumable_job

# An output with one of these names would mislead whoever opens it.
_SUFFIXES_OF_OTHER_FORMATS = (".npz", ".h5", ".hdf5", ".safetensors", ".pt", ".json", ".jsonl", ".csv", ".parquet")
_MODEL_FILES = ("model.safetensors", "config.json", "tokenizer.json", "vocab.txt", "config_*.json", "*_Dense/*")
_ENCODING_TYPES = {"documents": "average", "queries": "sum"}
# The key, in a job's saved state, of the options that were computed from the data.
_COMPUTED_OPTIONS = "found"


@dataclass(frozen=True, kw_only=True)
class EncodeRequest:
    """The arguments and flags of `speedproof fde encode`."""

    source: Path
    target: Path
    options: Options
    """The fields of the config that flags have set."""
    are_queries: bool
    index: Path | None
    """Stored encodings, whose config the queries must share."""
    choices: Mapping[str, str]
    """For some roles, the array or the file that a flag has named."""
    model: str | None
    length: int | None = None
    memory_bytes: int
    backend: str


@dataclass(frozen=True)
class Outcome:
    """What was encoded, and on which back ends, those of earlier runs included."""

    side: str
    count: int
    width: int
    backends: list[str]


def encode_file(request: EncodeRequest) -> Outcome:
    """Write the row of each item in the source to the target, and the description of the rows beside it."""
    # All that can be checked without the data comes first, since embedding text may take hours.
    backend = resolve_backend(request.backend)
    side = _choose_side(request)
    options = _choose_options(request, side)
    _check_target(request)

    with ExitStack() as stack:
        collection, inputs = _open_collection(request, side, options.get("dimension"), stack)
        # Saved work is only resumed under the same key. The memory limit is left out of it: that changes no row, and
        # a job that was killed for its memory can go on with a lower one.
        key = {**options, "choices": sorted(request.choices.items()), "model": request.model, "backend": backend}
        if request.length is not None:
            key["length"] = request.length
        outputs = [description_path(request.target), request.target]
        saved = stack.enter_context(resumable_job(outputs, inputs, key, side, streams=True))
        return _encode_remaining(request, options, collection, saved)


def _choose_side(request: EncodeRequest) -> str:
    """Return "queries" or "documents", from the three flags that can say so."""
    are_queries = request.are_queries or request.index is not None
    if "encoding_type" in request.options:
        encoding_type = require_member("encoding_type", EncodingType, request.options["encoding_type"])
        if encoding_type is EncodingType.DEFAULT_SUM:
            return "queries"
        if are_queries:
            raise InputError("queries are summed, not averaged; drop --encoding-type.")
    if are_queries:
        return "queries"
    return "documents"


def _choose_options(request: EncodeRequest, side: str) -> Options:
    options = request.options
    if request.index:
        options = _options_from_index(request.index, options)
    elif side == "queries" and options.get("center") is True:
        raise InputError("queries are centred on their index's mean, not their own; give --index instead of --center.")
    options = {**options, "encoding_type": _ENCODING_TYPES[side]}
    require_config(require_options(options), is_query=side == "queries")
    return options


def _options_from_index(index: Path, flags: Options) -> Options:
    """Return the options for queries against `index`. A flag may repeat the index's config, but not contradict it."""
    stored = config_to_json(open_index(index).config)
    if isinstance(flags.get("center"), bool) and not stored["center"]:
        raise InputError(f"{index}: was made without centring, and queries must use its config; drop --center.")
    flags = {name: value for name, value in flags.items() if name not in ("center", "encoding_type")}
    # Going through a config makes spellings such as "ams" and "ams_sketch" equal.
    requested = config_to_json(FixedDimensionalEncodingConfig(**{**stored, **flags}))
    for name in flags:
        if requested[name] != stored[name]:
            raise InputError(
                f"{index}: was made with {name}={stored[name]}, and queries must use the same; drop that flag."
            )

    # Queries are never filled, and `require_options` refuses a field that has no effect.
    options = {**stored, "fill_empty_partitions": False, "fill_rule": "compatible"}
    if stored["projection_type"] == "identity":
        options["projection_dimension"] = None
    return options


def _named_files(request: EncodeRequest) -> list[Path]:
    """Return the source and the choices as paths. A choice that names an array is no file, and is ignored later."""
    return [request.source, *map(Path, request.choices.values())]


def _check_target(request: EncodeRequest) -> None:
    target = request.target
    if target.suffix.lower() in _SUFFIXES_OF_OTHER_FORMATS:
        raise InputError(
            f"{target}: the output is raw float32 rows, not {target.suffix}; name it .fde, or .npy for NumPy."
        )
    inputs = _named_files(request)
    if index := request.index:
        # Either of an index's two files may name it.
        if index.suffix == ".json":
            inputs += [index, index.with_suffix("")]
        else:
            inputs += [index, description_path(index)]
    refuse_overwriting_inputs([target, description_path(target)], inputs)


def _open_collection(
    request: EncodeRequest, side: str, dimension: int | None, stack: ExitStack
) -> tuple[Collection, list[Path]]:
    """Return the items to encode, and the files whose change makes saved work stale."""
    if not beir.is_text(request.source):
        if request.model:
            raise InputError(f"--model has no effect on {request.source}: only .jsonl text is embedded.")
        if request.length is not None:
            raise InputError(f"--length has no effect on {request.source}: only .jsonl text is embedded.")
        collection = read_embeddings(request.source, side, stack, request.memory_bytes, request.choices, dimension)
        named_files = _named_files(request)
        return collection, named_files + [linked for file in named_files for linked in linked_files(file)]

    file = beir.require_text_file(request.source, side)
    if request.choices:
        raise InputError(f"--{next(iter(request.choices))} has no effect on text.")
    inputs = [file]
    if request.model:
        inputs += [file for pattern in _MODEL_FILES for file in sorted(Path(request.model).glob(pattern))]
    return embed_texts(file, side, request.model or DEFAULT_MODEL, request.backend, length=request.length), inputs


def _encode_remaining(request: EncodeRequest, options: Options, collection: Collection, saved: SavedWork) -> Outcome:
    """Encode the items that earlier runs have not finished."""
    # The mean token is saved with the rows, so that a job that resumes needn't read everything again for it.
    config = complete_config({**options, **saved.state.get(_COMPUTED_OPTIONS, {})}, collection, request.memory_bytes)
    computed_options = {}
    if options.get("center") is True:
        computed_options["center"] = config_to_json(config)["center"]
    problem = require_config(config, is_query=collection.side == "queries")
    _check_room(request, problem, collection.count - saved.done)

    budget = replace(Budget.for_encoding(problem, request.memory_bytes), first_document=saved.done)
    dispatcher = Dispatcher(problem, request.backend, budget)

    def current_state() -> dict[str, Json]:
        return {_COMPUTED_OPTIONS: computed_options, "backends": saved.backends(dispatcher.backends_used)}

    metadata = IndexMetadata(request.target, config, problem, collection.ids)
    sink = ResumableSink(saved, metadata, collection.count, current_state)
    dispatcher.encode(collection.source(budget), sink, lambda index: collection.describe(budget.first_document + index))
    if saved.done != collection.count:
        raise InputError(f"{collection.path}: changed while it was read; run again.")
    return Outcome(collection.side, collection.count, problem.width, saved.backends(dispatcher.backends_used))


def _check_room(request: EncodeRequest, problem: Problem, row_count: int) -> None:
    """Refuse a job if two rows exceed the memory limit, or all of them the free space on the disk."""
    row_bytes = 4 * problem.width
    if 2 * row_bytes > request.memory_bytes:
        raise InputError(f"a row of {problem.width:,} values needs a memory limit of at least {2 * row_bytes:,} bytes.")
    # The target's own folder may not exist yet.
    folder = next(folder for folder in request.target.resolve().parents if folder.exists())
    free_bytes = shutil.disk_usage(folder).free
    needed_bytes = row_count * row_bytes
    if needed_bytes > free_bytes:
        raise InputError(
            f"{request.target}: the encodings take {needed_bytes / 1e9:,.1f} GB, "
            f"but its disk has {free_bytes / 1e9:,.1f} GB free."
        )
