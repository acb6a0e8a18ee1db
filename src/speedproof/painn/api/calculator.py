"""A model as a calculator for ASE. Importing this module imports ASE."""

from collections.abc import Sequence

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.core.packages import require_package
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.force_field import require_ev_and_angstrom
from speedproof.painn.api.model import Model, make_dispatcher
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.atoms.structures import make_batch
from speedproof.painn.atoms.volumes import stress_volumes
from speedproof.painn.types import VOIGT_ORDER

require_package("ase", "painn.Calculator")

from ase import Atoms  # noqa: E402
from ase.calculators import calculator  # noqa: E402

_MAX_SKIN_ANGSTROM = 10
# Attributes that pickles of version 0.1 hold under other names.
_RENAMED = {"_how": "_backend_and_variant", "_energy": "_ev_per_unit", "_length": "_angstrom_per_unit"}


class Calculator(calculator.Calculator):
    """A model's energy, forces and stress in eV and Å, for ASE's dynamics and optimisers.

    It offers the properties `energy`, `free_energy` (the same), `energies` (of each atom), `forces` and `stress`.
    An ensemble adds `energy_spread` in eV and `force_spread`, (atoms,) in eV/Å, as in `Ensemble.predict`.

    Parameters
    ----------
    model
        A model or an ensemble, with known units.
    backend
        "auto", "cpu", "cuda", "reference" or "emulated".
    variant, dtype
        As in `Model.predict`. Optimisers that compare energies, such as `BFGSLineSearch`, need "float64" for an
        `fmax` below about 1e-3 eV/Å.
    skin
        How far beyond the cutoff the neighbour list reaches, in Å, from 0 to 10. The list is used again until an atom
        has moved half as far, or the cell changes.

    Raises
    ------
    InputError
        If the model has no units, or the variant or the dtype doesn't suit the back end.

    Examples
    --------
    >>> import ase
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> atoms = ase.Atoms("CO", [[0, 0, 0], [1.13, 0, 0]])
    >>> atoms.calc = painn.Calculator(painn.Model(weights, energy_unit="eV", length_unit="angstrom"))
    >>> atoms.get_forces().shape
    (2, 3)
    >>> atoms.positions[1, 0] += 0.1
    >>> forces = atoms.get_forces()
    >>> atoms.calc.searches
    1
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]
    ignored_changes = {"initial_charges", "initial_magmoms"}

    def __init__(
        self,
        model: Model | Ensemble,
        backend: str | Device = "auto",
        *,
        variant: str | None = None,
        skin: float = 0.5,
        dtype: object = "float32",
    ) -> None:
        self._ev_per_unit, self._angstrom_per_unit = require_ev_and_angstrom(model, "ASE")
        super().__init__()
        # A wrong name is refused here, and not at the first step.
        self._dtype = make_dispatcher(model, backend, variant, dtype).dtype
        self.model = model
        self._backend_and_variant = (backend, variant)
        if isinstance(model, Ensemble):
            self.implemented_properties = [*self.implemented_properties, "energy_spread", "force_spread"]
        self._skin = Skin(require_number("skin", skin, 0, _MAX_SKIN_ANGSTROM) / self._angstrom_per_unit)

    def __setstate__(self, state: dict[str, object]) -> None:
        self._dtype = "float32"  # Version 0.1 had no other.
        for name, value in state.items():
            setattr(self, _RENAMED.get(name, name), value)

    def _get_name(self) -> str:
        return "painn"

    def set(self, **parameters: object) -> dict[str, object]:
        """Refuse every parameter. ASE calls this method, but a calculator's settings are fixed when it is made.

        Returns
        -------
        dict
            The parameters that have changed, of which there are none.

        Raises
        ------
        InputError
            If any parameter is given.
        """
        if parameters:
            raise InputError(f"{', '.join(parameters)} can't be set; make a new Calculator.")
        return {}

    @property
    def searches(self) -> int:
        """How many neighbour lists have been made. Torch's variants and float64 keep none, and aren't counted."""
        return self._skin.searches

    def calculate(
        self, atoms: Atoms | None = None, properties: Sequence[str] = ("energy",), system_changes: Sequence[str] = ()
    ) -> None:
        """Compute every property, and put it in `results`. ASE calls this when the atoms have changed.

        Parameters
        ----------
        atoms
            The structure. By default, that of the last call.
        properties
            What ASE has been asked for.
        system_changes
            What has changed since the last call. It is only passed on to ASE.

        Raises
        ------
        InputError
            For a structure that the model can't take, as in `Model.predict`.
        ase.calculators.calculator.PropertyNotImplementedError
            If the stress is asked for, and no axis is periodic.
        """
        super().calculate(atoms, properties, system_changes)
        # If the model refuses these atoms, the results of the last ones must not pass for theirs.
        self.results: dict[str, float | np.ndarray] = {}
        batch = make_batch([self.atoms])
        dispatcher = make_dispatcher(self.model, *self._backend_and_variant, self._dtype)
        prediction = self.model.evaluate(batch, dispatcher, self._skin)

        atom_energies = prediction.atom_energies * self._ev_per_unit
        energy = float(atom_energies.sum())
        forces = prediction.forces * (self._ev_per_unit / self._angstrom_per_unit)
        self.results = {"energy": energy, "free_energy": energy, "energies": atom_energies, "forces": forces}
        if prediction.force_spread is not None and prediction.energy_spread is not None:
            self.results["energy_spread"] = float(prediction.energy_spread[0]) * self._ev_per_unit
            self.results["force_spread"] = prediction.force_spread * (self._ev_per_unit / self._angstrom_per_unit)
        if batch.pbc.any():
            stress = prediction.stresses_in(stress_volumes([self.atoms], batch)).ravel()[VOIGT_ORDER]
            self.results["stress"] = stress * self._ev_per_unit
        elif "stress" in properties:
            raise calculator.PropertyNotImplementedError(
                "stress needs a cell that is periodic on every axis, or on the axes of a slab or a wire"
            )
