"""Grids, as tuples of rows. One with no cells is the empty tuple."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from speedproof.grids.primitives.numbers import Vector
from speedproof.grids.primitives.patches import (
    Indices,
    Patch,
    _box,
    _moved,
    dneighbors,
    neighbors,
    normalize,
    shape,
    shift,
    toindices,
    ulcorner,
)

Grid = tuple[tuple[int, ...], ...]
Objects = frozenset[Patch]
MAX_CELLS = 2**24


def _grid(rows: Iterable[Iterable[int]]) -> Grid:
    grid = tuple(map(tuple, rows))
    return grid if grid and grid[0] else ()


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"it would have {cells:,} cells; the limit is {MAX_CELLS:,}")


def _cells(g: Grid) -> Iterator[tuple[int, Vector]]:
    return ((c, (i, j)) for i, row in enumerate(g) for j, c in enumerate(row))


def _counts(x: Any) -> list[tuple[int, int]]:
    """Colours in ascending order, each with its count."""
    return sorted(Counter(itertools.chain.from_iterable(x) if isinstance(x, tuple) else (c for c, _ in x)).items())


def _written(g: Grid, cells: Iterable[tuple[int, Vector]], only_on: int | None = None) -> Grid:
    rows, height, width = list(map(list, g)), len(g), len(g[0])
    for c, (i, j) in cells:
        if 0 <= i < height and 0 <= j < width and only_on in (None, g[i][j]):
            rows[i][j] = c
    return _grid(rows)


def _turned(x: Any, swaps: bool, flips_rows: bool, flips_columns: bool) -> Any:
    """Flip, then transpose. A patch keeps its box's upper left corner."""
    if isinstance(x, tuple):
        rows = [row[::-1] for row in x] if flips_columns else x
        rows = rows[::-1] if flips_rows else rows
        return tuple(zip(*rows, strict=True) if swaps else rows)
    top, left, bottom, right = _box(x)

    def place(i: int, j: int) -> Vector:
        down, along = bottom - i if flips_rows else i - top, right - j if flips_columns else j - left
        return (top + along, left + down) if swaps else (top + down, left + along)

    return _moved(x, place)


def _split(g: Grid, n: int, axis: int) -> tuple[Grid, ...]:
    height, width = len(g), len(g[0])
    size, rest = divmod(width if axis else height, n)
    starts = (k * (size + bool(rest)) for k in range(n))
    return tuple(crop(g, (0, at), (height, size)) if axis else crop(g, (at, 0), (size, width)) for at in starts)


def objects(grid: Grid, one_colour: bool, diagonal: bool, skip_bg: bool) -> Objects:
    """Connected components. `skip_bg` leaves out the commonest colour."""
    background, around = mostcolor(grid) if skip_bg else None, list((neighbors if diagonal else dneighbors)((0, 0)))
    left, found = {at: c for c, at in _cells(grid) if c != background}, []
    while left:
        start, colour = left.popitem()
        cells = [(colour, start)]
        for _, (i, j) in cells:
            for down, along in around:
                at = i + down, j + along
                if at in left and (not one_colour or left[at] == colour):
                    cells.append((left.pop(at), at))
        found.append(frozenset(cells))
    return frozenset(found)


def partition(grid: Grid) -> Objects:
    by_colour: dict[int, list[Any]] = {}
    for cell in _cells(grid):
        by_colour.setdefault(cell[0], []).append(cell)
    return frozenset(map(frozenset, by_colour.values()))


def fgpartition(grid: Grid) -> Objects:
    background = mostcolor(grid)
    return frozenset(o for o in partition(grid) if next(iter(o))[0] != background)


def frontiers(grid: Grid) -> Objects:
    rows = [[(c, (i, j)) for j, c in enumerate(row)] for i, row in enumerate(grid)]
    return frozenset(frozenset(line) for line in (*rows, *zip(*rows, strict=True)) if len({c for c, _ in line}) == 1)


def compress(grid: Grid) -> Grid:
    kept = [len(set(column)) > 1 for column in zip(*grid, strict=True)]
    return _grid(itertools.compress(row, kept) for row in grid if len(set(row)) > 1)


def occurrences(grid: Grid, o: Patch) -> Indices:
    if not o:
        raise ValueError("the object is empty")
    cells, (height, width) = normalize(o), shape(frozenset(o))
    places = itertools.product(range(len(grid) - height + 1), range(len(grid[0]) - width + 1))
    return frozenset((i, j) for i, j in places if all(grid[i + k][j + m] == c for c, (k, m) in cells))


def canvas(colour: int, size: Vector) -> Grid:
    _check_size(max(size[0], 0) * max(size[1], 1))
    return _grid([(colour,) * size[1]] * size[0]) if size[0] > 0 else ()


def hupscale(grid: Grid, k: int) -> Grid:
    _check_size(sum(map(len, grid)) * k)
    return _grid([c for c in row for _ in range(k)] for row in grid)


def vupscale(grid: Grid, k: int) -> Grid:
    _check_size(sum(map(len, grid)) * k)
    return _grid(row for row in grid for _ in range(k))


def upscale(x: Any, k: int) -> Any:
    if isinstance(x, tuple):
        return vupscale(hupscale(x, k), k)
    _check_size(len(x) * k * k)
    grown = frozenset((c, (k * i + a, k * j + b)) for c, (i, j) in normalize(x) for a in range(k) for b in range(k))
    return shift(grown, ulcorner(x)) if x else x


def downscale(grid: Grid, k: int) -> Grid:
    if k < 1:
        raise ValueError("the factor is below 1")
    return _grid(row[::k] for row in grid[::k])


def vconcat(a: Grid, b: Grid) -> Grid:
    if a and b and len(a[0]) != len(b[0]):
        raise ValueError("the widths differ")
    return a + b


def cellwise(a: Grid, b: Grid, colour: int) -> Grid:
    return _grid([c if c == b[i][j] else colour for j, c in enumerate(row)] for i, row in enumerate(a))


def mostcolor(x: Any) -> int:
    return max(_counts(x), key=lambda item: item[1])[0]


def leastcolor(x: Any) -> int:
    return min(_counts(x), key=lambda item: item[1])[0]


def palette(x: Any) -> frozenset[int]:
    return frozenset(dict(_counts(x)))


def numcolors(x: Any) -> int:
    return len(_counts(x))


def colorcount(x: Any, colour: int) -> int:
    return dict(_counts(x)).get(colour, 0)


def ofcolor(grid: Grid, colour: int) -> Indices:
    return frozenset(at for c, at in _cells(grid) if c == colour)


def asobject(grid: Grid) -> Patch:
    return frozenset(_cells(grid))


def asindices(grid: Grid) -> Indices:
    return frozenset(at for _, at in _cells(grid))


def index(grid: Grid, at: Vector) -> Any:
    return grid[at[0]][at[1]] if 0 <= at[0] < len(grid) and 0 <= at[1] < len(grid[0]) else None


def toobject(p: Patch, grid: Grid) -> Patch:
    return frozenset((c, at) for at in toindices(p) if (c := index(grid, at)) is not None)


def fill(grid: Grid, colour: int, p: Patch) -> Grid:
    return _written(grid, ((colour, at) for at in toindices(p)))


def paint(grid: Grid, o: Patch) -> Grid:
    return _written(grid, sorted(o, reverse=True))


def underfill(grid: Grid, colour: int, p: Patch) -> Grid:
    return _written(grid, ((colour, at) for at in toindices(p)), mostcolor(grid))


def underpaint(grid: Grid, o: Patch) -> Grid:
    return _written(grid, sorted(o, reverse=True), mostcolor(grid))


def cover(grid: Grid, p: Patch) -> Grid:
    return fill(grid, mostcolor(grid), p)


def move(grid: Grid, o: Patch, offset: Vector) -> Grid:
    return paint(cover(grid, o), shift(o, offset))


def crop(grid: Grid, start: Vector, size: Vector) -> Grid:
    return _grid(row[start[1] : start[1] + size[1]] for row in grid[start[0] : start[0] + size[0]])


def subgrid(p: Patch, grid: Grid) -> Grid:
    return crop(grid, ulcorner(p), shape(frozenset(p)))


def trim(grid: Grid) -> Grid:
    return _grid(row[1:-1] for row in grid[1:-1])


def tophalf(grid: Grid) -> Grid:
    return grid[: len(grid) // 2]


def bottomhalf(grid: Grid) -> Grid:
    return grid[(len(grid) + 1) // 2 :]


def lefthalf(grid: Grid) -> Grid:
    return _grid(row[: len(row) // 2] for row in grid)


def righthalf(grid: Grid) -> Grid:
    return _grid(row[(len(row) + 1) // 2 :] for row in grid)


def hsplit(grid: Grid, n: int) -> tuple[Grid, ...]:
    return _split(grid, n, 1)


def vsplit(grid: Grid, n: int) -> tuple[Grid, ...]:
    return _split(grid, n, 0)


def hconcat(a: Grid, b: Grid) -> Grid:
    return _grid(left + right for left, right in zip(a, b, strict=False))


def rot90(grid: Grid) -> Grid:
    return _turned(grid, True, True, False)


def rot180(grid: Grid) -> Grid:
    return _turned(grid, False, True, True)


def rot270(grid: Grid) -> Grid:
    return _turned(grid, True, False, True)


def hmirror(x: Any) -> Any:
    return _turned(x, False, True, False)


def vmirror(x: Any) -> Any:
    return _turned(x, False, False, True)


def dmirror(x: Any) -> Any:
    return _turned(x, True, False, False)


def cmirror(x: Any) -> Any:
    return _turned(x, True, True, True)


def replace(grid: Grid, old: int, new: int) -> Grid:
    return _grid([new if c == old else c for c in row] for row in grid)


def switch(grid: Grid, a: int, b: int) -> Grid:
    return _grid([b if c == a else a if c == b else c for c in row] for row in grid)


def threshold(grid: Grid, level: int) -> Grid:
    return _grid([1 if c > level else 0 for c in row] for row in grid)


def mask(grid: Grid, level: int, colour: int) -> Grid:
    return _grid([c if c > level else colour for c in row] for row in grid)
