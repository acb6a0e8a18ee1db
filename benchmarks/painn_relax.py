"""`painn.relax` against release 0.1.0 driven by ASE's BFGS. One thread each.

Both relax frames of ethanol's dynamics to the same `fmax`, with the same trained weights in float32, and must reach the
same minima. The data is the tests'.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ase.io
import numpy as np
from measuring import format_ratio, median_ratio, time_in_turns
from recording import Results
from released import release_source

from speedproof import painn
from speedproof.cpu.threads import THREAD_VARIABLES
from speedproof.report.formatting import duration

DATA = Path(os.environ.get("SPEEDPROOF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"), "painn")
MODEL = DATA / "models" / "ethanol.npz"
MOLECULES = DATA / "molecules" / "ethanol.xyz"
FMAX = 0.01
SAME_MINIMUM_EV = 1e-3  # This model's two conformers of ethanol are 0.016 eV apart.


@contextmanager
def release_relaxation(source: Path) -> Iterator[Callable[[int], np.ndarray]]:
    """Yield a function that has the release relax so many molecules. It returns their energies, steps and success."""
    environment = {**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1"), "PYTHONPATH": str(source)}
    command = [sys.executable, Path(__file__).with_name("painn_relax_release.py"), MODEL, MOLECULES]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        if not Path(worker.stdout.readline().strip()).is_relative_to(source):
            sys.exit(f"speedproof wasn't imported from {source}")

        def run(count: int) -> np.ndarray:
            os.sched_setaffinity(worker.pid, os.sched_getaffinity(0))  # The same core as the other side.
            print(count, FMAX, file=worker.stdin, flush=True)
            answer = worker.stdout.readline()
            if not answer:
                sys.exit("the release's process has failed")
            return np.transpose(json.loads(answer))

        yield run


def compare(results: Results, run_release: Callable[[int], np.ndarray], title: str, count: int, rounds: int) -> float:
    """Add a row for the first `count` molecules, and return how many times as fast `painn.relax` is."""
    model = painn.load_model(MODEL)
    molecules = ase.io.read(MOLECULES, f":{count}")
    calls = (lambda: run_release(count), lambda: painn.relax(model, molecules, FMAX, backend="cpu"))

    # These first calls also compile the kernels.
    energies, steps, has_converged = calls[0]()
    done = calls[1]()
    if not (has_converged.all() and done.converged.all()):
        sys.exit("a molecule hasn't converged")
    difference = np.abs(done.energies - energies).max()
    results.require(difference < SAME_MINIMUM_EV, f"the same minima for {title}")

    seconds = time_in_turns(calls, rounds)
    low, high = np.percentile(seconds[0] / seconds[1], (10, 90))
    results.add_row(
        {
            "Case": title.capitalize(),
            "Release 0.1.0 with ASE's BFGS": duration(np.median(seconds[0])),
            "`cpu`": duration(np.median(seconds[1])),
            "Ratio": f"{format_ratio(median_ratio(seconds))}×",
            "Spread": f"{format_ratio(low)}–{format_ratio(high)}",
            "Mean steps, its and ours": f"{steps.mean():.1f}, {done.steps.mean():.1f}",
            "Largest difference in energy": f"{1000 * difference:.2f} meV",
        }
    )
    return median_ratio(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1.0; by default, git supplies one")
    arguments = parser.parse_args()
    results = Results("painn_relax")
    print(f"ASE {ase.__version__}")
    with release_source(arguments.release) as source, release_relaxation(source) as run_release:
        compare(results, run_release, "one ethanol", 1, rounds=21)
        ratio = compare(results, run_release, "100 ethanols", 100, rounds=5)
    results.require(ratio >= 3, "100 ethanols at 3×")
    results.finish()


if __name__ == "__main__":
    main()
