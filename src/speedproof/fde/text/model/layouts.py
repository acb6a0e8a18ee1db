"""What a model's files say about it, in ColBERT's layout or in PyLate's. Nothing here imports torch."""

import string
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from speedproof.core.messages import one_line
from speedproof.core.packages import require_package
from speedproof.core.records import Json, Range, RecordError, from_json
from speedproof.fde.text.model.files import TEXT_EXTRA, ModelFiles
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.files.text import read_json

MAX_LENGTH = 2**15
"""The most tokens of a text that any model is given."""

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_PUNCTUATION = tuple(string.punctuation)
# These count positions from 2, so two of their position vectors are never used.
_MODELS_LIKE_ROBERTA = ("roberta", "xlm-roberta", "camembert", "mpnet")

Record = TypeVar("Record")


@dataclass(frozen=True)
class Projection:
    """One linear layer after the transformer. Its file holds `linear.weight`, and maybe `linear.bias`."""

    file: Path
    dimension: int
    activation: str = "Identity"
    """The name of a class in `torch.nn`."""
    has_residual: bool = False
    """Whether the layer's input is added to its output, through `residual.weight` if their widths differ."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that is needed to run a model as its makers do."""

    files: ModelFiles
    layout: Literal["colbert", "pylate"]
    folder: Path
    """Holds the transformer and its tokenizer."""
    projections: tuple[Projection, ...]
    document_length: int
    query_length: int
    max_length: int
    document_marker: str | int
    """The token, or its id, that follows the first token of a document. "" means none."""
    query_marker: str | int
    skipped_words: tuple[str, ...]
    """A document keeps no vectors for these."""
    expands_queries: bool = True
    """Whether a query is filled up to its length with [MASK]s, whose vectors are kept."""
    attends_to_expansion: bool
    lowers_case: bool = False
    prompt: str = ""
    """Goes before every text."""

    @property
    def dimension(self) -> int:
        """The width of a token's vector."""
        return self.projections[-1].dimension


# The next classes have the keys that are read from each JSON file, with the defaults of the library that writes it.


@dataclass(frozen=True)
class _TransformerConfig:
    model_type: str = ""
    max_position_embeddings: int | None = None


@dataclass(frozen=True)
class _ColbertMetadata:
    doc_maxlen: Annotated[int, Range(1)] = 180
    query_maxlen: Annotated[int, Range(1)] = 32
    doc_token_id: str | int = "[unused1]"
    query_token_id: str | int = "[unused0]"
    mask_punctuation: bool = True
    attend_to_mask_tokens: bool = False


@dataclass(frozen=True)
class _PylateConfig:
    document_length: Annotated[int, Range(1)] = 180
    query_length: Annotated[int, Range(1)] = 32
    document_prefix: str = "[D] "
    query_prefix: str = "[Q] "
    skiplist_words: tuple[str, ...] = _PUNCTUATION
    do_query_expansion: bool = True
    attend_to_expansion_tokens: bool = False
    prompts: dict[str, str] | None = None
    default_prompt_name: str = ""


@dataclass(frozen=True)
class _SentenceBertConfig:
    do_lower_case: bool = False


@dataclass(frozen=True)
class _DenseConfig:
    activation_function: str = "Identity"
    use_residual: bool = False


@dataclass(frozen=True)
class _Module:
    path: str
    type: str

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]


def read_model(files: ModelFiles, *, as_colbertv2: bool = False) -> ModelSpec:
    """Return what the files say, after downloading those that the model needs.

    With `as_colbertv2`, a model in ColBERT's layout gets ColBERTv2's lengths and markers, whatever its metadata says.
    """
    folder = files.require("config.json").parent
    weights = files.require("model.safetensors")
    _fetch_tokenizer(files)
    if dimension := _projected_dimension(files, weights):
        return _read_colbert(files, folder, Projection(weights, dimension), as_colbertv2)
    if modules := files.find("modules.json"):
        return _read_pylate(files, folder, _read_projections(files, modules))
    raise files.error("it has neither ColBERT's linear.weight in model.safetensors, nor PyLate's modules.json.")


def _read_colbert(files: ModelFiles, folder: Path, projection: Projection, as_colbertv2: bool) -> ModelSpec:
    if as_colbertv2 or files.name == DEFAULT_MODEL:
        metadata = _ColbertMetadata(query_token_id=1, doc_token_id=2)
    else:
        metadata = _read_record(files, "artifact.metadata", _ColbertMetadata)
    skipped_words: tuple[str, ...] = ()
    if metadata.mask_punctuation:
        skipped_words = _PUNCTUATION
    return ModelSpec(
        files=files,
        layout="colbert",
        folder=folder,
        projections=(projection,),
        document_length=metadata.doc_maxlen,
        query_length=metadata.query_maxlen,
        max_length=_max_length(files),
        document_marker=metadata.doc_token_id,
        query_marker=metadata.query_token_id,
        skipped_words=skipped_words,
        attends_to_expansion=metadata.attend_to_mask_tokens,
    )


def _read_pylate(files: ModelFiles, folder: Path, projections: tuple[Projection, ...]) -> ModelSpec:
    files.require("config_sentence_transformers.json")
    config = _read_record(files, "config_sentence_transformers.json", _PylateConfig)
    return ModelSpec(
        files=files,
        layout="pylate",
        folder=folder,
        projections=projections,
        document_length=config.document_length,
        query_length=config.query_length,
        max_length=_max_length(files),
        document_marker=config.document_prefix,
        query_marker=config.query_prefix,
        skipped_words=config.skiplist_words,
        expands_queries=config.do_query_expansion,
        attends_to_expansion=config.attend_to_expansion_tokens,
        lowers_case=_read_record(files, "sentence_bert_config.json", _SentenceBertConfig).do_lower_case,
        prompt=(config.prompts or {}).get(config.default_prompt_name, ""),
    )


def _read_projections(files: ModelFiles, modules_file: Path) -> tuple[Projection, ...]:
    """Return the Dense modules of a PyLate model. A module's `type` is only compared, and never imported."""
    listed = read_json(modules_file)
    if not isinstance(listed, list):
        raise files.error("its modules.json holds no JSON list.")
    modules = [_parse(files, "modules.json", _Module, entry) for entry in listed]
    # Every vector is scaled to length 1 in the end.
    kinds = [module.kind for module in modules if module.kind != "Normalize"]
    if "Pooling" in kinds:
        raise files.error("it gives one vector for a whole text; give a ColBERT model, which has one for each token.")
    if kinds[:1] != ["Transformer"] or set(kinds[1:]) != {"Dense"} or modules[0].path:
        raise files.error(f"its modules are {kinds}; only a Transformer and then Dense layers are supported.")
    return tuple(_read_dense(files, module.path) for module in modules if module.kind == "Dense")


def _read_dense(files: ModelFiles, subfolder: str) -> Projection:
    if Path(subfolder).is_absolute() or ".." in Path(subfolder).parts:
        raise files.error(f"its modules.json names {subfolder!r}, which is outside the model.")
    files.require(f"{subfolder}/config.json")
    config = _read_record(files, f"{subfolder}/config.json", _DenseConfig)
    activation = config.activation_function.rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise files.error(f"{subfolder} has the activation {activation!r}; supported are {', '.join(_ACTIVATIONS)}.")
    weights = files.require(f"{subfolder}/model.safetensors")
    dimension = _projected_dimension(files, weights)
    if dimension is None:
        raise files.error(f"{subfolder}/model.safetensors has no linear.weight.")
    return Projection(weights, dimension, activation, config.use_residual)


def _fetch_tokenizer(files: ModelFiles) -> None:
    if not files.find("tokenizer.json"):
        # Without a vocabulary, transformers would make an empty tokenizer and say nothing.
        if not files.find("vocab.txt"):
            raise files.error("it has no tokenizer.json and no vocab.txt.")
        files.find("added_tokens.json")
    files.find("tokenizer_config.json")
    files.find("special_tokens_map.json")


def _projected_dimension(files: ModelFiles, weights: Path) -> int | None:
    """Return the number of rows of the file's `linear.weight`, or None if it has no such matrix."""
    require_package("safetensors", TEXT_EXTRA)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(weights, "np") as file:
            if "linear.weight" not in file.keys():  # noqa: SIM118  The file is no dict.
                return None
            return int(file.get_slice("linear.weight").get_shape()[0])
    except (SafetensorError, OSError, IndexError) as error:
        raise files.error(f"{weights} may be damaged: {one_line(error, 300)}") from error


def _max_length(files: ModelFiles) -> int:
    config = _read_record(files, "config.json", _TransformerConfig)
    positions = config.max_position_embeddings or MAX_LENGTH
    if config.model_type in _MODELS_LIKE_ROBERTA:
        positions -= 2
    return min(positions, MAX_LENGTH)


def _read_record(files: ModelFiles, file: str, record_type: type[Record]) -> Record:
    """Return the keys of an optional JSON file. Both libraries write null for a key that has its default."""
    keys = {key: value for key, value in files.read_object(file).items() if value is not None}
    return _parse(files, file, record_type, keys)


def _parse(files: ModelFiles, file: str, record_type: type[Record], value: Json) -> Record:
    try:
        return from_json(record_type, value)
    except RecordError as error:
        raise files.error(f"in its {file}, {error}") from error
