"""Frames from any file that ASE reads, and to one that keeps their forces."""

import gzip
import io
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speedproof.errors import InputError, one_line, unknown
from speedproof.files.atomic import replacing
from speedproof.files.text import lines, require_file
from speedproof.painn.structures import MAX_ATOMS

_XYZ = (".xyz", ".extxyz")


def _ase() -> Any:
    try:
        import ase.io
    except ImportError as error:
        raise InputError("reading and writing structures needs ASE: pip install ase") from error
    return ase.io


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {one_line(error, 200)}"


def _bad_line(rows: list[tuple[int, str]]) -> tuple[int, str] | None:
    """The first line that ASE can't read as a frame of its own."""
    for number, row in rows[1:]:
        try:
            _parsed([rows[0], (number, row)])
        except Exception:
            return number, row
    return None


def _parsed(rows: list[tuple[int, str]]) -> Any:
    from ase.io.extxyz import read_xyz

    text = "\n".join([str(len(rows) - 1), *(row for _, row in rows), ""])
    return next(read_xyz(io.StringIO(text.replace("−", "-").replace("\xa0", " ")), 0))


def _xyz_frames(path: Path) -> Iterator[Any]:
    """Cut into frames here, since ASE's reader takes a blank line for the end of the file, and names no line."""
    numbered = lines(path)
    for number, line in numbered:
        if not line.strip(" \t\x1a"):
            continue
        if not (line.strip().isascii() and line.strip().isdecimal() and len(line) < 100 and int(line) <= MAX_ATOMS):
            raise InputError(
                f"{path}, line {number}: {line.strip()[:40]!r} stands where a frame's number of atoms belongs."
            )
        rows = list(itertools.islice(numbered, int(line) + 1))
        if len(rows) <= int(line):
            raise InputError(
                f"{path}, line {number}: is cut short: this frame has {max(len(rows) - 1, 0)} of its {int(line)} atoms."
            )
        try:
            atoms = _parsed(rows)
        except Exception as error:  # Its parser raises many kinds.
            number, row = _bad_line(rows) or rows[0]
            cure = (
                ""
                if number > rows[-1][0] or number != rows[min(1, len(rows) - 1)][0]
                else ", or the comment line above it is wrong"
            )
            raise InputError(
                f"{path}, line {number}: {row.strip()[:60]!r} is no atom{cure} ({_cause(error)})."
            ) from error
        yield atoms


def _other_frames(path: Path, kind: str) -> Iterator[Any]:
    done = 0
    try:
        for atoms in _ase().iread(path.absolute(), ":", kind, parallel=False, do_not_split_by_at_sign=True):
            yield atoms
            done += 1
    except Exception as error:
        raise InputError(
            f"{path}, frame {done}: cannot be read as {kind}, and may be cut short ({_cause(error)})."
        ) from error


def frames(path: Path, kind: str | None = None) -> Iterator[Any]:
    formats = _ase().formats
    require_file(path)
    if kind is None:
        try:
            kind = "extxyz" if _suffix(path) in _XYZ else formats.filetype(str(path.absolute()))
        except Exception as error:
            cause = (
                "is empty" if not path.stat().st_size else "is of no format that ASE recognises; name it with --format"
            )
            raise InputError(f"{path}: {cause}.") from error
    if kind not in formats.ioformats:
        raise InputError(f"{path}: {unknown('format', kind, formats.ioformats)}")
    every = _xyz_frames(path) if kind in ("xyz", "extxyz") else _other_frames(path, kind)
    if (first := next(every, None)) is None:
        raise InputError(f"{path}: holds no structure.")
    yield first
    yield from every


@contextmanager
def writer(path: Path) -> Iterator[Callable[[Any], None]]:
    """A function that appends a frame. The file appears once the block succeeds."""
    ase_io, is_zipped = _ase(), path.name.lower().endswith(".gz")
    if _suffix(path) not in (*_XYZ, *[".traj"] * (not is_zipped)):
        raise InputError(f"{path}: name the output .xyz, .extxyz (either may end in .gz) or .traj; those keep forces.")
    with replacing(path) as temporary:
        if _suffix(path) == ".traj":
            with ase_io.Trajectory(temporary, "w") as frames:
                yield frames.write
            return
        from ase.io.extxyz import write_xyz

        with gzip.open(temporary, "wt", 1, "utf-8") if is_zipped else temporary.open("w", encoding="utf-8") as file:
            yield lambda atoms: write_xyz(file, [atoms])
