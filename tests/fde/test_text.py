import json

import numpy as np
import pytest

from speedproof import InputError, fde
from speedproof.fde import beir, colbert
from speedproof.fde.batches import Budget
from speedproof.fde.workload import Fde

from support import ROOT, python, shared_data

JUDGED = [beir.Judgement("q1", "007", 1), beir.Judgement("q2", "b", 2)]


@pytest.mark.parametrize(
    "text",
    [
        "query-id\tcorpus-id\tscore\nq1\t007\t1\nq2\tb\t2\n",
        "q1\t007\t1\r\n\r\nq2\tb\t2",
        "\ufeffJudgements, final\n\nScore;Query ID;Doc_ID\n1,0;q1;007\n;;\n2; q2 ;b;\n",
        'sep=,\n"qid","docid","relevance"\n"q1","007","1"\n"q2","b","2"\n',
        "q1 0 007 1\nq2  Q0  b  2\n",
    ],
)
def test_judgements_as_people_save_them(tmp_path, text):
    (tmp_path / "qrels").write_bytes(text.encode())
    assert beir.read_judgements(tmp_path / "qrels") == JUDGED


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (beir.read_judgements, b"q1\ta\t1\nq2\tb\thigh\n", "line 2: the score 'high'"),
        (beir.read_judgements, b"q1\ta\t1\nq2\tb\n", "line 2: has 2 columns"),
        (beir.read_judgements, b"", "no judgements"),
        (beir.read_texts, b'{"_id": 1, "text": "a"}\n\n{"_id": "1", "text": "b"}', "line 3: the id '1' is on line 1"),
        (beir.read_texts, b'{"_id": 1, "text": "a"}\n{"_id": 2, "te', "line 2, column 12"),
        (beir.read_texts, b'{"_id": 1, "body": "a"}', 'line 1: needs a "text"'),
        (beir.read_texts, b'{"_id": 1, "text": "caf\xe9"}', "line 1: is not UTF-8"),
        (beir.read_texts, b'[\n{"_id": 1, "text": "a"}\n]', "line 1: starts a JSON list"),
        (beir.read_texts, b"[" * 100_000, "too deeply nested"),
    ],
)
def test_bad_lines_are_named(tmp_path, read, text, message):
    (tmp_path / "file").write_bytes(text)
    with pytest.raises(InputError, match=message):
        list(read(tmp_path / "file"))


@pytest.mark.parametrize(("side", "key"), [("documents", "doc"), ("queries", "query")])
def test_colbert_reproduces_the_stored_embeddings(scifact, side, key):
    pytest.importorskip("transformers")
    stored = dict(zip(scifact[f"{key}_ids"].tolist(), scifact[key], strict=True))
    by_length = sorted(stored, key=lambda name: len(stored[name]))
    only = {by_length[0], by_length[1], by_length[-1]}
    collection = colbert.text_collection(shared_data("scifact"), side, colbert.DEFAULT_MODEL, "cpu", only)
    found = [tokens for batch in collection.read(Budget(2**30, 0)) for tokens in batch.documents()]
    assert set(collection.ids) == only
    for name, tokens in zip(collection.ids, found, strict=True):
        np.testing.assert_allclose(tokens, stored[name], rtol=0, atol=3e-4)


def test_text_goes_through_the_command_and_through_a_case(tmp_path):
    pytest.importorskip("transformers")
    folder = ROOT / "data" / "beir"
    done = python("-m", "speedproof", "fde", "encode", folder, tmp_path / "docs")
    assert (done.returncode, done.stderr) == (0, "")
    index = fde.open_index(tmp_path / "docs")
    assert index.ids == [json.loads(line)["_id"] for line in (folder / "corpus.jsonl").read_text().splitlines()]

    data = {key: value for block in Fde().prepare({"input": str(folder)}, None) for key, value in block.items()}
    outputs = {key: value for block in Fde().cpu(data) for key, value in block.items()}
    np.testing.assert_allclose(outputs["documents"], index.encodings, atol=1e-5)
    assert Fde().check(data, outputs)["nDCG@10 of MaxSim"] == 1
