"""What `tune` returns, and its table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from speedproof.core.messages import format_size
from speedproof.core.records import Json
from speedproof.fde.search.tuning.choice import Goal
from speedproof.fde.search.tuning.plot import plot_trials
from speedproof.fde.search.tuning.types import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The settings that `tune` chose, and all that it tried. Printing it gives a table.

    Attributes
    ----------
    settings : dict
        The keywords for `SearchIndex.create`. If the goal can't be met, they are those that come closest.
    shortfall : str or None
        Why the goal isn't met, or None if it is.
    chosen : Trial
        The trial that the settings come from.
    trials : tuple of Trial
        All trials, by their bits and then their candidates.
    goal
        The wanted `recall`, `max_bytes` and `k`.
    document_count, tried_document_count, tried_query_count : int
        How many documents there are, and how many documents and queries the trials used.
    notes : tuple of str
        What else to know about the figures, such as that they come from a sample.

    Examples
    --------
    >>> from speedproof import fde
    >>> tuning = fde.tune([[[1, 0]], [[0, 1]], [[1, 1]]], queries=[[[1, 2]], [[2, 1]]], max_bytes=10**6)
    >>> tuning.is_met
    True
    >>> figure = tuning.plot("tuning.svg")
    """

    settings: dict[str, Json]
    shortfall: str | None
    chosen: Trial
    trials: tuple[Trial, ...]
    goal: Goal
    document_count: int
    tried_document_count: int
    tried_query_count: int
    notes: tuple[str, ...]

    @property
    def is_met(self) -> bool:
        """Whether the settings meet the goal, after allowing for the sampling error of the queries."""
        return self.shortfall is None

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw recall against latency and against size, and return the figure.

        Parameters
        ----------
        path
            Where to save it, ending in .png, .pdf or .svg. Without it the figure belongs to pyplot, so that a notebook
            or `plt.show()` shows it.
        """
        if path is not None:
            path = Path(path)
        title = f"Tuning on {self._describe_data()}"
        if not self.is_met:
            title += ": the goal is not met"
        return plot_trials(self.trials, self.chosen, self.goal, title, path)

    def __str__(self) -> str:
        chosen = self.chosen
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        lines = [
            f"Recall of exact MaxSim's top {self.goal.k} ± its standard error, on {self._describe_data()}",
            *self._table(lambda trial: f"{trial.recall:.3f} ± {trial.standard_error:.3f}"),
            "",
            "Milliseconds a query",
            *self._table(lambda trial: f"{trial.milliseconds:.2f}"),
            "",
            f"* Chosen: {settings}",
            f"  Recall {chosen.recall:.3f} (at least {chosen.recall_lower_bound:.3f} with 95% confidence), "
            f"{chosen.milliseconds:.2f} ms a query, {format_size(chosen.size_bytes)}.",
            *self.notes,
        ]
        if self.shortfall is not None:
            lines.append(f"The goal is not met: {self.shortfall}")
        return "\n".join(lines)

    def _describe_data(self) -> str:
        documents = f"{self.document_count:,} documents"
        if self.tried_document_count < self.document_count:
            documents = f"a sample of {self.tried_document_count:,} of the {documents}"
        return f"{self.tried_query_count:,} queries and {documents}"

    def _table(self, format_cell: Callable[[Trial], str]) -> list[str]:
        """Return a row for each trial index, with a column for each number of candidates."""
        counts = sorted({trial.candidates for trial in self.trials})
        header = ["bits", "size", *(f"{count:,} candidates " for count in counts)]
        rows: dict[float, list[str]] = {}
        for trial in self.trials:
            row = rows.setdefault(trial.bits, [f"{trial.bits:.2f}", format_size(trial.size_bytes)])
            if trial is self.chosen:
                row.append(format_cell(trial) + "*")
            else:
                row.append(format_cell(trial) + " ")
        table = [header, *rows.values()]
        widths = [max(len(row[column]) for row in table if column < len(row)) for column in range(len(header))]
        return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
