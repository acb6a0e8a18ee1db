"""`speedproof compare`, and the advice, on real runs with planted sleeps and on made-up ones."""

import csv
import json

import pytest

from speedproof import InputError
from speedproof.harness import config, workflow
from speedproof.harness.plan import Plan
from speedproof.report import answers, results
from speedproof.report.comparison import compare

import made_up
from support import python

PLANTED = """
import os, time
import numpy as np
from speedproof import Work, Workload
from speedproof.device import stage

class Planted(Workload):
    name = "planted"
    cases = {"one": {}}
    stage_kinds = {"Slow *": "fft"}

    def prepare(self, case, rng):
        return {"x": np.arange(100.0)}

    def reference(self, data):
        with stage("First"):
            time.sleep(0.002)
        with stage("Slow one"):
            time.sleep(0.048 + 0.05 * ("TWOFOLD" in os.environ))
        with stage("Last"):
            return {"y": data["x"][:10] + np.ones(2**20)[0]}

    def size(self, data):
        return len(data["x"]), "values"

    def work(self, data):
        return Work(flops=10)
"""


def test_a_planted_stage_ranks_first_and_a_planted_slowdown_fails_where_a_rerun_passes(tmp_path, monkeypatch):
    def run(name):
        timing = {"budget_seconds": 0, "min_repeats": 7}
        settings = {"run": [str(tmp_path / "planted.py")], "outdir": str(tmp_path / name), "timing": timing}
        return workflow.run_directly(Plan(config.load(None, settings)), 120)

    (tmp_path / "planted.py").write_text(PLANTED)
    (section,), _ = results.sections(run("a")), run("b")
    monkeypatch.setenv("TWOFOLD", "1")
    run("slow")
    assert answers.attack(section.main).startswith("Attack “Slow one” first")
    assert "cuFFT" in answers.attack(section.main)
    assert section.runs[0]["timings"][0]["busy"] < 0.9  # It sleeps.
    record = section.main.record
    assert record["size"] == {"count": 100, "unit": "values"}
    assert [record["work"][key] for key in ("flops", "upload_bytes", "download_bytes", "bytes")] == [10, 800, 80, 880]
    assert section.runs[0]["timings"][0]["added_bytes"] == pytest.approx(8 * 2**20, rel=0.3)

    same = python("-m", "speedproof", "compare", "a", "b", cwd=tmp_path)
    assert (same.returncode, same.stdout, same.stderr) == (0, "No regression beyond the noise and 40%: 1 same.\n", "")
    slower = python("-m", "speedproof", "compare", "a", "slow/summary.json", "--csv", "t.csv", cwd=tmp_path)
    assert (slower.returncode, "SLOWER" in slower.stdout) == (1, True)
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (row["workload"], row["finding"], row["regression"]) == ("planted", "slower", "true")
    assert [change.finding for change in compare(tmp_path / "slow", tmp_path / "a", 40).changes] == ["faster"]


def on_gpu(*factors):
    def edit(case, statuses):
        statuses["gpu"]["timings"] = [{"threads": 8, "samples": [made_up.ON_GPU[case] * one for one in factors]}]

    return edit


def setting(step, **values):
    return lambda case, statuses: statuses.update({step: {**statuses[step], **values}})


@pytest.mark.parametrize(
    ("how", "findings", "regressions"),
    [
        ({}, {}, 0),
        ({"edit": on_gpu(2, 2.1, 1.9)}, {"cuda": "slower"}, 1),
        ({"edit": on_gpu(1.3, 1.3, 1.3)}, {}, 0),
        (
            {"edit": on_gpu(1, 3, 3, 3, 3, 3, 3, 3, 3)},
            {"cuda": "within the noise"},
            0,
        ),  # Its fastest call is as before.
        ({"edit": on_gpu(0.5, 0.5, 0.5)}, {"cuda": "faster"}, 0),
        ({"edit": setting("gpu.verdict", valid=False)}, {"cuda": "invalid"}, 1),
        ({"edit": setting("gpu", status="failed")}, {"cuda": "failed"}, 1),
        ({"gpu": None}, {"cuda": "not validated"}, 0),
        ({"edit": setting("prepare", parameters={})}, dict.fromkeys(("reference", "cpu", "cuda"), "other inputs"), 0),
        ({"cases": ["small", "large"]}, dict.fromkeys(("reference", "cpu", "cuda"), "added"), 0),
    ],
)
def test_each_change_is_named(tmp_path, how, findings, regressions):
    made_up.run(tmp_path / "a", gpu="Tesla T4", cases=["small"])
    made_up.run(tmp_path / "b", **{"gpu": "Tesla T4", "cases": ["small"], **how})
    found = compare(tmp_path / "a", tmp_path / "b", 40)
    changed = {one.key[2]: one.finding for one in found.changes if one.key[3] == "default" and one.finding != "same"}
    assert (changed, found.regressions) == (findings, regressions)


@pytest.mark.parametrize(
    ("factor", "pace", "busy", "finding"),
    [
        (1.7, 1.7, 1, "within the noise"),
        (3.4, 1.7, 1, "slower"),
        (2, 1.7, 0, "slower"),  # It waits, so the pace is no excuse.
        (2 / 1.7, 1 / 1.7, 1, "slower"),
        (1, 1 / 1.7, 1, "same"),  # Memory is its limit, so a faster core didn't help.
    ],
)
def test_the_machines_own_pace_is_taken_out(tmp_path, factor, pace, busy, finding):
    for name, (seconds, yardstick) in {"a": (1, 1), "b": (factor, pace)}.items():
        timing = {"threads": 1, "samples": [seconds] * 3, "yardstick": yardstick, "busy": busy}
        made_up.run(tmp_path / name, cases=["small"], edit=setting("reference", timings=[timing]))
    assert compare(tmp_path / "a", tmp_path / "b", 40).changes[0].finding == finding


def test_other_hardware_is_warned_of_and_names_stay_text(tmp_path):
    for folder, processor in (("a", "One"), ("b", "Two\x1b[2J")):
        made_up.run(tmp_path / folder, name="=1+1\x1b[2J", processor=processor)
    done = python("-m", "speedproof", "compare", "a", "b", "--all", "--csv", "t.csv", cwd=tmp_path)
    assert (done.returncode, done.stderr[:40]) == (0, "warning: the hardware differs. A: One, 4")
    assert ("=1+1" in done.stdout, "\x1b" in done.stdout + done.stderr) == (True, False)
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith("'=1+1")

    refused = python("-m", "speedproof", "compare", "a", "b", "--csv", "a/summary.json", cwd=tmp_path)
    assert (refused.returncode, json.loads((tmp_path / "a/summary.json").read_text())["passed"]) == (2, True)


def test_a_fault_that_both_runs_have_is_no_regression_but_is_warned_of(tmp_path):
    made_up.run(tmp_path, edit=setting("cpu.verdict", valid=False))
    found = compare(tmp_path, tmp_path, 40)
    assert (found.regressions, found.warnings[0][:14]) == (0, "B did not pass")


def test_runs_with_nothing_in_common_are_refused(tmp_path):
    for name in "ab":
        made_up.run(tmp_path / name, name=name)
    with pytest.raises(InputError, match="no case in common"):
        compare(tmp_path / "a", tmp_path / "b", 40)
