"""The command for an SDE: the arguments of `simulate`."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from speedproof.errors import SpeedproofWarning
from speedproof.files.atomic import atomic_write, naming_full_disk
from speedproof.particles.api.simulate import run_sde
from speedproof.particles.command.request import Outcome, Outputs, Request
from speedproof.particles.io import output
from speedproof.particles.io.sde_settings import SdeFileSettings
from speedproof.particles.plot.simulation import draw_simulation, exit_fractions
from speedproof.particles.sde.dispatch import Simulator
from speedproof.particles.sde.types import Sde, Simulation

if TYPE_CHECKING:
    import h5py

_VALUES_FOR_A_GROUP = 512  # Room for HDF5's own records of a group and its datasets.


def simulate_sde(request: Request, settings: SdeFileSettings) -> Outcome:
    """Run the SDE, and write its outputs."""
    settings = request.apply_flags(settings, ("backend", "seed"), "an SDE")
    with request.blaming_the_file():
        sde = settings.with_arrays(request.folder).require_sde(keeps_paths=settings.trajectories is not None)
        simulator = Simulator(sde, settings.backend)
    outputs = request.name_outputs("simulation", settings.trajectories)
    options = {**settings.arguments(), "num_particles": sde.count, "record_every": sde.record_every}
    del options["marginals"]  # The datasets have their formulas and nodes.

    # The file is opened first, so that a bad name or a full disk is refused before any work is done.
    value_count = _value_count(sde) + output.text_as_values([options, *sde.averages, *sde.marginals])
    with (
        request.writing(outputs, settings.sources(request.folder).values(), settings.backend),
        output.create_hdf5(outputs.result, "particle simulation", sde.recorded_times(), value_count) as file,
    ):
        run, doubts = _run_and_keep_warnings(sde, simulator, outputs)
        backends = sorted(simulator.backends_used)
        with naming_full_disk(outputs.result):
            _write_datasets(file, sde, run)
            file["warnings"] = output.text_array(doubts)
            output.write_settings(file, {**options, "backend": ", ".join(backends)})
        with atomic_write(outputs.picture) as temporary:
            draw_simulation(sde, run, doubts, temporary)
    return Outcome(outputs.paths(), _summarize(sde, run, backends))


def _run_and_keep_warnings(sde: Sde, simulator: Simulator, outputs: Outputs) -> tuple[Simulation, list[str]]:
    """Return the run and its warnings. They are issued too, but a result that can't be trusted must say so itself."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SpeedproofWarning)
        run = run_sde(sde, simulator, outputs.trajectories)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=2)
    return run, [str(warning.message) for warning in caught if warning.category is SpeedproofWarning]


def _can_exit(sde: Sde) -> bool:
    return any("absorbing" in walls.kinds for walls in sde.walls)


def _value_count(sde: Sde) -> int:
    """Return at least the size of the datasets, in float64."""
    for_each_particle = sde.ndim + 1
    if _can_exit(sde):
        for_each_particle += sde.ndim + 1
    for_each_record = 1 + sde.ndim + sde.ndim**2 + len(sde.averages)
    count = sde.count * for_each_particle + sde.record_count * for_each_record
    for marginal in sde.marginals.values():
        count += (sde.record_count + 1) * len(marginal.nodes) + _VALUES_FOR_A_GROUP
    return count


def _write_datasets(file: "h5py.File", sde: Sde, run: Simulation) -> None:
    """Write the run. A user's text can't name a dataset, since "x/2" would be a path, so names are data."""
    file["axes"] = output.text_array(run.axes)
    for name in ("positions", "diverged", "survival", "mean", "covariance"):
        file[name] = getattr(run, name)
    if _can_exit(sde):
        for name in ("exit_times", "exit_positions", "exit_sides"):
            file[name] = getattr(run, name)
    if run.averages:
        file["average_names"] = output.text_array(run.averages)
        file["averages"] = np.column_stack(list(run.averages.values()))
    if run.marginals:
        file["marginal_names"] = output.text_array(run.marginals)
    for number, (name, density) in enumerate(run.marginals.items()):
        file[f"marginals/{number}/nodes"] = sde.marginals[name].nodes
        file[f"marginals/{number}/density"] = density


def _summarize(sde: Sde, run: Simulation, backends: list[str]) -> list[str]:
    lines = [
        f"{sde.count:,} particles in {sde.ndim}-D, {sde.steps:,} steps, {sde.scheme}, on {' and '.join(backends)}; "
        f"{run.survival[-1]:.2%} still moving"
    ]
    if run.diverged.any():
        lines.append(f"DIVERGED: {run.diverged.sum():,} of the particles were dropped")
    if _can_exit(sde):
        exits = exit_fractions(sde, run).items()
        lines.append(f"escaped: {', '.join(f'{fractions[-1]:.2%} at {wall}' for wall, fractions in exits)}")
    return lines
