"""From a text to the token ids that a model expects, and the count of what its length cuts off."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.fde.text.model.layouts import ModelSpec
from speedproof.fde.text.model.loading import loading

# The tokenizer shares a chunk of texts among its threads. It needs about 100 bytes for each character.
_CHUNK_CHARACTERS = 2**18
_CHUNK_TEXTS = 1024


@dataclass(frozen=True)
class Tokens:
    """One text, as the network takes it."""

    ids: np.ndarray
    attended_count: int
    """Attention sees only so many of the first tokens. The rest are a query's expansion."""
    is_kept: np.ndarray
    """For each token, whether its vector is part of the result."""
    text_count: int
    """The tokens of the whole text, without special tokens."""
    cut_count: int
    """How many of those were cut off."""


class Padded(NamedTuple):
    """Several texts, as arrays of shape (texts, tokens of the longest)."""

    ids: np.ndarray
    is_attended: np.ndarray
    is_kept: np.ndarray


class Tokenizer:
    """A model's tokenizer, with its rules for markers, query expansion and skipped words."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        with loading(spec.files) as transformers:
            wrapper = transformers.AutoTokenizer.from_pretrained(spec.folder, trust_remote_code=False)
            self._tokenizer = wrapper.backend_tokenizer
            self._tokenizer.no_truncation()
            self._tokenizer.no_padding()
            self._opening, self._closing = self._special_tokens()
            if spec.layout == "colbert":
                skipped = [self._tokenizer.encode(word, add_special_tokens=False).ids[0] for word in spec.skipped_words]
            else:
                skipped = wrapper.convert_tokens_to_ids(list(spec.skipped_words))

        self._is_skipped = np.isin(np.arange(len(wrapper)), [token for token in skipped if token is not None])
        self._markers = {
            "documents": self._marker_ids(spec.document_marker),
            "queries": self._marker_ids(spec.query_marker),
        }
        self._padding_id = wrapper.pad_token_id or 0
        # A model without [MASK] expands its queries with the end-of-text token.
        fillers = (wrapper.mask_token_id, wrapper.eos_token_id, self._padding_id)
        self._expansion_id = next(token for token in fillers if token is not None)
        if spec.expands_queries and wrapper.padding_side == "left":
            raise spec.files.error("it expands queries on their left, which is not supported.")

    def tokenize(self, texts: Iterable[str], side: str, length: int) -> Iterator[Tokens]:
        """Yield each text of `side` with at most `length` tokens."""
        for chunk in _chunks(map(self._prepare, texts)):
            for encoding in self._tokenizer.encode_batch_fast(chunk, add_special_tokens=False):
                yield self._frame(encoding.ids, side, length)

    def pad(self, texts: Sequence[Tokens]) -> Padded:
        """Return the texts as one batch."""
        shape = (len(texts), max(len(tokens.ids) for tokens in texts))
        batch = Padded(np.full(shape, self._padding_id), np.zeros(shape, bool), np.zeros(shape, bool))
        for row, tokens in enumerate(texts):
            batch.ids[row, : len(tokens.ids)] = tokens.ids
            batch.is_attended[row, : tokens.attended_count] = True
            batch.is_kept[row, : len(tokens.ids)] = tokens.is_kept
        return batch

    def _prepare(self, text: str) -> str:
        # No tokenizer takes a lone surrogate.
        text = (self._spec.prompt + text).strip().encode(errors="replace").decode()
        if self._spec.lowers_case:
            return text.lower()
        return text

    def _frame(self, text_ids: list[int], side: str, length: int) -> Tokens:
        """Cut a text, and put the special tokens around it: for BERT, [CLS] marker text [SEP]."""
        marker = self._markers[side]
        room = length - len(self._opening) - len(marker) - len(self._closing)
        ids = [*self._opening, *text_ids[:room], *self._closing]
        ids[1:1] = marker
        attended_count = len(ids)

        if side == "queries" and self._spec.expands_queries:
            ids += [self._expansion_id] * (length - len(ids))
            if self._spec.attends_to_expansion:
                attended_count = length
        is_kept = np.ones(len(ids), bool)
        if side == "documents":
            is_kept = ~self._is_skipped[ids]
        return Tokens(np.array(ids, np.int64), attended_count, is_kept, len(text_ids), max(len(text_ids) - room, 0))

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """Return the ids that the tokenizer puts before a text, and after it."""
        example = self._tokenizer.encode("a")
        start = example.special_tokens_mask.index(0)
        stop = start + example.special_tokens_mask.count(0)
        return example.ids[:start], example.ids[stop:]

    def _marker_ids(self, marker: str | int) -> list[int]:
        if isinstance(marker, int):
            return [marker]
        if not marker:
            return []
        token = self._tokenizer.token_to_id(marker)
        if token is None:
            raise self._spec.files.error(f"its marker {marker!r} is not in its vocabulary.")
        return [token]


@dataclass
class Cuts:
    """How much of some texts lies beyond the length."""

    texts: int = 0
    cut_texts: int = 0
    tokens: int = 0
    cut_tokens: int = 0

    def add(self, tokens: Tokens) -> None:
        """Count one more text."""
        self.texts += 1
        self.tokens += tokens.text_count
        self.cut_tokens += tokens.cut_count
        if tokens.cut_count:
            self.cut_texts += 1

    def describe(self, side: str, length: int, max_length: int, option: str) -> str:
        """Return the note for a user, who sets the length with `option`."""
        fix = f"raise {option} (up to {max_length:,}) or split them"
        if length >= max_length:
            fix = "the model takes no more, so split them"
        return (
            f"{self.cut_texts:,} of {self.texts:,} {side} are cut at {length:,} tokens, which leaves out "
            f"{self.cut_tokens:,} of {self.tokens:,} tokens ({self.cut_tokens / self.tokens:.1%}); {fix}"
        )


def _chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk = []
    characters = 0
    for text in texts:
        chunk.append(text)
        characters += len(text)
        if characters >= _CHUNK_CHARACTERS or len(chunk) == _CHUNK_TEXTS:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk
