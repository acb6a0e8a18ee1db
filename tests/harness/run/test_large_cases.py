"""Large cases: a sample is compared with the reference, and the whole with `cpu`."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from speedproof import InputError, LargeCase
from speedproof.device import get_device
from speedproof.device.hardware.probe import Probe
from speedproof.harness.contract import registry
from speedproof.harness.plan import planner
from speedproof.harness.plan.planner import fit_to_machine, make_plan
from speedproof.harness.results.machine import describe_machine
from speedproof.harness.results.measurements import GpuCard
from speedproof.harness.results.status import write_status
from speedproof.harness.results.step import CPU, GATHERED, GPU
from speedproof.harness.results.summarize import summarize
from speedproof.harness.run import benchmark, prepare
from speedproof.harness.run.worker import run_job
from speedproof.report import write_report

from harness.running import append_code, plan_for, run_here

SQUARES = """
import numpy as np
from speedproof import LargeCase, Tolerance, Variant, Workload
from speedproof.device import Kernel

SQUARE = Kernel('extern "C" __global__ void f(double* x, double* y) { int i = blockIdx.x; y[i] = x[i] * x[i]; }', "f")
ERRORS = {}  # By method: the item of the whole case that it gets wrong, and by how much.
CALLS = []  # Each call's method, and its number of items.

def finish(method, y):
    CALLS.append((method, len(y)))
    if method in ERRORS and len(y) == 100:
        item, error = ERRORS[method]
        y[item] += error
    return {"y": y}

class Squares(Workload):
    name = "squares"
    cases = {"small": {"n": 5}, "huge": LargeCase({"n": 100}, sample=4, memory_gb=8)}
    tolerances = {"y": Tolerance(atol=1e-3)}
    errors, calls = ERRORS, CALLS

    def prepare(self, case, rng):
        return {"x": rng.uniform(1, 2, case["n"])}

    def reference(self, data):
        return finish("reference", data["x"] ** 2)

    def cpu(self, data, name="cpu"):
        return finish(name, data["x"] * data["x"])

    def cuda(self, data, device):
        y = device.empty(len(data["x"]))
        device.launch(SQUARE, len(y), 1, device.upload(data["x"]), y)
        return finish("cuda", device.download(y))

    def count(self, data):
        return len(data["x"])

    def select(self, data, indices):
        return {"x": data["x"][indices]}
"""
UNSAMPLED_ITEM = 50


@pytest.fixture
def squares(tmp_path):
    file = tmp_path / "squares.py"
    file.write_text(SQUARES)
    return file


@pytest.fixture
def run_on_gpu(squares, monkeypatch):
    """Run the jobs in this process, with the emulator in the place of a GPU. Give the rows of the large case."""
    monkeypatch.setattr(benchmark, "get_device", lambda backend: get_device("emulated"))
    monkeypatch.setattr(benchmark, "describe_gpu", lambda: GpuCard("Pretend"))

    def run(errors=None, only=("huge",), **settings):
        plan = plan_for(squares.parent, squares, workloads={"squares": {"only": list(only)}}, **settings)
        workload = registry.load(str(squares))["squares"]
        workload.errors.update(errors or {})
        for folder, job in plan.jobs():
            folder.mkdir(parents=True, exist_ok=True)
            gpu = Probe("usable") if job.uses_gpu else None
            write_status(folder, job.step, job.key, run_job(job, folder, gpu, workload))
        summary = summarize(plan.outline(), plan.outdir, describe_machine())
        rows = {row.variant.replace("default", row.backend): row for row in summary.runs if row.case == "huge"}
        assert UNSAMPLED_ITEM not in rows["reference"].sample.indices
        return summary, rows, workload.calls

    return run


@pytest.mark.emulator
def test_the_reference_runs_only_the_sample_and_gets_no_time(run_on_gpu, tmp_path):
    summary, rows, calls = run_on_gpu(only=("small", "huge"))
    assert summary.passed
    assert max(items for method, items in calls if method == "reference") == 5
    assert (rows["reference"].seconds, rows["reference"].timings) == (None, ())
    assert [comparison.against for comparison in rows["cpu"].comparisons] == [None]
    assert [comparison.against for comparison in rows["cuda"].comparisons] == [None, "cpu"]
    assert rows["cuda"].coverage.checked_calls > 0
    assert not rows["cuda"].coverage.repeats_inputs

    huge = summary.cases[1]
    assert (huge.speedups["algorithm"], huge.speedups["total"]) == (None, None)
    assert rows["cuda"].baseline.backend == "cpu"
    assert huge.speedups["hardware"] == pytest.approx(np.median(rows["cuda"].baseline.samples) / rows["cuda"].seconds)
    assert (huge.size.count, huge.work.download_bytes) == (800, 800)

    report = write_report(tmp_path / "results")
    text = report.with_suffix(".md").read_text()
    assert "Passed: every result is valid" in text
    assert "The algorithm gave" in text  # That is of the small case.
    assert "it ran only 4 of the 100 items" in text
    assert "the whole result was compared with cpu" in text
    with report.with_suffix(".csv").open() as file:
        lines = {line["backend"]: line for line in csv.DictReader(file) if line["case"] == "huge"}
    assert [line["verdict"] for line in lines.values()] == ["ran a sample", "valid on a sample", "valid against cpu"]
    assert lines["reference"]["seconds"] == lines["cuda"]["total_speedup"] == ""


@pytest.mark.emulator
def test_an_error_outside_the_sample_is_caught_by_the_comparison_with_cpu(run_on_gpu, squares):
    append_code(squares, 'Squares.variants = {"other": Variant("cpu", {"name": "other"})}\n')
    summary, rows, _ = run_on_gpu({"cuda": (UNSAMPLED_ITEM, 0.01), "other": (UNSAMPLED_ITEM, 0.01)})
    assert not summary.passed
    assert rows["cpu"].valid
    for row in (rows["cuda"], rows["other"]):
        on_sample, against_cpu = row.comparisons
        assert (row.valid, on_sample.problem) == (False, None)
        assert against_cpu.max_error == pytest.approx(0.01)
        assert row.message.startswith("on the whole case, with cpu as the reference")
        assert f"at [{UNSAMPLED_ITEM}]" in row.message
    assert summary.cases[0].speedups["hardware"] is None


@pytest.mark.parametrize(("item", "error", "message"), [(99, 0.01, "at [99]"), (UNSAMPLED_ITEM, np.nan, "a NaN")])
def test_a_faulty_cpu_stands_in_for_nothing(run_on_gpu, item, error, message):
    _, rows, _ = run_on_gpu({"cpu": (item, error), "cuda": (item, error)})
    assert rows["cpu"].valid is False
    assert message in rows["cpu"].message
    assert (rows["cuda"].status, rows["cuda"].valid) == ("skipped", None)


@pytest.mark.emulator
def test_errors_within_the_tolerance_of_cpu_do_not_add_up(run_on_gpu):
    _, rows, _ = run_on_gpu({"cpu": (0, 8e-4), "cuda": (0, 16e-4)})
    assert (rows["cpu"].valid, rows["cuda"].valid) == (True, False)
    assert rows["cuda"].message.startswith("on the sample")


@pytest.mark.emulator
def test_a_large_cases_own_tolerance_is_for_the_comparison_with_cpu(run_on_gpu, squares):
    append_code(squares, 'Squares.cases["huge"].tolerances["y"] = Tolerance(atol=1e-6)\n')
    _, rows, _ = run_on_gpu({"cpu": (0, 1e-4), "cuda": (0, 2e-4)})
    assert rows["cpu"].valid
    assert [bool(comparison.problem) for comparison in rows["cuda"].comparisons] == [False, True]


@pytest.mark.emulator
def test_items_without_rows_are_run_again_as_a_case_of_their_own(run_on_gpu, squares, tmp_path):
    append_code(squares, "Squares.rows = lambda self, data, outputs, indices: None\n")
    _, rows, calls = run_on_gpu({"cuda": (UNSAMPLED_ITEM, 0.01)})
    assert rows["cpu"].sample.is_rerun
    assert set(np.diff(rows["cpu"].sample.indices)) == {1}
    assert {("cpu", 4), ("cuda", 4)} <= set(calls)
    assert (rows["cpu"].valid, rows["cuda"].valid) == (True, False)
    assert "were run as a separate case" in write_report(tmp_path / "results").read_text()


def test_a_slow_prepare_is_not_repeated_and_nothing_large_is_emulated(squares, monkeypatch):
    monkeypatch.setattr(prepare, "_MAX_SECONDS_TO_DRAW_AGAIN", 0)
    plan = plan_for(squares.parent, squares, workloads={"squares": {"only": ["huge"]}})
    run_here(plan)
    _, cpu, cuda = summarize(plan.outline(), plan.outdir, describe_machine()).runs
    assert cpu.valid
    assert cpu.coverage.repeats_inputs
    assert (cuda.status, cuda.message) == ("skipped", "no GPU, and a large case is not emulated")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"scale": "smoke"}, ["small"]),
        ({"scale": "default"}, ["small"]),
        ({"scale": "check"}, ["small", "huge"]),
        ({"scale": "full", "large_case_gb": 8}, ["small", "huge"]),
        ({"scale": "full", "large_case_gb": 7.9}, ["small"]),
        ({"large_case_gb": 0, "workloads": {"squares": {"only": ["huge"]}}}, ["huge"]),
    ],
)
def test_the_scale_and_the_memory_select_the_large_cases(squares, settings, names):
    assert [case.name for case in plan_for(squares.parent, squares, **settings).cases] == names


@pytest.mark.parametrize(("gpu_gb", "host_gb", "left_out"), [(80, 128, False), (6, 128, True), (80, 6, True)])
def test_a_small_card_or_a_small_host_leaves_a_case_out(squares, monkeypatch, gpu_gb, host_gb, left_out):
    monkeypatch.setattr(planner, "host_memory_bytes", lambda: host_gb * 1e9)
    config = plan_for(squares.parent, squares, scale="check").config
    assert make_plan(fit_to_machine(config, gpu_gb * 1e9)).left_out.count("squares / huge") == left_out
    assert make_plan(fit_to_machine(replace(config, large_case_gb=100), gpu_gb * 1e9)).left_out == ()


def test_a_large_case_is_sharded_only_in_production(squares):
    small, huge = plan_for(squares.parent, squares, scale="full", shards=2).cases
    assert (GATHERED in small.jobs, GATHERED in huge.jobs) == (True, False)
    assert list(huge.jobs).index(CPU) < list(huge.jobs).index(GPU)
    assert GATHERED in plan_for(squares.parent, squares, scale="full", shards=2, mode="production").cases[1].jobs


def test_a_large_case_needs_cpu_and_items(squares):
    append_code(squares, "del Squares.cpu\n")
    with pytest.raises(InputError, match="case huge: a LargeCase needs the workload's methods cpu"):
        plan_for(squares.parent, squares, scale="full")


@pytest.mark.parametrize(
    "arguments", [{"parameters": 5}, {"sample": 1}, {"memory_gb": -1}, {"tolerances": {"y": 1e-3}}], ids=str
)
def test_a_bad_large_case_is_refused(arguments):
    with pytest.raises(InputError, match=f"LargeCase: {next(iter(arguments))}"):
        LargeCase(**{"parameters": {}, **arguments})


@pytest.mark.parametrize(
    ("workload", "case", "changes", "is_rerun"),
    [
        ("fde", "passages_1e5", {"documents": 520, "min_tokens": 2, "tokens": 4, "num_repetitions": 2}, False),
        ("fde", "maxsim_2e4", {"documents": 300, "queries": 2, "min_tokens": 2, "tokens": 4}, False),
        ("fde", "search_1e4", {"documents": 330, "queries": 20, "dimension": 8}, False),
        ("particles", "lq_1e7", {"num_particles": 9000, "nodes": 32, "Nt": 4}, True),
        ("particles", "lorenz_2e6", {"num_particles": 9000, "Nt": 200, "record_every": 50}, True),
        ("painn", "water_10125", {"water_side": 2, "repeats": 2, "features": 16}, False),
        ("painn", "md_replicas_256", {"molecules": 7, "atoms": 4, "features": 16, "steps": 3}, False),
        ("spectra", "search_1e4", {"state": "174YbOH X010", "n_samples": 40, "top_k": 2}, False),
        ("grids", "programs_1e6", {"tasks": 14, "programs": 110}, False),
    ],
)
def test_each_workloads_large_case_passes_when_made_small(tmp_path, workload, case, changes, is_rerun):
    section = {"only": [case], "cases": {case: changes}}
    timing = {"budget_seconds": 0, "min_repeats": 1}
    plan = plan_for(tmp_path, workload, scale="check", gpu="off", timing=timing, workloads={workload: section})
    run_here(plan)
    reference, cpu, _ = summarize(plan.outline(), plan.outdir, describe_machine()).runs
    assert (reference.valid, cpu.valid) == (True, True), (reference.message, cpu.message)
    assert len(cpu.sample.indices) < cpu.sample.items
    assert cpu.sample.is_rerun == is_rerun
    assert not any(comparison.warning for comparison in cpu.comparisons)
