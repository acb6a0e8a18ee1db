"""The tuned CPU back end: which steps run on which atoms, and on which threads.

Small structures are gathered into groups, and a thread takes a group through the whole network by itself. A large
structure is shared: each thread takes some of its atoms, and all wait before a step that reads the neighbours' values.
Either way each sum runs in the same order, so a result depends on neither the batch nor the number of threads.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable

import numpy as np

from speedproof.core import stages
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.painn.atoms.limits import MAX_NEIGHBORS, check_memory
from speedproof.painn.atoms.neighbors import Skin, search_radius
from speedproof.painn.cpu.neighbors import NeighborList, find_overlap_error, search
from speedproof.painn.cpu.program import (
    BLOCK_ATOMS,
    EDGES,
    EMBEDDING,
    FORCES,
    STEPS_THAT_NEED_ALL_ATOMS,
    UPDATE,
    Program,
    make_program,
    run_steps,
)
from speedproof.painn.cpu.storage import PLANES_PER_LAYER, SCRATCH_ROWS, SHARED_PLANES, S, V, pack_weights
from speedproof.painn.network.dipole_head import apply_dipole_head
from speedproof.painn.network.layout import with_spare_layer
from speedproof.painn.network.weights import DipoleHead, Weights
from speedproof.painn.types import Batch, Polarization, Result

StepRunner = Callable[[np.ndarray, int, int, np.ndarray, int, int], None]
"""A function of the steps; a group's first slot, size and arena; and the start and stop of some atoms within it."""

_MAX_GROUP_ATOMS = 4 * BLOCK_ATOMS  # So that a group's arena stays in the cache.
_GROUPS_PER_THREAD = 4  # So that threads that finish early find more work.
_BYTES_PER_EDGE = 60  # 16 in the neighbour list, and 44 in the edge buffers.

# Rough costs on one core, which decide only how many threads are woken.
_SECONDS_PER_SQUARED_FEATURE = 2.5e-10  # For one atom and layer: the dense maps.
_SECONDS_PER_EDGE_FEATURE = 4e-10  # For one layer: the messages.
_MIN_SHARED_SECONDS = 1.5e-3  # A structure that takes less isn't worth a barrier at each layer.
_MIN_THREADED_SECONDS = _MIN_SHARED_SECONDS / 3
_MIN_SECONDS_FOR_LIGHT_STEPS = 0.01  # In a structure that takes less, one thread makes the edges and the embedding.

_MAX_KEPT_VALUES = 2**24
_thread_buffers = threading.local()


def _thread_buffer(name: str, size: int) -> np.ndarray:
    """Return at least `size` float32 values. A thread keeps its buffers, since fresh pages cost as much as the work."""
    buffer = getattr(_thread_buffers, name, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), np.float32)
        if size <= _MAX_KEPT_VALUES:
            setattr(_thread_buffers, name, buffer)
    return buffer


def make_edge_buffers(atom_count: int, pair_count: int) -> tuple[np.ndarray, ...]:
    """Return room for the stops, links, geometry, gradients and lengths of `EdgeArrays`."""
    # For each pair, the last four have 2, 4, 4 and 1 values of four bytes.
    buffer = _thread_buffer("edges", 11 * pair_count)
    return (
        np.empty(atom_count, np.int64),
        buffer.view(np.int32),
        buffer[2 * pair_count :],
        buffer[6 * pair_count :],
        buffer[10 * pair_count :],
    )


class CpuBackend:
    """The fused network in Numba. With `uses_blas`, its dense layers go through BLAS instead of our own kernel."""

    def __init__(self, weights: Weights, *, uses_blas: bool = False) -> None:
        if uses_blas:
            # Numba calls SciPy's BLAS. It is loaded before the first call, so that a limit on threads reaches it.
            import scipy.linalg  # noqa: F401

        self._packed = pack_weights(weights, uses_blas)
        self._network = self._packed.network
        self.network_fields = tuple(self._network)
        self.program = make_program(self._network.layers)
        self.arena_values_per_atom = self._network.features * (SHARED_PLANES + PLANES_PER_LAYER * self._network.layers)
        self.scratch_values = SCRATCH_ROWS * BLOCK_ATOMS * self._network.widest_layer

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Return the energies, forces and virials of a batch."""
        with stages.stage("Neighbour search"):
            neighbors = self._find_neighbors(batch, skin)
        result = Result.zeros(len(batch.numbers), len(batch))
        slot_energies = np.empty(len(batch.numbers))
        run = self._make_runner(batch, neighbors, (slot_energies, result.forces, result.virials))
        self._schedule(batch, self.seconds_per_atom(len(neighbors.pairs) / len(batch.numbers)), run)
        result.atom_energies[neighbors.order] = slot_energies
        return result

    def _make_runner(self, batch: Batch, neighbors: NeighborList, outputs: tuple[np.ndarray, ...]) -> StepRunner:
        atom_count = len(batch.numbers)
        pair_count = len(neighbors.pairs)
        check_memory(batch, pair_count, 4 * self.arena_values_per_atom * atom_count + _BYTES_PER_EDGE * pair_count)

        inputs = (
            batch.positions,
            batch.cells,
            batch.owners,
            batch.numbers[neighbors.order],
            neighbors.order,
            neighbors.offsets,
            neighbors.pairs,
        )
        edge_buffers = make_edge_buffers(atom_count, pair_count)

        def run(steps: np.ndarray, group_start: int, group_size: int, arena: np.ndarray, start: int, stop: int) -> None:
            ranges = (group_start, group_size, start, stop)
            work_buffers = (arena, _thread_buffer("scratch", self.scratch_values))
            if not run_steps(self.network_fields, steps, ranges, inputs, edge_buffers, work_buffers, outputs):
                raise find_overlap_error(batch)

        return run

    def _find_neighbors(self, batch: Batch, skin: Skin | None) -> NeighborList:
        if skin is not None and skin.is_valid_for(self, batch):
            return skin.stored_by(self)
        neighbors = search(batch, search_radius(self._network.cutoff, skin), MAX_NEIGHBORS)
        if skin is not None:
            skin.store(self, batch, neighbors)
        return neighbors

    def seconds_per_atom(self, pairs_per_atom: float) -> float:
        """Return a rough time for one atom on one core, by which work is divided."""
        features = self._network.features
        per_feature = _SECONDS_PER_SQUARED_FEATURE * features + _SECONDS_PER_EDGE_FEATURE * pairs_per_atom
        return self._network.layers * features * per_feature

    def _schedule(self, batch: Batch, seconds_per_atom: float, run: StepRunner) -> None:
        """Run the whole program on every atom of the batch."""
        atom_count = len(batch.numbers)
        seconds = atom_count * seconds_per_atom
        threads = 1
        if not self._network.uses_blas and seconds >= _MIN_THREADED_SECONDS:  # BLAS has threads of its own.
            threads = thread_count()
        max_group_atoms = _MAX_GROUP_ATOMS
        if threads == 1:
            seconds = 0  # For work that takes no time, `run_ranges` wakes no thread.
        else:
            max_group_atoms = min(max(atom_count // (_GROUPS_PER_THREAD * threads), BLOCK_ATOMS), _MAX_GROUP_ATOMS)

        if stages.is_recording():  # To time each step, the whole batch takes it together.
            self._run_shared(0, atom_count, seconds, run)
            return

        small_groups = []
        for group_start, size in batch.atom_ranges(max_group_atoms):
            # A structure with over half of one thread's share of the atoms would leave the other threads idle.
            if threads > 1 and 2 * threads * size > atom_count and size * seconds_per_atom > _MIN_SHARED_SECONDS:
                self._run_shared(group_start, size, size * seconds_per_atom, run)
            else:
                small_groups.append((group_start, size))

        def run_groups(start: int, stop: int) -> None:
            for group_start, size in small_groups[start:stop]:
                arena = _thread_buffer("arena", size * self.arena_values_per_atom)
                run(self.program.steps, group_start, size, arena, 0, size)

        run_ranges(run_groups, len(small_groups), seconds)

    def _run_shared(self, group_start: int, size: int, seconds: float, run: StepRunner) -> None:
        """Run the program on one group with all threads, in phases that each end with a barrier."""
        arena = _thread_buffer("arena", size * self.arena_values_per_atom)
        atoms_per_task = BLOCK_ATOMS
        if size < thread_count() * BLOCK_ATOMS:  # Whole blocks would leave some threads without work.
            atoms_per_task = BLOCK_ATOMS // 4

        def run_tasks(steps: np.ndarray, start: int, stop: int) -> None:
            run(steps, group_start, size, arena, start * atoms_per_task, min(stop * atoms_per_task, size))

        codes = self.program.steps[:, 0].tolist()
        for start, stop in _split_into_phases(codes):
            is_light = codes[stop - 1] in (EDGES, EMBEDDING) and seconds < _MIN_SECONDS_FOR_LIGHT_STEPS
            phase_seconds = seconds
            if is_light or codes[start] == FORCES:  # The forces are scattered, which only one thread may do.
                phase_seconds = 0
            work = functools.partial(run_tasks, self.program.steps[start:stop])
            with stages.stage(self.program.stage_names[start]):
                run_ranges(work, math.ceil(size / atoms_per_task), phase_seconds)


class CpuDipoles(CpuBackend):
    """The forward pass alone, followed by the dipole head."""

    def __init__(self, weights: Weights, head: DipoleHead) -> None:
        super().__init__(with_spare_layer(weights))
        self._head = head
        self._layer_count = len(weights.layers)
        self._last_step = [UPDATE, self._layer_count - 1]
        stop = self.program.steps.tolist().index(self._last_step) + 1
        self.program = Program(self.program.steps[:stop], self.program.stage_names[:stop])

    def polarize(self, batch: Batch) -> Polarization:
        """Return each atom's charge and dipole."""
        neighbors = self._find_neighbors(batch, None)
        atom_count = len(batch.numbers)
        F = self._network.features
        s = np.empty((atom_count, F), np.float32)
        v = np.empty((atom_count, 3, F), np.float32)
        first_plane_of_v = SHARED_PLANES + self._layer_count * PLANES_PER_LAYER + V
        run = self._make_runner(batch, neighbors, (np.empty(0), np.empty((0, 3)), np.empty((0, 3, 3))))

        def run_and_keep(
            steps: np.ndarray, group_start: int, size: int, arena: np.ndarray, start: int, stop: int
        ) -> None:
            run(steps, group_start, size, arena, start, stop)
            if steps[-1].tolist() == self._last_step:
                slots = slice(group_start + start, group_start + stop)
                s[slots] = arena[S * size * F :][start * F : stop * F].reshape(-1, F)
                v[slots] = arena[first_plane_of_v * size * F :][start * 3 * F : stop * 3 * F].reshape(-1, 3, F)

        self._schedule(batch, self.seconds_per_atom(len(neighbors.pairs) / atom_count), run_and_keep)
        return apply_dipole_head(self._head, s, v, neighbors.order)


def _split_into_phases(codes: list[int]) -> list[tuple[int, int]]:
    """Return the ranges of steps between the barriers. While stages are timed, each step is a phase."""
    if stages.is_recording():
        starts = list(range(len(codes)))
    else:
        starts = [0] + [index for index, code in enumerate(codes) if code in STEPS_THAT_NEED_ALL_ATOMS]
    return list(itertools.pairwise([*starts, len(codes)]))
