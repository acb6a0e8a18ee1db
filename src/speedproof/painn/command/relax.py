"""What `speedproof painn relax` does: relax a file's structures, and write them with their energies on the way."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.errors import SpeedproofWarning
from speedproof.files.resume import resumable_job
from speedproof.painn.api.relax import relax
from speedproof.painn.command import replay
from speedproof.painn.command.energies import MAX_CURVES, EnergyTable, Panel, column_unit, energy_table
from speedproof.painn.command.formulas import Formulas
from speedproof.painn.command.inputs import CommonOptions, input_files
from speedproof.painn.command.moving import Inputs, Outputs, in_terms_of_flags, load_inputs
from speedproof.painn.dynamics.relax.types import Relaxation, RelaxFrame
from speedproof.painn.io.output import frame_writer
from speedproof.painn.types import VOIGT_ORDER

if TYPE_CHECKING:
    from ase import Atoms

_LIBRARY_ARGUMENTS = ("fmax", "method", "relax_cell", "pressure_GPa", "max_steps", "max_move", "backend", "dtype")


@dataclass(frozen=True, kw_only=True)
class Options(CommonOptions):
    """The flags of `speedproof painn relax`, whose help describes them."""

    fmax: float = 0.01
    method: str = "lbfgs"
    relax_cell: bool = False
    pressure_GPa: float = 0.0
    max_steps: int = 1000
    max_move: float = 0.2
    spread_limit: float | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the command reports: the library's result in eV, and the structures whose spread is past the limit."""

    relaxation: Relaxation
    uncertain: list[int]
    energy_unit: str
    units_per_ev: float
    backends: list[str]


def run_relax(
    model_path: Path, source: Path, outputs: Outputs, options: Options, on_start: Callable[[Formulas], object]
) -> Outcome:
    """Relax the structures in `source`. `on_start` is given their formulas before the first step."""
    if options.spread_limit is not None:
        require_number("--spread-limit", options.spread_limit, 0)
    inputs = load_inputs(model_path, source, options, has_spread_limit=options.spread_limit is not None)
    settings = {**asdict(options), "state_version": replay.STATE_VERSION}
    unit = column_unit(inputs.energy_unit)
    columns = ["structure", "step", f"energy_{unit}", f"max_force_{unit}_per_angstrom"]

    with in_terms_of_flags(source, _LIBRARY_ARGUMENTS), ExitStack() as stack:
        files = input_files(model_path, source, options)
        saved = stack.enter_context(resumable_job(outputs.paths, files, settings, "steps"))
        on_start(inputs.formulas)
        table = stack.enter_context(energy_table(outputs.table, columns))
        write_step = None
        if outputs.extra is not None:
            write_step = stack.enter_context(frame_writer(outputs.extra))

        def on_frame(frame: RelaxFrame) -> None:
            max_force = frame.max_force * inputs.units_per_ev
            table.add([frame.index, frame.step, frame.energy * inputs.units_per_ev, max_force])
            if write_step is not None:
                frame.structure.info |= {"structure": frame.index, "step": frame.step, "max_force": max_force}
                inputs.attach_results(frame.structure, energy=frame.energy, forces=frame.forces)
                write_step(frame.structure)

        arguments = {name: getattr(options, name) for name in _LIBRARY_ARGUMENTS}
        with warnings.catch_warnings():
            # The summary lists the structures that didn't converge, and `load_inputs` has warned of a scaled energy.
            warnings.filterwarnings("ignore", category=SpeedproofWarning, module=__name__)
            done = relax(
                replay.with_saved_answers(inputs.model, saved), inputs.structures, on_frame=on_frame, **arguments
            )

        write_result = stack.enter_context(frame_writer(outputs.target))
        for index in range(len(done.structures)):
            write_result(_relaxed_atoms(done, index, inputs))
        _draw(table, outputs.plot, columns, inputs, options)

    uncertain = []
    if done.force_spread is not None and options.spread_limit is not None:
        uncertain = np.flatnonzero(done.force_spread > options.spread_limit).tolist()
    return Outcome(done, uncertain, inputs.energy_unit, inputs.units_per_ev, saved.backends(()))


def _relaxed_atoms(done: Relaxation, index: int, inputs: Inputs) -> "Atoms":
    atoms = done.structures[index]
    atoms.info |= {
        "structure": index,
        "converged": bool(done.converged[index]),
        "reason": done.reasons[index],
        "steps": int(done.steps[index]),
        "max_force": float(done.max_forces[index]) * inputs.units_per_ev,
    }
    if done.force_spread is not None:
        atoms.info["max_force_spread"] = float(done.force_spread[index]) * inputs.units_per_ev
    results = {"energy": done.energies[index], "forces": done.forces[index]}
    if np.isfinite(done.stresses[index]).all():
        results["stress"] = done.stresses[index].ravel()[VOIGT_ORDER]
    inputs.attach_results(atoms, **results)
    return atoms


def _draw(table: EnergyTable, path: Path, columns: list[str], inputs: Inputs, options: Options) -> None:
    *_, energy, max_force = columns
    unit = inputs.energy_unit
    panels = [
        Panel(energy, f"change of energy ({unit})", is_relative=True),
        Panel(max_force, f"largest force ({unit}/Å)", is_logarithmic=True, limit=options.fmax * inputs.units_per_ev),
    ]
    title = "Relaxation"
    if len(inputs.structures) > MAX_CURVES:
        title += f": the first {MAX_CURVES} of {len(inputs.structures):,} structures"
    table.draw(path, title, "step", "step", panels)
