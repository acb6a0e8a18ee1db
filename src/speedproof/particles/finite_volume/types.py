"""Where the density may go in the grid method, and what the method returns."""

from dataclasses import dataclass

import numpy as np

NO_EXIT = -1


@dataclass(frozen=True, eq=False)
class Domain:
    """The walls, obstacles and exits on a grid's nodes. A side that isn't periodic is a wall, but for its exits.

    A node's cell reaches halfway to its neighbours. An obstacle fills the cells of its nodes, so its surface is half
    a spacing beyond them, and a free node beside it has a whole cell. An exit is as wide as the cells of its nodes:
    k nodes along a wall make a door of k spacings, or half a spacing less if one of them is a corner.
    """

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
    is_smeared: bool = False
    """Whether implicit steps, whose fluxes are of first order with little noise, carried a travelling density."""
