"""The commands of `speedproof fde`."""

import typer

from speedproof.cli.fde import embed, encode, evaluate, index, search

app = typer.Typer(help="Search by MaxSim, and MUVERA encodings.", no_args_is_help=True, rich_markup_mode=None)
app.command()(encode.encode)
app.command()(embed.embed)
app.command()(index.index)
app.command()(index.delete)
app.command()(index.compact)
app.command()(search.search)
app.command()(evaluate.evaluate)
