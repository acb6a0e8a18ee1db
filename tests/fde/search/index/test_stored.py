"""Indexes in version 1 of the format, which every later release must open whole."""

import shutil

import numpy as np
import pytest

from speedproof.fde import SearchIndex

from fde.search.samples import exact_maxsim
from support import ROOT

STORED = ROOT / "tests" / "stored"


@pytest.mark.filterwarnings("ignore:bucket collapse")
@pytest.mark.parametrize(("name", "count", "tolerance"), [("exact", 5, 1e-5), ("compressed", 30, 0.08)])
def test_version_1_can_be_searched_and_changed(tmp_path, name, count, tolerance):
    with np.load(STORED / "v1-search-documents.npz") as file:
        expected = dict(zip(["first", *range(1, count)], file.values(), strict=False))
    deleted = expected.pop(2)
    query = max(expected.values(), key=len)[:4]

    index = SearchIndex.open(shutil.copytree(STORED / f"v1-search-{name}", tmp_path / "index"))
    assert index.ids == list(expected) and index.metadata == {"note": "kept"}
    assert index.add([deleted]) == [count]
    expected[count] = deleted
    index.compact()
    hits = index.search([query], k=count)
    np.testing.assert_allclose(
        hits.scores[0], [exact_maxsim(query, expected[key]) for key in hits.ids[0]], atol=tolerance
    )
    assert index.search([query], k=1, candidates=5).ids[0] == hits.ids[0][:1]
