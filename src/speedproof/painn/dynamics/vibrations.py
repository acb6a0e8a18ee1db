"""The Hessian by central differences of the forces, and the harmonic vibrations that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from speedproof.core.progress import progress
from speedproof.cpu.memory import host_memory_bytes
from speedproof.errors import InputError
from speedproof.painn.atoms import units
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

MAX_FREE_ATOMS = 4096
DEFAULT_DISPLACEMENTS_ANGSTROM = {"float64": 1e-6, "float32": 1e-3}
"""Each balances the error of the difference formula against the rounding of the forces."""
SMOOTHING_ANGSTROM = 0.01
"""The displacement of ASE's `Vibrations`."""

_MAX_MISFIT = 0.25
_FORCE_NOISE = 1e-5
_ATOMS_AT_ONCE = 2**10
_MATRICES_IN_MEMORY = 5  # The Hessian, and what symmetrising or diagonalising it needs.
_CENTIMETRES_PER_FEMTOSECOND = 2.99792458e-5  # The speed of light.
_EV_PER_WAVENUMBER = 1.239841974e-4
_MIN_ARM_ANGSTROM = 0.01  # A molecule that is this close to a line doesn't rotate about it.


@dataclass(frozen=True, eq=False)
class Vibrations:
    """The result of `Model.vibrations`: a structure's normal modes, from the lowest to the highest.

    Printing it lists the frequencies, with an `i` after each imaginary one.

    Attributes
    ----------
    frequencies : numpy.ndarray
        (modes,), in cm⁻¹. An imaginary frequency is given as a negative number: along its mode the energy falls.
    modes : numpy.ndarray
        (modes, atoms, 3): Cartesian displacements, zero where an atom is fixed. As in ASE, the sum of mass ×
        displacement² is 1.
    max_force : float
        The largest force on a free atom, in eV/Å. The lowest frequencies mean little unless this is small.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> saddle = painn.Vibrations(np.array([-250.0, 1600.0]), np.zeros((2, 1, 3)), max_force=0.0)
    >>> saddle
    <Vibrations: 2 modes, 1 imaginary; 250.0i, 1600.0 cm⁻¹>
    >>> saddle.is_imaginary.tolist(), round(saddle.zero_point_energy, 4)
    ([True, False], 0.0992)
    """

    frequencies: np.ndarray
    modes: np.ndarray
    max_force: float

    @property
    def is_imaginary(self) -> np.ndarray:
        """(modes,) booleans."""
        return self.frequencies < 0

    @property
    def zero_point_energy(self) -> float:
        """Half the sum of the real modes' quanta, in eV."""
        return float(self.frequencies[~self.is_imaginary].sum() * _EV_PER_WAVENUMBER / 2)

    def __repr__(self) -> str:
        texts = [_format_frequency(frequency) for frequency in self.frequencies]
        if len(texts) > 60:
            texts = [*texts[:30], "...", *texts[-30:]]
        return (
            f"<Vibrations: {len(self.modes):,} modes, {self.is_imaginary.sum():,} imaginary; {', '.join(texts)} cm⁻¹>"
        )


def check_size(coordinate_count: int, atom_count: int) -> None:
    """Refuse a Hessian of so many free coordinates, or its modes, before they are allocated."""
    needed_bytes = 8 * coordinate_count * (_MATRICES_IN_MEMORY * coordinate_count + 3 * atom_count)
    if coordinate_count > 3 * MAX_FREE_ATOMS or needed_bytes > host_memory_bytes():
        raise InputError(
            f"structure has {coordinate_count:,} free coordinates, whose Hessian needs {needed_bytes / 1e9:,.1f} GB; "
            f"the limits are {MAX_FREE_ATOMS:,} free atoms, and this machine's {host_memory_bytes() / 1e9:,.1f} GB. "
            "Fix the atoms that don't matter, and call `vibrations`."
        )


def differentiate_forces(
    evaluate: Callable[[Batch], Prediction], structure: Batch, coordinates: np.ndarray, displacement: float
) -> np.ndarray:
    """Return the Hessian among `coordinates`, which index the flattened positions, in units of force per Å.

    Each coordinate gives two displaced copies of the structure, and the model takes many copies at once.
    """
    atom_count = len(structure.numbers)
    hessian = np.empty((len(coordinates), len(coordinates)))
    rows_at_once = max(_ATOMS_AT_ONCE // max(2 * atom_count, 1), 1)
    with progress("Hessian", len(coordinates)) as advance:
        for start in range(0, len(coordinates), rows_at_once):
            moved = coordinates[start : start + rows_at_once]
            rows = np.arange(len(moved))
            positions = np.tile(structure.positions.ravel(), (2, len(moved), 1))
            positions[0, rows, moved] -= displacement
            positions[1, rows, moved] += displacement
            distances = positions[1, rows, moved] - positions[0, rows, moved]  # As they are after rounding.
            try:
                before, after = evaluate(_copies(structure, positions)).forces.reshape(positions.shape)
            except StructureError as error:
                raise StructureError(0, error.cause) from None  # Its index counts the copies.
            hessian[start : start + len(moved)] = (before - after)[:, coordinates] / distances[:, None]
            advance(len(moved))
    return (hessian + hessian.T) / 2


def has_kink(
    evaluate: Callable[[Batch], Prediction], structure: Batch, coordinates: np.ndarray, hessian: np.ndarray
) -> bool:
    """Return whether the Hessian fails to predict the forces over a distance that atoms really vibrate.

    PaiNN takes the norm of vector features, so its energy has a cone wherever one of them passes through zero. At a
    site of high symmetry they all do. One move of all the atoms shows it, for the price of two more predictions.
    """
    if len(coordinates) == 0:
        return False
    move = np.random.default_rng(0).uniform(-1, 1, len(coordinates)) * SMOOTHING_ANGSTROM
    positions = np.tile(structure.positions.ravel(), (2, 1))
    positions[0, coordinates] -= move
    positions[1, coordinates] += move
    before, after = evaluate(_copies(structure, positions)).forces.reshape(positions.shape)
    measured = (before - after)[coordinates] / 2
    return bool(np.linalg.norm(hessian @ move - measured) > _MAX_MISFIT * np.linalg.norm(measured) + _FORCE_NOISE)


def find_modes(hessian: np.ndarray, masses: np.ndarray, rigid_moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies in cm⁻¹ and the modes as rows, for a Hessian in eV/Å² and each coordinate's mass.

    The modes are orthogonal to `rigid_moves`, which are mass-weighted columns.
    """
    weights = 1 / np.sqrt(masses)
    weighted = hessian * weights * weights[:, None]
    if rigid_moves.shape[1] == 0:
        squares, vectors = np.linalg.eigh(weighted)
    else:
        internal = np.linalg.qr(rigid_moves, mode="complete")[0][:, rigid_moves.shape[1] :]
        squares, vectors = np.linalg.eigh(internal.T @ weighted @ internal)
        vectors = internal @ vectors
    radians_per_femtosecond = np.sign(squares) * np.sqrt(np.abs(squares)) * units.FEMTOSECOND
    return radians_per_femtosecond / (2 * math.pi * _CENTIMETRES_PER_FEMTOSECOND), vectors.T * weights


def find_rigid_moves(structure: Batch, masses: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Return the translations and rotations that cost no energy and move no fixed atom, as mass-weighted columns.

    A molecule rotates about any axis, a wire about its own, and a slab or a crystal about none.
    """
    if len(masses) == 0:
        return np.zeros((0, 0))
    axes = np.zeros((0, 3))
    if not structure.pbc.any():
        axes = np.eye(3)
    elif structure.pbc.sum() == 1:
        axes = structure.cells[structure.pbc] / np.linalg.norm(structure.cells)
    arms = structure.positions - structure.positions.mean(axis=0)
    moves = [np.broadcast_to(axis, arms.shape) for axis in np.eye(3)] + [np.cross(axis, arms) for axis in axes]
    columns = np.array(moves).reshape(len(moves), -1).T

    # Keep the combinations that leave the fixed coordinates in place, and then those that move the free ones.
    fixed_rows, free_rows = columns[~is_free.ravel()], columns[is_free.ravel()]
    squares, combinations = np.linalg.eigh(fixed_rows.T @ fixed_rows)
    free_rows = free_rows @ combinations[:, squares < _MIN_ARM_ANGSTROM**2]
    squares, combinations = np.linalg.eigh(free_rows.T @ free_rows)
    root_masses = np.sqrt(np.repeat(masses, 3)[is_free.ravel()])
    return root_masses[:, None] * (free_rows @ combinations[:, squares > _MIN_ARM_ANGSTROM**2])


def _copies(structure: Batch, positions: np.ndarray) -> Batch:
    count = positions.size // structure.positions.size
    return Batch(
        numbers=np.tile(structure.numbers, count),
        positions=positions.reshape(-1, 3),
        starts=np.arange(count + 1) * len(structure.numbers),
        cells=np.repeat(structure.cells, count, axis=0),
        pbc=np.repeat(structure.pbc, count, axis=0),
    )


def _format_frequency(frequency: float) -> str:
    if frequency < 0:
        return f"{-frequency:.1f}i"
    return f"{frequency:.1f}"
