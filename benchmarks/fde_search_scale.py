"""`SearchIndex` on up to 100,000 generated documents, streamed from a generator, on one thread.

Each size runs in a process of its own. Private memory is the peak of its anonymous pages, which leaves out the mapped
files. Exits with status 1 above 2 GB, or if the time for each document grows by half from the smallest size to the
largest.
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import time_in_turns
from recording import Results

from speedproof import fde
from speedproof.device import limit_threads
from speedproof.fde.synthetic import Sizes, generate_dataset
from speedproof.fde.types import Budget
from speedproof.report.formatting import duration

COUNTS = (10_000, 30_000, 100_000)
QUERIES = 50
BUDGET = Budget(max_bytes=2**24, row_bytes=0)


class PrivateMemory:
    """Watches the peak of this process's private memory. Linux keeps a peak only of all its resident memory."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            kilobytes = int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            self.peak_bytes = max(self.peak_bytes, 1024 * kilobytes)
            time.sleep(0.02)


def measure(count: int, folder: Path) -> dict[str, float]:
    dataset = generate_dataset(np.random.default_rng(0), Sizes(count, QUERIES, 40, 180), 128)
    queries = [query for batch in dataset.queries.read(BUDGET) for query in batch.documents()]
    generating_seconds = 0.0

    def stream() -> Iterator[np.ndarray]:
        nonlocal generating_seconds
        started = time.perf_counter()
        for batch in dataset.documents.read(BUDGET):
            generating_seconds += time.perf_counter() - started
            yield from batch.documents()
            started = time.perf_counter()

    fde.SearchIndex.create(folder / "compile").add(np.random.default_rng(0).normal(size=(400, 100, 128)))
    memory = PrivateMemory()
    index = fde.SearchIndex.create(folder / "index")
    started = time.perf_counter()
    index.add(stream())
    build_seconds = time.perf_counter() - started - generating_seconds

    hits = index.search(queries, backend="cpu")
    seconds = time_in_turns([lambda: [index.search([query], backend="cpu") for query in queries]], rounds=5)
    peak_bytes = memory.peak_bytes
    best = fde.maxsim(queries, stream(), backend="cpu").argmax(axis=1)
    return {
        "build_seconds": build_seconds,
        "peak_bytes": peak_bytes,
        "size_bytes": index.size_bytes,
        "query_seconds": float(np.median(seconds)) / QUERIES,
        "best_first": float(np.mean(best == [ids[0] for ids in hits.ids])),
    }


def main() -> None:
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as folder, limit_threads(1):
            print(json.dumps(measure(int(sys.argv[1]), Path(folder))))
        return

    results = Results("fde_search_scale")
    seconds_per_document = []
    for count in COUNTS:
        figures = json.loads(subprocess.check_output([sys.executable, __file__, str(count)]))
        seconds_per_document.append(figures["build_seconds"] / count)
        results.add_row(
            {
                "Documents": f"{count:,}",
                "Build": f"{figures['build_seconds']:.1f} s",
                "For each document": duration(seconds_per_document[-1]),
                "Private memory": f"{figures['peak_bytes'] / 1e6:.0f} MB",
                "Size": f"{figures['size_bytes'] / 1e6:.0f} MB",
                "A query": duration(figures["query_seconds"]),
                "MaxSim's best comes first": f"{figures['best_first']:.0%}",
            }
        )
        results.require(figures["peak_bytes"] < 2e9, f"{count:,} documents in 2 GB")
    results.require(seconds_per_document[-1] < 1.5 * seconds_per_document[0], "time linear in the documents")
    results.finish()


if __name__ == "__main__":
    main()
