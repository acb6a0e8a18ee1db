"""What two embedders must share for their vectors to be comparable."""

from dataclasses import dataclass

from speedproof.core.records import Json, from_json, to_json

DEFAULT_MODEL = "colbert-ir/colbertv2.0"


@dataclass(frozen=True)
class EmbedderSettings:
    """The model and the lengths of an `Embedder`. Keep them with its vectors, to embed queries to match.

    The precision and the back end are not among them, since those change a vector only by rounding.

    Attributes
    ----------
    model
        A name on the Hugging Face hub, or the absolute path of a folder.
    document_length, query_length
        The most tokens of a text that the model sees, its special tokens included.

    Examples
    --------
    >>> from speedproof import fde
    >>> settings = fde.EmbedderSettings("colbert-ir/colbertv2.0", document_length=300, query_length=32)
    >>> settings.to_json()
    {'model': 'colbert-ir/colbertv2.0', 'document_length': 300, 'query_length': 32}
    >>> fde.EmbedderSettings.from_json(settings.to_json()) == settings
    True
    """

    model: str
    document_length: int
    query_length: int

    def to_json(self) -> dict[str, Json]:
        """Return the settings as a dict that `json.dumps` takes."""
        return to_json(self)

    @classmethod
    def from_json(cls, value: Json) -> "EmbedderSettings":
        """Return the settings that `to_json` gave `value` for, or raise `InputError`."""
        return from_json(cls, value)
