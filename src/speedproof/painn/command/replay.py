"""Resuming a relaxation from the model's saved answers.

An optimiser's path depends on nothing but the answers that it is given, and they take nearly all of its time. So a
resumed run starts the optimiser afresh, and hands it the saved answers until they run out.
"""

import copy
import hashlib
from typing import Any

import numpy as np

from speedproof.files.resume import SavedWork
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

STATE_VERSION = 1
_ARRAYS_PER_ANSWER = 5


def with_saved_answers(model: Model | Ensemble, saved: SavedWork) -> Model | Ensemble:
    """Return a copy of the model that first repeats the answers in `saved`, and then adds its own to them."""
    answers = saved.arrays(_ARRAYS_PER_ANSWER)
    next_answer = next(answers, None)

    def evaluate(batch: Batch, method: Any, skin: Skin | None = None) -> Prediction:
        nonlocal next_answer
        digest = _digest(batch)
        # A batch that the model refused has no saved answer. It is evaluated, and refused, again.
        if next_answer is not None and np.array_equal(next_answer[0], digest):
            _, atom_energies, forces, virials, force_spread = next_answer
            next_answer = next(answers, None)
            if isinstance(model, Ensemble):
                return Prediction(batch, atom_energies, forces, virials, force_spread)
            return Prediction(batch, atom_energies, forces, virials)

        prediction = model.evaluate(batch, method, skin)
        force_spread = np.zeros(0)
        if prediction.force_spread is not None:
            force_spread = prediction.force_spread
        arrays = (digest, prediction.atom_energies, prediction.forces, prediction.virials, force_spread)
        saved.add_arrays(1, arrays, version=STATE_VERSION, backends=saved.backends(method.backends_used))
        return prediction

    replaying = copy.copy(model)  # It keeps its class, by which `relax` knows an ensemble.
    replaying.evaluate = evaluate  # type: ignore[method-assign]
    return replaying


def _digest(batch: Batch) -> np.ndarray:
    digest = hashlib.blake2b(digest_size=16)
    for array in (batch.numbers, batch.positions, batch.starts, batch.cells, batch.pbc):
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
