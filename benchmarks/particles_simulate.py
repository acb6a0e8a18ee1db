"""`particles.simulate` against a plain Numba loop and diffrax, and how its time and memory grow."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

import numba
import numpy as np
from measuring import comparison_cells, median_ratio, peak_memory_bytes, time_in_turns
from recording import Results

from speedproof import particles
from speedproof.device import limit_threads

PATHS = 100_000
STEPS = 1000
DT = 0.001
LORENZ = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"]
START = (1.0, 1.0, 20.0)


@numba.njit(fastmath=True)
def lorenz_loop(rng: np.random.Generator) -> np.ndarray:
    """NumPy's `Generator` is the quickest source of normal numbers that Numba has."""
    final = np.empty((PATHS, 3))
    root_dt = np.sqrt(DT)
    for path in range(PATHS):
        x, y, z = START
        for _ in range(STEPS):
            x, y, z = (
                x + 10 * (y - x) * DT + root_dt * rng.standard_normal(),
                y + (x * (28 - z) - y) * DT + root_dt * rng.standard_normal(),
                z + (x * y - 8 / 3 * z) * DT + root_dt * rng.standard_normal(),
            )
        final[path] = x, y, z
    return final


@numba.njit(fastmath=True)
def kuramoto_loop(rng: np.random.Generator) -> np.ndarray:
    phases, sines, cosines = np.zeros(PATHS), np.empty(PATHS), np.empty(PATHS)
    for _ in range(STEPS):
        for i in range(PATHS):
            sines[i], cosines[i] = np.sin(phases[i]), np.cos(phases[i])
        mean_sine, mean_cosine = sines.mean(), cosines.mean()
        for i in range(PATHS):
            phases[i] += (
                2 * (mean_sine * cosines[i] - mean_cosine * sines[i]) * DT + np.sqrt(DT) * rng.standard_normal()
            )
    return phases


@numba.njit(fastmath=True)
def exit_loop(rng: np.random.Generator) -> np.ndarray:
    """A path ends as soon as it leaves (0, 1), or touches a wall within a step."""
    times = np.empty(PATHS)
    for path in range(PATHS):
        x, step = 0.5, 0
        while True:
            new = x + np.sqrt(DT) * rng.standard_normal()
            step += 1
            exponent = -2 * min(x * new, (1 - x) * (1 - new)) / DT
            if exponent >= 0 or (exponent > -40 and rng.random() < np.exp(exponent)):
                break
            x = new
        times[path] = (step - 0.5) * DT
    return times


def lorenz_in_diffrax() -> Callable[[], np.ndarray]:
    """Return diffrax's quickest way: float32, all paths as one state, and Brownian steps that can't be revisited."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    os.environ["JAX_PLATFORMS"] = "cpu"
    import diffrax
    import jax
    import jax.numpy as jnp
    import lineax

    def drift(_time, state, _arguments):
        x, y, z = state
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    @jax.jit
    def solve(key):
        start = jnp.tile(jnp.array(START)[:, None], PATHS)
        identity = lineax.IdentityLinearOperator(jax.ShapeDtypeStruct(start.shape, start.dtype))
        noise = diffrax.ControlTerm(lambda *_: identity, diffrax.UnsafeBrownianPath(start.shape, key))
        terms = diffrax.MultiTerm(diffrax.ODETerm(drift), noise)
        solution = diffrax.diffeqsolve(terms, diffrax.Euler(), 0, STEPS * DT, DT, start, adjoint=diffrax.ForwardMode())
        return solution.ys[0].T

    return lambda: np.asarray(solve(jax.random.key(0)))


def lorenz_in_numpy(x: np.ndarray) -> list[np.ndarray]:
    x, y, z = x.T
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def lorenz(paths: int = PATHS, steps: int = STEPS, drift: object = LORENZ) -> np.ndarray:
    return particles.simulate(START, drift, 1, T=steps * DT, Nt=steps, num_particles=paths, backend="cpu").positions


def kuramoto() -> np.ndarray:
    drift = "2*(mean(sin(x))*cos(x) - mean(cos(x))*sin(x))"
    return particles.simulate(0, drift, 1, T=STEPS * DT, Nt=STEPS, num_particles=PATHS, backend="cpu").positions[:, 0]


def exit_times() -> np.ndarray:
    walls = {"bounds": (0, 1), "boundary": "absorbing"}
    return particles.simulate(0.5, 0, 1, T=5000 * DT, Nt=5000, num_particles=PATHS, **walls, backend="cpu").exit_times


def compare(results: Results, problem: str, peer_name: str, peer: Callable, ours: Callable, floor: float = 0) -> float:
    """Time both, after checking that they sample the same distribution. Our call also records the moments."""
    theirs, mine = peer(), ours()
    deviation = theirs.std(axis=0, dtype=float)
    agrees = np.all(np.abs(theirs.mean(axis=0, dtype=float) - mine.mean(axis=0)) < 6 * deviation / np.sqrt(PATHS))
    results.require(agrees and np.allclose(mine.std(axis=0), deviation, rtol=0.03), f"{problem} as in {peer_name}")

    seconds = time_in_turns([peer, ours], 5)
    cells = comparison_cells(seconds, None)
    del cells["Limit"]
    results.add_row({"Problem": problem, "Against": peer_name, **cells})
    results.require(median_ratio(seconds) >= floor, f"{problem} at {floor}× {peer_name}")
    return median_ratio(seconds)


def print_size(paths: int, steps: int) -> None:
    """Runs in a process of its own, so that the peak memory is that of this size."""
    with limit_threads(1):
        lorenz(512, 1)
        seconds = []
        for _ in range(3):
            started = time.perf_counter()
            lorenz(paths, steps)
            seconds.append(time.perf_counter() - started)
    print(json.dumps([min(seconds), peak_memory_bytes()]))


def measure_growth(results: Results) -> None:
    costs, peaks = [], []
    for paths, steps in [(10_000, 1000), (100_000, 1000), (1_000_000, 1000), (10_000, 10_000), (10_000, 100_000)]:
        seconds, peak = json.loads(subprocess.check_output([sys.executable, __file__, str(paths), str(steps)]))
        costs.append(seconds / (paths * steps))
        peaks.append(peak)
        cells = {"Paths": f"{paths:,}", "Steps": f"{steps:,}", "One step of one path": f"{costs[-1] * 1e9:.1f} ns"}
        results.add_row({**cells, "Peak memory": f"{peak / 1e6:.0f} MB"}, table="simulate_growth")
    results.require(max(costs[1:]) < 1.5 * costs[0], "time that is linear in paths and steps")
    results.require(peaks[-1] < 1.02 * peaks[-2], "memory that doesn't grow with steps")


def main() -> None:
    results = Results("particles_simulate")
    measure_growth(results)
    if hasattr(os, "sched_setaffinity"):  # JAX starts threads of its own, which this keeps on the one core too.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    def seeded(loop: Callable) -> Callable[[], np.ndarray]:
        return lambda: loop(np.random.default_rng(0))

    ratio = compare(results, "Lorenz", "A Numba loop", seeded(lorenz_loop), lorenz, floor=2.5)
    results.add_headline("100,000 paths of the noisy Lorenz system", "a Numba loop", ratio)
    if importlib.util.find_spec("diffrax"):
        compare(results, "Lorenz", "diffrax, in float32", lorenz_in_diffrax(), lorenz, floor=1)
    else:
        results.require(False, "diffrax, which is not installed")
    as_function = functools.partial(lorenz, drift=lorenz_in_numpy)
    compare(results, "Lorenz", "Our own, with a Python function", as_function, lorenz, floor=1)
    compare(results, "Kuramoto", "A Numba loop", seeded(kuramoto_loop), kuramoto, floor=1)
    compare(results, "Exit from an interval", "A Numba loop", seeded(exit_loop), exit_times)
    results.finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        print_size(*map(int, sys.argv[1:]))
    else:
        main()
