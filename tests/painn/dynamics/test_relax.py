"""`relax` finds the minima that ASE's optimisers find, and treats each structure of a batch by itself."""

import pickle

import ase
import numpy as np
import pytest
from ase.constraints import FixAtoms, FixBondLength, FixCartesian
from ase.optimize import BFGS, FIRE

from speedproof import InputError, painn
from speedproof.errors import SpeedproofWarning
from speedproof.painn import Structure
from speedproof.painn.dynamics.relax import driver

from painn.painn_support import CARBON_MONOXIDE, crystal, every_backend, mixed_structures

pytestmark = pytest.mark.filterwarnings("ignore:.*reached max_steps")


def relaxed_by_ase(model, start, fmax):
    atoms = start.copy()
    atoms.calc = painn.Calculator(model)
    optimizer = BFGS(atoms, logfile=None)
    assert optimizer.run(fmax=fmax, steps=300)
    return atoms, optimizer.nsteps


@pytest.fixture
def ethanols(labelled_frames):
    return [frame.copy() for frame in labelled_frames("ethanol")[:12]]


@pytest.mark.parametrize("method", ["lbfgs", "fire"])
def test_it_finds_ases_minima(trained, ethanols, method):
    model = trained("ethanol")
    starts = [ethanols[index] for index in (0, 2, 11)]  # The last two start near the ridge between two conformers.
    given = [atoms.positions.copy() for atoms in starts]
    done = painn.relax(model, starts, fmax=0.001, method=method)
    assert done.converged.all()
    assert done.reasons == ["converged"] * 3
    for index, start in enumerate(starts):
        np.testing.assert_array_equal(start.positions, given[index])
        expected, ase_steps = relaxed_by_ase(model, start, 0.001)
        atoms = done.structures[index]
        assert atoms.info == start.info
        np.testing.assert_allclose(atoms.get_all_distances(), expected.get_all_distances(), atol=0.01)
        assert done.energies[index] == pytest.approx(expected.get_potential_energy(), abs=2e-5)
        atoms.calc = painn.Calculator(model, dtype="float64")
        np.testing.assert_allclose(done.forces[index], atoms.get_forces(), atol=2e-5)
        assert done.max_forces[index] == pytest.approx(np.linalg.norm(done.forces[index], axis=1).max())
        assert done.max_forces[index] < 0.001
        if method == "lbfgs":
            assert done.steps[index] < ase_steps / 2


def test_fire_follows_ases_step_by_step(trained, ethanols):
    frames = []
    painn.relax(trained("ethanol"), ethanols[0], method="fire", max_steps=40, max_move=1, on_frame=frames.append)
    assert [frame.step for frame in frames] == list(range(41))
    atoms = ethanols[0]
    atoms.calc = painn.Calculator(trained("ethanol"))
    for frame, _ in zip(frames, FIRE(atoms, maxstep=10, logfile=None).irun(fmax=0.01, steps=40), strict=False):
        np.testing.assert_allclose(frame.structure.positions, atoms.positions, atol=1e-4)
        assert frame.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-4)


def test_float64_reaches_forces_below_the_noise_of_float32(trained, ethanols):
    with pytest.warns(SpeedproofWarning, match="structure 0 reached max_steps.*dtype='float64'"):
        noisy = painn.relax(trained("ethanol"), ethanols[0], fmax=1e-8, max_steps=200)
    assert noisy.max_forces[0] < 1e-4  # The noise doesn't throw it off the minimum.
    done = painn.relax(trained("ethanol"), ethanols[0], fmax=1e-8, dtype="float64", max_steps=60)
    assert done.converged.all()
    assert done.energies == pytest.approx(noisy.energies, abs=1e-5)


def test_fixed_atoms_stay_where_they_are(trained, ethanols):
    start = ethanols[0]
    start.constraints = [FixAtoms([0, 2]), FixCartesian(3, mask=(False, False, True))]
    is_fixed = np.zeros((9, 3), bool)
    is_fixed[[0, 2]] = is_fixed[3, 2] = True
    plain = Structure(start.numbers, start.positions, fixed=is_fixed)
    frozen = Structure(start.numbers, start.positions, fixed=np.arange(9))
    done = painn.relax(trained("ethanol"), [start, plain, frozen], fmax=0.001)
    assert [type(structure) for structure in done.structures] == [ase.Atoms, Structure, Structure]
    np.testing.assert_array_equal(done.structures[0].positions, done.structures[1].positions)
    np.testing.assert_array_equal(done.structures[0].positions[is_fixed], start.positions[is_fixed])
    assert not done.forces[0][is_fixed].any()
    assert done.steps[2] == 0
    expected, _ = relaxed_by_ase(trained("ethanol"), start, 0.001)
    np.testing.assert_allclose(done.structures[0].positions, expected.positions, atol=0.01)


@pytest.mark.parametrize("method", ["lbfgs", "fire"])
@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_a_result_depends_on_neither_the_batch_nor_the_threads(tiny, monkeypatch, method):
    structures = mixed_structures(0) + mixed_structures(2)
    options = {"method": method, "fmax": 0.02, "max_steps": 40, "relax_cell": True, "backend": "cpu"}
    monkeypatch.setenv("SPEEDPROOF_THREADS", "3")
    monkeypatch.setattr(driver, "_SECONDS_PER_ATOM", 1)
    monkeypatch.setattr(driver, "_GROUP_ATOMS", 30)
    together = pickle.loads(pickle.dumps(painn.relax(tiny, structures, **options)))
    assert len(set(together.steps)) > 1
    monkeypatch.setenv("SPEEDPROOF_THREADS", "1")
    for index, structure in enumerate(structures):
        alone = painn.relax(tiny, structure, **options | {"relax_cell": bool(np.any(structure.pbc))})
        np.testing.assert_array_equal(alone.structures[0].positions, together.structures[index].positions)
        np.testing.assert_array_equal(alone.structures[0].cell, together.structures[index].cell)
        assert (alone.steps[0], alone.energies[0]) == (together.steps[index], together.energies[index])


@every_backend
def test_every_backend_takes_the_same_steps_with_an_ensemble_in_other_units(tiny, small, backend):
    models = [painn.Model(model.weights, energy_unit="kcal/mol", length_unit="bohr") for model in (tiny, small)]
    ensemble = painn.Ensemble(models)
    options = {"fmax": 1e-6, "max_steps": 2, "relax_cell": True}
    done = painn.relax(ensemble, crystal(0), backend=backend, **options)
    expected = painn.relax(ensemble, crystal(0), dtype="float64", **options)
    (final,) = done.structures
    np.testing.assert_allclose(final.positions, expected.structures[0].positions, atol=1e-4)

    atoms = ase.Atoms(final.numbers, final.positions, cell=final.cell, pbc=True, calculator=painn.Calculator(ensemble))
    np.testing.assert_allclose(done.forces[0], atoms.get_forces(), atol=1e-6)
    np.testing.assert_allclose(done.stresses[0], atoms.get_stress(voigt=False), atol=1e-6)
    assert done.force_spread[0] == pytest.approx(atoms.calc.results["force_spread"].max(), rel=1e-3)


def test_structures_that_blow_up_stop_and_the_others_go_on(trained, ethanols):
    model = trained("ethanol")
    crowd = Structure([6] * 400, np.random.default_rng(0).uniform(0, 1.2, (400, 3)))
    crushed = Structure(ethanols[1].numbers, ethanols[1].positions * 0.45)
    with pytest.warns(SpeedproofWarning, match="2 of 4 structures did not converge: structure 1 blew up") as caught:
        done = painn.relax(model, [ethanols[0], crowd, crushed, ethanols[2]])
    assert caught[0].filename == __file__
    assert done.converged.tolist() == [True, False, False, True]
    assert "the model overflows" in done.reasons[1]
    assert np.isnan(done.energies[1])
    assert done.reasons[2].startswith("blew up")
    assert np.isfinite(done.structures[2].positions).all()
    np.testing.assert_array_equal(done.energies[[0, 3]], painn.relax(model, ethanols[0:3:2]).energies)


def test_a_cell_that_is_pulled_apart_stops(tiny):
    with pytest.warns(SpeedproofWarning, match="structure 0 blew up: the cell grew"):
        painn.relax(tiny, Structure([8], [[0, 0, 0]], [4, 4, 4], True), relax_cell=True, pressure_GPa=-1)


def test_nothing_to_relax(tiny):
    assert painn.relax(tiny, []).structures == []
    done = painn.relax(tiny, [Structure([], []), Structure([8], [[0, 0, 0]])])
    assert done.converged.all()
    assert done.steps.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fmax": 0}, "fmax is 0; give a finite number above 0"),
        ({"method": "bfgs"}, "did you mean 'lbfgs'"),
        ({"pressure_GPa": 1}, "pass relax_cell=True"),
        ({"relax_cell": True}, "no structure is periodic"),
        ({"relax_cell": "no"}, "give True or False"),
        ({"max_steps": 1.5}, "max_steps is 1.5"),
        ({"max_move": 2}, "max_move is 2"),
        ({"on_frame": []}, "give a function"),
        ({"model": "model.npz"}, "model is a str"),
        ({"structures": [CARBON_MONOXIDE, Structure([6, 8], np.zeros((2, 3)))]}, "structure 1: atoms 0 and 1 are at"),
        ({"structures": ase.Atoms("CO", np.eye(3)[:2], constraint=FixBondLength(0, 1))}, "FixBondLengths isn't"),
    ],
)
def test_bad_input_is_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        painn.relax(**{"model": tiny, "structures": CARBON_MONOXIDE} | options)
