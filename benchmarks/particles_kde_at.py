"""`kde_at` against SciPy, and the Improved Sheather-Jones bandwidth against KDEpy's."""

import numpy as np
from measuring import comparison_cells, median_ratio, time_in_turns
from recording import Results
from scipy import stats

from speedproof import Work, particles
from speedproof.particles.kde.sheather_jones import isj_bandwidth

SCIPY_PAIRS = 5 * 10**7  # SciPy's time is proportional to the points, so it gets only some, and its time is scaled.
# The axes, the samples, the points, and the least ratio.
CASES = [
    (1, 10_000, 10_000, 200),
    (1, 1_000_000, 1_000_000, 50_000),
    (2, 10_000, 10_000, 100),
    (2, 1_000_000, 1_000_000, 20_000),
    (3, 100_000, 10_000, 30),
    (8, 100_000, 10_000, 10),
    (16, 100_000, 10_000, 10),
]


def compare_densities(results: Results, ndim: int, count: int, point_count: int, floor: float) -> None:
    """Both sides find Scott's bandwidth. The error is the largest relative one, from the peak to the least density."""
    rng = np.random.default_rng(0)
    samples, points = rng.normal(size=(count, ndim)), rng.normal(size=(point_count, ndim))
    density = particles.kde_at(samples, points, backend="cpu")
    timed = points[: SCIPY_PAIRS // count]
    scipy_kde = stats.gaussian_kde(samples.T)
    calls = (
        lambda: scipy_kde(timed.T),
        lambda: particles.kde_at(samples, points, backend="cpu"),
        lambda: stats.gaussian_kde(samples.T),
    )
    seconds = time_in_turns(calls, 3)
    seconds[0] = seconds[2] + seconds[0] * point_count / len(timed)

    checked = density.argsort()[np.geomspace(1, point_count, 50).astype(int) - 1]
    error = np.abs(density[checked] / scipy_kde(points[checked].T) - 1).max()
    cells = comparison_cells(seconds, Work(bytes=samples.nbytes + points.nbytes + density.nbytes))
    sizes = {"Axes": str(ndim), "Samples": f"{count:,}", "Points": f"{point_count:,}"}
    results.add_row({**sizes, **cells, "Relative error": f"{error:.0e}"})
    results.require(median_ratio(seconds) >= floor and error <= 1e-4, f"{count:,} in {ndim}-D at {floor}×, within 1e-4")


def compare_bandwidths(results: Results, count: int) -> None:
    """Errors are against the bandwidth that theory gives for normal samples."""
    from KDEpy.bw_selection import improved_sheather_jones

    samples = np.random.default_rng(0).normal(size=(count, 1))
    best = (4 / (3 * count)) ** 0.2
    calls = (lambda: improved_sheather_jones(samples), lambda: isj_bandwidth(samples)[0])
    their_error, our_error = (call() / best - 1 for call in calls)
    seconds = time_in_turns(calls, 21)
    cells = comparison_cells(seconds, Work(bytes=samples.nbytes))
    errors = {"Its error": f"{their_error:+.0%}", "Our error": f"{our_error:+.0%}"}
    results.add_row({"Samples": f"{count:,}", **cells, **errors}, table="isj")
    results.require(median_ratio(seconds) >= 1 and abs(our_error) <= 0.1, f"ISJ of {count:,} ahead, within 10%")


def main() -> None:
    results = Results("particles_kde_at")
    for case in CASES:
        compare_densities(results, *case)
    for count in (10_000, 1_000_000):
        compare_bandwidths(results, count)
    results.finish()


if __name__ == "__main__":
    main()
