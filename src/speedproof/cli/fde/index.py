"""The flags and the help of `speedproof fde index`, `delete` and `compact`. `fde/search/commands/` does the work."""

import functools
import time
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.fde.flags import Ids, IndexFolder, Lengths, Mask, Offsets, Vectors, layout_choices, parse_size
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable
from speedproof.core.messages import format_size
from speedproof.errors import InputError


@stoppable()
def index(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="Embeddings, as for `fde encode`; or text, as for `fde embed`.")
    ],
    folder: IndexFolder,
    bits: Annotated[
        float | None, option("Bits for each dimension of a token, from 0.5 to 6. Default: what suits ColBERT.")
    ] = None,
    candidates: Annotated[
        int | None, option("How many documents a search for ten hits reranks. Default: by the index's size.")
    ] = None,
    first_stage: Annotated[
        str | None, option("What picks the candidates: centroids (the default) or fde.", metavar="NAME")
    ] = None,
    tune: Annotated[
        Path | None, option("Choose the bits and candidates on these queries: embeddings or text.", metavar="QUERIES")
    ] = None,
    recall: Annotated[
        float | None, option("With --tune: the fraction of the exact top 10 to find. Default: 0.9, or what fits.")
    ] = None,
    max_size: Annotated[str | None, option("With --tune: the largest index, such as 50MB.", metavar="SIZE")] = None,
    split: Annotated[
        str | None, option("With --tune: only the queries that this split of a BEIR folder judges.", metavar="NAME")
    ] = None,
    plot: Annotated[
        Path | None, option("With --tune: draw the trials as a .png, .pdf or .svg.", metavar="FILE")
    ] = None,
    model: Annotated[
        str | None,
        option(
            "The model that embeds text, or that made the embeddings: a hub name or a folder. "
            "Default: the index's, or for new text colbert-ir/colbertv2.0.",
            metavar="NAME|DIR",
        ),
    ] = None,
    length: Annotated[
        int | None, option("For text: the most tokens of a document. Default: the index's, or the model's.")
    ] = None,
    precision: Annotated[
        str | None, option("For text: auto (the default), float32, bfloat16, float16 or int8.", metavar="NAME")
    ] = None,
    append: Annotated[bool, option("Add embeddings that have no ids to an existing index.", "--append")] = False,
    vectors: Vectors = None,
    offsets: Offsets = None,
    lengths: Lengths = None,
    mask: Mask = None,
    ids: Ids = None,
    backend: flags.Backend = "auto",
) -> None:
    """Make a search index, or add to one. A document whose id is there already replaces the old one.

    Text is embedded first, into a .npz file beside INDEX that later runs reuse.

    \b
    Examples:
      speedproof fde index data/embeddings.npz my-index
      speedproof fde index data/beir my-index --length 300
      speedproof fde index docs.npz my-index --tune queries.npz --recall 0.95 --plot tuning.png
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.search.commands.documents import DocumentRequest
    from speedproof.fde.search.commands.indexing import IndexRequest, index_file
    from speedproof.fde.search.commands.tuning import TuneRequest
    from speedproof.fde.search.tuning.choice import require_goal

    tuning = None
    if tune is not None:
        max_bytes = None
        if max_size is not None:
            max_bytes = parse_size("--max-size", max_size)
        tuning = TuneRequest(queries=tune, split=split, goal=require_goal(recall, max_bytes, k=10), plot=plot)
    elif any(value is not None for value in (recall, max_size, split, plot)):
        raise InputError("--recall, --max-size, --split and --plot need sample queries; give --tune QUERIES.")

    documents = DocumentRequest(
        source=source,
        choices=layout_choices(vectors, offsets, lengths, mask, ids),
        model=model,
        length=length,
        precision=precision,
        backend=backend,
    )
    settings = {"bits": bits, "candidates": candidates, "first_stage": first_stage}
    given_settings = {name: value for name, value in settings.items() if value is not None}
    request = IndexRequest(documents=documents, folder=folder, settings=given_settings, append=append, tuning=tuning)

    started = time.perf_counter()
    outcome = index_file(request, show=functools.partial(print, flush=True))
    summary = f"{folder}: indexed {outcome.count:,} documents of {outcome.token_count:,} tokens"
    summary += f" in {time.perf_counter() - started:.1f} s"
    if outcome.replaced_ids:
        summary += f", replacing {len(outcome.replaced_ids):,}"
    print(f"{summary}; it holds {outcome.total_count:,} documents in {format_size(outcome.size_bytes)}")


@stoppable()
def delete(
    folder: IndexFolder,
    document_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="The ids of the documents.", show_default=False)
    ] = None,
    ids: Annotated[
        Path | None, option("A file of ids: one on each line, a JSON list, or a table's column id.", metavar="FILE")
    ] = None,
    missing_ok: Annotated[bool, option("Skip ids that aren't in the index.", "--missing-ok")] = False,
) -> None:
    """Delete documents from a search index. `fde compact` then frees their room on the disk.

    \b
    Examples:
      speedproof fde delete my-index old.md
      speedproof fde delete my-index --ids retracted.txt
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.search.commands.deleting import delete_ids
    from speedproof.fde.search.index.api import SearchIndex

    search_index = SearchIndex.open(folder)
    count = delete_ids(search_index, document_ids or [], ids, missing_ok=missing_ok)
    print(f"{folder}: deleted {count:,} documents; it holds {len(search_index):,}")


@stoppable()
def compact(folder: IndexFolder) -> None:
    """Free the room of a search index's deleted and replaced documents.

    \b
    Example:
      speedproof fde compact my-index
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.search.index.api import SearchIndex

    search_index = SearchIndex.open(folder)
    size_before = format_size(search_index.size_bytes)
    search_index.compact()
    size = format_size(search_index.size_bytes)
    print(f"{folder}: holds {len(search_index):,} documents in {size}; it took {size_before} before")
