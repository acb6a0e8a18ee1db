"""MaxSim in plain NumPy, one document at a time. This is the oracle for the tuned paths."""

import numpy as np

from speedproof.core.stages import stage
from speedproof.fde.search.exact.types import Queries, has_bad_value
from speedproof.fde.types import BadValueError, Batch


class ReferenceBackend:
    """Scores by the definition: the sum, over a query's tokens, of each one's best product with a document's token."""

    device = None

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._query_of_token = np.repeat(np.arange(len(queries)), np.diff(queries.offsets))

    def score(self, documents: Batch, out: np.ndarray, first_column: int) -> None:
        """Write the scores of each document to a column of `out`."""
        queries = self._queries
        for index, document in enumerate(documents.documents()):
            if has_bad_value(document):
                raise BadValueError(index)
            if len(document) == 0 or len(queries.tokens) == 0:
                out[:, first_column + index] = 0
                continue
            with stage("Token products"):
                products = document.astype(np.float32, copy=False) @ queries.tokens.T
            with stage("Maximum and sum"):
                best = products.max(axis=0)
                out[:, first_column + index] = np.bincount(self._query_of_token, best, minlength=len(queries))
