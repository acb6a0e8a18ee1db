"""What `speedproof painn predict` does: stream a trajectory through a model in batches, and resume if killed."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from speedproof.core.progress import progress
from speedproof.errors import InputError, MissingPackageError
from speedproof.files.atomic import refuse_overwriting_inputs
from speedproof.files.resume import SavedWork, resumable_job
from speedproof.files.text import require_file
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.model import make_dispatcher
from speedproof.painn.atoms import units
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.atoms.structures import make_batch
from speedproof.painn.atoms.volumes import stress_volumes
from speedproof.painn.command.formulas import Formulas
from speedproof.painn.command.inputs import CommonOptions, input_files, load_models
from speedproof.painn.io.formats.elements import parse_elements
from speedproof.painn.io.labels import LabelComparison, set_labels_aside
from speedproof.painn.io.output import check_output_name, encode_xyz, traj_writer
from speedproof.painn.io.trajectory import has_xyz_suffix, read_frames_or_errors
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import VOIGT_ORDER

if TYPE_CHECKING:
    from ase import Atoms

_BATCH_ATOMS = 4096
_STATE_VERSION = 3
_MAX_SKIPPED_KEPT = 20

log = logging.getLogger("speedproof")


@dataclass(frozen=True, kw_only=True)
class Options(CommonOptions):
    """The flags of `speedproof painn predict`, whose help describes them."""

    energy_label: str | None = None
    forces_label: str | None = None
    skip_bad_frames: bool = False
    variant: str | None = None


@dataclass
class Tally:
    """What has been done so far.

    Attributes
    ----------
    frames, atoms
        How many were written.
    skipped, first_skipped
        How many frames were skipped, and a message for each of the first few. The others get a note as they are met.
    largest_spread, largest_spread_frame
        An ensemble's largest force spread of any atom, and the frame of the input that has it.
    """

    frames: int = 0
    atoms: int = 0
    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    largest_spread: float = 0.0
    largest_spread_frame: int | None = None

    @property
    def frames_read(self) -> int:
        """The number of the input's next frame."""
        return self.frames + self.skipped


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the command reports. `energy_unit` is that of the output, and `length_unit` the model's."""

    tally: Tally
    formulas: Formulas
    energy_unit: str | None
    length_unit: str | None
    comparison: LabelComparison
    backends: list[str]


class _Predictions(NamedTuple):
    """The results for the good frames of a batch, in the output's unit of energy and in Å."""

    energies: np.ndarray
    forces: np.ndarray
    stresses: np.ndarray
    energy_spreads: np.ndarray  # These two are empty for a single model.
    force_spreads: np.ndarray
    faults: np.ndarray  # For every frame of the batch: why it is skipped, or "".


def predict_file(model_path: Path, source: Path, target: Path, options: Options) -> Outcome:
    """Write the frames of `source` to `target` with the model's predictions, and compare those with their labels."""
    job = _Job(model_path, source, options)
    inputs = input_files(model_path, source, options)
    refuse_overwriting_inputs([target], inputs)
    require_file(source)
    check_output_name(target)

    is_xyz = has_xyz_suffix(target)
    with ExitStack() as stack:
        saved = stack.enter_context(resumable_job([target], inputs, job.settings(), "frames", streams=is_xyz))
        if is_xyz:
            job.write_xyz(target, saved, stack.enter_context(progress("Predicting", None)))
        else:
            write_frame = stack.enter_context(traj_writer(target))
            job.write_traj(write_frame, saved, stack.enter_context(progress("Predicting", None)))
        job.require_a_good_frame()
    return job.outcome(saved)


class _Job:
    """One run of the command: its checked options, and how far it has come."""

    def __init__(self, model_path: Path, source: Path, options: Options) -> None:
        self._model = load_models(model_path, options)
        self._dispatcher = make_dispatcher(self._model, options.backend, options.variant, options.dtype)
        self._source = source
        self._options = options
        requested_unit = units.require_unit("--unit", options.unit, units.EV)
        self._output_unit = requested_unit or self._model.energy_unit
        self._elements = parse_elements(options.elements)
        self._energy_factor = _energy_factor(self._model.energy_unit, requested_unit)
        self._comparison = LabelComparison({"energy": options.energy_label, "forces": options.forces_label})
        self._tally = Tally()
        self._formulas = Formulas()

    def settings(self) -> dict[str, object]:
        """Return all that the output depends on beside the input files. Saved work is used only if this is equal."""
        return {**asdict(self._options), "state_version": _STATE_VERSION}

    def write_xyz(self, target: Path, saved: SavedWork, advance: Callable[[int], None]) -> None:
        """Append each batch's text to the saved work, which becomes the output. A resumed job skips those frames."""
        self._tally = Tally(**copy.deepcopy(saved.state.get("tally", {})))
        self._formulas = Formulas(**copy.deepcopy(saved.state.get("formulas", {})))
        self._comparison.restore(saved.state.get("errors", []))
        for frames in self._read_batches():
            good_frames = self._attach_all(frames, self._predict(frames))
            saved.add(
                len(frames),
                encode_xyz(good_frames, target),
                tally=asdict(self._tally),
                formulas=asdict(self._formulas),
                errors=self._comparison.to_json(),
                backends=saved.backends(self._dispatcher.backends_used),
            )
            advance(len(frames))

    def write_traj(
        self, write_frame: Callable[["Atoms"], None], saved: SavedWork, advance: Callable[[int], None]
    ) -> None:
        """Write a .traj, which changes its own index as it grows, and so can't be continued.

        The saved work is the predictions instead. A resumed job writes every frame again, but predicts only new ones.
        """
        earlier_predictions = map(_Predictions._make, saved.arrays(len(_Predictions._fields)))
        for frames in self._read_batches():
            predictions = next(earlier_predictions, None)
            if predictions is None:
                predictions = self._predict(frames)
                saved.add_arrays(len(frames), predictions, backends=saved.backends(self._dispatcher.backends_used))
            for atoms in self._attach_all(frames, predictions):
                write_frame(atoms)
            advance(len(frames))

    def require_a_good_frame(self) -> None:
        if self._tally.frames == 0:
            raise InputError(f"{self._source}: every frame is bad. The first: {self._tally.first_skipped[0]}")

    def outcome(self, saved: SavedWork) -> Outcome:
        return Outcome(
            tally=self._tally,
            formulas=self._formulas,
            energy_unit=self._output_unit,
            length_unit=self._model.length_unit,
            comparison=self._comparison,
            backends=saved.backends(()),
        )

    def _read_batches(self) -> Iterator[list["Atoms | InputError"]]:
        batch = []
        size = 0
        first_frame = self._tally.frames_read
        for frame in read_frames_or_errors(self._source, self._options.file_format, self._elements, first_frame):
            batch.append(frame)
            size += 1  # This ends a batch of empty frames too.
            if not isinstance(frame, InputError):
                size += len(frame)
            elif not self._options.skip_bad_frames:
                raise frame
            if size >= _BATCH_ATOMS:
                yield batch
                batch = []
                size = 0
        if batch:
            yield batch

    def _predict(self, frames: list["Atoms | InputError"]) -> _Predictions:
        """Predict for the input's next frames. With `--skip-bad-frames`, those that the model refuses are left out."""
        first_frame = self._tally.frames_read
        faults = [""] * len(frames)
        for index, frame in enumerate(frames):
            if isinstance(frame, InputError):
                faults[index] = str(frame).removeprefix(f"{self._source}, ")
        good = [index for index, fault in enumerate(faults) if not fault]
        try:
            prediction = self._evaluate([frames[index] for index in good], first_frame)
        except StructureError as error:
            if not self._options.skip_bad_frames:
                raise InputError(
                    f"{self._source}, frame {error.index}: {error.cause} Give --skip-bad-frames to go on without it."
                ) from error
            # A call names only one bad frame, so each is tried by itself.
            for index in good:
                try:
                    self._evaluate([frames[index]], first_frame + index)
                except StructureError as fault:
                    faults[index] = fault.cause
            good = [index for index in good if not faults[index]]
            prediction = self._evaluate([frames[index] for index in good], first_frame)

        energy = self._energy_factor
        length = units.ANGSTROM[self._model.length_unit or "angstrom"]
        volumes = stress_volumes([frames[index] for index in good], prediction.batch.scaled(length))
        energy_spreads = force_spreads = np.zeros(0)
        if prediction.energy_spread is not None and prediction.force_spread is not None:
            energy_spreads = prediction.energy_spread * energy
            force_spreads = prediction.force_spread * (energy / length)
        return _Predictions(
            energies=prediction.energies * energy,
            forces=prediction.forces * (energy / length),
            stresses=prediction.stresses_in(volumes) * energy,
            energy_spreads=energy_spreads,
            force_spreads=force_spreads,
            faults=np.array(faults),
        )

    def _evaluate(self, frames: list["Atoms"], first_frame: int) -> Prediction:
        try:
            return self._model.evaluate(make_batch(frames, first_frame), self._dispatcher)
        except (StructureError, MissingPackageError):
            raise
        except InputError as error:
            raise InputError(f"{self._source}, {error}") from error

    def _attach_all(self, frames: list["Atoms"], predictions: _Predictions) -> list["Atoms"]:
        """Attach the predictions to the input's next frames, count those, and return the good ones."""
        tally = self._tally
        good_frames: list[Atoms] = []
        first_atom = 0
        for atoms, fault in zip(frames, predictions.faults.tolist(), strict=True):
            if fault:
                self._skip(fault)
                continue
            index = len(good_frames)
            rows = slice(first_atom, first_atom + len(atoms))
            if isinstance(self._model, Ensemble):
                self._attach_spreads(atoms, predictions.energy_spreads[index], predictions.force_spreads[rows])
            elif "max_force_spread" in atoms.info:  # An earlier run's spreads would pass for this one's.
                del atoms.info["max_force_spread"]
                atoms.info.pop("energy_spread", None)
                atoms.arrays.pop("force_spread", None)
            if self._options.skip_bad_frames:
                atoms.info["input_frame"] = tally.frames_read
            try:
                self._attach(atoms, predictions.energies[index], predictions.forces[rows], predictions.stresses[index])
            except InputError as error:
                raise InputError(f"{self._source}, frame {tally.frames_read}: {error}") from error
            good_frames.append(atoms)
            self._formulas.add(atoms)
            first_atom += len(atoms)
            tally.frames += 1
            tally.atoms += len(atoms)
        return good_frames

    def _skip(self, fault: str) -> None:
        message = f"frame {self._tally.frames_read}: {fault}"
        if self._tally.skipped < _MAX_SKIPPED_KEPT:
            self._tally.first_skipped.append(message)
        else:
            log.warning("%s: skipped %s", self._source, message)
        self._tally.skipped += 1

    def _attach_spreads(self, atoms: "Atoms", energy_spread: float, force_spreads: np.ndarray) -> None:
        largest = float(force_spreads.max(initial=0))
        atoms.arrays["force_spread"] = force_spreads
        atoms.info |= {"energy_spread": float(energy_spread), "max_force_spread": largest}
        if self._tally.largest_spread_frame is None or largest > self._tally.largest_spread:
            self._tally.largest_spread = largest
            self._tally.largest_spread_frame = self._tally.frames_read

    def _attach(self, atoms: "Atoms", energy: np.ndarray, forces: np.ndarray, stress: np.ndarray) -> None:
        from ase.calculators.singlepoint import SinglePointCalculator

        # The output of an earlier run states its unit. A tuple is searched, since the value may not be hashable.
        stated_unit = atoms.info.get("energy_unit")
        if stated_unit in tuple(units.EV) and stated_unit != self._output_unit:
            raise InputError(f"its energies are in {stated_unit}, as its energy_unit says; give --unit {stated_unit}.")
        results = {"energy": energy, "forces": forces}
        self._comparison.add(atoms, results)
        if atoms.pbc.any():
            results["stress"] = stress.ravel()[VOIGT_ORDER]
        set_labels_aside(atoms)
        atoms.info["energy_unit"] = self._output_unit or "unknown"
        atoms.calc = SinglePointCalculator(atoms, **results)


def _energy_factor(model_unit: str | None, requested_unit: str | None) -> float:
    if requested_unit is None:
        return 1.0
    if model_unit is None:
        raise InputError("--unit converts from the model's unit, which a checkpoint lacks; give --energy-unit too.")
    return units.EV[model_unit] / units.EV[requested_unit]
