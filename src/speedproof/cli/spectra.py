"""`speedproof spectra`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from speedproof.cli.stopping import stoppable

app = typer.Typer(help="Molecular spectra.", no_args_is_help=True, rich_markup_mode=None)


def _option(description: str, **more: Any) -> Any:
    return typer.Option(help=description, show_default=False, **more)


@app.command()
@stoppable()
def fit(
    state: Annotated[
        str, typer.Argument(metavar="STATE", help="A YAML file with the priors, or a built-in state's name.")
    ],
    peaks: Annotated[Path, typer.Argument(metavar="PEAKS.csv", help="With each unit in its column's heading.")],
    outdir: Annotated[Path | None, _option("Default: PEAKS-fit, beside the peaks.")] = None,
    prior: Annotated[list[str] | None, _option("Free a constant, about the state's value.", metavar="NAME=SD")] = None,
    n_samples: Annotated[int | None, _option("Default: 200.")] = None,
    top_k: Annotated[int | None, _option("Default: 20.")] = None,
    seed: Annotated[int | None, _option("Default: 0.")] = None,
    sigma: Annotated[float | None, _option("In MHz, for a file without a column of uncertainties.")] = None,
    backend: Annotated[str, typer.Option(help="auto, cpu, cuda, reference or emulated.")] = "auto",
) -> None:
    """Fit a state's constants to unassigned peaks, and write the constants, the assignments and a plot.

    The exit status is 1 if the fit failed. One that may be wrong is marked DOUBTFUL.

    Example: speedproof spectra fit data/spectra/state.yaml data/spectra/peaks.csv --outdir fit
    """
    from speedproof.spectra.job import fit_file

    flags = {"n_samples": n_samples, "top_k": top_k, "seed": seed, "sigma": sigma}
    outdir = outdir or peaks.with_name(f"{peaks.stem}-fit")
    best, *_ = fit_file(
        state, peaks, outdir, {key: value for key, value in flags.items() if value is not None}, prior or [], backend
    )
    fields = ", ".join(f"({one.E:g}, {one.B:g})" for one in best.observed[:8]) + ", …" * (len(best.observed) > 8)
    print(f"{best.state.name}, at (V/cm, G) = {fields}\n{best!r}\nwrote {outdir}")
    raise typer.Exit(int(best.failed))
