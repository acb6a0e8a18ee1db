"""Calls that between them launch every kernel of `sums.cu`, for `gpu-check`."""

from collections.abc import Iterator

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.particles.kde.cuda import LAYOUTS
from speedproof.particles.kde.estimate import ScatteredEstimator
from speedproof.particles.kde.types import WeightedSamples


def compare_scattered_densities(
    rng: np.random.Generator, device: Device
) -> Iterator[tuple[str, DeviceArray, np.ndarray]]:
    """Yield a name, a density from samples that are on the device, and the reference's."""
    tuned, reference = ScatteredEstimator(device, None), ScatteredEstimator("reference", None)
    for layout in LAYOUTS:
        positions = rng.normal(size=(300, layout.axes)).astype(layout.dtype)
        bandwidth: str | np.ndarray = "scott"
        if layout.axes == 3:
            bandwidth = "adaptive"
        if layout.dtype == "float64":  # Two clusters, which are too far apart for float32.
            positions[::2] += 1e6
            bandwidth = np.ones(layout.axes)
        points = positions[:40] + rng.normal(size=(40, layout.axes)) / 2
        samples = WeightedSamples(device.upload(positions), rng.dirichlet(np.ones(len(positions))))
        result, expected = (path.density(path.fit(samples, bandwidth), points) for path in (tuned, reference))
        yield f"{layout.axes}-D KDE at points in {layout.dtype}", result, expected
