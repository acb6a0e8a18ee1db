"""Writing and reading TREC runs."""

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from speedproof import InputError, fde
from speedproof.fde.evaluation.ids import escape_id, unescape_id

AWKWARD_IDS = ["my notes.txt", r"my\x20notes.txt", "a%20b", " \t\n\0", "#1", "\ufeffé\u2028", "\udcff", r"bin\x64"]


@pytest.mark.parametrize("name", ["run.trec", "run.trec.gz"])
def test_any_id_survives_a_round_trip(tmp_path, name):
    scores = range(len(AWKWARD_IDS), 0, -1)
    fde.write_run(tmp_path / name, iter(AWKWARD_IDS), (AWKWARD_IDS for _ in scores), (scores for _ in scores))
    hits = dict(zip(AWKWARD_IDS, scores, strict=True))
    assert fde.read_run(tmp_path / name) == dict.fromkeys(AWKWARD_IDS, hits)


@given(st.lists(st.sampled_from(["\\", " ", "x20", "x5c", "x64", "u2028", "\u2028", "x", "2"]), min_size=1))
def test_an_escaped_id_is_one_word_and_turns_back(parts):
    item_id = "".join(parts)
    assert escape_id(item_id).split() == [escape_id(item_id)]
    assert unescape_id(escape_id(item_id)) == item_id


@pytest.mark.parametrize("largest", [1e-20, 0.1, 31.7, -5e20])
def test_pytrec_eval_reads_neighbouring_float32_scores_exactly(tmp_path, largest):
    scores = [np.float32(largest)]
    for _ in range(50):
        scores.append(np.nextafter(scores[-1], np.float32(-np.inf)))
    ids = ["my notes.txt", "http://example.org/a%20b", *range(49)]
    fde.write_run(tmp_path / "run", [np.int64(7)], [ids], [np.array(scores)])
    hits = pytrec_eval.parse_run((tmp_path / "run").read_text().splitlines())["7"]
    assert list(hits)[:3] == [r"my\x20notes.txt", "http://example.org/a%20b", "0"]
    assert np.array_equal(np.float32(list(hits.values())), scores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["q", "r"], [["a"]], [[1]]), "hit_ids ends after 1 queries"),
        ((["q", "q"], [["a"], []], [[1], []]), "query 'q' is given twice"),
        (("q1", [["a"]], [[1]]), "query_ids is 'q1'; give a list"),
        ((["q"], ["ab"], [[2, 1]]), "hit_ids is 'ab'; give a list"),
        ((["q"], [[""]], [[1]]), "'' is not an id"),
        ((["q"], [[1, "1"]], [[2, 1]]), "the hit '1' more than once"),
        ((["q"], [["a", "b"]], [[1]]), "has 2 hits, but its scores have shape"),
        ((["q"], [["a", "b"]], [[1, np.nan]]), r"hit_scores\[1\] is nan"),
        ((["q"], [["a", "b"]], [[1, 2]]), "negate distances"),
    ],
)
def test_bad_hits_leave_the_old_run_in_place(tmp_path, arguments, message):
    (tmp_path / "run").write_text("old")
    with pytest.raises(InputError, match=message):
        fde.write_run(tmp_path / "run", *arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# BM25 with the default settings\r\n\r\n  q1  Q0  007 1 2.5 x \r\nq1 Q0 a\\x20b 2 -1e0 x",
        "q1\t0\t007\t0\t2.5\tmy run\nq1\t0\ta b\t1\t-1\tmy run\n",
    ],
)
def test_runs_as_other_programs_write_them(tmp_path, text):
    (tmp_path / "run").write_bytes(text.encode())
    assert fde.read_run(tmp_path / "run") == {"q1": {"007": 2.5, "a b": -1}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("q Q0 b 2 1.0", "has 5 columns"),
        ("q Q0 my notes.txt 2 1.0 x", "has 7 columns.*a space within an id"),
        ("q Q0 my notes.txt 2 1.0", "the rank 'notes.txt'"),
        ("q Q0 b 2 nan x", "the score 'nan'"),
        ("q Q0 b 2 1,5 x", "the score '1,5'"),
        ("q Q0 a 2 1.0 x", "query 'q' has the hit 'a' a second time"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "run").write_text(f"q Q0 a 1 2.0 x\n{line}\n")
    with pytest.raises(InputError, match=f"run, line 2: {message}"):
        fde.read_run(tmp_path / "run")
