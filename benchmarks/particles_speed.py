"""The particle solver against its reference, `gaussian_kde` against KDEpy, and the memory of a large solve."""

import json
import subprocess
import sys
import time

import numpy as np
from measuring import comparison_cells, median_ratio, peak_memory_bytes, time_in_turns
from recording import Results

from speedproof import Work, particles
from speedproof.device import limit_threads
from speedproof.particles import synthetic
from speedproof.particles.jobs.solve import MOVE_FLOPS

PARTICLES = 100_000


def ring_problem() -> dict:
    """Return a problem whose particles are spread over all nodes, which is SciPy's best case."""
    x = np.linspace(0, 1, 256)
    m0 = 2 + np.sin(2 * np.pi * x)
    U = np.cos(2 * np.pi * x) / 10
    return {"m0": m0, "U": U, "Nt": 50, "bounds": (0, 1), "T": 1, "sigma": 0.3}


def compare_solves(results: Results, title: str, arguments: dict) -> float:
    densities = {}

    def solve(backend: str) -> None:
        densities[backend] = particles.solve_fp_system(**arguments, num_particles=PARTICLES, backend=backend)

    solve("cpu")
    seconds = time_in_turns([lambda: solve("reference"), lambda: solve("cpu")], 3)
    peaks = densities["reference"].max(axis=1)
    error = (np.abs(densities["cpu"] - densities["reference"]).max(axis=1) / peaks).max()
    work = Work(flops=PARTICLES * len(peaks) * MOVE_FLOPS[1], dtype="float64")
    results.add_row({"Problem": title, **comparison_cells(seconds, work), "Error, of the peak": f"{error:.0e}"})
    results.require(median_ratio(seconds) >= 200 and error <= 0.01, f"{title} at 200×, within 1%")
    return median_ratio(seconds)


def compare_kdes(results: Results) -> None:
    """KDEpy always gets the bandwidth as a number. Errors are against SciPy, as a fraction of its peak."""
    from KDEpy import FFTKDE
    from scipy import stats

    samples = np.random.default_rng(0).normal(size=1_000_000)
    grid = np.linspace(-5.5, 5.5, 256)
    scipy_kde = stats.gaussian_kde(samples)
    width = float(scipy_kde.covariance[0, 0] ** 0.5)
    exact = scipy_kde(grid)

    for title, bandwidth in (("Given", width), ("Scott's, found in the call", "scott")):
        calls = (
            lambda: FFTKDE(bw=width).fit(samples).evaluate(grid),
            lambda bandwidth=bandwidth: particles.gaussian_kde(samples, grid, bandwidth, backend="cpu"),
        )
        their_error, our_error = (np.abs(call() - exact).max() / exact.max() for call in calls)
        seconds = time_in_turns(calls, 51)
        cells = comparison_cells(seconds, Work(bytes=samples.nbytes))
        errors = {"Its error": f"{their_error:.0e}", "Our error": f"{our_error:.0e}"}
        results.add_row({"Bandwidth": title, **cells, **errors}, table="kde")
        results.require(median_ratio(seconds) >= 2 and our_error <= 1e-4, "the KDE at 2×, within 1e-4")
        if title == "Given":
            results.add_headline("Kernel density of a million samples", "KDEpy", median_ratio(seconds))


def compare_hard_kdes(results: Results) -> None:
    """Narrow kernels, outliers and weights. Errors are against the plain sum at some nodes, as a fraction of its peak.

    KDEpy refuses samples beyond its grid, so its time for a case with an outlier is that without the outlier.
    """
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(1_000_000, 2))
    line, few = plane[:, :1].copy(), plane[:200_000]
    weights = rng.exponential(size=len(plane))
    for title, samples, bandwidth, options in (
        ("2-D, bandwidth 0.12", plane, 0.12, {}),
        ("2-D, bandwidth 0.1", plane, 0.1, {}),
        ("2-D, bandwidth 0.05", plane, 0.05, {}),
        ("2-D, bandwidth 0.1, with weights", plane, 0.1, {"weights": weights}),
        ("2-D, 200,000 samples, Scott's", few, "scott", {}),
        ("The same, with an outlier", few, "scott", {"outlier": -9999}),
        ("1-D, Scott's", line, "scott", {}),
        ("The same, with an outlier", line, "scott", {"outlier": -9999}),
        ("1-D, bandwidth 0.1, with weights", line, 0.1, {"weights": weights}),
    ):
        compare_hard_kde(results, title, samples, bandwidth, **options)


def compare_hard_kde(
    results: Results,
    title: str,
    samples: np.ndarray,
    bandwidth: str | float,
    weights: np.ndarray | None = None,
    outlier: float | None = None,
) -> None:
    from KDEpy import FFTKDE
    from scipy import stats

    count, axes = samples.shape
    nodes = np.linspace(-6, 6, 256)
    all_nodes = np.column_stack([axis.ravel() for axis in np.meshgrid(*[nodes] * axes, indexing="ij")])
    width = bandwidth
    if bandwidth == "scott":
        width = count ** (-1 / (axes + 4))
    our_samples = samples.copy()
    if outlier is not None:
        our_samples[count // 3] = outlier
    calls = (
        lambda: FFTKDE(bw=width).fit(samples, weights).evaluate(all_nodes),
        lambda: particles.gaussian_kde(our_samples, [nodes] * axes, bandwidth, weights=weights, backend="cpu"),
    )

    some = np.arange(88, 168, 8)  # Along the diagonal, through the peak.
    if bandwidth == "scott":
        exact = stats.gaussian_kde(our_samples.T)([nodes[some]] * axes)
    else:
        kernels = (stats.norm.pdf(our_samples, node, bandwidth).prod(axis=1) for node in nodes[some])
        exact = np.array([np.average(values, weights=weights) for values in kernels])
    error = np.abs(calls[1]()[(some,) * axes] - exact).max() / exact.max()
    seconds = time_in_turns(calls, 11)
    cells = comparison_cells(seconds, Work(bytes=samples.nbytes))
    results.add_row({"Case": title, **cells, "Our error": f"{error:.0e}"}, table="hard_kde")
    results.require(median_ratio(seconds) >= 1 and error <= 1e-4, f"{title}: ahead of KDEpy, within 1e-4")


def print_large_solve() -> None:
    """Runs in a process of its own, so that the peak memory is that of this solve."""
    arguments = synthetic.linear_quadratic().arguments
    with limit_threads(1):
        particles.solve_fp_system(**arguments, backend="cpu")
        started = time.perf_counter()
        particles.solve_fp_system(**arguments, num_particles=10**7, backend="cpu")
    print(json.dumps([time.perf_counter() - started, peak_memory_bytes()]))


def main() -> None:
    results = Results("particles_speed")
    compare_solves(results, "Linear-quadratic", synthetic.linear_quadratic().arguments)
    ratio = compare_solves(results, "Spread over a ring", ring_problem())
    results.add_headline("Fokker-Planck solve with 100,000 particles", "NumPy with SciPy's KDE", ratio)
    compare_kdes(results)
    compare_hard_kdes(results)

    seconds, peak_bytes = json.loads(subprocess.check_output([sys.executable, __file__, "large"]))
    cells = {"Particles": "10,000,000", "Time": f"{seconds:.2f} s", "Peak memory": f"{peak_bytes / 1e6:.0f} MB"}
    results.add_row(cells, table="large_solve")
    results.require(peak_bytes < 1e9, "ten million particles in 1 GB")
    results.finish()


if __name__ == "__main__":
    if sys.argv[1:] == ["large"]:
        print_large_solve()
    else:
        main()
