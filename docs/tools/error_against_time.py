"""Draw docs/error-against-time.png from what `benchmarks/particles_grid.py` has recorded.

It reads the published record, or the one in the folder that is given, such as `results/benchmarks`.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "results/published/benchmarks"
# The label, colour and marker of each method.
STYLES = {
    "particles": ('method="particles"', "#D55E00", "s"),
    "py-pde": ("py-pde's stepper", "#777777", "^"),
    "grid": ('method="grid"', "#0072B2", "o"),
}


def best_points(rows: list[dict[str, str]]) -> list[tuple[float, float]]:
    """Return the milliseconds and the error in percent of each run that is more accurate than all quicker ones."""
    points: list[tuple[float, float]] = []
    for milliseconds, error in sorted((1e3 * float(row["Seconds"]), 100 * float(row["Error"])) for row in rows):
        if not points or error < points[-1][1]:
            points.append((milliseconds, error))
    return points


def draw(rows: list[dict[str, str]]) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for ndim, panel in enumerate(panels, 1):
        for method, (label, colour, marker) in STYLES.items():
            points = best_points([row for row in rows if (row["Axes"], row["Method"]) == (str(ndim), method)])
            panel.loglog(*zip(*points, strict=True), label=label, color=colour, marker=marker, markersize=4)
        panel.set(title=f"{ndim}-D", xlabel="Time on one thread (ms)")
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
        panel.grid(color="#E5E5E5")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Largest error, as a fraction of the peak")
    panels[1].legend(loc="lower left")
    return figure


def main() -> None:
    folder = PUBLISHED
    if sys.argv[1:]:
        folder = Path(sys.argv[1])
    record = json.loads((folder / "particles_grid.json").read_text())
    draw(record["tables"]["grid_curves"]).savefig(ROOT / "docs/error-against-time.png", dpi=110)


if __name__ == "__main__":
    main()
