"""Games with exits, obstacles and a boundary for each side."""

import h5py
import numpy as np
import pytest

from speedproof import particles

from support import ROOT, python

AXIS = np.linspace(0, 1, 25)
X, Y = np.meshgrid(AXIS, AXIS, indexing="ij")
PILLAR = np.hypot(X - 0.5, Y - 0.5) < 0.15
DOORS = {"south": (X == 1) & (abs(Y - 0.25) < 0.1), "north": (X == 1) & (abs(Y - 0.75) < 0.1)}
ROOM = {
    "m0": np.exp(-20 * ((X - 0.2) ** 2 + (Y - 0.5) ** 2)),
    "terminal_cost": 1,
    "running_cost": 1,
    "congestion": 0.2,
    "obstacles": PILLAR,
    "exits": DOORS,
    "bounds": (0, 1),
    "boundary": "reflecting",
    "T": 2,
    "Nt": 20,
    "sigma": 0.2,
    "method": "grid",
}


def mass(density):
    while density.ndim > 1:
        density = np.trapezoid(density, dx=1 / (density.shape[-1] - 1))
    return density


@pytest.fixture(scope="module")
def room():
    return particles.solve_mfg(**ROOM)


def test_a_symmetric_room_has_the_same_flux_through_both_doors(room):
    assert room.converged
    assert room.escaped["south"][-1] > 0.49
    np.testing.assert_allclose(room.flux["south"], room.flux["north"], atol=1e-4)


def test_the_mass_falls_by_what_has_escaped(room):
    np.testing.assert_allclose(mass(room.density) + sum(room.escaped.values()), 1, atol=1e-10)
    np.testing.assert_allclose(sum(room.flux.values()), -np.diff(mass(room.density)) / 0.1, atol=1e-9)


def test_nobody_is_in_an_obstacle_or_on_an_exit(room):
    assert not room.density[:, PILLAR | DOORS["south"] | DOORS["north"]].any()
    assert room.density.min() >= 0


def test_a_dearer_door_is_used_less():
    shares = []
    for cost in (0.05, 0.3, 1e6):
        game = particles.solve_mfg(**ROOM, exit_cost={"north": cost})
        assert game.converged
        assert (game.U[:, DOORS["north"]] == cost).all()
        assert (game.U[:, DOORS["south"]] == 0).all()
        shares.append(game.escaped["north"][-1])
    assert 0.49 > shares[0] > shares[1] > 1e-6 > shares[2]


@pytest.mark.parametrize("Nt", [1, 3])
def test_a_room_is_emptied_with_any_time_step(Nt):
    game = particles.solve_mfg(**{**ROOM, "Nt": Nt, "T": 6})
    assert game.converged
    assert game.density.min() >= 0
    assert game.escaped["south"][-1] == pytest.approx(0.5, abs=1e-3)


def corridor_with_an_exit(nodes, sigma=0.5, coefCT=0.8):
    """The value function at 6 times, where exp(-coefCT U / sigma²) is one mode of the heat equation plus 1."""
    x, t = np.linspace(0, 1, nodes), np.linspace(0, 0.5, 6)[:, None]
    mode = np.sin(np.pi * x / 2) * np.exp(-(sigma**2) * np.pi**2 / 8 * (0.5 - t))
    return 0.3 - sigma**2 / coefCT * np.log(1 + 2 * mode)


def test_the_value_function_beside_an_exit_is_that_of_hopf_and_cole_to_second_order():
    errors = []
    for nodes in (41, 81):
        U = corridor_with_an_exit(nodes)
        arguments = {"bounds": (0, 1), "T": 0.5, "Nt": 5, "sigma": 0.5, "coefCT": 0.8, "method": "grid"}
        game = particles.solve_mfg(np.ones(nodes), U[-1], boundary={"left": "absorbing"}, exit_cost=0.3, **arguments)
        errors.append(np.abs(game.U - U).max())
    assert errors[1] < 5e-5
    assert errors[0] / errors[1] > 3.5


def test_the_value_function_in_a_niche_of_obstacles_is_that_of_hopf_and_cole_to_second_order():
    errors = []
    for cells in (64, 128):
        # Walls lie half way between a free node and a blocked one. These are at 0 and 1; y is periodic.
        x, y = (np.arange(-3, cells + 3)[:, None] + 0.5) / cells, np.linspace(0, 1, cells + 1)
        t = np.linspace(0, 0.2, 3)[:, None, None]
        mode = np.cos(np.pi * x) * np.sin(2 * np.pi * y + 1) * np.exp(-0.08 * 5 * np.pi**2 * (0.2 - t))
        U = -0.16 / 0.5 * np.log(1 + 0.5 * mode)
        blocked = np.broadcast_to((x < 0) | (x > 1), U[0].shape)
        game = particles.solve_mfg(
            np.ones(blocked.shape),
            np.where(blocked, 50, U[-1]),
            running_cost=np.where(blocked, -70, 0),
            obstacles=blocked,
            boundary=["reflecting", "periodic"],
            bounds=((x.min(), x.max()), (0, 1)),
            T=0.2,
            Nt=2,
            sigma=0.4,
            method="grid",
        )
        errors.append(np.abs(game.U - U)[:, ~blocked].max())
    assert errors[1] < 1e-4 * np.ptp(U)
    assert errors[0] / errors[1] > 3.5


def test_a_thin_wall_hides_the_exit_behind_it():
    x = np.linspace(0, 1, 21)
    arguments = {"bounds": (0, 1), "T": 2, "Nt": 4, "sigma": 0.3, "boundary": "reflecting", "method": "grid"}
    game = particles.solve_mfg(x < 0.4, 0, running_cost=1, obstacles=x == 0.5, exits=x == 1, **arguments)
    np.testing.assert_allclose(game.U[0, :10], 2)
    assert not game.escaped["exit"].any()


def test_without_noise_the_value_is_the_time_of_the_walk_to_the_exit():
    # A running cost of 1 gives the speed sqrt(2 coefCT) = 1, whose effort costs another 1.
    x = np.linspace(0, 1, 41)
    arguments = {"bounds": (0, 1), "T": 5, "Nt": 2, "sigma": 0, "boundary": "absorbing", "method": "grid"}
    game = particles.solve_mfg(np.ones(41), 3, running_cost=1, exit_cost={"right": 0.5}, **arguments)
    np.testing.assert_allclose(game.U[0], np.minimum(2 * x, 0.5 + 2 * (1 - x)), atol=0.02)


def test_a_shut_door_repels_as_hopf_and_cole_say():
    # exp(-coefCT U / sigma²) vanishes at a door of infinite cost, and is 1 at a free one. In the end it is linear.
    x = np.linspace(0, 1, 81)
    arguments = {"bounds": (0, 1), "T": 20, "Nt": 2, "sigma": 0.5, "boundary": "absorbing", "method": "grid"}
    game = particles.solve_mfg(np.ones(81), 0, exit_cost={"left": 1e6}, **arguments)
    np.testing.assert_allclose(game.U[0, 8:], -0.5 * np.log(x[8:]), atol=0.01)


@pytest.mark.parametrize("axes", [1, 2])
def test_particles_leave_through_absorbing_walls_as_the_grids_crowd_does(axes):
    axis = np.linspace(0, 1, {1: 61, 2: 31}[axes])
    coordinates = np.meshgrid(*[axis] * axes, indexing="ij")
    m0 = np.exp(-30 * sum((x - centre) ** 2 for x, centre in zip(coordinates, (0.45, 0.6), strict=False)))
    arguments = {"running_cost": 0.5, "congestion": 0.1, "exit_cost": {"left": 0.05}, "boundary": "absorbing"}
    arguments |= {"bounds": (0, 1), "T": 1, "Nt": 50, "sigma": 0.3}
    on_grid = particles.solve_mfg(m0, 0.05, **arguments, method="grid")
    game = particles.solve_mfg(m0, 0.05, **arguments, num_particles=10_000)
    assert game.converged
    assert list(game.escaped) == ["left", "right", "bottom", "top"][: 2 * axes]
    for name, escaped in on_grid.escaped.items():
        np.testing.assert_allclose(game.escaped[name], escaped, atol=0.025)
    np.testing.assert_allclose(mass(game.density) + sum(game.escaped.values()), 1, atol=0.04)


def test_a_game_converges_when_next_to_nobody_is_left():
    x = np.linspace(0, 1, 41)
    arguments = {"bounds": (0, 1), "T": 12, "Nt": 40, "sigma": 0.3, "boundary": "absorbing", "method": "grid"}
    game = particles.solve_mfg(np.exp(-50 * (x - 0.4) ** 2), 1, running_cost=1, congestion=1, **arguments)
    assert game.converged
    assert len(game.residuals) < 30
    assert mass(game.density)[-1] < 1e-12


def test_the_example_evacuates_its_room_and_draws_it(tmp_path):
    done = python(ROOT / "examples/evacuation.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    main, side = (float(line.split(": ")[1].rstrip("%")) for line in done.stdout.splitlines()[1:3])
    assert main > side > 10
    assert main + side == pytest.approx(100, abs=0.2)
    assert (tmp_path / "evacuation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [{}, {"chunk_size": 512}, {"backend": "reference"}])
def test_the_particles_that_escaped_are_those_whose_paths_have_ended(options, tmp_path):
    arguments = {"bounds": (0, 1), "T": 1, "Nt": 40, "sigma": 0.2, "boundary": "absorbing", "num_particles": 1300}
    game = particles.solve_mfg(np.ones(21), 0.1, **arguments, **options, trajectories=tmp_path / "paths.h5")
    with h5py.File(tmp_path / "paths.h5") as file:
        x = file["positions"][:].reshape(41, -1)
    ends_left = x[np.isfinite(x).sum(axis=0) - 1, range(1300)] < 0.5
    np.testing.assert_allclose(game.escaped["left"], (np.isnan(x) & ends_left).mean(axis=1))
    np.testing.assert_allclose(game.escaped["right"], (np.isnan(x) & ~ends_left).mean(axis=1))
    assert game.escaped["left"][-1] > 0.2
