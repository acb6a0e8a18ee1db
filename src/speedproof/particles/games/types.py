"""The checked costs of a game, and its result."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Costs:
    """What the agents of a game pay, and how its equilibrium is sought."""

    terminal: np.ndarray
    running: np.ndarray
    congestion: float
    damping: float
    tolerance: float
    max_iterations: int


@dataclass(frozen=True, eq=False)
class Game:
    """The result of `solve_mfg`: the iterate with the smallest residual.

    Attributes
    ----------
    density : ndarray, shape (Nt + 1, *m0.shape)
        What `solve_fp_system` gives for `U`.
    U : ndarray, shape (Nt + 1, *m0.shape)
        The value function.
    residuals : ndarray, shape (iterations,)
        The residual of each iteration.
    converged : bool
        Whether the residual reached the tolerance.
    """

    density: np.ndarray
    U: np.ndarray
    residuals: np.ndarray
    converged: bool

    @property
    def residual(self) -> float:
        """The largest gap between `density` and the density that the agents expected, over its frame's peak."""
        return float(self.residuals.min())
