"""The choice of a back end for a simulation."""

from typing import Protocol

from speedproof.device import Device
from speedproof.device.dispatch import Router, Target
from speedproof.errors import InputError
from speedproof.particles.sde.types import Outcome, PathWriter, Sde

GPU_CROSSOVER_UPDATES = 2_000_000_000
"""From this many particles times steps times axes on, `auto` uses a GPU, until a run has measured the crossover.

It is high because a new formula takes a second or so to compile for a GPU.
"""


class Backend(Protocol):
    """What `ReferenceBackend`, `CpuBackend` and `CudaBackend` offer."""

    def run(self, sde: Sde, write_paths: PathWriter | None) -> Outcome:
        """Take every step, and make every record. `write_paths` gets each recorded position, in pieces."""


def update_count(sde: Sde) -> int:
    """Return the size of a simulation: how often a coordinate is updated."""
    return sde.count * sde.steps * sde.ndim


def _open_backend(target: Target) -> Backend:
    """Return the back end for `target`. The imports wait until here, because they load Numba."""
    if isinstance(target, Device):
        from speedproof.particles.sde.cuda.backend import CudaBackend

        return CudaBackend(target)
    if target == "reference":
        from speedproof.particles.sde.reference import ReferenceBackend

        return ReferenceBackend()
    from speedproof.particles.sde.cpu.backend import CpuBackend

    return CpuBackend()


class Simulator:
    """Runs one SDE on the back end that the caller asked for."""

    def __init__(self, sde: Sde, backend: str | Device) -> None:
        """Resolve `backend`. Python functions can't be compiled, so they run in the reference's NumPy loop."""
        if sde.has_functions:
            if backend not in ("auto", "cpu", "reference"):
                Router("particles.simulate", backend, _open_backend)  # It refuses an unknown name.
                raise InputError(
                    "a Python function runs only on the CPU; give formulas, or leave backend out.",
                    arguments=("backend",),
                )
            backend = "reference"
        self._sde = sde
        self._router: Router[Backend] = Router("particles.simulate", backend, _open_backend)

    @property
    def backends_used(self) -> set[str]:
        """The name of the back end that finished the run."""
        return self._router.used

    def run(self, write_paths: PathWriter | None) -> Outcome:
        """Run the whole simulation. If a GPU fails it starts again, and `write_paths` gets every position again."""
        prefer_gpu = self._router.is_past_crossover(update_count(self._sde), "updates", GPU_CROSSOVER_UPDATES)
        return self._router.run(lambda backend: backend.run(self._sde, write_paths), prefer_gpu=prefer_gpu)
