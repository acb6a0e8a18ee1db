"""The tokens of a case: the keys that name or size them, and the arrays in which the workflow stores them.

Documents are stored as `document_vectors` with `document_lengths`, queries as `query_vectors` with `query_lengths`, and
judgements as `relevant_pairs` with `relevant_gains`. If documents have the ids of judged queries, `identical_documents`
says which; see `Relevance`.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.core.messages import unknown_name
from speedproof.core.progress import progress
from speedproof.core.ragged import take_items
from speedproof.errors import InputError
from speedproof.fde.constants import MAX_TOKENS
from speedproof.fde.dataset import ARRAY_KEYS, FILE_KEYS, Dataset, open_dataset
from speedproof.fde.io.collection import MAX_ITEMS, Collection, LayoutError
from speedproof.fde.jobs.base import Data
from speedproof.fde.synthetic import Sizes, generate_dataset
from speedproof.fde.text.settings import DEFAULT_MODEL
from speedproof.fde.types import Batch, Budget, bad_document_error, has_bad_value, offsets_from_lengths

_SIZE_KEYS = ("documents", "queries", "tokens", "min_tokens")
KEYS = ("input", "arrays", "model", "dimension", *_SIZE_KEYS)
"""The keys that a case of any job may have."""
OUTPUT_BLOCK_BYTES = 512 * 2**20
"""Outputs are streamed to the harness in blocks of this size."""

_DEFAULT_TOKENS = 128
_DEFAULT_DIMENSION = 128
_MAX_GENERATED_TOKENS = 2**30
_MAX_GENERATED_QUERIES = 2**16
_READ_BUDGET = Budget(max_bytes=64 * 2**20, row_bytes=0, max_documents=4096)


def check_input_keys(case: Data) -> None:
    """Refuse a case whose files, arrays or sizes are misplaced or out of range."""
    _parse_arrays(case)
    if "input" in case:
        _parse_files(case)
    else:
        _parse_sizes(case)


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


def estimate_document_bytes(case: Data, input_bytes: int) -> int:
    """Return roughly the size of the case's documents, before they are read or generated."""
    generated_tokens = case.get("documents", 0) * case.get("tokens", _DEFAULT_TOKENS)
    return input_bytes or generated_tokens * 4 * _DEFAULT_DIMENSION


@contextmanager
def open_case(case: Data, rng: np.random.Generator) -> Iterator[Dataset]:
    """Open the case's files for the length of a `with` block, or generate its tokens."""
    if "input" not in case:
        yield generate_dataset(rng, _parse_sizes(case), case.get("dimension", _DEFAULT_DIMENSION))
        return
    model = case.get("model", DEFAULT_MODEL)
    try:
        with ExitStack() as stack:
            yield open_dataset(_parse_files(case), _parse_arrays(case), model, case.get("dimension"), stack)
    except LayoutError as error:
        # The readers advise the command's flags, which a case doesn't have.
        raise InputError(f"{error} In a case, --{error.flag} X is {_key_for_flag(error.flag)}.") from error


def _key_for_flag(flag: str) -> str:
    """Return how a case says what the command's `--flag X` says."""
    if flag == "dimension":
        return "`dimension: X`"
    return f"`arrays: {{{flag}: X}}`, or `query_{flag}` there for the queries; a file goes under `input`"


def query_arrays(dataset: Dataset) -> Data:
    """Read the queries and the judgements, if there are any, and return the arrays that store them."""
    arrays = {}
    if dataset.queries:
        batches = list(read_flat_batches(dataset.queries))
        arrays["query_vectors"] = np.concatenate([batch.pieces[0] for batch in batches])
        arrays["query_lengths"] = np.concatenate([batch.lengths for batch in batches])
    if dataset.relevance:
        arrays["relevant_pairs"] = dataset.relevance.pairs
        arrays["relevant_gains"] = dataset.relevance.gains
        if dataset.relevance.identical_documents is not None:
            arrays["identical_documents"] = dataset.relevance.identical_documents
    return arrays


def document_arrays(documents: Batch) -> Data:
    """Return the arrays that store a batch from `read_flat_batches`."""
    return {"document_vectors": documents.pieces[0], "document_lengths": documents.lengths}


def read_flat_batches(collection: Collection) -> Iterator[Batch]:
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


def select_documents(data: Data, indices: np.ndarray) -> Data:
    """Return the stored arrays of these documents alone."""
    lengths = data["document_lengths"]
    vectors = take_items(data["document_vectors"], lengths, indices)
    return {"document_vectors": vectors, "document_lengths": lengths[indices]}


def cut_blocks(vectors: np.ndarray, lengths: np.ndarray, row_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the tokens and the offsets of as many items at a time as a block of output has rows for."""
    offsets = offsets_from_lengths(lengths)
    # The tokens cost nothing here: they are a view of a memory map.
    for start, stop in Budget(OUTPUT_BLOCK_BYTES, row_bytes).cut(offsets, token_bytes=0):
        yield vectors[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]
