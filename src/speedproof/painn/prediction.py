"""A model's answer for a batch of structures."""

from dataclasses import dataclass

import numpy as np

from speedproof.painn.types import Batch


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for a batch: as a `Result`, but the energies include the mean and the atom references.

    Attributes
    ----------
    force_spread
        (atoms,): the root of the mean of |F - mean F|² over an ensemble's models. None for a single model.
    energy_spread
        (structures,): the standard deviation of the models' energies. None for a single model.
    """

    batch: Batch
    atom_energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray
    force_spread: np.ndarray | None = None
    energy_spread: np.ndarray | None = None

    @property
    def energies(self) -> np.ndarray:
        """(structures,): the energy of each structure."""
        starts = self.batch.starts
        # For an empty range, `reduceat` gives the next element instead of zero, so empty structures are left out.
        has_atoms = starts[1:] > starts[:-1]
        energies = np.zeros(len(self.batch))
        energies[has_atoms] = np.add.reduceat(self.atom_energies, starts[:-1][has_atoms])
        return energies

    def stresses_in(self, volumes: np.ndarray) -> np.ndarray:
        """Return (structures, 3, 3): each virial divided by its volume, which `stress_volumes` gives."""
        # A virial is symmetric but for rounding, which the mean with its transpose removes.
        return (self.virials + self.virials.transpose(0, 2, 1)) / (2 * volumes[:, None, None])
