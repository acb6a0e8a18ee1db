"""`cpu` against SchNetPack, for energies and forces, one thread each, on trained weights.

SchNetPack gets its tensors and its neighbour list ready-made; `cpu` starts from the atoms. The data is the tests'.
Exits with status 1 below a floor.
"""

import os
import sys
from pathlib import Path

import ase.io
import numpy as np
import schnetpack as spk
import torch
from rounds import in_turns, limit

from speedproof import painn
from speedproof.harness.provenance import describe_machine
from speedproof.painn.workload import work_of

DATA = Path(os.environ.get("SPEEDPROOF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"), "painn")


def peer_of(model: painn.Model) -> torch.nn.Module:
    weights = model.weights
    basis, cutoff = spk.nn.GaussianRBF(len(weights.centers), model.cutoff), spk.nn.CosineCutoff(model.cutoff)
    peer = spk.model.NeuralNetworkPotential(
        spk.representation.PaiNN(weights.features, len(weights.layers), basis, cutoff),
        [spk.atomistic.PairwiseDistances()],
        [spk.atomistic.Atomwise(weights.features, output_key="energy"), spk.atomistic.Forces()],
    )
    peer.load_state_dict(
        {key: torch.tensor(value) for key, value in weights.arrays().items() if "postprocessors" not in key}
    )
    return peer.eval().requires_grad_(False)


def compare(title: str, name: str, structures: list[ase.Atoms], rounds: int) -> float:
    model = painn.load_model(DATA / "models" / f"{name}.npz")
    peer, inputs = (
        peer_of(model),
        spk.interfaces.AtomsConverter(spk.transform.ASENeighborList(model.cutoff))(structures),
    )
    calls = (
        lambda: peer({key: value.detach() for key, value in inputs.items()})["forces"].detach().numpy(),
        lambda: model.predict(structures, backend="cpu")[1],
        lambda: model.predict(structures, backend="cpu", variant="blas")[1],
    )
    error = max(np.abs(calls[0]() - np.concatenate(call())).max() for call in calls[1:])
    if error > 1e-3:
        sys.exit(f"the forces differ by {error:.2g}")
    # Each runs twice in a row and the second counts, as in a simulation, where the weights are in the cache.
    seconds = in_turns([call for call in calls for _ in range(2)], rounds)[1::2]
    (theirs, ours, blas), (low, high) = np.median(seconds, axis=1), np.quantile(seconds[0] / seconds[1], (0.25, 0.75))
    print(
        f"| {title} | {theirs * 1e3:.2f} ms | {ours * 1e3:.3f} ms | {theirs / ours:.1f}× "
        f"| {low:.1f}–{high:.1f} | {limit(theirs, work_of(model, structures))} | {theirs / blas:.1f}× | {error:.0e} |"
    )
    return theirs / ours


def main() -> None:
    print(describe_machine(), f"SchNetPack {spk.__version__}")
    box = np.load(DATA / "golden" / "water_192.npz")
    water = ase.Atoms(box["numbers"], box["positions"], cell=box["cell"][0], pbc=True)
    print("| Case | SchNetPack | cpu | Ratio | Middle half | Limit | With BLAS | Largest difference in a force |")
    reached = [
        compare("192 atoms of water", "aspirin", [water], 21) >= 5,
        compare("One aspirin", "aspirin", ase.io.read(DATA / "molecules" / "aspirin.xyz", ":1"), 201) >= 4,
        compare("100 ethanols", "ethanol", ase.io.read(DATA / "molecules" / "ethanol.xyz", ":100"), 21) >= 3,
    ]
    sys.exit(0 if all(reached) else "a ratio is below its floor")


if __name__ == "__main__":
    main()
