"""The public class that turns texts into token vectors."""

import logging
import os
from collections.abc import Iterable, Mapping

import numpy as np

from speedproof.core.arguments import require_choice
from speedproof.core.progress import progress
from speedproof.errors import InputError
from speedproof.fde.text.model.tokenizer import Cuts
from speedproof.fde.text.pipeline import Pipeline
from speedproof.fde.text.settings import DEFAULT_MODEL, EmbedderSettings
from speedproof.fde.text.sources import require_text_size

log = logging.getLogger("speedproof.fde")


class Embedder:
    """Turns each text into one vector for each token, with a ColBERT model. This needs the `text` extra.

    The model is downloaded and checked at once, and loaded at the first text. No pickle is loaded, and no code that
    comes with a model is run.

    Parameters
    ----------
    model
        A name on the Hugging Face hub or a folder, in ColBERT's layout or in PyLate's.
    document_length, query_length
        The most tokens of a text that the model sees, its special tokens included. The rest is cut off, with a note.
        The defaults are the model's own: 180 and 32 for ColBERTv2.
    precision
        That of the matrix products: "float32", "bfloat16", "float16", or on a CPU "int8". "auto" takes the fastest that
        the hardware has and that reproduces float32 on a sample text. It never takes int8 for queries.
    backend
        "auto" uses a GPU if torch can, "cuda" insists on one, and "cpu" uses none. "reference" is plain float32 torch.

    Attributes
    ----------
    settings : EmbedderSettings
        The model and both lengths, from which `from_settings` makes an equal embedder.
    dimension : int
        The width of a token's vector.

    Raises
    ------
    InputError
        If the model can't be found or is of another kind, or a length is beyond its positions.

    Examples
    --------
    >>> from speedproof import fde
    >>> embedder = fde.Embedder("colbert-ir/colbertv2.0", document_length=300, precision="float32")
    >>> docs = embedder.embed_documents(["Cats sleep all day.", "Paris is in France."])
    >>> (query,) = embedder.embed_queries(["where is paris"])
    >>> docs[0].shape, query.shape
    ((7, 128), (32, 128))
    >>> scores = [(query @ doc.T).max(axis=1).sum() for doc in docs]
    >>> bool(scores[1] > scores[0])
    True
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        document_length: int | None = None,
        query_length: int | None = None,
        precision: str = "auto",
        backend: str = "auto",
    ) -> None:
        self._pipeline = Pipeline(model, document_length, query_length, precision, backend)
        self.settings = self._pipeline.settings
        self.dimension = self._pipeline.spec.dimension

    @classmethod
    def from_settings(cls, settings: EmbedderSettings, *, precision: str = "auto", backend: str = "auto") -> "Embedder":
        """Return an embedder whose `settings` are these. The other arguments are the constructor's."""
        return cls(
            settings.model,
            document_length=settings.document_length,
            query_length=settings.query_length,
            precision=precision,
            backend=backend,
        )

    def embed_documents(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Return the token vectors of each document.

        Parameters
        ----------
        texts
            The documents. An empty one gets the vectors of the model's special tokens.

        Returns
        -------
        list of numpy.ndarray
            For each text, float32 of shape (tokens, dimension), with rows of length 1. The words of the model's
            skip list, which are usually the punctuation marks, have no rows.

        Raises
        ------
        InputError
            If an item is no text, or the model's weights can't be loaded.
        """
        return self._embed_all(texts, "documents", length_option="document_length")

    def embed_queries(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Return the token vectors of each query.

        Parameters
        ----------
        texts
            The queries.

        Returns
        -------
        list of numpy.ndarray
            For each text, float32 of shape (tokens, dimension), with rows of length 1. Most models expand a query to
            exactly `query_length` tokens.

        Raises
        ------
        InputError
            If an item is no text, or the model's weights can't be loaded.
        """
        return self._embed_all(texts, "queries", length_option="query_length")

    def precision_for(self, side: str) -> str:
        """Return the precision that "documents" or "queries" are embedded in. This loads the model."""
        return self._pipeline.network(require_choice("side", side, ["documents", "queries"])).precision

    def __repr__(self) -> str:
        settings = self.settings
        lengths = f"document_length={settings.document_length}, query_length={settings.query_length}"
        return f"Embedder({settings.model!r}, {lengths})"

    def _embed_all(self, texts: Iterable[str], side: str, *, length_option: str) -> list[np.ndarray]:
        """Return each text's vectors. The note on cut texts tells the user to raise `length_option`."""
        checked = _require_texts(texts)
        if not checked:
            return []
        tokenized = list(self._pipeline.tokenize(checked, side))
        cuts = Cuts()
        for tokens in tokenized:
            cuts.add(tokens)
        if cuts.cut_texts:
            log.warning("%s", self._pipeline.describe_cuts(cuts, side, length_option))

        vectors = []
        with progress(f"Embedding {side}", len(checked)) as advance:
            for window in self._pipeline.embed_windows(tokenized, side):
                vectors += window
                advance(len(window))
        return vectors


def _require_texts(texts: Iterable[str]) -> list[str]:
    # Iterating over a string or a dict would give texts too, but not those that were meant.
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise InputError(f"texts is one {type(texts).__name__}; give a list of strings.", arguments=("texts",))
    checked = list(texts)
    for index, text in enumerate(checked):
        if not isinstance(text, str):
            raise InputError(f"texts[{index}] is {text!r:.60}; give a string.", arguments=("texts",))
        require_text_size(text, f"texts[{index}]")
    return checked
