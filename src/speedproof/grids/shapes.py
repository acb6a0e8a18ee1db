"""The shape of a batched program's result, without building the large grids on the way to it."""

import functools
from collections.abc import Callable
from typing import Any

from speedproof.grids.primitives import UNDEFINED
from speedproof.grids.program import Program, Value

# How many of the first arguments are grids, and the result's shape from theirs and from a factor.
_RULES: dict[str, tuple[int, Callable[..., tuple[int, int]]]] = {
    "upscale": (1, lambda a, k: (a[0] * k, a[1] * k)),
    "hupscale": (1, lambda a, k: (a[0], a[1] * k)),
    "vupscale": (1, lambda a, k: (a[0] * k, a[1])),
    "hconcat": (2, lambda a, b: (min(a[0], b[0]), a[1] + b[1])),
    "vconcat": (2, lambda a, b: (a[0] + b[0], a[1])),
}
_KEEPING = "cellwise cover fill hmirror mask move paint replace rot180 switch threshold underfill underpaint vmirror"
_KEEP, _SWAP = frozenset(_KEEPING.split()), ("rot90", "rot270", "dmirror", "cmirror")


def may_give(program: Program, grid: Any, wanted: Any) -> bool:
    """False only if the result on `grid` is sure to be undefined, or of another shape than `wanted`."""

    @functools.cache
    def value(one: Any) -> Any:
        if type(one) is not Value or one.number < 2:
            return grid if type(one) is Value else one
        function, arguments = program.lines[one.number - 2]
        return function(*map(value, arguments))

    @functools.cache
    def shape(one: Value) -> tuple[int, int]:
        function, arguments = program.lines[one.number - 2] if one.number > 1 else (value, ())
        if (name := function.__name__) in _RULES:
            count, rule = _RULES[name]
            found = rule(*map(shape, arguments[:count]), *map(value, arguments[count:]))
        elif name in _KEEP or name in _SWAP:
            found = shape(arguments[0]) if name in _KEEP else shape(arguments[0])[::-1]
        else:
            found = len(value(one)), len(value(one)[0])
        if min(found) < 1:
            raise ValueError("the rules don't hold for a grid without cells")
        return found

    try:
        return shape(program.result) == (len(wanted), len(wanted[0]))
    except (*UNDEFINED, RecursionError):
        return True
