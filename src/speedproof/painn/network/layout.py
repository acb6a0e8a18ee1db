"""The weights as both fused back ends take them: padded to whole SIMD vectors, and transposed.

A padded feature has zero weights into and out of it, so it changes no result, and no kernel needs a remainder loop.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from speedproof.painn.network.activations import activate
from speedproof.painn.network.weights import DENSE_SHAPES, Linear, Weights, require_readout

_PAD_MULTIPLE = 16  # The lanes of the widest SIMD vector, and the tile of the GPU's own matrix product.


@dataclass(frozen=True, eq=False)
class Dense:
    """The map `x @ matrix + bias`, in float32. `matrix` is (inputs, outputs), the transpose of a `Linear`'s weight."""

    matrix: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """A model's padded weights, in float32.

    Attributes
    ----------
    features
        F, after padding.
    embedding
        (elements, F).
    first_context
        (elements, 3F): the first layer's h, with its bias. It depends on the element alone, so it is computed once.
    layers
        For each layer, the maps of `DENSE_SHAPES`. "update_out" gives its blocks in the order b0, b2, b1. In the last
        layer it gives only b0 and b2, since b1 updates vectors that are never read.
    filters
        (layers, radial functions + 1, 3F). The last row of each is the bias.
    readout_hidden
        The readout's maps, but for the last.
    readout_last
        The weights of the readout's last map, followed by its bias.
    """

    features: int
    embedding: np.ndarray
    first_context: np.ndarray
    layers: list[dict[str, Dense]]
    filters: np.ndarray
    readout_hidden: list[Dense]
    readout_last: np.ndarray


def make_layout(weights: Weights) -> Layout:
    """Pad and rearrange a model's weights."""
    require_readout(weights)
    embedding = _pad(weights.embedding, axis=1)
    features = embedding.shape[1]

    layers = []
    filters = []
    for layer in weights.layers:
        layers.append({role: _pad_linear(layer[role], *blocks) for role, blocks in DENSE_SHAPES.items()})
        with_bias = np.vstack([layer["filter"].weight.T, layer["filter"].bias])
        filters.append(_pad(with_bias, axis=1, blocks=3))
    for maps in layers[:-1]:
        maps["update_out"] = _select_blocks(maps["update_out"], features, [0, 2, 1])
    layers[-1]["update_out"] = _select_blocks(layers[-1]["update_out"], features, [0, 2])

    last = weights.readout[-1]
    return Layout(
        features=features,
        embedding=embedding,
        first_context=_first_context(embedding, layers[0], weights.activation),
        layers=layers,
        filters=np.stack(filters),
        readout_hidden=[_pad_linear(linear) for linear in weights.readout[:-1]],
        readout_last=np.concatenate([_pad(last.weight[0], axis=0), last.bias]),
    )


def with_spare_layer(weights: Weights) -> Weights:
    """Return weights for finding the atoms' last features, and no energy.

    A layout's last layer doesn't update the vectors. So one more layer is added, which is never run: the features are
    what would enter it.
    """
    readout = Linear(np.zeros((1, weights.features), np.float32), np.zeros(1, np.float32))
    return replace(weights, layers=(*weights.layers, weights.layers[-1]), readout=(readout,))


def _pad(values: np.ndarray, axis: int, blocks: int = 1) -> np.ndarray:
    """Cut `axis` into equal blocks, and pad each with zeros, so that every block starts on a whole vector."""
    parts = np.split(values, blocks, axis)
    size = parts[0].shape[axis]
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, _PAD_MULTIPLE * math.ceil(size / _PAD_MULTIPLE) - size)
    return np.ascontiguousarray(np.concatenate([np.pad(part, padding) for part in parts], axis), np.float32)


def _pad_linear(linear: Linear, output_blocks: int = 1, input_blocks: int = 1) -> Dense:
    matrix = _pad(linear.weight.T, axis=0, blocks=input_blocks)
    return Dense(_pad(matrix, axis=1, blocks=output_blocks), _pad(linear.bias, axis=0, blocks=output_blocks))


def _select_blocks(dense: Dense, features: int, blocks: list[int]) -> Dense:
    columns = np.arange(3 * features).reshape(3, features)[blocks].ravel()
    return Dense(dense.matrix.take(columns, axis=1), dense.bias[columns])


def _first_context(embedding: np.ndarray, maps: dict[str, Dense], activation: str) -> np.ndarray:
    message_in, message_out = maps["message_in"], maps["message_out"]
    hidden = activate(activation, embedding.astype(float) @ message_in.matrix + message_in.bias)
    return (hidden @ message_out.matrix + message_out.bias).astype(np.float32)
