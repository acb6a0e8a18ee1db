"""The one buffer that a call sends to the GPU: the struct `Setup` of `kernels/setup.cuh`, then the arrays it names."""

import math

import numpy as np

from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import BOUNDARY_CODES
from speedproof.particles.numerics.density import CACHED_BINS, count_multiplier
from speedproof.particles.types import Estimator, Grid

# These mirror kernels/setup.cuh, field for field.
_NUMERIC, _BY_RULE, _HISTOGRAM = range(3)
_AXIS = np.dtype(
    [
        ("nodes", np.int64),
        ("size", np.int64),
        ("boundary", np.int64),
        ("mirrors", np.int64),
        ("low", float),
        ("high", float),
        ("nodes_per_unit", float),
        ("period", float),
    ]
)
_SETUP = np.dtype(
    [
        ("grids", _AXIS, (2, 2)),
        ("axes", np.int64),
        ("allows_nan", np.int64),
        ("cumulative", np.int64),
        ("drift", np.int64),
        ("substeps", np.int64),
        ("bandwidth", np.int64),
        ("bin_capacity", np.int64),
        ("unwraps", np.int64),
        ("starts_at_wall", np.int64),
        ("has_weights", np.int64),
        ("seed", np.uint64),
        ("noise", float, 2),
        ("shift", float, 2),
        ("widths", float, 2),
        ("spacing", float, 2),
        ("count_multiplier", float),
        ("narrow_variance", float),
        ("bins_per_width", float),
        ("min_bins_per_width", float),
        ("cached_bins", float),
        ("largest_gaps", float, 2),
        ("weight_scale", float),
        ("count", float),
        ("cell_size", float),
    ]
)


class Tables:
    """A call's settings and arrays, gathered on the host so that they go up in a single transfer."""

    def __init__(self, grid: Grid, pilot: Grid | None = None) -> None:
        """Start with the nodes of the result, and those of a pilot estimate."""
        self._setup = np.zeros(1, _SETUP)
        self._setup["axes"] = grid.ndim
        self._arrays: dict[int, np.ndarray] = {}  # By offset.
        self._doubles = 0
        self._add(self._setup)
        self._set_grid(0, grid)
        self._set_grid(1, pilot or grid)

    def set_cloud(self, count: int, shift: np.ndarray) -> None:
        """Set the number of particles, and a point near them, about which their moments are summed."""
        self._setup["count"] = count
        self._setup["shift"] = _on_two_axes(shift, 0)

    def set_weights(self, scale: float) -> None:
        """Say that the samples have weights, and which factor brings their mean to 1."""
        self._setup["has_weights"] = True
        self._setup["weight_scale"] = scale

    def allow_nan(self) -> None:
        """Take a NaN among a caller's points for an absorbed particle, and not for a fault."""
        self._setup["allows_nan"] = True

    def set_drift(self, drift: np.ndarray) -> None:
        """Add a walk's table of drifts."""
        self._setup["drift"] = self._add(drift)

    def table_within(self, packed: np.ndarray, name: str) -> np.ndarray:
        """Return a view of the table "drift" or "substeps" within a copy of `packed()`."""
        offset = self._setup[name].item()
        table = self._arrays[offset]
        return packed[offset:].view(table.dtype)[: table.size].reshape(table.shape)

    def set_walk(self, walk: Walk) -> None:
        """Add what the kernels need to place the particles and draw their noise."""
        self._setup["cumulative"] = self._add(walk.cumulative)
        self._setup["substeps"] = self._add(walk.substeps)
        self._setup["starts_at_wall"] = walk.starts_at_wall
        self._setup["seed"] = walk.seed
        self._setup["noise"] = _on_two_axes(walk.noise, 0)

    def set_estimator(self, estimator: Estimator, bin_capacity: int, cell_size: float) -> None:
        """Set how each frame's kernel is chosen, the bins that a frame has room for, and what divides the density."""
        setup, grid = self._setup, estimator.grid
        if not isinstance(estimator.bandwidth, str):
            setup["bandwidth"] = _NUMERIC
            setup["widths"] = _on_two_axes(estimator.bandwidth, 1)
        elif estimator.rule == "histogram":
            setup["bandwidth"] = _HISTOGRAM
        else:
            setup["bandwidth"] = _BY_RULE
        setup["spacing"] = _on_two_axes(grid.spacing, 1)
        setup["narrow_variance"] = grid.narrow_variance
        setup["count_multiplier"] = count_multiplier(estimator.rule, grid.ndim)
        setup["bin_capacity"] = bin_capacity
        setup["cell_size"] = cell_size
        setup["bins_per_width"] = setup["min_bins_per_width"] = estimator.bins_per_width
        if estimator.may_coarsen:
            setup["min_bins_per_width"] /= 2
        setup["cached_bins"] = CACHED_BINS[grid.ndim]
        setup["unwraps"] = estimator.unwraps
        setup["largest_gaps"] = _on_two_axes(grid.largest_gaps, 1)

    def packed(self) -> np.ndarray:
        """Return the bytes of everything, as one array of doubles."""
        buffer = np.zeros(self._doubles)
        for offset, array in self._arrays.items():
            buffer[offset:].view(np.uint8)[: array.nbytes] = np.ravel(array).view(np.uint8)
        return buffer

    def _add(self, array: np.ndarray) -> int:
        """Append an array, and return its offset in doubles. That is even, so a kernel may load two at once."""
        offset = self._doubles
        self._arrays[offset] = array
        self._doubles += 2 * math.ceil(array.nbytes / 16)
        return offset

    def _set_grid(self, index: int, grid: Grid) -> None:
        boundary = BOUNDARY_CODES[grid.boundary]
        mirrors = 1
        if grid.boundary in ("reflecting", "absorbing"):
            mirrors = 2
        # A 1-D grid gets a first axis of a single node.
        for axis, nodes in enumerate((np.zeros(1), *grid.axes)[-2:]):
            length = nodes[-1] - nodes[0]
            nodes_per_unit = 0
            if length:
                nodes_per_unit = (len(nodes) - 1) / length
            integers = (self._add(nodes), len(nodes), boundary, mirrors)
            self._setup["grids"][0, index, axis] = (*integers, nodes[0], nodes[-1], nodes_per_unit, mirrors * length)


def _on_two_axes(values: np.ndarray, filler: float) -> np.ndarray:
    """Return one value for each of the kernels' two axes. In 1-D, the first is `filler`."""
    return np.append(filler, values)[-2:]
