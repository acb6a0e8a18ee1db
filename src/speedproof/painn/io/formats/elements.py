"""The elements of atoms for which a file has only names, types or masses.

ASE takes the first element that fits, so a protein's carbon CA becomes calcium. Here an element is inferred only where
one alone fits, and a note says so. Otherwise the user is asked for `--elements`.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from speedproof.core.packages import require_package
from speedproof.errors import InputError

GivenElements = Sequence[int] | Mapping[str, int]
"""The user's atomic numbers: one for each atom type in order, or by the atoms' names."""

# In these residues of proteins and nucleic acids, an atom's name starts with its element's one letter.
_STANDARD_RESIDUE = re.compile(
    "[NC]?(ALA|ARG|AS[NPH]|CY[SXM]|GL[NUYH]|HI[SDEP]|HS[DEP]|ILE|LEU|LY[SN]|MET|PHE|PRO|SER|THR|TRP|TYR|VAL)"
    "|ACE|NME|D[ACGT][35]?"
)
_NAME = re.compile(r"\d*([A-Za-z]+)")
_HEAVIEST_ELEMENT = 98  # Beyond it lie Nh, Og and Sg, which in a file are always nitrogen, oxygen and sulphur.
# In daltons. It takes 12 for carbon (12.011), but not the united atom CH2 (14.027) for nitrogen (14.007).
_MASS_TOLERANCE = 0.012
_RELATIVE_MASS_TOLERANCE = 5e-4  # Tables of different years differ by this much.
_MAX_NOTES = 20

log = logging.getLogger("speedproof")


def parse_elements(text: str | None) -> GivenElements:
    """Return the atomic numbers of `--elements`: a list such as "C,H,O", or names such as "CA=C,OW=O"."""
    require_package("ase", "reading structures from a file")
    from ase.data import atomic_numbers

    by_type = []
    by_name = {}
    for word in (text or "").replace(",", " ").split():
        name, _, symbol = word.rpartition("=")
        symbol = symbol.capitalize()
        if symbol not in atomic_numbers:
            raise InputError(f"--elements: {symbol!r} is not an element.")
        if name:
            by_name[name] = atomic_numbers[symbol]
        else:
            by_type.append(atomic_numbers[symbol])
    if by_type and by_name:
        raise InputError("--elements: give either a list, such as C,H,O, or names, such as CA=C,OW=O.")
    return by_name or by_type


class ElementFinder:
    """Finds the atomic numbers of one file's atoms.

    Attributes
    ----------
    by_type, by_name
        What the user gave. At least one of them is empty.
    is_given_used
        Whether any atom has got its element from those.
    """

    def __init__(self, path: Path, given: GivenElements) -> None:
        self.by_type: Sequence[int] = ()
        self.by_name: Mapping[str, int] = {}
        if isinstance(given, Mapping):
            self.by_name = given
        else:
            self.by_type = given
        self.is_given_used = False
        self._path = path
        self._inferred: set[str] = set()
        self._unreported: list[str] = []
        self._notes: set[str] = set()

    def from_symbol(self, symbol: str) -> int:
        """Return the element of a symbol in either case. A note is made if it could be a name too, as CA could."""
        from ase.data import atomic_numbers

        number = self._given_for(symbol)
        if number is None:
            number = atomic_numbers[symbol.capitalize()]
            if len(_candidates(symbol)) > 1:
                self._record(symbol, number)
        return number

    def from_name(self, name: str, residue: str = "", line_number: int | None = None) -> int:
        """Return the element of an atom's name, such as O1, HW2 or CA."""
        from ase.data import atomic_numbers, chemical_symbols

        number = self._given_for(name)
        if number is not None:
            return number
        letters = _letters_of(name)
        candidates = _candidates(letters)
        if _STANDARD_RESIDUE.fullmatch(residue) and letters.startswith(tuple("HCNOPS")):
            candidates = [letters[0]]
        elif len(letters) > 1 and letters == _letters_of(residue):
            # An ion is named like its residue. CHARMM's sodium, SOD, must not become sulphur.
            candidates = [symbol for symbol in candidates if symbol == letters.capitalize()]

        if len(candidates) != 1:
            cause = "names no element"
            if candidates:
                cause = f"may be {' or '.join(candidates)}"
            where = str(self._path)
            if line_number is not None:
                where += f", line {line_number}"
            example = f"{name[:20]}={[*candidates, 'C'][0]}"
            raise InputError(f"{where}: the atom name {name[:20]!r} {cause}; say which, as in --elements {example}.")
        number = atomic_numbers[candidates[0]]
        if letters != chemical_symbols[number]:
            self._record(letters, number)
        return number

    def from_types(self, types: np.ndarray | None) -> np.ndarray:
        """Return the user's element for each atom type, which counts from 1."""
        if not self.by_type:
            raise InputError(
                f"{self._path}: has atom types, not elements; name those in order, as in --elements C,H,O."
            )
        if types is None or not np.isin(types, range(1, len(self.by_type) + 1)).all():
            raise InputError(f"{self._path}: --elements needs numbered atom types, and one element for each of them.")
        self.is_given_used = True
        return np.array(self.by_type)[types - 1]

    def check_mass(self, mass: float) -> None:
        """Refuse a mass unless it is that of the nearest element, which is the one that ASE has chosen."""
        from ase.data import atomic_masses

        number = int(np.abs(atomic_masses - mass).argmin())
        tolerance = max(_MASS_TOLERANCE, _RELATIVE_MASS_TOLERANCE * mass)
        if number == 0 or not abs(atomic_masses[number] - mass) <= tolerance:
            raise InputError(
                f"{self._path}: no element has the mass {mass:g}; "
                "name those of the atom types in order, as in --elements C,H,O."
            )
        self._record(f"mass {mass:g}", number)

    def report(self) -> None:
        """Make a note of the elements that were inferred since the last call."""
        if self._unreported:
            self.note(f"took {', '.join(self._unreported)}. If that is wrong, give --elements.")
            self._unreported = []

    def note(self, message: str) -> None:
        """Make a note, unless it was made before."""
        if message not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.add(message)
            log.warning("%s: %s", self._path, message)

    def _given_for(self, name: str) -> int | None:
        """Look the whole name up, and then its letters, so that CD=C serves CD1 and CD2."""
        number = self.by_name.get(name, self.by_name.get(_letters_of(name)))
        if number is not None:
            self.is_given_used = True
        return number

    def _record(self, evidence: str, number: int) -> None:
        from ase.data import chemical_symbols

        inference = f"{evidence} for {chemical_symbols[number]}"
        if inference not in self._inferred:
            self._inferred.add(inference)
            self._unreported.append(inference)


def _letters_of(name: str) -> str:
    """Return the first run of letters: HB for 1HB2."""
    match = _NAME.match(name)
    if match is None:
        return ""
    return match[1]


def _candidates(letters: str) -> list[str]:
    """Return the symbols that a name may start with. Only a symbol's own spelling, such as Ca, excludes the shorter."""
    from ase.data import atomic_numbers

    starts = [letters[:1].upper(), letters[:2].capitalize()]
    if letters in atomic_numbers:
        starts = [letters]
    return [start for start in dict.fromkeys(starts) if 0 < atomic_numbers.get(start, 0) <= _HEAVIEST_ELEMENT]
