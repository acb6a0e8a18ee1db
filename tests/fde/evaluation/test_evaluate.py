"""`fde.evaluate` and `speedproof fde evaluate`: their inputs, what they report, and what they refuse."""

import json
import math
import sys
from pathlib import Path

import pytest

from speedproof import InputError, SpeedproofWarning, cli, fde

from support import shared_data

RUN = {"q1": {"q1": 9.0, "my notes.txt": 2.0}, "q2": {"a": 2.0, "b": 1.0}}
QRELS = {"q1": {"my notes.txt": 1}, "q2": {"b": 1}}


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that has `RUN` as `run`, and `QRELS` in `beir` and as `trec`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)
    fde.write_run("run", RUN, RUN.values(), [list(hits.values()) for hits in RUN.values()])
    Path("beir/qrels").mkdir(parents=True)
    Path("beir/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq1\tmy notes.txt\t1\nq2\tb\t1\n")
    Path("beir/qrels/dev.tsv").write_text("query-id\tcorpus-id\tscore\nq1\tz\t1\nq2\ta\t1\n")
    Path("trec").write_text("q1 0 my\\x20notes.txt 1\nq2 0 b 1\nq2 0 b 1\n")
    Path("conflict").write_text("q1 0 a 1\nq1 0 a 2\n")
    Path("empty").touch()

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["speedproof", "fde", "evaluate", *arguments.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr()

    return run


@pytest.mark.parametrize("qrels", ["beir", "beir/qrels", "beir/qrels/test.tsv", "trec"])
def test_the_table_is_the_same_from_every_form_of_judgements(evaluate, qrels):
    status, printed = evaluate(f"run {qrels} --metrics nDCG@10,mrr --metrics P@1 --per-query")
    assert status == 0
    assert printed.out.splitlines() == [
        "query      ndcg@10     mrr  precision@1",
        "q1          1.0000  1.0000       1.0000",
        "q2          0.6309  0.5000       0.0000",
        "mean of 2   0.8155  0.7500       0.5000",
        "Hits left out for having their query's id: 1",
    ]


@pytest.mark.parametrize(("flags", "mrr"), [("", 0.75), ("--keep-identical-ids", 0.5), ("--split dev", 0.5)])
def test_json_has_the_means(evaluate, flags, mrr):
    record = json.loads(evaluate(f"run beir --json {flags}")[1].out)
    assert (record["queries"], record["means"]["mrr"], "per_query" in record) == (2, mrr, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run beir --split tset", "did you mean 'test'"),
        ("run trec --split dev", "a split has no effect"),
        ("run .", "has no qrels/test.tsv"),
        ("run absent", "absent: no such file"),
        ("empty trec", "empty: holds no hits"),
        ("run conflict", "conflict, line 2: document 'a' has the score 2"),
        ("run trec --metrics ndgc@10", "did you mean 'ndcg'"),
        ("run trec --metrics ndcg@0", "a depth of 1 or more"),
    ],
)
def test_bad_input_gets_one_line(evaluate, arguments, message):
    status, printed = evaluate(arguments)
    assert (status, printed.out, len(printed.err.splitlines())) == (2, "", 1)
    assert message in printed.err


@pytest.mark.parametrize(("missing_as_zero", "mrr"), [(False, 0.75), (True, 0.5)])
def test_queries_on_one_side_only_are_reported(missing_as_zero, mrr):
    with pytest.warns(SpeedproofWarning) as warnings:
        result = fde.evaluate({**RUN, "new": {"a": 1}}, {**QRELS, "lost": {"a": 1}}, missing_as_zero=missing_as_zero)
    assert (result["mrr"], result.missing_queries, result.unjudged_queries) == (mrr, ["lost"], ["new"])
    assert "'lost'" in str(warnings[0].message) and "'new'" in str(warnings[1].message)
    assert "q1" in RUN["q1"]  # The caller's run is unchanged.


def test_ids_that_differ_only_in_their_unicode_form_are_warned_of():
    with pytest.warns(SpeedproofWarning, match="Unicode form"):
        fde.evaluate({"q": {"cafe\u0301.txt": 1.0}}, {"q": {"caf\u00e9.txt": 1}})


def test_losing_a_relevant_hit_to_beirs_rule_is_warned_of():
    with pytest.warns(SpeedproofWarning, match="numbered separately"):
        assert fde.evaluate({0: {0: 1.0}}, {"0": {"0": 1}})["mrr"] == 0
    assert fde.evaluate({0: {0: 1.0}}, {"0": {"0": 1}}, ignore_identical_ids=False)["mrr"] == 1


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ([["a"]], "run is a list"),
        ({"q1": ["a"]}, r"run\['q1'\] is a list"),
        ({"q1": {"a": math.nan}}, r"run\['q1'\]\['a'\] is nan"),
        ({"q1": {"a": "1"}}, "give a finite number"),
        ({"q1": {1: 1, "1": 2}}, "both as an integer and as text"),
        ({"1": {"a": 1}}, r"none of its queries \('1'\) is among those of qrels \('q1', 'q2'\)"),
    ],
)
def test_a_bad_mapping_is_refused(run, message):
    with pytest.raises(InputError, match=message):
        fde.evaluate(run, QRELS)


def test_exact_maxsim_on_scifact_has_the_independently_computed_ndcg(scifact):
    scores = fde.maxsim(scifact["query"], scifact["doc"]).tolist()
    doc_ids = scifact["doc_ids"].tolist()
    run = {query: dict(zip(doc_ids, row, strict=True)) for query, row in zip(scifact["query_ids"], scores, strict=True)}
    with pytest.warns(SpeedproofWarning, match="200 of the judged queries are missing"):
        assert round(fde.evaluate(run, shared_data("scifact"))["ndcg@10"], 3) == 0.833


@pytest.mark.parametrize("qrels", ["beir", "trec"])
def test_swapped_files_are_refused_as_such(evaluate, qrels):
    status, printed = evaluate(f"{qrels} run")
    assert status == 2 and "run: holds a run; the run comes first" in printed.err


@pytest.mark.parametrize("qrels", ["missing", "empty", "beir --split train", "conflict"])
def test_other_bad_judgements_are_not_taken_for_a_run(evaluate, qrels):
    status, printed = evaluate(f"run {qrels}")
    assert status == 2 and "holds a run" not in printed.err


def test_swapped_mappings_are_warned_of():
    with pytest.warns(SpeedproofWarning, match="may be swapped"):
        fde.evaluate({"q1": {"a": 1}}, {"q1": {"a": 12.5, "b": 9.0}})


def test_a_metric_that_was_not_measured_is_answered_with_those_that_were():
    with pytest.raises(KeyError, match="ndcg@5 was not measured, only mrr"):
        fde.evaluate(RUN, QRELS, metrics="mrr")["nDCG@5"]
