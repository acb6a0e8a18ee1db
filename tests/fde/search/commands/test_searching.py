"""`speedproof fde search`, with queries that are embeddings."""

import shutil
from pathlib import Path

import pytest

from speedproof import fde
from speedproof.fde.search.commands import searching

from fde.search.samples import exact_maxsim
from support import python, script, shared_data


@pytest.fixture(autouse=True)
def _index(succeeds, docs, queries):
    succeeds("index docs.npz index")


def exact_ranking(query, docs):
    scores = {f"d{number}": exact_maxsim(query, doc) for number, doc in enumerate(docs)}
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def test_a_run_has_the_exact_ranking_of_a_small_index(succeeds, docs, queries, monkeypatch):
    monkeypatch.setattr(searching, "_QUERIES_AT_ONCE", 3)
    assert "8 queries" in succeeds("search index queries.npz --run run.trec")
    run = fde.read_run("run.trec")
    assert list(run) == [f"q{number}" for number in range(8)]
    for query, hits in zip(queries, run.values(), strict=True):
        assert list(hits) == list(exact_ranking(query, docs))
        assert hits == pytest.approx(exact_ranking(query, docs), abs=1e-5)


def test_a_query_that_finds_its_own_id_gets_one_more_hit(succeeds, save, docs):
    save("same.npz", docs[:2], ["d0", "other"])
    succeeds("search index same.npz --run run.trec -k 3")
    run = fde.read_run("run.trec")
    assert list(run["d0"]) == list(exact_ranking(docs[0], docs))[:4]
    assert list(run["other"]) == list(exact_ranking(docs[1], docs))[:3]


def test_a_ranking_shows_ten_hits_with_printable_texts(succeeds, docs, queries):
    Path("texts.tsv").write_text("".join(f"d{number}\tText\x1b[2J{number} {'long ' * 50}\n" for number in range(30)))
    lines = succeeds("search index queries.npz --texts texts.tsv").split("\n\n")[0].splitlines()
    best_id, best_score = next(iter(exact_ranking(queries[0], docs).items()))
    assert lines[0] == "Query q0" and len(lines) == 11
    assert lines[1].split()[:5] == ["1.", f"{best_score:.3f}", best_id, "Text", f"[2J{best_id[1:]}"]
    assert len(lines[1]) < 120


@pytest.mark.parametrize("contents", ["d3\nd5\nd99\n", "\ufeffid\r\nd3\r\nd99\r\n\r\nd5", '["d3", "d99", "d5"]'])
def test_a_subset_limits_the_hits_and_its_unknown_ids_get_a_note(succeeds, contents, caplog):
    Path("subset.txt").write_bytes(contents.encode())
    succeeds("search index queries.npz --subset subset.txt --run run.trec")
    assert {frozenset(hits) for hits in fde.read_run("run.trec").values()} == {frozenset(["d3", "d5"])}
    assert "subset.txt: the index lacks 1 of its 3 ids, such as 'd99'" in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("search index", "give either a file of queries or --text"),
        ("search index queries.npz --text cat", "and not both"),
        ("search index --text cat", "index: doesn't say which model made its tokens"),
        ("search index --text ' '", "--text is empty"),
        ("search missing queries.npz", "missing: is not a search index"),
        ("search queries.npz index", "the index comes first, then the queries"),
        ("search index 'what makes bread rise'", "put --text before it"),
        ("search index queries.npz -k 0", "-k is 0"),
        ("search index queries.npz --split test", "--split has no effect"),
        ("search index queries.npz --backend gpuu", "unknown"),
        ("search index queries.npz --subset others.txt", "others.txt: none of its ids, such as '1', is in the index"),
        ("search index queries.npz --subset empty.txt", "empty.txt: holds no ids"),
        ("search index queries.npz --texts docs.npz", "docs.npz: holds embeddings"),
        ("search index queries.npz --run queries.npz", "name it .trec"),
        ("search index queries.npz --subset others.txt --run others.txt", "would be overwritten"),
        ("search index narrow.npz --run new/run.trec", "narrow.npz: its tokens have 4 dimensions"),
        ("search index bad.npz --run run.trec", "bad.npz: query 1 (id 'b') holds a NaN"),
    ],
)
def test_bad_input_is_refused_by_name(refusal, save, queries, line, cause):
    Path("others.txt").write_text("1\n2\n")
    Path("empty.txt").write_text("\n")
    save("narrow.npz", [query[:, :4] for query in queries])
    save("bad.npz", [queries[0], queries[1] * float("nan")], ["a", "b"])
    assert cause in refusal(line)


def test_text_that_the_terminal_cannot_show_is_escaped():
    Path("texts.tsv").write_text("".join(f"d{number}\tcafé\n" for number in range(30)), encoding="utf-8")
    line = "-m speedproof fde search index queries.npz --texts texts.tsv --backend reference"
    assert r"caf\xe9" in python(*line.split(), PYTHONIOENCODING="ascii").stdout


def test_searching_embeddings_does_not_import_torch():
    code = """
        import sys
        from speedproof import cli
        cli.app("fde search index queries.npz --run run.trec --backend reference".split(), standalone_mode=False)
        print("torch" in sys.modules)
    """
    assert script(code).splitlines()[-1] == "False"


def test_a_run_on_scifact_has_the_ndcg_of_exact_maxsim(succeeds):
    shutil.copy(shared_data("scifact/colbertv2_400docs_100queries.npz"), "scifact.npz")
    succeeds("index scifact.npz scifact --bits 4 --candidates 100")
    succeeds("search scifact scifact.npz --run run.trec")
    assert {len(hits) for hits in fde.read_run("run.trec").values()} == {100}
    with pytest.warns(match="200 of the judged queries"):
        evaluation = fde.evaluate("run.trec", shared_data("scifact"))
    assert evaluation.means["ndcg@10"] == pytest.approx(0.833, abs=0.01)
