"""The running cost of a game, given the density that the agents expect."""

import math

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.errors import InputError
from speedproof.particles.games.checks import require_returned_cost
from speedproof.particles.games.types import GameProblem
from speedproof.particles.types import Grid

MIN_DENSITY = 1e-12
"""The least density that a user's coupling is shown, as a fraction of the uniform one. It keeps a logarithm finite."""


def uniform_density(grid: Grid) -> float:
    """Return the density of a crowd that is spread evenly over the whole grid."""
    return 1 / math.prod((grid.high - grid.low).tolist())


def running_cost(game: GameProblem, density: np.ndarray) -> np.ndarray:
    """Return the whole running cost at each frame and node."""
    problem, coupling = game.problem, game.costs.coupling
    cost = np.array(game.costs.running)
    if coupling.congestion:
        cost += _congestion(coupling.congestion, coupling.congestion_power, density)
    if coupling.interaction is not None:
        cost += convolve(coupling.interaction, density, problem.grid, game.domain.periodic)
    if coupling.function is not None:
        floor = MIN_DENSITY * uniform_density(problem.grid)
        for frame in range(problem.frames):
            # `maximum` makes a copy, so the function may change or keep its argument.
            returned = coupling.function(frame * problem.dt, np.maximum(density[frame], floor))
            cost[frame] += require_returned_cost("coupling", returned, problem, game.domain, frame)
    return cost


def _congestion(congestion: float, power: float, density: np.ndarray) -> np.ndarray:
    if power == 1:
        return congestion * density
    peak = float(density.max())
    if peak > 1 and power * math.log(peak) > math.log(MAX_VALUE):
        raise InputError(
            f"congestion_power is {power:g}, and the density of {peak:.3g} to that power is over {MAX_VALUE:g}; "
            "give a lower power.",
            arguments=("congestion_power",),
        )
    return congestion * density**power


def convolve(kernel: np.ndarray, density: np.ndarray, grid: Grid, periodic: tuple[bool, ...]) -> np.ndarray:
    """Return the integral of kernel(x - y) density(y) over y, at each frame and node x, by the trapezoid rule."""
    from scipy import fft

    # The transform convolves round a ring. A periodic axis is one already; any other gets enough zeros that nothing
    # reaches round.
    masses = density
    lengths, kernel_places, node_places = [], [], []
    for axis, (size, widths) in enumerate(zip(grid.shape, grid.cell_widths(), strict=True)):
        reach = kernel.shape[axis] // 2
        length = fft.next_fast_len(size + reach, real=True)
        shape_of_axis = (-1,) + (1,) * (grid.ndim - 1 - axis)
        if periodic[axis]:
            length = size - 1  # The transform then drops the last node, so the first takes its half of their cell.
            widths = np.full(size, grid.spacing[axis])
        if 2 * reach == length:  # Both ends of the kernel are half a period away, at the same node.
            shares = np.ones(2 * reach + 1)
            shares[[0, -1]] = 0.5
            kernel = kernel * shares.reshape(shape_of_axis)
        masses = masses * widths.reshape(shape_of_axis)
        lengths.append(length)
        kernel_places.append(np.arange(-reach, reach + 1) % length)
        node_places.append(np.arange(size) % length)

    ring = np.zeros(lengths)
    np.add.at(ring, np.ix_(*kernel_places), kernel)
    spectrum, nodes = fft.rfftn(ring), np.ix_(*node_places)
    result = np.empty(density.shape)
    for frame in range(len(density)):
        result[frame] = fft.irfftn(fft.rfftn(masses[frame], lengths) * spectrum, lengths)[nodes]
    return result
