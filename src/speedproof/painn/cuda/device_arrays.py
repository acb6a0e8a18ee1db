"""The launches of `device_arrays.cuh`, for a call whose positions and results stay on the device."""

from collections.abc import Sequence

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.painn.atoms.device_arrays import DeviceArrays
from speedproof.painn.atoms.limits import MAX_EDGES
from speedproof.painn.atoms.neighbors import DeviceEdges
from speedproof.painn.cuda.launch import get_kernel, launch, structure_threads
from speedproof.painn.cuda.neighbors import DeviceNeighborList
from speedproof.painn.cuda.storage import DeviceWeights, Workspace
from speedproof.painn.types import Batch


def import_positions(device: Device, positions: Sequence[DeviceArray], scale: float, out: DeviceArray) -> None:
    """Join the caller's `positions`, times `scale`, in `out`. It takes one launch for each structure."""
    start = 0
    for array in positions:
        if len(array) == 0:
            continue
        sources = (None, array)
        if array.dtype == np.float32:
            sources = (array, None)
        rows = out[start : start + len(array)]
        launch(device, "import_positions", rows.size, rows.size, *sources, scale, rows)
        start += len(array)


def place_atoms(device: Device, neighbors: DeviceNeighborList, positions: DeviceArray, is_refused: DeviceArray) -> None:
    """Complete the uploaded atoms and grids with the imported `positions`, and flag the structures with bad ones."""
    arguments = (positions, len(positions), neighbors.radius, neighbors.inputs, is_refused)
    _launch_on_structures(device, "place_atoms", len(positions), len(is_refused), *arguments)


def sum_structures(device: Device, weights: DeviceWeights, space: Workspace) -> None:
    """Compute each structure's energy and stress from the network's results."""
    inputs = (space.neighbors.inputs, space.atom_count, weights.energy_offsets, space.is_refused)
    sizes = (space.atom_count, space.structure_count)
    _launch_on_structures(device, "sum_structures", *sizes, *inputs, space.results, space.totals)


def export_results(arrays: DeviceArrays, batch: Batch, space: Workspace) -> None:
    """Copy the results for `batch` from the workspace, which the next step overwrites, into the caller's arrays."""
    structures = slice(batch.first_index, batch.first_index + len(batch))
    atoms = slice(arrays.starts[structures.start], arrays.starts[structures.stop])
    slab_volumes = None
    if arrays.slab_volumes is not None:
        slab_volumes = arrays.slab_volumes[structures]
    inputs = (space.atom_count, space.structure_count, space.results, space.totals, slab_volumes)
    outputs = (arrays.energies[structures], arrays.forces[atoms], arrays.stresses[structures])
    launch(arrays.device, "export_results", max(space.positions.size, space.totals.size), *inputs, *outputs)


def find_edges(device: Device, batch: Batch, positions: Sequence[DeviceArray], cutoff: float) -> DeviceEdges | None:
    """Return the neighbour list of `positions`, which replace the batch's, or None if something is wrong with them."""
    neighbors = DeviceNeighborList(device, batch, cutoff)
    joined = device.empty(batch.positions.shape)
    is_refused = device.empty(len(batch), np.int32)
    import_positions(device, positions, 1.0, joined)
    neighbors.stage(batch, will_search=True)
    neighbors.upload()
    place_atoms(device, neighbors, joined, is_refused)
    if device.download(is_refused).any():
        return None
    neighbors.search(batch, MAX_EDGES)
    return neighbors.to_device_edges()


def _launch_on_structures(device: Device, name: str, atom_count: int, structure_count: int, *arguments: object) -> None:
    device.launch(get_kernel(name), structure_count, structure_threads(atom_count, structure_count), *arguments)
