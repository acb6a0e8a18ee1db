"""The kernel that takes a group of replicas through many steps: integrator, neighbour list, network and records."""

from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import kernel
from speedproof.cpu.pointers import data_pointer
from speedproof.cpu.tuples import load_tuple
from speedproof.painn.atoms.limits import MAX_NEIGHBORS
from speedproof.painn.cpu.neighbors import search_on_one_thread
from speedproof.painn.cpu.program import run_steps
from speedproof.painn.dynamics.cpu.integrator import Constants, Trial, WindowArrays, finish, move
from speedproof.painn.dynamics.cpu.neighbors import SKIN_ANGSTROM, ListState, adopt, copy_scaled, is_complete


class Networks(NamedTuple):
    """The models, in a form whose type doesn't depend on their number. So one compiled loop serves every ensemble."""

    first: tuple  # The fields of the first model's `Network`, which show the types of all.
    fields: np.ndarray  # Those fields for each model, as `load_tuple` reads them.
    programs: np.ndarray  # The steps of all models, one model after another.
    program_starts: np.ndarray


@kernel
def run_group(
    constants: Constants,
    networks: Networks,
    window: WindowArrays,
    trial: Trial,
    layout: tuple[np.ndarray, np.ndarray, np.ndarray],
    neighbors: ListState,
    max_pairs: int,
    edge_buffers: tuple[np.ndarray, ...],
    work_buffers: tuple[np.ndarray, np.ndarray],
    step: int,
    last_step: int,
) -> tuple[int, int, bool]:
    """Advance from `step` towards `last_step`, until a replica stops or a frame is due.

    `layout` has each atom's structure, each slot's element, and the first atom and the size of each part that passes
    through the network by itself.

    The results are the step that was reached; the pairs that the list needs room for, if it has too little, or else 0;
    and whether the next step failed for a cause that this kernel can't put down to a replica. None of them is an
    array, since Numba turns Ctrl-C into a SystemError while it returns one.
    """
    owners, slot_elements, parts = layout
    atom_count = len(owners)
    positions = np.empty_like(trial.positions)  # In the model's unit, like the cells.
    cells = np.empty_like(trial.cells)
    slot_energies = np.empty(atom_count)
    inputs = (positions, cells, owners, slot_elements, neighbors.order, neighbors.offsets, neighbors.pairs)

    while step < last_step:
        if not move(constants, window, trial, step + 1):
            break

        if not is_complete(neighbors, trial.positions, trial.cells, trial.starts):
            radius = neighbors.cutoff + SKIN_ANGSTROM
            limits = (np.int64(MAX_NEIGHBORS), max_pairs)
            fits, order, offsets, new_pairs = search_on_one_thread(
                trial.positions, trial.starts, trial.cells, radius, limits
            )
            if not fits:
                return step, 0, True
            if len(new_pairs) > len(neighbors.pairs):
                return step, len(new_pairs), False
            adopt(neighbors, trial.positions, trial.cells, radius, order, offsets, new_pairs)

        trial.model_forces.fill(0.0)
        trial.model_virials.fill(0.0)
        for model in range(len(networks.fields)):
            scale = constants.units_per_angstrom[model]
            copy_scaled(data_pointer(trial.positions), scale, positions.size, data_pointer(positions))
            copy_scaled(data_pointer(trial.cells), scale, cells.size, data_pointer(cells))
            network = load_tuple(data_pointer(networks.fields[model]), networks.first)
            program = networks.programs[networks.program_starts[model] : networks.program_starts[model + 1]]
            outputs = (slot_energies, trial.model_forces[model], trial.model_virials[model])
            for part in range(len(parts)):
                ranges = (parts[part, 0], parts[part, 1], np.int64(0), parts[part, 1])
                if not run_steps(network, program, ranges, inputs, edge_buffers, work_buffers, outputs):
                    return step, 0, True
            for slot in range(atom_count):
                trial.model_energies[model, neighbors.order[slot]] = slot_energies[slot]

        step += 1
        if not finish(constants, window, trial, step):
            break
    return step, 0, False
