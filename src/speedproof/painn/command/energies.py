"""The energies of `md` and `relax`: a CSV file that is written as they come, and a plot of a thinned copy."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from speedproof.files.atomic import atomic_write

MAX_CURVES = 10  # Matplotlib has so many distinct colours.
_MAX_POINTS = 2000
_MAX_MARKED_POINTS = 40


@dataclass(frozen=True)
class Panel:
    """One chart of the plot.

    Attributes
    ----------
    column
        The name of the table's column that it shows.
    label
        Of its vertical axis.
    is_relative
        Whether each curve's first value is subtracted. Total energies differ by far more than they change.
    is_logarithmic
        Whether the vertical axis is.
    limit
        Where to draw a dashed line, if anywhere.
    """

    column: str
    label: str
    is_relative: bool = False
    is_logarithmic: bool = False
    limit: float | None = None


class _Curve:
    """Evenly spaced rows of one structure, and its last. The spacing doubles whenever there are too many."""

    def __init__(self) -> None:
        self._kept: list[Sequence[float]] = []
        self._last: list[Sequence[float]] = []
        self._spacing = 1
        self._count = 0

    def add(self, row: Sequence[float]) -> None:
        self._last = [row]
        if self._count % self._spacing == 0:
            self._kept.append(row)
            self._last = []
        self._count += 1
        if len(self._kept) > _MAX_POINTS:
            self._kept = self._kept[::2]
            self._spacing *= 2

    def rows(self) -> np.ndarray:
        return np.array(self._kept + self._last)


class EnergyTable:
    """Writes rows of numbers to a CSV file. The first column says which structure a row belongs to."""

    def __init__(self, file: TextIO, columns: Sequence[str]) -> None:
        self._file = file
        self._columns = list(columns)
        self._curves: dict[int, _Curve] = {}
        file.write(",".join(columns) + "\n")

    def add(self, row: Sequence[float]) -> None:
        """Write one row. NaN is an empty cell."""
        self._file.write(",".join(map(_format_number, row)) + "\n")
        if row[0] < MAX_CURVES:
            self._curves.setdefault(int(row[0]), _Curve()).add(row)

    def draw(self, path: Path, title: str, x_column: str, x_label: str, panels: Sequence[Panel]) -> None:
        """Save a PNG of the first few structures' rows, with the panels one above another."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(9, 0.8 + 2.1 * len(panels)), layout="constrained")
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, panel in zip(all_axes, panels, strict=True):
            for index, curve in sorted(self._curves.items()):
                rows = curve.rows()
                x, y = rows[:, self._columns.index(x_column)], rows[:, self._columns.index(panel.column)]
                if panel.is_relative:
                    y = y - y[0]
                (line,) = axes.plot(x, y, color=f"C{index}", linewidth=0.9, label=str(index))
                if len(rows) <= _MAX_MARKED_POINTS:  # A curve of one point would not show otherwise.
                    line.set(marker="o", markersize=2.5)
            if panel.limit is not None:
                axes.axhline(panel.limit, color="0.3", linestyle="--", linewidth=0.9)
            if panel.is_logarithmic:
                axes.set_yscale("log")
            else:
                axes.ticklabel_format(axis="y", useOffset=False)
            axes.set_ylabel(panel.label)
            axes.grid(alpha=0.25)
        all_axes[0].set_title(title)
        all_axes[-1].set_xlabel(x_label)
        if x_column == "step":
            all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(self._curves) > 1:
            figure.legend(*all_axes[0].get_legend_handles_labels(), title=self._columns[0], loc="outside right upper")
        figure.align_ylabels()
        with atomic_write(path) as temporary:
            figure.savefig(temporary, format="png", dpi=110)


@contextmanager
def energy_table(path: Path, columns: Sequence[str]) -> Iterator[EnergyTable]:
    """Yield a table whose file appears once the block has succeeded."""
    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        yield EnergyTable(file, columns)


def column_unit(unit: str) -> str:
    """Return a unit as it stands in a column's name: kcal_per_mol for kcal/mol."""
    return unit.replace("/", "_per_")


def _format_number(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.13g}"  # A total energy may have six digits before the point.
