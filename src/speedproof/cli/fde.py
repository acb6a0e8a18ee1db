"""`speedproof fde`."""

import re
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable
from speedproof.errors import InputError

app = typer.Typer(help="MUVERA fixed-dimensional encodings.", no_args_is_help=True, rich_markup_mode=None)


def _bytes(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if match is None:
        raise InputError(f"--max-bytes-in-memory is {text!r}; give a size such as 500MB or 2GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _array(what: str) -> Any:
    return option(f"{what}: an array in IN, or a .npy, .json or text file.", metavar="NAME|FILE")


@app.command()
@stoppable()
def encode(
    source: Annotated[Path, typer.Argument(metavar="IN", help=".npz, .npy, HDF5 or safetensors; or BEIR text.")],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="Raw float32 rows, or a .npy file. OUT.json describes it.")
    ],
    index: Annotated[Path | None, option("Encode IN as queries, with the config saved beside these encodings.")] = None,
    queries: Annotated[bool, option("Encode IN as queries, with the config of these flags.", "--queries")] = False,
    dimension: Annotated[int | None, option("Of a token. Default: the file's.")] = None,
    num_repetitions: Annotated[int | None, option("Independent hashings in a row. Default: 10.")] = None,
    num_simhash_projections: Annotated[int | None, option("Bits: there are 2^bits buckets. Default: 6.")] = None,
    seed: Annotated[int | None, option("Of the random projections. Default: 42.")] = None,
    encoding_type: Annotated[str | None, option("average (documents, the default) or sum (queries).")] = None,
    projection_type: Annotated[str | None, option("identity (the default) or ams_sketch.")] = None,
    projection_dimension: Annotated[int | None, option("Of a block, with ams_sketch.")] = None,
    fill_empty_partitions: Annotated[bool | None, option("Fill a document's empty buckets. Default: no.")] = None,
    fill_rule: Annotated[str | None, option("compatible (the default) or nearest.")] = None,
    final_projection_dimension: Annotated[int | None, option("Project each row to this width.")] = None,
    center: Annotated[bool, option("Subtract the mean token first. Reads IN twice.", "--center")] = False,
    vectors: Annotated[str | None, option("The array of tokens in IN, or a pattern for many.", metavar="NAME")] = None,
    offsets: Annotated[str | None, _array("Where each item starts, and the last ends")] = None,
    lengths: Annotated[str | None, _array("The tokens of each item")] = None,
    mask: Annotated[
        str | None, option("1 for a token, 0 for padding: an array in IN, or a .npy file.", metavar="NAME|FILE")
    ] = None,
    ids: Annotated[str | None, _array("The id of each item")] = None,
    model: Annotated[str | None, option("For text: a hub name or a folder. Default: colbert-ir/colbertv2.0.")] = None,
    max_bytes_in_memory: Annotated[str, typer.Option(help="The most data to hold at once.", metavar="SIZE")] = "2GiB",
    backend: flags.Backend = "auto",
) -> None:
    """Encode a file of token embeddings, or of text, as one row for each item.

    \b
    Examples:
      speedproof fde encode data/embeddings.npz docs.fde --num-simhash-projections 4
      speedproof fde encode data/embeddings.npz queries.fde --index docs.fde
    """
    given = {name: value for name, value in locals().items() if value is not None}
    from speedproof.fde.config import FIELDS
    from speedproof.fde.io import ROLES
    from speedproof.fde.job import encode_file

    started = time.perf_counter()
    outcome = encode_file(
        source,
        target,
        {name: given[name] for name in FIELDS if name in given and (name != "center" or center)},
        are_queries=queries,
        index=index,
        choices={role: given[role] for role in ROLES if role in given},
        model=model,
        memory_bytes=_bytes(max_bytes_in_memory),
        backend=backend,
    )
    took = "" if "emulated" in outcome.backends else f" in {time.perf_counter() - started:.1f} s"
    print(
        f"{target}: {outcome.count} {outcome.side} x {outcome.width} float32, on {' and '.join(outcome.backends)}{took}"
    )
