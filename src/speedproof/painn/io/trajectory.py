"""Reading frames from any file that ASE reads, with repairs for the formats that it reads too trustingly."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.messages import one_line, unknown_name
from speedproof.core.packages import require_package
from speedproof.errors import InputError
from speedproof.files.text import require_file
from speedproof.painn.io.formats import lammps
from speedproof.painn.io.formats.elements import ElementFinder, GivenElements
from speedproof.painn.io.formats.lines import read_lines
from speedproof.painn.io.formats.pdb import read_pdb
from speedproof.painn.io.formats.xyz import read_xyz

if TYPE_CHECKING:
    from ase import Atoms

# ASE infers the elements of these formats from labels or types, and keeps no trace of those that could be checked.
_UNCHECKED_FORMATS = (
    "cp2k-restart",
    "dlp4",
    "dlp-history",
    "espresso-in",
    "espresso-out",
    "lammps-dump-binary",
    "netcdftrajectory",
    "onetep-in",
    "onetep-out",
)
_ASE_OWN_FORMATS = ("traj", "db", "json")


def has_xyz_suffix(path: Path) -> bool:
    """Return whether the name ends in .xyz or .extxyz, with or without .gz after it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix in (".xyz", ".extxyz")


def read_frames(path: Path, file_format: str | None = None, elements: GivenElements = ()) -> Iterator["Atoms"]:
    """Yield the frames of a file, one at a time.

    Parameters
    ----------
    path
        The file.
    file_format
        ASE's name for its format. By default the suffix or the contents decide.
    elements
        The atomic numbers of the file's atom types in order, or of its atoms' names.
    """
    for frame in read_frames_or_errors(path, file_format, elements):
        if isinstance(frame, InputError):
            raise frame
        yield frame


def read_frames_or_errors(
    path: Path, file_format: str | None = None, elements: GivenElements = (), first_frame: int = 0
) -> Iterator["Atoms | InputError"]:
    """As `read_frames`, from `first_frame` on. For a bad frame of an XYZ or PDB file, yield its error and go on."""
    require_package("ase", "reading structures from a file")
    from ase.io.formats import ioformats

    require_file(path)
    if file_format is None:
        file_format = _detect_format(path)
    if file_format not in ioformats:
        raise InputError(f"{path}: {unknown_name('format', file_format, ioformats)}")

    finder = ElementFinder(path, elements)
    if file_format in ("xyz", "extxyz"):
        frames = read_xyz(path, finder, first_frame)
    elif file_format == "proteindatabank":
        frames = read_pdb(path, finder, first_frame)
    else:
        frames = itertools.islice(_read_and_repair(path, file_format, finder), first_frame, None)
    is_empty = first_frame == 0
    for frame in frames:
        is_empty = False
        if finder.by_type and not finder.is_given_used and not isinstance(frame, InputError):
            raise InputError(f"{path}: has no numbered atom types, as a LAMMPS file has; leave --elements out.")
        finder.report()
        yield frame
    if is_empty:
        raise InputError(f"{path}: holds no structure.")
    if finder.by_name and not finder.is_given_used and first_frame == 0:
        raise InputError(f"{path}: has none of the atom names that --elements lists.")


def _detect_format(path: Path) -> str:
    from ase.io.formats import filetype, ioformats

    if has_xyz_suffix(path):
        return "extxyz"
    if path.stat().st_size == 0:
        raise InputError(f"{path}: is empty.")
    try:
        file_format = filetype(str(path.absolute()))  # It returns a suffix that it doesn't know as it is.
    except Exception:
        file_format = None
    # RuNNer's files are named input.data.
    if (file_format not in ioformats or file_format == "runnerdata") and lammps.is_data_file(path):
        return "lammps-data"
    if file_format not in ioformats:
        raise InputError(f"{path}: is of no format that ASE recognises; name it with --format.")
    return file_format


def _read_and_repair(path: Path, file_format: str, elements: ElementFinder) -> Iterator["Atoms"]:
    survey = lammps.DumpSurvey()
    if file_format == "lammps-dump-text":
        survey = lammps.survey_dump(path)
    for atoms in _read_with_ase(path, file_format):
        if file_format.startswith("lammps"):
            lammps.settle_elements(atoms, survey, elements)
        elif file_format == "gromacs":
            names = zip(atoms.arrays["atomtypes"].tolist(), atoms.arrays["residuenames"].tolist(), strict=True)
            atoms.numbers = [elements.from_name(name, residue) for name, residue in names]
        elif file_format == "gromos":
            atoms.numbers = [elements.from_name(name, residue) for name, residue in _gromos_names(path)]
        elif file_format == "cif":
            _settle_cif_elements(atoms, elements)
        elif file_format == "db":
            _unpack_database_row(atoms)

        if file_format not in _ASE_OWN_FORMATS and not atoms.numbers.all():  # X is ASE's answer to an unknown name.
            raise InputError(f"{path}: names no element for atom {atoms.numbers.argmin()}; convert it to XYZ with one.")
        if file_format in _UNCHECKED_FORMATS and not elements.is_given_used:
            elements.note(f"ASE infers the elements of the format {file_format} from labels; check the formula.")
        yield atoms


def _read_with_ase(path: Path, file_format: str) -> Iterator["Atoms"]:
    import ase.io

    options = {"parallel": False, "do_not_split_by_at_sign": True}
    if file_format == "cif":
        options["store_tags"] = True
    frames_read = 0
    try:
        if file_format == "db":  # `iread` would leave out each row's keys and data, where its labels are.
            from ase.db import connect

            frames = (row.toatoms(True) for row in connect(path.absolute(), type="db", serial=True).select())
        else:
            frames = ase.io.iread(path.absolute(), ":", file_format, **options)
        for atoms in frames:
            yield atoms
            frames_read += 1
    except Exception as error:  # ASE's readers raise many kinds.
        detail = f"{type(error).__name__}: {one_line(error, 200)}"
        cause = "may be cut short"
        if file_format == "lammps-data":
            cause += ", or lack its atom style, as in 'Atoms # charge'"
        raise InputError(
            f"{path}, frame {frames_read}: cannot be read as {file_format}, and {cause} ({detail})."
        ) from error


def _gromos_names(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the residue of each atom of a .g96 file, which ASE drops."""
    is_atom = False
    for _, text in read_lines(path):
        if "END" in text:
            is_atom = False
        elif is_atom:
            _, residue, name, *_ = text.split()
            yield name, residue
        elif "POSITION" in text:
            is_atom = True


def _settle_cif_elements(atoms: "Atoms", elements: ElementFinder) -> None:
    """Read again each label that starts with two capitals, since ASE takes CL1 for carbon. Then drop the tags."""
    from ase.data import atomic_numbers

    tags = {key: atoms.info.pop(key) for key in list(atoms.info) if key.startswith("_")}
    labels = np.atleast_1d(tags.get("_atom_site_type_symbol", tags.get("_atom_site_label", [])))
    sites = atoms.arrays.get("spacegroup_kinds", np.arange(len(atoms)))
    for site, label in enumerate(map(str, labels)):
        if "_atom_site_type_symbol" in tags and label[:2].isupper() and label[:2].capitalize() in atomic_numbers:
            atoms.numbers[sites == site] = atomic_numbers[label[:2].capitalize()]
        elif re.match("[A-Z]{2}", label) or label in elements.by_name:
            atoms.numbers[sites == site] = elements.from_name(label)


def _unpack_database_row(atoms: "Atoms") -> None:
    """Move a row's keys and data to `info` and `arrays`, where other formats have their labels."""
    entries = {**atoms.info.pop("key_value_pairs", {}), **atoms.info.pop("data", {})}
    for key, value in entries.items():
        if np.ndim(value) == 2 and len(value) == len(atoms):
            atoms.arrays.setdefault(key, value)
        elif np.shape(value) == (1,) and hasattr(value, "item"):  # SchNetPack stores an energy as an array of one.
            atoms.info.setdefault(key, value.item())
        else:
            atoms.info.setdefault(key, value)
