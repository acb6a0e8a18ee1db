"""What a user must be told of a run: that it diverged, that its step is too long, or that its scheme loses order."""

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
_MAX_LOST_DAMPING = 0.5  # Losing this fraction of its damping doubles an oscillator's variance.
_ROUNDING_OF_RATES = 1e-4  # Of the central differences, as a fraction of the fastest rate.
_MIN_STEPS_TO_EXIT = 2  # On average. Within a step, the time of exit is only interpolated.
_MIN_EXITS = 100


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
    yield from _unresolved_exits(sde, outcome)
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
    else:
        yield from _lost_damping(sde, rates)


def _lost_damping(sde: Sde, rates: np.ndarray) -> Iterator[str]:
    """Say if the steps undo the equation's damping, as they do for an oscillator with little friction.

    Each step then adds too little to look unstable, but the energy builds up. The test compares how the equation and
    the step shrink a volume of states. `rates` has the Jacobian's eigenvalues at each of some particles.
    """
    fastest = np.abs(rates).max(axis=1)
    damping = -rates.real.sum(axis=1)
    if (damping < -_ROUNDING_OF_RATES * fastest).any():
        return  # Where the equation itself expands volumes, as on a limit cycle, something else bounds the motion.
    with np.errstate(divide="ignore"):
        lost = np.log(np.abs(1 + rates * sde.dt)).sum(axis=1) + damping * sde.dt
    is_typical = np.median(lost - _MAX_LOST_DAMPING * damping * sde.dt) > 0
    if is_typical and np.median(lost) * sde.steps > math.log(_MAX_TOTAL_GROWTH):
        yield (
            f"the particles spread too far: with dt = {sde.dt:.3g}, the steps add energy that the drift has too "
            "little damping to remove. Raise Nt until the results no longer change."
        )


def _unresolved_exits(sde: Sde, outcome: Outcome) -> Iterator[str]:
    """Say if all the particles have left within so few steps that their times of exit mean little."""
    if sde.count < _MIN_EXITS or outcome.status.min() <= MOVING:
        return
    mean_time = outcome.stop_times.mean()
    if 0 < mean_time < _MIN_STEPS_TO_EXIT * sde.dt:
        yield (
            f"the times of exit are inaccurate: their mean is {mean_time:.3g}, and one step is dt = {sde.dt:.3g}. "
            "Raise Nt, or lower T."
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
