"""The solver in a few torch operations, for any torch device. All is float32, since Apple's MPS has no float64.

Positions are in cells. The start and the noise come from the host's generator, so the paths are every back end's.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from speedproof.core.messages import one_line
from speedproof.core.progress import progress
from speedproof.device import Device
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import DeviceError, DeviceMemoryError, InputError
from speedproof.particles.cpu.backend import paths_in_cells
from speedproof.particles.numerics import cells, circle, noise
from speedproof.particles.numerics.constants import HOPELESS_VARIANCE, NEGLIGIBLE_EXPONENT, REACH, TILE
from speedproof.particles.numerics.density import MOMENTS, histogram_weights, kernel_covariances
from speedproof.particles.numerics.substeps import step_fractions
from speedproof.particles.numerics.walls import restore_mass
from speedproof.particles.types import Estimator, Grid, PathPiece, Problem

MAX_PARTICLES = 2**24  # float32 counts no further.
_PAIRS_AT_ONCE = 2**22  # Of a particle and a node, in one temporary tensor.
_GROUPS_PER_WIDTH = 6


class TorchBackend:
    """The variant "torch". It offers the part of `dispatch.Backend` that a solve needs."""

    def __init__(self, torch_device: object, backend: str | Device) -> None:
        """Open `torch_device`, or else the one that `backend` implies, and check that it works."""
        self.device = _choose_device(torch_device, backend)
        try:
            torch.zeros(1, device=self.device).item()
        except Exception as error:  # Each of torch's missing back ends raises a type of its own.
            raise DeviceError(f"torch cannot use the device '{self.device}': {one_line(error, 200)}") from error

    def estimate(self, problem: Problem, estimator: Estimator) -> np.ndarray:
        """Return the density, (frames, *nodes)."""
        estimator = cells.estimator_in_cells(estimator)
        sums = np.zeros((problem.frames, *problem.grid.shape))
        with self._translating_errors(), progress("Moving particles", problem.frames) as advance:
            for frame, x in enumerate(self._positions(problem)):
                alive = x[~x[:, 0].isnan()]
                if len(alive) and estimator.rule == "histogram":
                    sums[frame] = _histogram(alive, estimator.grid).cpu().numpy()
                elif len(alive):
                    mirror_sign = 1
                    if estimator.subtracts_images and not (frame == 0 and problem.starts_at_wall):
                        mirror_sign = -1
                    sums[frame] = _kde(alive, estimator, mirror_sign)
                advance(1)
        return sums / (problem.count * problem.grid.spacing.prod())

    def paths(self, problem: Problem) -> Iterator[PathPiece]:
        """Yield the positions of all particles, a frame at a time."""
        frames = enumerate(self._positions(problem))
        pieces = (PathPiece(frame, 0, x.cpu().double().numpy()[None]) for frame, x in frames)
        with self._translating_errors():
            yield from cells.paths_in_units(pieces, problem.grid)

    def _positions(self, problem: Problem) -> Iterator[torch.Tensor]:
        """Yield the particles, (count, axes), at each frame."""
        if problem.count > MAX_PARTICLES:
            raise InputError(
                f"num_particles is {problem.count:,}; the variant 'torch' takes {MAX_PARTICLES:,}.",
                arguments=("num_particles",),
            )
        walk = cells.problem_in_cells(problem, np.float32)
        start = np.concatenate([piece.positions[0] for piece in paths_in_cells(walk.first_frame(), problem.count)])
        x = torch.from_numpy(start).float().to(self.device)
        drift = torch.from_numpy(walk.drift).to(self.device)
        yield x
        for step, table in enumerate(drift):
            for substep, fraction in enumerate(step_fractions(problem, step)):
                draw = (walk.seed, step, walk.count, walk.grid.ndim, walk.first_particle, substep)
                normals = torch.from_numpy(noise.normals(*draw)).to(self.device)
                deviations = walk.noise * math.sqrt(fraction)
                moved = x + fraction * _interpolate(table, x) + x.new_tensor(deviations.tolist()) * normals
                moved = _confine(moved, walk.grid)
                if walk.grid.boundary == "absorbing" and deviations.all():
                    uniforms = torch.from_numpy(noise.exponentials(*draw)).to(self.device).neg().exp()
                    touched = uniforms < _touch_probability(x, moved, walk.grid.high, deviations**2 / 2)
                    moved = torch.where(touched.any(dim=1, keepdim=True), math.nan, moved)
                x = moved
            yield x

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(f"the device '{self.device}' is out of memory: {one_line(error, 200)}") from error
        except RuntimeError as error:
            if self.device.type == "cpu":  # There it is a bug, not a failing device.
                raise
            raise DeviceError(f"torch failed on the device '{self.device}': {one_line(error, 200)}") from error


def _choose_device(torch_device: object, backend: str | Device) -> torch.device:
    if isinstance(backend, Device):
        backend_name = backend.backend
    else:
        backend_name = resolve_backend(backend)
    if backend_name in ("reference", "emulated"):
        raise InputError(
            f"the variant 'torch' runs on a torch device, not on the back end {backend_name!r}.",
            arguments=("variant", "backend"),
        )
    if torch_device is None and backend_name == "cuda":
        return torch.device("cuda")
    if torch_device is None:
        return torch.device("cpu")

    try:
        device = torch.device(torch_device)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"torch_device is {torch_device!r}; name one such as 'cpu', 'cuda' or 'mps'.", arguments=("torch_device",)
        ) from error
    if backend in ("cpu", "cuda") and backend != device.type:
        raise InputError(
            f"backend is {backend!r}, but torch_device is {torch_device!r}; give just the latter.",
            arguments=("backend", "torch_device"),
        )
    return device


def _interpolate(table: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Interpolate `table`, (*nodes, values), at the points `x`, as a weighted sum over the corners of their cells."""
    corner = torch.minimum(x.nan_to_num().floor(), x.new_tensor(table.shape[:-1]) - 2)
    fraction = x - corner
    index = corner.long()
    total = x.new_zeros(())
    for side in itertools.product((0, 1), repeat=x.shape[1]):
        weight = (1 - (fraction - x.new_tensor(side)).abs()).prod(dim=1, keepdim=True)
        total = total + weight * table[tuple(index[:, axis] + step for axis, step in enumerate(side))]
    return total


def _confine(x: torch.Tensor, grid: Grid) -> torch.Tensor:
    high = x.new_tensor(grid.high.tolist())
    outside = (x < 0) | (x > high)
    if grid.boundary == "absorbing":
        return torch.where(outside.any(dim=1, keepdim=True), math.nan, x)
    if grid.boundary == "periodic":
        return torch.where(outside, x % high, x)
    return torch.where(outside, high - (x % (2 * high) - high).abs(), x)


def _touch_probability(
    start: torch.Tensor, end: torch.Tensor, lengths: np.ndarray, half_variances: np.ndarray
) -> torch.Tensor:
    """Return, for each axis, the probability that a Brownian bridge has touched a wall. See `cpu/bridge.py`."""
    widest = (half_variances / lengths**2).max()
    if widest > HOPELESS_VARIANCE:
        return torch.ones_like(start)
    images = int(math.sqrt(NEGLIGIBLE_EXPONENT * widest)) + 1
    length, half_variance = start.new_tensor(lengths.tolist()), start.new_tensor(half_variances.tolist())

    def term(product: torch.Tensor) -> torch.Tensor:
        return torch.exp(-(product.abs() / half_variance).clamp(max=80))  # Subnormal results are slow.

    probability = torch.zeros_like(start)
    for image in range(-images, images + 1):
        shift = image * length
        probability += term((shift + start) * (shift + end))
        if image:
            probability -= term(shift * (shift + end - start))
    return probability


def _histogram(x: torch.Tensor, grid: Grid) -> torch.Tensor:
    sizes = torch.tensor(grid.shape, device=x.device)
    if grid.boundary == "periodic":  # The cell at the seam is counted at its first node, and then copied.
        sizes = sizes - 1
    nearest = (x + 0.5).long() % sizes
    counts = x.new_zeros(grid.shape).index_put_(tuple(nearest.T), x.new_ones(()), accumulate=True)
    if grid.boundary == "periodic":
        for axis in range(grid.ndim):
            counts.select(axis, -1).copy_(counts.select(axis, 0))
    return counts * x.new_tensor(histogram_weights(grid).astype(np.float32))


def _kde(x: torch.Tensor, estimator: Estimator, mirror_sign: int) -> np.ndarray:
    """Return the particles per cell at each node."""
    grid = estimator.grid
    unwrapped = x
    if estimator.unwraps:
        means = x.new_tensor(circle.circular_means(x[:TILE].cpu().double().numpy(), grid).tolist())
        period = x.new_tensor(grid.high.tolist())
        unwrapped = x - period * ((x - means) / period + 0.5).floor()
    covariance = kernel_covariances(_moments(unwrapped), estimator)[0]
    centres, counts = _merge_neighbours(unwrapped, np.diag(np.linalg.inv(covariance)) ** -0.5)
    sums = _kernel_sums(centres, counts, x.new_ones(1), covariance, grid, mirror_sign)
    if estimator.pilot is not None:
        # Abramson's law. The pilot is at least 1, the height of the particle's own kernel.
        logs = _interpolate(sums[..., None], x)[:, 0].clamp(min=1).log()
        scales = ((logs.mean() - logs) / 2).exp()
        sums = _kernel_sums(x, scales**-grid.ndim, scales, covariance, grid, mirror_sign)
    density = sums.cpu().double().numpy() / math.sqrt(np.linalg.det(2 * math.pi * covariance))
    if estimator.subtracts_images:
        restore_mass(density[None], grid, np.array([float(len(x))]), np.sqrt(np.diag(covariance))[None])
    return density


def _moments(x: torch.Tensor) -> np.ndarray:
    """Return those of the particles' moments that a rule needs."""
    offsets = x - x[0]  # Equal particles then give exactly zero.
    offsets = offsets - offsets.mean(dim=0)
    moments = np.zeros(1, MOMENTS)
    moments["count"] = moments["squared_weights"] = len(x)
    moments["square0"] = float((offsets[:, 0] * offsets[:, 0]).sum())
    moments["cross"] = float((offsets[:, 0] * offsets[:, -1]).sum())
    moments["square1"] = float((offsets[:, -1] * offsets[:, -1]).sum())
    return moments


def _merge_neighbours(x: torch.Tensor, widths: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """Group particles that are much closer than the kernel is wide. Return each group's centre and size."""
    low = x.amin(dim=0)
    box = x.new_tensor((widths / _GROUPS_PER_WIDTH).tolist())
    ones = torch.ones_like(x[:, :1])
    boxes = ((x.amax(dim=0) - low) / box).floor().cpu().double().numpy() + 1
    if not boxes.prod() < len(x):
        return x, ones[:, 0]

    columns = int(boxes[-1])
    place = (x - low) / box
    flat = place[:, -1].long()
    if len(boxes) == 2:
        flat = flat + place[:, 0].long() * columns
    # Each box sums its particles' places within it, which are small enough for float32, and their number.
    sums = x.new_zeros(int(boxes.prod()), x.shape[1] + 1).index_add_(0, flat, torch.cat([place.frac(), ones], dim=1))
    occupied = sums[:, -1].nonzero()[:, 0]
    corners = torch.stack([occupied // columns, occupied % columns], dim=1)[:, -len(boxes) :]
    return low + (corners + sums[occupied, :-1] / sums[occupied, -1:]) * box, sums[occupied, -1]


def _kernel_sums(
    x: torch.Tensor, weights: torch.Tensor, scales: torch.Tensor, covariance: np.ndarray, grid: Grid, mirror_sign: int
) -> torch.Tensor:
    """Return, at each node, the weighted sum of kernels of height 1, each `scales` times as wide as `covariance`."""
    reach = REACH * np.sqrt(np.diag(covariance)) * float(scales.max())
    images = [_images(x[:, axis], size, reach[axis], grid.boundary) for axis, size in enumerate(grid.shape)]
    places, nodes, are_mirrored = zip(*images, strict=True)
    points = torch.stack(torch.meshgrid(*places, indexing="ij"), dim=-1).flatten(0, -2)

    whiten = x.new_tensor(np.linalg.inv(np.linalg.cholesky(covariance)).T.tolist())
    values = []
    for block in points.split(_PAIRS_AT_ONCE // len(x) + 1):
        squared_distances = ((block[:, None] - x) @ whiten).square().sum(dim=2) / scales**2
        values.append(torch.exp(-0.5 * squared_distances.clamp(max=100)) @ weights)  # Subnormal results are slow.
    index = tuple(axis.flatten() for axis in torch.meshgrid(*nodes, indexing="ij"))
    signs = torch.stack(torch.meshgrid(*are_mirrored, indexing="ij")).flatten(1).mul(mirror_sign - 1).add(1).prod(dim=0)
    return x.new_zeros(grid.shape).index_put_(index, signs * torch.cat(values), accumulate=True)


def _images(x: torch.Tensor, size: int, reach: float, boundary: str | None) -> tuple[torch.Tensor, ...]:
    """Return the nodes and images in the particles' reach, the node that each belongs to, and 1 if it is mirrored."""
    nodes = torch.arange(size, device=x.device)
    if boundary == "periodic":
        pattern = nodes
        period = size - 1
    else:
        pattern = torch.cat([nodes, -nodes])
        period = 2 * size - 2
    turns = int(reach / period) + 2
    places = (period * torch.arange(-turns, turns + 1, device=x.device)[:, None] + pattern).flatten()
    kept = ((x.min() - reach <= places) & (places <= x.max() + reach)).nonzero()[:, 0]
    return places[kept].float(), kept % size, (kept % len(pattern) >= size).float()
