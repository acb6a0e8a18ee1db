"""The ids and texts of each kind of input."""

import gzip
import re

import pytest

from speedproof import InputError
from speedproof.fde.text.sources import note_what_is_left_out, read_texts

from support import shared_data

ITEMS = [("a", "the cat"), ("7", 'a "dog" ran')]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", '{"_id": "a", "title": "the", "text": "cat"}\n\n{"id": 7, "text": "a \\"dog\\" ran"}'),
        ("c.txt", '{"_id": "a", "text": "the cat"}\n{"_id": 7, "text": "a \\"dog\\" ran"}'),
        ("c.tsv", 'a\tthe cat\n7\ta "dog" ran\n'),
        ("c.txt", 'a\tthe cat\r\n\r\n7\ta "dog" ran'),
        ("C.TSV", '\ufeff"a"\t"the cat"\t\n\t\t\n 7 \t"a ""dog"" ran"\t\n'),
        ("c.tsv", 'Text\turl\tDoc ID\ttitle\ncat\tx\ta\tthe\nText\turl\tDoc ID\ttitle\na "dog" ran\ty\t7\t\n'),
    ],
)
def test_each_format_gives_the_same_items_zipped_or_not(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert list(read_texts(tmp_path / name)) == list(read_texts(tmp_path / f"{name}.gz")) == ITEMS


def test_the_id_of_a_plain_line_is_its_number(tmp_path):
    (tmp_path / "c.txt").write_text("the\tcat\n\n a dog \n{so}\n")
    assert list(read_texts(tmp_path / "c.txt")) == [("1", "the\tcat"), ("3", "a dog"), ("4", "{so}")]


def test_a_folder_gives_each_document_under_its_path_and_notes_other_files(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    for name, text in {"b.TXT": "two\nlines\n", "sub/a.md": "# A", "e.txt": "", ".hidden.txt": "", "c.pdf": ""}.items():
        (tmp_path / name).write_text(text)
    assert list(read_texts(tmp_path)) == [("b.TXT", "two\nlines"), ("e.txt", ""), ("sub/a.md", "# A")]
    note_what_is_left_out(tmp_path, "documents", None, [])
    assert "leaves out 1 of the files, such as c.pdf" in caplog.text


def test_scifact_has_its_published_sizes():
    folder = shared_data("scifact")
    counts = [len(list(read_texts(folder, *choice))) for choice in ([], ["queries"], ["queries", "test"])]
    assert counts == [5183, 1109, 300]
    with pytest.raises(InputError, match="unknown split 'tset'; did you mean 'test'"):
        list(read_texts(folder, "queries", "tset"))


def test_a_judged_query_without_text_is_noted(tmp_path, caplog):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels" / "dev.tsv").write_text("q1\td\t1\nq2\td\t1\n")
    note_what_is_left_out(tmp_path, "queries", "dev", ["q1"])
    assert "no text for 1 of the judged queries, such as 'q2'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.tsv", b"a\tcat\nmore of it\n", "line 2: has no tab"),
        ("c.txt", b"a\tcat\nb\tdog\nmore of it\n", "line 3: has no tab"),
        ("c.tsv", b"a\tcat\tdog\n", "line 1: has 3 columns, not 2"),
        ("c.tsv", b"a\tcat\n\tdog\n", "line 2: has no id"),
        ("c.tsv", b"a\tcat\na\tdog\n", "line 2: the id 'a' is on line 1 too"),
        ("c.tsv", b"the cat\ta\n", "line 1: the first column should be an id, but is 'the cat'"),
        ("c.tsv", b"id\tabstract\na\tcat\n", "line 1: looks like a header, but has no column called text"),
        ("c.tsv", b"Corpus\t\nid\ttext\na\tcat\n", "line 2: is a header, but not the first line"),
        ("c.tsv", b"1.23457E+15\tcat\n", "a spreadsheet rounded"),
        ("c.txt", b"cat\ncaf\xe9\n", "line 2: is not UTF-8"),
        ("c.jsonl", b'{"_id": "a\\n", "text": "cat"}', "has a control character"),
        ("c.md", b"# Cats\n", "give its folder"),
        ("c.csv", b"a,cat\n", ".csv is not read as texts"),
    ],
)
def test_bad_input_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InputError, match=f"{name}.*{re.escape(message)}"):
        list(read_texts(tmp_path / name))


def test_a_folder_without_texts_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no corpus\.jsonl, and no \.txt or \.md"):
        list(read_texts(tmp_path))
    # The README of a BEIR folder is no query.
    (tmp_path / "corpus.jsonl").touch()
    (tmp_path / "README.md").touch()
    with pytest.raises(InputError, match=r"has no queries\.jsonl"):
        list(read_texts(tmp_path, "queries"))
