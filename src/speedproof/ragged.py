"""Items of any length that stand one after another in one array."""

import numpy as np


def rows_of(lengths: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The rows that belong to the items `indices`."""
    own = np.asarray(lengths[indices], np.int64)
    return np.arange(own.sum()) + np.repeat(np.cumsum(lengths)[indices] - np.cumsum(own), own)


def take(values: np.ndarray, lengths: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The values of these ascending items. For items in a row that is a view, which reads nothing yet."""
    if len(indices) and indices[-1] - indices[0] + 1 == len(indices):
        start = int(lengths[: indices[0]].sum())
        return values[start : start + int(lengths[indices].sum())]
    return values[rows_of(lengths, indices)]
