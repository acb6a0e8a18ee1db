"""Cases in shards, and the sample by which production is validated."""

import re

import numpy as np
import pytest

from speedproof.device import get_device
from speedproof.harness.contract import registry
from speedproof.harness.results import store
from speedproof.harness.results.arrays import as_blocks
from speedproof.report import write_report

from harness.running import EXAMPLES, plan_for, run_here, steps, summarize_as_json
from support import BACKENDS

NORMS = str(EXAMPLES / "norms.py")
CASES = [
    ("fde", {"documents": 70, "queries": 70, "min_tokens": 1, "tokens": 90, "num_repetitions": 2}),
    ("fde", {"job": "maxsim", "documents": 70, "queries": 3, "min_tokens": 1, "tokens": 90}),
    ("particles", {"problem": "lq", "num_particles": 2300, "nodes": 64, "Nt": 5, "bandwidth": 0.2}),
    ("painn", {"molecules": 7, "atoms": 9, "features": 16, "layers": 2}),
    ("spectra", {"order": 6, "count": 10}),
    ("spectra", {"state": "174YbOH X010", "n_samples": 9, "top_k": 2}),
    ("grids", {"job": "masked", "grids": 11}),
    ("grids", {"job": "objects", "source": "generated", "tasks": 3}),
    ("grids", {"job": "programs", "source": "generated", "tasks": 5}),
    ("grids", {"job": "search", "source": "generated", "tasks": 5, "max_programs": 100}),
]
# As a fraction of an output's peak. The bins of a density follow each shard's own particles.
ALLOWED_DIFFERENCE = {"fde": 0, "particles": 1e-4, "painn": 1e-6, "spectra": 1e-9, "grids": 0}


def run_production(folder, source, case, shards):
    """Run one case in production, and return its plan and its row of the summary."""
    (name,) = registry.load(source)
    workloads = {name: {"cases": {"mine": case}}}
    plan = plan_for(folder, source, mode="production", gpu="off", sample=4, shards=shards, workloads=workloads)
    run_here(plan)
    (row,) = summarize_as_json(plan)["runs"]
    return plan, row


@pytest.mark.parametrize(("source", "case"), CASES)
def test_the_gathered_result_is_the_unsharded_one_and_its_sample_is_valid(source, case, tmp_path):
    plan, row = run_production(tmp_path, source, case, shards=3)
    assert row["valid"], row["message"]
    assert row["warnings"] == []
    assert row["shards"]["backends"] == {"cpu": 3}
    assert len(row["sample"]["indices"]) == 4

    folder = plan.cases[0].folder
    workload = registry.load(source)[source]()
    data = store.read(folder / "prepare.h5")
    workload.setup(data, "cpu")
    store.write(tmp_path / "unsharded.h5", as_blocks(workload.cpu(data)))
    unsharded = store.read(tmp_path / "unsharded.h5")
    gathered = store.read(folder / "gathered.h5")
    assert gathered.keys() == unsharded.keys()
    for name in unsharded.keys() - {"vectors"}:
        peak = np.nanmax(np.abs(1.0 * unsharded[name]))
        np.testing.assert_allclose(gathered[name], unsharded[name], rtol=0, atol=ALLOWED_DIFFERENCE[source] * peak)


@pytest.mark.parametrize("backend", BACKENDS)
def test_shards_of_particles_walk_the_same_paths(backend):
    workload = registry.load("particles")["particles"]()
    case = {"problem": "lq", "num_particles": 1300, "Nt": 4, "density": "histogram"}
    data = workload.prepare(case, np.random.default_rng(0))

    def solve(tiles):
        selected = workload.select(data, np.array(tiles))
        if backend in ("reference", "cpu"):
            return getattr(workload, backend)(selected)
        return workload.cuda(selected, get_device(backend))

    merged = workload.merge([solve([0]), solve([1, 2])])
    np.testing.assert_allclose(merged["density"], workload.reference(data)["density"], rtol=1e-12)


def test_a_bandwidth_rule_runs_whole_but_not_in_shards(tmp_path):
    case = {"problem": "lq", "num_particles": 3000, "nodes": 64, "Nt": 3}
    plan, row = run_production(tmp_path, "particles", case, shards=1)
    assert row["valid"]
    assert "that result itself was not compared" in write_report(plan.outdir).read_text()

    _, row = run_production(tmp_path, "particles", case, shards=2)
    assert row["status"] == "failed"
    assert "shards need a numeric bandwidth" in row["message"]


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [(-1, 5, r"is 5.0 at \[19999], where the reference has"), (777, np.nan, r"NaN at \[777]")],
)
def test_production_judges_the_very_outputs_that_it_hands_over(index, value, message, tmp_path):
    plan, row = run_production(tmp_path, NORMS, {"rows": 20_000}, shards=2)
    folder = plan.cases[0].folder
    assert isinstance(store.read(folder / "prepare.h5", 2**20)["x"], np.memmap)
    indices = row["sample"]["indices"]
    assert (indices[0], indices[-1], row["seconds"], row["speedups"]) == (0, 19_999, None, {})
    page = write_report(plan.outdir).read_text()
    assert f"The results of 4 of them (seed 0: {', '.join(map(str, indices))})" in page
    assert "every result is valid" not in page

    outputs = store.read(folder / "gathered.h5")
    outputs["norms"][index] = value
    store.write(folder / "gathered.h5", [outputs])
    run_here(plan, steps("gathered.verdict"))
    (row,) = summarize_as_json(plan)["runs"]
    assert row["valid"] is False
    assert re.search(message, row["message"])


def test_there_may_be_more_shards_than_items(tmp_path):
    _, row = run_production(tmp_path, NORMS, {"rows": 2}, shards=5)
    assert row["valid"]
    assert row["shards"]["backends"] == {"cpu": 2}
