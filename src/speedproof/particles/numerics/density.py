"""What the tuned density estimates share: the kernel that a rule gives, the limits on bins, and a histogram's cells."""

import functools

import numpy as np

from speedproof.particles.types import Estimator, Grid, Spread

MOMENTS = np.dtype(
    [
        ("count", float),
        ("squared_weights", float),
        ("mean0", float),
        ("mean1", float),
        ("square0", float),
        ("cross", float),
        ("square1", float),
        ("low0", float),
        ("low1", float),
        ("high0", float),
        ("high1", float),
    ]
)
"""The living particles of one frame. `count` is the sum of their weights, which are 1 unless a caller gave others.

The squares and the cross term are sums about the mean. 1-D uses axis 1 alone.
"""

# By the number of axes.
MAX_BINS = {1: 2**19, 2: 2**22}
CACHED_BINS = {1: 2**15, 2: 2**18}  # Up to this many bins cost next to nothing.
_MAX_BINS_PER_PARTICLE = {1: 2, 2: 32}
_MIN_VARIANCE_RATIO = 1e-12  # Of a kernel's narrow direction to its wide one, so that it can be inverted.
_MIN_DEGREES = 1e-12  # As a fraction of the weights' sum. With less, one sample outweighs all the others.
_FINENESS_FOR_NOISE = 640  # It keeps the noise of binning near 2e-5 of the peak: see `choose_fineness`.


def max_bins(ndim: int, count: int) -> int:
    """Return the number of bins above which summing the kernels of `count` particles directly is cheaper."""
    return min(MAX_BINS[ndim], _MAX_BINS_PER_PARTICLE[ndim] * count)


def choose_fineness(estimator: Estimator, volumes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the bins in one width of the kernel, for `counts` particles spread over `volumes` widths or their squares.

    Binning errs at each particle by the square of a bin's width. Those errors have no bias, so they average out over
    the particles under a kernel, and many particles need fewer bins. That matters once the bins outgrow the cache.
    """
    finest, ndim = estimator.bins_per_width, estimator.grid.ndim
    if not estimator.may_coarsen or volumes.max() * finest**ndim <= CACHED_BINS[ndim]:
        return np.full(len(volumes), finest)
    cheap = (CACHED_BINS[ndim] / volumes) ** (1 / ndim)
    needed = np.sqrt(_FINENESS_FOR_NOISE * np.sqrt(volumes / counts))
    fitting = 0.99 * (MAX_BINS[ndim] / volumes) ** (1 / ndim)
    return np.clip(np.minimum(np.maximum(cheap, needed), fitting), finest / 2, finest)


def effective_counts(moments: np.ndarray) -> np.ndarray:
    """Return the number of samples of equal weight that would be as noisy as those of each frame, and at least 1."""
    return np.maximum(moments["count"] ** 2 / np.maximum(moments["squared_weights"], 1e-300), 1)


def degrees_of_freedom(moments: np.ndarray) -> np.ndarray:
    """Return what the sums of squares are divided by: count - 1, for equal weights. A lone sample gives infinity."""
    counts = moments["count"]
    degrees = counts - moments["squared_weights"] / np.maximum(counts, 1e-300)
    return np.where(degrees > _MIN_DEGREES * counts, degrees, np.inf)


def spread_of(moments: np.ndarray, ndim: int) -> Spread:
    """Return the spread of the single frame in `moments`."""
    means = np.concatenate([moments["mean0"], moments["mean1"]])[-ndim:]
    squares = np.concatenate([moments["square0"], moments["square1"]])[-ndim:]
    deviations = np.sqrt(np.maximum(squares, 0) / degrees_of_freedom(moments))
    return Spread(means, deviations, float(effective_counts(moments)[0]))


def count_multiplier(rule: str | None, ndim: int) -> float:
    """Return the factor on the number of particles by which Silverman's rule differs from Scott's."""
    if rule == "silverman":
        return (ndim + 2) / 4
    return 1


def rule_factor(rule: str | None, count: np.ndarray, ndim: int) -> np.ndarray:
    """Return Scott's or Silverman's ratio of the bandwidth to the samples' standard deviation."""
    return (np.maximum(count, 1) * count_multiplier(rule, ndim)) ** (-1 / (ndim + 4))


def kernel_covariances(moments: np.ndarray, estimator: Estimator, scale_up: float = 1) -> np.ndarray:
    """Return the kernel's covariance at each frame, for `scale_up` times as many particles as `moments` counts."""
    ndim = estimator.grid.ndim
    if not isinstance(estimator.bandwidth, str):
        return np.broadcast_to(np.diag(estimator.bandwidth**2), (len(moments), ndim, ndim))

    # The samples' covariance in squared spacings, in which the floor is stated.
    grid = estimator.floor_grid or estimator.grid
    cell = np.outer(grid.spacing, grid.spacing)
    names = ["square1"]
    if ndim == 2:
        names = ["square0", "cross", "cross", "square1"]
    sums = np.column_stack([moments[name] for name in names]).reshape(-1, ndim, ndim)
    covariances = sums / cell / degrees_of_freedom(moments)[:, None, None]
    factors = rule_factor(estimator.rule, effective_counts(moments) * scale_up, ndim)[:, None] ** 2
    if ndim == 1 and covariances.min() >= grid.narrow_variance:
        return covariances * cell * factors[:, None]

    # Along each principal direction, a floor fades in as the samples draw together. It leaves the kernel of equal
    # samples one spacing wide.
    variances, directions = np.linalg.eigh(covariances)
    scaled = variances * factors
    is_narrow = variances < np.maximum(grid.narrow_variance, _MIN_VARIANCE_RATIO * variances[:, -1:])
    floored = np.where(is_narrow, np.maximum(scaled, 1 - variances), scaled)
    floored = np.maximum(floored, _MIN_VARIANCE_RATIO * floored.max(axis=1, keepdims=True))
    return (directions * floored[:, None]) @ directions.swapaxes(1, 2) * cell


def histogram_weights(grid: Grid) -> np.ndarray:
    """Return one over the size of the cell round each node. The two ends of a periodic axis share one cell."""
    weights = []
    for widths in grid.cell_widths():
        if grid.boundary == "periodic":
            widths[[0, -1]] = widths[0] + widths[-1]
        weights.append(1 / widths)
    return functools.reduce(np.multiply.outer, weights)
