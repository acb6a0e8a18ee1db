"""The lines of a text file, in any compression that ASE reads."""

import lzma
from collections.abc import Iterator
from pathlib import Path

from speedproof.errors import InputError
from speedproof.files.text import numbered_lines

Line = tuple[int, str]
"""A line's number and its text."""

COMPRESSIONS = (".gz", ".bz2", ".xz")


def read_lines(path: Path) -> Iterator[Line]:
    """Yield each line without its ending, with its number from 1."""
    if path.suffix not in (".bz2", ".xz"):
        yield from numbered_lines(path)
        return

    from ase.io.formats import open_with_compression

    try:
        with open_with_compression(str(path)) as file:
            for number, text in enumerate(file, 1):
                yield number, text.removesuffix("\n")
    except (OSError, EOFError, UnicodeError, lzma.LZMAError) as error:
        raise InputError(f"{path}: cannot be read: {error}.") from error
