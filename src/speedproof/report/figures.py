"""The report's plots, as SVG. Only valid results are drawn."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from speedproof.harness.summary import median
from speedproof.report.tables import PARTS, Section, duration, path_name, quartiles, ratio

# One grey for text and lines, which reads on a light and on a dark page.
_INK = "#7d8590"
_COLOURS = ("#8c959f", "#2f81f7", "#2da44e", "#e3842c")
_STYLE = {
    "svg.hashsalt": "speedproof",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    svg: str


@dataclass(frozen=True)
class _Mark:
    case: str
    series: str
    colour: str
    value: float
    label: str
    spread: tuple[float, float] | None = None


def figures(section: Section) -> list[Figure]:
    times = [
        _Mark(row["case"], path_name(row, timing), _colour(row["backend"], timing["threads"]), median(timing),
              duration(median(timing)), quartiles(timing["samples"]))
        for row in section.runs
        for timing in row["timings"]
        if row["valid"] and row["variant"] == "default"
    ]  # fmt: skip
    gains = [
        _Mark(case["case"], title, colour, case["speedups"][part], ratio(case["speedups"][part]))
        for case in section.cases
        for (part, title), colour in zip(PARTS.items(), (*_COLOURS[1:], _COLOURS[3]), strict=True)
        if case["speedups"][part] is not None
    ]
    plots = (
        ("speedup", "The parts of the speed-up, which multiply.", gains, "times as fast", lambda x, _: f"{x:g}×"),
        (
            "times",
            "The median time of a call, and the middle half of the calls.",
            times,
            "seconds",
            lambda x, _: f"{x:g}",
        ),
    )
    return [Figure(name, caption, _plot(marks, axis, ticks)) for name, caption, marks, axis, ticks in plots if marks]


def _colour(backend: str, threads: int) -> str:
    return _COLOURS[{"reference": 0, "cpu": 1 + (threads > 1), "cuda": 3}[backend]]


@contextmanager
def drawing(height_inches: float) -> Iterator[tuple[Any, io.StringIO]]:
    """A canvas in the report's style, and the text that holds its SVG after the block."""
    import matplotlib
    from matplotlib import figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks is in the tables.
        canvas, text = figure.Figure(figsize=(6, height_inches), layout="constrained"), io.StringIO()
        yield canvas, text
        canvas.savefig(text, format="svg", transparent=True, metadata={"Date": None, "Creator": None})


def _plot(marks: list[_Mark], axis_label: str, tick_label: Any) -> str:
    from matplotlib import ticker

    cases = list(dict.fromkeys(mark.case for mark in marks))
    places = [index + 0.8 * cases.index(mark.case) for index, mark in enumerate(marks)]
    with drawing(1.15 + 0.21 * (places[-1] + 1)) as (canvas, text):
        axes = canvas.add_subplot(xscale="log", xlabel=axis_label)
        legend: dict[str, Any] = {}
        for place, mark in zip(places, marks, strict=True):
            if mark.spread:
                axes.plot(mark.spread, (place, place), color=mark.colour, linewidth=2)
                (legend[mark.series],) = axes.plot(mark.value, place, "o", color=mark.colour)
            else:
                legend[mark.series] = axes.barh(place, mark.value - 1, 0.8, left=1, color=mark.colour)
            end = mark.spread[1] if mark.spread else max(mark.value, 1)
            axes.annotate(mark.label, (end, place), (7, 0), textcoords="offset points", va="center", fontsize=9)
        values = [value for mark in marks for value in mark.spread or (mark.value, 1)]
        span = max(max(values) / min(values), 4)
        axes.set_xlim(min(values) / span**0.05, min(values) * span**1.22)
        axes.set_ylim(places[-1] + 0.8, -0.8)
        if marks[0].spread is None:
            axes.axvline(1, color=_INK, linewidth=0.8)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 100 else (1,)))
        axes.xaxis.set_major_formatter(tick_label)
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        groups = [[place for place, mark in zip(places, marks, strict=True) if mark.case == case] for case in cases]
        axes.set_yticks([(group[0] + group[-1]) / 2 for group in groups], [case[:24] for case in cases])
        axes.tick_params(axis="y", length=0)
        canvas.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=4, fontsize=9, columnspacing=1)
    return text.getvalue()
