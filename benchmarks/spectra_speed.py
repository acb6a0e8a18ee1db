"""`eigensystem` against dense `numpy.linalg.eigh`, and the standard test's search against its reference.

Each pair takes turns in one process, on one thread. Exits with status 1 if a figure misses its floor.
"""

import functools
import sys

import numpy as np
from rounds import side_by_side

from speedproof import Work, spectra
from speedproof.harness.provenance import describe_machine
from speedproof.spectra import synthetic
from speedproof.spectra.workload import Spectra


def report(name: str, calls: list, rounds: int, work: Work | None = None) -> float:
    calls[1]()
    return side_by_side(name, calls, rounds, work)


def main() -> None:
    print(describe_machine())
    trial = synthetic.trial(np.random.default_rng(0))
    H, small, found = trial.state.matrix(60, 10), np.random.default_rng(0).normal(size=(40_000, 8, 8)), {}
    small += small.swapaxes(1, 2).copy()

    def search(backend: str) -> None:
        found[backend] = spectra.search_candidates_MAP(
            trial.state, trial.observed, trial.priors, 40, 5, backend=backend
        )[0]

    print("| Job | Plain | cpu | Ratio | 10% to 90% of the rounds | Limit |")
    reached = [
        report(
            "eigensystem",
            [lambda: np.linalg.eigh(H), lambda: trial.state.eigensystem(60, 10, backend="cpu")],
            101,
            Spectra().work({"matrices": H}),
        )
        >= 6,
        report(
            "Small matrices",
            [lambda: np.linalg.eigh(small), lambda: spectra.diagonalize_batch(small, backend="cpu")],
            9,
            Spectra().work({"matrices": small}),
        )
        >= 1,
        report("Search", [functools.partial(search, backend) for backend in ("reference", "cpu")], 3) >= 15,
        abs(found["reference"].loss - found["cpu"].loss) < 0.01,
    ]
    print(f"losses: {found['reference'].loss:.5f} and {found['cpu'].loss:.5f}")
    sys.exit(0 if all(reached) else "a figure misses its floor")


if __name__ == "__main__":
    main()
