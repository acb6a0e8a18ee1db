"""The host code of the GPU's cell list, whose kernels are in `neighbors.cuh`. The list stays on the device."""

import math

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.painn.atoms.limits import MAX_EDGES, check_memory, too_many_neighbors_error
from speedproof.painn.atoms.neighbors import DeviceEdges, Edges
from speedproof.painn.cpu.bins import GRID, make_grids
from speedproof.painn.cpu.neighbors import NeighborList
from speedproof.painn.cuda.launch import WARP, get_kernel, launch
from speedproof.painn.types import Batch

_ATOM = np.dtype([("position", float, 3), ("number", np.int32), ("owner", np.int32)])
_MAX_BLOCK_THREADS = 1024
_MIN_SPARE_PAIRS = 256


class DeviceNeighborList:
    """A neighbour list on the device, with room for any batch of as many atoms and structures as `batch`.

    Its arrays stay in place, so that a CUDA graph can refer to them. Only `pairs` is replaced, when it must grow.

    Attributes
    ----------
    radius
        How far the search reaches.
    inputs
        The atoms and their structures' grids, in one buffer, since each transfer has a fixed cost.
    order, offsets, pairs
        As in `NeighborList`. But `offsets` ends with the largest number of neighbours, and `pairs` has spare rows.
    pair_counts, overlaps
        None here. `make_edges` in edges.cuh describes them, and the list of molecular dynamics has them.
    """

    def __init__(self, device: Device, batch: Batch, radius: float) -> None:
        count = len(batch.numbers)
        self._device = device
        self._atom_count = count
        self._pair_count = 0
        self.radius = radius

        atom_words = count * _ATOM.itemsize // 8
        self._staged = device.pinned(atom_words + len(batch) * GRID.itemsize // 8)
        self._staged_atoms = self._staged[:atom_words].view(_ATOM)
        self._staged_grid_words = self._staged[atom_words:].view(np.int64)  # Integers are copied bit for bit.
        self.inputs = device.empty(len(self._staged))
        self.order = device.empty(count, np.int32)
        self.offsets = device.empty(count + 2, np.int64)
        self.pairs = device.empty((1, 4), np.int32)
        self.pair_counts: DeviceArray = None
        self.overlaps: DeviceArray = None

        self._atom_bins = device.empty(count, np.int64)
        self._bucket_starts = device.empty(count + 2, np.int64)
        self._wraps = device.empty((count, 4), np.int32)
        self._sizes = device.empty(count, np.int32)  # First of each bucket, and then of each slot's list.
        self._by_ticket = device.empty(count, np.int32)

    def stage(self, batch: Batch, *, will_search: bool) -> None:
        """Write the atoms where `upload` reads them. While a list is kept, their owners and cells stay as they are."""
        self._staged_atoms["position"] = batch.positions
        self._staged_atoms["number"] = batch.numbers
        if will_search:
            self._staged_atoms["owner"] = batch.owners
            self._staged_grid_words[:] = make_grids(batch, self.radius).view(np.int64)

    def upload(self) -> None:
        """Queue the copy of the staged atoms."""
        self._device.upload(self._staged, out=self.inputs)

    def search(self, batch: Batch, max_neighbors: int) -> None:
        """Find the pairs of the uploaded atoms.

        This waits for the GPU to count them, so that too many pairs are refused before any memory is allocated.
        """
        device = self._device
        self._count_pairs()
        self._pair_count, largest_size = device.download(self.offsets[self._atom_count :]).tolist()
        if largest_size > max_neighbors:
            atom = device.download(self.order)[device.download(self._sizes).argmax()]
            raise too_many_neighbors_error(batch, atom, max_neighbors)
        check_memory(batch, self._pair_count, needed_bytes=0)  # The device reports its own lack of memory.

        if self._pair_count > len(self.pairs):
            # With an eighth to spare, and more for a small molecule, the list seldom grows again in a simulation.
            spare = max(self._pair_count // 8, _MIN_SPARE_PAIRS)
            self.pairs = device.empty((min(self._pair_count + spare, MAX_EDGES), 4), np.int32)
        self._find_pairs(None, self.pairs)

    def search_in_place(self) -> None:
        """Queue a search without waiting, as a graph must. If `pairs` is too small, it is left unfilled."""
        self._count_pairs()
        self._find_pairs(None, self.pairs)

    def _count_pairs(self) -> None:
        """Sort the atoms into slots, and give each slot its offset."""
        device = self._device
        count = self._atom_count

        launch(device, "clear_sizes", count, count, self._sizes)
        launch(device, "locate", count, self.inputs, count, self._atom_bins, self._wraps, self._sizes)
        self._sum_sizes(self._bucket_starts)
        located = (self.inputs, count, self._atom_bins, self._wraps, self._bucket_starts)
        launch(device, "sort_atoms", count, *located, None, self._by_ticket)
        launch(device, "sort_atoms", count, *located, self._by_ticket, self.order)

        self._find_pairs(self._sizes, None)
        self._sum_sizes(self.offsets)

    def _sum_sizes(self, starts: DeviceArray) -> None:
        threads = min(WARP * math.ceil(self._atom_count / WARP), _MAX_BLOCK_THREADS)
        self._device.launch(get_kernel("running_sums"), 1, threads, self._sizes, self._atom_count, starts)

    def _find_pairs(self, pair_counts: DeviceArray, pairs: DeviceArray) -> None:
        atoms = (self.inputs, self._atom_count, self.radius)
        slots = (self._atom_bins, self._wraps, self._bucket_starts, self.order)
        outputs = (pair_counts, self.offsets, len(self.pairs), pairs)
        launch(self._device, "find_pairs", WARP * self._atom_count, *atoms, *slots, *outputs)

    def to_device_edges(self) -> DeviceEdges:
        """Return the list in the caller's numbering of the atoms, in new arrays on the device."""
        device = self._device
        i = device.empty(self._pair_count, np.int64)
        j = device.empty(self._pair_count, np.int64)
        shifts = device.empty((self._pair_count, 3), np.int64)
        if self._pair_count > 0:
            count = self._atom_count
            atom_starts = device.empty(count + 2, np.int64)
            slots = (count, self.order, self.offsets)
            launch(device, "count_by_atom", count, *slots, self._sizes)
            self._sum_sizes(atom_starts)
            launch(device, "export_edges", WARP * count, *slots, self.pairs, atom_starts, i, j, shifts)
        return i, j, shifts

    def download(self) -> NeighborList:
        """Copy the list to the host."""
        order = self._device.download(self.order)
        offsets = self._device.download(self.offsets)
        pairs = self._device.download(self.pairs[: max(self._pair_count, 1)])
        return NeighborList(order, offsets[:-1], pairs[: self._pair_count])


def find_edges(device: Device, batch: Batch, cutoff: float, max_neighbors: int) -> Edges:
    """Search on `device`, and return the edges on the host."""
    neighbors = DeviceNeighborList(device, batch, cutoff)
    neighbors.stage(batch, will_search=True)
    neighbors.upload()
    neighbors.search(batch, max_neighbors)
    return neighbors.download().to_edges()
