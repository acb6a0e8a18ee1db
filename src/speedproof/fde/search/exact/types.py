"""The checked queries that every back end takes, and the limit on the values of a token."""

from dataclasses import dataclass

import numpy as np

from speedproof.errors import InputError

MAX_VALUE = 1e12
"""The largest magnitude in a token. A score is a sum of products of two such values, and must not overflow float32.

maxsim.cu repeats this number.
"""


@dataclass(frozen=True)
class Queries:
    """All queries of a call, on the host. Their values have been checked."""

    tokens: np.ndarray
    """float32 of shape (tokens, dimension), one query after another."""
    offsets: np.ndarray
    """Query `i` is `tokens[offsets[i]:offsets[i + 1]]`."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dimension(self) -> int:
        """The number of values in a token. It is 0 if no query has a token."""
        return self.tokens.shape[1]


def has_bad_value(tokens: np.ndarray) -> bool:
    """Return whether `tokens` holds a NaN, an infinity or a value beyond `MAX_VALUE`."""
    # A NaN becomes the maximum, and fails the comparison. That is made in float64, since float16 can't hold the limit.
    return not float(np.abs(tokens).max(initial=0)) <= MAX_VALUE


def bad_value_error(name: str) -> InputError:
    """Return the error that a user sees for a bad value in the query or document called `name`."""
    return InputError(f"{name} holds a NaN, an infinity or a value beyond {MAX_VALUE:g}.")
