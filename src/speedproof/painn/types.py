"""A checked batch of structures, which every back end takes, and the results that come back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

VOIGT_ORDER = [0, 4, 8, 5, 2, 1]
"""Where xx, yy, zz, yz, xz and xy stand in a flattened 3 × 3 tensor. ASE lists a stress in this order."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Several structures, with their atoms joined into flat arrays.

    Attributes
    ----------
    numbers
        (atoms,) int64: atomic numbers.
    positions
        (atoms, 3) float64.
    starts
        (structures + 1,): structure k has the atoms from `starts[k]` up to `starts[k + 1]`.
    cells
        (structures, 3, 3) float64: lattice vectors as rows. The row of an axis that isn't periodic is zero.
    pbc
        (structures, 3) bool: which axes are periodic.
    first_index
        The index of the first structure in the caller's input, for messages.
    """

    numbers: np.ndarray
    positions: np.ndarray
    starts: np.ndarray
    cells: np.ndarray
    pbc: np.ndarray
    first_index: int = 0

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def owners(self) -> np.ndarray:
        """For each atom, the index of its structure within this batch."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def locate(self, atom: int) -> tuple[int, int]:
        """Return the index of an atom's structure in the caller's input, and the atom's index in that structure."""
        owner = int(np.searchsorted(self.starts, atom, side="right")) - 1
        return self.first_index + owner, int(atom - self.starts[owner])

    def part(self, start: int, stop: int) -> "Batch":
        """Return the structures from `start` up to `stop`, without copying their atoms."""
        if stop - start == len(self):
            return self
        atoms = slice(self.starts[start], self.starts[stop])
        return Batch(
            numbers=self.numbers[atoms],
            positions=self.positions[atoms],
            starts=self.starts[start : stop + 1] - self.starts[start],
            cells=self.cells[start:stop],
            pbc=self.pbc[start:stop],
            first_index=self.first_index + start,
        )

    def find_stop(self, start: int, max_atoms: int) -> int:
        """Return where the longest run of structures from `start` ends that has at most `max_atoms` atoms.

        A structure is never split, so the run has at least one, whatever its size.
        """
        if len(self.numbers) <= max_atoms:
            return len(self)
        stop = int(self.starts.searchsorted(self.starts[start] + max_atoms, side="right")) - 1
        return max(stop, start + 1)

    def atom_ranges(self, max_atoms: int) -> Iterator[tuple[int, int]]:
        """Cut the batch into runs by `find_stop`, and yield the first atom and the number of atoms of each."""
        start = 0
        while start < len(self):
            stop = self.find_stop(start, max_atoms)
            first_atom = int(self.starts[start])
            yield first_atom, int(self.starts[stop]) - first_atom
            start = stop

    def scaled(self, factor: float) -> "Batch":
        """Return the batch with every length multiplied by `factor`."""
        if factor == 1:
            return self
        return replace(self, positions=self.positions * factor, cells=self.cells * factor)


@dataclass(frozen=True, eq=False)
class Polarization:
    """What a dipole head gives for each atom, in float64: (atoms,) charges and (atoms, 3) dipoles of its own."""

    charges: np.ndarray
    dipoles: np.ndarray


@dataclass(frozen=True, eq=False)
class Result:
    """What a back end returns for a batch, in float64 and in the model's units.

    Attributes
    ----------
    atom_energies
        (atoms,): without the model's mean and atom references.
    forces
        (atoms, 3).
    virials
        (structures, 3, 3): the stress times the volume.
    """

    atom_energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray

    @classmethod
    def zeros(cls, atoms: int, structures: int) -> "Result":
        """Return a result of zeros."""
        return cls(np.zeros(atoms), np.zeros((atoms, 3)), np.zeros((structures, 3, 3)))

    @classmethod
    def join(cls, parts: Sequence["Result"]) -> "Result":
        """Join the results of consecutive parts of a batch."""
        if len(parts) == 0:
            return cls.zeros(0, 0)
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.atom_energies for part in parts]),
            np.concatenate([part.forces for part in parts]),
            np.concatenate([part.virials for part in parts]),
        )
