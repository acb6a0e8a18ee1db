"""The figures that a workload asks for."""

import math
from typing import Any

from speedproof.harness.plots import Stored, panel_values
from speedproof.report.figures import Figure, drawing
from speedproof.report.tables import Section

_COLOURS = ("#2f81f7", "#e3842c", "#2da44e", "#a371f7", "#f85149", "#8c959f")
_MOST_MARKERS = 20


def own_figures(section: Section) -> list[Figure]:
    return [
        Figure(
            f"figure{number}",
            f"{stored['title'].rstrip('.')} ({', '.join(stored['cases'])}).",
            _lines(stored) if stored["kind"] == "lines" else _maps(stored),
        )
        for number, stored in enumerate(section.figures, 1)
    ]


def _lines(stored: Stored) -> str:
    with drawing(3.4) as (canvas, text):
        axes = canvas.add_subplot(xlabel=stored["x_label"], ylabel=stored["y_label"])
        for at, (label, (x, y)) in enumerate(stored["series"].items()):
            style = {"marker": "o" * (len(x) <= _MOST_MARKERS), "linestyle": "--" if at % 2 else "-"}
            axes.plot(x, y, color=_COLOURS[at % len(_COLOURS)], label=label, markersize=4, **style)
        for at, name in enumerate("xy"):
            if name in stored["log"] and any(
                (value or 0) > 0 for line in stored["series"].values() for value in line[at]
            ):
                _logarithmic(axes, name)
        if len(stored["series"]) > 1:
            axes.legend()
    return text.getvalue()


def _logarithmic(axes: Any, name: str) -> None:
    from matplotlib import ticker

    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _maps(stored: Stored) -> str:
    panels, (along, up) = stored["panels"], stored["bounds"]
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    with drawing(3.4 if len(panels) == 1 else 0.4 + 4.5 * rows / columns) as (canvas, text):
        for at, (label, panel) in enumerate(panels.items()):
            axes = canvas.add_subplot(rows, columns, at + 1, xlabel=stored["x_label"] * (at >= len(panels) - columns))
            axes.set_title(label, fontsize=9)
            axes.set_ylabel(stored["y_label"] * (at % columns == 0))
            axes.tick_params(labelleft=at % columns == 0, labelbottom=at >= len(panels) - columns)
            image = axes.imshow(panel_values(panel).T, origin="lower", extent=(*along, *up), aspect="auto")
            canvas.colorbar(image).outline.set_visible(False)
    return text.getvalue()
