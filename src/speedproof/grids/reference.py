"""Three small pipelines in NumPy, one grid at a time. For all else the reference is `primitives`."""

import numpy as np


def simple(grid: np.ndarray) -> np.ndarray:
    return (np.rot90(grid, -1) > 5).astype(grid.dtype)


def masked(grid: np.ndarray) -> np.ndarray:
    return np.rot90(np.where(grid > 5, grid, 0), -1)


def pipeline(grid: np.ndarray) -> np.ndarray:
    return (np.fliplr(np.rot90(grid, -1)) > 5).astype(grid.dtype)
