"""`speedproof painn`."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable

app = typer.Typer(help="Energies and forces from a PaiNN model.", no_args_is_help=True, rich_markup_mode=None)
_UNITS_DIFFER = 3


@app.command()
@stoppable()
def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="NAME.npz with NAME.json, or a SchNetPack checkpoint.")
    ],
    source: Annotated[Path, typer.Argument(metavar="IN", help="Structures in any format that ASE reads.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help=".xyz, .extxyz or .traj.")],
    energy_unit: Annotated[str | None, option("Of a checkpoint's training data, such as kcal/mol.")] = None,
    length_unit: Annotated[str | None, option("The same, such as angstrom.")] = None,
    unit: Annotated[
        str | None, option("Of the energies in OUT, and of the labels in IN. Default: the model's.")
    ] = None,
    energy_label: Annotated[str | None, option("What to compare energies with. Default: energy.")] = None,
    forces_label: Annotated[str | None, option("What to compare forces with. Default: forces.")] = None,
    kind: Annotated[str | None, option("ASE's name for the format of IN.", "--format")] = None,
    elements: Annotated[str | None, option("Of a LAMMPS file's atom types, in order, such as C,H,O.")] = None,
    backend: flags.Backend = "auto",
    variant: Annotated[
        str | None, flags.variant("fused", "blas", "eager", "cell_list", "compiled", "half", "graphs", "tuned")
    ] = None,
) -> None:
    """Predict every frame's energy, forces and stress, and report the errors where frames have labels.

    \b
    Examples:
      speedproof painn predict data/painn/random.npz data/painn/molecules.xyz out.xyz
      speedproof painn predict best_model in.xyz out.xyz --energy-unit kcal/mol --length-unit angstrom
    """
    from speedproof.painn import job, load_model
    from speedproof.painn.model import Method

    loaded, names = load_model(model, energy_unit, length_unit), {"energy": energy_label, "forces": forces_label}
    method = Method(backend, variant)
    outcome = job.predict_file(loaded, source, target, method, names, unit, kind, elements, job.model_files(model))
    energy = outcome.energy_unit or "the model's unit"
    units = {"energy": energy, "forces": f"{energy} per {'angstrom' if outcome.length_unit else 'unit of length'}"}
    backends = " and ".join(outcome.backends)
    print(f"{target}: {outcome.frames:,} frames, {outcome.atoms:,} atoms, on {backends}; in {energy}")
    for (quantity, name), errors in outcome.labels.errors.items():
        figures = f"MAE {errors.mae:.4g}, RMSE {errors.rmse:.4g} {units[quantity]}"
        print(f"{quantity}: {figures}, against {name!r} in {errors.frames:,} frames")
        if quantity == "forces" and not 1 / _UNITS_DIFFER < errors.ratio < _UNITS_DIFFER:
            print(f"note: the labels are {errors.ratio:.3g} times the predictions. If their unit differs, give --unit.")
