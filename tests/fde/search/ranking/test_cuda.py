"""The GPU's search against the reference, and its selection against a stable sort."""

from dataclasses import replace

import numpy as np
import pytest

from speedproof import device
from speedproof.device.emulator import Emulator
from speedproof.device.emulator.arrays import EmulatedArray
from speedproof.fde.search.compression.types import Centroids
from speedproof.fde.search.ranking.cuda import launches
from speedproof.fde.search.ranking.cuda.arrays import upload_corpus, upload_queries
from speedproof.fde.search.ranking.dispatch import Ranker
from speedproof.fde.search.ranking.reference import ReferenceBackend
from speedproof.fde.search.ranking.synthetic import random_corpus, random_queries
from speedproof.fde.search.ranking.types import prepare_queries

from support import DEVICES


def assert_same_hits(ranked, expected):
    assert np.array_equal(ranked.rows, expected.rows)
    np.testing.assert_allclose(ranked.scores, expected.scores, atol=1e-6 * np.abs(expected.scores).max())


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize("seed", range(24))
def test_random_searches_agree_with_the_reference(backend, seed):
    rng = np.random.default_rng(seed)
    # Few centroids and short documents make many estimates equal.
    lengths = rng.choice([0, 1, 2, 7, 32, 33, 70], rng.integers(1, 50), p=[0.1, 0.3, 0.3, 0.15, 0.05, 0.05, 0.05])
    corpus = random_corpus(
        rng,
        lengths,
        dimension=rng.choice([1, 3, 16, 37]),
        centroid_count=rng.choice([1, 2, 5, 131]),
        encoding_width=rng.choice([0, 0, 5, 1100]),
    )
    queries = random_queries(rng, rng.choice([0, 1, 20, 32, 33, 100], rng.choice([1, 3, 9])), corpus)
    rows = np.sort(rng.choice(len(lengths), rng.integers(len(lengths) // 2, len(lengths)) + 1, replace=False))
    candidates = int(rng.integers(len(rows))) + 1
    ranker = Ranker(corpus)
    for k in (candidates, int(rng.integers(candidates)) + 1):  # The first shows every candidate.
        expected = ReferenceBackend(corpus).rank(queries, rows, candidates, k)
        assert_same_hits(ranker.rank(queries, rows, candidates, k, backend), expected)


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize(
    ("dimension", "centroid_count", "query_lengths"), [(2048, 3, [5]), (4, 2**16, [5]), (4, 3, [4096]), (4, 3, [0, 0])]
)
def test_the_largest_and_the_smallest_sizes_work(backend, dimension, centroid_count, query_lengths):
    rng = np.random.default_rng(0)
    corpus = random_corpus(rng, np.array([3, 9, 0, 5]), dimension=dimension, centroid_count=centroid_count)
    search = (random_queries(rng, query_lengths, corpus), np.arange(4), 2, 2)
    assert_same_hits(Ranker(corpus).rank(*search, backend), ReferenceBackend(corpus).rank(*search))


@pytest.mark.parametrize("backend", DEVICES)
def test_the_table_is_the_references_to_the_last_bit(backend):
    gpu = device.get_device(backend)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(203, 30))
    corpus = random_corpus(rng, np.array([1]), dimension=30, centroid_count=203)
    corpus = replace(corpus, centroids=Centroids.from_vectors(vectors))
    queries = prepare_queries([np.concatenate([vectors[:16], -vectors[:16]])], corpus, None)  # Entries of any size.
    table = launches.score_centroids(gpu, upload_corpus(gpu, corpus), upload_queries(gpu, queries, 0, 1))
    assert np.array_equal(gpu.download(table)[0, :203], ReferenceBackend(corpus)._centroid_table(queries, 0))


@pytest.mark.parametrize("backend", DEVICES)
def test_the_widest_encodings_do_not_overflow(backend):
    gpu = device.get_device(backend)
    rng = np.random.default_rng(0)
    corpus = random_corpus(rng, np.array([1]), dimension=4, centroid_count=1, encoding_width=2**20)
    corpus.encodings[:] = 0xFF  # Every value is 7.
    corpus.encoding_scales[:] = 1
    queries = random_queries(rng, [1], corpus)
    queries.encodings[:] = -127
    arrays = (upload_corpus(gpu, corpus), upload_queries(gpu, queries, 0, 1), gpu.zeros(1, np.int32))
    assert gpu.download(launches.estimate_by_encodings(gpu, *arrays)).tolist() == [[-127 * 7 * 2**20]]


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize(("count", "keep"), [(1, 1), (300, 300), (700, 333), (257, 1), (2051, 8), (1000, 100)])
def test_the_selection_keeps_what_a_stable_sort_puts_first(backend, count, keep, monkeypatch):
    monkeypatch.setattr(launches, "_MIN_SEGMENT_LENGTH", 128)  # So these few scores take up to three rounds.
    gpu = device.get_device(backend)
    rng = np.random.default_rng(count)
    neighbours = 1 + rng.integers(0, 600, count) * 2.0**-23
    extremes = rng.choice([-np.inf, -1e-42, -0.0, 0.0], count)
    scores = np.array([rng.normal(size=count), neighbours, -neighbours, extremes], np.float32)
    rows = 3 * np.arange(count, dtype=np.int32)
    kept_scores, kept_rows = launches.keep_best(gpu, gpu.upload(scores), gpu.upload(rows), keep)
    expected = np.sort(np.argsort(-scores, axis=1, kind="stable")[:, :keep], axis=1)
    assert np.array_equal(gpu.download(kept_rows), rows[expected])
    assert np.array_equal(gpu.download(kept_scores), np.take_along_axis(scores, expected, axis=1))


@pytest.mark.emulator
def test_the_order_in_which_threads_run_changes_no_bit():
    rng = np.random.default_rng(0)
    corpus = random_corpus(rng, rng.integers(0, 40, 20), dimension=8, centroid_count=9)
    search = (random_queries(rng, [40, 7], corpus), np.arange(20), 8, 8)
    first, second = (Ranker(corpus).rank(*search, Emulator(seed=seed)) for seed in (0, 100))
    assert np.array_equal(first, second)


@pytest.mark.emulator
def test_offsets_past_32_bits_are_right(tmp_path):
    gpu = Emulator()
    rng = np.random.default_rng(0)
    corpus = random_corpus(rng, np.array([5]), dimension=16, centroid_count=9)
    queries = upload_queries(gpu, random_queries(rng, [7], corpus), 0, 1)
    start = 2**32 + 3

    def after_a_gap(name, values):  # A sparse file, so that the gigabytes before the document take no memory.
        array = np.memmap(tmp_path / name, values.dtype, "w+", shape=(start + len(values), *values.shape[1:]))
        array[start:] = values
        return EmulatedArray(gpu, array)

    near = upload_corpus(gpu, corpus)
    far = replace(
        near,
        offsets=gpu.upload(start + corpus.offsets),
        codes=after_a_gap("codes", corpus.tokens.codes),
        token_scales=after_a_gap("scales", corpus.tokens.scales),
        digits=after_a_gap("digits", corpus.tokens.digits),
    )
    arguments = (queries, launches.score_centroids(gpu, near, queries), gpu.zeros(1, np.int32))
    for launch in (launches.estimate_by_centroids, launches.rerank):
        assert gpu.download(launch(gpu, far, *arguments)) == gpu.download(launch(gpu, near, *arguments))
