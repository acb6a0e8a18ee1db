"""What `md` and `relax` share: their checked inputs, the names of their outputs, and messages in terms of flags."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.packages import require_package
from speedproof.errors import InputError, MissingPackageError
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.force_field import missing_units, warn_of_scaled_energy
from speedproof.painn.api.model import Model
from speedproof.painn.atoms import units
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.command.formulas import Formulas
from speedproof.painn.command.inputs import CommonOptions, load_models
from speedproof.painn.io.formats.elements import parse_elements
from speedproof.painn.io.labels import drop_labels
from speedproof.painn.io.output import check_output_name
from speedproof.painn.io.trajectory import read_frames

if TYPE_CHECKING:
    from ase import Atoms


@dataclass(frozen=True, eq=False)
class Inputs:
    """The model, the structures without their labels, and the energy unit of the outputs."""

    model: Model | Ensemble
    structures: list["Atoms"]
    formulas: Formulas
    energy_unit: str

    @property
    def units_per_ev(self) -> float:
        """The factor from the library's energies to those of the outputs."""
        return 1 / units.EV[self.energy_unit]

    def attach_results(self, atoms: "Atoms", **results_in_ev: float | np.ndarray) -> None:
        """Give a frame its energy, forces and so on, in the unit of the outputs."""
        from ase.calculators.singlepoint import SinglePointCalculator

        atoms.info["energy_unit"] = self.energy_unit
        results = {name: value * self.units_per_ev for name, value in results_in_ev.items()}
        atoms.calc = SinglePointCalculator(atoms, **results)


@dataclass(frozen=True)
class Outputs:
    """The files of one run. `extra` is a second file of structures, if one was asked for."""

    target: Path
    extra: Path | None

    def __post_init__(self) -> None:
        check_output_name(self.target)
        if self.extra is not None:
            check_output_name(self.extra)

    @property
    def table(self) -> Path:
        """The CSV file of energies."""
        return self._beside_target(".csv")

    @property
    def plot(self) -> Path:
        """The picture."""
        return self._beside_target(".png")

    @property
    def paths(self) -> list[Path]:
        """All of them, in the order in which they appear."""
        return [path for path in (self.table, self.plot, self.extra, self.target) if path is not None]

    def _beside_target(self, suffix: str) -> Path:
        name = self.target
        if name.suffix.lower() == ".gz":
            name = name.with_suffix("")
        return name.with_suffix(suffix)


def load_inputs(model_path: Path, source: Path, options: CommonOptions, *, has_spread_limit: bool) -> Inputs:
    """Read the models and all structures, and check that they can move."""
    require_package("matplotlib", "plotting the energies")
    energy_unit = units.require_unit("--unit", options.unit, units.EV) or "eV"
    if has_spread_limit and not options.added_models:
        raise InputError("--spread-limit needs several models; give the others with --add-model.")
    model = load_models(model_path, options)
    if model.energy_unit is None or model.length_unit is None:
        raise InputError(
            f"{model_path}: has no {missing_units(model)}; give those of its training data, "
            "as in --energy-unit kcal/mol --length-unit angstrom."
        )
    structures = list(read_frames(source, options.file_format, parse_elements(options.elements)))
    formulas = Formulas()
    for atoms in structures:
        drop_labels(atoms)
        formulas.add(atoms)
    warn_of_scaled_energy(model)
    return Inputs(model, structures, formulas, energy_unit)


@contextmanager
def in_terms_of_flags(source: Path, arguments: Iterable[str], replicas: int = 1) -> Iterator[None]:
    """Reword the library's errors, so that they name a frame of `source`, and flags in place of `arguments`."""
    try:
        yield
    except MissingPackageError:
        raise
    except StructureError as error:
        raise InputError(f"{source}, frame {error.index // replicas}: {error.cause}") from error
    except InputError as error:
        if not error.arguments:
            raise
        message = str(error)
        for name in arguments:
            flag = "--" + name.lower().replace("_", "-")
            message = re.sub(rf"\b{name}=(True|(?='))", rf"{flag} ", message).replace(f"{flag}  ", f"{flag} ")
            if "_" in name or name in error.arguments:  # A name such as "steps" is an ordinary word too.
                message = re.sub(rf"(?<![\w-]){name}\b", flag, message)
        raise InputError(message, arguments=error.arguments) from error
