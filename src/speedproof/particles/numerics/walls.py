"""The last stage of a kernel estimate between absorbing walls. `cuda/kernels/smooth.cuh` does the same on a GPU."""

import numpy as np

from speedproof.particles.numerics.constants import MAX_MASS_GAIN
from speedproof.particles.types import Grid


def restore_mass(density: np.ndarray, grid: Grid, surviving: np.ndarray, widths: np.ndarray) -> None:
    """Make each frame's density zero at the walls and nowhere negative, and scale it to its `surviving` mass, in place.

    Subtracting mirror images takes mass from the kernels near a wall, although their particles are alive. `widths` is
    the kernels' standard deviation, (frames, axes).
    """
    np.maximum(density, 0, out=density)  # A tilted kernel's image may outweigh it.
    for axis in range(1, density.ndim):
        np.moveaxis(density, axis, 0)[[0, -1]] = 0

    masses = np.maximum(grid.integrate(density), surviving / MAX_MASS_GAIN)
    gains = np.divide(surviving, masses, out=np.ones(len(masses)), where=masses > 0)
    # Nodes that are far apart don't show a narrow kernel's mass, so the scaling fades out from two to four widths.
    resolved = np.clip(4 * (widths / grid.largest_gaps).min(axis=1) - 1, 0, 1)
    density *= (1 + resolved * (gains - 1)).reshape(-1, *(1,) * grid.ndim)
