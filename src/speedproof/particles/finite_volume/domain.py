"""From a caller's `boundary`, `obstacles` and `exits` to a `Domain`, or to an error that names the argument."""

from collections.abc import Mapping

import numpy as np

from speedproof.core.arguments import bad_value_error
from speedproof.core.messages import unknown_name
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles.checks import require_boundary
from speedproof.particles.finite_volume.types import NO_EXIT, Domain
from speedproof.particles.types import Grid

MAX_EXITS = 256
SIDE_NAMES = (("left", "right"), ("bottom", "top"))
"""For each axis, the names of its low and its high side."""

_FORMS_OF_BOUNDARY = {
    1: "one name, a (low, high) pair of names, or a mapping with the keys 'left' and 'right'",
    2: (
        "one name, a name or a (low, high) pair of names for each of the 2 axes, "
        "or a mapping with the keys 'left', 'right', 'bottom' and 'top'"
    ),
}


def require_sides(boundary: object, ndim: int) -> tuple[tuple[str, str], ...]:
    """Return the kind of boundary on the low and the high side of each axis."""
    if isinstance(boundary, Mapping):
        pairs = _pairs_from_mapping(boundary, ndim)
    elif isinstance(boundary, list | tuple):
        pairs = _pairs_from_sequence(boundary, ndim)
    else:
        pairs = [(boundary, boundary)] * ndim

    sides = tuple((require_boundary(low), require_boundary(high)) for low, high in pairs)
    for (low, high), (low_name, high_name) in zip(sides, SIDE_NAMES, strict=False):
        if (low == "periodic") != (high == "periodic"):
            raise InputError(
                f"boundary is {low!r} on the side {low_name!r} and {high!r} on the side {high_name!r}; "
                "make both sides of an axis periodic, or neither.",
                arguments=("boundary",),
            )
    return sides


def _pairs_from_mapping(boundary: Mapping[object, object], ndim: int) -> list[tuple[object, object]]:
    names = [name for pair in SIDE_NAMES[:ndim] for name in pair]
    for name in boundary:
        if name not in names:
            raise InputError(f"boundary: {unknown_name(f'{ndim}-D side', name, names)}", arguments=("boundary",))
    return [(boundary.get(low, "reflecting"), boundary.get(high, "reflecting")) for low, high in SIDE_NAMES[:ndim]]


def _pairs_from_sequence(boundary: list[object] | tuple[object, ...], ndim: int) -> list[tuple[object, object]]:
    entries = boundary
    if ndim == 1 and len(boundary) == 2 and isinstance(boundary[0], str):
        entries = [boundary]
    pairs = []
    for entry in entries:
        if isinstance(entry, list | tuple):
            pairs.append(tuple(entry))
        else:
            pairs.append((entry, entry))
    if len(pairs) != ndim or any(len(pair) != 2 for pair in pairs):
        raise InputError(
            f"boundary is {boundary!r:.80}, but the grid is {ndim}-D; give {_FORMS_OF_BOUNDARY[ndim]}.",
            arguments=("boundary",),
        )
    return pairs


def require_domain(grid: Grid, boundary: object, *, obstacles: object = None, exits: object = None) -> Domain:
    """Return the domain that these arguments of `solve_fp_system` state. `grid.boundary` is not read.

    The caller's exits come first, in their order. Each absorbing side follows, without the nodes that are blocked or
    already belong to an exit. It keeps its name even if no node is left to it.
    """
    sides = require_sides(boundary, grid.ndim)
    periodic = tuple(low == "periodic" for low, _ in sides)
    blocked = np.zeros(grid.shape, bool)
    if obstacles is not None:
        blocked = _require_mask("obstacles", "obstacles", obstacles, grid.shape, periodic)
        if blocked.all():
            raise InputError("obstacles is true at every node; it marks the blocked ones.", arguments=("obstacles",))

    numbers = np.full(grid.shape, NO_EXIT)
    names: list[str] = []
    for name, value in _named_exits(exits).items():
        label = f"exits[{name!r}]"
        mask = _require_mask("exits", label, value, grid.shape, periodic)
        _check_exit(label, mask, blocked, numbers, names)
        numbers[mask] = len(names)
        names.append(name)

    for axis, kinds in enumerate(sides):
        for kind, name, end in zip(kinds, SIDE_NAMES[axis], (0, -1), strict=True):
            if kind != "absorbing":
                continue
            if name in names:
                raise InputError(
                    f"exits has the name {name!r}, which the absorbing side of that name needs; choose another.",
                    arguments=("exits", "boundary"),
                )
            on_side = np.zeros(grid.shape, bool)
            on_side.swapaxes(0, axis)[end] = True
            numbers[on_side & ~blocked & (numbers == NO_EXIT)] = len(names)
            names.append(name)

    if names and (blocked | (numbers != NO_EXIT)).all():
        raise InputError(
            "every node is an exit or blocked, so there is no room for a density; a mask is true only on its exit.",
            arguments=("exits", "obstacles"),
        )
    return Domain(periodic, blocked, numbers, tuple(names))


def _named_exits(exits: object) -> Mapping[str, object]:
    if exits is None:
        return {}
    if not isinstance(exits, Mapping):
        return {"exit": exits}
    if len(exits) > MAX_EXITS:
        raise InputError(
            f"exits has {len(exits):,} masks; the limit is {MAX_EXITS}. One mask may hold several doors.",
            arguments=("exits",),
        )
    for name in exits:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"exits has the key {name!r:.60}; name each exit with a text.", arguments=("exits",))
    return exits


def _require_mask(
    argument: str, label: str, value: object, shape: tuple[int, ...], periodic: tuple[bool, ...]
) -> np.ndarray:
    """Return a new boolean array of `shape`. `label` is what the messages call this part of `argument`."""
    try:
        array = require_host_array(label, value)
        if array.shape != shape:
            raise InputError(f"{label} has shape {array.shape}; give one boolean for each node, {shape}.")
        is_bad = (array != 0) & (array != 1)
        if is_bad.any():
            raise bad_value_error(label, array, is_bad, "give booleans, or 0 and 1")
    except InputError as error:
        raise InputError(str(error), arguments=(argument,)) from None

    mask = array.astype(bool)
    for axis in np.flatnonzero(periodic):
        # The two ends of a periodic axis are one node, so a mark on either counts.
        along_axis = mask.swapaxes(0, axis)
        along_axis[[0, -1]] = along_axis[0] | along_axis[-1]
    return mask


def _check_exit(label: str, mask: np.ndarray, blocked: np.ndarray, numbers: np.ndarray, names: list[str]) -> None:
    """Refuse an exit that is empty, or that shares a node with an obstacle or with one of the exits so far."""
    if not mask.any():
        raise InputError(f"{label} is false everywhere; mark at least one node.", arguments=("exits",))
    if (mask & blocked).any():
        node = np.argwhere(mask & blocked)[0].tolist()
        raise InputError(
            f"{label} and obstacles share the node {node}; take it out of one of them.",
            arguments=("exits", "obstacles"),
        )
    taken = mask & (numbers != NO_EXIT)
    if taken.any():
        node = np.argwhere(taken)[0].tolist()
        raise InputError(
            f"{label} and exits[{names[numbers[tuple(node)]]!r}] share the node {node}; take it out of one of them.",
            arguments=("exits",),
        )
