"""From what a back end gives to what the caller gets."""

import numpy as np

from speedproof.particles.sde.types import MOVING, Outcome, Sde, Simulation


def build_simulation(sde: Sde, outcome: Outcome) -> Simulation:
    """Return the result. It takes over the outcome's arrays, and changes them."""
    records, status = outcome.records, outcome.status
    moving = np.where(records.moving > 0, records.moving, np.nan)

    has_left = status >= 0
    # Views of a single value take no memory, where no particle has left.
    exit_times = np.broadcast_to(np.nan, sde.count)
    exit_positions = np.broadcast_to(np.nan, outcome.positions.shape)
    if has_left.any():
        exit_times = np.where(has_left, outcome.stop_times, np.nan)
        exit_positions = np.where(has_left[:, None], outcome.positions, np.nan)
    outcome.positions[np.flatnonzero(status != MOVING)] = np.nan

    return Simulation(
        positions=np.ascontiguousarray(outcome.positions),
        axes=sde.axes,
        times=sde.recorded_times(),
        survival=records.moving / sde.count,
        mean=np.where(records.moving[:, None] > 0, records.mean, np.nan),
        covariance=records.products / moving[:, None, None],
        averages={name: records.sums[:, index] / moving for index, name in enumerate(sde.averages)},
        marginals=_marginal_densities(sde, records.counts),
        exit_times=exit_times,
        exit_positions=exit_positions,
        exit_sides=np.maximum(status, MOVING),
        diverged=status < MOVING,
    )


def _marginal_densities(sde: Sde, counts: np.ndarray) -> dict[str, np.ndarray]:
    densities = {}
    first = 0
    for name, marginal in sde.marginals.items():
        nodes = marginal.nodes
        widths = np.full(len(nodes), (nodes[-1] - nodes[0]) / (len(nodes) - 1))
        widths[[0, -1]] /= 2
        densities[name] = counts[:, first : first + len(nodes)] / (widths * sde.count)
        first += len(nodes)
    return densities
