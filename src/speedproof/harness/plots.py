"""A workload's own figures, as data that the summary stores and the report draws."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speedproof.errors import InputError, unknown
from speedproof.files.images import block_means

MAX_FIGURES = 12
MAX_PARTS = 12
_MOST_POINTS = 1000
_MOST_PIXELS = 256
_ACROSS_CASES = ("each", "last", "joined")
Stored = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Lines:
    """`series` maps a label to its x and y. `log` names the logarithmic axes: "x", "y" or "xy".

    Of figures that several cases give under one title, `cases` keeps "each", the "last", or their points "joined".
    """

    title: str
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]
    _: KW_ONLY
    x_label: str = ""
    y_label: str = ""
    log: str = ""
    cases: str = "each"

    def stored(self) -> Stored:
        if self.log not in ("", "x", "y", "xy"):
            raise InputError(unknown("log", self.log, ("x", "y", "xy")))
        series = {}
        for label, (x, y) in _parts(self.series):
            x, y = np.asarray(x, float), np.asarray(y, float)
            if x.ndim != 1 or x.shape != y.shape or not np.isfinite([x, y]).all():
                raise InputError(f"the series {label!r} needs an x and a y of equally many finite numbers.")
            kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int))
            series[label] = [[float(f"{value:.7g}") for value in axis[kept]] for axis in (x, y)]
        return {"kind": "lines", "series": series, "log": self.log}


@dataclass(frozen=True, eq=False)
class Maps:
    """`panels` maps a label to values[x, y] over `bounds`, ((x0, x1), (y0, y1)). `cases` is "each" or "last"."""

    title: str
    panels: Mapping[str, ArrayLike]
    _: KW_ONLY
    bounds: ArrayLike
    x_label: str = ""
    y_label: str = ""
    cases: str = "each"

    def stored(self) -> Stored:
        bounds, panels = np.asarray(self.bounds, float), {}
        if bounds.shape != (2, 2) or not np.isfinite(bounds).all():
            raise InputError("bounds must be ((x0, x1), (y0, y1)).")
        for label, panel in _parts(self.panels):
            values = np.asarray(panel, float)
            if values.ndim != 2 or not values.size or not np.isfinite(values).all():
                raise InputError(f"the panel {label!r} needs a 2-D array of finite numbers.")
            values = block_means(values, _MOST_PIXELS)
            low, high = float(values.min()), float(values.max())
            levels = np.rint((values - low) / ((high - low) or 1) * 255).astype(np.uint8)
            panels[label] = {
                "shape": values.shape,
                "range": [low, high],
                "levels": base64.b64encode(levels.tobytes()).decode(),
            }
        return {"kind": "maps", "panels": panels, "bounds": bounds.tolist()}


def panel_values(panel: Mapping[str, Any]) -> np.ndarray:
    levels = np.frombuffer(base64.b64decode(panel["levels"]), np.uint8).reshape(panel["shape"])
    return np.linspace(panel["range"][0], panel["range"][1], 256)[levels]


def _parts(parts: Mapping[str, Any]) -> list[tuple[str, Any]]:
    if not isinstance(parts, Mapping) or not 1 <= len(parts) <= MAX_PARTS:
        raise InputError(f"give a dict of 1 to {MAX_PARTS} series or panels, by their labels.")
    return [(str(label), part) for label, part in parts.items()]


def stored(figures: Iterable[Lines | Maps]) -> list[Stored]:
    found: list[Stored] = []
    for figure in [figures] if isinstance(figures, Lines | Maps) else figures:
        if not isinstance(figure, Lines | Maps) or len(found) == MAX_FIGURES:
            raise InputError(f"figures must give up to {MAX_FIGURES} of Lines and Maps.")
        try:
            choices = _ACROSS_CASES[: 2 + isinstance(figure, Lines)]
            if figure.cases not in choices:
                raise InputError(unknown("cases", figure.cases, choices))
            texts = {key: str(getattr(figure, key)) for key in ("title", "x_label", "y_label")}
            found.append({**texts, "across": figure.cases, **figure.stored()})
        except InputError as error:
            raise InputError(f"the figure {figure.title!r}: {error}") from error
    return found


def merged(by_case: Mapping[str, list[Stored]]) -> list[Stored]:
    """One workload's figures, each with the cases that it shows."""
    kept: dict[Any, Stored] = {}
    for case, figures in by_case.items():
        for at, figure in enumerate(figures):
            key = figure["title"], figure["across"], (case, at) if figure["across"] == "each" else None
            earlier, kept[key] = kept.get(key), {**figure, "cases": [case]}
            if earlier and figure["across"] == "joined":
                kept[key] = {**earlier, "series": dict(earlier["series"]), "cases": [*earlier["cases"], case]}
                for label, (x, y) in figure["series"].items():
                    points = sorted([*zip(*earlier["series"].get(label, ()), strict=True), *zip(x, y, strict=True)])
                    kept[key]["series"][label] = [[point[axis] for point in points] for axis in (0, 1)]
    return list(kept.values())
