"""The random draws of an encoding, which both tuned paths share. Stored indexes depend on their order."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from speedproof.fde.config import Settings


@dataclass(frozen=True)
class Sketch:
    """out[bins[..., i]] += signs[..., i] * x[i]. Empty where there is no such projection."""

    bins: np.ndarray
    signs: np.ndarray


@dataclass(frozen=True)
class Draws:
    planes: np.ndarray  # (repetitions * bits, dimension): one SimHash normal in each row
    ams: Sketch  # (repetitions, dimension)
    final: Sketch  # (1, unprojected width)

    def fingerprint(self) -> str:
        """Changes if another NumPy draws other numbers from the same seed."""
        digest = hashlib.sha256()
        for array in (self.planes, self.ams.bins, self.ams.signs, self.final.bins, self.final.signs):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


def _sketch(seeds: range, inputs: int, outputs: int | None) -> Sketch:
    shape = (len(seeds), inputs if outputs else 0)
    bins, signs = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for row, seed in enumerate(seeds if outputs else ()):
        rng = np.random.default_rng(seed)
        bins[row] = rng.integers(0, outputs, inputs)
        signs[row] = rng.choice([-1.0, 1.0], inputs)
    return Sketch(bins, signs)


@functools.lru_cache(maxsize=4)
def draw(settings: Settings) -> Draws:
    seeds = range(settings.seed, settings.seed + settings.repetitions)
    normals = [np.random.default_rng(seed).normal(size=(settings.dimension, settings.bits)).T for seed in seeds]
    return Draws(
        planes=np.ascontiguousarray(np.concatenate(normals), np.float32),
        ams=_sketch(seeds, settings.dimension, settings.ams_dimension),
        final=_sketch(seeds[:1], settings.unprojected_width, settings.final_dimension),
    )
