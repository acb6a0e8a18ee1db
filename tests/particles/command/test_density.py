"""`speedproof particles solve`, from a problem file to its outputs."""

import json
import shutil

import h5py
import numpy as np
import pytest

from speedproof import InputError, particles
from speedproof.particles.command import solve_file

from particles.problem_files import ARGUMENTS, M0, OTHER_KEYS, T, U, X, csv_text, write_problem
from support import ROOT, python


def test_the_result_is_the_librarys_and_flags_replace_keys(tmp_path):
    source = write_problem(tmp_path, f"m0: m0.csv\nU: U.csv\nseed: 1\nboundary: reflecting\n{OTHER_KEYS}")
    outcome = solve_file(source, None, {"seed": 2, "variant": None})
    with h5py.File(outcome.written[0]) as file:
        expected = particles.solve_fp_system(M0, U, **ARGUMENTS, boundary="reflecting", seed=2)
        np.testing.assert_array_equal(file["density"][:], expected)
        settings = json.loads(file.attrs["settings"])
    assert (settings["seed"], settings["Nt"], settings["coefCT"]) == (2, 2, 0.5)
    assert "damping" not in settings


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"m0": "0.1x\n" + csv_text(M0)}, r"m0.csv, line 1, column 1: '0.1x' is not a finite number"),
        ({"m0": "1\n#N/A\n" + csv_text(M0[1:])}, "m0.csv, line 2, column 1: '#N/A'"),
        ({"m0": csv_text(-M0)}, r"m0\[1\] is -0.25.*m0.csv"),
        ({"m0": "1;2,5;3.5;1;1"}, "different decimal marks"),
        ({"m0": "1;2,500;3;1;1"}, "decimals or thousands"),
        ({"m0": csv_text(np.c_[X**2 / 2, M0], head="x,m\n")}, "steps from .* give evenly spaced"),
        ({"m0": csv_text(np.c_[M0, M0], head="left,right\n")}, "say which is m0"),
        ({"m0": csv_text(np.c_[[0, 1, 1, 1.5, 2], M0], head="x,m\n")}, "line 4: has the same x as line 3"),
        ({"U": csv_text(np.c_[X, M0], head="x,m0,U\n")}, "line 2, column 3: is empty"),
        ({"U": csv_text([X, *U])}, "first row may be headings"),
        ({"m0": "0\n0.0\n0.25\n1.5\n0.5\n0.0\n"}, "this 0 may be a heading"),
        ({"m0": csv_text(np.c_[5 * X, M0], head="position,m0\n")}, "but bounds makes"),
        ({"U": csv_text(np.c_[X, U.T], head="x,t=1,t=0.5,t=0\n")}, "but T makes"),
        ({"problem": f"m0: m0.csv\nU: m0.csv\nNt: 2\n{OTHER_KEYS}"}, "one array for both m0 and U"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ntrajectories: V.npy\n{OTHER_KEYS}"}, "end its name in .h5"),
        ({"m0": ""}, "holds no row"),
        ({"U": csv_text(U) + "1,2\n"}, "U.csv, line 4: has 2 values, but line 1 has 5"),
        ({"U": csv_text(U) + "1,,2,3,4\n"}, "line 4, column 2: is empty"),
        ({"U": csv_text(U.T)}, "Time must be its first axis.*U.csv"),
        ({"U": csv_text(np.c_[2 * T, U], head="t," + csv_text([X]))}, "but T makes"),
        ({"U": csv_text(np.c_[T, U], head="t," + csv_text([X + 1]))}, "but bounds makes"),
        (
            {"problem": f"m0: m0.csv\nU: U.csv\nsigam: 1\n{OTHER_KEYS}"},
            "p.yaml: unknown key 'sigam'; did you mean 'sigma'",
        ),
        ({"problem": "m0: m0.csv\nU: U.csv\nT: 1\n"}, "bounds and sigma are missing"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ncongestion: 1\n{OTHER_KEYS}"}, "congestion is for a game"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ntrajectories: U.csv\n{OTHER_KEYS}"}, "is an input"),
        ({"problem": f"m0: m0.csv\nU: U.csv\nformat_version: 2\n{OTHER_KEYS}"}, "upgrade speedproof"),
        ({"problem": "- m0.csv"}, "is not a problem"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        solve_file(write_problem(tmp_path, **changes), None, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["U.csv", "m0.csv", "p.yaml"]


@pytest.mark.parametrize(
    ("keys", "flags", "variable", "message"),
    [
        ("", {"backend": "gpu"}, "", "^unknown backend 'gpu'; did you mean 'cuda'"),
        ("", {"variant": "mixd"}, "", "^unknown variant 'mixd'"),
        ("", {"seed": -1}, "", "^seed is -1"),
        ("", {}, "gpu", "^unknown SPEEDPROOF_BACKEND 'gpu'"),
        ("backend: gpu", {"seed": 1}, "", "p.yaml: unknown backend 'gpu'"),
        ("variant: mixed", {"torch_device": "cpu"}, "", "p.yaml, line 3: torch_device is for the variant 'torch'"),
    ],
)
def test_the_file_is_blamed_only_for_its_own_keys(tmp_path, monkeypatch, keys, flags, variable, message):
    monkeypatch.setenv("SPEEDPROOF_BACKEND", variable)
    with pytest.raises(InputError, match=message):
        solve_file(write_problem(tmp_path, f"m0: m0.csv\nU: U.csv\n{keys}\n{OTHER_KEYS}"), None, flags)


@pytest.mark.parametrize("name", ["well", "crowd"])
def test_the_command_solves_each_example(tmp_path, name):
    shutil.copytree(ROOT / "data" / "particles", tmp_path / "in")
    done = python("-m", "speedproof", "particles", "solve", f"in/{name}.yaml", "--backend", "cpu", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert ("\nconverged: residual" in done.stdout) == (name == "crowd")
    assert (tmp_path / "in" / f"{name}-density.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File(tmp_path / "in" / f"{name}-density.h5") as file:
        assert (file.attrs["format_version"], json.loads(file.attrs["settings"])["backend"]) == (1, "cpu")
        assert file["density"].shape[:2] == (len(file["t"]), len(file["x"]))
        np.testing.assert_allclose(file["mass"][:], 1, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "result", "line"),
    [
        ("room", "room-density", "through south"),
        ("lorenz", "lorenz-simulation", "20,000 particles in 3-D"),
        ("peaks", "peaks-density", "300 weighted samples of (length)"),
    ],
)
def test_the_examples_of_the_other_kinds_are_solved(tmp_path, name, result, line):
    shutil.copytree(ROOT / "data" / "particles", tmp_path / "in")
    outcome = solve_file(tmp_path / "in" / f"{name}.yaml", None, {"backend": "cpu"})
    assert [path.name for path in outcome.written if path.exists()] == [f"{result}.h5", f"{result}.png"]
    assert line in "\n".join(outcome.summary)
