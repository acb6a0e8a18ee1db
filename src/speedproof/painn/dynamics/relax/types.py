"""The checked options of a relaxation, and its results."""

from dataclasses import dataclass
from typing import Any

import numpy as np

METHODS = ("lbfgs", "fire")
MAX_STEPS = 10**9
MAX_MOVE_ANGSTROM = 1
MAX_PRESSURE_GPA = 10**4

CONVERGED = "converged"
OUT_OF_STEPS = "reached max_steps"


@dataclass(frozen=True)
class Options:
    """The arguments of `relax` of the same names, in eV and Å."""

    fmax: float
    method: str
    relax_cell: bool
    pressure: float
    max_steps: int
    max_move: float


@dataclass(frozen=True, eq=False)
class RelaxFrame:
    """One structure on its way to the minimum.

    Attributes
    ----------
    index : int
        The structure's position in the input.
    step : int
        0 for the structure as it was given.
    structure : ase.Atoms or Structure
        A copy, of the kind that was given.
    energy : float
        In eV.
    forces : numpy.ndarray
        (atoms, 3), in eV/Å.
    max_force : float
        What is compared with `fmax`.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> model = painn.Model(weights, energy_unit="eV", length_unit="angstrom")
    >>> molecule = painn.Structure([6, 8], [[0, 0, 0], [2.5, 0, 0]])
    >>> frames = []
    >>> done = painn.relax(model, molecule, fmax=0.001, on_frame=frames.append)
    >>> frames[0].step, frames[-1].energy < frames[0].energy
    (0, True)
    """

    index: int
    step: int
    structure: Any
    energy: float
    forces: np.ndarray
    max_force: float


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The result of `relax`. Each attribute has one entry for each structure, in the order of the input.

    A structure that didn't converge has the values of its last good step. They are NaN if it had none.

    Attributes
    ----------
    structures : list
        `Atoms` or `Structure`s, as they were given. `Atoms` keep their info and constraints, but have no calculator.
    converged : numpy.ndarray
        Booleans.
    energies : numpy.ndarray
        In eV, without the pressure's term.
    forces : list of numpy.ndarray
        (atoms, 3), in eV/Å. As in ASE, they are zero where an atom is fixed.
    stresses : numpy.ndarray
        (structures, 3, 3), in eV/Å³, as in `Model.predict`.
    max_forces : numpy.ndarray
        What was compared with `fmax`: the largest force on an atom, or on the cell.
    steps : numpy.ndarray
        The steps that were tried. Each is one call of the model, and the starting point is one more.
    reasons : list of str
        "converged", "reached max_steps", or why the structure stopped early.
    force_spread : numpy.ndarray or None
        The largest of the atoms' force spreads, in eV/Å. None for a single model.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> model = painn.Model(weights, energy_unit="eV", length_unit="angstrom")
    >>> molecule = painn.Structure([6, 8], [[0, 0, 0], [2.5, 0, 0]])
    >>> done = painn.relax(model, molecule)
    >>> done.reasons, done.forces[0].shape
    (['converged'], (2, 3))
    """

    structures: list[Any]
    converged: np.ndarray
    energies: np.ndarray
    forces: list[np.ndarray]
    stresses: np.ndarray
    max_forces: np.ndarray
    steps: np.ndarray
    reasons: list[str]
    force_spread: np.ndarray | None

    def __repr__(self) -> str:
        return f"<Relaxation: {self.converged.sum():,} of {len(self.structures):,} structures converged>"
