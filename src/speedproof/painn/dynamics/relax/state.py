"""The optimisers' arrays for a batch, and the coordinates in which they work.

A structure of n atoms has n + 3 rows of coordinates. The first n are the atoms' positions in the starting cell. The
last three are the cell's strain, times a length that makes them about as stiff as the atoms' rows. The real positions
and cell are the starting cell's times the deformation, which is 1 + strain. The strain is symmetric, so that the cell
doesn't turn, and lies within the periodic directions. If the cell isn't relaxed, it stays zero.

Every array but `records` is flat, and holds the structures one after another.
"""

from typing import Any, NamedTuple

import numpy as np

from speedproof.cpu.jit import subroutine
from speedproof.painn.dynamics.relax.types import Options
from speedproof.painn.dynamics.relax.vectors import Matrix, load_matrix, multiply, store_matrix, symmetric_part
from speedproof.painn.types import Batch

HISTORY = 30
"""The steps that L-BFGS remembers."""

MOVING, HAS_CONVERGED, FORCES_DIVERGED, CELL_DIVERGED = range(4)

# Times the root of the number of atoms, this turns a strain into a coordinate. It is a typical atomic spacing.
_STRAIN_LENGTH_ANGSTROM = 2.5

RECORD = np.dtype(
    [
        ("first_atom", np.int64),
        ("atom_count", np.int64),
        ("status", np.int64),
        ("good_step", np.int64),  # The step of the last point that was kept.
        ("has_cell", np.int64),  # Whether the cell is relaxed.
        ("strain_length", np.float64),
        ("start_volume", np.float64),
        ("start_cell", np.float64, 9),
        ("projector", np.float64, 9),  # Onto the directions in which the cell may change.
        # These describe the last point that was kept.
        ("cell", np.float64, 9),
        ("virial", np.float64, 9),
        ("volume", np.float64),
        ("energy", np.float64),
        ("enthalpy", np.float64),
        ("max_force", np.float64),
        ("force_spread", np.float64),
        ("start_max_force", np.float64),
        # L-BFGS.
        ("first_bonded_atom", np.int64),  # Where the structure starts in the current list of bonds.
        ("pair_count", np.int64),
        ("curvatures", np.float64, HISTORY),
        ("guessed_curvature", np.float64),  # The model Hessian's, summed over all moves.
        ("measured_curvature", np.float64),
        ("trust_radius", np.float64),
        ("step_fraction", np.float64),  # How much of the full step the trust radius allowed.
        # FIRE.
        ("timestep", np.float64),
        ("mixing", np.float64),
        ("downhill_steps", np.int64),
    ]
)
Record = Any
"""One RECORD inside a kernel, where its fields are attributes."""


class State(NamedTuple):
    """All that the optimisers keep between steps."""

    records: np.ndarray  # One RECORD for each structure.
    numbers: np.ndarray
    # These have three values for each atom.
    is_free: np.ndarray  # 1.0 or 0.0
    positions: np.ndarray
    forces: np.ndarray
    # These have three values for each row of coordinates.
    coordinates: np.ndarray  # Of the last point that was kept.
    gradient: np.ndarray
    move: np.ndarray  # From there to the point that the model is given next.
    memory: np.ndarray  # FIRE's velocities; or, 2 × HISTORY times as long, L-BFGS's moves and changes of the gradient.


def make_state(batch: Batch, is_free: np.ndarray, volumes: np.ndarray, options: Options) -> State:
    """Return the state before the first step. `volumes` are the whole cells', or NaN for molecules."""
    records = np.zeros(len(batch), RECORD)
    records["first_atom"] = batch.starts[:-1]
    records["atom_count"] = np.diff(batch.starts)
    records["strain_length"] = _STRAIN_LENGTH_ANGSTROM * np.sqrt(np.maximum(records["atom_count"], 1))
    records["start_volume"] = records["volume"] = volumes
    records["start_cell"] = records["cell"] = batch.cells.reshape(-1, 9)
    for name in ("virial", "energy", "max_force", "force_spread"):
        records[name] = np.nan
    records["good_step"] = -1
    if options.relax_cell:
        records["has_cell"] = batch.pbc.any(axis=1) & (records["atom_count"] > 0)
        records["projector"] = (np.linalg.pinv(batch.cells) @ batch.cells).reshape(-1, 9)

    atom_count = len(batch.numbers)
    coordinates = np.zeros((atom_count + 3 * len(batch), 3))
    coordinates[np.arange(atom_count) + 3 * batch.owners] = batch.positions
    memory_size = coordinates.size
    if options.method == "lbfgs":
        memory_size *= 2 * HISTORY
    return State(
        records=records,
        numbers=batch.numbers,
        is_free=is_free.astype(np.float64).ravel(),
        positions=batch.positions.flatten(),
        forces=np.full(batch.positions.size, np.nan),
        coordinates=coordinates.ravel(),
        gradient=np.zeros(coordinates.size),
        move=np.zeros(coordinates.size),
        memory=np.zeros(memory_size),
    )


@subroutine
def allowed_strain(record: Record, strain: Matrix) -> Matrix:
    """Return the part of a strain, or of a stress, that is symmetric and lies within the periodic directions."""
    projector = load_matrix(record.projector, 0)
    return symmetric_part(multiply(multiply(projector, strain), projector))


@subroutine
def constrain(record: Record, is_free: np.ndarray, vector: np.ndarray) -> None:
    """Remove from one structure's `vector` what would move a fixed atom, or change the cell in a way that it can't."""
    for index in range(len(is_free)):
        vector[index] *= is_free[index]
    if record.has_cell:
        store_matrix(vector, record.atom_count, allowed_strain(record, load_matrix(vector, record.atom_count)))
