"""A call whose positions are arrays on a GPU, such as torch's CUDA tensors, and whose results stay there."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from speedproof.device.arrays import device_for_result
from speedproof.device.base import Device, DeviceArray
from speedproof.errors import InputError
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.atoms.structures import Structure, make_batch
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch


@dataclass(frozen=True, eq=False)
class DeviceArrays:
    """The positions of all structures of one call, and the arrays for its results.

    Attributes
    ----------
    positions
        (atoms, 3) for each structure: the caller's own memory, in Å.
    length_scale
        The factor from Å to the model's unit.
    starts
        Each structure's first atom, and then the number of atoms.
    energies, forces, stresses
        (structures,), (atoms, 3) and (structures, 3, 3), as in `Prediction`.
    slab_volumes
        (structures,): the volume of each slab or wire, which the kernels can't know, and 1 for other structures. None
        if no such stress is needed.
    """

    device: Device
    positions: list[DeviceArray]
    length_scale: float
    starts: list[int]
    energies: DeviceArray
    forces: DeviceArray
    stresses: DeviceArray
    slab_volumes: DeviceArray | None = None

    def upload_results(self, prediction: Prediction, volumes: np.ndarray) -> None:
        """Take the results from a back end that has left them on the host."""
        self.device.upload(prediction.energies, out=self.energies)
        self.device.upload(prediction.stresses_in(volumes), out=self.stresses)
        if self.forces.size:
            self.device.upload(prediction.forces, out=self.forces)

    def export_results(self, like: object, *, stress: bool) -> tuple[Any, ...]:
        """Return what `Model.predict` does, as arrays of the same kind as `like`."""
        export = self.device.export
        energies = export(self.energies, like=like)
        forces = [export(self.forces[start:stop], like=like) for start, stop in itertools.pairwise(self.starts)]
        if stress:
            return energies, forces, export(self.stresses, like=like)
        return energies, forces

    def export_spreads(self, prediction: Prediction, like: object) -> tuple[Any, ...]:
        """Return an ensemble's two spreads as `Ensemble.predict` does, as arrays of the same kind as `like`."""
        export = self.device.export
        of_energies = self.device.upload(np.asarray(prediction.energy_spread))
        of_forces = self.device.upload(np.asarray(prediction.force_spread))
        by_structure = [export(of_forces[start:stop], like=like) for start, stop in itertools.pairwise(self.starts)]
        return export(of_energies, like=like), by_structure


def device_of_positions(structures: Sequence[object], keep_on_gpu: bool) -> Device | None:
    """Return the device that holds the positions of all `structures`, or None if the call goes through the host."""
    first_device = None
    for index, structure in enumerate(structures):
        positions = getattr(structure, "positions", None)
        device = None
        if type(positions) is not np.ndarray:  # The usual case needs no closer look.
            device = device_for_result(positions, keep_on_gpu)
        if index == 0:
            first_device = device
        elif device is not first_device and positions is not None:
            raise StructureError(
                index, "its positions aren't where those of structure 0 are; put all on one GPU, or all on the host."
            )
    return first_device


def borrow_structures(device: Device, structures: Sequence[Any], length_scale: float) -> tuple[Batch, DeviceArrays]:
    """Check structures whose positions are on `device`. In the batch, zeros stand in for the positions."""
    borrowed = []
    stand_ins = []
    for index, structure in enumerate(structures):
        try:
            numbers, positions, cell, pbc = structure.numbers, structure.positions, structure.cell, structure.pbc
        except AttributeError:
            raise StructureError(index, f"is a {type(structure).__name__}; give a painn.Structure.") from None
        try:
            borrowed.append(borrow_positions(device, positions))
        except InputError as error:
            raise StructureError(index, str(error)) from error
        stand_ins.append(Structure(numbers, np.zeros(borrowed[-1].shape), cell, pbc))

    batch = make_batch(stand_ins)
    arrays = DeviceArrays(
        device=device,
        positions=borrowed,
        length_scale=length_scale,
        starts=batch.starts.tolist(),
        energies=device.empty(len(batch)),
        forces=device.empty(batch.positions.shape),
        stresses=device.empty((len(batch), 3, 3)),
    )
    return batch, arrays


def borrow_positions(device: Device, positions: object) -> DeviceArray:
    """Return one structure's positions as the kernels take them, after checking their dtype and shape."""
    array = device.borrow(positions)
    if array.dtype not in (np.float32, np.float64):
        raise InputError(f"positions is {array.dtype} on a GPU; convert it to float32 or float64.")
    if array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"positions has shape {array.shape}; give (atoms, 3).")
    return device.contiguous(array)
