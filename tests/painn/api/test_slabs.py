"""Slabs and wires have a stress, in ASE's convention."""

import ase
import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_stress

from speedproof import painn
from speedproof.device import get_device

from painn.painn_support import crystal, every_backend

SOME_AXES = [(True, True, False), (True, False, True), (False, True, False)]


def as_atoms(structure):
    return ase.Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc)


@every_backend
@pytest.mark.parametrize("pbc", SOME_AXES)
@pytest.mark.parametrize("length_unit", ["angstrom", "bohr"])
def test_the_stress_is_ases_finite_difference(tiny, backend, pbc, length_unit):
    model = painn.Model(tiny.weights, energy_unit="kcal/mol", length_unit=length_unit)
    atoms = as_atoms(crystal(2, pbc=pbc))
    atoms.set_cell(atoms.cell * 0.7, scale_atoms=True)
    atoms.calc = painn.Calculator(model, dtype="float64")
    expected = calculate_numerical_stress(atoms, voigt=False)
    tolerance = 1e-4 * np.abs(expected).max()

    atoms.calc = painn.Calculator(model, backend)
    np.testing.assert_allclose(atoms.get_stress(voigt=False), expected, rtol=0, atol=tolerance)
    unit = ase.units.kcal / ase.units.mol / {"angstrom": 1, "bohr": ase.units.Bohr}[length_unit] ** 3
    _, _, (stress,) = model.predict(atoms, stress=True, backend=backend)
    np.testing.assert_allclose(stress * unit, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("pbc", SOME_AXES)
@pytest.mark.parametrize("missing", [0, np.nan])
def test_a_missing_vector_counts_as_one_angstrom(tiny, pbc, missing):
    atoms = as_atoms(crystal(2, pbc=pbc))
    atoms.cell[~atoms.pbc] = 0
    bare = painn.Structure(atoms.numbers, atoms.positions, np.where(atoms.pbc[:, None], atoms.cell, missing), pbc)
    atoms.cell = atoms.cell.complete()
    _, _, stresses = tiny.predict([bare, atoms], stress=True)
    assert np.abs(stresses).max() > 1e-5
    np.testing.assert_allclose(stresses[0], stresses[1], rtol=1e-12)


def test_positions_on_a_device_get_it_there(tiny):
    device = get_device("emulated")
    structures = [crystal(2, pbc=pbc) for pbc in [*SOME_AXES, True, False]]
    on_device = [painn.Structure(one.numbers, device.upload(one.positions), one.cell, one.pbc) for one in structures]
    _, _, stresses = tiny.predict(on_device, stress=True, backend="emulated", keep_on_gpu=True)
    _, _, expected = tiny.predict(structures, stress=True, backend="reference")
    assert np.isfinite(expected[:-1]).all()
    assert np.isnan(expected[-1]).all()
    np.testing.assert_allclose(device.download(stresses), expected, rtol=0, atol=1e-4 * np.nanmax(np.abs(expected)))
