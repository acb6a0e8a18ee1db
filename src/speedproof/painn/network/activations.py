"""The activations in NumPy, for the little of the network that runs outside the kernels."""

import numpy as np


def activate(name: str, x: np.ndarray) -> np.ndarray:
    """Apply one of `ACTIVATIONS`, in a form that can't overflow."""
    if name == "tanh":
        return np.tanh(x)
    if name == "shifted_softplus":
        return np.maximum(x, 0) + np.log((1 + np.exp(-np.abs(x))) / 2)
    return x * (1 + np.tanh(x / 2)) / 2
