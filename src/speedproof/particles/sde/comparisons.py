"""Small simulations that together launch every kernel and use every basic operation, for `gpu-check`."""

from collections.abc import Iterator

import numpy as np

from speedproof.device import Device
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.dispatch import Simulator
from speedproof.particles.sde.types import Outcome, Sde

_COUNT = 600  # More than one tile.
_ROUNDING = 1e-11


def small_sdes(rng: np.random.Generator) -> dict[str, Sde]:
    """Return an SDE without means and one with, by name. A thread has two particles of one, and four of the other."""
    seed = int(rng.integers(2**63))
    with_walls = require_sde(
        rng.uniform(-1, 1, (_COUNT, 3)),
        drift=["sin(y) - tanh(x)", "atan2(x, 1 + z**2) + (t > 0.1)", "log(2 + x) * exp(-y)"],
        sigma=["sqrt(1 + abs(x))", 1, 0.5],
        scheme="milstein",
        bounds=(-1, 1),
        boundary=["absorbing", "reflecting", "periodic"],
        T=0.3,
        Nt=5,
        seed=seed,
        record_every=2,
        averages=["x*y"],
        # Only the first is small enough for shared memory.
        marginals={"x": np.linspace(-1, 1, 11), "y": np.linspace(-1, 1, 3000)},
    )
    with_means = require_sde(
        0,
        drift="w + mean(sin(x)) - x",
        sigma=0.5,
        parameters={"w": rng.normal(size=_COUNT)},
        num_particles=_COUNT,
        T=1,
        Nt=130,  # Enough for a CUDA graph.
        seed=seed,
        record_every=50,
    )
    return {"SDE with walls": with_walls, "SDE with means": with_means}


def compare_simulations(
    rng: np.random.Generator, device: Device
) -> Iterator[tuple[str, np.ndarray, np.ndarray, float]]:
    """Yield a name, a result of `device`, the CPU's, and the error allowed as a fraction of the peak."""
    for name, sde in small_sdes(rng).items():
        actual, expected = (Simulator(sde, backend).run(None) for backend in (device, "cpu"))
        yield f"{name}: paths and counts", _exact_values(actual), _exact_values(expected), 0
        yield f"{name}: moments", _rounded_values(actual), _rounded_values(expected), _ROUNDING


def _exact_values(outcome: Outcome) -> np.ndarray:
    stop_times = np.nan_to_num(outcome.stop_times, nan=-1)
    return np.concatenate([outcome.positions.ravel(), outcome.status, stop_times, outcome.records.counts.ravel()])


def _rounded_values(outcome: Outcome) -> np.ndarray:
    records = outcome.records
    return np.concatenate([records.moving, records.mean.ravel(), records.products.ravel(), records.sums.ravel()])
