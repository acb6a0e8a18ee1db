"""What `speedproof fde index` does: it makes an index, or adds to one.

All that can be checked without the tokens comes first, since embedding text may take hours.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from speedproof.core.records import Json
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError
from speedproof.fde.io.collection import Collection
from speedproof.fde.search.commands import inputs, texts
from speedproof.fde.search.commands.documents import DocumentRequest, choose_model, embed_beside
from speedproof.fde.search.commands.models import Model
from speedproof.fde.search.commands.tuning import TuneRequest, choose_settings, open_sample_queries
from speedproof.fde.search.index import files, manifest
from speedproof.fde.search.index.api import SearchIndex
from speedproof.fde.search.index.settings import DEFAULT_BITS, MAX_DIMENSION, require_settings
from speedproof.fde.search.tuning.plot import require_picture_format
from speedproof.fde.text import lines, sources

log = logging.getLogger("speedproof.fde")


@dataclass(frozen=True, kw_only=True)
class IndexRequest:
    """The arguments and flags of `speedproof fde index`."""

    documents: DocumentRequest
    folder: Path
    settings: Mapping[str, Json] = field(default_factory=dict)
    """The keywords of `SearchIndex.create` that flags have set."""
    append: bool = False
    """Whether documents without ids may be added to an index that has some already."""
    tuning: TuneRequest | None = None


@dataclass(frozen=True)
class Outcome:
    """What was read, and what the index holds now."""

    count: int
    token_count: int
    replaced_ids: set[str]
    total_count: int
    size_bytes: int


def index_file(request: IndexRequest, show: Callable[[str], None]) -> Outcome:
    """Add the source's documents to the index, which is made if need be. `show` prints what earlier steps gave."""
    source = request.documents.source
    resolve_backend(request.documents.backend)
    is_text = not inputs.holds_embeddings(source)
    if request.documents.backend == "cuda" and not is_text and request.tuning is None:
        log.warning("--backend is for embedding text and for --tune; tokens are compressed on the CPU")
    index = _open_if_present(request.folder)
    _check_settings(request.settings, request.folder, index)
    if is_text:
        _check_text_ids(request, index)
    if request.tuning is not None:
        _check_tuning(request.tuning, request, index)
    model = choose_model(request.documents, request.folder, index)

    with ExitStack() as stack:
        queries = None
        if request.tuning is not None:
            queries = open_sample_queries(request.tuning, request.documents, model, stack)
        embeddings = source
        if is_text:
            assert model is not None
            embeddings, was_up_to_date = embed_beside(request.documents, model.settings, request.folder)
            if was_up_to_date:
                show(f"{embeddings}: has the embeddings of {source} already")
            else:
                show(f"{embeddings}: keeps the embeddings of {source} for later runs; searching doesn't need it")
        documents = inputs.open_embeddings(embeddings, "documents", request.documents.choices, stack)
        _check_documents(request, documents, model, index)

        settings = request.settings
        if request.tuning is not None and queries is not None:
            first_stage = settings.get("first_stage", "centroids")
            settings = choose_settings(request.tuning, documents, queries, first_stage, request.documents.backend, show)
            _check_settings(settings, request.folder, index)
        if index is None:
            index = stack.enter_context(_new_index(request.folder, settings, model))
        outcome = _add(index, documents)
    if is_text:
        _note_files_of_the_same_name(index, source, outcome.replaced_ids)
        _note_documents_that_left(index, source, documents)
        texts.remember_source(request.folder, source)
    return outcome


def _open_if_present(folder: Path) -> SearchIndex | None:
    """Return the index in `folder`, or None if one can be made there."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, but an index is a folder; the documents come first, then the index.")
    if (folder / manifest.FILE_NAME).exists() or any(folder.glob(manifest.DATA_FOLDER_PATTERN)):
        return SearchIndex.open(folder)
    if any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: is not empty, and is no index; an index needs a folder of its own.")
    return None


def _check_settings(given: Mapping[str, Json], folder: Path, index: SearchIndex | None) -> None:
    """Refuse bad settings. Flags may repeat those of an existing index, but not contradict them."""
    settings = require_settings(
        given.get("bits", DEFAULT_BITS), given.get("candidates"), given.get("first_stage", "centroids"), None
    )
    if index is None:
        return
    for name in given:
        stored, wanted = index.settings[name], getattr(settings, name)
        if wanted != stored:
            raise InputError(
                f"{folder}: was made with {name}={stored}, which can't be changed to {wanted}; "
                "drop that flag, or name a new folder."
            )


def _check_text_ids(request: IndexRequest, index: SearchIndex | None) -> None:
    """Refuse a second file of plain lines, whose line numbers would replace those of the first."""
    source = request.documents.source
    if request.append:
        raise InputError("--append has no effect on text, which has ids.")
    first_item = next(sources.read_texts(source), None)
    if first_item is None:
        raise InputError(f"{source}: holds no documents.")
    if not index or source.is_dir() or source.resolve() in texts.known_sources(request.folder):
        return
    is_plain = first_item == next(lines.read_plain(source))
    if is_plain and any(item_id in index for item_id, _ in lines.read_plain(source)):
        raise InputError(
            f"{source}: its ids are its line numbers, so it would replace other documents of {request.folder}; "
            "put an id and a tab before each line."
        )


def _check_documents(
    request: IndexRequest, documents: Collection, model: Model | None, index: SearchIndex | None
) -> None:
    if model is not None:
        inputs.require_dimension_of(documents, model.dimension, model.settings.model)
    if documents.dimension > MAX_DIMENSION:
        raise InputError(
            f"{documents.path}: its tokens have {documents.dimension:,} dimensions; the limit is {MAX_DIMENSION:,}."
        )
    if request.append and documents.ids:
        raise InputError(f"--append has no effect on {documents.path}, which has ids; to ignore them, add --ids none.")
    if index is None:
        return
    inputs.require_dimension_of(documents, index.dimension, request.folder)
    if len(index) and not documents.ids and not request.append:
        raise InputError(
            f"{documents.path}: has no ids, so its documents may be among the {len(index):,} in {request.folder} "
            "already. Give --append to add them as new ones, or name them with --ids."
        )


def _check_tuning(tuning: TuneRequest, request: IndexRequest, index: SearchIndex | None) -> None:
    if index:  # An empty one may be left from a run that was killed, and the same tuning gives the same settings.
        raise InputError(f"{request.folder}: exists, and its settings are fixed; drop --tune, or name a new folder.")
    for name in ("bits", "candidates"):
        if name in request.settings:
            raise InputError(f"--tune chooses the {name} itself; drop one of --tune and --{name}.")
    if tuning.plot is not None:
        require_picture_format(tuning.plot)
        if request.folder.resolve() in tuning.plot.resolve().parents:
            raise InputError(f"{tuning.plot}: is inside the index, which needs a folder of its own; save it elsewhere.")


@contextmanager
def _new_index(folder: Path, settings: Mapping[str, Json], model: Model | None) -> Iterator[SearchIndex]:
    """Yield a new index, and remove it again if the block fails before anything was added."""
    metadata = {}
    if model is not None:
        metadata = model.to_metadata()
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    index = SearchIndex.create(folder, **settings, metadata=metadata)
    try:
        yield index
    except BaseException:
        with suppress(OSError, InputError):  # The first error is the one to report.
            _remove_if_empty(index, new_folders)
        raise


def _remove_if_empty(index: SearchIndex, new_folders: list[Path]) -> None:
    with files.writer_lock(index.folder, wait_seconds=0):  # Another command may have begun to add to it.
        if len(index):
            return
        for data_folder in index.folder.glob(manifest.DATA_FOLDER_PATTERN):
            shutil.rmtree(data_folder)
        (index.folder / manifest.FILE_NAME).unlink()
    (index.folder / files.LOCK_NAME).unlink(missing_ok=True)
    for folder in new_folders:
        folder.rmdir()


def _add(index: SearchIndex, documents: Collection) -> Outcome:
    token_counts = []

    def counted_tokens() -> Iterator[np.ndarray]:
        for tokens in inputs.read_tokens(documents):
            token_counts.append(len(tokens))
            yield tokens

    replaced_ids = set(map(str, index.ids)).intersection(documents.ids or ())
    index.add(counted_tokens(), ids=documents.ids)
    if empty_count := token_counts.count(0):
        where = documents.describe(token_counts.index(0))
        log.warning("%s has no tokens; such documents are kept, and score 0 (%d in all)", where, empty_count)
    return Outcome(documents.count, sum(token_counts), replaced_ids, len(index), index.size_bytes)


def _note_files_of_the_same_name(index: SearchIndex, source: Path, replaced_ids: set[str]) -> None:
    """Log a note if a new folder's files replaced documents, as one folder's README.md does another's."""
    if not replaced_ids or source.resolve() in texts.known_sources(index.folder):
        return
    file_ids = {file.relative_to(source).as_posix() for file in sources.source_files(source, "documents")}
    if replaced_files := replaced_ids & file_ids:
        log.warning(
            "%s: replaced %d of the index's documents, such as %r, since a file's id is its path within the folder; "
            "to keep files of the same name apart, index a folder that holds them all",
            source,
            len(replaced_files),
            min(replaced_files),
        )


def _note_documents_that_left(index: SearchIndex, source: Path, documents: Collection) -> None:
    """If the index was made from this text alone, log a note on the documents that the text no longer has."""
    if texts.known_sources(index.folder) != [source.resolve()]:
        return
    if others := set(map(str, index.ids)).difference(documents.ids or ()):
        log.warning(
            "%s: lacks %d of the index's documents, such as %r; they stay until speedproof fde delete removes them",
            source,
            len(others),
            min(others),
        )
