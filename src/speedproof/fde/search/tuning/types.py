"""What is measured for one pair of settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    """One pair of settings, and how an index with them did on the sample queries.

    Attributes
    ----------
    bits, candidates
        The settings, as `SearchIndex.create` takes them.
    recall
        The fraction of exact MaxSim's top k that the search returned, averaged over the queries.
    standard_error
        That of `recall`, from its spread over the queries.
    recall_lower_bound
        With 95% confidence, further queries like these have at least this recall on average.
    milliseconds
        The time to search for all queries in one call, divided by their number.
    size_bytes
        The size of an index of all the documents. If only a sample of them was tried, this is a prediction.

    Examples
    --------
    >>> from speedproof import fde
    >>> tuning = fde.tune([[[1, 0]], [[0, 1]], [[1, 1]]], queries=[[[1, 2]], [[2, 1]]], k=2)
    >>> tuning.trials[0].recall
    1.0
    """

    bits: float
    candidates: int
    recall: float
    standard_error: float
    recall_lower_bound: float
    milliseconds: float
    size_bytes: int
