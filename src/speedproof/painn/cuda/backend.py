"""The GPU back end. The weights are uploaded once; after that a step sends the atoms, and gets the results.

The first step of a size is launched kernel by kernel, and finds out how much room the edges need. Each later step is
one CUDA graph, from the upload to the download. So a call that is made only once pays for no capture.
"""

import functools
import threading
import time

import numpy as np

from speedproof.core import stages
from speedproof.device.base import Device
from speedproof.painn.atoms.device_arrays import DeviceArrays
from speedproof.painn.atoms.limits import MAX_KEPT_ATOMS, MAX_NEIGHBORS
from speedproof.painn.atoms.neighbors import Skin, search_radius
from speedproof.painn.cpu.neighbors import find_overlap_error
from speedproof.painn.cuda import device_arrays
from speedproof.painn.cuda.neighbors import DeviceNeighborList
from speedproof.painn.cuda.network import BLOCK_ATOMS, NetworkPass
from speedproof.painn.cuda.storage import STATUS_SIZE, DeviceWeights, Status, StepKind, Workspace
from speedproof.painn.network.dipole_head import apply_dipole_head
from speedproof.painn.network.layout import with_spare_layer
from speedproof.painn.network.weights import DipoleHead, Weights
from speedproof.painn.types import Batch, Polarization, Result

_TUNING_CANDIDATES = (1, 2, 4, 8)
_TUNING_REPEATS = 3


class CudaBackend:
    """The fused network on a GPU or its emulator, in the variant "fused", "graphs" or "tuned"."""

    def __init__(self, weights: Weights, variant: str, device: Device) -> None:
        self._device = device
        self._variant = variant
        self._weights = DeviceWeights(device, weights)
        self._per_thread = threading.local()
        self._tuned_block_atoms: dict[int, int] = {}

    @property
    def weights(self) -> DeviceWeights:
        """The model's weights on the device, for a loop that runs the network by itself."""
        return self._weights

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Return the energies, forces and virials of a batch."""
        space = self._get_workspace(batch, skin)
        searches = skin is None or not skin.is_valid_for(self, batch)
        status = self._step(space, batch, StepKind(searches, stays_on_device=False))
        if skin is not None and searches:
            skin.store(self, batch, space)
        if status.fault:
            raise find_overlap_error(batch)

        # edges.cuh describes this layout. The values are copied, since the next step overwrites them.
        per_atom = space.host_results[: 4 * space.atom_count].reshape(-1, 4)
        virials = space.host_results[4 * space.atom_count : -STATUS_SIZE].reshape(-1, 3, 3)
        return Result(per_atom[:, 3].copy(), per_atom[:, :3].copy(), virials.copy())

    def evaluate_on_device(self, batch: Batch, arrays: DeviceArrays) -> bool:
        """Fill the batch's part of the results in `arrays`. Return False if something is wrong with its positions."""
        space = self._get_workspace(batch, None)
        positions = arrays.positions[batch.first_index : batch.first_index + len(batch)]
        device_arrays.import_positions(self._device, positions, arrays.length_scale, space.positions)
        if self._step(space, batch, StepKind(searches=True, stays_on_device=True)).fault:
            return False
        device_arrays.export_results(arrays, batch, space)
        self._device.synchronize()  # The workspace's next step may be on another stream.
        return True

    def _get_workspace(self, batch: Batch, skin: Skin | None) -> Workspace:
        """Return the last workspace if it fits, or else a new one. A skin keeps its own, with the list in it."""
        if skin is None:
            space = getattr(self._per_thread, "space", None)
        else:
            space = skin.stored_by(self)
        if space is not None and space.fits(batch):
            return space
        self._per_thread.space = space = None  # Free the old one first, so that its memory can serve the new one.

        # A large batch keeps the GPU busy without a graph, so it gives its memory back, and is free to use cuBLAS.
        is_kept = skin is not None or self._variant == "graphs" or len(batch.numbers) <= MAX_KEPT_ATOMS
        neighbors = DeviceNeighborList(self._device, batch, search_radius(self._weights.cutoff, skin))
        space = Workspace(self._device, self._weights, batch, neighbors, uses_cublas=not is_kept)
        if skin is None and is_kept:
            self._per_thread.space = space
        return space

    def _step(self, space: Workspace, batch: Batch, kind: StepKind) -> Status:
        """Take the batch through the search, if `kind` has one, and the network, and wait for the results."""
        with stages.stage("Neighbour search"):
            space.neighbors.stage(batch, will_search=kind.searches)

        # The parts of a graph can't be timed.
        is_timed_in_parts = stages.is_recording() or stages.phase_recorder.get() is not None
        if space.can_replay and not is_timed_in_parts:
            if kind not in space.graphs:
                network = self._make_pass(space)
                space.graphs[kind] = self._device.capture(functools.partial(self._queue_step, network, kind))
            space.graphs[kind]()
            status = self._wait_for_status(space, kind)
            if status.pair_count <= len(space.senders) and status.most_pairs <= MAX_NEIGHBORS:
                return status
            # The list didn't fit, so the step starts again below, where the list can grow or be refused.

        space.can_replay = False
        with stages.stage("Neighbour search"):
            self._queue_inputs(space, kind)
            if kind.searches:
                space.neighbors.search(batch, MAX_NEIGHBORS)
                space.fit_edges()
        self._make_pass(space).run()
        with stages.stage("Forces"):
            self._queue_outputs(space, kind)
            status = self._wait_for_status(space, kind)
        space.can_replay = True
        return status

    def _queue_step(self, network: NetworkPass, kind: StepKind) -> None:
        self._queue_inputs(network.space, kind)
        if kind.searches:
            network.space.neighbors.search_in_place()
        network.run()
        self._queue_outputs(network.space, kind)

    def _queue_inputs(self, space: Workspace, kind: StepKind) -> None:
        space.neighbors.upload()
        if kind.stays_on_device:
            device_arrays.place_atoms(self._device, space.neighbors, space.positions, space.is_refused)

    def _queue_outputs(self, space: Workspace, kind: StepKind) -> None:
        source = space.results
        if kind.stays_on_device:
            device_arrays.sum_structures(self._device, self._weights, space)
            source = space.status
        self._device.download(source, out=_host_output(space, kind), wait=False)

    def _wait_for_status(self, space: Workspace, kind: StepKind) -> Status:
        self._device.synchronize()
        return Status(*_host_output(space, kind)[-STATUS_SIZE:].tolist())

    def _make_pass(self, space: Workspace) -> NetworkPass:
        return NetworkPass(self._device, self._weights, space, self._choose_block_atoms(space))

    def _choose_block_atoms(self, space: Workspace) -> int:
        if self._variant != "tuned":
            return BLOCK_ATOMS
        size_class = space.atom_count.bit_length()  # Batches within a factor of two share one choice.
        if size_class not in self._tuned_block_atoms:
            best = min(_TUNING_CANDIDATES, key=functools.partial(self._best_seconds, space))
            self._tuned_block_atoms[size_class] = best
        return self._tuned_block_atoms[size_class]

    def _best_seconds(self, space: Workspace, block_atoms: int) -> float:
        network = NetworkPass(self._device, self._weights, space, block_atoms)
        samples = []
        for _ in range(_TUNING_REPEATS):
            started = time.perf_counter()
            network.run()
            self._device.synchronize()
            samples.append(time.perf_counter() - started)
        return min(samples)


class CudaDipoles:
    """The forward pass alone on a GPU or its emulator. The dipole head follows on the host."""

    def __init__(self, weights: Weights, head: DipoleHead, device: Device) -> None:
        self._device = device
        self._head = head
        self._layer_count = len(weights.layers)
        self._weights = DeviceWeights(device, with_spare_layer(weights))

    def polarize(self, batch: Batch) -> Polarization:
        """Return each atom's charge and dipole."""
        device = self._device
        uses_cublas = len(batch.numbers) > MAX_KEPT_ATOMS
        neighbors = DeviceNeighborList(device, batch, search_radius(self._weights.cutoff, None))
        space = Workspace(device, self._weights, batch, neighbors, uses_cublas=uses_cublas)
        space.neighbors.stage(batch, will_search=True)
        space.neighbors.upload()
        space.neighbors.search(batch, MAX_NEIGHBORS)
        space.fit_edges()
        NetworkPass(device, self._weights, space, BLOCK_ATOMS).run_layers(self._layer_count)
        if Status(*device.download(space.status).tolist()).fault:
            raise find_overlap_error(batch)
        s = device.download(space.s)
        v = device.download(space.layers[self._layer_count].v).reshape(len(s), 3, -1)
        return apply_dipole_head(self._head, s, v, device.download(space.neighbors.order))


def _host_output(space: Workspace, kind: StepKind) -> np.ndarray:
    """Return what a step downloads to. Either array ends with the status."""
    if kind.stays_on_device:
        return space.host_status
    return space.host_results
