"""The errors and warnings that speedproof raises, and the wording that their messages share."""

import difflib
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the item and the cause."""


class DeviceError(RuntimeError):
    """The GPU, or its emulator, is missing or failed."""


class DeviceMemoryError(DeviceError):
    """The device ran out of memory. A smaller batch may fit."""


class KernelError(DeviceError):
    """A kernel doesn't compile, was launched wrongly, or broke a rule of CUDA."""


class DiskFullError(OSError):
    """No room to write. The message names the file."""

    def __str__(self) -> str:
        return str(self.strerror)


class BusyError(OSError):
    """Another run is writing the same output."""


class SpeedproofWarning(UserWarning):
    """The result is right, but something about it deserves a look."""


def nearest(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a mistyping of."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    """A message for a name that isn't among `choices`, with the nearest one that is."""
    choices = list(choices)
    match = nearest(word, choices)
    cure = f"did you mean {match!r}?" if match else f"choose from: {', '.join(choices) or '(none)'}."
    return f"unknown {what} {word!r}; {cure}"


def whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as an int within the bounds, or an error that names it."""
    if type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool)):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    bounds = f"of {least} or more" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} is {value!r}; give a whole number {bounds}.")


def one_line(error: BaseException, limit: int = 600) -> str:
    """The text of an error, fit for a table cell or a last line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"
