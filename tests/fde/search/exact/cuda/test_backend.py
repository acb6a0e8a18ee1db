"""What only the GPU path has: arrays that stay on the device, transfers, streams and a lack of memory."""

import ml_dtypes
import numpy as np
import pytest

from speedproof import InputError, device, fde
from speedproof.device.emulator import Emulator
from speedproof.device.emulator.arrays import EmulatedArray, ForeignArray
from speedproof.errors import DeviceMemoryError
from speedproof.fde.search.exact import checks
from speedproof.fde.search.exact.cuda import backend as cuda_backend
from speedproof.fde.search.exact.cuda.launches import Launcher
from speedproof.fde.search.exact.types import Queries

from fde.sample_documents import DOCS, FLAT, LENGTHS, OFFSETS
from fde.sample_queries import QUERIES, assert_scores, by_formula, padded
from support import BACKENDS, DEVICES, script, stand_in_gpu

pytestmark = pytest.mark.emulator


def foreign(array):
    """`array` as another library's array on the emulator."""
    return ForeignArray(device.get_device("emulated").upload(array))


def values(array):
    assert isinstance(array, ForeignArray)
    return array.array.memory


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("form", ["flat", "unaligned", "list", "padded"])
def test_documents_on_a_device_and_their_scores_stay_there(form, dtype):
    keywords = {"offsets": OFFSETS}
    if form == "flat":
        docs = foreign(FLAT.astype(dtype))
    elif form == "unaligned":
        docs = ForeignArray(foreign(np.append(0, FLAT).astype(dtype)).array[1:].reshape(FLAT.shape))
    elif form == "list":
        docs, keywords = [foreign(doc.astype(dtype)) for doc in DOCS], {}
    else:
        docs, keywords = foreign(padded(DOCS).astype(dtype)), {"lengths": LENGTHS}
    scores = fde.maxsim(QUERIES, docs, backend="emulated", **keywords)
    assert device.counters()["emulated"].download_bytes == 4  # The flag for a bad value.
    np.testing.assert_allclose(values(scores), by_formula(QUERIES, [doc.astype(dtype) for doc in DOCS]), atol=1e-5)


@pytest.mark.parametrize("backend", ["auto", *BACKENDS[:3]])
def test_any_back_end_answers_on_the_callers_device(backend, monkeypatch):
    monkeypatch.setattr(checks, "_BATCH_BYTES", 2000)
    assert_scores(values(fde.maxsim(QUERIES, [foreign(doc) for doc in DOCS], backend=backend)))
    assert_scores(values(fde.maxsim([foreign(query) for query in QUERIES], DOCS, backend=backend)))
    assert_scores(values(fde.maxsim(QUERIES, [foreign(DOCS[0]), *DOCS[1:]], backend=backend)))
    assert_scores(fde.maxsim(QUERIES, map(foreign, DOCS), backend=backend))
    assert not values(fde.maxsim([[]], [foreign(doc) for doc in DOCS], backend=backend)).any()


def test_tokens_cross_the_bus_once_and_unpadded():
    scores = fde.maxsim(QUERIES, [doc.astype(np.float16) for doc in DOCS], backend="emulated")
    counts = device.counters()["emulated"]
    token_bytes = 2 * FLAT.size + sum(query.nbytes for query in QUERIES)
    assert token_bytes < counts.upload_bytes < token_bytes + 200  # The rest is offsets.
    assert (counts.launches, counts.download_bytes) == (1, scores.nbytes + 4)


@pytest.mark.parametrize("backend", DEVICES)
def test_many_chunks_on_several_streams_keep_their_order(backend, monkeypatch):
    monkeypatch.setattr(cuda_backend, "_CHUNK_BYTES", 4000)
    scores = fde.maxsim(QUERIES, DOCS * 3, backend=backend)
    assert device.counters()[backend].launches > 6  # Each of the three streams is used again.
    for part in np.split(scores, 3, axis=1):
        assert_scores(part)
    with pytest.raises(InputError, match="document 13 "):
        fde.maxsim(QUERIES, [*DOCS * 2, DOCS[0], *[DOCS[2] * np.inf] * 4], backend=backend)


@pytest.mark.filterwarnings("ignore:.*a row of zeros")
@pytest.mark.parametrize("multiprocessors", [1, 100])
def test_many_short_items_share_tiles_and_runs(multiprocessors):
    gpu = Emulator()
    gpu.multiprocessors = multiprocessors
    rng = np.random.default_rng(0)
    queries = [rng.integers(-1, 5, (length, 4)) for length in rng.integers(0, 9, 80)]
    docs = [rng.integers(-4, 2, (length, 4)) for length in rng.integers(0, 20, 100)]
    assert np.array_equal(fde.maxsim(queries, docs, backend=gpu), by_formula(queries, docs))


@pytest.mark.parametrize("is_on_device", [False, True])
def test_a_lack_of_memory_is_met_with_smaller_chunks(is_on_device):
    # The documents take 61 kB, and so does their packed copy on the device.
    docs = DOCS * 4
    gpu = Emulator(memory_bytes=105_000 if is_on_device else 40_000)
    if is_on_device:
        scores = gpu.download(fde.maxsim(QUERIES, [gpu.upload(doc) for doc in docs], backend=gpu))
    else:
        scores = fde.maxsim(QUERIES, docs, backend=gpu)
    assert device.counters()["emulated"].retries > 0
    assert_scores(scores[:, -len(DOCS) :])


def test_a_document_that_cannot_fit_is_an_error():
    with pytest.raises(DeviceMemoryError):
        fde.maxsim(QUERIES, DOCS, backend=Emulator(memory_bytes=10_000))


def test_offsets_past_32_bits_are_right(tmp_path):
    gpu = Emulator()
    dimension = 64
    start = 2**31 // dimension + 5
    # A sparse file, so that the 8 GB before the document take no memory.
    tokens = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(start + 2, dimension))
    tokens[start:] = [[1], [2]]
    out = gpu.empty((1, 1), np.float32)
    launcher = Launcher(gpu, Queries(np.ones((1, dimension), np.float32), np.array([0, 1])))
    launcher.score(EmulatedArray(gpu, tokens), np.array([start, start + 2]), gpu.zeros(1, np.int32), out, 0)
    assert gpu.download(out).tolist() == [[2 * dimension]]


def test_cupys_arrays_give_cupys_scores():
    code = """
        import cupy
        from speedproof import device, fde

        gpu = device.get_device("cuda")
        scores = fde.maxsim([gpu.upload([[1.0, 0], [0, 1]])], [gpu.upload([[3.0, 0], [1, 2]])])
        on_host = fde.maxsim([[[1, 0], [0, 1]]], [[[3, 0], [1, 2]]], backend="cuda")
        print(isinstance(scores, cupy.ndarray), gpu.download(scores), on_host, list(device.counters()))
    """
    assert script(code, **stand_in_gpu()) == "True [[5.]] [[5.]] ['cuda']\n"
