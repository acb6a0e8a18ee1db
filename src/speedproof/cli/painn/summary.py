"""Printing the short summaries of `md` and `relax`."""

from collections.abc import Sequence

MAX_LISTED = 10


def print_formulas(formulas: object) -> None:
    """Print the input's formulas at once, so that a wrong element shows before a long run, and not after it."""
    print(formulas, flush=True)


def print_first(lines: Sequence[str], what: str) -> None:
    """Print the first few lines, and how many more of `what` there are."""
    for line in lines[:MAX_LISTED]:
        print(line)
    if len(lines) > MAX_LISTED:
        print(f"and {len(lines) - MAX_LISTED:,} more {what}")


def count(number: int, noun: str) -> str:
    """Return "1 replica" or "2 replicas"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"
