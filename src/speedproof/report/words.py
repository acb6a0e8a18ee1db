"""Numbers and names as the report writes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

NONE = "–"
NOISY = "†"
NOT_MEASURED = "not measured"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """So many columns hold words; the rest hold numbers."""
    is_model: bool = False
    is_folded: bool = False


def printable(text: object) -> str:
    """One line, without what would steer a terminal or break XML."""
    return _UNPRINTABLE.sub(" ", str(text))


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def time_unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    scale, unit = time_unit(seconds)
    return f"{digits(seconds * scale)} {unit}"


def ratio(value: float | None) -> str:
    return NONE if value is None else f"{digits(value)}×"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return NONE
    power = sum(value >= 999.5 * 1000**step for step in range(5))
    return f"{digits(value / 1000**power) if power else f'{value:.0f}'} {' kMGTP'[power].strip()}{unit}"


def count(value: float) -> str:
    """To three digits from 10,000 on."""
    brief = f"{value:.3g}"
    if 1000 <= value < 999_500:
        return f"{value if value < 10_000 else float(brief):,.0f}"
    return re.sub(r"e\+?(-?)0*", r"e\1", brief)


def percent(part: float) -> str:
    if 0.9995 <= part < 1:
        return ">99.9%"
    return f"{part:.0%}" if 0.0995 <= part < 0.995 or part >= 1 else f"{part:.1%}"


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listing(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last
