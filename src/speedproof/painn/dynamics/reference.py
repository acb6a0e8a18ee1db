"""Molecular dynamics as a plain loop of NumPy around the model. It defines the step that the other back ends take.

A step is the exact solution of the Langevin equation's friction and noise, and then velocity Verlet. With the
thermostat outside, the momenta at whole steps have Maxwell's distribution in a harmonic potential, whatever the time
step. The barostat is isotropic stochastic cell rescaling (Bernetti and Bussi 2020).
"""

from dataclasses import replace

import numpy as np

from speedproof.device.dispatch import Target
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.dynamics import types
from speedproof.painn.dynamics.noise import normals
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import PRESSURE, RUNNING, SPREAD, VOLUME, State, Window, take_snapshot
from speedproof.painn.types import Batch


class ReferenceBackend:
    """The plain loop. Its model may run on any target, with any variant."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self._problem = problem
        self._target = target

    def advance(self, state: State, steps: int) -> Window:
        """Take `steps` steps with the replicas that are running."""
        settings = self._problem.settings
        window = Window.after(state, steps, settings.record_every)
        now = window.state
        for step in range(state.step + 1, state.step + steps + 1):
            spread_was_low = now.observables[:, SPREAD] <= settings.frame_spread
            with np.errstate(all="ignore"):  # A replica that overflows is stopped.
                advanced = self._take_step(now, step)
            if step % settings.record_every == 0:
                row = step // settings.record_every - window.first_record
                window.records[row, advanced] = now.observables[advanced]
            is_frame = spread_was_low & (now.observables[:, SPREAD] > settings.frame_spread)
            if settings.frame_every and step % settings.frame_every == 0:
                is_frame[advanced] = True
            for replica in np.flatnonzero(is_frame).tolist():
                window.snapshots.append(take_snapshot(now, step, replica, self._problem.system.batch.starts))
        return window

    def _take_step(self, state: State, step: int) -> np.ndarray:
        """Advance `state` in place, and return the replicas that have reached `step`."""
        # If a replica fails before its forces are known, the others start the step again without it.
        while len(state.running) > 0:
            replicas = state.running
            atoms, batch = self._problem.select(replicas, state.positions, state.cells)
            batch, momenta, reasons = self._move(state, step, replicas, atoms, batch)
            if not reasons.any():
                try:
                    return self._finish(state, step, replicas, atoms, batch, momenta)
                except StructureError as error:
                    reasons[error.index] = types.stop_reason_for(error)
            _stop(state, step, replicas, reasons)
        return state.running

    def _move(
        self, state: State, step: int, replicas: np.ndarray, atoms: np.ndarray, batch: Batch
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """Return the batch after the step, the momenta half way through it, and the reasons to stop."""
        system, settings = self._problem.system, self._problem.settings
        constants = self._problem.replicas[replicas]
        owners = batch.owners
        masses = system.masses[atoms, None]
        is_free = system.is_free[atoms]
        positions, cells, momenta = batch.positions, batch.cells, state.momenta[atoms]
        reasons = np.full(len(replicas), RUNNING)

        if settings.damping < 1:
            places = atoms - constants["start"][owners]
            noise = normals(constants["key"][owners], places, replicas[owners], types.THERMOSTAT_STREAM, step)
            width = np.sqrt((1 - settings.damping**2) * masses * constants["thermal_energy"][owners, None])
            momenta = settings.damping * momenta + width * noise * is_free
        momenta = momenta + settings.timestep / 2 * state.forces[atoms] * is_free

        if settings.barostat_gain > 0:
            pressures, volumes = state.observables[replicas, PRESSURE], state.observables[replicas, VOLUME]
            noise = normals(constants["key"], 0, replicas, types.BAROSTAT_STREAM, step)[:, 0]
            strain = settings.barostat_gain * (pressures - constants["pressure"])  # The change of log(volume).
            strain += np.sqrt(2 * settings.barostat_gain * constants["thermal_energy"] / volumes) * noise
            scale = np.exp(strain / 3)
            positions = positions * scale[owners, None]
            momenta = momenta / scale[owners, None]
            cells = cells * scale[:, None, None]
            reasons[volumes * scale**3 < constants["min_volume"]] = types.CELL_COLLAPSED
            reasons[volumes * scale**3 > constants["max_volume"]] = types.CELL_EXPLODED

        moves = settings.timestep * momenta / masses
        largest_moves = np.maximum.reduceat(np.linalg.norm(moves, axis=1), batch.starts[:-1])
        reasons[(reasons == RUNNING) & ~(largest_moves <= types.MAX_MOVE_ANGSTROM)] = types.MOVED_TOO_FAR
        return replace(batch, positions=positions + moves, cells=cells), momenta, reasons

    def _finish(
        self, state: State, step: int, replicas: np.ndarray, atoms: np.ndarray, batch: Batch, momenta: np.ndarray
    ) -> np.ndarray:
        """Complete the step with the new forces, and keep it for the replicas that are sound. Return those."""
        system, settings = self._problem.system, self._problem.settings
        forces, energies, virials, spreads = find_forces(self._problem, batch, self._target)
        momenta = momenta + settings.timestep / 2 * forces * system.is_free[atoms]
        observables = observe(batch, momenta, system.masses[atoms], energies, virials, spreads)

        reasons = np.full(len(replicas), RUNNING)
        reasons[spreads > settings.stop_spread] = types.SPREAD_PASSED
        is_too_hot = observables[:, types.KINETIC_ENERGY] > self._problem.replicas["max_kinetic_energy"][replicas]
        reasons[is_too_hot] = types.TOO_HOT
        _stop(state, step, replicas, reasons)

        is_kept = ~is_too_hot
        state.cells[replicas[is_kept]] = batch.cells[is_kept]
        state.observables[replicas[is_kept]] = observables[is_kept]
        is_kept_atom = is_kept[batch.owners]
        for array, values in ((state.positions, batch.positions), (state.momenta, momenta), (state.forces, forces)):
            array[atoms[is_kept_atom]] = values[is_kept_atom]
        return replicas[is_kept]


def find_forces(problem: Problem, batch: Batch, target: Target) -> tuple[np.ndarray, ...]:
    """Return the forces; and each structure's energy, trace of the virial and largest spread. All are in eV and Å."""
    prediction = problem.potential.evaluate(batch, target)
    first = problem.potential.members[0]
    to_force = first.ev_per_unit / first.angstrom_per_unit
    spreads = np.zeros(len(batch))
    if prediction.force_spread is not None:
        spreads = np.maximum.reduceat(prediction.force_spread, batch.starts[:-1]) * to_force
    virials = np.trace(prediction.virials, axis1=1, axis2=2) * first.ev_per_unit
    return prediction.forces * to_force, prediction.energies * first.ev_per_unit, virials, spreads


def observe(
    batch: Batch,
    momenta: np.ndarray,
    masses: np.ndarray,
    energies: np.ndarray,
    virials: np.ndarray,
    spreads: np.ndarray,
) -> np.ndarray:
    """Return the observables of each structure."""
    kinetic_energies = np.bincount(batch.owners, np.square(momenta).sum(axis=1) / (2 * masses), len(batch))
    volumes = np.where(batch.pbc.all(axis=1), np.abs(np.linalg.det(batch.cells)), np.nan)
    pressures = (2 * kinetic_energies - virials) / (3 * volumes)  # A positive virial is a tension.
    return np.stack([energies, kinetic_energies, pressures, volumes, spreads], axis=1)


def _stop(state: State, step: int, replicas: np.ndarray, reasons: np.ndarray) -> None:
    state.stop_reasons[replicas] = reasons
    state.stop_steps[replicas[reasons != RUNNING]] = step
