"""The dipole head in NumPy. The fused back ends run the network up to it."""

import numpy as np

from speedproof.painn.network.activations import activate
from speedproof.painn.network.weights import DipoleHead, Linear
from speedproof.painn.types import Polarization

_ATOMS_AT_ONCE = 512  # So that the intermediate arrays stay in the cache.


def apply_dipole_head(head: DipoleHead, s: np.ndarray, v: np.ndarray, order: np.ndarray) -> Polarization:
    """Map the last features, (slots, F) and (slots, 3, F) with any padding, to the atoms that `order` names."""
    features = head.layers[0].get("mix", head.layers[0]["out"]).weight.shape[1]
    result = Polarization(np.empty(len(s)), np.zeros((len(s), 3)))
    for start in range(0, len(s), _ATOMS_AT_ONCE):
        slots = slice(start, start + _ATOMS_AT_ONCE)
        scalars, vectors = s[slots, :features], v[slots, :, :features]
        for layer in head.layers:
            if "mix" in layer:
                scalars, vectors = _gated_block(layer, head.activation, scalars, vectors)
            else:
                scalars = _apply(layer["out"], scalars)
            if layer is not head.layers[-1]:
                scalars = activate(head.activation, scalars)
        result.charges[order[slots]] = scalars[:, 0]
        if "mix" in head.layers[0]:
            result.dipoles[order[slots]] = vectors[:, :, 0]
    return result


def _apply(linear: Linear, x: np.ndarray) -> np.ndarray:
    return x @ linear.weight.T + linear.bias


def _gated_block(
    layer: dict[str, Linear], activation: str, s: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mix the vectors twice. The lengths of P join the scalars, and half of the results scale Q."""
    mixed = v.reshape(3 * len(v), -1) @ layer["mix"].weight.T
    P, Q = np.split(mixed.reshape(len(v), 3, -1), 2, axis=2)
    joined = np.hstack([s, np.sqrt(np.einsum("iaf,iaf->if", P, P))])
    scalars, gates = np.split(_apply(layer["out"], activate(activation, _apply(layer["hidden"], joined))), 2, axis=1)
    return scalars, gates[:, None] * Q
