"""The comparisons with which `gpu-check` reaches the kernels that a plain model never launches."""

from collections.abc import Iterator

import numpy as np

from speedproof.device.base import Device
from speedproof.painn import synthetic
from speedproof.painn.api.dipoles import predict_dipoles
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.structures import make_batch

# Between them, these take every branch of `finish_energies` and `activate_other`.
_COMBINATIONS = {
    "ZBL": ("zbl", "bessel", "mollifier", "activations", "energy_scale"),
    "averaged": ("inverse_power", "averaged", "averaged_offsets"),
}


def compare_optional_parts(rng: np.random.Generator, device: Device) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield a name, the device's result and the reference's, for models with optional parts.

    Both are in units of the reference's largest value, since a repulsion can be of any size.
    """
    for name, result, right_result in _predict_both_ways(rng, device):
        peak = np.abs(right_result).max()
        yield name, result / peak, right_result / peak


def _predict_both_ways(rng: np.random.Generator, device: Device) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    plain = synthetic.weights(rng, features=40, layers=2, gaussians=8, cutoff=3.0)  # Two slices of features.
    structures = [synthetic.water(rng, 1), synthetic.molecule(rng, 9)]
    for name, parts in _COMBINATIONS.items():
        model = Model(synthetic.with_parts(plain, *parts))
        right_energies, right_forces, right_stresses = model.predict(structures, stress=True, backend="reference")
        for call in ("first call", "graph"):
            energies, forces, stresses = model.predict(structures, stress=True, backend=device)
            yield f"{name} energies, {call}", energies, right_energies
            yield f"{name} forces, {call}", np.concatenate(forces).ravel(), np.concatenate(right_forces).ravel()
            yield f"{name} stress, {call}", stresses[0].ravel(), right_stresses[0].ravel()

    weights = synthetic.with_parts(plain, "dipoles")
    dipoles, _ = predict_dipoles(weights, make_batch(structures), total_charge=None, backend=device)
    right_dipoles, _ = predict_dipoles(weights, make_batch(structures), total_charge=None, backend="reference")
    yield "dipoles", dipoles.ravel(), right_dipoles.ravel()
