"""MaxSim as a case of the workflow."""

import numpy as np
import pytest

from speedproof import InputError, device
from speedproof.fde.jobs import inputs
from speedproof.fde.workload import Fde
from speedproof.testing import check_workload

from fde.jobs.preparing import prepared
from fde.sample_documents import DOCS, FLAT, LENGTHS
from fde.sample_queries import QUERIES, QUERY_LENGTHS, assert_scores
from support import shared_data


def scores_of(data):
    return np.concatenate([block["scores"] for block in Fde().cpu(data)])


@pytest.mark.emulator
def test_the_smallest_case_conforms():
    assert len(check_workload("fde", case="maxsim_tiny")) == 3  # The CPU, a device and shards.


def test_a_users_files_give_a_row_of_scores_for_each_document(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "OUTPUT_BLOCK_BYTES", 40)
    np.savez(tmp_path / "docs.npz", vectors=FLAT, lengths=LENGTHS)
    np.savez(tmp_path / "queries.npz", vectors=np.concatenate(QUERIES), lengths=QUERY_LENGTHS)
    files = {"documents": str(tmp_path / "docs.npz"), "queries": str(tmp_path / "queries.npz")}
    data = prepared({"job": "maxsim", "input": files})
    assert_scores(scores_of(data).T)
    assert Fde().work(data).flops == sum(2 * 16 * len(query) * len(doc) for query in QUERIES for doc in DOCS)

    with pytest.raises(InputError, match=r"docs\.npz: has no queries"):
        prepared({"job": "maxsim", "input": files["documents"]})


def test_scifact_has_the_independently_computed_quality():
    data = prepared({"job": "maxsim", "input": str(shared_data("scifact/colbertv2_400docs_100queries.npz"))})
    assert round(Fde().check(data, {"scores": scores_of(data)})["nDCG@10"], 3) == 0.833


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": "maxsin"}, "did you mean 'maxsim'"),
        ({"job": ["maxsim"]}, "unknown job"),
        ({"queries": 0}, "needs queries"),
        ({"dimension": 0}, "dimension"),
        ({"num_repetitions": 2}, "num_repetitions has no effect with job: maxsim"),
    ],
)
def test_a_wrong_case_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Fde().check_case({"job": "maxsim", "documents": 3, "queries": 2, **keys})


@pytest.mark.emulator
def test_the_calls_for_other_kernels_are_right():
    emulator = device.get_device("emulated")
    for name, result, expected, tolerance in Fde().compare_other_kernels(np.random.default_rng(0), emulator):
        if emulator.owns(result):
            result = emulator.download(result)
        assert np.abs(result - expected).max() <= tolerance.of_peak * np.abs(expected).max(), name
