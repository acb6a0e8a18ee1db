"""The solver of a mean-field game."""

import os
from dataclasses import replace

from numpy.typing import ArrayLike

from speedproof.device import Device
from speedproof.particles import checks
from speedproof.particles.dispatch import open_solver
from speedproof.particles.games.checks import flat_potential, require_costs
from speedproof.particles.games.equilibrium import find_equilibrium
from speedproof.particles.games.types import Game
from speedproof.particles.io.output import open_trajectories


def solve_mfg(
    m0: ArrayLike,
    terminal_cost: ArrayLike,
    *,
    bounds: ArrayLike,
    T: float,
    Nt: int,
    sigma: float,
    congestion: float = 0.0,
    running_cost: ArrayLike | None = None,
    coefCT: float = 0.5,
    num_particles: int = 5000,
    boundary: str = "periodic",
    bandwidth: str | ArrayLike = "scott",
    seed: int = 0,
    density: str = "kde",
    damping: float = 0.1,
    tolerance: float = 1e-3,
    max_iterations: int = 200,
    trajectories: str | os.PathLike[str] | None = None,
    chunk_size: int | None = None,
    variant: str | None = None,
    torch_device: object = None,
    backend: str | Device = "auto",
) -> Game:
    """Find the equilibrium of a mean-field game.

    Agents pay `running_cost + congestion * m + speed**2 / (2 * coefCT)` for each unit of time, and `terminal_cost`
    at the end. Their value function U and their density m are solved for in turn, until they agree. Every iteration
    draws the same noise, so the residual can fall below the sampling error.

    Parameters
    ----------
    m0 : array_like, shape (nx,) or (nx, ny)
        The starting density at each node.
    terminal_cost : array_like, shape m0.shape
        U at the final time.
    bounds, T, sigma
        As for `solve_fp_system`.
    Nt : int
        The number of steps.
    congestion : float
        The cost, for each unit of time, of each unit of density at the agent's place.
    running_cost : array_like, shape m0.shape or (Nt + 1, *m0.shape), optional
        The cost of being at each node, for each unit of time.
    coefCT : float
        0 or more. The agents' velocity is `-coefCT * grad U`.
    num_particles, bandwidth, seed, density
        As for `solve_fp_system`.
    boundary : {"periodic", "reflecting"}
        A game has no absorbing boundary.
    damping : float
        The fraction of the residual that each iteration applies, above 0 and up to 1. Strong congestion needs less.
    tolerance : float
        The residual at which to stop, as a fraction of the density's peak.
    max_iterations : int
        The number of iterations after which to give up.
    trajectories : path, optional
        An HDF5 file for every position of the equilibrium's particles.
    chunk_size, variant, torch_device, backend
        As for `solve_fp_system`. U is always solved on the CPU, so arrays on a GPU are copied to the host.

    Returns
    -------
    Game
        The best iterate: its `density` and `U`, each (Nt + 1, *m0.shape), its `residual`, the `residuals` of all
        iterations, and whether it has `converged`.

    Raises
    ------
    InputError
        If an argument is wrong or past a limit.
    DeviceError
        If a GPU or a torch device was asked for, and is missing or fails.

    Warns
    -----
    SpeedproofWarning
        If the residual stays above `tolerance`.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import particles
    >>> x = np.linspace(0, 1, 41)
    >>> m0 = np.exp(-50 * (x - 0.2) ** 2)
    >>> game = particles.solve_mfg(
    ...     m0, (x - 0.8) ** 2, bounds=(0, 1), T=1, Nt=20, sigma=0.2, congestion=0.05, boundary="reflecting"
    ... )
    >>> game.converged, game.U.shape
    (True, (21, 41))
    """
    problem = checks.require_problem(
        m0,
        flat_potential(m0, Nt),
        bounds=bounds,
        T=T,
        sigma=sigma,
        coefCT=coefCT,
        num_particles=num_particles,
        boundary=boundary,
        seed=seed,
        Nt=Nt,
    )
    costs = require_costs(
        problem,
        terminal_cost=terminal_cost,
        running_cost=running_cost,
        congestion=congestion,
        damping=damping,
        tolerance=tolerance,
        max_iterations=max_iterations,
    )
    solver = open_solver(
        problem.grid,
        bandwidth=bandwidth,
        density=density,
        variant=variant,
        torch_device=torch_device,
        chunk_size=chunk_size,
        backend=backend,
    )
    with open_trajectories(trajectories, problem) as write_paths:
        game = find_equilibrium(problem, costs, solver)
        if write_paths is not None:
            solver.dispatcher.send_paths(replace(problem, U=game.U), write_paths)
    return game
