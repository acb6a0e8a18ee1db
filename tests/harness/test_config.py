import os

import pytest

from speedproof import InputError
from speedproof.harness import config, registry
from speedproof.harness.plan import Plan

from support import ROOT

SMOOTH = (ROOT / "examples" / "smooth.py").read_text()


@pytest.fixture
def plan(tmp_path):
    def make(text, encoding="utf-8", **flags):
        (tmp_path / "my.yaml").write_text(text, encoding)
        return Plan(config.load(tmp_path / "my.yaml", flags))

    return make


def names(plan):
    return [case.name for case in plan.cases.values()]


def test_the_defaults_pass_the_schema_and_cover_it():
    assert config.checked(config.defaults(), "defaults", []).keys() == config._schema()["properties"].keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scael: smoke", "my.yaml: unknown key 'scael'; did you mean 'scale'"),
        ("timing: {budget: 1}", "timing: unknown key 'budget'; did you mean 'budget_seconds'"),
        ("scale: smok", "scale: unknown value 'smok'; did you mean 'smoke'"),
        ("fde: {cases: {}}", "belongs under 'workloads'"),
        ("workloads: {fed: {}}", "did you mean 'fde'"),
        ("workloads: {fde: {case: {}}}", "did you mean 'cases'"),
        ("workloads: {fde: {only: [tini]}}", "did you mean 'tiny'"),
        ("workloads: {fde: {tolerances: {document: {atol: 1}}}}", "did you mean 'documents'"),
        ("workloads: {fde: {tolerances: {documents: {atoll: 1}}}}", "did you mean 'atol'"),
        ("workloads: {fde: {cases: {a: {documents: 1, num_repetition: 1}}}}", "did you mean 'num_repetitions'"),
        ("workloads: {fde: {cases: {a: {inptu: x}}}}", "did you mean 'input'"),
        ("workloads: {fde: {cases: {a: {input: gone.npz}}}}", "gone.npz: no such file"),
        ("workloads: {fde: {cases: {tiny: {num_simhash_projections: 40}}}}", "case tiny: .*output size"),
        ("workdir: nowhere", "nowhere is not a folder"),
        ("timing: {budget_seconds: .nan}", "'nan' is not a number"),
        ("seed: 1.5", "seed: 1.5 is not a whole number"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is given twice"),
        ("timing:\n\tmin_repeats: 1", "line 2: .*tabs"),
        ("- scale", "is not a mapping"),
        ("format_version: 2", "upgrade speedproof"),
        ("run: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [*a]", "nested over 32"),
    ],
)
def test_mistakes_are_refused_with_the_nearest_right_name(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ordinary_typing_means_what_it_says(plan, encoding):
    text = "gpu: off\r\nscale: Smoke\r\nrun: fde\r\ntiming:\r\nworkloads: {fde: {tolerances: {queries: {atol: 1e-4}}}}"
    (case,) = plan(text, encoding).cases.values()
    assert case.gpu_is_off
    assert case.jobs["cpu.verdict"].options["tolerances"]["queries"]["atol"] == 0.0001


def test_scales_and_added_cases_select_what_runs(plan, tmp_path):
    (tmp_path / "smooth.py").write_text(SMOOTH)
    assert names(plan("run: [smooth.py]")) == ["small", "large"]
    assert names(plan("run: [smooth.py]", scale="smoke")) == ["small"]
    added = "run: [smooth.py]\nworkloads:\n  smooth:\n    cases: {2024: {n: 1e3}}\n"
    assert names(plan(added, scale="smoke")) == ["small", "2024"]
    (case,) = plan(added + "    only: [2024]").cases.values()
    assert repr(case.jobs["prepare"].options["changes"]) == "{'n': 1000}"
    assert "large" in set(names(plan("scale: full"))) - set(names(plan("")))


def test_a_change_reaches_just_the_jobs_that_depend_on_it(plan, tmp_path):
    (tmp_path / "a.npz").touch()
    base = "workloads:\n  fde:\n    only: [tiny, mine]\n    cases: {mine: {input: a.npz}}\n"

    def keys(text):
        own = [case for case in plan(text).cases.values() if case.name in ("tiny", "mine")]
        return {(case.name, step): job.key for case in own for step, job in case.jobs.items()}

    before = keys(base)

    def changed(text):
        return {name for name, key in keys(text).items() if key != before[name]}

    assert changed(base + "gpu: require") == set()
    assert changed(base + "    tolerances: {queries: {atol: 1}}") == {name for name in before if "verdict" in name[1]}
    assert changed(base + "timing: {min_repeats: 5}") == {name for name in before if name[1] != "prepare"}
    assert changed(base + "seed: 1") == set(before)
    os.utime(tmp_path / "a.npz", (0, 0))  # As when an older file is moved into its place.
    assert changed(base) == {name for name in before if name[0] == "mine"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "smooth"', "name = smooth", "w.py, line 9: NameError"),
        ("def cpu(self, data):", "def cpu(self, data)", "w.py, line 19: SyntaxError"),
        ("def cpu", "def gpu", "the method cuda"),
        ('name = "smooth"', "", "needs a name"),
        ("def reference", "def referense", "did you mean 'reference'"),
        ("tolerances =", "tolerance =", "did you mean 'tolerances'"),
        ("Tolerance(atol=1e-5)", "1e-5", "tolerances must look like"),
        ("atol=1e-5", "atol=-1", "line 11: Tolerance: atol is -1"),
        ("Smooth(Workload)", "Smooth", "defines no subclass"),
    ],
)
def test_a_mistake_in_a_workload_file_is_named(tmp_path, old, new, message):
    (tmp_path / "w.py").write_text(SMOOTH.replace(old, new))
    with pytest.raises(InputError, match=message):
        registry.load(str(tmp_path / "w.py"))
