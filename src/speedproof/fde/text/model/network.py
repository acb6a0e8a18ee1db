"""From token ids to unit vectors: the transformer, and then the projections."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from safetensors import safe_open

from speedproof.device.base import DeviceArray
from speedproof.fde.text.model.layouts import ModelSpec, Projection
from speedproof.fde.text.model.loading import loading
from speedproof.fde.text.model.tokenizer import Padded

_HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


class Network:
    """A model's weights on a device. As it is loaded, it is plain float32 torch.

    Attributes
    ----------
    transformer
        The module from transformers.
    precision
        That of the transformer's matrix products. Sums between layers, layer norms and projections stay in float32.
    """

    def __init__(self, spec: ModelSpec, torch_device: str) -> None:
        self.torch_device = torch_device
        self.precision = "float32"
        with loading(spec.files) as transformers:
            self.transformer, report = transformers.AutoModel.from_pretrained(
                spec.folder,
                dtype=torch.float32,
                use_safetensors=True,
                # Each of the next three could otherwise have transformers download code and run it.
                trust_remote_code=False,
                use_kernels=False,
                attn_implementation=None,
                output_loading_info=True,
            )
            # transformers fills a missing weight with random numbers. Only the pooler, which is unused, may lack any.
            missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
            if missing:
                raise spec.files.error(f"its model.safetensors lacks {len(missing)} weights, such as {missing[0]}.")
            self.transformer.to(torch_device).eval().requires_grad_(False)
            self._projections = [_Dense(projection, torch_device) for projection in spec.projections]
            self._project(torch.zeros(1, self.transformer.config.hidden_size, device=torch_device))  # Check the shapes.

    def embed(self, batch: Padded) -> DeviceArray:
        """Return the unit vectors of the kept tokens, as one float32 tensor of (tokens, dimension) on the device."""
        with torch.inference_mode():
            ids = torch.from_numpy(batch.ids).to(self.torch_device)
            is_attended = torch.from_numpy(batch.is_attended).to(self.torch_device)
            # With a mask in place of these indices, the host would wait for the GPU to count the tokens.
            kept = torch.from_numpy(np.flatnonzero(batch.is_kept)).to(self.torch_device)
            half_type = _HALF_TYPES.get(self.precision)
            with torch.autocast(self.torch_device, half_type, enabled=half_type is not None):
                hidden = self.transformer(input_ids=ids, attention_mask=is_attended).last_hidden_state
            return torch.nn.functional.normalize(self._project(hidden.float()), dim=2).flatten(0, 1)[kept]

    def linear_layers(self) -> dict[str, torch.nn.Linear]:
        """Return the transformer's linear layers by name. Nearly all of its time goes into them."""
        return {name: layer for name, layer in self.transformer.named_modules() if type(layer) is torch.nn.Linear}

    def with_layers(self, precision: str, replace: Callable[[torch.nn.Linear], torch.nn.Module]) -> "Network":
        """Return a network with `replace(layer)` for each linear layer. It shares all other weights with this one."""
        network = copy.copy(self)
        network.precision = precision
        # `deepcopy` takes what this dict lists as copied already.
        shared = {id(weight): weight for weight in self.transformer.parameters()}
        network.transformer = copy.deepcopy(self.transformer, shared)
        for name, layer in self.linear_layers().items():
            network.transformer.set_submodule(name, replace(layer))
        return network

    def _project(self, hidden: torch.Tensor) -> torch.Tensor:
        for projection in self._projections:
            hidden = projection(hidden)
        return hidden


class _Dense:
    """A projection's weights on the device."""

    def __init__(self, projection: Projection, torch_device: str) -> None:
        self._has_residual = projection.has_residual
        self._activation = getattr(torch.nn, projection.activation)()
        with safe_open(projection.file, "pt") as file:
            names = {"linear.weight", "linear.bias", "residual.weight"}.intersection(file.keys())
            self._weights = {name: file.get_tensor(name).float().to(torch_device) for name in names}

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = inputs @ self._weights["linear.weight"].T
        if "linear.bias" in self._weights:
            outputs += self._weights["linear.bias"]
        outputs = self._activation(outputs)
        if not self._has_residual:
            return outputs
        if "residual.weight" in self._weights:
            return outputs + inputs @ self._weights["residual.weight"].T
        return outputs + inputs
