"""Embedding SciFact with ColBERTv2 in each precision, on one thread: python benchmarks/fde_embed.py SCIFACT [--quality]

SCIFACT is the BEIR folder. Its first documents are embedded as `fde encode` does it (float32, in the file's order, in
padded groups of 16), by PyLate if that can be imported, and by `Embedder`. Loading the model is not timed.

With --quality, the 400 documents and 100 queries of the folder's stored float32 embeddings are embedded again instead,
and their MaxSim scores and rankings are compared. That takes a few minutes.
"""

import argparse
import functools
import itertools
import logging
from pathlib import Path

import numpy as np
from measuring import time_in_turns
from recording import Results

from speedproof import fde
from speedproof.core.packages import is_installed
from speedproof.device import limit_threads
from speedproof.fde.text.collection import PlainModel
from speedproof.fde.text.model.hardware import fast_precisions
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.fde.text.sources import read_texts
from speedproof.report.formatting import duration

DOCUMENTS = 16
ROUNDS = 2
STORED = "colbertv2_400docs_100queries.npz"
BASELINE = "`fde encode`, float32"
FLOORS = {"float32": 1, "bfloat16": 1.7, "int8": 2.3}


def cosines(actual: list[np.ndarray], expected: list[np.ndarray]) -> np.ndarray:
    first, second = (np.concatenate(items).astype(np.float64) for items in (actual, expected))
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def compare_speed(results: Results, folder: Path) -> None:
    texts = [text for _, text in itertools.islice(read_texts(folder), DOCUMENTS)]
    plain = PlainModel(DEFAULT_MODEL, "cpu")

    def embed_plainly(texts: list[str]) -> list[np.ndarray]:
        vectors, lengths = plain.embed(texts, side="documents", length=None, skip=0)
        return np.split(vectors.numpy(), lengths.cumsum()[:-1])

    ways = {BASELINE: embed_plainly}
    if is_installed("pylate"):
        from pylate.models import ColBERT

        ways["PyLate, float32"] = functools.partial(ColBERT(DEFAULT_MODEL, device="cpu").encode, is_query=False)
    floors = {}
    for precision in ["float32", *reversed(fast_precisions("cpu"))]:
        ways[f"`Embedder`, {precision}"] = fde.Embedder(precision=precision, backend="cpu").embed_documents
        floors[f"`Embedder`, {precision}"] = FLOORS[precision]
    with limit_threads(1):
        for embed in ways.values():
            embed(texts[:1])  # This loads and converts the model.

    vectors = {}

    def run(name: str) -> None:
        vectors[name] = ways[name](texts)

    seconds = time_in_turns([functools.partial(run, name) for name in ways], ROUNDS).min(axis=1)
    for name, own_seconds in zip(ways, seconds, strict=True):
        ratio = seconds[0] / own_seconds
        cosine = cosines(vectors[name], vectors[BASELINE]).mean()
        cells = {"A document": duration(own_seconds / DOCUMENTS), "Ratio": f"{ratio:.1f}×"}
        results.add_row({"Embedded by": name, **cells, "Mean cosine with float32": f"{cosine:.5f}"})
        if name in floors:
            results.require(ratio >= floors[name], f"{name} at {floors[name]}×")
        results.require(cosine > 0.999, f"{name} at a cosine of 0.999")


def ndcg_at_10(scores: np.ndarray, relevant_pairs: np.ndarray) -> float:
    is_relevant = np.zeros(scores.shape, bool)
    is_relevant[tuple(relevant_pairs.T)] = True
    discounts = 1 / np.log2(np.arange(2, 12))
    gains = np.take_along_axis(is_relevant, np.argsort(-scores)[:, :10], axis=1) @ discounts
    return float((gains / (np.sort(is_relevant)[:, :-11:-1] @ discounts)).mean())


def compare_quality(results: Results, folder: Path) -> None:
    stored = dict(np.load(folder / STORED))
    texts, expected = {}, {}
    for side, key in (("documents", "doc"), ("queries", "query")):
        by_id = dict(read_texts(folder, side))
        texts[side] = [by_id[item_id] for item_id in stored[f"{key}_ids"]]
        expected[side] = np.split(stored[f"{key}_vectors"].astype(np.float32), stored[f"{key}_offsets"][1:-1])
    exact = fde.maxsim(expected["queries"], expected["documents"])
    exact_top = np.argsort(-exact)[:, :10]

    def add_row(title: str, docs: list[np.ndarray], queries: list[np.ndarray]) -> None:
        similarity = cosines(docs, expected["documents"])
        scores = fde.maxsim(queries, docs)
        top = np.argsort(-scores)[:, :10]
        kept = np.mean([np.isin(ours, theirs).mean() for ours, theirs in zip(top, exact_top, strict=True)])
        change = np.abs(scores - exact)
        results.add_row(
            {
                "Documents, queries": title,
                "Cosine: mean, least": f"{similarity.mean():.5f}, {similarity.min():.3f}",
                "Change of MaxSim: mean, most": f"{change.mean():.3f}, {change.max():.3f}",
                "Top 10 kept": f"{kept:.3f}",
                "Same best document": f"{np.mean(top[:, 0] == exact_top[:, 0]):.2f}",
                "nDCG@10": f"{ndcg_at_10(scores, stored['qrels']):.4f}",
            }
        )
        results.require(kept >= 0.97, f"{title} keeping 97% of the top 10")

    add_row("float32, float32", expected["documents"], expected["queries"])
    automatic = fde.Embedder(backend="cpu")
    queries = automatic.embed_queries(texts["queries"])
    for precision in reversed(fast_precisions("cpu")):
        docs = fde.Embedder(precision=precision, backend="cpu").embed_documents(texts["documents"])
        add_row(f"{precision}, {automatic.precision_for('queries')}", docs, queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scifact", type=Path)
    parser.add_argument("--quality", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("speedproof").setLevel(logging.ERROR)  # Most of SciFact is cut, and each call would say so.
    if arguments.quality:
        results = Results("fde_embed_quality")
        compare_quality(results, arguments.scifact)
    else:
        results = Results("fde_embed")
        compare_speed(results, arguments.scifact)
    results.finish()


if __name__ == "__main__":
    main()
