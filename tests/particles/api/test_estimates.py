"""Densities and bandwidths of a caller's own samples."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from speedproof import InputError, device, particles

from support import BACKENDS, DEVICES

RNG = np.random.default_rng(0)
LINE = np.concatenate([RNG.normal(-1, 0.3, 2000), RNG.exponential(1, 2000)])
PLANE = RNG.normal(size=(3000, 2)) @ [[1, 0.8], [0, 0.4]]
every_backend = pytest.mark.parametrize("backend", BACKENDS)


@every_backend
def test_far_apart_samples_with_a_numeric_bandwidth(backend):
    assert particles.gaussian_kde([-10, 10], [10], 0.5, backend=backend) == pytest.approx([0.3989], abs=5e-5)


@every_backend
@pytest.mark.parametrize("boundary", ["reflecting", "periodic"])
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive", 0.05, 50])
def test_samples_on_both_ends_keep_their_mass(backend, boundary, bandwidth):
    x = np.linspace(0, 1, 101)
    density = particles.gaussian_kde([0, 0, 1, 1, 1] * 40, x, bandwidth, boundary, backend=backend)
    assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-5)


@every_backend
@pytest.mark.parametrize("boundary", [None, "reflecting"])
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive"])
@pytest.mark.parametrize("count", [1, 700])
def test_equal_samples_get_a_kernel_of_one_spacing(backend, boundary, bandwidth, count):
    x = np.linspace(0, 1, 51)
    expected = stats.norm.pdf(x, 0.3, 0.02)
    assert (
        np.abs(particles.gaussian_kde([0.3] * count, x, bandwidth, boundary, backend=backend) - expected).max() < 2e-3
    )
    density = particles.gaussian_kde([[0.3, 0.3]] * count, (x, x), bandwidth, boundary, backend=backend)
    assert np.abs(density - np.outer(expected, expected)).max() < 1


@every_backend
@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1, 1e7)])
def test_on_an_open_line_the_estimate_is_scipys(backend, rule, scale, shift):
    samples = LINE * scale + shift
    x = np.array([3, -1, 0.25, -1, *np.linspace(-4, 9, 60) ** 3 / 30]) * scale + shift  # Uneven, unordered, repeated.
    peer = stats.gaussian_kde(samples, rule)
    for nodes in (x, x[1:2]):
        actual = particles.gaussian_kde(samples, nodes, rule, backend=backend)
        assert np.abs(actual - peer(nodes)).max() < 1e-4 * peer(x).max()
    assert particles.select_bandwidth(samples, rule, backend=backend) == pytest.approx(peer.covariance[0, 0] ** 0.5)


@every_backend
@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_on_an_open_plane_the_estimate_is_scipys(backend, rule):
    x, y = np.linspace(3, -3, 17), np.linspace(-2, 2, 23)
    peer = stats.gaussian_kde(PLANE.T, rule)
    expected = peer([axis.ravel() for axis in np.meshgrid(x, y, indexing="ij")]).reshape(17, 23)
    assert np.abs(particles.gaussian_kde(PLANE, (x, y), rule, backend=backend) - expected).max() < 1e-4 * expected.max()
    assert particles.select_bandwidth(PLANE, rule, backend=backend) == pytest.approx(np.diag(peer.covariance) ** 0.5)


@every_backend
@given(seed=st.integers(0, 99), count=st.integers(1, 3000), width=st.floats(-4, 2), tail=st.sampled_from([0.5, 2, 99]))
def test_any_width_gives_the_plain_sum(backend, seed, count, width, tail):
    rng = np.random.default_rng(seed)
    samples, width = rng.standard_t(tail, count), 10**width
    x = np.concatenate([samples[:10], rng.normal(size=10)])
    expected = stats.norm.pdf(x[:, None], samples, width).mean(axis=1)
    assert np.abs(particles.gaussian_kde(samples, x, width, backend=backend) - expected).max() < 1e-4 * expected.max()


@every_backend
def test_images_are_wrapped_or_mirrored(backend):
    x, samples = np.linspace(0, 1, 30), np.array([0.05, 0.2, 0.6] * 99)
    shifts = np.arange(-6, 7)[:, None]
    for boundary, images in (
        ("periodic", samples + shifts),
        ("reflecting", [samples + 2 * shifts, 2 * shifts - samples]),
    ):
        expected = stats.norm.pdf(x[:, None], np.ravel(images), 0.3).sum(axis=1) / len(samples)
        np.testing.assert_allclose(
            particles.gaussian_kde(samples, x, 0.3, boundary, backend=backend), expected, rtol=1e-4
        )


@every_backend
def test_the_adaptive_bandwidth_is_abramsons(backend):
    samples, x = LINE[::4], np.linspace(-3, 6, 80)
    pilot = stats.gaussian_kde(samples)
    widths = pilot.covariance[0, 0] ** 0.5 * (pilot(samples) / stats.gmean(pilot(samples))) ** -0.5
    np.testing.assert_allclose(particles.adaptive_bandwidth(samples, backend=backend), widths, rtol=1e-3)
    expected = stats.norm.pdf(x[:, None], samples, widths).mean(axis=1)
    np.testing.assert_allclose(particles.gaussian_kde(samples, x, "adaptive", backend=backend), expected, atol=1e-4)


def test_the_adaptive_bandwidth_in_a_plane():
    pilot = stats.gaussian_kde(PLANE.T)
    scales = (pilot(PLANE.T) / stats.gmean(pilot(PLANE.T))) ** -0.5
    np.testing.assert_allclose(
        particles.adaptive_bandwidth(PLANE), np.outer(scales, np.diag(pilot.covariance) ** 0.5), rtol=0.03
    )


@every_backend
def test_a_histogram_counts_the_cell_round_each_node(backend):
    samples, x = [0, 0.4, 0.6, 2.1, 4, 4.3, -9], [0, 1, 4]
    for boundary, counts, widths in (
        (None, [2, 2, 1], [0.5, 2, 1.5]),
        ("reflecting", [2, 3, 2], [0.5, 2, 1.5]),
        ("periodic", [5, 2, 5], [2, 2, 2]),
    ):
        np.testing.assert_allclose(
            particles.histogram(samples, x, boundary, backend=backend), np.divide(counts, widths) / 7
        )


@every_backend
def test_a_bad_sample_is_named_unless_it_was_absorbed(backend):
    x = np.linspace(0, 1, 41)
    for call in (
        particles.select_bandwidth,
        particles.adaptive_bandwidth,
        lambda *given, **how: particles.histogram(*given, x, **how),
        lambda *given, **how: particles.gaussian_kde(*given, x, "adaptive", **how),
    ):
        for bad in (np.nan, np.inf):
            with pytest.raises(InputError, match=rf"samples\[2\] is {bad}"):
                call([0.1, 0.2, bad], backend=backend)
    density = particles.gaussian_kde([0.5, np.nan, 7, 0.4], x, 0.1, "absorbing", backend=backend)
    assert np.trapezoid(density, x) == pytest.approx(0.5)


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_a_device_array_in_gives_one_out(backend, dtype):
    gpu, samples = device.get_device(backend), (LINE * 100).astype(dtype)
    for x in (np.linspace(-300, 500, 40), np.linspace(500, -300, 40)):
        expected = stats.gaussian_kde(samples.astype(float))(x)
        for where in (backend, "cpu"):
            actual = particles.gaussian_kde(gpu.upload(samples), gpu.upload(x), backend=where)
            np.testing.assert_allclose(gpu.download(actual), expected, atol=1e-4 * expected.max())


def test_a_kernel_that_falls_between_the_nodes_is_noted():
    with pytest.warns(UserWarning, match="integrates to 3.99"):
        particles.gaussian_kde([0.5], np.linspace(0, 1, 101), 0.001, "reflecting")


def test_inputs_may_be_read_only_or_strided_and_calls_may_overlap():
    x, samples = np.linspace(-3, 3, 50), np.repeat(LINE, 100)[::-2]
    samples.flags.writeable = x.flags.writeable = False
    expected = particles.gaussian_kde(samples.copy(), x.copy(), boundary="periodic")
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: particles.gaussian_kde(samples, x, boundary="periodic"), range(8)):
            np.testing.assert_array_equal(actual, expected)
