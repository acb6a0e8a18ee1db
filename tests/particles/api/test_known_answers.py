"""The solver against answers that are known from theory."""

import functools

import numpy as np
import pytest

from speedproof import particles
from speedproof.particles import synthetic

from particles.solving import solve_paths
from support import BACKENDS

pytestmark = pytest.mark.filterwarnings("ignore:the density integrates")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_linear_quadratic_moments(backend, tmp_path):
    count, known = 400_000 if backend in ("cpu", "cuda") else 20_000, synthetic.linear_quadratic()
    x = solve_paths(tmp_path, **known.arguments, num_particles=count, density="histogram", backend=backend)[-1]
    assert (known.means[-1], known.variances[-1]) == pytest.approx((0.3642, 0.11482), rel=1e-4)
    assert x.mean() == pytest.approx(0.3642, abs=4 * np.sqrt(0.11482 / count))
    assert x.var() == pytest.approx(0.11482, rel=4 * np.sqrt(2 / count))


def test_the_lq_game_follows_its_moment_equations(tmp_path):
    known = synthetic.lq_game(steps=400)
    x = solve_paths(tmp_path, **known.arguments, num_particles=40_000)[::40]
    np.testing.assert_allclose(x.mean(axis=1), known.means[::40], atol=6e-3)
    np.testing.assert_allclose(x.var(axis=1), known.variances[::40], rtol=0.03)


@pytest.mark.parametrize("axes", [1, 2])
def test_a_fixed_potential_leads_to_its_boltzmann_density(axes):
    x = np.linspace(-1, 1, 41)
    if axes == 1:
        U = (x**2 - 0.4) ** 2 + 0.1 * x
        settling_time = 24  # Mass is slow to cross between the wells.
    else:
        U = np.add.outer(0.3 * x, (x - 0.3) ** 2 / 2)
        settling_time = 6
    arguments = {"bounds": (-1, 1), "sigma": 0.6, "coefCT": 0.7, "boundary": "reflecting", "density": "histogram"}
    solve = functools.partial(particles.solve_fp_system, U=U, num_particles=40_000, **arguments)

    # Long steps bring the density near its equilibrium. Only the frames that are averaged need short ones.
    settled = solve(np.ones(U.shape), T=settling_time, Nt=50 * settling_time)[-1]
    density = solve(settled, T=6, Nt=4800, seed=1)[1:].mean(axis=0)

    expected = np.exp(-2 * 0.7 * U / 0.6**2)
    mass = expected
    for _ in range(axes):
        mass = np.trapezoid(mass, x)
    expected /= mass
    # Euler's step errs most in the cells at a wall.
    assert np.abs(density - expected).max() < 0.05 * expected.max()
    assert np.abs(density - expected).mean() < 0.015 * expected.mean()


def test_the_error_falls_as_the_particles_to_the_power_of_minus_two_fifths():
    known, counts = synthetic.linear_quadratic(nodes=1024), np.array([1e3, 1e4, 1e5, 1e6])
    exact = synthetic.normal(
        np.linspace(*known.arguments["bounds"], 1024), known.means[:, None], known.variances[:, None]
    )

    def squared(count, seed):
        density = particles.solve_fp_system(**known.arguments, num_particles=count, seed=seed)
        return np.mean(((density - exact) ** 2).sum(axis=1) / (exact**2).sum(axis=1))

    errors = np.sqrt([np.mean([squared(count, seed) for seed in range(int(6000 / count**0.5))]) for count in counts])
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-0.4, abs=0.03)
    # Bias and variance of a Gaussian kernel on a Gaussian, to leading order.
    np.testing.assert_allclose(errors, np.sqrt(1 + 3 / 16) * counts**-0.4, rtol=0.2)
    np.testing.assert_allclose(errors, list(map(synthetic.scott_error, counts)), rtol=0.15)


def test_absorbed_mass_follows_the_heat_equation(tmp_path):
    x, sigma, steps = np.linspace(0, 1, 201), 0.5, 200
    arguments = {"m0": np.sin(np.pi * x), "U": 0 * x, "Nt": steps, "bounds": (0, 1), "T": 0.4, "sigma": sigma}
    arguments |= {"boundary": "absorbing", "num_particles": 50_000}
    mass = np.trapezoid(particles.solve_fp_system(**arguments), x)
    assert mass[-1] / mass[50] == pytest.approx(np.exp(-((np.pi * sigma) ** 2) / 2 * 0.3), rel=0.01)
    np.testing.assert_allclose(np.isfinite(solve_paths(tmp_path, **arguments)).mean(axis=1), mass, atol=1e-4)
