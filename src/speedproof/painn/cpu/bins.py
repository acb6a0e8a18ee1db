"""The first half of the cell list: a grid of bins for each structure, and the atoms sorted by their bin.

A bin is at least as thick as the cutoff, where the cell allows. An atom's place in the sorted order is its slot, so
neighbours in space are near in memory too. Each structure has as many buckets as atoms. If it has more bins than that,
the bins are hashed into the buckets, so empty space costs nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.painn.types import Batch

# The bins of one structure. On axis a, an atom's bin is (position · dual[a] - low[a]) × scale[a], wrapped if the axis
# is periodic. `Grid` in cuda/neighbors.cuh has the same layout.
GRID = np.dtype(
    [
        ("cell", float, (3, 3)),
        ("dual", float, (3, 3)),  # A position times a row gives its coordinate in units of that lattice vector.
        ("low", float, 3),
        ("scale", float, 3),
        ("bins", np.int64, 3),
        ("reach", np.int64, 3),  # How many bins to search on either side.
        ("pbc", np.int64, 3),
        ("start", np.int64),  # The structure's first atom, slot and bucket.
        ("count", np.int64),
        ("is_hashed", np.int64),
    ]
)

# The columns of what `sort_into_bins` records for each slot.
BIN = 0
OWNER = 1
WRAPS = 2  # Three of them: by how many cells the atom lies outside, on each axis.
BINNING_COLUMNS = 5

# Distances between wrapped positions differ from the true ones by rounding, within these margins.
RELATIVE_MARGIN = 1e-6
ABSOLUTE_MARGIN = 1e-7  # For an atom that is wrapped from far away.

_MAX_BINS_PER_AXIS = 2**20  # So that a bin's number fits in 64 bits.
_GOLDEN_RATIO_BITS = 0x9E3779B97F4A7C15  # The multiplier of Fibonacci hashing.

Coordinates = np.ndarray | Sequence[float]
SortedAtoms = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each slot, its atom, its row of `BINNING_COLUMNS` and its position wrapped into the cell; and for each bucket,
its first slot."""


@helper
def dot3(a: Coordinates, b: Coordinates) -> float:
    """Return the dot product of two vectors in space."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def _cross(a: Coordinates, b: Coordinates) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@subroutine
def _complete_basis(basis: np.ndarray) -> None:
    """Fill the zero row of each open axis with a unit vector at right angles to the other rows."""
    for axis in range(3):
        if dot3(basis[axis], basis[axis]) > 0:
            continue
        a = basis[(axis + 1) % 3]
        b = basis[(axis + 2) % 3]
        normal = _cross(a, b)
        if dot3(normal, normal) == 0:
            # At most one of the other rows is set, and their sum is that row. Any perpendicular will do.
            x, y, z = a[0] + b[0], a[1] + b[1], a[2] + b[2]
            if abs(x) > abs(z):
                normal = (-y, x, 0.0)
            elif y != 0 or z != 0:
                normal = (0.0, -z, y)
            else:
                normal = (1.0, 0.0, 0.0)
        for component in range(3):
            basis[axis, component] = normal[component] / math.sqrt(dot3(normal, normal))


@kernel
def fill_grids(positions: np.ndarray, starts: np.ndarray, cells: np.ndarray, cutoff: float, grids: np.ndarray) -> None:
    """Write a `GRID` for each structure."""
    basis = np.empty((3, 3))
    for structure in range(len(grids)):
        grid = grids[structure]
        start = starts[structure]
        stop = starts[structure + 1]
        grid.start = start
        grid.count = stop - start
        for axis, component in np.ndindex(3, 3):
            basis[axis, component] = grid.cell[axis, component] = cells[structure, axis, component]
        _complete_basis(basis)

        total_bins = 1
        for axis in range(3):
            normal = _cross(basis[(axis + 1) % 3], basis[(axis + 2) % 3])
            dual = grid.dual[axis]
            for component in range(3):
                dual[component] = normal[component] / dot3(normal, basis[axis])
            is_periodic = dot3(cells[structure, axis], cells[structure, axis]) > 0

            # The bins cover one cell of a periodic axis, and the extent of the atoms on an open one.
            low, high = 0.0, 1.0
            if not is_periodic and stop > start:
                low = high = dot3(positions[start], dual)
                for atom in range(start + 1, stop):
                    coordinate = dot3(positions[atom], dual)
                    low = min(low, coordinate)
                    high = max(high, coordinate)

            # How far a neighbour can be, in this axis's coordinate.
            radius = (cutoff * (1 + RELATIVE_MARGIN) + ABSOLUTE_MARGIN) * math.sqrt(dot3(dual, dual))
            bins = int(min(max((high - low) / radius, 1), _MAX_BINS_PER_AXIS))
            grid.pbc[axis] = is_periodic
            grid.bins[axis] = bins
            grid.low[axis] = low
            grid.scale[axis] = 0
            if high > low:
                grid.scale[axis] = bins / (high - low)
            if is_periodic:
                grid.reach[axis] = math.ceil(radius * bins)  # More than 1 if the cell is thinner than the cutoff.
            else:
                grid.reach[axis] = min(bins - 1, 1)
            total_bins *= bins
        grid.is_hashed = total_bins > grid.count


def make_grids(batch: Batch, cutoff: float) -> np.ndarray:
    """Return a `GRID` for each structure. The GPU's cell list uses them too."""
    grids = np.empty(len(batch), GRID)
    fill_grids(batch.positions, batch.starts, batch.cells, cutoff, grids)
    return grids


@helper
def find_bucket(grid: np.recarray, bin_number: int) -> int:
    """Return the bucket that holds a bin's atoms. If the grid is hashed, it may hold those of other bins too."""
    if grid.is_hashed:
        hashed = np.uint64(bin_number) * np.uint64(_GOLDEN_RATIO_BITS) >> np.uint64(32)
        # This maps 32 bits onto the buckets without a division.
        return grid.start + np.int64(hashed * np.uint64(grid.count) >> np.uint64(32))
    return grid.start + bin_number


def sort_into_bins(positions: np.ndarray, grids: np.ndarray) -> SortedAtoms:
    """Sort the atoms by their bucket, with a stable counting sort."""
    # The arrays are made here: if Ctrl-C arrives during a kernel that returns one, Numba raises a SystemError.
    atom_count = len(positions)
    sorted_atoms = (
        np.empty(atom_count, np.int32),
        np.empty((atom_count, BINNING_COLUMNS), np.int64),
        np.empty((atom_count, 3)),
        np.zeros(atom_count + 2, np.int64),
    )
    fill_bins(positions, grids, sorted_atoms)
    return sorted_atoms


@kernel
def fill_bins(positions: np.ndarray, grids: np.ndarray, sorted_atoms: SortedAtoms) -> None:
    """Do the work of `sort_into_bins`. The buckets' starts must be zero at first."""
    order, binning, wrapped, bucket_starts = sorted_atoms
    atom_count = len(positions)
    atom_binning = np.empty((atom_count, BINNING_COLUMNS), np.int64)
    buckets = np.empty(atom_count, np.int64)

    # The size of bucket b is counted at b + 2. After the running sum, entry b + 1 is its first slot, and serves as its
    # cursor. When the bucket is full, that cursor has become the first slot of bucket b + 1.
    for structure in range(len(grids)):
        grid = grids[structure]
        for atom in range(grid.start, grid.start + grid.count):
            bin_number = 0
            for axis in range(3):
                coordinate = dot3(positions[atom], grid.dual[axis]) - grid.low[axis]
                wraps = math.floor(coordinate) * grid.pbc[axis]
                # Rounding can put an atom just beyond the first or the last bin.
                axis_bin = min(max(int((coordinate - wraps) * grid.scale[axis]), 0), grid.bins[axis] - 1)
                bin_number = bin_number * grid.bins[axis] + axis_bin
                atom_binning[atom, WRAPS + axis] = wraps
            atom_binning[atom, BIN] = bin_number
            atom_binning[atom, OWNER] = structure
            buckets[atom] = find_bucket(grid, bin_number)
            bucket_starts[buckets[atom] + 2] += 1
    for bucket in range(atom_count):
        bucket_starts[bucket + 2] += bucket_starts[bucket + 1]

    for atom in range(atom_count):
        slot = bucket_starts[buckets[atom] + 1]
        bucket_starts[buckets[atom] + 1] = slot + 1
        order[slot] = atom
        for column in range(BINNING_COLUMNS):
            binning[slot, column] = atom_binning[atom, column]
        cell = grids[binning[slot, OWNER]].cell
        a, b, c = binning[slot, WRAPS], binning[slot, WRAPS + 1], binning[slot, WRAPS + 2]
        for component in range(3):
            shift = a * cell[0, component] + b * cell[1, component] + c * cell[2, component]
            wrapped[slot, component] = positions[atom, component] - shift
