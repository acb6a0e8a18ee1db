"""The checked, frozen inputs that the back ends take, and the results that they give."""

import math
from dataclasses import dataclass, replace

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.device.dispatch import device_of

ROUNDING = 2e-15
"""Numbers whose standard deviation is below this fraction of their size are equal but for rounding."""
_FLOAT32_ROUNDING = 2e-7
_MAX_ROUNDING_IN_GAPS = 1e-3
_MIN_DENSITY_AT_WALL = 0.01  # As a fraction of the peak.


@dataclass(frozen=True, eq=False)
class Grid:
    """Ascending nodes on one or two axes. With a boundary, the first and the last node are the domain's ends."""

    axes: tuple[np.ndarray, ...]
    boundary: str | None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes on each axis."""
        return tuple(map(len, self.axes))

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """The shape as the kernels see it. They know two axes, and take a 1-D grid for a single row."""
        return (1, *self.shape)[-2:]

    @property
    def low(self) -> np.ndarray:
        """The first node of each axis."""
        return np.array([axis[0] for axis in self.axes])

    @property
    def high(self) -> np.ndarray:
        """The last node of each axis."""
        return np.array([axis[-1] for axis in self.axes])

    @property
    def spacing(self) -> np.ndarray:
        """The mean distance between the nodes of each axis."""
        return np.array([_mean_spacing(axis) for axis in self.axes])

    @property
    def largest_gaps(self) -> np.ndarray:
        """The largest distance between two neighbouring nodes of each axis, or 0 for a lone node."""
        return np.array([np.diff(axis).max(initial=0) for axis in self.axes])

    @property
    def narrow_variance(self) -> float:
        """The samples' variance, in squared spacings, below which a rule's bandwidth gets a floor.

        With a boundary the nodes must show the whole mass, so the floor starts at one spacing. Without one the
        result must be SciPy's, so only samples that are equal but for rounding get it.
        """
        if self.boundary:
            return 1.0
        return max(min(map(_rounding_in_spacings, self.axes)) ** 2, 1e-100)

    def cell_widths(self) -> list[np.ndarray]:
        """Return, for each axis, the width of the cell round each node. These are the trapezoid rule's weights."""
        return [np.diff(np.concatenate([axis[:1], (axis[:-1] + axis[1:]) / 2, axis[-1:]])) for axis in self.axes]

    def integrate(self, values: np.ndarray) -> np.ndarray:
        """Integrate `values` over its trailing axes, by the trapezoid rule."""
        for widths in reversed(self.cell_widths()):
            values = values @ widths
        return values


def _rounding_in_spacings(nodes: np.ndarray) -> float:
    """Return the standard deviation below which samples among these nodes differ only by rounding."""
    size = max(abs(nodes[0]), abs(nodes[-1]))
    if len(nodes) == 1:
        return ROUNDING * size / _mean_spacing(nodes)
    # The samples may once have been float32. But nodes that could show so small a spread mean that it is real.
    return min(_FLOAT32_ROUNDING * size, _MAX_ROUNDING_IN_GAPS * (nodes[1:] - nodes[:-1]).min()) / _mean_spacing(nodes)


def _mean_spacing(nodes: np.ndarray) -> float:
    if len(nodes) == 1:
        # A lone node has no spacing, so use a thousandth of its distance from zero, and at least 0.001.
        return max(abs(nodes[0]), 1) / 1000
    return (nodes[-1] - nodes[0]) / (len(nodes) - 1)


@dataclass(frozen=True, eq=False)
class Estimator:
    """How particles become a density on `grid`."""

    grid: Grid
    bandwidth: str | np.ndarray
    """A rule, "adaptive", "histogram", or the kernel's standard deviation on each axis."""
    bins_per_width: float = math.inf
    """Bins in one standard deviation of the kernel. If infinite, each particle's kernel is summed directly."""
    pilot: Grid | None = None
    """The nodes of an adaptive bandwidth's pilot estimate."""
    floor_grid: Grid | None = None
    """The grid whose spacing sets the floor of a rule's bandwidth, if that is not `grid`."""
    may_coarsen: bool = False
    """Whether the bins may be up to twice as wide where they are many. See `numerics.density.choose_fineness`."""

    @property
    def rule(self) -> str | None:
        """The bandwidth's name, or None if it is numeric."""
        if isinstance(self.bandwidth, str):
            return self.bandwidth
        return None

    @property
    def uses_spread(self) -> bool:
        """Whether the kernel depends on the particles' covariance."""
        return self.rule not in (None, "histogram")

    @property
    def unwraps(self) -> bool:
        """Whether the particles are measured from their circular mean."""
        return self.uses_spread and self.grid.boundary == "periodic"

    @property
    def subtracts_images(self) -> bool:
        """Whether this is a kernel estimate between absorbing walls."""
        return self.grid.boundary == "absorbing" and self.rule != "histogram"

    @property
    def uses_bins(self) -> bool:
        """Whether the tuned paths may bin the particles."""
        return math.isfinite(self.bins_per_width)


@dataclass(frozen=True, eq=False)
class Problem:
    """`count` particles that start from `m0` and follow dX = -coefCT grad U dt + sigma dW."""

    grid: Grid
    m0: np.ndarray
    U: np.ndarray | DeviceArray
    """(frames, *nodes): float64 on the host, or contiguous floats on a device."""
    dt: float
    sigma: float
    coefCT: float
    count: int
    seed: int
    first_particle: int = 0
    """A multiple of `TILE`. A shard of a larger problem has the particles from this number on."""
    substeps: np.ndarray | None = None
    """(steps, 3): each step's number of substeps, the fraction of dt that each takes, and that of the last one.

    The dispatcher sets it from U. None means that every step is taken whole.
    """

    @property
    def moves(self) -> int:
        """The number of times that each particle is placed or moved."""
        if self.substeps is None:
            return self.frames
        return 1 + int(self.substeps[:, 0].sum())

    @property
    def starts_at_wall(self) -> bool:
        """Whether m0 is far from zero on an absorbing wall. Then the first frame adds its mirror images."""
        if self.grid.boundary != "absorbing":
            return False
        at_walls = max(self.m0.take([0, -1], axis).max() for axis in range(self.m0.ndim))
        return bool(at_walls > _MIN_DENSITY_AT_WALL * self.m0.max())

    @property
    def frames(self) -> int:
        """The number of times at which the particles are seen: one more than the steps."""
        return len(self.U)

    @property
    def device(self) -> Device | None:
        """The device that U is on, if any."""
        return device_of(self.U)

    def on_host(self) -> "Problem":
        """Return this problem, with U downloaded as float64 if it is on a device."""
        device = self.device
        if device is None:
            return self
        return replace(self, U=device.download(self.U).astype(np.float64, copy=False))

    def differs_only_in_potential(self, other: "Problem") -> bool:
        """Return whether `other` is this problem with other values of U, as in a game's next iteration."""
        rest = vars(self).keys() - {"U", "substeps"}
        shares_rest = all(getattr(self, name) is getattr(other, name) for name in rest)
        return shares_rest and self.U.shape == other.U.shape


@dataclass(frozen=True, eq=False)
class Weights:
    """One weight for each sample. Times `scale`, their mean is 1."""

    values: np.ndarray | DeviceArray
    """Contiguous: float64 on the host, or floats on the device that the samples are on."""
    scale: float

    def on_host(self) -> "Weights":
        """Return these weights, downloaded as float64 if they are on a device."""
        device = device_of(self.values)
        if device is None:
            return self
        return Weights(device.download(self.values).astype(np.float64, copy=False), self.scale)


@dataclass(frozen=True, eq=False)
class Samples:
    """A caller's points, (count, axes), on the host or on a device. They obey the boundary of `grid`."""

    grid: Grid
    points: np.ndarray | DeviceArray
    weights: Weights | None = None
    frames = 1
    moves = 1
    starts_at_wall = False

    @property
    def count(self) -> int:
        """The number of points."""
        return len(self.points)

    @property
    def device(self) -> Device | None:
        """The device that the points are on, if any."""
        return device_of(self.points)

    def on_host(self) -> "Samples":
        """Return these samples, downloaded as float64 if they are on a device."""
        device = self.device
        if device is None:
            return self
        points = device.download(self.points).astype(np.float64, copy=False)
        return Samples(self.grid, points, self.weights and self.weights.on_host())

    def host_weights(self) -> np.ndarray:
        """Return each sample's weight on the host, scaled to a mean of 1."""
        if self.weights is None:
            return np.ones(self.count)
        return self.weights.on_host().values * self.weights.scale


@dataclass(frozen=True, eq=False)
class Spread:
    """What a rule needs to know of the samples that are not absorbed. On a periodic axis, they are unwrapped."""

    means: np.ndarray
    deviations: np.ndarray
    """The standard deviation on each axis."""
    effective_count: float
    """The square of the weights' sum, over the sum of their squares."""


Cloud = Problem | Samples
"""Particles: either those that a problem moves, or a caller's points, which make a single frame."""


@dataclass(frozen=True, eq=False)
class PathPiece:
    """The positions, (frames, particles, axes), of some particles at some frames. Absorbed particles are NaN."""

    first_frame: int
    first_particle: int
    positions: np.ndarray


class BadSampleError(Exception):
    """A back end met a sample that is NaN, infinite or too large. The public function then finds and names it."""
