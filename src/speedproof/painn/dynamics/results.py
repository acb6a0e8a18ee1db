"""What `md` returns, in the caller's kind of structure and in the usual units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from speedproof.painn.atoms.limits import MAX_NEIGHBORS
from speedproof.painn.atoms.units import BOLTZMANN, FEMTOSECOND, GIGAPASCAL
from speedproof.painn.dynamics import types
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import Snapshot, State

_REASONS = {
    types.CELL_COLLAPSED: ("cell_collapsed", "its cell collapsed"),
    types.CELL_EXPLODED: ("cell_exploded", "its cell grew without bound"),
    types.MOVED_TOO_FAR: ("displacement", f"an atom moved over {types.MAX_MOVE_ANGSTROM:g} Å in one step"),
    types.TOO_MANY_NEIGHBORS: ("neighbors", f"an atom had over {MAX_NEIGHBORS:,} neighbours, or memory ran short"),
    types.OVERLAP: ("overlap", "two atoms were at one position"),
    types.NOT_FINITE: ("not_finite", "its energy or forces were not finite"),
    types.TOO_HOT: ("temperature", "its temperature passed max_temperature_K"),
    types.SPREAD_PASSED: ("spread", "the spread of its forces passed spread_limit"),
}


@dataclass(frozen=True)
class Stop:
    """Why and when a replica stopped early. It prints as a sentence.

    Attributes
    ----------
    replica
        The index of its structure.
    step
        The step at which it stopped.
    reason
        "displacement", "temperature", "not_finite", "overlap", "neighbors", "cell_collapsed", "cell_exploded" or
        "spread".
    """

    replica: int
    step: int
    reason: str

    def __str__(self) -> str:
        return f"structure {self.replica} stopped at step {self.step:,}: {dict(_REASONS.values())[self.reason]}"


@dataclass(frozen=True, eq=False)
class Frame:
    """One replica at one step.

    Attributes
    ----------
    replica
        The index of its structure.
    step, time_fs
        When it was taken.
    structure
        Of the caller's kind, with its momenta.
    forces
        (atoms, 3), in eV/Å. Fixed atoms have theirs too.
    potential_energy, kinetic_energy
        In eV.
    force_spread
        The largest of its atoms' force spreads, in eV/Å. None for a single model.
    """

    replica: int
    step: int
    time_fs: float
    structure: Any
    forces: np.ndarray
    potential_energy: float
    kinetic_energy: float
    force_spread: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `md`.

    The records have the shape (records, structures). They are NaN at the steps that a replica didn't reach.

    Attributes
    ----------
    structures : list
        Each structure after its last good step, with its momenta: `Atoms` or `Structure`s, as they were given.
    steps, time_fs : numpy.ndarray
        (records,): when each record was taken.
    potential_energy, kinetic_energy : numpy.ndarray
        In eV.
    temperature_K : numpy.ndarray
        Twice the kinetic energy, over Boltzmann's constant and the number of coordinates that aren't fixed.
    pressure_GPa, volume : numpy.ndarray
        The pressure includes the kinetic part, and the volume is in Å³. Both are NaN for a structure that isn't
        periodic on every axis.
    force_spread : numpy.ndarray or None
        The largest of the atoms' force spreads, in eV/Å. None for a single model.
    stops : list of Stop
        The replicas that stopped early. It is empty if all went well.
    frames : list of Frame
        In the order of their steps. It is empty if they went to `on_frame`.
    """

    structures: list[Any]
    steps: np.ndarray
    time_fs: np.ndarray
    potential_energy: np.ndarray
    kinetic_energy: np.ndarray
    temperature_K: np.ndarray
    pressure_GPa: np.ndarray
    volume: np.ndarray
    force_spread: np.ndarray | None
    stops: list[Stop]
    frames: list[Frame]

    def __repr__(self) -> str:
        return (
            f"<Run: {len(self.structures):,} structures, {len(self.steps):,} records, {len(self.frames):,} frames, "
            f"{len(self.stops):,} stopped>"
        )


def list_stops(state: State) -> list[Stop]:
    """Return the replicas that have stopped so far."""
    return [
        Stop(replica, int(state.stop_steps[replica]), _REASONS[state.stop_reasons[replica]][0])
        for replica in np.flatnonzero(state.stop_reasons).tolist()
    ]


def make_frame(problem: Problem, snapshot: Snapshot) -> Frame:
    """Return a snapshot in the caller's terms."""
    spread = None
    if problem.potential.is_ensemble:
        spread = float(snapshot.observables[types.SPREAD])
    return Frame(
        replica=snapshot.replica,
        step=snapshot.step,
        time_fs=snapshot.step * (problem.settings.timestep / FEMTOSECOND),
        structure=problem.system.to_structure(snapshot.replica, snapshot.positions, snapshot.cell, snapshot.momenta),
        forces=snapshot.forces,
        potential_energy=float(snapshot.observables[types.POTENTIAL_ENERGY]),
        kinetic_energy=float(snapshot.observables[types.KINETIC_ENERGY]),
        force_spread=spread,
    )


def make_run(problem: Problem, state: State, records: np.ndarray, frames: list[Frame]) -> Run:
    """Return the result for the last state, and the records from step 0 on."""
    steps = np.arange(len(records)) * problem.settings.record_every
    kinetic_energy = records[:, :, types.KINETIC_ENERGY]
    force_spread = None
    if problem.potential.is_ensemble:
        force_spread = records[:, :, types.SPREAD]
    return Run(
        structures=problem.system.to_structures(state.positions, state.cells, state.momenta),
        steps=steps,
        time_fs=steps * (problem.settings.timestep / FEMTOSECOND),
        potential_energy=records[:, :, types.POTENTIAL_ENERGY],
        kinetic_energy=kinetic_energy,
        temperature_K=kinetic_energy * (2 / (BOLTZMANN * np.maximum(problem.system.degrees_of_freedom, 1))),
        pressure_GPa=records[:, :, types.PRESSURE] / GIGAPASCAL,
        volume=records[:, :, types.VOLUME],
        force_spread=force_spread,
        stops=list_stops(state),
        frames=frames,
    )
