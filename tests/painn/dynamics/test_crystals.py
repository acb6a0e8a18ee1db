"""Cells relax as with ASE's filters, and a crystal vibrates as in ASE, with a model that was trained on SrTiO3."""

import ase
import numpy as np
import pytest
from ase import units
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.vibrations import Vibrations

from speedproof import painn
from speedproof.errors import SpeedproofWarning

from support import shared_data

SITES = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]


@pytest.fixture(scope="module")
def model():
    path = shared_data("painn/checkpoints/nff_srtio3.pt")
    return painn.load_model(path, energy_unit="kcal/mol", length_unit="angstrom")


def perovskite(side):
    """One cell, with the titanium off its centre, as it is at the model's minimum."""
    atoms = ase.Atoms("SrTiO3", scaled_positions=SITES, cell=[side] * 3, pbc=True)
    atoms.positions[1, 2] += 0.1
    atoms.rattle(0.01, seed=0)
    return atoms


def relax_with_ase(model, start, **options):
    atoms = start.copy()
    atoms.calc = painn.Calculator(model)
    assert BFGS(FrechetCellFilter(atoms, **options), logfile=None).run(fmax=0.01, steps=300)
    return atoms


@pytest.mark.parametrize("method", ["lbfgs", "fire"])
@pytest.mark.parametrize("pressure_gpa", [0, 5])
def test_a_cell_relaxes_to_ases(model, method, pressure_gpa):
    start = perovskite(3.85)
    start.set_cell(start.cell @ [[1, 0.03, 0], [0.03, 1, 0], [0, 0, 1.02]], scale_atoms=True)
    start.constraints = [FixAtoms([3])]
    pressure = pressure_gpa * units.GPa
    done = painn.relax(model, start, method=method, relax_cell=True, pressure_GPa=pressure_gpa)
    expected = relax_with_ase(model, start, scalar_pressure=pressure)

    (atoms,) = done.structures
    np.testing.assert_allclose(atoms.cell, expected.cell, atol=0.01)
    enthalpy = expected.get_potential_energy() + pressure * expected.get_volume()
    assert done.energies[0] + pressure * atoms.get_volume() == pytest.approx(enthalpy, abs=5e-4)
    np.testing.assert_allclose(atoms.get_scaled_positions()[3], start.get_scaled_positions()[3], atol=1e-12)
    atoms.calc = painn.Calculator(model)
    np.testing.assert_allclose(done.stresses[0], atoms.get_stress(voigt=False), atol=1e-6)
    assert np.linalg.norm(FrechetCellFilter(atoms, scalar_pressure=pressure).get_forces(), axis=1).max() < 0.0101


def test_a_slabs_cell_relaxes_within_its_plane_however_it_is_turned(trained, labelled_frames):
    model = trained("ethanol")
    start = painn.relax(model, labelled_frames("ethanol")[0]).structures[0]
    start.cell = [[5.2, 0, 0], [0.5, 5.4, 0], [1, 0, 20]]
    start.pbc = (True, True, False)
    turned = start.copy()
    turned.rotate(50, (1, 2, 3), rotate_cell=True)
    done = painn.relax(model, [start, turned], relax_cell=True, pressure_GPa=0.05)
    assert done.converged.all()

    for given, atoms in zip((start, turned), done.structures, strict=True):
        np.testing.assert_array_equal(atoms.cell[2], given.cell[2])
        np.testing.assert_allclose(atoms.cell[:2] @ np.cross(*given.cell[:2]), 0, atol=1e-9)
    flat = done.structures[0]
    assert np.abs(flat.cell - start.cell).max() > 0.05
    np.testing.assert_allclose(done.structures[1].cell.cellpar(), flat.cell.cellpar(), rtol=0.01)
    flat.calc = painn.Calculator(model)
    in_plane = FrechetCellFilter(flat, mask=[1, 1, 0, 0, 0, 1], scalar_pressure=0.05 * units.GPa)
    assert np.linalg.norm(in_plane.get_forces(), axis=1).max() < 0.0101


def test_a_crystals_frequencies_are_ases(model, tmp_path):
    atoms = perovskite(3.94)
    frequencies = model.vibrations(atoms, displacement=0.01).frequencies
    atoms.calc = painn.Calculator(model)
    peer = Vibrations(atoms, name=str(tmp_path / "vib"))
    peer.run()
    expected = peer.get_frequencies()
    np.testing.assert_allclose(frequencies, expected.real - expected.imag, atol=0.5)


def test_the_kink_at_a_site_of_high_symmetry_gets_a_warning(model):
    cubic = ase.Atoms("SrTiO3", scaled_positions=SITES, cell=[3.94] * 3, pbc=True)
    with pytest.warns(SpeedproofWarning, match="has a kink") as caught:
        model.vibrations(cubic, dtype="float32")
    assert caught[0].filename == __file__
