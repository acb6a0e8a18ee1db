"""The style that all figures share, and SVG that comes out the same on every machine."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from speedproof.report import words

# One grey for text and lines, which reads on a light and on a dark page.
INK = "#7d8590"
GREY, BLUE, GREEN, ORANGE, PURPLE, RED = "#8c959f", "#2f81f7", "#2da44e", "#e3842c", "#a371f7", "#f85149"
PATH_COLOURS = {"reference": GREY, "cpu": GREEN, "cuda": ORANGE}
MODELLED: dict[str, Any] = {
    "facecolor": "none",
    "edgecolor": PURPLE,
    "hatch": "////",
    "linestyle": "--",
    "linewidth": 0.8,
}
"""A bound is purple, hollow and dashed. No measurement is."""
CAPTIONS = {
    "overview": "A speed-up's parts, which multiply. Any hatched bar is a modelled bound, not a measurement.",
    "sizes": "The median time of a call against its size. A dashed line is a bound from the model, not a measurement.",
    "threads": "What more threads gain on cpu.",
    "stages": "The mean time of each stage, from calls that mark them.",
    "phases": "A GPU call's parts, each waited for, so without the overlap of a real call.",
    "ladder": "Each variant against the reference, with its 95% interval and its largest error.",
    "bounds": "The most that each card could gain, PCIe included. These are bounds from the model, not measurements.",
    "result": "A figure that the workload draws of its own valid result.",
}
_WIDTH_INCHES = 5.2
_STYLE = {
    "svg.hashsalt": "speedproof",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}


@dataclass(frozen=True)
class Figure:
    name: str
    """A key of `CAPTIONS`, and a number where a workload has several."""
    caption: str
    svg: str


def label(text: object, most: int = 24) -> str:
    """A user's text, cut to what a figure has room for."""
    plain = words.printable(text)
    return plain if len(plain) <= most else plain[: most - 1] + "…"


def _settled(svg: str) -> str:
    """Without the last digits of places, or the ids hashed from them, which differ between processors."""
    names = {name: f"i{at}" for at, name in enumerate(re.findall(r'<[^<>]*\sid="([^"]+)"', svg))}

    def settle(tag: re.Match[str]) -> str:
        text = re.sub(r'(\sid="|url\(#|href="#)([^")]+)', lambda at: at[1] + names.get(at[2], at[2]), tag[0])
        return re.sub(r'\s(d|x|y|width|height)="[^"]*"|(translate|rotate)\([^)]*\)', rounded, text)

    def rounded(places: re.Match[str]) -> str:
        return re.sub(r"-?\d+\.\d+", lambda number: f"{round(float(number[0]) + 1e-4, 2) + 0:g}", places[0])

    return re.sub(r"<[^<>]+>", settle, svg[svg.index("<svg") :])


@contextmanager
def drawing(height_inches: float) -> Iterator[tuple[Any, Callable[[], str]]]:
    """A canvas in the report's style, whatever the user's own, and a function that gives its SVG."""
    from matplotlib import figure, style

    def svg() -> str:
        text, unsigned = io.StringIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
        canvas.savefig(text, format="svg", transparent=True, metadata=unsigned)
        return _settled(text.getvalue())

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with the fonts that it has.
        canvas = figure.Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")
        yield canvas, svg


def log_ticks(axis: Any, write: Callable[[float], str]) -> None:
    """Plain numbers on a logarithmic axis. Call it once the limits are set."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 60 * low else (1,), numticks=6))
    axis.set_major_formatter(lambda value, _: write(value))
    axis.set_minor_locator(ticker.NullLocator())


def legend(canvas: Any, entries: dict[str, Any], columns: int = 3) -> None:
    canvas.legend(
        list(entries.values()),
        list(entries),
        loc="outside upper center",
        ncols=2 if len(entries) == columns + 1 else columns,
    )
