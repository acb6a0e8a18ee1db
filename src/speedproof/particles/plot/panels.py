"""What the pictures share: a figure in which text stays text, maps, and legends."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from speedproof.core.images import block_means
from speedproof.core.messages import printable
from speedproof.particles.types import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DOTS = 20_000
"""In a scatter plot. More would only hide each other."""

_MAX_PIXELS = 1000  # On each axis of a map. A finer density is averaged down.
_MAX_TRUE_ASPECT = 4  # A domain that is more elongated is stretched to fill its panel.
_MAX_LABEL_CHARACTERS = 36
_MAX_LEGEND_ENTRIES = 10  # The colours repeat after that.

Aspect = Literal["equal", "auto"]


@contextmanager
def saved_figure(path: Path, width_inches: float, height_inches: float) -> Iterator["Figure"]:
    """Yield a figure, and save it as a PNG. A user's text with dollar signs is not taken for mathematics."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with (
        rc_context({"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box, which says enough.
        figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
        yield figure
        figure.savefig(path, format="png", dpi=110)


def as_label(text: str) -> str:
    """Return a user's text on one line, and short enough for a panel."""
    if len(text) > _MAX_LABEL_CHARACTERS:
        text = f"{text[: _MAX_LABEL_CHARACTERS - 1]}…"
    return printable(text)


def aspect_of(grid: Grid) -> Aspect:
    """Return whether a plane is drawn in its true proportions."""
    lengths = grid.high - grid.low
    if lengths.max() < _MAX_TRUE_ASPECT * lengths.min():
        return "equal"
    return "auto"


def draw_map(
    axes: "Axes",
    values: np.ndarray,
    extent: tuple[float, float, float, float],
    aspect: Aspect,
    label: str = "",
    quantile: float = 1,
) -> None:
    """Draw a density, with its first axis to the right. The colours reach that `quantile` of its positive values."""
    pixels = block_means(values, _MAX_PIXELS).T
    top = 1.0  # Otherwise an empty frame would get a scale round zero.
    if pixels.max() > 0:
        top = float(np.quantile(pixels[pixels > 0], quantile))
    # The extent runs from the first node to the last. Each pixel is centred on its node, so the outer ones are halved.
    left, right, low, high = extent
    across, up = np.array([right - left, high - low]) / (2 * (np.array(values.shape) - 1))
    edges = (left - across, right + across, low - up, high + up)
    image = axes.imshow(pixels, extent=edges, aspect=aspect, origin="lower", vmin=0, vmax=top, cmap="viridis")
    axes.set(xlim=(left, right), ylim=(low, high))
    if top < pixels.max():
        axes.figure.colorbar(image, label=label, extend="max")
    else:
        axes.figure.colorbar(image, label=label)


def draw_curves(axes: "Axes", times: np.ndarray, curves: Mapping[str, np.ndarray]) -> None:
    """Draw curves that can't be negative, with a legend of the first few."""
    lines = [axes.plot(times, values, color=f"C{number}")[0] for number, values in enumerate(curves.values())]
    lines = lines[:_MAX_LEGEND_ENTRIES]
    # The names are set afterwards, since a legend drops one that starts with an underscore.
    legend = axes.legend(lines, ["curve"] * len(lines), frameon=False)
    for text, name in zip(legend.get_texts(), curves, strict=False):
        text.set_text(as_label(name))
    axes.set(xlabel="t", ylim=(0, None))
