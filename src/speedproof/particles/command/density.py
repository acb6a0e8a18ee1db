"""The command for a density over time: the arguments of `solve_fp_system` or `solve_mfg`."""

import shutil
from dataclasses import dataclass, replace

import numpy as np

from speedproof.core.messages import printable
from speedproof.files.atomic import atomic_write, naming_full_disk
from speedproof.files.resume import SavedWork
from speedproof.particles import checks
from speedproof.particles.calculation import Calculation, GridMethod, load_calculation
from speedproof.particles.command.request import Outcome, Request
from speedproof.particles.dispatch import Solver
from speedproof.particles.finite_volume import solver as grid_solver
from speedproof.particles.finite_volume.domain import require_sides
from speedproof.particles.games.equilibrium import best_response, find_equilibrium
from speedproof.particles.games.types import Game, GameProblem
from speedproof.particles.io import output
from speedproof.particles.io.settings import Settings
from speedproof.particles.plot.density import draw_density


@dataclass(frozen=True, eq=False)
class _Solution:
    density: np.ndarray
    escaped: np.ndarray | None = None
    """(frames, exits), if there are exits and the method counts what leaves."""
    game: Game | None = None


def solve_density(request: Request, settings: Settings) -> Outcome:
    """Solve the problem, and write its outputs. A game goes on from the iterations that an earlier run saved."""
    with request.blaming_the_file():
        uses_grid = settings.uses_grid
    if uses_grid:
        settings = request.apply_flags(settings, ("backend",), "the grid method")
    else:
        settings = request.apply_flags(settings, ("backend", "seed", "variant", "torch_device"), "particles")
    with request.blaming_the_file():
        calculation = load_calculation(settings, request.folder)
    problem = calculation.problem
    outputs = request.name_outputs("density", settings.trajectories)
    options = {**settings.options(), "Nt": problem.frames - 1}

    # The files are opened first, so that a bad name or a full disk is refused before any work is done.
    value_count = _value_count(calculation) + output.text_as_values([options, calculation.domain.exit_names])
    with (
        request.writing(outputs, settings.sources(request.folder).values(), settings.backend) as saved,
        output.create_file(outputs.result, "particle density", problem, value_count) as file,
        output.open_trajectories(outputs.trajectories, problem) as write_paths,
    ):
        with request.blaming_the_file():
            solution = _solve(calculation, saved)
        if solution.game is not None:
            problem = replace(problem, U=solution.game.U)
        if isinstance(calculation.solver, Solver):
            checks.warn_of_wrong_mass(problem.grid, solution.density)
            if write_paths is not None:
                calculation.solver.dispatcher.send_paths(problem, write_paths)

        backends = saved.backends(calculation.backends_used())
        arrays = _datasets(calculation, solution)
        with naming_full_disk(outputs.result):
            output.write_result(file, problem, arrays, {**options, "backend": ", ".join(backends)})
        with atomic_write(outputs.picture) as temporary:
            draw_density(problem, calculation.domain, solution.density, solution.escaped, temporary)
    return Outcome(outputs.paths(), _summarize(calculation, settings, solution, backends))


def _value_count(calculation: Calculation) -> int:
    """Return at least the size of the datasets, in float64."""
    problem, domain = calculation.problem, calculation.domain
    count = problem.U.size
    if calculation.game is not None:  # A game also stores U and the residuals.
        count += problem.U.size + calculation.game.iteration.max_iterations
    if domain.exit_names or domain.blocked.any():
        count += 2 * problem.frames * len(domain.exit_names) + problem.m0.size
    return count


def _solve(calculation: Calculation, saved: SavedWork) -> _Solution:
    if calculation.game is not None:
        game = _resume_game(calculation, calculation.game, saved)
        if not game.escaped:
            return _Solution(game.density, game=game)
        return _Solution(game.density, np.column_stack(list(game.escaped.values())), game)
    if isinstance(calculation.solver, Solver):
        return _Solution(calculation.solver.solve(calculation.problem))

    flow = grid_solver.solve(calculation.problem, calculation.domain, calculation.solver.backend)
    grid_solver.warn_if_smeared(flow)
    if not calculation.domain.exit_names:
        return _Solution(flow.density)
    return _Solution(flow.density, flow.escaped)


def _resume_game(calculation: Calculation, game: GameProblem, saved: SavedWork) -> Game:
    """Find the equilibrium, saving each iteration, and reusing those that an earlier run saved.

    Saved iterations are mixed again, which is cheap, and gives the very guess that the earlier run had reached.
    """
    earlier_iterations = saved.arrays(2)
    max_saved_bytes = (saved.size + shutil.disk_usage(saved.data).free) // 4
    crowd = calculation.crowd(game)
    respond_anew = best_response(game, crowd)

    def respond(guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        earlier = next(earlier_iterations, None)
        if earlier is not None:
            return earlier[0], earlier[1]
        density, U = respond_anew(guess)
        if saved.size + density.nbytes + U.nbytes <= max_saved_bytes:
            saved.add_arrays(1, (density, U), backends=saved.backends(calculation.backends_used()))
        return density, U

    return find_equilibrium(game, crowd, respond)


def _datasets(calculation: Calculation, solution: _Solution) -> dict[str, np.ndarray]:
    domain = calculation.domain
    arrays = {"density": solution.density}
    if solution.game is not None:
        arrays.update(U=solution.game.U, residuals=solution.game.residuals)
    if domain.blocked.any():
        arrays["obstacles"] = domain.blocked
    if solution.escaped is not None:
        arrays["exit_names"] = output.text_array(domain.exit_names)
        arrays["exits"] = domain.exits.astype(np.int16)
        arrays["escaped"] = solution.escaped
        arrays["flux"] = np.diff(solution.escaped, axis=0) / calculation.problem.dt
    return arrays


def _summarize(calculation: Calculation, settings: Settings, solution: _Solution, backends: list[str]) -> list[str]:
    problem, game = calculation.problem, solution.game
    method = f"{problem.count:,} particles"
    if isinstance(calculation.solver, GridMethod):
        method = "grid method"
    kinds = dict.fromkeys(kind for sides in require_sides(settings.boundary, problem.grid.ndim) for kind in sides)
    lines = [
        f"{method}, {problem.frames - 1:,} steps, {' x '.join(map(str, problem.grid.shape))} nodes, "
        f"{' and '.join(kinds)}, on {' and '.join(backends)}; "
        f"final mass {float(problem.grid.integrate(solution.density[-1])):.4f}"
    ]
    if game is not None:
        verdict = "NOT converged"
        if game.converged:
            verdict = "converged"
        lines.append(f"{verdict}: residual {game.residual:.2g} after {len(game.residuals)} iterations")
    if solution.escaped is not None:
        exits = zip(calculation.domain.exit_names, solution.escaped[-1], strict=True)
        lines.append(f"escaped: {', '.join(f'{mass:.2%} through {printable(name)}' for name, mass in exits)}")
    return lines
