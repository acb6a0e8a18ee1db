"""Diffusion in an empty box or on a torus, exact in time for the three-point Laplacian."""

from collections.abc import Callable

import numpy as np

from speedproof.cpu.jit import kernel, reduction
from speedproof.particles.types import Grid

# By the number of axes. Up to so many nodes on an axis, a product with a matrix is quicker than two transforms.
_MAX_MATRIX_NODES = {1: 256, 2: 64}


def exact_diffusion(grid: Grid, is_periodic: bool, variance: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that diffuses a field by `variance`."""
    variances_in_cells = variance / grid.spacing**2

    def by_transforms(U: np.ndarray) -> np.ndarray:
        for axis, variance_in_cells in enumerate(variances_in_cells):
            U = _diffuse_lines(U.swapaxes(axis, -1), is_periodic, variance_in_cells).swapaxes(axis, -1)
        return U

    if max(grid.shape) > _MAX_MATRIX_NODES[grid.ndim]:
        return by_transforms

    matrices = [np.ones((1, 1))]  # A 1-D grid is a single row.
    for size, variance_in_cells in zip(grid.shape, variances_in_cells, strict=True):
        matrices.append(_diffuse_lines(np.eye(size), is_periodic, variance_in_cells))
    down, along = np.ascontiguousarray(matrices[-2].T), np.ascontiguousarray(matrices[-1])
    plane_shape = grid.plane_shape

    def by_matrices(U: np.ndarray) -> np.ndarray:
        return _product_of_three(down, U.reshape(plane_shape), along).reshape(U.shape)

    return by_matrices


def _diffuse_lines(lines: np.ndarray, is_periodic: bool, variance_in_cells: float) -> np.ndarray:
    """Diffuse along the last axis. Each cosine or Fourier mode decays by its eigenvalue."""
    from scipy import fft

    cells = lines.shape[-1] - 1
    if not is_periodic:
        angles = np.pi * np.arange(cells + 1) / cells
        return fft.idct(fft.dct(lines, 1) * np.exp(variance_in_cells * (np.cos(angles) - 1)), 1)
    # The last node is left out, since it repeats the first.
    angles = 2 * np.pi * fft.rfftfreq(cells)
    distinct = fft.irfft(fft.rfft(lines[..., :-1]) * np.exp(variance_in_cells * (np.cos(angles) - 1)), cells)
    return np.concatenate([distinct, distinct[..., :1]], axis=-1)


@reduction
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the matrix product. That of BLAS could depend on the number of threads."""
    out = np.zeros((left.shape[0], right.shape[1]))
    for row in range(left.shape[0]):
        for inner in range(left.shape[1]):
            factor = left[row, inner]
            for column in range(right.shape[1]):
                out[row, column] += factor * right[inner, column]
    return out


@kernel
def _product_of_three(left: np.ndarray, middle: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _product(left, _product(middle, right))
