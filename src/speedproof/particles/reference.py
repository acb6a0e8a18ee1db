"""The plain version: a NumPy loop, and SciPy's KDE.

It shares only its random numbers and the lengths of its substeps with the tuned paths.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats
from scipy.interpolate import interpn

from speedproof.core.arguments import MAX_VALUE
from speedproof.device import stage
from speedproof.particles.numerics import constants, noise
from speedproof.particles.numerics.constants import REACH, TILE
from speedproof.particles.numerics.substeps import step_fractions
from speedproof.particles.types import BadSampleError, Cloud, Estimator, Grid, PathPiece, Problem, Samples, Spread

_PAIRS_AT_ONCE = 2**20  # Of a particle and a node, in one temporary array.


class ReferenceBackend:
    """The oracle and the baseline. See `dispatch.Backend`."""

    device = None

    def estimate(self, cloud: Cloud, estimator: Estimator) -> np.ndarray:
        """Return the density, (frames, *nodes)."""
        grid = estimator.grid
        density = np.zeros((cloud.frames, *grid.shape))
        all_weights = np.ones(cloud.count)
        centring_count = TILE
        if isinstance(cloud, Samples):
            all_weights, centring_count = cloud.host_weights(), cloud.count
        for frame, all_x in enumerate(positions(cloud)):
            counts = ~np.isnan(all_x[:, 0]) & (all_weights > 0)
            if not counts.any():
                continue
            x, weights = all_x[counts], all_weights[counts]
            with stage("Density"):
                if estimator.rule == "histogram":
                    density_of_alive = histogram(x, weights, grid)
                else:
                    unwrapped = x
                    if estimator.unwraps:
                        unwrapped = unwrap(x, grid, all_x[:centring_count], all_weights[:centring_count])
                    mirror_sign = 1
                    if estimator.subtracts_images and not (frame == 0 and cloud.starts_at_wall):
                        mirror_sign = -1
                    density_of_alive = kde(x, unwrapped, weights, estimator, mirror_sign)
            density[frame] = density_of_alive * weights.sum() / cloud.count
        return density

    def paths(self, cloud: Cloud) -> Iterator[PathPiece]:
        """Yield the positions of all particles, a frame at a time."""
        for frame, x in enumerate(positions(cloud)):
            yield PathPiece(frame, 0, x[None])

    def spread(self, samples: Samples) -> Spread:
        """Return what a rule needs to know of the samples."""
        x, weights = next(positions(samples)), samples.host_weights()
        if samples.grid.boundary == "periodic":
            x = unwrap(x, samples.grid, x, weights)
        counts = ~np.isnan(x[:, 0]) & (weights > 0)
        if not counts.any():
            return Spread(np.zeros(x.shape[1]), np.zeros(x.shape[1]), 1)
        x, weights = x[counts], weights[counts]
        deviations = np.sqrt(np.diag(_covariance(x, weights)))
        return Spread(np.average(x, axis=0, weights=weights), deviations, _effective_count(weights))

    def interpolate(self, samples: Samples, values: np.ndarray) -> np.ndarray:
        """Interpolate `values` at each sample."""
        return interpolate(samples.points, samples.grid, values)


def positions(cloud: Cloud) -> Iterator[np.ndarray]:
    """Yield the particles, (count, axes), at each frame, by the Euler-Maruyama scheme."""
    grid = cloud.grid
    if isinstance(cloud, Samples):
        yield confine(_usable_points(cloud), grid)
        return
    x = sample(cloud)
    yield x
    for step, U in enumerate(cloud.U[:-1]):
        for substep, fraction in enumerate(step_fractions(cloud, step)):
            dt = fraction * cloud.dt
            draw = (cloud.seed, step, cloud.count, grid.ndim, cloud.first_particle, substep)
            with stage("Drift"):
                slope = np.column_stack([interpolate(x, grid, gradient(U, grid, axis)) for axis in range(grid.ndim)])
            with stage("Noise"):
                dW = np.sqrt(dt) * noise.normals(*draw).astype(float)
            with stage("Step"):
                moved = confine(x - cloud.coefCT * slope * dt + cloud.sigma * dW, grid)
                if grid.boundary == "absorbing" and cloud.sigma**2 * dt > 0:
                    uniforms = np.exp(-noise.exponentials(*draw).astype(float))
                    touched = uniforms < touch_probability(x, moved, grid, cloud.sigma**2 * dt)
                    moved = np.where(touched.any(axis=1, keepdims=True), np.nan, moved)
                x = moved
        yield x


def touch_probability(start: np.ndarray, end: np.ndarray, grid: Grid, variance: float) -> np.ndarray:
    """Return, for each axis, the probability that a Brownian bridge has touched a wall.

    It is exp(-2 a b / variance) for one wall at the distances a and b. Two walls add the images of each other.
    """
    length = grid.high - grid.low
    if variance / 2 > constants.HOPELESS_VARIANCE * length.min() ** 2:
        return np.ones(start.shape)
    a, b = start - grid.low, end - grid.low
    images = int(np.sqrt(constants.NEGLIGIBLE_EXPONENT * variance / 2) / length.min()) + 1
    probability = np.zeros(start.shape)
    for image in range(-images, images + 1):
        shift = image * length
        probability += np.exp(-2 * np.abs((shift + a) * (shift + b)) / variance)
        if image:
            probability -= np.exp(-2 * np.abs(shift * (shift + b - a)) / variance)
    return probability


def sample(problem: Problem) -> np.ndarray:
    """Draw the starting positions. A piecewise-linear density is a mixture of one hat function for each node."""
    grid = problem.grid
    uniforms = noise.uniforms(problem.seed, problem.count, problem.first_particle)

    # Choose a node, in proportion to the mass of its hat.
    cumulative = np.cumsum(problem.m0 * functools.reduce(np.multiply.outer, grid.cell_widths()))
    chosen = np.searchsorted(cumulative / cumulative[-1], uniforms[:, 0], side="right")
    indices = np.unravel_index(chosen, grid.shape)
    nodes = np.column_stack([axis[index] for axis, index in zip(grid.axes, indices, strict=True)])

    # Invert the hat's distribution function. At an end, the outer half of the hat folds inwards.
    u = uniforms[:, 1 : 1 + grid.ndim]
    offsets = np.where(u < 0.5, np.sqrt(2 * u) - 1, 1 - np.sqrt(2 - 2 * u))
    return confine(nodes + offsets * grid.spacing, Grid(grid.axes, "reflecting"))


def gradient(values: np.ndarray, grid: Grid, axis: int) -> np.ndarray:
    """Differentiate along one axis, to second order: one-sided at a wall, and central across a periodic seam."""
    if grid.boundary != "periodic":
        return np.gradient(values, grid.spacing[axis], axis=axis, edge_order=2)
    slopes = np.gradient(values, grid.spacing[axis], axis=axis, edge_order=1)
    along_axis = np.moveaxis(slopes, axis, 0)
    along_axis[[0, -1]] = (along_axis[0] + along_axis[-1]) / 2
    return slopes


def interpolate(x: np.ndarray, grid: Grid, values: np.ndarray) -> np.ndarray:
    """Interpolate `values` at the points `x`: linear on each axis, and constant beyond the ends."""
    if grid.ndim == 1:
        return np.interp(x[:, 0], grid.axes[0], values)
    return interpn(grid.axes, values, np.clip(x, grid.low, grid.high), bounds_error=False)


def confine(x: np.ndarray, grid: Grid) -> np.ndarray:
    """Apply the boundary to the points `x`."""
    outside = (x < grid.low) | (x > grid.high)
    length = grid.high - grid.low
    if grid.boundary is None or not outside.any():
        return x
    if grid.boundary == "absorbing":
        return np.where(outside.any(axis=1, keepdims=True), np.nan, x)
    if grid.boundary == "periodic":
        return np.where(outside, grid.low + (x - grid.low) % length, x)
    return np.where(outside, grid.high - np.abs((x - grid.low) % (2 * length) - length), x)


def _usable_points(samples: Samples) -> np.ndarray:
    points = samples.points
    if not (np.abs(points) <= MAX_VALUE).all():
        raise BadSampleError
    return points


def unwrap(x: np.ndarray, grid: Grid, centring: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the images of the points `x` that lie within half a period of the circular mean of `centring`."""
    period = grid.high - grid.low
    resultant = np.average(np.exp(2j * np.pi * (centring - grid.low) / period), axis=0, weights=weights)
    mean = grid.low + period * (np.angle(resultant) / (2 * np.pi) + constants.CENTRE_NUDGE)
    mean = np.where(np.abs(resultant) < constants.MIN_RESULTANT, centring[0] + constants.TIE_TURN * period, mean)
    mean = grid.low + (mean - grid.low) % period
    return x - period * np.floor((x - mean) / period + 0.5)


def histogram(x: np.ndarray, weights: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the density of the points `x` in the cell round each node."""
    edges = [np.concatenate([axis[:1], (axis[:-1] + axis[1:]) / 2, axis[-1:]]) for axis in grid.axes]
    counts = np.histogramdd(x, edges, weights=weights)[0]
    volumes = functools.reduce(np.multiply.outer, map(np.diff, edges))
    if grid.boundary == "periodic":
        _join_ends(counts)
        _join_ends(volumes)
    return counts / volumes / weights.sum()


def _join_ends(cells: np.ndarray) -> None:
    """Add up the two half cells at the ends of each periodic axis, which are one cell."""
    for axis in range(cells.ndim):
        along_axis = np.moveaxis(cells, axis, 0)
        along_axis[[0, -1]] = along_axis[0] + along_axis[-1]


def _effective_count(weights: np.ndarray) -> float:
    relative = weights / weights.max()
    return relative.sum() ** 2 / (relative**2).sum()


def _covariance(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if _effective_count(weights) <= 1 + 1e-12:  # One sample has all the weight.
        return np.zeros((x.shape[1], x.shape[1]))
    # Measured from one of the samples, equal samples give exactly zero.
    return np.atleast_2d(np.cov((x - x[weights.argmax()]).T, aweights=weights / weights.max()))


def kernel_covariance(x: np.ndarray, weights: np.ndarray, estimator: Estimator) -> tuple[np.ndarray, bool]:
    """Return the kernel's covariance, and whether it is just the one that SciPy would choose."""
    if not isinstance(estimator.bandwidth, str):
        return np.diag(estimator.bandwidth**2), False
    count, ndim = _effective_count(weights), x.shape[1]
    grid = estimator.grid
    if estimator.rule == "silverman":
        factor = (count * ((ndim + 2) / 4)) ** (-1 / (ndim + 4))
    else:
        factor = count ** (-1 / (ndim + 4))

    # The samples' variances along their principal directions, in squared spacings.
    cell = np.outer(grid.spacing, grid.spacing)
    variances, directions = np.linalg.eigh(_covariance(x, weights) / cell)

    # As the samples draw together, a floor fades in that leaves the kernel one spacing wide.
    is_narrow = variances < max(grid.narrow_variance, 1e-12 * variances.max())
    scaled = factor**2 * variances
    kernel_variances = np.where(is_narrow, np.maximum(scaled, 1 - variances), scaled)
    kernel_variances = np.maximum(kernel_variances, 1e-12 * kernel_variances.max())
    return (directions * kernel_variances) @ directions.T * cell, not is_narrow.any()


def kde(
    x: np.ndarray, unwrapped: np.ndarray, weights: np.ndarray, estimator: Estimator, mirror_sign: int
) -> np.ndarray:
    """Return the Gaussian kernel density of the points `x` at the nodes. A rule measures their `unwrapped` images."""
    grid = estimator.grid
    covariance, is_scipys = kernel_covariance(unwrapped, weights, estimator)
    scales = np.ones(len(x))
    if estimator.pilot is not None:
        scales = _abramson_scales(x, weights, covariance, estimator.pilot, mirror_sign)
    if is_scipys and estimator.pilot is None:
        scipy_kde = stats.gaussian_kde(unwrapped.T, estimator.rule, weights)
        density = _sum_over_images(lambda points: scipy_kde(points.T), unwrapped, covariance, grid, mirror_sign)
    else:
        kernel_sum = functools.partial(_kernel_sum, x, weights, covariance, scales)
        density = _sum_over_images(kernel_sum, x, covariance * scales.max() ** 2, grid, mirror_sign)
    if estimator.subtracts_images:
        return _restore_mass(density, grid, np.sqrt(np.diag(covariance)))
    return density


def _restore_mass(density: np.ndarray, grid: Grid, widths: np.ndarray) -> np.ndarray:
    """Return the density with zeros at the walls, and with the mass that subtracting the images took from it."""
    inside = np.zeros(grid.shape, bool)
    inside[(slice(1, -1),) * grid.ndim] = True
    density = np.where(inside, np.maximum(density, 0), 0)
    gain = 1 / max(float(grid.integrate(density)), 1 / constants.MAX_MASS_GAIN)
    # Nodes that are far apart don't show a narrow kernel's mass, so the scaling fades out from two to four widths.
    return density * np.interp((widths / grid.largest_gaps).min(), (1 / 4, 1 / 2), (1, gain))


def _abramson_scales(
    x: np.ndarray, weights: np.ndarray, covariance: np.ndarray, pilot_grid: Grid, mirror_sign: int
) -> np.ndarray:
    """Return the factor on each particle's bandwidth: (pilot / its geometric mean) ** -1/2."""
    density = functools.partial(_kernel_sum, x, weights, covariance, np.ones(len(x)))
    pilot = _sum_over_images(density, x, covariance, pilot_grid, mirror_sign)
    # The pilot at a particle is at least the peak of that particle's kernel, even if the nodes miss it.
    shares = np.maximum(weights, constants.MIN_PILOT) / weights.sum()
    kernel_peaks = shares / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    at_particles = np.maximum(interpolate(x, pilot_grid, pilot), kernel_peaks)
    scales = (at_particles / stats.gmean(at_particles, weights=weights)) ** -0.5
    if pilot_grid.boundary is None or (weights == 1).all():
        return scales
    return np.minimum(scales, constants.MAX_WEIGHTED_SCALE)


def _kernel_sum(
    x: np.ndarray, weights: np.ndarray, covariance: np.ndarray, scales: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return, at each of `points`, the mean of Gaussians about `x`, each `scales` times as wide as `covariance`."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
    heights = np.linalg.det(whiten) / (np.sqrt(2 * np.pi) * scales) ** x.shape[1] * weights / weights.sum()
    sums = []
    for block in np.array_split(points, 1 + len(points) * len(x) // _PAIRS_AT_ONCE):
        squared_distances = (((block[:, None] - x) @ whiten) ** 2).sum(axis=2)
        sums.append(np.exp(-squared_distances / (2 * scales**2)) @ heights)
    return np.concatenate(sums)


def _sum_over_images(
    density: Callable[[np.ndarray], np.ndarray], x: np.ndarray, covariance: np.ndarray, grid: Grid, mirror_sign: int
) -> np.ndarray:
    """Return `density` at each node, plus that at each of the node's images which the particles' kernels reach."""
    reach = REACH * np.sqrt(np.diag(covariance))
    images = [
        _images(axis, grid.boundary, low, high)
        for axis, low, high in zip(grid.axes, x.min(axis=0) - reach, x.max(axis=0) + reach, strict=True)
    ]
    places, indices, are_mirrored = zip(*images, strict=True)
    points = np.meshgrid(*places, indexing="ij")
    values = density(np.column_stack([axis.ravel() for axis in points])).reshape(points[0].shape)
    signs = functools.reduce(np.multiply.outer, [np.where(mirrored, mirror_sign, 1) for mirrored in are_mirrored])
    total = np.zeros(grid.shape)
    np.add.at(total, np.ix_(*indices), signs * values)
    return total


def _images(nodes: np.ndarray, boundary: str | None, low: float, high: float) -> tuple[np.ndarray, ...]:
    """Return the nodes and their images from `low` to `high`, the node that each belongs to, and which are mirrored."""
    if boundary is None:
        return nodes, np.arange(len(nodes)), np.zeros(len(nodes), bool)
    # The pattern that repeats: the nodes and, between walls, their mirror images.
    pattern = nodes
    if boundary != "periodic":
        pattern = np.concatenate([nodes, 2 * nodes[0] - nodes])
    period = (nodes[-1] - nodes[0]) * len(pattern) / len(nodes)
    max_turns = int((high - low) / period) + 2
    turns = np.array([0, *range(-max_turns, 0), *range(1, max_turns + 1)])
    places = (period * turns[:, None] + pattern).ravel()
    is_node = np.arange(len(places)) < len(nodes)
    kept = np.flatnonzero(is_node | ((low <= places) & (places <= high)))
    return places[kept], kept % len(nodes), kept % len(pattern) >= len(nodes)
