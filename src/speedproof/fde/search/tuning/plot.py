"""The picture of a tuning: recall against latency, and against size."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from speedproof.core.packages import require_package
from speedproof.errors import InputError
from speedproof.fde.search.tuning.choice import Goal
from speedproof.fde.search.tuning.types import Trial
from speedproof.files.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIZE_INCHES = (11, 4.8)
_GOAL_COLOUR = "#cf222e"


def require_picture_format(path: Path) -> str:
    """Return the format that `path` names, if a picture can be drawn in it."""
    require_package("matplotlib", "plotting a tuning")
    file_format = path.suffix[1:].lower()
    if file_format not in ("png", "pdf", "svg"):
        raise InputError(f"{path}: end the picture's name in .png, .pdf or .svg.")
    return file_format


def plot_trials(trials: Sequence[Trial], chosen: Trial, goal: Goal, title: str, path: Path | None) -> "Figure":
    """Draw the trials, which are sorted by their bits, and save the figure if there is a path."""
    require_package("matplotlib", "plotting a tuning")
    from matplotlib.figure import Figure

    # pyplot keeps its figures alive and may open a window, so a figure that is only saved stays out of it.
    if path is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=_SIZE_INCHES, layout="constrained")
    else:
        figure = Figure(figsize=_SIZE_INCHES, layout="constrained")
    latency_axes, size_axes = figure.subplots(1, 2, sharey=True)
    _draw_trials(latency_axes, size_axes, trials)
    _draw_goal(latency_axes, size_axes, chosen, goal)

    latency_axes.set_xlabel("Milliseconds a query, with 20, 40, 80... candidates")
    latency_axes.set_ylabel(f"Recall of exact MaxSim's top {goal.k}, ± standard error")
    size_axes.set_xlabel("Size of the index in MB")
    for axes in (latency_axes, size_axes):
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    figure.suptitle(title)
    figure.legend(*size_axes.get_legend_handles_labels(), loc="outside right center", frameon=False)

    if path is not None:
        file_format = require_picture_format(path)
        with atomic_write(path) as temporary:
            figure.savefig(temporary, format=file_format, dpi=120)
    return figure


def _draw_trials(latency_axes: "Axes", size_axes: "Axes", trials: Sequence[Trial]) -> None:
    """Draw a line for each trial index, through its numbers of candidates."""
    from matplotlib import colormaps

    indexes = [list(group) for _, group in itertools.groupby(trials, lambda trial: trial.bits)]
    for position, group in enumerate(indexes):
        colour = colormaps["viridis"](position / len(indexes))
        recalls = [trial.recall for trial in group]
        errors = [trial.standard_error for trial in group]
        milliseconds = [trial.milliseconds for trial in group]
        megabytes = [trial.size_bytes / 1e6 for trial in group]
        latency_axes.errorbar(milliseconds, recalls, errors, fmt="o-", color=colour, markersize=4, elinewidth=0.6)
        size_axes.plot(megabytes, recalls, "o-", color=colour, markersize=4, label=f"{group[0].bits:g} bits")


def _draw_goal(latency_axes: "Axes", size_axes: "Axes", chosen: Trial, goal: Goal) -> None:
    for axes, x in ((latency_axes, chosen.milliseconds), (size_axes, chosen.size_bytes / 1e6)):
        axes.plot(x, chosen.recall, "*", color=_GOAL_COLOUR, markersize=14, zorder=5, label="chosen")
        if goal.recall is not None:
            axes.axhline(goal.recall, color=_GOAL_COLOUR, linestyle="--", linewidth=1, label="wanted recall")
    if goal.max_bytes is not None:
        size_axes.axvline(goal.max_bytes / 1e6, color=_GOAL_COLOUR, linestyle=":", label="largest size")
