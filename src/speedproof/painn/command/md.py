"""What `speedproof painn md` does: run the dynamics, write its frames and energies as they come, and resume if killed.

The saved work holds every window's frames and records, and the state after the last of them. A resumed run writes the
outputs again from those, and then takes the remaining steps.
"""

import base64
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int
from speedproof.core.progress import progress
from speedproof.errors import InputError
from speedproof.files.resume import SavedWork, resumable_job
from speedproof.painn.api.md import make_simulation
from speedproof.painn.atoms.units import BOLTZMANN, GIGAPASCAL
from speedproof.painn.command.energies import MAX_CURVES, EnergyTable, Panel, column_unit, energy_table
from speedproof.painn.command.formulas import Formulas
from speedproof.painn.command.inputs import CommonOptions, input_files
from speedproof.painn.command.moving import Inputs, Outputs, in_terms_of_flags, load_inputs
from speedproof.painn.dynamics import types
from speedproof.painn.dynamics.options import MAX_STEPS
from speedproof.painn.dynamics.options import Options as Dynamics
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.results import Stop, list_stops, make_frame
from speedproof.painn.dynamics.simulation import Simulation
from speedproof.painn.dynamics.types import Snapshot, State, Window, take_snapshot
from speedproof.painn.io.output import frame_writer

if TYPE_CHECKING:
    from ase import Atoms

MAX_REPLICAS = 10**6
_STATE_VERSION = 1
_ARRAYS_PER_WINDOW = 7

log = logging.getLogger("speedproof")


@dataclass(frozen=True, kw_only=True)
class Options(CommonOptions):
    """The flags of `speedproof painn md`, whose help describes them. `dynamics` holds those of the library."""

    dynamics: Dynamics
    steps: int = 1000
    replicas: int = 1
    new_momenta: bool = False
    variant: str | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the command reports. The arrays have a value for each replica, and energies are in `energy_unit`."""

    frames: int
    last_steps: np.ndarray
    mean_temperatures_K: np.ndarray
    total_energy_changes: np.ndarray
    stops: list[Stop]
    energy_unit: str
    backends: list[str]


def run_md(
    model_path: Path, source: Path, outputs: Outputs, options: Options, on_start: Callable[[Formulas], object]
) -> Outcome:
    """Run the dynamics of the structures in `source`. `on_start` is given their formulas before the first step."""
    require_int("--steps", options.steps, 0, MAX_STEPS)
    inputs = load_inputs(model_path, source, options, has_spread_limit=options.dynamics.spread_limit is not None)
    require_int("--replicas", options.replicas, 1, max(MAX_REPLICAS // len(inputs.structures), 1))
    settings = {**asdict(options), "state_version": _STATE_VERSION}

    with in_terms_of_flags(source, vars(options.dynamics), options.replicas), ExitStack() as stack:
        simulation = _make_simulation(inputs, options)
        files = input_files(model_path, source, options)
        saved = stack.enter_context(resumable_job(outputs.paths, files, settings, "steps"))
        on_start(inputs.formulas)

        observables = _Observables(simulation.problem, inputs, options.dynamics)
        table = stack.enter_context(energy_table(outputs.table, ["replica", "step", "time_fs", *observables.columns]))
        writer = _Writer(observables, table, stack.enter_context(frame_writer(outputs.target)))
        for arrays in saved.arrays(_ARRAYS_PER_WINDOW):
            writer.write_window(*_unpack_window(simulation.problem, *arrays))
        state = _take_steps(simulation, options.steps, saved, writer)

        writer.write_last_frames(state)
        if outputs.extra is not None:
            write_final = stack.enter_context(frame_writer(outputs.extra))
            for snapshot in _last_snapshots(simulation.problem, state):
                write_final(observables.make_atoms(snapshot))
        title = _title(options.dynamics, len(simulation.problem.replicas))
        table.draw(outputs.plot, title, "time_fs", "time (fs)", observables.panels())
    return Outcome(
        frames=writer.frames,
        last_steps=_last_steps(state),
        mean_temperatures_K=writer.temperature_sums / writer.record_counts,
        total_energy_changes=writer.last_total_energies - writer.first_total_energies,
        stops=list_stops(state),
        energy_unit=inputs.energy_unit,
        backends=saved.backends(()),
    )


def _make_simulation(inputs: Inputs, options: Options) -> Simulation:
    if options.new_momenta:
        for atoms in inputs.structures:
            atoms.arrays.pop("momenta", None)
    has_momenta = any(atoms.has("momenta") for atoms in inputs.structures)
    if has_momenta and options.replicas > 1 and options.dynamics.ensemble == "nve":
        log.warning(
            "the input has momenta and nve has no noise, so a structure's replicas are identical, whatever their "
            "temperatures. Give --new-momenta to make them differ."
        )
    replicas = [atoms for atoms in inputs.structures for _ in range(options.replicas)]
    dynamics = options.dynamics
    counts = (options.replicas, len(replicas))
    dynamics = replace(dynamics, temperature_K=_for_each_replica("temperature_K", dynamics.temperature_K, *counts))
    if dynamics.pressure_GPa is not None:
        dynamics = replace(dynamics, pressure_GPa=_for_each_replica("pressure_GPa", dynamics.pressure_GPa, *counts))
    return make_simulation(inputs.model, replicas, dynamics, options.backend, options.variant, options.dtype)


def _for_each_replica(name: str, given: ArrayLike, per_structure: int, total: int) -> float | np.ndarray:
    """Take one value for all, one for each replica of every structure, or one for each replica of the whole run."""
    values = np.ravel(given)
    if len(values) == 1:
        return float(values[0])
    if len(values) not in (per_structure, total):
        raise InputError(
            f"{name} has {len(values):,} values; give one, or one for each of the {total:,} replicas (see --replicas).",
            arguments=(name,),
        )
    return np.resize(values, total)


def _take_steps(simulation: Simulation, last_step: int, saved: SavedWork, writer: "_Writer") -> State:
    """Go on from the saved state, if there is one, and return the last state."""
    state = None
    if "state" in saved.state:
        state = _decode_state(saved.state["state"])
    with progress("Molecular dynamics", last_step) as advance:
        advance(saved.done)
        for window in simulation.windows(last_step, state):
            state = window.state
            steps = state.step - saved.done
            backends = saved.backends(simulation.router.used)
            saved.add_arrays(
                steps, _pack_window(window), version=_STATE_VERSION, state=_encode_state(state), backends=backends
            )
            writer.write_window(window.first_record, window.records, window.snapshots)
            advance(steps)
    assert state is not None  # Without a saved state, there is the window of step 0.
    return state


def _encode_state(state: State) -> str:
    """Return the state as text for the saved work's record. That is replaced each time, while its data only grows."""
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **state.to_arrays())
    return base64.b64encode(packed.getvalue()).decode()


def _decode_state(text: str) -> State:
    with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as arrays:
        return State.from_arrays(arrays)


def _pack_window(window: Window) -> list[np.ndarray]:
    snapshots = window.snapshots
    atom_rows = [np.hstack([one.positions, one.momenta, one.forces]) for one in snapshots]
    return [
        np.array(window.first_record),
        window.records,
        np.array([one.step for one in snapshots], np.int64),
        np.array([one.replica for one in snapshots], np.int64),
        np.concatenate([np.zeros((0, 9)), *atom_rows]),
        np.array([one.cell for one in snapshots]),
        np.array([one.observables for one in snapshots]),
    ]


def _unpack_window(problem: Problem, *arrays: np.ndarray) -> tuple[int, np.ndarray, list[Snapshot]]:
    first_record, records, steps, replicas, atom_rows, cells, observables = arrays
    snapshots = []
    start = 0
    for index, replica in enumerate(replicas.tolist()):
        stop = start + problem.replicas["atoms"][replica]
        positions, momenta, forces = map(np.ascontiguousarray, np.hsplit(atom_rows[start:stop], 3))
        snapshots.append(
            Snapshot(int(steps[index]), replica, positions, momenta, forces, cells[index], observables[index])
        )
        start = stop
    return int(first_record), records, snapshots


def _last_steps(state: State) -> np.ndarray:
    """Return the step that each replica's part of the state belongs to. One that blew up keeps the step before."""
    has_blown_up = ~np.isin(state.stop_reasons, (types.RUNNING, types.SPREAD_PASSED))
    return np.where(state.stop_reasons == types.RUNNING, state.step, state.stop_steps - has_blown_up)


def _last_snapshots(problem: Problem, state: State) -> Iterator[Snapshot]:
    for replica, step in enumerate(_last_steps(state).tolist()):
        yield take_snapshot(state, step, replica, problem.system.batch.starts)


def _title(dynamics: Dynamics, replica_count: int) -> str:
    title = f"{dynamics.ensemble.upper()} dynamics, in steps of {dynamics.timestep_fs:g} fs"
    if replica_count > MAX_CURVES:
        title += f": the first {MAX_CURVES} of {replica_count:,} replicas"
    return title


class _Observables:
    """Turns the back ends' observables into the table's columns, the plot's panels and the frames' labels."""

    def __init__(self, problem: Problem, inputs: Inputs, dynamics: Dynamics) -> None:
        self.problem = problem
        self.timestep_fs = dynamics.timestep_fs
        self._inputs = inputs
        self._dynamics = dynamics
        self._kelvin_per_ev = 2 / (BOLTZMANN * np.maximum(problem.system.degrees_of_freedom, 1))
        unit = column_unit(inputs.energy_unit)
        self.columns = [f"potential_energy_{unit}", f"kinetic_energy_{unit}", f"total_energy_{unit}", "temperature_K"]
        self._has_cells = bool(problem.system.batch.pbc.all(axis=1).any())
        if self._has_cells:
            self.columns += ["pressure_GPa", "volume_angstrom3"]
        if problem.potential.is_ensemble:
            self.columns.append(f"max_force_spread_{unit}_per_angstrom")

    def convert(self, record: np.ndarray) -> np.ndarray:
        """Return (replicas, columns) for one record."""
        factor = self._inputs.units_per_ev
        potential, kinetic = record[:, types.POTENTIAL_ENERGY], record[:, types.KINETIC_ENERGY]
        values = [potential * factor, kinetic * factor, (potential + kinetic) * factor, kinetic * self._kelvin_per_ev]
        if self._has_cells:
            values += [record[:, types.PRESSURE] / GIGAPASCAL, record[:, types.VOLUME]]
        if self.problem.potential.is_ensemble:
            values.append(record[:, types.SPREAD] * factor)
        return np.column_stack(values)

    def panels(self) -> list[Panel]:
        unit = self._inputs.energy_unit
        potential, _, total, temperature, *_ = self.columns
        panels = [
            Panel(potential, f"change of potential\nenergy ({unit})", is_relative=True),
            Panel(total, f"change of total\nenergy ({unit})", is_relative=True),
            Panel(temperature, "temperature (K)"),
        ]
        if self._dynamics.ensemble == "npt":
            panels += [Panel("pressure_GPa", "pressure (GPa)"), Panel("volume_angstrom3", "volume (Å³)")]
        if self.problem.potential.is_ensemble:
            limit = self._dynamics.spread_limit
            if limit is not None:
                limit *= self._inputs.units_per_ev
            panels.append(Panel(self.columns[-1], f"largest force\nspread ({unit}/Å)", limit=limit))
        return panels

    def make_atoms(self, snapshot: Snapshot) -> "Atoms":
        frame = make_frame(self.problem, snapshot)
        atoms = frame.structure
        atoms.info |= {
            "replica": int(frame.replica),
            "step": int(frame.step),
            "time_fs": float(frame.step * self.timestep_fs),
            "kinetic_energy": frame.kinetic_energy * self._inputs.units_per_ev,
            "temperature_K": float(frame.kinetic_energy * self._kelvin_per_ev[frame.replica]),
        }
        if frame.force_spread is not None:
            atoms.info["max_force_spread"] = frame.force_spread * self._inputs.units_per_ev
        self._inputs.attach_results(atoms, energy=frame.potential_energy, forces=frame.forces)
        return atoms


class _Writer:
    """Writes frames and records, and keeps the sums for the summary. How steps are cut into windows has no effect."""

    def __init__(self, observables: _Observables, table: EnergyTable, write_frame: Callable[["Atoms"], object]) -> None:
        self._observables = observables
        self._table = table
        self._write_frame = write_frame
        replica_count = len(observables.problem.replicas)
        self._last_frame_steps = np.full(replica_count, -1)
        self.frames = 0
        self.record_counts = np.zeros(replica_count, np.int64)
        self.temperature_sums = np.zeros(replica_count)
        self.first_total_energies = np.zeros(replica_count)
        self.last_total_energies = np.zeros(replica_count)

    def write_window(self, first_record: int, records: np.ndarray, snapshots: Sequence[Snapshot]) -> None:
        for number, record in enumerate(records, first_record):
            self._write_record(number * self._observables.problem.settings.record_every, record)
        for snapshot in snapshots:
            self._write_snapshot(snapshot)

    def write_last_frames(self, state: State) -> None:
        """Write each replica's last good step, unless that was a frame already."""
        for snapshot in _last_snapshots(self._observables.problem, state):
            if snapshot.step > self._last_frame_steps[snapshot.replica]:
                self._write_snapshot(snapshot)

    def _write_record(self, step: int, record: np.ndarray) -> None:
        values = self._observables.convert(record)
        potential_energies, _, total_energies, temperatures, *_ = values.T
        reached = np.flatnonzero(~np.isnan(potential_energies))
        if step == 0:
            self.first_total_energies[:] = total_energies
        self.last_total_energies[reached] = total_energies[reached]
        self.temperature_sums[reached] += temperatures[reached]
        self.record_counts[reached] += 1
        for replica, row in zip(reached.tolist(), values[reached].tolist(), strict=True):
            self._table.add([replica, step, step * self._observables.timestep_fs, *row])

    def _write_snapshot(self, snapshot: Snapshot) -> None:
        self._write_frame(self._observables.make_atoms(snapshot))
        self._last_frame_steps[snapshot.replica] = snapshot.step
        self.frames += 1
