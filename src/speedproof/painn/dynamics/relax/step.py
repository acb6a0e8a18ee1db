"""The kernel that takes the model's answer for each moving structure, and writes the next point to try.

It treats each structure by itself, so a result depends on neither the batch nor the number of threads.
"""

import numpy as np

from speedproof.cpu.jit import kernel, subroutine
from speedproof.painn.dynamics.relax import fire, lbfgs
from speedproof.painn.dynamics.relax.model_hessian import make_springs
from speedproof.painn.dynamics.relax.state import (
    CELL_DIVERGED,
    FORCES_DIVERGED,
    HAS_CONVERGED,
    HISTORY,
    MOVING,
    Record,
    State,
    allowed_strain,
    constrain,
)
from speedproof.painn.dynamics.relax.vectors import (
    Matrix,
    add,
    add_scaled,
    assign,
    combine,
    determinant,
    inner,
    invert_symmetric,
    load,
    load_matrix,
    multiply,
    norm,
    scale,
    store,
    store_matrix,
    transform,
)

MAX_FORCE = 1e3
"""In eV/Å. A structure has blown up if a force passes this, and ten times the largest at its start."""
MAX_STRETCH = 4
"""A cell has blown up if it is stretched so many times, or its volume has shrunk by the square of this."""

_STRAINED_LENGTH_ANGSTROM = 5.0  # A strain counts as the move by which it stretches this length.
_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
_ZERO = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))


@subroutine
def _one_structure(state: State, index: int, uses_lbfgs: bool) -> State:
    """Return views of one structure's part of the arrays."""
    record = state.records[index]
    first, stop = record.first_atom, record.first_atom + record.atom_count
    atoms = slice(3 * first, 3 * stop)
    rows = slice(3 * (first + 3 * index), 3 * (stop + 3 * index + 3))
    memory = rows
    if uses_lbfgs:
        memory = slice(2 * HISTORY * rows.start, 2 * HISTORY * rows.stop)
    return State(
        state.records,
        state.numbers[first:stop],
        state.is_free[atoms],
        state.positions[atoms],
        state.forces[atoms],
        state.coordinates[rows],
        state.gradient[rows],
        state.move[rows],
        state.memory[memory],
    )


@subroutine
def _deformation(record: Record, one: State) -> Matrix:
    """Return 1 + strain, at the end of the move."""
    strain = add_scaled(load_matrix(one.coordinates, record.atom_count), 1.0, load_matrix(one.move, record.atom_count))
    return add_scaled(_IDENTITY, 1 / record.strain_length, strain)


@subroutine
def _largest_row(m: Matrix) -> float:
    return max(norm(m[0]), norm(m[1]), norm(m[2]))


@subroutine
def _move_length(record: Record, move: np.ndarray) -> float:
    """Return how far the fastest atom moves, or the cell if that is more."""
    length = _largest_row(load_matrix(move, record.atom_count)) * _STRAINED_LENGTH_ANGSTROM / record.strain_length
    for atom in range(record.atom_count):
        length = max(length, norm(load(move, atom)))
    return length


@subroutine
def _find_gradient(
    record: Record, one: State, forces: np.ndarray, virial: Matrix, pressure_times_volume: float, out: np.ndarray
) -> float:
    """Set `out` to the enthalpy's gradient in the coordinates, and return the largest force on an atom or the cell."""
    deformation = _deformation(record, one)
    inverse = invert_symmetric(deformation)
    for atom in range(record.atom_count):
        store(out, atom, scale(-1.0, transform(load(forces, atom), deformation)))

    max_force = 0.0
    store_matrix(out, record.atom_count, _ZERO)
    if record.has_cell:
        unbalanced = allowed_strain(record, add_scaled(virial, pressure_times_volume, _IDENTITY))
        store_matrix(out, record.atom_count, add_scaled(_ZERO, 1 / record.strain_length, multiply(inverse, unbalanced)))
        max_force = _largest_row(unbalanced) / record.atom_count  # As in ASE's cell filters.
    constrain(record, one.is_free, out)
    for atom in range(record.atom_count):
        max_force = max(max_force, norm(transform(load(out, atom), inverse)))
    return max_force


@subroutine
def _find_status(record: Record, one: State, max_force: float, fmax: float) -> int:
    if max_force > max(MAX_FORCE, 10 * record.start_max_force):
        return FORCES_DIVERGED
    deformation = _deformation(record, one)
    if _largest_row(deformation) > MAX_STRETCH or determinant(deformation) < 1 / MAX_STRETCH**2:
        return CELL_DIVERGED
    if max_force < fmax:
        return HAS_CONVERGED
    return MOVING


@subroutine
def _write_next_point(record: Record, one: State, positions: np.ndarray, cell: np.ndarray) -> None:
    deformation = _deformation(record, one)
    for atom in range(record.atom_count):
        store(positions, atom, transform(add(load(one.coordinates, atom), load(one.move, atom)), deformation))
    store_matrix(cell, 0, multiply(load_matrix(record.start_cell, 0), deformation))


@kernel
def take_steps(
    start: int, stop: int, step: int, settings: tuple, state_fields: tuple, moving: tuple, answer: tuple, bonds: tuple
) -> int:
    """Step the moving structures from `start` up to `stop`, and return how many of them have now stopped.

    `moving` has their indices, and their batch's starts, positions and cells. The last two are overwritten.
    `answer` has their energies, forces, virials and largest force spreads, in eV and Å. All these arrays are flat.
    """
    uses_lbfgs, has_scaled_energy, fmax, pressure, max_move = settings
    state = State(*state_fields)
    indices, starts, all_positions, all_cells = moving
    energies, all_forces, virials, force_spreads = answer
    stopped_count = 0

    for slot in range(start, stop):
        record = state.records[indices[slot]]
        one = _one_structure(state, indices[slot], uses_lbfgs)
        positions = all_positions[3 * starts[slot] : 3 * starts[slot + 1]]
        forces = all_forces[3 * starts[slot] : 3 * starts[slot + 1]]
        cell = all_cells[9 * slot : 9 * slot + 9]
        virial = load_matrix(virials, 3 * slot)

        volume = record.start_volume * determinant(_deformation(record, one))
        pressure_times_volume = 0.0
        if record.has_cell:
            pressure_times_volume = pressure * volume
        enthalpy = energies[slot] + pressure_times_volume
        gradient = np.empty(len(one.gradient))
        max_force = _find_gradient(record, one, forces, virial, pressure_times_volume, gradient)

        is_kept = True
        if step == 0:
            record.start_max_force = max_force
            record.trust_radius = max_move
        elif uses_lbfgs:
            lbfgs.remember_move(record, one.memory, one.move, one.gradient, gradient)
            slope = inner(gradient, one.move)
            if has_scaled_energy:
                # Such an energy can rise where the forces lead, so the trapezoid rule gives the change from the slopes.
                enthalpy = record.enthalpy + (inner(one.gradient, one.move) + slope) / 2
            is_kept = lbfgs.judge_move(record, enthalpy, slope, _move_length(record, one.move), max_move)

        if is_kept:
            record.status = _find_status(record, one, max_force, fmax)
            if record.status == MOVING or record.status == HAS_CONVERGED:
                combine(one.coordinates, 1.0, one.coordinates, 1.0, one.move)
                assign(one.gradient, 1.0, gradient)
                assign(one.positions, 1.0, positions)
                assign(one.forces, 1.0, forces)
                store_matrix(record.cell, 0, load_matrix(cell, 0))
                store_matrix(record.virial, 0, virial)
                record.volume, record.energy, record.enthalpy = volume, energies[slot], enthalpy
                record.max_force, record.force_spread, record.good_step = max_force, force_spreads[slot], step
            if record.status != MOVING:
                stopped_count += 1
                continue

        if uses_lbfgs:
            springs = make_springs(record, one.numbers, one.positions, bonds)
            lbfgs.propose_move(record, one.memory, springs, one.is_free, one.gradient, one.move)
        else:
            fire.propose_move(record, one.memory, one.gradient, one.move, step)
        record.step_fraction = min(record.trust_radius / _move_length(record, one.move), 1.0)
        assign(one.move, record.step_fraction, one.move)
        _write_next_point(record, one, positions, cell)
    return stopped_count
