"""The nodes and edges of a domain as flat arrays, in which a neighbour is always the same distance away.

The rows of the grid follow each other, and a slot is a place in these arrays. On each axis, a slot also stands for
the edge from its node to the next one. A wall needs no special code: the edge that would cross it is closed. A periodic
axis leaves out its last node, and has ghosts at both ends, which repeat the nodes of the other end.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from speedproof.cpu.simd import DOUBLE_LANES
from speedproof.particles.finite_volume.types import NO_EXIT, Domain

GHOSTS = 3
"""A node's fluxes depend on the potential up to this many nodes away."""
_MAX_KEPT_NODES = 2**13


class Layout(NamedTuple):
    """Where the nodes are. Lengths are in spacings. Before and after the nodes are empty slots, which may be read."""

    first: int
    """The first slot that the kernels compute."""
    rows: int
    """The number of rows that they compute. A 1-D grid is one row."""
    pitch: int
    """The slots of a row. It is padded with empty ones to whole vectors."""
    strides: np.ndarray
    """(axes,): the distance in slots to the next node."""
    node_slots: np.ndarray
    """(nodes,): the slot of each node of the flattened grid."""
    ghosts: np.ndarray
    """(2, ghosts): the slot of each ghost, and the slot that it repeats."""
    exits: np.ndarray
    """(2, nodes on exits): the slot of each, and the number of its exit."""
    edge_nodes: np.ndarray
    """(axes, 2, slots): the nodes at an edge's two ends, where U is read. Both are 0 if the edge is closed."""
    gates: np.ndarray
    """(axes, 2, slots): 1 if mass may move forwards along the edge, else 0; and the same for backwards."""
    inverse_widths: np.ndarray
    """(axes, slots): 1 over the cell's width, or 0 if the slot is empty or a ghost."""
    volumes: np.ndarray
    """(slots,): the product of the cell's widths, or 0 if the slot is empty or a ghost."""


class _Axis(NamedTuple):
    """The places along one axis, ghosts included."""

    nodes: np.ndarray
    """The node at each place."""
    widths: np.ndarray
    """The cell's width at each place, or 0 for a ghost."""
    places: np.ndarray
    """The place of each node."""


def _axis(size: int, is_periodic: bool) -> _Axis:
    nodes = np.arange(size)
    if not is_periodic:
        widths = np.ones(size)
        widths[0] = widths[-1] = 0.5
        return _Axis(nodes, widths, nodes)
    period = size - 1
    return _Axis(np.arange(-GHOSTS, period + GHOSTS) % period, np.pad(np.ones(period), GHOSTS), nodes % period + GHOSTS)


def _flat_indices(indices: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat index, in an array of `shape`, of each combination of the axes' `indices`."""
    if len(indices) == 1:
        return indices[0]
    return indices[0][:, None] * shape[1] + indices[1]


def _padded(slots: int) -> int:
    """Round up to whole vectors, but not to a multiple of 8 of them: rows that far apart compete for the cache."""
    vectors = math.ceil(slots / DOUBLE_LANES)
    if vectors % 8 == 0:
        vectors += 1
    return vectors * DOUBLE_LANES


def lay_out(domain: Domain) -> Layout:
    """Return the flat arrays of `domain`, which must not be changed.

    On a small grid they take as long to make as a solve does, so those of the last few domains are kept.
    """
    if domain.blocked.size > _MAX_KEPT_NODES:
        return _new_layout(domain)
    exits = domain.exits.astype(np.int64, copy=False)
    return _kept_layout(domain.periodic, domain.blocked.shape, domain.blocked.tobytes(), exits.tobytes())


@functools.lru_cache(maxsize=16)
def _kept_layout(periodic: tuple[bool, ...], shape: tuple[int, ...], blocked: bytes, exits: bytes) -> Layout:
    masks = np.frombuffer(blocked, bool).reshape(shape), np.frombuffer(exits, np.int64).reshape(shape)
    return _new_layout(Domain(periodic, *masks, exit_names=()))


def _new_layout(domain: Domain) -> Layout:
    shape = domain.blocked.shape
    axes = [_axis(size, is_periodic) for size, is_periodic in zip(shape, domain.periodic, strict=True)]
    padded_shape = tuple(len(axis.nodes) for axis in axes)
    rows, columns = (1, *padded_shape)[-2:]
    pitch = _padded(columns)
    strides = np.array([pitch, 1][-len(axes) :])
    nodes = _flat_indices([axis.nodes for axis in axes], shape)
    first = _padded(2 * (int(strides[0]) + DOUBLE_LANES))
    slot_count = _padded(2 * first + rows * pitch)

    def as_grid(flat: np.ndarray) -> np.ndarray:
        return flat[first : first + rows * pitch].reshape(*padded_shape[:-1], pitch)[..., :columns]

    volumes = np.zeros(slot_count)
    as_grid(volumes)[:] = functools.reduce(np.multiply.outer, [axis.widths for axis in axes])
    is_real = as_grid(volumes) > 0
    is_free = ~domain.blocked.ravel()[nodes]
    exit_numbers = domain.exits.ravel()[nodes]
    is_exit = exit_numbers != NO_EXIT

    edge_nodes = np.zeros((len(axes), 2, slot_count), np.uint32)
    gates = np.zeros((len(axes), 2, slot_count))
    inverse_widths = np.zeros((len(axes), slot_count))
    for number, axis in enumerate(axes):
        tails = (*[slice(None)] * number, slice(None, -1))
        heads = (*[slice(None)] * number, slice(1, None))
        is_open = is_free[tails] & is_free[heads]
        # The edge across a seam ends at the axis's last node, not at its first, so U may slope all the way round.
        as_grid(edge_nodes[number, 0])[tails] = nodes[tails] * is_open
        as_grid(edge_nodes[number, 1])[tails] = (nodes[tails] + (*shape[1:], 1)[number]) * is_open
        as_grid(gates[number, 0])[tails] = is_open & ~is_exit[tails]
        as_grid(gates[number, 1])[tails] = is_open & ~is_exit[heads]
        widths = axis.widths.reshape(-1, *[1] * (len(axes) - 1 - number))
        np.divide(1.0, widths, out=as_grid(inverse_widths[number]), where=is_real)

    node_slots = first + _flat_indices([axis.places for axis in axes], (rows, pitch)).ravel()
    slots = as_grid(np.arange(slot_count))
    is_exit &= is_real
    return Layout(
        first,
        rows,
        pitch,
        strides,
        node_slots,
        ghosts=np.array([slots[~is_real], node_slots[nodes[~is_real]]]),
        exits=np.array([slots[is_exit], exit_numbers[is_exit]]),
        edge_nodes=edge_nodes,
        gates=gates,
        inverse_widths=inverse_widths,
        volumes=volumes,
    )
