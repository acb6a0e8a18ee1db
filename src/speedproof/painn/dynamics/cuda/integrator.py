"""The launches of `integrator.cuh`: the two halves of a step, before and after the forces."""

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.painn.atoms.limits import MAX_NEIGHBORS
from speedproof.painn.dynamics.cuda.launch import launch, launch_on_replicas
from speedproof.painn.dynamics.cuda.neighbors import KeptList
from speedproof.painn.dynamics.cuda.state import DeviceState
from speedproof.painn.dynamics.problem import Problem


class Integrator:
    """Advances `state`, and holds the constants that this takes. `replicas` has a `REPLICA` for each, on the device."""

    def __init__(self, device: Device, problem: Problem, state: DeviceState, neighbors: KeptList) -> None:
        system, potential = problem.system, problem.potential
        self._device = device
        self._problem = problem
        self._state = state
        self._neighbors = neighbors
        self._atom_count = len(system.masses)
        self.replicas = device.upload(problem.replicas.view(np.int64))
        self._atoms = (self._atom_count, self.replicas, device.upload(system.masses), device.upload(system.is_free))
        self._energy_offsets = device.upload(potential.energy_offsets(system.batch))
        units = [(member.ev_per_unit, member.ev_per_unit / member.angstrom_per_unit) for member in potential.members]
        self._units = device.upload(np.array(units, float))
        self._trial = device.empty((2, self._atom_count, 3))

    def move(self) -> None:
        """Queue the thermostat, the first kick, the barostat and the move."""
        settings, neighbors = self._problem.settings, self._neighbors
        physics = (settings.timestep, settings.damping, settings.barostat_gain)
        skin = (neighbors.cutoff, neighbors.radius, neighbors.listed_positions)
        outputs = (self._state.buffer, neighbors.inputs, self._trial)
        launch(self._device, "move_atoms", self._atom_count, *self._atoms, *physics, *skin, *outputs)

    def finish(self, results: DeviceArray) -> None:
        """Queue the second kick, the checks and the records. `results` has a row for each model."""
        settings, neighbors, state = self._problem.settings, self._neighbors, self._state
        arguments = (
            *(*self._atoms, self._energy_offsets, settings.timestep),
            *(settings.record_every, settings.frame_every, settings.stop_spread, settings.frame_spread),
            *(*results.shape, results, self._units),
            *(neighbors.inputs, neighbors.offsets, neighbors.overlaps, MAX_NEIGHBORS),
            *(self._trial, state.buffer, state.records, len(state.frames), state.frames),
        )
        launch_on_replicas(self._device, "finish_step", self._problem.replicas["atoms"], *arguments)
