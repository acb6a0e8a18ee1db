"""The table that ends a run."""

import re
import sys

from speedproof.harness.plan import Plan
from speedproof.harness.summary import read_summary
from speedproof.report import tables


def _aligned(table: tables.Table) -> list[str]:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]

    def line(cells: list[str]) -> str:
        padded = (
            cell.ljust(width) if column < table.text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  " + "  ".join(padded).rstrip()

    return ["", line(table.header), *map(line, table.rows)] if table.rows else []


def print_outcome(plan: Plan) -> None:
    """Print the results and the report's path, if the run came as far as its report."""
    outdir = plan.outdir
    if not plan.is_summarized() or not (outdir / "report.html").exists():
        return
    summary = read_summary(outdir / "summary.json")
    lines = []
    for section in tables.sections(summary):
        results = section.results
        without_first_call = tables.Table("", results.header[:-1], [row[:-1] for row in results.rows], 3)
        lines += ["", f"{section.name}: {section.verdict}"]
        lines += [*_aligned(without_first_call), *_aligned(section.checks), *_aligned(section.speedups)]
        lines += _aligned(section.variants)
        lines += ["", *(f"  {note}" for note in section.notes)] if section.notes else []
    lines += [
        "",
        tables.headline(summary),
        tables.gpu_statement(summary),
        f"Report: {outdir.absolute() / 'report.html'}",
    ]
    text = "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
