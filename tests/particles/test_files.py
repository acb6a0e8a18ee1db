"""Problem files, the arrays that they name, and the workflow's cases."""

import json
import shutil

import h5py
import numpy as np
import pytest

from speedproof import InputError, particles
from speedproof.particles.job import solve_file

from support import NO_GPU, QUICK, ROOT, python, rows_of

X, T = np.linspace(0, 2, 5), np.linspace(0, 1, 3)
M0, U = np.array([0, 0.25, 1.5, 0.5, 0]), np.outer([1, -2, 0.5], (X - 0.75) ** 2)
REST = "bounds: [0, 2]\nT: 1\nsigma: 0.3\n"
EXPECTED = {"bounds": (0, 2), "T": 1, "sigma": 0.3}


def text(rows, separator=",", head=""):
    return head + "".join(separator.join(f"{value:.17g}" for value in np.atleast_1d(row)) + "\n" for row in rows)


def solved(folder, problem=f"m0: m0.csv\nU: U.csv\n{REST}", target=None, **files):
    for name, contents in {"m0": text(M0), "U": text(U), **files}.items():
        (folder / f"{name}.csv").write_text(contents)
    (folder / "p.yaml").write_text(problem)
    with h5py.File(solve_file(folder / "p.yaml", target, {}).written[0]) as file:
        return file["density"][:]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"m0": text([M0], " ")},
        {"m0": text(M0, head="\ufeffStart, run 3\n\nDensity\n").replace("\n", "\r\n")},
        {"m0": text(M0).replace(".", ","), "U": text(U, ";").replace(".", ",").replace("-", "−")},
        {"m0": text(np.c_[X, M0], " ", "# x m0\n")},
        {"m0": text(np.c_[M0, X, X][::-1], "\t", "M0 (1/m)\tX (m)\tother\n")},
        {"m0": text(np.c_[range(5), M0], head=",0\n"), "U": text(np.c_[range(3), U], head=",0,1,2,3,4\n")},
        {
            "m0": "site,x,m0,note\n,m,1/m,\n"
            + "".join(f"a,{x},{m},{'ok.' * (m > 1)}\n" for x, m in zip(X, M0.tolist(), strict=True))
        },
        {"m0": text(np.c_[range(1, 6), X, M0], " ", '"x" "m0"\n')},
        {"m0": text(np.c_[X, M0][::-1], head="position,density\n")},
        {"m0": text(np.c_[X, M0][::-1], head=",m0\n")},
        {"m0": text(np.c_[X, M0], head="Var1,Var2\n")},
        {"m0": text(np.c_[range(1, 6), M0], head='"","x"\n')},
        {"U": text(U, head="0,1,2,3,4\n")},
        {"U": text(U, head="V1,V2,V3,V4,V5\n")},
        {"U": text(np.c_[T, U], head="t," + text([X]))},
        {"U": text(np.c_[X, U.T], head="x,t=0,t=0.5,t=1\n")},
        {"U": text([(x, t, U[i, j]) for j, x in enumerate(X) for i, t in enumerate(T)], head="x,time,value\n")},
        {"U": "".join(f",,{line}\n" for line in text(U).splitlines())},
    ],
)
def test_tables_as_people_save_them(tmp_path, files):
    np.testing.assert_array_equal(solved(tmp_path, **files), particles.solve_fp_system(M0, U, **EXPECTED))


def test_planes_and_containers(tmp_path):
    m0 = np.outer(M0, [1, 2, 3, 1])
    field = U[:, :, None] * [1, 0.5, 2, 1]
    expected = particles.solve_fp_system(m0, field, **EXPECTED)
    long = [(x, y, m0[i, j]) for j, y in enumerate(np.linspace(0, 2, 4)) for i, x in enumerate(X)]
    for start, rows in ((m0, field.reshape(3, -1)), (long, field.reshape(-1, 4))):
        np.testing.assert_array_equal(solved(tmp_path, m0=text(start), U=text(rows)), expected)
    np.savez(tmp_path / "both.npz", x=X, U=field, m0=m0)
    np.save(tmp_path / "U.npy", np.asfortranarray(field))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["run/start"], file["run/potential"] = m0, field
    for keys in (
        "m0: both.npz\nU: both.npz",
        "M0: {file: in.h5, array: start}\nu: U.npy",
        f"m0: {m0.tolist()}\nU: U.npy",
    ):
        problem = f"{keys}\nbounds: ((0, 2), (0, 2))\nT: 1e0\nSigma: .3\nnum-particles: 5e3\n"
        np.testing.assert_array_equal(solved(tmp_path, problem), expected)
    x, y = np.meshgrid(X, np.linspace(0, 2, 4))
    np.savez(tmp_path / "mesh.npz", x=x, y=y, t=T, m0=m0.T, U=field.swapaxes(1, 2))
    with h5py.File(tmp_path / "saved.mat", "w") as file:
        for name, values in {"m0": m0, "U": field, "x": X[None]}.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    for name in ("mesh.npz", "saved.mat"):
        np.testing.assert_array_equal(solved(tmp_path, f"m0: {name}\nU: {name}\n{REST}"), expected)
    np.savez(tmp_path / "late.npz", t=10 * T, U=field)
    with pytest.raises(InputError, match="but T makes"):
        solved(tmp_path, f"m0: both.npz\nU: late.npz\n{REST}")
    with pytest.raises(InputError, match="holds 'run/potential', 'run/start'; say which is m0"):
        solved(tmp_path, f"m0: in.h5\nU: U.npy\n{REST}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"m0": "0.1x\n" + text(M0)}, r"m0.csv, line 1, column 1: '0.1x' is not a finite number"),
        ({"m0": "1\n#N/A\n" + text(M0[1:])}, "m0.csv, line 2, column 1: '#N/A'"),
        ({"m0": text(-M0)}, r"m0\[1\] is -0.25.*m0.csv"),
        ({"m0": "1;2,5;3.5;1;1"}, "different marks"),
        ({"m0": "1;2,500;3;1;1"}, "decimals or thousands"),
        ({"m0": text(np.c_[X**2 / 2, M0], head="x,m\n")}, "steps from .* give evenly spaced"),
        ({"m0": text(np.c_[M0, M0], head="left,right\n")}, "say which is m0"),
        ({"m0": text(np.c_[[0, 1, 1, 1.5, 2], M0], head="x,m\n")}, "line 4: has the same x as line 3"),
        ({"U": text(np.c_[X, M0], head="x,m0,U\n")}, "line 2, column 3: is empty"),
        ({"U": text([X, *U])}, "first row may be headings"),
        ({"m0": "0\n0.0\n0.25\n1.5\n0.5\n0.0\n"}, "this 0 may be a heading"),
        ({"m0": text(np.c_[5 * X, M0], head="position,m0\n")}, "but bounds makes"),
        ({"U": text(np.c_[X, U.T], head="x,t=1,t=0.5,t=0\n")}, "but T makes"),
        ({"problem": f"m0: m0.csv\nU: m0.csv\nNt: 2\n{REST}"}, "one array for both m0 and U"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ntrajectories: V.npy\n{REST}"}, "end its name in .h5"),
        ({"m0": ""}, "holds no row"),
        ({"U": text(U) + "1,2\n"}, "U.csv, line 4: has 2 values, but line 1 has 5"),
        ({"U": text(U) + "1,,2,3,4\n"}, "line 4, column 2: is empty"),
        ({"U": text(U.T)}, "Time must be its first axis.*U.csv"),
        ({"U": text(np.c_[2 * T, U], head="t," + text([X]))}, "but T makes"),
        ({"U": text(np.c_[T, U], head="t," + text([X + 1]))}, "but bounds makes"),
        ({"problem": f"m0: m0.csv\nU: U.csv\nsigam: 1\n{REST}"}, "p.yaml: unknown key 'sigam'; did you mean 'sigma'"),
        ({"problem": "m0: m0.csv\nU: U.csv\nT: 1\n"}, "bounds and sigma are missing"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ncongestion: 1\n{REST}"}, "congestion is for a game"),
        ({"problem": f"m0: m0.csv\nU: U.csv\ntrajectories: U.csv\n{REST}"}, "is an input"),
        ({"problem": f"m0: m0.csv\nU: U.csv\nformat_version: 2\n{REST}"}, "upgrade speedproof"),
        ({"problem": "- m0.csv"}, "is not a problem"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        solved(tmp_path, **changes)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["U.csv", "m0.csv", "p.yaml"]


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


def test_a_users_arrays_and_a_game_run_in_the_workflow(tmp_path):
    np.savez(tmp_path / "mine.npz", m0=M0, potential=U)
    cases = {"mine": {"input": "mine.npz", "arrays": {"U": "potential"}, **EXPECTED}, "crowd": {"nodes": 16, "Nt": 8}}
    section = {"cases": cases, "only": list(cases)}
    (tmp_path / "my.yaml").write_text(json.dumps({**QUICK, "gpu": "off", "workloads": {"particles": section}}))
    done = python("-m", "speedproof", "run", "particles", "--config", "my.yaml", cwd=tmp_path, **NO_GPU)
    assert done.returncode == 0, done.stdout + done.stderr
    summary, rows = rows_of(tmp_path / "results")
    assert rows["particles", "mine", "cpu"]["valid"]
    assert rows["particles", "crowd", "cpu"]["checks"]["Residual"] < 1e-3
    assert [figure["kind"] for figure in summary["figures"]["particles"]] == ["maps", "maps", "lines"]
