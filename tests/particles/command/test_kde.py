"""Problem files with samples."""

import numpy as np
import pytest
from scipy import stats

from speedproof import particles

from particles.problem_files import assert_refused, csv_text, solve_text

SAMPLES = np.random.default_rng(0).normal(size=(200, 3)) * [1, 2, 3]
WEIGHTS = np.random.default_rng(1).uniform(size=200)


def test_samples_alone_get_a_grid_that_holds_their_mass(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(SAMPLES[:, 0]))
    result, summary = solve_text(tmp_path, "samples: a.csv", backend="reference")
    np.testing.assert_allclose(result["density"], stats.gaussian_kde(SAMPLES[:, 0])(result["x"]), atol=1e-4)
    assert summary == "200 samples of (x), bandwidth scott, 512 nodes, on reference; mass 1.0000"


def test_named_columns_and_weights_give_scipys_density(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(np.c_[SAMPLES, WEIGHTS], head="a,$b^$,c,count\n"))
    text = "samples: a.csv\naxes: [$b^$, a]\nweights: {file: a.csv, array: count}\nbounds: [-2, 2]\nnodes: [5, 3]"
    result, _ = solve_text(tmp_path, text)
    nodes = np.reshape(np.meshgrid(np.linspace(-2, 2, 5), [-2, 0, 2], indexing="ij"), (2, -1))
    expected = stats.gaussian_kde(SAMPLES[:, [1, 0]].T, weights=WEIGHTS)(nodes)
    np.testing.assert_allclose(result["density"].ravel(), expected, atol=1e-4)
    assert result["axes"] == ["$b^$", "a"]


def test_the_columns_of_points_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(np.c_[SAMPLES, WEIGHTS], head="a,b,c,Weights\n"))
    (tmp_path / "b.csv").write_text("c,a,b\n3,1,2\n0,0.5,0\n")
    result, _ = solve_text(tmp_path, "samples: a.csv\nweights: a.csv\npoints: b.csv")
    expected = stats.gaussian_kde(SAMPLES.T, weights=WEIGHTS)(np.transpose([[1, 2, 3], [0.5, 0, 0]]))
    np.testing.assert_allclose(result["density"], expected, rtol=1e-3)


def test_three_axes_are_estimated_at_the_samples(tmp_path):
    np.savez(tmp_path / "a.npz", cloud=SAMPLES, weights=WEIGHTS)
    text = "samples: a.npz\nweights: a.npz\nbandwidth: isj\nboundary: periodic\nbounds: [(-3, 3), (-6, 6), (-9, 9)]"
    result, _ = solve_text(tmp_path, text)
    bounds = np.outer([3, 6, 9], [-1, 1])
    expected = particles.kde_at(SAMPLES, SAMPLES, weights=WEIGHTS, bandwidth="isj", boundary="periodic", bounds=bounds)
    np.testing.assert_array_equal(result["density"], expected)


def test_a_wall_doubles_the_density_at_it(tmp_path):
    result, _ = solve_text(tmp_path, "samples: [0]\npoints: [0]\nbandwidth: 1\nbounds: [0, 99]\nboundary: reflecting")
    np.testing.assert_allclose(result["density"], 2 * stats.norm.pdf(0), rtol=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nodes: 9\npoints: [1]", "line 3: give nodes for a grid, or scattered points"),
        ("boundary: periodic", "line 2: boundary needs bounds"),
        ("bandwidth: scot", "line 2: unknown bandwidth 'scot'"),
        ("bandwidth: -1", "line 2: bandwidth is -1"),
        ("weights: [1, 2]", "line 2: weights"),
        ("samples: [1, 1]", "line 2: the samples are all equal"),
        ("samples: []", "line 2: samples has shape"),
        ("samples: a.csv", "a.csv: has 'v' beside x; name the columns"),
        ("samples: a.csv\naxes: [x, w]", "line 3: axes is .* but the samples have x"),
        ("samples: b.csv\nweights: b.csv", "one array for both samples and weights"),
        ("samples: [[1, 2, 3]]\nnodes: 9", "line 3: a grid has 1 or 2 axes"),
        ("T: 1", "line 2: T is not a key of a density estimate"),
    ],
)
def test_a_bad_key_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "a.csv").write_text("x,v\n1,2\n3,5\n")
    (tmp_path / "b.csv").write_text("1.5\n2\n4\n")
    assert_refused(tmp_path, "samples: [0, 1, 3]", line, message)


def test_a_seed_is_refused(tmp_path):
    assert_refused(tmp_path, "samples: [0, 1]", "", "^--seed has no meaning for a density of samples", seed=1)


def test_titles_units_and_notes_are_passed_over(tmp_path):
    (tmp_path / "a.csv").write_text("Survey\nid,height,age,remark\n,m,years,\n1,1.5,20,fine\n2,1.75,31,\n")
    result, _ = solve_text(tmp_path, "samples: a.csv\npoints: a.csv\nbandwidth: 1")
    assert result["points"].tolist() == [[1.5, 20], [1.75, 31]]


@pytest.mark.parametrize("cell", ["", "about 1.5"])
def test_a_damaged_first_sample_is_not_dropped(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"height,age\n{cell},20\n1.75,31\n1.6,44\n1.8,25\n")
    assert_refused(tmp_path, "samples: a.csv", "", "a.csv, line 2, column 1")
