"""A tiny problem, and ways to save it as files."""

import h5py
import numpy as np
import pytest

from speedproof import InputError
from speedproof.particles.calculation import load_calculation
from speedproof.particles.command import solve_file
from speedproof.particles.io.problem_file import read_problem_file

X = np.linspace(0, 2, 5)
T = np.linspace(0, 1, 3)
M0 = np.array([0, 0.25, 1.5, 0.5, 0])
U = np.outer([1, -2, 0.5], (X - 0.75) ** 2)
ARGUMENTS = {"bounds": (0, 2), "T": 1, "sigma": 0.3}
OTHER_KEYS = "bounds: [0, 2]\nT: 1\nsigma: 0.3\n"


def csv_text(rows, separator=",", head=""):
    lines = [separator.join(f"{value:.17g}" for value in np.atleast_1d(row)) + "\n" for row in rows]
    return head + "".join(lines)


def write_problem(folder, problem=f"m0: m0.csv\nU: U.csv\n{OTHER_KEYS}", **tables):
    """Write p.yaml, m0.csv and U.csv, and return the path of the first."""
    for name, contents in {"m0": csv_text(M0), "U": csv_text(U), **tables}.items():
        (folder / f"{name}.csv").write_text(contents)
    (folder / "p.yaml").write_text(problem)
    return folder / "p.yaml"


def load_problem(folder, *arguments, **tables):
    """Write a problem as `write_problem` does, and return it as the solver gets it."""
    return load_calculation(read_problem_file(write_problem(folder, *arguments, **tables)), folder).problem


def read_result(path):
    """Return each dataset of a result by its name, and text as a list."""
    datasets = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset) and h5py.check_string_dtype(item.dtype):
            datasets[name] = item.asstr()[:].tolist()
        elif isinstance(item, h5py.Dataset):
            datasets[name] = item[:]

    with h5py.File(path) as file:
        file.visititems(keep)
    return datasets


def solve_text(folder, text, **flags):
    """Solve the problem that `text` states, and return the result's datasets and the summary."""
    (folder / "p.yaml").write_text(text)
    outcome = solve_file(folder / "p.yaml", folder / "out.h5", flags)
    assert (folder / "out.png").read_bytes().startswith(b"\x89PNG")
    return read_result(folder / "out.h5"), "\n".join(outcome.summary)


def assert_refused(folder, usual_keys, line, message, **flags):
    """Check that `line`, as line 2 of a problem with the `usual_keys`, is refused, and that nothing is written."""
    before = {"p.yaml", *(path.name for path in folder.iterdir())}
    with pytest.raises(InputError, match=message) as caught:
        solve_text(folder, f"<<: {{{usual_keys}}}\n{line}\n", **flags)
    assert "\n" not in str(caught.value)
    assert {path.name for path in folder.iterdir()} == before
