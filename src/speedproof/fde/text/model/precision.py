"""Converting a network to a lower precision, and checking that its vectors stay the same."""

import logging

import torch

from speedproof.fde.text.model.linear import FloatLinear, Int8Linear
from speedproof.fde.text.model.network import Network
from speedproof.fde.text.model.tokenizer import Padded, Tokenizer

MIN_COSINE = 0.998
"""The least mean cosine between a precision's vectors and float32's, for "auto" to choose it."""

# int8 measures its activations on a fixed text, so that a document's vectors don't depend on the corpus.
_CALIBRATION_TEXT = (
    "How do vaccines work? In a trial of 1,248 patients (aged 18-65), the protein reduced inflammation by 37% "
    "compared with placebo. The river flooded the old town in March 1902, and its bridge was never rebuilt. Preheat "
    "the oven, whisk two eggs with sugar, and bake until golden. Shares fell after the central bank raised interest "
    "rates; the court dismissed the appeal. To install it, run setup.py and restart your server. She said: \"I don't "
    'think we can win tonight!" Die Katze schläft, el niño juega.'
)
_CHECK_TEXT = (
    "Glaciers store about 69% of the world's fresh water. When did the museum open, and who paid for it? Engineers "
    "traced the fault to a loose cable, which they replaced on Friday."
)
_SAMPLE_LENGTH = 128

log = logging.getLogger("speedproof.fde")


def convert(plain: Network, precision: str, tokenizer: Tokenizer, max_length: int) -> Network:
    """Return the plain float32 network, tuned to run in `precision`."""
    if precision != "int8":
        return plain.with_layers(precision, lambda layer: FloatLinear(layer, getattr(torch, precision)))
    samples = _record_inputs(plain, _sample(_CALIBRATION_TEXT, tokenizer, max_length))

    def replace(layer: torch.nn.Linear) -> torch.nn.Module:
        # A layer that didn't see each token, such as the pooler, has no sample to speak of and takes no time.
        if len(samples.get(layer, ())) < 2:
            return layer
        return Int8Linear(layer, samples[layer])

    return plain.with_layers(precision, replace)


def convert_to_first_accurate(plain: Network, precisions: list[str], tokenizer: Tokenizer, max_length: int) -> Network:
    """Return the network in the first of `precisions` that reproduces float32 on a sample text, or else in float32."""
    sample = _sample(_CHECK_TEXT, tokenizer, max_length)
    for precision in precisions:
        network = convert(plain, precision, tokenizer, max_length)
        cosine = float((network.embed(sample) * plain.embed(sample)).sum(dim=1).mean())
        if cosine >= MIN_COSINE:
            return network
        log.info("not embedding in %s: its vectors have a mean cosine of only %.4f with float32's", precision, cosine)
    return convert(plain, "float32", tokenizer, max_length)


def _sample(text: str, tokenizer: Tokenizer, max_length: int) -> Padded:
    return tokenizer.pad(list(tokenizer.tokenize([text], "documents", min(_SAMPLE_LENGTH, max_length))))


def _record_inputs(network: Network, batch: Padded) -> dict[torch.nn.Linear, torch.Tensor]:
    """Return what each linear layer receives for the batch, as (tokens, features)."""
    samples = {}

    def record(layer: torch.nn.Linear, arguments: tuple[torch.Tensor, ...]) -> None:
        samples[layer] = arguments[0].flatten(0, -2)

    hooks = [layer.register_forward_pre_hook(record) for layer in network.linear_layers().values()]
    try:
        network.embed(batch)
    finally:
        for hook in hooks:
            hook.remove()
    return samples
