"""The reference's network with one improvement at a time, on torch's CPU or CUDA device.

These variants show what the usual advice gains without a rewrite. "eager" is the reference itself, and "cell_list"
replaces its search. "compiled" adds `torch.compile` to that, and "half" adds 16-bit arithmetic instead.

`dtype="float64"` is here too: it is "cell_list" with every tensor in float64.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from speedproof.core.messages import one_line
from speedproof.device.base import Device
from speedproof.device.dispatch import Target
from speedproof.errors import DeviceError, DeviceMemoryError, InputError
from speedproof.painn import reference
from speedproof.painn.atoms.neighbors import NeighborSearch, Skin
from speedproof.painn.network.weights import Weights
from speedproof.painn.reference import Parameters, TensorEdges
from speedproof.painn.types import Batch, Result


class TorchBackend:
    """One torch variant on the CPU or on a GPU. `cell_list` is the tuned neighbour search of the same target."""

    def __init__(self, weights: Weights, variant: str, target: Target, cell_list: NeighborSearch) -> None:
        self._variant = variant
        self._cell_list = cell_list
        self._torch_device = "cpu"
        if isinstance(target, Device):
            if target.backend == "emulated":
                raise InputError(f"the variant {variant!r} runs in torch, which the emulator can't; use cpu or cuda.")
            if not torch.cuda.is_available():
                raise DeviceError(f"the variant {variant!r} needs a CUDA build of torch that supports this card.")
            self._torch_device = "cuda"
        with self._translating_errors():
            self._parameters = reference.to_tensors(weights, self._torch_device)

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Evaluate a batch. The neighbours are searched for at every call, so `skin` is not used."""
        network: Callable[..., Tensor] = reference.atom_energies
        if self._variant == "compiled":
            network = _compiled_network()
        elif self._variant == "half":
            network = _half_precision_network
        with self._translating_errors():
            return reference.evaluate(self._parameters, batch, self._search, network)

    def _search(self, batch: Batch, cutoff: float, max_neighbors: int, device: str) -> TensorEdges:
        if self._variant == "eager":
            return reference.all_pairs(batch, cutoff, max_neighbors, device)
        i, j, shifts = (torch.from_numpy(array).to(device) for array in self._cell_list(batch, cutoff, max_neighbors))
        return i, j, shifts

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn torch's errors into those on which the router shrinks a batch or falls back to the CPU."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(f"the GPU is out of memory: {one_line(error, 200)}") from error
        except RuntimeError as error:
            # A GPU or a C++ compiler can be at fault. Eager torch on the CPU fails only by a bug, which should show.
            depends_on_machine = self._torch_device == "cuda" or self._variant == "compiled"
            if isinstance(error, DeviceError) or not depends_on_machine:
                raise
            raise DeviceError(f"torch failed on the variant {self._variant!r}: {one_line(error, 300)}") from error


class Float64Backend(TorchBackend):
    """The reference's network in float64, on the weights as they are stored."""

    def __init__(self, weights: Weights, variant: str, target: Target, cell_list: NeighborSearch) -> None:
        super().__init__(weights, variant, target, cell_list)
        with self._translating_errors(), torch.inference_mode(False):
            self._parameters = _widen(self._parameters)

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Evaluate a batch. The neighbours are searched for at every call, so `skin` is not used."""
        with self._translating_errors(), _KeepFloat64():
            return reference.evaluate(self._parameters, batch, self._search)


class _KeepFloat64(TorchFunctionMode):
    """Skips the reference's roundings to float32, in this thread only."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.float:
            func = Tensor.double
        return func(*args, **(kwargs or {}))


def _widen(value: Any) -> Any:
    """Return `Parameters`, or a part of them, with every floating-point tensor in float64."""
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.double()
    if isinstance(value, list | tuple):
        return type(value)(_widen(entry) for entry in value)
    if isinstance(value, dict):
        return {name: _widen(entry) for name, entry in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_widen(vars(value)))
    return value


def _network_without_stages(model: Parameters, numbers: Tensor, i: Tensor, j: Tensor, r: Tensor) -> Tensor:
    """Leave out the stage timers, each of which would break the compiled graph."""
    return reference.atom_energies(model, numbers, i, j, r, lambda _: nullcontext())


@functools.cache
def _compiled_network() -> Callable[..., Tensor]:
    # Shapes are dynamic, because the number of edges changes from call to call.
    return torch.compile(_network_without_stages, dynamic=True)


def _half_precision_network(model: Parameters, numbers: Tensor, i: Tensor, j: Tensor, r: Tensor) -> Tensor:
    """Run the dense layers and the filter in 16 bits. Sums stay in float32."""
    device_type = model.embedding.device.type
    dtype = torch.bfloat16  # Few CPUs multiply float16 at speed.
    if device_type == "cuda":
        dtype = torch.float16
    with torch.autocast(device_type, dtype=dtype):
        return reference.atom_energies(model, numbers, i, j, r).float()
