"""The job `solve`: the Fokker-Planck solve, on built-in problems or on a user's arrays.

A case's data holds `m0`, `U`, and the solver's other `arguments` as JSON. A built-in problem adds its name as `problem`
and, if it stays Gaussian, its exact `means` and `variances`. A game adds `residuals` and `converged`, and a shard adds
the number of its `first` particle.
"""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.device import Device
from speedproof.errors import InputError
from speedproof.particles import checks, synthetic
from speedproof.particles.api.solve import solve_fp_system
from speedproof.particles.calculation import build_calculation, load_calculation
from speedproof.particles.cuda.estimation import count_launches
from speedproof.particles.dispatch import DIRECT_SUM_MOVES, Solver, gpu_limits
from speedproof.particles.games.equilibrium import find_equilibrium
from speedproof.particles.io import cases
from speedproof.particles.io.settings import Settings, parse_numbers
from speedproof.particles.jobs.base import Data, Job, LineFigure, MapFigure, WorkCounts
from speedproof.particles.plot.density import snapshot_frames
from speedproof.particles.types import Grid

MOVE_FLOPS = {1: 3 + 3 + 3 + 4, 2: 18 + 6 + 8 + 12}
"""Of one move, by axes: the drift's interpolation, the step, the moments and the binning. Noise isn't counted."""

_TITLES = {"lq": "the linear-quadratic problem", "lq_game": "the LQ game", "crowd": "the crowd"}
_SWEEP_SHAPE = (51, 256)
_MAX_ERROR_OVER_THEORY = 2.5  # The theory gives the mean over seeds, and a case has only one.


@dataclass(frozen=True)
class _Arguments:
    """The arguments of `solve_fp_system` that a case's data holds as JSON. They were checked by `prepare`."""

    bounds: list[float] | list[list[float]]
    T: float
    sigma: float
    coefCT: float
    num_particles: int
    boundary: str
    bandwidth: str | float | list[float]
    seed: int
    density: str


class SolveJob(Job):
    """Solves for the density of the particles."""

    keys = cases.CASE_KEYS

    def check_case(self, case: Data) -> None:
        """Refuse a case whose keys are wrong."""
        cases.check_case(case)

    def prepare(self, case: Data, rng: np.random.Generator) -> Data:
        """Build or read the problem. A game is solved here, and every timed path then solves for its U."""
        case = {"seed": int(rng.integers(2**32)), **case}
        data: dict[str, object] = {}
        if "input" in case:
            settings = cases.input_settings(case)
            calculation = load_calculation(replace(settings, backend="cpu"), Path())
        else:
            settings, exact = cases.built_in_settings(case)
            calculation = build_calculation(replace(settings, backend="cpu"))
            data["problem"] = cases.problem_name(case)
            if exact is not None:
                data.update(means=exact.means, variances=exact.variances)

        U = calculation.problem.U
        if calculation.game is not None:
            game = find_equilibrium(calculation.game, calculation.crowd(calculation.game))
            U = game.U
            data.update(residuals=game.residuals, converged=game.converged)
        arguments = {field.name: getattr(settings, field.name) for field in dataclasses.fields(_Arguments)}
        return {**data, "m0": calculation.problem.m0, "U": U, "arguments": json.dumps(arguments)}

    def run(self, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return the density, and the number of particles by which `merge_densities` weights it."""
        arguments = json.loads(data["arguments"])
        if "first" in data:  # The public function can't start at a later particle.
            calculation = build_calculation(
                Settings(m0=data["m0"], U=data["U"], **arguments, backend=backend, variant=variant)
            )
            assert isinstance(calculation.solver, Solver)  # A case has no other method.
            density = calculation.solver.solve(replace(calculation.problem, first_particle=data["first"]))
        else:
            density = solve_fp_system(data["m0"], data["U"], **arguments, backend=backend, variant=variant)
        return {"density": density, "particles": arguments["num_particles"]}

    def particle_count(self, data: Data) -> int:
        """Return the number of particles."""
        return _arguments(data).num_particles

    def select(self, data: Data, particles: slice) -> Data:
        """Return the data of some particles, which keep their noise."""
        arguments = replace(_arguments(data), num_particles=particles.stop - particles.start)
        return {**data, "arguments": json.dumps(dataclasses.asdict(arguments)), "first": particles.start}

    def check_shards(self, data: Data) -> None:
        """Refuse shards whose kernels would differ."""
        arguments = _arguments(data)
        if isinstance(arguments.bandwidth, str) and arguments.density != "histogram":
            raise InputError(f"shards need a numeric bandwidth: {arguments.bandwidth!r} depends on all the particles.")

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Return roughly the reference's bytes of memory and its seconds."""
        count = require_int("num_particles", parse_numbers(case.get("num_particles", Settings.num_particles)), 1)
        return 100 * count + 10 * input_bytes, 4e-4 * count

    def size(self, data: Data) -> tuple[int, str]:
        """Return the size as the dispatcher counts it, for the crossover."""
        if _arguments(data).bandwidth == "adaptive":
            return _moves(data) * DIRECT_SUM_MOVES, "moves"
        return _moves(data), "moves"

    def work(self, data: Data) -> WorkCounts:
        """Return the least that a tuned path must do.

        The positions that a GPU stores are not among the bytes: they may stay in its cache, and `cpu` stores none.
        """
        arguments = _arguments(data)
        grid = replace(_grid(data), boundary=arguments.boundary)
        estimator = checks.require_estimator(grid, arguments.bandwidth, arguments.density, "binned")
        launches = count_launches(estimator, arguments.num_particles, len(data["U"]), *gpu_limits())
        flops = _moves(data) * MOVE_FLOPS[data["m0"].ndim]
        density_bytes = 8 * len(data["U"]) * data["m0"].size  # The only output that comes from the device.
        return WorkCounts(flops=flops, upload_bytes=data["U"].nbytes, download_bytes=density_bytes, launches=launches)

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Report the mass and, where the answer is known, compare the density with it."""
        grid, density = _grid(data), outputs["density"]
        results: dict[str, float | bool] = {"Final mass": float(grid.integrate(density[-1]))}
        if "means" in data:
            error = _l2_error(data, density)
            results["Final mean"] = float(grid.integrate(density[-1] * grid.axes[0]))
            results["Exact mean"] = data["means"][-1]
            results["L2 error"] = error
            if _theory_applies(data):
                allowed = _MAX_ERROR_OVER_THEORY * synthetic.scott_error(_arguments(data).num_particles)
                if data["problem"] == "lq_game":  # Its moments are those of continuous time, so Euler's bias adds.
                    allowed += 0.5 / len(density)
                results["As theory says"] = bool(error < allowed)
        if "residuals" in data:
            results["Residual"] = data["residuals"].min()
            results["Converged"] = data["converged"]
        return results

    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure | MapFigure]:
        """Yield the density, a game's residuals, and the error against the theory's."""
        density = outputs["density"]
        yield _density_figure(data, density)
        if "residuals" in data:
            residuals = {"residual": (np.arange(1, len(data["residuals"]) + 1), data["residuals"])}
            title = "The game's way to its fixed point"
            yield LineFigure(title, residuals, x_label="iteration", y_label="residual", log="y")
        if data.get("problem") == "lq" and _theory_applies(data) and density.shape == _SWEEP_SHAPE:
            # Each case gives one point of each line.
            count = _arguments(data).num_particles
            errors = {
                "measured": ([count], [_l2_error(data, density)]),
                "theory": ([count], [synthetic.scott_error(count)]),
            }
            title = "The error against the analytic density"
            yield LineFigure(title, errors, x_label="particles", y_label="relative L2 error", log="xy", cases="joined")


def merge_densities(parts: Sequence[Data]) -> Data:
    """Return the mean of the shards' densities, weighted by their particles."""
    total = 0.0
    count = 0
    for part in parts:
        total = total + part["particles"] * part["density"]
        count = count + part["particles"]
    return {"density": total / count, "particles": count}


def _arguments(data: Data) -> _Arguments:
    return _Arguments(**json.loads(data["arguments"]))


def _moves(data: Data) -> int:
    return _arguments(data).num_particles * len(data["U"])


def _grid(data: Data) -> Grid:
    return checks.require_grid(_arguments(data).bounds, data["m0"].shape, None, "m0")


def _l2_error(data: Data, density: np.ndarray) -> float:
    """Return the root mean square, over the frames, of the relative L2 error against the exact Gaussian."""
    grid = _grid(data)
    exact = synthetic.normal(grid.axes[0], data["means"][:, None], data["variances"][:, None])
    return math.sqrt(np.mean(grid.integrate((density - exact) ** 2) / grid.integrate(exact**2)))


def _theory_applies(data: Data) -> bool:
    """Return whether the case is Scott's estimate, and fine enough for that estimate's error to be the main one."""
    arguments = _arguments(data)
    frames, nodes = _SWEEP_SHAPE
    is_fine = len(data["m0"]) >= nodes and len(data["U"]) >= frames and arguments.num_particles >= 100
    return is_fine and arguments.bandwidth == "scott" and arguments.density == "kde"


def _density_figure(data: Data, density: np.ndarray) -> MapFigure:
    grid = _grid(data)
    times = np.linspace(0, _arguments(data).T, len(density))
    title = "The density"
    shown_cases = "each"
    if "problem" in data:  # The cases of one built-in problem differ only in size, so the last stands for all.
        title = f"The density of {_TITLES[data['problem']]}"
        shown_cases = "last"

    if grid.ndim == 1:
        bounds = ((0, times[-1]), (grid.low[0], grid.high[0]))
        return MapFigure(title, {"": density}, bounds=bounds, x_label="t", y_label="x", cases=shown_cases)
    panels = {f"t = {times[frame]:.3g}": density[frame] for frame in snapshot_frames(len(times))}
    return MapFigure(
        title, panels, bounds=np.transpose([grid.low, grid.high]), x_label="x", y_label="y", cases=shown_cases
    )
