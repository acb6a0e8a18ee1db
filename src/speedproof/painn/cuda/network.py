"""The sequence of launches that takes a batch through the network on a GPU, forwards and backwards.

Nothing here allocates, transfers or waits, so the whole sequence can be captured as a CUDA graph.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

from speedproof.core.stages import stage
from speedproof.device.base import Device, DeviceArray
from speedproof.painn.cuda.launch import WARP, get_kernel, launch, structure_threads
from speedproof.painn.cuda.storage import DeviceDense, DeviceWeights, Workspace
from speedproof.painn.network.weights import ACTIVATIONS

# As the kernels `product` and `large_product` are written.
SMALL_TILE, SMALL_TILE_THREADS = 16, 64
LARGE_TILE, LARGE_TILE_THREADS = 64, 128

BLOCK_ATOMS = 4
"""The atoms in one thread block of the message kernels. Adjacent slots share senders, which the cache then holds."""


class Finish(IntEnum):
    """What follows a matrix product. products.cuh says what each does."""

    PLAIN = 0
    ACTIVATE = 1
    SCALE = 2
    ADD = 3


@dataclass(frozen=True, eq=False)
class NetworkPass:
    """One pass over the batch in `space`, whose neighbour list must be ready.

    Attributes
    ----------
    block_atoms
        The number of atoms in each thread block of the message kernels.
    length_scale
        Converts the unit of length of the neighbour list to the model's.
    has_virials
        False saves a launch, and leaves the virials zero.
    """

    device: Device
    weights: DeviceWeights
    space: Workspace
    block_atoms: int
    length_scale: float = 1.0
    has_virials: bool = True

    def run(self) -> None:
        """Queue all the work that fills `space.results`."""
        layer_count = len(self.weights.layers)
        self.run_layers(layer_count)
        with stage("Readout"):
            self._readout()
        with stage("Forces"):
            for layer in reversed(range(layer_count)):
                self._update_back(layer)
                self._message_back(layer)
            if self.weights.adjusts_energies:
                self._finish_energies()
            self._add_forces()

    def run_layers(self, count: int) -> None:
        """Queue the forward pass up to the end of the first `count` layers."""
        with stage("Embedding"):
            self._embed()
        with stage("Edge vectors"):
            self._make_edges()
        for layer in range(count):
            with stage(f"Message {layer}"):
                self._message(layer)
            with stage(f"Update {layer}"):
                self._update(layer)

    def _embed(self) -> None:
        space = self.space
        atoms = (space.neighbors.inputs, space.atom_count, self.weights.features, space.neighbors.order)
        tables = (self.weights.embedding, self.weights.first_context)
        outputs = (space.s, space.layers[0].h, space.results, space.results.size)
        launch(self.device, "embed", space.s.size, *atoms, *tables, *outputs)

    def _make_edges(self) -> None:
        space = self.space
        neighbors = space.neighbors
        atoms = (neighbors.inputs, space.atom_count, self.length_scale, self.weights.cutoff)
        pairs = (neighbors.order, neighbors.offsets, neighbors.pair_counts, len(space.senders), neighbors.pairs)
        scratch = space.edge_gradients  # They are unused until the backward pass sets them.
        edges = (space.edge_counts, space.senders, space.edge_geometry)
        faults = (space.status, neighbors.overlaps)
        launch(self.device, "make_edges", WARP * space.atom_count, *atoms, *pairs, scratch, *edges, *faults)

    def _message(self, layer: int) -> None:
        space = self.space
        maps = self.weights.layers[layer]
        kept = space.layers[layer]
        outputs = (space.s, space.v_after_message)
        if layer == 0:  # Its h came with the embedding.
            self._launch_on_edges("first_message", layer, kept.h, *outputs)
            return
        self._hidden_layer(space.s, maps["message_in"], space.hidden, kept.message_slopes, self.weights.activation)
        self._multiply(space.hidden, maps["message_out"].matrix, kept.h)
        self._launch_on_edges("message", layer, kept.h, maps["message_out"].bias, kept.v, *outputs)

    def _update(self, layer: int) -> None:
        space = self.space
        maps = self.weights.layers[layer]
        kept = space.layers[layer]
        next_v = None
        if layer + 1 < len(space.layers):
            next_v = space.layers[layer + 1].v
        self._multiply(space.v_after_message, maps["mix"].matrix, kept.PQ)
        self._launch_on_values("join", space.s, self.weights.epsilon, kept.PQ, space.s, space.joined)
        self._hidden_layer(space.joined, maps["update_in"], space.hidden, kept.update_slopes, self.weights.activation)
        self._multiply(space.hidden, maps["update_out"].matrix, kept.b)
        b_bias = maps["update_out"].bias
        self._launch_on_values("update", space.s, kept.PQ, kept.b, b_bias, space.v_after_message, space.s, next_v)

    def _readout(self) -> None:
        """Compute the energies, and at once their gradient for s."""
        space = self.space
        x = space.s
        for dense, arrays in zip(self.weights.readout_hidden, space.readout, strict=True):
            self._hidden_layer(x, dense, arrays.outputs, arrays.slopes, self.weights.readout_activation)
            x = arrays.outputs
        # Entry k is for the inputs of the readout's map k: the gradient, and the activation that it goes back through.
        gradients = [space.grad_s, *(arrays.gradients for arrays in space.readout)]
        slopes = [None, *(arrays.slopes for arrays in space.readout)]
        inputs = (space.neighbors.order, self.weights.readout_last, x, slopes[-1])
        launch(self.device, "read_out", WARP * space.atom_count, *x.shape, *inputs, gradients[-1], space.results)
        for k in reversed(range(len(space.readout))):
            transposed = self.weights.readout_hidden[k].transposed
            self._multiply(gradients[k + 1], transposed, gradients[k], Finish.SCALE, slopes[k])

    def _update_back(self, layer: int) -> None:
        space = self.space
        maps = self.weights.layers[layer]
        kept = space.layers[layer]
        grad_s = space.grad_s
        grad_next_v = None
        if layer + 1 < len(space.layers):
            grad_next_v = space.grad_v  # The next layer's `_message_back` has left it there.
        grad_b = space.grad_b_or_h.reshape(-1)[: kept.b.size]  # The last layer's b is narrower.

        self._launch_on_values("update_back", grad_s, kept.PQ, space.grad_s_through_h, grad_s, grad_next_v, grad_b)
        self._multiply(grad_b, maps["update_out"].transposed, space.hidden, Finish.SCALE, kept.update_slopes)
        self._multiply(space.hidden, maps["update_in"].transposed, space.joined)
        from_forward = (self.weights.epsilon, kept.PQ, kept.b, maps["update_out"].bias)
        self._launch_on_values("join_back", grad_s, *from_forward, space.joined, grad_s, grad_next_v, space.grad_PQ)
        # v also passes through the update unchanged.
        self._multiply(space.grad_PQ, maps["mix"].transposed, space.grad_v_after_message, Finish.ADD, grad_next_v)

    def _message_back(self, layer: int) -> None:
        space = self.space
        maps = self.weights.layers[layer]
        kept = space.layers[layer]
        is_last_layer = layer + 1 == len(space.layers)
        gradients = (space.grad_s, space.grad_v_after_message, is_last_layer, len(space.senders), space.edge_gradients)
        if layer == 0:
            self._launch_on_edges("first_message_back", layer, kept.h, *gradients)
            return
        grad_h = space.grad_b_or_h
        senders = (kept.h, maps["message_out"].bias, kept.v)
        self._launch_on_edges("message_back", layer, *senders, *gradients, grad_h, space.grad_v)
        self._multiply(grad_h, maps["message_out"].transposed, space.hidden, Finish.SCALE, kept.message_slopes)
        self._multiply(space.hidden, maps["message_in"].transposed, space.grad_s_through_h)

    def _finish_energies(self) -> None:
        weights = self.weights
        parts = (weights.pair_table, weights.is_averaged, weights.energy_scale, weights.averaged_offsets)
        self._launch_on_gradients("finish_energies", *parts)

    def _add_forces(self) -> None:
        space = self.space
        self._launch_on_gradients("add_forces", space.slot_virials)
        if self.has_virials:
            threads = structure_threads(space.atom_count, space.structure_count)
            arguments = (space.neighbors.inputs, space.atom_count, space.slot_virials, space.results)
            self.device.launch(get_kernel("sum_virials"), (space.structure_count, 9), threads, *arguments)

    def _launch_on_gradients(self, name: str, *arguments: object) -> None:
        """Launch a kernel that takes the edges' gradients to the results, with one warp for each atom."""
        space = self.space
        atoms = (space.neighbors.inputs, space.atom_count, space.neighbors.order, space.neighbors.offsets)
        edges = (space.edge_counts, space.senders, space.edge_geometry)
        gradients = (self.weights.slices, len(space.senders), space.edge_gradients)
        launch(self.device, name, WARP * space.atom_count, *atoms, *edges, *gradients, *arguments, space.results)

    def _multiply(
        self,
        inputs: DeviceArray,
        matrix: DeviceArray,
        out: DeviceArray,
        finish: Finish = Finish.PLAIN,
        extra: DeviceArray = None,
        bias: DeviceArray = None,
    ) -> None:
        """Set `out = inputs @ matrix`, and `finish` it with `extra` if there is one.

        The rows are as long as `matrix` needs, so an atom's v counts as three.
        """
        device = self.device
        depth, columns = matrix.shape
        rows = inputs.size // depth
        if extra is None:
            finish = Finish.PLAIN
        finishing = (finish.value, bias, extra, out)

        if self.space.uses_cublas:
            device.matmul(inputs.reshape(rows, depth), matrix, out=out.reshape(rows, columns))
            if finish != Finish.PLAIN:
                launch(device, "finish_product", rows * columns // 4, rows, columns, *finishing)
            return

        name, tile, threads = "product", SMALL_TILE, SMALL_TILE_THREADS
        if rows * columns >= device.multiprocessors * LARGE_TILE**2:  # Large tiles must still fill the card.
            name, tile, threads = "large_product", LARGE_TILE, LARGE_TILE_THREADS
        grid = (math.ceil(rows / tile), math.ceil(columns / tile))
        device.launch(get_kernel(name), grid, threads, rows, depth, columns, inputs, matrix, *finishing)

    def _hidden_layer(
        self, inputs: DeviceArray, dense: DeviceDense, out: DeviceArray, slopes: DeviceArray, activation: str
    ) -> None:
        if activation == "silu":
            self._multiply(inputs, dense.matrix, out, Finish.ACTIVATE, slopes, dense.bias)
            return
        self._multiply(inputs, dense.matrix, out)
        self._launch_on_values("activate_other", out, ACTIVATIONS.index(activation), dense.bias, slopes, out)

    def _launch_on_values(self, name: str, like: DeviceArray, *arguments: object) -> None:
        """Launch a kernel, as those of atomwise.cuh, with one thread for each value of `like`."""
        launch(self.device, name, like.size, *like.shape, *arguments)

    def _launch_on_edges(self, name: str, layer: int, *arguments: object) -> None:
        """Launch a kernel of messages.cuh. All have the same first arguments, and `arguments` follow those."""
        space = self.space
        weights = self.weights
        sizes = (space.atom_count, weights.features)
        table = (weights.table_pieces, weights.table_pieces / weights.cutoff, weights.filter_tables[layer])
        edges = (space.neighbors.offsets, space.edge_counts, space.senders, space.edge_geometry)
        grid = (math.ceil(space.atom_count / self.block_atoms), weights.slices)
        self.device.launch(get_kernel(name), grid, WARP * self.block_atoms, *sizes, *table, *edges, *arguments)
