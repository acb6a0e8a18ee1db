import copy
import json
import shutil

import arckit
import numpy as np
import pytest

from speedproof import InputError, grids
from speedproof.errors import SpeedproofWarning
from speedproof.grids import job

from support import BACKENDS, ROOT, TUNED, python, shared_data

SLIDE = """
def solve(I):
    x = fgpartition(I)
    o = first(colorfilter(x, TWO))
    v = gravitate(o, first(colorfilter(x, EIGHT)))
    return paint(cover(I, o), shift(o, v))
"""
TURN = {
    "train": [{"input": [[1, 2, 0]], "output": [[1], [2], [0]]}],
    "test": [{"input": [[3, 4]], "output": [[3], [4]]}],
}


@pytest.fixture(scope="module")
def samples():
    """A slide, a step down, and a half turn."""
    return {path.stem: json.loads(path.read_text()) for path in sorted(shared_data("arc/tasks").glob("*.json"))}


def solve(path, outdir, solutions=None):
    return job.solve_files(path, solutions, outdir, seconds_per_task=None, max_programs=1500)


def submission(outdir):
    return json.loads((outdir / "submission.json").read_text())


@pytest.mark.parametrize("backend", BACKENDS)
def test_evaluate_says_which_program_solves_which_task(samples, backend):
    def plain(grid):
        return grids.move(grid, grids.merge(grids.fgpartition(grid)), grids.DOWN)

    large = "downscale(rot180(upscale(I, 12)), 12)"
    programs = [SLIDE, plain, ["rot90", "rot90"], large, "upscale(I, 12)", lambda grid: grid[99]]
    assert grids.Program(SLIDE).is_batched
    expected = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert grids.evaluate(programs, samples, backend=backend).tolist() == expected
    wrong = copy.deepcopy(TURN)
    wrong["test"][0]["output"] = [[4], [3]]
    assert grids.evaluate(["dmirror(I)"], [TURN, wrong], backend=backend).tolist() == [[True, False]]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_search_solves_the_samples_without_their_answers(samples, backend):
    blind = [{**task, "test": [{"input": pair["input"]} for pair in task["test"]]} for task in samples.values()]
    results = grids.process_tasks_batch(blind, None, max_programs=1200, backend=backend)
    for task, result in zip(samples.values(), results, strict=True):
        for pair, attempts in zip(task["test"], result.attempts, strict=True):
            assert len(attempts) <= 2
            assert grids.identity(pair["output"]) in attempts
        assert grids.evaluate(result.programs, [{**task, "test": []}], backend="reference").all()


@pytest.mark.parametrize("backend", TUNED)
def test_a_search_bounded_in_programs_repeats_and_ignores_test_outputs(backend):
    training = arckit.load_data("arcagi1")[0]
    tasks = [training[at].to_dict() for at in ((0, 2) if backend == "emulated" else range(12))]
    expected = grids.process_tasks_batch(tasks, None, max_programs=200, backend="cpu")
    for task in tasks:
        task["test"][0]["output"] = [[7]]
    assert grids.process_tasks_batch(tasks, None, max_programs=200, backend=backend) == expected
    assert max(result.evaluated for result in expected) < 1700
    assert expected[0].programs


def test_a_task_without_a_rule_ends_at_its_time_with_no_answer():
    rng = np.random.default_rng(0)
    pairs = [{side: rng.integers(0, 10, (9, 9)) for side in ("input", "output")} for _ in range(4)]
    (result,) = grids.GPUBatchProcessor(100, False).process_tasks_batch(
        [{"train": pairs[1:], "test": pairs[:1]}], seconds_per_task=0.05
    )
    assert (result.attempts, result.programs) == ([[]], [])


@pytest.mark.parametrize("name", ["tasks", "kaggle", "kaggle/sample_challenges.json"])
def test_each_layout_gives_kaggles_submission_and_its_score(name, tmp_path):
    outcome = solve(shared_data("arc") / name, tmp_path)
    assert (outcome.score["solved"], outcome.score["score"], outcome.loaded.problems) == (3, 1, [])
    for task, answers in json.loads(shared_data("arc/kaggle/sample_solutions.json").read_text()).items():
        for attempts, answer in zip(submission(tmp_path)[task], answers, strict=True):
            assert list(attempts) == ["attempt_1", "attempt_2"]
            assert answer in attempts.values()
    assert (tmp_path / "solved.png").read_bytes().startswith(b"\x89PNG")


def test_a_solver_that_fails_everywhere_is_named():
    with pytest.warns(SpeedproofWarning, match="program 1 fails wherever it was tried .*as tuples"):
        assert grids.evaluate({"a": "dmirror", "b": lambda grid: grid.T}, [TURN]).tolist() == [[True], [False]]


def test_links_placeholders_and_slips_in_a_folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/linked").symlink_to(ROOT / "data/grids")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    blank = {**TURN, "test": [{"input": [[1, 2]], "output": []}]}
    for name, value in {
        "x_challenges": {"a": blank, "b": blank},
        "x_solutions": {"a": [[[1], [2]]], "b": None},
        "slip": {"training": TURN["train"], "testing": TURN["test"]},
    }.items():
        (tmp_path / f"in/{name}.json").write_text(json.dumps(value))
    outcome = solve(tmp_path / "in", tmp_path)
    assert (outcome.score["solved"], len(submission(tmp_path))) == (5, 6)
    assert [text.split("/")[-1][:24] for text in outcome.loaded.problems] == [
        "slip.json: holds no task",
        "x_solutions.json: task b",
    ]


def test_the_score_counts_each_test_input(tmp_path):
    tasks = {"a": {**TURN, "test": [{"input": [[1, 2]]}, {"input": [[3, 4]]}]}, "b": TURN}
    (tmp_path / "t.json").write_text(json.dumps(tasks), encoding="utf-16")
    (tmp_path / "s.json").write_text(json.dumps({"a": [[[1], [2]], [[9]]]}))
    score = solve(tmp_path / "t.json", tmp_path, tmp_path / "s.json").score
    assert (score["solved"], score["score"]) == (1, 0.75)


def test_a_broken_task_is_named_and_costs_no_other_its_answer(tmp_path):
    shutil.copytree(ROOT / "data/grids", folder := tmp_path / "my tasks")
    (folder / "cut.json").write_text(json.dumps(TURN)[:40])
    (folder / "._cut.json").write_bytes(b"\0\5")
    (folder / "both.JSON").write_text(
        json.dumps({"good": TURN, "bad": {**TURN, "test": [{"input": [[1], [2, 3]]}] * 2}})
    )
    for _ in range(2):  # The second time, the first one's outputs lie among the tasks.
        done = python("-m", "speedproof", "grids", "solve", ".", "--max-programs", "1500", cwd=folder)
        assert done.returncode == 2
        assert "solved 5 of the 6" in done.stdout
        assert "cut.json, line 1, column" in done.stderr
        assert "both.JSON: task bad: test[0] input is ragged" in done.stderr
        assert done.stderr.count("error:") == 2
    assert (len(submission(folder)), len(submission(folder)["bad"])) == (6, 2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.json", "[1, 2]", "holds no task"),
        ("t.json", '{"a": [[[1]]]}', "holds answers, not tasks"),
        ("t.json", '{"train": [], "test": []}', "task t: 'train' must be a list"),
        ("t.json", '{"a": {"train": 1}, "a": {"train": 2}}', "'a' is given twice"),
        ("t.json", "[" * 10**5, "too deeply nested"),
        ("submission.json", json.dumps(TURN), "is an input, and would be overwritten"),
    ],
    ids=range(6),
)
def test_a_file_that_gives_nothing_is_refused_and_nothing_is_written(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        solve(tmp_path / name, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, text)]
