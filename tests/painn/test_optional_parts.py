"""A model's optional parts follow their formulas, combine freely, and survive a file or a pickle."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from speedproof import InputError, painn
from speedproof.painn import synthetic
from speedproof.painn.api import dipoles as dipoles_module
from speedproof.painn.atoms.structures import make_batch
from speedproof.painn.network.weights import Linear, Weights

from painn.painn_support import CARBON_MONOXIDE, assert_close, every_backend, mixed_structures
from support import ROOT

STORED = ROOT / "tests" / "stored" / "v2-painn.npz"


@pytest.fixture(scope="module")
def plain():
    return synthetic.weights(np.random.default_rng(0), features=18, layers=2, gaussians=9, cutoff=3.5)


def without_network(weights):
    """Set the readout to zero, so that only the other terms are left."""
    return replace(weights, readout=(Linear(np.zeros((1, weights.features), np.float32), np.zeros(1, np.float32)),))


def dipoles_of(weights, structures, backend="cpu", total_charge=None):
    return dipoles_module.predict_dipoles(weights, make_batch(structures), total_charge=total_charge, backend=backend)


def zbl_of_co(d):
    """The ZBL term of `synthetic.with_parts` for a cutoff of 3.5, written out."""
    screening = np.exp(-np.outer(d, [3.2, 0.94, 0.4, 0.2]) * (6**0.23 + 8**0.23) / 0.47) @ [0.18, 0.51, 0.28, 0.03]
    x = np.clip((d - 0.7) / (2.45 - 0.7), 0.01, 0.99)
    return 14.4 * 6 * 8 / d * screening * np.exp(-1 / (1 - x)) / (np.exp(-1 / x) + np.exp(-1 / (1 - x)))


@every_backend
@pytest.mark.parametrize(("part", "formula"), [("zbl", zbl_of_co), ("inverse_power", lambda d: 2 * (0.9 / d) ** 9.5)])
def test_a_pair_term_follows_its_formula_down_to_the_shortest_distances(plain, backend, part, formula):
    model = painn.Model(without_network(synthetic.with_parts(plain, part)))
    d = np.geomspace(0.01, 3.4, 25)
    energies, forces = model.predict([painn.Structure([6, 8], [[0, 0, 0], [x, 0, 0]]) for x in d], backend=backend)
    slopes = (formula(d * (1 + 1e-6)) - formula(d * (1 - 1e-6))) / (2e-6 * d)
    np.testing.assert_allclose(energies, formula(d), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(np.array(forces)[:, 0, 0], slopes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_any_combination_of_parts_agrees_with_the_reference(plain, seed):
    rng = np.random.default_rng(seed)
    weights = synthetic.with_parts(plain, *(part for part in rng.permutation(synthetic.PARTS) if rng.random() < 0.5))
    if seed % 2:
        weights = replace(weights, activation=weights.readout_activation, readout_activation=weights.activation)
    model = painn.Model(weights)
    structures = mixed_structures(seed)
    expected = model.predict(structures, stress=True, backend="reference")
    assert_close(model.predict(structures, stress=True, backend="cpu"), expected)
    if seed < 4:
        assert_close(model.predict(structures, stress=True, backend="emulated"), expected)


def test_results_depend_on_neither_the_threads_nor_the_batch(monkeypatch):
    rng = np.random.default_rng(0)
    weights = synthetic.with_parts(synthetic.weights(rng, features=64, layers=2), *synthetic.PARTS)
    model = painn.Model(weights)
    water = synthetic.water(rng, 4)
    monkeypatch.setenv("SPEEDPROOF_THREADS", "1")
    (energy,), (forces,) = model.predict(water, backend="cpu")
    (dipole,), _ = dipoles_of(weights, [water])
    monkeypatch.setenv("SPEEDPROOF_THREADS", "2")
    energies, all_forces = model.predict([CARBON_MONOXIDE, water], backend="cpu")
    assert energies[1] == energy
    np.testing.assert_array_equal(all_forces[1], forces)
    np.testing.assert_array_equal(dipoles_of(weights, [water])[0][0], dipole)


@pytest.mark.parametrize("backend", ["cpu", "emulated"])
@pytest.mark.parametrize("reads_vectors", [True, False])
def test_dipoles_agree_with_the_reference_in_parts_of_any_size(plain, backend, reads_vectors, monkeypatch):
    weights = synthetic.with_parts(plain, "dipoles", "bessel")
    if not reads_vectors:
        layers = tuple({"out": linear} for linear in plain.readout)
        weights = replace(weights, dipole_head=replace(weights.dipole_head, layers=layers, activation="tanh"))
    monkeypatch.setattr(dipoles_module, "_BATCH_ATOMS", 8)
    structures = mixed_structures(0)
    assert_close(dipoles_of(weights, structures, backend), dipoles_of(weights, structures, "reference"))


def test_a_dipole_turns_with_its_molecule_and_an_ions_moves_with_it(plain):
    rng = np.random.default_rng(0)
    weights = synthetic.with_parts(plain, "dipoles")
    molecule = synthetic.molecule(rng, 9)
    rotation = np.linalg.qr(rng.normal(size=(3, 3))).Q
    shift = np.array([1.0, -2.0, 3.0])
    moved = replace(molecule, positions=molecule.positions @ rotation + shift)
    for charge in (0, -2):
        (before, after), charges = dipoles_of(weights, [molecule, moved], total_charge=charge)
        np.testing.assert_allclose(after, before @ rotation + charge * shift, atol=1e-4)
        assert charges[1].sum() == pytest.approx(charge, abs=1e-9)

    lengths = replace(weights, dipole_head=replace(weights.dipole_head, gives_magnitude=True, scale=2.0))
    assert dipoles_of(lengths, [molecule], total_charge=[-2])[0] == pytest.approx(
        [2 * np.linalg.norm(before)], rel=1e-5
    )


def test_bad_input_for_dipoles_is_named(plain):
    weights = synthetic.with_parts(plain, "dipoles")
    with pytest.raises(InputError, match="no dipole head"):
        dipoles_of(plain, [CARBON_MONOXIDE])
    with pytest.raises(InputError, match=r"total_charge has shape \(2,\)"):
        dipoles_of(weights, [CARBON_MONOXIDE], total_charge=[0, 1])
    uncorrected = replace(weights, dipole_head=replace(weights.dipole_head, corrects_charges=False))
    with pytest.raises(InputError, match="correct_charges=False"):
        dipoles_of(uncorrected, [CARBON_MONOXIDE], total_charge=1)
    for backend in ("reference", "cpu", "emulated"):
        with pytest.raises(InputError, match="structure 1"):
            dipoles_of(weights, [CARBON_MONOXIDE, painn.Structure([1, 1], np.zeros((2, 3)))], backend)


@pytest.mark.parametrize("parts", [(), *((part,) for part in synthetic.PARTS), synthetic.PARTS], ids="+".join)
def test_a_file_a_state_dict_and_a_pickle_keep_every_part(plain, parts, tmp_path):
    model = painn.Model(synthetic.with_parts(plain, *parts))
    model.save(tmp_path / "model.npz")
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 1 + bool(parts)
    structures = mixed_structures(0)
    copies = [painn.load_model(tmp_path / "model.npz"), painn.from_state_dict(model.weights.arrays())]
    for other in [*copies, pickle.loads(pickle.dumps(model))]:
        assert_close(other.predict(structures, backend="cpu"), model.predict(structures, backend="cpu"), of_peak=0)
        if "dipoles" in parts:
            assert_close(dipoles_of(other.weights, structures), dipoles_of(model.weights, structures), of_peak=0)


def test_weights_that_were_pickled_before_the_parts_existed_are_plain(plain):
    old = Weights.__new__(Weights)
    vars(old).update(list(vars(plain).items())[:9])
    assert "frequencies" not in vars(old)
    model = painn.Model(pickle.loads(pickle.dumps(old)))
    assert_close(model.predict(CARBON_MONOXIDE), painn.Model(plain).predict(CARBON_MONOXIDE), of_peak=0)
    assert model.settings()["format_version"] == 1


def test_a_version_2_file_opens():
    # It has every part. Its readout is the constant 0.5, its dipole head gives each atom the charge 0.25, and it has
    # a mean of 10, averaged offsets of -Z / 3 and the ZBL term. The energy is averaged, and then scaled by 2.5.
    model = painn.load_model(STORED)
    (energy,), _ = model.predict(CARBON_MONOXIDE, backend="cpu")
    assert energy == pytest.approx(2.5 * (0.5 + zbl_of_co(np.array([1.2]))[0] / 2) + 2 * 10 - 7 / 3)
    np.testing.assert_allclose(dipoles_of(model.weights, [CARBON_MONOXIDE])[0], [[0.25 * 1.2, 0, 0]])
    weights = model.weights
    assert (weights.envelope, weights.activation, weights.readout_activation) == (
        "mollifier",
        "shifted_softplus",
        "tanh",
    )
    np.testing.assert_allclose(weights.frequencies, [np.pi / 3.5, 2 * np.pi / 3.5])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "upgrade speedproof"),
        ({"parts": ["dispersion"]}, "dispersion.*upgrade speedproof"),
        ({"parts": ["pair_term"]}, r"parts is \['pair_term'\], but the arrays have"),
        ({"radial_basis": "gaussian"}, "radial_basis is 'gaussian', but the arrays have 'bessel'"),
    ],
)
def test_settings_that_do_not_fit_the_parts_are_named(tmp_path, changes, message):
    settings = json.loads(STORED.with_suffix(".json").read_text())
    (tmp_path / STORED.with_suffix(".json").name).write_text(json.dumps(settings | changes))
    with pytest.raises(InputError, match=message):
        painn.load_model(shutil.copy(STORED, tmp_path))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("parts.activation", 3),
        ("parts.pair.cutoff", 4.0),
        ("parts.pair.exponents", [-1, 1, 1, 1]),
        ("parts.pair.screening", np.ones(5)),
        ("parts.pair.strength", 1.0),
        ("parts.dipole.1.out.weight", np.ones((3, 9))),
        ("representation.cutoff_fn.eps", 0.5),
        ("representation.radial_basis.freqs", np.full(9, 1e4)),
    ],
)
def test_a_bad_part_is_named(plain, key, value):
    with pytest.raises(InputError, match=key):
        painn.from_state_dict(synthetic.with_parts(plain, *synthetic.PARTS).arrays() | {key: value})
