"""From a caller's arguments to the objects of `types`, or to an error that names the argument."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from speedproof.core.arguments import (
    MAX_VALUE,
    bad_value_error,
    require_choice,
    require_finite,
    require_int,
    require_number,
)
from speedproof.device.arrays import require_host_array
from speedproof.device.base import DeviceArray
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.particles.cuda import arrays
from speedproof.particles.numerics.constants import BOUNDARIES
from speedproof.particles.types import Estimator, Grid, Problem, Weights

MAX_PARTICLES = 250_000_000
MAX_STEPS = 1_000_000
MAX_AXIS_NODES = 2**22
MAX_NODES = 2**24
MAX_DENSITY_VALUES = 2**28
RULES = ("scott", "silverman")
VARIANTS = ("binned", "direct", "mixed", "torch")

MIN_SOLVER_NODES = 3  # The one-sided gradient at a wall reads three nodes.
_MAX_CELLS_PER_STEP = 1e12
_MAX_MASS_ERROR = 0.1
_MIN_WEIGHT_SUM = 1e-200
_FLAT_WIDTH = 2  # A kernel this many lengths of a bounded axis wide is flat on it, to 3e-9.
_ARCH_WIDTH = 0.5  # Between absorbing walls, one this wide is nearly a sine's arch, and a wider one only fades.
# By the number of axes. The solver's sampling noise hides the error of bins coarser than those of `gaussian_kde`.
_BINS_PER_WIDTH = {1: 12, 2: 5}
_SHAPES_OF_POINTS = {1: "(count,) on a 1-D grid", 2: "(count, 2) on a 2-D grid", None: "(count,) or (count, 2)"}


def require_boundary(boundary: object) -> str:
    """Return the boundary's name in lower case."""
    if isinstance(boundary, str) and boundary.lower().replace("-", "_") in ("no_flux", "neumann"):
        raise InputError(
            f"unknown boundary {boundary!r}; a wall that nothing crosses is 'reflecting'.", arguments=("boundary",)
        )
    return require_choice("boundary", boundary, BOUNDARIES)


def require_particle_count(num_particles: object) -> int:
    """Return the number of particles, which may be written as a float such as 1e5."""
    if isinstance(num_particles, float) and num_particles.is_integer():
        num_particles = int(num_particles)
    return require_int("num_particles", num_particles, 1, MAX_PARTICLES)


def require_seed(seed: object) -> int:
    """Return the seed, which must fit the generator's key of 64 bits."""
    return require_int("seed", seed, 0, 2**64 - 1)


def check_nodes(name: str, shape: tuple[int, ...], min_nodes: int) -> None:
    """Refuse a grid of this shape if it is too large, or if an axis has fewer than `min_nodes` nodes."""
    if min(shape) < min_nodes:
        needed = f"{min_nodes} nodes"
        if min_nodes == 1:
            needed = "1 node"
        raise InputError(f"{name} has shape {shape}; each axis needs at least {needed}.", arguments=(name,))
    if max(shape) > MAX_AXIS_NODES or math.prod(shape) > MAX_NODES:
        raise InputError(
            f"{name} has shape {shape}; the limits are {MAX_AXIS_NODES:,} nodes on an axis, and {MAX_NODES:,} in all.",
            arguments=(name,),
        )


def check_result_size(steps: int, shape: tuple[int, ...]) -> None:
    """Refuse too many steps, or a result with too many values."""
    if steps > MAX_STEPS or (steps + 1) * math.prod(shape) > MAX_DENSITY_VALUES:
        raise InputError(
            f"{steps:,} steps on {math.prod(shape):,} nodes are too many; the limits are {MAX_STEPS:,} steps, "
            f"and {MAX_DENSITY_VALUES:,} values in the result."
        )


def require_array(name: str, value: object) -> np.ndarray | DeviceArray:
    """Return an array of real numbers. One that is on a device stays there, as contiguous float32 or float64."""
    device = device_of(value)
    if device is not None:
        floats = arrays.as_floats(device, device.borrow(value))
        if floats is not None:
            return floats
    return require_host_array(name, value)


def require_host_or_device_finite(name: str, array: np.ndarray | DeviceArray) -> np.ndarray | DeviceArray:
    """Check the values of a result of `require_array`. Those on a device come to the host only to name a bad one."""
    device = device_of(array)
    if device is None:
        return require_finite(name, array)
    if not (np.abs(arrays.extent(device, array)) <= MAX_VALUE).all():
        require_finite(name, device.download(array))
    return array


def require_field(name: str, value: object, min_nodes: int) -> np.ndarray:
    """Return one finite float64 for each node of a 1-D or 2-D grid, on the host."""
    return require_host_or_device_field(name, require_host_array(name, value), min_nodes)


def require_host_or_device_field(name: str, value: object, min_nodes: int) -> np.ndarray | DeviceArray:
    """Return one finite float for each node of a 1-D or 2-D grid. A field that is on a device stays there."""
    array = require_array(name, value)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {array.shape}; give one value for each node of a 1-D or 2-D grid.", arguments=(name,)
        )
    check_nodes(name, array.shape, min_nodes)
    return require_host_or_device_finite(name, array)


def require_density(name: str, value: object, min_nodes: int) -> np.ndarray:
    """Return a density that can be sampled, scaled to a peak of 1."""
    density = require_field(name, value, min_nodes)
    if density.min() < 0:
        raise bad_value_error(name, density, density < 0, "a density can't be negative")
    if not density.any():
        raise InputError(f"{name} is zero everywhere, so there is nowhere to place a particle.", arguments=(name,))
    return density / density.max()


def require_frames(name: str, value: object, shape: tuple[int, ...], Nt: object) -> np.ndarray | DeviceArray:
    """Return a field of `shape` at each frame. If it is on a device, it stays there.

    If `Nt` is given, a single frame may stand for all. The result is then on the host.
    """
    array = require_array(name, value)
    steps = None
    if Nt is not None:
        steps = require_int("Nt", Nt, 1, MAX_STEPS)
        if array.shape == shape:
            check_result_size(steps, shape)
            return np.broadcast_to(require_finite(name, require_host_array(name, array)), (steps + 1, *shape))

    if array.shape[1:] != shape or len(array) < 2 or steps not in (None, len(array) - 1):
        raise _wrong_frames_error(name, array.shape, shape, steps)
    # The size comes first, since the conversion to float64 may copy the array.
    check_result_size(len(array) - 1, shape)
    return require_host_or_device_finite(name, array)


def _wrong_frames_error(name: str, actual: tuple[int, ...], shape: tuple[int, ...], steps: int | None) -> InputError:
    reason = f"m0 has shape {shape}"
    frames = "Nt + 1"
    if steps is not None:
        reason += f" and Nt is {steps}"
        frames = str(steps + 1)
    message = f"{name} has shape {actual}, but {reason}, so it needs ({frames}, {', '.join(map(str, shape))})."

    if actual == shape:
        message += f" For a {name} that is constant in time, give the number of steps as Nt."
    elif actual[:-1] == shape and actual[1:] != shape:
        message += " Time must be its first axis."
    elif steps is not None:
        message += f" A single frame, {shape}, serves too."
    return InputError(message, arguments=(name, "m0"))


def require_grid(bounds: object, shape: tuple[int, ...], boundary: str | None, field_name: str) -> Grid:
    """Return evenly spaced nodes for the argument `field_name`, of `shape`. One pair of bounds serves every axis."""
    ends = require_host_array("bounds", bounds)
    if ends.shape not in ((2,), (len(shape), 2)):
        expected = "(low, high)"
        if len(shape) == 2:
            expected = "((low, high), (low, high))"
        raise InputError(
            f"bounds is {ends.tolist()!r:.80}, but {field_name} is {len(shape)}-D; give {expected}.",
            arguments=("bounds", field_name),
        )
    ends = np.broadcast_to(require_finite("bounds", ends), (len(shape), 2))

    axes = []
    for (low, high), size in zip(ends.tolist(), shape, strict=True):
        if not low < high:
            raise InputError(
                f"bounds has ({low:g}, {high:g}); the low end must be below the high one.", arguments=("bounds",)
            )
        # Nodes closer than this would be only a few hundred roundings of float64 apart.
        if (high - low) / size < max(1e-13 * max(abs(low), abs(high)), 1 / MAX_VALUE):
            raise InputError(
                f"bounds ({low!r}, {high!r}) are too close for {size:,} nodes; shift or scale them.",
                arguments=("bounds",),
            )
        axes.append(np.linspace(low, high, size))
    return Grid(tuple(axes), boundary)


def is_isj(bandwidth: object) -> bool:
    """Return whether `bandwidth` names the Improved Sheather-Jones rule."""
    return isinstance(bandwidth, str) and bandwidth.strip().lower() == "isj"


def require_bandwidth(bandwidth: object, grid: Grid) -> str | np.ndarray:
    """Return the name of a rule, or the kernel's standard deviation on each axis."""
    if isinstance(bandwidth, str):
        if bandwidth.strip().lower() == "histogram":
            raise InputError(
                "'histogram' is not a bandwidth; give density='histogram', or call histogram.", arguments=("bandwidth",)
            )
        return require_choice("bandwidth", bandwidth, (*RULES, "adaptive"))

    widths = np.array([require_number("bandwidth", width, 1 / MAX_VALUE) for width in _per_axis(bandwidth, grid.ndim)])
    if grid.boundary == "absorbing":
        return np.minimum(widths, _ARCH_WIDTH * (grid.high - grid.low))
    if grid.boundary:
        # A wider kernel would give the same flat density, at the cost of ever more images.
        return np.minimum(widths, _FLAT_WIDTH * (grid.high - grid.low))
    return widths


def _per_axis(bandwidth: Any, ndim: int) -> Iterable[object]:
    if device_of(bandwidth) is not None:
        bandwidth = require_host_array("bandwidth", bandwidth).tolist()
    if not isinstance(bandwidth, list | tuple) and np.ndim(bandwidth) == 0:
        return [bandwidth] * ndim
    if len(bandwidth) != ndim:
        raise InputError(
            f"bandwidth has {len(bandwidth):,} values; give one number, or one for each axis.", arguments=("bandwidth",)
        )
    return bandwidth


def require_variant(variant: object, torch_device: object) -> str:
    """Return the name of the variant. The default is "torch" if there is a `torch_device`, and otherwise "binned"."""
    if variant is not None and variant != "default":
        return require_choice("variant", variant, VARIANTS)
    if torch_device is not None:
        return "torch"
    return "binned"


def require_estimator(grid: Grid, bandwidth: object, density: object, variant: str) -> Estimator:
    """Return the estimator that a solver's `bandwidth` and `density` ask for."""
    if is_isj(bandwidth):
        raise InputError(
            "the solvers don't offer bandwidth='isj', which would need a search on the host at every step. Give "
            "'adaptive', or the number that select_bandwidth(positions, 'isj') finds for a frame of the trajectories.",
            arguments=("bandwidth",),
        )
    bandwidth = require_bandwidth(bandwidth, grid)
    if require_choice("density", density, ("kde", "histogram")) == "histogram":
        bandwidth = "histogram"
    bins_per_width: float = _BINS_PER_WIDTH[grid.ndim]
    if variant == "direct":
        bins_per_width = math.inf
    if isinstance(bandwidth, str) and bandwidth == "adaptive":
        return Estimator(grid, bandwidth, bins_per_width, pilot=grid)
    return Estimator(grid, bandwidth, bins_per_width)


def require_problem(
    m0: object,
    U: object,
    *,
    bounds: object,
    T: object,
    sigma: object,
    coefCT: object,
    num_particles: object,
    boundary: object,
    seed: object,
    Nt: object,
) -> Problem:
    """Return the problem that these arguments of `solve_fp_system` state."""
    count = require_particle_count(num_particles)
    seed = require_seed(seed)
    m0 = require_density("m0", m0, MIN_SOLVER_NODES)
    grid = require_grid(bounds, m0.shape, require_boundary(boundary), "m0")
    U = require_frames("U", U, m0.shape, Nt)
    problem = Problem(
        grid,
        m0,
        U,
        dt=require_number("T", T, 1 / MAX_VALUE) / (len(U) - 1),
        sigma=require_number("sigma", sigma, 0),
        coefCT=require_number("coefCT", coefCT),
        count=count,
        seed=seed,
    )
    check_step_length(problem)
    return problem


def check_step_length(problem: Problem) -> None:
    """Refuse a step so long that float64 would lose the particle's place in the domain."""
    spacing = float(problem.grid.spacing.min())
    values = problem.U[:-1]
    if problem.device is not None:
        values = arrays.extent(problem.device, values)
    longest_drift = abs(problem.coefCT) * problem.dt * float(np.ptp(values)) / spacing
    cells = max(longest_drift, problem.sigma * problem.dt**0.5) / spacing
    if not cells <= _MAX_CELLS_PER_STEP:
        raise InputError(
            f"one step could move a particle {cells:.1e} cells; the limit is {_MAX_CELLS_PER_STEP:g}. "
            "Check the units of U, sigma, T and bounds."
        )


def require_points(name: str, value: DeviceArray, ndim: int | None, min_count: int = 1) -> np.ndarray | DeviceArray:
    """Return `value` as contiguous (count, axes), of a type that the kernels read. `ndim` is that of the grid, if any.

    Points that are on a device stay there. The values are not checked, since the back ends do that as they read them.
    """
    points = require_array(name, value)
    shape = _shape_of_points(name, tuple(points.shape), ndim, min_count)
    if isinstance(points, np.ndarray):
        points = np.ascontiguousarray(points, np.float64)
    return points.reshape(shape)


def require_weights(value: object, points: np.ndarray | DeviceArray) -> Weights | None:
    """Return one weight for each of `points`, where those are: on the host or on their device."""
    if value is None:
        return None
    device = device_of(points)
    if device is not None and device_of(value) is device:
        values = require_array("weights", value)
    else:
        values = require_host_array("weights", value)
    if values.shape != (len(points),):
        raise InputError(
            f"weights has shape {tuple(values.shape)}; give one weight for each of the {len(points):,} samples.",
            arguments=("weights", "samples"),
        )

    if device is not None and device.owns(values):
        total = arrays.total(device, values)
        if _MIN_WEIGHT_SUM < total < math.inf and arrays.extent(device, values)[0, 0] >= 0:
            return Weights(values, len(points) / total)
        values = device.download(values)  # To name a bad one, or to rescale them.
    weights = _require_host_weights(np.ascontiguousarray(values, np.float64))
    if device is None:
        return weights
    return Weights(device.upload(weights.values), weights.scale)


def _require_host_weights(values: np.ndarray) -> Weights:
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(values.sum())
    if _MIN_WEIGHT_SUM < total < math.inf and values.min() >= 0:
        return Weights(values, len(values) / total)
    is_bad = ~(np.isfinite(values) & (values >= 0))
    if is_bad.any():
        raise bad_value_error("weights", values, is_bad, "a weight must be finite, and can't be negative")
    if total == 0:
        raise InputError("weights are all zero; at least one sample must have a weight.", arguments=("weights",))
    return _require_host_weights(values / values.max())  # Their sum was near an end of float64's range.


def _shape_of_points(name: str, shape: tuple[int, ...], ndim: int | None, min_count: int) -> tuple[int, int]:
    """Return (count, axes) for points of `shape`."""
    allowed_axes = [1, 2]
    if ndim is not None:
        allowed_axes = [ndim]
    columns = shape[1:]
    if len(shape) == 1:
        columns = (1,)

    if len(columns) != 1 or columns[0] not in allowed_axes:
        fix = f"give {_SHAPES_OF_POINTS[ndim]}"
        if len(shape) == 2 and shape[0] in allowed_axes:
            fix += f", such as {name}.T"
        raise InputError(f"{name} has shape {shape}; {fix}.", arguments=(name,))
    if not min_count <= shape[0] <= MAX_PARTICLES:
        raise InputError(
            f"{name} has {shape[0]:,} points; give from {min_count} to {MAX_PARTICLES:,}.", arguments=(name,)
        )
    return shape[0], columns[0]


def warn_of_wrong_mass(grid: Grid, density: np.ndarray | DeviceArray) -> None:
    """Warn if a density that must keep its mass doesn't integrate to 1 on the nodes.

    The kernels themselves keep the mass, but nodes that are further apart than a kernel is wide don't show it. A
    density on a device is not checked, since that would bring it to the host.
    """
    if grid.boundary not in ("periodic", "reflecting") or not isinstance(density, np.ndarray):
        return
    masses = np.ravel(grid.integrate(density))
    worst = masses[np.abs(masses - 1).argmax()]
    if abs(worst - 1) > _MAX_MASS_ERROR:
        warnings.warn(
            f"the density integrates to {worst:.2f} on these nodes, because the kernel is narrower than their "
            "spacing. Use more nodes, a wider bandwidth, or a histogram.",
            SpeedproofWarning,
            stacklevel=3,
        )
