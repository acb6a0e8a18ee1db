import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from speedproof import InputError, Tolerance
from speedproof.harness import store, validation


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(store, "_SLAB_VALUES", 4)


def write(path, *blocks):
    return store.write(path, map(store.as_arrays, blocks), {})


@pytest.fixture
def compare(tmp_path):
    def run(expected, actual, **tolerance):
        write(tmp_path / "a", {"y": expected})
        write(tmp_path / "b", {"y": actual})
        return validation.compare(tmp_path / "a", tmp_path / "b", {"y": Tolerance(**tolerance)})[0]

    return run


@pytest.mark.parametrize(
    ("expected", "actual", "tolerance", "problem"),
    [
        ([1.0, 2], [1.0, 2], {}, None),
        ([1.0, 2], [1.0, 2 + 1e-15], {}, "at [1]"),
        ([1.0, 2], [1.09, 2], {"atol": 0.1}, None),
        ([1.0, 100], [1.0, 100.9], {"rtol": 0.01}, None),
        ([1.0, 100], [1.9, 100], {"rtol": 0.01}, "at [0]"),
        ([1.0, 100], [1.9, 100], {"of_peak": 0.01}, None),
        ([[1.0, 100], [1, 2]], [[1.9, 100], [1, 2]], {"of_peak": 0.01}, None),
        ([[1.0, 100], [1, 2]], [[1, 100], [1.9, 2]], {"of_peak": 0.01}, "at [1, 0]"),
        ([1.0, 2], [[1.0, 2]], {}, "has shape (1, 2)"),
        ([1.0] * 9, [1.0] * 8 + [np.nan], {"atol": 0.1}, "NaN at [8]"),
        ([np.nan], [np.nan], {}, "NaN in the reference"),
        ([np.inf, 1], [np.inf, 1], {"rtol": 0.1}, None),
        ([np.inf, 1], [5.0, 1], {"rtol": 0.1}, "reference has inf"),
        ([2**60], [2**60 + 1], {}, "at [0]"),
        (np.uint8([1]), np.uint8([2]), {}, "is 2"),
        ([True, False], [True, True], {}, "at [1]"),
        ([1 + 1j], [1 - 1j], {"atol": 0.1}, "at [0]"),
        (3.0, 3.05, {"atol": 0.1}, None),
        (3, 4, {}, "is 4"),
        (["a", "b"], ["a", "b"], {}, None),
        ("a", "b", {}, "text"),
        (np.empty((0, 3)), np.empty((0, 3)), {}, None),
    ],
)
def test_tolerances(compare, expected, actual, tolerance, problem):
    found = compare(expected, actual, **tolerance).problem
    assert found is None if problem is None else problem in found


@pytest.mark.parametrize(("factor", "valid"), [(0, False), (0.5, False), (1 + 1e-6, True)])
def test_a_tolerance_that_zeros_would_pass_is_reported_and_cut(compare, factor, valid):
    true = 1e-7 * np.random.default_rng(0).normal(size=20)
    found = compare(true, true * factor, atol=1e-5)
    assert (found.problem is None) == valid
    assert "zeros would pass" in found.warning


@pytest.mark.parametrize(
    ("true", "warning"), [([1, *[1e-7] * 19], "19 of its 20"), ([np.inf], "no finite value"), ([], "no finite value")]
)
def test_a_comparison_that_proves_little_says_so(compare, true, warning):
    assert warning in compare(true, true, atol=1e-5).warning


@given(arrays.array_shapes(min_dims=1, max_dims=3, max_side=5), st.integers(0, 1000), st.floats(0, 0.03))
def test_blockwise_comparison_is_the_formula(compare, shape, seed, noise):
    rng = np.random.default_rng(seed)
    expected = rng.uniform(1, 2, shape)
    actual = expected + noise * rng.uniform(-1, 1, shape)
    peak = expected.max(axis=tuple(range(1, len(shape))), keepdims=True) if len(shape) > 1 else expected.max()
    share = np.abs(actual - expected) / (0.001 + 0.002 * expected + 0.005 * peak)
    found = compare(expected, actual, atol=0.001, rtol=0.002, of_peak=0.005)
    assert found.used == pytest.approx(share.max())
    assert found.max_error == np.abs(actual - expected).max()
    assert (found.problem is None) == (share.max() <= 1)


def test_blocks_are_appended_and_single_values_come_back_as_they_were(tmp_path):
    shared = {"n": 3, "x/y.": 0.5, "name": "é", "flag": True, "table": np.eye(2)}
    first = write(
        tmp_path / "a", {**shared, "ids": ["a"], "v": np.ones((1, 7))}, {"ids": ["bcd"], "v": np.zeros((2, 7))}
    )
    data = store.read(tmp_path / "a")
    assert [(data[key], type(data[key])) for key in list(shared)[:4]] == [
        (3, int),
        (0.5, float),
        ("é", str),
        (True, bool),
    ]
    assert (data["ids"].tolist(), data["v"].sum(axis=1).tolist()) == (["a", "bcd"], [7, 0, 0])
    assert write(tmp_path / "b", data) == first != write(tmp_path / "b", {**data, "n": 4})


def test_a_large_array_arrives_as_a_read_only_map(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAPPED_BYTES", 100)
    write(tmp_path / "a", {"large": np.arange(42.0).reshape(2, 3, 7), "small": np.arange(3)})
    data = store.fresh(store.read(tmp_path / "a"))
    assert isinstance(data["large"], np.memmap)
    assert data["large"].ravel().tolist() == list(range(42))
    assert (data["large"].flags.writeable, data["small"].flags.writeable) == (False, True)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([np.ones(3)], "return or yield a dict"),
        ([{"y": [[1], [1, 2]]}], "ragged"),
        ([{"y": np.ma.masked_equal([1, -999], -999)}], "has masked values"),
        ([{"y": {"a": 1}}], "holds dict"),
        ([{"y": 1}, {"y": 2}], "first block alone"),
        ([{"y": np.ones(2, int)}, {"y": np.ones(2)}], "then of float64"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_leaves_nothing(tmp_path, blocks, message):
    with pytest.raises(InputError, match=message):
        write(tmp_path / "a", *blocks)
    assert not list(tmp_path.iterdir())
