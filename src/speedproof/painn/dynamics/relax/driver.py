"""The loop of a relaxation: call the model on the structures that still move, step them, and drop those that stop."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speedproof.core.progress import progress
from speedproof.cpu.threads import run_ranges
from speedproof.painn.atoms.limits import MAX_EDGES, StructureError
from speedproof.painn.atoms.volumes import stress_volumes
from speedproof.painn.cpu.neighbors import find_edges
from speedproof.painn.dispatch import ModelOverflowError
from speedproof.painn.dynamics.relax.model_hessian import BOND_SEARCH_ANGSTROM
from speedproof.painn.dynamics.relax.state import CELL_DIVERGED, FORCES_DIVERGED, HAS_CONVERGED, MOVING, make_state
from speedproof.painn.dynamics.relax.step import MAX_FORCE, MAX_STRETCH, take_steps
from speedproof.painn.dynamics.relax.types import CONVERGED, OUT_OF_STEPS, Options, Relaxation, RelaxFrame
from speedproof.painn.dynamics.system import System
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

_GROUP_ATOMS = 2**15  # Structures are relaxed in groups of so many atoms, which bounds the memory of the histories.
_STEPS_PER_BOND_SEARCH = 16
_SECONDS_PER_ATOM = 1e-6  # Of a step. It decides only how many threads are woken.

_REASONS = {
    MOVING: OUT_OF_STEPS,
    HAS_CONVERGED: CONVERGED,
    FORCES_DIVERGED: f"blew up: a force passed {MAX_FORCE:,.0f} eV/Å",
    CELL_DIVERGED: f"blew up: the cell grew {MAX_STRETCH}-fold, or shrank to 1/{MAX_STRETCH**2} of its volume",
}


@dataclass(frozen=True)
class Potential:
    """A model or an ensemble, bound to its back end.

    Attributes
    ----------
    evaluate
        Takes a batch in Å, and answers in the model's units.
    ev_per_unit, angstrom_per_unit
        The sizes of those units.
    has_scaled_energy
        Whether the energy has a factor that the forces lack, so that they aren't its gradient.
    """

    evaluate: Callable[[Batch], Prediction]
    ev_per_unit: float
    angstrom_per_unit: float
    cutoff_angstrom: float
    has_spread: bool
    has_scaled_energy: bool


def relax_system(
    potential: Potential, system: System, options: Options, on_frame: Callable[[RelaxFrame], object] | None
) -> Relaxation:
    """Relax every structure of `system`."""
    batch = system.batch
    volumes = stress_volumes(system.originals, batch)
    results: list[Relaxation] = []
    # With one structure, a count of the finished ones would never move.
    counts_steps = len(batch) == 1
    description = "Relaxing"
    total: int | None = len(batch)
    if counts_steps:
        description, total = "Relaxing, steps", None

    with progress(description, total) as advance:
        start = 0
        while start < len(batch) or not results:
            stop = batch.find_stop(start, _GROUP_ATOMS)
            group = _Group(potential, system, start, stop, volumes[start:stop], options)
            for step in range(options.max_steps + 1):
                if group.moving_count == 0:
                    break
                moving_before = group.moving_count
                group.take_step(step)
                if on_frame is not None:
                    for frame in group.frames(step):
                        on_frame(frame)
                if counts_steps:
                    advance(1)
                else:
                    advance(moving_before - group.moving_count)
            advance(group.moving_count)
            results.append(group.result())
            start = stop
    return _join(results)


class _Group:
    """The structures of `system` from `start` up to `stop`, which are relaxed together."""

    def __init__(
        self, potential: Potential, system: System, start: int, stop: int, volumes: np.ndarray, options: Options
    ) -> None:
        self._potential = potential
        self._system = system
        self._batch = system.batch.part(start, stop)
        self._is_free = system.is_free[system.batch.starts[start] : system.batch.starts[stop]]
        self._state = make_state(self._batch, self._is_free, volumes, options)
        self._uses_lbfgs = options.method == "lbfgs"
        self._settings = (
            self._uses_lbfgs,
            potential.has_scaled_energy,
            options.fmax,
            options.pressure,
            options.max_move,
        )
        self._steps = np.zeros(len(self._batch), np.int64)
        self._refusals: dict[int, str] = {}
        self._bonds = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))

        # The structures that still move: their indices in the group, and the points that the model is given next.
        self._indices = np.arange(len(self._batch))
        self._moving = replace(self._batch, positions=self._batch.positions.copy(), cells=self._batch.cells.copy())

    @property
    def moving_count(self) -> int:
        return len(self._indices)

    def take_step(self, step: int) -> None:
        """Call the model once for each moving structure, and choose its next point."""
        self._steps[self._indices] = step
        prediction = self._predict(step)
        if self.moving_count == 0:
            return
        # The times of the searches depend on the step alone, so that no structure's path depends on another's.
        if self._uses_lbfgs and step % _STEPS_PER_BOND_SEARCH == 0:
            self._search_bonds()

        batch = self._moving
        moving = (self._indices, batch.starts, batch.positions.reshape(-1), batch.cells.reshape(-1))
        arguments = (step, self._settings, tuple(self._state), moving, self._in_ev(prediction), self._bonds)
        stopped_counts = []

        def run(start: int, stop: int) -> None:
            stopped_counts.append(take_steps(start, stop, *arguments))

        run_ranges(run, len(batch), _SECONDS_PER_ATOM * len(batch.numbers))
        if any(stopped_counts):
            self._keep(self._state.records["status"][self._indices] == MOVING)

    def frames(self, step: int) -> list[RelaxFrame]:
        """Return a frame for each structure whose point of this step was kept."""
        frames = []
        for index in np.flatnonzero(self._state.records["good_step"] == step).tolist():
            record = self._state.records[index]
            values = (self._structure(index), float(record["energy"]), self._forces(index), float(record["max_force"]))
            frames.append(RelaxFrame(self._batch.first_index + index, step, *values))
        return frames

    def result(self) -> Relaxation:
        records = self._state.records
        indices = range(len(records))
        virials = records["virial"].reshape(-1, 3, 3)
        force_spread = None
        if self._potential.has_spread:
            force_spread = records["force_spread"].copy()
        return Relaxation(
            structures=[self._structure(index) for index in indices],
            converged=records["status"] == HAS_CONVERGED,
            energies=records["energy"].copy(),
            forces=[self._forces(index) for index in indices],
            stresses=(virials + virials.transpose(0, 2, 1)) / (2 * records["volume"][:, None, None]),
            max_forces=records["max_force"].copy(),
            steps=self._steps,
            reasons=[self._refusals.get(index, _REASONS[records["status"][index]]) for index in indices],
            force_spread=force_spread,
        )

    def _structure(self, index: int) -> object:
        atoms = slice(self._batch.starts[index], self._batch.starts[index + 1])
        positions = self._state.positions.reshape(-1, 3)[atoms]
        cell = self._state.records["cell"][index].reshape(3, 3)
        return self._system.to_structure(self._batch.first_index + index, positions, cell)

    def _forces(self, index: int) -> np.ndarray:
        atoms = slice(self._batch.starts[index], self._batch.starts[index + 1])
        return np.where(self._is_free[atoms], self._state.forces.reshape(-1, 3)[atoms], 0)

    def _predict(self, step: int) -> Prediction:
        """Return the model's answer for the moving structures, after dropping those that it refuses."""
        try:
            return self._potential.evaluate(self._moving)
        except StructureError:
            refused = self._find_refusals(self._moving)
            if not refused:  # Each passes by itself, so the fault is not a structure's.
                raise
        is_kept = np.ones(self.moving_count, bool)
        for error in refused:
            if step == 0 and not isinstance(error, ModelOverflowError):  # The caller's input is at fault.
                raise error
            slot = error.index - self._moving.first_index
            self._refusals[int(self._indices[slot])] = f"blew up: {error.cause}"
            is_kept[slot] = False
        self._keep(is_kept)
        return self._potential.evaluate(self._moving)

    def _find_refusals(self, batch: Batch) -> list[StructureError]:
        """Return the error of each structure that the model refuses. A call names only one, so the batch is halved."""
        try:
            self._potential.evaluate(batch)
        except StructureError as error:
            if len(batch) == 1:
                return [error]
            middle = len(batch) // 2
            return self._find_refusals(batch.part(0, middle)) + self._find_refusals(batch.part(middle, len(batch)))
        return []

    def _keep(self, is_kept: np.ndarray) -> None:
        """Drop the other structures from the moving batch."""
        batch = self._moving
        sizes = np.diff(batch.starts)
        kept_atoms = np.repeat(is_kept, sizes)
        starts = np.concatenate([[0], sizes[is_kept].cumsum()])
        atoms = (batch.numbers[kept_atoms], batch.positions[kept_atoms])
        self._moving = Batch(*atoms, starts, batch.cells[is_kept], batch.pbc[is_kept], batch.first_index)
        self._indices = self._indices[is_kept]

    def _search_bonds(self) -> None:
        batch = self._moving
        if len(batch.numbers) == 0:
            return
        # Within the model's cutoff, the search can't fail on a structure that the model has taken.
        i, j, shifts = find_edges(batch, min(BOND_SEARCH_ANGSTROM, self._potential.cutoff_angstrom), MAX_EDGES)
        self._bonds = (i.searchsorted(np.arange(len(batch.numbers) + 1)), j, shifts.astype(np.float64).reshape(-1))
        self._state.records["first_bonded_atom"][self._indices] = batch.starts[:-1]

    def _in_ev(self, prediction: Prediction) -> tuple[np.ndarray, ...]:
        """Return what `take_steps` takes as its `answer`."""
        to_energy = self._potential.ev_per_unit
        to_force = to_energy / self._potential.angstrom_per_unit
        largest_spreads = np.zeros(self.moving_count)
        if prediction.force_spread is not None:
            np.maximum.at(largest_spreads, self._moving.owners, prediction.force_spread * to_force)
        forces = prediction.forces.reshape(-1) * to_force
        return prediction.energies * to_energy, forces, prediction.virials.reshape(-1) * to_energy, largest_spreads


def _join(parts: list[Relaxation]) -> Relaxation:
    joined: dict[str, Any] = {}
    for name, first in vars(parts[0]).items():
        values = [getattr(part, name) for part in parts]
        if isinstance(first, list):
            joined[name] = list(itertools.chain.from_iterable(values))
        elif first is not None:
            joined[name] = np.concatenate(values)
    return replace(parts[0], **joined)
