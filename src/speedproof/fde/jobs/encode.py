"""The job "encode": the encodings of the documents and the queries, and how well they retrieve.

Beside the tokens, its data has `config` as JSON. With queries it also has `maxsim_ranking`.
"""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speedproof.device.base import Device
from speedproof.fde.api import encode_documents, token_mean
from speedproof.fde.config import CONFIG_FIELDS, FixedDimensionalEncodingConfig, config_to_json, require_config
from speedproof.fde.dataset import Dataset
from speedproof.fde.evaluation.ranking import Ranking, ndcg, rank, recall
from speedproof.fde.io.options import Options, complete_config, require_options
from speedproof.fde.jobs import inputs
from speedproof.fde.jobs.base import Curve, Data, Job, WorkCounts
from speedproof.fde.search.exact.api import maxsim_of_batches
from speedproof.fde.types import DEFAULT_MEMORY_BYTES, Batch

_REFERENCE_BYTES_PER_SECOND = 2e7


class EncodeJob(Job):
    """Gives the outputs `documents` and `queries`, each with a row for an item."""

    keys = tuple(CONFIG_FIELDS)

    def check_case(self, case: Data) -> None:
        """Refuse a bad config."""
        require_options(_config_options(case))

    def prepare(self, case: Data, dataset: Dataset) -> Iterator[Data]:
        """Yield what all documents share, then the documents a block at a time, and last their exact ranking."""
        config = complete_config(_config_options(case), dataset.documents, DEFAULT_MEMORY_BYTES)
        shared = inputs.query_arrays(dataset)
        yield {"config": json.dumps(config_to_json(config)), **shared}

        batches = inputs.read_flat_batches(dataset.documents)
        if not dataset.queries:
            yield from map(inputs.document_arrays, batches)
            return
        queries = Batch([shared["query_vectors"]], shared["query_lengths"])
        ranking = Ranking(len(queries), shared.get("identical_documents"))
        for documents in batches:
            # This step holds no lease on a GPU, so it stays on the CPU.
            ranking.add(maxsim_of_batches(queries, documents, "cpu"))
            yield inputs.document_arrays(documents)
        yield {"maxsim_ranking": ranking.documents}

    def run(self, data: Data, backend: str | Device) -> Iterator[Data]:
        """Encode the documents, and then the queries."""
        config = _stored_config(data)
        row_bytes = 4 * require_config(config).width
        if "document_vectors" in data:
            for vectors, offsets in inputs.cut_blocks(data["document_vectors"], data["document_lengths"], row_bytes):
                yield {"documents": encode_documents(vectors, config, is_query=False, backend=backend, offsets=offsets)}
        if "query_vectors" in data:
            config = replace(config, fill_empty_partitions=False)
            for vectors, offsets in inputs.cut_blocks(data["query_vectors"], data["query_lengths"], row_bytes):
                yield {"queries": encode_documents(vectors, config, is_query=True, backend=backend, offsets=offsets)}

    def compare_other_kernels(self, rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
        """Encode and average tokens that are on the device, with a final projection."""
        config = FixedDimensionalEncodingConfig(
            dimension=24, num_repetitions=3, num_simhash_projections=3, final_projection_dimension=50
        )
        lengths = [20, 7, 33]
        for dtype in ("float16", "float32", "float64"):
            padded = rng.normal(size=(len(lengths), max(lengths), config.dimension)).astype(dtype)
            documents = [item[:length] for item, length in zip(padded, lengths, strict=True)]
            expected = encode_documents(documents, config, is_query=False, backend="reference")

            on_device = [device.upload(document) for document in documents]
            yield f"{dtype} list", encode_documents(on_device, config, is_query=False, backend=device), expected
            rows = encode_documents(device.upload(padded), config, is_query=False, backend=device, lengths=lengths)
            yield f"{dtype} padded", rows, expected
            mean = np.concatenate(documents).mean(axis=0, dtype=np.float64)
            yield f"{dtype} mean", token_mean(on_device), mean.astype(np.float32)

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these documents. The queries go with the first document, so one shard encodes them."""
        shared = {key: data[key] for key in data if key == "config" or (key.startswith("query_") and indices[0] == 0)}
        return {**shared, **inputs.select_documents(data, indices)}

    def rows(self, data: Data, indices: np.ndarray) -> Data:
        """Return the rows of `queries` to compare for a sample of documents: all of them."""
        return {"queries": np.arange(len(data.get("query_lengths", ())))}

    def reference_seconds(self, case: Data, document_bytes: int) -> float:
        """Estimate the reference's time from the size of the documents."""
        return document_bytes / _REFERENCE_BYTES_PER_SECOND

    def size(self, data: Data) -> tuple[int, str]:
        """Return the number of document tokens."""
        return len(data["document_vectors"]), "tokens"

    def work(self, data: Data) -> WorkCounts:
        """Count the least work: in each repetition, a token is multiplied by each plane and added to its bucket."""
        problem = require_config(_stored_config(data))
        sides = [data[name] for name in ("document_vectors", "query_vectors") if name in data]
        launches_per_side = 1
        if problem.final_dimension:
            launches_per_side += 1
        return WorkCounts(
            flops=sum(vectors.size for vectors in sides) * problem.repetitions * (2 * problem.bits + 1),
            upload_bytes=sum(vectors.nbytes for vectors in sides),
            launches=len(sides) * launches_per_side,
        )

    def check(self, data: Data, outputs: Data) -> dict[str, float]:
        """Measure the recall if there are queries, and nDCG if there are judgements."""
        if "maxsim_ranking" not in data:
            return {}
        ranked = rank(outputs["queries"], outputs["documents"], data.get("identical_documents"))
        exact = data["maxsim_ranking"]
        measures = {"Recall@10 of MaxSim's best": recall(ranked, exact)}
        if "relevant_pairs" in data:
            measures["nDCG@10"] = ndcg(ranked, data["relevant_pairs"], data["relevant_gains"])
            measures["nDCG@10 of MaxSim"] = ndcg(exact, data["relevant_pairs"], data["relevant_gains"])
        return measures

    def figures(self, data: Data, outputs: Data) -> list[Curve]:
        """Draw the recall against the number of documents retrieved."""
        if "queries" not in outputs:
            return []
        ranked = rank(outputs["queries"], outputs["documents"], data.get("identical_documents"))
        depths = np.arange(1, ranked.shape[1] + 1)
        recalls = np.array([recall(ranked[:, :depth], data["maxsim_ranking"]) for depth in depths])
        return [Curve("How often MaxSim's best document is among the first k", "k", "recall", depths, recalls)]


def _config_options(case: Data) -> Options:
    return {key: value for key, value in case.items() if key in CONFIG_FIELDS}


def _stored_config(data: Data) -> FixedDimensionalEncodingConfig:
    return FixedDimensionalEncodingConfig(**json.loads(data["config"]))
