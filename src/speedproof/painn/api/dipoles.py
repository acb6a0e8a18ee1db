"""Dipole moments and partial charges, from a model that has a dipole head. `Model.dipoles` is the public call."""

import functools
import itertools
import weakref
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_finite, require_real_array
from speedproof.core.packages import require_package
from speedproof.core.progress import progress
from speedproof.device.base import Device
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.painn.dispatch import GPU_CROSSOVER_ATOMS, ModelOverflowError
from speedproof.painn.network.weights import DipoleHead, Weights
from speedproof.painn.types import Batch, Polarization

_BATCH_ATOMS = 2**13
_TORCH_BATCH_ATOMS = 2**10
_MAX_CHARGE = 1e9


class _Backend(Protocol):
    def polarize(self, batch: Batch) -> Polarization:
        """Return the charge and the dipole of each atom of a batch that has at least one."""


# The back ends that have been opened for each model's weights. Opening one takes longer than a small call.
_opened: weakref.WeakKeyDictionary[Weights, dict[Target, _Backend]] = weakref.WeakKeyDictionary()


def predict_dipoles(
    weights: Weights, batch: Batch, *, total_charge: ArrayLike | None, backend: str | Device
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each structure's dipole and its atoms' charges. The batch is checked, and in the model's units."""
    head = weights.dipole_head
    if head is None:
        raise InputError(
            "the model has no dipole head. A SchNetPack model has one if it was trained with DipoleMoment."
        )
    totals = _require_total_charges(total_charge, head, len(batch))
    atoms = _polarize(weights, head, batch, backend)

    owners = batch.owners
    charges = atoms.charges
    if head.corrects_charges:
        missing = totals - np.bincount(owners, charges, minlength=len(batch))
        charges = charges + missing[owners] / np.diff(batch.starts)[owners]
    moments = charges[:, None] * batch.positions + atoms.dipoles
    dipoles = np.column_stack([np.bincount(owners, moment, minlength=len(batch)) for moment in moments.T])
    if head.gives_magnitude:
        dipoles = np.linalg.norm(dipoles, axis=1)
    return head.scale * dipoles, [charges[start:stop] for start, stop in itertools.pairwise(batch.starts.tolist())]


def _require_total_charges(total_charge: ArrayLike | None, head: DipoleHead, count: int) -> np.ndarray:
    if total_charge is None:
        return np.zeros(count)
    if not head.corrects_charges:
        raise InputError("the model was built with correct_charges=False, so it can't use total_charge; leave it out.")
    totals = require_finite("total_charge", require_real_array("total_charge", total_charge), _MAX_CHARGE)
    if totals.shape not in ((), (count,)):
        raise InputError(
            f"total_charge has shape {totals.shape}; give one number, or one for each of {count} structures."
        )
    return totals


def _polarize(weights: Weights, head: DipoleHead, batch: Batch, backend: str | Device) -> Polarization:
    """Run the network and its head on a batch of any size, part by part."""
    router = Router("painn.dipoles", backend, functools.partial(_get_backend, weights, head))
    limit = BatchLimit(_BATCH_ATOMS)
    if router.requested == "reference":
        limit = BatchLimit(_TORCH_BATCH_ATOMS)
    result = Polarization(np.empty(len(batch.numbers)), np.empty((len(batch.numbers), 3)))

    def run_part(start: int, opened: _Backend) -> int:
        # The part is cut here, because the router calls again with a lower limit if the GPU runs out of memory.
        stop = batch.find_stop(start, limit.size)
        part = batch.part(start, stop)
        if len(part.numbers) > 0:
            limit.take(len(part.numbers), smallest=int(part.starts[1]))
            atoms = slice(batch.starts[start], batch.starts[stop])
            polarization = opened.polarize(part)
            result.charges[atoms], result.dipoles[atoms] = polarization.charges, polarization.dipoles
        return stop

    prefer_gpu = len(batch.numbers) >= GPU_CROSSOVER_ATOMS
    with progress("Predicting dipoles", len(batch)) as advance:
        start = 0
        while start < len(batch):
            stop = router.run(functools.partial(run_part, start), prefer_gpu=prefer_gpu, limits=(limit,))
            advance(stop - start)
            start = stop

    is_finite = np.isfinite(result.charges + result.dipoles.sum(axis=1))
    if not is_finite.all():
        index, atom = batch.locate(int(is_finite.argmin()))
        raise ModelOverflowError(
            index, f"the model overflows at atom {atom}. Are atoms far too close, or in other units?"
        )
    return result


def _get_backend(weights: Weights, head: DipoleHead, target: Target) -> _Backend:
    backends = _opened.setdefault(weights, {})
    if target not in backends:
        backends[target] = _open_backend(weights, head, target)
    return backends[target]


def _open_backend(weights: Weights, head: DipoleHead, target: Target) -> _Backend:
    if target == "reference":
        require_package("torch", "PaiNN's reference back end")
        from speedproof.painn.reference import ReferenceDipoles

        return ReferenceDipoles(weights, head)
    if isinstance(target, Device):
        from speedproof.painn.cuda.backend import CudaDipoles

        return CudaDipoles(weights, head, target)
    from speedproof.painn.cpu.backend import CpuDipoles

    return CpuDipoles(weights, head)
