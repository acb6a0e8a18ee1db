"""Each workload's tuned path at its default size and at ten times that; and the time to build a DAG of 1,000 shards.

Each size runs in a process of its own, on one thread. The two take turns three times, and the best counts. Exits with
status 1 if a cost grows much faster than its job.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speedproof.harness.provenance import describe_machine

# The case, and the key that makes it larger.
CASES = {
    "fde": ("identity", "documents"),
    "particles": ("lq_1e5", "num_particles"),
    "painn": ("molecules_100", "molecules"),
    "spectra": ("search_200", "n_samples"),
    "grids": ("masked_10000", "grids"),
}
NOISE = 1.5


def measure(name: str, factor: int) -> list[float]:
    import numpy as np

    from speedproof.harness import footprint, registry, store, timing

    workload, (case, key) = registry.load(name)[name](), CASES[name]
    case = {**workload.cases[case], key: workload.cases[case][key] * factor}
    with tempfile.TemporaryDirectory() as folder, timing.on_threads(1):
        made, file = workload.prepare(case, np.random.default_rng(0)), Path(folder, "data.h5")
        store.write(file, map(store.as_arrays, [made] if isinstance(made, dict) else made), {})
        del made
        workload.setup(data := store.read(file), "cpu")
        series = timing.Series(lambda: timing.Call(workload, "cpu", data), 1)
        series.add_sample()
        with footprint.watching(memory := {}):
            series.add_sample()
        for _ in range(5):
            series.add_sample()
    return [case[key], statistics.median(series.samples[2:]), memory["peak_bytes"]]


def dag_seconds() -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "speedproof", "run", "fde", "--scale", "smoke", "--outdir", folder, "--"]
        started = time.perf_counter()
        done = subprocess.run(
            [*command, "-n", "--config", "mode=production", "shards=1000"], capture_output=True, check=True
        )
        assert b"1006" in done.stdout + done.stderr or b"1007" in done.stdout + done.stderr
        return time.perf_counter() - started


def main() -> None:
    print(describe_machine())
    print("| Workload | Size | Time | Peak memory | Ten times the size: time | Peak memory |")
    reached = []
    for name, (_, key) in CASES.items():
        turns = [json.loads(subprocess.check_output([sys.executable, __file__, name, f])) for f in ("1", "10") * 3]
        small, large = (min(turns[at::2]) for at in (0, 1))
        cells = [
            f"{large[1] * 1e3:,.0f} ms ({large[1] / small[1]:.1f}×)",
            f"{large[2] / 1e6:,.0f} MB ({large[2] / small[2]:.1f}×)",
        ]
        print(
            f"| {name} | `{key}: {small[0]}` | {small[1] * 1e3:,.1f} ms | {small[2] / 1e6:,.0f} MB | "
            f"{' | '.join(cells)} |"
        )
        reached += [large[1] < 10 * NOISE * small[1], large[2] < 10 * small[2]]
    print(f"A dry run of 1,000 shards: {(seconds := dag_seconds()):.1f} s")
    sys.exit(0 if all(reached) and seconds < 30 else "a figure misses its floor")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])))) if sys.argv[1:] else main()
