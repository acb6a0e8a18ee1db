"""The job `simulate`: built-in SDEs and a user's, as cases of the workflow."""

import numpy as np
import pytest
import yaml
from scipy import optimize, special

from speedproof import InputError, SpeedproofWarning, device, particles
from speedproof.particles.jobs import models
from speedproof.particles.workload import Particles

from harness.running import run_and_summarize
from support import DEVICES, ROOT, script

DECAY = {"job": "simulate", "x0": 1, "drift": "-x", "sigma": 1, "T": 1, "Nt": 4}


def prepare(case):
    Particles().check_case(case)
    return Particles().prepare(case, np.random.default_rng(0))


def documented_case():
    text = (ROOT / "docs" / "particles-files.md").read_text().partition("### Simulating an SDE")[2]
    return yaml.safe_load(text.partition("```yaml")[2].partition("```")[0])["workloads"]["particles"]["cases"]["escape"]


def test_built_in_sdes_and_a_users_run_in_the_workflow(tmp_path):
    np.savez(tmp_path / "mine.npz", x0=np.zeros((700, 2)), stiffness=np.linspace(1, 2, 700))
    mine = {key: value for key, value in documented_case().items() if key not in ("x0", "num_particles", "parameters")}
    cases = {
        "mine": {**mine, "input": {"x0": "mine.npz", "k": "mine.npz"}, "arrays": {"k": "stiffness"}},
        "kuramoto": {"num_particles": "1e3"},
        "lq_5e3": {"nodes": 16, "Nt": 2},
    }
    section = {"cases": cases, "only": list(cases)}
    summary, rows = run_and_summarize(tmp_path, "particles", gpu="off", workloads={"particles": section})
    for name in cases:
        row = rows["particles", name, "cpu"]
        assert row["valid"], row["message"]
        assert not any(comparison.get("warning") for comparison in row["comparisons"])
    assert rows["particles", "kuramoto", "cpu"]["checks"]["As theory says"]
    kinds = [figure["kind"] for figure in summary["figures"]["particles"]]
    assert sorted(kinds) == ["lines"] * 4 + ["maps"] * 3


def test_the_documented_case_is_the_call_that_it_spells():
    outputs = Particles().cpu(prepare({**documented_case(), "seed": 3}))
    expected = particles.simulate(
        [0, 0],
        ["y", "-2*max(x, 0) - 0.5*y"],
        [0, 1],
        T=5,
        Nt=200,
        num_particles=10_000,
        seed=3,
        bounds={"x": (-2, 2)},
        boundary="absorbing",
        averages=["(x**2 + y**2) / 2"],
        marginals={"x": np.linspace(-2, 2, 41)},
    )
    np.testing.assert_array_equal(outputs["positions"], expected.positions)
    np.testing.assert_array_equal(outputs["exit_times"], expected.exit_times)
    np.testing.assert_array_equal(outputs["marginals"], expected.marginals["x"])
    np.testing.assert_array_equal(outputs["averages"].T, list(expected.averages.values()))


def test_the_kuramoto_theory_has_the_known_limits(monkeypatch):
    # Without noise, Ott and Antonsen's equation r' = (K/2 - spread) r - K/2 r³ is logistic in r².
    times = np.linspace(0, 0.5, 5)
    monkeypatch.setattr(models, "_SIGMA", 0)
    squares = 0.75 / (1 + (0.75 / 0.3**2 - 1) * np.exp(-3 * times))
    np.testing.assert_allclose(models.kuramoto_order(times), np.sqrt(squares), rtol=1e-5)

    # With one frequency, the density tends to von Mises's, whose r is I1(K r / D) / I0(K r / D). Here D is 1/2.
    monkeypatch.setattr(models, "_SIGMA", 1)
    monkeypatch.setattr(models, "_SPREAD", 0)
    settled = optimize.brentq(lambda r: special.i1(8 * r) / special.i0(8 * r) - r, 0.1, 1)
    assert models.kuramoto_order(np.array([0, 20.0]))[-1] == pytest.approx(settled, rel=1e-5)


def test_the_kuramoto_check_notices_a_wrong_coupling():
    data = prepare(dict(Particles.cases["kuramoto"]))
    assert Particles().check(data, Particles().cpu(data))["As theory says"]
    weaker = {**data, "arguments": data["arguments"].replace('"K": 4.0', '"K": 3.2')}
    assert not Particles().check(data, Particles().cpu(weaker))["As theory says"]


def test_a_run_that_diverges_is_invalid():
    data = prepare({**DECAY, "drift": "log(x - 2)"})
    with pytest.warns(SpeedproofWarning, match="diverged"):
        assert Particles().check(data, Particles().cpu(data))["None diverged"] is False


@pytest.mark.parametrize("name", ["lorenz", "kuramoto"])
@pytest.mark.parametrize("backend", DEVICES)
def test_a_device_does_at_least_the_counted_work(backend, name):
    data = prepare({**Particles.cases[name], "num_particles": 100, "record_every": 100})
    outputs = Particles().cuda(data, device.get_device(backend))
    np.testing.assert_array_equal(outputs["positions"], Particles().cpu(data)["positions"])
    work, counts = Particles().work(data), device.counters()[backend]
    for key in ("launches", "upload_bytes", "download_bytes"):
        assert 0 < getattr(work, key) <= getattr(counts, key)


def test_the_size_and_the_flops_of_the_lorenz_case():
    data = prepare(dict(Particles.cases["lorenz"]))
    assert Particles().size(data) == (20_000 * 400 * 3, "updates")
    # The drift takes 8 and each axis's step 5, and 2 add up the coordinates to notice a divergence.
    assert 8 + 3 * 4 <= Particles().work(data).flops / (20_000 * 400) <= 8 + 3 * 5 + 2 + 2


def test_a_sample_has_its_own_particles_and_no_case_is_split():
    data = prepare({**DECAY, "x0": list(range(1100)), "sigma": 0, "drift": "k", "parameters": {"k": list(range(1100))}})
    sample = Particles().select(data, np.array([1, 2]))
    np.testing.assert_array_equal(Particles().cpu(sample)["positions"][:, 0], 2 * np.arange(512, 1100))
    with pytest.raises(InputError, match="runs as one job"):
        Particles().check_shards(data)


def test_the_reports_findings_stay_about_the_solver():
    ordinary = [name for name, case in Particles.cases.items() if isinstance(case, dict)]
    for names in (ordinary, *Particles.scales.values()):
        assert "job" not in Particles.cases[[name for name in names if name in ordinary][-1]]


def test_a_case_needs_neither_pydantic_nor_ruamel():
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["pydantic", "ruamel", "ruamel.yaml"]))
        import numpy as np
        from speedproof.particles.workload import Particles

        print(Particles().size(Particles().prepare({DECAY!r} | dict(num_particles="1e5"), np.random.default_rng(0)))[0])
    """
    assert int(script(code)) == 400_000


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"job": "simulat"}, "did you mean 'simulate'"),
        ({"job": "simulate"}, "give x0, drift"),
        ({"drift": "-x"}, "drift is a key of job: simulate"),
        ({**DECAY, "bandwidth": 1}, "bandwidth is a key of job: solve"),
        ({**DECAY, "sheme": "euler"}, "did you mean 'scheme'"),
        ({**DECAY, "drift": "-k*x"}, "'k'"),
        ({**DECAY, "x0": "start.npy"}, "the file of x0 goes under input"),
        ({**DECAY, "input": "start.npy"}, "x0 is under input, and also has a value"),
        ({**DECAY, "input": ["a.npy"]}, "input must look like"),
        ({**DECAY, "arrays": {"k": "a"}}, "input has no file for it"),
        ({"job": "simulate", "problem": "lorentz"}, "lorenz"),
        ({"job": "simulate", "problem": "lorenz", "T": 9}, "T is fixed in a built-in problem"),
        ({"job": "simulate", "problem": "lorenz", "num_particles": 0}, "num_particles"),
        ({"job": "simulate", "problem": "kuramoto", "Nt": "many"}, "Nt"),
    ],
)
def test_a_bad_case_is_refused_before_any_job(case, message):
    with pytest.raises(InputError, match=message):
        Particles().check_case(case)
