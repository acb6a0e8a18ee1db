"""What `md` promises besides its physics: one trajectory for one seed, stops, records, frames and refusals."""

import dataclasses
import io
import signal
import tracemalloc

import ase
import numpy as np
import pytest
from ase.constraints import FixAtoms, FixCartesian

from speedproof import InputError, SpeedproofWarning, painn
from speedproof.core import stages
from speedproof.device import limit_threads
from speedproof.painn import Structure, synthetic
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.md import make_simulation, md
from speedproof.painn.dynamics import noise
from speedproof.painn.dynamics.cpu import backend as cpu_backend
from speedproof.painn.dynamics.options import Options
from speedproof.painn.dynamics.types import State

from painn.painn_support import CARBON_MONOXIDE, crystal
from support import ROOT, script, shared_data

RECORDS = ("potential_energy", "kinetic_energy", "pressure_GPa", "volume")
both_loops = pytest.mark.parametrize("backend", ["reference", "cpu"])


def mixture(seed=0):
    """A molecule, a crystal, a slab, a lone atom, and a box with several bins of the cell list."""
    rng = np.random.default_rng(seed)
    slab = crystal(seed + 1, 3, (True, False, True))
    return [synthetic.molecule(rng, 11), crystal(seed), slab, synthetic.molecule(rng, 1), synthetic.water(rng, 3)]


def crystals():
    return [crystal(0), crystal(1, 4), synthetic.water(np.random.default_rng(0), 3)]


def assert_same_run(actual, expected, atol=0.0, replicas=slice(None)):
    for name in RECORDS:
        np.testing.assert_allclose(getattr(actual, name)[:, replicas], getattr(expected, name)[:, replicas], 0, atol)
    for ours, theirs in zip(actual.structures[replicas], expected.structures[replicas], strict=True):
        np.testing.assert_allclose(ours.positions, theirs.positions, 0, atol)
        np.testing.assert_allclose(ours.momenta, theirs.momenta, 0, atol)


def pretend_many_cores(monkeypatch):
    """Then each replica is a group, and the larger ones are shared between threads, with their steps in Python."""
    monkeypatch.setattr(cpu_backend, "thread_count", lambda: 64)
    monkeypatch.setattr(cpu_backend, "_MIN_SHARED_SECONDS", 0)


@pytest.fixture(scope="module")
def weak(tiny):
    """A model whose forces are so small that the thermostat and the barostat decide what happens."""
    return painn.Model(tiny.weights, energy_unit="meV", length_unit="angstrom")


@pytest.fixture(scope="module")
def committee(tiny):
    """Three models that differ in their sizes, cutoffs and units."""
    rng = np.random.default_rng(1)
    wider = synthetic.weights(rng, features=20, layers=1, gaussians=8, cutoff=4.0)
    in_bohr = synthetic.weights(rng, features=12, layers=2, gaussians=8, cutoff=6.0)
    return Ensemble(
        [
            painn.Model(in_bohr, energy_unit="kcal/mol", length_unit="bohr"),
            tiny,
            painn.Model(wider, energy_unit="eV", length_unit="angstrom"),
        ]
    )


def test_philox_gives_its_published_answers():
    counter = [np.array([0, word], np.uint64) for word in (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)]
    words = noise.philox(counter, np.array([0, 0x299F31D0_A4093822], np.uint64))
    assert np.transpose(words).tolist() == [
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ]


@pytest.mark.parametrize("ensemble", ["nve", "nvt", "npt"])
def test_the_compiled_loop_follows_the_reference(tiny, ensemble):
    structures = mixture()
    structures[1] = dataclasses.replace(structures[1], fixed=[2], masses=np.arange(1.0, 8))
    options = {"temperature_K": [100, 200, 300, 400, 500]}
    if ensemble == "npt":
        structures = [structures[1], structures[4]]
        options = {"temperature_K": [200, 500], "pressure_GPa": [5, -1]}
    ours, theirs = (md(tiny, structures, 12, ensemble=ensemble, backend=b, **options) for b in ("cpu", "reference"))
    assert_same_run(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"backend": "emulated"}, {"backend": "cpu", "variant": "blas"}, {"backend": "cpu", "dtype": "float64"}]
)
def test_other_ways_to_run_the_model_give_the_same_steps(tiny, options):
    structures = [CARBON_MONOXIDE, crystal(0, 3)]
    assert_same_run(md(tiny, structures, 3, **options), md(tiny, structures, 3, backend="cpu"), atol=1e-4)


@pytest.mark.filterwarnings("ignore:the model scales its energy")
@pytest.mark.parametrize("name", ["nff_srtio3", "spk_bessel", "spk_dipole", "spk_scaled", "spk_zbl"])
def test_the_compiled_loop_has_every_part_of_a_model(name):
    path = shared_data(f"painn/checkpoints/{name}.pt")
    model = painn.load_model(path, energy_unit="kcal/mol", length_unit="angstrom")
    with np.load(path.with_suffix(".npz")) as file:
        size = file["n_atoms"][0]
        structure = Structure(file["numbers"][:size], file["positions"][:size], file["cell"][0], file["pbc"][0])
    frame = md(model, [structure] * 2, 2, 0.1, frame_every=2, backend="cpu").frames[-1]
    (energy,), (forces,) = model.predict(frame.structure, backend="cpu")
    ev_per_unit = ase.units.kcal / ase.units.mol
    assert (frame.step, frame.potential_energy) == (2, pytest.approx(energy * ev_per_unit, abs=1e-4))
    np.testing.assert_allclose(frame.forces, forces * ev_per_unit, atol=1e-4)


@pytest.mark.parametrize(("structures", "ensemble"), [(mixture(), "nvt"), (crystals(), "npt")])
def test_one_seed_gives_one_trajectory_however_the_work_is_cut(tiny, structures, ensemble, monkeypatch):
    def run(seed=3):
        result = md(tiny, structures, 80, 1.0, 2000, ensemble, seed, backend="cpu")
        assert result.stops == []
        return result

    with limit_threads(1):
        expected = run()
    with limit_threads(2):
        assert_same_run(run(), expected)
    assert not np.array_equal(run(seed=4).kinetic_energy, expected.kinetic_energy)

    pretend_many_cores(monkeypatch)
    assert_same_run(run(), expected)
    # Without a skin, the list is made again at every step. So the kept lists have missed no pair.
    monkeypatch.setattr(cpu_backend, "SKIN_ANGSTROM", 0.0)
    with stages.recording():
        assert_same_run(run(), expected)


def test_a_kept_list_misses_no_pair_while_the_cell_shrinks(weak):
    box = synthetic.water(np.random.default_rng(0), 2)
    run = md(weak, box, 40, 0.05, 10, "npt", pressure_GPa=30, barostat_time_fs=5, frame_every=1, backend="cpu")
    assert run.volume[-1, 0] < run.volume[0, 0] / 2.5
    energies, _ = weak.predict([frame.structure for frame in run.frames], backend="cpu")
    np.testing.assert_allclose(run.potential_energy[:, 0], energies / 1000, atol=1e-7)


def test_a_replica_does_not_depend_on_the_others(tiny):
    structures = mixture()
    others = [synthetic.water(np.random.default_rng(5), 2), structures[1], CARBON_MONOXIDE]
    first = md(tiny, structures, 60, backend="cpu")
    second = md(tiny, others, 60, temperature_K=[900, 300, 10], backend="cpu")
    assert_same_run(first, second, replicas=slice(1, 2))


def test_copies_of_one_structure_get_different_noise(tiny):
    resting = dataclasses.replace(CARBON_MONOXIDE, momenta=np.zeros((2, 3)))
    run = md(tiny, [resting] * 3, 1, backend="cpu")
    assert run.kinetic_energy[0].tolist() == [0, 0, 0]
    assert len(set(run.kinetic_energy[1])) == 3


@both_loops
def test_a_saved_state_resumes_to_the_same_trajectory(tiny, backend):
    def simulation():
        return make_simulation(tiny, crystals()[:2], Options(1.0, 2000, "npt", record_every=3), backend)

    whole = simulation().advance(simulation().start().state, 20)
    *_, interrupted = simulation().windows(7)
    file = io.BytesIO()
    np.savez(file, **interrupted.state.to_arrays())
    file.seek(0)
    rest = list(simulation().windows(20, State.from_arrays(np.load(file))))
    np.testing.assert_equal(rest[-1].state.to_arrays(), whole.state.to_arrays())
    np.testing.assert_array_equal(np.concatenate([window.records for window in rest]), whole.records[2:])

    with pytest.raises(InputError, match="doesn't fit these structures"):
        next(make_simulation(tiny, CARBON_MONOXIDE, Options(), backend).windows(20, interrupted.state))


def test_atoms_keep_their_masses_momenta_constraints_and_the_rest(tiny):
    source = crystal(0)
    atoms = ase.Atoms(source.numbers, source.positions, cell=source.cell, pbc=True, tags=range(7), info={"id": 5})
    atoms.set_masses(np.arange(1.0, 8))
    atoms.set_momenta(np.full((7, 3), 0.1))
    atoms.set_constraint([FixAtoms([0]), FixCartesian([1], (True, False, False))])
    before = atoms.copy()

    run = md(tiny, atoms, 30, backend="cpu")
    (after,) = run.structures
    assert (after.positions == before.positions).sum(axis=1).tolist() == [3, 1, 0, 0, 0, 0, 0]
    assert (after.info, after.get_tags().tolist(), len(after.constraints)) == ({"id": 5}, list(range(7)), 2)
    np.testing.assert_allclose(run.kinetic_energy[0], 0.01 / 2 * (2 / 2 + 3 * (1 / np.arange(3, 8)).sum()))
    np.testing.assert_allclose(run.kinetic_energy[-1], after.get_kinetic_energy())
    np.testing.assert_allclose(run.temperature_K[-1], after.get_temperature())
    after.calc = painn.Calculator(tiny, "cpu")
    pressure = -after.get_stress(include_ideal_gas=True)[:3].mean() / ase.units.GPa
    np.testing.assert_allclose(run.pressure_GPa[-1], pressure, atol=1e-4)
    np.testing.assert_equal(atoms.arrays, before.arrays)


def test_a_run_can_be_continued(tiny):
    whole = md(tiny, mixture(), 30, ensemble="nve", backend="cpu")
    rest = md(tiny, md(tiny, mixture(), 10, ensemble="nve", backend="cpu").structures, 20, ensemble="nve")
    np.testing.assert_allclose(rest.kinetic_energy, whole.kinetic_energy[10:], atol=1e-5)


@both_loops
def test_replicas_that_blow_up_stop_and_the_others_go_on(tiny, backend):
    def argon(*momenta):
        positions = [[0, 0, 0], [6, 0, 0]]
        return Structure([18, 18], positions, masses=[1, 1], momenta=[[momentum, 0, 0] for momentum in momenta])

    unit_speed = 1 / (0.5 * ase.units.fs)  # 1 Å in a step.
    # These are too heavy to be deflected, so they meet in the middle after 6 steps.
    colliding = dataclasses.replace(argon(1e12 * unit_speed / 2, -1e12 * unit_speed / 2), masses=[1e12, 1e12])
    options = {"ensemble": "nve", "backend": backend, "max_temperature_K": 1e30}
    with pytest.warns(SpeedproofWarning, match="structure 1 stopped at step 1: an atom moved over 1 Å") as caught:
        run = md(tiny, [crystal(0), argon(2 * unit_speed, 0), colliding], 10, **options)
    assert [warning.filename for warning in caught] == [__file__]
    assert [dataclasses.astuple(stop) for stop in run.stops] == [(1, 1, "displacement"), (2, 6, "overlap")]
    assert np.isfinite(run.potential_energy).sum(axis=0).tolist() == [11, 1, 6]
    np.testing.assert_allclose(run.structures[2].positions[:, 0], [2.5, 3.5])
    atol = {"cpu": 0, "reference": 1e-4}[backend]  # torch's rounding depends on the batch.
    assert_same_run(run, md(tiny, crystal(0), 10, **options), atol, replicas=slice(0, 1))


@both_loops
def test_a_replica_stops_at_the_first_step_that_is_too_hot(weak, backend):
    options = {"temperature_K": [10, 3000], "friction_per_fs": 0.05, "backend": backend}
    resting = [dataclasses.replace(crystal(0), momenta=np.zeros((7, 3)))] * 2
    first_hot = int(np.argmax(md(weak, resting, 15, **options).temperature_K[:, 1] > 800))
    with pytest.warns(SpeedproofWarning, match="max_temperature_K"):
        run = md(weak, resting, 15, max_temperature_K=800, **options)
    assert [dataclasses.astuple(stop) for stop in run.stops] == [(1, first_hot, "temperature")]
    assert np.isfinite(run.kinetic_energy).sum(axis=0).tolist() == [16, first_hot]


@both_loops
def test_a_cell_that_collapses_or_explodes_stops(tiny, backend):
    with pytest.warns(SpeedproofWarning, match="collapsed.*grew without bound"):
        run = md(tiny, [crystal(0)] * 3, 8, ensemble="npt", pressure_GPa=[3e4, 0, -3e4], backend=backend)
    assert [(stop.replica, stop.reason) for stop in run.stops] == [(0, "cell_collapsed"), (2, "cell_exploded")]
    assert np.isfinite(run.volume[:, 1]).all()


def test_too_many_neighbors_stop_a_replica(weak):
    # One atom in a cube of side a has about 4π 3.5³ / (3 a³) images within the cutoff: 10,000 at a = 0.262.
    dense = Structure([1], [[0, 0, 0]], [0.28] * 3, True)
    options = {"pressure_GPa": [1e9, 0], "compressibility_per_GPa": 1e-7, "temperature_K": 0}
    with pytest.warns(SpeedproofWarning, match="over 10,000 neighbours"):
        run = md(weak, [dense, crystal(0)], 8, ensemble="npt", backend="cpu", **options)
    assert [(stop.replica, stop.reason) for stop in run.stops] == [(0, "neighbors")]
    assert run.structures[0].cell[0, 0] == pytest.approx(0.262, abs=0.006)


@both_loops
def test_a_model_that_overflows_stops_only_its_replica(tiny, backend):
    embedding = tiny.weights.embedding.copy()
    embedding[2] = 1e15  # Alone such an atom has a finite energy, but its messages overflow.
    model = painn.Model(dataclasses.replace(tiny.weights, embedding=embedding), energy_unit="eV", length_unit="Å")
    approaching = Structure([2, 2], [[0, 0, 0], [4, 0, 0]], momenta=[[16, 0, 0], [0, 0, 0]])
    with pytest.warns(SpeedproofWarning, match="not finite"):
        run = md(model, [approaching, crystal(0)], 5, ensemble="nve", max_temperature_K=1e9, backend=backend)
    assert [dataclasses.astuple(stop) for stop in run.stops] == [(0, 3, "not_finite")]
    assert np.isfinite(run.potential_energy[:, 1]).all()


@both_loops
def test_records_are_thinned_and_frames_come_in_order(tiny, backend):
    structures = [crystal(0), CARBON_MONOXIDE]
    full = md(tiny, structures, 11, backend=backend)
    frames = []
    thin = md(tiny, structures, 11, record_every=4, frame_every=5, on_frame=frames.append, backend=backend)
    assert (thin.steps.tolist(), thin.frames, thin.force_spread) == ([0, 4, 8], [], None)
    np.testing.assert_allclose(thin.time_fs, [0, 2, 4])
    np.testing.assert_array_equal(thin.potential_energy, full.potential_energy[::4])
    assert [(frame.step, frame.replica) for frame in frames] == [(0, 0), (0, 1), (5, 0), (5, 1), (10, 0), (10, 1)]
    for frame in frames:
        assert frame.kinetic_energy == full.kinetic_energy[frame.step, frame.replica]
        (energy,), (forces,) = tiny.predict(frame.structure, backend="cpu")
        assert frame.potential_energy == pytest.approx(energy, abs=1e-4)
        np.testing.assert_allclose(frame.forces, forces, atol=1e-4)


def test_memory_does_not_grow_with_the_steps(tiny):
    def peak_bytes(steps):
        tracemalloc.start()
        md(tiny, CARBON_MONOXIDE, steps, record_every=steps, backend="cpu")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(10)
    assert peak_bytes(20_000) < peak_bytes(100) + 20_000


def test_an_ensemble_moves_by_its_mean_and_records_its_spread(committee, monkeypatch):
    structures = crystals()
    run = md(committee, structures, 10, ensemble="npt", backend="cpu")
    assert_same_run(run, md(committee, structures, 10, ensemble="npt", backend="reference"), atol=1e-4)
    ev_per_unit = {"eV": 1, "kcal/mol": ase.units.kcal / ase.units.mol / ase.units.Bohr}
    forces = [
        model.predict(run.structures[0], backend="cpu")[1][0] * ev_per_unit[model.energy_unit]
        for model in committee.models
    ]
    assert run.force_spread[-1, 0] == pytest.approx(np.sqrt(np.var(forces, axis=0).sum(axis=1)).max(), rel=1e-4)
    pretend_many_cores(monkeypatch)
    assert_same_run(md(committee, structures, 10, ensemble="npt", backend="cpu"), run)


@both_loops
def test_passing_the_spread_limit_stops_a_replica_or_saves_a_frame(committee, backend):
    def run(**options):
        return md(committee, [crystal(0, 4), crystal(3, 4)], 15, 2.0, 3000, backend=backend, **options)

    spreads = run().force_spread
    for limit in np.quantile(spreads, [0.05, 0.85]):
        is_above = spreads > limit
        rises = np.argwhere(np.diff(is_above.astype(int), axis=0, prepend=0) > 0).tolist()
        saved = run(spread_limit=limit, on_spread="save")
        assert [[frame.step, frame.replica] for frame in saved.frames] == rises
        assert saved.stops == []
        stopped = run(spread_limit=limit)
        expected = [(k, is_above[:, k].argmax(), "spread") for k in range(2) if is_above[:, k].any()]
        assert [dataclasses.astuple(stop) for stop in stopped.stops] == expected
        first = saved.frames[0]
        np.testing.assert_allclose(stopped.structures[first.replica].positions, first.structure.positions, atol=1e-5)
    assert rises[-1][0] > 0


def test_ctrl_c_ends_a_run(tiny):
    md(tiny, CARBON_MONOXIDE, 1, backend="cpu")  # So that the signal arrives in the kernel, and not in the compiler.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            md(tiny, CARBON_MONOXIDE, 10**7, record_every=10**6, backend="cpu")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_no_steps_and_no_structures(tiny):
    assert md(tiny, CARBON_MONOXIDE, 0).potential_energy.shape == (1, 1)
    assert md(tiny, [], 5).potential_energy.shape == (6, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps is -1"),
        ({"steps": 10**14}, "Raise record_every"),
        ({"timestep_fs": 0}, "timestep_fs is 0"),
        ({"temperature_K": -1}, "temperature_K is -1"),
        ({"temperature_K": [1, 2]}, "one for each of the 1 structures"),
        ({"temperature_K": [np.nan]}, r"temperature_K\[0\] is nan"),
        ({"ensemble": "nvp"}, "unknown ensemble"),
        ({"ensemble": "npt"}, "structure 0: .*periodic on every axis"),
        ({"pressure_GPa": 1}, "give ensemble='npt'"),
        ({"seed": -1}, "seed is -1"),
        ({"record_every": 0}, "record_every is 0"),
        ({"on_frame": print}, "give frame_every"),
        ({"spread_limit": 1}, "give a painn.Ensemble"),
        ({"structures": Structure([], [])}, "structure 0: has no atoms"),
        ({"structures": Structure([1, 1], np.zeros((2, 3)))}, "at the same position"),
        ({"model": "model.npz"}, "model is a str"),
    ],
)
def test_bad_arguments_are_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        md(**{"model": tiny, "structures": CARBON_MONOXIDE, **options})


def test_a_model_without_units_is_refused(tiny):
    with pytest.raises(InputError, match="the model has no units"):
        md(painn.Model(tiny.weights), CARBON_MONOXIDE)


@pytest.mark.parametrize(
    ("given", "missing"), [({"energy_unit": "eV"}, "length"), ({"length_unit": "angstrom"}, "energy")]
)
def test_the_one_missing_unit_is_named(tiny, given, missing):
    model = painn.Model(tiny.weights, **given)
    assert f"an unknown unit of {missing}" in repr(model)
    with pytest.raises(InputError, match=f"the model has no units of {missing},"):
        md(model, CARBON_MONOXIDE)


def test_dynamics_needs_neither_ase_nor_torch():
    code = """
        import sys
        from speedproof import painn
        from speedproof.painn.api.md import md

        md(painn.load_model("data/painn/random.npz"), painn.Structure([1, 1], [[0, 0, 0], [1, 0, 0]]), 3, backend="cpu")
        print({"ase", "torch"} & sys.modules.keys())
    """
    assert script(code, cwd=ROOT).strip() == "set()"
