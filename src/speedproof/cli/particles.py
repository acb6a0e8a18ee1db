"""The flags and the help of `speedproof particles solve`."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable

app = typer.Typer(
    help="Densities, games and SDEs, by particles or on a grid.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
@stoppable()
def solve(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.yaml", help="A density over time, a game, an SDE, or samples.")
    ],
    target: Annotated[
        Path | None,
        typer.Argument(
            metavar="OUT.h5", help="Default: PROBLEM-density.h5, or PROBLEM-simulation.h5. The picture is OUT.png."
        ),
    ] = None,
    seed: Annotated[int | None, option("The seed of the particles' paths. Default: PROBLEM's, or 0.")] = None,
    backend: Annotated[str | None, flags.backend()] = None,
    variant: Annotated[str | None, flags.variant("binned", "direct", "mixed", "torch")] = None,
    torch_device: Annotated[str | None, option("For the variant torch: cpu, cuda or mps.")] = None,
) -> None:
    """Solve a problem, and write its result as HDF5 and as a picture. A flag replaces the problem's key.

    \b
    A problem, with m0 and U in .npy, .npz, HDF5 or CSV files:
      m0: m0.csv
      U: U.npy
      bounds: [-2, 2]
      T: 1.0
      sigma: 0.5
      boundary: reflecting
      num_particles: 100000

    \b
    With terminal_cost in place of U, it is a game.
    With drift and x0, it is an SDE.
    With samples, it is a density to estimate.

    Example: speedproof particles solve data/particles/well.yaml well.h5
    """  # noqa: D301  (Click keeps the lines after a backspace character as they are.)
    from speedproof.particles.command import solve_file

    replaced_keys = {"seed": seed, "backend": backend, "variant": variant, "torch_device": torch_device}
    outcome = solve_file(problem, target, replaced_keys)
    print(*outcome.summary, sep="\n")
    print(f"wrote {', '.join(map(str, outcome.written))}")
