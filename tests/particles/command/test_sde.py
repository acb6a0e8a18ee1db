"""Problem files with a drift."""

import json

import h5py
import numpy as np
import pytest

from speedproof import SpeedproofWarning, particles

from particles.problem_files import assert_refused, read_result, solve_text

USUAL = "x0: 1, num_particles: 10, drift: -x, sigma: 1, T: 1, Nt: 10"


def test_the_result_is_the_librarys(tmp_path):
    (tmp_path / "start.csv").write_text(
        "ID,k,Y (m),X (m)\n" + "".join(f"{i},{i % 3},0.5,{i / 60}\n" for i in range(50))
    )
    text = """
        x0: start.csv
        drift: [y, -k*x]
        sigma: [[1, 0], [0.5, 1]]
        parameters: {k: start.csv}
        T: 1
        Nt: 20
        seed: 1
        bounds: {x: [-.inf, 1]}
        boundary: absorbing
        averages: {"$\\\\bad{$/..": x*y, _y: y}
        marginals: {x/2: {low: -2, high: 2, nodes: 9}}
        trajectories: paths.h5
    """
    result, summary = solve_text(tmp_path, text, seed=2)
    run = particles.simulate(
        np.c_[np.arange(50) / 60, np.full(50, 0.5)],
        ["y", "-k*x"],
        [[1, 0], [0.5, 1]],
        parameters={"k": np.arange(50) % 3},
        T=1,
        Nt=20,
        seed=2,
        bounds={"x": (None, 1)},
        boundary="absorbing",
        averages=["x*y", "y"],
        marginals={"x/2": np.linspace(-2, 2, 9)},
    )
    for name in ("positions", "survival", "mean", "covariance", "exit_times", "exit_positions", "exit_sides"):
        np.testing.assert_array_equal(result[name], getattr(run, name))
    np.testing.assert_array_equal(result["averages"].T, list(run.averages.values()))
    np.testing.assert_array_equal(result["marginals/0/density"], run.marginals["x/2"])
    np.testing.assert_array_equal(read_result(tmp_path / "paths.h5")["positions"][-1], run.positions)
    assert (result["average_names"], result["marginal_names"]) == (["$\\bad{$/..", "_y"], ["x/2"])
    assert f"escaped: {1 - run.survival[-1]:.2%} at x = 1" in summary
    with h5py.File(tmp_path / "out.h5") as file:
        settings = json.loads(file.attrs["settings"])
    assert (settings["seed"], settings["bounds"]) == (2, {"x": [None, 1]})


@pytest.mark.parametrize("ndim", [1, 5])
def test_particles_without_noise_follow_their_drift(tmp_path, ndim):
    text = f"x0: 0\nnum_particles: 3\ndrift: {list(range(ndim))}\nsigma: 0\nT: 2\nNt: 4"
    result, _ = solve_text(tmp_path, text)
    np.testing.assert_allclose(result["positions"], np.tile(2 * np.arange(ndim), (3, 1)))
    assert result["warnings"] == []


def test_a_diverged_run_says_so(tmp_path):
    text = "x0: 9\nnum_particles: 5\ndrift: x**3\nsigma: 0\nT: 9\nNt: 9\naverages: [exp(x)]\nmarginals: {x: [0, 1]}"
    with pytest.warns(SpeedproofWarning, match="diverged"):
        result, summary = solve_text(tmp_path, text)
    assert result["diverged"].all()
    assert "the run diverged: 5 of 5" in result["warnings"][0]
    assert "DIVERGED: 5" in summary


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Drift: -gama*x", r"p.yaml, line 2: drift\S*, column 2 of \"-→gama\*x\": unknown name"),
        ("averages: [x.y]", "line 2: averages.*no attributes"),
        ("drift: [max(x, 0)]", "line 2: .*put it in quotes"),
        ("drift:", "line 2: drift is empty"),
        ("m0: a.npy", "line 2: m0 is not a key of an SDE"),
        ("x0: missing.csv", "missing.csv"),
        ("backend: gpu", "p.yaml: unknown backend"),
        ("trajectories: paths.npy", "end its name in .h5"),
        ("trajectories: out.h5", "two outputs"),
    ],
)
def test_a_bad_key_is_named_with_its_line(tmp_path, line, message):
    usual = USUAL
    if line.startswith("Drift"):
        usual = USUAL.replace("drift: -x, ", "")
    assert_refused(tmp_path, usual, line, message)


def test_a_variant_is_refused(tmp_path):
    assert_refused(tmp_path, USUAL, "", "^--variant has no meaning for an SDE", variant="mixed")
