"""The search of an index as a case of the workflow."""

import numpy as np
import pytest

from speedproof import InputError, fde
from speedproof.fde.workload import Fde
from speedproof.testing import check_workload

from fde.jobs import preparing
from support import shared_data, unit_tokens

OWN_SCORES = "Each hit has its own score"


def prepared(case):
    return preparing.prepared({"job": "search", **case})


@pytest.fixture(scope="module")
def tiny():
    data = prepared(Fde.cases["search_tiny"])
    (outputs,) = Fde().cpu(data)
    return data, outputs


@pytest.mark.emulator
def test_the_smallest_case_conforms():
    assert len(check_workload("fde", case="search_tiny")) == 3  # The CPU, a device and shards.


@pytest.mark.parametrize("first_stage", ["centroids", "fde"])
def test_a_users_files_give_the_hits_of_an_index_with_the_same_settings(tmp_path, first_stage):
    rng = np.random.default_rng(0)
    docs = unit_tokens(rng, 340 * 100, 16).reshape(340, 100, 16)
    queries = unit_tokens(rng, 3 * 40, 16).reshape(3, 40, 16)
    np.save(tmp_path / "docs.npy", docs)
    np.save(tmp_path / "queries.npy", queries)
    files = {"documents": str(tmp_path / "docs.npy"), "queries": str(tmp_path / "queries.npy")}
    data = prepared({"input": files, "bits": 4, "first_stage": first_stage, "candidates": 20, "k": 12})
    (outputs,) = Fde().cpu(data)

    index = fde.SearchIndex.create(tmp_path / "index", bits=4, first_stage=first_stage)
    index.add(docs)
    hits = index.search(queries, k=12, candidates=20)
    assert outputs["hit_rows"].tolist() == hits.ids
    exact = np.argsort(-fde.maxsim(queries, docs), axis=1)[:, :10].tolist()
    kept = np.mean([len(set(best) & set(ids[:10])) / 10 for best, ids in zip(exact, hits.ids, strict=True)])
    measures = Fde().check(data, outputs)
    assert measures["Fraction of MaxSim's top 10 kept"] == pytest.approx(kept)
    assert measures["Size of the index, MB"] == pytest.approx(index.size_bytes / 1e6, abs=0.005)
    assert Fde().work(data).launches == 5

    with pytest.raises(InputError, match=r"docs\.npy: has no queries"):
        prepared({"input": files["documents"]})


@pytest.mark.parametrize("fault", ["swapped", "repeated", "another document", "no document"])
def test_a_wrong_row_is_caught_though_the_scores_are_right(tiny, fault):
    data, outputs = tiny
    assert Fde().check(data, outputs)[OWN_SCORES] is True
    rows = outputs["hit_rows"].copy()
    wrong_pairs = {
        "swapped": rows[-1, [9, 8]],
        "repeated": rows[-1, [8, 8]],
        "another document": [rows[-1, 8], np.setdiff1d(np.arange(11), rows[-1])[0]],
        "no document": [rows[-1, 8], 320],
    }
    rows[-1, 8:] = wrong_pairs[fault]
    assert Fde().check(data, {**outputs, "hit_rows": rows})[OWN_SCORES] is False


def test_tied_hits_may_come_in_either_order(tiny):
    data, _ = tiny
    empty_query = {**Fde().select(data, np.array([0])), "query_vectors": np.zeros((1, 24), np.float32)}
    empty_query["query_lengths"] = np.array([1])
    (outputs,) = Fde().cpu(empty_query)
    assert Fde().check(empty_query, {**outputs, "hit_rows": outputs["hit_rows"][:, ::-1]})[OWN_SCORES] is True


def test_a_query_is_not_credited_with_finding_itself(tiny):
    data, outputs = tiny
    first, second = outputs["hit_rows"][:, 0], outputs["hit_rows"][:, 1]
    judged = {"relevant_pairs": np.column_stack([np.arange(4), second]), "relevant_gains": np.ones(4)}
    assert Fde().check({**data, **judged}, outputs)["nDCG@10"] == pytest.approx(1 / np.log2(3))
    assert Fde().check({**data, **judged, "identical_documents": first}, outputs)["nDCG@10"] == 1


def test_scifact_keeps_the_quality_of_exact_maxsim():
    data = prepared({"input": str(shared_data("scifact/colbertv2_400docs_100queries.npz"))})
    (outputs,) = Fde().cpu(data)
    measures = Fde().check(data, outputs)
    assert round(measures["nDCG@10 of MaxSim"], 3) == 0.833
    assert measures["nDCG@10"] > 0.81
    assert measures["Fraction of MaxSim's top 10 kept"] > 0.85


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queries": 0}, "needs queries"),
        ({"dimension": 4096}, "dimension"),
        ({"k": 0}, "k "),
        ({"bits": 8}, "bits"),
        ({"candidates": "all"}, "candidates"),
        ({"first_stage": "centroid"}, "centroids"),
        ({"job": "maxsim", "bits": 2}, "bits has no effect with job: maxsim"),
        ({}, "only 384 tokens.*use job: maxsim"),
    ],
)
def test_a_wrong_case_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        prepared({"documents": 3, "queries": 2, **keys})
