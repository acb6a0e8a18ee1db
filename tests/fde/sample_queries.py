"""A few queries of awkward lengths, and their MaxSim with the sample documents."""

import numpy as np

from fde.sample_documents import DOCS
from support import unit_tokens

QUERY_LENGTHS = [32, 0, 3, 41]
QUERIES = [unit_tokens(np.random.default_rng(length), length, 16) for length in QUERY_LENGTHS]


def by_formula(queries, docs):
    """MaxSim in float64, one pair at a time."""
    scores = np.zeros((len(queries), len(docs)))
    for row, query in enumerate(queries):
        for column, doc in enumerate(docs):
            if len(doc):
                scores[row, column] = (query.astype(np.float64) @ doc.astype(np.float64).T).max(axis=1).sum()
    return scores


def assert_scores(scores):
    np.testing.assert_allclose(scores, by_formula(QUERIES, DOCS), rtol=0, atol=1e-5)


def padded(items):
    """One 3-D array, whose padding would be refused if it were read."""
    longest = max(map(len, items))
    return np.stack([np.pad(item, ((0, longest - len(item)), (0, 0)), constant_values=np.nan) for item in items])
