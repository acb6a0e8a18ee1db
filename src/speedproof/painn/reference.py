"""The plain version: eager torch in float32, an all-pairs search, and forces by autograd.

The fused back ends use the notation of `atom_features`. For F features:

- `s` (atoms, F) and `v` (atoms, 3, F) are each atom's scalars and vectors.
- An edge has the vector `r` from its receiver i to its sender j, the length `d` and the direction `u`.
- `h` (atoms, 3F) is the context: what an atom offers to its neighbours. Times the filter, which depends on `d` alone,
  it gives an edge's messages `m0` (to the scalars), `m1` (along `u`) and `m2` (along the sender's vectors).
- `P` and `Q` (atoms, 3, F) are two mixtures of an atom's vectors.
- `b0`, `b1` and `b2` (atoms, F) are the update's terms for the scalars, for the vectors and for the product P · Q.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, silu, softplus

from speedproof.core.stages import stage
from speedproof.painn.atoms.limits import (
    MAX_NEIGHBORS,
    MIN_DISTANCE,
    check_memory,
    overlap_error,
    too_many_neighbors_error,
)
from speedproof.painn.atoms.neighbors import Edges, Skin
from speedproof.painn.network.weights import DipoleHead, Linear, Weights, require_readout
from speedproof.painn.types import Batch, Polarization, Result

TensorEdges = tuple[Tensor, Tensor, Tensor]
WeightAndBias = tuple[Tensor, Tensor]
Search = Callable[[Batch, float, int, str], TensorEdges]
Stage = Callable[[str], AbstractContextManager[None]]

_PAIRS_AT_ONCE = 2**21
_BYTES_PER_EDGE_FEATURE = 100  # What autograd keeps, in each layer.


@dataclass(frozen=True, eq=False)
class PairParameters:
    """A `PairTerm`, with tensors for its arrays."""

    charges: Tensor
    screening: Tensor
    coefficients: Tensor
    exponents: Tensor
    length: float
    power: float
    envelope: str
    start: float
    cutoff: float


@dataclass(frozen=True, eq=False)
class Parameters:
    """The parts of `Weights` that the network uses, as tensors."""

    embedding: Tensor
    centers: Tensor
    widths: Tensor
    layers: list[dict[str, WeightAndBias]]
    readout: list[WeightAndBias]
    cutoff: float
    epsilon: float
    frequencies: Tensor | None
    envelope: str
    activation: str
    readout_activation: str
    pair_term: PairParameters | None
    is_averaged: bool
    averaged_offsets: Tensor | None
    energy_scale: float


@torch.inference_mode(False)  # Tensors that are made in that mode could never take part in autograd.
def to_tensors(weights: Weights, device: str) -> Parameters:
    """Copy the weights to torch's device "cpu" or "cuda"."""
    require_readout(weights)

    def convert(dense: Linear) -> WeightAndBias:
        return torch.tensor(dense.weight, device=device), torch.tensor(dense.bias, device=device)

    frequencies = averaged_offsets = pair_term = None
    if weights.frequencies is not None:
        frequencies = torch.tensor(weights.frequencies, device=device)
    if weights.averaged_offsets is not None:
        averaged_offsets = torch.tensor(weights.averaged_offsets, device=device)
    if weights.pair_term is not None:
        values = dict(vars(weights.pair_term))
        for name in ("charges", "screening", "coefficients", "exponents"):
            values[name] = torch.tensor(values[name], device=device)
        pair_term = PairParameters(**values)

    return Parameters(
        embedding=torch.tensor(weights.embedding, device=device),
        centers=torch.tensor(weights.centers, device=device),
        widths=torch.tensor(weights.widths, device=device),
        layers=[{role: convert(dense) for role, dense in layer.items()} for layer in weights.layers],
        readout=[convert(dense) for dense in weights.readout],
        cutoff=weights.cutoff,
        epsilon=weights.epsilon,
        frequencies=frequencies,
        envelope=weights.envelope,
        activation=weights.activation,
        readout_activation=weights.readout_activation,
        pair_term=pair_term,
        is_averaged=weights.is_averaged,
        averaged_offsets=averaged_offsets,
        energy_scale=weights.energy_scale,
    )


def activate(name: str, x: Tensor) -> Tensor:
    """Apply the activation of this name."""
    if name == "tanh":
        return torch.tanh(x)
    if name == "shifted_softplus":
        return softplus(x) - math.log(2)
    return silu(x)


def fade(shape: str, d: Tensor, start: float, cutoff: float) -> Tensor:
    """Return the envelope of this shape, which falls from 1 at `start` to 0 at `cutoff`."""
    if shape == "none":
        return torch.ones_like(d)
    x = (d - start) / (cutoff - start)
    if shape == "cosine":
        return (1 + torch.cos(math.pi * x.clamp(0, 1))) / 2
    # Beyond these bounds the envelopes are flat to the last digit, and their formulas would divide by zero.
    if shape == "mollifier":
        return torch.exp(1 - 1 / (1 - x.clamp(0, 0.999) ** 2))
    x = x.clamp(0.001, 0.999)
    return torch.sigmoid(1 / x - 1 / (1 - x))


def atom_features(
    model: Parameters, numbers: Tensor, i: Tensor, j: Tensor, r: Tensor, stage: Stage = stage
) -> tuple[Tensor, Tensor]:
    """Return each atom's last s and v, given its atomic number and the edges, whose vectors `r` point from i to j."""
    with stage("Edge vectors"):
        d = r.norm(dim=1, keepdim=True)
        u = r / d
    with stage("Radial basis"):
        if model.frequencies is None:
            basis = torch.exp(-((d - model.centers) ** 2) / (2 * model.widths**2))
        else:
            basis = torch.sin(d * model.frequencies.to(d.dtype)) / d
    with stage("Cutoff"):
        envelope = fade(model.envelope, d, 0, model.cutoff)
    with stage("Embedding"):
        s = model.embedding[numbers]
        v = s.new_zeros(len(s), 3, s.shape[1])
    for index, layer in enumerate(model.layers):
        with stage(f"Message {index}"):
            h = linear(activate(model.activation, linear(s, *layer["message_in"])), *layer["message_out"])
            m0, m1, m2 = (linear(basis, *layer["filter"]) * envelope * h[j]).chunk(3, dim=1)
            s = s.index_add(0, i, m0)
            v = v.index_add(0, i, m1[:, None] * u[:, :, None] + m2[:, None] * v[j])
        with stage(f"Update {index}"):
            # `float` matters only to the variant "half": epsilon would vanish in 16 bits.
            P, Q = linear(v, layer["mix"][0]).float().chunk(2, dim=2)
            norm = torch.sqrt((P**2).sum(dim=1) + model.epsilon)
            hidden = activate(model.activation, linear(torch.cat([s, norm], dim=1), *layer["update_in"]))
            b0, b1, b2 = linear(hidden, *layer["update_out"]).chunk(3, dim=1)
            s = s + b0 + b2 * (P * Q).sum(dim=1)
            v = v + b1[:, None] * Q
    return s, v


def pair_energies(term: PairParameters, receivers: Tensor, senders: Tensor, d: Tensor) -> Tensor:
    """Return the energy of each edge, given the atomic numbers at its ends and its length."""
    rates = (term.screening[receivers] + term.screening[senders])[:, None] * term.exponents
    screening = (term.coefficients * torch.exp(-rates * d[:, None])).sum(dim=1)
    bare = term.charges[receivers] * term.charges[senders] * (term.length / d) ** term.power
    return bare * screening * fade(term.envelope, d, term.start, term.cutoff)


def atom_energies(model: Parameters, numbers: Tensor, i: Tensor, j: Tensor, r: Tensor, stage: Stage = stage) -> Tensor:
    """Return each atom's energy, before any average or scale. The arguments are those of `atom_features`."""
    s, _ = atom_features(model, numbers, i, j, r, stage)
    with stage("Readout"):
        for dense in model.readout[:-1]:
            s = activate(model.readout_activation, linear(s, *dense))
        energies = linear(s, *model.readout[-1])[:, 0]
        if model.pair_term is not None:
            edge_energies = pair_energies(model.pair_term, numbers[i], numbers[j], r.norm(dim=1))
            energies = energies.to(edge_energies.dtype).index_add(0, i, edge_energies)
        return energies


def all_pairs(batch: Batch, cutoff: float, max_neighbors: int, device: str) -> TensorEdges:
    """Find the edges by measuring every pair of each structure, in every image that could be near."""
    empty = torch.zeros(0, dtype=torch.long, device=device)
    parts = [(empty, empty, empty.reshape(0, 3))]
    for (start, stop), host_cell in zip(itertools.pairwise(batch.starts), batch.cells, strict=True):
        x = torch.tensor(batch.positions[start:stop], device=device)
        cell = torch.tensor(host_cell, device=device)
        is_periodic = host_cell.any()
        # `r @ dual` is r in lattice vectors. It is zero along an open axis.
        dual = np.zeros((3, 3))
        if is_periodic:
            dual = np.linalg.pinv(host_cell, rcond=1e-12)
        # The nearest image is at most half a cell away, and the others are counted from there.
        reach = np.floor(cutoff * np.linalg.norm(dual, axis=0) + 0.5).astype(int)
        images = x.new_tensor(list(itertools.product(*(range(-n, n + 1) for n in reach))))

        rows_at_once = _PAIRS_AT_ONCE // max(len(x) * len(images), 1) + 1
        for first in range(0, len(x), rows_at_once):
            r = (x - x[first : first + rows_at_once, None])[:, :, None]  # (receivers, senders, images, 3)
            if is_periodic:
                shifts = images - torch.round(r @ x.new_tensor(dual))
                r = r + shifts @ cell
            else:
                shifts = torch.zeros_like(r)
            i, j, image = (r.norm(dim=-1) < cutoff).nonzero().T
            shifts = shifts[i, j, image].long()
            i = i + first
            if len(i) > max_neighbors and i.bincount().max() > max_neighbors + 1:  # Each atom has found itself too.
                raise too_many_neighbors_error(batch, start + int(i.bincount().argmax()), max_neighbors)
            is_edge = (i != j) | shifts.any(dim=1)
            parts.append((i[is_edge] + start, j[is_edge] + start, shifts[is_edge]))
    i, j, shifts = map(torch.cat, zip(*parts, strict=True))
    return i, j, shifts


def find_edges(batch: Batch, cutoff: float, max_neighbors: int) -> Edges:
    """Return the result of `all_pairs` as NumPy arrays."""
    i, j, shifts = all_pairs(batch, cutoff, max_neighbors, "cpu")
    return i.numpy(), j.numpy(), shifts.numpy()


def _measure_edges(model: Parameters, batch: Batch, search: Search) -> tuple[Tensor, ...]:
    """Return each atom's number and structure, and each edge's receiver, sender and vector."""
    device = str(model.embedding.device)
    with stage("Neighbour search"):
        i, j, shifts = search(batch, model.cutoff, MAX_NEIGHBORS, device)
    check_memory(batch, len(i), _BYTES_PER_EDGE_FEATURE * len(i) * model.embedding.shape[1] * len(model.layers))

    with stage("Edge vectors"):
        x = torch.tensor(batch.positions, device=device)
        cells = torch.tensor(batch.cells, device=device)
        numbers = torch.tensor(batch.numbers, device=device)
        owners = torch.tensor(batch.owners, device=device)
        # Subtract in float64 and round afterwards, so that atoms far from the origin lose no digits.
        r = x[j] - x[i] + (shifts[:, :, None] * cells[owners[i]]).sum(dim=1)
        too_short = (r.norm(dim=1) < MIN_DISTANCE).nonzero()
        if len(too_short) > 0:
            raise overlap_error(batch, int(i[too_short[0]]), int(j[too_short[0]]))
    return numbers, owners, i, j, r


def evaluate(
    model: Parameters,
    batch: Batch,
    search: Search = all_pairs,
    network: Callable[[Parameters, Tensor, Tensor, Tensor, Tensor], Tensor] = atom_energies,
) -> Result:
    """Return the energies, and the forces and virials that follow from their gradient for the edge vectors."""
    # Forces need autograd, even if the caller has switched it off.
    with torch.inference_mode(False), torch.enable_grad():
        numbers, owners, i, j, r = _measure_edges(model, batch, search)
        r_float32 = r.float().requires_grad_()
        energies = network(model, numbers, i, j, r_float32)
        if model.is_averaged:
            energies = energies / owners.bincount()[owners]

        with stage("Forces"):
            gradient = torch.autograd.grad(energies.sum(), r_float32)[0].double()
            forces = r.new_zeros(len(numbers), 3).index_add(0, i, gradient).index_add(0, j, -gradient)
            virials = r.new_zeros(len(batch), 3, 3).index_add(0, owners[i], gradient[:, :, None] * r[:, None])
            energies = energies.double() * model.energy_scale
            if model.averaged_offsets is not None:
                energies = energies + model.averaged_offsets[numbers] / owners.bincount()[owners]
            return Result(*(values.detach().cpu().double().numpy() for values in (energies, forces, virials)))


class ReferenceBackend:
    """The plain version as a back end."""

    def __init__(self, weights: Weights) -> None:
        self._parameters = to_tensors(weights, "cpu")

    def evaluate(self, batch: Batch, skin: Skin | None) -> Result:
        """Evaluate a batch. The neighbours are searched for at every call, so `skin` is not used."""
        return evaluate(self._parameters, batch)


class ReferenceDipoles:
    """The plain version of the network with its dipole head."""

    def __init__(self, weights: Weights, head: DipoleHead) -> None:
        # A model that predicts only dipoles has no readout. None is used here, so any map can stand for it.
        self._parameters = to_tensors(replace(weights, readout=(head.layers[0]["out"],)), "cpu")
        self._activation = head.activation
        self._layers = [
            {role: (torch.tensor(dense.weight), torch.tensor(dense.bias)) for role, dense in layer.items()}
            for layer in head.layers
        ]

    @torch.no_grad()
    def polarize(self, batch: Batch) -> Polarization:
        """Return each atom's charge and dipole."""
        numbers, _, i, j, r = _measure_edges(self._parameters, batch, all_pairs)
        s, v = atom_features(self._parameters, numbers, i, j, r.float())
        for index, layer in enumerate(self._layers):
            if index > 0:
                s = activate(self._activation, s)
            if "mix" in layer:
                P, Q = linear(v, layer["mix"][0]).chunk(2, dim=2)
                hidden = activate(self._activation, linear(torch.cat([s, P.norm(dim=1)], dim=1), *layer["hidden"]))
                s, gates = linear(hidden, *layer["out"]).chunk(2, dim=1)
                v = gates[:, None] * Q
            else:
                s, v = linear(s, *layer["out"]), torch.zeros_like(v)
        return Polarization(s[:, 0].double().numpy(), v[:, :, 0].double().numpy())
