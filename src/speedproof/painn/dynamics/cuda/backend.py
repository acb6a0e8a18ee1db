"""Molecular dynamics on a GPU: the state goes up, a window of steps runs as CUDA graphs, and the state comes back.

A graph can't allocate. So a replica whose neighbour list outgrows its room, or whose frames fill theirs, waits at its
last good step while the others go on. The host then makes room, and runs the rest of the window again for it.

Replicas that have stopped keep their rows in the network's arrays, but have no edges. So the kernels and their sizes
stay the same for the whole run, and with them the rounding.
"""

from collections.abc import Callable
from typing import cast

import numpy as np

from speedproof.core import stages
from speedproof.device.base import Device
from speedproof.painn.cuda import backend as network_backend
from speedproof.painn.cuda.network import BLOCK_ATOMS, NetworkPass
from speedproof.painn.cuda.storage import Workspace, result_size
from speedproof.painn.dynamics.cuda.integrator import Integrator
from speedproof.painn.dynamics.cuda.neighbors import KeptList
from speedproof.painn.dynamics.cuda.state import DeviceState
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import RUNNING, State, Window

GRAPH_STEPS = 8
"""The steps in the long graph. The steps that are left over take a graph of one step."""
_MIN_REPLAYS = 4  # Capturing the long graph takes as long as several replays, so a short window does without it.


class CudaBackend:
    """The loop on a GPU or its emulator.

    Attributes
    ----------
    searches
        For each replica, how many neighbour lists it has made.
    """

    def __init__(self, problem: Problem, device: Device) -> None:
        batch, members = problem.system.batch, problem.potential.members
        self._device = device
        self._record_every = problem.settings.record_every
        self._state = DeviceState(device, problem)
        self._neighbors = KeptList(device, problem)
        self._integrator = Integrator(device, problem, self._state, self._neighbors)
        self._results = device.empty((len(members), result_size(batch)))
        self._networks = []
        has_pressures = bool(batch.pbc.all(axis=1).any())
        for index, member in enumerate(members):
            weights = cast(network_backend.CudaBackend, member.open_network(device)).weights
            space = Workspace(device, weights, batch, self._neighbors, uses_cublas=False, results=self._results[index])
            length_scale = 1 / member.angstrom_per_unit
            self._networks.append(NetworkPass(device, weights, space, BLOCK_ATOMS, length_scale, has_pressures))
        self._graphs: dict[int, Callable[[], None]] = {}  # By their number of steps.
        self._has_room = False  # Whether the list and every model's edges have been allocated.
        self.searches = np.zeros(len(batch), np.int64)
        device.synchronize()  # The windows may run on another stream.

    def advance(self, state: State, steps: int) -> Window:
        """Take `steps` steps with the replicas that are running."""
        window = Window.after(state, steps, self._record_every)
        if not self._has_room:
            self._count_pairs(state)
        for first_step in range(state.step, window.state.step, self._state.max_steps):
            if len(window.state.running) == 0:
                break
            self._advance_part(window, first_step, min(first_step + self._state.max_steps, window.state.step))
        return window

    def _count_pairs(self, state: State) -> None:
        """Size the list, by taking the next step only as far as its search."""
        self._state.upload(state, np.full(len(state.cells), state.step), state.step, state.step + 1)
        self._queue_move_and_search()
        self._state.download()
        progress = self._state.progress
        self._make_room(np.where(progress["is_crowded"], 0, progress["most_pairs"]))

    def _advance_part(self, window: Window, first_step: int, last_step: int) -> None:
        """Take the window's state from `first_step` to `last_step`, whose records have room on the device."""
        state = window.state
        progress = self._state.progress
        steps_reached = np.where(state.stop_reasons == RUNNING, first_step, 0)
        is_behind = state.stop_reasons == RUNNING
        while is_behind.any():
            self._state.upload(state, steps_reached, first_step, last_step)
            self._run_steps(last_step - int(steps_reached[is_behind].min()))
            self._state.download()
            self._state.copy_to(state)
            window.snapshots.extend(self._state.fetch_frames())
            self.searches += progress["searches"]

            steps_reached = progress["step"].copy()
            is_running = state.stop_reasons == RUNNING
            is_behind = is_running & (steps_reached < last_step)
            if is_behind.any():
                self._make_room(np.where(is_running, progress["most_pairs"], 0))
        self._state.fetch_records(window, first_step, last_step)

    def _make_room(self, most_pairs: np.ndarray) -> None:
        self._has_room = False  # If memory runs out below, the next window starts here again.
        if self._neighbors.make_room(most_pairs):
            self._graphs.clear()  # They refer to the old arrays.
        for network in self._networks:
            network.space.fit_edges()
        self._has_room = True

    def _run_steps(self, steps: int) -> None:
        """Queue `steps` steps, without waiting for any."""
        if stages.is_recording():  # The parts of a graph can't be timed.
            self._queue_steps(steps)
            return
        if GRAPH_STEPS in self._graphs or steps >= _MIN_REPLAYS * GRAPH_STEPS:
            replays, steps = divmod(steps, GRAPH_STEPS)
            self._replay(GRAPH_STEPS, replays)
        self._replay(1, steps)

    def _replay(self, steps: int, times: int) -> None:
        for _ in range(times):
            if steps not in self._graphs:
                self._graphs[steps] = self._device.capture(lambda: self._queue_steps(steps))
            self._graphs[steps]()

    def _queue_steps(self, steps: int) -> None:
        for _ in range(steps):
            self._queue_move_and_search()
            for network in self._networks:
                network.run()
            with stages.stage("Integrator"):
                self._integrator.finish(self._results)

    def _queue_move_and_search(self) -> None:
        with stages.stage("Integrator"):
            self._integrator.move()
        with stages.stage("Neighbour search"):
            self._neighbors.renew(self._integrator.replicas, self._state.buffer)
