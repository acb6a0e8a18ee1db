"""`speedproof painn md`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speedproof.cli.flags import option
from speedproof.cli.painn import flags
from speedproof.cli.painn.summary import count, print_first, print_formulas
from speedproof.cli.stopping import stoppable
from speedproof.errors import InputError

if TYPE_CHECKING:
    from speedproof.painn.command.md import Outcome
    from speedproof.painn.command.moving import Outputs


@stoppable()
def md(
    model: flags.Model,
    source: flags.Source,
    target: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="The trajectory: .xyz, .extxyz or .traj. A .csv and a .png go beside it."),
    ],
    steps: Annotated[int, option("How many steps to take. Default: 1000.")] = 1000,
    timestep_fs: Annotated[float, option("The time step. Default: 0.5.")] = 0.5,
    ensemble: Annotated[str, option("nvt (Langevin; the default), nve or npt.", metavar="NAME")] = "nvt",
    temperature_k: Annotated[
        str, option("One temperature, or one for each replica, such as 300,400. Default: 300.", metavar="LIST")
    ] = "300",
    replicas: Annotated[int, option("How many independent copies of each structure to run. Default: 1.")] = 1,
    seed: Annotated[int, option("One seed gives one trajectory. Default: 0.")] = 0,
    new_momenta: Annotated[bool, option("Draw the momenta even where IN has some.", "--new-momenta")] = False,
    friction_per_fs: Annotated[float, option("The thermostat's friction. Default: 0.01.")] = 0.01,
    pressure_gpa: Annotated[
        str | None, option("For npt: one pressure, or one for each replica. Default: 0.", metavar="LIST")
    ] = None,
    compressibility_per_gpa: Annotated[float, option("What the barostat assumes. Default: 0.1.")] = 0.1,
    barostat_time_fs: Annotated[float, option("The time in which the volume relaxes. Default: 1000.")] = 1000,
    max_temperature_k: Annotated[float, option("A hotter replica stops. Default: 100000.")] = 100_000,
    frame_every: Annotated[
        int, option("Write a frame at every so many steps; 0 for no such frames. Default: 10.")
    ] = 10,
    record_every: Annotated[int, option("Write the energies at every so many steps. Default: 1.")] = 1,
    final: Annotated[
        Path | None, option("Write each replica's last frame to this file too, to go on from.", metavar="FILE")
    ] = None,
    added_models: flags.AddedModels = None,
    spread_limit: Annotated[float | None, option("A limit on the models' force spread, in eV per angstrom.")] = None,
    on_spread: Annotated[
        str, option("Past that limit, stop the replica (the default), or save a frame.", metavar="stop|save")
    ] = "stop",
    energy_unit: flags.EnergyUnit = None,
    length_unit: flags.LengthUnit = None,
    energy_key: flags.EnergyKey = None,
    unit: flags.OutputUnit = None,
    file_format: flags.Format = None,
    elements: flags.Elements = None,
    backend: flags.Backend = "auto",
    variant: flags.Variant = None,
    dtype: flags.Dtype = "float32",
) -> None:
    """Run molecular dynamics on every structure of IN at once. Each frame's info has its replica and step.

    \b
    Examples:
      speedproof painn md ethanol.npz ethanol.xyz md.traj --steps 20000 --replicas 3 --temperature-k 300,400,500
      speedproof painn md first.npz in.xyz md.xyz --add-model second.npz --spread-limit 0.2 --on-spread save
    """  # noqa: D301 (Typer needs the real backspace character, which keeps the examples from being wrapped.)
    from speedproof.painn.command.md import Options, run_md
    from speedproof.painn.command.moving import Outputs
    from speedproof.painn.dynamics.options import Options as Dynamics

    pressures = None
    if pressure_gpa is not None:
        pressures = _parse_numbers("--pressure-gpa", pressure_gpa)
    dynamics = Dynamics(
        timestep_fs=timestep_fs,
        temperature_K=_parse_numbers("--temperature-k", temperature_k),
        ensemble=ensemble.lower(),
        seed=seed,
        friction_per_fs=friction_per_fs,
        pressure_GPa=pressures,
        compressibility_per_GPa=compressibility_per_gpa,
        barostat_time_fs=barostat_time_fs,
        max_temperature_K=max_temperature_k,
        record_every=record_every,
        frame_every=frame_every or None,
        spread_limit=spread_limit,
        on_spread=on_spread,
    )
    options = Options(
        dynamics=dynamics,
        steps=steps,
        replicas=replicas,
        new_momenta=new_momenta,
        added_models=added_models or (),
        energy_unit=energy_unit,
        length_unit=length_unit,
        energy_key=energy_key,
        unit=unit,
        file_format=file_format,
        elements=elements,
        backend=backend,
        variant=variant,
        dtype=dtype,
    )
    outputs = Outputs(target, final)
    _print_outcome(outputs, run_md(model, source, outputs, options, print_formulas))


def _parse_numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} is {text[:60]!r}; give one number, or several with commas between them.") from None


def _print_outcome(outputs: "Outputs", outcome: "Outcome") -> None:
    replicas = count(len(outcome.last_steps), "replica")
    backends = ""
    if outcome.backends:  # There is none if no step was taken.
        backends = f", on {' and '.join(outcome.backends)}"
    print(f"{outputs.target}: {count(outcome.frames, 'frame')} of {replicas}{backends}; in {outcome.energy_unit}")
    print(f"energies: {outputs.table} and {outputs.plot}")
    figures = zip(outcome.last_steps, outcome.mean_temperatures_K, outcome.total_energy_changes, strict=True)
    lines = [
        f"replica {replica}: {count(steps, 'step')}, mean temperature {temperature:,.1f} K, "
        f"total energy changed by {change:+.4g} {outcome.energy_unit}"
        for replica, (steps, temperature, change) in enumerate(figures)
    ]
    print_first(lines, "replicas")
    for stop in outcome.stops:
        # A stop prints as a sentence in the library's words.
        sentence = str(stop).replace("structure", "replica", 1).replace("spread_limit", "--spread-limit")
        print(sentence.replace("max_temperature_K", "--max-temperature-k"))
