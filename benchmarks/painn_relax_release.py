"""One side of `painn_relax.py`: ASE's BFGS with the calculator of whichever speedproof is on the path.

It runs in a process of its own. For each line "MOLECULES FMAX" on its input, it relaxes so many molecules, and answers
with one line of JSON: the energy of each, its steps, and whether it converged.
"""

import json
import sys

import ase.io
from ase.optimize import BFGS

import speedproof
from speedproof import painn


def main(model_path: str, molecules_path: str) -> None:
    calculator = painn.Calculator(painn.load_model(model_path), backend="cpu")
    molecules = ase.io.read(molecules_path, ":")
    print(speedproof.__file__, flush=True)
    for line in sys.stdin:
        count, fmax = line.split()
        outcomes = []
        for molecule in molecules[: int(count)]:
            atoms = molecule.copy()
            atoms.calc = calculator
            optimizer = BFGS(atoms, logfile=None)
            has_converged = optimizer.run(fmax=float(fmax), steps=1000)
            outcomes.append((atoms.get_potential_energy(), optimizer.nsteps, bool(has_converged)))
        print(json.dumps(outcomes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
