"""Fields from tables and from files of arrays, in the layouts that people save."""

import h5py
import numpy as np
import pytest

from speedproof import InputError, particles
from speedproof.particles.calculation import load_calculation
from speedproof.particles.io.problem_file import read_problem_file

from particles.problem_files import ARGUMENTS, M0, OTHER_KEYS, T, U, X, csv_text, load_problem

Y = np.linspace(0, 2, 4)
PLANE_M0 = np.outer(M0, [1, 2, 3, 1])
PLANE_U = U[:, :, None] * [1, 0.5, 2, 1]


def assert_holds(problem, m0, potential):
    """Assert that the solver gets exactly these fields, and the values of OTHER_KEYS."""
    np.testing.assert_array_equal(problem.m0, m0 / m0.max())
    np.testing.assert_array_equal(problem.U, potential)
    np.testing.assert_array_equal(problem.grid.axes[0], X)
    assert (problem.grid.high[-1], problem.dt, problem.sigma, problem.count) == (2, 0.5, 0.3, 5000)


@pytest.fixture
def containers(tmp_path):
    """A folder with the plane's fields in several kinds of file."""
    np.savez(tmp_path / "both.npz", x=X, U=PLANE_U, m0=PLANE_M0)
    np.save(tmp_path / "U.npy", np.asfortranarray(PLANE_U))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["run/start"] = PLANE_M0
        file["run/potential"] = PLANE_U
    x, y = np.meshgrid(X, Y)
    np.savez(tmp_path / "mesh.npz", x=x, y=y, t=T, m0=PLANE_M0.T, U=PLANE_U.swapaxes(1, 2))
    with h5py.File(tmp_path / "saved.mat", "w") as file:
        for name, values in {"m0": PLANE_M0, "U": PLANE_U, "x": X[None]}.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    np.savez(tmp_path / "late.npz", t=10 * T, U=PLANE_U)
    return tmp_path


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"m0": csv_text([M0], " ")},
        {"m0": csv_text(M0, head="\ufeffStart, run 3\n\nDensity\n").replace("\n", "\r\n")},
        {"m0": csv_text(M0).replace(".", ","), "U": csv_text(U, ";").replace(".", ",").replace("-", "−")},
        {"m0": csv_text(np.c_[X, M0], " ", "# x m0\n")},
        {"m0": csv_text(np.c_[M0, X, X][::-1], "\t", "M0 (1/m)\tX (m)\tother\n")},
        {"m0": csv_text(np.c_[range(5), M0], head=",0\n"), "U": csv_text(np.c_[range(3), U], head=",0,1,2,3,4\n")},
        {
            "m0": "site,x,m0,note\n,m,1/m,\n"
            + "".join(f"a,{x},{m},{'ok.' * (m > 1)}\n" for x, m in zip(X, M0.tolist(), strict=True))
        },
        {"m0": csv_text(np.c_[range(1, 6), X, M0], " ", '"x" "m0"\n')},
        {"m0": csv_text(np.c_[X, M0][::-1], head="position,density\n")},
        {"m0": csv_text(np.c_[X, M0][::-1], head=",m0\n")},
        {"m0": csv_text(np.c_[X, M0], head="Var1,Var2\n")},
        {"m0": csv_text(np.c_[range(1, 6), M0], head='"","x"\n')},
        {"U": csv_text(U, head="0,1,2,3,4\n")},
        {"U": csv_text(U, head="V1,V2,V3,V4,V5\n")},
        {"U": csv_text(np.c_[T, U], head="t," + csv_text([X]))},
        {"U": csv_text(np.c_[X, U.T], head="x,t=0,t=0.5,t=1\n")},
        {"U": csv_text([(x, t, U[i, j]) for j, x in enumerate(X) for i, t in enumerate(T)], head="x,time,value\n")},
        {"U": "".join(f",,{line}\n" for line in csv_text(U).splitlines())},
    ],
)
def test_tables_as_people_save_them(tmp_path, files):
    assert_holds(load_problem(tmp_path, **files), M0, U)


def test_a_plane_as_a_matrix_with_a_row_for_each_frame(tmp_path):
    problem = load_problem(tmp_path, m0=csv_text(PLANE_M0), U=csv_text(PLANE_U.reshape(3, -1)))
    assert_holds(problem, PLANE_M0, PLANE_U)


def test_a_plane_as_a_row_for_each_node_with_frames_one_under_another(tmp_path):
    rows = [(x, y, PLANE_M0[i, j]) for j, y in enumerate(Y) for i, x in enumerate(X)]
    assert_holds(load_problem(tmp_path, m0=csv_text(rows), U=csv_text(PLANE_U.reshape(-1, 4))), PLANE_M0, PLANE_U)


@pytest.mark.parametrize(
    "keys",
    [
        "m0: both.npz\nU: both.npz",
        "M0: {file: in.h5, array: start}\nu: U.npy",
        f"m0: {PLANE_M0.tolist()}\nU: U.npy",
        "m0: mesh.npz\nU: mesh.npz",
        "m0: saved.mat\nU: saved.mat",
    ],
)
def test_a_plane_from_files_of_arrays(containers, keys):
    problem = f"{keys}\nbounds: ((0, 2), (0, 2))\nT: 1e0\nSigma: .3\nnum-particles: 5e3\n"
    assert_holds(load_problem(containers, problem), PLANE_M0, PLANE_U)
    # The layout in memory differs from file to file, and must not matter to the solver.
    calculation = load_calculation(read_problem_file(containers / "p.yaml"), containers)
    expected = particles.solve_fp_system(PLANE_M0, PLANE_U, **ARGUMENTS)
    np.testing.assert_array_equal(calculation.solver.solve(calculation.problem), expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("m0: both.npz\nU: late.npz", "but T makes"),
        ("m0: in.h5\nU: U.npy", "holds 'run/potential', 'run/start'; say which is m0"),
    ],
)
def test_a_file_of_arrays_that_does_not_fit_is_refused(containers, keys, message):
    with pytest.raises(InputError, match=message):
        load_problem(containers, f"{keys}\n{OTHER_KEYS}")
