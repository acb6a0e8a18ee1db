"""Peak lists as a lab saves them from a spreadsheet, with each unit in its column's heading."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from speedproof.errors import InputError, unknown
from speedproof.files.numbers import Numbers, read_numbers
from speedproof.spectra.problem import Spectrum, range_of

_FREQUENCY = {"Hz": 1e-6, "kHz": 1e-3, "MHz": 1.0, "GHz": 1e3, "THz": 1e6, "cm-1": 29979.2458}
_UNITS = {
    "frequency": _FREQUENCY,
    "sigma": _FREQUENCY,
    "E": {"V/cm": 1.0, "kV/cm": 1e3, "V/m": 0.01, "kV/m": 10.0, "V/mm": 10.0, "mV/cm": 1e-3},
    "B": {"G": 1.0, "mG": 1e-3, "kG": 1e3, "T": 1e4, "mT": 10.0, "uT": 0.01},
}
_SPELLINGS = {"gauss": "g", "tesla": "t", "1/cm": "cm-1", "/cm": "cm-1", "vcm-1": "v/cm", "vcm": "v/cm", "μt": "ut"}
_PEAK = r"(obs(erved)?|measured|peak|line|transition|cent(er|re))"
_NU = r"(nu|ν|f|freq(uency)?|position)"
_ROLES = {
    "id": r"(spectrum|scan|run)(id|no|number|name)?",
    "E": r"(e|electric)(field)?z?(field)?",
    "B": r"(b|magnetic)(field)?z?(field)?",
    "sigma": rf"{_NU}?(sigma|σ|unc(ertainty)?|err(or)?|std(dev)?|sd){_NU}?(obs)?|d{_NU}",
    "frequency": rf"{_PEAK}*{_NU}{_PEAK}*|{_PEAK}+s?",
}


def _plain(unit: str) -> str:
    unit = re.sub(r"[\s_^·]", "", unit.lower().replace("−", "-")).replace("per", "/")
    return _SPELLINGS.get(unit, unit)


def _parsed(heading: str) -> tuple[str | None, str]:
    """What a column holds, and its unit as written."""
    heading = unicodedata.normalize("NFKC", heading).strip()
    splits = [
        (heading, ""),
        *(
            (heading[: cut.start()], heading[cut.end() :])
            for cut in re.finditer(r"\s*[(\[/,]\s*|\sin\s|[\s_]", heading)
        ),
    ]
    found = [
        (len(name), role, unit.strip(" ()[]"))
        for name, unit in splits
        for role, pattern in _ROLES.items()
        if len(name) < 40 and re.fullmatch(pattern, re.sub(r"[\W_]", "", name).lower())
    ]
    if found:
        return max(found, key=lambda one: one[0])[1:]
    by_unit = (
        (role, unit) for _, unit in splits for role in "EB" if _plain(unit.strip(" ()[]")) in map(_plain, _UNITS[role])
    )
    role, unit = next(by_unit, (None, ""))
    return role, unit.strip(" ()[]")


def _columns(path: Path, table: Numbers) -> dict[str, tuple[int, str]]:
    claims: dict[str, list[tuple[int, str]]] = {}
    for at, (role, unit) in enumerate(map(_parsed, table.headings)):
        if role:
            claims.setdefault(role, []).append((at, unit))
    for role, own in claims.items():
        # A column such as "Peak no." or "nu_calc_MHz" only looks like one.
        with_unit = [one for one in own if _plain(one[1]) in map(_plain, _UNITS.get(role, ()))]
        if len(own := with_unit or own) > 1:
            raise InputError(
                f"{path}: both {table.headings[own[0][0]]!r} and {table.headings[own[1][0]]!r} "
                f"could be the {role}; rename one."
            )
        claims[role] = own
    if "frequency" not in claims:
        raise InputError(
            f"{path}: has no column of frequencies among {table.headings[:12]}; "
            "head it such as 'nu_obs_MHz' or 'Frequency (MHz)'."
        )
    return {role: own[0] for role, own in claims.items()}


def _values(path: Path, table: Numbers, role: str, column: int, unit: str) -> np.ndarray:
    values, heading = table.take([column])[:, 0], table.headings[column]
    factors = {_plain(name): factor for name, factor in _UNITS[role].items()}
    if not unit and values.any():
        usual = next(name for name, factor in _UNITS[role].items() if factor == 1)
        raise InputError(f"{path}: the column {heading!r} has no unit; head it such as '{heading} ({usual})'.")
    if unit and (_plain(unit) not in factors or unit in ("mHz", "MG", "MT", "MV/cm")):
        raise InputError(f"{path}: the column {heading!r}: {unknown('unit', unit, _UNITS[role])}")
    if role in ("sigma", "frequency") and (is_bad := values <= 0 if role == "sigma" else values < 0).any():
        raise InputError(
            f"{path}, line {table.lines[is_bad.argmax()]}: the {role} is {values[is_bad][0]:g}; it must be above 0."
        )
    return values * factors.get(_plain(unit), 1)


def read_peaks(
    path: str | os.PathLike[str], *, sigma: float | None = None, window: ArrayLike | None = None
) -> list[Spectrum]:
    """One spectrum for each id and pair of fields. Without its column a field is zero, and `sigma` is in MHz."""
    path = Path(path)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{path}: save the sheet as CSV.")
    table = read_numbers(path, lambda cell: _parsed(cell)[0] is not None)
    columns = _columns(path, table)
    ids = table.texts(columns.pop("id")[0]) if "id" in columns else [""] * len(table.lines)
    found = {role: _values(path, table, role, *column) for role, column in columns.items()}
    if "sigma" not in found and sigma is None:
        raise InputError(
            f"{path}: has no column of uncertainties, such as 'sigma_MHz'; add one, or give sigma for all peaks."
        )
    peaks, zeros = found["frequency"], np.zeros(len(ids))
    groups: dict[tuple[str, float, float], list[int]] = {}
    for at, key in enumerate(zip(ids, found.get("E", zeros).tolist(), found.get("B", zeros).tolist(), strict=True)):
        groups.setdefault(key, []).append(at)
    try:
        sigmas = Spectrum(0, 0, peaks, found.get("sigma", sigma)).sigma  # type: ignore[arg-type]
        window = range_of(peaks, sigmas) if window is None else window
        return [Spectrum(E, B, peaks[rows], sigmas[rows], window, name) for (name, E, B), rows in groups.items()]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
