"""The loop on a GPU, or its emulator: the CPU's steps, one trajectory for one seed, few transfers, and blow-ups."""

import dataclasses

import numpy as np
import pytest

from speedproof import SpeedproofWarning, device, painn
from speedproof.core import stages
from speedproof.device import dispatch
from speedproof.device.emulator import Emulator
from speedproof.errors import DeviceError
from speedproof.painn import Structure, synthetic
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.md import make_simulation, md
from speedproof.painn.atoms.units import FEMTOSECOND
from speedproof.painn.dynamics import simulation, types
from speedproof.painn.dynamics.cuda import backend as cuda_backend
from speedproof.painn.dynamics.cuda import integrator, neighbors, state
from speedproof.painn.dynamics.options import Options

from painn.painn_support import CARBON_MONOXIDE, crystal
from support import DEVICES

on_devices = pytest.mark.parametrize("backend", DEVICES)
UNIT_SPEED = 1 / (0.5 * FEMTOSECOND)  # 1 Å in a step of the default length.


def make_model(seed=0, cutoff=3.0, energy_unit="eV", length_unit="angstrom", features=8):
    """A model of one layer, which the emulator runs quickly."""
    weights = synthetic.weights(np.random.default_rng(seed), features=features, layers=1, gaussians=8, cutoff=cutoff)
    return painn.Model(weights, energy_unit=energy_unit, length_unit=length_unit)


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def committee(model):
    """Two models that differ in their sizes, cutoffs and units."""
    return Ensemble([make_model(1, 7.0, "kcal/mol", "bohr", features=12), model])


def flying_pair(distance, speed):
    """Two atoms that approach by twice `speed` Å in a step, and are too heavy to be deflected."""
    momenta = np.array([[1, 0, 0], [-1, 0, 0]]) * 1e12 * speed * UNIT_SPEED
    return Structure([18, 18], [[0, 0, 0], [distance, 0, 0]], masses=[1e12, 1e12], momenta=momenta)


def assert_runs_agree(actual, expected):
    assert actual.stops == expected.stops
    for name in ("potential_energy", "kinetic_energy", "pressure_GPa", "volume"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-6, 1e-4, err_msg=name)
    assert [(f.step, f.replica) for f in actual.frames] == [(f.step, f.replica) for f in expected.frames]
    for ours, theirs in zip(actual.frames, expected.frames, strict=True):
        np.testing.assert_allclose(ours.forces, theirs.forces, 0, 1e-4)
        assert ours.potential_energy == pytest.approx(theirs.potential_energy, abs=1e-4)
    structures = ([*run.structures, *(frame.structure for frame in run.frames)] for run in (actual, expected))
    for ours, theirs in zip(*structures, strict=True):
        np.testing.assert_allclose(ours.positions, theirs.positions, 0, 1e-5)
        np.testing.assert_allclose(ours.momenta, theirs.momenta, 1e-9, 1e-4)
        if theirs.cell is not None:
            np.testing.assert_allclose(ours.cell, theirs.cell, 0, 1e-5)


def open_loop(model, structures, options, backend):
    """Return the GPU's back end itself, and the state of step 0."""
    runner = make_simulation(model, structures, options, "cpu")
    return simulation.open_backend(runner.problem, device.get_device(backend)), runner.start().state


def assert_identical(windows, whole):
    np.testing.assert_equal(windows[-1].state.to_arrays(), whole.state.to_arrays())
    np.testing.assert_array_equal(np.concatenate([window.records for window in windows]), whole.records)
    snapshots = [snapshot for window in windows for snapshot in window.snapshots]
    ours, theirs = (sorted(s, key=lambda s: (s.step, s.replica)) for s in (snapshots, whole.snapshots))
    np.testing.assert_equal(list(map(vars, ours)), list(map(vars, theirs)))


@on_devices
@pytest.mark.parametrize("ensemble", ["nve", "nvt", "npt"])
def test_every_step_is_that_of_the_cpu_and_of_the_reference(tiny, backend, ensemble):
    rng = np.random.default_rng(0)
    structures = [dataclasses.replace(crystal(0, 5), fixed=[2], masses=np.arange(1.0, 6)), crystal(1, 2)]
    options = {"temperature_K": [200, 500], "pressure_GPa": [5, -1]}
    if ensemble != "npt":
        structures += [synthetic.molecule(rng, 4), crystal(2, 2, (True, False, True)), synthetic.molecule(rng, 1)]
        options = {"temperature_K": [100, 200, 300, 400, 500]}
    ours, *others = (
        md(tiny, structures, 5, 1.0, ensemble=ensemble, seed=2**63 + 5, frame_every=1, backend=name, **options)
        for name in (backend, "cpu", "reference")
    )
    for theirs in others:
        assert_runs_agree(ours, theirs)
    if ensemble != "npt":
        assert ours.structures[0].positions[2].tolist() == structures[0].positions[2].tolist()


@on_devices
def test_structures_with_many_bins_and_more_atoms_than_a_warp(backend):
    rng = np.random.default_rng(0)
    model = make_model(cutoff=1.9)
    water = synthetic.water(rng, 3)
    unwrapped = dataclasses.replace(water, positions=water.positions + rng.integers(-3, 4, (81, 3)) @ water.cell)
    # Its grid has more bins than atoms, so they are hashed.
    scattered = Structure([1] * 6, np.repeat(rng.uniform(0, 40, (3, 3)), 2, axis=0) + rng.uniform(0, 1, (6, 3)))
    assert_runs_agree(*(md(model, [unwrapped, scattered], 2, backend=name) for name in (backend, "cpu")))


@on_devices
@pytest.mark.parametrize("ensemble", ["nve", "npt"])
def test_one_seed_gives_one_trajectory_for_any_windows_skin_and_room(model, backend, ensemble, monkeypatch):
    # In this crystal many edges have one length, so their order can't come from their lengths alone.
    lattice = Structure([6, 8], [[0, 0, 0], [1.25] * 3], [2.5] * 3, True, fixed=[0, 1])
    arguments = ([crystal(0, 3), lattice], Options(2.0, 2000, ensemble, record_every=2, frame_every=3), backend)
    loop, start = open_loop(model, *arguments)
    whole = loop.advance(start, 9)
    assert len(whole.state.running) == 2
    assert 1 < loop.searches[0] < 9

    # A new back end, as after a resume, takes each window. It searches at every step, and has little room for outputs.
    monkeypatch.setattr(neighbors, "SKIN_ANGSTROM", 0.0)
    monkeypatch.setattr(neighbors, "_MIN_SPARE_PAIRS", 0)
    monkeypatch.setattr(neighbors, "_SPARE_FRACTION", 0)
    monkeypatch.setattr(state, "_MAX_OUTPUT_BYTES", 1)
    first = open_loop(model, *arguments)[0].advance(start, 4)
    with stages.recording() as seconds:
        second = open_loop(model, *arguments)[0].advance(types.State.from_arrays(first.state.to_arrays()), 5)
    assert_identical([first, second], whole)
    assert {"Integrator", "Neighbour search", "Forces"} <= seconds.keys()


@on_devices
def test_a_whole_run_repeats_bit_for_bit_where_many_images_are_equally_far(model, backend):
    # Each atom has eight images of the other at one distance, and six of its own. Only their directions differ.
    lattice = Structure([6, 8], [[0, 0, 0], [1.25] * 3], [2.5] * 3, True)
    structures = [lattice, crystal(0)]
    first, second, on_cpu = (md(model, structures, 2, ensemble="npt", backend=b) for b in (backend, backend, "cpu"))
    assert_runs_agree(first, on_cpu)
    np.testing.assert_array_equal(first.pressure_GPa, second.pressure_GPa)
    np.testing.assert_array_equal(first.structures[1].momenta, second.structures[1].momenta)


@on_devices
def test_a_windows_transfers_do_not_grow_with_its_steps(model, backend):
    loop, start = open_loop(model, [CARBON_MONOXIDE], Options(), backend)
    loop.advance(start, 1)
    for steps, graphs in ((2, 2), (4 * cuda_backend.GRAPH_STEPS + 1, 5)):
        device.reset_counters()
        window = loop.advance(start, steps)
        counts = device.counters()[backend]
        assert (counts.uploads, counts.downloads, counts.launches) == (1, 2, graphs)
        assert counts.download_bytes - counts.upload_bytes == window.records.nbytes
    expected = make_simulation(model, [CARBON_MONOXIDE], Options(), "cpu").advance(start, steps)
    np.testing.assert_allclose(window.records, expected.records, atol=1e-4)


@on_devices
def test_only_the_replica_whose_atoms_have_left_the_skin_searches(model, backend):
    structures = [flying_pair(8, 0.2), flying_pair(2, 0.001)]
    options = Options(ensemble="nve", max_temperature_K=1e30)
    loop, start = open_loop(model, structures, options, backend)
    energies = loop.advance(start, 15).records[..., types.POTENTIAL_ENERGY]
    assert loop.searches.tolist() == [5, 1]  # Half the skin is passed in every third step.
    expected = make_simulation(model, structures, options, "cpu").advance(start, 15).records
    np.testing.assert_allclose(energies, expected[..., types.POTENTIAL_ENERGY], atol=1e-5)
    assert abs(energies[-1, 0] - energies[0, 0]) > 1e-3  # So the pair has been found.


@on_devices
def test_a_list_that_outgrows_its_room_is_enlarged_within_the_window(backend):
    weak = make_model(energy_unit="meV")
    structures = [crystal(0, 3), crystal(1, 2)]
    options = Options(0.05, 10, "npt", pressure_GPa=[150, 0], barostat_time_fs=5)
    loop, start = open_loop(weak, structures, options, backend)
    loop.advance(start, 1)
    first_rooms = loop._neighbors.rooms
    window = loop.advance(start, 12)
    assert loop._neighbors.rooms[0] > first_rooms[0]
    expected = make_simulation(weak, structures, options, "cpu").advance(start, 12)
    assert len(window.state.running) == 2
    np.testing.assert_allclose(window.records, expected.records, 1e-5, 1e-7)


@on_devices
def test_an_ensemble_has_the_cpus_spreads_stops_and_frames(committee, backend, monkeypatch):
    def run(name, **options):
        return md(committee, [crystal(0, 3), crystal(3, 2)], 6, 4.0, 3000, "npt", backend=name, **options)

    monkeypatch.setattr(state, "_MAX_FRAMES", 1)  # So a replica must wait after each frame.
    spreads = run("cpu").force_spread
    rising = np.argwhere(spreads[1:] > np.maximum.accumulate(spreads)[:-1])
    step, replica = rising[0]
    limit = (spreads[: step + 1, replica].max() + spreads[step + 1, replica]) / 2
    for on_spread in ("stop", "save"):
        ours, theirs = (run(name, spread_limit=limit, on_spread=on_spread) for name in (backend, "cpu"))
        assert step + 1 in [event.step for event in ours.stops + ours.frames]
        assert_runs_agree(ours, theirs)
        np.testing.assert_allclose(ours.force_spread, theirs.force_spread, atol=1e-4)


def blow_up(model, structures, steps, backend, **options):
    """Check that the GPU stops the same replicas as the CPU, and return their stops."""
    with pytest.warns(SpeedproofWarning, match="stopped at step"):
        ours, theirs = (md(model, structures, steps, backend=name, **options) for name in (backend, "cpu"))
    assert_runs_agree(ours, theirs)
    assert np.isfinite(ours.potential_energy[:, 0]).all()
    return [dataclasses.astuple(stop) for stop in ours.stops]


@on_devices
def test_replicas_that_fly_apart_collide_or_overflow_stop_alone(tiny, backend):
    embedding = tiny.weights.embedding.copy()
    embedding[2] = 1e15  # Alone such an atom has a finite energy, but its messages overflow.
    model = painn.Model(dataclasses.replace(tiny.weights, embedding=embedding), energy_unit="eV", length_unit="Å")
    approaching = Structure([2, 2], [[0, 0, 0], [4, 0, 0]], momenta=[[16, 0, 0], [0, 0, 0]])
    structures = [crystal(0, 2), flying_pair(6, 2), flying_pair(4, 0.5), approaching]
    with pytest.warns(SpeedproofWarning, match="stopped at step"):
        run = md(model, structures, 5, ensemble="nve", max_temperature_K=1e30, backend=backend)
    stops = [dataclasses.astuple(stop) for stop in run.stops]
    assert stops == [(1, 1, "displacement"), (2, 4, "overlap"), (3, 3, "not_finite")]
    assert np.isfinite(run.potential_energy).sum(axis=0).tolist() == [6, 1, 4, 3]
    np.testing.assert_allclose(run.structures[2].positions[:, 0], [1.5, 2.5])
    alone = md(model, structures[0], 5, ensemble="nve", backend="cpu")
    np.testing.assert_allclose(run.potential_energy[:, :1], alone.potential_energy, atol=1e-4)


@on_devices
def test_replicas_stop_when_too_hot_or_when_their_cell_collapses_or_explodes(model, backend):
    structures = [dataclasses.replace(crystal(0, 2), momenta=np.zeros((2, 3)))] * 4
    options = {"temperature_K": [10, 1e6, 10, 10], "pressure_GPa": [0, 0, 3e5, -3e5], "max_temperature_K": 5000}
    stops = blow_up(model, structures, 4, backend, ensemble="npt", **options)
    assert [reason for _, _, reason in stops] == ["temperature", "cell_collapsed", "cell_exploded"]


@on_devices
def test_too_many_neighbors_within_the_cutoff_stop_a_replica(model, backend, monkeypatch):
    for module in (neighbors, integrator):
        monkeypatch.setattr(module, "MAX_NEIGHBORS", 1)  # The emulator would take minutes for the real limit.
    momenta = np.array([[1, 0, 0], [0, 0, 0], [-1, 0, 0]]) * 1e12 * 0.1 * UNIT_SPEED
    closing = Structure([18] * 3, [[-3.25, 0, 0], [0, 0, 0], [3.25, 0, 0]], masses=[1e12] * 3, momenta=momenta)
    with pytest.warns(SpeedproofWarning, match="neighbours"):
        run = md(model, [CARBON_MONOXIDE, closing], 5, ensemble="nve", max_temperature_K=1e30, backend=backend)
    assert [dataclasses.astuple(stop) for stop in run.stops] == [(1, 3, "neighbors")]


@on_devices
@pytest.mark.parametrize("ensemble", ["nvt", "npt"])
def test_no_value_in_the_state_sends_a_kernel_astray(model, backend, ensemble):
    damages = [(name, value) for name in ("positions", "momenta", "forces") for value in (np.nan, np.inf, 1e200)]
    if ensemble == "npt":
        damages += [("observables", np.nan), ("cells", np.nan), ("cells", 0.0), ("cells", 1e-5 * np.eye(3))]
    structures = [crystal(0, 2)] * (1 + len(damages))
    if ensemble == "nvt":
        structures[1::2] = [CARBON_MONOXIDE] * len(structures[1::2])
    loop, start = open_loop(model, structures, Options(ensemble=ensemble), backend)
    for replica, (name, value) in enumerate(damages, 1):
        getattr(start, name)[replica * len(getattr(start, name)) // len(structures)] = value
    window = loop.advance(start, 2)
    assert window.state.stop_steps.tolist() == [-1] + [1] * len(damages)
    expected = md(model, structures[0], 2, ensemble=ensemble, backend="cpu")
    np.testing.assert_allclose(window.records[:, :1, types.POTENTIAL_ENERGY], expected.potential_energy[1:], atol=1e-5)


@pytest.mark.emulator
def test_auto_takes_the_gpu_past_the_crossover_and_goes_on_with_the_cpu_if_it_fails(model, monkeypatch):
    gpu = Emulator()
    monkeypatch.delenv("SPEEDPROOF_BACKEND", raising=False)
    monkeypatch.setattr(dispatch, "_state", dispatch._State())
    monkeypatch.setattr(dispatch, "get_device", lambda name: gpu)
    usable = dataclasses.replace(dispatch.probe.probe(), state="usable")
    monkeypatch.setattr(dispatch.probe, "probe", lambda: usable)
    monkeypatch.setattr(simulation, "GPU_CROSSOVER_ATOMS", 3)

    small = make_simulation(model, CARBON_MONOXIDE, Options())
    expected = small.advance(small.start().state, 4)
    assert small.router.used == {"cpu"}
    large = make_simulation(model, [CARBON_MONOXIDE] * 2, Options())
    half_way = large.advance(large.start().state, 2).state
    assert large.router.used == {"emulated"}

    def fail():
        raise DeviceError("the card fell off the bus.")

    monkeypatch.setattr(gpu, "synchronize", fail)
    with pytest.warns(dispatch.FallbackWarning, match="fell off"):
        rest = large.advance(half_way, 2)
    np.testing.assert_allclose(rest.records[:, :1], expected.records[2:], atol=1e-5)
