"""The flags and the help of `speedproof fde embed`. The work is done by `fde/text/command.py`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable


@stoppable()
def embed(
    source: Annotated[
        Path,
        typer.Argument(metavar="IN", help="A BEIR folder; a .jsonl, .tsv or .txt file; or a folder of .txt and .md."),
    ],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .npz file of float16 vectors, lengths and ids.")],
    queries: Annotated[bool, option("Embed IN as queries; of a BEIR folder, its queries.", "--queries")] = False,
    split: Annotated[
        str | None, option("Only the queries that a BEIR folder judges in this split, such as test.", metavar="NAME")
    ] = None,
    model: Annotated[
        str, option("A hub name or a folder. Default: colbert-ir/colbertv2.0.", metavar="NAME|DIR")
    ] = "colbert-ir/colbertv2.0",
    length: Annotated[
        int | None, option("The most tokens of a text. Default: the model's; for ColBERTv2 180, or 32 for queries.")
    ] = None,
    precision: Annotated[
        str, option("auto (the default), float32, bfloat16, float16 or int8.", metavar="NAME")
    ] = "auto",
    backend: Annotated[str, option("auto (the default), cpu, cuda or reference.", metavar="NAME")] = "auto",
) -> None:
    """Embed texts as token vectors, with a ColBERT model. An OUT that is up to date is left as it is.

    \b
    Examples:
      speedproof fde embed data/beir docs.npz --length 300
      speedproof fde embed data/beir queries.npz --queries --split test
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.text.command import EmbedRequest, embed_file

    request = EmbedRequest(
        source=source,
        target=target,
        are_queries=queries,
        split=split,
        model=model,
        precision=precision,
        backend=backend,
    )
    if request.side == "queries":
        request = replace(request, query_length=length)
    else:
        request = replace(request, document_length=length)

    started = time.perf_counter()
    outcome = embed_file(request)
    contents = f"{outcome.count:,} {outcome.side}, {outcome.token_count:,} tokens x {outcome.dimension} float16"
    if outcome.was_up_to_date:
        print(f"{target}: is up to date, with {contents}; nothing was embedded")
    else:
        seconds = time.perf_counter() - started
        print(f"{target}: {contents}, computed in {' and '.join(outcome.precisions)} in {seconds:.1f} s")
