"""The labels that a file's frames carry (their reference energies and forces), and a model's errors against them."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms

_USUAL_NAMES = {"energy": ("energy", "ref_energy", "total_energy"), "forces": ("forces", "force", "ref_forces")}
_EXPECTED_CONTENTS = {"energy": "one finite number", "forces": "three finite numbers for each atom"}
_PER_ATOM_RESULTS = ("forces", "energies", "stresses", "charges", "magmoms")
_RESULT_NAMES = (
    *_USUAL_NAMES["energy"],
    *_USUAL_NAMES["forces"],
    *("stress", "energy_spread", "force_spread", "max_force_spread", "max_force", "converged", "reason", "steps"),
    *("replica", "structure", "step", "time_fs", "kinetic_energy", "temperature_k", "pressure_gpa"),
)
# Even a poor model gets the size of the forces right within this factor. From eV to kcal/mol it is 23.
_MAX_SIZE_RATIO = 3


@dataclass
class ErrorSums:
    """Running sums over the frames that have one label. A job's saved work lists the fields in this order."""

    frames: int = 0
    values: int = 0
    absolute_errors: float = 0.0
    squared_errors: float = 0.0
    squared_labels: float = 0.0
    squared_predictions: float = 0.0

    def add(self, predicted: np.ndarray, label: np.ndarray) -> None:
        """Add one frame."""
        errors = np.ravel(predicted - label)
        self.frames += 1
        self.values += errors.size
        self.absolute_errors += np.abs(errors).sum()
        self.squared_errors += errors @ errors
        self.squared_labels += np.vdot(label, label)
        self.squared_predictions += np.vdot(predicted, predicted)

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self.absolute_errors / max(self.values, 1)

    @property
    def rmse(self) -> float:
        """The root mean square error."""
        return math.sqrt(self.squared_errors / max(self.values, 1))

    @property
    def size_ratio(self) -> float:
        """The root mean square of the labels over that of the predictions."""
        if not self.squared_predictions:
            return 1.0
        return math.sqrt(self.squared_labels / self.squared_predictions)


class LabelComparison:
    """Compares each frame's predictions with its labels.

    Parameters
    ----------
    requested_names
        Under "energy" and "forces", the label that the user asked for. For None, the usual names are tried, and a
        frame may have none of them.

    Attributes
    ----------
    errors
        The sums so far, by the quantity and the name of its label.
    """

    def __init__(self, requested_names: Mapping[str, str | None]) -> None:
        self._requested_names = requested_names
        self.errors: dict[tuple[str, str], ErrorSums] = {}

    def add(self, atoms: "Atoms", predictions: Mapping[str, np.ndarray]) -> None:
        """Compare the "energy" and the "forces" of `predictions` with the labels of `atoms`."""
        stored = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
        for quantity, requested in self._requested_names.items():
            name = _find_label(stored, quantity, requested)
            if name is None:
                continue
            label = np.asarray(stored[name])
            predicted = predictions[quantity]
            # A usual name may be no label at all: ASE reads the comment "energy minimised" as energy=True.
            if label.dtype.kind in "iuf" and label.size == np.size(predicted) and np.isfinite(label).all():
                self.errors.setdefault((quantity, name), ErrorSums()).add(predicted, label.reshape(np.shape(predicted)))
            elif requested:
                raise InputError(f"its label {name!r} is not {_EXPECTED_CONTENTS[quantity]}.")

    def suggests_other_unit(self, quantity: str, name: str) -> bool:
        """Return whether a label's size is so far from the predictions' that its unit probably differs."""
        # Energies can't tell, since their zero is arbitrary.
        ratio = self.errors[quantity, name].size_ratio
        return quantity == "forces" and not 1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO

    def to_json(self) -> Json:
        """Return the sums so far, for a job's saved work."""
        return [[*key, *np.array(astuple(sums), float).tolist()] for key, sums in self.errors.items()]

    def restore(self, rows: Json) -> None:
        """Go on from the sums that `to_json` gave."""
        for quantity, name, frames, values, *sums in rows:
            self.errors[quantity, name] = ErrorSums(int(frames), int(values), *sums)


def _find_label(stored: Mapping[str, object], quantity: str, requested: str | None) -> str | None:
    """Return the name under which a frame has its label. Case is ignored, unless the requested name fits exactly."""
    if requested in stored:
        return requested
    by_lower_case = {str(name).lower(): name for name in stored}
    if requested:
        if requested.lower() not in by_lower_case:
            raise InputError(unknown_name(f"{quantity} label", requested, map(str, stored)))
        return by_lower_case[requested.lower()]
    for name in _USUAL_NAMES[quantity]:
        if name in by_lower_case:
            return by_lower_case[name]
    return None


def drop_labels(atoms: "Atoms") -> None:
    """Remove a frame's labels and an earlier run's results, which no longer hold once its atoms move."""
    atoms.calc = None
    for entries in (atoms.info, atoms.arrays):
        for name in list(entries):
            if str(name).lower().startswith("ref_") or str(name).lower() in _RESULT_NAMES:
                del entries[name]


def set_labels_aside(atoms: "Atoms") -> None:
    """Move a frame's results out of the way of the model's, to ref_energy, ref_forces and so on."""
    results = dict(getattr(atoms.calc, "results", {}))
    atoms.calc = None
    # A database row has its labels as plain entries, without a calculator.
    for entries in (atoms.info, atoms.arrays):
        for name in ("energy", "forces", "stress"):
            if name in entries:
                results.setdefault(name, entries.pop(name))

    for name, value in results.items():
        new_name = f"ref_{name}"
        while new_name in atoms.info or new_name in atoms.arrays:  # The file may be the output of an earlier run.
            new_name = f"ref_{new_name}"
        if new_name.rpartition("ref_")[2] in _PER_ATOM_RESULTS:
            atoms.arrays[new_name] = value
        else:
            atoms.info[new_name] = value
