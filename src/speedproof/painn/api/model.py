"""A loaded model: its weights, its units, and the calls that predict with it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int
from speedproof.core.records import Json
from speedproof.device.base import Device
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.api.dipoles import predict_dipoles
from speedproof.painn.api.force_field import ForceField
from speedproof.painn.atoms import units
from speedproof.painn.atoms.device_arrays import DeviceArrays
from speedproof.painn.atoms.limits import StructureError, check_cells
from speedproof.painn.atoms.neighbors import Skin, search_radius
from speedproof.painn.atoms.structures import list_structures, make_batch
from speedproof.painn.dispatch import Dispatcher, ModelOverflowError, OpenBackends
from speedproof.painn.io.model_file import describe_model, write_model_file
from speedproof.painn.network.weights import Weights
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch, Result


class Model(ForceField):
    """A PaiNN force field. Get one from `load_model` or `from_state_dict`.

    A model may be called from several threads at once, and may be pickled. It prepares its weights for a back end at
    the first call there, so later calls are quicker.

    Parameters
    ----------
    weights
        The network's parameters, such as another model's `weights`.
    energy_unit
        The unit of the training data: "eV", "meV", "kcal/mol", "kJ/mol", "hartree" or "rydberg". None if unknown.
    length_unit
        The same for lengths: "angstrom", "bohr" or "nm". If it is None, positions are taken as they are.
    elements
        The atomic numbers that the model was trained on, if they are known. Any other gets a warning, once.

    Raises
    ------
    InputError
        If a unit is unknown, or the model has no embedding for one of `elements`.

    Examples
    --------
    A model with random weights, as the other examples use it:

    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> painn.Model(weights, energy_unit="eV", length_unit="Å")
    <PaiNN: 16 features, 2 layers, cutoff 5, in eV and angstrom>
    """

    def __init__(
        self,
        weights: Weights,
        *,
        energy_unit: str | None = None,
        length_unit: str | None = None,
        elements: Sequence[int] | None = None,
    ) -> None:
        self.weights = weights
        self.energy_unit = units.require_unit("energy_unit", energy_unit, units.EV)
        self.length_unit = units.require_unit("length_unit", length_unit, units.ANGSTROM)
        every_element = np.arange(len(weights.embedding))
        self.elements = _require_elements(elements, len(every_element))
        # Both tables are indexed by atomic number. A quiet element was trained on, or has had its warning.
        self._is_quiet = np.isin(every_element, self.elements or every_element)
        self._offsets = weights.atomrefs + weights.mean
        self._backends: OpenBackends = {}

    def __getstate__(self) -> dict[str, object]:
        # Open back ends hold raw addresses and GPU memory, so a copy opens its own.
        state = dict(vars(self))
        del state["_backends"]
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        vars(self).pop("_engines", None)  # Version 0.1's name for the back ends.
        self._backends = {}

    def __repr__(self) -> str:
        sizes = f"{self.weights.features} features, {len(self.weights.layers)} layers, cutoff {self.cutoff:g}"
        return f"<PaiNN: {sizes}, in {self._describe_units()}>"

    @property
    def cutoff(self) -> float:
        """The distance within which atoms exchange messages, in the model's unit of length."""
        return self.weights.cutoff

    def settings(self) -> dict[str, Json]:
        """Describe the model's architecture, sizes and units.

        Returns
        -------
        dict
            What `save` writes to `NAME.json`.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> model = painn.Model(synthetic.weights(np.random.default_rng(0), features=16, layers=2))
        >>> model.settings()["n_layers"]
        2
        """
        return describe_model(self.weights, self.energy_unit, self.length_unit, self.elements)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in speedproof's own format, which loads without torch.

        Parameters
        ----------
        path
            `NAME.npz`, for the weights. The settings go to `NAME.json` beside it.

        Raises
        ------
        InputError
            If `path` doesn't end in `.npz`, or `NAME.json` exists and holds something other than a model's settings.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> painn.Model(synthetic.weights(np.random.default_rng(0), features=16, layers=2)).save("random.npz")
        >>> painn.load_model("random.npz").cutoff
        5.0
        """
        write_model_file(Path(path), self.weights, self.settings())

    def predict(
        self,
        structures: Iterable[object] | object,
        *,
        stress: bool = False,
        backend: str | Device = "auto",
        variant: str | None = None,
        dtype: object = "float32",
        keep_on_gpu: bool = False,
    ) -> tuple[Any, ...]:
        """Predict the energies and forces, and optionally the stresses, of structures.

        One call for many structures is quicker than many calls. Charges, spins and constraints are not read.

        Parameters
        ----------
        structures
            ASE's `Atoms` or `Structure`s, with positions in Å. A single one is taken as a list of one. If
            the positions are float32 or float64 arrays on a GPU, such as torch's CUDA tensors, the results are arrays
            of that kind, and neither is copied to the host. They are float64, and carry no gradient.
        stress
            Whether to return the stresses too.
        backend
            "auto", "cpu", "cuda", "reference" or "emulated".
        variant
            Another way to run that back end: "fused" (the default), "blas", "graphs", "tuned", "eager", "cell_list",
            "compiled" or "half".
        dtype
            The network's arithmetic: "float32", or "float64" for tight relaxations and finite differences. float64
            runs in torch, and is many times slower. The results are float64 either way.
        keep_on_gpu
            Whether CuPy positions stay on the GPU, as other libraries' do. By default they give NumPy arrays.

        Returns
        -------
        energies : numpy.ndarray
            (structures,), in the model's unit of energy.
        forces : list of numpy.ndarray
            (atoms, 3) for each structure, in the model's energy per length.
        stresses : numpy.ndarray
            Only with `stress`. (structures, 3, 3), in the model's energy per volume; tension is positive. It is NaN
            for a structure without a periodic axis. For a slab or a wire the volume is that of the whole cell, as in
            ASE, and a missing cell vector counts as 1 Å.

        Raises
        ------
        InputError
            If a structure is malformed, has two atoms at one position or an element beyond the model's table, or is
            too large. The message names the structure. Also if the variant or the dtype doesn't suit the back end,
            or needs torch and torch is missing, or if only some of the positions are on a GPU.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> model = painn.Model(synthetic.weights(np.random.default_rng(0), features=16, layers=2))
        >>> energies, forces = model.predict([painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]])])
        >>> energies.shape, forces[0].shape
        ((1,), (2, 3))
        >>> np.allclose(forces[0][0], -forces[0][1])
        True
        """
        dispatcher = self._make_dispatcher(backend, variant, dtype)
        return self._predict(structures, dispatcher, stress=stress, spread=False, keep_on_gpu=keep_on_gpu)

    def dipoles(
        self,
        structures: Iterable[object] | object,
        *,
        total_charge: ArrayLike | None = None,
        charges: bool = False,
        backend: str | Device = "auto",
    ) -> np.ndarray | tuple[np.ndarray, list[np.ndarray]]:
        """Predict the dipole moments of structures, with a model that has a dipole head.

        Parameters
        ----------
        structures
            ASE's `Atoms` or `Structure`s, with positions in Å. A single one is taken as a list of one.
        total_charge
            What the atoms' charges must add up to: one number, or one for each structure. By default it is 0.
        charges
            Whether to return the atoms' charges too.
        backend
            "auto", "cpu", "cuda", "reference" or "emulated".

        Returns
        -------
        dipoles : numpy.ndarray
            (structures, 3), about the origin and in the units of the training data. It is (structures,) for a head
            that was trained on the magnitude alone.
        charges : list of numpy.ndarray
            Only with `charges`. (atoms,) for each structure.

        Raises
        ------
        InputError
            If the model has no dipole head, or one that can't use `total_charge`. Also for a structure that `predict`
            would refuse.

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof import painn
        >>> from speedproof.painn import synthetic
        >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
        >>> model = painn.Model(synthetic.with_parts(weights, "dipoles"))
        >>> hydroxide = painn.Structure([8, 1], [[0, 0, 0], [0.97, 0, 0]])
        >>> model.dipoles(hydroxide).shape
        (1, 3)
        >>> dipoles, charges = model.dipoles(hydroxide, total_charge=-1, charges=True)
        >>> round(float(charges[0].sum()), 6)
        -1.0
        """
        batch = make_batch(list_structures(structures)).scaled(self._lengths_per_angstrom)
        self._check_elements(batch, stacklevel=3)
        check_cells(batch, self.cutoff)
        dipoles, atom_charges = predict_dipoles(self.weights, batch, total_charge=total_charge, backend=backend)
        if charges:
            return dipoles, atom_charges
        return dipoles

    def evaluate(self, batch: Batch, method: Dispatcher, skin: Skin | None = None) -> Prediction:
        """Predict for a batch that has been checked already.

        `predict`, `Calculator` and the command all come through here. Its arguments are internal types, so call
        `predict` instead.

        Parameters
        ----------
        batch
            The structures, in Å.
        method
            The dispatcher of this call, from `make_dispatcher`.
        skin
            Where to keep the neighbour list for the next call, if anywhere.

        Returns
        -------
        Prediction
            In the model's units.

        Raises
        ------
        InputError
            For a structure that this model can't take, as in `predict`.
        """
        batch = batch.scaled(self._lengths_per_angstrom)
        self._check_elements(batch)
        check_cells(batch, search_radius(self.cutoff, skin))
        result = method.evaluate(batch, skin)
        _check_finite(batch, result)
        # The offsets are added here in float64. They can be a million times the network's part of the energy.
        return Prediction(batch, result.atom_energies + self._offsets[batch.numbers], result.forces, result.virials)

    def _make_dispatcher(self, backend: str | Device, variant: str | None, dtype: object) -> Dispatcher:
        return Dispatcher(self.weights, self._backends, backend, variant, dtype)

    def _evaluate_on_device(self, batch: Batch, arrays: DeviceArrays, dispatcher: Dispatcher) -> bool:
        """Check the elements and cells, and call `Dispatcher.evaluate_on_device`. The device checks the positions."""
        batch = batch.scaled(arrays.length_scale)
        self._check_elements(batch)
        check_cells(batch, self.cutoff)
        return dispatcher.evaluate_on_device(batch, arrays)

    def _check_elements(self, batch: Batch, stacklevel: int = 5) -> None:
        """Refuse an element that has no embedding, and warn of one that the model wasn't trained on."""
        element_count = len(self._is_quiet)
        unsigned = batch.numbers.view(np.uint64)  # Negative numbers become huge, so one comparison finds them too.
        if unsigned.max(initial=0) >= element_count:
            bad_atom = int(np.argmax(unsigned >= element_count))
            index, atom = batch.locate(bad_atom)
            raise StructureError(
                index,
                f"atom {atom} has the atomic number {batch.numbers[bad_atom]}, "
                f"but the model's table ends at {element_count - 1}.",
            )

        is_quiet = self._is_quiet[batch.numbers]
        if not is_quiet.all():
            untrained = np.unique(batch.numbers[~is_quiet])
            self._is_quiet[untrained] = True
            index, _ = batch.locate(int(is_quiet.argmin()))
            warnings.warn(
                f"the model was trained on the atomic numbers {list(self.elements or ())}, not on {untrained.tolist()} "
                f"(structure {index}), so its results there mean nothing.",
                SpeedproofWarning,
                stacklevel=stacklevel,  # By default, the caller of `predict`.
            )


def make_dispatcher(model: ForceField, backend: str | Device, variant: str | None, dtype: object = "float32") -> Any:
    """Return what `evaluate` of a model or an ensemble takes. It uses the back ends that were opened before."""
    return model._make_dispatcher(backend, variant, dtype)


def _require_elements(elements: object, element_count: int) -> Sequence[int] | None:
    if elements is not None and not isinstance(elements, list | tuple):
        raise InputError(f"trained_elements is {elements!r:.60}; give a list of atomic numbers.")
    if not elements:
        return elements
    return tuple(require_int("an entry of trained_elements", number, 0, element_count - 1) for number in elements)


def _check_finite(batch: Batch, result: Result) -> None:
    # Any infinity or NaN shows in the sum, which is cheaper than a test of each value.
    if np.isfinite(result.forces.sum() + result.atom_energies.sum()):
        return
    is_finite = np.isfinite(result.forces.sum(axis=1) + result.atom_energies)
    index, atom = batch.locate(int(np.argmin(is_finite)))
    raise ModelOverflowError(index, f"the model overflows at atom {atom}. Are atoms far too close, or in other units?")
