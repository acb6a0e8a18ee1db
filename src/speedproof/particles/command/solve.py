"""The entry point of the command."""

from collections.abc import Mapping
from pathlib import Path

from speedproof.core.packages import require_package
from speedproof.core.records import Json
from speedproof.particles.command.density import solve_density
from speedproof.particles.command.kde import estimate_density
from speedproof.particles.command.request import Outcome, Request
from speedproof.particles.command.sde import simulate_sde
from speedproof.particles.io.kde_settings import KdeSettings
from speedproof.particles.io.sde_settings import SdeFileSettings


def solve_file(source: Path, target: Path | None, flags: Mapping[str, Json]) -> Outcome:
    """Solve the problem in the file `source`, and write `target` and a picture beside it.

    `flags` replace the problem's keys, unless they are None. Paths in the problem start from its folder.
    """
    from speedproof.particles.io.problem_file import read_problem_file  # It needs pydantic.

    require_package("matplotlib", "drawing the result")
    request = Request(source, target, {key: value for key, value in flags.items() if value is not None})
    settings = read_problem_file(source)
    if isinstance(settings, SdeFileSettings):
        return simulate_sde(request, settings)
    if isinstance(settings, KdeSettings):
        return estimate_density(request, settings)
    return solve_density(request, settings)
