"""The summary as text: what the page, its Markdown twin and the terminal all show."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from speedproof.harness.summary import Row, Summary, median

NONE = "–"
PARTS = {"algorithm": "Algorithm", "threads": "Threads", "hardware": "Hardware", "not_split": "Not split"}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """So many columns hold words; the rest hold numbers."""


@dataclass(frozen=True)
class Section:
    """One workload."""

    name: str
    passed: bool
    verdict: str
    cases: list[dict[str, Any]]
    runs: list[Row]
    speedups: Table
    variants: Table
    results: Table
    checks: Table
    inputs: Table
    notes: list[str]
    breakdowns: list[Table]
    figures: list[dict[str, Any]]


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    scale, unit = _unit(seconds)
    return f"{_digits(seconds * scale)} {unit}"


def ratio(value: float | None) -> str:
    return NONE if value is None else f"{_digits(value)}×"


def quartiles(samples: list[float]) -> tuple[float, float]:
    low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3
    return low, high


def _spread(samples: list[float]) -> str:
    if len(samples) == 1:
        return "1 call"
    scale, _ = _unit(statistics.median(samples))
    return "–".join(_digits(value * scale) for value in quartiles(samples)) + f", {len(samples)} calls"


def path_name(row: Row, timing: Mapping[str, Any] | None) -> str:
    name = row["backend"] + ("" if row["variant"] == "default" else f" ({row['variant']})")
    if timing is None or row["backend"] == "cuda":
        return name
    return f"{name}, {timing['threads']} thread{'s' * (timing['threads'] > 1)}"


def _verdict(row: Row) -> str:
    if row.get("advisory") and (row["status"] == "failed" or row["valid"] is False):
        return f"{'failed' if row['status'] == 'failed' else 'invalid'} (advisory)"
    if row["status"] != "ok":
        return "FAILED" if row["status"] == "failed" else "skipped"
    return {True: "valid", False: "INVALID", None: "not validated"}[row["valid"]]


def _error(row: Row) -> list[str]:
    """The error and the tolerance of the output that comes closest to failing."""
    if row["backend"] == "reference" or not row["comparisons"]:
        return [NONE, NONE]
    worst = max(row["comparisons"], key=lambda item: (bool(item["problem"]), item["used"] or 0))
    return [NONE if worst["max_error"] is None else f"{worst['max_error']:.2g}", worst["tolerance"]]


def _results(runs: list[Row]) -> Iterator[list[str]]:
    for row in runs:
        for timing in row["timings"] or [None]:
            time = [duration(median(timing)), _spread(timing["samples"])] if timing else [NONE, NONE]
            first = row["first_call_seconds"] if timing and timing is row["timings"][-1] else None
            yield [row["case"], path_name(row, timing), _verdict(row), *_error(row), *time, duration(first)]


def _speedups(cases: list[dict[str, Any]]) -> Table:
    is_split = all(case["speedups"]["not_split"] is None for case in cases)
    parts = ["algorithm", "threads", "hardware", "total"] if is_split else ["not_split"]
    header = [{**PARTS, "not_split": "Reference to cuda, not split", "total": "Total"}[part] for part in parts]
    rows = [[case["case"], *(ratio(case["speedups"][part]) for part in parts)] for case in cases]
    return Table("Speed-up", ["Case", *header], rows)


def _variants(runs: list[Row]) -> Table:
    rows = [
        [row["case"], path_name(row, None), *(ratio(row["speedups"][part]) for part in ("default", "total"))]
        for row in runs
        if row["variant"] != "default" and row["timings"]
    ]
    return Table("Variants", ["Case", "Variant", "Against its default", "Total"], rows, 2)


def _checks(runs: list[Row]) -> Table:
    names = list(dict.fromkeys(name for row in runs for name in row["checks"]))

    def show(value: float | bool | None) -> str:
        return NONE if value is None else ("yes" if value else "NO") if isinstance(value, bool) else f"{value:.3g}"

    rows = [
        [row["case"], path_name(row, None), *(show(row["checks"].get(name)) for name in names)]
        for row in runs
        if row["checks"]
    ]
    return Table("Checks", ["Case", "Back end", *names], rows, 2)


def _shares(values: list[float]) -> list[str]:
    """To a tenth of a percent, rounded so that they add up to 100."""
    exact = [1000 * value / (sum(values) or 1) for value in values]
    tenths = list(map(int, exact))
    for at in sorted(range(len(exact)), key=lambda at: tenths[at] - exact[at])[: 1000 - sum(tenths)]:
        tenths[at] += 1
    return [f"{value / 10:.1f}%" for value in tenths]


def _breakdowns(runs: list[Row]) -> list[Table]:
    found = []
    for case in dict.fromkeys(row["case"] for row in runs):
        staged = [row for row in runs if row["case"] == case and row["valid"] and row.get("stages")]
        names = sorted(dict.fromkeys(part["name"] for row in staged for part in row["stages"]), key="Other".__eq__)
        header, rows = ["Stage"], [[name] for name in (*names, "Whole call")]
        for row in staged:
            means = [part["mean"] for part in row["stages"]]
            cells = {
                part["name"]: [duration(part["mean"]), duration(part["deviation"]), share]
                for part, share in zip(row["stages"], _shares(means), strict=True)
            }
            header += [path_name(row, row["timings"][-1]), "±", "Share"]
            for line in rows[:-1]:
                line += cells.get(line[0], [NONE] * 3)
            rows[-1] += [duration(sum(means)), "", "100.0%"]
        found += [Table(f"Stages of {case}: mean and standard deviation", header, rows)] if staged else []
    return found


def _inputs(cases: list[dict[str, Any]]) -> Table:
    rows = []
    for case in filter(lambda case: case["provenance"], cases):
        made_from = case["provenance"]
        files = [f"{file['name']} ({file['sha256'][:12]})" for file in made_from["input_files"]]
        listed = [*files[:5], *([f"{len(files) - 5} more files"] if len(files) > 5 else [])]
        parameters = ", ".join([*listed, *(f"{key}={value}" for key, value in case["parameters"].items())])
        rows.append([case["case"], parameters, made_from["data_hash"][:12], made_from["source_hash"][:12]])
    return Table("Inputs", ["Case", "Files and parameters", "Data hash", "Source hash"], rows, 4)


def _notes(runs: list[Row]) -> list[str]:
    """Each message once, after the runs that it is about."""
    about: dict[str, list[str]] = {}
    for row in runs:
        for text in filter(None, [row["message"], *row["warnings"]]):
            about.setdefault(text.rstrip("."), []).append(f"{row['case']} / {path_name(row, None)}")
    return [f"{', '.join(names)}: {text}." for text, names in about.items()]


def _outcome(runs: list[Row]) -> tuple[bool, str]:
    runs = [row for row in runs if not row.get("advisory")]
    failed, invalid = (sum(row["status"] == "failed" for row in runs), sum(row["valid"] is False for row in runs))
    if failed or invalid:
        return False, ", ".join(
            f"{count} {word}" for count, word in ((failed, "failed"), (invalid, "invalid")) if count
        )
    compared = any(row["valid"] and row["backend"] != "reference" for row in runs)
    return True, "valid" if compared else "only the reference ran"


def sections(summary: Summary) -> list[Section]:
    found = []
    for name in dict.fromkeys(case["workload"] for case in summary["cases"]):
        cases = [case for case in summary["cases"] if case["workload"] == name]
        runs = [row for row in summary["runs"] if row["workload"] == name]
        header = ["Case", "Back end", "Verdict", "Max error", "Tolerance", "Median", "Middle half", "First call"]
        results = Table("Results", header, list(_results(runs)), 3)
        tables = (_speedups(cases), _variants(runs), results, _checks(runs), _inputs(cases))
        found.append(
            Section(
                name,
                *_outcome(runs),
                cases,
                runs,
                *tables,
                _notes(runs),
                _breakdowns(runs),
                summary.get("figures", {}).get(name, []),
            )
        )
    return found


def headline(summary: Summary) -> str:
    passed, verdict = _outcome(summary["runs"])
    if not passed:
        return f"Not passed: {verdict}."
    if any(row["status"] == "failed" or row["valid"] is False for row in summary["runs"]):
        return "Passed: every result is valid, but for advisory variants."
    return "Passed: every result is valid." if verdict == "valid" else f"Passed, but {verdict}."


def gpu_statement(summary: Summary) -> str:
    names = sorted({row["gpu"]["name"] for row in summary["runs"] if row["gpu"]})
    if names:
        return f"The CUDA code ran on: {', '.join(names)}."
    statement = "Nothing in this run was measured on a GPU."
    if any(row["backend"] == "emulated" for row in summary["runs"]):
        return f"{statement} CUDA code ran only on the emulator, which checks results, not speed."
    return statement


def provenance(summary: Summary) -> Table:
    """The machines and versions of the jobs themselves, which on a cluster aren't the summary's."""
    records = [row["provenance"] for row in summary["runs"] if row["provenance"]] or [summary["provenance"]]
    machines = (
        "{processor}, {cores} cores, {gib:.0f} GiB, {system}".format(**item, gib=item["memory_bytes"] / 2**30)
        for item in (record["hardware"] for record in records)
    )
    versions = (f"{name} {version}" for record in records for name, version in record["versions"].items())
    times = sorted(record["time"] for record in records)
    timing = summary["config"]["timing"]
    rows = [
        ["Hardware", "; ".join(dict.fromkeys(machines))],
        ["Versions", ", ".join(dict.fromkeys(versions))],
        ["Scale and seed", f"{summary['config']['scale']}, {summary['config']['seed']}"],
        [
            "Timing",
            f"{timing['budget_seconds']:g} s for each path, {timing['min_repeats']} to {timing['max_repeats']} calls",
        ],
        ["Measured", " to ".join(dict.fromkeys((times[0], times[-1])))],
    ]
    return Table("Provenance", ["Item", "Value"], rows, 2)
