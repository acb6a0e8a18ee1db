"""The bar charts. Only valid results are drawn."""

from collections.abc import Sequence
from typing import Any

from speedproof.report import advice, model, tables, words
from speedproof.report.canvas import (
    BLUE,
    CAPTIONS,
    GREEN,
    GREY,
    INK,
    MODELLED,
    ORANGE,
    PATH_COLOURS,
    PURPLE,
    RED,
    Figure,
    drawing,
    label,
    legend,
    log_ticks,
)
from speedproof.report.cards import card_named
from speedproof.report.results import PARTS, Case, Section, path_name, path_of, verdict

_PART_COLOURS = dict(zip(PARTS, (BLUE, GREEN, ORANGE, GREY), strict=True))
_BOUND = "GPU bound (model)"
_MOST_STAGES = 7


def _write(axes: Any, text: str, x: float, y: float, **style: Any) -> None:
    axes.annotate(text, (x, y), (4, 0), textcoords="offset points", va="center", fontsize=9, **style)


def _rows(axes: Any, names: Sequence[str], places: Sequence[float] | None = None) -> None:
    axes.set_yticks(places or range(len(names)), list(map(label, names)))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    if places is None:
        axes.set_ylim(len(names) - 0.4, -0.6)


def _ratio_axis(axes: Any, values: list[float], room: float, name: str) -> None:
    """`room` is the part of the width that is kept for the labels."""
    low = min(*values, 1)
    span = max(max(*values, 1) / low, 2)
    axes.set(xscale="log", xlabel=name, xlim=(low / span**0.02, low * span ** (1 / (1 - room))))
    axes.axvline(1, color=INK, linewidth=0.8)
    log_ticks(axes.xaxis, lambda value: f"{words.count(value)}×")


def overview(sections: list[Section]) -> list[Figure]:
    """Each part starts where the one before ends, so that the last bar ends at the total."""
    bars: list[tuple[float, str, float, float, str]] = []
    middles, names, place = [], [], 0.0
    for section in sections:
        case, reached = section.main, 1.0
        steps = [(part, case.gains[part].value, case.gains[part].brief) for part in PARTS if part in case.gains]
        if not case.gpu_gain and (best := model.best_card(case)):
            steps.append((_BOUND, best[1], f"≤ {words.ratio(best[1])}"))
        for at, (part, value, text) in enumerate(steps):
            bars.append((place + at, part, reached, reached := reached * value, text))
        if steps:
            middles.append(place + (len(steps) - 1) / 2)
            names.append(section.name)
            place += len(steps) + 0.7
    if not bars:
        return []
    with drawing(1 + 0.17 * place) as (canvas, svg):
        axes, entries = canvas.add_subplot(), {}
        for y, part, start, end, text in bars:
            style = MODELLED if part == _BOUND else {"color": _PART_COLOURS[part]}
            entries[part] = axes.barh(y, end - start, 0.85, start, **style)
            _write(axes, text, max(start, end), y, color=PURPLE if part == _BOUND else INK)
        _ratio_axis(axes, [bar[3] for bar in bars], 0.17, "times as fast as the reference")
        _rows(axes, names, middles)
        axes.set_ylim(place - 0.9, -0.8)
        legend(canvas, {PARTS.get(part, part): entries[part] for part in (*PARTS, _BOUND) if part in entries}, 4)
        return [Figure("overview", CAPTIONS["overview"], svg())]


def stages(case: Case) -> list[Figure]:
    rows = advice.staged(case)
    if not rows:
        return []
    shown = []
    for targets in map(advice.ranked, rows):
        kept = targets if len(targets) <= _MOST_STAGES + 1 else targets[:_MOST_STAGES]
        rest = targets[len(kept) :]
        shown.append([(one.name, one.share, one.seconds) for one in kept])
        if rest:
            shown[-1].append((f"{len(rest)} more", sum(one.share for one in rest), sum(one.seconds for one in rest)))
    heights = [len(own) + 0.2 for own in shown]
    with drawing(0.4 * len(rows) + 0.21 * sum(heights)) as (canvas, svg):
        panels = canvas.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0]
        for axes, row, own in zip(panels, rows, shown, strict=True):
            axes.barh(range(len(own)), [share for _, share, _ in own], 0.75, color=PATH_COLOURS[row["backend"]])
            for y, (_, share, seconds) in enumerate(own):
                _write(axes, f"{words.percent(share)}, {words.duration(seconds)}", share, y)
            axes.set(xlim=(0, 1.5), xticks=[])
            axes.set_title(path_name(row, row["timings"][-1]), loc="left", fontweight="bold")
            axes.spines["bottom"].set_visible(False)
            _rows(axes, [name for name, _, _ in own])
        return [Figure("stages", f"{CAPTIONS['stages']} Case: {case.name}.", svg())]


def phases(section: Section) -> list[Figure]:
    measured = {
        case.name: {phase["name"]: phase["mean"] for phase in row["phases"]}
        for case in section.cases
        if (row := case.timed.get("cuda")) and row.get("phases")
    }
    if not measured:
        return []
    with drawing(1 + 0.26 * len(measured)) as (canvas, svg):
        axes, entries = canvas.add_subplot(xlim=(0, 1.25), xlabel="share of the call"), {}
        for y, means in enumerate(measured.values()):
            whole, start = sum(means.values()), 0.0
            for name, colour in zip(tables.PHASES, (BLUE, ORANGE, GREEN, GREY), strict=True):
                entries[name] = axes.barh(y, share := means.get(name, 0) / whole, 0.75, start, color=colour)
                start += share
            _write(axes, words.duration(whole), 1, y)
        axes.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
        axes.spines["bottom"].set_bounds(0, 1)
        _rows(axes, list(measured))
        legend(canvas, entries, 4)
        return [Figure("phases", CAPTIONS["phases"], svg())]


def ladder(section: Section) -> list[Figure]:
    """Of the case that has the most timed variants; of equals, the last."""
    case = max(reversed(section.cases), key=lambda one: sum(bool(row["timings"]) for row in one.variants))
    if not any(row["timings"] for row in case.variants):
        return []
    rungs = [
        (row, case.rung(row).get("total")) for row in case.runs if row["timings"] and row["backend"] != "reference"
    ]
    rungs.sort(key=lambda rung: rung[1].value if rung[1] else 0)
    with drawing(0.7 + 0.25 * len(rungs)) as (canvas, svg):
        axes, ends = canvas.add_subplot(), [1.0]
        for y, (row, gain) in enumerate(rungs):
            error = f"error {tables.error(row)[0]}"
            if gain is None:
                _write(axes, f"{verdict(row)}, {error}", 1, y, color=INK if row["valid"] else RED)
                continue
            ends += (span := gain.interval or (gain.value, gain.value))
            axes.barh(y, gain.value - 1, 0.75, 1, color=PATH_COLOURS[path_of(row)])
            axes.plot(span, (y, y), color=INK, linewidth=1.5)
            _write(axes, f"{gain.brief}, {error}", max(*span, 1), y)
        _ratio_axis(axes, ends, 0.48, "times as fast as the reference")
        _rows(axes, [path_name(row) for row, _ in rungs])
        return [Figure("ladder", f"{CAPTIONS['ladder']} Case: {case.name}.", svg())]


def bounds(case: Case) -> list[Figure]:
    best = model.best_gains(case)
    if not best or case.host is None:
        return []
    with drawing(2.9) as (canvas, svg):
        axes, entries, values = canvas.add_subplot(), {}, [gain for gain, _ in best.values()]
        for y, (gain, bound) in enumerate(best.values()):
            entries["bound (model)"] = axes.barh(y, gain - 1, 0.7, 1, **MODELLED)
            _write(axes, f"≤ {words.ratio(gain)}, {bound.limit}", max(gain, 1), y, color=PURPLE)
        if case.gpu_gain and (card := card_named(case.paths["cuda"]["gpu"]["name"])):
            values.append(case.gpu_gain.value)
            entries["measured"] = axes.barh(list(best).index(card.name), values[-1] - 1, 0.4, 1, color=ORANGE)
        _ratio_axis(axes, values, 0.36, f"times as fast as {path_name(case.host, case.host['timings'][-1])}")
        _rows(axes, list(best))
        legend(canvas, entries)
        return [Figure("bounds", f"{CAPTIONS['bounds']} Case: {case.name}.", svg())]
