"""Recognising LAMMPS's files, and checking the elements that ASE gives their atoms."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.errors import InputError
from speedproof.painn.io.formats.elements import ElementFinder
from speedproof.painn.io.formats.lines import read_lines

if TYPE_CHECKING:
    from ase import Atoms

_MAX_HEADER_LINES = 200
_ATOM_COUNT = re.compile(r"^\s*\d+\s+atoms\b", re.MULTILINE)
_BOX = re.compile(r"\d\.?\s+(xlo\s+xhi|avec)\b")
_CARBON = 6


def is_data_file(path: Path) -> bool:
    """Return whether a file starts like LAMMPS's data files, which have no usual suffix."""
    try:
        header = "\n".join(text for _, text in itertools.islice(read_lines(path), _MAX_HEADER_LINES))
    except InputError:  # It isn't text.
        return False
    return bool(_ATOM_COUNT.search(header) and _BOX.search(header))


@dataclass
class DumpSurvey:
    """What ASE doesn't tell of a text dump: whether it has a column of elements, and the values in that of masses."""

    has_elements: bool = False
    masses: set[float] = field(default_factory=set)


def survey_dump(path: Path) -> DumpSurvey:
    """Look through a text dump. Refuse one that is cut short, since ASE would take its last frame as far as it goes."""
    survey = DumpSurvey()
    missing_atoms = 0
    section = ""
    columns: list[str] = []
    number = 0
    for number, text in read_lines(path):
        if text.startswith("ITEM:"):
            section = text
            columns = text.split()[2:]
            survey.has_elements |= "element" in columns
        elif section.startswith("ITEM: NUMBER OF ATOMS") and text.strip().isdecimal():
            missing_atoms += int(text)
        elif section.startswith("ITEM: ATOMS") and text.strip():
            missing_atoms -= 1
            if "mass" in columns:
                try:
                    survey.masses.add(float(text.split()[columns.index("mass")]))
                except (ValueError, IndexError) as error:
                    raise InputError(f"{path}, line {number}: is cut short, or its mass is no number.") from error
    if missing_atoms > 0:
        raise InputError(f"{path}, line {number}: is cut short: a frame has no end.")
    return survey


def settle_elements(atoms: "Atoms", survey: DumpSurvey, elements: ElementFinder) -> None:
    """Give the atoms the user's elements. Without any, keep ASE's only if the file states them or its masses match."""
    types = atoms.arrays.get("type")
    masses = survey.masses or set(atoms.arrays.get("masses", ()))
    if elements.by_type:
        atoms.numbers = elements.from_types(types)
    elif survey.has_elements:
        if types is not None and len(set(types)) > 1 and (atoms.numbers == _CARBON).all():
            elements.note("every atom type is C, which LAMMPS writes by default. If that is wrong, give --elements.")
    elif masses:
        for mass in sorted(masses):
            elements.check_mass(mass)
    elif types is not None and np.array_equal(types, atoms.numbers):
        # ASE has taken type 1 for hydrogen, type 2 for helium, and so on.
        atoms.numbers = elements.from_types(types)
