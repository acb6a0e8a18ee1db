"""What the report concludes, from made-up summaries whose answers follow from a formula."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

from speedproof.report import advice, answers, bars, cards, intervals, model, model_tables, pages, results, tables

import made_up


def section(folder, **how):
    (found,) = results.sections(made_up.run(folder, **how))
    return found


def test_with_a_gpu_every_part_is_measured(tmp_path):
    files = pages.render(made_up.run(tmp_path, gpu="Tesla T4"))
    text = files["report.md"]
    assert "The algorithm gave 10.0× and 4 threads 4.00×. The GPU is worth it: 4.00× against cpu." in text
    assert "The GPU is faster from about 1e6 rows: it lost at 100,000 and won at 1e7." in text
    assert "crossover, 1e6" in files["report.figures/made_up.sizes1.svg"]
    assert "| large | cuda | 80.0 MB | 40.0 MB | 3 | 25.0 ms | 18.8 ms | 12.5 ms | 6.25 ms |" in text
    assert "| large | cuda | 12.5 s | 62.5 ms | – | – | 120 MB |" in text
    # 80 MB over PCIe 3 at 15.75 GB/s, against the 62.5 ms that it took.
    assert "| large | Tesla T4 | ≥ 5.08 ms | 62.5 ms | 12.3× |" in text
    assert "not measured" not in text.lower()

    rows = [row for row in csv.DictReader(io.StringIO(files["report.csv"])) if row["case"] == "large"]
    assert [(row["backend"], row["variant"], row["total_speedup"]) for row in rows] == [
        ("reference", "default", ""),
        ("cpu", "default", ""),
        ("cpu", "default", "40"),
        ("cuda", "default", "160"),
        ("cpu", "half", "80"),
        ("cpu", "rough", ""),
    ]
    assert 3.8 < float(rows[3]["hardware_speedup_low"]) < 4 < float(rows[3]["hardware_speedup_high"]) < 4.2


def test_threads_that_only_slow_cpu_down_are_no_gain_of_the_gpu(tmp_path):
    def slow_down(case, statuses):
        one, four = statuses["cpu"]["timings"]
        one["samples"] = [sample / 4 for sample in four["samples"]]

    found = section(tmp_path, gpu="Tesla T4", edit=slow_down)
    assert "The GPU is not worth it: 4.00× against cpu. Against one thread" in answers.answer(found)
    assert "divide by 4.00." in answers.answer(found)


def test_an_invalid_largest_case_gets_no_advice(tmp_path):
    def spoil(case, statuses):
        for step in ("cpu", "cpu-a"):
            statuses[f"{step}.verdict"] = {**statuses[f"{step}.verdict"], "valid": False}

    assert answers.attack(section(tmp_path, edit=spoil).main).startswith("No advice: the largest case, large,")


def test_without_a_gpu_it_says_not_measured_and_shows_the_bound(tmp_path):
    files = pages.render(made_up.run(tmp_path))
    text = files["report.md"]
    # 250 ms against 80 MB over PCIe 5 at 63 GB/s.
    assert "GPU: not measured; by the model, at most 49.2× (P100) to 197× (H100, limited by PCIe)." in text
    for words in ("Nothing in this run was measured on a GPU", "Crossover: not measured", "download: not measured"):
        assert words in text
    assert "| not measured | ≤ 197× (H100) |" in text
    assert "model's error" not in text
    assert "report.figures/made_up.phases.svg" not in files
    for name in ("all.overview", "made_up.sizes1", "made_up.bounds"):
        svg = files[f"report.figures/{name}.svg"]
        assert ("bound (model)" in svg, "stroke-dasharray" in svg, "cuda" in svg) == (True, True, False)


@pytest.mark.parametrize(
    ("cases", "verdict", "crossover"),
    [(["small", "middle"], "is not worth it: 0.250×", "no faster"), (["large"], "is worth it", "won at every size")],
)
def test_a_crossover_outside_the_cases_is_not_invented(tmp_path, cases, verdict, crossover):
    found = section(tmp_path, gpu="Tesla T4", cases=cases)
    assert verdict in answers.answer(found)
    assert crossover in answers.crossovers(found)[0]


def test_an_invalid_gpu_result_gets_no_ratio_crossover_or_breakdown(tmp_path):
    def spoil(case, statuses):
        statuses["gpu.verdict"] = {**statuses["gpu.verdict"], "valid": False}

    found = section(tmp_path, gpu="Tesla T4", edit=spoil)
    assert answers.answer(found).startswith("It did not pass: 3 invalid.")
    assert "not measured" in answers.crossovers(found)[0]
    assert [row[4] for row in tables.speedups(found).rows] == ["–"] * 3
    assert bars.phases(found) == model_tables.error(found).rows == tables.transfers(found).rows == []


def test_a_workload_without_cpu_gets_one_ratio_that_is_not_split(tmp_path):
    def drop_cpu(case, statuses):
        statuses["gpu"]["baseline"] = statuses["reference"]["timings"][0]
        for step in [step for step in statuses if step.startswith("cpu")]:
            del statuses[step]

    found = section(tmp_path, gpu="NVIDIA H200", edit=drop_cpu)
    assert answers.answer(found) == "The GPU is worth it: 160× against the reference, not split."
    assert model_tables.error(found).rows[-1] == ["large", "NVIDIA H200", "not among the cards", "62.5 ms", "–"]


@pytest.mark.parametrize(
    ("work", "limit", "seconds"),
    [
        ({"flops": 2.54e12}, "arithmetic", 10),
        ({"flops": 8.1e12, "dtype": "float32"}, "arithmetic", 1),
        ({"bytes": 640e9}, "memory", 2),
        ({"download_bytes": 15.75e9}, "PCIe", 1),
        ({"launches": 1e6}, "launches", 2),
    ],
)
def test_the_bound_is_the_longest_part(tmp_path, work, limit, seconds):
    found = section(tmp_path, edit=lambda case, statuses: statuses["reference.verdict"]["work"].update(work))
    assert model.on_card(found.main, cards.card_named("Tesla T4")) == model.Bound(pytest.approx(seconds), limit)


def test_a_stage_that_stays_on_the_host_caps_every_card(tmp_path):
    found = section(tmp_path, edit=lambda case, statuses: statuses["cpu"]["stages"][0].update(kind="host"))
    assert answers.bound_text(found.main) == "at most 5.00× (any card, limited by host stages)"  # It is a fifth.


def test_cpu_is_set_against_the_measured_limits(tmp_path):
    found = section(tmp_path)
    # 1 Gflop at 40 Gflop/s, of 250 ms.
    assert model_tables.cpu(found, found.runs).rows[-1][-3:] == ["≥ 25.0 ms", "250 ms", "10%"]


def test_only_a_cards_own_name_finds_it():
    names = ["NVIDIA A100-SXM4-40GB", "Tesla P100-PCIE-16GB", "NVIDIA GeForce RTX 4090", "NVIDIA L40S", "NVIDIA T400"]
    assert [getattr(cards.card_named(name), "name", None) for name in names] == ["A100", "P100", "RTX 4090", None, None]


def test_advice_follows_amdahls_law_and_ranks_a_pattern_as_one():
    layers = [{"name": f"Layer {at}", "mean": 2, "kind": "matmul", "group": "Layer *"} for at in range(3)]
    first, second = advice.ranked({"stages": [{"name": "Read", "mean": 4}, *layers]})
    assert (first.name, first.fit.tool, second.name) == ("Layer 0 to Layer 2", "cuBLAS", "Read")
    assert (first.gain(2), first.gain(np.inf)) == pytest.approx((10 / 7, 10 / 4))


@pytest.mark.parametrize("calls", [(41, 200), (60, 75)])
def test_the_interval_is_scipys_bootstrap(calls):
    rng = np.random.default_rng(0)
    above, below = 3 * rng.lognormal(0, 0.3, calls[0]), rng.lognormal(0, 0.3, calls[1])

    def ratio(a, b, axis):
        return np.median(a, axis) / np.median(b, axis)

    expected = stats.bootstrap((above, below), ratio, method="percentile", rng=rng).confidence_interval
    assert intervals.bootstrap([(above, below)]) == pytest.approx(tuple(expected), rel=0.012)


@pytest.mark.parametrize(
    ("samples", "text"), [([1, 1, 1], "2.00× (2.00–2.00)"), ([0.5, 1, 2], "2.00×† (1.00–4.00)"), ([1], "2.00×†")]
)
def test_a_noisy_or_lone_timing_is_flagged(samples, text):
    assert str(intervals.gain(2, [([2, 2, 2], samples)])) == text
