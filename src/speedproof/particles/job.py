"""From a problem file to an HDF5 file and a picture: what `speedproof particles solve` does."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speedproof.errors import InputError
from speedproof.files.atomic import replacing
from speedproof.files.text import check_version, read_yaml
from speedproof.particles import checks, io, output, picture, settings
from speedproof.particles.api import open_trajectories
from speedproof.particles.game import Game, play
from speedproof.particles.model import Problem

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Outcome:
    problem: Problem
    written: list[Path]
    final_mass: float
    game: Game | None
    backends: list[str]


def _check_targets(targets: list[Path], inputs: list[Path]) -> None:
    for at, target in enumerate(targets):
        if target.exists() and any(target.samefile(path) for path in inputs):
            raise InputError(f"{target}: is an input, and would be overwritten; name another output.")
        if any(os.path.realpath(target) == os.path.realpath(other) for other in targets[:at]):
            raise InputError(f"{target}: is named for two outputs.")


def solve_file(source: Path, target: Path | None, flags: Mapping[str, Any]) -> Outcome:
    """Paths in the problem file start from its folder. `flags` replace its keys."""
    given = read_yaml(source)
    if not isinstance(given, Mapping):
        raise InputError(f"{source}: is not a problem; write one key on each line, such as 'm0: m0.npy'.")
    check_version(source, given.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "a problem")
    try:
        values = {**settings.named({key: value for key, value in given.items() if key != "format_version"}), **flags}
        if isinstance(values["trajectories"], str):
            values["trajectories"] = source.parent / Path(values["trajectories"]).expanduser()
        task = settings.load(values, source.parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    target, paths = target or source.with_name(f"{source.stem}-density.h5"), values["trajectories"]
    image = target.parent / f"{target.stem}.png"
    written = [target, image, *([paths] if isinstance(paths, Path) else [])]
    _check_targets(written, [source, *(path for path, _ in settings.sources(values, source.parent).values())])

    problem, solver, game = task.problem, task.solver, None
    with ExitStack() as stack:
        file = stack.enter_context(
            output.created(target, "particle density", problem, problem.U.size * (1 + bool(task.costs)))
        )
        canvas, trajectories = stack.enter_context(replacing(image)), open_trajectories(paths, problem, stack)
        if task.costs:
            game = play(problem, task.costs, solver)
            arrays = {"density": game.density, "U": game.U, "residuals": game.residuals}
            problem = replace(problem, U=game.U)
        else:
            arrays = {"density": solver.solve(problem)}
        checks.note_mass(problem.grid, arrays["density"])
        if trajectories:
            solver.backend.paths(problem, trajectories.write)
        backends = sorted(solver.backend.used)
        recorded = {key: value for key, value in values.items() if key not in (*io.FIELDS, "trajectories")}
        output.fill_result(
            file, problem, arrays, {**recorded, "Nt": problem.frames - 1, "backend": ", ".join(backends)}
        )
        picture.draw(problem, arrays["density"], canvas)
    return Outcome(problem, written, float(problem.grid.integrate(arrays["density"][-1])), game, backends)
