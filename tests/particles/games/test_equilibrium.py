"""The iteration to a game's equilibrium."""

import pickle

import numpy as np
import pytest
from scipy import ndimage

from speedproof import SpeedproofWarning, particles
from speedproof.particles import synthetic
from speedproof.particles.games.types import Game

from particles.solving import peak_error


@pytest.fixture(scope="module")
def crowd():
    return particles.solve_mfg(**synthetic.crowd(nodes=41), num_particles=20_000)


def test_the_crowd_reaches_a_fixed_point_and_keeps_its_mass(crowd):
    x, arguments = np.linspace(0, 1, 41), synthetic.crowd(nodes=41)
    assert crowd.converged
    np.testing.assert_allclose(np.trapezoid(np.trapezoid(crowd.density, x), x), 1, atol=1e-3)
    # U answers the crowd as it moves. By the comparison principle, it errs by less than T times the cost's error.
    again = particles.solve_mfg(
        **{**arguments, "congestion": 0}, running_cost=0.5 * crowd.density, num_particles=20_000
    )
    assert np.abs(again.U - crowd.U).max() < 0.5 * 0.5 * 1e-3 * crowd.density.max(axis=(1, 2)).mean()
    alone = particles.solve_mfg(**{**arguments, "congestion": 0}, num_particles=20_000)
    assert alone.density[-1].max() > 5 * crowd.density[-1].max()


def finite_volumes(m0, U, sigma, T, refine):
    """The last frame on cells of the unit square, by central fluxes and Heun's method, with none through a wall."""
    cells = refine * (len(m0) - 1)
    centres, faces = (np.arange(cells) + 0.5) / refine, np.arange(1, cells) / refine

    def at(values, *places):
        return ndimage.map_coordinates(values, np.meshgrid(*places, indexing="ij"), order=1)

    def rate(m, speed):
        flux = speed * (m[1:] + m[:-1]) / 2 - sigma**2 / 2 * np.diff(m, axis=0) * cells
        return -np.diff(flux, axis=0, prepend=0, append=0) * cells

    m = at(m0, centres, centres)
    for frame in U[:-1]:
        down, along = np.gradient(-0.5 * frame, 1 / (len(m0) - 1), edge_order=2)
        down, along = at(down, faces, centres), at(along, centres, faces).T
        substeps = int(4 * T / (len(U) - 1) * cells * max(np.abs(down).max(), np.abs(along).max())) + 1
        for _ in range(substeps):
            trial = m + T / (len(U) - 1) / substeps * (rate(m, down) + rate(m.T, along).T)
            m = (m + trial + T / (len(U) - 1) / substeps * (rate(trial, down) + rate(trial.T, along).T)) / 2
    return m / m.mean()


def test_the_crowd_agrees_with_a_finite_volume_solve(crowd):
    m0, width = synthetic.crowd(nodes=41)["m0"], 0.02
    # Shorter steps through the same U, so that Euler's error is small beside the tolerance.
    U = np.concatenate([np.repeat(crowd.U[:-1], 8, axis=0), crowd.U[-1:]])
    density = particles.solve_fp_system(
        m0, U, bounds=(0, 1), T=0.5, sigma=0.05, boundary="reflecting", num_particles=500_000, bandwidth=width
    )[-1]
    blurred = ndimage.gaussian_filter(finite_volumes(m0, crowd.U, 0.05, 0.5, 4), width * 160, mode="reflect")
    expected = ndimage.map_coordinates(blurred, np.mgrid[:41, :41] * 4 - 0.5, order=1, mode="nearest")
    assert np.abs(density - expected).max() < 0.03 * expected.max()


def test_a_game_that_is_cut_short_says_so():
    with pytest.warns(SpeedproofWarning, match="after 3 iterations"):
        game = particles.solve_mfg(**synthetic.crowd(nodes=20, steps=10), max_iterations=3)
    assert (game.converged, len(game.residuals)) == (False, 3)


def test_a_pickled_game_loads_under_its_old_module(crowd):
    # Protocol 0 spells the module's name as a line of text.
    pickled = pickle.dumps(crowd, protocol=0)
    assert b"speedproof.particles.games.types\nGame" in pickled
    loaded = pickle.loads(
        pickled.replace(b"speedproof.particles.games.types\nGame", b"speedproof.particles.game\nGame")
    )
    assert loaded.residual == crowd.residual


def test_a_game_from_before_exits_is_built_and_unpickled_without_them():
    game = Game(np.ones((2, 3)), np.zeros((2, 3)), np.zeros(1), True)
    assert (game.escaped, game.flux) == ({}, {})
    del vars(game)["escaped"], vars(game)["flux"]
    loaded = pickle.loads(pickle.dumps(game))
    assert (loaded.escaped, loaded.flux, loaded.converged) == ({}, {}, True)


def street(**changes):
    x = np.linspace(0, 1, 81)
    arguments = {"m0": np.exp(-100 * (x - 0.2) ** 2), "terminal_cost": 5 * (x - 0.8) ** 2, "congestion": 0.3}
    arguments |= {"bounds": (0, 1), "T": 0.5, "Nt": 25, "sigma": 0.2, "boundary": "reflecting", "method": "grid"}
    return arguments | changes


def test_the_grid_and_the_particles_find_the_same_equilibrium():
    on_grid = particles.solve_mfg(**street(Nt=100))
    game = particles.solve_mfg(**street(Nt=100, method="particles"), num_particles=50_000, bandwidth=0.015)
    assert peak_error(game.density, on_grid.density) < 0.06
    assert np.abs(game.U - on_grid.U).max() < 0.01 * np.ptp(on_grid.U)
    assert (game.escaped, on_grid.flux) == ({}, {})


def test_the_grids_density_is_that_of_its_value_function():
    arguments = street()
    game = particles.solve_mfg(**arguments, backend="cpu", num_particles=1, seed=5)
    del arguments["terminal_cost"], arguments["congestion"]
    np.testing.assert_array_equal(game.density, particles.solve_fp_system(U=game.U, **arguments))


@pytest.mark.parametrize(
    "changes",
    [
        {"congestion": 5},
        {"congestion": 5, "method": "particles"},
        {"congestion": 1, "congestion_power": 2},
        {"congestion": 1, "Nt": 1},
        {"congestion": 1, "Nt": 5, "T": 5},
        {"congestion": -0.1},
        {"sigma": 0},
        {"damping": 1},
        {"damping": 1e-30},
        {"tolerance": 1e-7},
    ],
    ids=str,
)
def test_a_hard_game_converges_by_default(changes):
    arguments = street(**changes)
    game = particles.solve_mfg(**arguments)
    assert game.residual <= arguments.get("tolerance", 1e-3)
    assert len(game.residuals) < 100


@pytest.mark.parametrize("axes", [1, 2])
def test_turning_a_periodic_game_only_turns_its_equilibrium(axes):
    angles = np.meshgrid(*[np.linspace(0, 2 * np.pi, 25)] * axes, indexing="ij")
    kernel = np.random.default_rng(axes).random((5,) * axes)
    options = {"congestion": 0.1, "interaction": kernel, "tolerance": 1e-6, "method": "grid"}

    def solve(turn):
        m0 = np.exp(sum(3 * np.cos(angle - turn) for angle in angles))
        terminal = sum(np.sin(angle - turn) for angle in angles) / 5
        game = particles.solve_mfg(m0, terminal, bounds=(0, 1), T=0.5, Nt=8, sigma=0.2, **options)
        return np.stack([game.density, game.U])[(..., *[slice(-1)] * axes)]

    on_the_seam, in_the_middle = solve(0), solve(np.pi)
    np.testing.assert_allclose(np.roll(on_the_seam, 12, tuple(range(-axes, 0))), in_the_middle, atol=1e-4)
