"""FIRE (Bitzek and others, 2006): dynamics that is steered downhill, and stopped whenever it goes uphill.

It reads no energies. The parameters and the order of the updates are those of ASE's `FIRE`, with all masses at 1.
"""

import math

import numpy as np

from speedproof.cpu.jit import subroutine
from speedproof.painn.dynamics.relax.state import Record
from speedproof.painn.dynamics.relax.vectors import assign, combine, inner

_START_TIMESTEP = 0.1
_MAX_TIMESTEP = 1.0
_START_MIXING = 0.1
_STEPS_BEFORE_SPEEDING_UP = 5
_SPEED_UP = 1.1
_SLOW_DOWN = 0.5
_MIXING_DECAY = 0.99


@subroutine
def propose_move(record: Record, velocity: np.ndarray, gradient: np.ndarray, move: np.ndarray, step: int) -> None:
    """Advance `velocity`, and set `move` to the distance that it covers in one time step."""
    if step == 0:
        record.timestep = _START_TIMESTEP
        record.mixing = _START_MIXING
    elif inner(velocity, gradient) < 0:
        speed_per_force = math.sqrt(inner(velocity, velocity) / inner(gradient, gradient))
        combine(velocity, 1 - record.mixing, velocity, -record.mixing * speed_per_force, gradient)
        if record.downhill_steps > _STEPS_BEFORE_SPEEDING_UP:
            record.timestep = min(record.timestep * _SPEED_UP, _MAX_TIMESTEP)
            record.mixing *= _MIXING_DECAY
        record.downhill_steps += 1
    else:
        assign(velocity, 0.0, velocity)
        record.timestep *= _SLOW_DOWN
        record.mixing = _START_MIXING
        record.downhill_steps = 0
    combine(velocity, 1.0, velocity, -record.timestep, gradient)
    assign(move, record.timestep, velocity)
