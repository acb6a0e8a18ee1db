"""Densities and bandwidths of samples with weights, and the Improved Sheather-Jones rule in the public calls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from speedproof import InputError, device, particles
from speedproof.device.emulator import Emulator

from particles.solving import BOUNDARIES, SMALL_PROBLEM
from support import BACKENDS, DEVICES

every_backend = pytest.mark.parametrize("backend", BACKENDS)
RNG = np.random.default_rng(0)
PLANE = RNG.normal(size=(1500, 2)) @ [[1, 0.8], [0, 0.4]]
LINE = PLANE[:, 0]
WEIGHTS = RNG.exponential(size=1500) * np.exp(LINE)
X = np.linspace(-3, 4, 15)


@every_backend
@given(seed=st.integers(0, 99), spread=st.sampled_from([0, 1, 8]), scale=st.sampled_from([1e-290, 1, 1e290]))
def test_a_weighted_estimate_is_scipys(backend, seed, spread, scale):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, spread, 1500) * (rng.random(1500) < 0.8)
    peer = stats.gaussian_kde(LINE, "silverman", weights)
    x = np.append(X, LINE[weights.argmax()])
    density = particles.gaussian_kde(LINE, x, "silverman", weights=scale * weights, backend=backend)
    np.testing.assert_allclose(density, peer(x), atol=1e-4 * peer(x).max())
    width = particles.select_bandwidth(LINE, "silverman", weights=scale * weights, backend=backend)
    assert width == pytest.approx(peer.covariance[0, 0] ** 0.5)


@every_backend
@pytest.mark.parametrize("heaviest", [1, 1e6])
def test_a_weighted_estimate_in_a_plane_is_scipys(backend, heaviest):
    samples, weights = np.tile(PLANE, (4, 1)) + RNG.normal(size=(6000, 2)) / 9, np.tile(WEIGHTS, 4)
    samples[:3], weights[:3] = [(0, 0), (1, 0.5), (-1, -1)], heaviest
    peer = stats.gaussian_kde(samples.T, weights=weights)
    expected = peer(np.reshape(np.meshgrid(X, X, indexing="ij"), (2, -1))).reshape(15, 15)
    density = particles.gaussian_kde(samples, (X, X), weights=weights, backend=backend)
    np.testing.assert_allclose(density, expected, atol=1e-4 * expected.max())


@every_backend
@pytest.mark.parametrize("boundary", [None, *BOUNDARIES])
@pytest.mark.parametrize(("samples", "grid"), [(LINE[:600], X), (PLANE[:600], (X, X))])
def test_integer_weights_are_repeated_samples(backend, boundary, samples, grid):
    counts = np.arange(600) % 4
    repeated = np.repeat(samples, counts, axis=0)
    for call, arguments, tolerance in ((particles.gaussian_kde, (0.7,), 1e-4), (particles.histogram, (), 1e-12)):
        expected = call(repeated, grid, *arguments, boundary, backend="reference")
        density = call(samples, grid, *arguments, boundary, weights=counts, backend=backend)
        np.testing.assert_allclose(density, expected, atol=tolerance * expected.max())


@every_backend
@pytest.mark.parametrize("boundary", [None, "periodic"])
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive", "isj"])
def test_a_sample_without_weight_may_be_anywhere(backend, boundary, bandwidth):
    expected = particles.gaussian_kde(LINE, X, bandwidth, boundary, weights=WEIGHTS, backend="reference")
    density = particles.gaussian_kde([1e30, *LINE], X, bandwidth, boundary, weights=[0, *WEIGHTS], backend=backend)
    np.testing.assert_allclose(density, expected, atol=2e-4 * expected.max())


@every_backend
def test_a_sample_that_has_all_the_weight_is_a_lone_sample(backend):
    x = np.linspace(0, 1, 51)
    density = particles.gaussian_kde([0.9, 0.3, 0.5], x, weights=[1e-30, 1, 0], backend=backend)
    np.testing.assert_allclose(density, stats.norm.pdf(x, 0.3, 0.02), atol=2e-3)


@every_backend
def test_weighted_adaptive_bandwidths_are_abramsons(backend):
    samples, weights = LINE[:500], 0.1 + WEIGHTS[:500]
    pilot = stats.gaussian_kde(samples, weights=weights)
    widths = pilot.covariance[0, 0] ** 0.5 * (pilot(samples) / stats.gmean(pilot(samples), weights=weights)) ** -0.5
    np.testing.assert_allclose(particles.adaptive_bandwidth(samples, weights=weights, backend=backend), widths, 1e-3)
    expected = np.average(stats.norm.pdf(X[:, None], samples, widths), axis=1, weights=weights)
    density = particles.gaussian_kde(samples, X, "adaptive", weights=weights, backend=backend)
    np.testing.assert_allclose(density, expected, atol=1e-4)


@every_backend
@pytest.mark.filterwarnings("ignore:the density integrates")
def test_a_light_sample_far_from_the_rest_gets_a_kernel_of_bounded_width(backend):
    samples, weights = [*LINE[:500], 15], [*[1] * 500, 1e-3]
    widest = 32 * particles.select_bandwidth(samples, weights=weights, backend="reference")
    density = particles.gaussian_kde(
        samples, np.linspace(-49, 79, 257), "adaptive", "reflecting", weights=weights, backend=backend
    )
    assert density[128] == pytest.approx(stats.norm.pdf(0, scale=widest) * 1e-3 / 500, rel=0.01)


@pytest.mark.parametrize("boundary", [None, "periodic"])
def test_the_threads_change_no_bit(boundary):
    samples, weights = RNG.normal(size=(300_000, 2)), RNG.lognormal(0, 3, 300_000)
    with device.limit_threads(1):
        expected = particles.gaussian_kde(samples, (X, X), boundary=boundary, weights=weights)
    np.testing.assert_array_equal(particles.gaussian_kde(samples, (X, X), boundary=boundary, weights=weights), expected)


@pytest.mark.parametrize("backend", DEVICES)
def test_samples_and_weights_on_a_device_stay_there(backend):
    gpu, weights = device.get_device(backend), WEIGHTS.astype(np.float32)
    expected = stats.gaussian_kde(LINE, weights=weights.astype(float))(X)
    for given_weights in (weights, gpu.upload(weights)):
        device.reset_counters()
        density = particles.gaussian_kde(gpu.upload(LINE), X, weights=given_weights, backend=backend)
        assert device.counters()[backend].download_bytes < 100
        np.testing.assert_allclose(gpu.download(density), expected, atol=1e-4 * expected.max())
    with pytest.raises(InputError, match=r"weights\[0\] is -"):
        particles.gaussian_kde(gpu.upload(LINE), X, weights=gpu.upload(-weights), backend=backend)


@pytest.mark.emulator
def test_a_small_device_takes_weighted_samples_on_a_circle_in_batches():
    samples, weights = np.tile(LINE, 3) + 3, np.tile(WEIGHTS, 3)
    expected = particles.gaussian_kde(samples, X, boundary="periodic", weights=weights, backend="reference")
    density = particles.gaussian_kde(
        samples, X, boundary="periodic", weights=weights, backend=Emulator(memory_bytes=70_000)
    )
    assert device.counters()["emulated"].retries
    np.testing.assert_allclose(density, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], r"weights\[1\] is -1"),
        ([1, 1, np.nan], r"weights\[2\] is nan"),
        ([np.inf, 1, 1], r"weights\[0\] is inf"),
        ([0, 0, 0], "all zero"),
        ([1, 1], r"shape \(2,\); give one weight for each of the 3"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        particles.gaussian_kde([0, 1, 2], X, weights=weights)


def test_the_sheather_jones_rule_resolves_two_narrow_peaks():
    samples = RNG.normal(RNG.choice([-2, 2], 20_000), 0.1)
    # The best bandwidth for a normal peak, of which each has half the samples.
    best = 0.1 * (4 / 3 / 10_000) ** 0.2
    assert particles.select_bandwidth(samples, "isj") == pytest.approx(best, rel=0.15)
    assert particles.gaussian_kde(samples, [-2, 2], "isj") == pytest.approx(stats.norm.pdf(0, scale=0.1) / 2, rel=0.06)
    one_peak = particles.select_bandwidth(samples, "isj", boundary="periodic", bounds=(2, 6))  # Both on the seam.
    assert one_peak == pytest.approx(best / 2**0.2, rel=0.15)


def test_the_solvers_refuse_the_sheather_jones_rule():
    with pytest.raises(InputError, match="don't offer bandwidth='isj'"):
        particles.solve_fp_system(**SMALL_PROBLEM, bandwidth="isj")
