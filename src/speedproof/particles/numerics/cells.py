"""A problem as the tuned paths take it: measured in cells, so that a position is its own index into the tables."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from speedproof.particles.types import Estimator, Grid, PathPiece, Problem


@dataclass(frozen=True, eq=False)
class Walk:
    """A `Problem` in cells: the nodes of `grid` are 0, 1, 2 and so on."""

    grid: Grid
    cumulative: np.ndarray
    """The probability that a particle starts in the hat function of this node or an earlier one."""
    drift: np.ndarray
    """(steps, *nodes, axes): how far a step carries a particle at each node. Its dtype is that of the positions."""
    noise: np.ndarray
    """The standard deviation of a step, on each axis."""
    count: int
    seed: int
    frames: int
    first_particle: int
    substeps: np.ndarray
    """See `Problem.substeps`."""
    starts_at_wall: bool

    @property
    def moves(self) -> int:
        """The number of times that each particle is placed or moved."""
        return int(self.moves_per_frame.sum())

    @functools.cached_property
    def moves_per_frame(self) -> np.ndarray:
        """The number of substeps that lead to each frame. Placing the particles counts as one."""
        return np.append(1, self.substeps[: self.frames - 1, 0]).astype(np.int64)

    @functools.cached_property
    def guide(self) -> np.ndarray:
        """A guide table: for each of some equal ranges of a uniform number, the first node that it may choose.

        A search from there takes a step or two, where bisection would take a dozen.
        """
        nodes = self.cumulative.size
        # A finer table pays only if there are enough particles. A power of two keeps the ranges' ends exact.
        wanted = min(8 * nodes, self.count // 8 + 1, 2**20)
        size = max(1 << (wanted - 1).bit_length(), 1 << (nodes // 4).bit_length())
        return np.searchsorted(self.cumulative, np.arange(size) / size, side="right").astype(np.int32)

    def first_frame(self) -> "Walk":
        """Return the walk without its steps, in float64."""
        return replace(self, drift=self.drift[:0].astype(np.float64), frames=1)


def problem_in_cells(problem: Problem, dtype: type) -> Walk:
    """Return the problem as a walk whose positions have `dtype`."""
    return walk_with_drift(problem, drift_table(problem, dtype))


def walk_with_drift(problem: Problem, drift: np.ndarray) -> Walk:
    """Return the problem as a walk, given its `drift_table`. For a GPU's walk, that may be on the device."""
    grid = _grid_in_cells(problem.grid)
    spacing = problem.grid.spacing
    cumulative = np.cumsum(problem.m0 * functools.reduce(np.multiply.outer, grid.cell_widths()))
    return Walk(
        grid,
        cumulative=cumulative / cumulative[-1],
        drift=drift,
        noise=problem.sigma * np.sqrt(problem.dt) / spacing,
        count=problem.count,
        seed=problem.seed,
        frames=problem.frames,
        first_particle=problem.first_particle,
        substeps=substep_table(problem),
        starts_at_wall=problem.starts_at_wall,
    )


def substep_table(problem: Problem) -> np.ndarray:
    """Return `problem.substeps`, also where every step is taken whole."""
    if problem.substeps is None:
        return np.ones((problem.frames - 1, 3))
    return problem.substeps


def drift_scales(problem: Problem) -> np.ndarray:
    """Return, for each axis, the factor from a central difference of U to the drift in cells."""
    # A central difference spans two gaps, and one more gap turns a distance into cells.
    gaps = problem.grid.spacing
    return -problem.coefCT * problem.dt / (2 * gaps * gaps)


def drift_table(problem: Problem, dtype: type) -> np.ndarray:
    """Return -coefCT grad U dt in cells, by second-order differences."""
    grid = problem.grid
    drift: np.ndarray = np.empty((problem.frames - 1, *grid.shape, grid.ndim), dtype)
    if len(drift) == 0:
        return drift
    for axis, scale in enumerate(drift_scales(problem)):
        U = np.moveaxis(problem.U[:-1], axis + 1, 0)
        out = np.moveaxis(drift[..., axis], axis + 1, 0)
        np.multiply(U[2:] - U[:-2], scale, out=out[1:-1])
        if grid.boundary == "periodic":
            out[0] = out[-1] = scale * ((U[1] - U[0]) + (U[-1] - U[-2]))
        else:
            out[0] = scale * (3 * (U[1] - U[0]) - (U[2] - U[1]))
            out[-1] = scale * (3 * (U[-1] - U[-2]) - (U[-2] - U[-3]))
    return drift


def estimator_in_cells(estimator: Estimator) -> Estimator:
    """Return the solver's estimator for positions in cells. Its density is for each cell, not for each unit of x."""
    grid = _grid_in_cells(estimator.grid)
    bandwidth = estimator.bandwidth
    if not isinstance(bandwidth, str):
        bandwidth = bandwidth / estimator.grid.spacing
    if estimator.pilot is None:
        return Estimator(grid, bandwidth, estimator.bins_per_width)
    # The solver makes its pilot estimate on its own nodes.
    return Estimator(grid, bandwidth, estimator.bins_per_width, pilot=grid)


def paths_in_units(pieces: Iterator[PathPiece], grid: Grid) -> Iterator[PathPiece]:
    """Convert positions from cells back to the units of `grid`, in place."""
    for piece in pieces:
        for axis, (low, gap, high) in enumerate(zip(grid.low, grid.spacing, grid.high, strict=True)):
            coordinates = piece.positions[..., axis]
            # Rounding must not carry a particle past the last node.
            np.minimum(coordinates * gap + low, high, out=coordinates)
        yield piece


def _grid_in_cells(grid: Grid) -> Grid:
    return Grid(tuple(np.arange(size, dtype=float) for size in grid.shape), grid.boundary)
