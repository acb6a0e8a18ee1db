"""`fde.Embedder` on tiny models, against transformers on token ids that are written out."""

import json
import re

import numpy as np
import pytest

from speedproof import InputError, fde
from speedproof.fde.text import batching
from speedproof.fde.text.model import hardware, precision
from speedproof.fde.text.sources import MAX_TEXT_CHARACTERS, read_texts

from fde.text.tiny_models import POSITIONS, expected_vectors, random_texts, update_json
from support import shared_data


def exact(model, **options):
    return fde.Embedder(model, precision="float32", backend="cpu", **options)


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def mean_cosine(actual, expected):
    return (np.concatenate(actual) * np.concatenate(expected)).sum(axis=1).mean()


def test_colberts_documents_get_a_marker_and_lose_their_punctuation(colbert):
    document, empty = exact(colbert).embed_documents(["The cat, sat.", ""])
    words = ["[CLS]", "[unused1]", "the", "cat", ",", "sat", ".", "[SEP]"]
    assert_close(document, expected_vectors(colbert, words)[[0, 1, 2, 3, 5, 7]])
    assert_close(empty, expected_vectors(colbert, ["[CLS]", "[unused1]", "[SEP]"]))


@pytest.mark.parametrize(("attends", "unattended"), [(False, 4), (True, 0)])
def test_colberts_queries_are_expanded_to_the_length_in_its_metadata(colbert, attends, unattended):
    update_json(colbert / "artifact.metadata", attend_to_mask_tokens=attends)
    words = ["[CLS]", "[unused0]", "where", "paris", "?", "[SEP]", *["[MASK]"] * 4]
    assert_close(exact(colbert).embed_queries(["where paris?"])[0], expected_vectors(colbert, words, unattended))


def test_pylates_documents_go_through_each_dense_module_and_lose_the_skip_list(pylate):
    words = ["[CLS]", "[D] ", "the", "cat", ",", "sat", ".", "[SEP]"]
    embedder = exact(pylate)
    assert_close(embedder.embed_documents(["The cat, sat."])[0], expected_vectors(pylate, words)[[0, 1, 3, 4, 5, 7]])
    assert (embedder.dimension, embedder.settings) == (12, fde.EmbedderSettings(str(pylate), 24, 9))


@pytest.mark.parametrize(
    ("keys", "words", "unattended"),
    [
        ({}, ["[CLS]", "[Q] ", "cat", "[SEP]", *["[MASK]"] * 5], 5),
        ({"attend_to_expansion_tokens": True}, ["[CLS]", "[Q] ", "cat", "[SEP]", *["[MASK]"] * 5], 0),
        ({"do_query_expansion": False}, ["[CLS]", "[Q] ", "cat", "[SEP]"], 0),
        ({"query_prefix": "", "query_length": 4}, ["[CLS]", "cat", "[SEP]", "[MASK]"], 1),
        (
            {"prompts": {"ask": "what "}, "default_prompt_name": "ask", "query_length": 5},
            ["[CLS]", "[Q] ", "what", "cat", "[SEP]"],
            0,
        ),
    ],
)
def test_pylates_queries_follow_its_config(pylate, keys, words, unattended):
    update_json(pylate / "config_sentence_transformers.json", **keys)
    assert_close(exact(pylate).embed_queries(["cat"])[0], expected_vectors(pylate, words, unattended))


def test_a_long_text_is_cut_with_a_note(colbert, caplog):
    cut, _ = exact(colbert, document_length=6).embed_documents(["the cat sat on a mat far", "dog ran home"])
    assert_close(cut, expected_vectors(colbert, ["[CLS]", "[unused1]", "the", "cat", "sat", "[SEP]"]))
    assert caplog.messages[:1] == [
        "1 of 2 documents are cut at 6 tokens, which leaves out 4 of 10 tokens (40.0%); "
        f"raise document_length (up to {POSITIONS}) or split them"
    ]


@pytest.mark.parametrize("layout", ["colbert", "pylate"])
def test_batches_by_length_give_each_text_the_vectors_that_it_has_alone(saved_models, layout, monkeypatch):
    monkeypatch.setitem(batching.SIZES, "cpu", batching.Sizes(window_tokens=150, batch_tokens=60, max_padding=0.5))
    texts = random_texts(25)
    plain = fde.Embedder(saved_models / layout, backend="reference")
    for text, vectors in zip(texts, exact(saved_models / layout).embed_documents(iter(texts)), strict=True):
        assert_close(vectors, plain.embed_documents([text])[0])


def test_a_batch_is_bounded_in_size_and_in_padding():
    sizes = batching.Sizes(window_tokens=1000, batch_tokens=30, max_padding=0.1)
    assert list(batching.batches([10, 5, 40, 9, 10, 10, 0, 5], sizes)) == [[2], [0, 4, 5], [3], [1, 7]]


@pytest.mark.parametrize("layout", ["colbert", "pylate"])
@pytest.mark.parametrize("name", ["bfloat16", "float16", "int8"])
def test_a_lower_precision_keeps_the_vectors(saved_models, layout, name):
    texts = random_texts(10)
    embedder = fde.Embedder(saved_models / layout, precision=name, backend="cpu")
    actual, expected = embedder.embed_documents(texts), exact(saved_models / layout).embed_documents(texts)
    assert embedder.precision_for("documents") == name
    assert mean_cosine(actual, expected) > 0.999
    assert np.abs(actual[0] - expected[0]).max() > 1e-5


def test_auto_takes_the_fastest_precision_that_holds(colbert, monkeypatch):
    monkeypatch.setattr(hardware, "fast_precisions", lambda device: ["int8", "bfloat16"])
    embedder = fde.Embedder(colbert, backend="cpu")
    assert (embedder.precision_for("documents"), embedder.precision_for("queries")) == ("int8", "bfloat16")
    monkeypatch.setattr(precision, "MIN_COSINE", 1.1)
    assert fde.Embedder(colbert, backend="cpu").precision_for("documents") == "float32"


def test_auto_passes_over_a_precision_that_overflows(colbert, monkeypatch):
    from safetensors.numpy import load_file, save_file

    weights = load_file(colbert / "model.safetensors")
    weights["bert.encoder.layer.0.intermediate.dense.weight"] *= 1e6
    save_file(weights, colbert / "model.safetensors")
    monkeypatch.setattr(hardware, "fast_precisions", lambda device: ["float16"])
    assert fde.Embedder(colbert, backend="cpu").precision_for("documents") == "float32"
    with pytest.raises(InputError, match="NaN in float16; try the precision float32"):
        fde.Embedder(colbert, precision="float16", backend="cpu").embed_documents(["cat"])


def test_int8_reproduces_colbertv2s_stored_embeddings(scifact):
    pytest.importorskip("transformers")
    stored = dict(zip(scifact["doc_ids"].tolist(), scifact["doc"], strict=True))
    shortest = min(stored, key=lambda name: len(stored[name]))
    text = dict(read_texts(shared_data("scifact")))[shortest]
    embedder = fde.Embedder(precision="int8", backend="cpu")
    assert embedder.settings == fde.EmbedderSettings("colbert-ir/colbertv2.0", 180, 32)
    assert mean_cosine(embedder.embed_documents([text]), [stored[shortest]]) > 0.999


def test_settings_make_an_equal_embedder_from_another_folder(colbert, monkeypatch):
    monkeypatch.chdir(colbert.parent)
    first = exact("colbert", query_length=7)
    saved = json.dumps(first.settings.to_json())
    monkeypatch.chdir("/")
    second = fde.Embedder.from_settings(fde.EmbedderSettings.from_json(json.loads(saved)), precision="float32")
    assert second.settings == fde.EmbedderSettings(str(colbert), 20, 7)
    assert_close(second.embed_queries(["cat"])[0], first.embed_queries(["cat"])[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"document_length": POSITIONS + 1}, f"document_length is 49; give an integer from 4 to {POSITIONS}"),
        ({"query_length": 3}, "query_length is 3"),
        ({"precision": "float61"}, "did you mean 'float16'"),
        ({"precision": "int8", "backend": "cuda"}, "int8 is for CPUs"),
        ({"precision": "int8", "backend": "reference"}, "is float32, not int8"),
    ],
)
def test_bad_options_are_named(colbert, options, message):
    with pytest.raises(InputError, match=message):
        fde.Embedder(colbert, **options)


def test_only_a_list_of_texts_is_taken(colbert):
    embedder = exact(colbert)
    assert embedder.embed_documents([]) == []
    assert len(embedder.embed_documents(["a lone \ud800 surrogate"])) == 1
    for texts, message in [
        ("cat", "texts is one str"),
        ({"id": "cat"}, "texts is one dict"),
        (["cat", None], "texts[1] is None"),
        (["a" * (MAX_TEXT_CHARACTERS + 1)], "the limit is 4,194,304"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            embedder.embed_documents(texts)
