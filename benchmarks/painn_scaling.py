"""`cpu` on ever larger boxes of water, and its neighbour list against vesin's. One thread; random weights.

Exits with status 1 if the time is not linear in the atoms, or if ten thousand of them take 2 GB.
"""

import re
import sys
from pathlib import Path

import numpy as np
import vesin
from rounds import in_turns

from speedproof import painn
from speedproof.harness.provenance import describe_machine
from speedproof.painn import synthetic


def main() -> None:
    print(describe_machine())
    rng = np.random.default_rng(0)
    model, peer, found = (
        painn.Model(synthetic.weights(rng, features=128)),
        vesin.NeighborList(cutoff=5.0, full_list=True, n_threads=1),
        {},
    )
    print("| Atoms | Energy and forces | For each atom | Peak memory | vesin's list | cpu's list | Ratio |")
    for side in (7, 15, 24):
        box = synthetic.water(rng, side)
        calls = (
            lambda box=box: model.predict([box], backend="cpu"),
            lambda box=box: peer.compute(box.positions, box.cell, True, "ijS"),
            lambda box=box: painn.neighbor_list(box.positions, 5.0, box.cell, True, backend="cpu"),
        )
        _, theirs, ours = (call() for call in calls)
        if len(theirs[0]) != len(ours[0]):
            sys.exit("the lists differ")
        whole, theirs, ours = np.median(in_turns(calls, 7), axis=1)
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        found[side] = each, _ = whole / len(box.numbers), peak
        print(
            f"| {len(box.numbers):,} | {whole * 1e3:,.1f} ms | {each * 1e6:.1f} µs | {peak / 1e6:,.0f} MB "
            f"| {theirs * 1e3:.2f} ms | {ours * 1e3:.2f} ms | {theirs / ours:.1f}× |"
        )
    sys.exit(0 if found[15][1] < 2e9 and found[24][0] < 1.6 * found[7][0] else "a figure misses its floor")


if __name__ == "__main__":
    main()
