"""Adding, deleting and compacting. Each function works within a `Change`, so it happens whole or not at all."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from speedproof.core.progress import progress
from speedproof.errors import InputError
from speedproof.fde.api import encode_documents
from speedproof.fde.config import require_config
from speedproof.fde.draws import draw
from speedproof.fde.search.compression.centroids import count_new_centroids, grow_centroids
from speedproof.fde.search.compression.encodings import compress_encodings
from speedproof.fde.search.compression.residuals import choose_basis, compress
from speedproof.fde.search.compression.types import MAX_CENTROIDS
from speedproof.fde.search.index import snapshot as stored
from speedproof.fde.search.index.checks import Block, Id, note_ids
from speedproof.fde.search.index.files import Change
from speedproof.fde.search.ranking.types import Corpus
from speedproof.fde.types import Budget, offsets_from_lengths

MIN_TOKENS_TO_COMPRESS = 2**15
"""A smaller index keeps its tokens as they are. They are too few to fit centroids to, and quick to search exactly."""

_ENCODING_BYTES = 2**25
_COPY_TOKENS = 2**20


def add_documents(
    change: Change, rows: Mapping[str, int], blocks: Iterable[Block], ids: Iterator[Id] | None, count: int | None
) -> list[Id]:
    """Append documents, and delete those that had their ids. `rows` gives the present documents' rows by id."""
    all_ids = ids or itertools.count(change.manifest.next_id)
    added: dict[str, Id] = {}
    with progress("Indexing", count) as advance:
        for block in blocks:
            block_ids = list(itertools.islice(all_ids, len(block.lengths)))
            if len(block_ids) < len(block.lengths):
                raise InputError(f"there are more documents than the {len(added) + len(block_ids):,} ids.")
            note_ids(added, block_ids)
            _append_tokens(change, block)
            _append_rows(change, block_ids, block.lengths)
            advance(len(block_ids))
            del block  # Free this block before the next is read.
    if ids is not None and next(ids, None) is not None:
        raise InputError(f"there are more ids than the {len(added):,} documents.")

    change.append(stored.DELETED, np.array([rows[key] for key in added if key in rows], np.int64))
    numbers = [int(key) + 1 for key in added if key.isdecimal() and len(key) < 19]
    change.manifest = replace(change.manifest, next_id=max([change.manifest.next_id, *numbers]))
    return list(added.values())


def _token_count(change: Change) -> int:
    ends = change.map(stored.ENDS, np.int64)
    if len(ends) == 0:
        return 0
    return int(ends[-1])


def _append_rows(change: Change, ids: list[Id], lengths: np.ndarray) -> None:
    change.append(stored.ENDS, _token_count(change) + np.cumsum(lengths))
    lines = "".join(json.dumps(document_id) + "\n" for document_id in ids)
    change.append(stored.IDS, np.frombuffer(lines.encode(), np.uint8))


def _append_tokens(change: Change, block: Block) -> None:
    if len(block.tokens):
        change.manifest = replace(change.manifest, dimension=block.tokens.shape[1])
    if stored.is_compressed(change):
        _append_compressed(change, block)
    elif _token_count(change) + len(block.tokens) < MIN_TOKENS_TO_COMPRESS:
        change.append(stored.TOKENS, block.tokens)
    else:
        _start_compressing(change, block)


def _start_compressing(change: Change, block: Block) -> None:
    """Move to a new data folder, and compress the tokens that were kept as they are together with the block's."""
    old = change.start_afresh()
    for name in (stored.IDS, stored.ENDS, stored.DELETED):
        change.append(name, old.map(name, np.uint8))
    tokens = old.map(stored.TOKENS, np.float32).reshape(-1, block.tokens.shape[1])
    lengths = np.diff(old.map(stored.ENDS, np.int64), prepend=0)
    _append_compressed(change, Block(np.concatenate([tokens, block.tokens]), np.concatenate([lengths, block.lengths])))


def _append_compressed(change: Change, block: Block) -> None:
    settings = change.manifest.settings
    if settings.first_stage == "fde":
        _append_encodings(change, block)
    if len(block.tokens) == 0:
        change.append(stored.DISTINCT_COUNTS, np.zeros(len(block.lengths), np.uint32))
        return

    old = stored.read_centroids(change)
    token_count = len(change.map(stored.CODES, np.uint16))
    new_count = count_new_centroids(len(old), token_count, len(block.tokens))
    # The seed makes the same calls build the same index.
    new, codes = grow_centroids(block.tokens, old, new_count, np.random.default_rng(token_count))
    change.append(stored.CENTROIDS, new.values)
    change.append(stored.CENTROID_SCALES, new.scales)
    centroids = old.followed_by(new)

    if not stored.is_compressed(change):
        basis = choose_basis(block.tokens, centroids, codes, settings.bits)
        change.append(stored.AXES, basis.axes)
        change.append(stored.STEPS, basis.steps)
        change.append(stored.DIGIT_COUNTS, basis.digit_counts)
    tokens = compress(block.tokens, centroids, codes, stored.read_basis(change))
    order, distinct_counts = _put_repeats_last(tokens.codes, block.lengths)
    change.append(stored.DISTINCT_COUNTS, distinct_counts)
    change.append(stored.CODES, tokens.codes[order])
    change.append(stored.SCALES, tokens.scales[order])
    change.append(stored.DIGITS, tokens.digits[order])


def _put_repeats_last(codes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order in which each document starts with one token of each of its centroids, and how many those are.

    MaxSim ignores the order of tokens. About half of them repeat a centroid, and the first stage can then skip those.
    """
    documents = np.repeat(np.arange(len(lengths)), lengths)
    _, firsts = np.unique(documents * MAX_CENTROIDS + codes, return_index=True)
    is_repeat = np.ones(len(codes), bool)
    is_repeat[firsts] = False
    return np.lexsort((is_repeat, documents)), np.bincount(documents[firsts], minlength=len(lengths)).astype(np.uint32)


def _append_encodings(change: Change, block: Block) -> None:
    dimension = change.manifest.dimension or 0
    config = change.manifest.settings.encoding_config(dimension)
    problem = require_config(config)
    change.manifest = replace(change.manifest, draws=draw(problem).fingerprint())
    tokens = block.tokens.reshape(-1, dimension)
    offsets = offsets_from_lengths(block.lengths)
    for start, stop in Budget(_ENCODING_BYTES, row_bytes=4 * problem.width).cut(offsets, token_bytes=0):
        part_offsets = offsets[start : stop + 1] - offsets[start]
        part = tokens[offsets[start] : offsets[stop]]
        # As for the queries: another back end's last bits could change a rounding, and so give another index.
        rows = encode_documents(part, config, is_query=False, backend="cpu", offsets=part_offsets)
        encodings, scales = compress_encodings(rows)
        change.append(stored.ENCODINGS, encodings)
        change.append(stored.ENCODING_SCALES, scales)


def delete_documents(change: Change, rows: Mapping[str, int], ids: list[Id], missing_ok: bool) -> int:
    """Mark documents as deleted, and return how many there were."""
    missing = [document_id for document_id in ids if str(document_id) not in rows]
    if missing and not missing_ok:
        raise InputError(
            f"{change.folder}: has no document with the id {missing[0]!r}, so nothing was deleted. "
            "Pass missing_ok=True to skip such ids.",
            arguments=("ids",),
        )
    deleted = sorted({rows[key] for key in map(str, ids) if key in rows})
    change.append(stored.DELETED, np.array(deleted, np.int64))
    return len(deleted)


def compact(change: Change, snapshot: stored.Snapshot) -> None:
    """Copy the documents that aren't deleted to a new data folder. No token is compressed again."""
    old = change.start_afresh()
    rows = snapshot.live_rows
    lengths = np.diff(snapshot.offsets)[rows]
    _append_rows(change, [snapshot.id_table.ids[row] for row in rows.tolist()], lengths)
    if snapshot.ranker is None or not lengths.any():  # An index without tokens starts over, with new centroids.
        for tokens in _tokens_of(snapshot.offsets, rows):
            change.append(stored.TOKENS, snapshot.exact_tokens[tokens])
        return
    for name in (stored.AXES, stored.STEPS, stored.DIGIT_COUNTS):
        change.append(name, old.map(name, np.uint8))
    _copy_compressed(change, snapshot.ranker.corpus, rows)


def _copy_compressed(change: Change, corpus: Corpus, rows: np.ndarray) -> None:
    is_used = np.zeros(len(corpus.centroids), bool)
    for tokens in _tokens_of(corpus.offsets, rows):
        is_used[corpus.tokens.codes[tokens]] = True
    change.append(stored.CENTROIDS, corpus.centroids.values[is_used])
    change.append(stored.CENTROID_SCALES, corpus.centroids.scales[is_used])
    change.append(stored.DISTINCT_COUNTS, corpus.distinct_counts[rows])
    new_codes = (np.cumsum(is_used) - 1).astype(np.uint16)

    with progress("Compacting", _token_count(change)) as advance:
        for tokens in _tokens_of(corpus.offsets, rows):
            change.append(stored.CODES, new_codes[corpus.tokens.codes[tokens]])
            change.append(stored.SCALES, corpus.tokens.scales[tokens])
            change.append(stored.DIGITS, corpus.tokens.digits[tokens])
            advance(len(tokens))
    if corpus.encodings is not None and corpus.encoding_scales is not None:
        step = max(1, _ENCODING_BYTES // corpus.encodings.shape[1])
        for start in range(0, len(rows), step):
            change.append(stored.ENCODINGS, corpus.encodings[rows[start : start + step]])
        change.append(stored.ENCODING_SCALES, corpus.encoding_scales[rows])


def _tokens_of(offsets: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of the rows' tokens, a bounded number at a time."""
    lengths = np.diff(offsets)[rows]
    new_offsets = offsets_from_lengths(lengths)
    for start, stop in Budget(_COPY_TOKENS, row_bytes=0).cut(new_offsets, token_bytes=1):
        shifts = offsets[rows[start:stop]] - new_offsets[start:stop]
        yield np.arange(new_offsets[start], new_offsets[stop]) + np.repeat(shifts, lengths[start:stop])
