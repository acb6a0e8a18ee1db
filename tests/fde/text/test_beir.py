"""Text in BEIR's layout, as far as it needs no model."""

import numpy as np
import pytest

from speedproof import InputError
from speedproof.fde.text.beir import read_texts
from speedproof.fde.text.collection import embed_texts

from fde.sample_files import DOCS, assert_refused


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"_id": 1, "text": "a"}\n\n{"_id": "1", "text": "b"}', "line 3: the id '1' is on line 1"),
        (b'{"_id": 1, "text": "a"}\n{"_id": 2, "te', "line 2, column 12"),
        (b'{"_id": 1, "body": "a"}', 'line 1: needs a "text"'),
        (b'{"_id": 1, "text": "caf\xe9"}', "line 1: is not UTF-8"),
        (b'[\n{"_id": 1, "text": "a"}\n]', "line 1: starts a JSON list"),
        (b"[" * 100_000, "too deeply nested"),
    ],
)
def test_bad_lines_are_named(tmp_path, text, message):
    (tmp_path / "file").write_bytes(text)
    with pytest.raises(InputError, match=message):
        list(read_texts(tmp_path / "file"))


def test_text_named_as_queries_is_noted(tmp_path, caplog):
    (tmp_path / "queries.jsonl").touch()
    with pytest.raises(InputError, match="holds no documents"):
        embed_texts(tmp_path / "queries.jsonl", "documents", "unused", "cpu")
    assert "give --index or --queries" in caplog.text


def test_a_folder_of_npy_files_gets_the_way_to_join_them(encode, tmp_path):
    np.save("0.npy", DOCS[0])
    assert_refused(encode(tmp_path, "out", "--ids", "ids.txt"), "join them with np.savez")
