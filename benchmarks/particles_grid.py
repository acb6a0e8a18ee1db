"""The grid method against the particles and against py-pde, on the linear-quadratic problem in 1-D and 2-D.

Every solver returns the density at 51 times. Its error is the largest difference from the continuous solution at its
own nodes, as a fraction of that frame's peak. `docs/tools/error_against_time.py` draws the table "grid_curves".
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pde
from measuring import format_ratio, median_ratio, time_in_turns
from recording import Results

from speedproof import particles
from speedproof.device import limit_threads
from speedproof.particles.synthetic import normal
from speedproof.report.formatting import duration

BOUNDS = (-2.0, 3.0)
SIGMA = 0.5
STEPS = 50
TIMES = np.linspace(0, 1, STEPS + 1)

# By the number of axes.
GRID_NODES = {
    1: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 256, 384, 512),
    2: (32, 48, 64, 80, 96, 112, 128, 160, 192, 256),
}
PARTICLE_COUNTS = {1: (10**3, 10**4, 10**5, 10**6), 2: (10**4, 10**5, 10**6)}
ROUNDS = {1: 41, 2: 3}
PARTICLE_NODES = {1: 256, 2: 96}
PEER_CELLS = {1: (128, 256, 512), 2: (128, 256)}
# Euler's method is py-pde's best solver here: at its limit of stability, its error in time is already about as small as
# the error in space. Its Runge-Kutta and Adams-Bashforth steps, and SciPy's, take several times as long for no gain.
# The two errors partly cancel at a shorter step, so that is tried too. These are fractions of the longest stable step.
PEER_STEPS = (1.0, 0.4)


@dataclass(frozen=True)
class Run:
    """One solver at one size."""

    method: str
    size: str
    solve: Callable[[], np.ndarray]
    error: float
    solve_barely: Callable[[], np.ndarray] | None = None
    """For py-pde: the same with its compiled stepper alone, without its controller and its storage."""


def exact_density(axis: np.ndarray, ndim: int) -> np.ndarray:
    """Return the solution for the drift -x on each axis, from a normal start with mean 1 and variance 0.04."""
    decay = np.exp(-TIMES)[:, None]
    density = normal(axis, decay, 0.04 * decay**2 + SIGMA**2 / 2 * (1 - decay**2))
    if ndim == 1:
        return density
    return density[:, :, None] * density[:, None, :]


def checked_run(method: str, size: str, solve: Callable[[], np.ndarray], exact: np.ndarray) -> Run:
    """Solve once, which also compiles, and note the error."""
    errors = np.abs(solve() - exact).reshape(len(exact), -1).max(axis=1)
    return Run(method, size, solve, float((errors / exact.reshape(len(exact), -1).max(axis=1)).max()))


def our_run(method: str, size: str, ndim: int, nodes: int, **options: object) -> Run:
    axis = np.linspace(*BOUNDS, nodes)
    exact = exact_density(axis, ndim)
    U = functools.reduce(np.add.outer, [axis**2] * ndim)
    problem = {"Nt": STEPS, "bounds": BOUNDS, "T": 1, "sigma": SIGMA, "boundary": "reflecting", "backend": "cpu"}
    solve = functools.partial(particles.solve_fp_system, exact[0], U, **problem, **options, method=method)
    return checked_run(method, size, solve, exact)


class LinearQuadratic(pde.PDEBase):
    """The equation from py-pde's compiled operators, which is quicker than from a formula in a text."""

    def __init__(self, grid: pde.CartesianGrid) -> None:
        super().__init__()
        laplace = grid.make_operator("laplace", bc={"derivative": 0}, backend="numba")
        divergence = grid.make_operator("divergence", bc={"value": 0}, backend="numba")
        position = np.ascontiguousarray(np.moveaxis(grid.cell_coords, -1, 0))

        def rate(density: np.ndarray, t: float) -> np.ndarray:
            return SIGMA**2 / 2 * laplace(density) + divergence(position * density)

        self._rate = rate

    def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
        return pde.ScalarField(state.grid, self._rate(state.data, t))

    def make_evolution_rate(self, state: pde.ScalarField, backend: object) -> Callable[[np.ndarray, float], np.ndarray]:
        return self._rate


def peer_runs(ndim: int, cells: int) -> list[Run]:
    """Return py-pde's runs on one grid. Its set-up and its compilation are done here, and so are never timed."""
    grid = pde.CartesianGrid([BOUNDS] * ndim, cells)
    exact = exact_density(grid.axes_coords[0], ndim)
    equation = LinearQuadratic(grid)
    state = pde.ScalarField(grid)
    longest_step = grid.discretization[0] ** 2 / (SIGMA**2 * ndim)

    def solve(solver: pde.solvers.EulerSolver) -> np.ndarray:
        state.data[...] = exact[0]
        storage = pde.MemoryStorage()
        pde.Controller(solver, t_range=1, tracker=storage.tracker(1 / STEPS)).run(state, solver.info["dt"])
        return storage.data

    def solve_barely(stepper: Callable[[pde.ScalarField, float, float], float]) -> np.ndarray:
        density = np.empty_like(exact)
        density[0] = state.data[...] = exact[0]
        for frame in range(1, STEPS + 1):
            stepper(state, TIMES[frame - 1], TIMES[frame])
            density[frame] = state.data
        return density

    runs = []
    for fraction in PEER_STEPS:
        steps = STEPS * math.ceil(1 / (STEPS * fraction * longest_step))
        solver = pde.solvers.EulerSolver(equation, backend="numba")
        stepper = solver.make_stepper(state, 1 / steps)
        solver.make_stepper = lambda *_, stepper=stepper, **__: stepper  # Each run would compile it again.
        run = checked_run("py-pde", f"{cells} cells, {steps:,} steps", functools.partial(solve, solver), exact)
        runs.append(replace(run, solve_barely=functools.partial(solve_barely, stepper)))
    return runs


def compare(results: Results, ndim: int, rival: Run, error: float, grid_runs: list[Run]) -> float:
    """Time `rival` beside the coarsest grid that is within `error`, and return how many times as fast that is."""
    ours = next((run for run in grid_runs if run.error <= error), grid_runs[-1])
    results.require(ours.error <= error, f"an error of {error:.3%} in {ndim}-D")
    calls = [rival.solve, ours.solve]
    if rival.solve_barely is not None:
        calls.append(rival.solve_barely)
    seconds = time_in_turns(calls, ROUNDS[ndim])

    its_seconds, our_seconds = np.median(seconds[:2], axis=1)
    cells = {
        "Axes": str(ndim),
        "Against": f"{rival.method}: {rival.size}",
        "Its error": f"{rival.error:.3%}",
        "Its time": duration(its_seconds),
        "Grid": ours.size,
        "Our error": f"{ours.error:.3%}",
        "Our time": duration(our_seconds),
        "Ratio": f"{format_ratio(median_ratio(seconds))}×",
        "To its stepper alone": "None",
    }
    if rival.solve_barely is not None:
        cells["To its stepper alone"] = f"{format_ratio(median_ratio(seconds[[2, 1]]))}×"
    results.add_row(cells)
    return median_ratio(seconds)


def record_curves(results: Results, ndim: int, runs: list[Run]) -> None:
    for run in runs:
        solve = run.solve_barely or run.solve
        seconds = time_in_turns([solve], 1)
        if seconds.max() < 0.1:
            seconds = time_in_turns([solve], 9)
        cells = {"Axes": str(ndim), "Method": run.method, "Size": run.size, "Error": f"{run.error:.3e}"}
        results.add_row({**cells, "Seconds": f"{np.median(seconds):.3e}"}, table="grid_curves")


def main() -> None:
    pde.config["backend.numba.multithreading"] = "never"
    results = Results("particles_grid")
    for ndim in (1, 2):
        with limit_threads(1):
            grid_runs = [our_run("grid", f"{nodes} nodes", ndim, nodes) for nodes in GRID_NODES[ndim]]
            particle_runs = {
                count: our_run("particles", f"{count:,}", ndim, PARTICLE_NODES[ndim], num_particles=count)
                for count in PARTICLE_COUNTS[ndim]
            }
            peers = [run for cells in PEER_CELLS[ndim] for run in peer_runs(ndim, cells)]

        if ndim == 1:
            ratio = compare(results, ndim, particle_runs[100_000], 1e-3, grid_runs)
            results.require(ratio >= 20, "0.1% of the peak 20 times sooner than 100,000 particles")
        for peer in peers:
            ratio = compare(results, ndim, peer, peer.error, grid_runs)
            results.require(ratio > 1, f"ahead of py-pde in {ndim}-D with {peer.size}")
        record_curves(results, ndim, [*grid_runs, *particle_runs.values(), *peers])
    results.finish()


if __name__ == "__main__":
    main()
