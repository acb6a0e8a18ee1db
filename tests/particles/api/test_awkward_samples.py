"""Samples that differ only by rounding, outliers, and kernels that would need very many bins."""

import numpy as np
import pytest
from scipy import stats

from speedproof import InputError, particles
from speedproof.particles.cpu import backend as cpu_backend
from speedproof.particles.cuda.estimation import Estimation
from speedproof.particles.numerics.constants import BIN

from support import BACKENDS

every_backend = pytest.mark.parametrize("backend", BACKENDS)
PLANE = np.random.default_rng(0).normal(size=(1_000_000, 2))
NODES = np.linspace(-6, 6, 256)


@every_backend
@pytest.mark.parametrize("bandwidth", ["scott", "silverman", "adaptive", "isj"])
@pytest.mark.parametrize("pair", [(0.3, 0.1 + 0.2), (0, 0.1 + 0.2 - 0.3), (0.3, float(np.float32(0.3)))])
@pytest.mark.filterwarnings("ignore::speedproof.SpeedproofWarning")
def test_samples_that_are_equal_but_for_rounding_get_a_kernel_of_one_spacing(backend, bandwidth, pair):
    x, samples = np.linspace(-1, 1, 21), np.repeat(pair, 10)
    expected = stats.norm.pdf(x, pair[0], 0.1)
    np.testing.assert_allclose(particles.gaussian_kde(samples, x, bandwidth, backend=backend), expected, atol=1e-3)
    if bandwidth != "adaptive" or backend == "cpu":  # The others are slow on a pilot's 192 x 192 nodes.
        density = particles.gaussian_kde(np.column_stack([samples, samples[::-1]]), (x, x), bandwidth, backend=backend)
        np.testing.assert_allclose(density, np.outer(expected, expected), atol=1e-3 * expected.max() ** 2)


@every_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("slope", [0, 1, -0.3])
def test_samples_on_a_line_but_for_rounding_keep_their_mass(backend, dtype, slope):
    x, along = np.linspace(0, 1, 41), 0.5 + PLANE[:200, 0] / 30
    samples = np.column_stack([along, (0.5 + slope * (along - 0.5) + along) - along]).astype(dtype)
    density = particles.gaussian_kde(samples, (x, x), backend=backend)
    assert np.trapezoid(np.trapezoid(density, x), x) == pytest.approx(1, abs=0.01)


@every_backend
def test_no_rule_gives_a_bandwidth_for_samples_that_are_equal_but_for_rounding(backend):
    with pytest.raises(InputError, match="equal but for rounding"):
        particles.select_bandwidth([0.3, 0.1 + 0.2] * 10, backend=backend)


@pytest.fixture
def plans(monkeypatch):
    """The action, the rows of bins and their columns, of the first frame of each pass that a tuned path makes."""
    made = []
    sweep, run = cpu_backend.sweep, Estimation.run

    def note_sweep(particles, plans, *arguments):
        made.append(plans[["action", "bins0", "bins1"]][0].tolist())
        return sweep(particles, plans, *arguments)

    def note_run(estimation):
        run(estimation)
        made.append(estimation.device.download(estimation._plans)[0, :3].view(np.int64).tolist())

    monkeypatch.setattr(cpu_backend, "sweep", note_sweep)
    monkeypatch.setattr(Estimation, "run", note_run)
    return made


def plain_sum(samples, points, bandwidth):
    if bandwidth == "scott":
        return stats.gaussian_kde(samples.T)(points.T)
    return [stats.norm.pdf(point - samples, scale=bandwidth).prod(axis=1).mean() for point in points]


def assert_binned_and_right(samples, bandwidth, backend, plans, max_bins):
    axes = samples.shape[1]
    nodes = NODES
    if backend == "emulated":
        nodes = NODES[::51]  # The same ends, and so the same plan. The emulator is slow to smooth.
    density = particles.gaussian_kde(samples, (nodes,) * axes, bandwidth, backend=backend)
    action, rows, columns = plans[-1]
    assert action == BIN
    assert rows * columns <= max_bins

    some = np.array([0, 3, 4, 5]) * len(nodes) // 8
    expected = plain_sum(samples, np.column_stack([nodes[some]] * axes), bandwidth)
    peak = np.max(plain_sum(samples, np.zeros((1, axes)), bandwidth))
    np.testing.assert_allclose(density[(some,) * axes], expected, atol=1e-4 * peak)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("emulated", marks=pytest.mark.emulator)])
@pytest.mark.parametrize(
    ("outlier", "bandwidth"),
    [([-9999], "scott"), ([1e30], 0.1), ([-9999, 0], "scott"), ([-9999, -9999], "scott"), ([0, 1e9], 0.2)],
)
def test_an_outlier_leaves_the_other_samples_to_the_bins(backend, outlier, bandwidth, plans):
    count = {"cpu": 200_000, "emulated": 60_000}[backend]
    samples = PLANE[:count, : len(outlier)].copy()
    samples[777] = outlier
    assert_binned_and_right(samples, bandwidth, backend, plans, max_bins={1: 10**4, 2: 2 * 10**6}[len(outlier)])


@pytest.mark.parametrize(
    ("backend", "count", "axes", "bandwidth", "max_bins"),
    [
        ("cpu", 1_000_000, 2, 0.12, 2**20),
        ("cpu", 1_000_000, 2, 0.1, 2**20),
        ("cpu", 1_000_000, 2, 0.05, 2**22),
        ("cpu", 1_000_000, 1, 0.001, 2**19),
        pytest.param("emulated", 140_000, 2, 0.06, 2**22, marks=pytest.mark.emulator),
    ],
)
def test_a_narrow_kernel_is_still_binned(backend, count, axes, bandwidth, max_bins, plans):
    assert_binned_and_right(PLANE[:count, :axes].copy(), bandwidth, backend, plans, max_bins)
    assert len(plans) == 1


@pytest.mark.parametrize("outliers", [1, 3000])
@pytest.mark.parametrize("boundary", [None, "periodic"])
def test_outliers_that_the_scouts_miss_get_their_kernels(outliers, boundary, plans):
    samples = PLANE[:100_000, 0] / 10
    unscouted = np.flatnonzero(np.arange(100_000) % (100_000 // cpu_backend.SCOUTS | 1))
    samples[unscouted[:: len(unscouted) // outliers]] = 3
    density = particles.gaussian_kde(samples, np.linspace(-6, 6, 1201), boundary=boundary)
    np.testing.assert_allclose(density[[600, 900]], stats.gaussian_kde(samples)([0, 3]), rtol=1e-4)
    # A few strays are summed afterwards. Only with many are the samples binned again.
    assert [action for action, _, _ in plans].count(BIN) == {1: 1, 3000: 2}[outliers]


@pytest.mark.parametrize("boundary", [None, "reflecting", "periodic"])
@pytest.mark.filterwarnings("ignore:the density integrates")
def test_an_outlier_among_the_nodes_keeps_its_own_kernel(boundary):
    samples = np.append(PLANE[:50_000] / 100, [[5, -4]], axis=0)
    density = particles.gaussian_kde(samples, ([-6, 0, 5, 6], [-6, -4, 0, 6]), 0.01, boundary)
    assert density[2, 1] == pytest.approx(1 / (2 * np.pi * 0.01**2 * 50_001))
    assert density[1, 2] == pytest.approx(plain_sum(samples, np.zeros((1, 2)), 0.01)[0], rel=1e-4)
