"""The steps from texts to vectors, which `Embedder` runs on a list and `speedproof fde embed` on a stream."""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.arguments import require_choice, require_int
from speedproof.core.messages import one_line
from speedproof.cpu.threads import limit_threads, thread_count
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import DeviceMemoryError, InputError
from speedproof.fde.text import batching
from speedproof.fde.text.model import hardware
from speedproof.fde.text.model.files import ModelFiles
from speedproof.fde.text.model.layouts import ModelSpec, read_model
from speedproof.fde.text.model.tokenizer import Cuts, Tokenizer, Tokens
from speedproof.fde.text.settings import EmbedderSettings

if TYPE_CHECKING:
    from speedproof.fde.text.model.network import Network

MIN_LENGTH = 4
"""Room for [CLS], the marker, one token of the text and [SEP]."""


class Pipeline:
    """A model with its lengths, precision and back end. `Embedder` explains the arguments.

    Making one checks them, but imports neither torch nor transformers. Those wait for the first text.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        document_length: int | None,
        query_length: int | None,
        precision: str,
        backend: str,
    ) -> None:
        self._backend = resolve_backend(backend)
        self.precision = require_choice("precision", precision, hardware.PRECISIONS)
        if self._backend == "reference" and self.precision not in ("auto", "float32"):
            raise InputError(f"the reference back end is float32, not {self.precision}.", arguments=("precision",))
        if self.precision == "int8" and self._backend == "cuda":
            raise InputError("int8 is for CPUs; on a GPU, use float16 or bfloat16.", arguments=("precision",))

        self.spec = read_model(ModelFiles(model))
        self.settings = EmbedderSettings(
            self.spec.files.name,
            require_length("document_length", document_length, self.spec.document_length, self.spec),
            require_length("query_length", query_length, self.spec.query_length, self.spec),
        )
        self._networks: dict[tuple[str, ...], Network] = {}

    def tokenize(self, texts: Iterable[str], side: str) -> Iterator[Tokens]:
        """Yield the tokens of each text, as one of the "documents" or of the "queries"."""
        return self._tokenizer.tokenize(texts, side, self._length(side))

    def describe_cuts(self, cuts: Cuts, side: str, option: str) -> str:
        """Return the note on cut texts, for a user who sets the length with `option`."""
        return cuts.describe(side, self._length(side), self.spec.max_length, option)

    def embed_windows(self, texts: Iterable[Tokens], side: str) -> Iterator[list[np.ndarray]]:
        """Yield the vectors of the texts, in their order, one window at a time."""
        network = self.network(side)
        sizes = batching.SIZES[network.torch_device]
        for window in batching.windows(texts, sizes):
            vectors = [np.empty((0, self.spec.dimension), np.float32)] * len(window)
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

    def network(self, side: str) -> "Network":
        """Return the network for that side, which is loaded and converted once."""
        tokenizer = self._tokenizer  # This comes first, since it names any package that is missing.
        from speedproof.fde.text.model import precision

        plain = self._plain_network
        if self._backend == "reference":
            return plain
        candidates = [self.precision]
        if self.precision == "auto":
            candidates = hardware.fast_precisions(plain.torch_device)
            # Queries are few and short, so preparing int8 would often take longer than it saves.
            if side == "queries" and "int8" in candidates:
                candidates.remove("int8")

        key = tuple(candidates)
        if key not in self._networks:
            max_length = self.spec.max_length
            with _running():
                if self.precision == "auto":
                    self._networks[key] = precision.convert_to_first_accurate(plain, candidates, tokenizer, max_length)
                else:
                    self._networks[key] = precision.convert(plain, self.precision, tokenizer, max_length)
        return self._networks[key]

    def _length(self, side: str) -> int:
        if side == "queries":
            return self.settings.query_length
        return self.settings.document_length

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.spec)

    @functools.cached_property
    def _plain_network(self) -> "Network":
        from speedproof.fde.text.model.network import Network

        if self.precision == "int8":
            return Network(self.spec, "cpu")
        return Network(self.spec, hardware.choose_torch_device(self._backend))


def require_length(name: str, length: int | None, default: int, spec: ModelSpec) -> int:
    """Return the length that a user has set under `name`, or else the model's default."""
    if length is None:
        return max(MIN_LENGTH, min(default, spec.max_length))
    return require_int(name, length, MIN_LENGTH, spec.max_length)


@contextmanager
def _running() -> Iterator[None]:
    """Run torch within speedproof's limit on threads, and give a full GPU speedproof's error."""
    import torch

    try:
        with limit_threads(min(thread_count(), torch.get_num_threads())):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError(f"cannot embed text: {one_line(error, 200)}") from error
