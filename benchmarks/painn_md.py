"""`painn.md` against release 0.1.0 driven by ASE, and against SchNetPack's own dynamics. One thread each.

All three run Langevin dynamics of ethanol at 300 K, with the same trained weights in float32 and steps of 0.5 fs. The
peers are set up once, and only their steps are timed; `painn.md` is timed as a whole call. The data is the tests'.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ase.io
import numpy as np
import schnetpack as spk
import torch
from measuring import format_ratio, median_ratio, time_in_turns
from painn_peer import DATA, build_peer
from recording import Results
from released import release_source
from schnetpack import md as spk_md

from speedproof import painn
from speedproof.cpu.threads import THREAD_VARIABLES

MODEL = DATA / "models" / "ethanol.npz"
MOLECULES = DATA / "molecules" / "ethanol.xyz"
ROUNDS = 9


@contextmanager
def release_dynamics(source: Path) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that has the release take so many replicas through so many steps."""
    environment = {**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1"), "PYTHONPATH": str(source)}
    command = [sys.executable, Path(__file__).with_name("painn_md_release.py"), MODEL, MOLECULES]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        if not Path(worker.stdout.readline().strip()).is_relative_to(source):
            sys.exit(f"speedproof wasn't imported from {source}")

        def run(replicas: int, steps: int) -> None:
            os.sched_setaffinity(worker.pid, os.sched_getaffinity(0))  # The same core as the other two.
            print(replicas, steps, file=worker.stdin, flush=True)
            if worker.stdout.readline() != "done\n":
                sys.exit("the release's process has failed")

        yield run


def schnetpack_simulator(model: painn.Model, molecules: list[ase.Atoms]) -> spk_md.Simulator:
    """Set up SchNetPack's batched dynamics as its tutorial does, and check its forces against ours."""

    class Calculator(spk_md.calculators.SchNetPackCalculator):
        def _prepare_model(self, model_file: str) -> torch.nn.Module:
            return build_peer(model)  # SchNetPack would unpickle a file.

    system = spk_md.System()
    system.load_molecules(molecules, 1, position_unit_input="Angstrom")
    spk_md.MaxwellBoltzmannInit(300).initialize_system(system)
    neighbors = spk_md.neighborlist_md.NeighborListMD(model.cutoff, 2.0, spk.transform.ASENeighborList)
    calculator = Calculator("", "forces", "kcal/mol", "Angstrom", neighbors, energy_key="energy")
    thermostat = spk_md.simulation_hooks.LangevinThermostat(300, 100)
    integrator = spk_md.integrators.VelocityVerlet(0.5)
    simulator = spk_md.Simulator(system, integrator, calculator, [thermostat], progress=False).to(torch.float32)

    calculator.calculate(system)
    forces = system.forces[0].numpy() / calculator.force_conversion
    error = np.abs(forces - np.concatenate(model.predict(molecules, backend="cpu")[1])).max()
    if error > 1e-2:
        sys.exit(f"SchNetPack's forces differ from ours by {error:.2g} kcal/mol/Å")
    return simulator


def compare(
    results: Results,
    run_release: Callable[[int, int], None],
    replicas: int,
    steps: tuple[int, int, int],
    floors: tuple[float, float],
) -> None:
    """Time the release, SchNetPack and `painn.md`. Each has its own `steps`, so that all take about as long."""
    model = painn.load_model(MODEL)
    molecules = ase.io.read(MOLECULES, f":{replicas}")
    simulator = schnetpack_simulator(model, molecules)

    def run_ours() -> None:
        if painn.md(model, molecules, steps[2], backend="cpu").stops:
            sys.exit("a replica has stopped")

    calls = (lambda: run_release(replicas, steps[0]), lambda: simulator.simulate(steps[1]), run_ours)
    time_in_turns(calls, 1)  # Compiles the kernels.
    # SchNetPack and `painn.md` find the forces once more at the start of a call. Only the peer is credited.
    counted_steps = replicas * np.add(steps, [0, 1, 0])
    seconds = time_in_turns(calls, ROUNDS) / counted_steps[:, None]
    rates = 1 / np.median(seconds, axis=1)
    title = "one ethanol"
    if replicas > 1:
        title = f"{replicas} ethanols"
    for index, peer in enumerate(("Release 0.1.0 with ASE's Langevin", "SchNetPack's batched dynamics")):
        ratio = median_ratio(seconds[[index, 2]])
        low, high = np.percentile(seconds[index] / seconds[2], (10, 90))
        results.add_row(
            {
                "Case": title.capitalize(),
                "Against": peer,
                "Its steps of one molecule a second": f"{rates[index]:,.0f}",
                "`cpu`": f"{rates[2]:,.0f}",
                "Ratio": f"{format_ratio(ratio)}×",
                "Spread": f"{format_ratio(low)}–{format_ratio(high)}",
            }
        )
        results.require(ratio >= floors[index], f"{title} at {floors[index]}× against {peer}")
    results.add_headline(f"Molecular dynamics of {title}", "SchNetPack", median_ratio(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1.0; by default, git supplies one")
    arguments = parser.parse_args()
    results = Results("painn_md")
    print(f"SchNetPack {spk.__version__}, ASE {ase.__version__}")
    with release_source(arguments.release) as source, release_dynamics(source) as run_release:
        compare(results, run_release, replicas=1, steps=(200, 40, 700), floors=(1.8, 5))
        compare(results, run_release, replicas=64, steps=(25, 10, 100), floors=(3.5, 5))
    results.finish()


if __name__ == "__main__":
    main()
