"""The value function against exact solutions."""

import numpy as np
import pytest

from speedproof import particles
from speedproof.particles import synthetic
from speedproof.particles.games.diffusion import exact_diffusion
from speedproof.particles.types import Grid


@pytest.mark.parametrize("method", ["particles", "grid"])
@pytest.mark.parametrize("boundary", ["reflecting", "periodic"])
def test_the_value_function_is_that_of_the_cole_hopf_transform(boundary, method):
    x, y, t = np.linspace(0, 2, 81)[:, None], np.linspace(0, 1, 61), np.linspace(0, 0.5, 26)[:, None, None]
    k, sigma, coefficient = np.pi * (1 + (boundary == "periodic")), 0.4, 0.8
    mode = np.cos(k * x / 2) * np.cos(k * y) if boundary == "reflecting" else np.sin(k * x / 2 + 1) * np.sin(k * y)
    expected = -(sigma**2) / coefficient * np.log(1 + 0.7 * mode * np.exp(-(sigma**2) / 2 * 1.25 * k**2 * (0.5 - t)))
    arguments = {
        "bounds": ((0, 2), (0, 1)),
        "T": 0.5,
        "Nt": 25,
        "sigma": sigma,
        "coefCT": coefficient,
        "boundary": boundary,
        "method": method,
    }
    game = particles.solve_mfg(np.ones(mode.shape), expected[-1], running_cost=np.full(mode.shape, 3), **arguments)
    assert np.abs(game.U - 3 * (0.5 - t) - expected).max() < 3e-3 * np.ptp(expected)
    assert (game.converged, game.residual) == (True, 0)


def test_the_lq_games_riccati_drift_solves_its_hjb_equation():
    known, x = synthetic.lq_game(), np.linspace(-2, 3, 256)
    arguments = {key: value for key, value in known.arguments.items() if key != "U"}
    running = x**2 / 2 + (x - known.means[:, None]) ** 2
    game = particles.solve_mfg(**arguments, terminal_cost=3 * x**2, running_cost=running, Nt=50)
    np.testing.assert_allclose(np.diff(game.U)[:, 60:200], np.diff(known.arguments["U"])[:, 60:200], atol=1e-4)


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("shape", [(9,), (300,), (9, 12), (70, 5)])
def test_a_mode_diffuses_at_the_rate_of_the_three_point_laplacian(shape, is_periodic):
    grid = Grid(tuple(np.linspace(0, 1, size) for size in shape), None)
    phase = 0.7 * is_periodic
    mode = np.prod([np.cos(2 * np.pi * x + phase) for x in np.meshgrid(*grid.axes, indexing="ij")], axis=0)
    rate = np.sum((2 - 2 * np.cos(2 * np.pi * grid.spacing)) / grid.spacing**2)
    diffused = exact_diffusion(grid, is_periodic, 0.02)(1 + mode)
    np.testing.assert_allclose(diffused, 1 + np.exp(-0.01 * rate) * mode, atol=1e-11)


@pytest.mark.parametrize("T", [50, 5000])
def test_one_long_step_reaches_the_stationary_cost_of_getting_out(T):
    # With a running cost of 1, exp(-coefCT U / sigma²) has the curvature 2 coefCT / sigma⁴ times itself.
    x = np.linspace(-1, 1, 41)
    arguments = {"bounds": (-1, 1), "T": T, "Nt": 1, "sigma": 1, "boundary": "absorbing", "method": "grid"}
    game = particles.solve_mfg(np.ones(41), 0, running_cost=1, **arguments)
    np.testing.assert_allclose(game.U[0], -2 * np.log(np.cosh(x) / np.cosh(1)), atol=2e-3)
