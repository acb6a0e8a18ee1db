"""Energies, forces and stress: against SchNetPack's, against the reference's, and against their symmetries."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from speedproof import InputError, device, painn
from speedproof.device.emulator import Emulator
from speedproof.errors import SpeedproofWarning
from speedproof.painn import Structure, synthetic

from support import BACKENDS, DEVICES, ROOT, TUNED, script, shared_data, stand_in_gpu

GOLDEN = ["ethanol_20", "aspirin_20", "water_192", "water_192_extreme", "triclinic", "unwrapped", "slab_ttf"]
GOLDEN += ["small_cell", "isolated_atom", "beyond_cutoff"]
every_backend = pytest.mark.parametrize("backend", BACKENDS)
few_seeds = given(seed=st.integers(0, 10**6))


def crystal(seed, atoms=7, pbc=True):
    """Atoms at least 0.8 Å apart in a skewed cell that is thinner than twice the cutoff."""
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(3.3, 6, 3)) + rng.uniform(-0.6, 0.6, (3, 3))
    sites = np.indices((2, 2, 2)).reshape(3, -1).T[rng.permutation(8)[:atoms]]
    return Structure(rng.choice([1, 6, 8], atoms), (sites / 2 + rng.uniform(-0.08, 0.08, (atoms, 3))) @ cell, cell, pbc)


def mixed(seed):
    rng = np.random.default_rng(seed)
    empty = Structure([], [])
    return [
        empty,
        crystal(seed),
        synthetic.molecule(rng, 11),
        empty,
        crystal(seed + 1, 3, (True, False, True)),
        synthetic.molecule(rng, 1),
        empty,
    ]


def assert_same(found, expected, of_peak=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = (np.concatenate([np.ravel(part) for part in values]) for values in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=of_peak * np.nanmax(np.abs(theirs), initial=1e-3))


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        pytest.param(name, case, marks=getattr(backend, "marks", ()))
        for backend in BACKENDS
        for case in GOLDEN
        if (name := getattr(backend, "values", [backend])[0]) != "emulated" or "water" not in case
    ],
)
def test_it_gives_schnetpacks_answers(trained, backend, case):
    gold = np.load(shared_data(f"painn/golden/{case}.npz"))
    count, cuts = 3 if backend == "emulated" else None, np.cumsum(gold["n_atoms"])[:-1]
    structures = list(
        map(Structure, np.split(gold["numbers"], cuts), np.split(gold["positions"], cuts), gold["cell"], gold["pbc"])
    )
    energies, forces, stresses = trained(str(gold["model"])).predict(structures[:count], stress=True, backend=backend)
    allowed = 1e-4 * np.abs(gold["forces"]).max() if "extreme" in case else 1e-3
    np.testing.assert_allclose(energies, gold["energy"][:count], rtol=0, atol=allowed)
    np.testing.assert_allclose(
        np.concatenate(forces), np.concatenate(np.split(gold["forces"], cuts)[:count]), rtol=0, atol=allowed
    )
    np.testing.assert_allclose(stresses, gold.get("stress", np.nan), rtol=0, atol=allowed / 10)


@pytest.mark.parametrize(
    ("name", "label", "errors"), [("ethanol", "", (0.0278, 0.1694)), ("aspirin", "old_", (0.1601, 0.3593))]
)
def test_the_trained_models_reach_their_errors(trained, name, label, errors):
    frames = ase.io.read(shared_data(f"painn/molecules/{name}.xyz"), ":")
    stored = [{**atoms.info, **atoms.arrays, **atoms.calc.results} for atoms in frames]
    found = [
        np.abs(np.subtract(predicted, [one[label + quantity] for one in stored])).mean()
        for predicted, quantity in zip(trained(name).predict(frames), ("energy", "forces"), strict=True)
    ]
    assert found == pytest.approx(errors, abs=6e-5)


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize(
    "sizes",
    [
        {"features": 1, "layers": 1, "gaussians": 1, "readout": ()},
        {"features": 48, "layers": 4, "gaussians": 50, "cutoff": 3.0, "readout": (200, 3, 20)},
        {"features": 176, "layers": 2, "gaussians": 7, "cutoff": 4.2},
    ],
)
def test_any_width_depth_and_cutoff(backend, sizes):
    model = painn.Model(synthetic.weights(np.random.default_rng(1), **sizes))
    assert_same(
        model.predict(mixed(0), stress=True, backend=backend), model.predict(mixed(0), stress=True, backend="reference")
    )


@pytest.mark.parametrize(
    ("backend", "variant", "of_peak"),
    [
        *(("cpu", variant, 1e-4) for variant in ("blas", "eager", "cell_list")),
        pytest.param("cpu", "compiled", 1e-4, marks=pytest.mark.emulator),
        ("cpu", "half", 0.05),
        *(pytest.param("emulated", variant, 1e-4, marks=pytest.mark.emulator) for variant in ("graphs", "tuned")),
        *(
            pytest.param("cuda", variant, 1e-4, marks=pytest.mark.gpu)
            for variant in ("graphs", "tuned", "eager", "cell_list", "compiled")
        ),
        pytest.param("cuda", "half", 0.05, marks=pytest.mark.gpu),
    ],
)
def test_each_variant_agrees_with_the_reference(backend, variant, of_peak):
    model = painn.Model(synthetic.weights(np.random.default_rng(2), features=20, layers=2, cutoff=3.0))
    dense = replace(crystal(3), positions=crystal(3).positions * 0.7, cell=crystal(3).cell * 0.7)
    for structure in (crystal(1), crystal(2), dense, dense):  # A graph is launched again, and made anew for more edges.
        expected = model.predict([structure], stress=True, backend="reference")
        found = model.predict([structure], stress=True, backend=backend, variant=variant)
        assert found[0] / 7 == pytest.approx(expected[0] / 7, abs=0.02 if variant == "half" else 1e-4)
        assert_same(found[1:], expected[1:], of_peak)


@every_backend
@settings(max_examples=4)
@few_seeds
def test_rotation_reflection_translation_and_permutation(small, backend, seed):
    rng, one = np.random.default_rng(seed), crystal(seed, pbc=bool(seed % 3))
    turn, order = Rotation.random(rng=rng).as_matrix() * rng.choice([-1, 1]), rng.permutation(7)
    moved = Structure(
        one.numbers[order], one.positions[order] @ turn + rng.normal(size=3) * 100, one.cell @ turn, one.pbc
    )
    energies, forces, stresses = small.predict([one, moved], stress=True, backend=backend)
    assert energies[1] == pytest.approx(energies[0], rel=1e-5, abs=1e-4)
    assert_same([forces[1], stresses[1]], [forces[0][order] @ turn, turn.T @ stresses[0] @ turn])


@every_backend
@settings(max_examples=3)
@few_seeds
def test_forces_and_stress_are_the_energys_derivatives(small, backend, seed):
    rng, one, step = np.random.default_rng(seed), crystal(seed), 1e-3
    _, (forces,), (stress,) = small.predict([one], stress=True, backend=backend)
    push, strain = (along / np.linalg.norm(along) + rng.normal(size=along.shape) / 10 for along in (forces, stress))
    moved = [replace(one, positions=one.positions + sign * step * push) for sign in (1, -1)]
    moved += [
        Structure(one.numbers, one.positions @ warp, one.cell @ warp, True)
        for warp in (np.eye(3) + step * strain, np.eye(3) - step * strain)
    ]
    slopes = -np.diff(small.predict(moved, backend=backend)[0])[::2] / (2 * step)
    assert slopes == pytest.approx(
        [-np.vdot(forces, push), np.vdot(stress, strain) * abs(np.linalg.det(one.cell))], rel=3e-3
    )


@every_backend
def test_atoms_moved_by_whole_cell_vectors(small, backend):
    one = crystal(0)
    moved = replace(
        one, positions=one.positions + np.random.default_rng(0).integers(-(10**5), 10**5, (7, 3)) @ one.cell
    )
    assert_same(small.predict([moved], backend=backend), small.predict([one], backend=backend), 1e-5)


@every_backend
def test_a_molecule_without_a_cell_and_an_atom_alone(trained, backend):
    energies, forces = trained("ethanol").predict(
        [ase.Atoms("O"), Structure([6, 1], [[0, 0, 0], [3, 3, 3]])], backend=backend
    )
    assert energies == pytest.approx([-10780.76177463, -21571.06638341], rel=0, abs=1e-4)
    assert not np.concatenate(forces).any()
    assert [len(part) for part in trained("ethanol").predict([], backend=backend)] == [0, 0]


@every_backend
def test_two_atoms_at_one_position_are_both_named(small, backend):
    positions = np.array([[0, 0, 0], [1, 1, 1], [2, 0, 0], [1, 1, 1]])
    with pytest.raises(InputError, match=r"structure 1: atoms 1 and 3 are at the same position\."):
        small.predict([crystal(0), Structure([1] * 4, positions)], backend=backend)
    with pytest.raises(InputError, match="atoms 0 and 2 are at the same position, a cell vector apart"):
        small.predict([Structure([1] * 3, positions[:3], [2, 9, 9], True)], backend=backend)


@every_backend
def test_a_stretched_bond_gives_a_smooth_curve_under_a_large_offset(trained, backend):
    pairs = [Structure([6, 8], [[0, 0, 0], [1.1 + 1e-4 * step, 0, 0]]) for step in range(12)]
    model = painn.Model(replace(trained("aspirin").weights, mean=-1e7))
    energies, forces = model.predict(pairs, backend=backend)
    pull = -1e-4 * np.array([force[1, 0] for force in forces])
    assert np.abs(pull).min() > 1e-3
    np.testing.assert_allclose(np.diff(energies), (pull[1:] + pull[:-1]) / 2, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"numbers": [1, 100]}, "structure 1: atom 1 has the atomic number 100, but the model's table ends at 99"),
        ({"numbers": [-1, 1]}, "atom 0 has the atomic number -1"),
        ({"numbers": [1, 1.5]}, "whole atomic number"),
        ({"numbers": ["H", "H"]}, "numbers holds text"),
        ({"positions": [[0, 0, 0], [1, np.nan, 0]]}, r"structure 1: positions\[1, 1\] is nan"),
        ({"positions": [[0, 0], [1, 0]]}, r"positions has shape \(2, 2\)"),
        ({"pbc": True}, "structure 1: its cell is singular"),
        ({"pbc": True, "cell": [[1, 2, 3], [2, 4, 6], [0, 0, 9]]}, "its cell is singular"),
        ({"pbc": True, "cell": [0.01] * 3}, "only 0.01 thick"),
        ({"pbc": True, "cell": [0.23] * 3}, "has over 10,000 neighbours"),
        ({"pbc": True, "cell": [np.inf] * 3}, r"cell\[0, 0\] is inf"),
        ({"pbc": "yes"}, "pbc holds text"),
    ],
)
@every_backend
def test_bad_structures_are_named(small, backend, changes, message):
    good = Structure([1, 1], [[0, 0, 0], [1, 0, 0]])
    with pytest.raises(InputError, match=message):
        small.predict([good, replace(good, **changes)], backend=backend)


def test_slips_in_a_call_are_named(small):
    with pytest.raises(InputError, match="structure 0: is a str"):
        small.predict("water.xyz")
    with pytest.raises(InputError, match="'graphs' is for the back end cuda"):
        small.predict([], backend="cpu", variant="graphs")
    with pytest.warns(SpeedproofWarning, match=r"trained on the atomic numbers \[1, 8\], not on \[7\]"):
        painn.Model(small.weights, elements=[1, 8]).predict([ase.Atoms("N")])


def test_a_result_depends_on_neither_the_batch_nor_the_threads(small):
    rng = np.random.default_rng(0)
    structures = [
        *(synthetic.molecule(rng, size) for size in rng.integers(1, 30, 60)),
        synthetic.water(rng, 7),
        *mixed(1),
    ]
    with device.limit_threads(1):
        alone = [small.predict([one])[1][0] for one in structures]
    copy = pickle.loads(pickle.dumps(small))
    with ThreadPoolExecutor(3) as pool:
        for _, forces in pool.map(lambda model: model.predict(structures), [small, small, copy]):
            np.testing.assert_array_equal(np.concatenate(forces), np.concatenate(alone))


@pytest.mark.parametrize("backend", DEVICES)
def test_after_the_weights_a_call_sends_one_array(small, backend):
    small.predict([crystal(0)], backend=backend)
    device.reset_counters()
    small.predict([crystal(1)], backend=backend)
    counts = device.counters(operation="painn")[backend]
    assert (counts.uploads, counts.downloads, counts.download_bytes) == (1, 2, 16 + 8 * (4 * 7 + 9 + 1))


@pytest.mark.emulator
def test_a_small_device_takes_fewer_structures_at_once(small):
    structures = [crystal(seed) for seed in range(8)]
    assert_same(
        small.predict(structures, backend=Emulator(memory_bytes=1_500_000)),
        small.predict(structures, backend="reference"),
    )
    assert device.counters()["emulated"].retries


@pytest.mark.emulator
def test_cublas_and_graphs_go_through_cupy():
    code = """
        import numpy as np
        from speedproof import device, painn
        from speedproof.painn import synthetic

        rng = np.random.default_rng(0)
        model, molecule = painn.Model(synthetic.weights(rng, 16, 2)), synthetic.molecule(rng, 5)
        expected = model.predict(molecule, backend="cpu")[1][0]
        for variant in (None, "graphs", "graphs"):
            device.reset_counters()
            print(np.allclose(model.predict(molecule, backend="cuda", variant=variant)[1][0], expected, atol=1e-4))
        print(device.counters()["cuda"].launches)
    """
    assert script(code, **stand_in_gpu()).split() == ["True"] * 3 + ["8"]  # Seven for the list, and the graph.


def test_prediction_needs_neither_ase_nor_torch():
    code = """
        import sys
        from speedproof import painn

        painn.load_model("data/painn/random.npz").predict(painn.Structure([1, 1], [[0, 0, 0], [1, 0, 0]]))
        print({"ase", "torch"} & sys.modules.keys())
    """
    assert script(code, cwd=ROOT) == "set()\n"
