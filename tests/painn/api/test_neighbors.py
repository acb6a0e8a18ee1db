"""`neighbor_list` finds the pairs that ASE and SciPy find."""

import ase
import ase.neighborlist
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from speedproof import InputError, painn

from painn.painn_support import every_backend
from support import TUNED


def sorted_edges(i, j, shifts):
    return sorted(map(tuple, np.column_stack([i, j, shifts]).tolist()))


def random_atoms(rng, count, size, pbc):
    """Atoms in and around a skewed cell."""
    cell = (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))) * size * rng.uniform(0.6, 1.6, (3, 1))
    return ase.Atoms(["H"] * count, rng.uniform(-1.5, 2.5, (count, 3)) @ cell, cell=cell, pbc=pbc)


@every_backend
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 40),
    size=st.sampled_from([1.2, 4, 11]),
    pbc=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_it_is_ases_list(backend, seed, count, size, pbc):
    if size < 2:  # Each atom has hundreds of images in reach.
        count //= 5
    atoms = random_atoms(np.random.default_rng(seed), count + 1, size, pbc)
    cell = atoms.cell.array
    if seed % 2:  # An open axis needs no vector.
        cell = cell * np.array(pbc)[:, None]

    i, j, shifts = painn.neighbor_list(atoms.positions, 3.0, cell, pbc, backend=backend)

    assert sorted_edges(i, j, shifts) == sorted_edges(*ase.neighborlist.neighbor_list("ijS", atoms, 3.0))
    assert (np.diff(i) >= 0).all()
    assert shifts.dtype == i.dtype == np.int64


@every_backend
def test_the_atoms_of_several_structures_are_numbered_consecutively(backend):
    rng = np.random.default_rng(0)
    counts_and_pbc = [(9, True), (0, False), (14, False), (3, (True, False, True))]
    structures = [random_atoms(rng, count, 5, pbc) for count, pbc in counts_and_pbc]
    expected = []
    start = 0
    for atoms in filter(len, structures):
        i, j, shifts = ase.neighborlist.neighbor_list("ijS", atoms, 4.0)
        expected += sorted_edges(i + start, j + start, shifts)
        start += len(atoms)

    positions = [atoms.positions for atoms in structures]
    cells = [atoms.cell.array for atoms in structures]
    pbc = [atoms.pbc for atoms in structures]
    assert sorted_edges(*painn.neighbor_list(positions, 4.0, cells, pbc, backend=backend)) == expected


@every_backend
def test_a_pair_exactly_at_the_cutoff_is_left_out(backend):
    cubic_lattice = np.indices((3, 3, 3)).reshape(3, -1).T * 2.0 - 6
    for cutoff, neighbors in ((2.0, 0), (np.nextafter(2.0, 3), 6), (4.0, 26)):
        i, _, _ = painn.neighbor_list(cubic_lattice, cutoff, [6, 6, 6], True, backend=backend)
        assert len(i) == 27 * neighbors


def assert_pairs_are_scipys(positions, cutoff, backend):
    i, j, _ = painn.neighbor_list(positions, cutoff, backend=backend)
    expected = KDTree(positions).query_pairs(cutoff, output_type="ndarray")
    assert len(i) == 2 * len(expected)
    # Each pair is one integer, since hundreds of thousands of tuples are slow to compare.
    as_integers = i * len(positions) + j
    np.testing.assert_array_equal(np.sort(as_integers[i < j]), np.sort(expected @ [len(positions), 1]))


@pytest.mark.parametrize("backend", TUNED)
def test_clusters_in_vast_empty_space(backend):
    rng = np.random.default_rng(0)
    clusters = rng.uniform(-1e6, 1e6, (30, 1, 3)) + rng.normal(size=(30, 6, 3))
    assert_pairs_are_scipys(clusters.reshape(-1, 3), 2.0, backend)


@pytest.mark.parametrize("backend", TUNED)
def test_a_bin_with_more_atoms_than_a_tile_or_a_block_holds(backend):
    assert_pairs_are_scipys(np.random.default_rng(0).random((1100, 3)) * [1, 1, 1.9], 1.0, backend)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 0]], 0), "cutoff is 0"),
        (([[0, 0, 0]], np.nan), "cutoff is nan"),
        (([0, 0, 0], 1), r"positions has shape \(3,\)"),
        ((5, 1), r"positions has shape \(\)"),
        ((ase.Atoms("H"), 1), "give atoms.positions"),
        (([[0, 0, 0]], 1, None, True), "singular"),
        (([[0, 0, 0]], 1, [1, 1, 1, 90, 90, 90], True), r"cell has shape \(6,\)"),
        ((np.zeros((2, 1, 3)), 1, np.ones((3, 3, 3))), "cell has 3 entries for 2 structures"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        painn.neighbor_list(*arguments)


def test_a_list_too_large_for_the_machine_is_refused_before_it_is_made(monkeypatch):
    for module in ("cpu.neighbors", "atoms.limits"):
        monkeypatch.setattr(f"speedproof.painn.{module}.host_memory_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=r"edges or more need .* GB"):
        painn.neighbor_list(np.random.default_rng(0).random((200_000, 3)), 5.0, backend="cpu")


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_one_structure_like_any_other_array():
    positions = np.matrix([[0.5, 0, 0], [9.5, 0, 0]])
    assert len(painn.neighbor_list(positions, 10.0)[0]) == 2
    flags = np.matrix([[True, True, True], [False, False, False]])
    assert painn.neighbor_list([positions, positions], 2.0, np.matrix(10 * np.eye(3)), flags)[0].tolist() == [0, 1]
