"""Observed peaks against a candidate's lines."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.errors import InputError
from speedproof.files.atomic import replacing
from speedproof.spectra.candidates import Candidate

MOST_PANELS = 12
_MATCHED, _UNMATCHED, _MODEL = "#2f81f7", "#cf222e", "#8c959f"


def plot_candidate(candidate: Candidate, path: str | os.PathLike[str] | None = None) -> Any:
    """A Matplotlib figure: for the first 12 spectra, peaks above and lines below; then every residual.

    With `path` it is saved there. Without, it belongs to pyplot, so that a notebook or `plt.show()` shows it.
    """
    from matplotlib import figure

    if not isinstance(candidate, Candidate):
        raise InputError(f"candidate is a {type(candidate).__name__}; give one of those that the search returns.")
    shown = candidate.observed[:MOST_PANELS]
    make: Any = figure.Figure
    if path is None:
        from matplotlib.pyplot import figure as make
    canvas = make(figsize=(10, 2.4 + 1.15 * len(shown)), layout="constrained")
    *panels, last = canvas.subplots(
        len(shown) + 1, height_ratios=[1] * len(shown) + [1.5], sharex=len({one.window for one in shown}) == 1
    )
    for number, (axes, spectrum, lines) in enumerate(zip(panels, shown, candidate.lines, strict=False)):
        own = [one for one in candidate.assignments if one.spectrum == number]
        for is_matched, colour, label in ((True, _MATCHED, "peak"), (False, _UNMATCHED, "peak with no line")):
            axes.vlines(
                [one.observed for one in own if one.is_matched == is_matched], 0, 1, colour, linewidth=1, label=label
            )
        axes.vlines(lines.frequencies, -1, 0, _MODEL, linewidth=0.6, label="model's line")
        axes.set(yticks=[], ylim=(-1.1, 1.1))
        axes.set_title(
            f"{spectrum.name[:40]}{': ' * bool(spectrum.name)}{spectrum.E:g} V/cm, {spectrum.B:g} G",
            loc="left",
            fontsize=9,
            parse_math=False,
        )
    observed, z = np.transpose([(one.observed, one.residual / one.sigma) for one in candidate.assignments])
    last.axhspan(-1, 1, color=_MODEL, alpha=0.2, linewidth=0)
    last.scatter(
        observed,
        np.clip(np.nan_to_num(z, nan=5), -5, 5),
        10,
        [_MATCHED if one.is_matched else _UNMATCHED for one in candidate.assignments],
    )
    last.set(xlabel="frequency (MHz)", ylabel="residual / σ, up to 5", ylim=(-5.5, 5.5))
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    canvas.suptitle(f"{candidate.state.name[:60]}: {repr(candidate).splitlines()[0]}", parse_math=False)
    if path is not None:
        kind = Path(path).suffix[1:].lower()
        if kind not in ("png", "pdf", "svg"):
            raise InputError(f"{path}: end the picture's name in .png, .pdf or .svg.")
        with replacing(Path(path)) as temporary:
            canvas.savefig(temporary, format=kind, dpi=120)
    return canvas
