"""The two halves of a step, before and after the forces, for a group of replicas. `reference.py` explains them.

A step is worked out in the group's `Trial`, and copied into the state only for a replica that is still sound. So a
replica that blows up keeps its last good step, and the others can repeat a step without it.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, kernel, subroutine
from speedproof.cpu.philox import LOW_WORD, philox
from speedproof.painn.dynamics.types import (
    BAROSTAT_STREAM,
    CELL_COLLAPSED,
    CELL_EXPLODED,
    KINETIC_ENERGY,
    MAX_MOVE_ANGSTROM,
    MOVED_TOO_FAR,
    NOT_FINITE,
    OBSERVABLES,
    POTENTIAL_ENERGY,
    PRESSURE,
    RUNNING,
    SPREAD,
    SPREAD_PASSED,
    THERMOSTAT_STREAM,
    TOO_HOT,
    VOLUME,
    Settings,
)


class Constants(NamedTuple):
    """What stays the same during a simulation, for the whole batch."""

    settings: Settings
    replicas: np.ndarray  # A `REPLICA` for each.
    masses: np.ndarray
    is_free: np.ndarray
    energy_offsets: np.ndarray  # For each replica.
    ev_per_unit: np.ndarray  # For each model.
    units_per_angstrom: np.ndarray  # For each model.


class WindowArrays(NamedTuple):
    """The fields of a `Window` and its `State`, for the whole batch. Each group writes to its own replicas."""

    positions: np.ndarray
    momenta: np.ndarray
    forces: np.ndarray
    cells: np.ndarray
    observables: np.ndarray
    stop_reasons: np.ndarray
    stop_steps: np.ndarray
    records: np.ndarray
    first_record: int


class Trial(NamedTuple):
    """A group's step in the making. Its atoms and structures are numbered from 0."""

    replicas: np.ndarray  # For each structure, its index in the whole batch.
    starts: np.ndarray
    positions: np.ndarray
    momenta: np.ndarray
    forces: np.ndarray
    cells: np.ndarray
    is_frame: np.ndarray  # For each structure: whether the last step is to be saved.
    # Each model's results, in its own units. The first axis is the model.
    model_energies: np.ndarray
    model_forces: np.ndarray
    model_virials: np.ndarray


@helper
def _uniform(word: np.uint64) -> float:
    return (np.int64(word & LOW_WORD) + 0.5) * 2.0**-32


@subroutine
def _normals(key: np.uint64, atom: int, replica: int, stream: int, step: int) -> tuple[float, float, float]:
    """Return the same three numbers as `noise.normals`."""
    a, b, c, d = philox(atom, replica, stream + 4 * (step >> 32), step, key)
    first_radius = math.sqrt(-2 * math.log(_uniform(a)))
    second_radius = math.sqrt(-2 * math.log(_uniform(c)))
    angle = 2 * math.pi * _uniform(b)
    z = second_radius * math.cos(2 * math.pi * _uniform(d))
    return first_radius * math.cos(angle), first_radius * math.sin(angle), z


@kernel
def move(constants: Constants, window: WindowArrays, trial: Trial, step: int) -> bool:
    """Fill the trial's positions and cells, and its momenta half way. Return False if a replica has stopped."""
    settings = constants.settings
    are_sound = True
    for structure in range(len(trial.replicas)):
        replica = trial.replicas[structure]
        setup = constants.replicas[replica]
        reason = RUNNING

        scale = 1.0
        if settings.barostat_gain > 0:
            volume = window.observables[replica, VOLUME]
            noise = _normals(setup.key, 0, replica, np.int64(BAROSTAT_STREAM), step)
            strain = settings.barostat_gain * (window.observables[replica, PRESSURE] - setup.pressure)
            strain += math.sqrt(2 * settings.barostat_gain * setup.thermal_energy / volume) * noise[0]
            scale = math.exp(strain / 3)
            if volume * scale**3 < setup.min_volume:
                reason = CELL_COLLAPSED
            elif volume * scale**3 > setup.max_volume:
                reason = CELL_EXPLODED
        for row in range(3):
            for axis in range(3):
                trial.cells[structure, row, axis] = window.cells[replica, row, axis] * scale

        for index in range(setup.atoms):
            atom = setup.start + index
            trial_atom = trial.starts[structure] + index
            mass = constants.masses[atom]
            noise = (0.0, 0.0, 0.0)
            if settings.damping < 1:
                noise = _normals(setup.key, index, replica, np.int64(THERMOSTAT_STREAM), step)
            width = math.sqrt((1 - settings.damping**2) * mass * setup.thermal_energy)
            squared_move = 0.0
            for axis in range(3):
                momentum = 0.0
                if constants.is_free[atom, axis]:
                    momentum = settings.damping * window.momenta[atom, axis] + width * noise[axis]
                    momentum = (momentum + settings.timestep / 2 * window.forces[atom, axis]) / scale
                distance = settings.timestep * momentum / mass
                trial.momenta[trial_atom, axis] = momentum
                trial.positions[trial_atom, axis] = window.positions[atom, axis] * scale + distance
                squared_move += distance * distance
            if reason == RUNNING and not squared_move <= MAX_MOVE_ANGSTROM**2:
                reason = MOVED_TOO_FAR

        if reason != RUNNING:
            window.stop_reasons[replica] = reason
            window.stop_steps[replica] = step
            are_sound = False
    return are_sound


@helper
def _mean_force(constants: Constants, trial: Trial, atom: int, axis: int) -> tuple[float, float]:
    """Return the mean and the variance over the models of one component of a force, in eV/Å."""
    models = len(constants.ev_per_unit)
    total = 0.0
    for model in range(models):
        to_force = constants.ev_per_unit[model] * constants.units_per_angstrom[model]
        total += trial.model_forces[model, atom, axis] * to_force
    mean = total / models
    squares = 0.0
    for model in range(models):
        to_force = constants.ev_per_unit[model] * constants.units_per_angstrom[model]
        squares += (trial.model_forces[model, atom, axis] * to_force - mean) ** 2
    return mean, squares / models


@helper
def _mean_energy_and_virial(constants: Constants, trial: Trial, structure: int) -> tuple[float, float]:
    """Return the means over the models of the network's energy and of the virial's trace, in eV."""
    models = len(constants.ev_per_unit)
    energy = virial = 0.0
    for model in range(models):
        for atom in range(trial.starts[structure], trial.starts[structure + 1]):
            energy += trial.model_energies[model, atom] * constants.ev_per_unit[model]
        for axis in range(3):
            virial += trial.model_virials[model, structure, axis, axis] * constants.ev_per_unit[model]
    return energy / models, virial / models


@helper
def _volume(cells: np.ndarray, structure: int) -> float:
    """Return a cell's volume, or NaN if it has the zero row of an open axis."""
    determinant = 0.0
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        minor = cells[structure, 1, j] * cells[structure, 2, k] - cells[structure, 1, k] * cells[structure, 2, j]
        determinant += cells[structure, 0, i] * minor
    if determinant == 0:
        return math.nan
    return abs(determinant)


@kernel
def finish(constants: Constants, window: WindowArrays, trial: Trial, step: int) -> bool:
    """Complete the step with the models' results. Return False if a replica has stopped, or a frame is due."""
    settings = constants.settings
    is_quiet = True
    for structure in range(len(trial.replicas)):
        replica = trial.replicas[structure]
        setup = constants.replicas[replica]
        first = trial.starts[structure]

        kinetic_energy = 0.0
        largest_variance = 0.0
        force_sum = 0.0  # Any infinity or NaN shows in it.
        for index in range(setup.atoms):
            atom_variance = 0.0
            for axis in range(3):
                force, variance = _mean_force(constants, trial, first + index, axis)
                trial.forces[first + index, axis] = force
                force_sum += force
                atom_variance += variance
                if constants.is_free[setup.start + index, axis]:
                    trial.momenta[first + index, axis] += settings.timestep / 2 * force
                kinetic_energy += trial.momenta[first + index, axis] ** 2 / (2 * constants.masses[setup.start + index])
            largest_variance = max(largest_variance, atom_variance)
        spread = math.sqrt(largest_variance)
        energy, virial = _mean_energy_and_virial(constants, trial, structure)

        reason = RUNNING
        if not math.isfinite(energy + force_sum):
            reason = NOT_FINITE
        elif kinetic_energy > setup.max_kinetic_energy:
            reason = TOO_HOT
        elif spread > settings.stop_spread:
            reason = SPREAD_PASSED
        if reason != RUNNING:
            window.stop_reasons[replica] = reason
            window.stop_steps[replica] = step
            is_quiet = False
        if reason in (NOT_FINITE, TOO_HOT):
            continue

        is_due = settings.frame_every > 0 and step % settings.frame_every == 0
        if is_due or window.observables[replica, SPREAD] <= settings.frame_spread < spread:
            trial.is_frame[structure] = True
            is_quiet = False

        for axis in range(3):
            for index in range(setup.atoms):
                window.positions[setup.start + index, axis] = trial.positions[first + index, axis]
                window.momenta[setup.start + index, axis] = trial.momenta[first + index, axis]
                window.forces[setup.start + index, axis] = trial.forces[first + index, axis]
            for row in range(3):
                window.cells[replica, row, axis] = trial.cells[structure, row, axis]
        volume = _volume(trial.cells, structure)
        window.observables[replica, POTENTIAL_ENERGY] = energy + constants.energy_offsets[replica]
        window.observables[replica, KINETIC_ENERGY] = kinetic_energy
        window.observables[replica, PRESSURE] = (2 * kinetic_energy - virial) / (3 * volume)
        window.observables[replica, VOLUME] = volume
        window.observables[replica, SPREAD] = spread
        if step % settings.record_every == 0:
            record = step // settings.record_every - window.first_record
            for column in range(OBSERVABLES):
                window.records[record, replica, column] = window.observables[replica, column]
    return is_quiet
