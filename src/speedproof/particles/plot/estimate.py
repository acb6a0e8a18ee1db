"""A picture of a density that was estimated from samples, on a grid or at scattered points."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speedproof.particles.plot.panels import MAX_DOTS, as_label, draw_map, saved_figure
from speedproof.particles.types import Grid

_SCATTERED_AXES = 4


def draw_estimate(places: Grid | np.ndarray, density: np.ndarray, names: Sequence[str], path: Path) -> None:
    """Save a PNG of the density on a grid, or at points, (count, axes). `names` are those of the axes."""
    labels = [as_label(name) for name in names]
    if isinstance(places, Grid):
        _draw_on_grid(places, density, labels, path)
    else:
        stride = math.ceil(len(places) / MAX_DOTS)
        _draw_at_points(places[::stride], density[::stride], labels, path)


def _draw_on_grid(grid: Grid, density: np.ndarray, labels: list[str], path: Path) -> None:
    low, high = grid.low, grid.high
    with saved_figure(path, 7, 5) as figure:
        axes = figure.add_subplot(xlabel=labels[0])
        if grid.ndim == 1:
            axes.plot(grid.axes[0], density)
            axes.set(ylabel="density", xlim=(low[0], high[0]), ylim=(0, None))
        else:
            # The axes of samples often have different units, so the map fills its panel.
            draw_map(axes, density, (low[0], high[0], low[1], high[1]), "auto", "density")
            axes.set(ylabel=labels[1])


def _draw_at_points(points: np.ndarray, density: np.ndarray, labels: list[str], path: Path) -> None:
    """Draw the density against the one axis, or else as the colour of the points, for each pair of the first axes."""
    if len(labels) == 1:
        with saved_figure(path, 7, 5) as figure:
            axes = figure.add_subplot(xlabel=labels[0], ylabel="density")
            axes.scatter(points[:, 0], density, 10)
            axes.set(ylim=(0, None))
        return

    order = np.argsort(density)  # The densest points are drawn last, on top.
    pairs = list(itertools.combinations(range(min(len(labels), _SCATTERED_AXES)), 2))
    columns = min(len(pairs), 3)
    rows = len(pairs) // columns
    with saved_figure(path, 3.6 * columns + 1.5, 3.6 * rows) as figure:
        for number, (across, up) in enumerate(pairs, 1):
            axes = figure.add_subplot(rows, columns, number, xlabel=labels[across], ylabel=labels[up])
            dots = axes.scatter(points[order, across], points[order, up], 10, density[order], vmin=0, linewidths=0)
        figure.colorbar(dots, ax=figure.axes, label="density")
