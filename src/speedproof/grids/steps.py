"""A pipeline's steps as a program."""

from collections.abc import Sequence
from typing import Any

from speedproof.errors import InputError
from speedproof.grids.primitives import PLAIN, PUBLIC, frozen
from speedproof.grids.program import Program, unknown_name

_NAMES = {function: name for table in (PLAIN, PUBLIC) for name, function in table.items()}
_TAKE_IT_LAST = ("recolor", "apply", "mapply")
_READ_A_GRID = ("subgrid", "toobject")
_KEEP_THE_KIND = ("identity", "vmirror", "hmirror", "dmirror", "cmirror", "upscale")
_GIVE_A_GRID = """bottomhalf canvas cellwise compress cover crop downscale fill hconcat hupscale lefthalf mask move
    paint replace righthalf rot180 rot270 rot90 subgrid switch threshold tophalf trim underfill underpaint vconcat
    vupscale"""


def _name(given: Any, number: int) -> str:
    if callable(given) and given not in _NAMES:
        raise InputError(f"step {number}: {given!r:.50} is no primitive; batch_grid_op_optimized runs any function.")
    if not isinstance(name := _NAMES[given] if callable(given) else given, str) or name not in PLAIN:
        raise InputError(f"step {number}: {unknown_name('operation', name, PLAIN)}")
    return name


def chained(steps: Sequence[Any]) -> Program:
    """Each step is a primitive or its name, or a tuple of that and the arguments beside the last step's result."""
    lines, constants, last, grid = [], dict[str, Any](), "I", "I"

    def argument(one: Any) -> str:
        if callable(one) and one in _NAMES:
            return _NAMES[one]
        if type(one := frozen(one)) in (int, bool, str) or (type(one) is tuple and list(map(type, one)) == [int, int]):
            return str(one)
        constants[name := f"given{len(constants) + 1}"] = one
        return name

    for number, step in enumerate(steps, 1):
        name, *rest = step if isinstance(step, tuple | list) and step else (step,)
        name, given = _name(name, number), list(map(argument, rest))
        if name == "flip" and last == grid:
            raise InputError(f"step {number}: flip is the logical not; a grid is mirrored by vmirror or hmirror.")
        given = [*given, last] if name in _TAKE_IT_LAST else [last, *(given or [grid] * (name in _READ_A_GRID))]
        lines.append(f"x{number} = {name}({', '.join(given)})")
        if name in _GIVE_A_GRID.split() or (name in _KEEP_THE_KIND and last == grid):
            grid = f"x{number}"
        last = f"x{number}"
    return Program("\n".join(lines) or "I", constants=constants)


def program_of(given: Any) -> Program:
    """From a program, its text, steps, or one step."""
    if isinstance(given, Program):
        return given
    if isinstance(given, str) and given not in PLAIN:
        return Program(given)
    return chained(given if isinstance(given, list | tuple) else [given])
