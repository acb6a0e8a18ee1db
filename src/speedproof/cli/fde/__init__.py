"""The commands of `speedproof fde`."""

import typer

from speedproof.cli.fde import embed, encode, evaluate

app = typer.Typer(help="MUVERA fixed-dimensional encodings.", no_args_is_help=True, rich_markup_mode=None)
app.command()(encode.encode)
app.command()(embed.embed)
app.command()(evaluate.evaluate)
