"""Embedding text with the real ColBERTv2. The tests share one process, since importing and loading it is slow."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from speedproof import device, fde
from speedproof.core.packages import is_installed
from speedproof.device.emulator.arrays import ForeignArray
from speedproof.device.hardware.probe import Probe
from speedproof.fde.text import collection
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.fde.types import Budget
from speedproof.fde.workload import Fde

from support import ROOT, shared_data


# This comes first, so that the command itself imports transformers and loads the model, and is seen to do so silently.
def test_text_goes_through_the_command_and_through_a_case(encode, caplog, recwarn):
    if not is_installed("transformers"):
        pytest.skip("transformers is missing")
    folder = ROOT / "data" / "beir"
    collection._load.cache_clear()
    assert encode(folder, "docs") == (0, "")
    # In a process of its own, these would have gone to stderr too. Python hides deprecations there.
    assert not caplog.records
    assert not [warning for warning in recwarn if not issubclass(warning.category, DeprecationWarning)]
    index = fde.open_index("docs")
    assert index.ids == [json.loads(line)["_id"] for line in (folder / "corpus.jsonl").read_text().splitlines()]

    data = {key: value for block in Fde().prepare({"input": str(folder)}, None) for key, value in block.items()}
    outputs = {key: value for block in Fde().cpu(data) for key, value in block.items()}
    np.testing.assert_allclose(outputs["documents"], index.encodings, atol=1e-5)
    assert Fde().check(data, outputs)["nDCG@10 of MaxSim"] == 1


@pytest.mark.parametrize(("side", "key"), [("documents", "doc"), ("queries", "query")])
def test_colbert_reproduces_the_stored_embeddings(scifact, side, key):
    pytest.importorskip("transformers")
    stored = dict(zip(scifact[f"{key}_ids"].tolist(), scifact[key], strict=True))
    by_length = sorted(stored, key=lambda name: len(stored[name]))
    only_ids = {by_length[0], by_length[1], by_length[-1]}
    texts = collection.embed_texts(shared_data("scifact"), side, DEFAULT_MODEL, "cpu", only_ids)
    actual = [tokens for batch in texts.read(Budget(2**30, 0)) for tokens in batch.documents()]
    assert set(texts.ids) == only_ids
    for name, tokens in zip(texts.ids, actual, strict=True):
        np.testing.assert_allclose(tokens, stored[name], rtol=0, atol=3e-4)


def read_documents(first_document=0):
    texts = collection.embed_texts(ROOT / "data" / "beir", "documents", DEFAULT_MODEL, "cpu")
    batches = texts.read(Budget(2**30, 0, first_document=first_document))
    return [tokens for batch in batches for tokens in batch.documents()]


def test_a_job_that_resumes_gets_the_same_tokens_for_the_remaining_texts(monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(collection, "_TEXTS_AT_ONCE", 3)
    whole = read_documents()
    assert len(whole) == 4
    for finished in (1, 3, 4):
        remaining = read_documents(finished)
        assert len(remaining) == len(whole) - finished
        assert all(map(np.array_equal, remaining, whole[finished:]))


@pytest.mark.emulator
def test_tokens_that_are_embedded_on_a_gpu_are_encoded_there(encode, monkeypatch):
    gpu = device.get_device("emulated")
    rng = np.random.default_rng(0)
    docs = []

    def embed(texts, **_):
        tokens = rng.normal(size=(len(texts), 20, 8)).astype(np.float32)
        docs.extend(tokens)
        return ForeignArray(gpu.upload(tokens.reshape(-1, 8))), np.full(len(texts), 20)

    model = SimpleNamespace(embed=embed, describe_cuts=lambda *_: None, dimension=8, is_on_gpu=True)
    monkeypatch.setattr(collection, "_load", lambda *_: model)
    monkeypatch.setattr(collection.probe, "probe", lambda: Probe("usable"))
    arguments = ("--backend", "emulated", "--num-simhash-projections", 2)
    assert encode(ROOT / "data" / "beir", "docs", *arguments) == (0, "")
    index = fde.open_index("docs")
    counts = device.counters()["emulated"]
    assert counts.download_bytes == index.encodings.nbytes + counts.calls * (4 + 8)  # The rows, and three integers.
    expected = fde.generate_document_fde_batch(docs, index.config, backend="reference")
    np.testing.assert_allclose(index.encodings, expected, rtol=0, atol=1e-5)
