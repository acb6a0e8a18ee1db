"""A problem as the fast paths take it: measured in cells, so that a position is its own index into the tables."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from speedproof.particles.model import Estimator, Grid, Piece, Problem


@dataclass(frozen=True, eq=False)
class Walk:
    grid: Grid
    cumulative: np.ndarray
    """The chance that a particle starts in the hat function of this node or an earlier one."""
    drift: np.ndarray
    """(steps, *nodes, axes): how far a step carries a particle at each node. Its type is that of the positions."""
    noise: np.ndarray
    """The standard deviation of a step, on each axis."""
    count: int
    seed: int
    frames: int
    first: int

    @functools.cached_property
    def guide(self) -> np.ndarray:
        """For each of a power of two of equal ranges of a uniform number, the first node that it may choose."""
        size = 1 << (min(8 * self.cumulative.size, self.count // 8 + 1, 2**20) - 1).bit_length()
        size = max(size, 1 << (self.cumulative.size // 4).bit_length())
        return np.searchsorted(self.cumulative, np.arange(size) / size, side="right").astype(np.int32)


def _in_cells(grid: Grid) -> Grid:
    return Grid(tuple(np.arange(size, dtype=float) for size in grid.shape), grid.boundary)


def walk_of(problem: Problem, dtype: type = np.float64) -> Walk:
    grid, spacing, cells = problem.grid, problem.grid.spacing, _in_cells(problem.grid)
    cumulative = np.cumsum(problem.m0 * functools.reduce(np.multiply.outer, cells.cell_widths()))
    drift: np.ndarray = np.empty((problem.frames - 1, *grid.shape, len(grid.axes)), dtype)
    for axis, gap in enumerate(spacing) if len(drift) else ():
        U, out = np.moveaxis(problem.U[:-1], axis + 1, 0), np.moveaxis(drift[..., axis], axis + 1, 0)
        scale = -problem.coefCT * problem.dt / (2 * gap * gap)
        np.multiply(U[2:] - U[:-2], scale, out=out[1:-1])
        if grid.boundary == "periodic":
            out[0] = out[-1] = scale * ((U[1] - U[0]) + (U[-1] - U[-2]))
        else:
            out[0] = scale * (3 * (U[1] - U[0]) - (U[2] - U[1]))
            out[-1] = scale * (3 * (U[-1] - U[-2]) - (U[-2] - U[-3]))
    noise = problem.sigma * np.sqrt(problem.dt) / spacing
    return Walk(
        cells, cumulative / cumulative[-1], drift, noise, problem.count, problem.seed, problem.frames, problem.first
    )


def start_of(walk: Walk) -> Walk:
    """The walk's first frame alone, in float64."""
    return replace(walk, drift=walk.drift[:0].astype(np.float64), frames=1)


def in_units(pieces: Iterator[Piece], grid: Grid) -> Iterator[Piece]:
    """From cells back to the units of `grid`, in place."""
    for piece in pieces:
        for axis, (low, gap, high) in enumerate(zip(grid.low, grid.spacing, grid.high, strict=True)):
            along = piece.positions[..., axis]
            np.minimum(along * gap + low, high, out=along)
        yield piece


def estimator_of(estimator: Estimator) -> Estimator:
    """The estimator for the positions of `walk_of`. Its density is for each cell, not for each unit of x."""
    grid, bandwidth = _in_cells(estimator.grid), estimator.bandwidth
    if not isinstance(bandwidth, str):
        bandwidth = bandwidth / estimator.grid.spacing
    return Estimator(grid, bandwidth, estimator.bins_per_width, estimator.pilot and grid)
