"""The job "search": each query's best documents in a compressed index.

The index is built while the case is prepared, and takes the place of the documents' tokens in its data. The data also
has the numbers `k` and `candidates`, and `maxsim_ranking`. The items of a case are its queries.
"""

from collections.abc import Iterator

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.core.ragged import take_items
from speedproof.core.stages import stage
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.fde.dataset import Dataset
from speedproof.fde.evaluation.ranking import DEPTH, Ranking, ndcg, recall
from speedproof.fde.jobs import index_arrays, inputs
from speedproof.fde.jobs.base import Data, Job, WorkCounts
from speedproof.fde.search.exact.api import maxsim_of_batches
from speedproof.fde.search.index.checks import read_queries
from speedproof.fde.search.index.searching import QUERIES_AT_ONCE, encode_queries
from speedproof.fde.search.index.settings import DEFAULT_BITS, MAX_DIMENSION, Settings, require_settings
from speedproof.fde.search.ranking.dispatch import STEP_UNIT, Ranker, count_bytes, count_steps
from speedproof.fde.search.ranking.reference import ReferenceBackend
from speedproof.fde.search.ranking.synthetic import random_corpus, random_queries
from speedproof.fde.search.ranking.types import PANEL_LANES, prepare_queries
from speedproof.fde.types import Batch, offsets_from_lengths

SCORE_TOLERANCE = 1e-5
"""How far a hit's score may be from the reference's, as a fraction of the query's largest."""

_DEFAULT_K = 10
_REFERENCE_BYTES_PER_SECOND = 5e9  # Of uncompressed documents, for one query.
_GUESSED_QUERIES = 300  # How many a file has is not known before it is read.


class SearchJob(Job):
    """Gives the outputs `hit_rows` and `hit_scores`, both of shape (queries, k), best first.

    Rounding may swap two hits whose scores are nearly equal, so the rows aren't compared with the reference's. Instead,
    the scores are, and `check` makes sure that each is the true score of the row beside it.
    """

    keys = ("bits", "candidates", "first_stage", "k")

    def check_case(self, case: Data) -> None:
        """Refuse a generated case without queries, and bad settings."""
        if "input" not in case and not case.get("queries"):
            raise InputError("job: search needs queries; say how many to generate, as in `queries: 16`.")
        if "dimension" in case:
            require_int("dimension", case["dimension"], 1, MAX_DIMENSION)
        require_int("k", case.get("k", _DEFAULT_K), 1)
        _parse_settings(case)

    def prepare(self, case: Data, dataset: Dataset) -> Iterator[Data]:
        """Yield the queries, and then the index. The documents are read once, for it and for their exact ranking."""
        if not dataset.queries:
            raise InputError(
                f"{dataset.documents.path}: has no queries, which job: search needs; name their file, as in "
                "`input: {documents: docs.npz, queries: queries.npz}`."
            )
        shared = inputs.query_arrays(dataset)
        yield shared
        queries = Batch([shared["query_vectors"]], shared["query_lengths"])
        ranking = Ranking(len(queries), shared.get("identical_documents"))

        def rank_and_pass_on() -> Iterator[np.ndarray]:
            for documents in inputs.read_flat_batches(dataset.documents):
                # This step holds no lease on a GPU, so it stays on the CPU.
                ranking.add(maxsim_of_batches(queries, documents, "cpu"))
                yield from documents.documents()

        settings = _parse_settings(case)
        index = index_arrays.build_index(rank_and_pass_on(), settings)
        document_count = len(index["index_offsets"]) - 1
        k = min(case.get("k", _DEFAULT_K), document_count)
        candidates = settings.candidates or settings.candidates_for(k, document_count)
        candidates = min(max(candidates, k), document_count)
        yield {**index, "k": k, "candidates": candidates, "maxsim_ranking": ranking.documents}

    def run(self, data: Data, backend: str | Device) -> Iterator[Data]:
        """Search as a newly opened index does. On a GPU, that includes uploading it once."""
        ranker = Ranker(index_arrays.read_corpus(data))
        settings = index_arrays.read_settings(data)
        dimension = len(ranker.corpus.basis.axes)
        rows = np.arange(len(ranker.corpus.offsets) - 1)
        queries = _read_queries(data)
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            group = queries[start : start + QUERIES_AT_ONCE]
            with stage("Round the queries"):
                prepared = prepare_queries(group, ranker.corpus, encode_queries(settings, dimension, group))
            ranked = ranker.rank(prepared, rows, int(data["candidates"]), int(data["k"]), backend)
            yield {"hit_rows": ranked.rows, "hit_scores": ranked.scores}

    def compare_other_kernels(self, rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
        """Search with each first stage, on empty and long items of an odd dimension. Every candidate is a hit."""
        lengths = rng.choice([0, 1, 2, 7, 40], 30)
        for first_stage, encoding_width in (("centroids", 0), ("FDEs", 1100)):
            corpus = random_corpus(rng, lengths, dimension=19, centroid_count=131, encoding_width=encoding_width)
            search = (random_queries(rng, [40, 0, 5], corpus), np.arange(1, len(lengths)), 12, 12)
            expected = ReferenceBackend(corpus).rank(*search)
            ranked = Ranker(corpus).rank(*search, device)
            yield f"candidates by {first_stage}", np.sort(ranked.rows), np.sort(expected.rows)
            yield f"scores of the candidates by {first_stage}", ranked.scores, expected.scores

    def count(self, data: Data) -> int:
        """Return the number of queries."""
        return len(data["query_lengths"])

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these queries, with the whole index and without judgements."""
        shared = {key: data[key] for key in data if key.startswith(index_arrays.PREFIX) or key in ("k", "candidates")}
        per_query = ("query_lengths", "maxsim_ranking", "identical_documents")
        return {
            **shared,
            **{key: data[key][indices] for key in per_query if key in data},
            "query_vectors": take_items(data["query_vectors"], data["query_lengths"], indices),
        }

    def reference_seconds(self, case: Data, document_bytes: int) -> float:
        """Estimate the reference's time, which grows with both the documents and the queries."""
        return case.get("queries", _GUESSED_QUERIES) * document_bytes / _REFERENCE_BYTES_PER_SECOND

    def size(self, data: Data) -> tuple[int, str]:
        """Return the steps of the first group of queries, since `auto` decides for one group at a time."""
        corpus = index_arrays.read_corpus(data)
        lengths = data["query_lengths"][:QUERIES_AT_ONCE]
        panel_count = int(np.ceil(lengths / PANEL_LANES).sum())
        steps = count_steps(corpus, panel_count, len(lengths), len(corpus.offsets) - 1, int(data["candidates"]))
        return steps, STEP_UNIT

    def work(self, data: Data) -> WorkCounts:
        """Count the least work. One instruction multiplies and adds four bytes, or takes two maxima."""
        corpus = index_arrays.read_corpus(data)
        query_tokens = len(data["query_vectors"])
        reranked_fraction = int(data["candidates"]) / (len(corpus.offsets) - 1)
        # A word of digits is four such instructions, and each of those counts as two operations.
        flops = query_tokens * (corpus.centroids.values.size / 2 + 8 * corpus.tokens.digits.size * reranked_fraction)
        launches = 3
        if reranked_fraction < 1:
            launches += 2
            if corpus.encodings is None:
                flops += query_tokens * len(corpus.tokens.codes) / 2
            else:
                flops += self.count(data) * corpus.encodings.size
        return WorkCounts(flops, upload_bytes=count_bytes(corpus) + data["query_vectors"].size, launches=launches)

    def check(self, data: Data, outputs: Data) -> dict[str, float]:
        """Make sure that the hits have their true scores, and measure their quality and the index's size."""
        exact = data["maxsim_ranking"]
        ranked = _first_hits(outputs["hit_rows"], data.get("identical_documents"))
        measures = {
            "Each hit has its own score": _are_true_scores(data, outputs["hit_rows"], outputs["hit_scores"]),
            "Fraction of MaxSim's top 10 kept": float((exact[:, :, None] == ranked[:, None]).any(axis=2).mean()),
            "Recall@10 of MaxSim's best": recall(ranked, exact),
        }
        if "relevant_pairs" in data:
            measures["nDCG@10"] = ndcg(ranked, data["relevant_pairs"], data["relevant_gains"])
            measures["nDCG@10 of MaxSim"] = ndcg(exact, data["relevant_pairs"], data["relevant_gains"])
        float16_bytes = 2 * len(data["index_codes"]) * len(data["index_axes"])
        measures["Size of the index, MB"] = int(data["index_bytes"]) / 1e6
        measures["Size as a fraction of the float16 tokens"] = int(data["index_bytes"]) / float16_bytes
        return measures


def _parse_settings(case: Data) -> Settings:
    first_stage = case.get("first_stage", "centroids")
    return require_settings(case.get("bits", DEFAULT_BITS), case.get("candidates"), first_stage, None)


def _read_queries(data: Data) -> list[np.ndarray]:
    offsets = offsets_from_lengths(data["query_lengths"])
    return read_queries(data["query_vectors"], offsets, None, len(data["index_axes"]))


def _first_hits(rows: np.ndarray, identical_documents: np.ndarray | None) -> np.ndarray:
    """Return each query's first ten hits. As in `Ranking`, the document that has the query's id goes last."""
    if identical_documents is not None:
        order = np.argsort(rows == identical_documents[:, None], axis=1, kind="stable")
        rows = np.take_along_axis(rows, order, axis=1)
    return rows[:, :DEPTH]


def _are_true_scores(data: Data, hit_rows: np.ndarray, hit_scores: np.ndarray) -> bool:
    """Return whether each query's hits are different documents, to which the reference gives these scores."""
    corpus = index_arrays.read_corpus(data)
    if hit_rows.min() < 0 or hit_rows.max() >= len(corpus.offsets) - 1:
        return False
    reference = ReferenceBackend(corpus)
    for query, rows, scores in zip(_read_queries(data), hit_rows, hit_scores, strict=True):
        distinct_rows = np.unique(rows)
        if len(distinct_rows) < len(rows):
            return False
        expected = reference.rank(prepare_queries([query], corpus, None), distinct_rows, len(rows), len(rows))
        errors = scores[np.argsort(rows)] - expected.scores[0, np.argsort(expected.rows[0])]
        if not np.abs(errors).max() <= SCORE_TOLERANCE * np.abs(expected.scores).max():
            return False
    return True
