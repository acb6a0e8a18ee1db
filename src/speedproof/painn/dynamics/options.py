"""The arguments of `md`, and the checks that turn them into a `Problem`."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import (
    MAX_VALUE,
    bad_value_error,
    require_choice,
    require_int,
    require_number,
    require_real_array,
)
from speedproof.errors import InputError
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.atoms.units import BOLTZMANN, FEMTOSECOND, GIGAPASCAL
from speedproof.painn.dynamics.problem import Potential, Problem
from speedproof.painn.dynamics.system import System
from speedproof.painn.dynamics.types import REPLICA, Settings

ENSEMBLES = ("nve", "nvt", "npt")
MAX_STEPS = 10**15

_ABOVE_ZERO = 1 / MAX_VALUE
_MAX_TIMESTEP_FS = 1e6
_MAX_TEMPERATURE_K = 1e12
_MAX_PRESSURE_GPA = 1e9
_MAX_VOLUME_CHANGE = 1000  # Either way. That is about the ratio between a liquid and its vapour.
_MIN_VOLUME_PER_ATOM = 1.0  # In Å³. Diamond has 5.7.


@dataclass(frozen=True)
class Options:
    """The arguments of `md` that decide the trajectory and what is kept of it, unchecked. `md` describes them."""

    timestep_fs: float = 0.5
    temperature_K: ArrayLike = 300
    ensemble: str = "nvt"
    seed: int = 0
    friction_per_fs: float = 0.01
    pressure_GPa: ArrayLike | None = None
    compressibility_per_GPa: float = 0.1
    barostat_time_fs: float = 1000
    max_temperature_K: float = 100_000
    record_every: int = 1
    frame_every: int | None = None
    spread_limit: float | None = None
    on_spread: str = "stop"


def make_problem(system: System, potential: Potential, options: Options) -> Problem:
    """Check the options, and convert them to the units of the back ends."""
    ensemble = require_choice("ensemble", options.ensemble, ENSEMBLES)
    settings = _require_settings(options, ensemble, potential)
    return Problem(system, potential, settings, _require_replicas(options, ensemble, system))


def _require_settings(options: Options, ensemble: str, potential: Potential) -> Settings:
    timestep_fs = require_number("timestep_fs", options.timestep_fs, _ABOVE_ZERO, _MAX_TIMESTEP_FS)
    friction = require_number("friction_per_fs", options.friction_per_fs, 0)
    compressibility = require_number("compressibility_per_GPa", options.compressibility_per_GPa, _ABOVE_ZERO)
    barostat_time_fs = require_number("barostat_time_fs", options.barostat_time_fs, _ABOVE_ZERO)
    damping, barostat_gain = 1.0, 0.0
    if ensemble != "nve":
        damping = math.exp(-friction * timestep_fs)
    if ensemble == "npt":
        barostat_gain = compressibility / GIGAPASCAL * timestep_fs / barostat_time_fs

    frame_every = 0
    if options.frame_every is not None:
        frame_every = require_int("frame_every", options.frame_every, 1, MAX_STEPS)

    spread_limits = {"stop": math.inf, "save": math.inf}
    on_spread = require_choice("on_spread", options.on_spread, tuple(spread_limits))
    if options.spread_limit is not None:
        if not potential.is_ensemble:
            raise InputError("spread_limit needs several models; give a painn.Ensemble.", arguments=("spread_limit",))
        spread_limits[on_spread] = require_number("spread_limit", options.spread_limit, 0)
    elif on_spread == "save":
        raise InputError("on_spread is 'save', but there is no spread_limit; give one.", arguments=("spread_limit",))

    return Settings(
        timestep=timestep_fs * FEMTOSECOND,
        damping=damping,
        barostat_gain=barostat_gain,
        record_every=require_int("record_every", options.record_every, 1, MAX_STEPS),
        frame_every=frame_every,
        stop_spread=spread_limits["stop"],
        frame_spread=spread_limits["save"],
    )


def _require_replicas(options: Options, ensemble: str, system: System) -> np.ndarray:
    batch = system.batch
    replicas = np.zeros(len(batch), REPLICA)
    replicas["key"] = _noise_keys(require_int("seed", options.seed, 0, 2**64 - 1), system)
    replicas["start"] = batch.starts[:-1]
    replicas["atoms"] = np.diff(batch.starts)
    if not replicas["atoms"].all():
        raise StructureError(int(replicas["atoms"].argmin()), "has no atoms; leave it out.")

    temperatures = _require_each("temperature_K", options.temperature_K, len(batch), 0, _MAX_TEMPERATURE_K)
    replicas["thermal_energy"] = BOLTZMANN * temperatures
    max_temperature = require_number("max_temperature_K", options.max_temperature_K, _ABOVE_ZERO)
    replicas["max_kinetic_energy"] = system.degrees_of_freedom * BOLTZMANN * max_temperature / 2

    if ensemble != "npt":
        if options.pressure_GPa is not None:
            raise InputError(
                f"pressure_GPa has no effect in the ensemble {ensemble!r}; give ensemble='npt'.",
                arguments=("pressure_GPa",),
            )
        return replicas

    is_bulk = batch.pbc.all(axis=1)
    if not is_bulk.all():
        index = int(is_bulk.argmin())
        raise StructureError(
            index, f"pbc is {batch.pbc[index].tolist()}, but 'npt' needs a cell that is periodic on every axis."
        )
    if options.pressure_GPa is not None:
        pressures = _require_each(
            "pressure_GPa", options.pressure_GPa, len(batch), -_MAX_PRESSURE_GPA, _MAX_PRESSURE_GPA
        )
        replicas["pressure"] = GIGAPASCAL * pressures
    volumes = np.abs(np.linalg.det(batch.cells))
    replicas["min_volume"] = np.clip(
        _MIN_VOLUME_PER_ATOM * replicas["atoms"], volumes / _MAX_VOLUME_CHANGE, volumes / 2
    )
    replicas["max_volume"] = volumes * _MAX_VOLUME_CHANGE
    return replicas


def _require_each(name: str, value: object, count: int, minimum: float, maximum: float) -> np.ndarray:
    """Return one number for all structures, or one for each."""
    values = require_real_array(name, value)
    if values.ndim == 0:
        return np.array(require_number(name, values, minimum, maximum))
    if values.shape != (count,):
        raise InputError(
            f"{name} has shape {values.shape}; give one number, or one for each of the {count:,} structures.",
            arguments=(name,),
        )
    is_bad = ~((values >= minimum) & (values <= maximum))
    if is_bad.any():
        raise bad_value_error(name, values, is_bad, f"give numbers from {minimum:g} to {maximum:g}")
    return values.astype(np.float64)


def _noise_keys(seed: int, system: System) -> np.ndarray:
    """Return the key of each replica's noise: the seed, mixed with a hash of the momenta if the caller gave any.

    Otherwise a run that is continued in short calls would get the same noise in each. That is a periodic force, which
    gives the wrong temperature.
    """
    starts = system.batch.starts
    keys = np.full(len(system.batch), seed, np.uint64)
    for replica in np.flatnonzero(system.has_momenta):
        momenta = system.momenta[starts[replica] : starts[replica + 1]]
        digest = hashlib.blake2b(momenta.tobytes(), digest_size=8).digest()
        keys[replica] = seed ^ int.from_bytes(digest, "little")
    return keys
