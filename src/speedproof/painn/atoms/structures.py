"""A structure as the caller gives it, and the checks that turn several into a `Batch`.

`make_batch` runs at every step of a simulation. So each check first tests for the arrays that ASE holds, which need
no conversion.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_finite
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.painn.atoms.limits import MAX_ATOMS, MAX_COORDINATE, StructureError
from speedproof.painn.types import Batch

_NO_CELL = np.zeros((3, 3))
_NOT_PERIODIC = np.zeros(3, bool)


@dataclass(frozen=True, eq=False)
class Structure:
    """A molecule or a crystal, for callers who don't use ASE's `Atoms`.

    The values are checked when a model is called, not here.

    Parameters
    ----------
    numbers
        (atoms,): atomic numbers.
    positions
        (atoms, 3), in Å. They may lie outside the cell, and may be an array on a GPU: see `Model.predict`.
    cell
        (3, 3): the lattice vectors as rows, in Å; or (3,): the lengths of a rectangular box. Only periodic axes need a
        vector.
    pbc
        Whether the structure is periodic: one boolean, or one for each axis.
    masses
        (atoms,), in daltons, for dynamics. By default, the elements' standard masses.
    momenta
        (atoms, 3), for dynamics, in ASE's unit: the root of a dalton times an eV. By default `md` draws them.
    fixed
        The atoms that dynamics and relaxation don't move: their indices, a boolean for each atom, or (atoms, 3)
        booleans for single Cartesian directions.

    Examples
    --------
    >>> from speedproof import painn
    >>> molecule = painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]])
    >>> sheet = painn.Structure([6], [[0, 0, 0]], cell=[2.5, 2.5, 0], pbc=[True, True, False])
    """

    numbers: ArrayLike
    positions: ArrayLike
    cell: ArrayLike | None = None
    pbc: ArrayLike = False
    # A pickle of version 0.1 lacks these, and so gets the class's defaults.
    _: KW_ONLY
    masses: ArrayLike | None = None
    momenta: ArrayLike | None = None
    fixed: ArrayLike | None = None


def list_structures(structures: object) -> list[object]:
    """Return a caller's structures as a list. A single one is taken as a list of one."""
    # ASE's Atoms is iterable, and so is a file name that was given by mistake.
    if hasattr(structures, "positions") or isinstance(structures, str) or not np.iterable(structures):
        return [structures]
    return list(structures)


def make_batch(structures: Sequence[object], first_index: int = 0) -> Batch:
    """Check `Structure`s or ASE's `Atoms`, and copy them into one batch. Messages count them from `first_index`."""
    if len(structures) == 0:
        no_cells = np.zeros((0, 3, 3))
        no_flags = np.zeros((0, 3), bool)
        return Batch(np.zeros(0, np.int64), np.zeros((0, 3)), np.array([0]), no_cells, no_flags, first_index)

    checked = []
    starts = [0]
    for index, structure in enumerate(structures, first_index):
        try:
            arrays = _require_structure(structure)
        except InputError as error:
            raise StructureError(index, str(error)) from error
        checked.append(arrays)
        starts.append(starts[-1] + len(arrays[0]))
    if starts[-1] > MAX_ATOMS:
        raise StructureError(first_index + len(structures) - 1, _too_many_atoms(starts[-1]))

    numbers, positions, cells, pbc = zip(*checked, strict=True)
    is_periodic = np.array(pbc, bool)
    batch = Batch(
        numbers=np.concatenate(numbers, dtype=np.int64, casting="unsafe"),
        positions=np.ascontiguousarray(np.concatenate(positions, dtype=np.float64)),
        starts=np.array(starts),
        cells=np.where(is_periodic[:, :, None], np.array(cells, np.float64), 0),
        pbc=is_periodic,
        first_index=first_index,
    )
    # One test clears nearly every batch. A NaN fails it too, and only then is each structure looked at.
    if not np.abs(batch.cells).max() + np.abs(batch.positions).max(initial=0) <= MAX_COORDINATE:
        _check_coordinates(positions, batch.cells, first_index)
    return batch


def _require_structure(structure: object) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the numbers, positions, cell and pbc of anything that has those attributes."""
    try:
        numbers, positions, cell, pbc = structure.numbers, structure.positions, structure.cell, structure.pbc  # type: ignore[attr-defined]
    except AttributeError:
        raise InputError(f"is a {type(structure).__name__}; give ASE's Atoms, or a painn.Structure.") from None
    has_plain_numbers = _is_plain_array(numbers, getattr(positions, "shape", ())[:1], "iu")
    if not (has_plain_numbers and _is_plain_array(positions, (numbers.size, 3), "f")):
        positions = _require_positions(positions)
        numbers = _require_numbers(numbers, len(positions))
    return numbers, positions, _require_cell(cell), _require_pbc(pbc)


def _is_plain_array(value: object, shape: tuple[int, ...], dtype_kinds: str) -> bool:
    return type(value) is np.ndarray and value.shape == shape and value.dtype.kind in dtype_kinds


def _too_many_atoms(atom_count: int) -> str:
    return f"brings the atoms to {atom_count:,}; the limit for one call is {MAX_ATOMS:,}."


def _require_positions(value: object) -> np.ndarray:
    positions = require_host_array("positions", value)
    if positions.shape == (0,):  # An empty list.
        positions = positions.reshape(0, 3)
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise InputError(f"positions has shape {positions.shape}; give (atoms, 3).")
    if len(positions) > MAX_ATOMS:
        raise InputError(_too_many_atoms(len(positions)))
    return positions


def _require_numbers(value: object, atom_count: int) -> np.ndarray:
    numbers = require_host_array("numbers", value)
    if numbers.shape != (atom_count,) or not np.all((numbers % 1 == 0) & (np.abs(numbers) < 2**31)):
        raise InputError(f"numbers must be one integer atomic number for each of the {atom_count:,} positions.")
    return numbers


def _require_cell(value: object) -> np.ndarray:
    value = getattr(value, "array", value)  # ASE's Cell wraps an array.
    if value is None:
        return _NO_CELL
    if isinstance(value, np.ndarray) and _is_plain_array(value, (3, 3), "f"):
        return value
    cell = require_host_array("cell", value)
    if cell.shape == (3,):
        return np.diag(cell)
    if cell.shape != (3, 3):
        raise InputError(f"cell has shape {cell.shape}; give three lattice vectors as rows, or a box's three lengths.")
    return cell


def _require_pbc(value: object) -> np.ndarray:
    if value is False:
        return _NOT_PERIODIC
    if isinstance(value, np.ndarray) and _is_plain_array(value, (3,), "b"):
        return value
    pbc = require_host_array("pbc", value)
    if pbc.shape not in ((), (3,)) or not np.isin(pbc, (0, 1)).all():
        raise InputError(f"pbc is {value!r:.60}; give True or False, or three of them.")
    return np.broadcast_to(pbc.astype(bool), 3)


def _check_coordinates(positions: Sequence[np.ndarray], cells: np.ndarray, first_index: int) -> None:
    for index, cell in enumerate(cells):
        try:
            require_finite("positions", positions[index], MAX_COORDINATE)
            require_finite("cell", cell, MAX_COORDINATE)
        except InputError as error:
            raise StructureError(first_index + index, str(error)) from error
