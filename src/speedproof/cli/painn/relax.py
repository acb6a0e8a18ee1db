"""`speedproof painn relax`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speedproof.cli.flags import option
from speedproof.cli.painn import flags
from speedproof.cli.painn.summary import count, print_first, print_formulas
from speedproof.cli.stopping import stoppable

if TYPE_CHECKING:
    from speedproof.painn.command.moving import Outputs
    from speedproof.painn.command.relax import Outcome


@stoppable()
def relax(
    model: flags.Model,
    source: flags.Source,
    target: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="The relaxed structures: .xyz, .extxyz or .traj. A .csv and a .png go beside it."
        ),
    ],
    fmax: Annotated[float, option("Stop when every force is below this, in eV per angstrom. Default: 0.01.")] = 0.01,
    optimizer: Annotated[str, option("lbfgs (the default) or fire.", metavar="NAME")] = "lbfgs",
    relax_cell: Annotated[bool, option("Let the periodic cell vectors change too.", "--relax-cell")] = False,
    pressure_gpa: Annotated[float, option("The external pressure on a cell that is relaxed. Default: 0.")] = 0.0,
    max_steps: Annotated[int, option("The most steps that a structure may take. Default: 1000.")] = 1000,
    max_move: Annotated[float, option("How far an atom may move in one step, in angstrom. Default: 0.2.")] = 0.2,
    trajectory: Annotated[
        Path | None, option("Write every step of every structure to this file.", metavar="FILE")
    ] = None,
    added_models: flags.AddedModels = None,
    spread_limit: Annotated[
        float | None, option("List the structures that end with a larger force spread, in eV per angstrom.")
    ] = None,
    energy_unit: flags.EnergyUnit = None,
    length_unit: flags.LengthUnit = None,
    energy_key: flags.EnergyKey = None,
    unit: flags.OutputUnit = None,
    file_format: flags.Format = None,
    elements: flags.Elements = None,
    backend: flags.Backend = "auto",
    dtype: flags.Dtype = "float32",
) -> None:
    """Move every structure of IN to a nearby minimum of its energy.

    \b
    Examples:
      speedproof painn relax ethanol.npz conformers.xyz relaxed.xyz --fmax 0.001 --trajectory steps.traj
      speedproof painn relax best_model POSCAR relaxed.xyz --relax-cell --energy-unit eV --length-unit angstrom
    """  # noqa: D301 (Typer needs the real backspace character, which keeps the examples from being wrapped.)
    from speedproof.core.arguments import require_choice
    from speedproof.painn.command.moving import Outputs
    from speedproof.painn.command.relax import Options, run_relax
    from speedproof.painn.dynamics.relax.types import METHODS

    options = Options(
        fmax=fmax,
        method=require_choice("--optimizer", optimizer.lower(), METHODS),
        relax_cell=relax_cell,
        pressure_GPa=pressure_gpa,
        max_steps=max_steps,
        max_move=max_move,
        spread_limit=spread_limit,
        added_models=added_models or (),
        energy_unit=energy_unit,
        length_unit=length_unit,
        energy_key=energy_key,
        unit=unit,
        file_format=file_format,
        elements=elements,
        backend=backend,
        dtype=dtype,
    )
    outputs = Outputs(target, trajectory)
    _print_outcome(outputs, run_relax(model, source, outputs, options, print_formulas))


def _print_outcome(outputs: "Outputs", outcome: "Outcome") -> None:
    done, unit = outcome.relaxation, outcome.energy_unit
    converged = f"{done.converged.sum():,} of {count(len(done.structures), 'structure')} converged"
    backends = ""
    if outcome.backends:  # There is none if the model refused every structure.
        backends = f", on {' and '.join(outcome.backends)}"
    print(f"{outputs.target}: {converged}{backends}; in {unit}")
    print(f"energies: {outputs.table} and {outputs.plot}")

    converged_lines = []
    failed_lines = []
    for index, reason in enumerate(done.reasons):
        figures = (
            f"{count(done.steps[index], 'step')}, energy {done.energies[index] * outcome.units_per_ev:.6f} {unit}, "
            f"largest force {done.max_forces[index] * outcome.units_per_ev:.3g} {unit} per angstrom"
        )
        if done.converged[index]:
            converged_lines.append(f"structure {index}: {figures}")
        else:
            reason = reason.replace("max_steps", "--max-steps").rstrip(".")
            failed_lines.append(f"structure {index} did not converge: {reason}; {figures}")
    print_first(converged_lines, "converged")
    print_first(failed_lines, "did not converge; each structure's info has its reason")
    print_first([f"structure {index} ends past --spread-limit" for index in outcome.uncertain], "end past it")
