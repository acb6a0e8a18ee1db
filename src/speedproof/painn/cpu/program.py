"""The whole network, forwards and backwards, as a program of steps, and the one kernel that runs it.

A small molecule takes the whole program in a single call. Threads that share a large structure run it a few steps at a
time, and wait for each other in between.
"""

from dataclasses import dataclass

import numpy as np

from speedproof.cpu.jit import kernel
from speedproof.cpu.pointers import data_pointer
from speedproof.painn.cpu.atomwise import embed, readout, update, update_back
from speedproof.painn.cpu.edges import AtomArrays, EdgeArrays, add_forces, make_edges
from speedproof.painn.cpu.messages import context, message, message_back
from speedproof.painn.cpu.storage import Network
from speedproof.painn.cpu.totals import finish_energies

EDGES, EMBEDDING, CONTEXT, MESSAGE, UPDATE, READOUT, UPDATE_BACK, MESSAGE_BACK, FORCES = range(9)
STEPS_THAT_NEED_ALL_ATOMS = (MESSAGE, MESSAGE_BACK, FORCES)
"""These touch the values of other atoms, so every thread must have finished the steps before them."""

BLOCK_ATOMS = 48
"""So many atoms take a step together, while its weights are in the cache."""

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """The steps in order, as (step, layer) rows, and for each the stage under which the report books its time."""

    steps: np.ndarray
    stage_names: list[str]


def make_program(layers: int) -> Program:
    """List the steps of a network with so many layers."""
    rows = [("Edge vectors", EDGES, 0), ("Embedding", EMBEDDING, 0)]
    for layer in range(layers):
        if layer > 0:  # The first layer's context is a table.
            rows.append((f"Message {layer}", CONTEXT, layer))
        rows.append((f"Message {layer}", MESSAGE, layer))
        rows.append((f"Update {layer}", UPDATE, layer))
    rows.append(("Readout", READOUT, 0))
    for layer in reversed(range(layers)):
        rows.append(("Forces", UPDATE_BACK, layer))
        rows.append(("Forces", MESSAGE_BACK, layer))
    rows.append(("Forces", FORCES, 0))
    return Program(np.array([(step, layer) for _, step, layer in rows]), [name for name, _, _ in rows])


@kernel
def run_steps(
    network_fields: tuple,
    steps: np.ndarray,
    ranges: tuple[int, int, int, int],
    inputs: Arrays,
    edge_buffers: Arrays,
    work_buffers: Arrays,
    outputs: Arrays,
) -> bool:
    """Take some atoms of a group through `steps`. Return False if two atoms are at one position.

    The arguments are plain tuples, whose types Numba recognises much faster than those of named ones.
    """
    net = Network(*network_fields)
    group_start, group_size, start, stop = ranges
    positions, cells, owners, slot_elements, order, offsets, pairs = inputs
    stops, links, geometry, gradients, lengths = edge_buffers
    slot_energies, forces, virials = outputs

    atoms = AtomArrays(
        data_pointer(positions), data_pointer(cells), data_pointer(owners), data_pointer(order), data_pointer(pairs)
    )
    edges = EdgeArrays(
        data_pointer(offsets[group_start:]),
        data_pointer(stops[group_start:]),
        data_pointer(links),
        data_pointer(geometry),
        data_pointer(gradients),
        data_pointer(lengths),
    )
    elements = data_pointer(slot_elements[group_start:])
    arena = data_pointer(work_buffers[0])
    scratch = data_pointer(work_buffers[1])
    plane = group_size * net.features

    for index in range(len(steps)):
        step = steps[index, 0]
        layer = steps[index, 1]
        for block in range(start, stop, BLOCK_ATOMS):
            rows = min(BLOCK_ATOMS, stop - block)
            if step == EDGES:
                if not make_edges(net, block, block + rows, group_start, atoms, edges):
                    return False
            elif step == EMBEDDING:
                embed(net, block, rows, elements, arena, plane)
            elif step == CONTEXT:
                context(net, layer, block, rows, arena, plane, scratch)
            elif step == MESSAGE:
                message(net, layer, block, rows, edges, elements, arena, plane)
            elif step == UPDATE:
                update(net, layer, block, rows, arena, plane, scratch)
            elif step == READOUT:
                energies = data_pointer(slot_energies[group_start:])
                readout(net, block, rows, arena, plane, scratch, energies)
                if net.adjusts_energies:
                    finish_energies(
                        net, block, rows, (group_start, group_size), atoms, edges, elements, arena, energies
                    )
            elif step == UPDATE_BACK:
                update_back(net, layer, block, rows, arena, plane, scratch)
            elif step == MESSAGE_BACK:
                message_back(net, layer, block, rows, edges, elements, arena, plane, scratch)
            else:
                add_forces(
                    net, block, block + rows, group_start, atoms, edges, data_pointer(forces), data_pointer(virials)
                )
    return True
