"""Densities on a circle, and between absorbing walls."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from speedproof import InputError, particles

from particles.solving import PATHS, peak_error, solve_paths
from support import BACKENDS

every_backend = pytest.mark.parametrize("backend", BACKENDS)
every_path = pytest.mark.parametrize("path", PATHS)
BUMP = np.random.default_rng(0).normal(0, 0.03, (5000, 2)) @ [[1, 0.5], [0, 1]]


def turned(density, nodes):
    """Move a periodic density on by so many nodes on each axis. Its last node repeats its first."""
    inner = density[(slice(-1),) * density.ndim]
    return np.pad(np.roll(inner, nodes, range(density.ndim)), (0, 1), mode="wrap")


@every_backend
@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_a_bump_on_the_seam_is_as_sharp_as_on_an_open_line(backend, rule):
    x = np.linspace(0, 1, 101)
    density = particles.gaussian_kde(BUMP[:, 0] % 1, x, rule, "periodic", backend=backend)
    np.testing.assert_allclose(density, stats.gaussian_kde(BUMP[:, 0], rule)(x - x.round()), atol=1e-4 * 12.8)
    assert density.max() == pytest.approx(12.8, rel=0.03)


@every_backend
def test_a_tilted_bump_on_the_corner_of_a_torus(backend):
    x = np.linspace(0, 1, 41)
    nodes = np.reshape(np.meshgrid(x - x.round(), x - x.round(), indexing="ij"), (2, -1))
    expected = stats.gaussian_kde(1.5 * BUMP[:900].T)(nodes).reshape(41, 41)
    density = particles.gaussian_kde(1.5 * BUMP[:900] % 1, (x, x), boundary="periodic", backend=backend)
    np.testing.assert_allclose(density, expected, atol=1e-4 * expected.max())


@every_backend
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive", "isj"])
@pytest.mark.parametrize("shape", ["bump", "uniform", "lattice", "opposite points"])
def test_turning_the_samples_only_turns_the_density(backend, bandwidth, shape):
    samples = {
        "bump": BUMP[:600, 0],
        "uniform": np.random.default_rng(1).random(600),
        "lattice": np.arange(600) / 600,  # These two have no circular mean.
        "opposite points": np.repeat([0.1, 0.6], 300) + np.tile(BUMP[:300, 0], 2),
    }[shape]
    if bandwidth == "isj" and shape in ("uniform", "lattice"):
        samples = (samples - 0.5) / 2  # That rule has no root for a flat density.
    estimate = functools.partial(particles.gaussian_kde, grid=np.linspace(0, 1, 65), bandwidth=bandwidth)
    expected = turned(estimate(samples, boundary="periodic", backend="reference"), 23)
    density = estimate(samples + 23 / 64, boundary="periodic", backend=backend)
    np.testing.assert_allclose(density, expected, atol=2e-4 * expected.max())


@every_backend
@given(seed=st.integers(0, 99), turn=st.floats(-3, 3), concentration=st.sampled_from([0, 0.3, 50]))
def test_the_bandwidth_on_a_circle_is_that_of_the_deviations_from_the_circular_mean(backend, seed, turn, concentration):
    angles = np.random.default_rng(seed).vonmises(turn, concentration, (700, 2))
    deviations = (angles - stats.circmean(angles, axis=0) + np.pi) % (2 * np.pi)
    widths = particles.select_bandwidth(angles, boundary="periodic", bounds=(1, 1 + 2 * np.pi), backend=backend)
    assert widths == pytest.approx(deviations.std(axis=0, ddof=1) * 700 ** (-1 / 6))


@every_backend
def test_adaptive_bandwidths_with_a_boundary(backend):
    samples = BUMP[:500, 0]
    pilot = stats.gaussian_kde(samples)
    expected = pilot.covariance[0, 0] ** 0.5 * (pilot(samples) / stats.gmean(pilot(samples))) ** -0.5
    adaptive = functools.partial(particles.adaptive_bandwidth, bounds=(0, 1), backend=backend)
    np.testing.assert_allclose(adaptive(samples, boundary="periodic"), expected, rtol=1e-3)
    np.testing.assert_allclose(adaptive([*samples + 0.5, 2], boundary="absorbing"), [*expected, np.nan], rtol=1e-3)


def test_a_boundary_needs_its_bounds():
    with pytest.raises(InputError, match="boundary and bounds together"):
        particles.select_bandwidth([1, 2], boundary="periodic")


@every_path
@pytest.mark.parametrize("axes", [1, 2])
def test_a_solve_on_the_seam_spreads_as_the_heat_equation_says(path, axes):
    x = np.linspace(0, 1, 33)
    m0 = functools.reduce(np.multiply.outer, [stats.norm.pdf(x - x.round(), scale=0.07)] * axes)
    density = particles.solve_fp_system(m0, 0 * m0, Nt=1, bounds=(0, 1), T=1, sigma=0.05, num_particles=3000, **path)
    # Reading m0 as piecewise linear adds the variance of a hat, and the kernel adds Scott's fraction.
    expected = (0.07**2 + 1 / 32**2 / 6 + 0.05**2) * (1 + 3000 ** (-2 / (axes + 4)))
    marginal = density[-1].reshape(33, -1).sum(axis=1)
    assert np.average((x - x.round())[:-1] ** 2, weights=marginal[:-1]) == pytest.approx(expected, rel=0.08)


def test_a_game_on_the_seam_is_the_game_in_the_middle_turned():
    x = np.linspace(0, 1, 65)
    m0, cost = np.exp(-(((x - 0.5) / 0.06) ** 2)), np.cos(2 * np.pi * x) / 100
    shared = {"Nt": 10, "bounds": (0, 1), "T": 0.5, "sigma": 0.1, "congestion": 0.002, "num_particles": 50_000}
    middle = particles.solve_mfg(m0, cost, **shared)
    seam = particles.solve_mfg(turned(m0, 32), turned(cost, 32), **shared)
    assert seam.converged
    assert peak_error(seam.density, np.array([turned(frame, 32) for frame in middle.density])) < 0.04


def solve_arch(axes, nodes, **arguments):
    """Start from the slowest mode between absorbing walls. Return the density, and the exact one at T = 0.2 / axes."""
    arch = functools.reduce(np.multiply.outer, [np.pi / 2 * np.sin(np.linspace(0, np.pi, nodes))] * axes)
    shared = {"bounds": (0, 1), "T": 0.2 / axes, "sigma": 1, "boundary": "absorbing"}
    return particles.solve_fp_system(arch, 0 * arch, **shared, **arguments), 0.3727 * arch


def mass(density):
    for _ in range(density.ndim):
        density = np.trapezoid(density, dx=1 / (len(density) - 1))
    return density


@pytest.mark.parametrize("axes", [1, 2])
def test_absorbing_walls_give_the_heat_equations_density(axes):
    density, exact = solve_arch(axes, 51, Nt=50 // axes**2, num_particles=1_000_000)
    assert mass(density[-1]) == pytest.approx(0.3727, rel=0.01)
    assert np.abs(density[-1] - exact).max() < 0.04 * exact.max()


@every_path
@pytest.mark.parametrize("axes", [1, 2])
def test_one_long_step_loses_the_right_mass_and_leaves_zero_at_the_walls(path, axes):
    density, _ = solve_arch(axes, 15, Nt=1, num_particles=8000, **path)
    assert mass(density[0]) == pytest.approx(1)
    assert mass(density[1]) == pytest.approx(0.3727, abs=0.02)  # Without the bridge test it is above 0.6.
    assert density.min() == 0
    for axis in range(1, axes + 1):
        assert not density.take([0, -1], axis).any()


def test_a_step_that_may_touch_both_walls():
    x = np.linspace(0, 1, 101)
    shared = {"Nt": 1, "bounds": (0, 1), "T": 0.6, "sigma": 1, "boundary": "absorbing", "density": "histogram"}
    density = particles.solve_fp_system(np.sin(np.pi * x), 0 * x, **shared, num_particles=2_000_000)
    assert mass(density[1]) == pytest.approx(np.exp(-(np.pi**2) * 0.3), rel=0.01)


@every_backend
@pytest.mark.parametrize("estimate", [{}, {"bandwidth": "adaptive"}, {"bandwidth": 0.1}, {"density": "histogram"}])
def test_the_integral_is_the_fraction_that_survives(backend, estimate, tmp_path):
    arguments = {"m0": np.ones(41), "U": np.zeros((4, 41)), "bounds": (0, 1), "T": 0.1, "sigma": 0.7, **estimate}
    arguments |= {"boundary": "absorbing", "num_particles": 700, "backend": backend}
    masses = [mass(frame) for frame in particles.solve_fp_system(**arguments)]
    np.testing.assert_allclose(masses, np.isfinite(solve_paths(tmp_path, **arguments)).mean(axis=1))


@every_path
def test_a_start_that_is_not_zero_at_the_walls_keeps_its_level_inside(path):
    shared = {"Nt": 1, "bounds": (0, 1), "T": 0.1, "sigma": 1, "boundary": "absorbing", "bandwidth": 0.1}
    start = particles.solve_fp_system(np.ones(101), np.zeros(101), **shared, num_particles=8000, **path)[0]
    np.testing.assert_allclose(start, [0, *[1] * 99, 0], atol=0.07)


@every_backend
def test_an_absorbing_wall_subtracts_the_mirror_images(backend):
    x, samples = np.linspace(0, 1, 30), np.array([0.05, 0.2, 0.6, 7] * 99)
    shifts = 2 * np.arange(-3, 4)[:, None]
    added, subtracted = (stats.norm.pdf(x[:, None], np.ravel(shifts + sign * samples[:3]), 0.2) for sign in (1, -1))
    expected = (added - subtracted).sum(axis=1)
    expected *= 0.75 / np.trapezoid(expected, x)
    density = particles.gaussian_kde(samples, x, 0.2, "absorbing", backend=backend)
    np.testing.assert_allclose(density, expected, atol=1e-4)


@every_backend
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive", 0.05, 50])
def test_samples_on_absorbing_walls_leave_no_density(backend, bandwidth):
    density = particles.gaussian_kde(
        [0, 0, 1, 1, 1] * 40, np.linspace(0, 1, 101), bandwidth, "absorbing", backend=backend
    )
    np.testing.assert_allclose(density, 0, atol=0.01)
