"""The forms in which a caller may give documents, and those that are refused."""

import h5py
import numpy as np
import pytest
import torch

from speedproof import InputError, fde
from speedproof.errors import SpeedproofWarning
from speedproof.fde.checks import open_source
from speedproof.fde.types import Budget

from fde.sample_documents import CONFIG, DOCS, FLAT, LENGTHS, OFFSETS, assert_expected
from support import BACKENDS


def refilled_buffer():
    buffer = np.empty((200, 16), np.float32)
    for doc in DOCS:
        buffer[: len(doc)] = doc
        yield buffer[: len(doc)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "form",
    [
        refilled_buffer,
        lambda: tuple(doc.tolist() for doc in DOCS),
        lambda: [np.asfortranarray(doc) for doc in DOCS],
        lambda: [doc.astype(">f4") for doc in DOCS],
        lambda: [np.repeat(doc, 2, axis=1)[:, ::2] for doc in DOCS],
        lambda: [doc.astype(np.float64 if index % 2 else np.float32) for index, doc in enumerate(DOCS)],
        lambda: np.array(DOCS, object),
    ],
)
def test_every_form_of_a_list_gives_the_same_rows(backend, form):
    assert_expected(fde.generate_document_fde_batch(form(), CONFIG, backend=backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_flat_vectors_in_memory_or_hdf5_give_the_same_rows(backend, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for vectors in (FLAT, file.create_dataset("vectors", data=FLAT)):
            options = {"offsets": OFFSETS, "backend": backend, "max_bytes_in_memory": 20_000}
            assert_expected(fde.generate_document_fde_batch(vectors, CONFIG, **options))


@pytest.mark.parametrize(
    ("docs", "options", "message"),
    [
        ([DOCS[0], DOCS[0][:, :5]], {}, r"document 1 has shape \(5, 5\)"),
        ([DOCS[0][0]], {}, r"document 0 has shape \(16,\)"),
        ([[[1.0] * 16, [1.0]]], {}, "document 0 is not a"),
        (["text"], {}, "document 0 holds"),
        (FLAT, {}, "add offsets="),
        ("docs.npz", {}, "got a str"),
        (FLAT, {"offsets": [0, 5]}, "offsets run from 0 to 5"),
        (FLAT, {"offsets": [0, 9, 5, len(FLAT)]}, "decrease at position 2"),
        (DOCS, {"max_bytes_in_memory": -1}, "max_bytes_in_memory"),
    ],
)
def test_bad_documents_are_refused(docs, options, message):
    with pytest.raises(InputError, match=message):
        fde.generate_document_fde_batch(docs, CONFIG, **options)


def padded(padding):
    array = np.full((len(DOCS), max(LENGTHS), 16), padding, np.float32)
    array[np.arange(max(LENGTHS)) < np.c_[LENGTHS]] = FLAT
    return array


def test_masked_tokens_are_left_out():
    masked = np.ma.masked_invalid(padded(np.nan))
    for docs, offsets in ((masked, None), (list(masked), None), (masked.reshape(-1, 16), np.arange(7) * 200)):
        assert_expected(fde.generate_document_fde_batch(docs, CONFIG, offsets=offsets, backend="reference"))
    masked[2, 0, 0] = np.ma.masked
    with pytest.raises(InputError, match="document 2 has a token that is only partly masked"):
        fde.generate_document_fde_batch(list(masked), CONFIG)


@pytest.mark.parametrize("step", [1, -1])
def test_zero_padding_is_warned_of(step):
    with pytest.warns(SpeedproofWarning, match="item 1 of the 3-D array starts or ends with a row of zeros"):
        fde.generate_document_fde_batch(padded(0)[[2, 5], ::step], CONFIG, backend="reference")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("memory_bytes", [1, 2**30])
@pytest.mark.parametrize("form", ["list", "generator", "flat"])
def test_zero_padding_is_warned_of_once_in_every_form(form, memory_bytes, step, tmp_path):
    docs = [DOCS[0], DOCS[1], *padded(0)[[5, 0], ::step]]
    options = {"backend": "reference", "max_bytes_in_memory": memory_bytes, "memmap_path": tmp_path / "rows"}
    if form == "flat":
        options["offsets"] = np.cumsum([0, *map(len, docs)])
    given = {"list": docs, "generator": iter(docs), "flat": np.concatenate(docs)}[form]
    with pytest.warns(SpeedproofWarning, match="document 2 starts or ends with a row of zeros") as warnings:
        rows = fde.generate_document_fde_batch(given, CONFIG, **options)
    assert (len(warnings), len(rows)) == (1, 4)


def test_single_zeros_are_no_padding():
    one_hot = np.eye(16)[::-1]
    fde.generate_document_fde_batch([one_hot, one_hot], CONFIG, backend="reference")
    fde.generate_document_fde_batch(one_hot, CONFIG, offsets=[0, 4, 4, 16], backend="reference")


def test_the_warning_of_padding_can_be_turned_off():
    for docs in (padded(0), list(padded(0))):
        source = open_source(docs, None, 16, Budget(2**20, 0), "document", warn_of_padding=False)
        assert sum(map(len, source.batches)) == len(DOCS)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_torch_tensors_give_the_rows_of_their_values(dtype, requires_grad):
    flat = torch.tensor(FLAT, dtype=dtype, requires_grad=requires_grad)
    values = flat.detach().float().numpy()
    expected = fde.generate_document_fde_batch(values, CONFIG, offsets=OFFSETS)
    docs = list(flat.split(LENGTHS))
    forms = [
        (docs, {}),
        (iter(docs), {}),
        (flat, {"offsets": torch.tensor(OFFSETS)}),
        (torch.nn.utils.rnn.pad_sequence(docs, batch_first=True), {"lengths": torch.tensor(LENGTHS)}),
    ]
    for given, options in forms:
        assert np.array_equal(fde.generate_document_fde_batch(given, CONFIG, **options), expected)
    assert np.array_equal(fde.generate_document_fde_batch(docs[2][None], CONFIG)[0], expected[2])
    assert np.array_equal(fde.generate_document_fde(docs[2], CONFIG), expected[2])
    np.testing.assert_allclose(fde.token_mean(docs), values.mean(axis=0), atol=1e-6)
    assert fde.FixedDimensionalEncodingConfig(16, center=flat[0]).center == tuple(values[0])


def test_a_data_frame_with_offsets_is_read_by_position():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(FLAT, index=np.arange(len(FLAT))[::-1] / 2).astype({3: np.float64})
    assert_expected(fde.generate_document_fde_batch(frame, CONFIG, offsets=pandas.Series(OFFSETS)))
    with pytest.raises(InputError, match="holds object values"):
        fde.generate_document_fde_batch(frame.astype({0: str}), CONFIG, offsets=OFFSETS)


def test_token_mean_takes_offsets_by_position():
    np.testing.assert_allclose(fde.token_mean(FLAT, OFFSETS), FLAT.mean(axis=0), atol=1e-6)
