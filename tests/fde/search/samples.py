"""Small documents for the tests of the search, and MaxSim as its formula reads."""

import numpy as np

from support import unit_tokens

DIMENSION = 16


def documents(rng, count, dimension=DIMENSION, longest=20, shortest=1):
    return [unit_tokens(rng, length, dimension) for length in rng.integers(shortest, longest + 1, count)]


def exact_maxsim(query, document):
    if len(query) == 0 or len(document) == 0:
        return 0.0
    return float((np.asarray(query, float) @ np.asarray(document, float).T).max(axis=1).sum())


def file_contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def kept_fraction(hits, exact_scores):
    """The fraction of each query's exact top ten that is among its hits, where ids are positions."""
    best = np.argsort(-exact_scores, axis=1)[:, :10]
    return np.mean([np.isin(top, ids).mean() for top, ids in zip(best, hits.ids, strict=True)])
