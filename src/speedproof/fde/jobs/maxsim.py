"""The job "maxsim": the exact score of every query with every document."""

from collections.abc import Iterator

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.fde.config import MAX_DIMENSION
from speedproof.fde.dataset import Dataset
from speedproof.fde.evaluation.ranking import Ranking, ndcg
from speedproof.fde.jobs import inputs
from speedproof.fde.jobs.base import Data, Job, WorkCounts
from speedproof.fde.search.exact.api import maxsim_of_batches
from speedproof.fde.types import Batch

_REFERENCE_BYTES_PER_SECOND = 5e8  # Of documents, for one query.
_GUESSED_QUERIES = 300  # How many a file has is not known before it is read.
_RANKED_AT_ONCE = 4096


class MaxSimJob(Job):
    """Gives the output `scores`. It has shape (documents, queries), so that shards of documents can be appended."""

    def check_case(self, case: Data) -> None:
        """Refuse a generated case without queries, and a bad dimension."""
        if "input" not in case and not case.get("queries"):
            raise InputError("job: maxsim needs queries; say how many to generate, as in `queries: 16`.")
        if "dimension" in case:
            require_int("dimension", case["dimension"], 1, MAX_DIMENSION)

    def prepare(self, case: Data, dataset: Dataset) -> Iterator[Data]:
        """Yield the queries, and then the documents a block at a time."""
        if not dataset.queries:
            raise InputError(
                f"{dataset.documents.path}: has no queries, which job: maxsim needs; name their file, as in "
                "`input: {documents: docs.npz, queries: queries.npz}`."
            )
        yield inputs.query_arrays(dataset)
        yield from map(inputs.document_arrays, inputs.read_flat_batches(dataset.documents))

    def run(self, data: Data, backend: str | Device) -> Iterator[Data]:
        """Score all queries against a block of documents at a time."""
        queries = Batch([data["query_vectors"]], data["query_lengths"])
        row_bytes = 4 * len(queries)
        for vectors, offsets in inputs.cut_blocks(data["document_vectors"], data["document_lengths"], row_bytes):
            yield {"scores": maxsim_of_batches(queries, Batch([vectors], np.diff(offsets)), backend).T}

    def compare_other_kernels(self, rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
        """Launch the kernel for each dtype and shape of tile, on empty and long items of an odd dimension."""
        lengths = np.array([20, 0, 7, 300])
        for dtype, dimension in (("float16", 24), ("float32", 19)):
            tokens = rng.normal(size=(lengths.sum(), dimension)).astype(dtype)
            for query_lengths in ([40, 0, 5], [150, 0, 32]):
                queries = Batch([rng.normal(size=(sum(query_lengths), dimension))], np.array(query_lengths))
                expected = maxsim_of_batches(queries, Batch([tokens], lengths), "reference")
                scores = maxsim_of_batches(queries, Batch([device.upload(tokens)], lengths, device), device)
                yield f"{dtype} MaxSim of {sum(query_lengths)} query tokens", scores, expected

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these documents, with all queries."""
        queries = {key: data[key] for key in ("query_vectors", "query_lengths")}
        return {**queries, **inputs.select_documents(data, indices)}

    def reference_seconds(self, case: Data, document_bytes: int) -> float:
        """Estimate the reference's time, which grows with both the documents and the queries."""
        return case.get("queries", _GUESSED_QUERIES) * document_bytes / _REFERENCE_BYTES_PER_SECOND

    def size(self, data: Data) -> tuple[int, str]:
        """Return the number of pairs of a query's token and a document's."""
        return len(data["query_vectors"]) * len(data["document_vectors"]), "token pairs"

    def work(self, data: Data) -> WorkCounts:
        """Count the least work: a dot product for each pair of tokens."""
        queries, documents = data["query_vectors"], data["document_vectors"]
        flops = 2 * len(queries) * documents.size
        return WorkCounts(flops=flops, upload_bytes=queries.nbytes + documents.nbytes, launches=1)

    def check(self, data: Data, outputs: Data) -> dict[str, float]:
        """Measure nDCG, if there are judgements."""
        if "relevant_pairs" not in data:
            return {}
        scores = outputs["scores"]
        ranking = Ranking(scores.shape[1], data.get("identical_documents"))
        for start in range(0, len(scores), _RANKED_AT_ONCE):
            ranking.add(scores[start : start + _RANKED_AT_ONCE].T)
        return {"nDCG@10": ndcg(ranking.documents, data["relevant_pairs"], data["relevant_gains"])}
