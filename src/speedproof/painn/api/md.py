"""Molecular dynamics of one structure, or of a batch of replicas."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_int
from speedproof.core.progress import progress
from speedproof.cpu.memory import host_memory_bytes
from speedproof.device.base import Device
from speedproof.device.dispatch import Target
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.force_field import require_ev_and_angstrom, warn_of_scaled_energy
from speedproof.painn.api.model import Model, make_dispatcher
from speedproof.painn.dynamics.options import MAX_STEPS, Options, make_problem
from speedproof.painn.dynamics.problem import Member, Potential
from speedproof.painn.dynamics.results import Frame, Run, Stop, make_frame, make_run
from speedproof.painn.dynamics.simulation import Simulation
from speedproof.painn.dynamics.system import make_system
from speedproof.painn.dynamics.types import OBSERVABLES
from speedproof.painn.prediction import Prediction
from speedproof.painn.types import Batch

_BYTES_PER_RECORD = 8 * (OBSERVABLES + 4)  # A `Run` adds the temperature, the pressure in GPa, the step and the time.
_MAX_STOPS_NAMED = 3


def md(
    model: Model | Ensemble,
    structures: Iterable[object] | object,
    steps: int = 1000,
    timestep_fs: float = 0.5,
    temperature_K: ArrayLike = 300,
    ensemble: str = "nvt",
    seed: int = 0,
    *,
    friction_per_fs: float = 0.01,
    pressure_GPa: ArrayLike | None = None,
    compressibility_per_GPa: float = 0.1,
    barostat_time_fs: float = 1000,
    max_temperature_K: float = 100_000,
    record_every: int = 1,
    frame_every: int | None = None,
    on_frame: Callable[[Frame], object] | None = None,
    spread_limit: float | None = None,
    on_spread: str = "stop",
    backend: str | Device = "auto",
    variant: str | None = None,
    dtype: object = "float32",
) -> Run:
    """Run molecular dynamics on one structure, or on many independent replicas at once.

    Masses, momenta and fixed atoms are those of the structures. Missing momenta are drawn at `temperature_K`.

    Parameters
    ----------
    model
        A model or an ensemble, with known units.
    structures
        ASE's `Atoms` or `Structure`s, which may all differ. A single one is taken as a list of one. Of ASE's
        constraints, `FixAtoms` and `FixCartesian` are supported.
    steps
        How many steps to take.
    timestep_fs
        The time step, in fs.
    temperature_K
        One temperature, or one for each structure. In "nve" it serves only to draw missing momenta.
    ensemble
        "nve" for velocity Verlet, "nvt" to add a Langevin thermostat, or "npt" to add an isotropic barostat too.
    seed
        From 0 to 2**64 - 1. One seed gives one trajectory, for any number of threads.
    friction_per_fs
        The thermostat's friction. Momenta are forgotten in the inverse of this time.
    pressure_GPa
        For "npt": one pressure, or one for each structure. The default is 0.
    compressibility_per_GPa, barostat_time_fs
        The volume of a material with this compressibility relaxes in this time. Only their ratio matters, and it
        changes how fast the volume moves, not its distribution.
    max_temperature_K
        A replica that gets hotter has blown up, and stops.
    record_every
        Record the energies at every so many steps, from step 0 on.
    frame_every
        Save a `Frame` of each replica at every so many steps, from step 0 on.
    on_frame
        A function to call with each frame, in the order of their steps. Then `Run.frames` stays empty.
    spread_limit
        For an ensemble: a limit on the largest force spread of a replica's atoms, in eV/Å.
    on_spread
        "stop" ends a replica at the step where it passes `spread_limit`. "save" saves a frame each time that it rises
        past the limit, and goes on.
    backend, variant, dtype
        As in `Model.predict`. Only the default variant in float32 has a compiled loop.

    Returns
    -------
    Run
        Its `structures` are a list of the caller's kind, with their momenta. Its `potential_energy` and
        `kinetic_energy` are in eV, with the shape (steps // record_every + 1, structures).

    Raises
    ------
    InputError
        If an argument is out of range, the model has no units or can't take a structure as it was given, a constraint
        isn't supported, "npt" gets a structure that isn't periodic, or the records wouldn't fit in memory.

    Warns
    -----
    SpeedproofWarning
        If a replica blows up. It stops, `Run.stops` says when and why, and the others go on. Also if the model scales
        its energy but not its forces.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> model = painn.Model(weights, energy_unit="eV", length_unit="angstrom")
    >>> molecule = painn.Structure([6, 8], [[0, 0, 0], [1.13, 0, 0]])
    >>> run = painn.md(model, [molecule, molecule], steps=20, temperature_K=[100, 300])
    >>> run.potential_energy.shape
    (21, 2)
    >>> run.structures[0].momenta.shape
    (2, 3)
    """
    steps = require_int("steps", steps, 0, MAX_STEPS)
    if on_frame is not None and not callable(on_frame):
        raise InputError(f"on_frame is a {type(on_frame).__name__}; give a function.", arguments=("on_frame",))
    options = Options(
        timestep_fs=timestep_fs,
        temperature_K=temperature_K,
        ensemble=ensemble,
        seed=seed,
        friction_per_fs=friction_per_fs,
        pressure_GPa=pressure_GPa,
        compressibility_per_GPa=compressibility_per_GPa,
        barostat_time_fs=barostat_time_fs,
        max_temperature_K=max_temperature_K,
        record_every=record_every,
        frame_every=frame_every,
        spread_limit=spread_limit,
        on_spread=on_spread,
    )
    simulation = make_simulation(model, structures, options, backend, variant, dtype)
    problem = simulation.problem
    if on_frame is not None and frame_every is None and math.isinf(problem.settings.frame_spread):
        raise InputError("on_frame would never be called; give frame_every too.", arguments=("on_frame",))
    records = _allocate_records(steps // problem.settings.record_every + 1, len(problem.replicas))
    warn_of_scaled_energy(model)
    frames: list[Frame] = []
    if on_frame is None:
        on_frame = frames.append

    step = 0
    with progress("Molecular dynamics", steps) as advance:
        for window in simulation.windows(steps):
            records[window.first_record : window.first_record + len(window.records)] = window.records
            for snapshot in window.snapshots:
                on_frame(make_frame(problem, snapshot))
            advance(window.state.step - step)
            step = window.state.step
    run = make_run(problem, window.state, records, frames)
    warn_of_blow_ups(run.stops)
    return run


def make_simulation(
    model: Model | Ensemble,
    structures: Iterable[object] | object,
    options: Options,
    backend: str | Device = "auto",
    variant: str | None = None,
    dtype: object = "float32",
) -> Simulation:
    """Check the arguments of `md`, and return the runner that takes its steps. A command can save and resume it."""
    if not isinstance(model, Model | Ensemble):
        raise InputError(f"model is a {type(model).__name__}; give what painn.load_model returns, or an Ensemble.")
    dispatcher = make_dispatcher(model, backend, variant, dtype)
    if not isinstance(backend, Device):
        backend = dispatcher.router.requested  # Some variants exist on one back end only.

    dispatcher_for = functools.cache(lambda target: make_dispatcher(model, target, variant, dtype))

    def evaluate(batch: Batch, target: Target) -> Prediction:
        # No neighbour list is kept, since the rounding of the forces would depend on when it was made.
        return model.evaluate(batch, dispatcher_for(target))

    members = [_make_member(member) for member in getattr(model, "models", [model])]
    potential = Potential(members, isinstance(model, Ensemble), dispatcher.variant == "fused", evaluate)
    return Simulation(make_problem(make_system(structures), potential, options), backend)


def warn_of_blow_ups(stops: list[Stop]) -> None:
    """Warn once of the replicas that have blown up. A stop for the spread is what the caller asked for."""
    blow_ups = [stop for stop in stops if stop.reason != "spread"]
    if not blow_ups:
        return
    message = "; ".join(map(str, blow_ups[:_MAX_STOPS_NAMED]))
    if len(blow_ups) > _MAX_STOPS_NAMED:
        message += f"; and so did {len(blow_ups) - _MAX_STOPS_NAMED:,} more"
    advice = "Try a shorter time step, or check that the model was trained on such structures."
    warnings.warn(f"{message}. {advice}", SpeedproofWarning, stacklevel=3)


def _make_member(model: Model) -> Member:
    ev_per_unit, angstrom_per_unit = require_ev_and_angstrom(model, "dynamics")

    def open_network(target: Target) -> Any:
        # The model keeps its back ends, since packing the weights takes as long as many steps of a small molecule.
        return make_dispatcher(model, target, None).router.run(lambda kept: kept.open(), prefer_gpu=False)

    return Member(model.weights, ev_per_unit, angstrom_per_unit, open_network)


def _allocate_records(record_count: int, replica_count: int) -> np.ndarray:
    needed_bytes = record_count * max(replica_count, 1) * _BYTES_PER_RECORD
    if needed_bytes > host_memory_bytes() / 2:
        raise InputError(
            f"{record_count:,} records of {replica_count:,} structures need {needed_bytes / 1e9:,.1f} GB; the limit is "
            f"half of this machine's {host_memory_bytes() / 1e9:,.1f} GB. Raise record_every.",
            arguments=("steps", "record_every"),
        )
    return np.full((record_count, replica_count, OBSERVABLES), np.nan)
