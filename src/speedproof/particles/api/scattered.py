"""The density of a caller's samples at scattered points."""

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import MAX_VALUE, require_choice, require_finite, require_number
from speedproof.device import Device
from speedproof.device.arrays import download_if_on_device, on_stream_of, require_host_array
from speedproof.device.base import DeviceArray
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.api.callers import as_kind_of
from speedproof.particles.kde.domain import Domain
from speedproof.particles.kde.estimate import ScatteredEstimator
from speedproof.particles.kde.types import WeightedSamples

MAX_AXES = 16
MAX_BOUNDED_AXES = 3  # A point's images multiply with each axis.
MAX_COORDINATES = 500_000_000

_BANDWIDTHS = ("scott", "silverman", "isj", "adaptive")


def kde_at(
    samples: ArrayLike,
    points: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bandwidth: str | ArrayLike = "scott",
    boundary: str | None = None,
    bounds: ArrayLike | None = None,
    backend: str | Device = "auto",
) -> np.ndarray | DeviceArray:
    """Estimate the density of samples at scattered points, with a Gaussian kernel, in 1 to 16 dimensions.

    Without a boundary the result is `scipy.stats.gaussian_kde(samples.T, weights=weights)(points.T)`. The error is
    relative to each value, also far out in the tails, so the result's logarithm can be used.

    Parameters
    ----------
    samples : array_like, shape (count,) or (count, axes)
        The samples. They may be on a GPU.
    points : array_like, shape (points,) or (points, axes)
        Where to estimate the density. A single point may be (axes,), or a number in 1-D.
    weights : array_like, shape (count,), optional
        A weight of 0 or more for each sample. They needn't sum to 1. A rule uses their effective count, as in SciPy.
    bandwidth : {"scott", "silverman", "isj", "adaptive"}, float or array_like of shape (axes,)
        A rule, or the kernel's standard deviation in the units of the samples. SciPy's number is a factor instead.
    boundary : {"periodic", "reflecting", "absorbing"}, optional
        For up to three axes. The kernels get wrapped, mirrored or subtracted images, and the density beyond a wall
        is 0. With "absorbing", a sample that is outside or NaN counts as lost mass, and the density is scaled to
        the mass that is left.
    bounds : array_like, shape (2,) or (axes, 2), optional
        The domain of the boundary: `(low, high)`, or one such pair for each axis. An end that is None or infinite has
        no wall, so `(0, None)` suits samples that are positive.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute.

    Returns
    -------
    ndarray, shape (points,)
        The density at each point. If the samples are on a GPU, so is the result, as the same kind of array.

    Raises
    ------
    InputError
        If a value is not finite, the shapes don't fit, a rule meets samples that have no spread in some direction,
        or another argument is wrong.

    Warns
    -----
    SpeedproofWarning
        If "isj" finds no bandwidth, so that Silverman's rule is used.

    Examples
    --------
    >>> from speedproof import particles
    >>> particles.kde_at([[0, 0, 0]], [[0, 0, 0], [1, 0, 0]], bandwidth=1).round(4).tolist()
    [0.0635, 0.0385]
    """
    with on_stream_of(samples):
        positions = _require_rows("samples", checks.require_array("samples", samples), None)
        ndim = positions.shape[1]
        places = positions
        if points is not samples or device_of(positions) is not None:
            places = _require_rows("points", require_host_array("points", points), ndim)
        domain = _require_domain(boundary, bounds, ndim)
        bandwidth = _require_bandwidth(bandwidth, ndim, domain)
        estimator = ScatteredEstimator(backend, domain)
        cloud, mass = _living_samples(WeightedSamples(positions, _require_weights(weights, positions)), domain)
        _check_finite("points", places)

        if cloud is None:
            return as_kind_of(samples, np.zeros(len(places)))
        density = estimator.density(estimator.fit(cloud, bandwidth), places)
        if mass < 1:
            density *= mass
        return as_kind_of(samples, density)


def _require_rows(name: str, array: np.ndarray | DeviceArray, ndim: int | None) -> np.ndarray | DeviceArray:
    """Return `array` as contiguous (count, axes). `ndim` is that of the samples, or None for the samples themselves."""
    shape = tuple(array.shape)
    if ndim is not None and (shape == (ndim,) or (shape == () and ndim == 1)):
        shape = (1, ndim)
    elif len(shape) == 1:
        shape = (*shape, 1)
    allowed_axes, fix = range(1, MAX_AXES + 1), f"give (count,) or (count, axes), with 1 to {MAX_AXES} axes"
    if ndim is not None:
        allowed_axes, fix = range(ndim, ndim + 1), f"the samples are {ndim}-D, so give (count, {ndim})"
    if len(shape) != 2 or shape[1] not in allowed_axes:
        if array.ndim == 2 and shape[0] in allowed_axes:
            fix += f", such as {name}.T"
        raise InputError(f"{name} has shape {tuple(array.shape)}; {fix}.", arguments=(name,))
    if ndim is None and shape[0] == 0:
        raise InputError(f"{name} is empty; give at least one.", arguments=(name,))
    if shape[0] > checks.MAX_PARTICLES or shape[0] * shape[1] > MAX_COORDINATES:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}; the limits are {checks.MAX_PARTICLES:,} rows, and "
            f"{MAX_COORDINATES:,} coordinates in all.",
            arguments=(name,),
        )
    if device_of(array) is None:
        array = np.ascontiguousarray(array, np.float64)
    return array.reshape(shape)


def _check_finite(name: str, rows: np.ndarray | DeviceArray) -> None:
    """Refuse a bad value. In 1-D, the message gives it a single index."""
    if rows.shape[1] == 1:
        rows = rows.reshape(len(rows))
    checks.require_host_or_device_finite(name, rows)


def _require_weights(weights: object, positions: np.ndarray | DeviceArray) -> np.ndarray | None:
    """Return weights on the host that sum to 1."""
    checked = checks.require_weights(weights, positions)
    if checked is None:
        return None
    return checked.on_host().values * (checked.scale / len(positions))


def _require_domain(boundary: object, bounds: object, ndim: int) -> Domain | None:
    if boundary is None and bounds is None:
        return None
    if boundary is None or bounds is None:
        raise InputError("boundary and bounds go together; give both or neither.", arguments=("boundary", "bounds"))
    boundary = checks.require_boundary(boundary)
    if ndim > MAX_BOUNDED_AXES:
        raise InputError(
            f"the samples have {ndim} axes, but a boundary is for at most {MAX_BOUNDED_AXES}; leave it out.",
            arguments=("boundary",),
        )
    ends = require_host_array("bounds", _with_open_ends_far_away(bounds, boundary))
    if ends.shape not in ((2,), (ndim, 2)):
        raise InputError(
            f"bounds is {ends.tolist()!r:.80}, but the samples are {ndim}-D; give (low, high), or such a pair for "
            "each axis.",
            arguments=("bounds", "samples"),
        )
    low, high = np.broadcast_to(require_finite("bounds", ends), (ndim, 2)).T
    if (high - low < 1 / MAX_VALUE).any():
        raise InputError(f"bounds is {ends.tolist()}; each low end must be below its high one.", arguments=("bounds",))
    return Domain(low, high, boundary)


def _with_open_ends_far_away(bounds: object, boundary: str) -> object:
    """Return `bounds` with a wall beyond every sample in place of each end that is None or infinite."""
    ends = np.array(download_if_on_device(bounds), object)
    if ends.shape[-1:] != (2,) or ends.size > 2 * MAX_AXES:
        return bounds
    for index, end in np.ndenumerate(ends):
        sign = 2 * index[-1] - 1
        if end is None or (isinstance(end, float | np.floating) and end == sign * np.inf):
            if boundary == "periodic":
                raise InputError(
                    f"bounds has the end {end}, but a periodic axis needs two finite ones.",
                    arguments=("bounds", "boundary"),
                )
            ends[index] = sign * MAX_VALUE
    return ends.tolist()


def _require_bandwidth(bandwidth: object, ndim: int, domain: Domain | None) -> str | np.ndarray:
    """Return the name of a rule, or the kernel's standard deviation on each axis."""
    if isinstance(bandwidth, str):
        return require_choice("bandwidth", bandwidth, _BANDWIDTHS)
    given = np.asarray(download_if_on_device(bandwidth), object)
    if given.shape not in ((), (ndim,)):
        raise InputError(
            f"bandwidth has shape {given.shape}; give one number, or one for each axis.", arguments=("bandwidth",)
        )
    widths = np.array([require_number("bandwidth", width, 1 / MAX_VALUE) for width in np.broadcast_to(given, ndim)])
    if domain is not None:
        return np.minimum(widths, domain.flat_widths)
    return widths


def _living_samples(samples: WeightedSamples, domain: Domain | None) -> tuple[WeightedSamples | None, float]:
    """Check the samples, and bring them into the domain. Return those that survive, if any, and their mass."""
    if domain is None:
        _check_finite("samples", samples.positions)
        return samples, 1.0
    positions, weights = samples.on_host().positions, samples.weights
    if domain.boundary != "absorbing":
        _check_finite("samples", positions)
        return WeightedSamples(domain.confine(positions), weights), 1.0

    _check_finite("samples", np.where(np.isnan(positions), 0, positions))
    is_alive = domain.contains(positions)
    mass = float(np.average(is_alive, weights=weights))
    if mass == 0:
        return None, mass
    if weights is not None:
        weights = weights[is_alive] / mass
    return WeightedSamples(positions[is_alive], weights), mass
