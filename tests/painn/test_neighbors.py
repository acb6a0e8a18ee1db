import ase
import ase.neighborlist
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedproof import InputError, painn

from support import BACKENDS, TUNED

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def listed(i, j, shifts):
    return sorted(map(tuple, np.column_stack([i, j, shifts]).tolist()))


def random_atoms(rng, count, size, pbc):
    cell = (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))) * size * rng.uniform(0.6, 1.6, (3, 1))
    return ase.Atoms(["H"] * count, rng.uniform(-1.5, 2.5, (count, 3)) @ cell, cell=cell, pbc=pbc)


@every_backend
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 40),
    size=st.sampled_from([1.2, 4, 11]),
    pbc=st.tuples(*[st.booleans()] * 3),
)
def test_it_is_ases_list(backend, seed, count, size, pbc):
    atoms = random_atoms(np.random.default_rng(seed), count // (5 if size < 2 else 1) + 1, size, pbc)
    cell = atoms.cell.array * (np.array(pbc)[:, None] if seed % 2 else 1)  # An open axis needs no vector.
    i, j, shifts = painn.neighbor_list(atoms.positions, 3.0, cell, pbc, backend=backend)
    assert listed(i, j, shifts) == listed(*ase.neighborlist.neighbor_list("ijS", atoms, 3.0))
    assert (np.diff(i) >= 0).all()
    assert shifts.dtype == i.dtype == np.int64


@every_backend
def test_a_batch_numbers_its_atoms_through(backend):
    rng, expected, start = np.random.default_rng(0), [], 0
    every = [
        random_atoms(rng, count, 5, pbc)
        for count, pbc in ((9, True), (0, False), (14, False), (3, (True, False, True)))
    ]
    for atoms in filter(len, every):
        i, j, shifts = ase.neighborlist.neighbor_list("ijS", atoms, 4.0)
        expected, start = expected + listed(i + start, j + start, shifts), start + len(atoms)
    positions, cells, pbc = zip(*((atoms.positions, atoms.cell.array, atoms.pbc) for atoms in every), strict=True)
    assert listed(*painn.neighbor_list(positions, 4.0, cells, pbc, backend=backend)) == expected


@every_backend
def test_a_pair_exactly_at_the_cutoff_is_left_out(backend):
    positions = np.indices((3, 3, 3)).reshape(3, -1).T * 2.0 - 6
    for cutoff, count in ((2.0, 0), (np.nextafter(2.0, 3), 6), (4.0, 26)):
        assert len(painn.neighbor_list(positions, cutoff, [6, 6, 6], True, backend=backend)[0]) == 27 * count


@pytest.mark.parametrize("backend", TUNED)
def test_empty_space_and_full_bins(backend):
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    clusters = rng.uniform(-1e6, 1e6, (30, 1, 3)) + rng.normal(size=(30, 6, 3))
    for positions, cutoff in ((clusters.reshape(-1, 3), 2.0), (rng.random((1100, 3)) * [1, 1, 1.9], 1.0)):
        i, j, _ = painn.neighbor_list(positions, cutoff, backend=backend)
        assert (len(i), set(zip(i[i < j].tolist(), j[i < j].tolist(), strict=True))) == (
            2 * (i < j).sum(),
            KDTree(positions).query_pairs(cutoff),
        )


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
    for module in ("cpu_neighbors", "structures"):
        monkeypatch.setattr(f"speedproof.painn.{module}.host_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=r"edges or more need .* GB"):
        painn.neighbor_list(np.random.default_rng(0).random((200_000, 3)), 5.0, backend="cpu")
