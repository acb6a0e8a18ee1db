"""A group's neighbour list, which serves many steps, and has no effect on the trajectory.

The network's sums run in the order of the list, and rounding depends on that order. So the atoms keep the slots that
they had at the start of the run, and each atom's pairs are sorted by sender and shift. The pairs that are within the
cutoff then stand in the same order, whenever the list was made.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel
from speedproof.cpu.pointers import Pointer, advance, data_pointer

SKIN_ANGSTROM = 1.0
"""A pair in the skin costs a hundredth as much as an edge, so the skin can be thick."""

_SHELL_SORT_GAPS = (1750, 701, 301, 132, 57, 23, 10, 4, 1)


class ListState(NamedTuple):
    """A group's list. Lengths are in Å."""

    order: np.ndarray  # As in a `NeighborList`. It never changes.
    slots: np.ndarray  # For each atom, its slot.
    offsets: np.ndarray  # As in a `NeighborList`.
    pairs: np.ndarray  # As in a `NeighborList`, with spare rows at the end.
    positions: np.ndarray  # When the list was made.
    cells: np.ndarray
    radius: np.ndarray  # (1,): how far the list reaches. It is zero while there is none.
    cutoff: float  # How far it must reach.


@kernel
def is_complete(state: ListState, positions: np.ndarray, cells: np.ndarray, starts: np.ndarray) -> bool:
    """Return whether the list still has every pair within the cutoff. Cells can only have changed in scale."""
    if state.radius[0] == 0:
        return False
    for structure in range(len(cells)):
        size = old_size = 0.0
        for row in range(3):
            for axis in range(3):
                size += abs(cells[structure, row, axis])
                old_size += abs(state.cells[structure, row, axis])
        scale = 1.0
        if old_size > 0:
            scale = size / old_size

        largest_square = 0.0
        for atom in range(starts[structure], starts[structure + 1]):
            square = 0.0
            for axis in range(3):
                square += (positions[atom, axis] - scale * state.positions[atom, axis]) ** 2
            largest_square = max(largest_square, square)
        # A pair that isn't listed was beyond the radius. Scaling changed that distance, and then both atoms moved.
        if not scale * state.radius[0] - 2 * math.sqrt(largest_square) >= state.cutoff:
            return False
    return True


@helper
def _precedes(pair: tuple[int, int, int, int], other: Pointer) -> bool:
    if pair[0] != other[0]:
        return pair[0] < other[0]
    if pair[1] != other[1]:
        return pair[1] < other[1]
    if pair[2] != other[2]:
        return pair[2] < other[2]
    return pair[3] < other[3]


@helper
def _sort_pairs(pairs: Pointer, count: int) -> None:
    """Sort one atom's pairs in place, by Shell's method."""
    for gap in _SHELL_SORT_GAPS:
        for index in range(gap, count):
            pair = (pairs[4 * index], pairs[4 * index + 1], pairs[4 * index + 2], pairs[4 * index + 3])
            place = index
            while place >= gap and _precedes(pair, advance(pairs, 4 * (place - gap))):
                for column in range(4):
                    pairs[4 * place + column] = pairs[4 * (place - gap) + column]
                place -= gap
            for column in range(4):
                pairs[4 * place + column] = pair[column]


@kernel
def adopt(
    state: ListState,
    positions: np.ndarray,
    cells: np.ndarray,
    radius: float,
    order: np.ndarray,
    offsets: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Take over the `order`, `offsets` and `pairs` of a new search, for which `state` has room."""
    atom_count = len(order)
    for slot in range(atom_count):
        state.offsets[state.slots[order[slot]] + 1] = offsets[slot + 1] - offsets[slot]
    for slot in range(atom_count):
        state.offsets[slot + 1] += state.offsets[slot]

    for slot in range(atom_count):
        start = state.offsets[state.slots[order[slot]]]
        count = offsets[slot + 1] - offsets[slot]
        for index in range(count):
            state.pairs[start + index, 0] = state.slots[order[pairs[offsets[slot] + index, 0]]]
            for column in range(1, 4):
                state.pairs[start + index, column] = pairs[offsets[slot] + index, column]
        _sort_pairs(advance(data_pointer(state.pairs), 4 * start), count)

    copy_scaled(data_pointer(positions), 1.0, positions.size, data_pointer(state.positions))
    copy_scaled(data_pointer(cells), 1.0, cells.size, data_pointer(state.cells))
    state.radius[0] = radius


@helper
def copy_scaled(values: Pointer, factor: float, size: int, out: Pointer) -> None:
    """Set `out = factor * values`. Numba takes seconds to compile the same for arrays."""
    for index in range(size):
        out[index] = factor * values[index]
