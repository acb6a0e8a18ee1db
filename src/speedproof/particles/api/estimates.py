"""Densities and bandwidths of a caller's own samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import MAX_VALUE, require_choice, require_finite
from speedproof.device import Device
from speedproof.device.arrays import on_stream_of, require_host_array
from speedproof.device.base import DeviceArray
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.api.callers import as_kind_of
from speedproof.particles.cuda import arrays
from speedproof.particles.cuda.points import DevicePoints
from speedproof.particles.dispatch import Dispatcher
from speedproof.particles.numerics import circle
from speedproof.particles.numerics.density import rule_factor
from speedproof.particles.points import HostPoints
from speedproof.particles.types import ROUNDING, BadSampleError, Estimator, Grid, Samples

Nodes = ArrayLike | Sequence[ArrayLike]
Result = TypeVar("Result")
_Index = tuple[np.ndarray, ...]

# By the number of axes. These bins keep the result within 1e-4 of the peak of SciPy's.
_BINS_PER_WIDTH = {1: 48, 2: 16}
_PILOT_NODES = {1: 4096, 2: 192}


def gaussian_kde(
    samples: ArrayLike,
    grid: Nodes,
    bandwidth: str | ArrayLike = "scott",
    boundary: str | None = None,
    *,
    weights: ArrayLike | None = None,
    backend: str | Device = "auto",
) -> np.ndarray | DeviceArray:
    """Estimate the density of samples with a Gaussian kernel. Without a boundary, the result is SciPy's.

    Parameters
    ----------
    samples : array_like, shape (count,) or (count, 2)
        The samples. They may be on a GPU.
    grid : array_like of shape (nx,), or a pair of them
        The nodes, or in 2-D the nodes `(x, y)` of each axis. They may be uneven or unordered.
    bandwidth : {"scott", "silverman", "isj", "adaptive"}, float or array_like of shape (axes,)
        A rule, or the kernel's standard deviation in the units of the samples. SciPy's number is a factor instead.
    boundary : {"periodic", "reflecting", "absorbing"}, optional
        With a boundary, the grid's ends are the domain's, and wrapped or mirrored images keep the mass. With
        "absorbing", the images are subtracted, so the density is 0 at the walls. A sample that is outside or NaN
        counts as lost mass, and the density is scaled to the mass that is left.
    weights : array_like, shape (count,), optional
        How much each sample counts, as in SciPy. Only their ratios matter. They may be zero, but not negative.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute.

    Returns
    -------
    ndarray, shape (nx,) or (nx, ny)
        The density at each node. If the samples are on a GPU, so is the result, as the same kind of array.

    Raises
    ------
    InputError
        If a sample is not finite, a weight is negative, the shapes don't fit, or another argument is wrong.

    Warns
    -----
    SpeedproofWarning
        If the kernel is so narrow that the nodes of a closed domain miss the mass by more than 10%.

    Examples
    --------
    >>> from speedproof import particles
    >>> particles.gaussian_kde([0.0], [0.0, 1.0], bandwidth=1).round(3).tolist()
    [0.399, 0.242]
    """
    nodes, order = _require_nodes(grid, boundary, needs_cells=False)
    with on_stream_of(samples):
        dispatcher = Dispatcher("gaussian_kde", backend)
        if checks.is_isj(bandwidth):
            cloud = _require_samples(samples, weights, nodes)
            kernel = checks.require_bandwidth(_floored_isj_widths(cloud, dispatcher), nodes)
        else:
            kernel = checks.require_bandwidth(bandwidth, nodes)
            cloud = _require_samples(samples, weights, nodes)
        density = _estimate(cloud, kernel, dispatcher)
        checks.warn_of_wrong_mass(nodes, density)
        return as_kind_of(samples, _reorder(density, order))


def histogram(
    samples: ArrayLike,
    grid: Nodes,
    boundary: str | None = None,
    *,
    weights: ArrayLike | None = None,
    backend: str | Device = "auto",
) -> np.ndarray | DeviceArray:
    """Estimate the density of samples by counting them in the cell round each node.

    Parameters
    ----------
    samples : array_like, shape (count,) or (count, 2)
        The samples. They may be on a GPU.
    grid : array_like of shape (nx,), or a pair of them
        The nodes, not the edges between them. A cell reaches halfway to each neighbour, and stops at the grid's ends.
    boundary : {"periodic", "reflecting", "absorbing"}, optional
        What becomes of samples beyond the ends. Without a boundary they are in no cell. The two ends of a periodic
        axis share one cell.
    weights : array_like, shape (count,), optional
        How much each sample counts, as in SciPy. Only their ratios matter. They may be zero, but not negative.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute.

    Returns
    -------
    ndarray, shape (nx,) or (nx, ny)
        The fraction of the samples in each cell, over the cell's size. If they are on a GPU, so is the result.

    Raises
    ------
    InputError
        If a sample is not finite, the shapes don't fit, or an axis lacks two different nodes.

    Examples
    --------
    >>> from speedproof import particles
    >>> particles.histogram([0.1, 0.9, 1.2, 1.4], [0, 1, 2]).tolist()
    [0.5, 0.75, 0.0]
    """
    nodes, order = _require_nodes(grid, boundary, needs_cells=True)
    with on_stream_of(samples):
        density = _estimate(_require_samples(samples, weights, nodes), "histogram", Dispatcher("histogram", backend))
        checks.warn_of_wrong_mass(nodes, density)
        return as_kind_of(samples, _reorder(density, order))


def select_bandwidth(
    samples: ArrayLike,
    rule: str = "scott",
    *,
    weights: ArrayLike | None = None,
    boundary: str | None = None,
    bounds: ArrayLike | None = None,
    backend: str | Device = "auto",
) -> float | np.ndarray:
    """Return the kernel's standard deviation by a rule.

    Parameters
    ----------
    samples : array_like, shape (count,) or (count, 2)
        The samples. They may be on a GPU.
    rule : {"scott", "silverman", "isj"}
        The first two are as in SciPy. "isj" is the Improved Sheather-Jones rule, which suits a density with several
        peaks. It runs on the host.
    weights : array_like, shape (count,), optional
        How much each sample counts, as in SciPy. Only their ratios matter. They may be zero, but not negative.
    boundary : {"periodic", "reflecting", "absorbing"}, optional
        The samples are first brought into the domain. On a periodic axis they are measured from their circular mean.
    bounds : array_like, shape (2,) or (axes, 2), optional
        The domain's ends, or one pair for each axis. They are needed with a `boundary`, and only then.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute.

    Returns
    -------
    float, or in 2-D an ndarray of shape (2,)
        The bandwidth on each axis, in the units of the samples. It is always on the host.

    Raises
    ------
    InputError
        If a sample is not finite, or the samples are all equal on an axis.

    Examples
    --------
    >>> from speedproof import particles
    >>> round(particles.select_bandwidth([0.0, 1.0, 2.0]), 3)  # The standard deviation times count ** (-1 / 5).
    0.803
    """
    with on_stream_of(samples):
        cloud = _require_samples_without_nodes(samples, weights, boundary, bounds)
        rule = require_choice("rule", rule, (*checks.RULES, "isj"))
        dispatcher = Dispatcher("bandwidth", backend)
        if rule == "isj":
            _rule_widths(cloud, "scott", dispatcher)  # It refuses samples that are all equal.
            widths = _isj_widths(*_living_on_host(cloud, dispatcher))
        else:
            widths = _rule_widths(cloud, rule, dispatcher)
    if len(widths) == 1:
        return float(widths[0])
    return widths


def adaptive_bandwidth(
    samples: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    boundary: str | None = None,
    bounds: ArrayLike | None = None,
    backend: str | Device = "auto",
    keep_on_gpu: bool = False,
) -> np.ndarray | DeviceArray:
    """Return a bandwidth for each sample, by Abramson's square-root law.

    Scott's bandwidth is divided by the square root of a pilot estimate at the sample, relative to that estimate's
    geometric mean. So kernels are narrow where samples are dense, and wide in the tails.

    Parameters
    ----------
    samples : array_like, shape (count,) or (count, 2)
        The samples. They may be on a GPU.
    weights : array_like, shape (count,), optional
        How much each sample counts, as in SciPy. Only their ratios matter. They may be zero, but not negative.
    boundary : {"periodic", "reflecting", "absorbing"}, optional
        The samples are first brought into the domain. On a periodic axis they are measured from their circular mean.
    bounds : array_like, shape (2,) or (axes, 2), optional
        The domain's ends, or one pair for each axis. They are needed with a `boundary`, and only then.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute.
    keep_on_gpu : bool
        Whether a CuPy array gives a CuPy array, not a NumPy array. Other libraries' arrays always give their own kind.

    Returns
    -------
    ndarray, shape (count,) or (count, 2)
        The standard deviation of each sample's kernel, in the units of the samples. An absorbed one gets NaN.

    Raises
    ------
    InputError
        If a sample is not finite, or the samples are all equal on an axis.

    Examples
    --------
    >>> from speedproof import particles
    >>> widths = particles.adaptive_bandwidth([0.0, 0.1, 0.2, 5.0])
    >>> int(widths.argmax())  # The outlier gets the widest kernel.
    3
    """
    with on_stream_of(samples):
        cloud = _require_samples_without_nodes(samples, weights, boundary, bounds)
        widths = _adaptive_widths(cloud, Dispatcher("bandwidth", backend))
        if cloud.grid.ndim == 1:
            widths = widths.reshape(-1)
        return as_kind_of(samples, widths, keep_on_gpu=keep_on_gpu)


def _adaptive_widths(samples: Samples, dispatcher: Dispatcher) -> np.ndarray | DeviceArray:
    widths = _rule_widths(samples, "scott", dispatcher)
    device = samples.device
    if samples.weights is not None or samples.grid.boundary == "absorbing":
        device = None  # The device's kernels for the last stage take every sample to count once.
    pilot_grid = _pilot_grid(samples)
    cloud = replace(samples, grid=pilot_grid)
    pilot = _estimate(cloud, "scott", dispatcher)
    # The pilot at a sample is at least the peak of that sample's kernel, even if the pilot's nodes miss it.
    peak = 1 / (cloud.count * np.prod(np.sqrt(2 * np.pi) * widths))

    def scale_widths(work: HostPoints | DevicePoints) -> np.ndarray | DeviceArray:
        confined = cloud
        if pilot_grid.boundary:
            confined = replace(cloud, points=work.confine(cloud))
        return work.adaptive_widths(confined, pilot, peak, widths)

    return dispatcher.on_points(cloud, scale_widths, device)


def _require_axes(grid: Nodes) -> list[np.ndarray]:
    """Return the nodes of each axis, in the caller's order."""
    unchecked: Sequence[object] = [grid]
    if isinstance(grid, list | tuple) and len(grid) in (1, 2):
        # The items are the axes if they are all arrays. Otherwise they are the nodes of a single axis.
        items = [require_host_array("grid", item) for item in grid]
        unchecked = [items]
        if all(item.ndim for item in items):
            unchecked = items
    axes = [require_host_array("grid", axis) for axis in unchecked]
    if any(axis.ndim > 1 for axis in axes):
        shapes = " and ".join(str(axis.shape) for axis in axes)
        raise InputError(
            f"grid has shape {shapes}; give the nodes as one 1-D array, or in 2-D as a pair (x, y) of them.",
            arguments=("grid",),
        )
    checks.check_nodes("grid", tuple(axis.size for axis in axes), 1)
    return [require_finite("grid", np.atleast_1d(axis)) for axis in axes]


def _require_nodes(grid: Nodes, boundary: str | None, *, needs_cells: bool) -> tuple[Grid, _Index | None]:
    """Return the distinct nodes in ascending order, and the index that restores the caller's order, if it differs."""
    if boundary is not None:
        boundary = checks.require_boundary(boundary)
    axes = _require_axes(grid)
    order = None
    if not all((axis[:-1] < axis[1:]).all() for axis in axes):
        distinct = [np.unique(axis, return_inverse=True) for axis in axes]
        axes = [nodes for nodes, _ in distinct]
        order = np.ix_(*(places for _, places in distinct))

    if (boundary or needs_cells) and any(axis[-1] - axis[0] < 1 / MAX_VALUE for axis in axes):
        cause = "with a boundary its ends are the domain's"
        if needs_cells:
            cause = "a histogram's cells lie round its nodes"
        raise InputError(f"grid needs two different nodes on each axis: {cause}.", arguments=("grid",))
    return Grid(tuple(axes), boundary), order


def _require_samples(samples: ArrayLike, weights: ArrayLike | None, grid: Grid) -> Samples:
    points = checks.require_points("samples", samples, grid.ndim)
    return Samples(grid, points, checks.require_weights(weights, points))


def _estimate(samples: Samples, bandwidth: str | np.ndarray, dispatcher: Dispatcher) -> np.ndarray | DeviceArray:
    grid = samples.grid

    def estimate(cloud: Samples) -> np.ndarray | DeviceArray:
        pilot = None
        if isinstance(bandwidth, str) and bandwidth == "adaptive":
            pilot = _pilot_grid(cloud)
        estimator = Estimator(grid, bandwidth, _BINS_PER_WIDTH[grid.ndim], pilot, may_coarsen=True)
        return dispatcher.estimate(cloud, estimator)[0]

    return _naming_bad_samples(estimate, samples)


def _reorder(density: np.ndarray | DeviceArray, order: _Index | None) -> np.ndarray | DeviceArray:
    """Put a density into the caller's order of nodes."""
    if order is None:
        return density
    device = device_of(density)
    if device is None:
        return density[order]
    return arrays.take(device, density, order)


def _naming_bad_samples(work: Callable[[Samples], Result], samples: Samples) -> Result:
    """Return `work(samples)`, or raise an error that names the first bad sample.

    The back ends notice a bad sample as they read it, at no cost. Only then are the samples searched.
    """
    try:
        return work(samples)
    except BadSampleError:
        checked = _checked_on_host(samples)
    return work(checked)


def _checked_on_host(samples: Samples) -> Samples:
    """Return the samples on the host, as finite numbers, or raise an error that names the first bad one."""
    samples = samples.on_host()
    grid, points = samples.grid, samples.points
    if grid.boundary == "absorbing":
        # A NaN is a particle that was absorbed earlier. Just outside the wall, it is absorbed again.
        points = np.where(np.isnan(points), np.nextafter(grid.low, -np.inf), points)
    if grid.ndim == 1:
        require_finite("samples", points[:, 0])
    else:
        require_finite("samples", points)
    return replace(samples, points=points)


def _pilot_grid(samples: Samples) -> Grid:
    """Return evenly spaced nodes over the domain or, where there is none, over the samples."""
    grid = samples.grid
    low, high = grid.low, grid.high
    if grid.boundary is None:
        if samples.weights is not None:
            points = samples.on_host().points[samples.host_weights() > 0]
            low, high = points.min(axis=0), points.max(axis=0)
        elif samples.device is None:
            low, high = samples.points.min(axis=0), samples.points.max(axis=0)
        else:
            low, high = arrays.extent(samples.device, samples.points, grid.ndim)
        if not (np.abs([low, high]) <= MAX_VALUE).all():
            raise BadSampleError
        # Samples that are all equal still need nodes that differ.
        high = np.maximum(high, low + 1e-11 * np.abs(low) + 1 / MAX_VALUE)
    axes = np.linspace(low, high, _PILOT_NODES[grid.ndim], axis=1).copy()  # The copy makes each axis contiguous.
    return Grid(tuple(axes), grid.boundary)


def _require_samples_without_nodes(
    samples: ArrayLike, weights: ArrayLike | None, boundary: str | None, bounds: ArrayLike | None
) -> Samples:
    """Return samples whose grid is only the domain's ends. Without a domain, it is a single node on each axis."""
    points = checks.require_points("samples", samples, None)
    ndim = points.shape[1]
    if (boundary is None) != (bounds is None):
        raise InputError("give boundary and bounds together, or neither.", arguments=("boundary", "bounds"))
    grid = Grid((np.zeros(1),) * ndim, None)
    if boundary is not None:
        grid = checks.require_grid(bounds, (2,) * ndim, checks.require_boundary(boundary), "samples")
    return Samples(grid, points, checks.require_weights(weights, points))


def _rule_widths(samples: Samples, rule: str, dispatcher: Dispatcher) -> np.ndarray:
    spread = _naming_bad_samples(dispatcher.spread, samples)
    # Wrapping or folding a sample rounds it to the domain's scale.
    sizes = np.abs([spread.means, samples.grid.low, samples.grid.high]).max(axis=0)
    if not (spread.deviations > ROUNDING * sizes).all():
        raise InputError(
            "the samples are all equal on an axis, or equal but for rounding, so no rule gives a bandwidth; "
            "gaussian_kde floors it. Samples that are absorbed or have no weight don't count.",
            arguments=("samples",),
        )
    return spread.deviations * rule_factor(rule, np.array(spread.effective_count), samples.grid.ndim)


def _living_on_host(samples: Samples, dispatcher: Dispatcher) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the points that count, within the domain or unwrapped round their circular mean, and their weights."""
    checked = _checked_on_host(samples)
    grid, points = checked.grid, checked.points
    weights = None
    if checked.weights is not None:
        weights = checked.host_weights()
    if grid.boundary:
        points = dispatcher.on_points(checked, lambda work: work.confine(checked), None)
    if grid.boundary == "periodic":
        points = circle.unwrap(points, grid, circle.circular_means(points, grid, weights))
    counts = ~np.isnan(points[:, 0])
    if weights is not None:
        counts &= weights > 0
        weights = weights[counts]
    if counts.all():
        return points, weights
    return points[counts], weights


def _isj_widths(points: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    from speedproof.particles.kde.sheather_jones import isj_bandwidth

    return isj_bandwidth(points, weights)


def _floored_isj_widths(samples: Samples, dispatcher: Dispatcher) -> np.ndarray:
    """Return the Improved Sheather-Jones bandwidths, with the floor that the other rules have."""
    grid = samples.grid
    points, weights = _living_on_host(samples, dispatcher)
    if len(points) == 0:  # All were absorbed, so any kernel gives zeros.
        return grid.spacing
    offsets = points - np.average(points, axis=0, weights=weights)
    variances = np.average(offsets**2, axis=0, weights=weights) / grid.spacing**2
    floors = np.where(variances < grid.narrow_variance, np.sqrt(np.maximum(1 - variances, 0)) * grid.spacing, 0)
    widths = np.maximum(_isj_widths(points, weights), floors)
    return np.where(widths > 0, widths, grid.spacing)
