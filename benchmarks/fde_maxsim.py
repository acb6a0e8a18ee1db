"""`fde.maxsim` against maxsim-cpu and NumPy, on ColBERTv2's tokens of SciFact, one thread each.

All three get the same float32 documents: a list of 400, or for maxsim-cpu's call with fixed lengths, the same tokens as
one 3-D array. maxsim-cpu takes one query at a time. Where it has no wheel, only NumPy is compared.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import comparison_cells, median_ratio, time_in_turns
from recording import Results

from speedproof import Work, fde

DATA = Path(os.environ.get("SPEEDPROOF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
ROUNDS = 9
FIXED_LENGTH = 128
# The number of queries, and of the tokens in each.
QUERY_SHAPES = ((1, 32), (1, 8), (16, 32), (16, 8))

Documents = list[np.ndarray] | np.ndarray
Scorer = Callable[[np.ndarray, Documents], np.ndarray]


def with_numpy(queries: np.ndarray, docs: Documents) -> np.ndarray:
    """One product for each document. That stays in the cache, and so beats one product for them all."""
    count, length, dimension = queries.shape
    columns = np.ascontiguousarray(queries.reshape(-1, dimension).T)
    best = np.array([(doc @ columns).max(axis=0) for doc in docs])
    return best.reshape(len(docs), count, length).sum(axis=2).T


def with_maxsim_cpu(queries: np.ndarray, docs: Documents) -> np.ndarray:
    peer = importlib.import_module("maxsim_cpu")
    if isinstance(docs, list):
        return np.array([peer.maxsim_scores_variable(query, docs) for query in queries])
    return np.array([peer.maxsim_scores(query, docs) for query in queries])


def compare(results: Results, name: str, peer: Scorer, queries: np.ndarray, docs: Documents) -> None:
    def theirs() -> np.ndarray:
        return peer(queries, docs)

    def ours() -> np.ndarray:
        return fde.maxsim(queries, docs, backend="cpu")

    difference = np.abs(theirs() - ours()).max()  # This warms both up.
    if difference > 1e-4:
        sys.exit(f"the scores differ from {name}'s by {difference:.1g}")
    seconds = time_in_turns([theirs, ours], ROUNDS)

    count, length, _ = queries.shape
    document_values = sum(doc.size for doc in docs)
    work = Work(flops=2 * count * length * document_values, bytes=4 * document_values)
    labels = {"Against": name, "Queries × tokens": f"{count} × {length}", "Lengths": "Fixed"}
    if isinstance(docs, list):
        labels["Lengths"] = "Variable"
    rate = f"{work.flops / np.median(seconds[1]) / 1e9:.0f}"
    results.add_row({**labels, **comparison_cells(seconds, work), "GFLOP/s of `cpu`": rate})
    if peer is with_maxsim_cpu:
        results.require(median_ratio(seconds) >= 1, f"{', '.join(labels.values())} at 1×")


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"  # maxsim-cpu reads this at its first call.
    results = Results("fde_maxsim")
    with np.load(DATA / "scifact" / "colbertv2_400docs_100queries.npz") as file:
        tokens = file["doc_vectors"].astype(np.float32)
        ragged = np.split(tokens, file["doc_offsets"][1:-1])
        all_queries = np.array(np.split(file["query_vectors"], file["query_offsets"][1:-1]), np.float32)
    fixed = tokens[: len(tokens) - len(tokens) % FIXED_LENGTH].reshape(-1, FIXED_LENGTH, tokens.shape[1])

    has_peer = importlib.util.find_spec("maxsim_cpu") is not None
    if not has_peer:
        print("maxsim-cpu is not installed, so only NumPy is compared.")
    for count, length in QUERY_SHAPES:
        queries = np.ascontiguousarray(all_queries[:count, :length])
        if has_peer:
            compare(results, "maxsim-cpu", with_maxsim_cpu, queries, ragged)
            compare(results, "maxsim-cpu", with_maxsim_cpu, queries, fixed)
        compare(results, "NumPy", with_numpy, queries, ragged)
    results.finish()


if __name__ == "__main__":
    main()
