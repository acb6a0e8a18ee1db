"""The Hamilton-Jacobi-Bellman equation -U_t + coefCT |grad U|^2 / 2 = sigma^2 laplace U / 2 + cost, backwards in time.

The Hamiltonian is Godunov's upwind flux on second-order ENO slopes, and is taken in substeps that cross less than a
cell. U has no slope across a wall or an obstacle, and is given on an exit.

The substeps include the diffusion, by the second-order Runge-Kutta-Legendre method, whose stable step grows with the
square of its stages. Their accuracy doesn't depend on the length of the game's steps.

Particles need short steps anyway. In an empty box or on a torus, their game splits each step instead (Strang):
diffusion is exact in a cosine or Fourier basis, and the substeps take Heun's method.
"""

import math

import numpy as np

from speedproof.errors import InputError
from speedproof.particles.finite_volume.types import NO_EXIT, Domain
from speedproof.particles.games import hjb_kernels
from speedproof.particles.games.diffusion import exact_diffusion
from speedproof.particles.types import Grid, Problem

MAX_SUBSTEPS_PER_NODE = 1000
"""In one step, for each node along the longest axis: a particle would cross the domain 500 times."""
MAX_SMALL_GRID_UPDATES = 2**27
"""A small grid may take more substeps, as long as they update no more than this many nodes."""

_GHOST_LAYERS = 2
_UPDATES_PER_CALL = 2**26  # Of one node in one stage. After so many the kernel returns, and Ctrl-C is noticed.
_NODES_PER_STAGE = 8  # With no more stages than this allows, a substep is short beside the slowest diffusion.
_STAGES_RANGE = (6, 1000)
_HEUN_COURANT_NUMBER = 0.5
_LEGENDRE_COURANT_NUMBER = 0.8
# In units of sigma^2 / coefCT. Agents avoid a dear exit within a layer that may be thinner than a cell. Beside it U
# is -log(distance) in these units however dear the exit is, and a rise of this size gives that slope on the nodes.
_MAX_EXIT_RISE = 0.85


class Scheme:
    """A problem's equation on its domain, laid out for the kernels. It serves every iteration of a game."""

    def __init__(self, problem: Problem, domain: Domain, *, may_split: bool) -> None:
        grid = problem.grid
        self.dt = problem.dt
        self.is_exit = domain.exits != NO_EXIT
        self.exit_numbers = domain.exits[self.is_exit]
        self.diffuse_half_step = None
        diffusivity = problem.sigma**2 / 2
        courant_number = _LEGENDRE_COURANT_NUMBER
        has_basis = len(set(domain.periodic)) == 1 and not domain.blocked.any() and not self.is_exit.any()
        if may_split and has_basis:
            self.diffuse_half_step = exact_diffusion(grid, domain.periodic[0], diffusivity * problem.dt)
            diffusivity = 0.0
            courant_number = _HEUN_COURANT_NUMBER

        lines = [_with_ghost_nodes(size, wraps) for size, wraps in zip(grid.shape, domain.periodic, strict=True)]
        padded_nodes = np.ravel_multi_index(np.ix_(*lines), grid.shape)
        places = np.arange(padded_nodes.size).reshape(padded_nodes.shape)
        node_places = places[(slice(_GHOST_LAYERS, -_GHOST_LAYERS),) * grid.ndim].ravel()
        self.nodes = padded_nodes.ravel()
        """For each place, the flat index of the node whose value it holds."""
        sources = node_places[self.nodes]
        self.nearest_open_nodes = _nearest_open_nodes(domain.blocked)
        self.places = sources[node_places][self.nearest_open_nodes]
        """For each node, the place that has its value."""

        is_blocked, is_exit = domain.blocked.ravel()[self.nodes], self.is_exit.ravel()[self.nodes]
        self.has_cost = (~is_blocked & ~is_exit).astype(np.float64)
        is_ghost = sources != places.ravel()
        is_free = ~is_blocked & ~is_exit & ~is_ghost
        strides = np.array(places.strides) // places.itemsize
        max_exit_rise = math.inf
        if problem.coefCT > 0:
            max_exit_rise = _MAX_EXIT_RISE * problem.sigma**2 / problem.coefCT
        self.stencil = hjb_kernels.Stencil(
            strides=strides,
            gains=problem.coefCT / grid.spacing**2,
            diffusions=diffusivity / grid.spacing**2,
            is_open=np.array([_open_links(is_blocked.reshape(places.shape), axis) for axis in range(grid.ndim)]),
            is_free=is_free.astype(np.float64),
            ghosts=np.column_stack([np.flatnonzero(is_ghost), sources[is_ghost]]),
            thresholds=_thresholds(is_free, is_exit, strides),
            max_exit_rise=max_exit_rise,
            courant_number=courant_number,
            max_stages=_max_stages(grid, diffusivity * problem.dt),
            max_substeps=max(MAX_SUBSTEPS_PER_NODE * max(grid.shape), MAX_SMALL_GRID_UPDATES // places.size),
        )
        self._work = np.empty((7, len(self.nodes)))

    def step_back(self, U: np.ndarray, early_cost: np.ndarray, late_cost: np.ndarray) -> np.ndarray:
        """Return U one step earlier, given the cost at both ends of the step."""
        if self.diffuse_half_step is None:
            return self._take_substeps(U, early_cost, late_cost)
        mean_cost = (early_cost + late_cost) / 2
        return self.diffuse_half_step(self._take_substeps(self.diffuse_half_step(U), mean_cost, mean_cost))

    def _take_substeps(self, U: np.ndarray, early_cost: np.ndarray, late_cost: np.ndarray) -> np.ndarray:
        values = U.take(self.nodes)
        early, late = early_cost.take(self.nodes) * self.has_cost, late_cost.take(self.nodes) * self.has_cost
        substeps = _UPDATES_PER_CALL // (len(values) * self.stencil.max_stages) + 1
        remaining = self.dt
        for _ in range(0, self.stencil.max_substeps, substeps):
            remaining = hjb_kernels.advance(values, early, late, self.stencil, self.dt, remaining, substeps, self._work)
            if remaining <= 0:
                return values.take(self.places)
            if remaining == math.inf:
                break
        raise InputError(
            "the costs are so steep, or the noise is so strong, that one step crosses the domain hundreds of times; "
            "check their units, or raise Nt."
        )


def solve(scheme: Scheme, terminal: np.ndarray, cost: np.ndarray, exit_costs: np.ndarray) -> np.ndarray:
    """Return U at each frame, from its `terminal` value, the running `cost` at each frame, and each exit's cost."""
    U = np.empty(cost.shape)
    U[-1] = terminal
    U[-1][scheme.is_exit] = exit_costs[scheme.exit_numbers]
    U[-1] = U[-1].take(scheme.nearest_open_nodes)
    for frame in reversed(range(len(U) - 1)):
        U[frame] = scheme.step_back(U[frame + 1], cost[frame], cost[frame + 1])
    return U


def _max_stages(grid: Grid, spread: float) -> int:
    """Return the most stages that a substep may have. `spread` is the diffusivity times the length of a step."""
    nodes = max(grid.shape)
    # A step that is far longer than diffusion needs to cross the domain still takes only about a substep for each node.
    euler_steps = 2 * spread * float(np.sum(grid.spacing**-2))
    fewest, most = _STAGES_RANGE
    return int(min(max(nodes / _NODES_PER_STAGE, 2 * math.sqrt(euler_steps / nodes), fewest), most))


def _with_ghost_nodes(size: int, is_periodic: bool) -> np.ndarray:
    """Return the index of the node at each place of an axis that is extended at each end, by wrapping or mirroring."""
    places = np.arange(-_GHOST_LAYERS, size + _GHOST_LAYERS)
    last = size - 1
    if is_periodic:
        return places % last
    return last - np.abs(places % (2 * last) - last)


def _nearest_open_nodes(blocked: np.ndarray) -> np.ndarray:
    """Return, for each node, the flat index of the nearest one outside the obstacles. It lends an obstacle its U."""
    if not blocked.any():
        return np.arange(blocked.size).reshape(blocked.shape)
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(blocked, return_distances=False, return_indices=True)
    return np.asarray(np.ravel_multi_index(tuple(nearest), blocked.shape))


def _open_links(is_blocked: np.ndarray, axis: int) -> np.ndarray:
    """Return one axis's row of `Stencil.is_open`."""
    is_open = ~is_blocked & ~np.roll(is_blocked, -1, axis)
    is_open.swapaxes(0, axis)[-1] = (
        False  # In the flat array, the end of one line is followed by the start of the next.
    )
    return is_open.ravel().astype(np.float64)


def _thresholds(is_free: np.ndarray, is_exit: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Return `Stencil.thresholds`."""
    rows = []
    for axis, stride in enumerate(strides):
        for offset in (-stride, stride):
            inside = np.flatnonzero(is_free & np.roll(is_exit, -offset))
            rows.append(np.column_stack([inside, inside + offset, np.full(len(inside), axis)]))
    return np.concatenate(rows)
