"""The second half of the cell list: the pairs within the cutoff, from atoms that `bins.py` has sorted.

For each bin, the atoms of all bins around it are gathered into a tile of candidates, against which each of its own
atoms is tested in a loop that vectorises. The scan runs twice: it counts, and then it fills. So a list that is too
large is refused before it is made, and threads can fill their parts in place.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.memory import host_memory_bytes
from speedproof.cpu.pointers import Pointer, advance, data_pointer, scratch
from speedproof.cpu.threads import run_ranges
from speedproof.painn.atoms.limits import (
    MAX_EDGES,
    MIN_DISTANCE,
    StructureError,
    check_memory,
    overlap_error,
    too_many_neighbors_error,
)
from speedproof.painn.atoms.neighbors import Edges
from speedproof.painn.cpu.bins import (
    ABSOLUTE_MARGIN,
    BIN,
    BINNING_COLUMNS,
    GRID,
    OWNER,
    RELATIVE_MARGIN,
    WRAPS,
    SortedAtoms,
    dot3,
    fill_bins,
    fill_grids,
    find_bucket,
    make_grids,
    sort_into_bins,
)
from speedproof.painn.types import Batch

_TILE_SIZE = 1024
_TILE_PAIR_VALUES = 4 * _TILE_SIZE  # `scratch` takes only a constant, not an expression.
_BYTES_PER_EDGE = 16 + 40  # The list, and the arrays that `to_edges` makes of it.
_COUNT_SECONDS_PER_ATOM = 3e-7
_FILL_SECONDS_PER_ATOM = 5e-7


@dataclass(frozen=True, eq=False)
class NeighborList:
    """The pairs of each atom, in the order of the cell list's slots.

    Attributes
    ----------
    order
        (atoms,) int32: the atom in each slot.
    offsets
        (atoms + 1,) int64: the pairs of slot s run from `offsets[s]` up to `offsets[s + 1]`.
    pairs
        (pairs, 4) int32: the sender's slot, and the three integers of the shift.
    """

    order: np.ndarray
    offsets: np.ndarray
    pairs: np.ndarray

    def to_edges(self) -> Edges:
        """Return the list in the caller's numbering of the atoms."""
        i = np.empty(len(self.pairs), np.int64)
        j = np.empty(len(self.pairs), np.int64)
        shifts = np.empty((len(self.pairs), 3), np.int64)
        _unsort(self.order, self.offsets, self.pairs, i, j, shifts)
        return i, j, shifts


def max_pair_count() -> int:
    """Return the most pairs that a list may have on this machine."""
    return min(MAX_EDGES, host_memory_bytes() // _BYTES_PER_EDGE)


def search(batch: Batch, cutoff: float, max_neighbors: int) -> NeighborList:
    """Find every pair within the cutoff. An atom with more than `max_neighbors` is refused."""
    atom_count = len(batch.numbers)
    grids = make_grids(batch, cutoff)
    sorted_atoms = sort_into_bins(batch.positions, grids)
    order = sorted_atoms[0]
    limits = (max_neighbors, max_pair_count())

    # While `pairs` is empty, the scan only counts.
    cursors = np.zeros(atom_count, np.int64)
    pairs = np.empty((0, 4), np.int32)

    def scan(start: int, stop: int) -> None:
        _scan(start, stop, batch.positions, batch.cells, grids, sorted_atoms, cutoff, cursors, pairs, limits)

    run_ranges(scan, atom_count, _COUNT_SECONDS_PER_ATOM * atom_count)
    offsets = np.zeros(atom_count + 1, np.int64)
    pair_count = int(cursors.cumsum(out=offsets[1:])[-1])
    if pair_count > max_neighbors and cursors.max() > max_neighbors:
        raise too_many_neighbors_error(batch, order[cursors.argmax()], max_neighbors)
    check_memory(batch, pair_count, pair_count * _BYTES_PER_EDGE)

    if pair_count > 0:
        cursors = offsets[:-1].copy()
        pairs = np.empty((pair_count, 4), np.int32)
        run_ranges(scan, atom_count, _FILL_SECONDS_PER_ATOM * atom_count)
    return NeighborList(order, offsets, pairs)


def find_edges(batch: Batch, cutoff: float, max_neighbors: int) -> Edges:
    """Return the result of `search` in the caller's numbering of the atoms."""
    return search(batch, cutoff, max_neighbors).to_edges()


def find_overlap_error(batch: Batch) -> StructureError:
    """Return the error that names two atoms at one position. The fused kernels only flag that there are any."""
    # The radius is a little larger, since the GPU has compared the distance in float32.
    i, j, _ = find_edges(batch, 1.001 * MIN_DISTANCE, MAX_EDGES)
    return overlap_error(batch, i[0], j[0])


@helper
def edge_vector(
    positions: Pointer, cell: Pointer, i: int, j: int, a: int, b: int, c: int
) -> tuple[float, float, float]:
    """Return the vector from atom i to atom j, shifted by (a, b, c) lattice vectors.

    The brackets make the reverse edge's vector exactly the negative, so both edges are within the cutoff or neither is.
    """
    return (
        positions[3 * j] - positions[3 * i] + (a * cell[0] + b * cell[3] + c * cell[6]),
        positions[3 * j + 1] - positions[3 * i + 1] + (a * cell[1] + b * cell[4] + c * cell[7]),
        positions[3 * j + 2] - positions[3 * i + 2] + (a * cell[2] + b * cell[5] + c * cell[8]),
    )


class _Tile(NamedTuple):
    """Candidates for the neighbours of one bin's atoms."""

    x: Pointer  # The position of each candidate's image, beside the wrapped atoms of that bin.
    y: Pointer
    z: Pointer
    pairs: Pointer  # Its slot and its shift, which still lacks the receiver's own wraps.


class _Scan(NamedTuple):
    """What stays the same during a scan."""

    positions: Pointer
    order: Pointer
    binning: Pointer
    wrapped: Pointer
    cursors: Pointer
    pairs: Pointer
    cutoff: float
    is_filling: bool


@subroutine
def _match_tile(scan: _Scan, start: int, stop: int, cell: Pointer, tile: _Tile, size: int) -> None:
    """Test the slots from `start` up to `stop` against a tile, and count or write their pairs.

    A count includes the atom itself, which the caller takes off.
    """
    squares = scratch(_TILE_SIZE, 0.0)
    near = scratch(_TILE_SIZE, np.int32(0))
    # Between these two squared distances rounding could decide, so there the exact formula does.
    surely_within = max(scan.cutoff * (1 - RELATIVE_MARGIN) - ABSOLUTE_MARGIN, 0) ** 2
    maybe_within = (scan.cutoff * (1 + RELATIVE_MARGIN) + ABSOLUTE_MARGIN) ** 2

    for slot in range(start, stop):
        x, y, z = scan.wrapped[3 * slot], scan.wrapped[3 * slot + 1], scan.wrapped[3 * slot + 2]
        sure_count = 0
        maybe_count = 0
        for candidate in range(size):
            square = (tile.x[candidate] - x) ** 2 + (tile.y[candidate] - y) ** 2 + (tile.z[candidate] - z) ** 2
            squares[candidate] = square
            sure_count += square < surely_within
            maybe_count += square < maybe_within
        if not scan.is_filling and maybe_count == sure_count:
            scan.cursors[slot] += sure_count
            continue

        # Most candidates are too far. They are dropped without a branch: the next one overwrites them.
        near_count = 0
        for candidate in range(size):
            near[near_count] = candidate
            near_count += squares[candidate] < maybe_within

        wraps = advance(scan.binning, BINNING_COLUMNS * slot + WRAPS)
        wrap_a, wrap_b, wrap_c = wraps[0], wraps[1], wraps[2]
        cursor = scan.cursors[slot]
        for index in range(near_count):
            pair = advance(tile.pairs, 4 * near[index])
            sender = pair[0]
            a, b, c = pair[1] + wrap_a, pair[2] + wrap_b, pair[3] + wrap_c
            if scan.is_filling and sender == slot and a == 0 and b == 0 and c == 0:
                continue
            if squares[near[index]] >= surely_within:
                r = edge_vector(scan.positions, cell, scan.order[slot], scan.order[sender], a, b, c)
                if not math.sqrt(dot3(r, r)) < scan.cutoff:
                    continue
            if scan.is_filling:
                scan.pairs[4 * cursor] = sender
                scan.pairs[4 * cursor + 1] = a
                scan.pairs[4 * cursor + 2] = b
                scan.pairs[4 * cursor + 3] = c
            cursor += 1
        scan.cursors[slot] = cursor


@kernel
def _scan(
    start: int,
    stop: int,
    positions: np.ndarray,
    cells: np.ndarray,
    grids: np.ndarray,
    sorted_atoms: SortedAtoms,
    cutoff: float,
    cursors: np.ndarray,
    pairs: np.ndarray,
    limits: tuple[int, int],
) -> None:
    """Advance the cursors of the slots from `start` up to `stop` over their pairs, and write those unless counting.

    Counting stops once a limit is passed, since a list that will be refused may take very long to count.
    """
    order, binning, wrapped, bucket_starts = sorted_atoms
    max_neighbors, max_pairs = limits
    is_filling = len(pairs) > 0
    scan = _Scan(
        data_pointer(positions),
        data_pointer(order),
        data_pointer(binning),
        data_pointer(wrapped),
        data_pointer(cursors),
        data_pointer(pairs),
        cutoff,
        is_filling,
    )
    tile = _Tile(
        scratch(_TILE_SIZE, 0.0),
        scratch(_TILE_SIZE, 0.0),
        scratch(_TILE_SIZE, 0.0),
        scratch(_TILE_PAIR_VALUES, np.int32(0)),
    )
    pair_count = 0
    while start < stop and pair_count <= max_pairs:
        # Consecutive slots of one bin share their candidates.
        home = binning[start, BIN]
        structure = binning[start, OWNER]
        end = start + 1
        while end < min(stop, start + _TILE_SIZE) and binning[end, BIN] == home and binning[end, OWNER] == structure:
            end += 1

        grid = grids[structure]
        cell = advance(data_pointer(cells), 9 * structure)
        bins, reach, pbc = grid.bins, grid.reach, grid.pbc
        home0, home1, home2 = home // (bins[1] * bins[2]), home // bins[2] % bins[1], home % bins[2]
        size = 0
        # A bin beyond the edge of the grid is a bin of the image (a, b, c) of the cell.
        for unwrapped0 in range(home0 - reach[0], home0 + reach[0] + 1):
            a, bin0 = divmod(unwrapped0, bins[0])
            for unwrapped1 in range(home1 - reach[1], home1 + reach[1] + 1):
                b, bin1 = divmod(unwrapped1, bins[1])
                for unwrapped2 in range(home2 - reach[2], home2 + reach[2] + 1):
                    c, bin2 = divmod(unwrapped2, bins[2])
                    if (a and not pbc[0]) or (b and not pbc[1]) or (c and not pbc[2]):
                        continue
                    bin_number = (bin0 * bins[1] + bin1) * bins[2] + bin2
                    bucket = find_bucket(grid, bin_number)
                    dx, dy, dz = edge_vector(scan.positions, cell, 0, 0, a, b, c)  # The image's shift alone.
                    for slot in range(bucket_starts[bucket], bucket_starts[bucket + 1]):
                        tile.x[size] = wrapped[slot, 0] + dx
                        tile.y[size] = wrapped[slot, 1] + dy
                        tile.z[size] = wrapped[slot, 2] + dz
                        tile.pairs[4 * size] = slot
                        tile.pairs[4 * size + 1] = a - binning[slot, WRAPS]
                        tile.pairs[4 * size + 2] = b - binning[slot, WRAPS + 1]
                        tile.pairs[4 * size + 3] = c - binning[slot, WRAPS + 2]
                        size += binning[slot, BIN] == bin_number  # An atom of another bin is overwritten.
                        if size == _TILE_SIZE:
                            _match_tile(scan, start, end, cell, tile, size)
                            size = 0
        _match_tile(scan, start, end, cell, tile, size)

        if not is_filling:
            for slot in range(start, end):
                cursors[slot] -= 1  # Each atom has counted itself.
                if cursors[slot] > max_neighbors:
                    pair_count += max_pairs + 1  # This ends the scan.
                else:
                    pair_count += cursors[slot]
        start = end


@subroutine
def search_on_one_thread(
    positions: np.ndarray, starts: np.ndarray, cells: np.ndarray, cutoff: float, limits: tuple[int, int]
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Do as `search`, for other kernels. `limits` are the most pairs of one atom, and of all.

    The results are whether the list is within the limits, and if so the fields of a `NeighborList`.
    """
    atom_count = len(positions)
    grids = np.empty(len(cells), GRID)
    fill_grids(positions, starts, cells, cutoff, grids)
    sorted_atoms = (
        np.empty(atom_count, np.int32),
        np.empty((atom_count, BINNING_COLUMNS), np.int64),
        np.empty((atom_count, 3)),
        np.zeros(atom_count + 2, np.int64),
    )
    fill_bins(positions, grids, sorted_atoms)
    first = np.int64(0)  # With a literal 0, Numba would compile the scan once more.
    cursors = np.zeros(atom_count, np.int64)
    pairs = np.empty((0, 4), np.int32)
    _scan(first, atom_count, positions, cells, grids, sorted_atoms, cutoff, cursors, pairs, limits)

    offsets = np.zeros(atom_count + 1, np.int64)
    for slot in range(atom_count):
        offsets[slot + 1] = offsets[slot] + cursors[slot]
        if cursors[slot] > limits[0] or offsets[slot + 1] > limits[1]:
            return False, sorted_atoms[0], offsets, pairs
        cursors[slot] = offsets[slot]
    if offsets[atom_count] > 0:
        pairs = np.empty((offsets[atom_count], 4), np.int32)
        _scan(first, atom_count, positions, cells, grids, sorted_atoms, cutoff, cursors, pairs, limits)
    return True, sorted_atoms[0], offsets, pairs


@kernel
def _unsort(
    order: np.ndarray, offsets: np.ndarray, pairs: np.ndarray, i: np.ndarray, j: np.ndarray, shifts: np.ndarray
) -> None:
    slots = np.empty_like(order)
    for slot in range(len(order)):
        slots[order[slot]] = slot
    edge = 0
    for atom in range(len(order)):
        for pair in range(offsets[slots[atom]], offsets[slots[atom] + 1]):
            i[edge] = atom
            j[edge] = order[pairs[pair, 0]]
            shifts[edge, 0] = pairs[pair, 1]
            shifts[edge, 1] = pairs[pair, 2]
            shifts[edge, 2] = pairs[pair, 3]
            edge += 1
