"""The flags and the help of `speedproof fde encode`. The work is done by `fde/command.py`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.fde.flags import Ids, Lengths, Mask, Offsets, Vectors, layout_choices, parse_size
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable


@stoppable()
def encode(
    source: Annotated[Path, typer.Argument(metavar="IN", help=".npz, .npy, HDF5 or safetensors; or BEIR text.")],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="Raw float32 rows, or a .npy file. OUT.json describes it.")
    ],
    index: Annotated[Path | None, option("Encode IN as queries, with the config saved beside these encodings.")] = None,
    queries: Annotated[bool, option("Encode IN as queries, with the config of these flags.", "--queries")] = False,
    dimension: Annotated[int | None, option("The width of a token. Default: the file's.")] = None,
    num_repetitions: Annotated[int | None, option("How many times tokens are hashed. Default: 10.")] = None,
    num_simhash_projections: Annotated[int | None, option("Bits: there are 2^bits buckets. Default: 6.")] = None,
    seed: Annotated[int | None, option("The seed of the random projections. Default: 42.")] = None,
    encoding_type: Annotated[str | None, option("average (documents, the default) or sum (queries).")] = None,
    projection_type: Annotated[str | None, option("identity (the default) or ams_sketch.")] = None,
    projection_dimension: Annotated[int | None, option("The width of a block, with ams_sketch.")] = None,
    fill_empty_partitions: Annotated[bool | None, option("Fill a document's empty buckets. Default: no.")] = None,
    fill_rule: Annotated[str | None, option("compatible (the default) or nearest.")] = None,
    final_projection_dimension: Annotated[int | None, option("Project each row to this width.")] = None,
    center: Annotated[bool, option("Subtract the mean token first. Reads IN twice.", "--center")] = False,
    vectors: Vectors = None,
    offsets: Offsets = None,
    lengths: Lengths = None,
    mask: Mask = None,
    ids: Ids = None,
    model: Annotated[str | None, option("For text: a hub name or a folder. Default: colbert-ir/colbertv2.0.")] = None,
    length: Annotated[int | None, option("For text: the most tokens of one. Default: 180, or 32 for queries.")] = None,
    max_bytes_in_memory: Annotated[str, typer.Option(help="The most data to hold at once.", metavar="SIZE")] = "2GiB",
    backend: flags.Backend = "auto",
) -> None:
    """Encode a file of token embeddings, or of text, as one row for each item.

    \b
    Examples:
      speedproof fde encode data/embeddings.npz docs.fde --num-simhash-projections 4
      speedproof fde encode data/embeddings.npz queries.fde --index docs.fde
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.command import EncodeRequest, encode_file

    options = {
        "dimension": dimension,
        "num_repetitions": num_repetitions,
        "num_simhash_projections": num_simhash_projections,
        "seed": seed,
        "encoding_type": encoding_type,
        "projection_type": projection_type,
        "projection_dimension": projection_dimension,
        "fill_empty_partitions": fill_empty_partitions,
        "final_projection_dimension": final_projection_dimension,
        "fill_rule": fill_rule,
        "center": center or None,
    }
    request = EncodeRequest(
        source=source,
        target=target,
        options={name: value for name, value in options.items() if value is not None},
        are_queries=queries,
        index=index,
        choices=layout_choices(vectors, offsets, lengths, mask, ids),
        model=model,
        length=length,
        memory_bytes=parse_size("--max-bytes-in-memory", max_bytes_in_memory),
        backend=backend,
    )

    started = time.perf_counter()
    outcome = encode_file(request)
    summary = f"{target}: {outcome.count} {outcome.side} x {outcome.width} float32, on {' and '.join(outcome.backends)}"
    if "emulated" not in outcome.backends:  # The emulator's time means nothing.
        summary += f" in {time.perf_counter() - started:.1f} s"
    print(summary)
