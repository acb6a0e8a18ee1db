"""The recall and nDCG of a case of encoding, against figures computed independently for SciFact."""

import numpy as np
import pytest

from speedproof import InputError
from speedproof.errors import SpeedproofWarning
from speedproof.fde.workload import Fde

from support import ROOT, shared_data

SCIFACT = "scifact/colbertv2_400docs_100queries.npz"


def join(blocks):
    """Append the blocks' arrays, as the harness does."""
    parts = {}
    for block in blocks:
        for name, value in block.items():
            parts.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else np.concatenate(values) for name, values in parts.items()}


def measure(data):
    return Fde().check(data, join(Fde().cpu(data)))


@pytest.fixture(scope="module")
def scifact_data():
    """The prepared data. Its exact ranking is the slow part, and is the same for every config."""
    return join(Fde().prepare({"input": str(shared_data(SCIFACT))}, None))


@pytest.mark.parametrize(
    ("options", "ndcg", "recall"),
    [
        ({"num_simhash_projections": 4}, 0.787, 0.95),
        ({"num_simhash_projections": 4, "fill_empty_partitions": True}, 0.749, None),
        ({"num_simhash_projections": 4, "fill_empty_partitions": True, "fill_rule": "nearest"}, 0.761, None),
        ({"num_simhash_projections": 4, "final_projection_dimension": 2048}, 0.708, 0.89),
    ],
)
def test_scifact_has_the_independently_computed_quality(scifact_data, options, ndcg, recall):
    first_block = next(Fde().prepare({"input": str(shared_data(SCIFACT)), **options}, None))
    actual = measure({**scifact_data, **first_block})
    assert (round(actual["nDCG@10"], 3), round(actual["nDCG@10 of MaxSim"], 3)) == (ndcg, 0.833)
    assert recall in (None, actual["Recall@10 of MaxSim's best"])


def test_judgements_by_id_match_those_by_row(scifact_data):
    files = {"documents": str(shared_data(SCIFACT)), "qrels": str(shared_data("scifact/qrels/test.tsv"))}
    with pytest.warns(SpeedproofWarning, match="223 of 339 relevant pairs"):
        first_block = next(Fde().prepare({"input": files, "num_simhash_projections": 4}, None))
    assert {"relevant_pairs", "relevant_gains"} <= first_block.keys()
    assert round(measure({**scifact_data, **first_block})["nDCG@10"], 3) == 0.787


def test_judgements_that_match_nothing_are_refused():
    files = {"documents": str(ROOT / "data/embeddings.npz"), "qrels": str(ROOT / "data/beir/qrels/test.tsv")}
    with pytest.raises(InputError, match="no relevant pair"):
        join(Fde().prepare({"input": files}, None))
