"""An SDE's keys as YAML gives them, and its starting points and parameters in files."""

import inspect
import math

import h5py
import numpy as np
import pytest
import yaml

from speedproof import InputError, particles
from speedproof.particles.io.sde_settings import SDE_KEYS, SdeSettings

PLANE = {"x0": [0, 0], "drift": [0, 0], "sigma": 1, "T": 1, "Nt": 2}
POINTS = [[1, 2], [3, 4], [5, 6]]


def sde_of(text, folder=None):
    return SdeSettings.from_keys({**PLANE, **yaml.safe_load(text)}).with_arrays(folder).require_sde()


def test_the_keys_are_the_arguments_of_simulate():
    assert set(inspect.signature(particles.simulate).parameters) - set(SDE_KEYS) == {"trajectories", "backend"}


def test_numbers_that_yaml_leaves_as_text():
    sde = sde_of(
        "{x0: [1e-1, -.5], num_particles: 1e3, Nt: 1e2, T: 1e1, sigma: [[1e0], [2e0]], parameters: {k: 1e-3},"
        "marginals: {x: {low: -1e0, high: 1e0, nodes: 3}, y: [0, 1e1]}, seed: null}"
    )
    assert (sde.count, sde.steps, sde.dt, sde.parameters, sde.seed) == (1000, 100, 0.1, {"k": 0.001}, 0)
    assert (sde.x0[-1].tolist(), sde.sigma.tolist()) == ([0.1, -0.5], [[1], [2]])
    assert [marginal.nodes.tolist() for marginal in sde.marginals.values()] == [[-1, 0, 1], [0, 10]]


@pytest.mark.parametrize(
    "bounds",
    ["[[-1, 2], [0, null]]", "[(-1, 2), (0, None)]", "\n  x: (-1, 2e0)\n  y: [0, inf]", "[[-1, 2], [0, .inf]]"],
)
def test_bounds_as_yaml_or_python_spells_them(bounds):
    sde = sde_of(f"x0: (1, 1)\nboundary: reflecting\nbounds: {bounds}")
    assert [(walls.low, walls.high) for walls in sde.walls] == [(-1, 2), (0, math.inf)]


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        ("1,2\n3,4\n5,6", ""),
        ("y,mass,x\n2,0,1\n4,0,3\n6,0,5", ""),
        ("x1;x2\n1,0;2\n3;4\n5;6", ""),
        (",v,q\n0,2,1\n1,4,3\n2,6,5", "axes: [q, v]"),
        ("index,east,k,north\n0,1,7,2\n1,3,8,4\n2,5,9,6", "parameters: {k: start.csv}"),
    ],
)
def test_starting_points_in_a_table(table, keys, tmp_path):
    (tmp_path / "start.csv").write_text(table)
    sde = sde_of(f"x0: start.csv\n{keys}", tmp_path)
    assert sde.x0.tolist() == POINTS
    assert [values.tolist() for values in sde.particle_parameters] == [[7, 8, 9]] * keys.count("parameters")


def test_arrays_by_their_key_by_a_name_or_as_the_only_one(tmp_path):
    np.savez(tmp_path / "all.npz", start=POINTS, a=[1, 2, 3])
    np.save(tmp_path / "only.npy", [4, 5, 6])
    (tmp_path / "row.txt").write_text("7 8 9")
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file.update({"group/mass": [3, 2, 1], "other": [0]})
    parameters = "{a: all.npz, b: only.npy, c: row.txt, d: {file: run.h5, array: group/mass}, f: 2}"
    sde = sde_of(f"x0: {{file: all.npz, array: start}}\nparameters: {parameters}", tmp_path)
    assert sde.x0.tolist() == POINTS
    assert [values.tolist() for values in sde.particle_parameters] == [[1, 2, 3], [4, 5, 6], [7, 8, 9], [3, 2, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{drift: null, T: null}", "drift and T are missing"),
        ("paramters: {}", "did you mean 'parameters'"),
        ("drift: [max(x, 0), y]", "put it in quotes"),
        ("parameters: [1]", "must look like"),
        ("parameters: {k: 8/3}", r"parameters\['k'\]"),
        ("marginals: {x: {low: 0, high: 1}}", "list its nodes, or give"),
        ("marginals: {x: {low: 0, high: 1, nodes: 1e12}}", "nodes"),
        ("x0: two.npz", "holds 'a', 'b'; name the array that is x0"),
        ("x0: {file: two.npz, array: c}", "unknown array 'c'"),
        ("x0: missing.csv", "missing.csv"),
        ("x0: bad.csv", "line 3, column 2"),
        ("parameters: {k: bare.csv}", "has no headings, so none is 'k'"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    np.savez(tmp_path / "two.npz", a=POINTS, b=POINTS)
    (tmp_path / "bad.csv").write_text("x,y\n1,2\n3,nan")
    (tmp_path / "bare.csv").write_text("1,2\n3,4")
    with pytest.raises(InputError, match=message):
        sde_of(text, tmp_path)
