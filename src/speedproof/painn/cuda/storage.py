"""What the GPU holds: a model's weights, and the arrays in which a batch is worked on.

The notation is that of `reference.py`, and a name such as `grad_s` is the energy's gradient for `s`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.painn.cuda.launch import WARP
from speedproof.painn.cuda.neighbors import DeviceNeighborList
from speedproof.painn.network.filter_table import TERMS, interpolate_filters
from speedproof.painn.network.layout import Dense, make_layout
from speedproof.painn.network.pair_table import make_pair_table
from speedproof.painn.network.weights import Weights, adjusts_energies
from speedproof.painn.types import Batch


class DeviceDense:
    """A dense map on the device, with the transpose that the backward pass uses."""

    def __init__(self, device: Device, dense: Dense) -> None:
        self.matrix = device.upload(dense.matrix)
        self.transposed = device.upload(dense.matrix.T)
        self.bias = device.upload(dense.bias)


class DeviceWeights:
    """A model's `Layout` on the device."""

    def __init__(self, device: Device, weights: Weights) -> None:
        layout = make_layout(weights)
        self.features = layout.features
        self.cutoff = weights.cutoff
        self.epsilon = weights.epsilon
        self.layers = [{role: DeviceDense(device, dense) for role, dense in layer.items()} for layer in layout.layers]
        self.readout_hidden = [DeviceDense(device, dense) for dense in layout.readout_hidden]
        self.embedding = device.upload(layout.embedding)
        self.first_context = device.upload(layout.first_context)
        self.readout_last = device.upload(layout.readout_last)
        self.energy_offsets = device.upload(np.asarray(weights.atomrefs + weights.mean, np.float64))
        self.activation = weights.activation
        self.readout_activation = weights.readout_activation

        # These are for totals.cuh.
        self.adjusts_energies = adjusts_energies(weights)
        self.is_averaged = weights.is_averaged
        self.energy_scale = float(weights.energy_scale)
        self.pair_table = self.averaged_offsets = None
        if weights.pair_term is not None:
            self.pair_table = device.upload(make_pair_table(weights.pair_term))
        if weights.averaged_offsets is not None:
            self.averaged_offsets = device.upload(np.asarray(weights.averaged_offsets, np.float64))

        tables = interpolate_filters(weights, layout.filters)
        self.slices = math.ceil(self.features / WARP)
        self.table_pieces = tables.shape[1]
        self.filter_tables = [device.upload(_slice_table(table, self.slices)) for table in tables]
        device.synchronize()  # Other streams will read them.


def _slice_table(table: np.ndarray, slices: int) -> np.ndarray:
    """Arrange a layer's (pieces, terms, 3, F) as `Filter` in messages.cuh reads it."""
    padded = np.pad(table, [(0, 0), (0, 0), (0, 0), (0, slices * WARP - table.shape[-1])])
    return padded.reshape(len(table), TERMS // 4, 4, 3, slices, WARP).transpose(4, 0, 3, 1, 5, 2)


class Status(NamedTuple):
    """The last values of a step's results. The flag `fault` is set if the atoms can't be used, as when two overlap."""

    fault: float
    pair_count: float
    most_pairs: float


STATUS_SIZE = len(Status._fields)


def result_size(batch: Batch) -> int:
    """Return the number of values in a step's results."""
    return 4 * len(batch.numbers) + 9 * len(batch) + STATUS_SIZE


class StepKind(NamedTuple):
    """Whether a step makes a new neighbour list, and whether its positions and results stay on the device."""

    searches: bool
    stays_on_device: bool


@dataclass(frozen=True, eq=False)
class LayerArrays:
    """What a layer keeps for the backward pass. `h` and `b` lack their bias, and the first layer's `v` is None."""

    h: DeviceArray
    v: DeviceArray
    message_slopes: DeviceArray
    PQ: DeviceArray
    update_slopes: DeviceArray
    b: DeviceArray


@dataclass(frozen=True, eq=False)
class ReadoutArrays:
    """The outputs of one of the readout's hidden layers, the activation's derivative, and the outputs' gradient."""

    outputs: DeviceArray
    slopes: DeviceArray
    gradients: DeviceArray


class Workspace:
    """Every array for batches of one size. They stay in place, so that a CUDA graph can be launched again.

    The workspaces of several models may share `neighbors`, and have their `results` in the rows of one array.

    Attributes
    ----------
    uses_cublas
        Whether the dense layers go through cuBLAS, which a graph can't. It is fixed, so that results repeat.
    can_replay
        Whether the last step ran to its end, so that the edges have room, and the next step can be a graph.
    graphs
        The steps that have been captured.
    """

    def __init__(
        self,
        device: Device,
        weights: DeviceWeights,
        batch: Batch,
        neighbors: DeviceNeighborList,
        *,
        uses_cublas: bool,
        results: DeviceArray = None,
    ) -> None:
        self._device = device
        self._slices = weights.slices
        self.atom_count = len(batch.numbers)
        self.structure_count = len(batch)
        self.neighbors = neighbors
        self.uses_cublas = uses_cublas
        self.can_replay = False
        self.graphs: dict[StepKind, Callable[[], None]] = {}

        # edges.cuh describes the results and the edges. `fit_edges` gives the edges their size.
        if results is None:
            results = device.empty(result_size(batch))
        self.results = results
        self.slot_virials = device.empty((9, self.atom_count), np.float32)
        self.status = self.results[-STATUS_SIZE:]
        self.host_results = device.pinned(self.results.size)
        self.host_status = device.pinned(STATUS_SIZE)
        self.edge_counts = device.empty(self.atom_count, np.int32)
        self.senders = self.edge_geometry = self.edge_gradients = device.empty(0, np.int32)

        # These serve positions that are on the device. device_arrays.cuh describes them.
        self.positions = device.empty((self.atom_count, 3))
        self.is_refused = device.empty(self.structure_count, np.int32)
        self.totals = device.empty((self.structure_count, 10))

        self.layers = [self._layer_arrays(weights, index) for index in range(len(weights.layers))]
        widths = [len(dense.bias) for dense in weights.readout_hidden]
        self.readout = [ReadoutArrays(self._rows(width), self._rows(width), self._rows(width)) for width in widths]

        # All layers share the rest. `hidden` and `joined` hold their own gradients in the backward pass.
        F = weights.features
        self.s = self._rows(F)
        self.v_after_message = self._rows(3 * F)
        self.hidden = self._rows(F)
        self.joined = self._rows(2 * F)
        self.grad_s = self._rows(F)
        self.grad_s_through_h = self._rows(F)
        self.grad_v_after_message = self._rows(3 * F)
        self.grad_v = self._rows(3 * F)
        self.grad_b_or_h = self._rows(3 * F)
        self.grad_PQ = self._rows(6 * F)

    def _rows(self, width: int) -> DeviceArray:
        return self._device.empty((self.atom_count, width), np.float32)

    def _layer_arrays(self, weights: DeviceWeights, index: int) -> LayerArrays:
        F = weights.features
        v = None
        if index > 0:
            v = self._rows(3 * F)
        return LayerArrays(
            h=self._rows(3 * F),
            v=v,
            message_slopes=self._rows(F),
            PQ=self._rows(6 * F),
            update_slopes=self._rows(F),
            b=self._rows(len(weights.layers[index]["update_out"].bias)),
        )

    def fits(self, batch: Batch) -> bool:
        """Return whether `batch` is of this workspace's size."""
        return self.atom_count == len(batch.numbers) and self.structure_count == len(batch)

    def fit_edges(self) -> None:
        """Give the edges as much room as the neighbour list has."""
        capacity = len(self.neighbors.pairs)
        if len(self.senders) == capacity:
            return
        self.graphs.clear()  # They refer to the old arrays.
        self.edge_geometry = self._device.empty((capacity, 4), np.float32)
        self.edge_gradients = self._device.empty((self._slices, capacity, 4), np.float32)
        # This comes last, so that its size shows that the others were allocated too.
        self.senders = self._device.empty(capacity, np.int32)
