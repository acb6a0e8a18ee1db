"""Where the network's kernels find things: the packed weights, and the arena that holds the atoms' values.

The kernels work on a group of whole structures at a time. Atoms are numbered by their slot in the neighbour list,
counted from the start of the group.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.pointers import Pointer, advance, pointer
from speedproof.painn.cpu.dense import multiply, multiply_by_blas, pack_panels
from speedproof.painn.cpu.filter_table import make_filter_tables
from speedproof.painn.network.layout import make_layout
from speedproof.painn.network.pair_table import make_pair_table
from speedproof.painn.network.weights import ACTIVATIONS, DENSE_SHAPES, Weights, adjusts_energies

# Matrices are numbered layer by layer, in the order of DENSE_SHAPES, and then come those of the readout. Each is
# followed by its transpose, which the backward pass uses.
MESSAGE_IN = 0
MESSAGE_OUT = 2
MIX = 4
UPDATE_IN = 6
UPDATE_OUT = 8
MATRICES_PER_LAYER = 10
TRANSPOSED = 1

# The arena is a row of arrays, each with a multiple of F values for each atom. Offsets count in planes, and a plane
# is (atoms of the group) × F values. First come the arrays that all layers share:
S = 0  # (atoms, F): the scalars, which every step updates in place.
V_AFTER_MESSAGE = 1  # (atoms, 3, F): the vectors between a layer's message and update steps.
_GRADIENTS = 4  # Twice (atoms, 4, F): the energy's gradient for s, and for the three components of v.
SHARED_PLANES = 12
# Then, for each layer, what it keeps for the backward pass:
H = 0  # (atoms, 3F)
V = 3  # (atoms, 3, F): the vectors that enter the layer.
MESSAGE_SLOPES = 6  # (atoms, F): the derivative of the activation.
PQ = 7  # (atoms, 3, 2F): for each component, P and then Q.
NORMS = 13  # (atoms, F)
UPDATE_SLOPES = 14  # (atoms, F)
B = 15  # (atoms, 3F): b0, b2 and b1; in the last layer (atoms, 2F).
PLANES_PER_LAYER = 18

SCRATCH_ROWS = 12
"""A step needs at most so many temporary rows of the widest layer's size, for each atom of a block."""


class Network(NamedTuple):
    """The sizes of a model, and where its weights are.

    It holds addresses, not arrays, since Numba would count references to an array in every inner call.
    """

    values_address: int  # All weights, as float32. The offsets below count from here.
    matrices_address: int  # For each matrix, four int64: the offsets of its weights and bias, its rows and columns.
    features: int
    layers: int
    hidden_readout_layers: int
    widest_layer: int
    table_pieces: int
    embedding_offset: int
    first_context_offset: int
    tables_offset: int
    readout_last_offset: int
    readout_last_size: int
    cutoff: float
    epsilon: float
    uses_blas: bool
    activation: int  # An index of ACTIVATIONS, as is the next.
    readout_activation: int
    adjusts_energies: bool  # Whether totals.py has anything to do. The rest are for it alone.
    is_averaged: bool
    energy_scale: float
    pair_table_address: int  # float32, or 0 without a pair term.
    averaged_offsets_address: int  # float64, or 0 without any.


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """A `Network`, with the arrays that its addresses point into, which this object keeps alive."""

    network: Network
    values: np.ndarray
    matrices: np.ndarray
    pair_table: np.ndarray | None
    averaged_offsets: np.ndarray | None


def pack_weights(weights: Weights, uses_blas: bool) -> PackedWeights:
    """Put all of a model's weights into one aligned array, in the form in which the kernels read them."""
    layout = make_layout(weights)
    parts: list[np.ndarray] = []

    def append(values: np.ndarray) -> int:
        offset = sum(map(len, parts))
        parts.append(values.ravel())
        return offset

    def append_matrix(matrix: np.ndarray) -> int:
        if uses_blas:
            return append(matrix)
        return append(pack_panels(matrix))

    widest_layer = max([layout.features, *(len(dense.bias) for dense in layout.readout_hidden)])
    zero_bias_offset = append(np.zeros(3 * widest_layer))  # The transposes share it.
    layer_maps = [layer[role] for layer in layout.layers for role in DENSE_SHAPES]
    descriptions = []
    for dense in [*layer_maps, *layout.readout_hidden]:
        descriptions.append((append_matrix(dense.matrix), append(dense.bias), *dense.matrix.shape))
        descriptions.append((append_matrix(dense.matrix.T), zero_bias_offset, *dense.matrix.T.shape))
    matrices = np.array(descriptions, np.int64)

    tables = make_filter_tables(weights, layout.filters)
    embedding_offset = append(layout.embedding)
    first_context_offset = append(layout.first_context)
    tables_offset = append(tables)
    readout_last_offset = append(layout.readout_last)  # It comes last, since its bias breaks the alignment.
    values = aligned_empty((sum(map(len, parts)),), np.float32)
    np.concatenate(parts, out=values)

    pair_table = averaged_offsets = None
    if weights.pair_term is not None:
        pair_table = make_pair_table(weights.pair_term)
    if weights.averaged_offsets is not None:
        averaged_offsets = np.ascontiguousarray(weights.averaged_offsets, np.float64)

    network = Network(
        values_address=values.ctypes.data,
        matrices_address=matrices.ctypes.data,
        features=layout.features,
        layers=len(layout.layers),
        hidden_readout_layers=len(layout.readout_hidden),
        widest_layer=widest_layer,
        table_pieces=tables.shape[2],
        embedding_offset=embedding_offset,
        first_context_offset=first_context_offset,
        tables_offset=tables_offset,
        readout_last_offset=readout_last_offset,
        readout_last_size=len(layout.readout_last) - 1,
        cutoff=weights.cutoff,
        epsilon=weights.epsilon,
        uses_blas=uses_blas,
        activation=ACTIVATIONS.index(weights.activation),
        readout_activation=ACTIVATIONS.index(weights.readout_activation),
        adjusts_energies=adjusts_energies(weights),
        is_averaged=weights.is_averaged,
        energy_scale=float(weights.energy_scale),
        pair_table_address=_address(pair_table),
        averaged_offsets_address=_address(averaged_offsets),
    )
    return PackedWeights(network, values, matrices, pair_table, averaged_offsets)


def _address(array: np.ndarray | None) -> int:
    if array is None:
        return 0
    return array.ctypes.data


@helper
def weights_at(net: Network, offset: int) -> Pointer:
    """Return the weights from `offset` on."""
    return advance(pointer(net.values_address, np.float32), offset)


@helper
def output_width(net: Network, matrix: int) -> int:
    """Return the number of columns of a matrix."""
    return pointer(net.matrices_address, np.int64)[4 * matrix + 3]


@subroutine
def apply_matrix(net: Network, matrix: int, inputs: Pointer, rows: int, out: Pointer) -> None:
    """Set `out = inputs @ matrix + bias`."""
    description = advance(pointer(net.matrices_address, np.int64), 4 * matrix)
    weights = weights_at(net, description[0])
    bias = weights_at(net, description[1])
    if net.uses_blas:
        multiply_by_blas(inputs, rows, description[2], weights, bias, description[3], out)
    else:
        multiply(inputs, rows, description[2], weights, bias, description[3], out)


@helper
def layer_array(arena: Pointer, plane: int, layer: int, array: int) -> Pointer:
    """Return one of the arrays that a layer keeps, such as `H`."""
    return advance(arena, (SHARED_PLANES + layer * PLANES_PER_LAYER + array) * plane)


@helper
def layer_gradients(arena: Pointer, plane: int, layer: int) -> Pointer:
    """Return the gradients for a layer's s and v.

    Two arrays take turns, since a thread writes the earlier layer's while others still read this layer's.
    """
    return advance(arena, (_GRADIENTS + 4 * (layer % 2)) * plane)
