"""From the arguments of `solve_mfg` to a game's costs, or to an error that names the argument."""

import numpy as np

from speedproof.core.arguments import MAX_VALUE, require_int, require_number
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles.checks import MAX_STEPS, MIN_SOLVER_NODES, require_field, require_frames
from speedproof.particles.games.types import Costs
from speedproof.particles.types import Problem

MAX_GAME_VALUES = 2**24
MAX_ITERATIONS = 100_000


def flat_potential(m0: object, Nt: object) -> np.ndarray:
    """Return a frame of zeros, which stands for a game's U until that is solved for. A game must have `Nt`."""
    shape = require_field("m0", m0, MIN_SOLVER_NODES).shape
    require_int("Nt", Nt, 1, MAX_STEPS)
    return np.zeros(shape)


def require_costs(
    problem: Problem,
    *,
    terminal_cost: object,
    running_cost: object,
    congestion: object,
    damping: object,
    tolerance: object,
    max_iterations: object,
) -> Costs:
    """Return the costs that these arguments of `solve_mfg` state. The problem's U is `flat_potential`."""
    shape = problem.grid.shape
    terminal = require_field("terminal_cost", terminal_cost, 1)
    if terminal.shape != shape:
        raise InputError(
            f"terminal_cost has shape {terminal.shape}, but m0 has {shape}.", arguments=("terminal_cost", "m0")
        )
    if problem.grid.boundary == "absorbing":
        raise InputError(
            "a game's boundary is 'reflecting' or 'periodic'; it has no cost for leaving.", arguments=("boundary",)
        )
    if problem.U.size > MAX_GAME_VALUES:
        raise InputError(f"a game takes {MAX_GAME_VALUES:,} frames times nodes, not {problem.U.size:,}.")
    require_number("coefCT", problem.coefCT, 0)

    running = problem.U  # Zeros at every frame.
    if running_cost is not None:
        running_cost = require_host_array("running_cost", running_cost)
        running = require_frames("running_cost", running_cost, shape, problem.frames - 1)
    return Costs(
        terminal,
        running,
        require_number("congestion", congestion),
        require_number("damping", damping, 1 / MAX_VALUE, 1),
        require_number("tolerance", tolerance, 0),
        require_int("max_iterations", max_iterations, 1, MAX_ITERATIONS),
    )
