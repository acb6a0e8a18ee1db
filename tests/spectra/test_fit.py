import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from speedproof import InputError, device, spectra
from speedproof.errors import SpeedproofWarning
from speedproof.spectra import Spectrum, job, synthetic
from speedproof.spectra.dispatch import Evaluator
from speedproof.spectra.problem import problem_of

from support import BACKENDS, DEVICES, NO_GPU, QUICK, ROOT, python, rows_of

EXAMPLE = ROOT / "data" / "spectra"
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def small(seed=0):
    state, deviations = spectra.load_state("174YbOH X010"), {"gamma": 1, "q": 0.3, "p": 1, "d": 0.02}
    return synthetic.trial(np.random.default_rng(seed), state, deviations, (5, 120), ((0, 0), (20, 5), (60, 10)))


def worst(candidate, truth):
    return max(abs(candidate.constants[name] - value) / candidate.errors[name] for name, value in truth.items())


def formula(trial, constants, **options):
    loss = sum(((constants[name] - mean) / sd) ** 2 / 2 for name, (mean, sd) in trial.priors.items())
    for one in trial.observed:
        lines = (
            trial.state.with_constants(constants)
            .two_photon_spectrum(one.E, one.B, backend="reference", **options)
            .frequencies
        )
        mixture = 0.95 / len(one.peaks) * stats.norm.pdf(one.peaks[:, None], lines, one.sigma[:, None]).sum(axis=1)
        loss -= np.log(mixture + 0.05 / (one.window[1] - one.window[0])).sum()
    return loss


@every_backend
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"parity": "both", "polarization": "parallel"},
        {"N": [1, 2], "parity": -1},
        {"levels": ((0, 11), (12, 23)), "polarization": "perpendicular"},
    ],
)
def test_the_loss_is_the_formula(backend, options):
    trial, rng = small(), np.random.default_rng(1)
    uneven = [
        Spectrum(one.E, one.B + 1, one.peaks[::-1], rng.uniform(0.03, 0.5, len(one.peaks)), one.window)
        for one in trial.observed
    ]
    trial = replace(trial, observed=uneven)
    points = [trial.truth, *({name: rng.normal(*prior) for name, prior in trial.priors.items()} for _ in range(8))]
    found = spectra.total_loss_MAP(trial.state, trial.observed, trial.priors, points, backend=backend, **options)
    np.testing.assert_allclose(found, [formula(trial, point, **options) for point in points], rtol=0, atol=1e-6)


@every_backend
@pytest.mark.parametrize("make", [small, lambda: synthetic.trial(np.random.default_rng(0))])
def test_the_gradient_is_the_losss_and_the_cut_hardly_shows(backend, make):
    trial = make()
    problem = problem_of(trial.state, trial.observed[:2], trial.priors, None, 0.05, {})
    point, step = (
        np.array([list(trial.truth.values())]),
        1e-5 * problem.deviations * np.cos(np.arange(len(trial.truth))),
    )
    model = Evaluator(problem, backend, 1)
    loss, gradient, curvature = model.losses(np.concatenate([point, point + step, point - step]), 0.02, True, True)
    assert gradient[0] @ step == pytest.approx((loss[1] - loss[2]) / 2, rel=1e-4)
    np.testing.assert_allclose(
        curvature[0], Evaluator(problem, "reference", 1).losses(point, 0.02, True)[2][0], rtol=1e-6, atol=1e-6
    )
    assert model.losses(point, 0.02)[0] == pytest.approx(loss[0], abs=0.5)


def test_the_standard_test():
    found = []
    for seed in range(20):
        trial = synthetic.trial(np.random.default_rng(seed))
        best = spectra.search_candidates_MAP(trial.state, trial.observed, trial.priors, n_samples=200, seed=seed)[0]
        found.append([(best.constants[name] - value) / best.errors[name] for name, value in trial.truth.items()])
        assert "The data fix only a combination of gamma and gamma_G: they aren't fixed apart." in best.notes
        assert best.loss == pytest.approx(
            spectra.total_loss_MAP(trial.state, trial.observed, trial.priors, best.constants), abs=1e-5
        )
    assert (np.abs(found).max(axis=1) < 4).sum() >= 18
    assert 0.7 < np.std(found) < 1.4  # The errors are neither too small nor too large.


@every_backend
def test_every_back_end_finds_the_constants_and_the_lines(backend):
    trial = small(3)
    found = spectra.search_candidates_MAP(trial.state, trial.observed, trial.priors, 6, 2, backend=backend)
    assert worst(found[0], trial.truth) < 4
    assert found[0].loss <= formula(trial, trial.truth)
    assert found[0].loss == pytest.approx(formula(trial, found[0].constants), abs=1e-6)
    assert [one.observed for one in found[0].assignments] == np.concatenate(
        [one.peaks for one in trial.observed]
    ).tolist()
    assert all(one.line == one.upper.energies - one.lower.energies for one in found[0].assignments)
    assert found[0].unmatched <= 2


@pytest.mark.parametrize("backend", DEVICES)
def test_a_step_sends_the_candidates_and_gets_their_losses(backend):
    trial = small()
    problem = problem_of(trial.state, trial.observed, trial.priors, None, 0.05, {})
    model, points = Evaluator(problem, backend, 1), np.tile(problem.means, (5, 1))
    model.losses(points)
    device.reset_counters()
    model.losses(points, has_slopes=True)
    counts = device.counters()[backend]
    assert (counts.uploads, counts.upload_bytes, counts.downloads) == (1, points.nbytes, 1)


def test_peaks_that_no_constants_explain_make_a_failure():
    trial, rng = synthetic.trial(np.random.default_rng(0)), np.random.default_rng(0)
    noise = [Spectrum(one.E, one.B, rng.uniform(350, 520, 25), 0.05) for one in trial.observed]
    with pytest.warns(SpeedproofWarning, match=r"The fit failed: \d+ of 100 peaks match no line"):
        assert spectra.search_candidates_MAP(trial.state, noise, trial.priors)[0].failed


def test_a_tie_a_loose_constant_and_a_bound_are_noted():
    trial = small()
    priors = {**trial.priors, "d": (0, 2), "D": (0, 1e-3)}  # Lines don't show the dipole's sign.
    best, second, *_ = spectra.search_candidates_MAP(trial.state, trial.observed, priors, 200, 20)
    assert best.constants["d"] == pytest.approx(-second.constants["d"], rel=1e-3)
    assert re.search(r"don't fix D.*Candidate 2 fits about equally well, with d = ", " ".join(best.notes))
    limit = trial.truth["q"] - 0.02
    best = spectra.search_candidates_MAP(trial.state, trial.observed, trial.priors, bounds={"q": (None, limit)})[0]
    assert (best.constants["q"], "q is at a bound, so its error is only a guide." in best.notes) == (limit, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"priors": {"Q": (1, 1)}}, "priors: unknown constant 'Q'; did you mean 'q'"),
        ({"priors": {"q": 1}}, "give \\(mean, standard deviation\\)"),
        ({"priors": {"q": (1, 0)}}, "the prior deviation of q is 0"),
        ({"priors": {}}, "from 1 to 32"),
        ({"bounds": {"B": (0, 1)}}, "B has no prior"),
        ({"bounds": {"q": (1, 0)}}, "low one must be below"),
        ({"observed": [[1, 2]]}, "list of spectra.Spectrum"),
        ({"n_samples": 10**9}, "n_samples is"),
        ({"polarisation": "both"}, "did you mean 'polarization'"),
        ({"N": 9}, "has no lines"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    trial = small()
    with pytest.raises(InputError, match=message):
        spectra.search_candidates_MAP(
            **{"state": trial.state, "observed": trial.observed, "priors": trial.priors, **changes}
        )


def summary(observed):
    return [
        (one.E, one.B, *np.round(one.peaks, 9), *np.round(one.sigma, 9), *np.round(one.window, 9)) for one in observed
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRun 7, lab book p. 12\r\n\r\nScan;E field (V/cm);B field (G);Frequency (MHz);Uncertainty (MHz);Note\r\n"
        "a;20;5;401,25;0,05;weak\r\n;;;;;\r\na;20;5;410,5;0,1;\r\n\r\nb;0;0;450;0,05;\r\n",
        "Peak no.\tEz [kV/cm]\tBz [mT]\tν / GHz\tσ / kHz\n1\t0.02\t0.5\t0.40125\t50\n2\t0.02\t0.5\t0.4105\t100\n"
        "3\t0\t0\t0.45\t50\n",
        "E,B,freq,err\nV/cm,gauss,MHz,MHz\n20,5,401.25,0.05\n0,0,450,0.05\n20,5,410.5,0.1\n",
        "nu_calc_MHz nu_obs_MHz sigma_MHz Stark_V_per_cm Coil_G\n1 401.25 .05 20 5\n1 410.5 .1 20 5\n1 450 .05 0 0\n",
    ],
)
def test_peak_lists_as_labs_save_them(tmp_path, text):
    (tmp_path / "peaks.csv").write_text(text, newline="")
    expected = [
        Spectrum(20, 5, [401.25, 410.5], [0.05, 0.1], (401.25, 450)),
        Spectrum(0, 0, [450], 0.05, (401.25, 450)),
    ]
    assert summary(spectra.read_peaks(tmp_path / "peaks.csv")) == summary(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nu (furlongs),sigma (MHz)\n1,1", "unknown unit 'furlongs'"),
        ("nu (mHz),sigma (MHz)\n1,1", "unknown unit 'mHz'"),
        ("nu_obs_MHz,sigma_MHz,Bz_Oe\n1,1,1", "unknown unit 'Oe'"),
        ("frequency,sigma\n1,1", "'frequency' has no unit"),
        ("nu_MHz,E_V_per_cm\n1,1", "no column of uncertainties"),
        ("nu_MHz,f_MHz,sigma_MHz\n1,1,1", "both 'nu_MHz' and 'f_MHz'"),
        ("nu_MHz,sigma_MHz\n1,1\n2,0", "line 3: the sigma is 0"),
        ("nu_MHz,sigma_MHz\n1,1\n~2,1", "line 3, column 1: '~2'"),
        ("1,2\n3,4", "no column of frequencies"),
    ],
)
def test_a_bad_peak_list_is_named(tmp_path, text, message):
    (tmp_path / "peaks.csv").write_text(text)
    with pytest.raises(InputError, match=f"peaks.csv.*{message}"):
        spectra.read_peaks(tmp_path / "peaks.csv")


def test_the_command_fits_the_example_however_it_is_saved(tmp_path):
    clean = (EXAMPLE / "peaks.csv").read_text()
    truth = {name: float(value) for name, value in re.findall(r"(\w+) = (-?[\d.]+)", clean)}
    table = clean.partition("\n")[2].replace(",", ";").replace(".", ",").replace("scan2", "=1+1")
    (tmp_path / "lab.csv").write_text("YbOH scans\n\n" + table.replace("\n", "\n\n", 5))
    done = python("-m", "speedproof", "spectra", "fit", EXAMPLE / "state.yaml", "lab.csv", cwd=tmp_path)
    assert (done.returncode, done.stderr, "aren't fixed apart" in done.stdout) == (0, "", True)
    best = job.fit_file(str(EXAMPLE / "state.yaml"), EXAMPLE / "peaks.csv", tmp_path / "clean", {}, [], "cpu")[0]
    assert worst(best, truth) < 4
    assert json.loads((tmp_path / "lab-fit" / "fit.json").read_text())["candidates"][0]["constants"] == best.constants
    assignments = (tmp_path / "lab-fit" / "assignments.csv").read_text()
    assert (assignments.count("\n"), "\n=" in assignments) == (len(best.assignments) + 1, False)
    assert (tmp_path / "lab-fit" / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_peaks_run_in_the_workflow(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "in")
    case = {"input": {"state": "in/state.yaml", "peaks": "in/peaks.csv"}, "n_samples": 2, "top_k": 1}
    section = {"cases": {"mine": case, "hamiltonians": {"fields": 2}}, "only": ["mine", "hamiltonians"]}
    (tmp_path / "my.yaml").write_text(json.dumps({**QUICK, "gpu": "off", "workloads": {"spectra": section}}))
    done = python("-m", "speedproof", "run", "spectra", "--config", "my.yaml", cwd=tmp_path, **NO_GPU)
    assert done.returncode == 0, done.stdout + done.stderr
    summary, rows = rows_of(tmp_path / "results")
    assert rows["spectra", "mine", "cpu"]["checks"]["Fit succeeded"]
    assert [(row["valid"], row["advisory"]) for row in summary["runs"] if row["variant"] == "float32"] == [
        (False, True)
    ]
