"""A trajectory through a model, a batch at a time: what `speedproof painn predict` does."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speedproof.errors import InputError
from speedproof.files.progress import progress
from speedproof.painn import labels, stored, trajectory, units
from speedproof.painn.model import Method, Model
from speedproof.painn.structures import batch_of

_BATCH_ATOMS = 4096


@dataclass(frozen=True, eq=False)
class Outcome:
    frames: int
    atoms: int
    energy_unit: str | None
    length_unit: str | None
    labels: labels.Labels
    backends: list[str]


def check_target(target: Path, source: Path, model_path: Path) -> None:
    for path in (source, *stored.files_of(model_path)):
        if target.exists() and path.exists() and target.samefile(path):
            raise InputError(f"{target}: is an input, and would be overwritten; name another output.")


def _batches(frames: Iterator[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for atoms in frames:
        batch.append(atoms)
        if (size := size + len(atoms) + 1) >= _BATCH_ATOMS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _energy_factor(model: Model, unit: str | None) -> float:
    if unit is None:
        return 1.0
    if model.energy_unit is None:
        raise InputError("--unit converts from the model's unit, which a checkpoint lacks; give --energy-unit too.")
    return units.EV[model.energy_unit] / units.EV[unit]


def predict_file(
    model: Model,
    source: Path,
    target: Path,
    method: Method,
    names: dict[str, str | None],
    unit: str | None,
    kind: str | None,
    elements: str | None = None,
) -> Outcome:
    """Energies, labels included, are in `unit` or else the model's. Lengths are ASE's Å."""
    unit = units.named("--unit", unit, units.EV)
    energy, length = _energy_factor(model, unit), units.ANGSTROM[model.length_unit or "angstrom"]
    unit, compared, done, atom_count = unit or model.energy_unit, labels.Labels(names), 0, 0
    with trajectory.writer(target) as write, progress("Predicting", None) as advance:
        from ase.calculators.singlepoint import SinglePointCalculator

        for frames in _batches(trajectory.frames(source, kind, trajectory.atomic_numbers(elements))):
            try:
                found = model.evaluate(batch_of(frames, done), method)
            except InputError as error:
                raise InputError(f"{source}, {str(error).replace('structure', 'frame', 1)}") from error
            starts, energies, stresses = (
                found.batch.starts,
                found.energies * energy,
                found.stresses * (energy / length**3),
            )
            for at, atoms in enumerate(frames):
                results = {
                    "energy": energies[at],
                    "forces": found.forces[starts[at] : starts[at + 1]] * (energy / length),
                }
                try:
                    if (own := atoms.info.get("energy_unit")) in tuple(units.EV) and own != unit:
                        raise InputError(f"its energies are in {own}, as its energy_unit says; give --unit {own}.")
                    compared.compare(atoms, results)
                except InputError as error:
                    raise InputError(f"{source}, frame {done + at}: {error}") from error
                if atoms.pbc.all():
                    results["stress"] = stresses[at].ravel()[[0, 4, 8, 5, 2, 1]]
                labels.keep(atoms)
                atoms.info["energy_unit"] = unit or "unknown"
                atoms.calc = SinglePointCalculator(atoms, **results)
                write(atoms)
            done, atom_count = done + len(frames), atom_count + int(starts[-1])
            advance(len(frames))
    return Outcome(done, atom_count, unit, model.length_unit, compared, sorted(method.route.used))
