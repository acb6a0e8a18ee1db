"""The public calls: forms of input, streaming, and what is refused."""

import dataclasses
import logging
import tempfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from speedproof import InputError, device, fde
from speedproof.device.emulator import Emulator
from speedproof.device.emulator.arrays import EmulatedArray
from speedproof.errors import SpeedproofWarning
from speedproof.fde import FixedDimensionalEncodingConfig as Config
from speedproof.fde import cuda
from speedproof.fde.collapse import BucketCollapseWarning

from support import BACKENDS, DEVICES, unit_tokens

CONFIG = Config(16, 3, 3)
LENGTHS = [5, 0, 200, 1, 0, 33]
OFFSETS = np.cumsum([0, *LENGTHS])
FLAT = unit_tokens(np.random.default_rng(0), sum(LENGTHS), 16)
DOCS = np.split(FLAT, OFFSETS[1:-1])
EXPECTED = fde.generate_document_fde_batch(DOCS, CONFIG, backend="reference")


def assert_expected(rows):
    np.testing.assert_allclose(rows, EXPECTED, rtol=0, atol=1e-6)


def test_the_config_has_muvera_pys_fields_and_defaults():
    assert dataclasses.astuple(Config())[:9] == (
        128, 10, 6, 42, fde.EncodingType.DEFAULT_SUM, fde.ProjectionType.DEFAULT_IDENTITY, None, False, None,
    )  # fmt: skip


@pytest.mark.parametrize("backend", BACKENDS)
def test_queries_sum_and_documents_average(backend):
    tokens, config = [[1, 2], [3, 6]], Config(2, 1, 0)
    averaging = dataclasses.replace(config, encoding_type=fde.EncodingType.AVERAGE)
    for call, its_config, expected in (
        (fde.generate_query_fde, averaging, [4, 8]),
        (fde.generate_document_fde, config, [2, 4]),
        (fde.generate_fde, config, [4, 8]),
        (fde.generate_fde, averaging, [2, 4]),
    ):
        assert call(tokens, its_config, backend=backend).tolist() == expected


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_document_has_the_same_row_alone_and_among_longer_ones(backend):
    config = dataclasses.replace(CONFIG, fill_empty_partitions=True)
    together = fde.generate_document_fde_batch(DOCS, config, backend=backend)
    for doc, row in zip(DOCS, together, strict=True):
        assert np.array_equal(fde.generate_document_fde(doc, config, backend=backend), row)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [{}, {"fill_empty_partitions": True, "final_projection_dimension": 7}])
def test_an_empty_document_gives_a_zero_row_in_its_place(backend, options):
    config = dataclasses.replace(CONFIG, **options)
    rows = fde.generate_document_fde_batch([[], DOCS[0], DOCS[1], DOCS[3]], config, backend=backend)
    assert rows.any(axis=1).tolist() == [False, True, False, True]
    assert np.array_equal(rows[[1, 3]], fde.generate_document_fde_batch([DOCS[0], DOCS[3]], config, backend=backend))
    assert fde.generate_document_fde_batch([], config, backend=backend).shape == (0, rows.shape[1])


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


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("on_cpu", [False, True])
def test_a_device_array_in_gives_one_out(where, on_cpu):
    gpu, backend = device.get_device(where), "cpu" if on_cpu else where
    for docs, offsets in ((gpu.upload(FLAT), OFFSETS), ([gpu.upload(doc.astype(float)) for doc in DOCS], None)):
        device.reset_counters()
        rows = fde.generate_document_fde_batch(docs, CONFIG, offsets=offsets, backend=backend)
        assert on_cpu or device.counters()[where].download_bytes < FLAT.nbytes / 2
        assert gpu.owns(rows)
        assert_expected(gpu.download(rows))


@pytest.mark.emulator
def test_tokens_and_rows_cross_the_bus_once_and_unpadded():
    docs = [doc.astype(np.float16) for doc in DOCS]
    fde.generate_document_fde_batch(docs, CONFIG, backend="emulated")  # The tables stay on the device.
    device.reset_counters()
    fde.generate_document_fde_batch(docs, CONFIG, backend="emulated")
    counts = device.counters()["emulated"]
    assert (counts.upload_bytes, counts.download_bytes) == (FLAT.size * 2 + OFFSETS.size * 8, EXPECTED.nbytes + 4)


@pytest.mark.parametrize("backend", DEVICES)
def test_many_chunks_on_several_streams_keep_their_order(backend, monkeypatch):
    monkeypatch.setattr(cuda, "_CHUNK_BYTES", 4000)
    rows = fde.generate_document_fde_batch(DOCS * 3, CONFIG, backend=backend)
    assert device.counters()[backend].launches > 12
    for part in np.split(rows, 3):
        assert_expected(part)
    with pytest.raises(InputError, match="document 13 "):
        fde.generate_document_fde_batch([*DOCS * 2, DOCS[0], *[DOCS[2] * np.inf] * 4], CONFIG, backend=backend)


@pytest.mark.emulator
def test_offsets_past_32_bits_are_right(tmp_path):
    gpu, start = Emulator(), 2**31 // 1024 + 5
    tokens = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(start + 2, 1024))
    tokens[start:] = [[1], [2]]
    out = gpu.empty(1024, np.float32)
    gpu.launch(
        cuda.kernel("accumulate_shared"), 1, 128,
        EmulatedArray(gpu, tokens), gpu.upload([start, start + 2]), 1, 1024, gpu.zeros(start + 2, np.uint64), start + 2,
        1, 0, 1, None, None, 1024, True, 0, out, shared_bytes=4 * 1026,
    )  # fmt: skip
    assert gpu.download(out).tolist() == [1.5] * 1024


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "f2"), (np.inf, "f2"), (-np.inf, "f4"), (1e300, "f8")])
def test_a_bad_value_is_refused_naming_the_document(backend, value, dtype):
    docs = [doc.astype(dtype) for doc in DOCS]
    docs[2][199, 15] = docs[5][0, 0] = value
    with pytest.raises(InputError, match="document 2 holds a NaN, an infinity"):
        fde.generate_document_fde_batch(docs, CONFIG, backend=backend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_simhash_projections": -1}, "num_simhash_projections is -1"),
        ({"num_simhash_projections": 40}, "output size of 10 x 2\\^40 x 128 = 1,407,374,883,553,280 values"),
        ({"num_simhash_projections": 10**9}, "output size"),
        ({"num_repetitions": 0}, "num_repetitions is 0"),
        ({"dimension": 12.5}, "dimension is 12.5"),
        ({"seed": -1}, "seed is -1"),
        ({"projection_type": fde.ProjectionType.AMS_SKETCH}, "projection_dimension is None"),
        ({"fill_rule": "neerest"}, "did you mean 'nearest'"),
        ({"center": [1, 2]}, "center must be a vector of 128"),
    ],
)
def test_a_bad_config_is_refused_at_once_and_also_when_changed_later(options, message):
    with pytest.raises(InputError, match=message):
        Config(**options)
    config = Config()
    vars(config).update(options)
    with pytest.raises(InputError, match=message):
        fde.generate_document_fde_batch([], config)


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


def test_queries_refuse_fill():
    with pytest.raises(InputError, match="fill_empty_partitions"):
        fde.generate_query_fde(DOCS[0], dataclasses.replace(CONFIG, fill_empty_partitions=True))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_shared_mean_warns_of_bucket_collapse_and_centring_cures_it(backend):
    docs = [doc + 3 for doc in DOCS]
    with pytest.warns(BucketCollapseWarning, match="bucket collapse"):
        assert np.isfinite(fde.generate_document_fde_batch(docs, CONFIG, backend=backend)).all()
    mean = fde.token_mean(iter(docs))
    np.testing.assert_allclose(mean, FLAT.mean(axis=0) + 3, atol=1e-5)
    centred = fde.generate_document_fde_batch(docs, dataclasses.replace(CONFIG, center=mean), backend=backend)
    assert np.array_equal(
        centred, fde.generate_document_fde_batch([doc - mean for doc in docs], CONFIG, backend=backend)
    )


def test_real_embeddings_do_not_warn(scifact, recwarn):
    for bits in (1, 2, 4, 6):
        fde.generate_document_fde_batch(scifact["doc"], Config(num_simhash_projections=bits))
    assert not recwarn


@pytest.mark.parametrize("final", [None, 50])
def test_a_memmap_is_raw_rows_with_a_description_beside_it(tmp_path, final, caplog):
    config, path = dataclasses.replace(CONFIG, final_projection_dimension=final), tmp_path / "index.mmap"
    with caplog.at_level(logging.INFO, "speedproof.fde"):
        rows = fde.generate_document_fde_batch(iter(DOCS), config, memmap_path=str(path), flush_interval=2, log_every=3)
    assert isinstance(rows, np.memmap)
    assert path.read_bytes() == fde.generate_document_fde_batch(DOCS, config).tobytes() == rows.tobytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["index.mmap", "index.mmap.json"]
    assert fde.open_index(path).config == config
    assert len(caplog.records) == 2


def test_a_failure_midway_leaves_the_old_index(tmp_path):
    fde.generate_document_fde_batch(DOCS, CONFIG, memmap_path=tmp_path / "a")
    with pytest.raises(InputError):
        fde.generate_document_fde_batch(
            [*DOCS, DOCS[0] * np.nan], Config(16), memmap_path=tmp_path / "a", flush_interval=1
        )
    assert_expected(fde.open_index(tmp_path / "a").encodings)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("form", [list, iter])
def test_a_result_too_large_for_memory_goes_to_a_new_file(tmp_path, monkeypatch, caplog, form):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first, second = (fde.generate_document_fde_batch(form(DOCS), CONFIG, max_bytes_in_memory=5000) for _ in range(2))
    assert first.filename != second.filename
    assert Path(first.filename).name in caplog.text
    assert_expected(first)


def test_streaming_stays_within_the_memory_limit(tmp_path):
    doc, config = unit_tokens(np.random.default_rng(0), 128, 128), Config(num_simhash_projections=4)
    fde.generate_document_fde(doc, config)
    tracemalloc.start()
    docs = (doc for _ in range(500))
    fde.generate_document_fde_batch(docs, config, memmap_path=tmp_path / "a", max_bytes_in_memory=4_000_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000 < (tmp_path / "a").stat().st_size / 10


def test_a_damaged_or_newer_index_is_refused(tmp_path):
    path, description = tmp_path / "a", tmp_path / "a.json"
    fde.generate_document_fde_batch(DOCS, CONFIG, memmap_path=path)
    text = description.read_text()
    for old, new, message in (
        ('"format_version": 1', '"format_version": 2', "upgrade speedproof"),
        ('"seed": 42', '"seed": 43', "other random numbers"),
        ('"shape": [6', '"shape": [7', "calls for"),
        ('"kind"', '"sort"', "damaged"),
    ):
        description.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            fde.open_index(path)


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


def test_a_memmap_path_that_ends_in_npy_opens_with_numpy(tmp_path):
    assert_expected(fde.generate_document_fde_batch(DOCS, CONFIG, memmap_path=tmp_path / "m.npy"))
    assert_expected(np.load(tmp_path / "m.npy"))


def test_memmap_path_never_overwrites_the_input(tmp_path):
    np.save(tmp_path / "a.npy", FLAT)
    flat = np.load(tmp_path / "a.npy", "r")
    for docs, offsets in ((flat, OFFSETS), ([np.asarray(flat)[:5]], None), (iter([flat[:5]]), None)):
        with pytest.raises(InputError, match="holds the input"):
            fde.generate_document_fde_batch(docs, CONFIG, offsets=offsets, memmap_path=tmp_path / "a.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), FLAT)
    with h5py.File(tmp_path / "a.h5", "w") as file, pytest.raises(InputError, match="holds the input"):
        stored = file.create_dataset("vectors", data=FLAT)
        fde.generate_document_fde_batch(stored, CONFIG, offsets=OFFSETS, memmap_path=tmp_path / "a.h5")
