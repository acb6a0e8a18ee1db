"""FDE as a workload of the workflow: its cases, their data, and the measures of retrieval quality.

A case's data has `config` as JSON, and `document_vectors` with `document_lengths`. With queries it also has
`query_vectors`, `query_lengths` and `maxsim_ranking`, and with judgements `relevant_pairs` and `relevant_gains`.
If documents have the ids of judged queries, `identical_documents` says which; see `Relevance`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.core.messages import unknown_name
from speedproof.core.progress import progress
from speedproof.core.ragged import take_items
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.fde.api import encode_documents, token_mean
from speedproof.fde.config import CONFIG_FIELDS, FixedDimensionalEncodingConfig, config_to_json, require_config
from speedproof.fde.constants import MAX_TOKENS
from speedproof.fde.dataset import ARRAY_KEYS, FILE_KEYS, Dataset, open_dataset
from speedproof.fde.evaluation.ranking import Ranking, ndcg, rank, recall
from speedproof.fde.io.collection import MAX_ITEMS, Collection, LayoutError
from speedproof.fde.io.options import Options, complete_config, require_options
from speedproof.fde.search import quality
from speedproof.fde.synthetic import Sizes, generate_dataset
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.fde.types import (
    DEFAULT_MEMORY_BYTES,
    Batch,
    Budget,
    bad_document_error,
    has_bad_value,
    offsets_from_lengths,
)
from speedproof.harness.contract import Data, LargeCase, Lines, Tolerance, Work, Workload

_SIZE_KEYS = ("documents", "queries", "tokens", "min_tokens")
_DEFAULT_TOKENS = 128
_DEFAULT_DIMENSION = 128
_MAX_GENERATED_TOKENS = 2**30
_MAX_GENERATED_QUERIES = 2**16

# Data and outputs are streamed to the harness in blocks of these sizes.
_READ_BUDGET = Budget(max_bytes=64 * 2**20, row_bytes=0, max_documents=4096)
_OUTPUT_BLOCK_BYTES = 512 * 2**20
_REFERENCE_BYTES_PER_SECOND = 2e7

# The sizes that the repository lawliet0424/muvera_optimized benchmarks, and lengths like those of real passages.
_BENCHMARK = {"tokens": 128, "num_repetitions": 10, "num_simhash_projections": 4}
_RAGGED = {"documents": 1000, "queries": 64, "min_tokens": 40, "tokens": 180}
_AMS = {"projection_type": "ams_sketch", "projection_dimension": 16}
# Short passages, encoded in 2,560 dimensions. 100,000 of them are 3.3 GB of tokens, and 1 GB of rows.
_PASSAGES = {
    "min_tokens": 32,
    "tokens": 96,
    "num_repetitions": 20,
    "num_simhash_projections": 4,
    "projection_type": "ams_sketch",
    "projection_dimension": 8,
}


class Fde(Workload):
    """Encodes a collection of documents and its queries, generated or from the user's files."""

    name = "fde"
    cases = {
        "tiny": {
            **_BENCHMARK,
            "documents": 32,
            "queries": 8,
            "min_tokens": 1,
            "tokens": 64,
            "fill_empty_partitions": True,
        },
        "identity": {"documents": 3000, **_BENCHMARK},
        "ams": {**_RAGGED, "num_repetitions": 20, "num_simhash_projections": 5, **_AMS},
        "final": {
            **_RAGGED,
            "fill_empty_partitions": True,
            "fill_rule": "nearest",
            "final_projection_dimension": 10_240,
        },
        "large": {"documents": 30_000, **_BENCHMARK},
        "passages_2e4": LargeCase({"documents": 20_000, **_PASSAGES}, sample=512, memory_gb=3),
        "passages_1e5": LargeCase({"documents": 100_000, **_PASSAGES}, sample=512, memory_gb=16),
    }
    scales = {
        "default": ["tiny", "identity", "ams", "final"],
        "check": ["tiny", "identity", "ams", "passages_2e4", "passages_1e5"],
    }
    tolerances = {"documents": Tolerance(atol=1e-5), "queries": Tolerance(atol=1e-5)}
    stage_kinds = {
        "Hash": "matmul",
        "Sum and project": "scatter",
        "Final projection": "sparse",
        "Hash, sum and project": "fused",
    }

    def check_case(self, case: Data) -> None:
        """Refuse a case whose keys are unknown, misplaced or out of range."""
        known_keys = ["input", "arrays", "model", *_SIZE_KEYS, *CONFIG_FIELDS]
        for key in case:
            if key in ARRAY_KEYS:
                raise InputError(f"{key} goes under arrays.")
            if key not in known_keys:
                raise InputError(unknown_name("key", key, known_keys))
        _parse_arrays(case)
        require_options(_config_options(case))
        if "input" in case:
            _parse_files(case)
        else:
            _parse_sizes(case)

    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Read or generate the case's tokens, and rank the documents by exact MaxSim on the way."""
        try:
            with ExitStack() as stack:
                dataset = _open_case(case, rng, stack)
                config = complete_config(_config_options(case), dataset.documents, DEFAULT_MEMORY_BYTES)
                yield from _data_blocks(dataset, config)
        except LayoutError as error:
            # The readers advise the command's flags, which a case doesn't have.
            raise InputError(f"{error} In a case, --{error.flag} X is {_key_for_flag(error.flag)}.") from error

    def reference(self, data: Data) -> Iterator[Data]:
        """Encode in plain NumPy."""
        return _encode(data, "reference")

    def cpu(self, data: Data) -> Iterator[Data]:
        """Encode with the fused CPU kernel."""
        return _encode(data, "cpu")

    def cuda(self, data: Data, device: Device) -> Iterator[Data]:
        """Encode on `device`."""
        return _encode(data, device)

    def compare_other_kernels(
        self, rng: np.random.Generator, device: Device
    ) -> Iterator[tuple[str, object, object, Tolerance]]:
        """Make the library's calls that launch kernels which `cuda` doesn't, such as those on device arrays."""
        for name, result, right_result in _compare_calls(rng, device):
            yield name, result, right_result, Tolerance(of_peak=1e-5)

    def count(self, data: Data) -> int:
        """Return the number of documents."""
        return len(data["document_lengths"])

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these documents. The queries go with the first document, so one shard encodes them."""
        lengths = data["document_lengths"]
        shared = {key: data[key] for key in data if key == "config" or (key.startswith("query_") and indices[0] == 0)}
        vectors = take_items(data["document_vectors"], lengths, indices)
        return {**shared, "document_vectors": vectors, "document_lengths": lengths[indices]}

    def rows(self, data: Data, outputs: Data, indices: np.ndarray) -> Data:
        """Return the rows of `queries` to compare for a sample of documents: all of them."""
        return {"queries": np.arange(len(data.get("query_lengths", ())))}

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Estimate the memory and the reference's seconds. Everything streams, so memory ends at a few blocks."""
        generated_tokens = case.get("documents", 0) * case.get("tokens", _DEFAULT_TOKENS)
        data_bytes = input_bytes or generated_tokens * 4 * _DEFAULT_DIMENSION
        return min(3 * data_bytes, 4 * _OUTPUT_BLOCK_BYTES), data_bytes / _REFERENCE_BYTES_PER_SECOND

    def size(self, data: Data) -> tuple[int, str]:
        """Return the number of document tokens, which is the unit of the GPU crossover."""
        return len(data["document_vectors"]), "tokens"

    def work(self, data: Data) -> Work:
        """Count the least work: in each repetition, a token is multiplied by each plane and added to its bucket."""
        problem = require_config(_stored_config(data))
        sides = [data[name] for name in ("document_vectors", "query_vectors") if name in data]
        launches_per_side = 1
        if problem.final_dimension:
            launches_per_side += 1
        return Work(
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

    def figures(self, data: Data, outputs: Data) -> Iterator[Lines]:
        """Draw the recall against the number of documents retrieved."""
        if "queries" not in outputs:
            return
        ranked = rank(outputs["queries"], outputs["documents"], data.get("identical_documents"))
        depths = np.arange(1, ranked.shape[1] + 1)
        recalls = [recall(ranked[:, :depth], data["maxsim_ranking"]) for depth in depths]
        title = "How often MaxSim's best document is among the first k"
        yield Lines(title, {"recall": (depths, recalls)}, x_label="k", y_label="recall")


def _config_options(case: Data) -> Options:
    return {key: value for key, value in case.items() if key in CONFIG_FIELDS}


def _parse_files(case: Data) -> Mapping[str, str]:
    """Return the files under `input`, by key. A lone file is the documents."""
    files = case["input"]
    if not isinstance(files, Mapping):
        files = {"documents": files}
    for key in files:
        if key in FILE_KEYS:
            continue
        if key in ARRAY_KEYS:
            raise InputError(f"input: {key} goes under arrays, beside input.")
        raise InputError(f"input: {unknown_name('key', key, FILE_KEYS)}")
    if "documents" not in files or not all(isinstance(path, str) for path in files.values()):
        raise InputError("input must name one file, or have the keys documents and, optionally, queries and qrels.")
    for key in _SIZE_KEYS:
        if key in case:
            raise InputError(f"{key} sizes a generated case, so it can't stand beside input; files go under input.")
    return files


def _parse_arrays(case: Data) -> Mapping[str, str]:
    """Return the names under `arrays`, by key."""
    arrays = case.get("arrays", {})
    if not isinstance(arrays, Mapping) or (arrays and "input" not in case):
        raise InputError("arrays names arrays of the input, as in {input: a.npz, arrays: {vectors: reps, mask: none}}.")
    for key, name in arrays.items():
        if key not in ARRAY_KEYS:
            raise InputError(f"arrays: {unknown_name('key', key, ARRAY_KEYS)}")
        if not isinstance(name, str):
            raise InputError(f"arrays: {key} is {name!r}; give an array's name as text, or none.")
        if key in _parse_files(case):
            raise InputError(f"{key} stands under both input and arrays; keep one.")
    return arrays


def _parse_sizes(case: Data) -> Sizes:
    if "documents" not in case:
        raise InputError("give input (a file) or documents (how many to generate).")
    max_tokens = require_int("tokens", case.get("tokens", _DEFAULT_TOKENS), 1, MAX_TOKENS)
    return Sizes(
        documents=require_int("documents", case["documents"], 1, min(MAX_ITEMS, _MAX_GENERATED_TOKENS // max_tokens)),
        queries=require_int("queries", case.get("queries", 0), 0, _MAX_GENERATED_QUERIES),
        min_tokens=require_int("min_tokens", case.get("min_tokens", max_tokens), 1, max_tokens),
        max_tokens=max_tokens,
    )


def _key_for_flag(flag: str) -> str:
    """Return how a case says what the command's `--flag X` says."""
    if flag == "dimension":
        return "`dimension: X`"
    return f"`arrays: {{{flag}: X}}`, or `query_{flag}` there for the queries; a file goes under `input`"


def _open_case(case: Data, rng: np.random.Generator, stack: ExitStack) -> Dataset:
    if "input" not in case:
        return generate_dataset(rng, _parse_sizes(case), case.get("dimension", _DEFAULT_DIMENSION))
    model = case.get("model", DEFAULT_MODEL)
    return open_dataset(_parse_files(case), _parse_arrays(case), model, case.get("dimension"), stack)


def _data_blocks(dataset: Dataset, config: FixedDimensionalEncodingConfig) -> Iterator[Data]:
    """Yield what all documents share, then the documents a block at a time, and last their exact ranking."""
    shared: dict[str, object] = {"config": json.dumps(config_to_json(config))}
    queries = None
    if dataset.queries:
        queries = _read_all(dataset.queries)
        shared["query_vectors"] = queries.pieces[0]
        shared["query_lengths"] = queries.lengths
    if dataset.relevance:
        shared["relevant_pairs"] = dataset.relevance.pairs
        shared["relevant_gains"] = dataset.relevance.gains
        if dataset.relevance.identical_documents is not None:
            shared["identical_documents"] = dataset.relevance.identical_documents
    yield shared

    if queries:
        ranking = Ranking(len(queries), dataset.relevance.identical_documents if dataset.relevance else None)
    for documents in _read_flat_batches(dataset.documents):
        if queries:
            ranking.add(quality.maxsim(queries, documents))
        yield {"document_vectors": documents.pieces[0], "document_lengths": documents.lengths}
    if queries:
        yield {"maxsim_ranking": ranking.documents}


def _read_all(collection: Collection) -> Batch:
    batches = list(_read_flat_batches(collection))
    vectors = np.concatenate([batch.pieces[0] for batch in batches])
    return Batch([vectors], np.concatenate([batch.lengths for batch in batches]))


def _read_flat_batches(collection: Collection) -> Iterator[Batch]:
    """Yield checked batches of one piece each. They share a dtype, since the harness appends them to one array."""
    done = 0
    dtype = None
    with progress(f"Reading {collection.side}", collection.count) as advance:
        for batch in collection.read(_READ_BUDGET):
            for index, tokens in enumerate(batch.documents(), done):
                if has_bad_value(tokens):
                    raise bad_document_error(collection.describe(index))
            batch_dtype = batch.pieces[0].dtype
            if dtype is None:
                dtype = np.float16 if batch_dtype == np.float16 else np.float32
            if dtype == np.float16 and batch_dtype != dtype:
                raise InputError(f"{collection.describe(done)} is {batch_dtype}, but those before it are float16.")
            yield Batch([np.concatenate(batch.pieces, dtype=dtype)], batch.lengths)
            done += len(batch)
            advance(len(batch))


def _stored_config(data: Data) -> FixedDimensionalEncodingConfig:
    return FixedDimensionalEncodingConfig(**json.loads(data["config"]))


def _encode(data: Data, backend: str | Device) -> Iterator[Data]:
    config = _stored_config(data)
    budget = Budget(_OUTPUT_BLOCK_BYTES, row_bytes=4 * require_config(config).width)
    if "document_vectors" in data:
        for vectors, offsets in _cut_blocks(data["document_vectors"], data["document_lengths"], budget):
            yield {"documents": encode_documents(vectors, config, is_query=False, backend=backend, offsets=offsets)}
    if "query_vectors" in data:
        config = replace(config, fill_empty_partitions=False)
        for vectors, offsets in _cut_blocks(data["query_vectors"], data["query_lengths"], budget):
            yield {"queries": encode_documents(vectors, config, is_query=True, backend=backend, offsets=offsets)}


def _cut_blocks(vectors: np.ndarray, lengths: np.ndarray, budget: Budget) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the tokens and the offsets of as many items at a time as the budget has rows for."""
    offsets = offsets_from_lengths(lengths)
    # The tokens cost nothing here: they are a view of a memory map.
    for start, stop in budget.cut(offsets, token_bytes=0):
        yield vectors[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]


def _compare_calls(rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
    """Yield each call's name, its result on `device`, and the right result."""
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
