"""Running costs and couplings that a user states, against games with exact solutions."""

import re

import numpy as np
import pytest

from speedproof import particles
from speedproof.particles import synthetic
from speedproof.particles.games.coupling import convolve
from speedproof.particles.types import Grid

from particles.solving import peak_error
from support import ROOT

X = np.linspace(0, 1, 41)
STREET = {
    "m0": np.exp(-50 * (X - 0.3) ** 2),
    "terminal_cost": 2 * (X - 0.8) ** 2,
    "bounds": (0, 1),
    "T": 0.5,
    "Nt": 10,
    "sigma": 0.2,
    "boundary": "reflecting",
    "method": "grid",
    "tolerance": 1e-6,
}
PARTICLES = {"num_particles": 100_000, "bandwidth": 0.04}


@pytest.mark.parametrize(("options", "allowed"), [({"method": "grid", "tolerance": 1e-5}, 2e-4), (PARTICLES, 0.05)])
def test_a_crowd_that_pays_minus_log_m_stays_in_its_gaussian(options, allowed):
    # U = x² / sigma² + rate * (T - t) solves both equations, with the variance sigma⁴ / (4 coefCT).
    x, sigma = np.linspace(-3, 3, 241), 0.8
    variance = sigma**4 / 2
    m = synthetic.normal(x, 0, variance)
    arguments = {"bounds": (-3, 3), "T": 0.5, "Nt": 25, "sigma": sigma, "boundary": "reflecting", **options}
    game = particles.solve_mfg(m, x**2 / sigma**2, coupling=lambda m: -np.log(m), **arguments)
    assert game.converged
    assert np.abs(game.density - m).max() < allowed * m.max()
    rate = 1 + np.log(2 * np.pi * variance) / 2
    np.testing.assert_allclose(game.U[0, 90:151], x[90:151] ** 2 / sigma**2 + 0.5 * rate, atol=allowed)


@pytest.mark.parametrize(("options", "allowed"), [({"method": "grid", "tolerance": 1e-5}, 2e-3), (PARTICLES, 0.07)])
@pytest.mark.parametrize("form", ["coupling", "interaction"])
def test_the_lq_game_has_the_moments_of_its_riccati_equations(options, allowed, form):
    known, x = synthetic.lq_game(), np.linspace(-2, 3, 256)
    # The mean of (x - y)² over the crowd differs from (x - mean)² by the variance, which is the same everywhere.
    couplings = {"coupling": lambda m: (x - np.trapezoid(x * m, x)) ** 2, "interaction": np.linspace(-5, 5, 511) ** 2}
    arguments = {key: value for key, value in known.arguments.items() if key != "U"} | {form: couplings[form]}
    game = particles.solve_mfg(
        **arguments, terminal_cost=3 * x**2, running_cost=lambda t, x: x**2 / 2, Nt=50, **options
    )
    assert game.converged
    assert peak_error(game.density, synthetic.normal(x, known.means[:, None], known.variances[:, None])) < allowed


def test_the_terms_of_a_coupling_add_up():
    stated = particles.solve_mfg(**STREET, congestion=0.05, congestion_power=2, interaction=[0, 4, 0], coupling=np.sqrt)
    # A kernel of one node weighs the density by that node's cell.
    cells = np.r_[0.5, np.ones(39), 0.5] / 40
    written = particles.solve_mfg(**STREET, coupling=lambda m: 0.05 * m**2 + 4 * cells * m + m**0.5)
    assert stated.converged
    np.testing.assert_allclose(stated.density, written.density, atol=1e-4)


def test_functions_are_given_each_frames_time_and_the_nodes_coordinates():
    t, x, y = np.meshgrid(np.linspace(0, 2, 5), np.linspace(0, 1, 6), np.linspace(2, 4, 7), indexing="ij")
    arguments = {"bounds": ((0, 1), (2, 4)), "T": 2, "Nt": 4, "sigma": 0.3, "boundary": "reflecting", "method": "grid"}
    expected = particles.solve_mfg(x[0], 0, running_cost=t * x + np.sin(y) + t**2, **arguments)
    game = particles.solve_mfg(
        x[0], 0, running_cost=lambda t, x, y: t * x + np.sin(y), coupling=lambda t, m: t**2, **arguments
    )
    np.testing.assert_allclose(game.U, expected.U, atol=1e-12)


def test_a_function_may_overwrite_its_arguments():
    def running_cost(t, x):
        x *= t
        return x

    def coupling(m):
        m *= 0.1
        return m

    game = particles.solve_mfg(**STREET, running_cost=running_cost, coupling=coupling)
    expected = particles.solve_mfg(**STREET, running_cost=np.linspace(0, 0.5, 11)[:, None] * X, congestion=0.1)
    np.testing.assert_allclose(game.density, expected.density, atol=1e-4)


def test_a_logarithm_is_never_shown_an_empty_node():
    shown = []

    def coupling(m):
        shown.append(m)
        return 0.3 * np.log(m)

    game = particles.solve_mfg(**{**STREET, "m0": X < 0.3, "tolerance": 1e-3}, coupling=coupling, exits=X == 1)
    assert game.converged
    assert np.min(shown) > 0
    assert np.trapezoid(shown[0], X) == pytest.approx(1, abs=0.02)


def test_particles_with_a_logarithm_stop_at_their_noise():
    arguments = {**STREET, "tolerance": 1e-3, "Nt": 25, "coupling": lambda m: 0.3 * np.log(m)}
    game = particles.solve_mfg(**{**arguments, "method": "particles"})
    assert game.converged
    assert len(game.residuals) < 80
    assert peak_error(game.density, particles.solve_mfg(**arguments).density) < 0.1


def test_the_manuals_games_run():
    page = (ROOT / "docs/games.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert all(names[game].converged for game in ("room", "flock", "entropic", "toll", "shy"))


@pytest.mark.parametrize("seed", range(24))
def test_a_kernel_is_convolved_as_the_plain_sum_over_nodes(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(3, 8, size=1 + seed % 2)
    periodic = rng.random(len(shape)) < 0.5
    reach = rng.integers(np.where(periodic, (shape + 1) // 2, shape))
    grid = Grid(tuple(np.linspace(0, rng.uniform(1, 2), size) for size in shape), None)
    kernel = rng.normal(size=2 * reach + 1)
    repeats = [np.arange(size) % (size - wraps) for size, wraps in zip(shape, periodic, strict=True)]
    density = rng.random(shape)[np.ix_(*repeats)]

    # For each axis, [x, y, offset] is the share of that offset's value in K(x - y).
    shares = []
    for axis, size in enumerate(shape):
        difference = np.subtract.outer(
            np.subtract.outer(range(size), range(size)), range(-reach[axis], reach[axis] + 1)
        )
        if periodic[axis]:
            difference %= size - 1
        matches = difference == 0
        shares.append(matches / np.maximum(matches.sum(axis=2, keepdims=True), 1) * grid.cell_widths()[axis][:, None])
    expected = np.einsum({1: "xyk,k,y->x", 2: "xyk,abl,kl,yb->xa"}[len(shape)], *shares, kernel, density)
    np.testing.assert_allclose(convolve(kernel, density[None], grid, tuple(periodic))[0], expected, atol=1e-12)
