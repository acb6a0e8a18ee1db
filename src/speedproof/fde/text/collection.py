"""Text as the input of `speedproof fde encode` and of the workflow.

A change in a token's last bit can move it to another bucket. So that stored encodings stay reproducible, this path
has none of `Embedder`'s tuning: it is plain float32, on texts in the file's order.
"""

import functools
import itertools
import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from speedproof.device.base import DeviceArray
from speedproof.device.dispatch import resolve_backend
from speedproof.device.hardware import probe
from speedproof.errors import InputError
from speedproof.fde.checks import open_source
from speedproof.fde.io.collection import Collection
from speedproof.fde.io.names import note_if_named_for_other_side
from speedproof.fde.text import beir
from speedproof.fde.text.model.files import ModelFiles
from speedproof.fde.text.model.hardware import choose_torch_device
from speedproof.fde.text.model.layouts import read_model
from speedproof.fde.text.model.tokenizer import Cuts, Tokenizer
from speedproof.fde.text.pipeline import require_length
from speedproof.fde.types import Batch, Budget, offsets_from_lengths

_TEXTS_AT_ONCE = 16

log = logging.getLogger("speedproof.fde")


def embed_texts(
    path: Path,
    side: str,
    model: str,
    backend: str,
    only_ids: Container[str] | None = None,
    *,
    length: int | None = None,
    to_host: bool = False,
) -> Collection:
    """Return the texts of a BEIR file or folder as a collection that embeds them as it is read.

    The whole file is checked before the model is loaded, so that a bad line doesn't end hours of work. If the model
    runs on a GPU that the encoder can use too, the tokens stay there, unless `to_host` is true.
    """
    file = beir.require_text_file(path, side)
    note_if_named_for_other_side(file, side)

    def records() -> Iterator[tuple[str, str]]:
        for item_id, text in beir.read_texts(file):
            if only_ids is None or item_id in only_ids:
                yield item_id, text

    ids = [item_id for item_id, _ in records()]
    if not ids and only_ids is None:
        raise InputError(f"{file}: holds no {side}.")
    if not ids:
        raise InputError(f"{file}: holds no {side} that are judged.")
    plain = _load(model, resolve_backend(backend))
    if note := plain.describe_cuts((text for _, text in records()), side, length):
        log.warning("%s: %s", file, note)
    stays_on_gpu = not to_host and plain.is_on_gpu and probe.probe().state == "usable"

    def read(budget: Budget) -> Iterator[Batch]:
        # Texts are padded in groups, and only the same groups give the same bits. So a job that resumes goes back to
        # the start of its group, and drops the texts that it has finished.
        finished_in_group = budget.first_document % _TEXTS_AT_ONCE
        group_budget = replace(budget, first_document=0)  # A group holds no finished text, so it is read whole.
        remaining = itertools.islice(records(), budget.first_document - finished_in_group, None)
        while texts := [text for _, text in itertools.islice(remaining, _TEXTS_AT_ONCE)]:
            vectors, lengths = plain.embed(texts, side=side, length=length, skip=finished_in_group)
            finished_in_group = 0
            if not stays_on_gpu:
                vectors = vectors.cpu().numpy()
            offsets = offsets_from_lengths(lengths)
            yield from open_source(vectors, offsets, plain.dimension, group_budget, "text").batches

    return Collection(file, side, len(ids), plain.dimension, ids, read)


class PlainModel:
    """A model that embeds a group of texts as one padded batch. A `length` of None is the default of that side."""

    def __init__(self, model: str, backend: str) -> None:
        self._spec = read_model(ModelFiles(model), as_colbertv2=True)
        self._tokenizer = Tokenizer(self._spec)  # This comes first, since it names any package that is missing.
        from speedproof.fde.text.model.network import Network

        torch_device = choose_torch_device(backend)
        self._network = Network(self._spec, torch_device)
        self.dimension = self._spec.dimension
        self.is_on_gpu = torch_device == "cuda"

    def describe_cuts(self, texts: Iterable[str], side: str, length: int | None) -> str | None:
        """Return a note on how much of the texts is cut off, or None if nothing is."""
        length = self._choose_length(side, length)
        cuts = Cuts()
        for tokens in self._tokenizer.tokenize(texts, side, length):
            cuts.add(tokens)
        if not cuts.cut_texts:
            return None
        return cuts.describe(side, length, self._spec.max_length, "--length")

    def embed(self, texts: list[str], *, side: str, length: int | None, skip: int) -> tuple[DeviceArray, np.ndarray]:
        """Return the unit vectors of all but the first `skip` texts, and how many of them each text has.

        The vectors are one tensor of shape (tokens, dimension), on the model's device.
        """
        batch = self._tokenizer.pad(list(self._tokenizer.tokenize(texts, side, self._choose_length(side, length))))
        batch.is_kept[:skip] = False
        return self._network.embed(batch), batch.is_kept[skip:].sum(axis=1)

    def _choose_length(self, side: str, length: int | None) -> int:
        default = self._spec.document_length
        if side == "queries":
            default = self._spec.query_length
        return require_length("--length", length, default, self._spec)


@functools.lru_cache(maxsize=1)
def _load(model: str, backend: str) -> PlainModel:
    """Return the model, which is kept so that a dataset's documents and queries share it."""
    return PlainModel(model, backend)
