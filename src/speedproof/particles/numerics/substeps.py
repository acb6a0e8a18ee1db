"""Cutting the steps through a stiff well into substeps, before the run.

A step's stiffness is coefCT * max U'' * dt. Euler-Maruyama diverges where it exceeds 2. Below that, it makes a well's
density too wide by about a quarter of the stiffness.
"""

import math
import warnings

import numpy as np

from speedproof.errors import SpeedproofWarning
from speedproof.particles.types import Problem

MAX_STIFFNESS = 400
MAX_SUBSTEPS = 4096
SEAM_TOLERANCE = 1e-3
"""U is continuous across a periodic seam if its jump there is at most this fraction of its change in the two cells."""

_WHOLE_STEP_STIFFNESS = 0.201  # Up to 0.2 a step is taken whole. The rest allows for rounding in U.
_STIFFNESS_PER_SUBSTEP = 0.02
_VALUES_AT_ONCE = 2**14  # So that the temporary arrays stay in the cache.


def curvature_scales(problem: Problem) -> np.ndarray:
    """Return the factors from U's second differences to coefCT * dt * its Hessian, as (first, mixed, last axis)."""
    gap0, gap1 = problem.grid.spacing[[0, -1]]
    return problem.coefCT * problem.dt / np.array([gap0 * gap0, 4 * gap0 * gap1, gap1 * gap1])


def measure_stiffness(problem: Problem) -> np.ndarray:
    """Return each step's stiffness, for a U on the host. In 2-D, U'' is the Hessian's larger eigenvalue.

    Only wells count. On a hill the particles move apart, as they should, whatever the step.
    """
    frames = problem.U[:-1]
    steps = len(frames)
    if frames.strides[0] == 0:  # One frame stands for all.
        frames = frames[:1]
    scales = curvature_scales(problem)
    is_periodic = problem.grid.boundary == "periodic"
    at_once = math.ceil(_VALUES_AT_ONCE / problem.m0.size)
    parts = [
        _largest_curvatures(frames[start : start + at_once], scales, is_periodic)
        for start in range(0, len(frames), at_once)
    ]
    return np.broadcast_to(np.concatenate(parts), steps)


def _largest_curvatures(U: np.ndarray, scales: np.ndarray, is_periodic: bool) -> np.ndarray:
    along1 = _second_differences(U, is_periodic) * scales[2]
    if U.ndim == 2:
        return along1.max(axis=1)
    along0 = _second_differences(U.swapaxes(1, 2), is_periodic).swapaxes(1, 2) * scales[0]
    mixed = np.zeros(U.shape)
    slopes = U[:, 2:] - U[:, :-2]
    mixed[:, 1:-1, 1:-1] = (slopes[:, :, 2:] - slopes[:, :, :-2]) * scales[1]
    return (along0 + along1 + np.sqrt((along0 - along1) ** 2 + 4 * mixed**2)).max(axis=(1, 2)) / 2


def _second_differences(U: np.ndarray, is_periodic: bool) -> np.ndarray:
    """Return the second differences along the last axis. They are zero at a wall."""
    rises = U[..., 1:] - U[..., :-1]
    differences = np.zeros_like(U)
    np.subtract(rises[..., 1:], rises[..., :-1], out=differences[..., 1:-1])
    if is_periodic:
        # A U that jumps at the seam was not written for a circle, and its kink there is not a well to resolve.
        first, last = rises[..., 0], rises[..., -1]
        is_continuous = np.abs(U[..., 0] - U[..., -1]) <= SEAM_TOLERANCE * (np.abs(first) + np.abs(last))
        differences[..., 0] = differences[..., -1] = np.where(is_continuous, first - last, 0)
    return differences


def plan_substeps(stiffness: np.ndarray) -> np.ndarray | None:
    """Return `Problem.substeps` for steps of this stiffness, and warn of a step that is too stiff.

    The substeps depend continuously on the stiffness: a new one starts with no length, and grows until it is as long
    as the others. So a game's iteration, which changes U a little at a time, sees no jump in the density.
    """
    worst = int(stiffness.argmax())
    if stiffness[worst] <= _WHOLE_STEP_STIFFNESS:
        return None
    if not stiffness[worst] <= MAX_STIFFNESS:
        # Not an error, since the particles may never go where U is that steep. The text has only a power of ten, so
        # that a game's iterations repeat it, and Python shows it once.
        steps = 10 ** math.ceil(math.log10(len(stiffness) * stiffness[worst] / MAX_STIFFNESS))
        warnings.warn(
            f"U is too stiff: coefCT * max U'' * dt is above {MAX_STIFFNESS}, which substeps can't make up for. The "
            "solve is slow, and wrong if particles reach the steepest part. Smooth or cap U there, use "
            f"method='grid', or raise Nt to {steps:,}.",
            SpeedproofWarning,
            stacklevel=2,
        )
    # Rounding to float32 hides the last bits, in which a GPU's stiffness may differ from the host's.
    excess = np.maximum(stiffness, 0).astype(np.float32).astype(float) - _WHOLE_STEP_STIFFNESS
    wanted = np.clip(1 + excess / _STIFFNESS_PER_SUBSTEP, 1, MAX_SUBSTEPS)
    counts = np.ceil(wanted)
    # The last substep's length is a square, so that its noise grows linearly and not as a square root.
    last = (wanted - (counts - 1)) ** 2
    total = counts - 1 + last
    return np.column_stack([counts, 1 / total, last / total])


def step_fractions(problem: Problem, step: int) -> list[float]:
    """Return the length of each of a step's substeps, as a fraction of dt."""
    if problem.substeps is None:
        return [1.0]
    count, usual, last = problem.substeps[step].tolist()
    return [usual] * (int(count) - 1) + [last]
