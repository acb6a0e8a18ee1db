"""The arrays in a `.npy`, `.npz`, HDF5 or safetensors file, readable a few rows at a time."""

from speedproof.files.containers.opening import is_container, linked_files, open_arrays
from speedproof.files.containers.stored_array import StoredArray, natural_order, pickle_error

__all__ = ["StoredArray", "is_container", "linked_files", "natural_order", "open_arrays", "pickle_error"]
