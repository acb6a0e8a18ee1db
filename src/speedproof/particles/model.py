"""What a call asks for, once it is checked."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

BOUNDARIES = ("periodic", "reflecting", "absorbing")
TILE = 512
"""So many particles in a row draw their noise together, and so stay together."""
REACH = 6.0
"""A kernel is cut off this many standard deviations out, at 1.5e-8 of its peak."""
PIECE_VALUES = 2**22
"""The most coordinates in one piece of the paths."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Ascending nodes on one or two axes. With a boundary, the first and the last are the domain's ends."""

    axes: tuple[np.ndarray, ...]
    boundary: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def low(self) -> np.ndarray:
        return np.array([axis[0] for axis in self.axes])

    @property
    def high(self) -> np.ndarray:
        return np.array([axis[-1] for axis in self.axes])

    @property
    def spacing(self) -> np.ndarray:
        """The mean distance between nodes. A lone node counts as one of a thousand."""
        gaps = [(axis[-1] - axis[0]) / max(len(axis) - 1, 1) or max(abs(axis[0]), 1) / 1000 for axis in self.axes]
        return np.array(gaps)

    @property
    def floor_below(self) -> float:
        """A rule's bandwidth is floored where the samples' variance, in squared spacings, is less than this."""
        return 1.0 if self.boundary else 1e-100

    def cell_widths(self) -> list[np.ndarray]:
        """For each axis, the trapezoid rule's weights: the width of the cell round each node."""
        return [np.diff(np.concatenate([axis[:1], (axis[:-1] + axis[1:]) / 2, axis[-1:]])) for axis in self.axes]

    def integrate(self, values: np.ndarray) -> Any:
        """The trapezoid integral over the trailing axes."""
        for widths in reversed(self.cell_widths()):
            values = values @ widths
        return values


@dataclass(frozen=True, eq=False)
class Estimator:
    """How particles become a density on `grid`."""

    grid: Grid
    bandwidth: str | np.ndarray
    """A rule, "adaptive", "histogram", or the kernel's standard deviation on each axis."""
    bins_per_width: float = math.inf
    """How finely the fast paths bin. Infinite: they sum each particle's kernel directly."""
    pilot: Grid | None = None
    """Where an adaptive bandwidth's pilot estimate is made."""
    floor: Grid | None = None
    """The grid whose spacing floors a rule's bandwidth, if not `grid`."""

    @property
    def rule(self) -> str | None:
        return self.bandwidth if isinstance(self.bandwidth, str) else None


@dataclass(frozen=True, eq=False)
class Problem:
    """`count` particles that start from `m0` and follow dX = -coefCT grad U dt + sigma dW."""

    grid: Grid
    m0: np.ndarray
    U: np.ndarray
    dt: float
    sigma: float
    coefCT: float
    count: int
    seed: int
    first: int = 0
    """The number of the first particle, a multiple of `TILE`. A shard has those from there on."""

    @property
    def frames(self) -> int:
        return len(self.U)


@dataclass(frozen=True, eq=False)
class Samples:
    """A caller's own points, (count, axes), on the host or on a device. They obey the boundary of `grid`."""

    grid: Grid
    points: Any
    frames = 1

    @property
    def count(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False)
class Piece:
    """Positions, (frames, particles, axes), from a first frame and a first particle on. NaN once absorbed."""

    frame: int
    particle: int
    positions: np.ndarray


class BadSample(Exception):
    """Some sample is NaN, infinite or too large."""
