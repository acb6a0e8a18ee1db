"""Which texts go through the model together.

Texts are read in *windows*, which bound the memory. Within a window they are sorted by length and cut into batches, so
that next to no time goes into padding.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from speedproof.fde.text.model.tokenizer import Tokens


@dataclass(frozen=True)
class Sizes:
    """The tokens in a window and in a batch, and the fraction of a batch's width by which a text may be padded."""

    window_tokens: int
    batch_tokens: int
    max_padding: float


# A CPU is at full speed with a few hundred rows, which still fit its cache. A GPU needs far more to be busy.
SIZES = {"cpu": Sizes(2**13, 2**9, 0.05), "cuda": Sizes(2**19, 2**15, 0.2)}


def windows(texts: Iterable[Tokens], sizes: Sizes) -> Iterator[list[Tokens]]:
    """Yield the texts in order. A job that resumes at the start of a window gets the same windows from there on."""
    window = []
    token_count = 0
    for tokens in texts:
        window.append(tokens)
        token_count += max(len(tokens.ids), 1)
        if token_count >= sizes.window_tokens:
            yield window
            window = []
            token_count = 0
    if window:
        yield window


def batches(lengths: Sequence[int], sizes: Sizes) -> Iterator[list[int]]:
    """Yield the positions of the texts in each batch, the longest first. A text without tokens is in none."""
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        if lengths[position] == 0:
            break
        if batch:
            width = lengths[batch[0]]
            is_full = (len(batch) + 1) * width > sizes.batch_tokens
            if is_full or lengths[position] < (1 - sizes.max_padding) * width:
                yield batch
                batch = []
        batch.append(position)
    if batch:
        yield batch
