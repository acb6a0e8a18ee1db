"""The tuned CPU back end: which passes to make over the particles.

Bins must suit the bandwidth, which is known only once every particle has moved. So a few scouts walk ahead, and
the bins are chosen from them. The rare frame that they misjudge is done again.

A caller's samples may have outliers. Bins that reached those would be too many, so they cover only the bulk, and the
kernels of the strays outside them are summed directly.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speedproof.cpu.threads import run_ranges
from speedproof.device import stage
from speedproof.particles.cpu.circle import sample_mean, sum_sample_directions
from speedproof.particles.cpu.geometry import Geometry, interpolate
from speedproof.particles.cpu.passes import Particles, Pilot, survey, sweep, weights_of
from speedproof.particles.cpu.plans import PLAN, Ranges, blank_plans, kernel_deviations, kernel_peaks, make_plans
from speedproof.particles.numerics import cells, circle
from speedproof.particles.numerics.cells import Walk
from speedproof.particles.numerics.constants import ADAPTIVE, BIN, LOG_PILOT, MAX_PIECE_VALUES, NOTHING, RECORD, TILE
from speedproof.particles.numerics.density import histogram_weights, spread_of
from speedproof.particles.numerics.walls import restore_mass
from speedproof.particles.types import Cloud, Estimator, Grid, PathPiece, Samples, Spread

SCOUTS = 2 * TILE
_FEW_SAMPLES = 2**15  # Up to this many, it is quicker to survey them all than to guess.
_SECONDS_PER_INTERPOLATED_COORDINATE = 4e-9
_SECONDS_PER_DIRECTION = 1e-9
_SAMPLES_PER_BIN = 8  # With fewer, the bins cost more than a survey of all the samples, which may save many of them.
_FEW_BINS = 2**14
_OUTLYING_SCOUTS = 0.002  # The fraction of the scouts at each end that don't count towards the bulk.


class CpuBackend:
    """Numba kernels on all cores. See `dispatch.Backend`."""

    device = None

    def __init__(self, dtype: type, chunk_size: int) -> None:
        """Walk with positions of `dtype`, and yield paths in pieces of about `chunk_size` particles at most."""
        self._dtype = dtype
        self._chunk_size = chunk_size

    def estimate(self, cloud: Cloud, estimator: Estimator) -> np.ndarray:
        """Return the density, (frames, *nodes)."""
        if isinstance(cloud, Samples):
            return _estimate(cloud, estimator)
        density = _estimate(cells.problem_in_cells(cloud, self._dtype), cells.estimator_in_cells(estimator))
        density /= estimator.grid.spacing.prod()
        return density

    def paths(self, cloud: Cloud) -> Iterator[PathPiece]:
        """Yield every position at every frame, in pieces."""
        if isinstance(cloud, Samples):
            return _record_paths(cloud, cloud.count)
        walk = cells.problem_in_cells(cloud, self._dtype)
        return cells.paths_in_units(paths_in_cells(walk, self._chunk_size), cloud.grid)

    def spread(self, samples: Samples) -> Spread:
        """Return what a rule needs to know of the samples."""
        blanks = blank_plans(samples)
        if samples.grid.boundary == "periodic":
            _centre_on_samples(blanks, samples)
        return spread_of(survey(samples, samples.count, blanks), samples.grid.ndim)

    def interpolate(self, samples: Samples, values: np.ndarray) -> np.ndarray:
        """Interpolate `values` at each sample."""
        geometry = Geometry(samples.grid.axes, samples.grid.boundary)
        points = samples.points
        out = np.empty(len(points))

        def interpolate_range(start: int, stop: int) -> None:
            interpolate(geometry.axes, values.ravel(), points[start:stop], out[start:stop])

        run_ranges(interpolate_range, len(points), _SECONDS_PER_INTERPOLATED_COORDINATE * points.size)
        return out


def paths_in_cells(walk: Walk, chunk_size: int) -> Iterator[PathPiece]:
    """Yield a walk's positions, in pieces of up to `chunk_size` particles, rounded up to full tiles."""
    # The cap leaves a piece room for several frames.
    return _record_paths(walk, TILE * math.ceil(min(chunk_size, MAX_PIECE_VALUES // 8) / TILE))


def _record_paths(cloud: Walk | Samples, particles_per_piece: int) -> Iterator[PathPiece]:
    grid = cloud.grid
    geometry = Geometry(grid.axes, grid.boundary)
    for start in range(0, cloud.count, particles_per_piece):
        particles = Particles(cloud, min(particles_per_piece, cloud.count - start), start)
        for window in particles.windows(np.full(cloud.frames, particles.count * grid.ndim), MAX_PIECE_VALUES):
            plans = np.zeros(window.stop - window.start, PLAN)
            plans["action"] = RECORD
            recorded = np.empty((len(plans), particles.count, grid.ndim))
            particles.run(window.start, plans, geometry, recorded=recorded)
            yield PathPiece(window.start, start, recorded)


def _estimate(cloud: Walk | Samples, estimator: Estimator) -> np.ndarray:
    particles = Particles(cloud, cloud.count)
    grid = estimator.grid
    if estimator.pilot is None:
        sums, plans, moments = _kernel_sums(particles, estimator)
    else:
        sums, plans, moments = _adaptive_sums(particles, estimator, estimator.pilot)

    if estimator.rule != "histogram":
        sums *= (kernel_peaks(plans, grid.ndim) / cloud.count)[:, None, None]
        density = sums.reshape(-1, *grid.shape)
        if estimator.subtracts_images:
            restore_mass(density, grid, moments["count"] / cloud.count, kernel_deviations(plans)[:, -grid.ndim :])
        return density
    if grid.boundary == "periodic":  # The cell at the seam was counted at its first node.
        sums[:, :, -1] = sums[:, :, 0]
        sums[:, -1] = sums[:, 0]
    return sums.reshape(-1, *grid.shape) * (histogram_weights(grid) / cloud.count)


def _kernel_sums(particles: Particles, estimator: Estimator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sum of kernels of height 1 at each frame and node, the plans with those kernels, and the moments."""
    cloud = particles.cloud
    sums = np.zeros((cloud.frames, *estimator.grid.plane_shape))
    blanks = blank_plans(cloud)
    with stage("Choose bins"):
        if isinstance(cloud, Walk):
            plans = _plan_walk(cloud, estimator, blanks)
        else:
            plans = _plan_samples(cloud, estimator, blanks)
    moments, suited = sweep(particles, plans, estimator, sums)

    if not suited.all():
        # The true moments give plans that must suit. The particles walk again, as far as the last bad frame.
        frames = np.flatnonzero(~suited)[-1] + 1
        second_plans = _exact_plans(cloud, estimator, blanks, moments)[:frames]
        second_plans["action"][suited[:frames]] = NOTHING
        sweep(particles, second_plans, estimator, sums)
    return sums, plans, moments


def _plan_walk(walk: Walk, estimator: Estimator, blanks: np.ndarray) -> np.ndarray:
    """Return the plans that the scouts suggest. On periodic axes, `blanks` get the circular means."""
    scouts = min(walk.count, SCOUTS)
    blanks["unwraps"] = blanks["finds_centre"] = estimator.unwraps
    moments = survey(walk, scouts, blanks)
    blanks["finds_centre"] = False
    return make_plans(blanks, moments, estimator, walk.count, scouts)


def _plan_samples(samples: Samples, estimator: Estimator, blanks: np.ndarray) -> np.ndarray:
    """Return the plan for a caller's samples. On periodic axes, `blanks` get the circular means."""
    if estimator.rule == "histogram":
        return make_plans(blanks, np.zeros(0), estimator, samples.count, samples.count)
    if estimator.unwraps:
        _centre_on_samples(blanks, samples)
    # Scouts say little about weighted samples, of which a few may outweigh all the rest.
    if samples.count > _FEW_SAMPLES and samples.weights is None:
        scouts = _choose_scouts(samples)
        moments = survey(scouts, scouts.count, blanks)
        guess = make_plans(blanks, moments, estimator, samples.count, scouts.count, allows_strays=True)
        if _has_few_bins(guess, samples):
            return guess
    return _exact_plans(samples, estimator, blanks, survey(samples, samples.count, blanks))


def _exact_plans(cloud: Walk | Samples, estimator: Estimator, blanks: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return plans that suit the particles, from the moments of them all."""
    if isinstance(cloud, Walk):
        return make_plans(blanks, moments, estimator, cloud.count, cloud.count)
    plans = make_plans(blanks, moments, estimator, cloud.count, cloud.count, allows_strays=True)
    if _has_few_bins(plans, cloud) or not estimator.uses_bins or cloud.count < SCOUTS:
        return plans
    bulk = _bulk(cloud, blanks[0])
    return make_plans(blanks, moments, estimator, cloud.count, cloud.count, allows_strays=True, bulk=bulk)


def _has_few_bins(plans: np.ndarray, samples: Samples) -> bool:
    plan = plans[0]
    return plan["action"] == BIN and plan["bins0"] * plan["bins1"] <= max(samples.count / _SAMPLES_PER_BIN, _FEW_BINS)


def _choose_scouts(samples: Samples) -> Samples:
    # A caller's samples may be sorted, so the scouts come from all over. An odd stride also covers interleaved sets.
    stride = (samples.count // SCOUTS) | 1
    return Samples(samples.grid, np.ascontiguousarray(samples.points[::stride]))


def _bulk(samples: Samples, blank: np.void) -> Ranges | None:
    """Return ranges that hold all samples but the outliers, as far as the scouts can tell."""
    grid = samples.grid
    points = next(_record_paths(_choose_scouts(samples), samples.count)).positions[0]  # Within the boundary.
    points = points[~np.isnan(points[:, 0])]
    if len(points) == 0:
        return None
    if blank["unwraps"]:
        points = circle.unwrap(points, grid, np.array([blank["centre0"], blank["centre1"]])[-grid.ndim :])
    outlying = int(_OUTLYING_SCOUTS * len(points))
    low, high = np.sort(points, axis=0)[[outlying, -1 - outlying]]
    room = (high - low) / 2
    return np.column_stack([low - room, high + room])[[0, -1], :, None]


def _centre_on_samples(plans: np.ndarray, samples: Samples) -> None:
    """Make the plans unwrap the samples round their circular mean."""
    geometry = Geometry(samples.grid.axes, samples.grid.boundary)
    weights, scale = weights_of(samples)
    sums = np.empty((2, math.ceil(samples.count / TILE), 2))  # A row for each tile, whatever the threads.
    columns = dict(zip(range(2 - samples.grid.ndim, 2), range(2), strict=False))  # Of each axis in use.

    def sum_tiles(start: int, stop: int) -> None:
        part = slice(start * TILE, stop * TILE)
        part_weights = None
        if weights is not None:
            part_weights = weights[part]
        for axis, column in columns.items():
            out = sums[axis, start:stop]
            sum_sample_directions(geometry.axes[axis], samples.points[part], column, part_weights, scale, out)

    run_ranges(sum_tiles, sums.shape[1], _SECONDS_PER_DIRECTION * samples.points.size)
    plans["unwraps"] = True
    for axis, column in columns.items():
        sines, cosines = sums[axis].sum(axis=0)
        first = samples.points[0, column]
        plans[f"centre{axis}"] = sample_mean(geometry.axes[axis], sines, cosines, float(samples.count), first)


def _adaptive_sums(
    particles: Particles, estimator: Estimator, pilot_grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sums of Abramson's kernels, the plans with the unscaled kernel, and the moments.

    That takes three passes: for the pilot estimate, for its geometric mean at the particles, and for the kernels.
    """
    pilot_estimator = replace(estimator, grid=pilot_grid, floor_grid=estimator.grid)
    pilot_sums, plans, moments = _kernel_sums(particles, pilot_estimator)
    pilot = Pilot(Geometry(pilot_grid.axes, pilot_grid.boundary), pilot_sums.reshape(len(plans), -1))
    sums = np.zeros((len(plans), *estimator.grid.plane_shape))
    for action in (LOG_PILOT, ADAPTIVE):
        plans["action"] = np.where(moments["count"] > 0, action, NOTHING)
        sweep(particles, plans, estimator, sums, pilot)
    return sums, plans, moments
