"""A checked game, and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from speedproof.particles.finite_volume.types import Domain
from speedproof.particles.types import Problem


@dataclass(frozen=True, eq=False)
class Coupling:
    """The part of the running cost that depends on the density. It is the sum of three terms."""

    congestion: float
    congestion_power: float
    interaction: np.ndarray | None
    """The kernel that is convolved with the density. Each axis has an odd size, and its middle is the offset 0."""
    function: Callable[[float, np.ndarray], object] | None
    """The user's function of the time and one frame's density."""

    @property
    def is_zero(self) -> bool:
        """Whether the agents don't care where the others are."""
        return self.congestion == 0 and self.interaction is None and self.function is None


@dataclass(frozen=True, eq=False)
class Costs:
    """What the agents of a game pay."""

    terminal: np.ndarray
    running: np.ndarray
    """(frames, *nodes)."""
    exits: np.ndarray
    """The cost of leaving through each of the domain's exits."""
    coupling: Coupling


@dataclass(frozen=True)
class Iteration:
    """How a game's equilibrium is sought."""

    damping: float
    tolerance: float
    max_iterations: int


@dataclass(frozen=True, eq=False)
class GameProblem:
    """All that states a game."""

    problem: Problem
    """Its U is zero, and stands for the one that is solved for."""
    domain: Domain
    costs: Costs
    iteration: Iteration


@dataclass(frozen=True, eq=False)
class Game:
    """The result of `solve_mfg`: the iterate with the smallest residual.

    Attributes
    ----------
    density : ndarray, shape (Nt + 1, *m0.shape)
        What `solve_fp_system` gives for `U`.
    U : ndarray, shape (Nt + 1, *m0.shape)
        The value function. A node in an obstacle has the value of the nearest node outside.
    residuals : ndarray, shape (iterations,)
        The residual of each iteration.
    converged : bool
        Whether the residual reached the tolerance. For particles with absorbing walls or a `coupling`, it is enough
        that the residual stopped falling at the size of a few particles' kernels.
    escaped : dict of str to ndarray, shape (Nt + 1,)
        For each exit by name, the fraction of the crowd that has left through it by each frame.
    flux : dict of str to ndarray, shape (Nt,)
        For each exit by name, the fraction of the crowd that leaves through it for each unit of time, in each step.
    """

    density: np.ndarray
    U: np.ndarray
    residuals: np.ndarray
    converged: bool
    escaped: dict[str, np.ndarray] = field(default_factory=dict)
    flux: dict[str, np.ndarray] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, object]) -> None:
        # A pickle from a version without exits lacks these two fields.
        vars(self).update({"escaped": {}, "flux": {}, **state})

    @property
    def residual(self) -> float:
        """The largest gap between `density` and the density that the agents expected, over its frame's peak."""
        return float(self.residuals.min())
