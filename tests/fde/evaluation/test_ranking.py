"""The workflow's nDCG, and BEIR's rule for queries that are also in the corpus."""

import numpy as np
import pytest

from speedproof.fde.evaluation.ranking import ndcg
from speedproof.fde.workload import Fde

from support import unit_tokens


def test_ndcg_of_graded_judgements_is_its_formula():
    actual = ndcg(np.array([[4, 7, 2], [1, 2, 3]]), np.array([[0, 2], [0, 4], [0, 9]]), np.array([3.0, 1, 2]))
    assert actual == pytest.approx((1 + 3 / 2) / (3 + 2 / np.log2(3) + 1 / 2))


@pytest.mark.parametrize("qrels_form", ["file", "array"])
@pytest.mark.parametrize(
    ("query_ids", "first_relevant", "expected"),
    [
        (range(8), 8, 1),
        # Under other ids the copies are ordinary hits, so each reply comes second.
        (range(100, 108), 8, 1 / np.log2(3)),
        # Query i is answered by document i, so the equal ids are a coincidence of numbering.
        (range(8), 0, 1),
    ],
)
def test_a_query_does_not_find_itself(tmp_path, qrels_form, query_ids, first_relevant, expected):
    queries = unit_tokens(np.random.default_rng(0), 8 * 16, 64).reshape(8, 16, 64)
    documents = np.concatenate([queries, 0.8 * queries])
    arrays = {"doc_vectors": documents, "doc_ids": range(16), "query_vectors": queries, "query_ids": query_ids}
    files = {"documents": str(tmp_path / "all.npz")}
    if qrels_form == "array":
        arrays["qrels"] = [(row, first_relevant + row) for row in range(8)]
    else:
        files["qrels"] = str(tmp_path / "qrels.tsv")
        lines = [f"{query}\t{first_relevant + row}\t1\n" for row, query in enumerate(query_ids)]
        (tmp_path / "qrels.tsv").write_text("".join(lines))
    np.savez(files["documents"], **arrays)

    data = {name: value for block in Fde().prepare({"input": files}, None) for name, value in block.items()}
    outputs = {name: value for block in Fde().reference(data) for name, value in block.items()}
    measures = Fde().check(data, outputs)
    assert (measures["nDCG@10"], measures["nDCG@10 of MaxSim"]) == pytest.approx((expected, expected))
