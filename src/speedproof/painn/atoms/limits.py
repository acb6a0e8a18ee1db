"""The limits on structures, and the errors that every back end raises for a structure beyond them."""

import numpy as np

from speedproof.cpu.memory import host_memory_bytes
from speedproof.errors import InputError
from speedproof.painn.types import Batch

MAX_ATOMS = 2**27
MAX_COORDINATE = 1e7
MAX_NEIGHBORS = 10_000
"""Of one atom, in a prediction. Water has 54 within 5 Å, so more than this means a mistake in the units."""
MAX_EDGES = 2**31 - 1
"""The kernels number edges in 32 bits."""
MIN_DISTANCE = 1e-6
"""Closer atoms count as being at one position, where an edge has no direction. cuda/edges.cuh has the same figure."""
MAX_KEPT_ATOMS = 2**14
"""A GPU keeps the arrays and the graph of a batch up to this size, for the next call."""

_MAX_IMAGES = 1_000_000
_MAX_CELLS_AWAY = 2**28  # The shift between two atoms must fit in 32 bits. Also in cuda/device_arrays.cuh.


class StructureError(InputError):
    """The structure at `index` of the caller's input can't be used, for the reason `cause`."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"structure {index}: {cause}")
        self.index = int(index)
        self.cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        # A process pool sends errors back as pickles, and the default would call `__init__` with the message alone.
        return type(self), (self.index, self.cause), vars(self)


class OverlapError(StructureError):
    """Two atoms of the structure are at one position."""


class CrowdingError(StructureError):
    """The structure has more pairs of neighbours than a limit allows."""


def check_cells(batch: Batch, cutoff: float) -> None:
    """Refuse a periodic cell that is singular, or so thin that its images would swamp the search."""
    if not batch.pbc.any():
        return
    # The Gram matrix of the lattice vectors. An open axis gets a 1 on the diagonal, so that it takes no part.
    gram = batch.cells @ batch.cells.transpose(0, 2, 1) + np.eye(3) * ~batch.pbc[:, None]
    # The determinant is the squared volume. It is compared with that of a rectangular cell with the same edges.
    is_singular = ~(np.linalg.det(gram) > 1e-13 * gram.diagonal(axis1=1, axis2=2).prod(axis=1))
    if is_singular.any():
        index = int(is_singular.argmax())
        raise StructureError(
            batch.first_index + index,
            f"its cell is singular: pbc is {batch.pbc[index].tolist()}, but the vectors of the periodic axes are zero "
            "or not independent. Give a cell, or set pbc to False.",
        )

    # The length of a reciprocal vector is one over the distance between two opposite faces of the cell.
    inverse_thickness = np.sqrt(np.linalg.inv(gram).diagonal(axis1=1, axis2=2)) * batch.pbc
    images = (2 * cutoff * inverse_thickness + 1).prod(axis=1)
    cells_away = np.abs(batch.positions).max(initial=0) * inverse_thickness.max(axis=1)
    is_too_thin = (images > _MAX_IMAGES) | (cells_away > _MAX_CELLS_AWAY)
    if is_too_thin.any():
        index = int(is_too_thin.argmax())
        raise StructureError(
            batch.first_index + index,
            f"its cell is only {1 / inverse_thickness[index].max():.3g} thick, too thin for a cutoff of {cutoff:g} "
            f"and these positions: the limit is {_MAX_IMAGES:,} images. Check its units.",
        )


def check_memory(batch: Batch, edge_count: int, needed_bytes: float) -> None:
    """Refuse work that is too large for the kernels or for this machine, before its memory is allocated."""
    if edge_count > MAX_EDGES or needed_bytes > host_memory_bytes():
        largest, _ = batch.locate(batch.starts[np.diff(batch.starts).argmax()])
        raise CrowdingError(
            largest,
            f"{len(batch.numbers):,} atoms with {edge_count:,} edges or more need {needed_bytes / 1e9:,.1f} GB on this "
            f"back end; the limits are this machine's {host_memory_bytes() / 1e9:,.1f} GB, and {MAX_EDGES:,} edges.",
        )


def overlap_error(batch: Batch, i: int, j: int) -> StructureError:
    """Return the error for the atoms `i` and `j` of the batch, which are closer than `MIN_DISTANCE`."""
    index, first_atom = batch.locate(min(i, j))
    _, second_atom = batch.locate(max(i, j))
    cause = f"atoms {first_atom} and {second_atom} are at the same position"
    if np.abs(batch.positions[i] - batch.positions[j]).max() > MIN_DISTANCE:
        cause += ", a cell vector apart"
    return OverlapError(index, f"{cause}. Atoms must be at least {MIN_DISTANCE:g} apart.")


def too_many_neighbors_error(batch: Batch, atom: int, max_neighbors: int) -> StructureError:
    """Return the error for an atom of the batch that has more than `max_neighbors` neighbours."""
    index, atom = batch.locate(atom)
    return CrowdingError(
        index,
        f"atom {atom} has over {max_neighbors:,} neighbours. Are the positions, the cell and the cutoff in one unit?",
    )
