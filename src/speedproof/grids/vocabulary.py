"""The search's steps and layers, as text. X is the grid so far, and I the task's input; {c} and {d} are colours."""

import functools
import itertools
from dataclasses import dataclass

from speedproof.grids.program import Program

TURNS = ("identity", "vmirror", "hmirror", "rot180", "dmirror", "rot90", "rot270", "cmirror")
_HALVES = ("tophalf", "bottomhalf", "lefthalf", "righthalf")
_QUARTERS = [f"{a}({b}(X))" for a in _HALVES[:2] for b in _HALVES[2:]]
_SETS = ("objects(X, T, F, T)", "objects(X, T, T, T)", "objects(X, F, T, T)", "objects(X, T, F, F)", "fgpartition(X)")
_FOREGROUND = "merge(fgpartition(X))"
_AROUND = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]


@dataclass(frozen=True, eq=False)
class Entry:
    text: str
    program: Program
    colours: int
    """Those that X must have, as bits."""
    is_coloured: bool = False


def tiling(rows: list[list[str]]) -> str:
    return functools.reduce("vconcat({}, {})".format, (functools.reduce("hconcat({}, {})".format, row) for row in rows))


def _chosen(keys: tuple[str, ...], sets: tuple[str, ...] = _SETS) -> list[str]:
    return [f"{pick}({objects}, {key})" for objects in sets for key in keys for pick in ("argmax", "argmin")]


def _steps() -> list[str]:
    steps = [f"{name}(X)" for name in (*TURNS[1:], *_HALVES, "trim", "compress")] + _QUARTERS
    steps += [
        f"subgrid({patch}, X)"
        for patch in (_FOREGROUND, "ofcolor(X, leastcolor(X))", "ofcolor(X, {c})", *_chosen(("size",)))
    ]
    steps += [
        f"subgrid({patch}, X)"
        for patch in (*_chosen(("numcolors",), _SETS[2:3]), f"first({_SETS[2]})", f"last({_SETS[2]})")
    ]
    steps += [f"{name}(X, {k})" for name in ("upscale", "downscale") for k in (2, 3, 4, 5)]
    steps += [f"{name}(X, {k})" for name in ("hupscale", "vupscale") for k in (2, 3)]
    steps += [
        f"upscale(X, {k})" for k in ("numcolors(X)", "decrement(numcolors(X))", "height(X)", f"size({_FOREGROUND})")
    ]
    steps += [
        f"{join}(X, {other})"
        for join, mirror in (("hconcat", "vmirror"), ("vconcat", "hmirror"))
        for other in ("X", f"{mirror}(X)")
    ]
    steps += [
        f"crop(X, {corner}, ({k}, {k}))" for k in (2, 3) for corner in ("(0, 0)", f"(0, subtract(width(X), {k}))")
    ]
    steps += [
        "crop(X, (0, 0), (height(X), height(X)))",
        "crop(X, (0, 0), (width(X), width(X)))",
        "crop(X, (0, 0), shape(I))",
    ]
    steps += [
        f"canvas({colour}(X), {size})"
        for colour in ("mostcolor", "leastcolor")
        for size in ("shape(X)", "(1, 1)", "(2, 2)")
    ]
    steps += [f"cellwise(threshold({a}(X), 0), threshold({b}(X), 0), 2)" for a, b in (_HALVES[:2], _HALVES[2:])]
    steps += [f"underpaint(X, asobject({turn}(X)))" for turn in TURNS[1:]]
    steps += [f"paint(X, toobject(ofcolor(X, {{c}}), {turn}(X)))" for turn in TURNS[1:5]]
    steps += [f"cellwise(X, {turn}(X), 0)" for turn in TURNS[1:3]]
    steps += [
        "switch(X, mostcolor(X), leastcolor(X))",
        "replace(X, leastcolor(X), mostcolor(X))",
        "replace(X, {c}, mostcolor(X))",
    ]
    steps += ["replace(X, {c}, 0)", "replace(X, {c}, leastcolor(X))", "switch(X, mostcolor(X), {c})"]
    steps += [
        f"switch(X, color(first({_SETS[4]})), color(last({_SETS[4]})))",
        f"cover(X, merge(sizefilter({_SETS[1]}, 1)))",
    ]
    steps += [f"cover(X, {patch})" for patch in _chosen(("size",), _SETS[:2])]
    steps += [f"move(X, {_FOREGROUND}, {offset})" for offset in _AROUND if not all(offset)]
    steps += ["move(X, recolor({c}, ofcolor(X, {c})), gravitate(ofcolor(X, {c}), ofcolor(X, {d})))"]
    return steps + [f"cellwise(upscale(X, {k}), {tiling([['X'] * k] * k)}, 0)" for k in (2, 3, 4)]


def _layers() -> tuple[list[str], list[str]]:
    """Indices to fill with some colour, and objects to paint."""
    plain = ["ofcolor(X, {c})", _FOREGROUND, "ofcolor(X, leastcolor(X))", "ofcolor(X, mostcolor(X))"]
    indices = [*plain, "asindices(X)", "box(asindices(X))", *_chosen(("size", "height", "width"))]
    indices += [f"merge(sizefilter({objects}, {n}))" for objects in _SETS[:4] for n in range(1, 7)]
    groups = [
        *_SETS,
        *(f"colorfilter({objects}, {{c}})" for objects in _SETS[:2] + _SETS[3:4]),
        *(f"sizefilter({_SETS[0]}, {n})" for n in (1, 4)),
    ]
    for shape in ("delta", "backdrop", "box", "outbox"):
        indices += [f"{shape}({patch})" for patch in plain[:3]] + [f"mapply({shape}, {objects})" for objects in groups]
    indices += [f"{pick}(colorfilter({_SETS[3]}, {{c}}), size)" for pick in ("argmax", "argmin")]
    indices += [f"shift({patch}, {offset})" for patch in plain[:2] for offset in _AROUND]
    indices += [f"ofcolor({part}, {{c}})" for part in (*(f"{name}(X)" for name in (*TURNS[1:], *_HALVES)), *_QUARTERS)]
    offsets = [*_AROUND, *((i * k, j * k) for k in (2, 3) for i, j in _AROUND)]
    objects = [f"shift({_FOREGROUND}, {offset})" for offset in ((0, 0), *offsets)] + [
        f"{turn}({_FOREGROUND})" for turn in TURNS[1:5]
    ]
    objects += [f"merge(fgpartition({turn}(X)))" for turn in TURNS[1:]]
    objects += [
        f"recolor({colour}(X), {patch})"
        for colour in ("leastcolor", "mostcolor")
        for patch in ("asindices(X)", _FOREGROUND, "ofcolor(X, {c})")
    ]
    objects += [
        f"recolor(color({patch}), {shape}({patch}))"
        for patch in _chosen(("size",), _SETS[4:])
        for shape in ("backdrop", "box")
    ]
    return indices, [*objects, *(f"recolor({{c}}, {shape}(ofcolor(X, {{c}})))" for shape in ("backdrop", "outbox"))]


def _entries(templates: list[str], frame: str = "{}", is_coloured: bool = False) -> list[Entry]:
    entries = []
    for template in templates:
        names = [name for name in "cd" if f"{{{name}}}" in template]
        for colours in itertools.permutations(range(10), len(names)):
            text = template.format(**dict(zip(names, colours, strict=True)))
            entries.append(
                Entry(text, Program(frame.format(text), inputs="XI"), sum(1 << c for c in colours), is_coloured)
            )
    return entries


@functools.cache
def steps() -> list[Entry]:
    return _entries(_steps())


@functools.cache
def layers() -> list[Entry]:
    """Each program draws its layer on a clear canvas of the shape of I."""
    indices, objects = _layers()
    return _entries(indices, "fill(canvas(10, shape(I)), 11, {})") + _entries(
        objects, "paint(canvas(10, shape(I)), {})", True
    )
