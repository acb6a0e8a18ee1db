"""`speedproof fde index`, `delete` and `compact`, on files of embeddings."""

from pathlib import Path

import numpy as np
import pytest

from speedproof import fde
from speedproof.fde.search.index import changes

from fde.search.samples import DIMENSION, documents, exact_maxsim

pytestmark = pytest.mark.usefixtures("docs", "queries")

IDS = [f"d{number}" for number in range(30)]


def score_of(document_id, query):
    return fde.SearchIndex.open("index").search([query], subset=[document_id]).scores[0][0]


def test_a_new_index_has_the_files_documents_and_the_flags_settings(succeeds, docs, queries):
    printed = succeeds("index docs.npz index --bits 3 --candidates 25")
    index = fde.SearchIndex.open("index")
    assert index.ids == IDS
    assert (index.settings["bits"], index.settings["candidates"]) == (3, 25)
    assert score_of("d7", queries[0]) == pytest.approx(exact_maxsim(queries[0], docs[7]), abs=1e-5)
    assert f"30 documents of {sum(map(len, docs))} tokens" in printed
    assert f"{index.size_bytes / 1000:.1f} kB" in printed


def test_a_second_file_adds_and_replaces_by_id(succeeds, save, docs, queries):
    succeeds("index docs.npz index --bits 3")
    save("more.npz", docs[:2], ["d7", "new"])
    assert "replacing 1; it holds 31 documents" in succeeds("index more.npz index --bits 3")
    assert score_of("d7", queries[0]) == pytest.approx(exact_maxsim(queries[0], docs[0]), abs=1e-5)


def test_a_file_without_ids_is_added_twice_only_on_request(succeeds, refusal, save, docs):
    save("plain.npz", docs[:3])
    succeeds("index plain.npz index")
    assert "--append" in refusal("index plain.npz index")
    succeeds("index plain.npz index --append")
    assert fde.SearchIndex.open("index").ids == [0, 1, 2, 3, 4, 5]


def test_the_layout_flags_are_those_of_encode(succeeds, docs):
    np.save("flat.npy", np.concatenate(docs[:2]))
    Path("lengths.txt").write_text(f"{len(docs[0])}\n{len(docs[1])}\n")
    Path("ids.txt").write_text("first\nsecond one\n")
    succeeds("index flat.npy index --lengths lengths.txt --ids ids.txt")
    assert fde.SearchIndex.open("index").ids == ["first", "second one"]


def test_an_empty_document_is_kept_with_a_note(succeeds, save, docs, caplog):
    save("gap.npz", [docs[0], np.empty((0, DIMENSION), np.float32)], ["full", "empty"])
    succeeds("index gap.npz index")
    assert fde.SearchIndex.open("index").ids == ["full", "empty"]
    assert "gap.npz: document 1 (id 'empty') has no tokens" in caplog.text


@pytest.mark.parametrize("folder", ["new/deep/index", "empty", "existing"])
def test_a_bad_value_late_in_the_file_leaves_everything_as_it_was(succeeds, refusal, save, docs, folder):
    Path("empty").mkdir()
    succeeds("index docs.npz existing")
    save("bad.npz", [*docs[:-1], np.full((2, DIMENSION), np.nan)], IDS)
    assert "bad.npz: document 29 (id 'd29') holds a NaN" in refusal(f"index bad.npz {folder}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("index missing.npz new", "missing.npz: no such file"),
        ("index docs.npz queries.npz", "queries.npz: is a file"),
        ("index docs.npz .", "is not empty"),
        ("index docs.npz new --bits 9", "bits is 9"),
        ("index docs.npz new --first-stage fdee", "did you mean 'fde'"),
        ("index docs.npz new --length 300", "--length has no effect on docs.npz"),
        ("index docs.npz new --append", "--append has no effect"),
        ("index twice.npz new", "twice.npz: documents 0 and 2 both have the id 'a'"),
        ("index narrow.npz index", "narrow.npz: its tokens have 4 dimensions, but those of index have 16"),
        ("index docs.npz index --bits 1", "was made with bits=3.0"),
        ("index docs.npz new --recall 0.9", "give --tune"),
        ("index docs.npz new --tune queries.npz --recall 95", "recall is 95; give a fraction"),
        ("index docs.npz new --tune queries.npz --max-size big", "--max-size is 'big'"),
        ("index docs.npz new --tune queries.npz --bits 2", "--tune chooses the bits"),
        ("index docs.npz new --tune queries.npz --plot a.jpeg", "a.jpeg: end the picture's name"),
        ("index docs.npz new --tune queries.npz --plot new/a.png", "is inside the index"),
        ("index docs.npz new --tune narrow.npz", "narrow.npz: its tokens have 4 dimensions"),
        ("index docs.npz new --tune one.npz", "one.npz: tuning needs at least two queries"),
        ("index docs.npz new --tune queries.npz --max-size 1kB", "no index was made, since the smallest index takes"),
        ("index docs.npz index --tune queries.npz", "its settings are fixed"),
        ("delete index", "name the documents"),
        ("delete index d1 d99", "lacks 1 of the 2 ids, such as 'd99', so nothing was deleted"),
        ("delete new d1", "is not a search index"),
        ("compact new", "is not a search index"),
    ],
)
def test_bad_input_is_refused_by_name(succeeds, refusal, save, docs, line, cause):
    succeeds("index docs.npz index --bits 3")
    save("twice.npz", docs[:3], ["a", "b", "a"])
    save("narrow.npz", documents(np.random.default_rng(0), 2, dimension=4), ["a", "b"])
    save("one.npz", docs[:1])
    assert cause in refusal(line)


def test_an_interrupted_command_leaves_no_empty_index(fde_command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(changes, "_append_rows", interrupt)
    assert fde_command("index docs.npz index").status == 130
    assert not Path("index").exists()


def test_a_damaged_index_is_not_built_over(succeeds, refusal):
    succeeds("index docs.npz index")
    Path("index/index.json").unlink()
    assert "the index is damaged" in refusal("index docs.npz index")


def test_tuning_prints_its_table_and_builds_an_index_within_the_size(succeeds, save, monkeypatch):
    monkeypatch.setattr(changes, "MIN_TOKENS_TO_COMPRESS", 200)
    save("many.npz", documents(np.random.default_rng(2), 200), [f"a long name, number {n}" for n in range(200)])
    succeeds("index many.npz largest --bits 6")
    max_bytes = fde.SearchIndex.open("largest").size_bytes - 1

    printed = succeeds(f"index many.npz index --tune queries.npz --max-size {max_bytes} --plot tuning.png")
    index = fde.SearchIndex.open("index")
    assert index.size_bytes <= max_bytes
    assert f"Chosen: bits={index.settings['bits']}, candidates={index.settings['candidates']}" in printed
    assert Path("tuning.png").read_bytes().startswith(b"\x89PNG")


def test_deleting_and_compacting_free_the_documents_room(succeeds, docs, caplog):
    succeeds("index docs.npz index")
    size_before = fde.SearchIndex.open("index").size_bytes
    Path("gone.csv").write_text("id,reason\nd1,old\nd2,old\nd99,old\n")
    assert "deleted 3 documents; it holds 27" in succeeds("delete index d0 --ids gone.csv --missing-ok")
    assert "such as 'd99' from gone.csv" in caplog.text

    succeeds("compact index")
    index = fde.SearchIndex.open("index")
    assert index.ids == IDS[3:]
    assert size_before - index.size_bytes >= sum(doc.nbytes for doc in docs[:3])


def test_an_id_that_cannot_be_deleted_is_answered_with_the_one_that_was_meant(succeeds, refusal, save, docs):
    save("notes.npz", docs[:3], ["cafe\u0301.txt", "old.md", "travel/old.md"])
    succeeds("index notes.npz index")
    assert "did you mean 'travel/old.md'?" in refusal("delete index notes/travel/old.md")
    assert "'cafe\u0301.txt', whose accents are in another Unicode form" in refusal("delete index caf\u00e9.txt")
