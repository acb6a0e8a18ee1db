"""The flags, help and printed lines of `speedproof painn`. The work is done in `speedproof.painn.command`."""

import typer

from speedproof.cli.painn import md, predict, relax

app = typer.Typer(
    help="Energies, forces, dynamics and relaxation with a PaiNN model.", no_args_is_help=True, rich_markup_mode=None
)
app.command()(predict.predict)
app.command()(md.md)
app.command()(relax.relax)
