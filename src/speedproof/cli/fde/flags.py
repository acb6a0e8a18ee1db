"""The flags that several commands of `speedproof fde` share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli.flags import option
from speedproof.errors import InputError

_SIZE = re.compile(r"\s*(?P<number>\d+\.?\d*(?:e\d\d?)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?\s*")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(flag: str, text: str) -> int:
    """Return the bytes in a size such as "500MB" or "2GiB"."""
    match = _SIZE.fullmatch(text.lower())
    if match is None:
        raise InputError(f"{flag} is {text!r}; give a size such as 500MB or 2GiB.")
    base = 1024 if match["binary"] else 1000
    return int(float(match["number"]) * base ** _POWERS[match["prefix"]])


def _list_option(contents: str) -> object:
    return option(f"{contents}: an array in the input, or a .npy, .json or text file.", metavar="NAME|FILE")


IndexFolder = Annotated[Path, typer.Argument(metavar="INDEX", help="The folder of the index.")]

# The layout of a file of embeddings, where its names and shapes don't show it.
Vectors = Annotated[str | None, option("The array of tokens in the input, or a pattern for many.", metavar="NAME")]
Offsets = Annotated[str | None, _list_option("Where each item starts, and the last ends")]
Lengths = Annotated[str | None, _list_option("The number of tokens in each item")]
Mask = Annotated[
    str | None, option("1 for a token, 0 for padding: an array in the input, or a .npy file.", metavar="NAME|FILE")
]
Ids = Annotated[str | None, _list_option("The id of each item")]


def layout_choices(
    vectors: str | None, offsets: str | None, lengths: str | None, mask: str | None, ids: str | None
) -> dict[str, str]:
    """Return the layout flags that were given, by their role."""
    choices = {"vectors": vectors, "offsets": offsets, "lengths": lengths, "mask": mask, "ids": ids}
    return {role: choice for role, choice in choices.items() if choice is not None}
