"""`speedproof particles`."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli.stopping import stoppable

app = typer.Typer(help="The Fokker-Planck equation, by particles.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
@stoppable()
def solve(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.yaml", help="The arguments of solve_fp_system or solve_mfg.")
    ],
    target: Annotated[
        Path | None, typer.Argument(metavar="[OUT.h5]", help="Default: PROBLEM-density.h5. The picture is OUT.png.")
    ] = None,
    backend: Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda, reference or emulated.")] = None,
    variant: Annotated[str | None, typer.Option(help="binned (the default), direct, mixed or torch.")] = None,
    torch_device: Annotated[str | None, typer.Option(help="For the variant torch: cpu, cuda or mps.")] = None,
) -> None:
    """Solve a problem, and write its density as HDF5 and as a picture.

    \b
    A problem, with m0 and U in .npy, .npz, HDF5 or CSV files:
      m0: m0.csv
      U: U.npy
      bounds: [-2, 2]
      T: 1.0
      sigma: 0.5
      boundary: reflecting
      num_particles: 100000
    """
    from speedproof.particles.job import solve_file

    flags = {"backend": backend, "variant": variant, "torch_device": torch_device}
    outcome = solve_file(problem, target, {name: value for name, value in flags.items() if value is not None})
    solved = outcome.problem
    print(
        f"{solved.count:,} particles, {solved.frames - 1:,} steps, {' x '.join(map(str, solved.grid.shape))} nodes, "
        f"{solved.grid.boundary}, on {' and '.join(outcome.backends)}; final mass {outcome.final_mass:.4f}"
    )
    if game := outcome.game:
        verdict = "converged" if game.converged else "NOT converged"
        print(f"{verdict}: residual {game.residual:.2g} after {len(game.residuals)} iterations")
    print(f"wrote {', '.join(map(str, outcome.written))}")
