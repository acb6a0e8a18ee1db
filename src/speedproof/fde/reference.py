"""The encoding in plain NumPy, one document and one repetition at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from speedproof.device import stage
from speedproof.fde.config import Settings


def _count_sketch(seed: int, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return rng.integers(0, outputs, inputs), rng.choice([-1.0, 1.0], inputs).astype(np.float32)


def _signs(tokens: np.ndarray, planes: np.ndarray, rounding: float) -> np.ndarray:
    """Whether each float64 product is above zero."""
    products = tokens @ planes
    # BLAS adds in an order of its own. Where that could decide the sign, the order of the dimensions holds.
    for token, bit in zip(*np.nonzero(np.abs(products) <= rounding), strict=True):
        products[token, bit] = np.cumsum(tokens[token] * planes[:, bit])[-1]
    return products > 0


def encode(documents: Iterable[np.ndarray], settings: Settings) -> Iterator[np.ndarray]:
    """The row of each document."""
    d, k, p = settings.dimension, settings.bits, settings.block_width
    planes, projections = [], []
    for seed in range(settings.seed, settings.seed + settings.repetitions):
        planes.append(np.random.default_rng(seed).normal(size=(d, k)).astype(np.float32).astype(np.float64))
        if settings.ams_dimension:
            bins, signs = _count_sketch(seed, d, p)
            projections.append(np.zeros((d, p), np.float32))
            projections[-1][np.arange(d), bins] = signs
    if settings.final_dimension:
        final_bins, final_signs = _count_sketch(settings.seed, settings.unprojected_width, settings.final_dimension)

    buckets = np.arange(2**k)
    place_values = 2 ** np.arange(k)[::-1]
    if settings.fill_rule == "nearest":
        targets = buckets ^ (buckets >> 1)
    else:
        targets = np.bitwise_xor.reduce([buckets >> shift for shift in range(k + 1)])

    for document in documents:
        x = document.astype(np.float32)
        if settings.center:
            x -= np.array(settings.center, np.float32)
        wide = x.astype(np.float64)
        rounding = 1e-14 * d * d * float(np.abs(x).max(initial=0))
        blocks = np.empty((settings.repetitions, 2**k, p), np.float32)
        with stage("Hash"):
            hashed = [_signs(wide, own, rounding) for own in planes]
        with stage("Sum and project"):
            for r, (block, signs) in enumerate(zip(blocks, hashed, strict=True)):
                members = buckets[:, None] == np.bitwise_xor.accumulate(signs, axis=1) @ place_values
                y = x @ projections[r] if projections else x
                block[:] = members.astype(np.float32) @ y
                counts = members.sum(axis=1, dtype=np.float32)
                if not settings.is_query:
                    block /= np.maximum(counts, 1)[:, None]
                if settings.fill_rule and len(x):
                    distances = np.bitwise_count(targets[counts == 0, None] ^ (signs @ place_values))
                    block[counts == 0] = y[distances.argmin(axis=1)]
        row = blocks.ravel()
        if settings.final_dimension:
            with stage("Final projection"):
                row = np.bincount(final_bins, final_signs * row, settings.final_dimension).astype(np.float32)
        yield row
