import json

import numpy as np
import pytest

from speedproof import InputError, spectra
from speedproof.errors import SpeedproofWarning

from support import BACKENDS, shared_data

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def own(folder, ell, constants, spins=(), n_max=3):
    (folder / "own.yaml").write_text(json.dumps({"l": ell, "spins": spins, "n_max": n_max, "constants": constants}))
    return spectra.load_state(folder / "own.yaml")


def distinct(energies):
    return energies[np.diff(energies, prepend=-np.inf) > 1e-4]


@every_backend
def test_the_check_values(backend):
    for case in json.loads(shared_data("spectra/eigenvalues.json").read_text()):
        state = spectra.load_state(case["state"], n_max=case["n_max"])
        assert {name: value for name, value in state.constants.items() if value} == case["constants"]
        values, vectors = state.eigensystem(case["E"], case["B"], backend=backend)
        np.testing.assert_allclose(values, case["eigenvalues"], rtol=0, atol=1e-5)
        np.testing.assert_allclose(vectors * values @ vectors.T, state.matrix(case["E"], case["B"]), rtol=0, atol=1e-7)
    for case in json.loads(shared_data("spectra/lines.json").read_text()):
        lines = spectra.load_state(case["state"], case["n_max"]).two_photon_spectrum(
            case["E"], case["B"], case["window"], backend=backend
        )
        np.testing.assert_allclose(lines.frequencies, case["frequencies"], rtol=0, atol=1e-5)
        np.testing.assert_array_equal(
            lines.levels.energies[lines.upper] - lines.levels.energies[lines.lower], lines.frequencies
        )


@every_backend
def test_the_analytic_answers(backend, tmp_path):
    def levels(ell, constants, E=0, B=0, **more):
        return own(tmp_path, ell, constants, **more).levels(E, B, backend=backend)

    spin = levels(0, {"B": 1000, "gamma": 10})
    np.testing.assert_allclose(distinct(spin.energies)[:5], [0, 1990, 2005, 5985, 6010], atol=1e-8)
    assert (spin.N[:8].tolist(), spin.F[:8].tolist()) == ([0] * 2 + [1] * 6, [0.5] * 4 + [1.5] * 4)
    doubled = levels(1, {"B": 1000, "q": -12})
    np.testing.assert_allclose(distinct(doubled.energies), [988, 1012, 4964, 5036, 10928, 11072])
    assert doubled.parity[:12].tolist() == [-1] * 6 + [1] * 6
    assert levels(0, {"B": 1000, "d": 1}, E=20).energies[0] == pytest.approx(-((0.503412 * 20) ** 2) / 6000, abs=1e-6)
    np.testing.assert_allclose(
        distinct(levels(1, {"B": 1e7, "d": 1}, E=1).energies[:12] - 1e7), [-0.251706, 0, 0.251706], atol=1e-6
    )
    breit_rabi = levels(0, {"bF_1": 170, "g_S": 2}, B=50, spins=[0.5], n_max=0)
    np.testing.assert_allclose(breit_rabi.energies, [-152.601643, -27.481225, 67.601643, 112.481225], atol=1e-6)
    assert breit_rabi.M.tolist() == [0, -1, 0, 1]
    np.testing.assert_allclose(
        distinct(levels(0, {"B": 1000, "eQq_1": 1}, spins=[1], n_max=1).energies),
        [0, 1999.5, 1999.95, 2000.25],
        atol=1e-8,
    )


@every_backend
def test_a_map_follows_each_level_through_crossings(backend, tmp_path):
    B = np.linspace(1, 5000, 9)
    found = own(tmp_path, 0, {"bF_1": 170, "g_S": 2}, [0.5], 0).zeeman_map(B, backend=backend)
    z = 1.399624494 * B
    np.testing.assert_allclose(found.energies.T, [-42.5 - np.hypot(85, z), 42.5 - z, -42.5 + np.hypot(85, z), 42.5 + z])
    state = spectra.load_state("174YbOH X010")
    crossed = state.stark_map([0, 200], B=30, backend=backend)
    assert (np.diff(crossed.energies[1]) < 0).any()
    np.testing.assert_array_equal(*crossed.M)
    np.testing.assert_allclose(np.sort(crossed.energies[1]), np.linalg.eigvalsh(state.matrix(200, 30)))


def test_the_options_choose_the_lines():
    state = spectra.load_state("174YbOH X010")
    levels = state.levels(30, 4)

    def pairs(**options):
        lines = state.two_photon_spectrum(30, 4, **options)
        return set(zip(lines.lower.tolist(), lines.upper.tolist(), strict=True))

    every = pairs()
    assert pairs(polarization="perpendicular") == {(i, j) for i, j in every if abs(levels.M[i] - levels.M[j]) == 1}
    assert pairs(polarization="parallel") == every - pairs(polarization="perpendicular")
    assert pairs(parity="both") == every | pairs(parity=-1) != every
    assert {tuple(levels.N[[i, j]]) for i, j in pairs(N=[1, 2])} == {(1, 1), (1, 2), (2, 2)}
    assert pairs(levels=((0, 8), (15, 20))) == {(i, j) for i, j in every if i <= 8 and 15 <= j <= 20} != set()


@every_backend
def test_the_lowest_levels_keep_their_lines_in_a_strong_field(backend):
    state = spectra.load_state("174YbF X", n_max=8)
    lowest = np.linalg.eigvalsh(state.matrix(13_000, 5))[:4]
    expected = np.sort((lowest - lowest[:, None])[np.triu_indices(4, 1)])
    assert state.levels(13_000, 5).N[0] == 1
    np.testing.assert_allclose(state.two_photon_spectrum(13_000, 5, backend=backend).frequencies, expected, atol=1e-6)
    observed, priors = [spectra.Spectrum(13_000, 5, expected, 0.01, (0, 200))], {"bF_1": (170.26374, 1)}
    each = -np.log(0.95 / 6 / (0.01 * np.sqrt(2 * np.pi)) + 0.05 / 200)
    assert spectra.total_loss_MAP(state, observed, priors, backend=backend) == pytest.approx(6 * each, abs=1e-5)


def test_levels_that_lose_their_label_among_others_are_named():
    with pytest.warns(SpeedproofWarning, match="of the 24 levels of N = 1 keep that label"):
        spectra.load_state("174YbOH X010", n_max=6).two_photon_spectrum(100_000, 0)


@pytest.mark.parametrize("options", [{"polarization": "perpendicular"}, {"parity": -1}, {"N": 2}])
def test_a_missing_label_restricts_no_line(options):
    state = spectra.State.from_operators({"a": np.diag([0, 1, 3.0])}, {"a": 100})
    assert state.two_photon_spectrum(**options).frequencies == pytest.approx([100, 200, 300])


def test_a_state_from_its_own_operators(tmp_path):
    operators = {"gap": np.diag([0.5, -0.5]), "mu": np.array([[0, 0.5], [0.5, 0]])}
    np.savez(tmp_path / "two.npz", **operators)
    (tmp_path / "two.yaml").write_text("operators: two.npz\nstark: [mu]\nconstants: {gap: 3, mu: 2e-1}\n")
    state = spectra.load_state(tmp_path / "two.yaml")
    assert state.two_photon_spectrum(20).frequencies == pytest.approx([5])
    observed = [spectra.Spectrum(E, 0, [np.hypot(3.1, 0.21 * E)], 1e-3, (0, 20)) for E in (0, 10, 20, 40)]
    best = spectra.search_candidates_MAP(state, observed, {"gap": (3, 0.3), "mu": (0.2, 0.03)})[0]
    assert best.constants == pytest.approx({"gap": 3.1, "mu": 0.21}, rel=1e-4)
    for changes, message in (
        ({"M": [1, 0]}, "'mu' mixes states of different M"),
        ({"constants": {"gap": 1}}, "'mu' has no constant"),
        ({"parity": np.eye(3)}, r"'parity' has shape \(3, 3\)"),
        ({"N2": [[0, 1j], [-1j, 0]]}, "is complex"),
        ({"N2": [[0, 1], [0, 0]]}, "N2 is not Hermitian"),
    ):
        with pytest.raises(InputError, match=message):
            spectra.State.from_operators(operators, **{"constants": {"gap": 1, "mu": 1}, **changes})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state: 173YbOH X010\nconstants: {gama: 1}", "unknown constant 'gama'; did you mean 'gamma'"),
        ("state: 173YbOH X010\nconstants: {q_lD: 1}", "the original code's name for q"),
        ("state: 174YbF X\nconstants: {q: 1}", "unknown constant 'q'"),
        ("state: 174YbF X\nconstants:\n  B: 7,2", "B is '7,2'"),
        ("state: 173YbOH X01", "did you mean '173YbOH X010'"),
        ("state: 173YbOH X010\nn_max: 30", "the limit is 6,000"),
        ("spins: [5/2, 1/2, 1/2]\nconstants: {B: 1}", "up to two nuclear spins"),
        ("l: 2\nconstants: {B: 1}", "l is 2"),
        ("constant: {B: 1}", "did you mean 'constants'"),
        ("format_version: 2", "upgrade speedproof"),
    ],
)
def test_a_bad_state_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        spectra.load_state(tmp_path / "bad.yaml")
