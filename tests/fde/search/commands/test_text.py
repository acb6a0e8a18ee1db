"""From text to ranked hits, with tiny random models."""

import json
import math
import shutil
from pathlib import Path

import pytest

from speedproof import fde

from fde.search.samples import exact_maxsim
from fde.text import tiny_models

NOTES = {
    "cat.txt": "the cat sat on a mat",
    "dog days.md": "a dog ran far and fast",
    "travel/paris.txt": "paris is far",
}
QUESTIONS = {"home": "where is home", "run": "what ran fast"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("models")
    tiny_models.save_colbert(folder / "colbert")
    tiny_models.save_pylate(folder / "pylate")
    return folder


@pytest.fixture(autouse=True)
def _files(models, tmp_path):
    shutil.copytree(models, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes/travel").mkdir(parents=True)
    for name, text in NOTES.items():
        (tmp_path / "notes" / name).write_text(text)
    (tmp_path / "questions.tsv").write_text("".join(f"{name}\t{text}\n" for name, text in QUESTIONS.items()))


def exact_scores(question):
    """Each note's score, from vectors that transformers computes by itself."""
    model = Path("colbert")
    words = ["[CLS]", "[unused0]", *question.split(), "[SEP]"]
    masks = ["[MASK]"] * (10 - len(words))
    query = tiny_models.expected_vectors(model, words + masks, unattended=len(masks))
    return {
        name: exact_maxsim(query, tiny_models.expected_vectors(model, ["[CLS]", "[unused1]", *text.split(), "[SEP]"]))
        for name, text in NOTES.items()
    }


def test_from_a_folder_of_text_to_an_evaluated_run(succeeds):
    succeeds("index notes index --model colbert --precision float32")
    succeeds("search index questions.tsv --run run.trec --backend reference")
    expected = {name: exact_scores(text) for name, text in QUESTIONS.items()}
    for name, hits in fde.read_run("run.trec").items():
        assert hits == pytest.approx(expected[name], abs=0.005)

    # The best note for one question and the second best for the other are the relevant ones.
    home, run = (sorted(scores, key=scores.get, reverse=True) for scores in expected.values())
    Path("qrels.tsv").write_text(f"query-id\tcorpus-id\tscore\nhome\t{home[0]}\t1\nrun\t{run[1]}\t1\n")
    means = json.loads(succeeds("evaluate run.trec qrels.tsv --json"))["means"]
    assert means["ndcg@10"] == pytest.approx((1 + 1 / math.log2(3)) / 2)


def test_a_beir_folder_gives_documents_and_the_queries_of_a_split(succeeds):
    Path("beir/qrels").mkdir(parents=True)
    for file, texts in (("corpus", NOTES), ("queries", QUESTIONS)):
        lines = [json.dumps({"_id": name, "text": text}) + "\n" for name, text in texts.items()]
        Path(f"beir/{file}.jsonl").write_text("".join(lines))
    Path("beir/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nrun\tcat.txt\t1\n")
    assert "on 2 queries and 3 documents" in succeeds("index beir index --model colbert --tune beir")
    succeeds("search index beir --split test --run run.trec")
    assert {query: set(hits) for query, hits in fde.read_run("run.trec").items()} == {"run": set(NOTES)}


def test_hits_show_their_texts_while_the_sources_are_there(succeeds, caplog):
    succeeds("index notes index --model colbert")
    Path("more.tsv").write_text("cat.txt\tthe cat is home\n")
    succeeds("index more.tsv index")
    printed = succeeds("search index --text 'where is home' --text 'what ran'")
    assert "Query q1: where is home" in printed and "Query q2: what ran" in printed
    assert "paris is far" in printed and "the cat is home" in printed and "on a mat" not in printed

    Path("notes").rename("moved")
    assert "paris is far" not in succeeds("search index --text home")
    assert "notes: no such file or folder. Its texts aren't shown" in caplog.text
    assert "paris is far" in succeeds("search index --text home --texts moved")


def test_text_is_embedded_once_for_any_number_of_indexes(succeeds):
    printed = succeeds("index notes index --model colbert --length 12")
    (kept,) = Path().glob("notes-*.npz")
    assert printed.startswith(f"{kept}: keeps the embeddings")
    written = kept.stat().st_mtime_ns
    assert "replacing 3; it holds 3" in succeeds("index notes index")
    succeeds("index notes second --model colbert --length 12 --bits 4")
    assert list(Path().glob("*.npz")) == [kept] and kept.stat().st_mtime_ns == written


def test_an_index_of_embedded_text_knows_its_model(succeeds):
    succeeds("embed notes docs.npz --model colbert --length 12")
    succeeds("index docs.npz index")
    settings = fde.EmbedderSettings.from_json(fde.SearchIndex.open("index").metadata["embedder"])
    assert settings == fde.EmbedderSettings(str(Path("colbert").resolve()), 12, 10)
    assert "cat.txt" in succeeds("search index --text cat")


def test_a_moved_model_is_known_by_its_files(succeeds, refusal):
    succeeds("index notes index --model colbert")
    Path("colbert").rename("elsewhere")
    assert "give its new place with --model" in refusal("search index --text cat")
    succeeds("search index --text cat --model elsewhere")


def test_another_model_or_length_is_refused_before_anything_is_embedded(succeeds, refusal):
    succeeds("index notes index --model colbert")
    succeeds("embed notes docs.npz --model pylate")
    succeeds("embed questions.tsv queries.npz --queries --model pylate")
    for line in (
        "index notes index --model pylate",
        "index docs.npz index",
        "search index queries.npz",
        "search index --text cat --model pylate",
    ):
        assert "pylate, but index was made with" in refusal(line)
    assert "cut at 20 tokens" in refusal("index notes index --length 12")
    assert "queries.npz: uses the model" in refusal("index notes new --model colbert --tune queries.npz")

    tiny_models.update_json(Path("colbert/config.json"), layer_norm_eps=0.5)
    assert "another version of the model" in refusal("search index --text cat")


def test_one_file_of_lines_does_not_replace_another_by_its_line_numbers(succeeds, refusal, caplog):
    Path("first.txt").write_text("the cat\nthe dog\n")
    Path("second.txt").write_text("paris\n")
    succeeds("index first.txt index --model colbert")
    assert "second.txt: its ids are its line numbers" in refusal("index second.txt index")

    Path("first.txt").write_text("the cat sat\n")
    succeeds("index first.txt index")
    assert "first.txt: lacks 1 of the index's documents, such as '2'" in caplog.text


def test_embeddings_from_elsewhere_can_be_told_their_model(succeeds, refusal, save, docs):
    assert "docs.npz: its tokens have 16 dimensions" in refusal("index docs.npz index --model colbert")
    save("own.npz", fde.Embedder("colbert").embed_documents(NOTES.values()), list(NOTES))
    succeeds("index own.npz index --model colbert")
    assert "cat.txt" in succeeds("search index --text cat")


def test_a_bad_line_leaves_no_index_and_no_embeddings(refusal):
    Path("bad.jsonl").write_text('{"_id": "1", "text": "cat"}\n{"_id": "2"}\n')
    assert "bad.jsonl, line 2" in refusal("index bad.jsonl index --model colbert")


def test_a_run_never_replaces_the_text_that_was_indexed(succeeds, refusal):
    succeeds("index questions.tsv index --model colbert")
    assert "would be overwritten" in refusal("search index --text cat --run questions.tsv")


def test_the_note_on_cut_queries_names_the_flag(succeeds, caplog):
    succeeds("index notes index --model colbert")
    succeeds("search index --text 'the cat sat on a mat' --query-length 5")
    assert "raise the search's --query-length" in caplog.text


def test_a_second_folder_that_replaces_documents_gets_a_note(succeeds, caplog):
    succeeds("index notes index --model colbert")
    succeeds("index notes index")
    assert "replaced" not in caplog.text

    Path("more").mkdir()
    Path("more/cat.txt").write_text("a dog ran")
    succeeds("index more index")
    assert "more: replaced 1 of the index's documents, such as 'cat.txt'" in caplog.text
