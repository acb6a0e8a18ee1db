"""The HDF5 files that are written: a result, and every position."""

import functools
import json
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import speedproof
from speedproof.core.messages import printable
from speedproof.core.packages import require_package
from speedproof.core.progress import progress
from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.files.atomic import atomic_write
from speedproof.particles.types import PathPiece, Problem

if TYPE_CHECKING:
    import h5py

FORMAT_VERSION = 1
_METADATA_BYTES = 2**16
_VALUE_BYTES = 8


def create_file(
    path: Path, file_format: str, problem: Problem, value_count: int
) -> AbstractContextManager["h5py.File"]:
    """Return `create_hdf5` for a problem, with room for its masses and its nodes too."""
    return create_hdf5(path, file_format, _times(problem), value_count + problem.frames + sum(problem.grid.shape))


def _times(problem: Problem) -> np.ndarray:
    return problem.dt * np.arange(problem.frames)


@contextmanager
def create_hdf5(path: Path, file_format: str, times: np.ndarray | None, value_count: int) -> Iterator["h5py.File"]:
    """Yield an HDF5 file with room for `value_count` float64, which appears at `path` once the block succeeds."""
    require_package("h5py", f"writing {path}")
    import h5py

    if path.suffix.lower() not in (".h5", ".hdf5", ".hdf"):
        raise InputError(f"{path}: is to be written as HDF5; end its name in .h5.")
    with atomic_write(path) as temporary:
        needed_bytes = _VALUE_BYTES * value_count
        free_bytes = shutil.disk_usage(temporary).free
        if needed_bytes > free_bytes:
            raise InputError(
                f"{path}: needs {needed_bytes / 1e9:,.1f} GB, but its disk has {free_bytes / 1e9:,.1f} GB free."
            )
        # HDF5 crashes the process after a write has failed, so the room is taken first. Opening the file gives it
        # back, so it is taken again, now also for the values and the times.
        _reserve(temporary, _METADATA_BYTES)
        with h5py.File(temporary, "w", locking=False) as file:
            if times is not None:
                needed_bytes += times.nbytes
            _reserve(temporary, _METADATA_BYTES + needed_bytes)
            file.attrs.update(
                format=file_format, format_version=FORMAT_VERSION, speedproof_version=speedproof.__version__
            )
            if times is not None:
                file["t"] = times
            yield file
            file.flush()
            used_bytes = file.id.get_filesize()
        os.truncate(temporary, used_bytes)


def _reserve(path: Path, size_bytes: int) -> None:
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size_bytes)


def write_result(
    file: "h5py.File", problem: Problem, arrays: Mapping[str, np.ndarray], settings: Mapping[str, Json]
) -> None:
    """Write the nodes, the `arrays`, the mass of the one called "density", and the settings."""
    for name, nodes in zip("xy", problem.grid.axes, strict=False):
        file[name] = nodes
    for name, values in arrays.items():
        file[name] = values
    file["mass"] = problem.grid.integrate(arrays["density"])
    write_settings(file, settings)


def write_settings(file: "h5py.File", settings: Mapping[str, Json]) -> None:
    """Record the settings as JSON. That has no infinity, so an end without a wall becomes null, which says the same."""
    file.attrs["settings"] = json.dumps(json.loads(json.dumps(settings, default=str), parse_constant=lambda _: None))


def text_array(texts: Iterable[str]) -> np.ndarray:
    """Return names or messages as an array that HDF5 stores as UTF-8."""
    import h5py

    return np.array([printable(text) for text in texts], h5py.string_dtype())


def text_as_values(texts: Json) -> int:
    """Return at least the size of settings and names in a file, in float64, for `create_hdf5`."""
    return len(json.dumps(texts, default=str)) // _VALUE_BYTES + 1


@contextmanager
def open_paths(path: object, times: np.ndarray, count: int, ndim: int) -> Iterator[Callable[[PathPiece], None] | None]:
    """Yield a function that writes a piece of the paths to the file at `path`, or None if `path` is None."""
    if path is None:
        yield None
        return
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"trajectories is {path!r:.60}; name the HDF5 file to write, such as 'paths.h5'.",
            arguments=("trajectories",),
        )
    shape: tuple[int, ...] = (len(times), count)
    if ndim > 1:
        shape = (*shape, ndim)
    with create_hdf5(Path(path), "particle trajectories", times, math.prod(shape)) as file:
        yield functools.partial(_write_piece, file.create_dataset("positions", shape, np.float64))


def _write_piece(dataset: "h5py.Dataset", piece: PathPiece) -> None:
    frame_count, particle_count, ndim = piece.positions.shape
    frames = slice(piece.first_frame, piece.first_frame + frame_count)
    particles = slice(piece.first_particle, piece.first_particle + particle_count)
    if ndim == 1:
        dataset[frames, particles] = piece.positions[..., 0]
    else:
        dataset[frames, particles] = piece.positions


@contextmanager
def open_trajectories(path: object, problem: Problem) -> Iterator[Callable[[Iterator[PathPiece]], None] | None]:
    """Yield a function that writes all the problem's paths to the file at `path`, or None if `path` is None."""
    with open_paths(path, _times(problem), problem.count, problem.grid.ndim) as write_piece:
        if write_piece is None:
            yield None
        else:
            yield functools.partial(_write_paths, write_piece, problem.frames * problem.count)


def _write_paths(write_piece: Callable[[PathPiece], None], total: int, pieces: Iterator[PathPiece]) -> None:
    with progress("Writing trajectories", total) as advance:
        for piece in pieces:
            write_piece(piece)
            advance(math.prod(piece.positions.shape[:2]))
