"""One side of `painn_md.py`: ASE's Langevin dynamics with the calculator of whichever speedproof is on the path.

It runs in a process of its own. For each line "REPLICAS STEPS" on its input, it takes those steps and answers "done".
"""

import functools
import sys

import ase.io
import numpy as np
from ase import units
from ase.md.langevin import Langevin

import speedproof
from speedproof import painn


def main(model_path: str, molecules_path: str) -> None:
    model = painn.load_model(model_path)

    @functools.cache
    def dynamics_of(replica: int) -> Langevin:
        atoms = ase.io.read(molecules_path, replica)
        atoms.calc = painn.Calculator(model, backend="cpu")
        # Holding the centre of mass is ASE's default, but costs time, and `painn.md` doesn't do it.
        rng = np.random.default_rng(replica)
        return Langevin(atoms, 0.5 * units.fs, temperature_K=300, friction=0.01 / units.fs, fixcm=False, rng=rng)

    print(speedproof.__file__, flush=True)
    for line in sys.stdin:
        replicas, steps = map(int, line.split())
        for replica in range(replicas):
            dynamics_of(replica).run(steps)
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
