"""The state of a simulation on the device, with the records and frames that wait there for the host.

The state is one buffer, so it takes one transfer each way. A frame is a copy of a replica's part of that buffer.
"""

import math

import numpy as np

from speedproof.device.base import Device
from speedproof.painn.dynamics.problem import Problem
from speedproof.painn.dynamics.types import OBSERVABLES, Snapshot, State, Window

PROGRESS = np.dtype(
    [
        # As in a `State`. Each replica has a clock of its own, since one may have to wait while the others go on.
        ("cell", float, (3, 3)),
        ("observables", float, OBSERVABLES),
        ("stop_reason", np.int64),
        ("stop_step", np.int64),
        ("step", np.int64),
        # What the host asks for.
        ("last_step", np.int64),
        ("first_record", np.int64),  # The number of the record in the first row.
        # What the device reports. These and the rest are zero after an upload.
        ("is_waiting", np.int64),  # For more room in its neighbour list, or for its frames to be fetched.
        ("frames", np.int64),
        ("most_pairs", np.int64),  # Of one atom, in the last search.
        ("searches", np.int64),
        # What the kernels tell each other.
        ("has_list", np.int64),
        ("moved_too_far", np.int64),
        ("is_crowded", np.int64),
        ("scale", float),  # The barostat's factor in this step.
        ("listed_cell_size", float),
    ]
)
"""One replica's part of the state, besides its atoms. `Progress` in state.cuh has the same layout."""

_MAX_OUTPUT_BYTES = 64 * 2**20  # For the records, and again for the frames.
_MAX_RECORDS = 4096  # A window lasts a tenth of a second, so it has fewer steps than this.
_MAX_FRAMES = 256  # The host takes longer to hand out so many than to fetch them.


class DeviceState:
    """The arrays that change during a simulation, and their transfers.

    Attributes
    ----------
    buffer
        The atoms' positions, momenta and forces, and then a `PROGRESS` for each replica.
    progress
        The host's copy of the latter, as of the last `download`.
    records
        (rows, replicas, OBSERVABLES).
    frames
        Each row is laid out like `buffer`.
    """

    def __init__(self, device: Device, problem: Problem) -> None:
        self._device = device
        self._settings = settings = problem.settings
        self._starts = problem.system.batch.starts
        replica_count = len(problem.replicas)
        self._atom_words = 9 * len(problem.system.masses)
        self._host = device.pinned(self._atom_words + replica_count * PROGRESS.itemsize // 8)
        self._staged = device.pinned(len(self._host))
        self._atoms, self.progress = self._split(self._host)
        self.buffer = device.empty(len(self._host))

        record_rows = _rows_that_fit(8 * OBSERVABLES * replica_count, _MAX_RECORDS)
        self.records = device.zeros((record_rows, replica_count, OBSERVABLES))
        frame_rows = 1
        if settings.frame_every > 0 or math.isfinite(settings.frame_spread):
            frame_rows = _rows_that_fit(self._host.nbytes, _MAX_FRAMES)
        self.frames = device.zeros((frame_rows, len(self._host)))

    @property
    def max_steps(self) -> int:
        """The most steps whose records and regular frames have room on the device."""
        steps = len(self.records) * self._settings.record_every
        if self._settings.frame_every > 0:
            return min(steps, len(self.frames) * self._settings.frame_every)
        return steps

    def upload(self, state: State, steps_reached: np.ndarray, first_step: int, last_step: int) -> None:
        """Send the replicas, each at its own step, to go on until `last_step`. Records start after `first_step`."""
        atoms, progress = self._split(self._staged)
        atoms[:] = state.positions, state.momenta, state.forces
        self._staged[self._atom_words :] = 0
        progress["cell"] = state.cells
        progress["observables"] = state.observables
        progress["stop_reason"] = state.stop_reasons
        progress["stop_step"] = state.stop_steps
        progress["step"] = steps_reached
        progress["last_step"] = last_step
        progress["first_record"] = first_step // self._settings.record_every + 1
        self._device.upload(self._staged, out=self.buffer)

    def download(self) -> None:
        """Wait for the queued steps, and bring the host's copy up to date."""
        self._device.download(self.buffer, out=self._host)

    def copy_to(self, state: State) -> None:
        """Overwrite the arrays of `state` with the host's copy."""
        state.positions[:], state.momenta[:], state.forces[:] = self._atoms
        state.cells[:] = self.progress["cell"]
        state.observables[:] = self.progress["observables"]
        state.stop_reasons[:] = self.progress["stop_reason"]
        state.stop_steps[:] = self.progress["stop_step"]

    def fetch_frames(self) -> list[Snapshot]:
        """Return the frames that were saved between the last `upload` and the last `download`."""
        counts = self.progress["frames"]
        if not counts.any():
            return []
        snapshots = []
        for row, words in enumerate(self._device.download(self.frames[: int(counts.max())])):
            atoms, progress = self._split(words)
            steps, cells, observables = progress["step"], progress["cell"], progress["observables"]
            for replica in np.flatnonzero(counts > row).tolist():
                positions, momenta, forces = atoms[:, self._starts[replica] : self._starts[replica + 1]].copy()
                rest = (cells[replica].copy(), observables[replica].copy())
                snapshots.append(Snapshot(int(steps[replica]), replica, positions, momenta, forces, *rest))
        return snapshots

    def fetch_records(self, window: Window, first_step: int, last_step: int) -> None:
        """Fill the window's records of the steps after `first_step`, up to `last_step`."""
        every = self._settings.record_every
        numbers = np.arange(first_step // every + 1, last_step // every + 1)
        if len(numbers) == 0:
            return
        records = self._device.download(self.records[: len(numbers)])
        records[numbers[:, None] * every > self.progress["step"]] = np.nan  # The replica had stopped by then.
        window.records[numbers - window.first_record] = records

    def _split(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of a state's buffer: the (3, atoms, 3) values of the atoms, and each replica's progress."""
        return words[: self._atom_words].reshape(3, -1, 3), words[self._atom_words :].view(PROGRESS)


def _rows_that_fit(row_bytes: int, max_rows: int) -> int:
    return min(max(_MAX_OUTPUT_BYTES // row_bytes, 1), max_rows)
