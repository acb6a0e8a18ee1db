"""What `SearchIndex` takes and returns, and what it refuses."""

import pickle

import numpy as np
import pytest

from speedproof import InputError, SpeedproofWarning, fde
from speedproof.device import get_device
from speedproof.fde import SearchIndex

from fde.search.samples import DIMENSION, documents, exact_maxsim, file_contents
from support import BACKENDS, DEVICES

pytestmark = pytest.mark.usefixtures("small_scale")

DOCS = documents(np.random.default_rng(0), 60, shortest=5)
QUERIES = [DOCS[7][:5], DOCS[3][:4]]
COUNTS = pytest.mark.parametrize("count", [10, 60], ids=["exact", "compressed"])


def build(folder, docs, **arguments):
    index = SearchIndex.create(folder)
    index.add(docs, **arguments)
    return index


def same_hits(a, b):
    return a.ids == b.ids and np.array_equal(a.scores, b.scores)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_small_index_is_exact(tmp_path, backend):
    hits = build(tmp_path, DOCS[:10]).search(QUERIES, k=4, backend=backend)
    for query, ids, scores in zip(QUERIES, hits.ids, hits.scores, strict=True):
        exact = np.array([exact_maxsim(query, document) for document in DOCS[:10]])
        assert ids == np.argsort(-exact)[:4].tolist()
        np.testing.assert_allclose(scores, exact[ids], rtol=1e-5)


@COUNTS
def test_every_form_of_documents_and_queries_gives_the_same_hits(tmp_path, count):
    docs = DOCS[:count]
    lengths = [len(document) for document in docs]
    padded = np.array([np.pad(document, [(0, 20 - len(document)), (0, 0)]) for document in docs])
    forms = [
        (iter(docs), {}),
        (np.concatenate(docs), {"offsets": np.cumsum([0, *lengths])}),
        (padded, {}),
        (list(padded), {}),
        ([np.pad(document, [(2, 0), (0, 0)]).astype(float) for document in docs], {}),
        (np.where(padded == 0, 9, padded), {"lengths": lengths}),
    ]
    expected = build(tmp_path / "list", docs).search(docs)
    for number, (form, arguments) in enumerate(forms):
        index = build(tmp_path / str(number), form, **arguments)
        assert same_hits(index.search(docs), expected)
        if number:
            assert same_hits(index.search(form, **arguments), expected)


@pytest.mark.parametrize("backend", DEVICES)
def test_tokens_may_be_on_a_device(tmp_path, backend):
    upload = get_device(backend).upload
    hits = build(tmp_path / "device", [upload(document) for document in DOCS]).search(
        [upload(QUERIES[0])], backend="cpu"
    )
    assert same_hits(hits, build(tmp_path / "host", DOCS).search(QUERIES[:1], backend="cpu"))


def test_padding_is_no_token(tmp_path):
    """With the row of zeros as a token, the score would be 0."""
    assert build(tmp_path, [[[1, 0], [0, 0]]]).search([[[-1, 0]]]).scores[0].tolist() == [-1]


@COUNTS
def test_an_empty_document_is_kept_and_scores_zero(tmp_path, count):
    index = build(tmp_path, [[], np.zeros((3, DIMENSION)), *DOCS[:count], np.empty((0, DIMENSION))])
    hits = index.search([QUERIES[0], []], k=100)
    scores = dict(zip(hits.ids[0], hits.scores[0], strict=True))
    assert len(index) == count + 3
    assert [scores[0], scores[1], scores[count + 2]] == [0, 0, 0]
    assert hits.ids[1] == list(range(count + 3)) and not hits.scores[1].any()
    assert index.search([[]], k=2).ids == [[0, 1]]


def test_an_index_without_tokens_can_be_searched(tmp_path):
    index = SearchIndex.create(tmp_path)
    assert index.search(QUERIES).ids == [[], []] and index.search([]).ids == [] and index.add([]) == []
    index.add([[]], ids=["blank"])
    assert index.search(QUERIES).ids == [["blank"], ["blank"]] and index.dimension is None


def test_ids_keep_their_type_and_are_never_reused(tmp_path):
    odd_text = 'a "b",\n\r\u2028\ud800é'
    index = build(tmp_path, DOCS[:4], ids=[np.int64(5), np.str_("x"), "12", odd_text])
    index.delete([12])
    index.compact()
    assert index.add(DOCS[:2]) == [13, 14]
    assert SearchIndex.open(tmp_path).ids == [5, "x", odd_text, 13, 14]
    assert [type(document_id) for document_id in index.ids[:2]] == [int, str]


@COUNTS
def test_a_known_id_is_replaced(tmp_path, count):
    index = build(tmp_path, DOCS[:count])
    index.add([DOCS[7], DOCS[0]], ids=["2", 7])
    assert len(index) == count
    assert index.search(QUERIES[:1], k=1).ids == [["2"]]


@COUNTS
def test_a_subset_limits_the_hits(tmp_path, count):
    index = build(tmp_path, DOCS[:count])
    everything = index.search(QUERIES, k=count)
    expected = [[hit for hit in ids if hit % 2 == 0][:3] for ids in everything.ids]
    for subset in (range(0, count, 2), set(range(0, count, 2)), np.arange(0, count, 2).repeat(2).astype(str)):
        assert index.search(QUERIES, k=3, subset=subset).ids == expected
    assert index.search(QUERIES, subset=[[1], []]).ids == [[1], []]
    assert index.search(QUERIES, subset=[]).ids == [[], []]
    index.delete([1])
    with pytest.warns(SpeedproofWarning, match="lacks 2 of the subset's 3 ids, such as 1"):
        assert index.search(QUERIES, subset=[1, 2, "typo"]).ids == [[2], [2]]


@COUNTS
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add([np.ones((2, 5))]), "document 0 has 5 dimensions, but the index has 16"),
        (lambda index: index.add(iter([*DOCS, np.ones((2, 5))])), r"document 60 has shape \(2, 5\)"),
        (lambda index: index.add([*DOCS, DOCS[0] * np.nan]), "document 60 holds a NaN"),
        (lambda index: index.add([np.full((1, DIMENSION), 1e300)]), "document 0 holds a NaN, an infinity or a value"),
        (lambda index: index.add(DOCS[0]), r"for one document give \[document\]"),
        (lambda index: index.add(DOCS[:3], ids=["a", 7, "7"]), "documents 1 and 2 both have the id '7'"),
        (lambda index: index.add(DOCS, ids=iter([*range(59), 0])), "documents 0 and 59 both have the id 0"),
        (lambda index: index.add(DOCS[:3], ids=["a"]), "1 ids for 3 documents"),
        (lambda index: index.add(iter(DOCS), ids=range(59)), "more documents than the 59 ids"),
        (lambda index: index.add(iter(DOCS), ids=range(61)), "more ids than the 60 documents"),
        (lambda index: index.add(DOCS[:3], ids="abc"), "give a list of ids"),
        (lambda index: index.add(DOCS[:2], ids=[1, 2.0]), r"ids\[1\] is 2.0"),
        (lambda index: index.add(DOCS[:1], ids=[""]), r"ids\[0\] is ''"),
        (lambda index: index.delete([0, "typo"]), "no document with the id 'typo', so nothing was deleted"),
        (lambda index: index.delete(3), "give a list of ids"),
        (lambda index: index.search([np.ones((2, 5))]), "query 0 has 5 dimensions, but the index has 16"),
        (lambda index: index.search(QUERIES[0]), r"for one query give \[query\]"),
        (lambda index: index.search(["a question"]), "make those with fde.Embedder"),
        (lambda index: index.add(DOCS[:2], ids={"a", "b"}), "a set, which has no order"),
        (lambda index: index.search([QUERIES[0] * np.inf]), "query 0 holds a NaN"),
        (lambda index: index.search(QUERIES, k=0), "k is 0"),
        (lambda index: index.search(QUERIES, subset=[[1]]), "1 lists of ids, but there are 2 queries"),
        (lambda index: index.search(QUERIES, subset=np.ones(3, bool)), r"subset\[0\] is True"),
        (lambda index: index.search([], backend="gpu"), "did you mean 'cuda'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(tmp_path, count, call, message):
    index = build(tmp_path, DOCS[:count])
    before = file_contents(tmp_path)
    with pytest.raises(InputError, match=message):
        call(index)
    assert file_contents(tmp_path) == before


def test_an_index_goes_to_another_process_as_its_folder(tmp_path):
    index = build(tmp_path, DOCS)
    sent = pickle.dumps(index)
    assert len(sent) < 1000
    assert same_hits(pickle.loads(sent).search(QUERIES), index.search(QUERIES))


def test_missing_ids_may_be_skipped(tmp_path):
    index = build(tmp_path, DOCS[:3])
    assert index.delete([0, 0, "typo"], missing_ok=True) == 1
    assert index.ids == [1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": 32}, "bits is 32"),
        ({"candidates": 0}, "candidates is 0"),
        ({"first_stage": "centroid"}, "did you mean 'centroids'"),
        ({"fde_config": fde.FixedDimensionalEncodingConfig()}, "no effect unless"),
        ({"metadata": {"model": object()}}, "metadata must be"),
    ],
)
def test_bad_settings_make_no_folder(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        SearchIndex.create(tmp_path / "index", **settings)
    assert not (tmp_path / "index").exists()


def test_settings_and_metadata_are_kept(tmp_path):
    config = fde.FixedDimensionalEncodingConfig(DIMENSION, 3, 2, fill_empty_partitions=True)
    SearchIndex.create(tmp_path, bits=3, candidates=20, first_stage="fde", fde_config=config, metadata={1: ("a",)})
    index = SearchIndex.open(tmp_path)
    index.add(DOCS)
    assert index.search(QUERIES, k=1).ids == [[7], [3]]
    assert index.metadata == {"1": ["a"]}
    assert [index.settings[name] for name in ("bits", "candidates", "first_stage")] == [3, 20, "fde"]
    assert index.settings["fde_config"]["num_repetitions"] == 3
