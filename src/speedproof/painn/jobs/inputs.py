"""The model and the structures of a case: its keys, its data, and the way back from the data.

The data has the model's `settings` as JSON, its arrays under SchNetPack's names, and the structures: `sizes`, `cells`
and `pbc` with a row for each structure, and `numbers` and `positions` with a row for each atom. Dynamics adds `masses`,
`momenta` and `fixed`, also for each atom.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from speedproof.core import ragged
from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.painn import synthetic
from speedproof.painn.api.loading import load_model
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.structures import Structure
from speedproof.painn.io.model_file import parse_model
from speedproof.painn.io.trajectory import read_frames
from speedproof.painn.jobs.base import Data, Subject
from speedproof.painn.network.weights import MAX_FEATURES, MAX_LAYERS
from speedproof.painn.types import Batch

_MAX_MODEL_SIZES = {"features": MAX_FEATURES, "layers": MAX_LAYERS}
MAX_SIZES = {**_MAX_MODEL_SIZES, "molecules": 10**6, "atoms": 1000, "water_side": 100, "frames": 10**9}
KEYS = ("input", "weights", "energy_unit", "length_unit", *MAX_SIZES)

_INPUT_KEYS = ("model", "structures")
_DYNAMICS_ARRAYS = ("masses", "momenta", "fixed")
_DEFAULT_MOLECULE_ATOMS = 21  # As in aspirin.
_STRUCTURES_PER_BLOCK = 256


class _ModelCache:
    """Keeps the latest model. Its first prediction packs or compiles it, which a user pays for only once."""

    def __init__(self) -> None:
        self._model: Model | None = None
        self._arrays: Mapping[str, np.ndarray] = {}
        self._settings = ""

    def get(self, arrays: Mapping[str, np.ndarray], settings: str) -> Model:
        """Return the model with these weights, and these settings as JSON."""
        is_same = settings == self._settings and arrays.keys() == self._arrays.keys()
        if self._model and is_same and all(np.array_equal(arrays[name], self._arrays[name]) for name in arrays):
            return self._model
        stored = parse_model(arrays, json.loads(settings))
        self._model = Model(
            stored.weights, energy_unit=stored.energy_unit, length_unit=stored.length_unit, elements=stored.elements
        )
        self._arrays, self._settings = arrays, settings
        return self._model


_model_cache = _ModelCache()


def refuse_misplaced_files(case: Data) -> None:
    """Refuse a file's key that stands outside `input`."""
    for key in _INPUT_KEYS:
        if key in case:
            raise InputError(f"{key} goes under input.")


def check_sources(case: Data) -> None:
    """Refuse a case that doesn't name exactly one model and one source of structures."""
    files = input_files(case)
    if case.get("weights", "random") != "random":
        raise InputError("weights can only be 'random'; name your own as input: {model: FILE}.")
    if "model" in files and case.keys() & {"weights", *_MAX_MODEL_SIZES}:
        raise InputError("weights, features and layers are for a random model, so they can't stand beside your own.")
    sources = ["structures" in files, "molecules" in case, "water_side" in case]
    if sources.count(True) != 1:
        raise InputError("give one of input: {structures: FILE}, molecules and water_side.")


def model_data(model: Model) -> Data:
    """Return the model's part of the data."""
    return {"settings": json.dumps(model.settings()), **model.weights.arrays()}


def structure_blocks(case: Data, rng: np.random.Generator) -> Iterator[tuple[int, list[object]]]:
    """Yield the structures in blocks, each with the index of its first."""
    structures = _make_structures(case, rng)
    done = 0
    while block := list(itertools.islice(structures, _STRUCTURES_PER_BLOCK)):
        yield done, block
        done += len(block)


def batch_data(batch: Batch) -> Data:
    """Return a block's part of the data."""
    return {
        "sizes": np.diff(batch.starts),
        "numbers": batch.numbers,
        "positions": batch.positions,
        "cells": batch.cells,
        "pbc": batch.pbc,
    }


def make_subject(data: Data) -> Subject:
    """Build the model and the structures from the data."""
    arrays = {name: value for name, value in data.items() if "." in name}  # Only SchNetPack's names have dots.
    boundaries = np.cumsum(data["sizes"])[:-1]
    numbers = np.split(data["numbers"], boundaries)
    positions = np.split(data["positions"], boundaries)
    structures = list(map(Structure, numbers, positions, data["cells"], data["pbc"]))
    if "momenta" in data:
        parts = zip(structures, *(np.split(data[name], boundaries) for name in _DYNAMICS_ARRAYS), strict=True)
        structures = [replace(bare, masses=m, momenta=p, fixed=fixed) for bare, m, p, fixed in parts]
    return Subject(_model_cache.get(arrays, data["settings"]), structures)


def select_structures(data: Data, indices: np.ndarray) -> Data:
    """Return the data of these structures alone. Each copy in a supercell counts as one."""
    data = split_supercell(data)
    selected = dict(data)
    for name in data.keys() & {"numbers", "positions", *_DYNAMICS_ARRAYS}:
        selected[name] = ragged.take_items(data[name], data["sizes"], indices)
    for name in ("sizes", "cells", "pbc"):
        selected[name] = data[name][indices]
    return selected


def prediction_demand(case: Data, input_bytes: int) -> tuple[float, float]:
    """Estimate the reference's bytes of memory and its seconds, for one prediction."""
    water_atoms = 3 * case.get("water_side", 0) ** 3 * case.get("repeats", 1) ** 3
    molecule_atoms = case.get("molecules", 0) * case.get("atoms", _DEFAULT_MOLECULE_ATOMS)
    atoms = water_atoms + molecule_atoms + input_bytes / 50  # A file has about 50 bytes for each atom.
    # The reference keeps every edge's features of one structure, and only the water is one large structure.
    return 3e6 * water_atoms + 300 * atoms, 4e-3 * atoms


def input_files(case: Data) -> Mapping[str, str]:
    """Return the paths under the key `input` of a case."""
    files = case.get("input", {})
    if not isinstance(files, Mapping) or not all(isinstance(path, str) for path in files.values()):
        raise InputError("input must look like {model: FILE, structures: FILE}.")
    for key in files:
        if key not in _INPUT_KEYS:
            raise InputError(f"input: {unknown_name('key', key, _INPUT_KEYS)}")
    return files


def make_model(case: Data, rng: np.random.Generator, *, needs_units: bool = False) -> Model:
    """Load the user's model, or draw a random one. That has units only if it needs them."""
    files = input_files(case)
    if "model" in files:
        return load_model(files["model"], case.get("energy_unit"), case.get("length_unit"))
    sizes = {key: case[key] for key in _MAX_MODEL_SIZES if key in case}
    # As for a user, the model stays the same from draw to draw, and the structures change.
    seed_of_case = cast(np.random.SeedSequence, rng.bit_generator.seed_seq).entropy
    weights = synthetic.weights(np.random.default_rng(seed_of_case), **sizes)
    if needs_units:
        # In these units its forces are as large as a real molecule's. In eV, the atoms would collide within 20 steps.
        return Model(weights, energy_unit="kcal/mol", length_unit="angstrom")
    return Model(weights)


def _make_structures(case: Data, rng: np.random.Generator) -> Iterator[object]:
    files = input_files(case)
    if "structures" in files:
        yield from itertools.islice(read_frames(Path(files["structures"])), case.get("frames"))
    elif "molecules" in case:
        for _ in range(case["molecules"]):
            yield synthetic.molecule(rng, case.get("atoms", _DEFAULT_MOLECULE_ATOMS))
    else:
        water = synthetic.water(rng, case["water_side"])
        if "repeats" in case:
            water = _make_supercell(water, case["repeats"])
        yield water


def _make_supercell(box: Structure, repeats: int) -> Structure:
    """Return `repeats` copies of a periodic box along each axis. The atoms of each copy stay together."""
    cell = np.asarray(box.cell)
    offsets = np.indices((repeats, repeats, repeats)).reshape(3, -1).T @ cell
    positions = (offsets[:, None] + np.asarray(box.positions)).reshape(-1, 3)
    return Structure(np.tile(box.numbers, len(offsets)), positions, repeats * cell, True)


def split_supercell(data: Data) -> Data:
    """Return the data with each copy in a supercell as a periodic structure of its own. Other data stays as it is."""
    if "repeats" not in data:
        return data
    copies = data["repeats"] ** 3
    return {
        **{name: value for name, value in data.items() if name != "repeats"},
        "sizes": np.repeat(data["sizes"] // copies, copies),
        "cells": np.repeat(data["cells"] / data["repeats"], copies, axis=0),
        "pbc": np.repeat(data["pbc"], copies, axis=0),
    }
