"""The runner of molecular dynamics: it starts a simulation, and advances it window by window on a back end."""

import functools
import time
from collections.abc import Iterator

import numpy as np

from speedproof.device.base import Device
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.painn.dynamics import reference
from speedproof.painn.dynamics.noise import normals
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import (
    OBSERVABLES,
    RUNNING,
    SPREAD_PASSED,
    START_STREAM,
    Backend,
    State,
    Window,
    take_snapshot,
)

GPU_CROSSOVER_ATOMS = 200
"""From so many atoms on, `auto` runs on a GPU, until a run has measured the crossover on this machine."""
CROSSOVER_UNIT = "moving atoms"
"""It keeps this crossover apart from that of a prediction, which pays for its transfers at every call."""

_WINDOW_SECONDS = 0.1
_MAX_WINDOW_GROWTH = 8  # The time of a very short window says little about a long one.


def open_backend(problem: Problem, target: Target) -> Backend:
    """Prepare the loop for `target`. Only here are its kernels imported."""
    if target == "cpu" and problem.potential.is_fused:
        from speedproof.painn.dynamics.cpu.backend import CpuBackend

        return CpuBackend(problem)
    if isinstance(target, Device) and problem.potential.is_fused:
        from speedproof.painn.dynamics.cuda.backend import CudaBackend

        return CudaBackend(problem, target)
    return reference.ReferenceBackend(problem, target)


class Simulation:
    """The steps of one call of `md`. Get one from `api.md.make_simulation`.

    To resume a run, keep `window.state.to_arrays()` of any window. Then make a simulation from the same model,
    structures and arguments, and pass `State.from_arrays(arrays)` to `windows`. On the same back end and kind of
    processor, that continues the very same trajectory.

    Attributes
    ----------
    problem
        The checked arguments.
    router
        It knows which back ends were used.
    """

    def __init__(self, problem: Problem, backend: str | Device) -> None:
        self.problem = problem
        self.router: Router[Backend] = Router("painn.md", backend, functools.partial(open_backend, problem))
        self._start_router: Router[Target] = Router("painn.md_start", backend, lambda target: target)
        # Decided once, so that the back end doesn't change when replicas stop.
        self._prefers_gpu = self.router.is_past_crossover(
            len(problem.system.masses), CROSSOVER_UNIT, GPU_CROSSOVER_ATOMS
        )

    def windows(self, last_step: int, state: State | None = None) -> Iterator[Window]:
        """Yield a window about every tenth of a second, until `last_step` or until every replica has stopped.

        Without `state`, the first window is that of step 0 alone. Snapshots are sorted by step, and then by replica.
        If every replica stops, the last window may reach beyond the last stop, with records of NaN.
        """
        if state is None:
            window = self.start()
            state = window.state
            yield window
        else:
            self._check_state(state)

        steps = 1
        while state.step < last_step and len(state.running) > 0:
            steps = min(steps, last_step - state.step)
            started = time.perf_counter()
            window = self.advance(state, steps)
            seconds = max(time.perf_counter() - started, _WINDOW_SECONDS / _MAX_WINDOW_GROWTH)
            steps = max(1, round(steps * _WINDOW_SECONDS / seconds))
            state = window.state
            yield window

    def start(self) -> Window:
        """Return the window of step 0. Momenta that weren't given are drawn from Maxwell's distribution."""
        system, settings, replicas = self.problem.system, self.problem.settings, self.problem.replicas
        batch = system.batch
        owners = batch.owners
        noise = normals(replicas["key"][owners], np.arange(len(owners)) - batch.starts[owners], owners, START_STREAM, 0)
        drawn = noise * np.sqrt(system.masses * replicas["thermal_energy"][owners])[:, None] * system.is_free
        momenta = np.where(system.has_momenta[owners, None], system.momenta, drawn)

        find_forces = functools.partial(reference.find_forces, self.problem, batch)
        forces, energies, virials, spreads = self._start_router.run(find_forces, prefer_gpu=self._prefers_gpu)
        observables = reference.observe(batch, momenta, system.masses, energies, virials, spreads)
        is_stopped = spreads > settings.stop_spread
        state = State(
            step=0,
            positions=batch.positions.copy(),
            momenta=momenta,
            forces=forces,
            cells=batch.cells.copy(),
            observables=observables,
            stop_reasons=np.where(is_stopped, SPREAD_PASSED, RUNNING),
            stop_steps=np.where(is_stopped, 0, -1),
        )
        is_frame = (spreads > settings.frame_spread) | (settings.frame_every > 0)
        framed = np.flatnonzero(is_frame).tolist()
        snapshots = [take_snapshot(state, 0, replica, batch.starts) for replica in framed]
        return Window(state, 0, observables[None].copy(), snapshots)

    def advance(self, state: State, steps: int) -> Window:
        """Return the window of exactly `steps` steps after `state`, in which some replica is running."""
        window = self.router.run(lambda backend: backend.advance(state, steps), prefer_gpu=self._prefers_gpu)
        window.snapshots.sort(key=lambda snapshot: (snapshot.step, snapshot.replica))
        return window

    def _check_state(self, state: State) -> None:
        """Refuse a state of other structures, since the kernels check no bounds."""
        batch = self.problem.system.batch
        expected = {
            "positions": (batch.positions.shape, np.float64),
            "momenta": (batch.positions.shape, np.float64),
            "forces": (batch.positions.shape, np.float64),
            "cells": (batch.cells.shape, np.float64),
            "observables": ((len(batch), OBSERVABLES), np.float64),
            "stop_reasons": ((len(batch),), np.int64),
            "stop_steps": ((len(batch),), np.int64),
        }
        for name, shape_and_dtype in expected.items():
            array = getattr(state, name)
            if (array.shape, array.dtype) != shape_and_dtype:
                raise InputError(
                    f"the saved {name} are {array.dtype} of shape {array.shape}, which doesn't fit these structures."
                )
        is_finite = np.isfinite(state.positions).all() and np.isfinite(state.cells).all()
        if state.step < 0 or not is_finite or not np.isin(state.stop_reasons, range(SPREAD_PASSED + 1)).all():
            raise InputError("the saved state is damaged; start the run again.")
        # A run that starts at step 0 has the model check the elements and the sizes there.
        find_forces = functools.partial(reference.find_forces, self.problem, batch)
        self._start_router.run(find_forces, prefer_gpu=self._prefers_gpu)
