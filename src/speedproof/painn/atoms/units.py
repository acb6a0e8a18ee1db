"""Units of energy and length, and the ways in which people spell them. The values are CODATA 2014's, as in ASE."""

import math
from collections.abc import Mapping

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError

_ELEMENTARY_CHARGE = 1.6021766208e-19
_AVOGADRO = 6.022140857e23
_JOULE_PER_MOLE = 1 / (_ELEMENTARY_CHARGE * _AVOGADRO)

EV = {
    "eV": 1.0,
    "meV": 1e-3,
    "kcal/mol": 4184 * _JOULE_PER_MOLE,
    "kJ/mol": 1000 * _JOULE_PER_MOLE,
    "hartree": 27.211386024367243,
    "rydberg": 13.605693012183622,
}
"""The size of each unit of energy, in eV."""
ANGSTROM = {"angstrom": 1.0, "bohr": 0.5291772105638411, "nm": 10.0}
"""The size of each unit of length, in Å."""

# Dynamics works in Å, eV and daltons, as ASE does. The unit of time that follows from them is about 10 fs.
FEMTOSECOND = 1e-5 * math.sqrt(_ELEMENTARY_CHARGE / 1.660539040e-27)
GIGAPASCAL = 1e-21 / _ELEMENTARY_CHARGE
"""In eV/Å³."""
BOLTZMANN = 1.38064852e-23 / _ELEMENTARY_CHARGE
"""In eV/K."""

_OTHER_SPELLINGS = {
    "ha": "hartree",
    "eh": "hartree",
    "ry": "rydberg",
    "a0": "bohr",
    "a": "angstrom",
    "å": "angstrom",
    "ang": "angstrom",
    "ångström": "angstrom",
    "angstroms": "angstrom",
}


def require_unit(name: str, value: object, units: Mapping[str, float]) -> str | None:
    """Return the key of `units` that the argument `name` spells, whatever its case and spaces. None stays None."""
    if value is None:
        return None
    spelling = "".join(str(value).lower().split()).replace("mol-1", "/mol")
    spelling = _OTHER_SPELLINGS.get(spelling, spelling)
    for unit in units:
        if unit.lower() == spelling:
            return unit
    raise InputError(unknown_name(name, value, units))
