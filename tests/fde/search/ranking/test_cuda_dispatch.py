"""When a corpus goes to a GPU, how long it stays, and what a lack of memory does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from speedproof import device
from speedproof.device.dispatch import FallbackWarning
from speedproof.device.emulator import Emulator
from speedproof.errors import DeviceMemoryError
from speedproof.fde.search.ranking import dispatch
from speedproof.fde.search.ranking.dispatch import Ranker, count_bytes, count_steps
from speedproof.fde.search.ranking.reference import ReferenceBackend
from speedproof.fde.search.ranking.synthetic import random_corpus, random_queries

from support import script, stand_in_gpu

pytestmark = pytest.mark.emulator

RNG = np.random.default_rng(0)
# The corpus takes about 30 kB, and so does the table of one panel.
CORPUS = random_corpus(RNG, RNG.integers(40, 100, 30), dimension=16, centroid_count=500)
QUERIES = random_queries(RNG, [5, 0, 32, 9, 20], CORPUS)
SEARCH = (QUERIES, np.arange(30), 4, 3)
EXPECTED = ReferenceBackend(CORPUS).rank(*SEARCH)


def search(ranker, backend):
    assert np.array_equal(ranker.rank(*SEARCH, backend).rows, EXPECTED.rows)


def calls():
    return {name: counts.calls for name, counts in device.counters().items()}


@pytest.fixture
def any_size_is_past_the_crossover(monkeypatch):
    monkeypatch.setattr(dispatch, "GPU_CROSSOVER_STEPS", 0)


def test_the_corpus_stays_on_the_device_as_long_as_the_ranker_lives():
    gpu = Emulator()
    ranker = Ranker(CORPUS)
    search(ranker, gpu)
    device.reset_counters()
    search(ranker, gpu)
    counts = device.counters()["emulated"]
    assert counts.upload_bytes < 2 * (QUERIES.values.nbytes + QUERIES.projections.nbytes) < count_bytes(CORPUS)
    assert (counts.launches, counts.download_bytes) == (5, 8 * EXPECTED.rows.size)  # Only the hits come back.
    del ranker
    assert gpu.used_bytes == 0


def test_threads_share_one_copy_and_keep_their_own_subsets():
    gpu = Emulator()
    ranker = Ranker(CORPUS)
    subsets = [np.arange(first, 30, 4) for first in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: ranker.rank(QUERIES, rows, 4, 3, gpu), subsets))
    for rows, ranked in zip(subsets, results, strict=True):
        assert np.array_equal(ranked.rows, ReferenceBackend(CORPUS).rank(QUERIES, rows, 4, 3).rows)
    uploads_per_search = 7
    assert device.counters()["emulated"].uploads == 6 + 4 * uploads_per_search


def test_a_lack_of_memory_is_met_with_fewer_queries_at_a_time():
    ranked = Ranker(CORPUS).rank(*SEARCH, Emulator(memory_bytes=80_000))
    assert device.counters()["emulated"].retries > 0
    assert np.array_equal(ranked, Ranker(CORPUS).rank(*SEARCH, "emulated"))


def test_a_corpus_that_cannot_fit_is_an_error_before_anything_is_copied():
    with pytest.raises(DeviceMemoryError):
        search(Ranker(CORPUS), Emulator(memory_bytes=20_000))
    assert not device.counters()  # Neither an upload nor a retry.


@pytest.mark.usefixtures("any_size_is_past_the_crossover")
@pytest.mark.parametrize("memory_bytes", [20_000, 50_000], ids=["no room for the corpus", "no room for a table"])
def test_auto_leaves_a_small_card_once_and_for_all(use_as_gpu, memory_bytes):
    gpu = use_as_gpu(Emulator(memory_bytes=memory_bytes))
    ranker = Ranker(CORPUS)
    with pytest.warns(FallbackWarning, match="out of memory"):
        for _ in range(3):
            search(ranker, "auto")
    assert (device.counters()["cuda"].fallbacks, calls()["cpu"], gpu.used_bytes) == (1, 3, 0)


@pytest.mark.usefixtures("any_size_is_past_the_crossover")
def test_auto_uploads_only_when_the_searches_so_far_have_cost_as_much(use_as_gpu, monkeypatch):
    use_as_gpu(Emulator())
    steps = count_steps(CORPUS, len(QUERIES.values), len(QUERIES), 30, 4)
    monkeypatch.setattr(dispatch, "_STEPS_PER_UPLOADED_BYTE", 2.5 * steps / count_bytes(CORPUS))
    ranker = Ranker(CORPUS)
    for _ in range(5):
        search(ranker, "auto")
    assert calls() == {"cpu": 2, "cuda": 3}


def test_auto_keeps_a_small_search_on_the_cpu_even_if_the_corpus_is_on_the_gpu(use_as_gpu, monkeypatch):
    use_as_gpu(Emulator())
    monkeypatch.setattr(dispatch, "GPU_CROSSOVER_STEPS", 10**7)
    ranker = Ranker(CORPUS)
    search(ranker, "cuda")
    search(ranker, "auto")
    assert calls() == {"cuda": 1, "cpu": 1}


def test_the_search_runs_through_cupy():
    code = """
        import numpy as np
        from speedproof.fde.search.ranking.dispatch import Ranker
        from speedproof.fde.search.ranking.synthetic import random_corpus, random_queries

        rng = np.random.default_rng(0)
        corpus = random_corpus(rng, np.arange(9), dimension=8, centroid_count=5)
        for lengths in ([3, 40], [0]):
            search = (random_queries(rng, lengths, corpus), np.arange(9), 4, 2)
            print(np.array_equal(*(Ranker(corpus).rank(*search, name).rows for name in ("cuda", "reference"))))
    """
    assert script(code, **stand_in_gpu()).split() == ["True", "True"]
