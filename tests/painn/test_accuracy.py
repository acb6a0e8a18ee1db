"""Energies, forces and stress agree with SchNetPack's, with labelled data, and with the reference."""

from dataclasses import replace

import ase
import numpy as np
import pytest

from speedproof import painn
from speedproof.painn import Structure, synthetic

from painn.painn_support import assert_close, crystal, every_backend, mixed_structures
from support import TUNED, shared_data

SMALL_CASES = [
    "ethanol_20",
    "aspirin_20",
    "triclinic",
    "unwrapped",
    "slab_ttf",
    "small_cell",
    "isolated_atom",
    "beyond_cutoff",
]


def check_golden_case(trained, backend, case, count=None):
    golden = np.load(shared_data(f"painn/golden/{case}.npz"))
    boundaries = np.cumsum(golden["n_atoms"])[:-1]
    numbers = np.split(golden["numbers"], boundaries)
    positions = np.split(golden["positions"], boundaries)
    structures = list(map(Structure, numbers, positions, golden["cell"], golden["pbc"]))[:count]
    expected_forces = np.split(golden["forces"], boundaries)[:count]

    energies, forces, stresses = trained(str(golden["model"])).predict(structures, stress=True, backend=backend)

    tolerance = 1e-3
    if case == "water_192_extreme":  # The ethanol model blows up in water, so its forces reach thousands.
        tolerance = 1e-4 * np.abs(golden["forces"]).max()
    np.testing.assert_allclose(energies, golden["energy"][:count], rtol=0, atol=tolerance)
    np.testing.assert_allclose(np.concatenate(forces), np.concatenate(expected_forces), rtol=0, atol=tolerance)
    if case == "slab_ttf":  # SchNetPack gives a slab no stress, so test_slabs.py checks it by finite differences.
        assert np.isfinite(stresses).all()
    else:
        np.testing.assert_allclose(stresses, golden.get("stress", np.nan), rtol=0, atol=tolerance / 10)


@pytest.mark.parametrize("case", [*SMALL_CASES, "water_192", "water_192_extreme"])
@pytest.mark.parametrize("backend", ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_gives_schnetpacks_answers(trained, backend, case):
    check_golden_case(trained, backend, case)


@pytest.mark.emulator
@pytest.mark.parametrize("case", SMALL_CASES)
def test_the_emulator_gives_schnetpacks_answers_for_the_first_structures(trained, case):
    check_golden_case(trained, "emulated", case, count=3)


@pytest.mark.parametrize(
    ("name", "prefix", "energy_mae", "forces_mae"),
    [("ethanol", "", 0.0278, 0.1694), ("aspirin", "old_", 0.1601, 0.3593)],
)
def test_the_trained_models_reach_their_errors(trained, labelled_frames, name, prefix, energy_mae, forces_mae):
    frames = labelled_frames(name)
    labels = [{**atoms.info, **atoms.arrays, **atoms.calc.results} for atoms in frames]
    energies, forces = trained(name).predict(frames)
    energy_errors = np.subtract(energies, [label[f"{prefix}energy"] for label in labels])
    force_errors = np.subtract(forces, [label[f"{prefix}forces"] for label in labels])
    assert np.abs(energy_errors).mean() == pytest.approx(energy_mae, abs=6e-5)
    assert np.abs(force_errors).mean() == pytest.approx(forces_mae, abs=6e-5)


@every_backend
def test_a_molecule_without_a_cell_and_an_atom_alone(trained, backend):
    model = trained("ethanol")
    energies, forces = model.predict([ase.Atoms("O"), Structure([6, 1], [[0, 0, 0], [3, 3, 3]])], backend=backend)
    assert energies == pytest.approx([-10780.76177463, -21571.06638341], rel=0, abs=1e-4)
    assert not np.concatenate(forces).any()
    assert [len(part) for part in model.predict([], backend=backend)] == [0, 0]


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize(
    "sizes",
    [
        {"features": 1, "layers": 1, "gaussians": 1, "readout": ()},
        {"features": 48, "layers": 4, "gaussians": 50, "cutoff": 3.0, "readout": (200, 3, 20)},
        {"features": 176, "layers": 2, "gaussians": 7, "cutoff": 4.2},
    ],
)
def test_any_width_depth_and_cutoff_agrees_with_the_reference(backend, sizes):
    model = painn.Model(synthetic.weights(np.random.default_rng(1), **sizes))
    expected = model.predict(mixed_structures(0), stress=True, backend="reference")
    assert_close(model.predict(mixed_structures(0), stress=True, backend=backend), expected)


@pytest.mark.parametrize(
    ("backend", "variant"),
    [
        *(("cpu", variant) for variant in ("blas", "eager", "cell_list", "half")),
        pytest.param("cpu", "compiled", marks=pytest.mark.emulator),  # It needs a C++ compiler too.
        *(pytest.param("emulated", variant, marks=pytest.mark.emulator) for variant in ("graphs", "tuned")),
        *(
            pytest.param("cuda", variant, marks=pytest.mark.gpu)
            for variant in ("graphs", "tuned", "eager", "cell_list", "compiled", "half")
        ),
    ],
)
def test_each_variant_agrees_with_the_reference(backend, variant):
    energy_tolerance, of_peak = 1e-4, 1e-4
    if variant == "half":
        energy_tolerance, of_peak = 0.02, 0.05
    model = painn.Model(synthetic.weights(np.random.default_rng(2), features=20, layers=2, cutoff=3.0))
    dense = replace(crystal(3), positions=crystal(3).positions * 0.7, cell=crystal(3).cell * 0.7)
    # In this order a graph is captured, launched again, captured anew for more edges, and launched again.
    for structure in (crystal(1), crystal(2), dense, dense):
        expected = model.predict([structure], stress=True, backend="reference")
        actual = model.predict([structure], stress=True, backend=backend, variant=variant)
        atoms = len(structure.numbers)
        assert actual[0] / atoms == pytest.approx(expected[0] / atoms, abs=energy_tolerance)
        assert_close(actual[1:], expected[1:], of_peak)
