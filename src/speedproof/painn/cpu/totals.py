"""What some models do to the network's energies on the CPU: add a pair term, average over the atoms, and scale.

This follows the readout, block by block. A plain model skips it.
"""

import math

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, advance, pointer
from speedproof.cpu.simd import LANES, load, maximum, splat, store, sum_lanes
from speedproof.cpu.vector_maths import power_of_two
from speedproof.painn.cpu.edges import AtomArrays, EdgeArrays
from speedproof.painn.cpu.storage import Network, layer_gradients
from speedproof.painn.network.filter_table import TERMS
from speedproof.painn.network.pair_table import (
    COEFFICIENTS,
    ELEMENTS,
    ENVELOPE,
    ENVELOPE_PIECES,
    ENVELOPE_START,
    EXPONENTS,
    LENGTH,
    PIECES_PER_LENGTH,
    POWER,
)

_LOG2_E = math.log2(math.e)
_MIN_EXPONENT = -60.0  # Of 2. So small a term is as good as zero, and a far smaller one would be denormal.


@helper
def _envelope_and_slope(table: Pointer, d: float) -> tuple[float, float]:
    """Return the pair term's envelope, and its derivative for d."""
    d_in_pieces = (d - table[ENVELOPE_START]) * table[PIECES_PER_LENGTH]
    if d_in_pieces <= 0:
        return 1.0, 0.0
    # The length was rounded to float32, so an edge just inside the cutoff may seem to be just beyond it.
    if d_in_pieces > ENVELOPE_PIECES * (1 + 1e-6):
        return 0.0, 0.0
    piece = min(int(d_in_pieces), ENVELOPE_PIECES - 1)
    t = d_in_pieces - piece - 0.5
    value = slope = 0.0
    for term in range(TERMS):
        slope = slope * t + value
        value = value * t + table[ENVELOPE + piece * TERMS + term]
    return value, slope * table[PIECES_PER_LENGTH]


@helper
def _pair_energy_and_slope(table: Pointer, receiver: int, sender: int, d: float) -> tuple[float, float]:
    """Return the energy of one edge between two elements, and its derivative for d. `PairTerm` has the formula."""
    i = advance(table, ELEMENTS + 2 * receiver)
    j = advance(table, ELEMENTS + 2 * sender)
    power = np.float64(table[POWER])
    inverse_d = 1 / d
    if power == int(power):  # Repeated squaring is several times as quick as a real power.
        bare = (table[LENGTH] * inverse_d) ** int(power)
    else:
        bare = (table[LENGTH] * inverse_d) ** power
    bare *= i[0] * j[0]

    # Each lane takes one exponential.
    rates = load(table, EXPONENTS, LANES) * splat(i[1] + j[1], LANES)
    exponents = maximum(rates * splat(-_LOG2_E * d, LANES), splat(_MIN_EXPONENT, LANES))
    terms = load(table, COEFFICIENTS, LANES) * power_of_two(exponents)
    screened = bare * sum_lanes(terms)
    screened_slope = -bare * sum_lanes(terms * rates) - screened * power * inverse_d

    envelope, envelope_slope = _envelope_and_slope(table, d)
    return screened * envelope, screened_slope * envelope + screened * envelope_slope


@helper
def _first_slot(structure: int, order: Pointer, owners: Pointer, group_size: int) -> int:
    """Return the first slot of a group that belongs to `structure` or to a later one, by bisection."""
    low, high = 0, group_size
    while low < high:
        middle = (low + high) // 2
        if owners[order[middle]] < structure:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def finish_energies(
    net: Network,
    start: int,
    rows: int,
    group: tuple[int, int],
    atoms: AtomArrays,
    edges: EdgeArrays,
    elements: Pointer,
    arena: Pointer,
    energies: Pointer,
) -> None:
    """Complete the energies of a block, and the gradients with which its backward pass starts.

    `group` is the group's first slot and its size. An atom writes only to its own edges, so threads can share this.
    """
    F = net.features
    group_start, group_size = group
    order = advance(atoms.order, group_start)
    gradients = layer_gradients(arena, group_size * F, net.layers - 1)
    table = pointer(net.pair_table_address, np.float32)
    averaged_offsets = pointer(net.averaged_offsets_address, np.float64)

    for atom in range(start, start + rows):
        structure = atoms.owners[order[atom]]
        atom_count = 1
        if net.is_averaged or net.averaged_offsets_address != 0:
            atom_count = _first_slot(structure + 1, order, atoms.owners, group_size)
            atom_count -= _first_slot(structure, order, atoms.owners, group_size)
        share = 1.0
        if net.is_averaged:
            share = 1 / atom_count
            for at in range(atom * 4 * F, atom * 4 * F + F, LANES):
                store(gradients, at, load(gradients, at, LANES) * splat(share, LANES))

        energy = energies[atom]
        if net.pair_table_address != 0:
            slope_factor = share * net.cutoff / net.table_pieces  # An edge's gradient is for t, not for d.
            for edge in range(edges.starts[atom], edges.stops[atom]):
                sender = elements[edges.links[2 * edge]]
                pair_energy, slope = _pair_energy_and_slope(
                    table, elements[atom], sender, np.float64(edges.lengths[edge])
                )
                energy += pair_energy
                edges.gradients[4 * edge] += slope * slope_factor

        energy *= share * net.energy_scale
        if net.averaged_offsets_address != 0:
            energy += averaged_offsets[elements[atom]] / atom_count
        energies[atom] = energy
