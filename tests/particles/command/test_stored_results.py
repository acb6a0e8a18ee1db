"""Results of format version 1, which readers of these files rely on."""

import h5py
import numpy as np
import pytest

from particles.problem_files import read_result, solve_text
from support import ROOT

STORED = ROOT / "tests" / "stored"
PROBLEMS = {
    "v1-exits.h5": """{
        m0: [0, 1, 0, 0, 0, 0], U: 0, obstacles: {formula: x == 5}, exits: {door: {formula: x == 4}},
        boundary: {left: absorbing}, method: grid, bounds: [0, 5], T: 1e4, Nt: 1, sigma: 1}""",
    "v1-simulation.h5": """{
        x0: [[0], [2.5]], drift: 1, sigma: 0, T: 1, Nt: 1, bounds: [null, 3], boundary: absorbing,
        averages: [x/2], marginals: {x: [0, 1, 2]}}""",
    "v1-kernel-density.h5": "{samples: [0], points: [0, 1], bandwidth: 1}",
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_result_still_has_all_that_version_1_had(tmp_path, name):
    result, _ = solve_text(tmp_path, PROBLEMS[name])
    for dataset, stored in read_result(STORED / name).items():
        if isinstance(stored, list):
            assert result[dataset] == stored
        else:
            np.testing.assert_allclose(result[dataset], stored, atol=1e-3, strict=True)
    with h5py.File(STORED / name) as stored, h5py.File(tmp_path / "out.h5") as new:
        assert (new.attrs["format"], new.attrs["format_version"]) == (stored.attrs["format"], 1)


def test_the_stored_results_hold_their_known_answers():
    exits, simulation, estimate = (read_result(STORED / name) for name in PROBLEMS)
    np.testing.assert_allclose(exits["escaped"][-1], [0.25, 0.75], atol=1e-3)
    np.testing.assert_allclose(simulation["exit_times"], [np.nan, 0.5])
    np.testing.assert_allclose(estimate["density"], np.exp([0, -0.5]) / np.sqrt(2 * np.pi), rtol=1e-4)
