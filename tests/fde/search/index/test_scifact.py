"""The quality and the size of an index of real ColBERT embeddings, against exact MaxSim."""

import numpy as np
import pytest

from speedproof import fde

from fde.search.samples import kept_fraction


@pytest.fixture(scope="module")
def exact_scores(scifact):
    return fde.maxsim(scifact["query"], scifact["doc"], backend="reference")


@pytest.fixture(scope="module")
def built_at_once(scifact, tmp_path_factory):
    index = fde.SearchIndex.create(tmp_path_factory.mktemp("index"))
    index.add(scifact["doc"])
    return index


def test_the_defaults_keep_nine_in_ten_at_a_fifth_of_the_size(scifact, exact_scores, built_at_once):
    assert kept_fraction(built_at_once.search(scifact["query"]), exact_scores) >= 0.9
    assert built_at_once.size_bytes < scifact["doc_vectors"].nbytes / 5


def test_an_index_that_grew_from_three_documents_is_as_good(tmp_path, scifact, exact_scores, built_at_once):
    index = fde.SearchIndex.create(tmp_path)
    for start in range(0, 400, 3):
        index.add(scifact["doc"][start : start + 3])
    grown, at_once = (kept_fraction(each.search(scifact["query"]), exact_scores) for each in (index, built_at_once))
    assert grown >= at_once - 0.015  # Twice the standard error of a fraction near 0.94 of 1,000 hits.
    assert index.size_bytes < 1.05 * built_at_once.size_bytes


def test_an_index_whose_documents_were_all_replaced_by_others_is_as_good(tmp_path, scifact, exact_scores):
    """It began with the same tokens with their dimensions shuffled, so its first centroids and axes fit nothing."""
    index = fde.SearchIndex.create(tmp_path)
    shuffled = np.random.default_rng(0).permutation(128)
    index.add([document[:, shuffled] for document in scifact["doc"]])
    index.add(scifact["doc"], ids=range(400))
    index.compact()
    assert kept_fraction(index.search(scifact["query"]), exact_scores) >= 0.9


def test_a_start_with_many_copies_of_one_document_does_no_lasting_harm(tmp_path, scifact, exact_scores):
    index = fde.SearchIndex.create(tmp_path)
    index.add([scifact["doc"][0]] * 1000, ids=range(1000, 2000))
    index.add(scifact["doc"], ids=range(400))
    assert kept_fraction(index.search(scifact["query"], subset=range(400)), exact_scores) >= 0.92


@pytest.mark.parametrize(
    ("settings", "fraction"), [({"bits": 6, "candidates": 200}, 0.98), ({"first_stage": "fde"}, 0.9)]
)
def test_other_settings(tmp_path, scifact, exact_scores, settings, fraction):
    index = fde.SearchIndex.create(tmp_path, **settings)
    index.add(scifact["doc"])
    assert kept_fraction(index.search(scifact["query"]), exact_scores) >= fraction
