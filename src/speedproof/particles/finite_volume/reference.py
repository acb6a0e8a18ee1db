"""The plain version of the grid method, with SciPy's sparse matrices. `fluxes` explains the scheme.

It has the tuned version's fluxes, but only one kind of step: backward Euler, extrapolated, with a control of its error.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import exprel

from speedproof.core.progress import progress
from speedproof.particles.finite_volume.types import NO_EXIT, Domain, Flow
from speedproof.particles.types import Problem

_TOLERANCE = 1e-5  # For the mass that one step misplaces.


@dataclass(frozen=True)
class _Edges:
    """The edges along one axis that touch no obstacle."""

    spacing: float
    tails: np.ndarray
    """The node at which each starts, in the flattened grid."""
    heads: np.ndarray
    areas: np.ndarray
    """The size of the face between the two cells."""
    at_walls: tuple[np.ndarray, np.ndarray]
    """Whether the tail is the half cell at a wall, and whether the head is."""
    behind: sparse.csr_array
    """Takes a value for each edge to that of the edge before it, or to 0 if there is none."""


class _Scheme:
    """The equation for the densities of the cells. The two ends of a periodic axis are one cell."""

    def __init__(self, problem: Problem, domain: Domain) -> None:
        self._problem = problem
        grid = problem.grid
        nodes = np.arange(domain.blocked.size).reshape(grid.shape)
        periods = [size - is_periodic for size, is_periodic in zip(grid.shape, domain.periodic, strict=True)]
        self.cells = np.ravel_multi_index(tuple(np.indices(grid.shape)), periods, mode="wrap").ravel()
        self.volumes = np.bincount(self.cells, functools.reduce(np.multiply.outer, grid.cell_widths()).ravel())
        first_nodes = nodes[tuple(map(slice, periods))]
        self.exits = domain.exits.ravel()[first_nodes.ravel()]

        self._axes = []
        for axis, spacing in enumerate(grid.spacing):
            tails = first_nodes.take(range(grid.shape[axis] - 1), axis).ravel()
            heads = tails + nodes.strides[axis] // nodes.itemsize
            is_open = ~domain.blocked.ravel()[tails] & ~domain.blocked.ravel()[heads]
            tails, heads = tails[is_open], heads[is_open]
            places = np.unravel_index(tails, grid.shape)[axis]
            has_walls = not domain.periodic[axis]
            at_walls = (has_walls & (places == 0), has_walls & (places == grid.shape[axis] - 2))
            areas = self.volumes[self.cells[tails]] / np.where(at_walls[0], spacing / 2, spacing)
            self._axes.append(_Edges(spacing, tails, heads, areas, at_walls, self._pick(tails) @ self._pick(heads).T))

    def _pick(self, nodes: np.ndarray) -> sparse.csr_array:
        """Return the matrix that takes a value for each cell to those at `nodes`."""
        entries = (np.ones(len(nodes)), (np.arange(len(nodes)), self.cells[nodes]))
        return sparse.csr_array(entries, shape=(len(nodes), len(self.volumes)))

    def euler_step(self, density: np.ndarray, U: np.ndarray, dt: float) -> np.ndarray:
        """Take a backward Euler step. The correction of each flux is a factor, which is that of the step's start."""
        sources, targets, rates = [], [], []
        for edges in self._axes:
            tails, heads = self.cells[edges.tails], self.cells[edges.heads]
            forward, backward, lag = self._rates(edges, U.ravel())
            forward = forward * (self.exits[tails] == NO_EXIT)
            backward = backward * (self.exits[heads] == NO_EXIT)
            flux = forward * density[tails] - backward * density[heads]
            behind, ahead = flux - edges.behind @ flux, edges.behind.T @ flux - flux
            change = lag * (behind + ahead) / 2 + (2 / 3 * lag**2 - 1 / 12) * (ahead - behind)
            change = _limited(change, np.maximum(2 * np.abs(lag), 1 / 3), behind, ahead, flux)
            factor = edges.areas * (1 + change / np.where(flux == 0, 1, flux))
            sources += [tails, heads]
            targets += [heads, tails]
            rates += [factor * forward, factor * backward]

        size = len(density)
        entries = (dt * np.concatenate(rates), (np.concatenate(targets), np.concatenate(sources)))
        gains = sparse.csc_array(entries, shape=(size, size))
        matrix = sparse.diags_array(self.volumes + gains.sum(axis=0), format="csc") - gains
        result = np.maximum(spsolve(matrix, self.volumes * density), 0)
        # A long step makes the matrix nearly singular, and the solver's rounding then shows in the mass.
        return result * (self.volumes @ density) / (self.volumes @ result)

    def _rates(self, edges: _Edges, U: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each edge's Scharfetter-Gummel rates, forwards and backwards, and its lag."""
        diffusion = max(self._problem.sigma**2 / 2, 1e-60 * edges.spacing**2 / self._problem.dt)
        peclet = -self._problem.coefCT * (U[edges.heads] - U[edges.tails]) / diffusion
        size = np.maximum(np.abs(peclet), 1e-3)
        lag_per_peclet = (0.5 / np.tanh(size / 2) - 1 / size) / size
        behind, ahead = peclet - edges.behind @ peclet, edges.behind.T @ peclet - peclet
        slope = _limited((behind + ahead) / 2, 2, behind, ahead)
        conductance = diffusion / edges.spacing * (1 - np.clip(lag_per_peclet * slope, -0.5, 0.5))
        lag = lag_per_peclet * peclet
        lag[np.where(peclet > 0, *edges.at_walls)] = 0
        return conductance / exprel(-peclet), conductance / exprel(peclet), lag


def _limited(values: np.ndarray, factor: float | np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Limit the size of `values` to `factor` times that of each of the `others`."""
    bound = factor * np.abs(others).min(axis=0)
    return np.clip(values, -bound, bound)


def evolve(problem: Problem, domain: Domain, start: np.ndarray) -> Flow:
    """Return the flow from the density `start`, which has a mass of 1."""
    scheme = _Scheme(problem, domain)
    density = np.empty(len(scheme.volumes))
    density[scheme.cells] = start.ravel()
    history = [density]
    length = 1e-3  # In frames.
    with progress("Solving", problem.frames - 1) as advance:
        for before, after in zip(problem.U[:-1], problem.U[1:], strict=True):
            time = 0.0
            while time < 1:
                step = min(length, 1 - time)
                results = []
                for count in (1, 2, 3):
                    results.append(density)
                    for number in range(1, count + 1):
                        U = before + (time + step * number / count) * (after - before)
                        results[-1] = scheme.euler_step(results[-1], U, step * problem.dt / count)
                one, two, three = results
                correction = (one - 4 * two + 3 * three) / 2  # From second order to third.
                error = scheme.volumes @ np.abs(correction)
                length = step * float(np.clip(0.8 * (_TOLERANCE / (error + 1e-300)) ** (1 / 3), 0.1, 4))
                if error <= _TOLERANCE:
                    density = np.maximum(3 * three - 2 * two + correction, 0)
                    density /= scheme.volumes @ density
                    time += step
            history.append(density)
            advance(1)

    # Nothing leaves the cell of an exit, so it holds the mass that has escaped there.
    densities = np.array(history)
    escaped = (densities * scheme.volumes) @ (scheme.exits[:, None] == np.arange(len(domain.exit_names)))
    densities[:, scheme.exits != NO_EXIT] = 0
    return Flow(densities[:, scheme.cells].reshape(-1, *start.shape), escaped)
