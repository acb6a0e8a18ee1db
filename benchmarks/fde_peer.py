"""`cpu` against muvera-python: 3,000 documents of 128 tokens, 10 repetitions, 4 bits, one thread each.

The two take turns in one process, get the same list of float32 arrays, and allocate their own output.
Exits with status 1 below a floor.
"""

import dataclasses
import json
import sys

import muvera
import numpy as np
from rounds import in_turns, limit

from speedproof import fde
from speedproof.fde.workload import Fde
from speedproof.harness.provenance import describe_machine

ROUNDS = 9
FLOORS = {None: 6, 16: 3}  # By AMS dimension.


def compare(docs: list[np.ndarray], ams: int | None) -> float:
    options = {
        "dimension": 128,
        "num_repetitions": 10,
        "num_simhash_projections": 4,
        "seed": 42,
        "projection_type": "ams_sketch" if ams else "identity",
        "projection_dimension": ams,
        "fill_empty_partitions": False,
        "final_projection_dimension": None,
    }
    config, peer = fde.FixedDimensionalEncodingConfig(**options), muvera.Muvera(**options)
    calls = (lambda: peer.encode_documents(docs), lambda: fde.generate_document_fde_batch(docs, config, backend="cpu"))

    # This warms both up. The peer hashes in float32, so a rare token near a plane lands in another bucket.
    differing = int((np.abs(calls[0]() - calls[1]()).max(axis=1) > 1e-5).sum())
    if differing > len(docs) // 200:
        sys.exit(f"{differing} rows differ from muvera-python's")
    samples = in_turns(calls, ROUNDS)
    theirs, ours = np.median(samples, axis=1)
    ratios = np.divide(*samples)
    tokens = np.concatenate(docs)
    work = Fde().work({"config": json.dumps(options), "document_vectors": tokens})
    work = dataclasses.replace(work, bytes=tokens.nbytes + calls[1]().nbytes)
    print(
        f"| {f'AMS {ams}' if ams else 'identity'} | {theirs * 1e3:.0f} ms | {ours * 1e3:.1f} ms | {theirs / ours:.1f}× "
        f"| {ratios.min():.1f}–{ratios.max():.1f} | {limit(theirs, work)} | {differing} |"
    )
    return theirs / ours


def main() -> None:
    tokens = np.random.default_rng(0).standard_normal((3000, 128, 128), np.float32)
    docs = [doc / np.linalg.norm(doc, axis=1, keepdims=True) for doc in tokens]
    print(describe_machine())
    print("| Projection | muvera-python | cpu | Ratio | Range over the rounds | Limit | Rows that differ |")
    reached = [compare(docs, ams) >= floor for ams, floor in FLOORS.items()]
    sys.exit(0 if all(reached) else "a ratio is below its floor")


if __name__ == "__main__":
    main()
