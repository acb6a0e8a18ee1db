"""The weights as the fused paths take them: padded to whole vectors, and ready to multiply from the right."""

import math
from dataclasses import dataclass

import numpy as np

from speedproof.painn.weights import SHAPES, Linear, Weights

ROLES = tuple(SHAPES)
_MULTIPLE = 16


@dataclass(frozen=True, eq=False)
class Layout:
    """A padded feature is zero everywhere. Each `Linear` has a weight of (in, out).

    `update_out` gives b0, b2, b1, in that order, since the last layer needs no b1.
    """

    features: int
    embedding: np.ndarray
    first_context: np.ndarray
    """The first layer's h, which depends on the element alone."""
    layers: list[dict[str, Linear]]
    filters: np.ndarray
    """(layers, Gaussians + 1, 3 features). The last row is the bias."""
    hidden: list[Linear]
    last: np.ndarray
    """The readout's last weights, then its bias."""


def _padded(values: np.ndarray, axis: int, blocks: int = 1) -> np.ndarray:
    parts = np.split(values, blocks, axis)
    size, widths = parts[0].shape[axis], [(0, 0)] * values.ndim
    widths[axis] = (0, _MULTIPLE * math.ceil(size / _MULTIPLE) - size)
    return np.ascontiguousarray(np.concatenate([np.pad(part, widths) for part in parts], axis), np.float32)


def _linear(one: Linear, rows: int = 1, columns: int = 1) -> Linear:
    return Linear(_padded(_padded(one.weight.T, 0, columns), 1, rows), _padded(one.bias, 0, rows))


def layout_of(weights: Weights) -> Layout:
    layers = [{role: _linear(layer[role], *SHAPES[role]) for role in ROLES} for layer in weights.layers]
    embedding = _padded(weights.embedding, 1)
    for layer in layers:
        kept = np.arange(3 * embedding.shape[1]).reshape(3, -1)[[0, 2] if layer is layers[-1] else [0, 2, 1]].ravel()
        layer["update_out"] = Linear(layer["update_out"].weight.take(kept, 1), layer["update_out"].bias[kept])
    first, second = layers[0]["message_in"], layers[0]["message_out"]
    z = embedding.astype(float) @ first.weight + first.bias
    context = z * (1 + np.tanh(z / 2)) / 2 @ second.weight + second.bias
    filters = [_padded(np.vstack([layer["filter"].weight.T, layer["filter"].bias]), 1, 3) for layer in weights.layers]
    last = np.concatenate([_padded(weights.readout[-1].weight[0], 0), weights.readout[-1].bias])
    hidden = list(map(_linear, weights.readout[:-1]))
    return Layout(embedding.shape[1], embedding, context.astype(np.float32), layers, np.stack(filters), hidden, last)
