"""The equilibrium of a mean-field game: the value function and the density, iterated to a fixed point."""

import warnings
from collections.abc import Callable

import numpy as np

from speedproof.core.progress import progress
from speedproof.errors import SpeedproofWarning
from speedproof.particles.finite_volume.solver import warn_if_smeared
from speedproof.particles.finite_volume.types import NO_EXIT
from speedproof.particles.games.coupling import running_cost, uniform_density
from speedproof.particles.games.crowds import Crowd, GridCrowd, ParticleCrowd
from speedproof.particles.games.mixing import AndersonMixer
from speedproof.particles.games.types import Game, GameProblem

_PATIENCE = 8  # After this many iterations without a smaller residual, it has stopped falling.

Response = Callable[[np.ndarray | None], tuple[np.ndarray, np.ndarray]]
"""From the density that the agents expect to the density and the value function that result.

`None` stands for agents who ignore each other.
"""


def best_response(game: GameProblem, crowd: Crowd) -> Response:
    """Return the response of agents who minimise their cost."""
    from speedproof.particles.games import hjb  # It loads Numba.

    scheme = hjb.Scheme(game.problem, game.domain, may_split=isinstance(crowd, ParticleCrowd))

    def respond(guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        cost = game.costs.running
        if guess is not None:
            cost = running_cost(game, guess)
        U = hjb.solve(scheme, game.costs.terminal, cost, game.costs.exits)
        return crowd.density(U), U

    return respond


def find_equilibrium(game: GameProblem, crowd: Crowd, respond: Response | None = None) -> Game:
    """Iterate until the density is the one that the agents expect. Warn if it never is, and return the best iterate."""
    if respond is None:
        respond = best_response(game, crowd)
    density, U, residuals = _iterate(game, respond, crowd.noise)
    if isinstance(crowd, GridCrowd):
        warn_if_smeared(crowd.flow(U))

    escaped = {}
    if game.domain.exit_names:
        escaped = dict(zip(game.domain.exit_names, crowd.escaped(U).T.copy(), strict=True))
    flux = {name: np.diff(masses) / game.problem.dt for name, masses in escaped.items()}
    tolerance = game.iteration.tolerance
    result = Game(density, U, np.array(residuals), _has_converged(residuals, tolerance, crowd.noise), escaped, flux)
    if not result.converged:
        cures = "more max_iterations, a larger sigma, or a larger Nt"
        if isinstance(crowd, ParticleCrowd):
            cures = "more max_iterations, a wider bandwidth, more particles, or method='grid'"
        warnings.warn(
            f"the game's residual is {result.residual:.2g} after {len(residuals)} iterations, above the tolerance of "
            f"{tolerance:g}. Try {cures}.",
            SpeedproofWarning,
            stacklevel=3,
        )
    return result


def _iterate(game: GameProblem, respond: Response, noise: float) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Return the density and the value function with the smallest residual, and the residual of each iteration."""
    best = density, U = respond(None)
    if game.costs.coupling.is_zero:
        return density, U, [0.0]

    iteration = game.iteration
    residuals = [1.0]  # The agents expected nobody.
    min_peak = uniform_density(game.problem.grid)
    mixer = AndersonMixer(iteration.damping, density.size)
    guess = _first_guess(game, density)
    with progress("Iterating", iteration.max_iterations) as advance:
        advance(1)
        while len(residuals) < iteration.max_iterations and not _has_converged(residuals, iteration.tolerance, noise):
            if len(residuals) > 1:
                guess = mixer.next_guess(guess, density)
            density, U = respond(guess)
            residuals.append(_residual(guess, density, min_peak))
            if residuals[-1] <= min(residuals):
                best = density, U
            advance(1)
    return *best, residuals


def _first_guess(game: GameProblem, density: np.ndarray) -> np.ndarray:
    """Return a damped step from an even spread towards the `density` of agents who ignore each other.

    Those agents are packed far too closely. Their density as a guess would make the costs steep, and the next answer
    wild.
    """
    grid, damping = game.problem.grid, game.iteration.damping
    is_free = ~game.domain.blocked & (game.domain.exits == NO_EXIT)
    even_spread = np.multiply.outer(grid.integrate(density) / grid.integrate(is_free), is_free)
    guess = (1 - damping) * even_spread + damping * density
    guess[0] = density[0]  # The start doesn't depend on the agents' choices.
    return guess


def _has_converged(residuals: list[float], tolerance: float, noise: float) -> bool:
    """Return whether the residual has reached `tolerance`, or has stopped falling below the crowd's `noise`."""
    smallest = min(residuals)
    if smallest <= tolerance:
        return True
    return smallest <= noise and smallest not in residuals[-_PATIENCE:]


def _residual(guess: np.ndarray, density: np.ndarray, min_peak: float) -> float:
    """Return the largest gap, as a fraction of its frame's peak.

    A frame that has kept its mass has a peak of at least `min_peak`. One that has lost it is judged by that, since the
    last few agents cost the others next to nothing.
    """
    largest_gaps = np.abs(density - guess).reshape(len(density), -1).max(axis=1)
    peaks = density.reshape(len(density), -1).max(axis=1)
    return float(np.max(largest_gaps / np.maximum(peaks, min_peak)))
