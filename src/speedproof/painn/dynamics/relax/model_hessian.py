"""A guess of a structure's Hessian from its geometry alone, after Lindh, Bernhardsson, Karlström and Malmqvist (1995).

A bond is a hundred times as stiff as a torsion, and plain L-BFGS spends most of its steps on learning that. The guess
puts a spring on each bond, angle and torsion, which weakens smoothly as its atoms part. It changes only the path to a
minimum, so it needn't be accurate.

The matrix is Bᵀ B plus a small multiple of the identity. A row of B is the gradient of one bond length or angle, times
the root of its spring constant. B is sparse, and conjugate gradients need only products with it. So time and memory
grow in proportion to the number of atoms.
"""

import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.painn.dynamics.relax.state import Record, constrain
from speedproof.painn.dynamics.relax.vectors import (
    Triple,
    add,
    assign,
    combine,
    cross,
    dot,
    inner,
    load,
    load_matrix,
    norm,
    scale,
    store,
    subtract,
    transform,
)

BOND_SEARCH_ANGSTROM = 3.3
"""Beyond this distance no pair has a spring worth counting."""

# Lindh's parameters, converted from atomic units. The tables are by period: the first, the second, and any later one.
_BOHR = 0.529177
_HARTREE = 27.2114
_DECAYS = np.array([[1.0, 0.3949, 0.3949], [0.3949, 0.28, 0.28], [0.3949, 0.28, 0.28]]) / _BOHR**2
_BOND_LENGTHS = np.array([[1.35, 2.10, 2.53], [2.10, 2.87, 3.40], [2.53, 3.40, 3.40]]) * _BOHR
_STRETCH = 0.45 * _HARTREE / _BOHR**2
_BEND = 0.15 * _HARTREE
_TWIST = 0.005 * _HARTREE

_FLOOR = 0.2  # In eV/Å². Every direction is at least this stiff, so the matrix has an inverse.
# In 1/Å. While forces are large, they hide which way the soft directions slope. So those wait until the stiff ones have
# relaxed, as they do on the path of steepest descent, and the structure stays in the basin where it started.
_FLOOR_PER_FORCE = 3.0
_MIN_LOG_STRENGTH = math.log(0.01)  # A bond's strength is 1 at its usual length.
_MIN_COVALENT_STRENGTH = 0.15  # Weaker bonds are in no angle or torsion.
_MAX_COVALENT_BONDS = 6  # An atom with more is held in place by the bonds alone.
_MIN_SINE = 0.2  # An angle that is straighter than this has no plane.
_MIN_LENGTH_ANGSTROM = 0.3

_SOLVER_TOLERANCE = 0.02
_MAX_SOLVER_STEPS = 60


class Springs(NamedTuple):
    """The rows of B. Each has a few entries: a row of the coordinates, and three values."""

    sizes: np.ndarray  # The number of springs so far, and of their entries.
    stops: np.ndarray  # Where each spring's entries end.
    rows: np.ndarray
    values: np.ndarray
    strain_gradient: np.ndarray  # Of the spring that is being written.
    first_cell_row: int
    floor: float  # The multiple of the identity.
    strain_scale: float  # One over the strain's length, or zero if the cell is fixed.


class _Covalent(NamedTuple):
    """Each atom's strong bonds, in `_MAX_COVALENT_BONDS` slots."""

    counts: np.ndarray
    partners: np.ndarray
    strengths: np.ndarray
    vectors: np.ndarray


@helper
def _add_entry(springs: Springs, atom: int, gradient: Triple, position: Triple) -> None:
    """Add an atom to the current spring. `position` is that of its image, relative to any one point of the spring."""
    entry = springs.sizes[1]
    springs.rows[entry] = atom
    store(springs.values, entry, gradient)
    springs.sizes[1] = entry + 1
    if springs.strain_scale > 0:
        total = springs.strain_gradient
        for axis in range(3):
            store(total, axis, add(load(total, axis), scale(position[axis], gradient)))


@helper
def _end_spring(springs: Springs) -> None:
    if springs.strain_scale > 0:
        for axis in range(3):
            entry = springs.sizes[1] + axis
            springs.rows[entry] = springs.first_cell_row + axis
            store(springs.values, entry, scale(springs.strain_scale, load(springs.strain_gradient, axis)))
            store(springs.strain_gradient, axis, (0.0, 0.0, 0.0))
        springs.sizes[1] += 3
    springs.stops[springs.sizes[0]] = springs.sizes[1]
    springs.sizes[0] += 1


@helper
def _period(number: int) -> int:
    return int(number > 2) + int(number > 10)


@subroutine
def _measure_bonds(
    record: Record, numbers: np.ndarray, positions: np.ndarray, bonds: tuple
) -> tuple[np.ndarray, np.ndarray, _Covalent]:
    """Return the strength and the vector of each listed pair, and the covalent bonds among them."""
    offsets, partners, shifts = bonds
    atom_count = record.atom_count
    first = record.first_bonded_atom
    cell = load_matrix(record.cell, 0)
    strengths = np.zeros(offsets[first + atom_count] - offsets[first])
    vectors = np.empty(3 * len(strengths))
    slots = atom_count * _MAX_COVALENT_BONDS
    covalent = _Covalent(
        np.zeros(atom_count, np.int64), np.empty(slots, np.int64), np.empty(slots), np.empty(3 * slots)
    )

    for i in range(atom_count):
        count = 0
        for pair in range(offsets[first + i], offsets[first + i + 1]):
            j = partners[pair] - first
            r = add(subtract(load(positions, j), load(positions, i)), transform(load(shifts, pair), cell))
            periods = (_period(numbers[i]), _period(numbers[j]))
            log_strength = _DECAYS[periods] * (_BOND_LENGTHS[periods] ** 2 - dot(r, r))
            if log_strength < _MIN_LOG_STRENGTH or dot(r, r) < _MIN_LENGTH_ANGSTROM**2:
                continue
            strength = math.exp(log_strength)
            strengths[pair - offsets[first]] = strength
            store(vectors, pair - offsets[first], r)
            if strength > _MIN_COVALENT_STRENGTH:
                if count < _MAX_COVALENT_BONDS:
                    slot = i * _MAX_COVALENT_BONDS + count
                    covalent.partners[slot] = j
                    covalent.strengths[slot] = strength
                    store(covalent.vectors, slot, r)
                count += 1
        if count <= _MAX_COVALENT_BONDS:
            covalent.counts[i] = count
    return strengths, vectors, covalent


@helper
def _add_bend(springs: Springs, atoms: tuple[int, int, int], arms: tuple[Triple, Triple], a: Triple, b: Triple) -> None:
    """Add a spring whose gradients at the two ends are `a` and `b`. The second of `atoms` is the apex."""
    _add_entry(springs, atoms[0], a, arms[0])
    _add_entry(springs, atoms[1], scale(-1.0, add(a, b)), (0.0, 0.0, 0.0))
    _add_entry(springs, atoms[2], b, arms[1])
    _end_spring(springs)


@subroutine
def _add_angles(springs: Springs, covalent: _Covalent, apex: int) -> None:
    first = apex * _MAX_COVALENT_BONDS
    for one in range(first, first + covalent.counts[apex]):
        for other in range(first, one):
            u, v = load(covalent.vectors, one), load(covalent.vectors, other)
            atoms = (covalent.partners[one], apex, covalent.partners[other])
            root = math.sqrt(_BEND * covalent.strengths[one] * covalent.strengths[other])
            normal = cross(u, v)
            is_straight = dot(normal, normal) < _MIN_SINE**2 * dot(u, u) * dot(v, v)
            if is_straight:  # Any plane through the line will do.
                normal = cross(u, (1.0, 0.0, 0.0))
                if 2 * u[0] ** 2 > dot(u, u):
                    normal = cross(u, (0.0, 1.0, 0.0))
            normal = scale(root / norm(normal), normal)
            a, b = scale(1 / dot(u, u), cross(u, normal)), scale(1 / dot(v, v), cross(normal, v))
            _add_bend(springs, atoms, (u, v), a, b)
            if is_straight and dot(u, v) < 0:  # A straight chain also bends out of that plane.
                _add_bend(springs, atoms, (u, v), scale(1 / norm(u), normal), scale(1 / norm(v), normal))


@subroutine
def _add_torsions(springs: Springs, covalent: _Covalent, j: int, middle: int) -> None:
    """Add the torsions i-j-k-m around the bond in the slot `middle`, which goes from j to k."""
    k = covalent.partners[middle]
    axis = load(covalent.vectors, middle)
    squared_length = dot(axis, axis)
    for near in range(j * _MAX_COVALENT_BONDS, j * _MAX_COVALENT_BONDS + covalent.counts[j]):
        i, u = covalent.partners[near], load(covalent.vectors, near)
        near_normal = cross(u, axis)
        if dot(near_normal, near_normal) < _MIN_SINE**2 * dot(u, u) * squared_length:  # Also the middle bond itself.
            continue
        for far in range(k * _MAX_COVALENT_BONDS, k * _MAX_COVALENT_BONDS + covalent.counts[k]):
            m, v = covalent.partners[far], load(covalent.vectors, far)
            # Inside a network, such as diamond's, torsions are many, and the angles leave them little to hold.
            if covalent.counts[i] != 1 and covalent.counts[m] != 1:
                continue
            far_normal = cross(v, axis)
            if dot(far_normal, far_normal) < _MIN_SINE**2 * dot(v, v) * squared_length:
                continue
            strength = covalent.strengths[near] * covalent.strengths[middle] * covalent.strengths[far]
            root = math.sqrt(_TWIST * strength * squared_length)
            at_i = scale(root / dot(near_normal, near_normal), near_normal)
            at_m = scale(-root / dot(far_normal, far_normal), far_normal)
            # The middle atoms' gradients cancel the net force and the net torque of those at the ends.
            lever = add(scale(dot(u, axis) / squared_length, at_i), scale(dot(v, axis) / squared_length, at_m))
            _add_entry(springs, i, at_i, u)
            _add_entry(springs, j, subtract(lever, at_i), (0.0, 0.0, 0.0))
            _add_entry(springs, k, scale(-1.0, add(lever, at_m)), axis)
            _add_entry(springs, m, at_m, add(axis, v))
            _end_spring(springs)


@subroutine
def make_springs(record: Record, numbers: np.ndarray, positions: np.ndarray, bonds: tuple) -> Springs:
    """Return B for one structure. `bonds` is a neighbour list: offsets by atom, partners, and flat shifts."""
    strengths, vectors, covalent = _measure_bonds(record, numbers, positions, bonds)
    offsets, partners, _ = bonds
    first = record.first_bonded_atom

    most_springs = len(strengths)
    for j in range(record.atom_count):
        count = covalent.counts[j]
        most_springs += count * (count - 1)
        for slot in range(j * _MAX_COVALENT_BONDS, j * _MAX_COVALENT_BONDS + count):
            if covalent.partners[slot] > j:
                most_springs += count * covalent.counts[covalent.partners[slot]]
    most_entries = (4 + 3 * record.has_cell) * most_springs
    springs = Springs(
        np.zeros(2, np.int64),
        np.empty(most_springs, np.int64),
        np.empty(most_entries, np.int64),
        np.empty(3 * most_entries),
        np.zeros(9),
        record.atom_count,
        _FLOOR + _FLOOR_PER_FORCE * record.max_force,
        record.has_cell / record.strain_length,
    )

    for i in range(record.atom_count):
        for pair in range(offsets[first + i], offsets[first + i + 1]):
            j = partners[pair] - first
            stiffness = _STRETCH * strengths[pair - offsets[first]]
            if j < i or stiffness == 0:  # The list has each bond both ways round.
                continue
            if j == i:
                stiffness /= 2
            r = load(vectors, pair - offsets[first])
            gradient = scale(math.sqrt(stiffness / dot(r, r)), r)
            _add_entry(springs, i, scale(-1.0, gradient), (0.0, 0.0, 0.0))
            _add_entry(springs, j, gradient, r)
            _end_spring(springs)
        _add_angles(springs, covalent, i)
        for slot in range(i * _MAX_COVALENT_BONDS, i * _MAX_COVALENT_BONDS + covalent.counts[i]):
            if covalent.partners[slot] > i:
                _add_torsions(springs, covalent, i, slot)
    return springs


@subroutine
def apply_hessian(springs: Springs, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the model Hessian times `vector`."""
    assign(out, springs.floor, vector)
    rows, values = springs.rows, springs.values
    start = 0
    for spring in range(springs.sizes[0]):
        stop = springs.stops[spring]
        extension = 0.0
        for entry in range(start, stop):
            extension += dot(load(values, entry), load(vector, rows[entry]))
        for entry in range(start, stop):
            store(out, rows[entry], add(load(out, rows[entry]), scale(extension, load(values, entry))))
        start = stop


@subroutine
def solve(springs: Springs, record: Record, is_free: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by the inverse of the model Hessian times it, among the moves that are allowed.

    Conjugate gradients give a downhill direction however early they stop.
    """
    residual, direction, product = vector.copy(), vector.copy(), np.empty(len(vector))
    assign(vector, 0.0, vector)
    squared_norm = inner(residual, residual)
    target = _SOLVER_TOLERANCE**2 * squared_norm
    for _ in range(_MAX_SOLVER_STEPS):
        if not squared_norm > target:
            break
        apply_hessian(springs, direction, product)
        constrain(record, is_free, product)
        length = squared_norm / inner(direction, product)
        combine(vector, 1.0, vector, length, direction)
        combine(residual, 1.0, residual, -length, product)
        previous, squared_norm = squared_norm, inner(residual, residual)
        combine(direction, 1.0, residual, squared_norm / previous, direction)
