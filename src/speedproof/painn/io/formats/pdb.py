"""Reading PDB files.

The file is cut into frames here, every atom gets its element column, and ASE parses each frame. ASE's own reader would
guess missing elements, give the cell to the first model alone, and take the END after ENDMDL for an empty frame.
"""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from speedproof.core.messages import one_line
from speedproof.errors import InputError
from speedproof.painn.io.formats.elements import ElementFinder
from speedproof.painn.io.formats.lines import Line, read_lines

if TYPE_CHECKING:
    from ase import Atoms

_ATOM_RECORDS = ("ATOM", "HETATM")
_LASTING_RECORDS = ("CRYST1", "ORIGX1", "ORIGX2", "ORIGX3")  # They hold until the file repeats them.
# ASE would skip an atom in lower case, or after spaces, a byte-order mark or a terminal's colour code.
_MISPLACED_ATOM = re.compile(r"(\s|\ufeff|\x1b\[[\d;]*m)*(ATOM |HETATM)", re.IGNORECASE)
_COORDINATES_END = 54
_ELEMENT_START = 76
_ELEMENT_AND_CHARGE = re.compile(r" *([A-Za-z]{1,2}) ?\d?[+-]?\d?\s*")


def read_pdb(path: Path, elements: ElementFinder, first_frame: int) -> Iterator["Atoms | InputError"]:
    """Yield each frame from `first_frame` on, or the error of one that can't be parsed."""
    for frame in itertools.islice(_split_into_frames(path), first_frame, None):
        if isinstance(frame, InputError):
            yield frame
        else:
            yield _parse_frame(path, *frame, elements)


def _split_into_frames(path: Path) -> Iterator[tuple[list[Line], list[Line]] | InputError]:
    """Yield the header and the atoms' lines of each frame."""
    header: dict[str, Line] = {}
    atoms: list[Line] = []
    needs_end = False  # Only a file of one frame, without MODEL, may lack its END.
    number = 0
    for number, text in read_lines(path):
        if text.startswith(_ATOM_RECORDS):
            atoms.append((number, text))
        elif text.startswith(_LASTING_RECORDS):
            header[text[:6]] = (number, text)
        elif text.startswith("MODEL"):
            if atoms:
                yield InputError(f"{path}, line {number}: is cut short: the frame before this line has no end.")
            atoms = []
            needs_end = True
        elif text.startswith("END") and atoms:
            yield list(header.values()), atoms
            atoms = []
            needs_end = True
        elif _MISPLACED_ATOM.match(text):
            raise InputError(f"{path}, line {number}: ATOM or HETATM must start in the first column, in capitals.")
    if atoms and needs_end:
        yield InputError(f"{path}, line {number}: is cut short: a frame has no end.")
    elif atoms:
        yield list(header.values()), atoms


def _parse_frame(path: Path, header: list[Line], atoms: list[Line], elements: ElementFinder) -> "Atoms | InputError":
    for number, text in atoms:
        if len(text) < _COORDINATES_END or "\t" in text:
            return InputError(f"{path}, line {number}: is cut short, or its coordinates are not in columns 31 to 54.")
    lines = header + [(number, _with_element(number, text, elements)) for number, text in atoms]
    try:
        frame = _parse_with_ase(lines)
    except Exception as error:  # ASE's parser raises many kinds.
        number, text = next(filter(_is_bad_line, lines), lines[0])
        return InputError(f"{path}, line {number}: {text[:60]!r} doesn't fit PDB's columns ({one_line(error, 200)}).")
    if (frame.cell.lengths() == 1).all():  # That is the format's way to say "no cell".
        frame.cell = None
        frame.pbc = False
    return frame


def _with_element(number: int, text: str, elements: ElementFinder) -> str:
    from ase.data import atomic_numbers, chemical_symbols

    name, residue = text[12:16].strip(), text[17:21].strip()
    stated = _ELEMENT_AND_CHARGE.fullmatch(text[_ELEMENT_START:])
    if stated and atomic_numbers.get(stated[1].capitalize()) and name not in elements.by_name:
        symbol = stated[1]
    else:
        symbol = chemical_symbols[elements.from_name(name, residue, number)]
    return text[:_ELEMENT_START].ljust(_ELEMENT_START) + symbol.rjust(2)


def _parse_with_ase(lines: list[Line]) -> "Atoms":
    from ase.io.proteindatabank import read_proteindatabank

    return read_proteindatabank(io.StringIO("\n".join(text for _, text in lines)), 0)


def _is_bad_line(line: Line) -> bool:
    try:
        _parse_with_ase([line])
    except Exception:
        return True
    return False
