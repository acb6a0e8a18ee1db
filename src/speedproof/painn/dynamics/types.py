"""What every back end of molecular dynamics takes and returns. Units are Å, eV and daltons, as in ASE.

A replica is one structure of the batch. Replicas share the clock, and nothing else.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import numpy as np

from speedproof.painn.atoms.limits import CrowdingError, OverlapError, StructureError

# The columns of a replica's observables. The pressure and the volume are NaN unless it is periodic on every axis. The
# spread is the largest of its atoms' force spreads, which is zero for a single model.
POTENTIAL_ENERGY, KINETIC_ENERGY, PRESSURE, VOLUME, SPREAD = range(5)
OBSERVABLES = 5

# Why a replica has stopped. If several reasons apply in one step, the first of them counts.
RUNNING = 0
CELL_COLLAPSED = 1
CELL_EXPLODED = 2
MOVED_TOO_FAR = 3
TOO_MANY_NEIGHBORS = 4
OVERLAP = 5
NOT_FINITE = 6
TOO_HOT = 7
SPREAD_PASSED = 8

MAX_MOVE_ANGSTROM = 1.0
"""In one step. That is a bond's length, so the forces at its start say nothing of those at its end."""

# The third word of the noise's counter keeps these uses apart. See `noise.py`.
THERMOSTAT_STREAM, BAROSTAT_STREAM, START_STREAM = range(3)

REPLICA = np.dtype(
    [
        ("key", np.uint64),  # Of its noise.
        ("start", np.int64),  # Its first atom in the batch.
        ("atoms", np.int64),
        ("thermal_energy", float),  # The thermostat's temperature, times Boltzmann's constant.
        ("pressure", float),  # The barostat's.
        ("max_kinetic_energy", float),
        ("min_volume", float),
        ("max_volume", float),
    ]
)
"""What is constant for one replica."""


class Settings(NamedTuple):
    """What all replicas share. It is a named tuple, so that kernels can read it."""

    timestep: float
    damping: float  # The factor by which friction shrinks a momentum in one step. It is 1 without a thermostat.
    barostat_gain: float  # The compressibility times the time step, over the barostat's time. It is 0 without one.
    record_every: int
    frame_every: int  # 0 for never.
    stop_spread: float  # A replica stops when its spread is above this.
    frame_spread: float  # A frame is saved when a replica's spread rises above this.


@dataclass(frozen=True, eq=False)
class State:
    """All that the next step depends on, besides the call's arguments. Neighbour lists have no effect on it.

    A replica that has blown up keeps the values of its last good step. One that has stopped for its spread keeps those
    of the step at which it stopped.

    Attributes
    ----------
    step
        How many steps have been taken.
    positions, momenta, forces
        (atoms, 3). Positions are never wrapped into the cell. Fixed atoms have their forces too.
    cells
        (replicas, 3, 3), as in a `Batch`.
    observables
        (replicas, OBSERVABLES).
    stop_reasons
        (replicas,) int64: `RUNNING`, or why the replica has stopped.
    stop_steps
        (replicas,) int64: the step at which it stopped, or -1.
    """

    step: int
    positions: np.ndarray
    momenta: np.ndarray
    forces: np.ndarray
    cells: np.ndarray
    observables: np.ndarray
    stop_reasons: np.ndarray
    stop_steps: np.ndarray

    @property
    def running(self) -> np.ndarray:
        """The indices of the replicas that haven't stopped."""
        return np.flatnonzero(self.stop_reasons == RUNNING)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields by name, as `np.savez` takes them."""
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "State":
        """Return a state with copies of the arrays that `to_arrays` gave."""
        copies = [np.array(arrays[field.name], order="C") for field in fields(cls)[1:]]
        return cls(int(arrays["step"]), *copies)

    def copy_at(self, step: int) -> "State":
        """Return a copy with another step number, for a back end to advance in place."""
        return State.from_arrays({**self.to_arrays(), "step": np.asarray(step)})


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One replica's part of the state at some step."""

    step: int
    replica: int
    positions: np.ndarray
    momenta: np.ndarray
    forces: np.ndarray
    cell: np.ndarray
    observables: np.ndarray


def take_snapshot(state: State, step: int, replica: int, starts: np.ndarray) -> Snapshot:
    """Copy the values of one replica, which has reached `step`."""
    atoms = slice(starts[replica], starts[replica + 1])
    atom_arrays = (state.positions[atoms].copy(), state.momenta[atoms].copy(), state.forces[atoms].copy())
    return Snapshot(step, int(replica), *atom_arrays, state.cells[replica].copy(), state.observables[replica].copy())


@dataclass(frozen=True, eq=False)
class Window:
    """What some consecutive steps have produced.

    Attributes
    ----------
    state
        After the last of the steps.
    first_record
        The number of the first record. Record k is that of the step `k * record_every`.
    records
        (records, replicas, OBSERVABLES). A replica has NaN at the steps that it didn't reach.
    snapshots
        The frames that were due, in any order.
    """

    state: State
    first_record: int
    records: np.ndarray
    snapshots: list[Snapshot]

    @classmethod
    def after(cls, state: State, steps: int, record_every: int) -> "Window":
        """Return the window of the next `steps` for a back end to fill, which starts with a copy of `state`."""
        first_record = state.step // record_every + 1
        record_count = (state.step + steps) // record_every + 1 - first_record
        records = np.full((record_count, *state.observables.shape), np.nan)
        return cls(state.copy_at(state.step + steps), first_record, records, [])


class Backend(Protocol):
    """One way of taking the steps of one simulation. `reference.py` defines them."""

    def advance(self, state: State, steps: int) -> Window:
        """Take `steps` steps with the replicas that are running, of which there is at least one.

        `state` is left unchanged, so that another back end can repeat the window. The result must depend on nothing
        but `state`: neither on earlier calls, nor on how the steps are cut into windows.
        """


def stop_reason_for(error: StructureError) -> int:
    """Return why a replica stops if the model refuses it with `error` during a run."""
    if isinstance(error, OverlapError):
        return OVERLAP
    if isinstance(error, CrowdingError):
        return TOO_MANY_NEIGHBORS
    return NOT_FINITE
