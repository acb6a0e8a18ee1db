"""The model that made an index's tokens. Tokens of two models can't be compared, even if their dimensions agree."""

from dataclasses import dataclass
from pathlib import Path

from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.fde.search.index.api import SearchIndex
from speedproof.fde.text.embedder import Embedder
from speedproof.fde.text.settings import EmbedderSettings
from speedproof.fde.text.stored import read_record

_SETTINGS_KEY = "embedder"
_CHECKSUM_KEY = "model_checksum"


@dataclass(frozen=True)
class Model:
    """An embedder's settings, and where they are known, the checksum of its model's files and its dimension."""

    settings: EmbedderSettings
    checksum: str | None
    dimension: int | None = None

    def to_metadata(self) -> dict[str, Json]:
        """Return the metadata that `model_of_index` reads."""
        return {_SETTINGS_KEY: self.settings.to_json(), _CHECKSUM_KEY: self.checksum}


def model_of_embedder(embedder: Embedder) -> Model:
    """Return the model that an embedder uses."""
    return Model(embedder.settings, embedder._pipeline.spec.files.checksum(), embedder.dimension)


def model_of_file(path: Path) -> Model | None:
    """Return the model that made a file of embeddings, if `speedproof fde embed` wrote it."""
    record = read_record(path)
    if record is None:
        return None
    return Model(record.settings, record.model_checksum)


def model_of_index(index: SearchIndex) -> Model | None:
    """Return the model that an index's metadata name, if they do."""
    metadata = index.metadata
    try:
        settings = EmbedderSettings.from_json(metadata.get(_SETTINGS_KEY))
    except InputError:  # The metadata are the user's own, and may use the key for anything.
        return None
    return Model(settings, metadata.get(_CHECKSUM_KEY))


def require_same_model(given: Model | None, expected: Model | None, given_by: object, expected_by: object) -> None:
    """Refuse two models that are known to differ. The last two arguments say where each one was named."""
    if given is None or expected is None:
        return
    name, expected_name = given.settings.model, expected.settings.model
    # The checksums decide where there are two, since a model's folder may have been moved, or trained further.
    if given.checksum and expected.checksum:
        is_same = given.checksum == expected.checksum
    else:
        is_same = name == expected_name
    if is_same:
        return
    if name == expected_name:
        raise InputError(
            f"{given_by}: uses another version of the model {name} than {expected_by} was made with; "
            "use the same files for both."
        )
    raise InputError(
        f"{given_by}: uses the model {name}, but {expected_by} was made with {expected_name}; use the same for both."
    )


def open_embedder(
    name: str | None,
    expected: Model | None,
    expected_by: Path,
    backend: str,
    *,
    document_length: int | None = None,
    query_length: int | None = None,
) -> Embedder:
    """Return an embedder whose tokens suit those of `expected_by`. `name` and the lengths are flags, if given."""
    if expected is None:
        if name is None:
            raise InputError(
                f"{expected_by}: doesn't say which model made its tokens, so text can't be embedded to match; "
                "name that model with --model."
            )
        return Embedder(name, document_length=document_length, query_length=query_length, backend=backend)

    settings = expected.settings
    if name is None and Path(settings.model).is_absolute() and not Path(settings.model).exists():
        raise InputError(f"{expected_by}: its model {settings.model} is gone; give its new place with --model.")
    if document_length is None:
        document_length = settings.document_length
    if query_length is None:
        query_length = settings.query_length
    embedder = Embedder(
        name or settings.model, document_length=document_length, query_length=query_length, backend=backend
    )
    require_same_model(model_of_embedder(embedder), expected, "the embedder", expected_by)
    return embedder
