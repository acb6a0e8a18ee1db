"""`kde_at` at the nodes of a grid is `gaussian_kde`."""

import numpy as np
import pytest

from speedproof.particles import gaussian_kde
from speedproof.particles.api.scattered import kde_at

AXES = (np.linspace(-2, 1, 61), np.linspace(-1, 2, 49))


@pytest.mark.parametrize("boundary", [None, "periodic", "reflecting", "absorbing"])
@pytest.mark.parametrize("bandwidth", ["scott", "isj", "adaptive", 0.3])
@pytest.mark.parametrize("ndim", [1, 2])
def test_it_agrees_with_the_estimate_on_a_grid(boundary, bandwidth, ndim):
    rng = np.random.default_rng(0)
    samples = (rng.normal(size=(400, 2)) @ [[0.6, 0.3], [0, 0.5]] + 0.5)[:, :ndim]
    options = {"weights": rng.random(400), "bandwidth": bandwidth, "boundary": boundary}
    axes = AXES[:ndim]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, ndim)
    bounds = None
    if boundary is not None:
        bounds = [axis[[0, -1]] for axis in axes]

    # The grid's estimate bins the samples, interpolates its pilot, and finds its mass by the trapezoid rule.
    tolerance = 2e-4
    if bandwidth == "adaptive" or boundary == "absorbing":
        tolerance = 5e-3
    expected = gaussian_kde(samples, axes, **options).ravel()
    assert kde_at(samples, nodes, **options, bounds=bounds) == pytest.approx(expected, abs=tolerance * expected.max())
