"""Preconditioned L-BFGS with a trust radius in place of a line search, so that a step costs one call of the model.

The direction comes from the gradients alone. The energy, which is noisy in float32, only undoes a step that has clearly
gone uphill. In the usual notation, `s` is a move and `y` the change of the gradient over it.
"""

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.painn.dynamics.relax.model_hessian import Springs, apply_hessian, solve
from speedproof.painn.dynamics.relax.state import HISTORY, Record
from speedproof.painn.dynamics.relax.vectors import assign, combine, inner

_ENERGY_NOISE_EV_PER_ATOM = 2e-7  # Usual in float32.
_LONG_MOVE_ANGSTROM = 0.01
_MIN_UNDONE_MOVE_ANGSTROM = 1e-5  # So that a jump of the energy can't shrink the trust radius to nothing.
_MIN_CURVATURE_FRACTION = 0.2  # Powell's value.


@helper
def _pair(memory: np.ndarray, size: int, index: int) -> tuple[np.ndarray, np.ndarray]:
    start = 2 * size * (index % HISTORY)
    return memory[start : start + size], memory[start + size : start + 2 * size]


@subroutine
def judge_move(record: Record, enthalpy: float, slope: float, length: float, max_move: float) -> bool:
    """Return whether to keep the point that a move of this `length` has reached, and adapt the trust radius.

    `slope` is the enthalpy's there, along the move. A short move that ends still going downhill has only met noise,
    whatever the energy says.
    """
    has_risen = enthalpy - record.enthalpy > _ENERGY_NOISE_EV_PER_ATOM * record.atom_count
    is_confirmed = slope > 0 or length > _LONG_MOVE_ANGSTROM
    if has_risen and is_confirmed and length > _MIN_UNDONE_MOVE_ANGSTROM:
        record.trust_radius = length / 2
        return False
    record.trust_radius = min(2 * record.trust_radius, max_move)
    return True


@subroutine
def remember_move(
    record: Record, memory: np.ndarray, move: np.ndarray, gradient: np.ndarray, new_gradient: np.ndarray
) -> None:
    """Add the curvature along the last move to the history, whether or not the move is kept."""
    # The move was a fraction of Newton's step, so the Hessian that was assumed, times the move, is known.
    expected = -record.step_fraction * inner(move, gradient)
    if not expected > 0:
        return
    s, y = _pair(memory, len(move), record.pair_count)
    assign(s, 1.0, move)
    combine(y, 1.0, new_gradient, -1.0, gradient)
    curvature = inner(s, y)
    if curvature < _MIN_CURVATURE_FRACTION * expected:
        # Powell's damping. Where the surface is flat or curves downwards, the Hessian stays positive but gets softer.
        weight = (1 - _MIN_CURVATURE_FRACTION) * expected / (expected - curvature)
        combine(y, weight, y, -(1 - weight) * record.step_fraction, gradient)
        curvature = _MIN_CURVATURE_FRACTION * expected
    record.curvatures[record.pair_count % HISTORY] = curvature
    record.pair_count += 1


@subroutine
def propose_move(
    record: Record, memory: np.ndarray, springs: Springs, is_free: np.ndarray, gradient: np.ndarray, move: np.ndarray
) -> None:
    """Set `move` to Newton's step for the model Hessian as the history corrects it: the two-loop recursion."""
    size = len(move)
    newest = record.pair_count - 1
    oldest = max(record.pair_count - HISTORY, 0)
    softness = 1.0
    if newest >= 0:
        # The model Hessian is scaled up if it has proved too soft. Plain sums let the long moves decide, not a short
        # one across a kink. It is never scaled down, since the directions that no move has tried are mostly stiff.
        s, _ = _pair(memory, size, newest)
        apply_hessian(springs, s, move)
        record.guessed_curvature += inner(s, move)
        record.measured_curvature += record.curvatures[newest % HISTORY]
        softness = min(record.guessed_curvature / record.measured_curvature, 1.0)

    weights = np.empty(HISTORY)
    assign(move, -1.0, gradient)
    for index in range(newest, oldest - 1, -1):
        s, y = _pair(memory, size, index)
        weights[index % HISTORY] = inner(s, move) / record.curvatures[index % HISTORY]
        combine(move, 1.0, move, -weights[index % HISTORY], y)
    solve(springs, record, is_free, move)
    assign(move, softness, move)
    for index in range(oldest, newest + 1):
        s, y = _pair(memory, size, index)
        combine(move, 1.0, move, weights[index % HISTORY] - inner(y, move) / record.curvatures[index % HISTORY], s)
