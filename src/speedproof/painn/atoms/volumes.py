"""The volume that turns a structure's virial into its stress, also for a slab or a wire."""

from collections.abc import Sequence

import numpy as np

from speedproof.device.arrays import require_host_array
from speedproof.painn.types import Batch

_MIN_HEIGHT_ANGSTROM = 1e-6


def stress_volumes(structures: Sequence[object], batch: Batch) -> np.ndarray:
    """Return the volume of each structure's cell in Å³, or NaN for a structure without a periodic axis.

    `batch` was made of `structures`. It lacks the cell vectors of the open axes, which ASE counts in the volume.
    """
    volumes = np.abs(np.linalg.det(batch.cells))
    periodic_axes = batch.pbc.sum(axis=1)
    volumes[periodic_axes == 0] = np.nan
    for index in np.flatnonzero((periodic_axes == 1) | (periodic_axes == 2)).tolist():
        volumes[index] = cell_volume(_whole_cell(structures[index]), batch.pbc[index])
    return volumes


def cell_volume(cell: np.ndarray, pbc: np.ndarray) -> float:
    """Return the volume of a cell in Å³. A missing vector counts as 1 Å at right angles, as in ASE's `Cell.complete`.

    So a slab without a third vector has its area as its volume, and a wire its length. An open axis's vector is
    missing if it is zero, isn't finite, or lies in the span of the others.
    """
    volume = 1.0
    directions: list[np.ndarray] = []
    for axis in (*np.flatnonzero(pbc), *np.flatnonzero(~pbc)):
        if not np.isfinite(cell[axis]).all():
            continue
        normal = cell[axis] - sum(direction * (direction @ cell[axis]) for direction in directions)
        height = float(np.linalg.norm(normal))
        if height > _MIN_HEIGHT_ANGSTROM:
            volume *= height
            directions.append(normal / height)
    return volume


def _whole_cell(structure: object) -> np.ndarray:
    cell = structure.cell  # type: ignore[attr-defined]
    vectors = require_host_array("cell", getattr(cell, "array", cell)).astype(np.float64)  # ASE's Cell wraps an array.
    if vectors.ndim == 1:
        return np.diag(vectors)
    return vectors
