"""A picture of a simulation: its final positions, and a panel for each thing that was recorded."""

import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.particles.plot.panels import MAX_DOTS, as_label, draw_curves, draw_map, saved_figure
from speedproof.particles.sde.types import Sde, Simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCATTERED_AXES = 3
_MAX_OBSERVED_PANELS = 8  # For the averages, and also for the marginals.
_PANEL_INCHES = (3.6, 2.7)
_HISTOGRAM_BINS = 60


def exit_fractions(sde: Sde, run: Simulation) -> dict[str, np.ndarray]:
    """Return the fraction of the particles that has left by each record, for each absorbing wall, such as "x = 1"."""
    fractions = {}
    for axis, walls in enumerate(sde.walls):
        for end, place in enumerate((walls.low, walls.high)):
            if walls.kinds[end] == "absorbing":
                times = np.sort(run.exit_times[run.exit_sides == 2 * axis + end])
                fractions[f"{sde.axes[axis]} = {place:.10g}"] = np.searchsorted(times, run.times, "right") / sde.count
    return fractions


def draw_simulation(sde: Sde, run: Simulation, doubts: Sequence[str], path: Path) -> None:
    """Save a PNG of the run. `doubts` are the warnings that it gave, which head the picture."""
    panels = _choose_panels(sde, run)
    columns = 4
    if len(panels) <= 9:
        columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    heading = [line for doubt in doubts for line in textwrap.wrap(f"Warning: {doubt}", 42 * columns)]
    with saved_figure(path, columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1] + 0.2 * len(heading)) as figure:
        for number, draw in enumerate(panels, 1):
            draw(figure.add_subplot(rows, columns, number))
        if heading:
            figure.suptitle("\n".join(heading), color="firebrick", fontsize=10)
        if max(len(run.averages), len(run.marginals)) > _MAX_OBSERVED_PANELS:
            figure.supxlabel(f"Only the first {_MAX_OBSERVED_PANELS} averages and marginals are drawn.", fontsize=10)


def _choose_panels(sde: Sde, run: Simulation) -> list[Callable[["Axes"], None]]:
    panels: list[Callable[[Axes], None]] = []
    moving = np.flatnonzero(~np.isnan(run.positions[:, 0]))
    if len(moving) and sde.ndim == 1:
        panels.append(partial(_draw_histogram, run.positions[moving, 0], run.axes[0]))
    elif len(moving):
        dots = run.positions[moving[:: math.ceil(len(moving) / MAX_DOTS)]]
        for pair in itertools.combinations(range(min(sde.ndim, _SCATTERED_AXES)), 2):
            panels.append(partial(_draw_dots, dots[:, pair], [run.axes[axis] for axis in pair]))

    panels += [partial(_draw_moments, run, axis) for axis in range(sde.ndim)]
    if run.survival[-1] < 1:
        panels.append(partial(_draw_survival, sde, run))
    panels += [partial(_draw_average, run, name) for name in list(run.averages)[:_MAX_OBSERVED_PANELS]]
    panels += [partial(_draw_marginal, sde, run, name) for name in list(run.marginals)[:_MAX_OBSERVED_PANELS]]
    return panels


def _draw_histogram(values: np.ndarray, name: str, axes: "Axes") -> None:
    # Equal values have no range to cut into bins, so they get one round them.
    margin = max(1e-9 * np.abs(values).max(), 1e-100)
    if np.ptp(values) < margin:
        margin = max(0.01 * np.abs(values).max(), 0.5)
    counts, edges = np.histogram(values, _HISTOGRAM_BINS, (values.min() - margin, values.max() + margin))
    axes.stairs(counts, edges, fill=True)
    axes.set(title="Final positions", xlabel=as_label(name), ylabel="particles")


def _draw_dots(dots: np.ndarray, names: list[str], axes: "Axes") -> None:
    is_crowded = len(dots) > 1000
    size, opacity = 10, 0.8
    if is_crowded:
        size, opacity = 2, 0.3
    axes.scatter(dots[:, 0], dots[:, 1], size, alpha=opacity, linewidths=0)
    axes.set(title="Final positions", xlabel=as_label(names[0]), ylabel=as_label(names[1]))


def _draw_moments(run: Simulation, axis: int, axes: "Axes") -> None:
    mean, deviation = run.mean[:, axis], np.sqrt(np.maximum(run.variance[:, axis], 0))
    axes.fill_between(run.times, mean - deviation, mean + deviation, alpha=0.25, linewidth=0)
    axes.plot(run.times, mean)
    axes.set(title="Mean ± standard deviation", xlabel="t", ylabel=as_label(run.axes[axis]), xlim=(0, run.times[-1]))


def _draw_survival(sde: Sde, run: Simulation, axes: "Axes") -> None:
    curves = {f"escaped at {wall}": fractions for wall, fractions in exit_fractions(sde, run).items()}
    draw_curves(axes, run.times, {"still moving": run.survival, **curves})
    axes.set(title="Survival", ylabel="fraction", xlim=(0, run.times[-1]))


def _draw_average(run: Simulation, name: str, axes: "Axes") -> None:
    values = run.averages[name]
    axes.plot(run.times, np.where(np.abs(values) < 1e300, values, np.nan))  # Matplotlib's ticks overflow beyond that.
    axes.set(title="Average", xlabel="t", ylabel=as_label(name), xlim=(0, run.times[-1]))


def _draw_marginal(sde: Sde, run: Simulation, name: str, axes: "Axes") -> None:
    nodes, density = sde.marginals[name].nodes, run.marginals[name]
    # A start from one point is a spike, beside which all later records would be dark, so the colours stop below it.
    draw_map(axes, density, (0, run.times[-1], nodes[0], nodes[-1]), "auto", quantile=0.99)
    axes.set(title="Marginal density", xlabel="t", ylabel=as_label(name))
