"""The particle solver against its reference, `gaussian_kde` against KDEpy, and the memory of a large solve.

Each pair takes turns in one process, on one thread. Exits with status 1 if a figure misses its floor.
"""

import subprocess
import sys

import numpy as np
from KDEpy import FFTKDE
from rounds import in_turns, limit
from scipy import stats

from speedproof import Work, particles
from speedproof.harness.provenance import describe_machine
from speedproof.particles import problems
from speedproof.particles.workload import MOVE_FLOPS

# The peak is read from /proc, since getrusage would count the process that started this one.
LARGE = """
import re, time
from speedproof import particles
from speedproof.device import limit_threads
from speedproof.particles import problems
with limit_threads(1):
    particles.solve_fp_system(**problems.linear_quadratic().arguments, backend="cpu")
    started = time.perf_counter()
    particles.solve_fp_system(**problems.linear_quadratic().arguments, num_particles=10**7, backend="cpu")
print(time.perf_counter() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def report(name: str, seconds: np.ndarray, work: Work, *errors: float) -> float:
    (theirs, ours), ratios = np.median(seconds, axis=1), np.divide(*seconds)
    cells = [
        f"{theirs * 1e3:,.1f} ms",
        f"{ours * 1e3:.2f} ms",
        f"{theirs / ours:,.1f}×",
        f"{ratios.min():,.1f}–{ratios.max():,.1f}",
        limit(theirs, work),
    ]
    print(f"| {name} | {' | '.join([*cells, *(f'{error:.1e}' for error in errors)])} |", flush=True)
    return theirs / ours


def solve(name: str, arguments: dict) -> bool:
    found = {}

    def call(backend: str) -> None:
        found[backend] = particles.solve_fp_system(**arguments, num_particles=100_000, backend=backend)

    call("cpu")
    seconds = in_turns([lambda: call("reference"), lambda: call("cpu")], 3)
    error = (np.abs(found["cpu"] - found["reference"]).max(axis=1) / found["reference"].max(axis=1)).max()
    work = Work(flops=100_000 * len(found["cpu"]) * MOVE_FLOPS[1], dtype="float64")
    return report(name, seconds, work, error) >= 200 and error <= 0.01


def kde() -> bool:
    """KDEpy always gets the bandwidth as a number. Errors are against SciPy, as a part of its peak."""
    samples = np.random.default_rng(0).normal(size=1_000_000)
    peer, grid = stats.gaussian_kde(samples), np.linspace(-5.5, 5.5, 256)
    width, exact = float(peer.covariance[0, 0] ** 0.5), peer(grid)
    reached = []
    for name, bandwidth in (("Given", width), ("Scott's, found in the call", "scott")):
        calls = (
            lambda: FFTKDE(bw=width).fit(samples).evaluate(grid),
            lambda bandwidth=bandwidth: particles.gaussian_kde(samples, grid, bandwidth, backend="cpu"),
        )
        errors = [np.abs(call() - exact).max() / exact.max() for call in calls]
        reached.append(
            report(name, in_turns(calls, 51), Work(bytes=samples.nbytes), *errors) >= 2 and errors[1] <= 1e-4
        )
    return all(reached)


def large() -> bool:
    seconds, kib = map(
        float, subprocess.run([sys.executable, "-c", LARGE], stdout=subprocess.PIPE, check=True).stdout.split()
    )
    print(f"10,000,000 particles: {seconds:.2f} s, and a peak of {kib * 1024 / 1e6:.0f} MB for the whole process")
    return kib * 1024 < 1e9


def main() -> None:
    print(describe_machine())
    x = np.linspace(0, 1, 256)
    ring = {
        "m0": 2 + np.sin(2 * np.pi * x),
        "U": np.cos(2 * np.pi * x) / 10,
        "Nt": 50,
        "bounds": (0, 1),
        "T": 1,
        "sigma": 0.3,
    }
    print("| Problem | reference | cpu | Ratio | Range over the rounds | Limit | Error, of the peak |")
    reached = [solve("Linear-quadratic", problems.linear_quadratic().arguments), solve("Spread over a ring", ring)]
    print("| Bandwidth | FFTKDE | cpu | Ratio | Range over the rounds | Limit | FFTKDE's error | cpu's error |")
    sys.exit(0 if all([*reached, kde(), large()]) else "a figure misses its floor")


if __name__ == "__main__":
    main()
