"""The checked SDE that the back ends take, what they give back, and the result that the caller gets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from speedproof.particles.sde.formulas.expression import Expression
from speedproof.particles.types import PathPiece

MAX_AXES = 16
"""Also the limit on the sources of noise."""
MAX_PARTICLE_PARAMETERS = 32
MAX_OBSERVED = 32
"""Of the averages, and also of the marginals."""

# A particle's status. From 0 up, it is the side through which the particle left: 2 * axis, plus 1 for the high end.
MOVING = -1
OVERFLOWED = -2
UNDEFINED = -3  # A formula gave NaN.
PADDING = -4  # No particle: it only fills the last tile.

PathWriter = Callable[[PathPiece], None]
"""Stores some positions. A piece's frames are counted in records."""

FieldFunction = Callable[[np.ndarray, float, Mapping[str, float | np.ndarray]], np.ndarray]
"""A user's function, wrapped: from positions (particles, axes), the time and the parameters to (particles, axes)."""


@dataclass(frozen=True)
class Walls:
    """The two ends of one axis. An end that is "open" lies at infinity."""

    low: float = -math.inf
    high: float = math.inf
    kinds: tuple[str, str] = ("open", "open")
    """Each is "open", "periodic", "reflecting" or "absorbing"."""


@dataclass(frozen=True, eq=False)
class Marginal:
    """A quantity whose density is recorded, in the cell round each of some evenly spaced nodes."""

    formula: Expression
    nodes: np.ndarray


@dataclass(frozen=True, eq=False)
class Sde:
    """dX = drift dt + sigma dW, from `x0`, and what to record of it.

    In its formulas, the first columns are the coordinates. The particle's status and the time at which it stopped come
    next, and then the parameters that differ between particles, in order. The first scalars are the other parameters.
    """

    axes: tuple[str, ...]
    x0: np.ndarray
    """(particles, axes), within the walls. It may be a read-only view of a single point."""
    drift: tuple[Expression, ...] | FieldFunction
    sigma: tuple[Expression, ...] | FieldFunction | np.ndarray
    """The diagonal, or a constant matrix, (axes, sources of noise)."""
    parameters: Mapping[str, float | np.ndarray]
    scalars: tuple[float, ...]
    means: tuple[Expression, ...]
    """The quantities whose means over the moving particles are needed at every step."""
    walls: tuple[Walls, ...]
    dt: float
    steps: int
    scheme: str
    seed: int
    record_every: int
    averages: Mapping[str, Expression]
    marginals: Mapping[str, Marginal]

    @property
    def count(self) -> int:
        """The number of particles."""
        return len(self.x0)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def has_functions(self) -> bool:
        """Whether the drift or the noise is a Python function, which can't be compiled."""
        return callable(self.drift) or callable(self.sigma)

    @property
    def particle_parameters(self) -> list[np.ndarray]:
        """The parameters that have a value for each particle, in the order of their columns."""
        return [values for values in self.parameters.values() if isinstance(values, np.ndarray)]

    @property
    def record_count(self) -> int:
        """The number of records: one every `record_every` steps, and one at the end."""
        return math.ceil(self.steps / self.record_every) + 1

    @property
    def moment_count(self) -> int:
        """The values of a tile's record: its moving particles, their mean, a triangle of products, and the sums."""
        return 1 + self.ndim + self.ndim * (self.ndim + 1) // 2 + len(self.averages)

    @property
    def node_count(self) -> int:
        """The nodes of all the marginals together."""
        return sum(len(marginal.nodes) for marginal in self.marginals.values())

    def recorded_frames(self) -> np.ndarray:
        """Return the number of steps before each record."""
        return np.minimum(np.arange(self.record_count) * self.record_every, self.steps)

    def recorded_times(self) -> np.ndarray:
        """Return the time of each record."""
        return self.recorded_frames() * self.dt


def first_parameter_column(ndim: int) -> int:
    """Return the number of columns that a step changes: the coordinates, the status, and the time of stopping."""
    return ndim + 2


@dataclass(frozen=True, eq=False)
class Records:
    """Sums over the particles that are still moving, at each record. They are zero if there are none."""

    moving: np.ndarray
    """(records,): the number of those particles, as floats."""
    mean: np.ndarray
    """(records, axes)."""
    products: np.ndarray
    """(records, axes, axes): the sums of the products of deviations from the mean."""
    sums: np.ndarray
    """(records, averages)."""
    counts: np.ndarray
    """(records, nodes), int64: the particles in each cell, of one marginal after another."""

    @classmethod
    def zeros(cls, sde: Sde) -> "Records":
        """Return the records of no particles."""
        records = sde.record_count
        return cls(
            moving=np.zeros(records),
            mean=np.zeros((records, sde.ndim)),
            products=np.zeros((records, sde.ndim, sde.ndim)),
            sums=np.zeros((records, len(sde.averages))),
            counts=np.zeros((records, sde.node_count), np.int64),
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a back end gives. The arrays are its own, and are on the host."""

    positions: np.ndarray
    """(particles, axes): at the end, or where the particle left. One that diverged has its last good position."""
    status: np.ndarray
    """(particles,), int8."""
    stop_times: np.ndarray
    """(particles,). NaN for a particle that is still moving."""
    records: Records


@dataclass(frozen=True, eq=False)
class Simulation:
    """The result of `simulate`.

    The moments and the averages are over the particles that are still moving. They are NaN once there are none.

    Attributes
    ----------
    positions : ndarray, shape (particles, axes)
        At the final time. NaN for a particle that has left or diverged.
    axes : tuple of str
        The names of the axes.
    times : ndarray, shape (records,)
        The times of the records, from 0 to T.
    survival : ndarray, shape (records,)
        The fraction of the particles that is still moving.
    mean : ndarray, shape (records, axes)
        The mean position.
    covariance : ndarray, shape (records, axes, axes)
        The mean product of the deviations from `mean`, as `np.cov` gives it with `bias=True`.
    averages : dict of str to ndarray of shape (records,)
        The mean of each formula that was asked for.
    marginals : dict of str to ndarray of shape (records, nodes)
        The density of each quantity that was asked for, in the cell round each node. Its trapezoid integral is the
        fraction of all particles that is moving and lies between the first node and the last.
    exit_times : ndarray, shape (particles,)
        When each particle met an absorbing wall, or NaN.
    exit_positions : ndarray, shape (particles, axes)
        Where it did so, or NaN.
    exit_sides : ndarray of int8, shape (particles,)
        Which wall it was: 2 * axis for the low one, 2 * axis + 1 for the high one, and -1 for none.
    diverged : ndarray of bool, shape (particles,)
        Whether the particle was dropped, because its position became NaN or passed 1e60.
    """

    positions: np.ndarray
    axes: tuple[str, ...]
    times: np.ndarray
    survival: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    averages: dict[str, np.ndarray]
    marginals: dict[str, np.ndarray]
    exit_times: np.ndarray
    exit_positions: np.ndarray
    exit_sides: np.ndarray
    diverged: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The variance of each coordinate, (records, axes)."""
        return np.diagonal(self.covariance, axis1=1, axis2=2)
