"""The neighbour list of a simulation on the device, which all its models share. Its kernels are in `neighbors.cuh`.

The list has no effect on the trajectory: the atoms keep the slots that they had at the start of the run, and the
network sorts each atom's edges.
"""

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.errors import DeviceMemoryError
from speedproof.painn.atoms.limits import MAX_EDGES, MAX_NEIGHBORS
from speedproof.painn.cpu.bins import make_grids, sort_into_bins
from speedproof.painn.cuda.launch import WARP
from speedproof.painn.cuda.neighbors import DeviceNeighborList
from speedproof.painn.dynamics.cuda.launch import launch, launch_on_replicas
from speedproof.painn.dynamics.problem import Problem

SKIN_ANGSTROM = 1.0
"""A pair in the skin is dropped before the network's first layer, so it costs little but memory."""

_CUTOFF_MARGIN = 1 + 1e-6  # A distance is rounded differently in Å and in a model's own unit.
_SPARE_FRACTION = 0.25
_MIN_SPARE_PAIRS = 32  # So that a small molecule has room for all its pairs from the start.


class KeptList(DeviceNeighborList):
    """A list in Å, which each replica renews on the device when one of its atoms has moved too far.

    All slots of a replica have the same room. `offsets` says where each starts, and `pair_counts` how much is used.

    Attributes
    ----------
    cutoff
        How far the list must reach at every step. `radius` adds the skin.
    listed_positions
        Where each atom was at its replica's last search.
    rooms
        On the host: for each replica, the pairs that each of its slots has room for. It is None before `make_room`.
    """

    def __init__(self, device: Device, problem: Problem) -> None:
        batch = problem.system.batch
        count = len(batch.numbers)
        self.cutoff = problem.potential.cutoff_angstrom * _CUTOFF_MARGIN
        super().__init__(device, batch, self.cutoff + SKIN_ANGSTROM)
        self._replica_sizes = problem.replicas["atoms"]
        self._has_barostat = problem.settings.barostat_gain > 0
        # Without periodic images, an atom can have no more pairs than there are other atoms.
        self._max_rooms = np.where(batch.pbc.any(axis=1), MAX_EDGES, self._replica_sizes - 1)
        self.rooms: np.ndarray | None = None

        order = sort_into_bins(batch.positions, make_grids(batch, self.cutoff))[0]
        device.upload(order, out=self.order)
        self._slots = device.upload(np.argsort(order).astype(np.int32))
        self.offsets = device.zeros(count + 2, np.int64)
        self.pair_counts = device.zeros(count, np.int32)
        self.overlaps = device.zeros(len(batch), np.int32)
        self.listed_positions = device.zeros((count, 3))
        self._bucket_stops = device.empty(count, np.int64)
        self.stage(batch, will_search=True)
        self.upload()

    def renew(self, replicas: DeviceArray, state: DeviceArray) -> None:
        """Queue the kernels that search for the replicas that need it, after their atoms have moved."""
        count = self._atom_count
        located = (self._atom_bins, self._wraps)
        buckets = (self._bucket_starts, self._bucket_stops, self._by_ticket)
        settings = (count, replicas, self._has_barostat, self.radius)
        outputs = (self.overlaps, self.listed_positions, *located, self._sizes, *buckets)
        launch_on_replicas(self._device, "prepare_search", self._replica_sizes, *settings, state, self.inputs, *outputs)

        limits = (count, self.cutoff, self.radius, MAX_NEIGHBORS)
        pairs = (self.order, self._slots, self.offsets, self.pair_counts, self.pairs)
        launch(self._device, "renew_pairs", WARP * count, *limits, state, self.inputs, *located, *buckets, *pairs)

    def make_room(self, most_pairs: np.ndarray) -> bool:
        """Give room for each replica's `most_pairs` in a slot. Return whether that took a new list, which is empty."""
        if self.rooms is not None and (most_pairs <= self.rooms).all():
            return False
        # Every replica gets its spare room back, since others are often about to outgrow theirs.
        spare = np.maximum((most_pairs * _SPARE_FRACTION).astype(np.int64), _MIN_SPARE_PAIRS)
        rooms = np.minimum(most_pairs + spare, self._max_rooms)
        if self.rooms is not None:
            rooms = np.maximum(rooms, self.rooms)
        offsets = np.repeat(rooms, self._replica_sizes).cumsum()
        capacity = int(offsets[-1])
        if capacity > MAX_EDGES:
            raise DeviceMemoryError(
                f"the neighbour list needs room for {capacity:,} pairs, and a GPU's limit is {MAX_EDGES:,}. "
                "Give fewer structures at once."
            )
        self.pairs = self._device.empty((max(capacity, 1), 4), np.int32)
        self._device.upload(np.concatenate([[0], offsets, [rooms.max()]]), out=self.offsets)
        self.rooms = rooms
        return True
