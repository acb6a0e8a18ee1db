"""`speedproof particles`."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option
from speedproof.cli.stopping import stoppable

app = typer.Typer(help="The Fokker-Planck equation, by particles.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
@stoppable()
def solve(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.yaml", help="The arguments of solve_fp_system or solve_mfg.")
    ],
    target: Annotated[
        Path | None, typer.Argument(metavar="OUT.h5", help="Default: PROBLEM-density.h5. The picture is OUT.png.")
    ] = None,
    seed: Annotated[int | None, option("Of the particles' paths. Default: PROBLEM's, or 0.")] = None,
    backend: Annotated[str | None, flags.backend()] = None,
    variant: Annotated[str | None, flags.variant("binned", "direct", "mixed", "torch")] = None,
    torch_device: Annotated[str | None, option("For the variant torch: cpu, cuda or mps.")] = None,
) -> None:
    """Solve a problem, and write its density as HDF5 and as a picture. A flag replaces the problem's key.

    \b
    A problem, with m0 and U in .npy, .npz, HDF5 or CSV files:
      m0: m0.csv
      U: U.npy
      bounds: [-2, 2]
      T: 1.0
      sigma: 0.5
      boundary: reflecting
      num_particles: 100000

    Example: speedproof particles solve data/particles/well.yaml well.h5
    """
    from speedproof.particles.job import solve_file

    given = {"seed": seed, "backend": backend, "variant": variant, "torch_device": torch_device}
    outcome = solve_file(problem, target, {name: value for name, value in given.items() if value is not None})
    solved = outcome.problem
    print(
        f"{solved.count:,} particles, {solved.frames - 1:,} steps, {' x '.join(map(str, solved.grid.shape))} nodes, "
        f"{solved.grid.boundary}, on {' and '.join(outcome.backends)}; final mass {outcome.final_mass:.4f}"
    )
    if game := outcome.game:
        verdict = "converged" if game.converged else "NOT converged"
        print(f"{verdict}: residual {game.residual:.2g} after {len(game.residuals)} iterations")
    print(f"wrote {', '.join(map(str, outcome.written))}")
