"""The flags and the help of `speedproof fde evaluate`. The work is done by `fde/evaluation/`."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli.flags import option


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="Ranked hits, as a TREC run.")],
    qrels: Annotated[
        Path, typer.Argument(metavar="QRELS", help="Judgements in BEIR's or TREC's format, or a BEIR folder.")
    ],
    metrics: Annotated[
        list[str] | None,
        option(
            "Any of ndcg, recall, precision, map and mrr, each with an optional depth. "
            "Default: ndcg@10,recall@100,precision@10,map,mrr.",
            metavar="NAME,...",
        ),
    ] = None,
    split: Annotated[str | None, option("Which judgements of a BEIR folder. Default: test.", metavar="NAME")] = None,
    keep_identical_ids: Annotated[
        bool, option("Count a hit that has its query's id, which BEIR leaves out.", "--keep-identical-ids")
    ] = False,
    missing_as_zero: Annotated[
        bool, option("Count a judged query that RUN lacks as 0, instead of leaving it out.", "--missing-as-zero")
    ] = False,
    per_query: Annotated[bool, option("Print each query's values too.", "--per-query")] = False,
    as_json: Annotated[bool, option("Print JSON instead of a table.", "--json")] = False,
) -> None:
    """Measure ranked hits against relevance judgements, as trec_eval does.

    \b
    Examples:
      speedproof fde evaluate run.trec data/beir
      speedproof fde evaluate run.trec qrels.txt --metrics ndcg@10,mrr@10 --per-query --json
    """  # noqa: D301  Click needs the real character \b to keep the examples unwrapped.
    from speedproof.fde.evaluation import api, formatting
    from speedproof.fde.evaluation.metrics import DEFAULT_METRICS

    evaluation = api.evaluate(
        run,
        qrels,
        ",".join(metrics or DEFAULT_METRICS),
        split=split,
        ignore_identical_ids=not keep_identical_ids,
        missing_as_zero=missing_as_zero,
    )
    if as_json:
        print(formatting.format_json(evaluation, per_query=per_query))
    else:
        print(formatting.format_table(evaluation, per_query=per_query))
