"""Whole runs, through the commands."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from speedproof.harness import registry, workflow

from support import NO_GPU, QUICK, ROOT, python, rows_of, shared_data, stand_in_gpu

pytestmark = pytest.mark.emulator


def command(folder, *arguments, config=None, **variables):
    (folder / "my.yaml").write_text(json.dumps({**QUICK, **(config or {})}))
    return python("-m", "speedproof", *arguments, "--config", "my.yaml", cwd=folder, **{**NO_GPU, **variables})


def jobs_run(done):
    return set(re.findall(r"^(\S+ / \S+ / \S+):", done.stderr, re.MULTILINE))


@pytest.fixture
def examples(tmp_path):
    folder = tmp_path / "my folder {x}"
    shutil.copytree(ROOT / "examples", folder)
    return folder


def test_each_way_of_going_wrong_is_reported_and_only_failures_are_retried(tmp_path):
    source = Path(__file__).with_name("troubled.py")
    done = command(tmp_path, "run", source)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    summary, rows = rows_of(tmp_path / "results")
    for (workload, backend), (status, valid, message) in {
        ("in_place", "cpu"): ("ok", True, ""),
        ("missing", "cpu"): ("ok", False, "output 'z' is missing"),
        ("<b>quick</b> | $x$", "cpu"): ("ok", False, "where the reference has"),
        ("goes_bad", "cpu"): ("ok", False, "in a call after the first"),
        ("remembers", "cpu"): ("ok", False, "keeps the array that it returned as 'y'"),
        ("fails_check", "reference"): ("ok", False, "the check 'positive' failed"),
        ("crashes", "cpu"): ("failed", None, "SIGABRT"),
        ("crashes", "reference"): ("ok", True, ""),
        ("raises", "reference"): ("failed", None, "troubled.py, line 89: KeyError"),
    }.items():
        row = rows[workload, "one", backend]
        assert (row["status"], row["valid"], message in row["message"]) == (status, valid, True), row

    assert [case["workload"] for case in summary["cases"] if any(case["speedups"].values())] == ["in_place"]
    page, markdown, table = ((tmp_path / f"results/report.{kind}").read_text() for kind in ("html", "md", "csv"))
    for text in (done.stdout, page, markdown):
        assert "Not passed: 2 failed, 5 invalid." in text
    gains = {row["workload"] for row in csv.DictReader(io.StringIO(table)) if row["total_speedup"]}
    sections = [part for part in markdown.split("\n## ")[1:] if "×" in part]
    assert (gains, [part.partition(":")[0] for part in sections]) == ({"in_place"}, ["in_place"])
    assert not re.search("<b>|<script", page + markdown)
    assert not re.search(r'(src|href)="(?!data:|#)', page)

    (tmp_path / "mended").touch()
    again = command(tmp_path, "run", source)
    assert again.returncode == 1
    assert {job for job in jobs_run(again) if "raises" not in job} == {
        "crashes / one / cpu",
        "crashes / one / cpu.verdict",
    }
    assert rows_of(tmp_path / "results")[1]["crashes", "one", "cpu"]["valid"]


def test_a_users_workload_runs_and_reruns_only_what_changed(examples):
    def run(**settings):
        section = {"cases": {"large": {"n": 2000}}, **settings.pop("section", {})}
        config = {"workloads": {"smooth_cuda": section}, **settings}
        return command(examples, "run", "smooth_cuda.py", "--outdir", "out", config=config)

    done = run()
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"Report: {examples / 'out' / 'report.html'}\n")
    _, rows = rows_of(examples / "out")
    assert {key[1:]: (row["status"], row["valid"], row["seconds"] is None) for key, row in rows.items()} == {
        **{(case, backend): ("ok", True, False) for case in ("small", "large") for backend in ("reference", "cpu")},
        ("small", "emulated"): ("ok", True, True),
        ("large", "cuda"): ("skipped", None, True),
    }
    assert "Nothing in this run was measured on a GPU" in (examples / "out" / "report.html").read_text()

    bundled = python("-m", "speedproof", "run", "smooth_cuda.py", "--outdir", "out", "--config", "my.yaml",
                     "--", "--report", "bundle.html", cwd=examples)  # fmt: skip
    assert bundled.returncode == 0, bundled.stderr
    bundle = (examples / "out/bundle.html").read_text()
    assert all(text in bundle for text in ("smooth_cuda.bounds.svg", "report.csv", "most that each card could gain"))

    again = run()
    assert (again.returncode, "Nothing to be done" in again.stderr, again.stdout) == (0, True, done.stdout)

    (examples / "out/smooth_cuda/small/cpu.h5").write_bytes(b"cut short")
    assert jobs_run(run()) == {"smooth_cuda / small / cpu", "smooth_cuda / small / cpu.verdict"}

    required = run(gpu="require")
    assert required.returncode == 1
    assert {job.split(" / ")[2] for job in jobs_run(required)} == {"gpu", "gpu.verdict"}

    strict = run(gpu="off", section={"tolerances": {"y": {}}})
    assert strict.returncode == 1
    assert {job.split(" / ")[2] for job in jobs_run(strict)} == {"reference.verdict", "cpu.verdict"}

    imported = examples / "smooth.py"
    imported.write_text(imported.read_text().replace("x[2:]) / 3", "x[2:]) / 4"))
    assert run(gpu="off", scale="smoke").returncode == 1
    assert rows_of(examples / "out")[1]["smooth_cuda", "small", "cpu"]["valid"] is False


def test_slips_are_noted_and_code_outside_the_files_folder_is_tracked(examples):
    helper = examples.parent / "lib" / "factor.py"
    helper.parent.mkdir()
    helper.write_text("FACTOR = 1\n")
    source = examples / "smooth.py"
    pooled = """
import multiprocessing, sys
sys.path.insert(0, sys.path[0] + "/../lib")
from factor import FACTOR
def scaled(y):
    return y * FACTOR
def cpu(self, data):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return {"y": pool.apply_async(scaled, [self.reference(data)["y"]]).get(60)}
Smooth.cpu = cpu
"""
    source.write_text(source.read_text() + pooled)
    config = {"scale": "smoke", "workloads": {"smooth": {"cases": {"small": {"size": 5}}, "tolerances": {"docs": {}}}}}
    done = command(examples, "run", "smooth.py", config=config)
    assert done.returncode == 0, done.stdout
    assert "the config sets 'size', which prepare doesn't read" in done.stdout
    assert "unknown output 'docs'" in done.stdout

    helper.write_text("FACTOR = 1.5\n")
    done = python(
        "-m", "speedproof", "run", "smooth.py", "--config", "my.yaml", "--", "--config", "gpu=off", cwd=examples
    )
    assert (done.returncode, done.stdout.count("Not passed: 1 invalid.")) == (1, 1)


def test_ending_the_command_ends_its_jobs(examples):
    source = examples / "smooth.py"
    stall = "import os, time\nSmooth.prepare = lambda *_: (os.mkdir(f'pid-{os.getpid()}'), time.sleep(600))\n"
    source.write_text(source.read_text() + stall)
    run = subprocess.Popen([sys.executable, "-m", "speedproof", "run", "smooth.py"], cwd=examples)
    while not (started := list(examples.glob("pid-*"))):
        assert run.poll() is None
        time.sleep(0.1)
    job = psutil.Process(int(started[0].name[4:]))
    run.terminate()
    assert run.wait(60) == 143
    assert not job.is_running() or job.status() == psutil.STATUS_ZOMBIE


def test_plain_snakemake_runs_real_embeddings(tmp_path):
    case = {"input": str(shared_data("scifact/colbertv2_400docs_100queries.npz")), "num_simhash_projections": 4}
    (tmp_path / "my.yaml").write_text(
        json.dumps({**QUICK, "run": ["fde"], "workloads": {"fde": {"cases": {"scifact": case}}}})
    )
    flags = [
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "--cores",
        8,
        "--resources",
        "gpu=1",
        "--configfile",
        "my.yaml",
    ]
    done = python(*flags, "--config", "scale=smoke", cwd=tmp_path, **NO_GPU)
    assert done.returncode == 0, done.stderr
    summary, rows = rows_of(tmp_path / "results")
    assert rows["fde", "tiny", "emulated"]["valid"]
    assert round(rows["fde", "scifact", "cpu"]["checks"]["nDCG@10"], 3) == 0.787
    assert rows["fde", "scifact", "cpu"]["timings"][-1]["threads"] <= summary["provenance"]["hardware"]["cores"]
    assert "0.787" in done.stdout
    assert str(tmp_path) not in json.dumps(summary)
    assert "Nothing to be done" in python(*flags, "--config", "scale=smoke", cwd=tmp_path, **NO_GPU).stderr

    mistyped = python(*flags, "--config", "scal=smoke", cwd=tmp_path)
    assert (mistyped.returncode, mistyped.stderr.splitlines()[-1][-21:]) == (2, "did you mean 'scale'?")


def test_the_gpu_job_times_both_sides_of_the_hardware_ratio(examples):
    done = command(examples, "gpu-check", "smooth_cuda.py", "--scale", "smoke", **stand_in_gpu(), TMPDIR=str(examples))
    assert done.returncode == 0, done.stderr
    summary, rows = rows_of(examples / "results")
    row = rows["smooth_cuda", "small", "cuda"]
    assert (row["valid"], row["gpu"]["name"], row["baseline"]["backend"]) == (True, "Stand-in", "cpu")
    assert (row["counters"]["cuda"]["upload_bytes"], row["counters"]["cuda"]["launches"]) == (8000, 1)
    assert summary["cases"][0]["speedups"]["hardware"] == pytest.approx(
        sum(row["baseline"]["samples"]) / 2 / row["seconds"]
    )
    assert [phase["name"] for phase in row["phases"]] == ["Upload", "Compute", "Download", "Host"]
    (point,) = json.loads(Path(os.environ["SPEEDPROOF_CROSSOVERS"]).read_text())["points"]
    assert (point["gpu"], point["size"], point["unit"]) == ("Stand-in", 8000, "input bytes")


def test_gpu_check_needs_no_snakemake_and_says_when_there_is_no_gpu(tmp_path):
    for name in ("snakemake", "jsonschema"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    done = python("-m", "speedproof", "gpu-check", "--outdir", "out", cwd=tmp_path, PYTHONPATH=str(tmp_path), **NO_GPU)
    assert (done.returncode, "no usable GPU" in done.stderr) == (3, True)
    summary, rows = rows_of(tmp_path / "out")
    assert [key[0] for key, row in rows.items() if key[2] == "emulated" and row["valid"]] == registry.installed()
    for case in summary["cases"]:  # A bound may count no more than the CUDA code really does.
        counted = rows[case["workload"], case["case"], "emulated"]["counters"]["emulated"]
        for key in ("launches", "upload_bytes", "download_bytes"):
            assert (case["work"][key] or 0) <= counted[key], (case["workload"], key)

    rebuilt = python("-m", "speedproof", "report", "out", "--outdir", "again", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert rebuilt.returncode == 0, rebuilt.stderr
    assert (tmp_path / "again/report.html").read_bytes() == (tmp_path / "out/report.html").read_bytes()


def test_without_a_compiler_the_emulator_is_skipped_with_the_cure(examples):
    assert command(examples, "gpu-check", "smooth_cuda.py", CXX="no-such-compiler").returncode == 3
    row = rows_of(examples / "results")[1]["smooth_cuda", "small", "cuda"]
    assert (row["status"], "install g++" in row["message"]) == ("skipped", True)


def test_a_second_run_in_the_same_folder_is_refused(examples):
    held = workflow.lock(examples / "results")
    done = command(examples, "run", "smooth.py")
    held.release()
    assert (done.returncode, done.stderr) == (
        2,
        f"error: {examples}/results: another run is using this folder; wait for it, or name another.\n",
    )


def test_doctor_names_what_it_found():
    found = python("-m", "speedproof", "doctor", **stand_in_gpu())
    assert "Stand-in (sm 7.0, 4 GiB)" in found.stdout
    found = python("-m", "speedproof", "doctor", **stand_in_gpu("crash"), CXX="no-such-compiler")
    assert (found.returncode, "the probe crashed" in found.stdout, "install g++" in found.stdout) == (0, True, True)
