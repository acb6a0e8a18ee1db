"""The CPU's search against the reference, and both against MaxSim of the tokens that the index stands for."""

import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedproof import fde
from speedproof.device import limit_threads
from speedproof.fde.search.compression.types import unpack_digits, widen_scales
from speedproof.fde.search.index import changes
from speedproof.fde.search.ranking.types import best_first

from fde.search.samples import documents, exact_maxsim
from support import script

pytestmark = pytest.mark.filterwarnings("ignore:bucket collapse")


@pytest.fixture(autouse=True)
def _always_compress(monkeypatch):
    monkeypatch.setattr(changes, "MIN_TOKENS_TO_COMPRESS", 1)


@given(
    seed=st.integers(0, 1000),
    dimension=st.sampled_from([1, 2, 7, 48, 130]),
    bits=st.sampled_from([0.5, 2.25, 6]),
    first_stage=st.sampled_from(["centroids", "fde"]),
    size=st.sampled_from([1e-6, 1, 1e6]),
)
def test_both_back_ends_rerank_the_same_candidates_by_maxsim(
    tmp_path_factory, seed, dimension, bits, first_stage, size
):
    rng = np.random.default_rng(seed)
    index = fde.SearchIndex.create(tmp_path_factory.mktemp("index"), bits=bits, first_stage=first_stage)
    index.add([size * tokens for tokens in documents(rng, 40, dimension, longest=70, shortest=0)])
    index.delete([4])
    queries = documents(rng, 3, dimension, longest=70, shortest=0)
    tuned, reference = (index.search(queries, k=8, candidates=8, backend=name) for name in ("cpu", "reference"))

    corpus = index._current().ranker.corpus
    residuals = (unpack_digits(corpus.tokens.digits) - 1.5) @ corpus.basis.directions
    tokens = corpus.centroids.vectors()[corpus.tokens.codes, :dimension]
    decoded = np.split(tokens + widen_scales(corpus.tokens.scales)[:, None] * residuals, corpus.offsets[1:-1])
    for number, query in enumerate(queries):
        assert sorted(tuned.ids[number]) == sorted(reference.ids[number])
        np.testing.assert_allclose(tuned.scores[number], reference.scores[number], rtol=1e-5, atol=1e-5 * size)
        # A query's token is rounded to a 127th of its largest value, which moves a product by less than 0.01.
        expected = [exact_maxsim(query, decoded[row]) for row in tuned.ids[number]]
        np.testing.assert_allclose(tuned.scores[number], expected, atol=0.01 * size * np.sqrt(len(query)))


def test_threads_and_batches_change_no_bit(tmp_path):
    rng = np.random.default_rng(0)
    docs, queries = documents(rng, 400, 64, longest=100), documents(rng, 9, 64, longest=40)
    hits = []
    for threads in (1, 2):
        with limit_threads(threads):
            index = fde.SearchIndex.create(tmp_path / str(threads), candidates=300)
            index.add(docs)
            hits.append(index.search(queries, backend="cpu"))
            for number, query in enumerate(queries):
                assert np.array_equal(index.search([query], backend="cpu").scores[0], hits[0].scores[number])
    assert hits[0].ids == hits[1].ids and np.array_equal(hits[0].scores, hits[1].scores)


@given(scores=st.lists(st.integers(0, 3), min_size=1), count=st.integers(1, 12))
def test_the_earlier_position_wins_a_tie(scores, count):
    expected = sorted(range(len(scores)), key=lambda position: -scores[position])[:count]
    assert best_first(np.array(scores, np.float32), count).tolist() == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize(("features", "lanes"), [("+avx2,+fma,+f16c", 8), ("", 4)])
def test_other_processors_build_and_search_alike(tmp_path, features, lanes):
    code = f"""
        import numpy as np
        from speedproof import fde
        from speedproof.cpu import simd

        docs = np.random.default_rng(0).normal(size=(500, 70, 37))
        index = fde.SearchIndex.create({str(tmp_path / "index")!r})
        index.add(docs)
        tuned, reference = (index.search(docs[:3, :40], backend=name) for name in ("cpu", "reference"))
        print(simd.LANES, [ids[0] for ids in tuned.ids], np.allclose(tuned.scores, reference.scores, rtol=1e-5))
    """
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert script(code, **variables) == f"{lanes} [0, 1, 2] True\n"
