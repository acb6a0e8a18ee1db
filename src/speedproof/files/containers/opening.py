"""Opening a file of arrays. Its format is recognised by its first bytes, since suffixes vary."""

from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from speedproof.errors import InputError
from speedproof.files.containers.hdf5 import open_hdf5
from speedproof.files.containers.hdf5_links import files_linked_from
from speedproof.files.containers.npy import open_npy, open_npz
from speedproof.files.containers.safetensors import open_safetensors
from speedproof.files.containers.stored_array import StoredArray, naming_damage
from speedproof.files.text import require_file


def is_container(path: Path) -> bool:
    """Return whether `open_arrays` knows the file's format."""
    return _detect_format(path) is not None


def open_arrays(path: Path, stack: ExitStack, memory_bytes: int) -> dict[str, StoredArray]:
    """Return a file's arrays by name, in the file's own order where it has one.

    The arrays can be read until `stack` closes. One that can only be read whole must fit in half of `memory_bytes`.
    """
    file_format = _detect_format(path)
    with naming_damage(path):
        if file_format == "npy":
            return open_npy(path, stack)
        if file_format == "npz":
            return open_npz(path, stack, memory_bytes)
        if file_format == "hdf5":
            return open_hdf5(path, stack)
        if file_format == "safetensors":
            return open_safetensors(path, stack)
    if path.stat().st_size == 0:
        raise InputError(f"{path}: is empty.")
    raise InputError(f"{path}: is not a .npy, .npz, HDF5 or safetensors file.")


def linked_files(path: Path) -> list[Path]:
    """Return the other files that hold data of the file at `path`. Only HDF5 has any."""
    if path.is_file() and _detect_format(path) == "hdf5":
        return files_linked_from(path)
    return []


def _detect_format(path: Path) -> Literal["npy", "npz", "hdf5", "safetensors"] | None:
    require_file(path)
    with naming_damage(path), path.open("rb") as file:
        head = file.read(520)
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"PK"):
        return "npz"
    if b"\x89HDF" in (head[:4], head[512:516]):  # MATLAB puts 512 bytes of its own first.
        return "hdf5"
    if head[4:9] == b"\0\0\0\0{":  # The upper half of the header's 64-bit length, and then its JSON.
        return "safetensors"
    return None
