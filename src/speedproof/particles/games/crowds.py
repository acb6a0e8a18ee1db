"""The crowd's answer to a value function: its density, by particles or on the grid, and what has left through exits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from speedproof.particles import checks
from speedproof.particles.dispatch import Solver
from speedproof.particles.finite_volume import solver as grid_solver
from speedproof.particles.finite_volume.types import Flow
from speedproof.particles.games.types import GameProblem
from speedproof.particles.types import PathPiece, Problem

_UNDECIDED_PARTICLES = 5
_MAX_NOISE = 0.1


class Crowd(Protocol):
    """What `ParticleCrowd` and `GridCrowd` offer."""

    noise: float
    """The residual below which the density may jump, however little U changes."""

    def density(self, U: np.ndarray) -> np.ndarray:
        """Return the density, (frames, *nodes), of agents who follow `U`."""

    def escaped(self, U: np.ndarray) -> np.ndarray:
        """Return the fraction of those agents that has left by each frame through each exit, (frames, exits)."""


class GridCrowd:
    """A crowd that the grid method moves."""

    noise = 0.0

    def __init__(self, game: GameProblem, backend: str) -> None:
        self._game = game
        self._backend = backend
        self._latest: tuple[np.ndarray, Flow] | None = None

    def density(self, U: np.ndarray) -> np.ndarray:
        """Return the density of agents who follow `U`."""
        return self.flow(U).density

    def escaped(self, U: np.ndarray) -> np.ndarray:
        """Return the fraction that has left by each frame through each exit."""
        return self.flow(U).escaped

    def flow(self, U: np.ndarray) -> Flow:
        """Return the flow of agents who follow `U`. The latest one is kept."""
        if self._latest is None or self._latest[0] is not U:
            self._latest = U, grid_solver.solve(replace(self._game.problem, U=U), self._game.domain, self._backend)
        return self._latest[1]


class ParticleCrowd:
    """A crowd of particles. Its only exits are the sides of an absorbing boundary."""

    def __init__(self, game: GameProblem, solver: Solver) -> None:
        self._problem = game.problem
        self._solver = solver
        self.noise = 0.0
        if game.domain.exit_names or game.costs.coupling.function is not None:
            # The least change of U can decide whether a particle is absorbed, or where a coupling such as log m sends
            # a lone one. By Scott's rule in 2-D, one particle's kernel is count^(-2/3) of the peak. That is far below
            # the sampling error, count^(-1/3).
            self.noise = min(_UNDECIDED_PARTICLES * game.problem.count ** (-2 / 3), _MAX_NOISE)

    def density(self, U: np.ndarray) -> np.ndarray:
        """Return the density of agents who follow `U`."""
        problem = replace(self._problem, U=U)
        checks.check_step_length(problem)
        return self._solver.solve(problem)

    def escaped(self, U: np.ndarray) -> np.ndarray:
        """Return the fraction that has left by each frame through each side. The particles are walked once more."""
        problem = replace(self._problem, U=U)
        counts = []  # If a GPU fails, the paths are sent again.
        self._solver.dispatcher.send_paths(problem, lambda pieces: counts.append(_count_leavers(problem, pieces)))
        return counts[-1].cumsum(axis=0) / problem.count


def _count_leavers(problem: Problem, pieces: Iterator[PathPiece]) -> np.ndarray:
    """Return how many particles are newly gone at each frame, (frames, sides): low then high, axis by axis.

    A path ends inside the domain, so a particle is counted at the side that it was nearest to when last seen.
    """
    grid = problem.grid
    counts = np.zeros((problem.frames, 2 * grid.ndim), np.int64)
    last_seen: dict[int, np.ndarray] = {}  # By a piece's first particle.
    for piece in pieces:
        for frame, positions in enumerate(piece.positions, piece.first_frame):
            is_gone = np.isnan(positions[:, 0])
            if frame > 0:
                before = last_seen[piece.first_particle]
                leavers = before[is_gone & ~np.isnan(before[:, 0])]
                distances = np.stack([leavers - grid.low, grid.high - leavers], axis=-1).reshape(-1, 2 * grid.ndim)
                counts[frame] += np.bincount(distances.argmin(axis=1), minlength=2 * grid.ndim)
            last_seen[piece.first_particle] = positions.copy()
            if frame == problem.frames - 1:
                del last_seen[piece.first_particle]
    return counts
