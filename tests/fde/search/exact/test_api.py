"""`fde.maxsim` gives the formula's scores, for every form of input and on every back end."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedproof import InputError, fde
from speedproof.fde.search.exact import checks
from speedproof.fde.search.exact.api import maxsim_of_batches
from speedproof.fde.types import Batch

from fde.sample_documents import DOCS, FLAT, LENGTHS, OFFSETS
from fde.sample_queries import QUERIES, QUERY_LENGTHS, assert_scores, by_formula, padded
from support import BACKENDS, TUNED


@pytest.mark.parametrize("backend", BACKENDS)
def test_scores_worked_out_by_hand(backend):
    queries = [[], [[1, 0], [0, 1]], [[-1, -1]]]
    docs = [[[3, 0], [1, 2]], [], [[-1, 4]]]
    scores = fde.maxsim(queries, docs, backend=backend)
    assert scores.dtype == np.float32
    assert scores.tolist() == [[0, 0, 0], [5, 0, 3], [-3, 0, -3]]


@pytest.mark.filterwarnings("ignore:.*a row of zeros")
@pytest.mark.parametrize("backend", BACKENDS)
@given(
    query_lengths=st.lists(st.sampled_from([0, 1, 5, 16, 17, 32, 33, 128, 140]), min_size=1, max_size=4),
    lengths=st.lists(st.integers(0, 20) | st.sampled_from([128, 257]), min_size=1, max_size=5),
    dimension=st.sampled_from([1, 3, 4, 16, 17, 36]),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
    seed=st.integers(0, 100),
)
def test_small_integers_give_exactly_the_formula(backend, query_lengths, lengths, dimension, dtype, seed):
    rng = np.random.default_rng(seed)
    # Most products are negative, so padding with zeros would show.
    queries = [rng.integers(-1, 5, (length, dimension)).astype(dtype) for length in query_lengths]
    docs = [rng.integers(-4, 2, (length, dimension)).astype(dtype) for length in lengths]
    assert np.array_equal(fde.maxsim(queries, docs, backend=backend), by_formula(queries, docs))


@pytest.mark.parametrize("backend", BACKENDS)
def test_real_tokens_give_the_formula(scifact, backend):
    queries = scifact["query"][:5]
    docs = scifact["doc"][:4]
    np.testing.assert_allclose(fde.maxsim(queries, docs, backend=backend), by_formula(queries, docs), rtol=2e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_form_gives_the_same_scores(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_BATCH_BYTES", 2000)
    np.save(tmp_path / "flat.npy", FLAT)
    memmap = np.load(tmp_path / "flat.npy", mmap_mode="r")
    query_offsets = np.cumsum([0, *QUERY_LENGTHS])

    assert_scores(fde.maxsim(iter(QUERIES), iter(DOCS), backend=backend))
    assert_scores(
        fde.maxsim(np.concatenate(QUERIES), memmap, offsets=OFFSETS, query_offsets=query_offsets, backend=backend)
    )
    assert_scores(
        fde.maxsim(padded(QUERIES), padded(DOCS), lengths=LENGTHS, query_lengths=QUERY_LENGTHS, backend=backend)
    )
    assert_scores(
        fde.maxsim(np.ma.masked_invalid(padded(QUERIES)), np.ma.masked_invalid(padded(DOCS)), backend=backend)
    )
    assert_scores(fde.maxsim(QUERIES, [np.asfortranarray(doc) for doc in DOCS], backend=backend))
    query_batch = Batch(QUERIES, np.array(QUERY_LENGTHS))
    assert_scores(maxsim_of_batches(query_batch, Batch([FLAT], np.array(LENGTHS)), backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_nothing_to_score_gives_an_empty_or_zero_result(backend):
    assert fde.maxsim([], DOCS, backend=backend).shape == (0, len(DOCS))
    assert fde.maxsim(QUERIES, [], backend=backend).shape == (len(QUERIES), 0)
    assert fde.maxsim(QUERIES, iter([]), backend=backend).shape == (len(QUERIES), 0)
    assert fde.maxsim([[]], DOCS, backend=backend).tolist() == [[0] * len(DOCS)]
    assert fde.maxsim(QUERIES, [[]], backend=backend).tolist() == [[0]] * len(QUERIES)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("value", "dtype"), [(np.nan, np.float32), (-np.inf, np.float16), (2e12, np.float32), (1e300, np.float64)]
)
def test_a_bad_value_is_refused_by_its_item(backend, value, dtype, monkeypatch):
    monkeypatch.setattr(checks, "_BATCH_BYTES", 15_000)
    docs = [doc.astype(dtype) for doc in DOCS * 3]
    docs[11][-1, -1] = docs[14][0, 0] = value
    with pytest.raises(InputError, match="document 11 holds a NaN"):
        fde.maxsim(QUERIES, docs, backend=backend)
    with pytest.raises(InputError, match="query 11 holds a NaN"):
        fde.maxsim(docs, DOCS, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_largest_values_do_not_overflow(backend):
    tokens = np.full((3, 5), 1e12, np.float32)
    np.testing.assert_allclose(fde.maxsim([tokens], [-tokens], backend=backend), [[-15e24]], rtol=1e-6)


@pytest.mark.parametrize(
    ("queries", "docs", "keywords", "message"),
    [
        (QUERIES, [DOCS[0], FLAT[:2, :8]], {}, r"document 1 has shape \(2, 8\), but should have \(tokens, 16\)"),
        ([DOCS[0], FLAT[:2, :8]], DOCS, {}, r"query 1 has shape \(2, 8\)"),
        ([FLAT[:2, :0], DOCS[0]], DOCS, {}, r"query 0 has shape \(2, 0\)"),
        (QUERIES, FLAT[:, :8], {"offsets": OFFSETS}, "have 8 dimensions, but the queries' have 16"),
        (DOCS[0], DOCS, {}, r"for one query give \[query\]"),
        (DOCS[0], DOCS, {"query_offsets": [0, 3]}, "queries: offsets run from 0 to 3"),
        (QUERIES, DOCS, {"backend": "gpu"}, "did you mean 'cuda'"),
    ],
)
def test_a_wrong_shape_is_refused(queries, docs, keywords, message):
    with pytest.raises(InputError, match=message):
        fde.maxsim(queries, docs, **keywords)


@pytest.mark.parametrize("backend", TUNED)
def test_a_score_has_the_same_bits_whatever_else_is_in_the_call(backend):
    together = fde.maxsim(QUERIES * 3, DOCS, backend=backend)
    assert together[-1, 2] == fde.maxsim(QUERIES[-1:], DOCS[2:3], backend=backend)[0, 0]


def test_a_stream_of_documents_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(checks, "_BATCH_BYTES", 2**19)
    fde.maxsim(QUERIES, DOCS, backend="cpu")  # Loading the kernel takes memory too.
    tracemalloc.start()
    try:
        fde.maxsim(QUERIES, (DOCS[2] for _ in range(1000)), backend="cpu")  # These are 12.8 MB.
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2e6
