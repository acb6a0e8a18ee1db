"""From samples to a mixture of Gaussians, and from that to the density at points, on the caller's back end."""

from dataclasses import replace

import numpy as np

from speedproof.core.progress import progress
from speedproof.device.arrays import require_host_array
from speedproof.device.base import Device, DeviceArray
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.particles.kde.domain import Domain
from speedproof.particles.kde.sheather_jones import isj_bandwidth
from speedproof.particles.kde.types import Backend, Mixture, WeightedSamples
from speedproof.particles.numerics.constants import MAX_MASS_GAIN, MIN_PILOT, REACH
from speedproof.particles.numerics.density import rule_factor

GPU_CROSSOVER_PAIRS = 100_000_000
"""From this many samples times points on, `auto` uses a GPU in three or more dimensions."""
MAX_GPU_PAIRS_PER_ITEM = 20_000
"""In 1-D and 2-D a GPU still sums every pair. Past so many for each sample and point, the CPU's lattice wins."""

_IMAGES_AT_ONCE = 2**22
_MIN_CORRELATION_EIGENVALUE = 1e-13  # Below it, the samples' thickness across a line or a plane is rounding.


def open_backend(target: Target) -> Backend:
    """Return the back end for `target`. The imports wait until here, because the CPU back end loads Numba."""
    if isinstance(target, Device):
        from speedproof.particles.kde.cuda import CudaBackend

        return CudaBackend(target)
    if target == "reference":
        from speedproof.particles.kde.reference import ReferenceBackend

        return ReferenceBackend()
    from speedproof.particles.kde.cpu import CpuBackend

    return CpuBackend()


class ScatteredEstimator:
    """Runs the passes of one call of `kde_at`. With a domain, the samples are on the host, and lie in it."""

    def __init__(self, backend: str | Device, domain: Domain | None) -> None:
        self._router: Router[Backend] = Router("particles.kde_at", backend, open_backend)
        self._domain = domain

    def fit(self, samples: WeightedSamples, bandwidth: str | np.ndarray) -> Mixture:
        """Return the samples' kernels, for the name of a rule or a standard deviation on each axis."""
        if not isinstance(bandwidth, str):
            return Mixture(samples, np.diag(bandwidth))
        if bandwidth == "adaptive":
            return self._with_adaptive_scales(self.fit(samples.on_host(), "scott"))

        spread = samples
        if self._domain is not None and self._domain.boundary == "periodic":
            spread = replace(samples, positions=self._domain.circular_deviations(samples.positions, samples.weights))
        if bandwidth == "isj":
            widths = isj_bandwidth(spread.on_host().positions, samples.weights)
            return Mixture(samples, _require_cholesky(np.diag(widths**2)))

        covariance = self._router.run(
            lambda backend: backend.covariance(_readable(spread, backend)), prefer_gpu=spread.device is not None
        )
        count = samples.effective_count
        if count <= 1:  # Beside one sample's weight, all the others are lost in rounding.
            covariance = np.zeros_like(covariance)
        factor = rule_factor(bandwidth, np.array(count), samples.ndim)
        return Mixture(samples, _require_cholesky(covariance) * factor / np.sqrt(1 - 1 / count))

    def density(self, mixture: Mixture, points: np.ndarray) -> np.ndarray | DeviceArray:
        """Return the density at each point. Beyond a wall it is 0."""
        domain = self._domain
        if mixture.peak == np.inf:
            raise InputError(
                "the kernel is so narrow that the density overflows; rescale the samples, or widen the bandwidth.",
                arguments=("samples", "bandwidth"),
            )
        if len(points) == 0:
            return np.zeros(0)
        if domain is None:
            return self._unbounded_density(mixture, points)

        reach = REACH * mixture.widths
        if mixture.scales is not None:
            reach *= mixture.scales.max()
        density = np.zeros(len(points))
        for images in domain.images(domain.confine(points), reach, _IMAGES_AT_ONCE):
            values = require_host_array("density", self._unbounded_density(mixture, images.places))
            density += np.bincount(images.indices, images.signs * values, len(points))
        if domain.boundary != "periodic":
            density[~domain.contains(points)] = 0
        if domain.boundary == "absorbing":
            # Subtracting the images takes mass from samples that are alive, so it is given back.
            density /= max(domain.absorbing_mass(mixture), 1 / MAX_MASS_GAIN)
        return np.maximum(density, 0)  # At an absorbing wall, rounding leaves either sign.

    def _with_adaptive_scales(self, pilot: Mixture) -> Mixture:
        """Scale each kernel by Abramson's law: (the pilot density at its sample / their geometric mean) ** -1/2."""
        samples = pilot.samples
        densities = require_host_array("density", self.density(pilot, samples.positions))
        # Without a floor, a sample at an absorbing wall or of little weight would get a boundless kernel.
        shares = np.full(samples.count, 1 / samples.count)
        if samples.weights is not None:
            shares = np.maximum(samples.weights, MIN_PILOT * shares)
        logs = np.log(np.maximum(densities, pilot.peak * shares))
        scales = np.exp((np.average(logs, weights=samples.weights) - logs) / 2)
        if self._domain is not None:
            scales = np.minimum(scales, (self._domain.flat_widths / pilot.widths).max())
        return replace(pilot, scales=scales)

    def _unbounded_density(self, mixture: Mixture, points: np.ndarray) -> np.ndarray | DeviceArray:
        def work(backend: Backend) -> np.ndarray | DeviceArray:
            with progress("Points", len(points)) as advance:
                return backend.density(replace(mixture, samples=_readable(mixture.samples, backend)), points, advance)

        return self._router.run(work, prefer_gpu=self._prefers_gpu(mixture, len(points)))

    def _prefers_gpu(self, mixture: Mixture, point_count: int) -> bool:
        samples = mixture.samples
        pairs = samples.count * point_count
        if samples.ndim <= 2 and mixture.scales is None:
            return samples.device is not None and pairs <= MAX_GPU_PAIRS_PER_ITEM * (samples.count + point_count)
        return samples.device is not None or self._router.is_past_crossover(pairs, "pairs", GPU_CROSSOVER_PAIRS)


def _readable(samples: WeightedSamples, backend: Backend) -> WeightedSamples:
    """Return the samples on the host, unless they are on the back end's own device."""
    if samples.device is backend.device:
        return samples
    return samples.on_host()


def _require_cholesky(covariance: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of a covariance that a rule has given, if it has a width in every direction."""
    deviations = np.sqrt(np.maximum(np.diag(covariance), 0))
    cause = "are all equal on an axis"
    if deviations.all():
        correlations = covariance / deviations / deviations[:, None]
        if np.linalg.eigvalsh(correlations)[0] > _MIN_CORRELATION_EIGENVALUE:
            return deviations[:, None] * np.linalg.cholesky(correlations)
        cause = f"span fewer than their {len(deviations)} dimensions"
    raise InputError(
        f"the samples {cause}, so no rule gives a bandwidth; give bandwidth as a number.",
        arguments=("samples", "bandwidth"),
    )
