"""The job `predict`: energies and forces.

No piece can be cut out of one large structure, since a force depends on all atoms within six cutoffs. So the large case
is a supercell, which has `repeats` copies of a box of water along each axis. Each copy is an item, and has the energy
and the forces of that box alone, which is small enough for the reference.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from speedproof.core import ragged
from speedproof.core.arguments import require_keys
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.limits import MAX_EDGES, MAX_KEPT_ATOMS
from speedproof.painn.atoms.structures import Structure, make_batch
from speedproof.painn.dispatch import open_neighbor_search
from speedproof.painn.jobs import inputs
from speedproof.painn.jobs.base import Data, Job, LineFigure, Subject, WorkCounts

_MAX_REPEATS = 20


class PredictJob(Job):
    """Predicts for every structure."""

    keys = (*inputs.KEYS, "repeats")
    crossover_unit = "atoms"

    def check_case(self, case: Data) -> None:
        """Refuse wrong keys and sizes."""
        require_keys(case, self.keys, {**inputs.MAX_SIZES, "repeats": _MAX_REPEATS})
        inputs.check_sources(case)
        if "repeats" in case and "water_side" not in case:
            raise InputError("repeats makes a supercell of the water, so it needs water_side.")

    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Yield the model, and then the structures in blocks."""
        yield inputs.model_data(inputs.make_model(case, rng))
        if "repeats" in case:
            yield {"repeats": case["repeats"]}
        for first_index, block in inputs.structure_blocks(case, rng):
            yield inputs.batch_data(make_batch(block, first_index))

    def run(self, subject: Subject, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return each structure's energy for one atom, and all the forces."""
        energies, forces = subject.model.predict(subject.structures, backend=backend, variant=variant)
        return {
            "energy_per_atom": energies / np.maximum(data["sizes"], 1),
            # The forces are flat, so that their tolerance follows the largest of all, and not each atom's largest.
            "forces": np.concatenate(forces).ravel(),
        }

    def rows(self, data: Data, indices: np.ndarray) -> Data:
        """Locate these structures in the flat forces, which have three values for each atom."""
        rows = {"forces": ragged.rows_of(3 * inputs.split_supercell(data)["sizes"], indices)}
        if "repeats" in data:
            rows["energy_per_atom"] = np.zeros_like(indices)
        return rows

    def check_shards(self, data: Data) -> None:
        """Refuse to split a supercell."""
        if "repeats" in data:
            raise InputError("a supercell is one structure, so it can't be split into shards.")

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Estimate the reference's bytes of memory and its seconds."""
        return inputs.prediction_demand(case, input_bytes)

    def work(self, subject: Subject, data: Data) -> WorkCounts:
        """Count the work of one call."""
        return count_prediction(subject.model, subject.structures)

    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure]:
        """Draw the cumulative distribution of the forces' magnitudes."""
        magnitudes = np.sort(np.linalg.norm(outputs["forces"].reshape(-1, 3), axis=1))
        fractions = np.arange(1, len(magnitudes) + 1) / len(magnitudes)
        yield LineFigure(
            "The sizes of the forces",
            {"atoms": (magnitudes, fractions)},
            cases="last",
            x_label="|force|, in the model's units",
            y_label="fraction of the atoms below it",
        )


def count_prediction(model: Model, structures: Sequence[Structure]) -> WorkCounts:
    """Return the least that a tuned back end must do to predict the energies and forces of `structures`."""
    batch = make_batch(structures)
    features = model.weights.features
    layers = len(model.weights.layers)
    receivers, _, _ = open_neighbor_search("cpu")(batch, model.cutoff, MAX_EDGES)
    # A layer's maps have 15 F² weights. The first layer's context is a table, and the last updates no vector.
    dense_flops = 2 * len(batch.numbers) * (15 * layers - 5) * features**2
    # The first layer's messages carry no vectors.
    message_flops = len(receivers) * features * (16 * layers - 7)
    # A filter is a polynomial of 8 terms: 7 multiply-adds forwards, and 13 for its value and its slope backwards.
    filter_flops = len(receivers) * features * (3 * layers - 1) * 2 * (7 + 13)
    launches = 1  # A repeated call is one graph, unless it is too large to be kept.
    if len(batch.numbers) > MAX_KEPT_ATOMS:
        launches = 21 * layers
    return WorkCounts(
        flops=2 * (dense_flops + message_flops) + filter_flops,  # The forces cost at least as much again.
        upload_bytes=batch.positions.nbytes,
        download_bytes=batch.positions.nbytes,
        launches=launches,
    )
