"""`speedproof grids`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable

app = typer.Typer(help="ARC tasks.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
@stoppable()
def solve(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A task file, a folder of them, or Kaggle's combined file.")
    ],
    outdir: Annotated[Path, flags.outdir("submission.json, score.json and solved.png", "here")] = Path(),
    solutions: Annotated[
        Path | None, option("To score by. Default: NAME_solutions.json, for NAME_challenges.json.")
    ] = None,
    seconds_per_task: Annotated[float | None, option("Default: 1, or no limit with --max-programs.")] = None,
    max_programs: Annotated[int | None, option("For each task. Alone, it makes the answers repeat exactly.")] = None,
    backend: flags.Backend = "auto",
) -> None:
    """Search a program for each task, and write Kaggle's submission, the score and a picture.

    A broken task is named, the others are answered, and the exit status is 2.

    Example: speedproof grids solve data/grids --outdir solved
    """
    from speedproof.grids.job import solve_files

    seconds = 1.0 if seconds_per_task is None and max_programs is None else seconds_per_task
    outcome = solve_files(path, solutions, outdir, seconds_per_task=seconds, max_programs=max_programs, backend=backend)
    score, loaded = outcome.score, outcome.loaded
    for own in loaded.passed_over:
        print(f"note: {own}: holds answers, not tasks; passed over.", file=sys.stderr)
    print(f"a program fits the training pairs of {score['with_a_program']:,} of {len(loaded.tasks):,} tasks")
    if score["with_answers"]:
        print(f"solved {score['solved']:,} of the {score['with_answers']:,} with answers; score {score['score']:.4f}")
    print(f"wrote {', '.join(map(str, outcome.written))}")
    for problem in loaded.problems:
        print(f"error: {problem}", file=sys.stderr)
    raise typer.Exit(2 * bool(loaded.problems))
