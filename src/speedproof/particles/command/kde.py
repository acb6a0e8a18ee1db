"""The command for a density of samples: the arguments of `gaussian_kde` or `kde_at`."""

import math

import numpy as np

from speedproof.core.counters import counters
from speedproof.core.messages import printable
from speedproof.device.dispatch import resolve_backend
from speedproof.files.atomic import atomic_write, naming_full_disk
from speedproof.particles.api.estimates import gaussian_kde
from speedproof.particles.api.scattered import kde_at
from speedproof.particles.command.request import Outcome, Request
from speedproof.particles.io import output
from speedproof.particles.io.kde_settings import Estimate, KdeSettings, load_estimate
from speedproof.particles.plot.estimate import draw_estimate
from speedproof.particles.types import Grid


def estimate_density(request: Request, settings: KdeSettings) -> Outcome:
    """Estimate the density of the samples, and write its outputs."""
    settings = request.apply_flags(settings, ("backend",), "a density of samples")
    with request.blaming_the_file():
        resolve_backend(settings.backend)
        estimate = load_estimate(settings, request.folder)
    outputs = request.name_outputs("density")
    places = estimate.places
    if isinstance(places, Grid):
        datasets = dict(zip("xy", places.axes, strict=False))
        value_count = math.prod(places.shape) + sum(places.shape)
    else:
        datasets = {"points": places}
        value_count = len(places) + places.size
    value_count += output.text_as_values([settings.options(), estimate.axes])

    # The file is opened first, so that a bad name or a full disk is refused before any work is done.
    with (
        request.writing(outputs, settings.sources(request.folder).values(), settings.backend),
        output.create_hdf5(outputs.result, "kernel density", None, value_count) as file,
    ):
        calls_before = _calls_by_backend()
        with request.blaming_the_file():
            density = _density(estimate, settings)
        backends = [name for name, calls in _calls_by_backend().items() if calls > calls_before.get(name, 0)]
        with naming_full_disk(outputs.result):
            file.update(datasets, density=density, axes=output.text_array(estimate.axes))
            output.write_settings(file, {**settings.options(), "backend": ", ".join(backends)})
        with atomic_write(outputs.picture) as temporary:
            draw_estimate(places, density, estimate.axes, temporary)
    return Outcome(outputs.paths(), [_summarize(estimate, settings, density, backends)])


def _calls_by_backend() -> dict[str, int]:
    """The public functions don't return which back end ran, but the counters tell."""
    return {name: counts.calls for name, counts in counters(operation="particles").items()}


def _density(estimate: Estimate, settings: KdeSettings) -> np.ndarray:
    shared = {key: getattr(settings, key) for key in ("bandwidth", "boundary", "backend")}
    samples, places = estimate.samples, estimate.places
    if not isinstance(places, Grid):
        return kde_at(samples, places, weights=estimate.weights, bounds=settings.bounds, **shared)
    if places.ndim == 1:
        return gaussian_kde(samples[:, 0], places.axes[0], weights=estimate.weights, **shared)
    return gaussian_kde(samples, places.axes, weights=estimate.weights, **shared)


def _summarize(estimate: Estimate, settings: KdeSettings, density: np.ndarray, backends: list[str]) -> str:
    samples = "samples"
    if estimate.weights is not None:
        samples = "weighted samples"
    parts = [f"{len(estimate.samples):,} {samples} of ({printable(', '.join(estimate.axes))})"]
    parts.append(f"bandwidth {settings.bandwidth}")
    if isinstance(estimate.places, Grid):
        parts.append(f"{' x '.join(map(str, density.shape))} nodes")
        result = f"mass {float(estimate.places.integrate(density)):.4f}"
    else:
        parts.append(f"{len(density):,} points")
        result = f"largest density {density.max():.4g}"
    if backends:  # None has run if every sample was absorbed.
        parts.append(f"on {' and '.join(backends)}")
    return f"{', '.join(parts)}; {result}"
