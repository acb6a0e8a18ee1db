import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedproof import InputError
from speedproof.errors import SpeedproofWarning
from speedproof.fde import quality
from speedproof.fde.batches import Batch
from speedproof.fde.workload import Fde
from speedproof.harness import store

from support import ROOT, shared_data

SCIFACT = "scifact/colbertv2_400docs_100queries.npz"


def figures(case, folder):
    for name, blocks in (
        ("data", lambda: Fde().prepare(case, None)),
        ("outputs", lambda: Fde().cpu(store.read(folder / "data"))),
    ):
        store.write(folder / name, map(store.as_arrays, blocks()), {})
    return Fde().check(store.read(folder / "data"), store.read(folder / "outputs"))


@pytest.mark.parametrize(
    ("options", "ndcg", "recall"),
    [
        ({"num_simhash_projections": 4}, 0.787, 0.95),
        ({"num_simhash_projections": 4, "fill_empty_partitions": True}, 0.749, None),
        ({"num_simhash_projections": 4, "fill_empty_partitions": True, "fill_rule": "nearest"}, 0.761, None),
        ({"num_simhash_projections": 4, "final_projection_dimension": 2048}, 0.708, 0.89),
    ],
)
def test_scifact_has_the_independently_computed_quality(tmp_path, options, ndcg, recall):
    found = figures({"input": str(shared_data(SCIFACT)), **options}, tmp_path)
    assert (round(found["nDCG@10"], 3), round(found["nDCG@10 of MaxSim"], 3)) == (ndcg, 0.833)
    assert recall in (None, found["Recall@10 of MaxSim's best"])


def test_judgements_by_id_match_those_by_row(tmp_path):
    files = {"documents": str(shared_data(SCIFACT)), "qrels": str(shared_data("scifact/qrels/test.tsv"))}
    with pytest.warns(SpeedproofWarning, match="223 of 339 relevant pairs"):
        assert round(figures({"input": files, "num_simhash_projections": 4}, tmp_path)["nDCG@10"], 3) == 0.787


def test_judgements_that_match_nothing_are_refused(tmp_path):
    files = {"documents": str(ROOT / "data/embeddings.npz"), "qrels": str(ROOT / "data/beir/qrels/test.tsv")}
    with pytest.raises(InputError, match="no relevant pair"):
        figures({"input": files}, tmp_path)


LENGTHS = st.lists(st.sampled_from([0, 1, 7, 3000]), min_size=1, max_size=4)


@given(LENGTHS, LENGTHS)
def test_maxsim_is_its_formula(query_lengths, document_lengths):
    rng = np.random.default_rng(0)
    queries, docs = ([rng.normal(size=(n, 4)) for n in lengths] for lengths in (query_lengths, document_lengths))
    expected = [[(query @ doc.T).max(axis=1).sum() if len(doc) else 0 for doc in docs] for query in queries]
    found = quality.maxsim(Batch(queries, np.array(query_lengths)), Batch(docs, np.array(document_lengths)))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


def test_ndcg_of_graded_judgements_is_its_formula():
    found = quality.ndcg(np.array([[4, 7, 2], [1, 2, 3]]), np.array([[0, 2], [0, 4], [0, 9]]), np.array([3.0, 1, 2]))
    assert found == pytest.approx((1 + 3 / 2) / (3 + 2 / np.log2(3) + 1 / 2))
