"""The public class that turns texts into token vectors."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.arguments import require_choice, require_int
from speedproof.core.messages import one_line
from speedproof.core.progress import progress
from speedproof.cpu.threads import limit_threads, thread_count
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import DeviceMemoryError, InputError
from speedproof.fde.text import batching
from speedproof.fde.text.model import hardware
from speedproof.fde.text.model.files import ModelFiles
from speedproof.fde.text.model.layouts import ModelSpec, read_model
from speedproof.fde.text.model.tokenizer import Cuts, Tokenizer, Tokens
from speedproof.fde.text.settings import DEFAULT_MODEL, EmbedderSettings
from speedproof.fde.text.sources import require_text_size

if TYPE_CHECKING:
    from speedproof.fde.text.model.network import Network

MIN_LENGTH = 4
"""Room for [CLS], the marker, one token of the text and [SEP]."""

_LENGTH_ARGUMENTS = {"documents": "document_length", "queries": "query_length"}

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
        self._backend = resolve_backend(backend)
        self._precision = require_choice("precision", precision, hardware.PRECISIONS)
        if self._backend == "reference" and self._precision not in ("auto", "float32"):
            raise InputError(f"the reference back end is float32, not {self._precision}.", arguments=("precision",))
        if self._precision == "int8" and self._backend == "cuda":
            raise InputError("int8 is for CPUs; on a GPU, use float16 or bfloat16.", arguments=("precision",))

        self._spec = read_model(ModelFiles(model))
        self.dimension = self._spec.dimension
        self.settings = EmbedderSettings(
            self._spec.files.name,
            require_length("document_length", document_length, self._spec.document_length, self._spec),
            require_length("query_length", query_length, self._spec.query_length, self._spec),
        )
        self._networks: dict[tuple[str, ...], Network] = {}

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
        return self._embed_all(texts, "documents")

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
        return self._embed_all(texts, "queries")

    def precision_for(self, side: str) -> str:
        """Return the precision that "documents" or "queries" are embedded in. This loads the model."""
        return self._network(require_choice("side", side, list(_LENGTH_ARGUMENTS))).precision

    def __repr__(self) -> str:
        settings = self.settings
        lengths = f"document_length={settings.document_length}, query_length={settings.query_length}"
        return f"Embedder({settings.model!r}, {lengths})"

    def _embed_all(self, texts: Iterable[str], side: str) -> list[np.ndarray]:
        checked = _require_texts(texts)
        if not checked:
            return []
        tokenized = list(self._tokenize(checked, side))
        cuts = Cuts()
        for tokens in tokenized:
            cuts.add(tokens)
        if cuts.cut_texts:
            log.warning("%s", self._describe_cuts(cuts, side, _LENGTH_ARGUMENTS[side]))

        vectors = []
        with progress(f"Embedding {side}", len(checked)) as advance:
            for window in self._embed_windows(tokenized, side):
                vectors += window
                advance(len(window))
        return vectors

    # `command.py` streams a file through the next three methods.

    def _tokenize(self, texts: Iterable[str], side: str) -> Iterator[Tokens]:
        return self._tokenizer.tokenize(texts, side, self._length(side))

    def _describe_cuts(self, cuts: Cuts, side: str, option: str) -> str:
        return cuts.describe(side, self._length(side), self._spec.max_length, option)

    def _embed_windows(self, texts: Iterable[Tokens], side: str) -> Iterator[list[np.ndarray]]:
        """Yield the vectors of the texts, in their order, one window at a time."""
        network = self._network(side)
        sizes = batching.SIZES[network.torch_device]
        for window in batching.windows(texts, sizes):
            vectors = [np.empty((0, self.dimension), np.float32)] * len(window)
            with _running():
                for positions in batching.batches([len(tokens.ids) for tokens in window], sizes):
                    batch = self._tokenizer.pad([window[position] for position in positions])
                    flat = network.embed(batch).cpu().numpy()
                    if not np.isfinite(flat).all():
                        raise InputError(f"the model gives NaN in {network.precision}; try the precision float32.")
                    ends = batch.is_kept.sum(axis=1).cumsum()
                    for position, rows in zip(positions, np.split(flat, ends[:-1]), strict=True):
                        vectors[position] = rows
            yield vectors

    def _length(self, side: str) -> int:
        if side == "queries":
            return self.settings.query_length
        return self.settings.document_length

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._spec)

    @functools.cached_property
    def _plain_network(self) -> "Network":
        from speedproof.fde.text.model.network import Network

        if self._precision == "int8":
            return Network(self._spec, "cpu")
        return Network(self._spec, hardware.choose_torch_device(self._backend))

    def _network(self, side: str) -> "Network":
        tokenizer = self._tokenizer  # This comes first, since it names any package that is missing.
        from speedproof.fde.text.model import precision

        plain = self._plain_network
        if self._backend == "reference":
            return plain
        candidates = [self._precision]
        if self._precision == "auto":
            candidates = hardware.fast_precisions(plain.torch_device)
            # Queries are few and short, so preparing int8 would often take longer than it saves.
            if side == "queries" and "int8" in candidates:
                candidates.remove("int8")

        key = tuple(candidates)
        if key not in self._networks:
            max_length = self._spec.max_length
            with _running():
                if self._precision == "auto":
                    self._networks[key] = precision.convert_to_first_accurate(plain, candidates, tokenizer, max_length)
                else:
                    self._networks[key] = precision.convert(plain, self._precision, tokenizer, max_length)
        return self._networks[key]


def require_length(name: str, length: int | None, default: int, spec: ModelSpec) -> int:
    """Return the length that a user has set under `name`, or else the model's default."""
    if length is None:
        return max(MIN_LENGTH, min(default, spec.max_length))
    return require_int(name, length, MIN_LENGTH, spec.max_length)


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


@contextmanager
def _running() -> Iterator[None]:
    """Run torch within speedproof's limit on threads, and give a full GPU speedproof's error."""
    import torch

    try:
        with limit_threads(min(thread_count(), torch.get_num_threads())):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError(f"cannot embed text: {one_line(error, 200)}") from error
