"""What a model and an ensemble of models have in common."""

import abc
import functools
import itertools
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.device.base import Device
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.atoms import units
from speedproof.painn.atoms.device_arrays import DeviceArrays, borrow_structures, device_of_positions
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.atoms.structures import list_structures, make_batch
from speedproof.painn.atoms.volumes import stress_volumes
from speedproof.painn.dispatch import Dispatcher
from speedproof.painn.dynamics import vibrations as harmonic
from speedproof.painn.dynamics.system import make_system
from speedproof.painn.dynamics.vibrations import Vibrations
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

_MIN_DISPLACEMENT_ANGSTROM = 1e-8
_MAX_DISPLACEMENT_ANGSTROM = 0.5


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

    def hessian(
        self,
        structure: object,
        *,
        displacement: float | None = None,
        backend: str | Device = "auto",
        dtype: object = "float64",
    ) -> np.ndarray:
        """Return the second derivatives of the energy with respect to the positions.

        They are central differences of the forces, from six displaced copies for each atom, which are predicted in
        batches. In a periodic structure an atom moves with all its images. Constraints are not read.

        Parameters
        ----------
        structure
            One of ASE's `Atoms` or one `Structure`, with at most 4,096 atoms.
        displacement
            How far each coordinate is moved either way, in Å. By default 1e-6, or 0.001 in float32. The default
            gets a warning if the energy has a kink nearby, as it can at a site of high symmetry.
        backend
            As in `Model.predict`.
        dtype
            "float64" is accurate to about 1e-9 of the largest entry. "float32" is accurate to about 1e-4 of it, but
            is many times as fast, and needs no torch.

        Returns
        -------
        numpy.ndarray
            (3 × atoms, 3 × atoms), symmetric, in the model's energy per squared length. The order is x, y and z of the
            first atom, then of the second, and so on.

        Raises
        ------
        InputError
            If the structure is too large, or is one that `Model.predict` refuses.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> model = painn.Model(synthetic.weights(np.random.default_rng(0), features=16, layers=2))
        >>> model.hessian(painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]])).shape
        (6, 6)
        """
        batch = make_batch([_require_one(structure)])
        hessian, _ = self._differentiate(batch, np.ones(batch.positions.shape, bool), displacement, backend, dtype)
        hessian /= self._lengths_per_angstrom
        return hessian

    def vibrations(
        self,
        structure: object,
        *,
        remove_rigid: bool = False,
        displacement: float | None = None,
        backend: str | Device = "auto",
        dtype: object = "float64",
    ) -> Vibrations:
        """Return the harmonic frequencies and the normal modes of a structure, which should have been relaxed.

        There is one mode for each coordinate that isn't fixed. Those of a crystal are its phonons at the Γ point.

        Parameters
        ----------
        structure
            One of ASE's `Atoms` or one `Structure`, with at most 4,096 atoms that aren't fixed. Its masses and fixed
            atoms are honoured, as in `relax` and `md`.
        remove_rigid
            Whether to leave out the translations and rotations of the whole structure. Their frequencies are near
            zero, and can be slightly imaginary. By default they are kept, as in ASE's `Vibrations`.
        displacement, backend, dtype
            As in `hessian`.

        Returns
        -------
        Vibrations
            With `frequencies` in cm⁻¹, of which the imaginary ones are negative, and `modes`.

        Raises
        ------
        InputError
            If the model has no units, or the structure has another kind of constraint, or as in `hessian`.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
        >>> model = painn.Model(weights, energy_unit="eV", length_unit="angstrom")
        >>> model.vibrations(painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]]), remove_rigid=True).modes.shape
        (1, 2, 3)
        """
        ev_per_unit, angstrom_per_unit = require_ev_and_angstrom(self, "vibrations")
        system = make_system([_require_one(structure)])
        is_free = system.is_free
        hessian, forces = self._differentiate(system.batch, is_free, displacement, backend, dtype)
        hessian *= ev_per_unit / angstrom_per_unit

        rigid_moves = np.zeros((len(hessian), 0))
        if remove_rigid:
            rigid_moves = harmonic.find_rigid_moves(system.batch, system.masses, is_free)
        frequencies, vectors = harmonic.find_modes(hessian, np.repeat(system.masses, 3)[is_free.ravel()], rigid_moves)
        modes = np.zeros((len(frequencies), *is_free.shape))
        modes[:, is_free] = vectors
        max_force = np.linalg.norm(forces * is_free, axis=1).max(initial=0) * ev_per_unit / angstrom_per_unit
        return Vibrations(frequencies, modes, float(max_force))

    def _differentiate(
        self, batch: Batch, is_free: np.ndarray, displacement: float | None, backend: str | Device, dtype: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Hessian of the free coordinates, in the model's unit of force per Å, and the forces."""
        dispatcher = self._make_dispatcher(backend, None, dtype)
        dispatcher.hide_progress()
        distance = harmonic.DEFAULT_DISPLACEMENTS_ANGSTROM[dispatcher.dtype]
        if displacement is not None:
            distance = require_number(
                "displacement", displacement, _MIN_DISPLACEMENT_ANGSTROM, _MAX_DISPLACEMENT_ANGSTROM
            )
        coordinates = np.flatnonzero(is_free)
        harmonic.check_size(len(coordinates), len(is_free))
        evaluate = functools.partial(self.evaluate, method=dispatcher)
        forces = evaluate(batch).forces  # This also finds two atoms at one position, which a displacement would part.
        hessian = harmonic.differentiate_forces(evaluate, batch, coordinates, distance)
        if displacement is None and harmonic.has_kink(evaluate, batch, coordinates, hessian):
            warnings.warn(
                "the model's energy has a kink at or near this structure, so its curvature depends on the "
                f"displacement. Pass displacement={harmonic.SMOOTHING_ANGSTROM} to average over that many Å, as ASE's "
                "Vibrations does, and check that a larger one gives much the same.",
                SpeedproofWarning,
                stacklevel=3,
            )
        return hessian, forces

    @abc.abstractmethod
    def _make_dispatcher(self, backend: str | Device, variant: str | None, dtype: object) -> Any:
        """Return what `evaluate` takes as its `method`."""

    def _evaluate_on_device(self, batch: Batch, arrays: DeviceArrays, dispatcher: Dispatcher) -> bool:
        """Fill the results in `arrays` without a copy to the host, or return False."""
        return False

    def _describe_units(self) -> str:
        if self.energy_unit is None and self.length_unit is None:
            return "unknown units"
        return (
            f"{self.energy_unit or 'an unknown unit of energy'} and {self.length_unit or 'an unknown unit of length'}"
        )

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
            f"the model has no {missing_units(model)}, and {user} needs eV and Å. Give those of its training data, "
            "as in load_model(path, energy_unit='kcal/mol', length_unit='angstrom')."
        )
    return units.EV[model.energy_unit], units.ANGSTROM[model.length_unit]


def missing_units(model: ForceField) -> str:
    """Return, for a message, what a model lacks whose units aren't both known."""
    if model.energy_unit is not None:
        return "units of length"
    if model.length_unit is not None:
        return "units of energy"
    return "units"


def energy_scales(model: ForceField) -> set[float]:
    """Return the factors by which the energy of a model, or of an ensemble's models, is scaled but not the forces."""
    members: list[Any] = list(getattr(model, "models", [model]))
    return {member.weights.energy_scale for member in members} - {1}


def warn_of_scaled_energy(model: ForceField) -> None:
    """Warn the caller of `md` or `relax` if the forces aren't the gradient of the energy."""
    scales = energy_scales(model)
    if scales:
        factors = " and ".join(f"{scale:g}" for scale in sorted(scales))
        warnings.warn(
            f"the model scales its energy by {factors} but not its forces, so they aren't the gradient of that energy. "
            "The atoms follow the forces, and the reported total energy isn't conserved in dynamics. "
            "Check that the model's ScaleProperty was meant to leave the forces out.",
            SpeedproofWarning,
            stacklevel=3,
        )


def _require_one(structure: object) -> object:
    listed = list_structures(structure)
    if len(listed) != 1:
        raise InputError(f"structure is a list of {len(listed):,}; give one structure.", arguments=("structure",))
    return listed[0]


def _split_atoms(values: Any, batch: Batch) -> list[np.ndarray]:
    return [values[start:stop] for start, stop in itertools.pairwise(batch.starts.tolist())]
