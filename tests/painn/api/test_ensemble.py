"""An ensemble gives the mean and the spread of what its models give one by one."""

import pickle

import ase.io
import numpy as np
import pytest
from ase import units

from speedproof import InputError, painn
from speedproof.device import get_device
from speedproof.painn import synthetic
from speedproof.painn.api import ensemble as ensemble_module
from speedproof.painn.cpu import backend as cpu_backend

from painn.painn_support import assert_close, crystal, every_backend, mixed_structures
from support import shared_data


def random_model(seed, cutoff=3.5, layers=2, energy_unit="eV", length_unit="angstrom"):
    weights = synthetic.weights(np.random.default_rng(seed), features=12, layers=layers, gaussians=8, cutoff=cutoff)
    return painn.Model(weights, energy_unit=energy_unit, length_unit=length_unit)


@pytest.fixture(scope="module")
def mixed():
    """Models that differ in cutoff, depth and units. The first has the smallest cutoff."""
    return painn.Ensemble(
        [
            random_model(0, cutoff=2.5),
            random_model(1, layers=1, energy_unit="kcal/mol"),
            random_model(2, cutoff=7.0, length_unit="bohr"),
        ]
    )


def one_by_one(ensemble, structure):
    """Return what `predict` should with the stress and the spreads, in eV and Å, from a calculator for each model."""
    atoms = ase.Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc)
    results = []
    for model in ensemble.models:
        atoms.calc = painn.Calculator(model, "reference")
        results.append((atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress(voigt=False)))
    energies, forces, stresses = map(np.array, zip(*results, strict=True))
    force_spread = np.sqrt(forces.var(axis=0).sum(axis=1))
    return [energies.mean()], [forces.mean(axis=0)], [stresses.mean(axis=0)], [energies.std()], [force_spread]


@every_backend
def test_it_gives_the_mean_and_the_spread(mixed, backend):
    assert mixed.cutoff == pytest.approx(7 * units.Bohr)
    assert_close(mixed.predict(crystal(0), stress=True, spread=True, backend=backend), one_by_one(mixed, crystal(0)))


def test_positions_on_a_device_give_results_there(mixed):
    device = get_device("emulated")
    host = crystal(0)
    structure = painn.Structure(host.numbers, device.upload(host.positions), host.cell, host.pbc)
    results = mixed.predict(structure, stress=True, spread=True, backend="emulated", keep_on_gpu=True)
    energies, (forces,), stresses, energy_spreads, (force_spread,) = results
    downloaded = [[device.download(array)] for array in (energies, forces, stresses, energy_spreads, force_spread)]
    assert_close(downloaded, one_by_one(mixed, host))


@every_backend
def test_a_calculator_stays_right_while_it_reuses_its_list(mixed, backend, tmp_path):
    start = crystal(1)
    calculator = pickle.loads(pickle.dumps(painn.Calculator(mixed, backend, skin=0.6)))
    atoms = ase.Atoms(start.numbers, start.positions, cell=start.cell, pbc=True, calculator=calculator)
    for searches in (1, 1, 2):
        atoms.positions[0, 0] += 0.2
        actual = [atoms.get_potential_energy()], [atoms.get_forces()], [atoms.get_stress(voigt=False)]
        spreads = [calculator.results["energy_spread"]], [calculator.get_property("force_spread", atoms)]
        assert_close(actual + spreads, one_by_one(mixed, atoms))
        if backend != "reference":  # It keeps no list.
            assert calculator.searches == searches

    for name in ("frame.xyz", "frame.traj"):
        ase.io.write(tmp_path / name, atoms)
        np.testing.assert_allclose(ase.io.read(tmp_path / name).get_forces(), atoms.get_forces(), atol=1e-8)


def test_the_models_share_one_search(monkeypatch):
    radii = []
    search = cpu_backend.search

    def recording_search(batch, radius, max_neighbors):
        radii.append(radius)
        return search(batch, radius, max_neighbors)

    monkeypatch.setattr(cpu_backend, "search", recording_search)
    painn.Ensemble([random_model(0, 2.5), random_model(1, 4.0), random_model(2)]).predict(crystal(0), backend="cpu")
    assert radii == [4.0]


def test_a_batch_in_parts_gives_the_same_bits(mixed, monkeypatch):
    whole = mixed.predict(mixed_structures(0), stress=True, spread=True, backend="cpu")
    monkeypatch.setattr(ensemble_module, "BATCH_ATOMS", 8)
    assert_close(mixed.predict(mixed_structures(0), stress=True, spread=True, backend="cpu"), whole, of_peak=0)
    assert mixed.predict([])[0].shape == (0,)


def test_a_real_ensemble_beats_its_models_and_notices_a_strange_structure(labelled_frames):
    names = ["models/ethanol_original.pt", "checkpoints/ethanol_2.pt", "checkpoints/ethanol_3.pt"]
    ensemble = painn.Ensemble(
        painn.load_model(shared_data(f"painn/{name}"), energy_unit="kcal/mol", length_unit="angstrom") for name in names
    )
    frames = labelled_frames("ethanol")[:100]
    labels = np.array([frame.get_forces() for frame in frames])
    errors = [np.abs(model.predict(frames)[1] - labels).mean() for model in (ensemble, *ensemble.models)]
    assert errors[0] < min(errors[1:])

    stretched = painn.Structure(frames[0].numbers, 1.4 * frames[0].positions)
    *_, spreads = ensemble.predict([stretched, *frames], spread=True)
    assert spreads[0].max() > np.max(spreads[1:])


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "models is empty"),
        (random_model(0), "models is a Model; give a list"),
        (["a.npz"], r"models\[0\] is a str"),
        ([random_model(0)] * 257, "the limit is 256"),
        ([random_model(0), random_model(1, energy_unit=None)], r"models\[1\] has no energy_unit"),
    ],
)
def test_models_that_cannot_be_averaged_are_refused(models, message):
    with pytest.raises(InputError, match=message):
        painn.Ensemble(models)
