"""From a problem file to an HDF5 file and a picture: what `speedproof particles solve` does."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speedproof.core.packages import require_package
from speedproof.core.records import Json
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError, MissingPackageError
from speedproof.files.atomic import atomic_write, naming_full_disk
from speedproof.files.resume import SavedWork, resumable_job
from speedproof.particles import checks, plot
from speedproof.particles.dispatch import Solver
from speedproof.particles.games.crowds import ParticleCrowd
from speedproof.particles.games.equilibrium import best_response, find_equilibrium
from speedproof.particles.games.types import Game, GameProblem
from speedproof.particles.io import output
from speedproof.particles.io.settings import Calculation, Settings, load_calculation
from speedproof.particles.types import Problem


@dataclass(frozen=True, eq=False)
class Outcome:
    """What was solved, and what came of it."""

    problem: Problem
    written: list[Path]
    final_mass: float
    game: Game | None
    backends: list[str]


@dataclass(frozen=True)
class _Outputs:
    result: Path
    picture: Path
    trajectories: Path | None

    def paths(self) -> list[Path]:
        return [path for path in (self.result, self.picture, self.trajectories) if path is not None]


def solve_file(source: Path, target: Path | None, flags: Mapping[str, Json]) -> Outcome:
    """Solve the problem in the file `source`, and write `target` and a picture beside it.

    `flags` replace the problem's keys, unless they are None. Paths in the problem start from its folder.
    """
    from speedproof.particles.io.problem_file import read_problem_file  # It needs pydantic.

    require_package("matplotlib", "drawing the density")
    flags = {key: value for key, value in flags.items() if value is not None}
    settings = replace(read_problem_file(source), **flags)
    # A back end that a flag or the environment names is checked here, so that the error doesn't blame the file.
    if "backend" in flags or settings.backend == "auto":
        resolve_backend(str(settings.backend))
    try:
        calculation = load_calculation(settings, source.parent)
    except MissingPackageError:
        raise
    except InputError as error:
        if error.arguments and set(error.arguments) <= set(flags):  # Only flags are at fault, not the file.
            raise
        raise InputError(f"{source}: {error}", arguments=error.arguments) from error

    outputs = _name_outputs(source, target, settings)
    inputs = [source, *(field.path for field in settings.sources(source.parent).values())]
    options = {**flags, "backend": resolve_backend(str(settings.backend))}
    # The files appear in the order given, so the result comes last: if it exists, all are complete.
    with resumable_job(outputs.paths()[::-1], inputs, options, "iterations") as saved:
        return _solve_and_write(calculation, settings, outputs, saved)


def _name_outputs(source: Path, target: Path | None, settings: Settings) -> _Outputs:
    if target is None:
        target = source.with_name(f"{source.stem}-density.h5")
    trajectories = None
    if settings.trajectories is not None:
        trajectories = source.parent / Path(settings.trajectories).expanduser()
    return _Outputs(target, target.parent / f"{target.stem}.png", trajectories)


def _solve_and_write(calculation: Calculation, settings: Settings, outputs: _Outputs, saved: SavedWork) -> Outcome:
    problem, solver = calculation.problem, calculation.solver
    value_count = problem.U.size
    if calculation.game is not None:  # A game also stores U and the residuals.
        value_count += problem.U.size + calculation.game.iteration.max_iterations

    # The files are opened first, so that a bad name or a full disk is refused before any work is done.
    with (
        output.create_file(outputs.result, "particle density", problem, value_count) as file,
        output.open_trajectories(outputs.trajectories, problem) as write_paths,
    ):
        game = None
        if calculation.game is None:
            arrays = {"density": solver.solve(problem)}
        else:
            game = _resume_game(calculation.game, solver, saved)
            arrays = {"density": game.density, "U": game.U, "residuals": game.residuals}
            problem = replace(problem, U=game.U)
        density = arrays["density"]
        checks.warn_of_wrong_mass(problem.grid, density)
        if write_paths is not None:
            solver.dispatcher.send_paths(problem, write_paths)

        backends = saved.backends(solver.dispatcher.backends_used)
        recorded = {**settings.options(), "Nt": problem.frames - 1, "backend": ", ".join(backends)}
        with naming_full_disk(outputs.result):
            output.write_result(file, problem, arrays, recorded)
        with atomic_write(outputs.picture) as temporary:
            plot.draw_density(problem, density, temporary)
    return Outcome(problem, outputs.paths(), float(problem.grid.integrate(density[-1])), game, backends)


def _resume_game(game: GameProblem, solver: Solver, saved: SavedWork) -> Game:
    """Find the equilibrium, saving each iteration, and reusing those that an earlier run saved.

    Saved iterations are mixed again, which is cheap, and gives the very guess that the earlier run had reached.
    """
    earlier_iterations = saved.arrays(2)
    max_saved_bytes = (saved.size + shutil.disk_usage(saved.data).free) // 4
    crowd = ParticleCrowd(game, solver)
    respond_anew = best_response(game, crowd)

    def respond(guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        earlier = next(earlier_iterations, None)
        if earlier is not None:
            return earlier[0], earlier[1]
        density, U = respond_anew(guess)
        if saved.size + density.nbytes + U.nbytes <= max_saved_bytes:
            saved.add_arrays(1, (density, U), backends=saved.backends(solver.dispatcher.backends_used))
        return density, U

    return find_equilibrium(game, crowd, respond)
