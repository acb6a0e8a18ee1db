"""What a model and an ensemble of models have in common."""

import abc
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.painn.atoms import units
from speedproof.painn.atoms.device_arrays import DeviceArrays, borrow_structures, device_of_positions
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.atoms.structures import list_structures, make_batch
from speedproof.painn.atoms.volumes import stress_volumes
from speedproof.painn.dispatch import Dispatcher
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch


class ForceField(abc.ABC):
    """The base class of `Model` and `Ensemble`."""

    energy_unit: str | None
    length_unit: str | None

    @property
    @abc.abstractmethod
    def cutoff(self) -> float:
        """The distance within which atoms exchange messages, in `length_unit`."""

    @abc.abstractmethod
    def evaluate(self, batch: Batch, method: Any, skin: Skin | None = None) -> Prediction:
        """Predict for a batch that has been checked already. `method` is what `make_dispatcher` returned."""

    @abc.abstractmethod
    def _make_dispatcher(self, backend: str | Device, variant: str | None, dtype: object) -> Any:
        """Return what `evaluate` takes as its `method`."""

    def _evaluate_on_device(self, batch: Batch, arrays: DeviceArrays, dispatcher: Dispatcher) -> bool:
        """Fill the results in `arrays` without a copy to the host, or return False."""
        return False

    @property
    def _lengths_per_angstrom(self) -> float:
        return 1 / units.ANGSTROM[self.length_unit or "angstrom"]

    def _predict(
        self, structures: Iterable[object] | object, dispatcher: Any, *, stress: bool, spread: bool, keep_on_gpu: bool
    ) -> tuple[Any, ...]:
        listed = list_structures(structures)
        device = device_of_positions(listed, keep_on_gpu)
        if device is None:
            batch = make_batch(listed)
            prediction = self.evaluate(batch, dispatcher)
            results = [prediction.energies, _split_atoms(prediction.forces, batch)]
            if stress:
                results.append(prediction.stresses_in(self._volumes(listed, batch)))
            if spread:
                results += [prediction.energy_spread, _split_atoms(prediction.force_spread, batch)]
            return tuple(results)

        like = listed[0].positions  # type: ignore[attr-defined]
        with device.stream_of(like):
            batch, arrays = borrow_structures(device, listed, self._lengths_per_angstrom)
            is_slab = batch.pbc.any(axis=1) & ~batch.pbc.all(axis=1)
            if stress and is_slab.any():
                arrays = replace(arrays, slab_volumes=device.upload(np.where(is_slab, self._volumes(listed, batch), 1)))
            if self._evaluate_on_device(batch, arrays, dispatcher):
                return arrays.export_results(like, stress=stress)
            prediction = self.evaluate(make_batch(listed), dispatcher)
            arrays.upload_results(prediction, self._volumes(listed, batch))
            if spread:
                return arrays.export_results(like, stress=stress) + arrays.export_spreads(prediction, like)
            return arrays.export_results(like, stress=stress)

    def _volumes(self, structures: list[object], batch: Batch) -> np.ndarray:
        return stress_volumes(structures, batch) * self._lengths_per_angstrom**3


def require_ev_and_angstrom(model: object, user: str) -> tuple[float, float]:
    """Return the size of a model's units in eV and in Å. Refuse one without units, since `user` needs them."""
    if not isinstance(model, ForceField):
        raise InputError(f"model is a {type(model).__name__}; give what painn.load_model returns, or a painn.Ensemble.")
    if model.energy_unit is None or model.length_unit is None:
        raise InputError(
            f"the model has no units, and {user} needs eV and Å. Give those of its training data, as in "
            "load_model(path, energy_unit='kcal/mol', length_unit='angstrom')."
        )
    return units.EV[model.energy_unit], units.ANGSTROM[model.length_unit]


def _split_atoms(values: Any, batch: Batch) -> list[np.ndarray]:
    return [values[start:stop] for start, stop in itertools.pairwise(batch.starts.tolist())]
