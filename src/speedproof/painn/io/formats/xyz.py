"""Reading XYZ and extended XYZ files, with errors that name the line.

The file is cut into frames here, and ASE parses each frame. ASE's own reader takes a blank line for the end of the
file, and so would silently drop the frames after it.
"""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.messages import one_line
from speedproof.errors import InputError
from speedproof.painn.atoms.limits import MAX_ATOMS
from speedproof.painn.io.formats.elements import ElementFinder
from speedproof.painn.io.formats.lines import COMPRESSIONS, Line, read_lines

if TYPE_CHECKING:
    from ase import Atoms

_BLANK_CHARACTERS = " \t\x1a"  # The last is the end-of-file mark of DOS.
_MAX_COUNT_LINE_LENGTH = 100
_CELL_VECTOR = re.compile(r"\s*VEC[123]\s")
_KEY_AND_VALUE = re.compile(
    r"""(?<!\S)[^\s="']+\s*=\s*("(\\.|[^"\\])*"|'[^']*'|\{[^}]*\}|\[\S*\]|\[[^]]*\]|[^\s=]\S*)"""
)
_COLUMNS = re.compile(r"""\bProperties\s*=\s*["']?(\S+)""")
_LAMMPS_COMMENT = re.compile(r"\s*Atoms\. Timestep")


@dataclass
class _Frame:
    """The lines of one frame. `vectors` are those that give the cell as VEC1, VEC2 and VEC3."""

    comment: Line
    atoms: list[Line]
    vectors: list[Line] = field(default_factory=list)


def read_xyz(path: Path, elements: ElementFinder, first_frame: int) -> Iterator["Atoms | InputError"]:
    """Yield each frame from `first_frame` on, or the error of one that can't be parsed."""
    for frame in itertools.islice(_split_into_frames(path), first_frame, None):
        if isinstance(frame, InputError):
            yield frame
        else:
            yield _parse_frame(path, frame, elements)


def _split_into_frames(path: Path) -> Iterator[_Frame | InputError]:
    lines = read_lines(path)
    frame = None  # It is held back until the next line shows that no cell vector follows.
    for number, text in lines:
        if not text.strip(_BLANK_CHARACTERS):
            continue
        if frame is not None:
            if _CELL_VECTOR.match(text) and len(frame.vectors) < 3:
                frame.vectors.append((number, text))
                continue
            yield frame

        where = f"{path}, line {number}"
        if not (text.strip().isascii() and text.strip().isdecimal() and len(text) < _MAX_COUNT_LINE_LENGTH):
            raise InputError(f"{where}: {text.strip()[:40]!r} stands where a frame's number of atoms belongs.")
        atom_count = int(text)
        if atom_count > MAX_ATOMS:
            raise InputError(f"{where}: a frame has {atom_count:,} atoms; the limit is {MAX_ATOMS:,}.")
        body = list(itertools.islice(lines, atom_count + 1))
        if len(body) <= atom_count:
            present = max(len(body) - 1, 0)
            yield InputError(f"{where}: is cut short: this frame has {present} of its {atom_count} atoms.")
            return
        frame = _Frame(body[0], body[1:])
        while frame.atoms and _CELL_VECTOR.match(frame.atoms[-1][1]):  # Some programs count the vectors as atoms.
            frame.vectors.insert(0, frame.atoms.pop())

    if frame is None:
        return
    if _ends_within_number(path, frame.vectors or frame.atoms):
        yield InputError(
            f"{path}, line {(frame.vectors or frame.atoms)[-1][0]}: is cut short within a number; "
            "if it isn't, end it with a newline."
        )
    else:
        yield frame


def _parse_frame(path: Path, frame: _Frame, elements: ElementFinder) -> "Atoms | InputError":
    comment_number, comment = frame.comment
    pairs, free_text = _split_comment(comment)
    frame = _Frame((comment_number, pairs), _with_symbols(frame, elements), frame.vectors)
    try:
        atoms = _parse_with_ase(frame)
    except Exception as error:  # ASE's parser raises many kinds.
        return InputError(f"{path}, {_describe_bad_line(frame)} ({type(error).__name__}: {one_line(error, 200)}).")
    if free_text:
        atoms.info.setdefault("comment", free_text)
    return atoms


def _split_comment(comment: str) -> tuple[str, str]:
    """Return a comment's key=value pairs, and its other text. ASE would read "no forces" as forces=True."""
    if _COLUMNS.search(comment):  # A program wrote this line, so a word by itself is a flag.
        return comment, ""
    pairs = " ".join(match[0] for match in _KEY_AND_VALUE.finditer(comment))
    return pairs, " ".join(_KEY_AND_VALUE.sub("", comment).split())


def _with_symbols(frame: _Frame, elements: ElementFinder) -> list[Line]:
    """Return the atoms' lines, with symbols in place of the atomic numbers, types or names in their first column."""
    from ase.data import atomic_numbers, chemical_symbols

    columns = _COLUMNS.search(frame.comment[1])
    if columns and (not columns[1].startswith("species:S:1") or ":Z:I:1" in columns[1]):
        return frame.atoms
    rows = [text.split() for _, text in frame.atoms]
    if any(len(row) < 4 for row in rows):  # ASE refuses these, and then the line is named.
        return frame.atoms

    first_lines: dict[str, int] = {}
    for (line_number, _), row in zip(frame.atoms, rows, strict=True):
        first_lines.setdefault(row[0], line_number)
    names = list(first_lines)
    if all(name in atomic_numbers for name in names) and not elements.by_name:
        return frame.atoms
    if all(name.isdecimal() and len(name) <= 3 for name in names):
        numbers = _from_integers([int(name) for name in names], frame.comment[1], elements)
    elif all(name.capitalize() in atomic_numbers for name in names):
        numbers = [elements.from_symbol(name) for name in names]
    else:
        numbers = [elements.from_name(name, line_number=first_lines[name]) for name in names]
    symbols = {name: chemical_symbols[number] for name, number in zip(names, numbers, strict=True)}
    return [(line[0], " ".join([symbols[row[0]], *row[1:]])) for line, row in zip(frame.atoms, rows, strict=True)]


def _from_integers(integers: list[int], comment: str, elements: ElementFinder) -> list[int]:
    """Take distinct integers for atomic numbers, unless they look like the atom types that LAMMPS writes."""
    from ase.data import chemical_symbols

    counts_from_one = len(integers) > 1 and sorted(integers) == list(range(1, len(integers) + 1))
    are_elements = all(0 < integer < len(chemical_symbols) for integer in integers)
    if elements.by_type or counts_from_one or not are_elements or _LAMMPS_COMMENT.match(comment):
        return elements.from_types(np.array(integers)).tolist()
    return integers


def _parse_with_ase(frame: _Frame) -> "Atoms":
    from ase.io import extxyz

    lines = [frame.comment, *frame.atoms]
    text = "\n".join([str(len(frame.atoms)), *(_in_ascii(text) for _, text in lines), ""])
    atoms = next(extxyz.read_xyz(io.StringIO(text), 0))
    # ASE would read these too, but would then leave the comment's pairs unread.
    for _, vector in frame.vectors:
        name, x, y, z = _in_ascii(vector).split()
        axis = int(name[-1]) - 1
        atoms.cell[axis] = float(x), float(y), float(z)
        atoms.pbc[axis] = True
    return atoms


def _in_ascii(text: str) -> str:
    """Replace the typographic minus signs and no-break spaces of coordinates that were copied from a paper."""
    return text.replace("−", "-").replace("\xa0", " ")


def _describe_bad_line(frame: _Frame) -> str:
    """Name the first line that ASE can't read as a frame by itself, or else the comment line."""
    for line in frame.atoms:
        if not _can_parse(replace(frame, atoms=[line], vectors=[])):
            cause = "is not an atom"
            if line is frame.atoms[0]:  # A comment line that declares the wrong columns makes every atom fail.
                cause += ", or the comment line above it is wrong"
            return f"line {line[0]}: {line[1].strip()[:60]!r} {cause}"
    for line in frame.vectors:
        if not _can_parse(replace(frame, vectors=[line])):
            return f"line {line[0]}: {line[1].strip()[:60]!r} is not a cell vector"
    return f"line {frame.comment[0]}: the comment line is wrong"


def _can_parse(frame: _Frame) -> bool:
    try:
        _parse_with_ase(frame)
    except Exception:
        return False
    return True


def _ends_within_number(path: Path, last_lines: list[Line]) -> bool:
    """Return whether a file seems to end within its last number, which would parse, but as another value.

    The sign of that is a missing newline, after a number with fewer decimals than all others of its column have.
    """
    decimals = [len(text.split()[-1].partition(".")[2]) for _, text in last_lines if text.strip()]
    has_fixed_decimals = len(set(decimals[:-1])) == 1 and decimals[0] > 3
    return has_fixed_decimals and decimals[-1] < decimals[0] and not _has_proper_end(path)


def _has_proper_end(path: Path) -> bool:
    if path.suffix.lower() in COMPRESSIONS:  # A cut would have failed its checksum.
        return True
    with path.open("rb") as file:
        file.seek(-1, io.SEEK_END)
        return file.read() in b"\r\n\0"  # In UTF-16, a newline ends with a zero byte.
