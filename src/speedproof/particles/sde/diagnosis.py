"""What a user must be told of a run: that it diverged, that its step is unstable, or that its scheme loses order."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.particles.sde.fields import Ensemble
from speedproof.particles.sde.formulas.derivative import derivative
from speedproof.particles.sde.types import MOVING, OVERFLOWED, UNDEFINED, Outcome, Sde

_SAMPLE_SIZE = 16
_MEAN_SAMPLE_SIZE = 4096
# A step is unstable if it amplifies a disturbance by this much more than the equation does: in one step, and in all.
_MAX_STEP_GROWTH = 1.05
_MAX_TOTAL_GROWTH = 10


def find_faults(sde: Sde, outcome: Outcome) -> Iterator[str]:
    """Yield a message for each reason to doubt the outcome."""
    causes = {
        OVERFLOWED: f"passed {MAX_VALUE:g}. Raise Nt, unless the equation itself blows up",
        UNDEFINED: "met a NaN. Keep the arguments of sqrt, log and powers in range, as in sqrt(max(x, 0)), or raise Nt",
    }
    has_diverged = outcome.status.min() < MOVING
    for status, cause in causes.items():
        if has_diverged and (stopped := np.flatnonzero(outcome.status == status)).size:
            first = stopped[outcome.stop_times[stopped].argmin()]
            yield (
                f"the run diverged: {len(stopped):,} of {sde.count:,} particles {cause}. The first was particle "
                f"{first}, at t = {outcome.stop_times[first]:.4g}. They are left out of the results from then on."
            )
    if not has_diverged:
        yield from _unstable_step(sde, outcome)
    yield from _lost_order(sde)


def _unstable_step(sde: Sde, outcome: Outcome) -> Iterator[str]:
    """Say if the step is too long for the drift, which may make the positions absurd long before they overflow.

    A step multiplies a disturbance by 1 + λ dt, for each eigenvalue λ of the drift's Jacobian. The test looks at some
    final positions, and takes their median, so that a singularity which few particles meet doesn't count.
    """
    chosen = np.flatnonzero(outcome.status == MOVING)
    if len(chosen) == 0:
        return
    stride = math.ceil(len(chosen) / _SAMPLE_SIZE)
    time = (sde.steps - 1) * sde.dt
    if callable(sde.drift):  # A function may count on getting all the particles.
        ensemble = Ensemble.of(sde, outcome.positions, time, chosen)
    else:
        for_means = chosen[:: math.ceil(len(chosen) / _MEAN_SAMPLE_SIZE)]
        means = Ensemble.of(sde, outcome.positions, time, for_means).means
        ensemble = replace(Ensemble.of(sde, outcome.positions, time, chosen[::stride]), means=means)
        stride = 1
    jacobians = np.stack([ensemble.slopes(sde.drift, axis)[::stride] for axis in range(sde.ndim)], axis=2)
    rates = np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0))
    with np.errstate(divide="ignore"):
        excess = (np.log(np.abs(1 + rates * sde.dt)) - np.maximum(rates.real * sde.dt, 0)).max(axis=1)

    typical = np.median(excess)
    if typical > math.log(_MAX_STEP_GROWTH) and typical * sde.steps > math.log(_MAX_TOTAL_GROWTH):
        fastest = np.median(np.abs(rates).max(axis=1))
        yield (
            f"the run diverges: dt = {sde.dt:.3g} is too long for a drift with a time scale of {1 / fastest:.3g}, so "
            f"each step amplifies errors {math.exp(typical):.3g} times. Raise Nt until dt is well below that scale."
        )


def _lost_order(sde: Sde) -> Iterator[str]:
    """Say if Milstein's scheme would need the Lévy areas between two axes' noises."""
    if sde.scheme != "milstein" or not isinstance(sde.sigma, tuple):
        return
    noisy_axes = [axis for axis, strength in enumerate(sde.sigma) if not strength.is_constant(0)]
    for axis in noisy_axes:
        for other in noisy_axes:
            if other != axis and not derivative(sde.sigma[axis], other).is_constant(0):
                yield (
                    f"the noise of {sde.axes[axis]} depends on {sde.axes[other]}, which has noise of its own, so the "
                    "paths of Milstein's scheme converge only with order 1/2, like Euler's."
                )
                return
