"""The density at scattered points, against SciPy, the formula and `gaussian_kde`."""

import numpy as np
import pytest
from scipy import special, stats

from speedproof import InputError, device
from speedproof.device.emulator import ForeignArray
from speedproof.particles.api.scattered import kde_at
from speedproof.particles.kde import cuda, estimate, lattice, tree
from speedproof.particles.kde.comparisons import compare_scattered_densities
from speedproof.particles.kde.sheather_jones import isj_bandwidth

from support import DEVICES

BACKENDS = ["reference", "cpu", *DEVICES]
TUNED = ["cpu", *DEVICES]
RTOL = 1e-4
TAIL_RTOL = 5e-4  # For densities down to 1e-300, whose exponents float32 holds less well.


def cloud(count, ndim, seed=0):
    """Correlated samples far from the origin, whose axes have different units."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(ndim) + np.triu(np.full((ndim, ndim), 0.4))
    return (rng.normal(size=(count, ndim)) @ mixing + 1000) * 3.0 ** np.arange(ndim)


def formula(samples, points, widths, weights=None):
    """The density for kernels along the axes. `widths` may have a row for each sample."""
    logs = stats.norm.logpdf(points[:, None], samples, widths).sum(axis=2)
    if weights is None:
        weights = np.ones(len(samples))
    return np.exp(special.logsumexp(logs, axis=1, b=weights / weights.sum()))


def assert_close(actual, expected, rtol=RTOL):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-300)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ndim", [1, 2, 3, 5, 16])
@pytest.mark.parametrize(("rule", "is_weighted"), [("scott", False), ("silverman", True)])
def test_it_is_scipys_density(backend, ndim, rule, is_weighted):
    samples, points = cloud(701, ndim), cloud(37, ndim, seed=1)
    weights = None
    if is_weighted:
        weights = np.random.default_rng(2).poisson(2, len(samples))  # Some are 0.
    expected = stats.gaussian_kde(samples.T, rule, weights)(points.T)
    assert_close(kde_at(samples, points, weights=weights, bandwidth=rule, backend=backend), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ndim", [1, 2, 7])
def test_far_points_keep_their_relative_accuracy_until_float64_underflows(backend, ndim):
    samples = np.random.default_rng(0).normal(size=(500, ndim))
    points = np.linspace(0, 30, 60)[:, None] * np.ones(ndim) / np.sqrt(ndim)
    expected = stats.gaussian_kde(samples.T)(points.T)
    assert expected[expected > 0].min() < 1e-280
    density = kde_at(samples, points, backend=backend)
    assert_close(density, expected, TAIL_RTOL)
    assert density[-1] == 0


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize("ndim", [1, 2, 4])
def test_a_narrow_kernel_is_accurate_among_distant_clusters_and_outliers(backend, ndim):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(600, ndim)) + 1e4 * rng.integers(3, size=(600, 1))
    samples[0] = 1e55
    points = samples[:300] + 1e-3 * rng.normal(size=(300, ndim))
    assert_close(kde_at(samples, points, bandwidth=1e-3, backend=backend), formula(samples, points, 1e-3))


@pytest.mark.parametrize("backend", BACKENDS)
def test_samples_that_differ_only_in_their_last_digits_keep_their_spread(backend):
    steps = np.random.default_rng(0).integers(3, size=(50, 2))
    samples = 2.0**52 + steps
    assert_close(kde_at(samples, samples, backend=backend), stats.gaussian_kde(steps.T)(steps.T))


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "sharp edges": lambda rng, size: rng.random(size),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size),
    "two clusters": lambda rng, size: rng.normal(size=size) + 1e6 * rng.integers(2, size=(size[0], 1)),
    "rounded": lambda rng, size: rng.normal(size=size).round(),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ndim", [1, 2])
def test_many_points_are_read_from_a_lattice_with_the_same_accuracy(shape, ndim, monkeypatch):
    rng = np.random.default_rng(0)
    samples = SHAPES[shape](rng, (50_000, ndim))
    points = samples + rng.standard_t(3, size=samples.shape) / 4
    weights = rng.exponential(size=len(samples))
    widths = [0.15, 0.2][:ndim]
    left_to_tree = [0]
    kernel_sums = tree.kernel_sums

    def note_points(centres, weights, scales, places, report):
        left_to_tree.append(places.shape[1])
        return kernel_sums(centres, weights, scales, places, report)

    monkeypatch.setattr(tree, "kernel_sums", note_points)
    density = kde_at(samples, points, weights=weights, bandwidth=widths, backend="cpu")
    assert sum(left_to_tree) < 0.2 * len(points)
    checked = density.argsort()[np.geomspace(1, len(points), 60).astype(int) - 1]
    assert_close(density[checked], formula(samples, points[checked], widths, weights), TAIL_RTOL)


@pytest.mark.parametrize("ndim", [1, 2])
def test_the_lattice_is_accurate_in_its_worst_case_of_all_mass_in_one_place(ndim):
    points = np.random.default_rng(0).uniform(-6, 6, (50_000, ndim))
    density = kde_at(np.full((5000, ndim), 0.123), points, bandwidth=1, backend="cpu")
    assert_close(density, stats.norm.pdf(points, 0.123).prod(axis=1))


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_follow_the_formula(seed):
    rng = np.random.default_rng(seed)
    ndim, count, point_count = rng.choice([1, 2, 3, 9]), *np.exp(rng.uniform(0, 7.5, 2)).astype(int)
    samples, points = rng.standard_t(2, (count, ndim)), rng.standard_t(2, (point_count, ndim))
    weights, widths = np.exp(20 * rng.normal(size=count)), np.exp(rng.uniform(-3, 2, ndim))
    density = kde_at(samples, points, weights=weights, bandwidth=widths, backend="cpu")
    assert_close(density[:100], formula(samples, points[:100], widths, weights), TAIL_RTOL)


@pytest.mark.parametrize("ndim", [1, 2, 5])
def test_the_result_has_the_same_bits_on_any_number_of_threads(ndim):
    samples, points = cloud(6000, ndim), cloud(50_000 // ndim**2, ndim, seed=1)
    with device.limit_threads(1):
        alone = kde_at(samples, points, backend="cpu")
    assert np.array_equal(kde_at(samples, points, backend="cpu"), alone)


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize("ndim", [2, 3])
def test_work_in_many_batches_gives_the_same_density(backend, ndim, monkeypatch):
    for module, name in [(tree, "_PAIRS_AT_ONCE"), (cuda, "_PAIRS_AT_ONCE"), (cuda, "_SUM_BLOCKS")]:
        monkeypatch.setattr(module, name, 2)
    for module in (tree, lattice):
        monkeypatch.setattr(module, "_ROWS_AT_ONCE", 300)
    size = 600
    if backend == "cpu":
        size = 6000
    samples, points = cloud(size, ndim), cloud(size, ndim, seed=1)
    assert_close(kde_at(samples, points, backend=backend)[::10], stats.gaussian_kde(samples.T)(points[::10].T))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ndim", [1, 3])
def test_an_adaptive_bandwidth_is_abramsons(backend, ndim):
    rng = np.random.default_rng(0)
    samples, points = rng.standard_t(3, (400, ndim)), rng.standard_t(2, (300, ndim))
    pilot = stats.gaussian_kde(samples.T)
    scales = (pilot(samples.T) / stats.gmean(pilot(samples.T))) ** -0.5
    kernels = [
        stats.multivariate_normal(x, pilot.covariance * scale**2).pdf(points)
        for x, scale in zip(samples, scales, strict=True)
    ]
    assert_close(kde_at(samples, points, bandwidth="adaptive", backend=backend), np.mean(kernels, axis=0))


def test_the_isj_bandwidth_is_used_with_the_weights():
    samples, points = cloud(500, 2), cloud(20, 2, seed=1)
    weights = np.random.default_rng(0).random(500)
    expected = formula(samples, points, isj_bandwidth(samples, weights), weights)
    assert_close(kde_at(samples, points, weights=weights, bandwidth="isj"), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("width", [0.03, 0.4])
@pytest.mark.parametrize("boundary", ["periodic", "reflecting", "absorbing"])
def test_a_boundary_gives_the_heat_kernel_of_the_box(backend, width, boundary):
    rng = np.random.default_rng(0)
    bounds = np.array([[1, 2], [-1, 1]])
    samples, points = (rng.uniform(*bounds.T, (count, 2)) for count in (50, 40))
    kernels = masses = 1
    for x, y, (low, high) in zip(samples.T, points.T, bounds, strict=True):
        # The series of the box's eigenfunctions, which shares nothing with a sum of images.
        k = np.arange(1, 200)[:, None, None] * np.pi / (high - low)
        x, y = x - low, y[:, None] - low
        decay = np.exp(-((k * width) ** 2) / 2)
        series = {
            "periodic": 1 + 2 * (decay**4 * np.cos(2 * k * (x - y))).sum(axis=0),
            "reflecting": 1 + 2 * (decay * np.cos(k * x) * np.cos(k * y)).sum(axis=0),
            "absorbing": 2 * (decay * np.sin(k * x) * np.sin(k * y)).sum(axis=0),
        }
        kernels = kernels * series[boundary] / (high - low)
        if boundary == "absorbing":
            masses = masses * (4 * decay * np.sin(k * x) / (k * (high - low)))[::2].sum(axis=0)
    expected = kernels.mean(axis=1) / np.mean(masses)
    density = kde_at(samples, points, bandwidth=width, boundary=boundary, bounds=bounds, backend=backend)
    assert density == pytest.approx(expected, abs=1e-5 * expected.max())


@pytest.mark.parametrize("bandwidth", ["scott", "adaptive"])
@pytest.mark.parametrize("correlation", [-0.6, 0.95])
def test_between_absorbing_walls_the_integral_is_the_surviving_mass(bandwidth, correlation):
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 400)
    midpoints = np.linspace(-1, 1, 401)[1::2]
    points = np.stack(np.meshgrid(midpoints, midpoints), axis=-1).reshape(-1, 2)
    density = kde_at(samples, points, bandwidth=bandwidth, boundary="absorbing", bounds=(-1, 1))
    assert 4 * density.mean() == pytest.approx((np.abs(samples) <= 1).all(axis=1).mean(), rel=1e-3)


def test_images_in_several_batches_add_up_to_a_flat_density(monkeypatch):
    monkeypatch.setattr(estimate, "_IMAGES_AT_ONCE", 100)
    samples, points = np.random.default_rng(0).uniform(0, 2, (2, 9, 2))
    assert_close(kde_at(samples, points, bandwidth=1e9, boundary="reflecting", bounds=(0, 2)), 1 / 4)


@pytest.mark.parametrize("bandwidth", ["scott", "isj", "adaptive"])
def test_turning_samples_on_a_circle_only_turns_the_density(bandwidth):
    samples, points = np.random.default_rng(0).normal(0.5, 0.05, 500), np.linspace(0.3, 0.7, 21)
    turned = kde_at(samples + 0.5, points + 7.5, bandwidth=bandwidth, boundary="periodic", bounds=(0, 1))
    plain = kde_at(samples, points, bandwidth=bandwidth)
    assert turned == pytest.approx(plain, abs=1e-5 * plain.max())


def test_absorbed_samples_are_lost_mass_and_nothing_lies_beyond_a_wall():
    options = {"bandwidth": 0.01, "boundary": "absorbing", "bounds": (0, 1)}
    density = kde_at([0.5, np.nan, 7], [0.5, 0, 1.5], weights=[1, 2, 1], **options)
    assert density == pytest.approx([stats.norm.pdf(0, scale=0.01) / 4, 0, 0])
    assert kde_at([np.nan, 7], [0.5], **options) == [0]
    assert kde_at([0.99], [1.01], bandwidth=0.1, boundary="reflecting", bounds=(0, 1)) == [0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_points_give_no_values_and_the_inputs_are_left_unchanged(backend):
    samples, weights = cloud(50, 2), np.arange(50.0)
    samples.flags.writeable = weights.flags.writeable = False
    assert kde_at(samples, np.empty((0, 2)), backend=backend).shape == (0,)
    density = kde_at(samples, samples, weights=weights, backend=backend)
    assert_close(density, stats.gaussian_kde(samples.T, weights=weights)(samples.T))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_samples_on_a_device_stay_there(dtype):
    emulator = device.get_device("emulated")
    samples, points = cloud(3000, 3).astype(dtype), cloud(20, 3, seed=1)
    device.reset_counters()
    result = kde_at(ForeignArray(emulator.upload(samples)), points, backend="emulated")
    assert device.counters()["emulated"].download_bytes < 256
    assert isinstance(result, ForeignArray)
    assert_close(emulator.download(emulator.borrow(result)), stats.gaussian_kde(samples.T.astype(float))(points.T))


@pytest.mark.parametrize("backend", ["cpu", "emulated"])
@pytest.mark.parametrize(
    "options", [{"bandwidth": "isj"}, {"bandwidth": "adaptive"}, {"boundary": "absorbing", "bounds": (-1, 2)}]
)
def test_every_argument_may_be_on_a_device(backend, options):
    emulator = device.get_device("emulated")
    samples = np.random.default_rng(0).normal(size=200)
    weights = np.exp(samples / 4)
    on_device = ForeignArray(emulator.upload(samples))
    result = kde_at(on_device, on_device, weights=emulator.upload(weights), **options, backend=backend)
    expected = kde_at(samples, samples, weights=weights, **options, backend="reference")
    assert emulator.download(emulator.borrow(result)) == pytest.approx(expected, abs=1e-5)


def test_a_bad_sample_on_a_device_is_named():
    with pytest.raises(InputError, match=r"samples\[1, 0\] is nan"):
        kde_at(device.get_device("emulated").upload([[0, 1], [np.nan, 2]]), [[0, 0]], backend="emulated")


def test_the_comparisons_for_gpu_check_agree():
    emulator = device.get_device("emulated")
    comparisons = list(compare_scattered_densities(np.random.default_rng(0), emulator))
    assert len(comparisons) == len(cuda.LAYOUTS)
    for _, result, expected in comparisons:
        assert_close(emulator.download(result), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("samples", "weights", "cause"),
    [
        ([[0.1, 0.1]], None, "all equal on an axis"),
        ([[0.1, 0], [0.1, 1], [0.1, 3]], None, "all equal on an axis"),
        ([[5, 0], [0.1, 1], [0.1, 3], [0.1, 4]], [0, 1, 1, 1], "all equal on an axis"),
        ([[0, 0], [1, 0.3], [3, 0.9]], None, "span fewer than their 2 dimensions"),
    ],
)
def test_a_rule_refuses_samples_without_a_spread(backend, samples, weights, cause):
    with pytest.raises(InputError, match=f"{cause}.*give bandwidth as a number"):
        kde_at(samples, [[0, 0]], weights=weights, backend=backend)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": np.zeros((3, 100))}, r"1 to 16 axes, such as samples\.T"),
        ({"samples": []}, "samples is empty"),
        ({"samples": [0, np.inf, 1]}, r"samples\[1\] is inf"),
        ({"samples": np.broadcast_to(0.0, (10**8, 16))}, "500,000,000 coordinates"),
        ({"points": [0, np.nan]}, r"points\[1\] is nan"),
        ({"points": np.zeros((4, 2))}, r"the samples are 1-D, so give \(count, 1\)"),
        ({"weights": [1, 2]}, "weights has shape"),
        ({"weights": [1, -2, 1]}, r"weights\[1\] is -2"),
        ({"weights": [0, 0, 0]}, "zero"),
        ({"bandwidth": "scot"}, "scott"),
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": [1, 2]}, "one for each axis"),
        ({"samples": np.eye(16), "points": np.eye(16), "bandwidth": 1e-30}, "overflows"),
        ({"boundary": "periodic"}, "give both or neither"),
        ({"bounds": (0, 1)}, "give both or neither"),
        ({"boundary": "periodic", "bounds": (1, 0)}, "low end must be below"),
        ({"boundary": "periodic", "bounds": (0, 1, 2)}, r"give \(low, high\)"),
        ({"samples": np.eye(4), "points": np.eye(4), "boundary": "periodic", "bounds": (0, 1)}, "at most 3"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        kde_at(**{"samples": [0, 1, 3], "points": [0], **arguments})


@pytest.mark.parametrize("far", [1e12, 1e18, np.inf, None])
@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(("boundary", "sign"), [("reflecting", 1), ("absorbing", -1)])
def test_a_wall_has_its_exact_images_however_far_the_other_is(boundary, sign, side, far):
    wall, depths, at = 0.7, np.array([0.1, 0.2, 0.5]), np.array([[0.05], [0.3]])
    expected = (stats.norm.pdf(at, depths, 0.2) + sign * stats.norm.pdf(at, -depths, 0.2)).mean(axis=1)
    if boundary == "absorbing":
        expected /= special.erf(depths / 0.2 / np.sqrt(2)).mean()
    else:
        depths[0] *= -1  # It is folded back.
    bounds = (wall, far and side * far)[::side]
    density = kde_at(wall + side * depths, wall + side * at, bandwidth=0.2, boundary=boundary, bounds=bounds)
    np.testing.assert_allclose(density, expected, rtol=RTOL)


def test_an_axis_may_have_no_wall_unless_it_is_periodic():
    arguments = {"samples": [[0, 0]], "points": [[0, -1]], "bandwidth": 1, "bounds": [(0, None), (None, None)]}
    expected = 2 * stats.norm.pdf(0) * stats.norm.pdf(1)
    np.testing.assert_allclose(kde_at(**arguments, boundary="reflecting"), expected, rtol=RTOL)
    with pytest.raises(InputError, match="a periodic axis needs two finite"):
        kde_at(**arguments, boundary="periodic")


def test_a_single_point_needs_no_brackets_round_it():
    np.testing.assert_allclose(kde_at([0], 1, bandwidth=1), [stats.norm.pdf(1)], rtol=RTOL)
    np.testing.assert_allclose(kde_at([[0, 0]], [1, 2], bandwidth=1), [stats.norm.pdf([1, 2]).prod()], rtol=RTOL)
