"""`speedproof painn md` and `relax` write what the library computes, and resume after a kill to the same bytes."""

import io
import json
import shutil
import signal
import tracemalloc
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from ase.constraints import FixAtoms

from speedproof import InputError, cli, painn
from speedproof.errors import SpeedproofWarning
from speedproof.files.resume import SavedWork
from speedproof.painn import synthetic
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.md import md
from speedproof.painn.api.relax import relax
from speedproof.painn.command.energies import EnergyTable
from speedproof.painn.dynamics.simulation import Simulation

from support import python

# Runs a command, and kills it once its third piece of work is on the disk and a fourth is half there.
KILLED_COMMAND = """
import signal, time
from speedproof import cli
from speedproof.files import resume

resume.COMMIT_SECONDS = 0.005
add = resume.SavedWork.add
calls = []

def add_and_die(saved, *arguments, **state):
    add(saved, *arguments, **state)
    calls.append(1)
    if len(calls) == 3:
        while saved._committed is not saved._progress:
            time.sleep(0.002)
        saved._file.write(b"half a piece")
        signal.raise_signal(signal.SIGKILL)

resume.SavedWork.add = add_and_die
cli.main()
"""


@pytest.fixture(autouse=True)
def structures(small, tiny, tmp_path, monkeypatch):
    """Make the folder "in", with two models, and a molecule and a crystal that has a fixed atom."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    small.save("in/a.npz")
    tiny.save("in/b.npz")
    molecule = ase.Atoms("CO", [[0, 0, 0], [1.5, 0, 0]], masses=[13, 16], info={"name": "first", "ref_energy": 1})
    crystal = ase.Atoms("OHH", [[0, 0, 0], [1.5, 0, 0], [0, 1.5, 0.5]], cell=[4, 4, 5], pbc=True)
    crystal.set_constraint(FixAtoms([0]))
    ase.io.write("in/two.xyz", [molecule, crystal])
    ase.io.write("in/crystal.xyz", crystal)
    return [molecule, crystal]


def words_of(command):
    name, *rest = command.split()
    return ["painn", name, "in/a.npz", *rest, "--backend", "cpu"]


def run(command):
    cli.app(words_of(command), standalone_mode=False)


def read_table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("target", ["md.traj", "md.extxyz"])
def test_md_writes_the_frames_and_energies_of_the_library(small, structures, capsys, target):
    run(f"md in/two.xyz {target} --steps 25 --replicas 2 --temperature-k 100,400 --seed 3 --final last.traj")
    replicas = [structures[0]] * 2 + [structures[1]] * 2
    expected = md(small, replicas, 25, temperature_K=[100, 400] * 2, seed=3, frame_every=5, backend="cpu")
    expected_frames = [frame for frame in expected.frames if frame.step in (0, 10, 20, 25)]
    for atoms, frame in zip(ase.io.read(target, ":"), expected_frames, strict=True):
        assert (atoms.info["replica"], atoms.info["step"]) == (frame.replica, frame.step)
        assert "ref_energy" not in atoms.info
        assert (atoms.cell == frame.structure.cell).all() and len(atoms.constraints) == frame.replica // 2
        np.testing.assert_allclose(atoms.positions, frame.structure.positions, atol=1e-8)
        np.testing.assert_allclose(atoms.get_forces(apply_constraint=False), frame.forces, atol=1e-8)
        assert atoms.get_total_energy() == pytest.approx(frame.potential_energy + frame.kinetic_energy, abs=1e-7)
        assert atoms.get_temperature() == pytest.approx(atoms.info["temperature_K"], rel=1e-5)
    for atoms, last in zip(ase.io.read("last.traj", ":"), expected.structures, strict=True):
        np.testing.assert_array_equal(atoms.get_momenta(), last.get_momenta())

    table = read_table("md.csv").reshape(26, 4)
    np.testing.assert_allclose(table["time_fs"][:, 0], expected.time_fs)
    np.testing.assert_allclose(table["potential_energy_eV"], expected.potential_energy, rtol=1e-11)
    np.testing.assert_allclose(table["temperature_K"], expected.temperature_K, rtol=1e-11)
    np.testing.assert_allclose(table["pressure_GPa"], expected.pressure_GPa, rtol=1e-11)
    printed = capsys.readouterr().out
    assert "formulas: CO (1), H2O (1)" in printed
    assert f"replica 3: 25 steps, mean temperature {expected.temperature_K[:, 3].mean():,.1f} K" in printed
    assert Path("md.png").read_bytes().startswith(b"\x89PNG")


def test_a_replica_that_blows_up_is_named_and_ends_with_its_last_good_step(capsys):
    run("md in/crystal.xyz md.xyz --steps 12 --replicas 2 --temperature-k 300,1e7 --unit meV")
    assert "replica 1 stopped at step 1: " in capsys.readouterr().out
    frames = ase.io.read("md.xyz", ":")
    assert [(atoms.info["replica"], atoms.info["step"]) for atoms in frames] == [(0, 0), (1, 0), (0, 10), (0, 12)]
    table = read_table("md.csv")
    assert table["replica"].tolist() == [0, 1] + [0] * 12
    assert table["kinetic_energy_meV"][-1] == pytest.approx(1000 * frames[-1].get_kinetic_energy(), rel=1e-6)


def test_an_ensemble_stops_at_the_spread_limit(small, tiny, structures, capsys):
    run("md in/crystal.xyz md.traj --add-model in/b.npz --spread-limit 1e-9 --frame-every 0")
    assert "replica 0 stopped at step 0: the spread of its forces passed --spread-limit" in capsys.readouterr().out
    (atoms,) = ase.io.read("md.traj", ":")
    (first,), (second,) = (model.predict(structures[1])[1] for model in (small, tiny))
    assert atoms.info["max_force_spread"] == pytest.approx(np.linalg.norm(first - second, axis=1).max() / 2, rel=1e-4)


def test_relax_writes_the_structures_and_steps_of_the_library(small, tiny, structures, capsys):
    run("relax in/two.xyz out.xyz --trajectory steps.traj --unit kJ/mol --add-model in/b.npz --spread-limit 0")
    frames = []
    expected = relax(Ensemble([small, tiny]), structures, on_frame=frames.append, backend="cpu")
    ev_per_unit = units.kJ / units.mol
    for index, atoms in enumerate(ase.io.read("out.xyz", ":")):
        np.testing.assert_allclose(atoms.positions, expected.structures[index].positions, atol=1e-8)
        assert atoms.get_potential_energy() * ev_per_unit == pytest.approx(expected.energies[index])
        assert atoms.info["max_force_spread"] * ev_per_unit == pytest.approx(expected.force_spread[index])
        assert atoms.info["converged"] and np.abs(atoms.get_forces()).max() * ev_per_unit < 0.01
    steps = [(atoms.info["structure"], atoms.info["step"]) for atoms in ase.io.read("steps.traj", ":")]
    assert steps == [(frame.index, frame.step) for frame in frames]
    largest_forces = read_table("out.csv")["max_force_kJ_per_mol_per_angstrom"] * ev_per_unit
    np.testing.assert_allclose(largest_forces, [frame.max_force for frame in frames])
    printed = capsys.readouterr().out
    assert "2 of 2 structures converged" in printed and "structure 1 ends past --spread-limit" in printed


@pytest.mark.parametrize(
    "command",
    [
        "md in/two.xyz out/a.xyz.gz --steps 60 --frame-every 1 --replicas 2 --temperature-k 300,1e7",
        "md in/crystal.xyz out/a.traj --steps 60 --ensemble npt --add-model in/b.npz --final out/last.xyz",
        "relax in/two.xyz out/a.xyz --relax-cell --max-steps 12 --trajectory out/steps.traj",
    ],
)
def test_a_killed_command_resumes_to_the_same_bytes(command, monkeypatch, capsys, caplog):
    # In windows of 7 steps, so that the runs are cut differently.
    advance = Simulation.advance
    monkeypatch.setattr(Simulation, "advance", lambda self, state, steps: advance(self, state, min(steps, 7)))
    counts = []
    add = SavedWork.add
    monkeypatch.setattr(
        SavedWork, "add", lambda saved, count, *rest, **state: counts.append(count) or add(saved, count, *rest, **state)
    )
    run(command)
    undisturbed, printed, total = contents("out"), capsys.readouterr().out, sum(counts)
    shutil.rmtree("out")

    killed = python("-c", KILLED_COMMAND, *words_of(command), cwd=Path.cwd())
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert all(name.startswith(".") for name in contents("out"))
    (record_path,) = Path("out").glob(".*.checkpoint.json")
    record = json.loads(record_path.read_text())
    assert 0 < record["done"] < total and record["state"]["version"] == 1

    counts.clear()
    run(command)
    assert "resuming" in caplog.text and sum(counts) == total - record["done"]
    assert capsys.readouterr().out == printed
    assert contents("out") == undisturbed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("md in/two.xyz out/a.pdb", "name the output .xyz"),
        ("md in/two.xyz in/two.xyz", "is an input"),
        ("md in/two.xyz out/a.xyz --final out/a.xyz", "named for two outputs"),
        ("md in/two.xyz out/a.xyz --timestep-fs 0", "^--timestep-fs "),
        ("md in/two.xyz out/a.xyz --steps -1", "^--steps "),
        ("md in/two.xyz out/a.xyz --replicas 500001", "^--replicas "),
        ("md in/two.xyz out/a.xyz --temperature-k warm", "^--temperature-k is 'warm'"),
        ("md in/two.xyz out/a.xyz --temperature-k 1,2,3", "^--temperature-k has 3 values"),
        (
            "md in/two.xyz out/a.xyz --pressure-gpa 1",
            "^--pressure-gpa has no effect in the ensemble .* --ensemble 'npt'",
        ),
        ("md in/two.xyz out/a.xyz --ensemble npt", "two.xyz, frame 0: pbc is"),
        ("md in/two.xyz out/a.xyz --spread-limit 1", "--add-model"),
        ("md in/overlap.xyz out/a.traj --replicas 3", "overlap.xyz, frame 1: atoms 0 and 1 are at the same position"),
        ("relax in/overlap.xyz out/a.traj", "overlap.xyz, frame 1: atoms 0 and 1 are at the same position"),
        ("relax in/two.xyz out/a.xyz --fmax nan", "^--fmax "),
        ("relax in/two.xyz out/a.xyz --optimizer newton", "--optimizer"),
        ("relax in/two.xyz out/a.xyz --pressure-gpa 1", "^--pressure-gpa .* pass --relax-cell too"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(command, message):
    Path("in/overlap.xyz").write_text("1\n\nC 0 0 0\n2\n\nC 0 0 0\nO 0 0 0\n")
    with pytest.raises(InputError, match=message):
        run(command)
    assert list(Path().glob("out/*")) == []


def test_the_memory_of_the_energies_does_not_grow_with_the_steps():
    class Discarding(io.StringIO):
        def write(self, text):
            return len(text)

    peaks = []
    for steps in (4_000, 32_000):
        tracemalloc.start()
        table = EnergyTable(Discarding(), ["replica", "step"])
        for step in range(steps):
            table.add([0, float(step)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("command", ["md in/two.xyz out.xyz --steps 2", "relax in/two.xyz out.xyz --max-steps 2"])
def test_a_scaled_energy_gets_one_warning(tiny, command):
    weights = synthetic.with_parts(tiny.weights, "energy_scale")
    painn.Model(weights, energy_unit="eV", length_unit="angstrom").save("in/a.npz")
    with pytest.warns(SpeedproofWarning, match="scales its energy by 2.5") as caught:
        run(command)
    assert sum(warning.category is SpeedproofWarning for warning in caught) == 1


def test_missing_units_are_named_with_their_file_and_flag(tiny):
    painn.Model(tiny.weights, energy_unit="eV").save("in/b.npz")
    with pytest.raises(InputError, match=r"b\.npz: doesn't record its unit.* with --length-unit"):
        run("md in/two.xyz out.xyz --add-model in/b.npz")
    painn.Model(tiny.weights, energy_unit="eV").save("in/a.npz")
    with pytest.raises(InputError, match=r"a\.npz: has no units of length"):
        run("relax in/two.xyz out.xyz")


def test_identical_replicas_get_a_note(caplog):
    run("md in/crystal.xyz first.traj --steps 0")
    command = "md first.traj md.traj --steps 3 --ensemble nve --replicas 2 --temperature-k 100,500"
    run(f"{command} --new-momenta")
    assert "identical" not in caplog.text
    run(command)
    assert "replicas are identical" in caplog.text
    first, second = ase.io.read("md.traj", "-2:")
    np.testing.assert_array_equal(first.positions, second.positions)
