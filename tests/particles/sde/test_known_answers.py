"""The simulator against equations that have been solved."""

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats

from speedproof import particles


def standard_errors(samples, expected):
    return abs(samples.mean() - expected) / (samples.std() / np.sqrt(len(samples)))


def test_ornstein_uhlenbeck_has_its_mean_and_variance_at_every_time():
    run = particles.simulate(2.0, "k*(1 - x)", 0.5, T=2, Nt=2000, num_particles=100_000, parameters={"k": 1.5})
    assert run.times == pytest.approx(np.linspace(0, 2, 101))
    assert run.mean[:, 0] == pytest.approx(1 + np.exp(-1.5 * run.times), abs=4e-3)
    assert run.variance[:, 0] == pytest.approx(0.25 / 3 * (1 - np.exp(-3 * run.times)), rel=0.02)
    assert stats.kstest(run.positions[:, 0], "norm", (1 + np.exp(-3), np.sqrt(0.25 / 3))).statistic < 0.006


@pytest.mark.parametrize("scheme", ["euler", "milstein"])
def test_geometric_brownian_motion_is_log_normal(scheme):
    run = particles.simulate(1.0, "0.3*x", "0.4*x", T=1, Nt=400, num_particles=100_000, scheme=scheme)
    final = run.positions[:, 0]
    assert standard_errors(final, np.exp(0.3)) < 3
    assert stats.kstest(np.log(final), "norm", (0.3 - 0.4**2 / 2, 0.4)).statistic < 0.006


@pytest.mark.parametrize(("scheme", "order"), [("euler", 0.5), ("milstein", 1.0)])
@pytest.mark.parametrize("sigma", ["x", lambda x: x], ids=["formula", "function"])
def test_paths_converge_with_the_order_of_the_scheme(scheme, order, sigma):
    steps = [16, 32, 64, 128]
    errors = []
    for Nt in steps:
        # With the same seed, a particle without drift gives the Brownian path that the other one felt.
        W = particles.simulate(0.0, 0, 1, T=0.5, Nt=Nt, num_particles=5000).positions
        run = particles.simulate(1.0, "0.5*x", sigma, T=0.5, Nt=Nt, num_particles=5000, scheme=scheme)
        errors.append(np.abs(run.positions - np.exp(W)).mean())
    assert -np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(order, abs=0.08)


@pytest.mark.parametrize("scheme", ["euler", "milstein"])
def test_means_converge_with_order_one(scheme):
    steps = [4, 8, 16]
    runs = [particles.simulate(1.0, "-x", "0.1*x", T=1, Nt=Nt, num_particles=200_000, scheme=scheme) for Nt in steps]
    errors = [abs(run.mean[-1, 0] - np.exp(-1)) for run in runs]
    assert -np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(1, abs=0.1)


def test_a_noise_matrix_gives_the_covariance_of_the_lyapunov_equation():
    A = np.array([[-1, 0.5], [-0.3, -2]])
    B = np.array([[1, 0.5, 0], [0.6, -0.2, 0.4]])
    run = particles.simulate([0, 0], ["-x + 0.5*y", "-0.3*x - 2*y"], B, T=6, Nt=1500, num_particles=50_000)
    assert run.covariance[-1] == pytest.approx(linalg.solve_continuous_lyapunov(A, -B @ B.T), abs=0.012)


def test_sixteen_axes_have_independent_noise():
    drift = [f"-x{axis + 1}" for axis in range(16)]
    run = particles.simulate(np.zeros(16), drift, np.arange(1, 17), T=1, Nt=100, num_particles=20_000)
    deviations = np.arange(1, 17) * np.sqrt((1 - np.exp(-2)) / 2)
    assert run.covariance[-1] / np.outer(deviations, deviations) == pytest.approx(np.eye(16), abs=0.04)


def test_the_exit_from_an_interval_has_its_mean_time_and_its_odds():
    # Steps of a tenth of the interval: without the test for touching a wall, the time would be about 30% too long.
    run = particles.simulate(0.3, 0, 1, T=5, Nt=500, num_particles=100_000, bounds=(0, 1), boundary="absorbing")
    assert run.exit_times.mean() == pytest.approx(0.3 * 0.7, rel=0.01)
    assert standard_errors(run.exit_sides, 0.3) < 3
    assert np.array_equal(run.exit_positions[:, 0], run.exit_sides)
    assert run.survival[-1] == 0
    assert np.isnan(run.positions).all()
    assert np.isnan(run.mean[-1]).all()


def test_the_first_passage_with_a_drift_is_inverse_gaussian():
    run = particles.simulate(0.0, 2, 0.5, T=3, Nt=1500, num_particles=50_000, bounds=(None, 1), boundary="absorbing")
    law = stats.invgauss(mu=0.5 / 4, scale=4)
    assert run.survival == pytest.approx(law.sf(run.times), abs=0.007)
    assert stats.kstest(run.exit_times, law.cdf).statistic < 0.01


def test_a_reflecting_side_doubles_the_interval():
    walls = {"bounds": (0, 1), "boundary": ("reflecting", "absorbing")}
    run = particles.simulate(0.5, 0, 1, T=20, Nt=2000, num_particles=100_000, **walls)
    assert run.exit_times.mean() == pytest.approx(1 - 0.5**2, rel=0.01)


def test_the_places_of_exit_from_a_half_plane_are_cauchy():
    walls = {"bounds": {"y": (0, None)}, "boundary": "absorbing"}
    run = particles.simulate([0, 0.5], [0, 0], 1, T=400, Nt=40_000, num_particles=10_000, **walls)
    places = run.exit_positions[:, 0]
    for reach in (0.2, 0.5, 2):
        assert np.mean(np.abs(places) < reach) == pytest.approx(2 / np.pi * np.arctan(reach / 0.5), abs=0.015)
    assert set(run.exit_sides) == {-1, 2}


@pytest.mark.parametrize("coupling", [0.5, 0.8, 1.25, 2])
def test_kuramoto_oscillators_lock_above_the_threshold(coupling):
    # The threshold is sigma**2 = 1. Above it, the order parameter solves r = I1(2 K r) / I0(2 K r).
    run = particles.simulate(
        0.0,
        "K*(mean(sin(x))*cos(x) - mean(cos(x))*sin(x))",
        1,
        T=60,
        Nt=3000,
        num_particles=20_000,
        parameters={"K": coupling},
        bounds=(-np.pi, np.pi),
        boundary="periodic",
        averages=["cos(x)", "sin(x)"],
    )
    order = np.hypot(*run.averages.values())[50:].mean()
    expected = 0
    if coupling > 1:
        expected = optimize.brentq(lambda r: r - special.i1(2 * coupling * r) / special.i0(2 * coupling * r), 0.01, 1)
    assert order == pytest.approx(expected, abs=0.03)


def test_a_mckean_vlasov_mean_follows_its_own_equation():
    run = particles.simulate(1.0, "-2*x + mean(x)", 1, T=1, Nt=500, num_particles=100_000)
    assert run.mean[:, 0] == pytest.approx(np.exp(-run.times), abs=0.008)
    assert run.variance[:, 0] == pytest.approx((1 - np.exp(-4 * run.times)) / 4, abs=0.004)


@pytest.mark.parametrize(
    ("drift", "potential", "walls"),
    [
        ("x - x**3", lambda x: x**4 / 4 - x**2 / 2, {}),
        ("-1", lambda x: x, {"bounds": (-3, 3), "boundary": "reflecting"}),
        ("-sin(pi*x/3)", lambda x: -3 / np.pi * np.cos(np.pi * x / 3), {"bounds": (-3, 3), "boundary": "periodic"}),
    ],
)
def test_the_marginal_settles_to_the_gibbs_density(drift, potential, walls):
    x = np.linspace(-3, 3, 61)
    run = particles.simulate(0.0, drift, 1.5, T=30, Nt=6000, num_particles=20_000, marginals={"x": x}, **walls)
    gibbs = np.exp(-2 * potential(x) / 1.5**2)
    gibbs /= np.trapezoid(gibbs, x)
    assert np.trapezoid(np.abs(run.marginals["x"][60:].mean(axis=0) - gibbs), x) < 0.015


def test_parameters_may_differ_between_particles_and_time_enters():
    rates = np.linspace(0, 2, 700)
    run = particles.simulate(np.ones(700), "-a*x*cos(t)", 0, T=1, Nt=4000, parameters={"a": rates})
    assert run.positions[:, 0] == pytest.approx(np.exp(-rates * np.sin(1)), rel=1e-3)
