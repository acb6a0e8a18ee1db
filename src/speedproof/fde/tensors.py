"""torch tensors as a model returns them, which NumPy can't always read."""

import sys

from numpy.typing import ArrayLike


def plain_tensor(value: ArrayLike) -> ArrayLike:
    """Return a torch tensor as a NumPy array, without its gradient. Return anything else as it is.

    bfloat16, which NumPy lacks, becomes float32 with the same values. Other tensors are not copied.
    """
    torch = sys.modules.get("torch")  # If torch isn't loaded, no value can be one of its tensors.
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy()
