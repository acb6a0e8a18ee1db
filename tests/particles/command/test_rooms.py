"""Problem files with formulas, obstacles and exits."""

import numpy as np
import pytest

from speedproof import particles
from speedproof.particles.command import solve_file
from speedproof.particles.games import hjb

from particles.problem_files import assert_refused, csv_text, read_result, solve_text

X, Y = np.meshgrid(np.linspace(0, 2, 21), np.linspace(0, 1, 11), indexing="ij")
PILLAR = np.hypot(X - 1, Y - 0.5) < 0.25
DOORS = {"north": (X == 2) & (Y > 0.65), "a/b $^$": (X == 2) & (Y < 0.35)}
ROOM = "method: grid\nbounds: [[0, 2], [0, 1]]\nT: 1\nNt: 8\nsigma: 0.4\nboundary: {left: absorbing}\n"
ROOM_ARGUMENTS = {"method": "grid", "bounds": [[0, 2], [0, 1]], "T": 1, "Nt": 8, "sigma": 0.4}
ROOM_ARGUMENTS |= {"boundary": {"left": "absorbing"}, "obstacles": PILLAR, "exits": DOORS}
GAME = f"""{ROOM}
nodes: [21, 11]
parameters: {{r: 0.25}}
m0: {{formula: "1 + y"}}
obstacles: {{formula: "(x - 1)**2 + (y - 0.5)**2 < r**2"}}
exits:
  north: {{formula: "(x == 2) * ((y >= 0.7) + (y > 0.85))"}}
  a/b $^$: {{formula: "(x == 2) * (y <= 0.3)"}}
exit_cost: {{north: 0.1}}
terminal_cost: '1'
running_cost: {{formula: "1 + t*x"}}
congestion: 0.1
congestion_power: 2
interaction: {{formula: "exp(-(x - 0.1)**2 - 2*y**2)"}}
coupling: 0.1*m*(1 + x - y + t)
"""


def test_a_typed_game_is_the_librarys(tmp_path):
    result, summary = solve_text(tmp_path, GAME)
    across, up = np.ix_(np.linspace(-2, 2, 41), np.linspace(-1, 1, 21))
    game = particles.solve_mfg(
        1 + Y,
        1,
        **ROOM_ARGUMENTS,
        exit_cost={"north": 0.1},
        running_cost=lambda t, x, y: 1 + t * x,
        congestion=0.1,
        congestion_power=2,
        interaction=np.exp(-((across - 0.1) ** 2) - 2 * up**2),
        coupling=lambda t, m: 0.1 * m * (1 + X - Y + t),
    )
    np.testing.assert_allclose(result["U"], game.U, atol=1e-8)
    np.testing.assert_allclose(result["flux"].T, list(game.flux.values()), atol=1e-8)
    np.testing.assert_allclose(result["mass"] + result["escaped"].sum(axis=1), 1)
    assert result["exit_names"] == [*DOORS, "left"]
    np.testing.assert_array_equal(result["obstacles"], PILLAR)
    np.testing.assert_array_equal(result["exits"] == 1, DOORS["a/b $^$"])
    assert f"{game.escaped['north'][-1]:.2%} through north" in summary


def test_a_game_on_the_grid_resumes(tmp_path, monkeypatch):
    whole, _ = solve_text(tmp_path, GAME)
    calls = []
    solve = hjb.solve

    def stop_in_the_third_call(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(hjb, "solve", stop_in_the_third_call)
    with pytest.raises(KeyboardInterrupt):
        solve_file(tmp_path / "p.yaml", tmp_path / "again.h5", {})
    solve_file(tmp_path / "p.yaml", tmp_path / "again.h5", {})
    assert len(calls) == len(whole["residuals"]) + 1
    np.testing.assert_equal(read_result(tmp_path / "again.h5"), whole)


def test_masks_come_from_files_and_U_may_vary_in_time(tmp_path):
    np.savez(tmp_path / "room.npz", m0=1 + Y, obstacles=PILLAR, north=DOORS["north"])
    (tmp_path / "door.csv").write_text(csv_text(1 * DOORS["a/b $^$"]))
    files = "m0: room.npz\nobstacles: room.npz\nexits: {north: room.npz, 2: door.csv}\n"
    result, _ = solve_text(tmp_path, f"{ROOM}{files}U: {{formula: -t*x}}")
    U = -np.linspace(0, 1, 9)[:, None, None] * X
    density, escaped = particles.solve_fp_system(1 + Y, U, **ROOM_ARGUMENTS, return_escaped=True)
    np.testing.assert_allclose(result["density"], density)
    np.testing.assert_allclose(result["escaped"].T, list(escaped.values()))
    assert result["exit_names"] == ["north", "2", "left"]


def test_a_quarter_leaves_through_the_far_end(tmp_path):
    keys = "method: grid\nnodes: 5\nbounds: [0, 1]\nT: 100\nNt: 1\nsigma: 1\nboundary: absorbing\nU: 0\n"
    result, _ = solve_text(tmp_path, keys + "m0: {formula: x == 0.25}")
    assert result["exit_names"] == ["left", "right"]
    np.testing.assert_allclose(result["escaped"][-1], [0.75, 0.25], atol=1e-3)


def test_an_interaction_wraps_on_a_periodic_axis(tmp_path):
    keys = "method: grid\nnodes: 9\nbounds: [0, 8]\nT: 1\nNt: 2\nsigma: 1\nm0: 1\nterminal_cost: 0\n"
    result, _ = solve_text(tmp_path, keys + "interaction: {formula: abs(x)}")
    np.testing.assert_allclose(result["U"][0], 2)  # The mean distance on a ring is a quarter of its length.


USUAL = "method: grid, nodes: 5, bounds: [0, 1], T: 1, Nt: 2, sigma: 1, m0: 1, terminal_cost: 0, boundary: reflecting"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("obstacles: {formula: y > 1}", r"p.yaml, line 2: obstacles, column 1 of \"→y > 1\": unknown name 'y'"),
        ("exits: {door: {formula: x^2}}", r"line 2: exits\['door'\], column 1 .* write a power with"),
        ("exits: {formula: x > 2}", "line 2: .* is false everywhere"),
        ("exits: {door: null}", r"line 2: exits\['door'\] is None; name a file"),
        ("obstacles: {formula: x - 0.5}", "line 2: .*give booleans"),
        ("obstacles: x > 0.5", "line 2: .*write a formula as"),
        ("m0: {formula: max(x, 0)}", "line 2: .*with quotes"),
        ("m0: {formula: 1/x}", r"line 2: m0\[0\] is inf"),
        ("m0: {formula: mean(x)}", "line 2: m0 has a mean"),
        ("m0: [1, 2, 3]", r"nodes is 5, but m0 has shape \(3,\)"),
        ("nodes: null", "nodes is needed"),
        ("nodes: [4e6, 4e6]", "line 2: nodes has shape .* the limits"),
        ("nodes: [5, 5, 5]", "line 2: nodes is"),
        ("coupling: sqrt(-m)", "line 2: coupling at frame 0"),
        ("coupling: [1]", "line 2: coupling is"),
        ("parameters: {x: 1}", "line 2: parameters has the name 'x'"),
        ("method: gird", "line 2: unknown method 'gird'"),
        ("method: particles\nexits: {formula: x == 1}", "line 3: exits is not for the particles"),
        ("trajectories: paths.h5", "line 2: .* has no trajectories"),
        ("interaction: kernel.csv", "kernel.csv: .* which are 0.25 apart"),
        ("x0: 1", "line 2: x0 is for an SDE, which needs drift"),
        ("weights: a.csv", "line 2: weights is for a density estimate"),
    ],
)
def test_a_bad_key_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "kernel.csv").write_text("x,K\n-1,0.5\n0,1\n1,0.5\n")
    assert_refused(tmp_path, USUAL, line, message)


@pytest.mark.parametrize("flags", [{"seed": 1}, {"variant": "mixed"}, {"torch_device": "cpu"}])
def test_the_particles_flags_are_refused_on_the_grid(tmp_path, flags):
    assert_refused(tmp_path, USUAL, "", "^--[a-z-]+ has no meaning for the grid method", **flags)
