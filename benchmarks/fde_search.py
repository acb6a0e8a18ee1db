"""Search on all of a BEIR data set, on one thread: python benchmarks/fde_search.py BEIR_FOLDER WORK_FOLDER [PYTHON]

Documents are cut at 300 tokens and embedded with ColBERTv2. The embeddings are kept in WORK_FOLDER, so only the first
run pays for them. PYTHON is the interpreter of an environment with fast-plaid, which needs its own version of torch.
Exits with status 1 if the default index is over 0.005 off in nDCG@10, keeps under 90% of the exact top ten, is larger
than a third of the float16 tokens, or is less than 30 times as fast as exact MaxSim in NumPy.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measuring import format_ratio, time_in_turns
from recording import Results

from speedproof import fde
from speedproof.cpu.threads import THREAD_VARIABLES
from speedproof.fde.text.command import EmbedRequest, embed_file
from speedproof.harness.engine.timing.pinning import on_threads
from speedproof.report.formatting import duration

DOCUMENT_LENGTH = 300
ROUNDS = 10
NUMPY_QUERIES_IN_A_ROUND = 3
SETTINGS = {
    "`SearchIndex`, defaults": {},
    "`bits=1`": {"bits": 1},
    "`bits=4`": {"bits": 4},
    '`first_stage="fde"`': {"first_stage": "fde"},
}


@dataclass
class Items:
    ids: list[str]
    tokens: list[np.ndarray]


@dataclass
class Outcome:
    """What one way of searching achieved. Its hits are positions in the corpus."""

    hits: list[list[int]]
    query_seconds: float
    size_bytes: int
    build_seconds: float | None = None


def load(path: Path, prefix: str = "") -> Items:
    with np.load(path) as file:
        ends = np.cumsum(file[f"{prefix}lengths"])
        return Items(file[f"{prefix}ids"].tolist(), np.split(file[f"{prefix}vectors"], ends[:-1]))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def build(folder: Path, docs: list[np.ndarray], settings: dict, *, is_grown: bool = False) -> float:
    """Build an index and return the seconds. A grown one starts with three documents, and gets ten at a time."""
    with on_threads(1):
        started = time.perf_counter()
        index = fde.SearchIndex.create(folder, **settings)
        if is_grown:
            index.add(docs[:3])
            for start in range(3, len(docs), 10):
                index.add(docs[start : start + 10])
        else:
            index.add(docs)
        return time.perf_counter() - started


def measure_ours(docs: list[np.ndarray], queries: list[np.ndarray], scratch: Path) -> dict[str, Outcome]:
    """Measure exact MaxSim and each index. They take turns, and each call has one query."""
    build(scratch / "compile", docs[:300], {"first_stage": "fde"})
    builds = {name: (settings, False) for name, settings in SETTINGS.items()}
    builds["Defaults, grown from three documents"] = ({}, True)
    indexes, build_seconds = {}, {}
    for number, (name, (settings, is_grown)) in enumerate(builds.items()):
        build_seconds[name] = build(scratch / str(number), docs, settings, is_grown=is_grown)
        indexes[name] = fde.SearchIndex.open(scratch / str(number))
        indexes[name].search(queries[:1], backend="cpu")

    wide_docs = [document.astype(np.float32) for document in docs]
    flat = np.concatenate(wide_docs)
    starts = np.cumsum([0] + [len(document) for document in docs[:-1]])
    few = [query.astype(np.float32) for query in queries[:NUMPY_QUERIES_IN_A_ROUND]]
    exact_scores = fde.maxsim(queries, docs, backend="cpu")
    calls = [
        lambda: [np.maximum.reduceat(query @ flat.T, starts, axis=1).sum(axis=0) for query in few],
        lambda: [[(query @ document.T).max(axis=1).sum() for document in wide_docs] for query in few],
        lambda: [fde.maxsim([query], docs, backend="cpu") for query in few],
    ]
    for index in indexes.values():
        calls.append(lambda index=index: [index.search([query], backend="cpu") for query in queries])
    seconds = np.median(time_in_turns(calls, ROUNDS), axis=1)

    exact_hits = np.argsort(-exact_scores, axis=1, kind="stable")[:, :10].tolist()
    outcomes = {
        # The faster of the two ways to write it is the baseline.
        "Exact MaxSim in NumPy": Outcome(exact_hits, seconds[:2].min() / len(few), flat.nbytes),
        "`fde.maxsim`, float16": Outcome(exact_hits, seconds[2] / len(few), flat.nbytes // 2),
    }
    for (name, index), total in zip(indexes.items(), seconds[3:], strict=True):
        hits = index.search(queries, backend="cpu").ids
        outcomes[name] = Outcome(hits, total / len(queries), folder_bytes(index.folder), build_seconds[name])
    return outcomes


def measure_peer(python: str, docs_file: Path, queries_file: Path, scratch: Path) -> dict[str, Outcome]:
    script = Path(__file__).with_name("fast_plaid_peer.py")
    threads = dict.fromkeys([*THREAD_VARIABLES, "RAYON_NUM_THREADS"], "1")
    with on_threads(1):  # The child inherits the one core.
        command = [python, script, docs_file, queries_file, scratch / "peer", scratch / "peer.json"]
        subprocess.run(command, env={**os.environ, **threads}, check=True)
    size_bytes = folder_bytes(scratch / "peer")
    runs = json.loads((scratch / "peer.json").read_text())
    return {name: Outcome(size_bytes=size_bytes, **run) for name, run in runs.items()}


def ndcg(outcome: Outcome, docs: Items, queries: Items, beir: Path) -> float:
    run = {
        query_id: {docs.ids[hit]: -float(rank) for rank, hit in enumerate(hits)}
        for query_id, hits in zip(queries.ids, outcome.hits, strict=True)
    }
    return fde.evaluate(run, beir / "qrels" / "test.tsv", metrics=["ndcg@10"]).means["ndcg@10"]


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    beir, work = map(Path, sys.argv[1:3])
    embed_file(EmbedRequest(source=beir, target=work / "docs.npz", document_length=DOCUMENT_LENGTH))
    embed_file(EmbedRequest(source=beir, target=work / "queries.npz", split="test"))
    docs, queries = load(work / "docs.npz"), load(work / "queries.npz", "query_")

    results = Results("fde_search")
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        outcomes = measure_ours(docs.tokens, queries.tokens, Path(scratch))
        peer = {}
        if len(sys.argv) == 4:
            peer = measure_peer(sys.argv[3], work / "docs.npz", work / "queries.npz", Path(scratch))

    exact = outcomes["Exact MaxSim in NumPy"]
    float16_bytes = sum(document.nbytes for document in docs.tokens)
    for name, outcome in (outcomes | peer).items():
        quality = ndcg(outcome, docs, queries, beir)
        kept = np.mean([np.isin(best, hits).mean() for best, hits in zip(exact.hits, outcome.hits, strict=True)])
        ratio = exact.query_seconds / outcome.query_seconds
        build_time = "–"
        if outcome.build_seconds is not None:
            build_time = f"{outcome.build_seconds:.1f} s"
        results.add_row(
            {
                "Search": name,
                "nDCG@10": f"{quality:.4f}",
                "Exact top 10 kept": f"{kept:.1%}",
                "A query": duration(outcome.query_seconds),
                "Against NumPy": f"{format_ratio(ratio)}×",
                "Size": f"{outcome.size_bytes / 1e6:.1f} MB",
                "Of the float16 tokens": f"{outcome.size_bytes / float16_bytes:.3f}",
                "Build": build_time,
            }
        )
        if SETTINGS.get(name) == {}:
            results.add_headline(f"A ColBERT search of {len(docs.ids):,} documents", "Exact MaxSim in NumPy", ratio)
            if peer:
                peer_seconds = min(run.query_seconds for run in peer.values())
                results.add_headline("The same", "fast-plaid, set for speed", peer_seconds / outcome.query_seconds)
            results.require(abs(ndcg(exact, docs, queries, beir) - quality) <= 0.005, "nDCG@10 within 0.005")
            results.require(kept >= 0.9, "90% of the exact top ten")
            results.require(outcome.size_bytes <= float16_bytes / 3, "a third of the float16 tokens")
            results.require(ratio >= 30, "30 times as fast as NumPy")
    results.finish()


if __name__ == "__main__":
    main()
