"""The datasets and attributes of an HDF5 file, as stored arrays."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.packages import require_package
from speedproof.errors import InputError
from speedproof.files.containers.hdf5_links import VIRTUAL_PREFIX, existing_files_named
from speedproof.files.containers.stored_array import StoredArray, attribute_values, natural_order

if TYPE_CHECKING:
    import h5py


def open_hdf5(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """Return each dataset under its path, each attribute as "PATH@NAME", and each empty group as "PATH/"."""
    require_package("h5py", f"reading {path}")
    import h5py

    file = stack.enter_context(h5py.File(path, "r"))
    arrays: dict[str, StoredArray] = {}

    # h5py's own `visit` doesn't follow links. `ancestors` guards against a link back up the tree.
    def visit(name: str, item: "h5py.HLObject", ancestors: tuple["h5py.Group", ...]) -> None:
        arrays.update(_attributes(path, name, item))
        if isinstance(item, h5py.Dataset):
            arrays[name] = _dataset(path, file, name, item)
        elif isinstance(item, h5py.Group):
            if name and len(item) == 0:
                arrays[f"{name}/"] = StoredArray.holding(f"{path}, group {name!r}", np.array(""))
            for key in item:
                child_name = f"{name}/{key}".lstrip("/")
                child = _open_child(path, item, key, child_name)
                if child not in (*ancestors, item):
                    visit(child_name, child, (*ancestors, item))

    visit("", file, ())
    return {name: arrays[name] for name in sorted(arrays, key=natural_order)}


def _attributes(path: Path, name: str, item: "h5py.HLObject") -> dict[str, StoredArray]:
    arrays = {}
    for key in item.attrs:
        with suppress(OSError, TypeError):  # A type that NumPy lacks holds no lengths or ids.
            values = attribute_values(item.attrs[key])
            if values is not None:
                where = f"{path}, attribute '{name}@{key}'"
                arrays[f"{name}@{key}"] = StoredArray.holding(where, values, is_attribute=True)
    return arrays


def _open_child(path: Path, group: "h5py.Group", key: str, name: str) -> "h5py.HLObject":
    child = group.get(key)
    if child is not None:
        return child
    link = group.get(key, getlink=True)
    if not hasattr(link, "path"):  # A hard link, so the object itself is damaged.
        raise OSError(f"{name!r} can't be opened.")
    target = f"{getattr(link, 'filename', '')} {link.path}".strip()
    raise InputError(f"{path}: {name!r} links to {target}, which is missing; restore or remove it.")


def _dataset(path: Path, file: "h5py.File", name: str, dataset: "h5py.Dataset") -> StoredArray:
    import h5py

    where = f"{path}, dataset {name!r}"
    shape = dataset.shape
    if shape is None:  # HDF5's null dataspace.
        return StoredArray.holding(where, np.empty(0))
    if dataset.is_virtual:
        holder = Path(dataset.file.filename)  # Behind an external link, this is another file than `path`.
        for source in dataset.virtual_sources():
            if source.file_name != "." and not existing_files_named(source.file_name, holder, VIRTUAL_PREFIX):
                raise InputError(f"{where}: its source {source.file_name} is missing, and would read as zeros.")

    # The dataset is opened again for each read, since a file may have one for each of a million documents.
    def read(start: int, stop: int) -> np.ndarray:
        if not shape:
            return file[name][()]
        return file[name][start:stop]

    if h5py.check_string_dtype(dataset.dtype) is not None:
        return StoredArray(where, shape, np.dtype("S1"), read)
    element_type = h5py.check_vlen_dtype(dataset.dtype)
    if element_type is not None:
        return StoredArray(where, shape, np.dtype(element_type), read, is_ragged=True)
    return StoredArray(where, shape, dataset.dtype, read)
