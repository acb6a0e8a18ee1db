"""`speedproof gpu-check`: on a bare machine without a GPU, and with a stand-in for one."""

import json
import shutil
import statistics
from pathlib import Path
from types import SimpleNamespace

import pytest

from speedproof.core.sources import PACKAGE_ROOT
from speedproof.harness.contract import registry
from speedproof.harness.plan.case_jobs import harness_sources

from harness.running import EXAMPLES, append_code, plan_for, read_traces, speedproof
from support import QUICK, python, rows_of, stand_in_gpu

pytestmark = pytest.mark.emulator
uses_bare_run = pytest.mark.xdist_group("bare_gpu_check")
uses_stand_in_run = pytest.mark.xdist_group("stand_in_gpu_check")
# Only the scale `kernels` has these cases, so no job counts their work. Their workloads' tests check the bounds.
ONLY_VALIDATED = {"maxsim_tiny": "fde", "md_tiny": "painn", "search_tiny": "fde"}


@uses_bare_run
def test_a_bare_machine_checks_every_workload_and_says_that_there_is_no_gpu(bare_gpu_check):
    process = bare_gpu_check.process
    assert process.returncode == 3, process.stderr
    assert "no usable GPU" in process.stderr
    assert "every result is valid" in process.stdout
    _, rows = rows_of(bare_gpu_check.folder / "out")
    emulated = [row["workload"] for row in rows.values() if row["backend"] == "emulated" and row["valid"]]
    assert emulated == [*registry.installed_names(), *ONLY_VALIDATED.values()]


@uses_bare_run
def test_a_bound_counts_no_more_than_the_cuda_code_really_does(bare_gpu_check):
    summary, rows = rows_of(bare_gpu_check.folder / "out")
    assert len(summary["cases"]) >= 5
    for case in summary["cases"]:
        if case["case"] in ONLY_VALIDATED:
            continue
        counted = rows[case["workload"], case["case"], "emulated"]["counters"]["emulated"]
        for key in ("launches", "upload_bytes", "download_bytes"):
            assert (case["work"][key] or 0) <= counted[key], (case["workload"], key)


@uses_bare_run
def test_a_bare_machine_rebuilds_the_same_report(bare_gpu_check, tmp_path):
    results = bare_gpu_check.folder / "out"
    variables = {"BLOCKED_MODULES": "ruamel jsonschema snakemake"}
    process = python("-m", "speedproof", "report", results, "--outdir", tmp_path, **variables)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "report.html").read_bytes() == (results / "report.html").read_bytes()


@pytest.fixture(scope="module")
def stand_in_run(tmp_path_factory):
    """One traced check, on a pretend GPU, of a workload with a sound variant of `cuda` and a wrong one of `cpu`."""
    folder = tmp_path_factory.mktemp("stand_in")
    shutil.copy(Path(__file__).parents[1] / "ladder.py", folder)
    variants = 'dict(copied=Ladder.variants["copied"], wrong=Variant("cpu", {"offset": 1e-3}))'
    append_code(folder / "ladder.py", f"Ladder.variants = {variants}\n")
    (folder / "my.yaml").write_text(json.dumps(QUICK))
    variables = {**stand_in_gpu(), "TMPDIR": str(folder), "TRACE_FOLDER": str(folder)}
    variables["SPEEDPROOF_CROSSOVERS"] = str(folder / "crossovers.json")
    process = speedproof(folder, "gpu-check", "ladder.py", "--scale", "smoke", **variables)
    summary, _ = rows_of(folder / "results")
    rows = {(row["backend"], row["variant"]): row for row in summary["runs"]}
    return SimpleNamespace(folder=folder, process=process, summary=summary, rows=rows)


@uses_stand_in_run
def test_the_gpu_job_times_both_sides_of_the_hardware_ratio(stand_in_run):
    row = stand_in_run.rows["cuda", "default"]
    assert (row["valid"], row["gpu"]["name"]) == (True, "Stand-in")
    assert row["baseline"]["backend"] in ("reference", "cpu")  # They are about equally fast.
    assert (row["counters"]["cuda"]["upload_bytes"], row["counters"]["cuda"]["launches"]) == (80, 1)
    assert [phase["name"] for phase in row["phases"]] == ["Upload", "Compute", "Download", "Host"]
    ratio = statistics.median(row["baseline"]["samples"]) / row["seconds"]
    assert stand_in_run.summary["cases"][0]["speedups"]["hardware"] == pytest.approx(ratio)


@uses_stand_in_run
def test_what_the_gpu_gained_is_saved_as_a_crossover(stand_in_run):
    (point,) = json.loads((stand_in_run.folder / "crossovers.json").read_text())["points"]
    assert (point["gpu"], point["size"], point["unit"]) == ("Stand-in", 80, "input bytes")


@uses_stand_in_run
def test_a_gpu_variant_is_timed_beside_its_default(stand_in_run):
    row = stand_in_run.rows["cuda", "copied"]
    assert (row["baseline"]["backend"], row["counters"]["cuda"]["launches"]) == ("cuda", 2)
    assert row["speedups"]["total"] > 0


@uses_stand_in_run
def test_the_gpu_is_probed_once(stand_in_run):
    assert sum("probe_child" in command for command, _ in read_traces(stand_in_run.folder)) == 1


@uses_stand_in_run
def test_the_command_ends_with_the_text_for_a_bug_report(stand_in_run):
    text = (stand_in_run.folder / "results" / "gpu-check.txt").read_text()
    assert stand_in_run.process.stdout.endswith(text)
    assert text.startswith(
        "speedproof gpu-check: NOT PASSED\nGPU: Stand-in, compute capability 7.0, 4 GiB, driver for CUDA 12.9"
    )
    assert "\nFaults:\n  ladder / small / cpu-wrong: invalid: " in text
    assert len(text.splitlines()) < 20


@uses_stand_in_run
def test_a_wrong_variant_fails_the_run(stand_in_run):
    assert stand_in_run.process.returncode == 1
    assert "Not passed: 1 invalid." in stand_in_run.process.stdout


@uses_stand_in_run
def test_the_keys_cover_the_probe_and_the_code_of_a_real_gpu(stand_in_run):
    traces = [files for command, files in read_traces(stand_in_run.folder) if "gpu-check" not in command]
    files = set.union(*traces)
    assert {"device/hardware/probe_child.py", "device/hardware/gpu.py"} <= files
    assert {PACKAGE_ROOT / name for name in files} <= harness_sources()


def test_with_a_gpu_a_run_that_passes_ends_with_status_0(project):
    append_code(project / "smooth.py", "del Smooth.cpu\n")
    plan_for(project, "smooth.py", workloads={"smooth": {"only": ["small"]}})
    process = speedproof(project, "gpu-check", **stand_in_gpu(), TMPDIR=str(project))
    assert process.returncode == 0, process.stderr
    assert rows_of(project / "results")[0]["config"]["scale"] == "check"


def test_the_notebook_is_valid_and_its_commands_exist():
    import nbformat
    from typer.main import get_command

    from speedproof.cli import app

    notebook = nbformat.read(EXAMPLES / "gpu_check.ipynb", as_version=4)
    nbformat.validate(notebook)
    commands = get_command(app).commands
    names = []
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        assert not cell.outputs
        if cell.source.startswith("!"):
            name, *arguments = cell.source.removeprefix("!python -m speedproof ").split()
            commands[name].make_context(name, arguments)  # It refuses an unknown flag.
            names.append(name)
        else:
            compile(cell.source, "cell", "exec")
    assert names == ["doctor", "gpu-check", "gpu-check"]
