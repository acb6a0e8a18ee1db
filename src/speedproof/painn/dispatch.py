"""What a back end offers, and the choice of one for each batch of structures."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, cast

import numpy as np

from speedproof.core.arguments import require_choice
from speedproof.core.packages import require_package
from speedproof.core.progress import progress
from speedproof.device.base import Device, DeviceArray
from speedproof.device.batch_limit import BatchLimit
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.painn.atoms.device_arrays import DeviceArrays
from speedproof.painn.atoms.limits import MAX_EDGES, StructureError
from speedproof.painn.atoms.neighbors import DeviceEdges, Edges, NeighborSearch, Skin
from speedproof.painn.atoms.shared_list import MemberSkin
from speedproof.painn.network.weights import Weights
from speedproof.painn.types import Batch, Result

TORCH_VARIANTS = ("eager", "cell_list", "compiled", "half")
VARIANTS = ("fused", "blas", *TORCH_VARIANTS, "graphs", "tuned")
DTYPES = ("float32", "float64")
_FLOAT64_VARIANTS = ("cell_list", "eager")
# These variants exist on one back end only, which `auto` then stands for.
_ONLY_BACKEND = {"blas": "cpu", "graphs": "cuda", "tuned": "cuda"}

GPU_CROSSOVER_ATOMS = 500
"""From so many atoms on, `auto` predicts on a GPU, until a run has measured the crossover on this machine."""
GPU_CROSSOVER_NEIGHBOR_LIST_ATOMS = 200_000
"""The same for `neighbor_list`, which has little arithmetic and must download every edge."""

BATCH_ATOMS = 2**15
_TORCH_BATCH_ATOMS = 2**10  # Autograd keeps every edge's features, so torch takes far fewer atoms at once.
_FLOAT64_CPU_BATCH_ATOMS = 2**7  # Larger batches are slower, since those features leave the cache.

_PartResult = TypeVar("_PartResult")


class ModelOverflowError(StructureError):
    """The structure is well formed, but a back end's answer for it isn't finite."""


class Backend(Protocol):
    """A model's weights, prepared for one way of running the network. Several threads may use it at once."""

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Return the energies, forces and virials of a batch that has at least one atom.

        The back end may keep its neighbour list in `skin`, to use it again in the next call.
        """


class DeviceBackend(Backend, Protocol):
    """A back end that can also work on positions where they are, on its device."""

    def evaluate_on_device(self, batch: Batch, arrays: DeviceArrays) -> bool:
        """Fill the batch's part of the results in `arrays`. Return False if something is wrong with its positions."""


OpenBackends = dict[tuple[Target, str, str], Backend]
"""The back ends that a model has opened, by target, variant and dtype."""


def open_backend(target: Target, weights: Weights, variant: str) -> Backend:
    """Prepare `weights` for running on `target`. Only here are torch, Numba and the kernels imported."""
    if target == "reference":
        require_package("torch", "PaiNN's reference back end")
        from speedproof.painn.reference import ReferenceBackend

        return ReferenceBackend(weights)
    if variant in TORCH_VARIANTS:
        require_package("torch", f"the variant {variant!r}")
        from speedproof.painn.torch_backend import TorchBackend

        return TorchBackend(weights, variant, target, functools.partial(_search_on, target))
    if isinstance(target, Device):
        from speedproof.painn.cuda.backend import CudaBackend

        return CudaBackend(weights, variant, target)
    from speedproof.painn.cpu.backend import CpuBackend

    return CpuBackend(weights, uses_blas=variant == "blas")


def open_float64_backend(target: Target, weights: Weights, variant: str) -> Backend:
    """Prepare `weights` for running in float64 on `target`."""
    require_package("torch", "dtype='float64'")
    from speedproof.painn.torch_backend import Float64Backend

    if target == "reference":
        variant = "eager"
    return Float64Backend(weights, variant, target, functools.partial(_search_on, target))


class _KeptBackend:
    """Stands in for one of a model's back ends, which is opened for the first atoms and then stays with the model.

    Opening one packs or uploads all the weights, which takes far longer than predicting for a small molecule.
    """

    def __init__(self, opened: OpenBackends, weights: Weights, variant: str, dtype: str, target: Target) -> None:
        self._opened = opened
        self._weights = weights
        self._variant = variant
        self._dtype = dtype
        self._target = target

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        if len(batch.numbers) == 0:
            return Result.zeros(0, len(batch))
        if isinstance(skin, MemberSkin) and isinstance(self._target, Device):
            skin = skin.on_device
        return self.open().evaluate(batch, skin)

    def evaluate_on_device(self, batch: Batch, arrays: DeviceArrays) -> bool:
        if len(batch.numbers) == 0 or self._target is not arrays.device:
            return False
        return cast(DeviceBackend, self.open()).evaluate_on_device(batch, arrays)

    def open(self) -> Backend:
        """Return the back end itself."""
        key = (self._target, self._variant, self._dtype)
        backend = self._opened.get(key)
        if backend is None:
            if self._dtype == "float64":
                backend = open_float64_backend(self._target, self._weights, self._variant)
            else:
                backend = open_backend(self._target, self._weights, self._variant)
            # If two threads open it at once, both go on with the one that was stored first.
            backend = self._opened.setdefault(key, backend)
        return backend


class Dispatcher:
    """Cuts the structures of one call into batches, and runs each on the back end that the caller asked for.

    Parameters
    ----------
    weights
        The model's weights.
    opened
        The back ends that the model keeps between calls. Any that this call opens are added.
    backend, variant, dtype
        The caller's arguments of these names.
    """

    def __init__(
        self,
        weights: Weights,
        opened: OpenBackends,
        backend: str | Device,
        variant: str | None,
        dtype: object = "float32",
    ) -> None:
        self._shows_progress = True
        self.dtype = require_dtype(dtype)
        self.variant = _require_variant(variant, self.dtype)
        only_backend = _ONLY_BACKEND.get(self.variant)
        if only_backend and backend == "auto":
            backend = only_backend
        self.router: Router[DeviceBackend] = Router(
            "painn", backend, functools.partial(_KeptBackend, opened, weights, self.variant, self.dtype)
        )

        requested = self.router.requested
        if requested == "emulated" and self.dtype == "float64":
            raise InputError("dtype='float64' runs in torch, which the emulator can't; use the back end cpu or cuda.")
        if requested == "reference":
            self.variant = "eager"  # The reference runs in one way only, so it accepts any variant.
        elif only_backend and (requested == "cpu") != (only_backend == "cpu"):  # The emulator counts as a GPU.
            raise InputError(f"the variant {self.variant!r} is for the back end {only_backend}, not {requested}.")

        self._may_use_gpu = requested not in ("cpu", "reference")
        if self.dtype == "float64" and requested == "auto":
            self._may_use_gpu = (
                _torch_has_gpu()
            )  # Otherwise torch's failure would make `auto` give up the GPU for good.

        if self.dtype == "float64" and not self._may_use_gpu:
            self._atom_limit = BatchLimit(_FLOAT64_CPU_BATCH_ATOMS)
        elif self.variant in TORCH_VARIANTS:
            self._atom_limit = BatchLimit(_TORCH_BATCH_ATOMS)
        else:
            self._atom_limit = BatchLimit(BATCH_ATOMS)

    @property
    def backends_used(self) -> set[str]:
        """The names of the back ends that have finished a batch."""
        return self.router.used

    def hide_progress(self) -> None:
        """Show no progress bar, because the caller has one of its own."""
        self._shows_progress = False

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Run the network on every structure of `batch`, which may be of any size."""
        return Result.join(self._run(batch, lambda backend, part: backend.evaluate(part, skin), is_on_device=False))

    def evaluate_on_device(self, batch: Batch, arrays: DeviceArrays) -> bool:
        """Fill the results in `arrays`, without a copy to the host. Return False if the call must go through the host.

        That is so for a back end that runs elsewhere, and for positions that are wrong, whose fault the host can name.
        """
        if self.variant in TORCH_VARIANTS or self.router.requested not in ("auto", arrays.device.backend):
            return False
        return all(self._run(batch, lambda backend, part: backend.evaluate_on_device(part, arrays), is_on_device=True))

    def _run(
        self, batch: Batch, work: Callable[[DeviceBackend, Batch], _PartResult], *, is_on_device: bool
    ) -> list[_PartResult]:
        if len(batch.numbers) <= self._atom_limit.size or not self._shows_progress:
            # This is every step of a simulation, where even a hidden progress bar would be a noticeable cost.
            return self._run_in_parts(batch, work, is_on_device, None)
        with progress("Predicting", len(batch)) as advance:
            return self._run_in_parts(batch, work, is_on_device, advance)

    def _run_in_parts(
        self,
        batch: Batch,
        work: Callable[[DeviceBackend, Batch], _PartResult],
        is_on_device: bool,
        advance: Callable[[int], None] | None,
    ) -> list[_PartResult]:
        limit = self._atom_limit
        start = 0

        def run_next_part(backend: DeviceBackend) -> tuple[_PartResult, int]:
            # The part is cut here, because the router calls again with a lower limit if the GPU runs out of memory.
            part = batch.part(start, batch.find_stop(start, limit.size))
            limit.take(len(part.numbers), smallest=int(part.starts[1]))
            return work(backend, part), len(part)

        results = []
        structure_count = len(batch)
        while start < structure_count:
            atoms_left = len(batch.numbers) - int(batch.starts[start])
            prefer_gpu = is_on_device or self.router.is_past_crossover(atoms_left, "atoms", GPU_CROSSOVER_ATOMS)
            result, part_size = self.router.run(
                run_next_part, prefer_gpu=prefer_gpu and self._may_use_gpu, limits=(limit,)
            )
            results.append(result)
            start += part_size
            if advance is not None:
                advance(part_size)
        return results


class EnsembleDispatcher:
    """The dispatchers of one call of an ensemble, one for each model."""

    def __init__(self, members: Sequence[Dispatcher]) -> None:
        self.members = members
        self.dtype = members[0].dtype
        self.variant = members[0].variant
        self.router = members[0].router
        self.shows_progress = True

    def hide_progress(self) -> None:
        """Show no progress bar, because the caller has one of its own."""
        self.shows_progress = False
        for member in self.members:
            member.hide_progress()

    @property
    def backends_used(self) -> set[str]:
        """The names of the back ends that have finished a batch."""
        return {name for member in self.members for name in member.backends_used}


def require_dtype(dtype: object) -> str:
    """Return "float32" or "float64", for those names or for NumPy's or torch's types."""
    if isinstance(dtype, type) and issubclass(dtype, float | np.floating):
        dtype = np.dtype(dtype)
    return require_choice("dtype", str(dtype).removeprefix("torch."), DTYPES)


def _require_variant(variant: str | None, dtype: str) -> str:
    if variant is None or variant == "default":
        if dtype == "float64":
            return "cell_list"
        return "fused"
    variant = require_choice("variant", variant, VARIANTS)
    if dtype == "float64" and variant not in _FLOAT64_VARIANTS:
        raise InputError(f"the variant {variant!r} has no float64; leave the variant out, or use dtype='float32'.")
    return variant


def _torch_has_gpu() -> bool:
    require_package("torch", "dtype='float64'")
    import torch

    return torch.cuda.is_available()


def open_neighbor_search(target: Target) -> NeighborSearch:
    """Return the neighbour search of `target`. It needs no weights, so it stands apart from `Backend`."""
    if target == "reference":
        require_package("torch", "PaiNN's reference back end")
        from speedproof.painn import reference

        return reference.find_edges
    if isinstance(target, Device):
        from speedproof.painn.cuda import neighbors as cuda_neighbors

        return functools.partial(cuda_neighbors.find_edges, target)
    from speedproof.painn.cpu import neighbors as cpu_neighbors

    return cpu_neighbors.find_edges


def _search_on(target: Target, batch: Batch, cutoff: float, max_neighbors: int) -> Edges:
    """Import the search only when it is called, since the variant "eager" never calls it and needs no Numba."""
    return open_neighbor_search(target)(batch, cutoff, max_neighbors)


def find_edges(batch: Batch, cutoff: float, backend: str | Device) -> Edges:
    """Return the neighbour list of the whole batch, from the back end that the caller asked for."""
    router = Router("painn.neighbor_list", backend, open_neighbor_search)
    if len(batch.numbers) == 0:
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
    prefer_gpu = len(batch.numbers) >= GPU_CROSSOVER_NEIGHBOR_LIST_ATOMS
    return router.run(lambda search: search(batch, cutoff, MAX_EDGES), prefer_gpu=prefer_gpu)


def find_edges_on_device(
    batch: Batch, cutoff: float, backend: str | Device, device: Device, positions: Sequence[DeviceArray]
) -> DeviceEdges | None:
    """Search among `positions`, which are on `device` and replace the batch's, without a copy to the host.

    Return None if the call must go through the host, as in `Dispatcher.evaluate_on_device`.
    """

    def search(target: Target) -> DeviceEdges | None:
        if target is not device:
            return None
        from speedproof.painn.cuda import device_arrays

        return device_arrays.find_edges(device, batch, positions, cutoff)

    router: Router[Target] = Router("painn.neighbor_list", backend, lambda target: target)
    if len(batch.numbers) == 0 or router.requested not in ("auto", device.backend):
        return None
    return router.run(search, prefer_gpu=True)
