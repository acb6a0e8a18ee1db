"""The other files in which an HDF5 file keeps its data: by external links, virtual datasets or external storage."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from speedproof.files.containers.stored_array import naming_damage

if TYPE_CHECKING:
    import h5py

# For each kind of reference, an environment variable lists more folders in which HDF5 looks for the file.
_LINK_PREFIX = "HDF5_EXT_PREFIX"
VIRTUAL_PREFIX = "HDF5_VDS_PREFIX"
_STORAGE_PREFIX = "HDF5_EXTFILE_PREFIX"


def files_linked_from(path: Path) -> list[Path]:
    """Return the existing files that the HDF5 file at `path` refers to, directly or through others.

    The list is for noticing changes, so it errs on the long side: it has every file that a name could stand for, and
    all that those files refer to.
    """
    import h5py

    seen = {path.resolve()}
    files = [path]
    for file in files:  # The list grows as it is read.
        if not h5py.is_hdf5(file):  # External storage is raw bytes.
            continue
        for name, prefix_variable in sorted(_references_in(file)):
            for candidate in existing_files_named(name, file, prefix_variable):
                if candidate.resolve() not in seen:
                    seen.add(candidate.resolve())
                    files.append(candidate)
    return files[1:]


def existing_files_named(name: str, referrer: Path, prefix_variable: str) -> list[Path]:
    """Return the files that exist where HDF5 looks for the file `name` that the file `referrer` refers to."""
    folders = [referrer.parent, referrer.resolve().parent, Path()]
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", str(referrer.parent))
    folders += [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    candidates = [folder / name for folder in folders]
    if Path(name).is_absolute():  # If such a file has moved, HDF5 looks for its last part alone.
        candidates += [folder / Path(name).name for folder in folders]
    return [candidate for candidate in dict.fromkeys(candidates) if candidate.is_file()]


def _references_in(path: Path) -> set[tuple[str, str]]:
    """Return the names of other files, as the one file at `path` spells them, each with its prefix variable."""
    import h5py

    references: set[tuple[str, str]] = set()
    with naming_damage(path), h5py.File(path, "r") as file:
        links: list[bytes] = []
        file.id.links.visit(links.append)  # It enters each group once, and follows no soft or external link.
        for link in links:
            kind = file.id.links.get_info(link).type
            if kind == h5py.h5l.TYPE_EXTERNAL:
                file_name, _ = file.id.links.get_val(link)
                references.add((os.fsdecode(file_name), _LINK_PREFIX))
            elif kind == h5py.h5l.TYPE_HARD and isinstance(item := file[link], h5py.Dataset):
                references.update(_storage_references(item))
    return references


def _storage_references(dataset: "h5py.Dataset") -> list[tuple[str, str]]:
    if dataset.is_virtual:
        return [(source.file_name, VIRTUAL_PREFIX) for source in dataset.virtual_sources()]
    return [(os.fsdecode(name), _STORAGE_PREFIX) for name, _, _ in dataset.external or ()]
