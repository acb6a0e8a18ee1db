"""`fde.tune`: its figures against an index that is built afterwards, and its rule on trials that are made up."""

import tempfile

import numpy as np
import pytest
from scipy import stats

from speedproof import InputError, SpeedproofWarning, fde
from speedproof.fde.search.index import changes
from speedproof.fde.search.tuning import api, sample
from speedproof.fde.search.tuning.choice import Goal, choose
from speedproof.fde.search.tuning.trials import estimate_recall

from fde.search.samples import documents, exact_maxsim, kept_fraction

DOCS = documents(np.random.default_rng(0), 300)
QUERIES = documents(np.random.default_rng(1), 30, longest=6)


@pytest.fixture(autouse=True)
def _compress_small_indexes(monkeypatch):
    monkeypatch.setattr(changes, "MIN_TOKENS_TO_COMPRESS", 200)


def build(folder, tuning, docs=DOCS, ids=None):
    index = fde.SearchIndex.create(folder, **tuning.settings)
    index.add(docs, ids=ids)
    return index


def trial(bits, candidates, recall, size_bytes, milliseconds=1.0):
    return fde.Trial(bits, candidates, recall, 0.006, recall - 0.01, milliseconds, size_bytes)


@pytest.mark.parametrize("k", [3, 10, 25])
def test_the_chosen_trial_describes_the_index_that_its_settings_make(tmp_path, k):
    ids = [f"document number {number}" for number in range(len(DOCS))]
    tuning = fde.tune(iter(DOCS), QUERIES, recall=0.7, k=k, ids=ids)
    index = build(tmp_path, tuning, ids=ids)
    kept = []
    for query, hits in zip(QUERIES, index.search(QUERIES, k).ids, strict=True):
        best = np.argsort([-exact_maxsim(query, doc) for doc in DOCS])[:k]
        kept.append(np.mean([ids[position] in hits for position in best]))
    assert tuning.is_met
    assert tuning.chosen.recall == pytest.approx(np.mean(kept))
    assert tuning.chosen.standard_error == pytest.approx(stats.sem(kept))
    assert 0 <= tuning.chosen.size_bytes - index.size_bytes < 2000


def test_the_settings_deliver_on_other_real_queries(scifact, tmp_path):
    docs, queries = scifact["doc"][:100], scifact["query"]
    tuning = fde.tune(docs, queries[::2], recall=0.9)
    hits = build(tmp_path, tuning, docs).search(queries[1::2])
    assert kept_fraction(hits, fde.maxsim(queries[1::2], docs)) >= 0.9
    # The search over bits ends only once it has tried the next smaller size.
    assert {0.5, tuning.settings["bits"] - 0.25, 6} <= {trial.bits for trial in tuning.trials}


def test_a_large_collection_is_sampled_and_its_size_is_predicted(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLE_DOCUMENTS", 75)
    monkeypatch.setattr(api, "MAX_QUERIES", 20)
    tuning = fde.tune(DOCS, QUERIES, recall=0.6)
    assert tuning.chosen.size_bytes == pytest.approx(build(tmp_path, tuning).size_bytes, rel=0.1)
    assert tuning.settings["candidates"] == 2 * tuning.chosen.candidates
    assert "20 queries and a sample of 75 of the 300 documents" in str(tuning)
    assert "Recall and time are the sample's" in str(tuning)


def test_a_sample_is_fair_to_long_and_late_documents(monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLE_VALUES", 10_000)
    long_then_short = [np.zeros((19, 1))] * 4000 + [np.zeros((1, 1))] * 4000
    drawn = sample.draw_sample(long_then_short, np.random.default_rng(0))
    assert 9_950 < drawn.token_count <= 10_000 and drawn.total_tokens == 80_000
    assert np.mean([len(tokens) == 1 for tokens in drawn.documents]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("queries", "goal", "cause"),
    [
        (QUERIES, {"max_bytes": 1000}, "the smallest index takes"),
        (QUERIES, {"recall": 0.999}, "below the wanted 0.999"),
        ([DOCS[0], DOCS[1]], {"recall": 0.9, "k": 1}, "the queries are too few"),
    ],
)
def test_a_goal_that_is_not_met_says_why(queries, goal, cause):
    with pytest.warns(SpeedproofWarning, match=cause):
        tuning = fde.tune(DOCS, queries, **goal)
    assert not tuning.is_met and cause in str(tuning)


def test_a_tiny_collection_is_exact_and_leaves_no_trial_index(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tuning = fde.tune(DOCS[:5], QUERIES[:2], recall=0.99)
    assert tuning.is_met and tuning.chosen.recall == 1 and "searched exactly" in str(tuning)
    assert list(tmp_path.iterdir()) == []


def test_copies_of_a_document_are_no_misses():
    tuning = fde.tune([DOCS[0]] * 100 + DOCS[:50], [DOCS[0][:2]] * 10, recall=0.5)
    assert tuning.chosen.recall == 1


def test_the_lower_bound_is_students_or_for_few_queries_the_binomial_one():
    counts = np.array([10, 10, 10, 2, 9, 10, 4, 10])
    expected = stats.ttest_1samp(counts / 10, 0, alternative="greater").confidence_interval(0.95).low
    assert estimate_recall(counts, 10)[2] == pytest.approx(expected)
    # Thirty hits without a miss have a chance of 5% if the recall is this.
    assert estimate_recall(np.array([10, 10, 10]), 10) == pytest.approx((1, 0, 0.05 ** (1 / 30)))


@pytest.mark.parametrize(
    ("recall", "max_bytes", "expected"),
    [
        (0.8, None, (1, 40)),
        (0.9, None, (2.25, 40)),  # (2, 40) may fall short, and (2, 160) is too slow for what it saves.
        (0.9, 200, (2, 160)),
        (None, 300, (2.25, 160)),
        (None, 500, (4, 160)),  # Twice the candidates find hardly more.
        (0.99, 200, (2, 160)),
        (0.9, 50, (1, 40)),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_the_choice_follows_the_goal_whatever_the_timings(recall, max_bytes, expected, seed):
    rows = [
        (1, 40, 0.82, 100),
        (2, 40, 0.905, 200),
        (2, 160, 0.93, 200),
        (2.25, 40, 0.915, 220),
        (2.25, 160, 0.94, 220),
        (4, 160, 0.97, 400),
        (4, 320, 0.971, 400),
    ]
    rng = np.random.default_rng(seed)
    chosen = choose([trial(*row, milliseconds=rng.random()) for row in rows], Goal(recall, max_bytes, 10))
    assert (chosen.bits, chosen.candidates) == expected


def test_the_plot_marks_the_chosen_trial_against_latency_and_size(tmp_path):
    tuning = fde.tune(DOCS, QUERIES, recall=0.7, max_bytes=10**5)
    figure = tuning.plot(tmp_path / "tuning.svg")
    chosen = tuning.chosen
    marks = [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines if line.get_label() == "chosen"]
    assert marks == [[[chosen.milliseconds, chosen.recall]], [[chosen.size_bytes / 1e6, chosen.recall]]]
    assert "<svg" in (tmp_path / "tuning.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"recall": 1}, "recall is 1; give a fraction above 0 and below 1"),
        ({"max_bytes": "50MB"}, "max_bytes is '50MB'"),
        ({"k": 0}, "k is 0"),
        ({"docs": []}, "docs has no tokens"),
        ({"queries": QUERIES[:1]}, "at least two queries"),
        ({"queries": [QUERIES[0], QUERIES[0][:0]]}, "query 1 has no tokens"),
        ({"queries": [query[:, :4] for query in QUERIES]}, "have 16 dimensions, but the queries' have 4"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        fde.tune(**{"docs": DOCS, "queries": QUERIES, **arguments})
