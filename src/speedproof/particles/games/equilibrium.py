"""The equilibrium of a mean-field game: the value function and the density, iterated to a fixed point."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from speedproof.core.progress import progress
from speedproof.errors import SpeedproofWarning
from speedproof.particles import checks
from speedproof.particles.dispatch import Solver
from speedproof.particles.games.types import Costs, Game
from speedproof.particles.types import Problem

_HISTORY = 8  # The earlier iterates that Anderson's method mixes with the latest.
_RIDGE = 1e-4  # Successive gaps are nearly parallel, so their Gram matrix needs this much more on its diagonal.

Response = Callable[[Problem, Costs, Solver, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function like `best_response`."""


def best_response(problem: Problem, costs: Costs, solver: Solver, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the density and the value function of agents who expect the density `guess`."""
    from speedproof.particles.games import hjb  # It loads Numba.

    U = hjb.solve(problem, costs.terminal, costs.running + costs.congestion * guess)
    problem = replace(problem, U=U)
    checks.check_step_length(problem)
    return solver.solve(problem), U


def find_equilibrium(problem: Problem, costs: Costs, solver: Solver, respond: Response = best_response) -> Game:
    """Iterate until the density is the one that the agents expect. Warn if it never is, and return the best iterate."""
    guess = np.zeros(problem.U.shape)
    mixer = _AndersonMixer(costs.damping)
    residuals: list[float] = []
    with progress("Iterating", costs.max_iterations) as advance:
        for iteration in range(costs.max_iterations):
            density, U = respond(problem, costs, solver, guess)
            if costs.congestion:
                gap = density - guess
            else:
                gap = np.zeros(guess.shape)  # What the agents expect then makes no difference to them.
            residual = _residual(gap, density)
            residuals.append(residual)
            if residual <= min(residuals):
                best_density, best_U = density, U
            if residual <= costs.tolerance:
                break
            if iteration == 0:
                guess = density  # The first guess, an empty domain, is too far off to be worth mixing in.
            else:
                guess = mixer.next_guess(guess, gap)
            advance(1)

    game = Game(best_density, best_U, np.array(residuals), converged=min(residuals) <= costs.tolerance)
    if not game.converged:
        warnings.warn(
            f"the game's residual is {game.residual:.2g} after {len(residuals)} iterations, above the tolerance of "
            f"{costs.tolerance:g}. Try a lower damping, a wider bandwidth, or more max_iterations.",
            SpeedproofWarning,
            stacklevel=3,
        )
    return game


def _residual(gap: np.ndarray, density: np.ndarray) -> float:
    """Return the largest gap, as a fraction of its frame's peak."""
    largest_gaps = np.abs(gap).reshape(len(gap), -1).max(axis=1)
    peaks = density.reshape(len(gap), -1).max(axis=1)
    return float(np.max(largest_gaps / np.maximum(peaks, 1e-300)))


class _AndersonMixer:
    """Anderson's acceleration: the mix of the last guesses whose gaps cancel best, and a damped step from it."""

    def __init__(self, damping: float) -> None:
        self._damping = damping
        self._damped_guesses: list[np.ndarray] = []
        self._gaps: list[np.ndarray] = []

    def next_guess(self, guess: np.ndarray, gap: np.ndarray) -> np.ndarray:
        self._damped_guesses = [*self._damped_guesses[-_HISTORY:], guess + self._damping * gap]
        self._gaps = [*self._gaps[-_HISTORY:], gap.ravel()]
        # The weights that sum to 1, and make the mixed gap shortest.
        gram = np.array([[a @ b for b in self._gaps] for a in self._gaps])
        weights = np.linalg.solve(gram + _RIDGE * np.diag(np.diag(gram)), np.ones(len(gram)))
        weights = weights / weights.sum()
        mixed = sum(weight * damped for weight, damped in zip(weights, self._damped_guesses, strict=True))
        return np.maximum(mixed, 0)  # Weights may be negative, but a density may not.
