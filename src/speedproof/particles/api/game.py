"""The solver of a mean-field game."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from speedproof.core.arguments import require_choice
from speedproof.device import Device
from speedproof.particles import checks
from speedproof.particles.dispatch import open_solver
from speedproof.particles.finite_volume import solver as grid_solver
from speedproof.particles.finite_volume.checks import refuse_grid_options, refuse_trajectories, require_grid_problem
from speedproof.particles.finite_volume.domain import require_domain
from speedproof.particles.games.checks import flat_potential, require_costs, require_iteration
from speedproof.particles.games.crowds import GridCrowd, ParticleCrowd
from speedproof.particles.games.equilibrium import find_equilibrium
from speedproof.particles.games.types import Game, GameProblem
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
    running_cost: ArrayLike | Callable[..., ArrayLike] | None = None,
    coefCT: float = 0.5,
    num_particles: int = 5000,
    boundary: str | Sequence[str | Sequence[str]] | Mapping[str, str] = "periodic",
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
    method: str = "particles",
    obstacles: ArrayLike | None = None,
    exits: ArrayLike | Mapping[str, ArrayLike] | None = None,
    exit_cost: float | Mapping[str, float] = 0.0,
    congestion_power: float = 1.0,
    interaction: ArrayLike | None = None,
    coupling: Callable[..., ArrayLike] | None = None,
) -> Game:
    """Find the equilibrium of a mean-field game.

    For each unit of time, agents pay `speed**2 / (2 * coefCT)`, `running_cost`, and three terms that depend on their
    density m: `congestion * m**congestion_power`, the convolution of `interaction` with m, and `coupling(m)`. They pay
    `exit_cost` when they leave, or else `terminal_cost` at the end. Their value function U and their density are solved
    for in turn, until they agree.

    Parameters
    ----------
    m0 : array_like, shape (nx,) or (nx, ny)
        The starting density at each node.
    terminal_cost : float or array_like of shape m0.shape
        U at the final time, except on exits.
    bounds, T, sigma
        As for `solve_fp_system`.
    Nt : int
        The number of steps. The costs are read at the Nt + 1 frames.
    congestion : float
        The cost, for each unit of time, of each unit of density at the agent's place.
    running_cost : float, array_like of shape m0.shape or (Nt + 1, *m0.shape), or callable, optional
        The cost of being at each node, for each unit of time. A function is called once for each frame, as
        `running_cost(t, x)` or `running_cost(t, x, y)`, with the nodes' coordinates as arrays of m0's shape.
    coefCT : float
        0 or more. The agents' velocity is `-coefCT * grad U`.
    num_particles, bandwidth, seed, density
        As for `solve_fp_system`. Every iteration draws the same noise, so the residual can fall below the sampling
        error.
    boundary : {"periodic", "reflecting", "absorbing"}, sequence or mapping
        As for `solve_fp_system`: only the grid method takes one for each side. An absorbing side is an exit, named
        "left" or "right" on x, and "bottom" or "top" on y.
    damping : float
        The fraction of the gap between the expected and the resulting density that the first step of the iteration
        closes, above 0 and up to 1. Later steps choose their own.
    tolerance : float
        The residual at which to stop, as a fraction of the density's peak. Particles with absorbing walls or a
        `coupling` also stop if it no longer falls, and is below both `5 * num_particles**(-2/3)` and 0.1.
    max_iterations : int
        The number of iterations after which to give up.
    trajectories : path, optional
        An HDF5 file for every position of the equilibrium's particles. The grid method refuses this.
    chunk_size, variant, torch_device, backend
        As for `solve_fp_system`. U is always solved on the CPU, so arrays on a GPU are copied to the host.
    method : {"particles", "grid"}
        How the density is solved, as for `solve_fp_system`. "grid" runs on the CPU, is stable with any `Nt`, and
        ignores the particles' options.
    obstacles : array_like of bool, shape m0.shape, optional
        For the grid method: true at the nodes that no agent may enter.
    exits : array_like of bool, shape m0.shape, or a mapping from names to such arrays, optional
        For the grid method: true at the nodes where agents leave. A single array is named "exit".
    exit_cost : float, or a mapping from exits' names to floats
        What an agent pays on leaving, and so U on the exit. An exit that the mapping leaves out costs 0.
    congestion_power : float
        The power of the density in the cost of congestion, above 0.
    interaction : array_like, with as many axes as m0, optional
        A kernel K at the offsets between nodes. Each axis has an odd size, and its middle is the offset 0. The cost at
        x is the integral of K(x - y) m(y) over y. On a periodic axis the offsets wrap, and reach half a period at most.
    coupling : callable, optional
        `coupling(m)` or `coupling(t, m)` takes one frame's density, and returns the cost at each node, which may depend
        on the whole frame. It gets its own copy of m, which is raised to at least 1e-12 of the uniform density, so
        that `np.log` is finite.

    Returns
    -------
    Game
        The best iterate: its `density` and `U`, each (Nt + 1, *m0.shape), its `residual`, the `residuals` of all
        iterations, and whether it has `converged`. For each exit by name, `escaped[name]`, (Nt + 1,), is the fraction
        of the crowd that has left through it by each frame, and `flux[name]`, (Nt,), is its rate in each step.

    Raises
    ------
    InputError
        If an argument is wrong or past a limit, or a function returns a wrong shape or a value that is not finite.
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

    A crowd that pays for its time leaves a corridor, half through each end:

    >>> game = particles.solve_mfg(
    ...     np.ones(41), 1, running_cost=1, congestion=0.1, bounds=(0, 1), T=2, Nt=20, sigma=0.2,
    ...     boundary="absorbing", method="grid",
    ... )
    >>> print(f"{game.escaped['left'][-1]:.2f} {game.escaped['right'][-1]:.2f}")
    0.50 0.50
    """
    uses_grid = require_choice("method", method, ("particles", "grid")) == "grid"
    U = flat_potential(m0, Nt)
    if uses_grid:
        backend = grid_solver.require_backend(backend)
        refuse_trajectories(trajectories)
        problem = require_grid_problem(m0, U, bounds=bounds, T=T, sigma=sigma, coefCT=coefCT, Nt=Nt)
    else:
        refuse_grid_options(boundary, obstacles, exits, return_escaped=False)
        problem = checks.require_problem(
            m0,
            U,
            bounds=bounds,
            T=T,
            sigma=sigma,
            coefCT=coefCT,
            num_particles=num_particles,
            boundary=boundary,
            seed=seed,
            Nt=Nt,
        )
    domain = require_domain(problem.grid, boundary, obstacles=obstacles, exits=exits)
    iteration = require_iteration(damping=damping, tolerance=tolerance, max_iterations=max_iterations)
    costs = require_costs(
        problem,
        domain,
        terminal_cost=terminal_cost,
        running_cost=running_cost,
        congestion=congestion,
        congestion_power=congestion_power,
        interaction=interaction,
        coupling=coupling,
        exit_cost=exit_cost,
    )
    game = GameProblem(problem, domain, costs, iteration)
    if uses_grid:
        return find_equilibrium(game, GridCrowd(game, str(backend)))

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
        result = find_equilibrium(game, ParticleCrowd(game, solver))
        if write_paths is not None:
            solver.dispatcher.send_paths(replace(problem, U=result.U), write_paths)
    return result
