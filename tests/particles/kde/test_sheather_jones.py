"""The Improved Sheather-Jones bandwidth, against the bandwidths that theory gives for normal mixtures."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval
from scipy import optimize, stats

from speedproof.errors import SpeedproofWarning
from speedproof.particles.kde.sheather_jones import isj_bandwidth

# Each component is a weight, a mean on each axis, and a standard deviation on each axis.
MIXTURES = {
    "normal": [(1, [0], [1])],
    "two peaks": [(0.5, [-1.5], [0.5]), (0.5, [1.5], [0.5])],
    "claw": [(0.5, [0], [1]), *((0.1, [k / 2 - 1], [0.1]) for k in range(5))],
    "spike": [(2 / 3, [0], [1]), (1 / 3, [0], [0.01])],
    "far apart": [(0.5, [0], [1]), (0.5, [1e9], [1])],
    "2-D normal": [(1, [0, 0], [1, 300])],
    "2-D peaks": [(0.5, [-2, 0], [0.3, 1]), (0.5, [2, 1], [0.5, 2])],
    "2-D far apart": [(0.5, [0, 0], [1, 1]), (0.5, [1e6, 0], [1, 1])],
}


def draw(mixture, count, seed=0):
    rng = np.random.default_rng(seed)
    weights, means, deviations = map(np.array, zip(*mixture, strict=True))
    chosen = rng.choice(len(weights), count, p=weights)
    return rng.normal(means[chosen], deviations[chosen])


def roughness(mixture, orders):
    """The integral of a squared derivative is a sum of derivatives of normal densities, over pairs of components."""
    total = 0
    for weight, mean, deviation in mixture:
        for other_weight, other_mean, other_deviation in mixture:
            scales = np.hypot(deviation, other_deviation)
            factors = [
                (-1) ** order * hermeval(z, [0] * 2 * order + [1]) * stats.norm.pdf(z) / scale ** (2 * order + 1)
                for order, z, scale in zip(orders, np.subtract(mean, other_mean) / scales, scales, strict=True)
            ]
            total += weight * other_weight * np.prod(factors)
    return total


def best_widths(mixture, count):
    """Minimise the asymptotic mean integrated squared error numerically."""
    ndim = len(mixture[0][1])
    unit = np.eye(ndim, dtype=int)
    roughnesses = np.array([[roughness(mixture, a + b) for a in unit] for b in unit])

    def log_error(logs):
        variances = np.exp(2 * logs)
        return np.log(variances @ roughnesses @ variances / 4 + 1 / (count * np.prod(np.sqrt(4 * np.pi * variances))))

    return np.exp(optimize.minimize(log_error, np.zeros(ndim)).x)


def normal_width(count, ndim=1):
    return (4 / (ndim + 2) / count) ** (1 / (ndim + 4))


@pytest.mark.parametrize("name", MIXTURES)
def test_it_finds_the_best_bandwidth_of_a_normal_mixture(name):
    count = 200_000
    assert isj_bandwidth(draw(MIXTURES[name], count)) == pytest.approx(best_widths(MIXTURES[name], count), rel=0.08)


@pytest.mark.parametrize("correlation", [0.9, 0.999])
def test_correlated_axes_get_the_narrower_kernel_that_theory_gives(correlation):
    count = 100_000
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], count)
    best = (1 - correlation**2) ** (5 / 12) * (1 + correlation**2 / 2) ** (-1 / 6) * count ** (-1 / 6)
    assert isj_bandwidth(samples) == pytest.approx([best, best], rel=0.1)


@pytest.mark.parametrize("ndim", [3, 16])
def test_more_axes_get_the_best_bandwidth_of_a_normal_density(ndim):
    scales = np.arange(1, ndim + 1)
    samples = np.random.default_rng(0).normal(size=(50_000, ndim)) * scales
    assert isj_bandwidth(samples) == pytest.approx(scales * normal_width(50_000, ndim), rel=0.08)


@pytest.mark.parametrize("name", ["normal", "two peaks", "claw"])
def test_it_is_kdepys_bandwidth_once_that_is_scaled_by_the_length_of_its_grid(name):
    from KDEpy.bw_selection import improved_sheather_jones

    samples = draw(MIXTURES[name], 5000)
    # KDEpy solves on a grid with margins, but converts the root with the range of the samples alone.
    extent = np.ptp(samples)
    grid_length = extent + 2 * max(extent / 2, 6)
    assert isj_bandwidth(samples) == pytest.approx(improved_sheather_jones(samples) * grid_length / extent, rel=0.02)


@pytest.mark.parametrize("name", ["claw", "2-D peaks"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-40, 0), (1e40, 1e41), (1, 1e7)])
def test_it_follows_a_change_of_units(name, scale, shift):
    samples = draw(MIXTURES[name], 3000)
    assert isj_bandwidth(samples * scale + shift) / scale == pytest.approx(isj_bandwidth(samples), rel=1e-6)


@pytest.mark.parametrize("name", ["two peaks", "2-D peaks"])
def test_a_far_outlier_changes_nothing(name):
    samples = draw(MIXTURES[name], 3000)
    with_outlier = np.vstack([samples, np.full(samples.shape[1], -1e50)])
    assert isj_bandwidth(with_outlier) == pytest.approx(isj_bandwidth(samples), rel=0.005)


def test_heavy_tails_get_the_best_bandwidth():
    count = 200_000
    best = (2 * np.sqrt(np.pi) * count * 3 / (4 * np.pi)) ** -0.2  # Cauchy's density has a roughness of 3 / (4 pi).
    assert isj_bandwidth(np.random.default_rng(0).standard_cauchy((count, 1))) == pytest.approx(best, rel=0.08)


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("decimals", [1, 2, 4])
def test_fine_rounding_changes_little(ndim, decimals):
    samples = np.random.default_rng(0).normal(size=(10_000, ndim))
    assert isj_bandwidth(samples.round(decimals)) == pytest.approx(isj_bandwidth(samples), rel=0.08)


@pytest.mark.parametrize("ndim", [1, 2])
def test_coarse_rounding_gives_a_kernel_that_bridges_the_steps(ndim):
    samples = np.random.default_rng(0).normal(size=(100_000, ndim)).round()
    assert isj_bandwidth(samples) == pytest.approx([0.5] * ndim)


@pytest.mark.parametrize("name", ["two peaks", "2-D peaks"])
def test_copies_of_the_samples_add_no_information(name):
    samples = draw(MIXTURES[name], 2000)
    assert isj_bandwidth(np.tile(samples, (7, 1))) == pytest.approx(isj_bandwidth(samples), rel=0.02)


def test_weights_give_the_bandwidth_of_the_weighted_density_at_their_effective_count():
    ratios = []
    for samples in np.random.default_rng(0).uniform(-6, 6, (9, 50_000, 1)):
        weights = np.exp(-(samples[:, 0] ** 2) / 2)
        effective_count = weights.sum() ** 2 / (weights**2).sum()
        ratios.append(isj_bandwidth(samples, 1e300 * weights) / normal_width(effective_count))
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


def test_samples_of_no_weight_are_left_out():
    samples = draw(MIXTURES["claw"], 4000)
    assert isj_bandwidth(samples, np.repeat([3.0, 0.0], 2000)) == pytest.approx(isj_bandwidth(samples[:2000]))


@pytest.mark.parametrize("weights", [None, np.array([1.0, 2.0])])
@pytest.mark.parametrize("ndim", [1, 2])
def test_too_few_samples_get_silvermans_rule_and_a_warning(ndim, weights):
    samples = np.array([[0.0, 1.0], [1.0, 5.0]])[:, :ndim]
    with pytest.warns(SpeedproofWarning, match="no root"):
        widths = isj_bandwidth(samples, weights)
    assert widths**2 == pytest.approx(np.diag(stats.gaussian_kde(samples.T, "silverman", weights).covariance))


@pytest.mark.filterwarnings("ignore:the Improved Sheather-Jones equation has no root")
def test_a_few_samples_get_no_wider_a_kernel_than_the_smoothest_density():
    clouds = np.random.default_rng(0).normal(size=(20, 12, 1))
    factors = [isj_bandwidth(samples)[0] / samples.std(ddof=1) for samples in clouds]
    assert max(factors) == pytest.approx(1.144 * 12**-0.2, rel=1e-3)


def test_one_rounded_axis_leaves_the_other_its_bandwidth():
    samples = np.random.default_rng(0).normal(size=(20_000, 2))
    samples[:, 0] = samples[:, 0].round()
    assert isj_bandwidth(samples) == pytest.approx([0.5, normal_width(20_000, 2)], rel=0.1)


def test_many_samples_may_be_rounded_copied_or_far_out():
    samples = draw(MIXTURES["two peaks"], 200_000)
    width = isj_bandwidth(samples)
    assert isj_bandwidth(samples.round(4)) == pytest.approx(width, rel=0.01)
    assert isj_bandwidth(np.repeat(samples, 2, axis=0)) == pytest.approx(width, rel=0.01)
    assert isj_bandwidth(np.vstack([samples, [[1e50], [1e40], [-1e9], [-1e30]]])) == pytest.approx(width, rel=0.01)


def test_an_axis_of_equal_samples_gets_zero():
    samples = draw(MIXTURES["normal"], 1000)
    assert isj_bandwidth(np.full((5, 1), 3.0)) == [0]
    assert isj_bandwidth(np.ones((1, 2))).tolist() == [0, 0]
    assert isj_bandwidth(np.column_stack([np.ones(1000), samples])).tolist() == [0, isj_bandwidth(samples)[0]]
