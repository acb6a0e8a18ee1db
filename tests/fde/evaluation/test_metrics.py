"""The metrics against pytrec_eval, which wraps trec_eval itself."""

import numpy as np
import pytest
import pytrec_eval

from speedproof import fde

PEER_NAMES = {
    "ndcg": "ndcg",
    "map": "map",
    "mrr": "recip_rank",
    "precision": "set_P",
    "recall": "set_recall",
    **{
        f"{ours}@{depth}": f"{theirs}_{depth}"
        for ours, theirs in {"ndcg": "ndcg_cut", "map": "map_cut", "precision": "P", "recall": "recall"}.items()
        for depth in (1, 3, 10, 100)
    },
}
# Ties are broken by id, so these differ in case, length and script. Queries and documents share some of them.
IDS = ["1", "2", "9", "10", "007", "a", "B", "ab", "a b", "é", "\uff5e", "😀", *(f"d{number}" for number in range(12))]
# Among these are exact ties, and scores that are tied only once they are rounded to float32.
SCORES = [-2.5, -0.0, 0.0, 1e-30, 1.0, 1 + 1e-12, 1 + 2e-7, 3.0, 17.25, 1e20]


def random_pairs(rng, values, fewest):
    pairs = {}
    for query in ["1", *rng.choice(IDS[1:8], 4, replace=False).tolist()]:
        documents = rng.choice(IDS, rng.integers(fewest, len(IDS)), replace=False).tolist()
        pairs[query] = dict(zip(documents, rng.choice(values, len(documents)).tolist(), strict=True))
    return pairs


@pytest.mark.filterwarnings("ignore::speedproof.errors.SpeedproofWarning")
@pytest.mark.parametrize("ignore_identical_ids", [False, True])
def test_every_metric_agrees_with_pytrec_eval(ignore_identical_ids):
    rng = np.random.default_rng(0)
    for _ in range(200):
        run = random_pairs(rng, SCORES, fewest=0)
        qrels = random_pairs(rng, [-1, 0, 0, 1, 1, 2, 5], fewest=1)
        for gains in qrels.values():  # pytrec_eval can hang on a query whose judgements are all negative.
            gains["not retrieved"] = 0
        actual = fde.evaluate(run, qrels, PEER_NAMES, ignore_identical_ids=ignore_identical_ids)

        if ignore_identical_ids:  # As BEIR does, before it calls pytrec_eval.
            for query, hits in run.items():
                hits.pop(query, None)
        expected = pytrec_eval.RelevanceEvaluator(qrels, set(PEER_NAMES.values())).evaluate(run)
        assert actual.per_query.keys() == expected.keys()
        assert set(actual.missing_queries) == qrels.keys() - run.keys()
        assert set(actual.unjudged_queries) == run.keys() - qrels.keys()
        for ours, theirs in PEER_NAMES.items():
            values = [expected[query][theirs] for query in actual.per_query]
            np.testing.assert_allclose([row[ours] for row in actual.per_query.values()], values, atol=1e-12)
            assert actual[ours] == pytest.approx(np.mean(values))


def test_reciprocal_rank_stops_at_its_depth():
    evaluation = fde.evaluate({"q": {"a": 3, "b": 2, "c": 1}}, {"q": {"c": 1}}, "mrr@2, RR@3")
    assert evaluation.means == {"mrr@2": 0, "mrr@3": 1 / 3}


def test_other_programs_names_are_understood():
    names = ["nDCG@10", "ndcg_cut.5", "P_3", "R@7", "AP", "recip_rank"]
    evaluation = fde.evaluate({"q": {"a": 1}}, {"q": {"a": 1}}, names)
    assert list(evaluation.means) == ["ndcg@10", "ndcg@5", "precision@3", "recall@7", "map", "mrr"]
