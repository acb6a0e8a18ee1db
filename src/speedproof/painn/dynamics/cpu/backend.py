"""Molecular dynamics on the CPU: which replicas go together, and on which threads.

Small replicas are gathered into groups, and a thread takes a group through a whole window in one kernel. A replica
that is large enough to keep all threads busy takes its steps from Python instead, where the network's own back end
shares it between them. Both ways do the same arithmetic in the same order.
"""

import math
import threading
from typing import cast

import numpy as np

from speedproof.core import stages
from speedproof.cpu.memory import aligned_empty
from speedproof.cpu.threads import run_ranges, thread_count
from speedproof.cpu.tuples import pack_tuples
from speedproof.painn.atoms.limits import MAX_NEIGHBORS, CrowdingError, StructureError
from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.cpu import backend as network_backend
from speedproof.painn.cpu.bins import make_grids, sort_into_bins
from speedproof.painn.cpu.neighbors import NeighborList, max_pair_count, search
from speedproof.painn.dynamics.cpu.integrator import Constants, Trial, WindowArrays, finish, move
from speedproof.painn.dynamics.cpu.loop import Networks, run_group
from speedproof.painn.dynamics.cpu.neighbors import SKIN_ANGSTROM, ListState, adopt, is_complete
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import RUNNING, State, Window, stop_reason_for, take_snapshot
from speedproof.painn.types import Batch

_MAX_GROUP_ATOMS = 192  # Enough that Python's time for a group is negligible, even if a window has a single step.
# A group passes through the network in parts. With 128 features, the arena of so many atoms stays in a cache of 1 MB,
# and they are enough to hide the time in which the weights stream past.
_MAX_PART_ATOMS = 24
_GROUPS_PER_THREAD = 2  # So that a thread that finishes early finds more work.
_MIN_SHARED_SECONDS = 1.5e-3  # For one model's step. The network's back end leaves a quicker one on one thread.
_ROOM_TO_GROW = 1.125
_CUTOFF_MARGIN = 1 + 1e-6  # A distance is rounded differently in Å and in a model's own unit.


class _GivenList(Skin):
    """Hands a list to the network's back end, which then makes no search of its setup."""

    def __init__(self, neighbors: NeighborList) -> None:
        super().__init__(0)
        self._neighbors = neighbors

    def is_valid_for(self, backend: object, batch: Batch) -> bool:
        return True

    def stored_by(self, backend: object) -> NeighborList:
        return self._neighbors


class _Group:
    """Some replicas that take their steps together, with their neighbour list.

    `batch` has the arrays of `trial`. `order` has the atom in each slot, for the whole simulation.
    """

    def __init__(self, problem: Problem, replicas: np.ndarray, order: np.ndarray) -> None:
        system = problem.system
        atoms, self.batch = problem.select(replicas, system.batch.positions, system.batch.cells)
        batch = self.batch
        models = len(problem.potential.members)
        self.trial = Trial(
            replicas=np.ascontiguousarray(replicas),
            starts=batch.starts,
            positions=batch.positions,
            momenta=np.empty_like(batch.positions),
            forces=np.empty_like(batch.positions),
            cells=batch.cells,
            is_frame=np.zeros(len(replicas), bool),
            model_energies=np.empty((models, len(atoms))),
            model_forces=np.empty((models, len(atoms), 3)),
            model_virials=np.empty((models, len(replicas), 3, 3)),
        )
        # A replica's slots cover the same range as its atoms, so both move by the same amount.
        group_order = (order[atoms] - atoms + np.arange(len(atoms))).astype(np.int32)
        self.neighbors = ListState(
            order=group_order,
            slots=np.argsort(group_order),
            offsets=np.zeros(len(atoms) + 1, np.int64),
            pairs=np.empty((0, 4), np.int32),
            positions=np.empty_like(batch.positions),
            cells=np.empty_like(batch.cells),
            radius=np.zeros(1),
            cutoff=problem.potential.cutoff_angstrom * _CUTOFF_MARGIN,
        )
        parts = np.array(list(batch.atom_ranges(_MAX_PART_ATOMS)))
        self.layout = (batch.owners, batch.numbers[group_order], parts)
        self.largest_part = int(parts[:, 1].max())

    @property
    def pair_count(self) -> int:
        """The size of the list."""
        return int(self.neighbors.offsets[-1])

    def make_room(self, pair_count: int) -> None:
        """Give the list room for so many pairs. If it has to grow, it is emptied."""
        if pair_count > len(self.neighbors.pairs):
            pairs = np.empty((int(_ROOM_TO_GROW * pair_count), 4), np.int32)
            self.neighbors = self.neighbors._replace(pairs=pairs, radius=np.zeros(1))

    def renew_list(self) -> None:
        """Search on all threads, if the list lacks a pair of the trial's."""
        batch = self.batch
        if is_complete(self.neighbors, batch.positions, batch.cells, batch.starts):
            return
        radius = self.neighbors.cutoff + SKIN_ANGSTROM
        try:
            new = search(batch, radius, MAX_NEIGHBORS)
        except CrowdingError:
            # Only the pairs within the cutoff may stop a replica, or the stop would depend on when lists are made.
            radius = self.neighbors.cutoff
            new = search(batch, radius, MAX_NEIGHBORS)
        self.make_room(len(new.pairs))
        adopt(self.neighbors, batch.positions, batch.cells, radius, new.order, new.offsets, new.pairs)


class CpuBackend:
    """The compiled loop."""

    def __init__(self, problem: Problem) -> None:
        system, members = problem.system, problem.potential.members
        self._problem = problem
        self._constants = Constants(
            settings=problem.settings,
            replicas=problem.replicas,
            masses=system.masses,
            is_free=system.is_free,
            energy_offsets=problem.potential.energy_offsets(system.batch),
            ev_per_unit=np.array([member.ev_per_unit for member in members]),
            units_per_angstrom=np.array([1 / member.angstrom_per_unit for member in members]),
        )
        self._models = [cast(network_backend.CpuBackend, member.open_network("cpu")) for member in members]
        fields = [model.network_fields for model in self._models]
        programs = [model.program.steps for model in self._models]
        self._networks = Networks(
            fields[0], pack_tuples(fields), np.concatenate(programs), np.cumsum([0, *map(len, programs)])
        )
        grids = make_grids(system.batch, problem.potential.cutoff_angstrom)
        self._order = sort_into_bins(system.batch.positions, grids)[0]
        self._groups: dict[bytes, _Group] = {}  # By their replicas.
        self._thread_buffers = threading.local()

    def advance(self, state: State, steps: int) -> Window:
        """Take `steps` steps with the replicas that are running."""
        window = Window.after(state, steps, self._problem.settings.record_every)
        threads = thread_count()
        running = state.running
        atom_count = int(self._problem.replicas["atoms"][running].sum())

        separate = []
        separate_seconds = 0.0
        for group in self._regroup(running, atom_count, threads):
            size = len(group.batch.numbers)
            seconds = size * self._models[0].seconds_per_atom(group.pair_count / size)
            # A replica with well over one thread's share of the atoms would leave the other threads idle.
            is_large = seconds > _MIN_SHARED_SECONDS and size * threads > 1.5 * atom_count
            if is_large or stages.is_recording():
                self._advance_group(group, window, state.step, is_shared=True)
            else:
                separate.append(group)
                separate_seconds += seconds * steps * len(self._models)

        def advance_groups(start: int, stop: int) -> None:
            for group in separate[start:stop]:
                self._advance_group(group, window, state.step, is_shared=False)

        run_ranges(advance_groups, len(separate), separate_seconds)
        return window

    def _regroup(self, running: np.ndarray, atom_count: int, threads: int) -> list[_Group]:
        """Cut the running replicas into groups. One that existed in the last window keeps its neighbour list."""
        max_atoms = _MAX_GROUP_ATOMS
        if threads > 1:
            max_atoms = min(max_atoms, math.ceil(atom_count / (_GROUPS_PER_THREAD * threads)))
        starts = np.concatenate([[0], self._problem.replicas["atoms"][running].cumsum()])
        groups = {}
        start = 0
        while start < len(running):
            stop = max(int(starts.searchsorted(starts[start] + max_atoms, side="right")) - 1, start + 1)
            replicas = running[start:stop]
            key = replicas.tobytes()
            groups[key] = self._groups.get(key) or _Group(self._problem, replicas, self._order)
            start = stop
        self._groups = groups
        return list(groups.values())

    def _advance_group(self, group: _Group, window: Window, step: int, *, is_shared: bool) -> None:
        """Take a group from `step` to the end of the window."""
        state = window.state
        arrays = WindowArrays(
            state.positions,
            state.momenta,
            state.forces,
            state.cells,
            state.observables,
            state.stop_reasons,
            state.stop_steps,
            window.records,
            window.first_record,
        )
        while step < state.step:
            needs_python = is_shared
            if not is_shared:
                step, needed_pairs, needs_python = run_group(
                    self._constants,
                    self._networks,
                    arrays,
                    group.trial,
                    group.layout,
                    group.neighbors,
                    max_pair_count(),
                    network_backend.make_edge_buffers(len(group.batch.numbers), len(group.neighbors.pairs)),
                    self._work_buffers(group.largest_part),
                    step,
                    state.step,
                )
                group.make_room(needed_pairs)
            if needs_python and self._step_from_python(group, arrays, step + 1):
                step += 1

            replicas = group.trial.replicas
            for replica in replicas[group.trial.is_frame]:
                window.snapshots.append(take_snapshot(state, step, replica, self._problem.system.batch.starts))
            group.trial.is_frame[:] = False
            is_running = state.stop_reasons[replicas] == RUNNING
            if not is_running.any():
                return
            if not is_running.all():
                group = _Group(self._problem, replicas[is_running], self._order)

    def _step_from_python(self, group: _Group, arrays: WindowArrays, step: int) -> bool:
        """Try one step. Return False if a replica stopped before its forces were known, so that none has taken it."""
        trial = group.trial
        with stages.stage("Integrator"):
            if not move(self._constants, arrays, trial, step):
                return False
        try:
            with stages.stage("Neighbour search"):
                group.renew_list()
            neighbors = group.neighbors
            given_list = _GivenList(
                NeighborList(neighbors.order, neighbors.offsets, neighbors.pairs[: group.pair_count])
            )
            for index, model in enumerate(self._models):
                result = model.evaluate(group.batch.scaled(self._constants.units_per_angstrom[index]), given_list)
                trial.model_energies[index] = result.atom_energies
                trial.model_forces[index] = result.forces
                trial.model_virials[index] = result.virials
        except StructureError as error:
            arrays.stop_reasons[trial.replicas[error.index]] = stop_reason_for(error)
            arrays.stop_steps[trial.replicas[error.index]] = step
            return False
        with stages.stage("Integrator"):
            finish(self._constants, arrays, trial, step)
        return True

    def _work_buffers(self, atom_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return this thread's arena and scratch space, with room for any of the models."""
        kept = self._thread_buffers
        if getattr(kept, "atom_count", 0) < atom_count:
            arena_values = atom_count * max(model.arena_values_per_atom for model in self._models)
            scratch_values = max(model.scratch_values for model in self._models)
            kept.buffers = (aligned_empty((arena_values,), np.float32), aligned_empty((scratch_values,), np.float32))
            kept.atom_count = atom_count
        return kept.buffers
