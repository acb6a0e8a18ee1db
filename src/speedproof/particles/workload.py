"""The particle solver and the simulator as a workload of the workflow. `jobs/` has what each kind of case does."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.device import Device
from speedproof.errors import InputError
from speedproof.harness.contract import Data, LargeCase, Lines, Maps, Tolerance, Variant, Work, Workload
from speedproof.particles.api import estimates, steps
from speedproof.particles.api.comparisons import compare_boundaries_and_weights
from speedproof.particles.api.solve import solve_fp_system
from speedproof.particles.jobs.base import Job, LineFigure
from speedproof.particles.jobs.simulate import SimulateJob
from speedproof.particles.jobs.solve import SolveJob, merge_densities
from speedproof.particles.kde.comparisons import compare_scattered_densities
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.comparisons import compare_simulations

_JOBS: dict[str, Job] = {"solve": SolveJob(), "simulate": SimulateJob()}
_DEFAULT_JOB = "solve"

_SWEEP = {"lq_1e3": 1_000, "lq_5e3": 5_000, "lq_1e4": 10_000, "lq_5e4": 50_000, "lq_1e5": 100_000}
_SWEEP_ENDS = ("lq_1e3", "lq_1e5")
_LORENZ = {"job": "simulate", "problem": "lorenz"}

# The reference rounds its functions and its means in its own way, and a chaotic SDE amplifies that.
_SAME_PATHS = Tolerance(norm=1e-9, equal_nan=True)
_SAME_RECORDS = Tolerance(atol=1e-12, of_peak=1e-9, equal_nan=True)


class Particles(Workload):
    """Solves the Fokker-Planck equation, or simulates an SDE. A case's `job` says which."""

    name = "particles"
    cases = {
        **{name: {"problem": "lq", "num_particles": count} for name, count in _SWEEP.items()},
        # The report's findings are about the last case's job, so these stand before the solver's last.
        "lorenz": {**_LORENZ, "num_particles": 20_000},
        "kuramoto": {"job": "simulate", "problem": "kuramoto", "num_particles": 10_000},
        "lq_game": {"problem": "lq_game", "num_particles": 10_000},
        "crowd": {"problem": "crowd", "num_particles": 5_000, "nodes": 40, "Nt": 25},
        "crowd_1e5": {"problem": "crowd", "num_particles": 100_000, "nodes": 64},
        "lq_1e6": {"problem": "lq", "num_particles": 1_000_000},
        # So many particles have a noise of only 0.1%, and the tuned paths bin them alike, so they must agree closely.
        "lq_1e7": LargeCase(
            {"problem": "lq", "num_particles": 10_000_000},
            sample=16,
            memory_gb=2,
            tolerances={"density": Tolerance(of_peak=1e-4)},
        ),
        # The tuned paths are the same, bit for bit.
        "lorenz_2e6": LargeCase(
            {**_LORENZ, "num_particles": 2_000_000}, sample=16, memory_gb=1, tolerances={"positions": Tolerance()}
        ),
    }
    scales = {
        "default": [*_SWEEP, "lorenz", "kuramoto", "lq_game", "crowd"],
        "check": ["lq_1e3", "lq_1e5", "lorenz", "kuramoto", "crowd", "lq_1e7", "lorenz_2e6"],
    }
    tolerances = {
        "density": Tolerance(of_peak=0.01),
        **dict.fromkeys(("positions", "exit_times", "exit_positions"), _SAME_PATHS),
        **dict.fromkeys(("mean", "covariance", "averages", "marginals"), _SAME_RECORDS),
        # These are listed so that a tolerance for an output of the other job isn't taken for a misspelling of one.
        **dict.fromkeys(("particles", "times", "survival", "diverged", "exit_sides"), Tolerance()),
    }
    variants = {
        "direct": Variant("cpu", {"variant": "direct"}, cases=_SWEEP_ENDS),
        "mixed": Variant("cpu", {"variant": "mixed"}, cases=_SWEEP_ENDS),
        "torch": Variant("cpu", {"variant": "torch"}, cases=("lq_1e5",), needs=("torch",)),
        "cuda_direct": Variant("cuda", {"variant": "direct"}, cases=_SWEEP_ENDS),
        "cuda_mixed": Variant("cuda", {"variant": "mixed"}, cases=_SWEEP_ENDS),
        # Advisory, since torch may lack a card that CuPy has.
        "cuda_torch": Variant(
            "cuda", {"variant": "torch"}, needs_gpu=True, advisory=True, cases=("lq_1e5",), needs=("torch",)
        ),
    }
    stage_kinds = {
        "Drift": "elementwise",
        "Noise": "elementwise",
        "Step": "elementwise",
        "Density": "scatter",
        "Smooth": "scatter",
        "Choose bins": "reduction",
        "Move and bin": "fused",
        "Move": "fused",
        "Bin": "scatter",
        "Means": "reduction",
        "Record": "reduction",
        "Move and record": "fused",
    }

    def check_case(self, case: Data) -> None:
        """Refuse a case whose job or keys are wrong."""
        job = _job_of(case)
        for name, other in _JOBS.items():
            for key in case:
                if key in other.keys and key not in job.keys:
                    raise InputError(f"{key} is a key of job: {name}; name that job, or drop the key.")
        job.check_case(_without_job(case))

    def prepare(self, case: Data, rng: np.random.Generator) -> Data:
        """Build or read the problem. If the case names its job, so does the data, for the other methods."""
        data = _job_of(case).prepare(_without_job(case), rng)
        if "job" in case:
            return {**data, "job": case["job"]}
        return data

    def reference(self, data: Data) -> Data:
        """Run the job with NumPy and SciPy."""
        return _job_of(data).run(data, "reference", None)

    def cpu(self, data: Data, variant: str | None = None) -> Data:
        """Run the job on the tuned CPU path."""
        return _job_of(data).run(data, "cpu", variant)

    def cuda(self, data: Data, device: Device, variant: str | None = None) -> Data:
        """Run the job on a GPU or its emulator."""
        return _job_of(data).run(data, device, variant)

    def count(self, data: Data) -> int:
        """Return the number of items. An item is a tile of particles, which draw their noise together."""
        return math.ceil(_job_of(data).particle_count(data) / TILE)

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of a run of tiles."""
        if (np.diff(indices) != 1).any():
            raise InputError("only consecutive tiles of particles can be selected.")
        job = _job_of(data)
        first = int(indices[0]) * TILE
        return job.select(data, slice(first, min(first + len(indices) * TILE, job.particle_count(data))))

    def check_shards(self, data: Data) -> None:
        """Refuse shards that would not merge into the case's result."""
        _job_of(data).check_shards(data)

    def merge(self, parts: Sequence[Data]) -> Data:
        """Return the density of all the shards. Only the job `solve` has any."""
        return merge_densities(parts)

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Return roughly the reference's bytes of memory and its seconds."""
        return _job_of(case).demand(_without_job(case), input_bytes)

    def size(self, data: Data) -> tuple[int, str]:
        """Return the case's size, in the unit of its job's GPU crossover."""
        return _job_of(data).size(data)

    def work(self, data: Data) -> Work:
        """Return the least that a tuned path must do."""
        return Work(**vars(_job_of(data).work(data)), dtype="float64")

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Measure the outputs and, where the answer is known, compare them with it."""
        return _job_of(data).check(data, outputs)

    def compare_other_kernels(
        self, rng: np.random.Generator, device: Device
    ) -> Iterator[tuple[str, object, object, Tolerance]]:
        """Solve in 2-D, and call the functions for points, all with arrays on the device. Then simulate."""
        field = rng.random((6, 7))
        U = rng.normal(size=(3, 6, 7)) / 10
        samples = rng.normal(size=600).astype(np.float32)
        nodes = np.linspace(3, -3, 20)  # Descending, so that the result must be reordered.
        solve = partial(solve_fp_system, field, bounds=(0, 1), T=0.2, sigma=0.3, num_particles=600, keep_on_gpu=True)
        sample = partial(steps.sample_from_density, num_particles=600, bounds=(0, 1), keep_on_gpu=True)
        estimated, exact = Tolerance(of_peak=0.01), Tolerance(atol=1e-9)
        calls: list[tuple[str, Callable[..., object], np.ndarray, Tolerance]] = [
            ("2-D solve", solve, U, estimated),
            ("2-D solve in float32", partial(solve, variant="mixed"), U, estimated),
            ("adaptive KDE", partial(estimates.gaussian_kde, grid=nodes, bandwidth="adaptive"), samples, estimated),
            ("adaptive bandwidths", partial(estimates.adaptive_bandwidth, keep_on_gpu=True), samples, estimated),
            ("histogram of integers", partial(estimates.histogram, grid=[0, 1, 2]), rng.integers(3, size=600), exact),
            ("sampling", sample, field, exact),
        ]
        for name, call, array, tolerance in calls:
            yield name, call(device.upload(array), backend=device), call(array, backend="reference"), tolerance
        for name, result, expected in compare_boundaries_and_weights(rng, device):
            yield name, result, expected, estimated
        for name, result, right_result, fraction in compare_simulations(rng, device):
            yield name, result, right_result, Tolerance(of_peak=fraction)
        for name, result, right_result in compare_scattered_densities(rng, device):
            yield name, result, right_result, Tolerance(of_peak=1e-4)

    def figures(self, data: Data, outputs: Data) -> Iterator[Lines | Maps]:
        """Yield the job's figures."""
        for figure in _job_of(data).figures(data, outputs):
            if isinstance(figure, LineFigure):
                yield Lines(**vars(figure))
            else:
                yield Maps(**vars(figure))


def _job_of(case_or_data: Data) -> Job:
    name = case_or_data.get("job", _DEFAULT_JOB)
    if not isinstance(name, str) or name not in _JOBS:
        raise InputError(unknown_name("job", name, _JOBS))
    return _JOBS[name]


def _without_job(case: Data) -> Data:
    return {key: value for key, value in case.items() if key != "job"}
