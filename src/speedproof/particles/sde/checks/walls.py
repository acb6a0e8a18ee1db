"""The arguments `bounds` and `boundary`."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.particles.checks import require_boundary
from speedproof.particles.sde.types import Walls

_END_NAMES = ("low", "high")


def require_walls(axes: Sequence[str], bounds: object, boundary: object) -> tuple[Walls, ...]:
    """Return the walls of each axis. An end has a wall only where its bound is finite."""
    if bounds is None and boundary is None:
        return (Walls(),) * len(axes)
    if bounds is None:
        raise InputError("boundary needs bounds, which say where the walls are.", arguments=("boundary", "bounds"))
    if boundary is None:
        raise InputError(
            "bounds needs a boundary: 'reflecting', 'absorbing' or 'periodic'.", arguments=("bounds", "boundary")
        )

    if is_list(bounds) and len(bounds) == 2 and not any(map(is_list, bounds)):
        bounds = [bounds] * len(axes)
    all_ends = list(map(_require_ends, axes, _for_each_axis("bounds", bounds, axes)))
    if isinstance(boundary, str):
        kind = require_boundary(boundary)
        boundary = {axis: kind for axis, ends in zip(axes, all_ends, strict=True) if np.isfinite(ends).any()}
    elif len(axes) == 1 and is_list(boundary) and len(boundary) == 2:
        boundary = [boundary]
    return tuple(map(_walls_of_axis, axes, all_ends, _for_each_axis("boundary", boundary, axes)))


def is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Return whether `value` has entries, as a list, a tuple or an array has. A text has none."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _for_each_axis(name: str, value: object, axes: Sequence[str]) -> list[object]:
    if isinstance(value, Mapping):
        for key in value:
            if key not in axes:
                raise InputError(f"{name} has the {unknown_name('axis', key, axes)}", arguments=(name,))
        return [value.get(axis) for axis in axes]
    if is_list(value) and len(value) == len(axes):
        return list(value)
    raise InputError(
        f"{name} is {value!r:.80}; give an entry for each of the axes {', '.join(axes)}, or a dict by their names.",
        arguments=(name,),
    )


def _require_pair(name: str, axis: str, value: object) -> list[object]:
    if is_list(value) and len(value) == 2:
        return list(value)
    raise InputError(f"{name} has {value!r:.60} for {axis}; give a pair, (low, high).", arguments=(name,))


def _require_ends(axis: str, ends: object) -> tuple[float, float]:
    """Return the two bounds of an axis. None stands for an infinite one."""
    limits = [-math.inf, math.inf]
    if ends is not None:
        for end, value in enumerate(_require_pair("bounds", axis, ends)):
            if value is not None and not (isinstance(value, float | np.floating) and value == limits[end]):
                limits[end] = require_number("bounds", value)
    low, high = limits
    if not low < high:
        raise InputError(
            f"bounds has ({low:g}, {high:g}) for {axis}; the low end must be below the high one.", arguments=("bounds",)
        )
    return low, high


def _is_open(kind: object) -> bool:
    return kind is None or (isinstance(kind, str) and kind.strip().lower() == "open")


def _walls_of_axis(axis: str, ends: tuple[float, float], entry: object) -> Walls:
    # A single name serves whichever ends are finite. A pair must say the right thing of each.
    given: list[object] = [None, None]
    if entry is None or isinstance(entry, str):
        if not _is_open(entry) and not np.isfinite(ends).any():
            raise InputError(
                f"the boundary of {axis} is {entry!r:.40}, but bounds gives {axis} no wall.",
                arguments=("bounds", "boundary"),
            )
        for end in np.flatnonzero(np.isfinite(ends)):
            given[end] = entry
    else:
        given = _require_pair("boundary", axis, entry)

    kinds = []
    for end_name, place, kind in zip(_END_NAMES, ends, given, strict=True):
        is_open = _is_open(kind)
        if is_open and math.isfinite(place):
            raise InputError(
                f"the {end_name} end of {axis} has the bound {place:g}, but no boundary; name one, or make it None.",
                arguments=("bounds", "boundary"),
            )
        if is_open:
            kinds.append("open")
        elif math.isfinite(place):
            kinds.append(require_boundary(kind))
        else:
            raise InputError(
                f"the {end_name} end of {axis} is {kind!r:.40}, but bounds gives it no place.",
                arguments=("bounds", "boundary"),
            )
    if kinds.count("periodic") == 1:
        raise InputError(f"only one end of {axis} is periodic; it takes both.", arguments=("bounds", "boundary"))
    return Walls(*ends, (kinds[0], kinds[1]))


def place_within(x0: np.ndarray, axes: Sequence[str], all_walls: Sequence[Walls]) -> np.ndarray:
    """Return the starting points, wrapped on each periodic axis. Refuse one that lies behind any other wall."""
    for axis, walls in enumerate(all_walls):
        if walls.kinds == ("open", "open"):
            continue
        x = x0[:, axis]
        outside = np.flatnonzero((x < walls.low) | (x > walls.high))
        if len(outside) == 0:
            continue
        if walls.kinds[0] != "periodic":
            raise InputError(
                f"x0 puts particle {outside[0]} at {axes[axis]} = {x[outside[0]]:.15g}, outside the bounds "
                f"({walls.low:g}, {walls.high:g}).",
                arguments=("x0", "bounds"),
            )
        x0 = x0.copy()
        x0[outside, axis] = walls.low + (x[outside] - walls.low) % (walls.high - walls.low)
    return x0
