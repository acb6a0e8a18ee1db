"""Writing frames with their predictions, in the two formats that keep forces: extended XYZ and ASE's .traj."""

import gzip
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.errors import InputError
from speedproof.files.atomic import atomic_write
from speedproof.painn.io.trajectory import has_xyz_suffix

if TYPE_CHECKING:
    from ase import Atoms

_ARRAYS_KEPT_BY_TRAJ = ("numbers", "positions", "momenta", "masses", "tags", "initial_magmoms", "initial_charges")


def check_output_name(path: Path) -> None:
    """Refuse a name that asks for any other format."""
    if not has_xyz_suffix(path) and path.suffix.lower() != ".traj":
        raise InputError(f"{path}: name the output .xyz, .extxyz (either may end in .gz) or .traj; those keep forces.")


def _format_xyz(atoms: "Atoms") -> bytes:
    """Return one frame as extended XYZ. Text that ASE would write but not read back is changed in `atoms`."""
    from ase.io.extxyz import write_xyz

    for name, values in atoms.arrays.items():
        if values.dtype.kind in "OSU":  # Columns are split at spaces, so a blank residue name would shift the rest.
            words = [re.sub(r"\s", "_", text.strip()) or "_" for text in values.astype(str).flat]
            atoms.arrays[name] = np.array(words, str).reshape(values.shape)
    for key, value in list(atoms.info.items()):
        if isinstance(value, str):
            atoms.info[key] = " ".join(value.splitlines()).replace("\\", "\\\\")
            if not value.strip():  # An empty value would swallow the next key.
                del atoms.info[key]
    text = io.StringIO()
    write_xyz(text, [atoms])
    return text.getvalue().encode()


def encode_xyz(frames: Sequence["Atoms"], path: Path) -> bytes:
    """Return the bytes that append these frames to the XYZ file `path`."""
    encoded = b"".join(map(_format_xyz, frames))
    if path.suffix.lower() == ".gz":
        # A gzip file may have any number of members. Without a time stamp, a resumed job writes the same bytes.
        return gzip.compress(encoded, compresslevel=1, mtime=0)
    return encoded


class _WriterWithoutDescriptor(io.BufferedWriter):
    """Hides its file descriptor, so that ASE avoids NumPy's `tofile`, whose error doesn't say that the disk is full."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation


@contextmanager
def traj_writer(path: Path) -> Iterator[Callable[["Atoms"], None]]:
    """Yield a function that appends a frame to a .traj file. The file appears once the block has succeeded."""
    from ase.io import Trajectory

    with atomic_write(path) as temporary, _WriterWithoutDescriptor(io.FileIO(temporary, "w")) as file:
        trajectory = Trajectory(file, "w")

        def write(atoms: "Atoms") -> None:
            # The format would drop other arrays, such as ref_forces, but it keeps all of `info`.
            atoms.info |= {key: values for key, values in atoms.arrays.items() if key not in _ARRAYS_KEPT_BY_TRAJ}
            trajectory.write(atoms)

        yield write
        trajectory.close()


@contextmanager
def frame_writer(path: Path) -> Iterator[Callable[["Atoms"], object]]:
    """Yield a function that appends a frame to a file of either format, which appears once the block has succeeded."""
    with ExitStack() as stack:
        if not has_xyz_suffix(path):
            yield stack.enter_context(traj_writer(path))
            return
        file: io.BufferedIOBase = stack.enter_context(stack.enter_context(atomic_write(path)).open("wb"))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0))
        yield lambda atoms: file.write(_format_xyz(atoms))
