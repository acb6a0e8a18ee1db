"""A checked call of molecular dynamics: the atoms, the model that pushes them, and the settings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from speedproof.device.dispatch import Target
from speedproof.painn.dispatch import Backend as NetworkBackend
from speedproof.painn.dynamics.system import System
from speedproof.painn.dynamics.types import Settings
from speedproof.painn.network.weights import Weights
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch


@dataclass(frozen=True, eq=False)
class Member:
    """One model of a potential, for the back ends that run its network within their own loop.

    Attributes
    ----------
    weights
        In the model's units.
    ev_per_unit, angstrom_per_unit
        The sizes of those units.
    open_network
        Returns the model's fused back end for a target.
    """

    weights: Weights
    ev_per_unit: float
    angstrom_per_unit: float
    open_network: Callable[[Target], NetworkBackend]


@dataclass(frozen=True, eq=False)
class Potential:
    """A model, or the mean of several.

    Attributes
    ----------
    members
        The models.
    is_ensemble
        Whether the caller gave an `Ensemble`, even of one model.
    is_fused
        Whether the caller asked for the default variant in float32, which alone has a compiled loop.
    evaluate
        Predicts for a batch on a target, with the caller's variant. The results are in the first member's units.
    """

    members: list[Member]
    is_ensemble: bool
    is_fused: bool
    evaluate: Callable[[Batch, Target], Prediction]

    @property
    def cutoff_angstrom(self) -> float:
        """The largest of the models' cutoffs."""
        return max(member.weights.cutoff * member.angstrom_per_unit for member in self.members)

    def energy_offsets(self, batch: Batch) -> np.ndarray:
        """Return the constant part of each structure's energy, in eV, which the fused back ends leave out."""
        offsets = np.zeros(len(batch.numbers))
        for member in self.members:
            offsets += (member.weights.atomrefs + member.weights.mean)[batch.numbers] * member.ev_per_unit
        return np.bincount(batch.owners, offsets / len(self.members), len(batch))


@dataclass(frozen=True, eq=False)
class Problem:
    """All that stays the same during a simulation. `replicas` has a `REPLICA` for each structure of the system."""

    system: System
    potential: Potential
    settings: Settings
    replicas: np.ndarray

    def select(self, replicas: np.ndarray, positions: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, Batch]:
        """Return the atoms of some replicas, and their batch. `positions` and `cells` are those of all replicas."""
        batch = self.system.batch
        sizes = self.replicas["atoms"][replicas]
        starts = np.concatenate([[0], sizes.cumsum()])
        atoms = np.arange(starts[-1]) + np.repeat(batch.starts[replicas] - starts[:-1], sizes)
        return atoms, Batch(batch.numbers[atoms], positions[atoms], starts, cells[replicas], batch.pbc[replicas])
