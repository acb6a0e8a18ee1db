"""Wording that many error messages share."""

import difflib
import re
from collections.abc import Iterable

# Control characters, line separators, marks that reverse the text's direction, and code points that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def closest_match(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that `word` is most likely a typo for, or None if none is similar. Case is ignored."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=cutoff)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def unknown_name(what: str, word: object, choices: Iterable[str]) -> str:
    """Return a message such as "unknown key 'sead'; did you mean 'seed'?"."""
    choices = list(choices)
    if match := closest_match(word, choices):
        return f"unknown {what} {word!r}; did you mean {match!r}?"
    return f"unknown {what} {word!r}; choose from: {', '.join(choices) or '(none)'}."


def one_line(error: BaseException, limit: int = 600) -> str:
    """Return an error's text on one line of at most `limit` characters."""
    text = " ".join(str(error).split()) or type(error).__name__
    if len(text) > limit:
        return text[: limit - 1] + "…"
    return text


def printable(text: object) -> str:
    """Return `text` on one line, with a space for each character that would steer a terminal or break XML."""
    return _UNPRINTABLE.sub(" ", str(text))


def format_size(size_bytes: int) -> str:
    """Return a size such as "12.5 MB"."""
    for unit, unit_bytes in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:,.1f} {unit}"
    return f"{size_bytes} bytes"
