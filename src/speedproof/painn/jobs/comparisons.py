"""Small calls that launch the GPU's kernels and paths that no small case does, for `gpu-check` to validate."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from speedproof.device.base import Device
from speedproof.painn import synthetic
from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.md import make_simulation
from speedproof.painn.api.model import Model
from speedproof.painn.api.neighbors import neighbor_list
from speedproof.painn.dynamics.options import Options
from speedproof.painn.dynamics.types import POTENTIAL_ENERGY, SPREAD
from speedproof.painn.part_checks import compare_optional_parts

Comparison = tuple[str, object, object, dict[str, Any]]
"""A name, a result, the right result, and the arguments of their `Tolerance`."""


def compare_other_kernels(rng: np.random.Generator, device: Device) -> Iterator[Comparison]:
    """Yield every comparison."""
    yield from _compare_device_positions(rng, device)
    yield from _compare_large_products(rng, device)
    for name, result, right_result in compare_optional_parts(rng, device):
        yield name, result, right_result, {"atol": 1e-4}
    yield from _compare_long_window(rng, device)


def _compare_device_positions(rng: np.random.Generator, device: Device) -> Iterator[Comparison]:
    model = Model(synthetic.weights(rng, features=16, layers=2, cutoff=3.0))
    structures = [synthetic.water(rng, 2), synthetic.molecule(rng, 9)]
    on_device = [replace(structure, positions=device.upload(structure.positions)) for structure in structures]
    right_energies, right_forces, right_stresses = model.predict(structures, stress=True, backend="reference")
    tolerance = {"of_peak": 1e-4}
    for call in ("first call", "graph"):
        energies, forces, stresses = model.predict(on_device, stress=True, backend=device, keep_on_gpu=True)
        flat_forces = np.concatenate([device.download(part) for part in forces]).ravel()
        yield f"energies, {call}", energies, right_energies, tolerance
        yield f"forces, {call}", flat_forces, np.concatenate(right_forces).ravel(), tolerance
        yield f"stress, {call}", stresses[0].reshape(-1), right_stresses[0].ravel(), tolerance

    water = structures[0]
    edges = neighbor_list(on_device[0].positions, model.cutoff, water.cell, True, backend=device, keep_on_gpu=True)
    right_edges = neighbor_list(water.positions, model.cutoff, water.cell, True, backend="reference")
    rows = sorted(np.column_stack([device.download(part) for part in edges]).tolist())
    yield "neighbour list", rows, sorted(np.column_stack(right_edges).tolist()), {}


def _compare_large_products(rng: np.random.Generator, device: Device) -> Iterator[Comparison]:
    """Launch these two kernels by themselves, since a batch that needs them is too large for the emulator."""
    from speedproof.painn.cuda.launch import get_kernel, launch
    from speedproof.painn.cuda.network import LARGE_TILE, LARGE_TILE_THREADS, Finish

    rows, depth, columns = LARGE_TILE + 6, 32, 48  # Two tiles, the second of which is nearly empty.
    shapes = [(rows, depth), (depth, columns), (rows, columns)]
    a, w, extra = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    factors = (device.upload(a), device.upload(w))
    finishing = (Finish.ADD.value, None, device.upload(extra))
    tolerance = {"atol": 1e-4}

    out = device.empty(extra.shape, np.float32)
    device.launch(get_kernel("large_product"), 2, LARGE_TILE_THREADS, rows, depth, columns, *factors, *finishing, out)
    yield "product in large tiles", out, a @ w + extra, tolerance

    out = device.matmul(*factors)
    launch(device, "finish_product", out.size // 4, rows, columns, *finishing, out)
    yield "product through cuBLAS", out, a @ w + extra, tolerance


def _compare_long_window(rng: np.random.Generator, device: Device) -> Iterator[Comparison]:
    """Move two molecules with an ensemble, for enough steps to use the graph of several steps."""
    members = [synthetic.weights(rng, features=8, layers=1, cutoff=cutoff) for cutoff in (2.5, 3.0)]
    ensemble = Ensemble([Model(weights, energy_unit="eV", length_unit="angstrom") for weights in members])
    molecules = [synthetic.molecule(rng, 3), synthetic.molecule(rng, 2)]
    options = Options(temperature_K=[300, 3000], frame_every=16)
    plain, tuned = (make_simulation(ensemble, molecules, options, backend) for backend in ("reference", device))
    start = plain.start().state
    right, whole = plain.advance(start, 32), tuned.advance(start, 32)
    for name, column in (("energies", POTENTIAL_ENERGY), ("spreads", SPREAD)):
        yield f"dynamics, {name}", whole.records[..., column], right.records[..., column], {"atol": 1e-4}
    frames, right_frames = ([frame.positions for frame in window.snapshots] for window in (whole, right))
    yield "dynamics, frames", np.concatenate(frames), np.concatenate(right_frames), {"atol": 1e-4}
    in_halves = tuned.advance(tuned.advance(start, 16).state, 16)
    yield "dynamics, in two windows", in_halves.state.momenta, whole.state.momenta, {}
