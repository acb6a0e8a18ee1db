"""Hessians are the energy's second derivatives, and frequencies and modes agree with ASE's."""

import ase
import numpy as np
import pytest
import torch
from ase import units
from ase.constraints import FixAtoms
from ase.vibrations import Vibrations

from speedproof import InputError, painn
from speedproof.painn import Structure, reference, synthetic, torch_backend

from painn.painn_support import CARBON_MONOXIDE, crystal, every_backend


@pytest.fixture(scope="module")
def ethanol(trained, labelled_frames):
    return painn.relax(trained("ethanol"), labelled_frames("ethanol")[0], fmax=1e-4).structures[0]


def hessian_by_autograd(model, structure):
    parameters = torch_backend._widen(reference.to_tensors(model.weights, "cpu"))
    i, j, shifts = map(
        torch.tensor, painn.neighbor_list(structure.positions, model.cutoff, structure.cell, structure.pbc)
    )
    offsets = shifts.double() @ torch.tensor(structure.cell)

    def energy(x):
        return reference.atom_energies(parameters, torch.tensor(structure.numbers), i, j, x[j] - x[i] + offsets).sum()

    with torch_backend._KeepFloat64():
        hessian = torch.autograd.functional.hessian(energy, torch.tensor(structure.positions))
    return hessian.reshape(structure.positions.size, -1).numpy()


@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
def test_the_hessian_is_the_energys_second_derivative(tiny, pbc):
    structure = crystal(0, pbc=pbc)
    expected = hessian_by_autograd(tiny, structure)
    np.testing.assert_allclose(tiny.hessian(structure), expected, rtol=0, atol=1e-8 * np.abs(expected).max())


@every_backend
def test_an_ensembles_hessian_is_the_mean_in_the_models_units(tiny, backend):
    other = synthetic.weights(np.random.default_rng(1), features=12, layers=2, gaussians=8, cutoff=3.5)
    models = [painn.Model(weights, energy_unit="eV", length_unit="bohr") for weights in (tiny.weights, other)]
    in_bohr = crystal(0, atoms=3)
    in_angstrom = Structure(in_bohr.numbers, in_bohr.positions * units.Bohr, in_bohr.cell * units.Bohr, True)
    expected = np.mean([hessian_by_autograd(model, in_bohr) for model in models], axis=0)
    actual = painn.Ensemble(models).hessian(in_angstrom, displacement=3e-4, backend=backend, dtype="float32")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("fixed", [[], [0, 1, 5, 6]])
def test_frequencies_and_modes_are_ases(trained, ethanol, tmp_path, fixed):
    atoms = ethanol.copy()
    atoms.set_masses(np.where(np.arange(9) == 8, 2.014, atoms.get_masses()))
    atoms.constraints = [FixAtoms(fixed)]
    actual = trained("ethanol").vibrations(atoms)

    atoms.calc = painn.Calculator(trained("ethanol"), dtype="float64")
    peer = Vibrations(atoms, np.setdiff1d(range(9), fixed), name=str(tmp_path / "vib"), delta=1e-4)
    peer.run()
    expected = peer.get_vibrations()
    np.testing.assert_allclose(
        actual.frequencies, expected.get_frequencies().real - expected.get_frequencies().imag, atol=0.5
    )
    np.testing.assert_allclose(actual.frequencies[6:], expected.get_frequencies().real[6:], atol=0.01)
    overlaps = np.einsum("mia,mia,i->m", actual.modes, expected.get_modes(all_atoms=True), atoms.get_masses())
    np.testing.assert_allclose(np.abs(overlaps[6:]), 1, atol=1e-6)
    assert actual.zero_point_energy == pytest.approx(expected.get_zero_point_energy(), abs=1e-4)
    assert actual.max_force < 2e-4


def test_a_minimum_has_no_imaginary_frequency_and_an_eclipsed_methyl_group_has_one(trained, ethanol):
    model = trained("ethanol")
    at_minimum = model.vibrations(ethanol, remove_rigid=True, dtype="float32")
    assert not at_minimum.is_imaginary.any()
    np.testing.assert_allclose(at_minimum.frequencies, model.vibrations(ethanol).frequencies[6:], atol=1)

    eclipsed = ethanol.copy()
    eclipsed.rotate_dihedral(2, 0, 1, 5, 60, indices=[5, 6, 7])
    at_saddle = model.vibrations(eclipsed, remove_rigid=True, dtype="float32")
    assert at_saddle.is_imaginary.sum() == 1
    assert f"21 modes, 1 imaginary; {-at_saddle.frequencies[0]:.1f}i, " in repr(at_saddle)


@pytest.mark.parametrize(
    ("structure", "mode_count"),
    [
        (Structure([], []), 0),
        (Structure([8], [[0, 0, 0]]), 0),
        (CARBON_MONOXIDE, 1),
        (crystal(0, 4, pbc=False), 6),
        (crystal(0, 4, pbc=(True, False, False)), 8),
        (crystal(0, 4, pbc=(True, True, False)), 9),
        (Structure([6, 8, 1], np.eye(3), fixed=[0]), 3),
        (Structure([6, 8, 1], np.eye(3), fixed=[0, 1, 2]), 0),
    ],
)
def test_only_the_rigid_moves_that_are_free_are_removed(tiny, structure, mode_count):
    assert len(tiny.vibrations(structure, remove_rigid=True, displacement=0.01).frequencies) == mode_count


@pytest.mark.parametrize(
    ("structure", "options", "message"),
    [
        ([CARBON_MONOXIDE] * 2, {}, "a list of 2; give one structure"),
        (Structure([6, 8], np.zeros((2, 3))), {}, "structure 0: atoms 0 and 1 are at the same position"),
        (ase.Atoms("H4097"), {}, "12,291 free coordinates"),
        (CARBON_MONOXIDE, {"displacement": 0}, "displacement is 0"),
    ],
)
def test_bad_input_is_refused(tiny, structure, options, message):
    for call in (tiny.hessian, tiny.vibrations):
        with pytest.raises(InputError, match=message):
            call(structure, **options)


def test_frequencies_need_units(tiny):
    with pytest.raises(InputError, match="the model has no units"):
        painn.Model(tiny.weights).vibrations(CARBON_MONOXIDE)
