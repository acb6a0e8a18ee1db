"""Generated grids and tasks, and a fixed set of programs."""

import functools
from typing import Any

import numpy as np

from speedproof.grids import vocabulary
from speedproof.grids.endings import on
from speedproof.grids.program import Program

TESTS: dict[str, list[Any]] = {
    "simple": ["rot90", ("threshold", 5)],
    "masked": [("mask", 5, 0), "rot90"],
    "pipeline": ["rot90", "vmirror", ("threshold", 5)],
}
OBJECT_PROGRAMS = (
    "subgrid(argmax(objects(I, T, F, T), size), I)",
    "cover(I, argmin(objects(I, F, T, T), size))",
    "paint(I, shift(last(partition(I)), (1, -1)))",
    "x = fgpartition(I)\no = first(x)\npaint(cover(I, o), shift(o, gravitate(o, last(x))))",
)
_RULES = ("rot180(I)", "hconcat(I, vmirror(I))", OBJECT_PROGRAMS[0], "fill(I, 4, mapply(box, objects(I, T, F, T)))")


@functools.cache
def programs() -> list[Program]:
    """The search's steps that name no colour."""
    return [Program(on(entry.text, "I")) for entry in vocabulary.steps() if not entry.colours]


def scene(rng: np.random.Generator) -> np.ndarray:
    """A few rectangles on black."""
    grid = np.zeros(rng.integers(8, 21, 2), np.int64)
    for _ in range(rng.integers(2, 6)):
        (top, left), (height, width) = rng.integers(0, grid.shape), rng.integers(1, 5, 2)
        grid[top : top + height, left : left + width] = rng.integers(1, 10)
    return grid


def tasks(rng: np.random.Generator, count: int) -> list[dict[str, Any]]:
    rules, made = list(map(Program, _RULES)), []
    for at in range(count):
        pairs = [{"input": grid, "output": rules[at % len(rules)](grid)} for grid in (scene(rng) for _ in range(4))]
        made.append({"id": f"generated-{at}", "train": pairs[:3], "test": pairs[3:]})
    return made
