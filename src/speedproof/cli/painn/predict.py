"""`speedproof painn predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speedproof.cli.flags import option
from speedproof.cli.painn import flags
from speedproof.cli.stopping import stoppable

if TYPE_CHECKING:
    from speedproof.painn.command.predict import Outcome


@stoppable()
def predict(
    model: flags.Model,
    source: flags.Source,
    target: Annotated[Path, typer.Argument(metavar="OUT", help=".xyz, .extxyz or .traj.")],
    added_models: flags.AddedModels = None,
    energy_unit: flags.EnergyUnit = None,
    length_unit: flags.LengthUnit = None,
    energy_key: flags.EnergyKey = None,
    unit: Annotated[
        str | None, option("The energy unit of OUT, and of the labels in IN. Default: the model's.")
    ] = None,
    energy_label: Annotated[str | None, option("The label to compare energies with. Default: energy.")] = None,
    forces_label: Annotated[str | None, option("The label to compare forces with. Default: forces.")] = None,
    file_format: flags.Format = None,
    elements: flags.Elements = None,
    skip_bad_frames: Annotated[
        bool, option("Leave out and list the frames that can't be read or predicted.", "--skip-bad-frames")
    ] = False,
    backend: flags.Backend = "auto",
    variant: flags.Variant = None,
    dtype: flags.Dtype = "float32",
) -> None:
    """Predict every frame's energy, forces and stress, and report the errors where frames have labels.

    \b
    Examples:
      speedproof painn predict data/painn/random.npz data/painn/molecules.xyz out.xyz
      speedproof painn predict best_model in.xyz out.xyz --energy-unit kcal/mol --length-unit angstrom
      speedproof painn predict first.npz in.xyz out.xyz --add-model second.npz --add-model third.npz
    """  # noqa: D301 (Typer needs the real backspace character, which keeps the examples from being wrapped.)
    from speedproof.painn.command.predict import Options, predict_file

    options = Options(
        added_models=added_models or (),
        energy_unit=energy_unit,
        length_unit=length_unit,
        energy_key=energy_key,
        unit=unit,
        energy_label=energy_label,
        forces_label=forces_label,
        file_format=file_format,
        elements=elements,
        skip_bad_frames=skip_bad_frames,
        backend=backend,
        variant=variant,
        dtype=dtype,
    )
    _print_outcome(target, predict_file(model, source, target, options))


def _print_outcome(target: Path, outcome: "Outcome") -> None:
    energy_unit = outcome.energy_unit or "the model's unit"
    length_unit = "unit of length"
    if outcome.length_unit:
        length_unit = "angstrom"  # The output is in Å, whatever the model's unit.
    units = {"energy": energy_unit, "forces": f"{energy_unit} per {length_unit}"}

    tally = outcome.tally
    backends = " and ".join(outcome.backends)
    print(f"{target}: {tally.frames:,} frames, {tally.atoms:,} atoms, on {backends}; in {energy_unit}")
    print(outcome.formulas)
    for message in tally.first_skipped:
        print(f"skipped {message}")
    if tally.skipped > len(tally.first_skipped):
        print(f"skipped {tally.skipped:,} frames in all; the notes name the others")
    if tally.largest_spread_frame is not None:
        spread = f"{tally.largest_spread:.4g} {units['forces']}"
        print(f"largest force spread: {spread}, in frame {tally.largest_spread_frame}")
    for (quantity, label), errors in outcome.comparison.errors.items():
        figures = f"MAE {errors.mae:.4g}, RMSE {errors.rmse:.4g} {units[quantity]}"
        print(f"{quantity}: {figures}, against {label!r} in {errors.frames:,} frames")
        if outcome.comparison.suggests_other_unit(quantity, label):
            ratio = f"{errors.size_ratio:.3g}"
            print(f"note: the labels are {ratio} times the predictions. If their unit differs, give --unit.")
