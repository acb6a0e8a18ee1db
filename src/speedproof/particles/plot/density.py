"""A picture of the density over time, with its obstacles, its exits and what leaves through them."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.particles.finite_volume.types import NO_EXIT, Domain
from speedproof.particles.plot.panels import aspect_of, draw_curves, draw_map, saved_figure
from speedproof.particles.types import Grid, Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_SNAPSHOTS = 6
_OBSTACLE_COLOUR = "0.75"
_EXITS_HEIGHT_INCHES = 2.6


def snapshot_frames(frames: int) -> list[int]:
    """Return up to six evenly spaced frames, the first and the last among them."""
    return np.unique(np.linspace(0, frames - 1, _SNAPSHOTS).round().astype(int)).tolist()


def draw_density(problem: Problem, domain: Domain, density: np.ndarray, escaped: np.ndarray | None, path: Path) -> None:
    """Save a PNG of the density, (frames, *nodes), and of what has `escaped`, (frames, exits), if that is known."""
    heights = [_height_inches(problem.grid)]
    if escaped is not None:
        heights.append(_EXITS_HEIGHT_INCHES)
    with saved_figure(path, 10, sum(heights)) as figure:
        rows = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        if problem.grid.ndim == 1:
            _draw_line(rows[0], problem, domain, density, shows_exits=escaped is not None)
        else:
            _draw_plane(rows[0], problem, domain, density, shows_exits=escaped is not None)
        if escaped is not None:
            _draw_escapes(rows[1], problem, domain, escaped)


def _height_inches(grid: Grid) -> float:
    """Return the height of the density's panels. Those of a wide room are low, like its maps."""
    if grid.ndim == 1:
        return 4
    width, depth = grid.high - grid.low
    if aspect_of(grid) == "equal" and depth < width:
        return 1.8 + 3.8 * float(depth / width)
    return 5.6


def _draw_line(row: "SubFigure", problem: Problem, domain: Domain, density: np.ndarray, *, shows_exits: bool) -> None:
    """Draw a map over time and x, and beside it the density's curve at a few times."""
    from matplotlib import colormaps

    nodes, end = problem.grid.axes[0], problem.dt * (problem.frames - 1)
    left, right = row.subplots(1, 2)
    draw_map(left, density, (0, end, nodes[0], nodes[-1]), "auto", "density")
    left.set(xlabel="t", ylabel="x")

    # Each run of blocked nodes is a band, which reaches half a spacing beyond them.
    edges = nodes[0] + problem.grid.spacing[0] * (np.flatnonzero(np.diff(domain.blocked, prepend=0, append=0)) - 0.5)
    for low, high in edges.reshape(-1, 2):
        left.axhspan(low, high, color=_OBSTACLE_COLOUR, linewidth=0)
        right.axvspan(low, high, color=_OBSTACLE_COLOUR, linewidth=0)
    if shows_exits:
        is_exit = domain.exits != NO_EXIT
        left.hlines(nodes[is_exit], 0, end, _exit_colours(domain), linewidth=3, clip_on=False, zorder=3)

    frames = snapshot_frames(problem.frames)
    colours = colormaps["plasma"](np.linspace(0, 0.85, len(frames)))  # Its last colours are too pale on white.
    for frame, colour in zip(frames, colours, strict=True):
        right.plot(nodes, density[frame], color=colour, label=f"t = {frame * problem.dt:.3g}")
    right.set(xlabel="x", ylabel="density", xlim=(nodes[0], nodes[-1]), ylim=(0, None))
    right.legend(frameon=False)


def _draw_plane(row: "SubFigure", problem: Problem, domain: Domain, density: np.ndarray, *, shows_exits: bool) -> None:
    """Draw a map at each of a few times."""
    grid = problem.grid
    low, high = grid.low, grid.high
    row.suptitle("Density")
    for panel, frame in enumerate(snapshot_frames(problem.frames), 1):
        axes = row.add_subplot(2, 3, panel, xlabel="x", ylabel="y", title=f"t = {frame * problem.dt:.3g}")
        draw_map(axes, density[frame], (low[0], high[0], low[1], high[1]), aspect_of(grid))
        if domain.blocked.any():
            axes.contourf(*grid.axes, domain.blocked.T.astype(float), [0.5, 1.5], colors=[_OBSTACLE_COLOUR])
        if shows_exits:
            _mark_exits(axes, grid, domain)


def _mark_exits(axes: "Axes", grid: Grid, domain: Domain) -> None:
    """Mark the exits' nodes, in the colours of their curves. The marks overhang the frame, so that doors show."""
    i, j = np.nonzero(domain.exits != NO_EXIT)
    axes.scatter(grid.axes[0][i], grid.axes[1][j], 14, _exit_colours(domain), marker="s", clip_on=False, zorder=3)


def _exit_colours(domain: Domain) -> list[str]:
    """Return the colour of each node that is on an exit."""
    return [f"C{number}" for number in domain.exits[domain.exits != NO_EXIT]]


def _draw_escapes(row: "SubFigure", problem: Problem, domain: Domain, escaped: np.ndarray) -> None:
    times = problem.dt * np.arange(problem.frames)
    flux = np.diff(escaped, axis=0) / problem.dt
    left, right = row.subplots(1, 2)
    # A step's flux is its mean, so it is drawn as level from the step's start to its end.
    levels = dict(zip(domain.exit_names, flux.repeat(2, axis=0).T, strict=True))
    draw_curves(left, times.repeat(2)[1:-1], levels)
    left.set(ylabel="flux", xlim=(0, times[-1]))
    draw_curves(right, times, dict(zip(domain.exit_names, escaped.T, strict=True)))
    right.set(ylabel="fraction escaped", xlim=(0, times[-1]))
