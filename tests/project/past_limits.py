"""Input just past each row of docs/limits.md. As a script, prints what each gives under a memory cap, as JSON."""

import functools
import gzip
import itertools
import json
import resource
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
from scipy import sparse

from speedproof import InputError, cli, fde, grids, painn, particles, prove, spectra
from speedproof.fde.io.embeddings.reader import EmbeddingsFile
from speedproof.fde.text.sources import read_texts
from speedproof.grids.io import task_files
from speedproof.harness.contract import plots
from speedproof.harness.engine.timing.stopwatch import Stopwatch
from speedproof.harness.functions.flattening import flatten
from speedproof.harness.functions.settling import Settler
from speedproof.harness.plan import config_parsing
from speedproof.painn import synthetic
from speedproof.painn.atoms.limits import check_memory
from speedproof.painn.atoms.structures import make_batch
from speedproof.painn.io import trajectory
from speedproof.particles.command import solve_file

MEMORY_BYTES = 2 * 10**9
MIB = 2**20
PAIR = {"input": [[1]], "output": [[1]]}


def settle(result):
    return Settler(Stopwatch()).settle(result)


def ones(*shape):
    return np.broadcast_to(1.0, shape)


def written(name, text):
    (path := Path(name)).write_text(text)
    return path


def replicated(replicas):
    weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
    painn.Model(weights, energy_unit="eV", length_unit="angstrom").save("model.npz")
    source = written("a.xyz", "1\n\nH 0 0 0\n")
    cli.app(["painn", "md", "model.npz", str(source), "out.xyz", "--replicas", str(replicas)], standalone_mode=False)


def hollow(name, size):
    with (path := Path(name)).open("wb") as file:
        file.truncate(size)
    return path


def bomb(name, unit, size, start=b""):
    """A small file that unpacks to just over `size` bytes."""
    member = gzip.compress(unit * -(-MIB // len(unit)), 1)
    (path := Path(name)).write_bytes(gzip.compress(start) + member * (size // MIB) + gzip.compress(unit))
    return path


def unfilled(name="a.h5", **shapes):
    """Arrays that have a shape, and take no room."""
    with h5py.File(name, "w") as file:
        for key, shape in shapes.items():
            file.create_dataset(key, shape, float)
    return Path(name)


def configured(path):
    config_parsing.load_config(path)


def encoded(tokens=None, **fields):
    settings = fde.FixedDimensionalEncodingConfig(**{"dimension": 2, **fields})
    fde.generate_document_fde(ones(1, settings.dimension) if tokens is None else tokens, settings, backend="reference")


def indexed(tokens, document_id=0, **settings):
    index = fde.SearchIndex.create(tempfile.mkdtemp(dir="."), **settings)
    index.add([tokens], ids=[document_id])
    return index


def opened(*shape):
    with ExitStack() as stack:
        EmbeddingsFile(unfilled(vectors=shape), stack, 2**31).collection("documents")


def simulated(drift=(0,), sigma=1, **options):
    particles.simulate(0, drift, sigma, **{"T": 1, "Nt": 1, **options})


def solved(*nodes, U=0.0, **options):
    m0 = ones(*nodes or [4])
    particles.solve_fp_system(m0, np.broadcast_to(U, m0.shape), **{"Nt": 1, **options}, bounds=(0, 1), T=1, sigma=1)


def solved_file(m0, U=None):
    solve_file(written("p.yaml", f"{{m0: {m0}, U: {U or m0}, bounds: [0, 1], T: 1, sigma: 1}}"), None, {})


def weights(**sizes):
    return synthetic.weights(np.random.default_rng(0), **{"features": 2, "layers": 1, "gaussians": 2, **sizes})


def loaded(changes=(), **sizes):
    return painn.from_state_dict(weights(**sizes).arrays() | dict(changes))


def loaded_file():
    loaded().save("model.npz")
    shape = 2**28 + 1
    with hollow("big.npy", 0).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (shape,)})
        file.truncate(file.tell() + 8 * shape)
    Path("big.npy").replace("model.npz")
    painn.load_model("model.json")


def predicted(positions, backend="cpu", **cell):
    loaded().predict([painn.Structure(ones(len(positions)), positions, **cell)], backend=backend)


def moved(steps):
    model = painn.Model(loaded().weights, energy_unit="eV", length_unit="angstrom")
    painn.md(model, painn.Structure([1], [[0, 0, 0]]), steps)


def state_file(**shapes):
    spectra.load_state(written("s.yaml", f"operators: {unfilled(**shapes)}"))


def of_operators(count, order=2):
    names = [f"c{at}" for at in range(count)]
    return spectra.State.from_operators(dict.fromkeys(names, ones(order, order)), dict.fromkeys(names, 1))


def fitted(free=1, scans=1, **options):
    state = of_operators(free)
    observed = [spectra.Spectrum(0, 0, [1, 2], 0.1)] * scans
    spectra.search_candidates_MAP(state, observed, dict.fromkeys(state.constants, (1, 1)), **options)


def tasks(count):
    task = json.dumps({"train": [PAIR], "test": []}).encode() + b","
    task_files.read_tasks(bomb("t.json.gz", task, count * len(task) + MIB, b"["))


def laughs():
    rows = [f"a{at}: &a{at} [{', '.join([f'*a{at - 1}' if at else '1'] * 10)}]" for at in range(7)]
    return "\n".join(rows)


def lines(count):
    return plots.Lines("a", {str(at): ([1, 2], [1, 2]) for at in range(count)})


call = functools.partial
CASES = {
    "Files: A YAML file": [
        lambda: configured(hollow("c.yaml", 4 * MIB + 1)),
        lambda: configured(bomb("c.yaml", b"\n", 4 * MIB)),
        lambda: configured(bomb("c.yaml", b"\n", 4096 * MIB)),
    ],
    "Files: Nesting in YAML": [
        lambda: configured(written("c.yaml", "[" * 34 + "]" * 34)),
        lambda: configured(written("c.yaml", "[" * MIB)),
    ],
    "Files: Values in YAML": [
        lambda: configured(written("c.yaml", laughs())),
        lambda: configured(written("c.yaml", f"[{'1,' * 10**6}]")),
    ],
    "Files: A CSV file": [
        lambda: solved_file(hollow("a.csv", 256 * MIB + 1)),
        lambda: solved_file(bomb("a.csv.gz", b"1\n", 256 * MIB)),
        lambda: spectra.read_peaks("a.csv.gz"),
    ],
    "FDE: `dimension`, `projection_dimension`": [
        call(encoded, dimension=65_537),
        call(encoded, projection_type="ams_sketch", projection_dimension=65_537),
        call(opened, 1, 1, 65_537),
    ],
    "FDE: `num_repetitions`": [call(encoded, num_repetitions=4097)],
    "FDE: `num_simhash_projections`": [call(encoded, dimension=1, num_repetitions=1, num_simhash_projections=25)],
    "FDE: Values in a row": [call(encoded, dimension=17, num_repetitions=1, num_simhash_projections=24)],
    "FDE: Repetitions × bits × dimension": [
        call(encoded, dimension=65_536, num_repetitions=1025, num_simhash_projections=1)
    ],
    "FDE: Tokens in a document": [call(encoded, ones(2**24 + 1, 128), dimension=128), call(opened, 1, 2**24 + 1, 1)],
    "FDE: A document in a file": [call(opened, 1, 2**19 + 1, 128)],
    "FDE: Items in a file": [call(opened, 2**27 + 1, 4, 4)],
    "FDE: Characters in a text": [lambda: list(read_texts(bomb("a.txt.gz", b"a", 2**22)))],
    "FDE: Characters in a text's id": [lambda: list(read_texts(written("a.tsv", "a" * 1025 + "\ttext")))],
    "FDE: A value": [call(encoded, np.full((1, 2), 1.01e30))],
    "FDE: A value in `maxsim` or an index": [call(fde.maxsim, [[[1.0]]], [[[1.01e12]]]), call(indexed, [[1.01e12]])],
    "FDE: Dimensions in an index": [call(indexed, ones(1, 2049))],
    "FDE: Values in an index's FDE": [
        call(indexed, ones(1, 17), first_stage="fde", fde_config=fde.FixedDimensionalEncodingConfig(17, 1, 16))
    ],
    "FDE: Tokens in a search's query": [lambda: indexed(ones(1, 2)).search([ones(4097, 2)])],
    "FDE: Characters in an index's id": [call(indexed, ones(1, 2), "a" * 4097)],
    "Particles: Particles or samples": [
        call(solved, num_particles=250_000_001),
        call(particles.gaussian_kde, ones(250_000_001), [0, 1, 2]),
    ],
    "Particles: Particles of the variant `torch`": [call(solved, num_particles=2**24 + 1, variant="torch")],
    "Particles: Nodes on an axis": [call(solved, 2**22 + 1), lambda: solved_file(unfilled(m0=(2**28,)))],
    "Particles: Nodes on an axis, at least": [call(solved, 2)],
    "Particles: Nodes in all": [
        call(solved, 4096, 4097),
        lambda: solved_file(unfilled(m0=(2**14, 2**14))),
        lambda: solved_file([1, 1, 1], unfilled(U=(15, 4096, 4097))),
    ],
    "Particles: Steps": [call(solved, Nt=1_000_001), lambda: solved_file([1, 1, 1], unfilled(U=(1_000_002, 256)))],
    "Particles: Values in the result": [
        call(solved, 2**14, Nt=2**14),
        lambda: solved_file([1, 1, 1], unfilled(U=(2**14 + 1, 2**14))),
    ],
    "Particles: Values in a game's result": [
        call(particles.solve_mfg, ones(4096), ones(4096), bounds=(0, 1), T=1, Nt=4096, sigma=1)
    ],
    "Particles: Axes of `kde_at`": [call(particles.kde_at, ones(20, 17), ones(1, 17))],
    "Particles: Axes of `kde_at` with a boundary": [
        call(particles.kde_at, ones(20, 4), ones(1, 4), boundary="periodic", bounds=(0, 1))
    ],
    "Particles: Coordinates of `kde_at`": [call(particles.kde_at, ones(31_250_001, 16), ones(1, 16))],
    "Particles: Nodes of the grid method": [call(solved, 1025**2 + 1, method="grid")],
    "Particles: Exits of the grid method": [call(solved, method="grid", exits=dict.fromkeys(map(str, range(257))))],
    "Particles: Cells that the grid method's mass could move between two frames": [
        call(solved, U=[0, 0, 0, 2.3e11], method="grid")
    ],
    "Particles: A value": [call(solved, U=1.01e60)],
    "SDEs: Axes, and sources of noise": [call(simulated, [0] * 17), call(simulated, sigma=ones(1, 17))],
    "SDEs: Particles × axes": [call(simulated, [0] * 8, num_particles=2**27 + 1)],
    "SDEs: Steps": [call(simulated, Nt=10**9 + 1)],
    "SDEs: Values in the records": [call(simulated, Nt=2**26, record_every=1)],
    "SDEs: Averages, or marginals": [
        call(simulated, averages=[f"x + {k}" for k in range(33)]),
        call(simulated, marginals={f"x + {k}": [0, 1] for k in range(33)}),
    ],
    "SDEs: Nodes of a marginal": [call(simulated, marginals={"x": np.arange(2**16 + 1)})],
    "SDEs: Parameters": [call(simulated, parameters={f"a{k}": 1 for k in range(1001)})],
    "SDEs: Parameters with a value for each particle": [call(simulated, parameters={f"a{k}": [1] for k in range(33)})],
    "SDEs: Characters in a formula": [call(simulated, ["x" + " " * 4000])],
    "SDEs: Nesting in a formula": [call(simulated, ["-" * 201 + "x"])],
    "SDEs: Operations in all formulas": [
        call(simulated, ["-" * 125 + "x"] * 16, ["-" * 125 + "x"] * 16, averages="-x")
    ],
    "SDEs: Powers and calls of functions in all formulas": [call(simulated, ["+".join(["sin(x)"] * 167)] * 3)],
    "SDEs: Different means": [call(simulated, ["+".join(f"mean(x + {k})" for k in range(65))])],
    "PaiNN: Features": [call(loaded, {"representation.embedding.weight": ones(100, 2049)})],
    "PaiNN: Layers": [call(loaded, layers=65)],
    "PaiNN: Gaussians": [call(loaded, {"representation.radial_basis.widths": ones(1025)}, gaussians=1025)],
    "PaiNN: A Gaussian's width, at least": [call(loaded, {"representation.radial_basis.widths": [1, 0.00499]})],
    "PaiNN: Bessel functions": [call(loaded, {"representation.radial_basis.freqs": ones(1025)})],
    "PaiNN: A Bessel function's frequency": [call(loaded, {"representation.radial_basis.freqs": [1, 801]})],
    "PaiNN: Readout layers": [call(loaded, readout=(2,) * 8)],
    "PaiNN: Values in a model": [call(loaded, {"representation.embedding.weight": ones(2**27, 2)}), loaded_file],
    "PaiNN: Models in an ensemble": [lambda: painn.Ensemble([loaded()] * 257)],
    "PaiNN: Free atoms in a Hessian": [lambda: loaded().hessian(painn.Structure(ones(4097), ones(4097, 3)))],
    "PaiNN: Steps of a relaxation": [
        lambda: painn.relax(painn.Model(weights(), energy_unit="eV", length_unit="nm"), [], max_steps=10**9 + 1)
    ],
    "PaiNN: Atoms in a call or a frame": [
        call(predicted, ones(2**27 + 1, 3)),
        call(painn.neighbor_list, ones(2**27 + 1, 3), 1),
        lambda: next(trajectory.read_frames(written("a.xyz", f"{2**27 + 1}\n\nH 0 0 0\n"))),
    ],
    "PaiNN: A coordinate": [call(predicted, [[0, 0, 1.01e7]])],
    "PaiNN: Distance between atoms, at least": [call(predicted, [[0, 0, 0], [0, 0, 0.99e-6]])],
    "PaiNN: Neighbours of an atom": [call(predicted, np.random.default_rng(0).random((10_002, 3)))],
    "PaiNN: Images of a cell within the cutoff": [call(predicted, [[0, 0, 0]], cell=[0.1] * 3, pbc=True)],
    "PaiNN: Replicas that `--replicas` makes": [lambda: replicated(10**6 + 1)],
    # No structure that the cap can hold outgrows every machine.
    "PaiNN: One structure": [lambda: check_memory(make_batch([painn.Structure([1], [[0, 0, 0]])]), 1, 1e18)],
    "PaiNN: Steps of dynamics": [call(moved, 10**15 + 1)],
    "PaiNN: Records of dynamics": [call(moved, 10**14)],
    "Spectra: Levels of a state": [
        call(of_operators, 1, 6001),
        call(spectra.load_state, "173YbOH X010", n_max=11),
        call(state_file, B=(6001, 6001)),
    ],
    "Spectra: Operators of a state": [
        call(of_operators, 65, 6000),
        call(state_file, **{f"c{at}": (6000, 6000) for at in range(65)}),
    ],
    "Spectra: Free constants": [call(fitted, free=33)],
    "Spectra: Spectra in a fit": [call(fitted, scans=1001)],
    "Spectra: Peaks in a fit": [
        call(spectra.Spectrum, 0, 0, ones(100_001), 1),
        call(spectra.Spectrum, 0, 0, ones(2**30), 1),
        lambda: spectra.read_peaks(written("a.csv", "nu_MHz,sigma_MHz\n" + "1.5,1\n" * 100_001)),
        lambda: spectra.read_peaks(bomb("a.csv.gz", b"1.5,1\n", 100 * MIB, b"nu_MHz,sigma_MHz\n")),
    ],
    "Spectra: `n_samples`": [call(fitted, n_samples=1_000_001)],
    "Spectra: `top_k`": [call(fitted, top_k=1001)],
    "Spectra: Order of a matrix": [
        call(spectra.diagonalize, ones(32_769, 32_769)),
        call(spectra.diagonalize, sparse.eye_array(32_769)),
        call(spectra.diagonalize_batch, ones(1, 32_769, 32_769)),
    ],
    "Grids: A colour": [call(grids.Pipeline(["rot90"]), [[[10]]])],
    "Grids: Cells in a grid": [
        call(grids.Pipeline(["rot90"]), [np.broadcast_to(1, (4096, 4097))]),
        call(grids.Pipeline(["rot90"]), [np.broadcast_to(1, (2**16, 2**16))]),
        call(grids.Pipeline(["rot90"]), [[[1] * 4096] * 4097]),
        call(grids.Pipeline(["rot90"]), [[[1] * 2**16] * 2**16]),
        call(grids.canvas, 0, (4096, 4097)),
    ],
    "Grids: Pairs in a task": [
        call(grids.process_tasks_batch, [{"train": [PAIR] * 101, "test": []}]),
        call(grids.process_tasks_batch, [{"train": [PAIR], "test": [PAIR] * 101}]),
    ],
    "Grids: A task file": [
        lambda: task_files.read_tasks(hollow("t.json", 128 * MIB + 1)),
        lambda: task_files.read_tasks(bomb("t.json.gz", b"\n", 128 * MIB)),
    ],
    "Grids: Tasks in the files of a run": [call(tasks, 100_001), call(tasks, 2_000_000)],
    "Grids: `max_programs`": [call(grids.process_tasks_batch, [], max_programs=2**22 + 1)],
    "Grids: Operations in a program": [
        call(grids.Pipeline, ["rot90"] * 10_001),
        call(grids.Pipeline, "x0 = rot90(I)\n" + "".join(f"x{at + 1} = rot90(x{at})\n" for at in range(10_000))),
    ],
    "Workflow: `shards`": [lambda: configured(written("c.yaml", "shards: 10001"))],
    "Workflow: Figures of a workload, and lines or maps in each": [
        lambda: plots.store_figures([lines(1)] * 13),
        lambda: plots.store_figures([lines(13)]),
    ],
    "Prove: `sizes`": [lambda: prove(abs, abs, inputs=lambda rng, size: size, sizes=range(1001))],
    "Prove: Nesting of a result": [lambda: settle(functools.reduce(lambda inner, _: [inner], range(33), 1))],
    "Prove: Separate arrays in a result": [lambda: flatten("result", [np.ones(1)] * 100_001)],
    "Prove: Items that a result yields": [lambda: settle(itertools.repeat(1))],
}


def outcome(case):
    """The seconds are for benchmarks/scaling.py. They are processor time, which other work doesn't stretch."""
    started = time.process_time()
    error = None
    try:
        case()
    except Exception as raised:
        error = raised
    return {
        "is_input_error": isinstance(error, InputError),
        "message": str(error),
        "seconds": time.process_time() - started,
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    print(json.dumps({row: list(map(outcome, cases)) for row, cases in CASES.items()}))
