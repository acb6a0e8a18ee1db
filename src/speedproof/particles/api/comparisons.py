"""Small calls that reach the GPU's code for walls, seams, substeps and weights. `speedproof gpu-check` runs them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from speedproof.device import Device
from speedproof.particles.api.estimates import gaussian_kde, histogram
from speedproof.particles.api.solve import solve_fp_system

_PARTICLES = 600


def compare_boundaries_and_weights(rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
    """Yield each call's name, its result on `device`, and the reference's, which must agree to 1% of the peak."""
    for name, call, array in (*_solves(), *_estimates(rng, device)):
        yield name, call(device.upload(array), backend=device), call(array, backend="reference")


def _solves() -> Iterator[tuple[str, Callable[..., object], np.ndarray]]:
    x = np.linspace(0, 1, 9)
    well = 1 - np.cos(2 * np.pi * x)  # It lies on the seam, and takes a few substeps.
    solve = partial(solve_fp_system, bounds=(0, 1), T=0.03, num_particles=_PARTICLES, keep_on_gpu=True)
    for axes, U in ((1, well), (2, np.add.outer(well, well))):
        frames = np.array([U] * 3)
        yield f"{axes}-D stiff well on a seam", partial(solve, np.exp(-5 * U), sigma=0.5), frames
        absorbed = partial(solve, np.ones(U.shape), sigma=2, boundary="absorbing")
        yield f"{axes}-D absorbing walls", absorbed, frames
        yield f"{axes}-D absorbing walls in float32", partial(absorbed, variant="mixed"), frames


def _estimates(rng: np.random.Generator, device: Device) -> Iterator[tuple[str, Callable[..., object], np.ndarray]]:
    x = np.linspace(-3, 3, 12)
    line, plane = rng.normal(size=_PARTICLES), rng.normal(size=(_PARTICLES, 2))
    weights = device.upload(rng.exponential(size=_PARTICLES))
    yield "weighted KDE", partial(gaussian_kde, grid=x, weights=weights), line
    yield "weighted KDE on a torus", partial(gaussian_kde, grid=(x, x), boundary="periodic", weights=weights), plane
    yield "weighted adaptive KDE", partial(gaussian_kde, grid=x, bandwidth="adaptive", weights=weights), line
    yield "weighted histogram", partial(histogram, grid=x, weights=weights), line
    yield "KDE with an outlier", partial(gaussian_kde, grid=x, bandwidth=0.5), np.append(line, -9999)
