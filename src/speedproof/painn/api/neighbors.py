"""The neighbour search as a public call of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_number
from speedproof.device.arrays import device_for_result, require_host_array
from speedproof.device.base import Device, DeviceArray
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.painn.atoms.device_arrays import borrow_positions
from speedproof.painn.atoms.limits import MAX_COORDINATE, MIN_DISTANCE, check_cells
from speedproof.painn.atoms.neighbors import Edges
from speedproof.painn.atoms.structures import Structure, make_batch
from speedproof.painn.dispatch import find_edges, find_edges_on_device
from speedproof.painn.types import Batch


def neighbor_list(
    positions: ArrayLike,
    cutoff: float,
    cell: ArrayLike | None = None,
    pbc: ArrayLike = False,
    *,
    backend: str | Device = "auto",
    keep_on_gpu: bool = False,
) -> Edges:
    """Find every pair of atoms with `|positions[j] - positions[i] + S @ cell| < cutoff`.

    Each pair is listed both ways round. The cell may be skewed, periodic on some axes only, and smaller than the
    cutoff; then one pair appears with several shifts, and an atom has its own images as neighbours.

    Parameters
    ----------
    positions
        (atoms, 3), in any unit of length; or a list of such arrays, one for each structure. The atoms of a list are
        numbered consecutively across its structures. If the positions are on a GPU, such as torch's CUDA tensors, the
        results are arrays of that kind.
    cutoff
        In the same unit. A pair at exactly this distance is left out.
    cell
        (3, 3): the lattice vectors as rows; or (3,): the lengths of a box. For a list of structures, give one cell for
        all, or (structures, 3, 3).
    pbc
        Which axes are periodic: one boolean, or three. For a list of structures it may also be (structures, 3).
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".
    keep_on_gpu
        Whether CuPy positions stay on the GPU, as other libraries' do. By default they give NumPy arrays.

    Returns
    -------
    i : numpy.ndarray
        (pairs,) int64: the first atom of each pair, in ascending order.
    j : numpy.ndarray
        (pairs,) int64: the second atom.
    S : numpy.ndarray
        (pairs, 3) int64: the shift of the second atom, in lattice vectors.

    Raises
    ------
    InputError
        If an argument has the wrong shape or isn't finite, a periodic cell is singular or far too thin, or the list
        would not fit in memory.

    Examples
    --------
    Two atoms that are neighbours across the wall of a periodic box:

    >>> from speedproof import painn
    >>> i, j, shifts = painn.neighbor_list([[0.5, 0, 0], [9.5, 0, 0]], 2.0, cell=[10, 10, 10], pbc=True)
    >>> i.tolist(), j.tolist(), shifts.tolist()
    ([0, 1], [1, 0], [[-1, 0, 0], [1, 0, 0]])
    """
    like: object = positions
    if isinstance(positions, list | tuple) and len(positions) > 0:
        like = positions[0]
    device = device_for_result(like, keep_on_gpu)
    if device is None:
        return find_edges(*_require_search(positions, cutoff, cell, pbc), backend)

    with device.stream_of(like):
        edges = None
        borrowed = _borrow_if_usable(device, positions)
        if borrowed is not None:
            # The device checks the positions' values, so zeros stand in for them in the checks on the host.
            stand_ins = [np.broadcast_to(0.0, array.shape) for array in borrowed]
            edges = find_edges_on_device(*_require_search(stand_ins, cutoff, cell, pbc), backend, device, borrowed)
        if edges is None:
            i, j, shifts = find_edges(*_require_search(positions, cutoff, cell, pbc), backend)
            edges = device.upload(i), device.upload(j), device.upload(shifts)
        i, j, shifts = (device.export(array, like=like) for array in edges)
        return i, j, shifts


def _require_search(positions: object, cutoff: float, cell: ArrayLike | None, pbc: ArrayLike) -> tuple[Batch, float]:
    batch = make_batch(_as_structures(positions, cell, pbc))
    cutoff = require_number("cutoff", cutoff, MIN_DISTANCE, MAX_COORDINATE)
    check_cells(batch, cutoff)
    return batch, cutoff


def _borrow_if_usable(device: Device, positions: object) -> list[DeviceArray] | None:
    """Return each structure's positions on `device`, or None if the host must convert them or name their fault."""
    listed: Sequence[object] = [positions]
    if isinstance(positions, list | tuple):
        listed = positions
    if any(device_of(array) is not device for array in listed):
        return None
    try:
        return [borrow_positions(device, array) for array in listed]
    except InputError:
        return None


def _as_structures(positions: Any, cell: ArrayLike | None, pbc: ArrayLike) -> list[Structure]:
    if hasattr(positions, "get_positions"):
        raise InputError("positions is an Atoms; give atoms.positions, cutoff, atoms.cell, atoms.pbc.")
    if not _is_list_of_structures(positions):
        return [_without_elements(require_host_array("positions", positions), cell, pbc)]

    arrays = [require_host_array("positions", array) for array in positions]
    cells = [cell] * len(arrays)
    if cell is not None and require_host_array("cell", cell).ndim == 3:
        cells = _one_for_each("cell", cell, len(arrays))
    flags = [pbc] * len(arrays)
    if require_host_array("pbc", pbc).ndim == 2:
        flags = _one_for_each("pbc", pbc, len(arrays))
    return list(map(_without_elements, arrays, cells, flags))


def _is_list_of_structures(positions: object) -> bool:
    """Tell by the first entry alone, since structures of different sizes don't make one array."""
    if isinstance(positions, np.ndarray):
        positions = np.asarray(positions)  # A row of an np.matrix has two dimensions, and would pass for a structure.
    if not isinstance(positions, list | tuple | np.ndarray) or not np.iterable(positions) or len(positions) == 0:
        return False
    return require_host_array("positions", positions[0]).ndim == 2


def _one_for_each(name: str, values: Any, structure_count: int) -> list[Any]:
    if len(values) != structure_count:
        raise InputError(f"{name} has {len(values):,} entries for {structure_count:,} structures.")
    return list(require_host_array(name, values))


def _without_elements(positions: np.ndarray, cell: ArrayLike | None, pbc: ArrayLike) -> Structure:
    # A broadcast array takes no memory, so that too many atoms are refused before anything is allocated.
    return Structure(np.broadcast_to(0, positions.shape[:1]), positions, cell, pbc)
