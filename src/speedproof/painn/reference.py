"""The plain version: eager torch in float32, an all-pairs search, and forces by autograd."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear, silu

from speedproof.device import stage
from speedproof.painn.structures import MAX_NEIGHBORS, SAME_PLACE, Batch, Result, check_memory, crowded, overlap
from speedproof.painn.weights import Weights

Edges = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
_PAIRS_AT_ONCE = 2**21
_BYTES_PER_EDGE_FEATURE = 100  # For each layer, of what autograd keeps.


def tensors(weights: Weights, device: str) -> dict[str, Any]:
    def pair(one: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(one.weight, device=device), torch.tensor(one.bias, device=device)

    return {
        **{name: torch.tensor(getattr(weights, name), device=device) for name in ("embedding", "centers", "widths")},
        "layers": [{role: pair(one) for role, one in layer.items()} for layer in weights.layers],
        "readout": list(map(pair, weights.readout)),
        "cutoff": weights.cutoff,
        "epsilon": weights.epsilon,
    }


def all_pairs(batch: Batch, cutoff: float, device: str = "cpu", most: int = 2**31) -> Edges:
    """Receivers, senders and whole shifts: every pair of each structure, in every image that could be near."""
    none = torch.zeros(0, dtype=torch.long, device=device)
    found = [(none, none, none.reshape(0, 3))]
    for start, stop, own in zip(batch.starts, batch.starts[1:], batch.cells, strict=False):
        x, cell, is_periodic = (
            torch.tensor(batch.positions[start:stop], device=device),
            torch.tensor(own, device=device),
            own.any(),
        )
        dual = np.linalg.pinv(own, rcond=1e-12) if is_periodic else own
        reach = np.floor(cutoff * np.linalg.norm(dual, axis=0) + 0.5).astype(int)
        images = x.new_tensor(list(itertools.product(*(range(-n, n + 1) for n in reach))))
        for first in range(0, len(x), rows := _PAIRS_AT_ONCE // max(len(x) * len(images), 1) + 1):
            r = (x - x[first : first + rows, None])[:, :, None]
            shifts = images - torch.round(r @ x.new_tensor(dual)) if is_periodic else torch.zeros_like(r)
            i, j, image = ((r + shifts @ cell if is_periodic else r).norm(dim=-1) < cutoff).nonzero().T
            shifts, i = shifts[i, j, image].long(), i + first
            kept = (i != j) | shifts.any(dim=1)
            if len(i) > most and (counts := i.bincount()).max() > most + 1:
                raise crowded(batch, start + int(counts.argmax()), most)
            found.append((i[kept] + start, j[kept] + start, shifts[kept]))
    i, j, shifts = map(torch.cat, zip(*found, strict=True))
    return i, j, shifts


def network(p: dict[str, Any], numbers: Any, i: Any, j: Any, r: Any, stage: Callable[[str], Any] = stage) -> Any:
    """Each atom's energy, for edges whose vectors `r` point from i to j."""
    with stage("Edge vectors"):
        d = r.norm(dim=1, keepdim=True)
        u = r / d
    with stage("Radial basis"):
        g = torch.exp(-((d - p["centers"]) ** 2) / (2 * p["widths"] ** 2))
    with stage("Cutoff"):
        f = (1 + torch.cos(math.pi * d / p["cutoff"])) / 2
    with stage("Embedding"):
        s = p["embedding"][numbers]
        v = s.new_zeros(len(s), 3, s.shape[1])
    for number, layer in enumerate(p["layers"]):
        with stage(f"Message {number}"):
            h = linear(silu(linear(s, *layer["message_in"])), *layer["message_out"])
            m0, m1, m2 = (linear(g, *layer["filter"]) * f * h[j]).chunk(3, dim=1)
            s, v = s.index_add(0, i, m0), v.index_add(0, i, m1[:, None] * u[:, :, None] + m2[:, None] * v[j])
        with stage(f"Update {number}"):
            P, Q = linear(v, layer["mix"][0]).float().chunk(2, dim=2)
            n = torch.sqrt((P**2).sum(dim=1) + p["epsilon"])
            b0, b1, b2 = linear(
                silu(linear(torch.cat([s, n], dim=1), *layer["update_in"])), *layer["update_out"]
            ).chunk(3, dim=1)
            s, v = s + b0 + b2 * (P * Q).sum(dim=1), v + b1[:, None] * Q
    with stage("Readout"):
        for hidden in p["readout"][:-1]:
            s = silu(linear(s, *hidden))
        return linear(s, *p["readout"][-1])[:, 0]


def evaluate(
    p: dict[str, Any], batch: Batch, search: Callable[..., Edges] = all_pairs, energies: Any = network
) -> Result:
    device = str(p["embedding"].device)
    with stage("Neighbour search"):
        i, j, shifts = search(batch, p["cutoff"], device, MAX_NEIGHBORS)
    check_memory(batch, len(i), _BYTES_PER_EDGE_FEATURE * len(i) * p["embedding"].shape[1] * len(p["layers"]))
    with torch.enable_grad():
        with stage("Edge vectors"):
            x, cells, numbers, owners = (
                torch.tensor(a, device=device) for a in (batch.positions, batch.cells, batch.numbers, batch.owners)
            )
            r = x[j] - x[i] + (shifts[:, :, None] * cells[owners[i]]).sum(dim=1)  # In float64, for far-off atoms.
            for edge in (r.norm(dim=1) < SAME_PLACE).nonzero()[:1]:
                raise overlap(batch, int(i[edge]), int(j[edge]))
            rounded = r.float().requires_grad_()
        e = energies(p, numbers, i, j, rounded)
        with stage("Forces"):
            G = torch.autograd.grad(e.sum(), rounded)[0].double()
            forces = torch.zeros_like(x).index_add(0, i, G).index_add(0, j, -G)
            virials = torch.zeros_like(cells).index_add(0, owners[i], G[:, :, None] * r[:, None])
            return Result(*(values.detach().cpu().double().numpy() for values in (e, forces, virials)))
