"""The flags and the help of `speedproof fde search`. The work is done by `fde/search/commands/searching.py`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.fde.flags import Ids, IndexFolder, Lengths, Mask, Offsets, Vectors, layout_choices
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable
from speedproof.errors import InputError


@stoppable()
def search(
    folder: IndexFolder,
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[QUERIES]", help="Embeddings, a file of text, or a BEIR folder.", show_default=False),
    ] = None,
    text: Annotated[list[str] | None, option("A query, instead of a file. Repeat it for more.")] = None,
    split: Annotated[
        str | None, option("Only the queries that a BEIR folder judges in this split, such as test.", metavar="NAME")
    ] = None,
    run: Annotated[Path | None, option("Write the hits as a TREC run, instead of printing.", metavar="FILE")] = None,
    top_k: Annotated[int | None, option("Hits for each query. Default: 10, or 100 in a run.", "-k", "--top-k")] = None,
    candidates: Annotated[int | None, option("How many documents to rerank. Default: the index's setting.")] = None,
    subset: Annotated[
        Path | None,
        option("Search only these ids: one on each line, a JSON list, or a table's column id.", metavar="FILE"),
    ] = None,
    texts: Annotated[
        list[Path] | None,
        option("The documents' texts, to print with the hits. Default: those that were indexed.", metavar="PATH"),
    ] = None,
    model: Annotated[
        str | None, option("For text: the model, if it has moved or the index doesn't name it.", metavar="NAME|DIR")
    ] = None,
    query_length: Annotated[int | None, option("For text: the most tokens of a query. Default: the index's.")] = None,
    vectors: Vectors = None,
    offsets: Offsets = None,
    lengths: Lengths = None,
    mask: Mask = None,
    ids: Ids = None,
    backend: flags.Backend = "auto",
) -> None:
    """Find each query's best documents in a search index. Text is embedded with the index's own model.

    In a run, a query that finds a document with its own id gets one more hit, since BEIR's evaluation drops that one.

    \b
    Examples:
      speedproof fde search my-index --text "what makes bread rise"
      speedproof fde search my-index data/beir --split test --run run.trec
      speedproof fde search my-index data/embeddings.npz -k 5 --subset ids.txt
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.search.commands.inputs import QueryRequest
    from speedproof.fde.search.commands.searching import SearchRequest, search_to_ranking, search_to_run

    queries = QueryRequest(
        source=source,
        typed_texts=tuple(text or ()),
        split=split,
        choices=layout_choices(vectors, offsets, lengths, mask, ids),
        model=model,
        query_length=query_length,
        backend=backend,
    )
    request = SearchRequest(folder=folder, queries=queries, k=top_k, candidates=candidates, subset=subset)
    if run is None:
        print(search_to_ranking(request, texts or []))
        return
    if texts:
        raise InputError("--texts has no effect with --run, since a run holds only ids.")
    started = time.perf_counter()
    query_count = search_to_run(request, run)
    print(f"{run}: the hits of {query_count:,} queries, in {time.perf_counter() - started:.1f} s")
