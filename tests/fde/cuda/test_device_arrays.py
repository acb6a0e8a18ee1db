"""Tokens that are on a device: they stay there, and so do their rows."""

import warnings
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from speedproof import InputError, device, fde
from speedproof.device.emulator import Emulator
from speedproof.device.emulator.arrays import ForeignArray
from speedproof.fde.simhash.collapse import BucketCollapseWarning

from fde.sample_documents import CONFIG, DOCS, EXPECTED, FLAT, LENGTHS, OFFSETS, assert_expected
from support import BACKENDS, script, stand_in_gpu, unit_tokens

pytestmark = pytest.mark.emulator

# The padding would be refused if it were read.
PADDED = np.stack([np.pad(doc, ((0, max(LENGTHS) - len(doc)), (0, 0)), constant_values=np.nan) for doc in DOCS])


@pytest.fixture
def gpu():
    return device.get_device("emulated")


def foreign(array):
    """`array` as another library's array on the emulator."""
    return ForeignArray(device.get_device("emulated").upload(array))


def foreign_documents(form, dtype):
    """The sample documents in one of the forms that a call takes, and the keywords that go with it."""
    if form == "list":
        return [foreign(doc.astype(dtype)) for doc in DOCS], {}
    if form == "padded":
        return foreign(PADDED.astype(dtype)), {"lengths": LENGTHS}
    if form == "strided":
        every_other_column = foreign(FLAT.astype(dtype).repeat(2, axis=1)).array[:, ::2]
        return ForeignArray(every_other_column), {"offsets": OFFSETS}
    return foreign(FLAT.astype(dtype)), {"offsets": OFFSETS}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("form", ["flat", "strided", "list", "padded"])
def test_a_call_on_device_arrays_moves_no_tokens_or_rows(gpu, form, dtype):
    config = replace(CONFIG, final_projection_dimension=50, center=[0.01] * 16)
    docs, keywords = foreign_documents(form, dtype)
    fde.generate_document_fde(DOCS[0], config, backend="emulated")  # The tables stay on the device.
    device.reset_counters()
    rows = fde.generate_document_fde_batch(docs, config, backend="emulated", **keywords)

    counts = device.counters()["emulated"]
    # Down come the flag for a bad value and the two counts for bucket collapse. Up go the offsets, at most twice.
    assert counts.download_bytes == 4 + 8
    assert counts.upload_bytes <= 2 * OFFSETS.nbytes
    assert isinstance(rows, ForeignArray)
    expected = fde.generate_document_fde_batch([doc.astype(dtype) for doc in DOCS], config, backend="reference")
    np.testing.assert_allclose(gpu.download(rows.array), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("encode", [fde.generate_document_fde, fde.generate_query_fde, fde.generate_fde])
def test_one_foreign_array_gives_one_row_of_its_kind(gpu, encode):
    row = encode(foreign(DOCS[5]), CONFIG, backend="emulated")
    assert device.counters()["emulated"].download_bytes <= 4 + 8
    np.testing.assert_allclose(gpu.download(row.array), encode(DOCS[5], CONFIG, backend="reference"), atol=1e-6)


def test_a_list_is_joined_32_documents_at_a_time(gpu):
    tokens = unit_tokens(np.random.default_rng(0), 140, 16).reshape(70, 2, 16)
    rows = fde.generate_query_fde_batch(list(map(foreign, tokens)), CONFIG, backend="emulated")
    assert device.counters()["emulated"].launches == 3 + 1
    expected = fde.generate_query_fde_batch(tokens, CONFIG, backend="reference")
    np.testing.assert_allclose(gpu.download(rows.array), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("form", ["flat", "list", "padded"])
def test_small_batches_fill_one_result(gpu, form):
    docs, keywords = foreign_documents(form, np.float32)
    rows = fde.generate_document_fde_batch(docs, CONFIG, max_bytes_in_memory=15_000, backend="emulated", **keywords)
    assert device.counters()["emulated"].calls > 1
    assert_expected(gpu.download(rows.array))


def documents_on_a_full_gpu(form, docs, free_bytes):
    """An emulator with only `free_bytes` left, the documents on it in a form that needs a copy, and the keywords."""
    gpu = Emulator()
    lengths = [len(doc) for doc in docs]
    if form == "list":
        given, keywords = [gpu.upload(doc) for doc in docs], {}
    elif form == "padded":
        padded = [np.pad(doc, ((0, max(lengths) - len(doc)), (0, 0))) for doc in docs]
        given, keywords = gpu.upload(np.stack(padded)), {"lengths": lengths}
    else:
        given, keywords = gpu.upload(np.concatenate(docs, dtype=float)), {"offsets": np.cumsum([0, *lengths])}
    gpu.memory_bytes = gpu.used_bytes + free_bytes
    return gpu, given, keywords


@pytest.mark.parametrize("form", ["list", "padded", "float64"])
def test_a_copy_that_does_not_fit_is_made_in_smaller_parts(form):
    # Beside the rows there is room for half of the tokens.
    gpu, docs, keywords = documents_on_a_full_gpu(form, DOCS * 4, 4 * EXPECTED.size * 4 + 2 * FLAT.nbytes)
    rows = fde.generate_document_fde_batch(docs, CONFIG, backend=gpu, **keywords)
    assert device.counters()["emulated"].retries > 0
    np.testing.assert_allclose(gpu.download(rows), np.tile(EXPECTED, (4, 1)), rtol=0, atol=1e-5)


def test_a_bad_value_in_a_later_part_is_refused_naming_the_document():
    with_bad_value = [*DOCS * 4, np.full((1, 16), np.nan, np.float32)]
    gpu, docs, _ = documents_on_a_full_gpu("list", with_bad_value, 4 * EXPECTED.size * 4 + 2 * FLAT.nbytes)
    with pytest.raises(InputError, match="document 24 holds a NaN"):
        fde.generate_document_fde_batch(docs, CONFIG, backend=gpu)
    assert device.counters()["emulated"].retries > 0


@pytest.mark.parametrize("form", ["list", "padded", "float64"])
def test_the_host_needs_no_copy_on_a_full_gpu(form):
    gpu, docs, keywords = documents_on_a_full_gpu(form, DOCS, EXPECTED.size * 4)
    np.testing.assert_allclose(fde.token_mean(docs, **keywords), FLAT.mean(axis=0, dtype=float), rtol=1e-6)
    assert_expected(gpu.download(fde.generate_document_fde_batch(docs, CONFIG, backend="cpu", **keywords)))


@pytest.mark.parametrize("form", ["flat", "list", "padded"])
def test_the_cpu_encodes_bfloat16_from_a_device(gpu, form):
    docs, keywords = foreign_documents(form, ml_dtypes.bfloat16)
    rows = fde.generate_document_fde_batch(docs, CONFIG, backend="cpu", **keywords)
    rounded = [doc.astype(ml_dtypes.bfloat16) for doc in DOCS]
    expected = fde.generate_document_fde_batch(rounded, CONFIG, backend="reference")
    np.testing.assert_allclose(gpu.download(rows.array), expected, rtol=0, atol=1e-5)


def test_the_first_array_of_a_mixed_list_decides_where_the_rows_go(gpu):
    docs = [foreign(DOCS[0]), DOCS[1], DOCS[2], gpu.upload(DOCS[3].astype(float)), foreign(DOCS[4]), foreign(DOCS[5])]
    assert_expected(gpu.download(fde.generate_document_fde_batch(docs, CONFIG, backend="emulated").array))
    assert_expected(fde.generate_document_fde_batch([DOCS[0], *docs[1:]], CONFIG, backend="emulated"))


def test_a_generator_may_fill_one_device_buffer_again_and_again(gpu):
    buffer = gpu.empty(FLAT.shape, np.float32)
    docs = (ForeignArray(gpu.upload(doc, out=buffer[: len(doc)])) for doc in DOCS)
    assert_expected(fde.generate_document_fde_batch(docs, CONFIG, backend="emulated"))


def test_rows_of_device_tokens_can_go_to_a_file(tmp_path):
    path = tmp_path / "rows"
    fde.generate_document_fde_batch(
        foreign(FLAT), CONFIG, offsets=foreign(OFFSETS), memmap_path=path, backend="emulated"
    )
    assert_expected(fde.open_index(path).encodings)


@pytest.mark.parametrize("form", ["flat", "list", "padded"])
def test_the_mean_token_is_summed_on_the_device(form):
    docs, keywords = foreign_documents(form, np.float32)
    mean = fde.token_mean(docs, **keywords)
    assert device.counters()["emulated"].download_bytes == 4 + 16 * 8  # The flag, and one float64 sum.
    np.testing.assert_allclose(mean, FLAT.mean(axis=0, dtype=float), rtol=1e-6)
    assert replace(CONFIG, center=foreign(mean)).center == tuple(mean.tolist())


@pytest.mark.parametrize(("token", "document"), [(0, 0), (5, 2), (204, 2), (206, 5)])
def test_a_bad_value_on_the_device_is_refused_naming_the_document(token, document):
    tokens = FLAT.copy()
    tokens[token, 3] = tokens[-1, 0] = np.inf
    with pytest.raises(InputError, match=f"document {document} holds a NaN"):
        fde.token_mean(foreign(tokens), offsets=OFFSETS)
    with pytest.raises(InputError, match=f"document {document} holds a NaN"):
        fde.generate_document_fde_batch(foreign(tokens), CONFIG, offsets=OFFSETS, backend="emulated")


@pytest.mark.parametrize(
    ("tokens", "message"), [(np.ones((2, 16), np.int32), "device array of int32"), (FLAT[:, :3], r"shape \(239, 3\)")]
)
def test_a_device_array_of_the_wrong_type_or_shape_is_refused(tokens, message):
    with pytest.raises(InputError, match=f"document 1 .*{message}"):
        fde.generate_document_fde_batch([foreign(DOCS[0]), foreign(tokens)], CONFIG, backend="emulated")


@pytest.mark.filterwarnings("ignore:document 0 starts or ends with a row of zeros")
@pytest.mark.parametrize(("shift", "center", "collapses"), [(0, None, False), (2, None, True), (2, [2] * 16, False)])
def test_the_device_sees_the_bucket_collapse_that_the_host_sees(shift, center, collapses):
    tokens = FLAT + np.float32(shift)
    tokens[::5] = 0  # Padding, which doesn't count.
    config = replace(CONFIG, center=center)
    messages = []
    for docs, backend in ((tokens, "reference"), (foreign(tokens), "emulated")):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BucketCollapseWarning)
            fde.generate_document_fde_batch(docs, config, offsets=OFFSETS, backend=backend)
        messages.append([str(warning.message) for warning in caught])
    assert len(messages[0]) == collapses
    assert messages[1] == messages[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_lengths_leave_out_the_padding_of_a_host_array(backend):
    assert_expected(fde.generate_document_fde_batch(PADDED, CONFIG, lengths=LENGTHS, backend=backend))
    one = fde.generate_document_fde_batch(PADDED[:1], CONFIG, lengths=LENGTHS[:1], backend=backend)
    np.testing.assert_allclose(one, EXPECTED[:1], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("docs", "lengths", "message"),
    [
        (DOCS, LENGTHS, "give one plain"),
        (PADDED, LENGTHS[1:], "a list of 6 integers"),
        (PADDED, [1.5] * 6, "a list of 6 integers"),
        (PADDED, [0, 0, 201, 0, 0, 0], "item 2 has 201 tokens; give from 0 to 200"),
        (PADDED, [0, -1, 0, 0, 0, 0], "item 1 has -1 tokens"),
    ],
)
def test_bad_lengths_are_refused(docs, lengths, message):
    with pytest.raises(InputError, match=message):
        fde.generate_document_fde_batch(docs, CONFIG, lengths=lengths)


ENCODE_TENSORS = """
        import numpy as np
        from speedproof import device, fde

        tokens = np.random.default_rng(0).normal(size=(3, 20, 8)).astype(np.float32)
        config = fde.FixedDimensionalEncodingConfig(8, 2, 2)
        expected = fde.generate_document_fde_batch(tokens, config, backend="reference")
        for docs in (to_gpu(tokens), [to_gpu(doc) for doc in tokens]):
            rows = fde.generate_document_fde_batch(docs, config)
            assert isinstance(rows, torch.Tensor)
            np.testing.assert_allclose(rows.cpu().numpy(), expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(fde.token_mean(docs), tokens.mean(axis=(0, 1)), rtol=0, atol=1e-6)
        assert device.counters()["cuda"].download_bytes < 100
"""


def test_tensors_are_encoded_on_torchs_stream():
    pretend = """
        import cupy
        import torch
        from pretend_torch import to_gpu
    """
    assert script(pretend + ENCODE_TENSORS + "        print(set(cupy._launched_streams))", **stand_in_gpu()) == "{77}\n"


@pytest.mark.gpu
def test_real_tensors_are_encoded_on_the_gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch has no CUDA")
    make = """
        import torch

        def to_gpu(array):
            return torch.tensor(array, device="cuda", requires_grad=True)

        torch.cuda.set_stream(torch.cuda.Stream())
    """
    script(make + ENCODE_TENSORS)
