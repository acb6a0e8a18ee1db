"""fast-plaid's side of `fde_search.py`, which runs this file in fast-plaid's own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from fast_plaid.search import FastPlaid

# Its defaults, and the settings that PLAID's authors give for ten hits.
SEARCHES = {
    "fast-plaid, defaults": {},
    "fast-plaid, 1 probe and 256 candidates": {"n_ivf_probe": 1, "n_full_scores": 256},
}


def load(path: str, prefix: str = "") -> list[torch.Tensor]:
    with np.load(path) as file:
        return list(torch.from_numpy(file[f"{prefix}vectors"]).float().split(file[f"{prefix}lengths"].tolist()))


def main() -> None:
    docs_file, queries_file, folder, output = sys.argv[1:]
    torch.set_num_threads(1)
    docs, queries = load(docs_file), load(queries_file, "query_")
    started = time.perf_counter()
    index = FastPlaid(folder, device="cpu")
    index.create(docs)
    build_seconds = time.perf_counter() - started

    runs = {}
    for name, settings in SEARCHES.items():
        hits, seconds = [], []
        for query in queries:
            started = time.perf_counter()
            [found] = index.search(query[None], top_k=10, show_progress=False, **settings)
            seconds.append(time.perf_counter() - started)
            hits.append([document for document, _ in found])
        runs[name] = {"hits": hits, "query_seconds": float(np.median(seconds)), "build_seconds": build_seconds}
    Path(output).write_text(json.dumps(runs))


if __name__ == "__main__":
    main()
