"""The plain version: every sample's kernel at every point, in NumPy."""

import numpy as np

from speedproof.particles.kde.types import Advance, Mixture, WeightedSamples

_VALUES_AT_ONCE = 2**20  # In one temporary array.


class ReferenceBackend:
    """The oracle and the baseline. See `types.Backend`."""

    device = None

    def covariance(self, samples: WeightedSamples) -> np.ndarray:
        """Return the weighted mean of the products of the deviations."""
        offsets = samples.positions - samples.positions[samples.heaviest]
        return np.atleast_2d(np.cov(offsets.T, aweights=samples.weights, ddof=0))

    def density(self, mixture: Mixture, points: np.ndarray, advance: Advance) -> np.ndarray:
        """Return the density at each point."""
        x, ndim = mixture.samples.positions, mixture.samples.ndim
        scales = np.ones(len(x))
        if mixture.scales is not None:
            scales = mixture.scales
        whiten = np.linalg.inv(mixture.cholesky).T
        heights = 1 / np.prod(np.sqrt(2 * np.pi) * np.diag(mixture.cholesky)) / scales**ndim

        densities = []
        for block in np.array_split(points, min(len(points), 1 + len(points) * x.size // _VALUES_AT_ONCE)):
            squared_distances = (((block[:, None] - x) @ whiten) ** 2).sum(axis=2)
            kernels = heights * np.exp(-squared_distances / (2 * scales**2))
            densities.append(np.average(kernels, axis=1, weights=mixture.samples.weights))
            advance(len(block))
        return np.concatenate(densities)
