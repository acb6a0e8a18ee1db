"""`relax`: move each of a batch of structures to a nearby minimum of its energy."""

import functools
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from speedproof.core.arguments import MAX_VALUE, require_choice, require_int, require_number
from speedproof.device.base import Device
from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.force_field import energy_scales, require_ev_and_angstrom, warn_of_scaled_energy
from speedproof.painn.api.model import Model, make_dispatcher
from speedproof.painn.atoms import units
from speedproof.painn.dynamics.relax.types import (
    MAX_MOVE_ANGSTROM,
    MAX_PRESSURE_GPA,
    MAX_STEPS,
    METHODS,
    Options,
    Relaxation,
    RelaxFrame,
)
from speedproof.painn.dynamics.system import make_system

_NAMED_IN_WARNING = 5
_FLOAT32_FMAX = 1e-4  # In eV/Å. Below this, float32's noise may be what keeps a structure from converging.


def relax(
    model: Model | Ensemble,
    structures: Iterable[object] | object,
    fmax: float = 0.01,
    *,
    method: str = "lbfgs",
    relax_cell: bool = False,
    pressure_GPa: float = 0.0,
    max_steps: int = 1000,
    max_move: float = 0.2,
    on_frame: Callable[[RelaxFrame], object] | None = None,
    backend: str | Device = "auto",
    dtype: object = "float32",
) -> Relaxation:
    """Move each structure downhill until its forces are below `fmax`.

    The model takes all structures at once, but each has an optimiser of its own, and leaves the batch when it has
    converged or blown up. A warning names those that didn't converge.

    Parameters
    ----------
    model
        A model or an ensemble, with known units.
    structures
        ASE's `Atoms` or `Structure`s, which may all differ. A single one is taken as a list of one. They are not
        changed. Fixed atoms stay in place: ASE's `FixAtoms` and `FixCartesian`, or a `Structure`'s `fixed`.
    fmax
        A structure has converged when the force on every atom is below this, in eV/Å.
    method
        "lbfgs", or "fire", which takes several times as many steps and never looks at the energy.
    relax_cell
        Whether the periodic cell vectors change too; a slab's stay within its plane. Atoms move with the cell, even
        fixed ones. As in ASE's cell filters, each row of (stress + pressure) × volume / atoms must fall below `fmax`.
    pressure_GPa
        The external pressure on a cell that is relaxed.
    max_steps
        The most steps that a structure may take.
    max_move
        How far an atom may move in one step, in Å, up to 1.
    on_frame
        A function that is given a `RelaxFrame` for each structure's start, and for each step that isn't undone.
    backend, dtype
        As in `Model.predict`. An `fmax` below about 1e-4 needs "float64".

    Returns
    -------
    Relaxation
        With `structures`, `converged`, `energies`, `forces`, `steps` and `reasons`, in eV and Å.

    Raises
    ------
    InputError
        If an option is out of range or the model has no units. Also for a structure that the model can't take as it
        is given, as in `Model.predict`, or that has another kind of constraint.

    Warns
    -----
    SpeedproofWarning
        If a structure doesn't converge, or the model scales its energy but not its forces.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    >>> model = painn.Model(weights, energy_unit="eV", length_unit="angstrom")
    >>> done = painn.relax(model, [painn.Structure([6, 8], [[0, 0, 0], [2.5, 0, 0]])], fmax=0.001)
    >>> done
    <Relaxation: 1 of 1 structures converged>
    >>> bool(np.abs(done.forces[0]).max() < 0.001)
    True
    """
    ev_per_unit, angstrom_per_unit = require_ev_and_angstrom(model, "relax")
    if not isinstance(relax_cell, bool | np.bool_):
        raise InputError(f"relax_cell is {relax_cell!r:.60}; give True or False.", arguments=("relax_cell",))
    if on_frame is not None and not callable(on_frame):
        raise InputError(f"on_frame is {on_frame!r:.60}; give a function of one frame.", arguments=("on_frame",))
    options = Options(
        fmax=require_number("fmax", fmax, 1 / MAX_VALUE),
        method=require_choice("method", method, METHODS),
        relax_cell=bool(relax_cell),
        pressure=require_number("pressure_GPa", pressure_GPa, -MAX_PRESSURE_GPA, MAX_PRESSURE_GPA) * units.GIGAPASCAL,
        max_steps=require_int("max_steps", max_steps, 0, MAX_STEPS),
        max_move=require_number("max_move", max_move, 1 / MAX_VALUE, MAX_MOVE_ANGSTROM),
    )
    if options.pressure != 0 and not options.relax_cell:
        raise InputError(
            "pressure_GPa acts only on a cell that is relaxed; pass relax_cell=True too.",
            arguments=("pressure_GPa", "relax_cell"),
        )
    dispatcher = make_dispatcher(model, backend, None, dtype)
    dispatcher.hide_progress()
    system = make_system(structures)
    if options.relax_cell and len(system.batch) > 0 and not system.batch.pbc.any():
        raise InputError("relax_cell is set, but no structure is periodic; set their pbc.", arguments=("relax_cell",))
    warn_of_scaled_energy(model)

    from speedproof.painn.dynamics.relax.driver import Potential, relax_system  # It imports Numba.

    potential = Potential(
        evaluate=functools.partial(model.evaluate, method=dispatcher),
        ev_per_unit=ev_per_unit,
        angstrom_per_unit=angstrom_per_unit,
        cutoff_angstrom=model.cutoff * angstrom_per_unit,
        has_spread=isinstance(model, Ensemble),
        has_scaled_energy=bool(energy_scales(model)),
    )
    done = relax_system(potential, system, options, on_frame)
    if not done.converged.all():
        warnings.warn(_describe_failures(done, dispatcher.dtype), SpeedproofWarning, stacklevel=2)
    return done


def _describe_failures(done: Relaxation, dtype: str) -> str:
    failed = np.flatnonzero(~done.converged)
    entries = [f"structure {index} {done.reasons[index].rstrip('.')}" for index in failed[:_NAMED_IN_WARNING]]
    if len(failed) > _NAMED_IN_WARNING:
        entries.append(f"and {len(failed) - _NAMED_IN_WARNING:,} more, which `reasons` lists")
    message = f"{len(failed):,} of {len(done.converged):,} structures did not converge: {'; '.join(entries)}"
    if not message.endswith("?"):
        message += "."
    if dtype == "float32" and (done.max_forces[failed] < _FLOAT32_FMAX).any():
        message += " Forces this small are near the noise of float32; pass dtype='float64'."
    return message
