"""From a program's lines to the machine's instructions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from speedproof.grids import machine as m
from speedproof.grids.primitives import PLAIN

if TYPE_CHECKING:
    from speedproof.grids.program import Program

# Kinds: g grid, o object, p indices, s objects, n integer, v vector. A result of "=" has its first argument's.
_TABLE: dict[str, tuple[int, int, tuple[str, ...], str]] = {}


def _define(operation: int, names: str, takes: str, gives: str, first: int = 0) -> None:
    for mode, name in enumerate(names.split(), first):
        _TABLE[name] = operation, mode, tuple(takes.split()), gives


_define(m.ARITHMETIC, "add subtract multiply divide", "nv nv", "=")
_define(m.ARITHMETIC, "astuple", "n n", "v", 4)
_define(m.MEASURE, "shape", "gop", "v")
_define(m.MEASURE, "height width", "gop", "n", 1)
_define(m.MEASURE, "size", "ops", "n", 3)
_define(m.MEASURE, "ulcorner urcorner llcorner lrcorner center", "op", "v", 4)
_define(m.MEASURE, "uppermost leftmost lowermost rightmost", "op", "n", 9)
_define(m.COLOUR, "mostcolor leastcolor numcolors", "go", "n")
_define(m.COLOUR, "color", "o", "n", 3)
_define(m.COLOUR, "colorcount", "go n", "n", 4)
_define(m.TURN, "vmirror hmirror rot180 dmirror rot270 rot90 cmirror", "gop", "=", 1)
_define(m.CROP, "crop", "g v v", "g")
_define(m.CROP, "tophalf bottomhalf lefthalf righthalf trim", "g", "g", 1)
_define(m.SCALE, "downscale hupscale vupscale upscale", "g n", "g")
_define(m.CONCAT, "hconcat vconcat", "g g", "g")
_define(m.CONCAT, "cellwise", "g g n", "g", 2)
_define(m.COMPRESS, "compress", "g", "g")
_define(m.RECOLOUR, "replace switch mask", "g n n", "g")
_define(m.RECOLOUR, "threshold", "g n", "g", 3)
_define(m.CANVAS, "canvas", "n v", "g")
_define(m.SELECT, "ofcolor", "g n", "p")
_define(m.SELECT, "asobject", "g", "o", 1)
_define(m.SELECT, "backdrop delta box outbox", "op", "p", 2)
_define(m.SELECT, "toobject", "op g", "o", 6)
_define(m.SELECT, "_recolor", "op n", "o", 7)
_define(m.SELECT, "toindices", "op", "p", 8)
_define(m.SELECT, "asindices", "g", "p", 8)
_define(m.SHIFT, "shift", "op v", "=")
_define(m.SHIFT, "normalize", "op", "=", 1)
_define(m.PAINT, "paint underpaint", "g o", "g")
_define(m.PAINT, "_fill _underfill", "g op n", "g", 2)
_define(m.GRAVITATE, "gravitate", "op op", "v")
_define(m.OBJECTS, " ".join(f"_objects{mode}" for mode in range(8)), "g", "s")
_define(m.PARTITION, "partition fgpartition", "g", "s")
_KEYS = ("", "size", "height", "width", "numcolors", "color")
_define(m.CHOOSE, " ".join(f"_argmin{key} _argmax{key}" for key in _KEYS), "s", "o")
_define(m.FILTER, "sizefilter", "s n", "s", 1)
_define(m.FILTER, "colorfilter", "s n", "s", 5)
_define(m.MERGE, "merge", "s", "o")
_define(m.MERGE, "_backdrop _delta _box _outbox", "s", "p", 2)
_SHORT = {
    "invert": ("multiply", -1),
    "double": ("multiply", 2),
    "halve": ("divide", 2),
    "increment": ("add", 1),
    "decrement": ("add", -1),
}
_NAMES = {function: name for name, function in PLAIN.items()}


@dataclass(frozen=True, eq=False)
class Code:
    words: np.ndarray
    planes: int
    label_planes: int


@dataclass(frozen=True)
class _Held:
    number: int
    kind: str


class _Lacking(Exception):
    """The machine has no such operation."""


class _Compiler:
    def __init__(self) -> None:
        self.rows: list[list[int]] = []
        self.kinds, self._known = ["g", "g"], dict[tuple[int, ...], _Held]()

    def emit(self, kind: str, *row: int) -> _Held:
        if (key := (ord(kind), *row)) not in self._known:
            self._known[key] = _Held(len(self.kinds), kind)
            self.rows.append([*row, 0, 0])
            self.kinds.append(kind)
        return self._known[key]

    def held(self, value: Any) -> _Held:
        if isinstance(value, _Held):
            return value
        pair = (value, value) if type(value) is int else value
        if type(pair) is not tuple or list(map(type, pair)) != [int, int] or max(map(abs, pair)) > 2**20:
            raise _Lacking
        return self.emit("v" if pair is value else "n", m.CONSTANT, pair[0], pair[1], 0, 0)

    def call(self, name: str, *given: Any) -> Any:
        match name, given:
            case "identity", (x,):
                return x
            case "size", (_Held(kind="g") as g,):
                return self.call("height", g)
            case (_, (x,)) if name in _SHORT:
                return self.call(_SHORT[name][0], x, _SHORT[name][1])
            case "toivec" | "tojvec", (n,):
                return self.call("astuple", *((n, 0) if name == "toivec" else (0, n)))
            case "fill" | "underfill", (g, c, p):
                return self.call(f"_{name}", g, p, c)
            case "recolor", (c, p):
                return self.call("_recolor", p, c)
            case "cover", (g, p):
                return self.call("_fill", g, p, self.call("mostcolor", g))
            case "move", (g, o, v):
                return self.call("paint", self.call("cover", g, o), self.call("shift", o, v))
            case "subgrid", (p, g):
                return self.call("crop", g, self.call("ulcorner", p), self.call("shape", p))
            case "objects", (g, int(a), int(b), int(c)):
                return self.call(f"_objects{bool(a) + 2 * bool(b) + 4 * bool(c)}", g)
            case "first" | "last", (s,):
                return self.call("_argmin" if name == "first" else "_argmax", s)
            case "argmin" | "argmax", (s, key) if key in _NAMES:
                return self.call(f"_{name}{_NAMES[key]}", s)
            case "mapply", (f, s) if _NAMES.get(f) in ("backdrop", "delta", "box", "outbox"):
                return self.call(f"_{_NAMES[f]}", s)
        if name not in _TABLE:
            raise _Lacking
        (operation, mode, takes, gives), values = _TABLE[name], list(map(self.held, given))
        if not all(value.kind in kinds for value, kinds in zip(values, takes, strict=True)):
            raise _Lacking
        kind = (
            gives if gives != "=" else "v" if values[-1].kind == "v" and operation == m.ARITHMETIC else values[0].kind
        )
        return self.emit(kind, operation, *[*(value.number for value in values), 0, 0][:3], mode)

    def allot(self, kinds: str, column: int) -> int:
        """Give each value of these kinds a plane that is free, and return how many that takes."""
        last_use = {value: at for at, row in enumerate(self.rows) if row[0] != m.CONSTANT for value in row[1:4]}
        ends: list[int] = []
        for at, row in enumerate(self.rows[:-1]):
            if self.kinds[2 + at] in kinds:
                row[column] = plane = next((plane for plane, end in enumerate(ends) if end < at), len(ends))
                ends[plane : plane + 1] = [last_use.get(2 + at, at)]
        return len(ends)


def compiled(program: "Program") -> Code | None:
    from speedproof.grids.program import Value

    compiler, values = _Compiler(), [_Held(0, "g"), _Held(1, "g")]
    try:
        for function, arguments in program.lines:
            given = (values[one.number] if isinstance(one, Value) else one for one in arguments)
            values.append(compiler.call(_NAMES.get(function, ""), *given))
        result = compiler.held(values[program.result.number])
    except _Lacking:
        return None
    if result.kind not in "gnv":
        return None
    compiler.rows.append([m.RESULT, result.number, 0, 0, "gnv".index(result.kind), 0, 0])
    planes, label_planes = compiler.allot("gops", 5), compiler.allot("s", 6)
    fits = len(compiler.rows) + 2 <= m.MOST_VALUES and planes <= m.MOST_PLANES and label_planes <= m.MOST_LABEL_PLANES
    return Code(np.array(compiler.rows, np.int32), planes, label_planes) if fits else None
