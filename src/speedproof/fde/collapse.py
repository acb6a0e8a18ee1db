"""Noticing embeddings that SimHash can't spread: those that share a large mean."""

import warnings

import numpy as np

from speedproof.errors import SpeedproofWarning
from speedproof.fde.batches import Batch
from speedproof.fde.config import Settings
from speedproof.fde.draws import draw

_SAMPLED_TOKENS = 256
_FEWEST_TOKENS = 32


class BucketCollapseWarning(SpeedproofWarning):
    """Most tokens fall in one bucket, so the encoding is little more than their mean."""


def _sample(batch: Batch) -> np.ndarray:
    """Evenly spaced tokens. A small batch gives few, or the check would cost more than the encoding."""
    total = int(batch.offsets[-1])
    step = total // min(max(total // 16, _FEWEST_TOKENS), _SAMPLED_TOKENS)
    if len(batch.pieces) == 1:
        rows = [batch.pieces[0][::step]]
    else:
        firsts = -batch.offsets[:-1] % step
        rows = [batch.pieces[index][int(firsts[index]) :: step] for index in np.flatnonzero(firsts < batch.lengths)]
    return np.concatenate([batch.device.download(part) for part in rows] if batch.device else rows, dtype=np.float32)


def warn_of_collapse(batch: Batch, settings: Settings) -> bool:
    """Warn if a sample of the batch has collapsed, and say whether it had."""
    if settings.is_query or settings.bits == 0 or batch.offsets[-1] < _FEWEST_TOKENS:
        return False
    tokens = _sample(batch)
    tokens = tokens[tokens.any(axis=1)]
    if len(tokens) < _FEWEST_TOKENS // 2:
        return False
    if settings.center:
        tokens -= np.array(settings.center, np.float32)
    # einsum, because waking BLAS's threads for this would slow the kernel's.
    signs = (np.einsum("td,pd->pt", tokens, draw(settings).planes[: 8 * settings.bits]) > 0).reshape(
        -1, settings.bits, len(tokens)
    )
    # If one bucket holds most tokens, it is the one that has each bit's majority value.
    share = (signs == (signs.mean(axis=2, keepdims=True) > 0.5)).all(axis=1).mean()
    if share <= 0.5 + 0.9 / 2**settings.bits:  # With few buckets, chance alone puts half in one.
        return False
    warnings.warn(
        f"bucket collapse: {share:.0%} of the tokens fall in one of {2**settings.bits} buckets, so retrieval will "
        "be poor. If the embeddings share a large mean, set center=fde.token_mean(docs), or pass --center.",
        BucketCollapseWarning,
        stacklevel=2,
    )
    return True
