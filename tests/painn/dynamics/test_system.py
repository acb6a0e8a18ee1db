"""From a caller's structures to a system, and back."""

import pickle

import ase.build
import ase.data
import numpy as np
import pytest
from ase.constraints import FixAtoms, FixBondLength, FixCartesian

from speedproof import InputError
from speedproof.painn import Structure
from speedproof.painn.atoms.masses import STANDARD_MASSES
from speedproof.painn.dynamics.system import make_system

WATER = ([8, 1, 1], [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])


def test_the_standard_masses_are_those_of_ase():
    np.testing.assert_array_equal(STANDARD_MASSES, ase.data.atomic_masses)


def test_atoms_come_back_with_all_that_they_had():
    slab = ase.build.fcc111("Al", (1, 1, 3), vacuum=4)
    slab.set_masses([1, 2, 3])
    slab.set_momenta(np.ones((3, 3)))
    slab.info["name"] = "slab"
    slab.set_constraint([FixAtoms([0]), FixCartesian([-1], (False, False, True))])
    before = slab.copy()

    system = make_system(slab)
    assert system.masses.tolist() == [1, 2, 3]
    assert system.is_free.tolist() == [[False] * 3, [True] * 3, [True, True, False]]
    np.testing.assert_array_equal(system.momenta, system.is_free)

    (moved,) = system.to_structures(slab.positions + 1, 2 * system.batch.cells, 3 * system.momenta)
    np.testing.assert_array_equal(moved.positions, before.positions + 1)
    np.testing.assert_array_equal(moved.cell, before.cell * [[2], [2], [1]])
    np.testing.assert_array_equal(moved.get_momenta(), 3 * system.is_free)
    assert moved.info["name"] == "slab"
    assert moved.get_tags().tolist() == [3, 2, 1]
    assert repr(moved.constraints) == repr(before.constraints)
    assert slab == before
    np.testing.assert_array_equal(slab.get_momenta(), 1)


@pytest.mark.parametrize("fixed", [[1], [-2], [False, True, False], [[False] * 3, [True] * 3, [False] * 3]])
def test_a_structure_names_its_fixed_atoms_in_several_ways(fixed):
    system = make_system([Structure(*WATER), Structure(*WATER, fixed=fixed, momenta=np.ones((3, 3)))])
    assert system.is_free.all(axis=1).tolist() == system.is_free.any(axis=1).tolist() == [True] * 4 + [False, True]
    assert system.has_momenta.tolist() == [False, True]
    again = make_system(system.to_structures(system.batch.positions))
    np.testing.assert_array_equal(again.is_free, system.is_free)
    np.testing.assert_array_equal(again.momenta, system.momenta)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masses": [16, 0, 1]}, r"masses\[1\] is 0"),
        ({"masses": [16, 1]}, "masses has shape"),
        ({"momenta": np.full((3, 3), np.nan)}, r"momenta\[0, 0\] is nan"),
        ({"momenta": [1, 2, 3]}, "momenta has shape"),
        ({"fixed": [3]}, r"fixed\[0\] is 3"),
        ({"fixed": [True]}, "fixed holds bool"),
        ({"fixed": [0, 0, 1]}, "give booleans"),
    ],
)
def test_bad_values_are_refused_with_their_structure(options, message):
    with pytest.raises(InputError, match=f"structure 1: .*{message}"):
        make_system([Structure(*WATER), Structure(*WATER, **options)])


def test_another_constraint_is_refused_by_name():
    atoms = ase.Atoms(*WATER, constraint=FixBondLength(0, 1))
    with pytest.raises(InputError, match="the constraint FixBondLength"):
        make_system(atoms)


def test_a_pickle_without_the_fields_for_dynamics_gets_their_defaults():
    old = Structure(*WATER)
    for name in ("masses", "momenta", "fixed"):
        del vars(old)[name]
    assert make_system(pickle.loads(pickle.dumps(old))).masses.tolist() == [15.999, 1.008, 1.008]
