"""Faster replacements for a transformer's linear layers."""

import torch

# oneDNN chooses the layout of packed weights for a number of rows. Any other number works with it too.
_TYPICAL_ROWS = 256
# How much of the differences between the input's columns moves into the weights: 0 is none, and 1 is all.
_SMOOTHING = 0.7


class FloatLinear(torch.nn.Module):
    """A linear layer whose weights are converted once, and on a CPU also packed in the order that they are read in."""

    def __init__(self, layer: torch.nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = layer.weight  # Some models ask for its dtype.
        self._dtype = dtype
        self._weight = layer.weight.detach().to(dtype)
        self._bias = None
        if layer.bias is not None:
            self._bias = layer.bias.to(dtype)
        if not self._weight.is_cuda and _can_pack(dtype):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return `inputs @ weight.T + bias`, in the layer's dtype."""
        inputs = inputs.to(self._dtype)
        if self._weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return torch.nn.functional.linear(inputs, self._weight, self._bias)


def _can_pack(dtype: torch.dtype) -> bool:
    # These are the operators that `torch.compile` uses. They are private, so a later torch may lack them.
    operators = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")
    if not torch.backends.mkldnn.is_available() or not all(hasattr(torch.ops.mkldnn, name) for name in operators):
        return False
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return bool(dtype == torch.float32)


class Int8Linear(torch.nn.Module):
    """A linear layer that multiplies 8-bit integers. Its input and output are float32.

    Each token's input is rounded to 255 even steps between its own least and greatest value, so a token's result
    doesn't depend on the rest of its batch. Each row of the weights has a step of its own too.

    A few columns of a transformer's activations are far larger than the rest, and would make those steps coarse. So
    the columns are first centred and scaled, as measured on `sample`, and the weights and the bias undo that.
    """

    def __init__(self, layer: torch.nn.Linear, sample: torch.Tensor) -> None:
        super().__init__()
        self.weight = layer.weight  # Some models ask for its dtype.
        mean = sample.mean(dim=0)
        spread = sample.std(dim=0)
        # A column that is quiet in the sample may be loud in other text, so each is drawn toward the average.
        column_scale = (spread + spread.square().mean().sqrt()).clamp(min=1e-6) ** _SMOOTHING
        self._input_factor = 1 / column_scale
        self._input_offset = -mean / column_scale
        self._bias = layer.weight @ mean
        if layer.bias is not None:
            self._bias += layer.bias

        weight = layer.weight * column_scale
        self._weight_step = weight.abs().amax(dim=1).clamp(min=1e-30) / 127
        weight.div_(self._weight_step[:, None]).round_()
        self._weight_sums = weight.sum(dim=1) * self._weight_step
        self._integers = weight.to(torch.int8).T

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return about `inputs @ weight.T + bias`."""
        rows = torch.addcmul(self._input_offset, inputs.flatten(0, -2), self._input_factor)
        low, high = rows.amin(dim=1, keepdim=True), rows.amax(dim=1, keepdim=True)
        middle = (low + high) / 2
        step = (high - low).clamp(min=1e-30) / 254
        integers = rows.sub_(middle).div_(step).round_().to(torch.int8)
        products = torch._int_mm(integers, self._integers)
        # int32 and float32 have the same size, so the conversion needs no second array.
        outputs = products.view(torch.float32).copy_(products).mul_(step)
        torch.addcmul(self._bias, outputs, self._weight_step, out=outputs).addcmul_(middle, self._weight_sums)
        return outputs.unflatten(0, inputs.shape[:-1])
