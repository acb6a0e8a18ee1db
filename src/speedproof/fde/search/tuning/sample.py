"""The documents that trial indexes are built from: all of them, or a random sample if they are too many."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

MAX_SAMPLE_VALUES = 2**28
"""1 GiB of float32, or about two million tokens of 128 dimensions."""
MAX_SAMPLE_DOCUMENTS = 2**16


@dataclass(frozen=True)
class Sample:
    """Some documents in their original order, and the size of the collection that they stand for."""

    documents: list[np.ndarray]
    total_documents: int
    total_tokens: int

    @property
    def token_count(self) -> int:
        """The number of tokens in the sample."""
        return sum(map(len, self.documents))

    @property
    def is_whole(self) -> bool:
        """Whether no document was left out."""
        return len(self.documents) == self.total_documents


def draw_sample(documents: Iterable[np.ndarray], rng: np.random.Generator) -> Sample:
    """Read the documents once, and keep as many as the limits allow, chosen at random.

    Each document draws a number, and those with the highest numbers stay. So a collection that is sorted by topic or
    by length is sampled fairly, without its size being known beforehand.
    """
    kept: list[tuple[float, int, np.ndarray]] = []
    kept_values = document_count = token_count = 0
    highest_dropped = -1.0
    for position, tokens in enumerate(documents):
        document_count += 1
        token_count += len(tokens)
        number = rng.random()
        if number < highest_dropped:  # Otherwise short documents would slip into the room that long ones have left.
            continue
        heapq.heappush(kept, (number, position, tokens))
        kept_values += tokens.size
        while len(kept) > 1 and (kept_values > MAX_SAMPLE_VALUES or len(kept) > MAX_SAMPLE_DOCUMENTS):
            highest_dropped, _, dropped = heapq.heappop(kept)
            kept_values -= dropped.size
    kept.sort(key=lambda entry: entry[1])
    return Sample([tokens for _, _, tokens in kept], document_count, token_count)
