"""A density estimate as a file states it: samples, and either a grid or scattered points."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from speedproof.core.arguments import require_finite
from speedproof.core.records import Json
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.io.fields import FieldSource, parse_source
from speedproof.particles.io.particle_values import Rows, read_parameter, read_rows
from speedproof.particles.io.sde_settings import parse_tuples
from speedproof.particles.io.settings import parse_numbers, require_nodes
from speedproof.particles.sde.checks.symbols import require_axes
from speedproof.particles.types import Grid

_ARRAY_KEYS = ("samples", "weights", "points")
_DEFAULT_NODES = {1: 512, 2: 128}
_MARGIN_IN_BANDWIDTHS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class KdeSettings:
    """The keys of an estimate, with their defaults. The values are not checked yet.

    `samples`, `weights` and `points` are lists, or files as `parse_source` reads them.
    """

    samples: object
    weights: object = None
    points: object = None
    axes: object = None
    bandwidth: Json = "scott"
    boundary: Json = None
    bounds: Json = None
    nodes: object = None
    backend: str = "auto"

    @classmethod
    def from_keys(cls, values: Mapping[str, Json]) -> Self:
        """Return the settings that YAML's `values` state. No file is read."""
        settings = cls(**{key: value for key, value in values.items() if value is not None})
        if settings.nodes is not None and settings.points is not None:
            raise InputError("give nodes for a grid, or scattered points, not both.", arguments=("points", "nodes"))
        if settings.boundary is not None and settings.bounds is None:
            raise InputError("boundary needs bounds, which say where it is.", arguments=("boundary",))
        if settings.axes is not None and not isinstance(settings.axes, list):
            settings = dataclasses.replace(settings, axes=[settings.axes])
        return dataclasses.replace(settings, bounds=parse_tuples(settings.bounds))

    def sources(self, folder: Path) -> dict[str, FieldSource]:
        """Return the source of each array that is in a file. Relative paths start from `folder`."""
        values = {key: getattr(self, key) for key in _ARRAY_KEYS}
        return {
            key: parse_source(key, value, folder) for key, value in values.items() if not isinstance(value, list | None)
        }

    def options(self) -> dict[str, Json]:
        """Return the keys that are no arrays."""
        return {key: getattr(self, key) for key in KDE_KEYS if key not in _ARRAY_KEYS}


KDE_KEYS = tuple(field.name for field in dataclasses.fields(KdeSettings))


@dataclass(frozen=True, eq=False)
class Estimate:
    """The arrays of an estimate. The public functions check their values."""

    samples: np.ndarray
    """(count, axes)."""
    weights: np.ndarray | None
    axes: list[str]
    places: Grid | np.ndarray
    """Where the density is wanted: on a grid, or at points, (count, axes)."""


def load_estimate(settings: KdeSettings, folder: Path) -> Estimate:
    """Read the files that `settings` name. Relative paths start from `folder`."""
    sources = settings.sources(folder)
    other_names = [*_ARRAY_KEYS]
    weights = None
    if "weights" in sources:
        weights = read_parameter("weights", sources["weights"], ("samples", "points"))
        if sources["weights"].path == sources.get("samples", sources["weights"]).path:
            other_names.append(sources["weights"].array_name or "weights")
    elif settings.weights is not None:
        weights = require_host_array("weights", parse_numbers(settings.weights))
    if weights is not None and weights.ndim == 2 and 1 in weights.shape:
        weights = weights.ravel()

    samples = _load_rows("samples", settings.samples, sources, settings.axes, other_names)
    if settings.axes is None and samples.unused_headings:
        raise InputError(
            f"{sources['samples'].path}: has {samples.unused_headings[0]!r} beside {', '.join(samples.headings)}; "
            f"name the columns that hold the samples, as axes: [{', '.join(samples.headings)}].",
            arguments=("samples",),
        )
    if weights is not None and "weights" in sources and sources["weights"] == sources.get("samples"):
        _check_weights_are_no_axis(weights, samples.values, sources["weights"])
    axes = _name_axes(settings.axes, samples)

    places: Grid | np.ndarray = samples.values
    if settings.points is not None:
        places = _load_rows("points", settings.points, sources, axes, other_names).values
    elif len(axes) in _DEFAULT_NODES:
        places = _require_grid(settings, samples.values)
    elif settings.nodes is not None:
        raise InputError(
            f"a grid has 1 or 2 axes, but the samples have {len(axes)}; give points in place of nodes.",
            arguments=("nodes", "samples"),
        )
    return Estimate(samples.values, weights, axes, places)


def _load_rows(key: str, value: Json, sources: Mapping[str, FieldSource], axes: object, other_names: list[str]) -> Rows:
    if key in sources:
        rows = read_rows(key, sources[key], axes, [name for name in other_names if name != key])
    else:
        rows = Rows(parse_tuples(value))
    values = require_host_array(key, rows.values)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(f"{key} has shape {values.shape}; give a row for each of them.", arguments=(key,))
    return dataclasses.replace(rows, values=values.reshape(len(values), -1))


def _check_weights_are_no_axis(weights: np.ndarray, samples: np.ndarray, source: FieldSource) -> None:
    """Refuse weights that fell back on the only array of the samples' file."""
    if np.array_equal(weights, samples[:, 0]) and samples.shape[1] == 1:
        raise InputError(f"{source.path}: has one array for both samples and weights.", arguments=("weights",))


def _name_axes(axes: object, samples: Rows) -> list[str]:
    ndim = samples.values.shape[1]
    if not isinstance(axes, list):
        return list(samples.headings or require_axes(None, ndim))
    if len(axes) != ndim:
        columns = ", ".join(samples.headings) or f"{ndim} axes"
        raise InputError(f"axes is {axes!r:.80}, but the samples have {columns}.", arguments=("axes", "samples"))
    return [str(name) for name in axes]


def _require_grid(settings: KdeSettings, samples: np.ndarray) -> Grid:
    """Return the nodes. Without `bounds` they cover the samples, and the tails of their kernels."""
    count, ndim = samples.shape
    nodes = settings.nodes
    if nodes is None:
        nodes = _DEFAULT_NODES[ndim]
    shape = require_nodes(nodes, ndim, 2)
    if settings.bounds is not None:
        return checks.require_grid(settings.bounds, shape, None, "samples")

    samples = require_finite("samples", samples)
    widths = checks.require_bandwidth(_numeric_or_scott(settings.bandwidth), Grid(tuple(samples[:1].T), None))
    if isinstance(widths, str):
        widths = samples.std(axis=0) * count ** (-1 / (ndim + 4))  # Scott's. The other rules are near it, or below.
    if (widths == 0).any():
        raise InputError(
            "the samples are all equal on an axis; give bounds, or the bandwidth as a number.", arguments=("samples",)
        )
    margin = _MARGIN_IN_BANDWIDTHS * widths
    bounds = np.transpose([samples.min(axis=0) - margin, samples.max(axis=0) + margin])
    return checks.require_grid(bounds, shape, None, "samples")


def _numeric_or_scott(bandwidth: object) -> object:
    if isinstance(bandwidth, str):
        return "scott"
    return bandwidth
