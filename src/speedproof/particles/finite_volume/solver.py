"""The entry point of the grid method: its limits, its first frame, and the choice of a back end."""

import math
import warnings

import numpy as np

from speedproof.core import counters
from speedproof.device import Device
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.particles.finite_volume.types import Domain, Flow
from speedproof.particles.types import Problem

MAX_NODES = 1025**2
MAX_CELLS_PER_FRAME = 1e12
"""How far the drift or the noise may carry mass between two frames. It bounds the number of implicit steps."""


def require_backend(backend: str | Device) -> str:
    """Return "cpu" or "reference" for a caller's `backend`.

    `SPEEDPROOF_BACKEND` is a wish for a whole program, so a GPU that is named there means "cpu". One that is named in
    the call is refused.
    """
    if isinstance(backend, Device):
        backend = backend.backend
    if resolve_backend(backend) == "reference":
        return "reference"
    if backend not in ("auto", "cpu"):
        raise InputError(
            f"method='grid' runs only on the CPU, but backend is {backend!r}; "
            "give 'auto', 'cpu' or 'reference', or use method='particles'.",
            arguments=("backend", "method"),
        )
    return "cpu"


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a grid with too many nodes for this method."""
    if math.prod(shape) > MAX_NODES:
        raise InputError(
            f"m0 has shape {shape}; the limit of method='grid' is {MAX_NODES:,} nodes. Use a coarser grid.",
            arguments=("m0", "method"),
        )


def solve(problem: Problem, domain: Domain, backend: str = "cpu") -> Flow:
    """Return the problem's density at each frame, and the mass that has left through each exit.

    `backend` is "cpu" or "reference". U is read as linear in time between the frames. The problem's boundary, count
    and seed are not read, nor are U and m0 on blocked nodes. Mass that starts on an exit has escaped at frame 0.
    """
    problem = problem.on_host()
    check_size(problem.grid.shape)
    _check_speed(problem, domain)
    start = _starting_density(problem, domain)

    # The imports wait until here, because the reference loads SciPy and the CPU back end loads Numba.
    if backend == "reference":
        from speedproof.particles.finite_volume.reference import evolve
    else:
        from speedproof.particles.finite_volume.cpu import evolve
    with counters.operation("particles.solve"), counters.call(backend):
        return evolve(problem, domain, start)


def warn_if_smeared(flow: Flow) -> None:
    """Warn the caller of a public function if the flow has more numerical diffusion than noise."""
    if flow.is_smeared:
        warnings.warn(
            "the density may be smeared out: it travels with little noise, and U is somewhere so steep that "
            "method='grid' had to take long steps. Use a larger Nt, or obstacles in place of cliffs in U.",
            SpeedproofWarning,
            stacklevel=3,
        )


def _check_speed(problem: Problem, domain: Domain) -> None:
    U = problem.U
    if U.strides[0] == 0:  # One frame stands for all.
        U = U[:1]
    if domain.blocked.any():
        is_free = ~domain.blocked
        height = float(U.max(axis=0)[is_free].max() - U.min(axis=0)[is_free].min())
    else:
        height = float(U.max() - U.min())
    spacing = float(problem.grid.spacing.min())
    longest_drift = abs(problem.coefCT) * problem.dt * height / spacing
    cells = max(longest_drift, problem.sigma * problem.dt**0.5) / spacing
    if not cells <= MAX_CELLS_PER_FRAME:
        raise InputError(
            f"between two frames, mass could move {cells:.3g} cells; the limit is {MAX_CELLS_PER_FRAME:g}. "
            "Check the units of U, sigma, T and bounds."
        )


def _starting_density(problem: Problem, domain: Domain) -> np.ndarray:
    """Return m0 with a mass of 1, none of it on an obstacle, and with one value for both ends of a periodic axis."""
    density = np.where(domain.blocked, 0.0, problem.m0)
    for axis, is_periodic in enumerate(domain.periodic):
        if is_periodic:
            along_axis = density.swapaxes(0, axis)
            along_axis[0] = along_axis[-1] = (along_axis[0] + along_axis[-1]) / 2
    if not density.any():
        raise InputError(
            "m0 is zero at every node that obstacles leaves free; obstacles is true where the way is blocked.",
            arguments=("m0", "obstacles"),
        )
    density /= density.max()  # Otherwise the mass of a far tail could underflow.
    return density / problem.grid.integrate(density)
