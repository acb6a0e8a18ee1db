"""What `speedproof fde evaluate` prints: an evaluation as a table, or as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from speedproof.core.messages import printable
from speedproof.fde.evaluation.api import Evaluation


def format_table(evaluation: Evaluation, *, per_query: bool) -> str:
    """Return a column for each metric, with a row for the means. With `per_query`, each query has a row above it."""
    rows = [["query", *evaluation.means]]
    if per_query:
        rows += [_format_row(query, values) for query, values in evaluation.per_query.items()]
    rows.append(_format_row(f"mean of {len(evaluation.per_query):,}", evaluation.means))

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [_align(row, widths) for row in rows]
    if evaluation.identical_hits:
        lines.append(f"Hits left out for having their query's id: {evaluation.identical_hits:,}")
    return "\n".join(lines)


def _format_row(label: str, values: Mapping[str, float]) -> list[str]:
    return [printable(label), *(f"{value:.4f}" for value in values.values())]


def _align(cells: Sequence[str], widths: Sequence[int]) -> str:
    numbers = [cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True)]
    return "  ".join([cells[0].ljust(widths[0]), *numbers])


def format_json(evaluation: Evaluation, *, per_query: bool) -> str:
    """Return the evaluation's attributes, and the number of queries that were measured, as one JSON object."""
    record = {"queries": len(evaluation.per_query), **asdict(evaluation)}
    if not per_query:
        del record["per_query"]
    return json.dumps(record, indent=1)
