"""The documents of `speedproof fde index`: a file of embeddings, or text that is embedded into a kept file."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from speedproof.errors import InputError
from speedproof.fde.search.commands.inputs import holds_embeddings
from speedproof.fde.search.commands.models import (
    Model,
    model_of_embedder,
    model_of_file,
    model_of_index,
    open_embedder,
    require_same_model,
)
from speedproof.fde.search.index.api import SearchIndex
from speedproof.fde.text.command import EmbedRequest, embed_file
from speedproof.fde.text.settings import DEFAULT_MODEL, EmbedderSettings

log = logging.getLogger("speedproof.fde")


@dataclass(frozen=True, kw_only=True)
class DocumentRequest:
    """The flags that say what the documents are, and how to embed them if they are text."""

    source: Path
    choices: Mapping[str, str] = field(default_factory=dict)
    """For some roles, the array or the file that a flag has named."""
    model: str | None = None
    length: int | None = None
    precision: str | None = None
    backend: str = "auto"


def choose_model(request: DocumentRequest, folder: Path, index: SearchIndex | None) -> Model | None:
    """Return the model of the documents' tokens, if it is known. Refuse one that doesn't suit an existing index."""
    index_model = None
    if index is not None:
        index_model = model_of_index(index)

    if holds_embeddings(request.source):
        model = _model_of_embeddings(request)
    else:
        if request.choices:
            raise InputError(f"--{next(iter(request.choices))} has no effect on text.")
        name = request.model
        if index_model is None and not index:  # There is no index yet, or it is empty.
            name = name or DEFAULT_MODEL
        embedder = open_embedder(name, index_model, folder, request.backend, document_length=request.length)
        if index is not None and index.dimension not in (None, embedder.dimension):
            raise InputError(
                f"{folder}: its tokens have {index.dimension} dimensions, but those of {embedder.settings.model} have "
                f"{embedder.dimension}; use the model that made the index."
            )
        model = model_of_embedder(embedder)

    require_same_model(model, index_model, request.source, folder)
    if model and index_model and model.settings.document_length != index_model.settings.document_length:
        raise InputError(
            f"{folder}: its documents are cut at {index_model.settings.document_length} tokens, but those of "
            f"{request.source} at {model.settings.document_length}; use the same --length for both."
        )
    if index_model and not model:
        name = index_model.settings.model
        log.warning("%s: doesn't say which model made it; it is taken to be the index's, %s", request.source, name)
    return model


def _model_of_embeddings(request: DocumentRequest) -> Model | None:
    """Return the model that the file names, or else the one that the user says made it."""
    for flag, value in (("length", request.length), ("precision", request.precision)):
        if value is not None:
            raise InputError(f"--{flag} has no effect on {request.source}, which holds embeddings and not text.")
    recorded = model_of_file(request.source)
    if request.model is None:
        return recorded
    return model_of_embedder(open_embedder(request.model, recorded, request.source, request.backend))


def embed_beside(request: DocumentRequest, settings: EmbedderSettings, folder: Path) -> tuple[Path, bool]:
    """Embed the text into a file beside the index. Return that file, and whether it was up to date already."""
    source = request.source.resolve()
    # The name doesn't depend on the index's, so a second index of the same text finds the file, and another text or
    # model never replaces it.
    digest = hashlib.sha256(json.dumps([str(source), settings.to_json()]).encode()).hexdigest()[:8]
    name = f"{source.name.partition('.')[0][:50] or 'texts'}-{digest}.npz"
    target = folder.parent / name
    if folder.name in ("", ".."):
        target = folder.resolve().parent / name
    outcome = embed_file(
        EmbedRequest(
            source=request.source,
            target=target,
            model=settings.model,
            document_length=settings.document_length,
            query_length=settings.query_length,
            precision=request.precision or "auto",
            backend=request.backend,
        )
    )
    return target, outcome.was_up_to_date
