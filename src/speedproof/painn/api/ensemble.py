"""Several models as one: their mean, and their spread as a measure of its uncertainty."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from speedproof.core.progress import progress
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.painn.api.force_field import ForceField
from speedproof.painn.api.model import Model
from speedproof.painn.atoms import units
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.atoms.shared_list import MemberSkin, make_member_skins
from speedproof.painn.dispatch import BATCH_ATOMS, EnsembleDispatcher
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

MAX_MODELS = 256


class Ensemble(ForceField):
    """The mean of several models, with their spread. It works wherever a `Model` does.

    Models that were trained on the same data from different seeds agree where that data was dense. So a large spread
    marks a structure on which the mean can't be trusted. On the CPU all models use one neighbour list.

    Parameters
    ----------
    models
        From 1 to 256 models. Their widths, depths, cutoffs and units may differ.

    Attributes
    ----------
    models : tuple of Model
        The models, in the order given.
    energy_unit, length_unit : str or None
        The units of the results, which are those of the first model.

    Raises
    ------
    InputError
        If `models` holds anything but models, or if some of them have units and others have none.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> rng = np.random.default_rng(0)
    >>> painn.Ensemble([painn.Model(synthetic.weights(rng, features=16, layers=2)) for _ in range(3)])
    <Ensemble of 3 PaiNN models: cutoff 5, in unknown units>
    """

    def __init__(self, models: Iterable[Model]) -> None:
        self.models = _require_models(models)
        self.energy_unit = self.models[0].energy_unit
        self.length_unit = self.models[0].length_unit
        # These convert each model's results to the ensemble's units.
        self._energy_factors = _unit_factors("energy_unit", [model.energy_unit for model in self.models], units.EV)
        self._length_factors = _unit_factors(
            "length_unit", [model.length_unit for model in self.models], units.ANGSTROM
        )

    def __repr__(self) -> str:
        return f"<Ensemble of {len(self.models)} PaiNN models: cutoff {self.cutoff:g}, in {self._describe_units()}>"

    @property
    def cutoff(self) -> float:
        """The largest of the models' cutoffs, in the ensemble's unit of length."""
        return max(model.cutoff * factor for model, factor in zip(self.models, self._length_factors, strict=True))

    def predict(
        self,
        structures: Iterable[object] | object,
        *,
        stress: bool = False,
        spread: bool = False,
        backend: str | Device = "auto",
        variant: str | None = None,
        dtype: object = "float32",
        keep_on_gpu: bool = False,
    ) -> tuple[Any, ...]:
        """Predict the mean of the models' energies and forces, and optionally the mean stresses and the spreads.

        Parameters
        ----------
        structures, stress, backend, variant, dtype, keep_on_gpu
            As in `Model.predict`. Positions on a GPU give results there, but the mean is taken on the host.
        spread
            Whether to return the two spreads too.

        Returns
        -------
        energies, forces, stresses
            The means, in the form of `Model.predict`. The stresses come only with `stress`.
        energy_spreads : numpy.ndarray
            Only with `spread`. (structures,): the standard deviation of the models' energies.
        force_spreads : list of numpy.ndarray
            Only with `spread`. (atoms,) for each structure: the root of the mean of |F - mean F|² over the models.

        Raises
        ------
        InputError
            For a structure that one of the models can't take, as in `Model.predict`.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> rng = np.random.default_rng(0)
        >>> ensemble = painn.Ensemble([painn.Model(synthetic.weights(rng, features=16, layers=2)) for _ in range(3)])
        >>> molecule = painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]])
        >>> energies, forces, energy_spreads, force_spreads = ensemble.predict([molecule], spread=True)
        >>> energy_spreads.shape, force_spreads[0].shape
        ((1,), (2,))
        """
        dispatcher = self._make_dispatcher(backend, variant, dtype)
        return self._predict(structures, dispatcher, stress=stress, spread=spread, keep_on_gpu=keep_on_gpu)

    def evaluate(self, batch: Batch, method: EnsembleDispatcher, skin: Skin | None = None) -> Prediction:
        """Predict for a batch that has been checked already. Its arguments are internal types, so call `predict`.

        Parameters
        ----------
        batch, method, skin
            As in `Model.evaluate`.

        Returns
        -------
        Prediction
            The means and the spreads, in the ensemble's units.

        Raises
        ------
        InputError
            For a structure that one of the models can't take.
        """
        if batch.find_stop(0, BATCH_ATOMS) == len(batch):
            return self._evaluate_part(batch, method, skin)

        # All models take one part before the next, so that they share its list. No list outlives its part.
        parts = []
        start = 0
        bar: AbstractContextManager[Callable[[int], None]] = nullcontext(lambda count: None)
        if method.shows_progress:
            bar = progress("Predicting", len(batch))
        for member in method.members:
            member.hide_progress()
        with bar as advance:
            while start < len(batch):
                stop = batch.find_stop(start, BATCH_ATOMS)
                parts.append(self._evaluate_part(batch.part(start, stop), method, None))
                advance(stop - start)
                start = stop
        names = ("atom_energies", "forces", "virials", "force_spread", "energy_spread")
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Prediction(batch.scaled(self._lengths_per_angstrom), **joined)

    def _make_dispatcher(self, backend: str | Device, variant: str | None, dtype: object) -> EnsembleDispatcher:
        return EnsembleDispatcher([model._make_dispatcher(backend, variant, dtype) for model in self.models])

    def _evaluate_part(self, batch: Batch, method: EnsembleDispatcher, skin: Skin | None) -> Prediction:
        skins = self._member_skins(batch, skin)
        members = [
            model.evaluate(batch, dispatcher, member_skin)
            for model, dispatcher, member_skin in zip(self.models, method.members, skins, strict=True)
        ]
        if skin is not None:
            skin.searches = skins[0].count_searches()

        # The first axis of these arrays is the model.
        to_energy = np.array(self._energy_factors)[:, None]
        to_force = to_energy / np.array(self._length_factors)[:, None]
        atom_energies = np.array([member.atom_energies for member in members]) * to_energy
        energies = np.array([member.energies for member in members]) * to_energy
        forces = np.array([member.forces for member in members]) * to_force[:, :, None]
        virials = np.array([member.virials for member in members]) * to_energy[:, :, None, None]
        mean_forces = _mean_of_models(forces)
        return Prediction(
            members[0].batch,
            _mean_of_models(atom_energies),
            mean_forces,
            _mean_of_models(virials),
            force_spread=np.sqrt(_mean_of_models(np.square(forces - mean_forces).sum(axis=2))),
            energy_spread=np.sqrt(_mean_of_models(np.square(energies - _mean_of_models(energies)))),
        )

    def _member_skins(self, batch: Batch, skin: Skin | None) -> list[MemberSkin]:
        """Return the models' views of the neighbour list. The caller's skin keeps them between calls."""
        if skin is not None and skin.stored_by(self) is not None:
            return skin.stored_by(self)
        cutoffs = [model.cutoff for model in self.models]
        skins = make_member_skins(cutoffs, [1 / factor for factor in self._length_factors], skin)
        if skin is not None:
            skin.store(self, batch, skins)
        return skins


def _mean_of_models(values: np.ndarray) -> np.ndarray:
    """Add the models in their order. The order of NumPy's `mean` depends on the shape, and so on the batch."""
    return sum(values[1:], values[0]) / len(values)


def _require_models(models: Any) -> tuple[Model, ...]:
    if isinstance(models, str) or not np.iterable(models):
        raise InputError(f"models is a {type(models).__name__}; give a list of what painn.load_model returns.")
    listed = tuple(itertools.islice(models, MAX_MODELS + 1))
    if len(listed) == 0:
        raise InputError("models is empty; give a list of what painn.load_model returns.")
    if len(listed) > MAX_MODELS:
        raise InputError(f"models has too many entries; the limit is {MAX_MODELS}.")
    for index, model in enumerate(listed):
        if not isinstance(model, Model):
            raise InputError(f"models[{index}] is a {type(model).__name__}; give what painn.load_model returns.")
    return listed


def _unit_factors(name: str, model_units: Sequence[str | None], sizes: Mapping[str, float]) -> list[float]:
    """Return the size of each model's unit in that of the first. If none has a unit, they are taken to agree."""
    known = [unit for unit in model_units if unit is not None]
    if len(known) == 0:
        return [1.0] * len(model_units)
    if len(known) < len(model_units):
        raise InputError(
            f"models[{model_units.index(None)}] has no {name}, but another model has {known[0]!r}, so they can't be "
            f"averaged. Give that of its training data, as in load_model(path, {name}={known[0]!r})."
        )
    return [sizes[unit] / sizes[known[0]] for unit in known]
