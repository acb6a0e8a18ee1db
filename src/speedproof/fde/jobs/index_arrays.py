"""A compressed index as arrays of a case's data, since the workflow stores arrays and not folders.

Their names start with `index_`. Beside them, `index_settings` holds the settings as JSON, and `index_bytes` the size
of the data files.
"""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from speedproof.errors import InputError
from speedproof.fde.jobs.base import Data
from speedproof.fde.search.compression.types import Basis, Centroids, CompressedTokens
from speedproof.fde.search.index.api import SearchIndex
from speedproof.fde.search.index.settings import Settings
from speedproof.fde.search.index.snapshot import load_snapshot
from speedproof.fde.search.ranking.types import Corpus

PREFIX = "index_"


def build_index(documents: Iterable[np.ndarray], settings: Settings) -> Data:
    """Index the documents as a user would, in a temporary folder, and return the arrays."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        index = SearchIndex.create(folder, bits=settings.bits, first_stage=settings.first_stage)
        index.add(documents)
        snapshot = load_snapshot(index.folder, None, verify=False)
        if snapshot.ranker is None:
            raise InputError(
                f"the documents have only {snapshot.offsets[-1]:,} tokens, and an index searches so few exactly; "
                "give more documents, or use job: maxsim."
            )
        return {
            "index_settings": json.dumps(asdict(settings)),
            # The manifest is left out: its length varies by a few bytes, and the same seed must give the same data.
            "index_bytes": index.size_bytes - len(snapshot.manifest_bytes),
            **_copy_arrays(snapshot.ranker.corpus),
        }


def _copy_arrays(corpus: Corpus) -> Data:
    arrays = {
        "index_offsets": corpus.offsets,
        "index_distinct_counts": corpus.distinct_counts,
        "index_codes": corpus.tokens.codes,
        "index_scales": corpus.tokens.scales,
        "index_digits": corpus.tokens.digits,
        "index_centroids": corpus.centroids.values,
        "index_centroid_scales": corpus.centroids.scales,
        "index_axes": corpus.basis.axes,
        "index_steps": corpus.basis.steps,
        "index_digit_counts": corpus.basis.digit_counts,
        "index_encodings": corpus.encodings,
        "index_encoding_scales": corpus.encoding_scales,
    }
    return {name: np.array(array) for name, array in arrays.items() if array is not None}


def read_corpus(data: Data) -> Corpus:
    """Return the compressed documents. No array is copied."""
    return Corpus(
        offsets=data["index_offsets"],
        distinct_counts=data["index_distinct_counts"],
        tokens=CompressedTokens(data["index_codes"], data["index_scales"], data["index_digits"]),
        centroids=Centroids(data["index_centroids"], data["index_centroid_scales"]),
        basis=Basis(data["index_axes"], data["index_steps"], data["index_digit_counts"]),
        encodings=data.get("index_encodings"),
        encoding_scales=data.get("index_encoding_scales"),
    )


def read_settings(data: Data) -> Settings:
    """Return the settings that the index was built with."""
    return Settings(**json.loads(data["index_settings"]))
