import copy
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.md.verlet import VelocityVerlet

from speedproof import InputError, painn
from speedproof.painn import synthetic

from support import TUNED, shared_data

KCAL = units.kcal / units.mol


def golden_atoms(name):
    gold = np.load(shared_data(f"painn/golden/{name}.npz"))
    return gold, ase.Atoms(gold["numbers"], gold["positions"], cell=gold["cell"][0], pbc=gold["pbc"][0])


def test_it_gives_ase_its_units(trained):
    gold, atoms = golden_atoms("triclinic")
    weights, per_bohr = trained("aspirin").weights, 1 / units.Bohr
    in_bohr = replace(
        weights, cutoff=5 * per_bohr, centers=weights.centers * per_bohr, widths=weights.widths * per_bohr
    )
    for model, unit in (
        (trained("aspirin"), KCAL),
        (painn.Model(in_bohr, energy_unit="Ha", length_unit="Bohr"), units.Hartree),
    ):
        atoms.calc = painn.Calculator(model)
        assert atoms.get_potential_energy() / unit == pytest.approx(gold["energy"][0], rel=0, abs=1e-3)
        np.testing.assert_allclose(
            atoms.get_potential_energies() / unit - weights.mean, gold["atom_energies"], atol=1e-4
        )
        np.testing.assert_allclose(atoms.get_forces() / unit, gold["forces"], atol=1e-3)
        np.testing.assert_allclose(atoms.get_stress(voigt=False) / unit, gold["stress"][0], atol=1e-5)
    atoms.pbc = False
    with pytest.raises(PropertyNotImplementedError, match="periodic on every axis"):
        atoms.get_stress()


def test_it_refuses_to_guess_units(small):
    with pytest.raises(InputError, match="the model has no units"):
        painn.Calculator(painn.Model(small.weights, energy_unit="eV"))


@pytest.mark.parametrize("backend", TUNED)
def test_a_kept_list_gives_the_same_forces_until_it_must_be_made_anew(small, backend):
    rng = np.random.default_rng(0)
    box = synthetic.water(rng, 2)
    atoms = ase.Atoms(
        box.numbers[:12],
        box.positions[:12],
        cell=box.cell,
        pbc=True,
        calculator=painn.Calculator(small, backend, skin=1),
    )
    velocities = rng.normal(size=(12, 3))
    velocities *= 0.15 / np.linalg.norm(velocities, axis=1, keepdims=True)

    def check(searches):
        np.testing.assert_allclose(
            atoms.get_forces(), small.predict(atoms, backend="reference")[1][0], atol=2e-4, rtol=1e-4
        )
        assert atoms.calc.searches == searches

    for searches in (1, 1, 1, 1, 2):
        check(searches)
        atoms.positions += velocities
    atoms.numbers[0] = 6
    check(2)
    atoms.cell *= 0.8
    check(3)
    atoms.pbc = (True, False, True)
    check(4)
    del atoms[0]
    check(5)
    atoms.calc = copy.deepcopy(atoms.calc)
    atoms.positions[0] += 0.01
    check(1)


def test_two_thousand_steps_of_ethanol_keep_their_energy(trained):
    atoms = ase.io.read(shared_data("painn/molecules/ethanol.xyz"), 0)
    atoms.calc = painn.Calculator(trained("ethanol"))
    atoms.set_momenta(
        np.random.default_rng(0).normal(size=(9, 3)) * np.sqrt(atoms.get_masses() * units.kB * 300)[:, None]
    )
    dynamics, record = VelocityVerlet(atoms, 0.25 * units.fs), []
    dynamics.attach(lambda: record.append((atoms.get_total_energy(), atoms.get_kinetic_energy())))
    dynamics.run(2000)
    total, kinetic = np.transpose(record)
    assert abs(total[-500:].mean() - total[:500].mean()) < 1e-4
    assert total.std() < kinetic.std() / 100
    assert atoms.calc.searches < 200
