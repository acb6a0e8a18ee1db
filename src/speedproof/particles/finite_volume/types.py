"""Where the density may go in the grid method, and what the method returns."""

from dataclasses import dataclass

import numpy as np

NO_EXIT = -1


@dataclass(frozen=True, eq=False)
class Domain:
    """The walls, obstacles and exits on a grid's nodes. A side that isn't periodic is a wall, but for its exits."""

    periodic: tuple[bool, ...]
    """For each axis. The last node of a periodic axis is the first one again."""
    blocked: np.ndarray
    """Booleans, one for each node. No mass enters the cell of a blocked node."""
    exits: np.ndarray
    """Integers, one for each node: the number of its exit, or `NO_EXIT`. The density is zero on an exit."""
    exit_names: tuple[str, ...]
    """By number. An absorbing side is an exit."""


@dataclass(frozen=True, eq=False)
class Flow:
    """A density, and the mass that it has lost."""

    density: np.ndarray
    """(frames, *nodes)."""
    escaped: np.ndarray
    """(frames, exits): the fraction of the mass that has left through each exit so far."""
