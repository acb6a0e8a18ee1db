"""From a caller's structures to atoms that can move, and back to the caller's kind of structure.

Units are ASE's: Å, eV and daltons, so that a momentum is in the root of a dalton times an eV.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from speedproof.core.arguments import bad_value_error, require_finite
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.atoms.masses import STANDARD_MASSES
from speedproof.painn.atoms.structures import Structure, list_structures, make_batch
from speedproof.painn.types import Batch

MIN_MASS = 1e-6
MAX_MASS = 1e30
MAX_MOMENTUM = 1e30


@dataclass(frozen=True, eq=False)
class System:
    """A checked batch of structures, with all that is needed to move their atoms. Every array is a copy.

    Attributes
    ----------
    batch
        The structures, in Å.
    masses
        (atoms,) float64, in daltons.
    momenta
        (atoms, 3) float64. They are zero where none were given, and where an atom is fixed.
    has_momenta
        (structures,) bool: whether the caller gave momenta.
    is_free
        (atoms, 3) bool: along which Cartesian directions each atom may move.
    originals
        The caller's own objects, which are never changed.
    """

    batch: Batch
    masses: np.ndarray
    momenta: np.ndarray
    has_momenta: np.ndarray
    is_free: np.ndarray
    originals: list[Any]

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """(structures,): how many coordinates aren't fixed."""
        return np.bincount(self.batch.owners, self.is_free.sum(axis=1), len(self.batch))

    def to_structures(
        self, positions: np.ndarray, cells: np.ndarray | None = None, momenta: np.ndarray | None = None
    ) -> list[Any]:
        """Return a copy of each of the caller's structures, with new values from arrays for the whole batch.

        Without `cells` or `momenta`, the copies keep those that they had.
        """
        structures = []
        for index in range(len(self.batch)):
            atoms = slice(self.batch.starts[index], self.batch.starts[index + 1])
            new_cell = new_momenta = None
            if cells is not None:
                new_cell = cells[index]
            if momenta is not None:
                new_momenta = momenta[atoms]
            structures.append(self.to_structure(index, positions[atoms], new_cell, new_momenta))
        return structures

    def to_structure(
        self, index: int, positions: np.ndarray, cell: np.ndarray | None = None, momenta: np.ndarray | None = None
    ) -> Any:
        """Return a copy of one of the caller's structures, with new values for its own atoms.

        ASE's `Atoms` keep their info, arrays and constraints, but not their calculator. Only the periodic rows of
        `cell` are read, since a batch holds zeros for the others.
        """
        original = self.originals[index]
        full_cell = _full_cell(original)
        if cell is not None and full_cell is not None:
            full_cell = np.where(self.batch.pbc[index][:, None], cell, full_cell)

        if _is_ase_atoms(original):
            copy = original.copy()
            copy.positions[:] = positions
            copy.cell[:] = full_cell
            if momenta is not None:
                copy.set_momenta(momenta, apply_constraint=False)
            return copy

        atoms = slice(self.batch.starts[index], self.batch.starts[index + 1])
        if momenta is None and self.has_momenta[index]:
            momenta = self.momenta[atoms]
        return Structure(
            self.batch.numbers[atoms].copy(),
            np.array(positions),
            full_cell,
            self.batch.pbc[index].copy(),
            masses=_copy_or_none(getattr(original, "masses", None)),
            momenta=_copy_or_none(momenta),
            fixed=_copy_or_none(getattr(original, "fixed", None)),
        )


def make_system(structures: object) -> System:
    """Check ASE's `Atoms` or `Structure`s, and copy them into one system. A single one is taken as a list of one."""
    originals = list_structures(structures)
    batch = make_batch(originals)
    masses = np.empty(len(batch.numbers))
    momenta = np.zeros_like(batch.positions)
    has_momenta = np.zeros(len(batch), bool)
    is_free = np.ones(batch.positions.shape, bool)

    for index, structure in enumerate(originals):
        atoms = slice(batch.starts[index], batch.starts[index + 1])
        numbers = batch.numbers[atoms]
        try:
            masses[atoms] = _require_masses(_optional_array(structure, "masses"), numbers)
            given_momenta = _optional_array(structure, "momenta")
            if given_momenta is not None:
                momenta[atoms] = _require_momenta(given_momenta, len(numbers))
                has_momenta[index] = True
            if _is_ase_atoms(structure):
                is_free[atoms] = ~_fixed_by_constraints(structure, len(numbers))
            else:
                is_free[atoms] = ~_require_fixed(getattr(structure, "fixed", None), len(numbers))
        except InputError as error:
            raise StructureError(index, str(error)) from error
    momenta[~is_free] = 0
    return System(batch, masses, momenta, has_momenta, is_free, originals)


def _is_ase_atoms(structure: object) -> bool:
    """Recognise ASE's `Atoms` without importing ASE."""
    return hasattr(structure, "arrays") and hasattr(structure, "constraints")


def _optional_array(structure: Any, name: str) -> object:
    if _is_ase_atoms(structure):
        return structure.arrays.get(name)
    return getattr(structure, name, None)


def _copy_or_none(value: object) -> np.ndarray | None:
    if value is None:
        return None
    return np.array(require_host_array("structure", value))


def _full_cell(structure: Any) -> np.ndarray | None:
    """Return a copy of a checked structure's lattice vectors, with those of the axes that aren't periodic."""
    if structure.cell is None:
        return None
    cell = require_host_array("cell", getattr(structure.cell, "array", structure.cell)).astype(np.float64)
    if cell.shape == (3,):
        return np.diag(cell)
    return cell


def _require_masses(value: object, numbers: np.ndarray) -> np.ndarray:
    if value is None:
        is_unknown = (numbers < 0) | (numbers >= len(STANDARD_MASSES))
        if is_unknown.any():
            raise bad_value_error("numbers", numbers, is_unknown, "no element has that atomic number")
        return STANDARD_MASSES[numbers]
    masses = require_host_array("masses", value)
    if masses.shape != numbers.shape:
        raise InputError(f"masses has shape {masses.shape}; give one for each of the {len(numbers):,} atoms.")
    is_bad = ~((masses >= MIN_MASS) & (masses <= MAX_MASS))
    if is_bad.any():
        raise bad_value_error("masses", masses, is_bad, f"give daltons from {MIN_MASS:g} to {MAX_MASS:g}")
    return masses


def _require_momenta(value: object, atom_count: int) -> np.ndarray:
    momenta = require_host_array("momenta", value)
    if momenta.shape != (atom_count, 3):
        raise InputError(f"momenta has shape {momenta.shape}; give ({atom_count}, 3), as for the positions.")
    return require_finite("momenta", momenta, MAX_MOMENTUM)


def _require_fixed(value: object, atom_count: int) -> np.ndarray:
    """Return (atoms, 3) booleans for a `Structure`'s `fixed`."""
    is_fixed = np.zeros((atom_count, 3), bool)
    if value is None:
        return is_fixed
    fixed = require_host_array("fixed", value)
    is_mask = fixed.dtype == bool and fixed.shape in ((atom_count,), (atom_count, 3))
    if is_mask:
        is_fixed[fixed] = True
    elif fixed.size > 0:
        if fixed.dtype.kind not in "iu" or fixed.ndim != 1:
            raise InputError(
                f"fixed holds {fixed.dtype} of shape {fixed.shape}; give the indices of atoms, "
                f"or booleans of shape ({atom_count},) or ({atom_count}, 3)."
            )
        is_fixed[_require_indices("fixed", fixed, atom_count)] = True
        if len(fixed) == atom_count > 2 and np.isin(fixed, (0, 1)).all():
            raise InputError("fixed has a 0 or a 1 for each atom, which would be read as indices; give booleans.")
    return is_fixed


def _require_indices(name: str, indices: np.ndarray, atom_count: int) -> np.ndarray:
    is_outside = (indices < -atom_count) | (indices >= atom_count)
    if is_outside.any():
        raise bad_value_error(name, indices, is_outside, f"give the index of one of the {atom_count:,} atoms")
    return indices


def _fixed_by_constraints(atoms: Any, atom_count: int) -> np.ndarray:
    """Return (atoms, 3) booleans for the constraints of ASE's `Atoms`."""
    is_fixed = np.zeros((atom_count, 3), bool)
    for constraint in atoms.constraints:
        # The exact class counts, since a subclass may do anything.
        name = type(constraint).__name__
        if name not in ("FixAtoms", "FixCartesian"):
            raise InputError(
                f"the constraint {name} isn't supported, only FixAtoms and FixCartesian. "
                "Remove it, or use ASE's own dynamics and optimisers with painn.Calculator."
            )
        indices = _require_indices(f"{name}.index", np.asarray(constraint.index, np.int64), atom_count)
        if name == "FixAtoms":
            is_fixed[indices] = True
        else:
            is_fixed[indices] |= np.asarray(constraint.todict()["kwargs"]["mask"], bool)
    return is_fixed
