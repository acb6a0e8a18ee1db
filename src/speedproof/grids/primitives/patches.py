"""Patches: sets of positions, or of (colour, position). They belong to no grid, so nothing here clips."""

from typing import Any

from speedproof.grids.primitives.numbers import Vector, add, multiply, sign, subtract

Patch = Any
Indices = frozenset[Vector]
_FARTHEST = 42
_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _has_colours(p: Patch) -> bool:
    return bool(p) and isinstance(next(iter(p))[1], tuple)


def _box(p: Patch) -> tuple[int, int, int, int]:
    """Top, left, bottom and right."""
    if not p:
        raise ValueError("the patch is empty")
    rows, columns = zip(*toindices(p), strict=True)
    return min(rows), min(columns), max(rows), max(columns)


def _moved(p: Patch, f: Any) -> Patch:
    return frozenset((c, f(*at)) for c, at in p) if _has_colours(p) else frozenset(f(*at) for at in p)


def _outline(p: Patch, margin: int) -> Indices:
    top, left, bottom, right = _box(p)
    (top, bottom), (left, right) = sorted((top - margin, bottom + margin)), sorted((left - margin, right + margin))
    sides = [(i, j) for i in range(top, bottom + 1) for j in (left, right)]
    return frozenset(sides + [(i, j) for i in (top, bottom) for j in range(left, right + 1)])


def _period(o: Patch, axis: int) -> int:
    own = normalize(o)
    for k in range(1, shape(own)[axis]):
        if all(cell in own for cell in shift(own, (0, -k) if axis else (-k, 0)) if cell[1][axis] >= 0):
            return k
    return shape(own)[axis]


def shape(x: Any) -> Vector:
    if not x:
        return 0, 0
    if isinstance(x, tuple):
        return len(x), len(x[0])
    top, left, bottom, right = _box(x)
    return bottom - top + 1, right - left + 1


def center(p: Patch) -> Vector:
    top, left, bottom, right = _box(p)
    return (top + bottom + 1) // 2, (left + right + 1) // 2


def centerofmass(p: Patch) -> Vector:
    rows, columns = zip(*toindices(p), strict=True)
    return sum(rows) // len(rows), sum(columns) // len(rows)


def backdrop(p: Patch) -> Indices:
    top, left, bottom, right = _box(p) if p else (0, 0, -1, -1)
    return frozenset((i, j) for i in range(top, bottom + 1) for j in range(left, right + 1))


def connect(a: Vector, b: Vector) -> Indices:
    down, along = subtract(b, a)
    if down and along and abs(down) != abs(along):
        return frozenset()
    i, j = sign((down, along))
    return frozenset((a[0] + k * i, a[1] + k * j) for k in range(max(abs(down), abs(along)) + 1))


def manhattan(p: Patch, q: Patch) -> int:
    others = toindices(q)
    return min(abs(i - k) + abs(j - m) for i, j in toindices(p) for k, m in others)


def position(p: Patch, q: Patch) -> Vector:
    step = sign(subtract(center(q), center(p)))
    return (0, -1) if step == (0, 0) else step


def gravitate(p: Patch, q: Patch) -> Vector:
    """The offset that slides p up to q, along one axis; 42 steps if they never touch."""
    (i, j), (k, m), own, others = center(p), center(q), toindices(p), toindices(q)
    step = (1 if i < k else -1, 0) if vmatching(p, q) else (0, 1 if j < m else -1)
    beside = {(row + down, column + along) for row, column in others for down, along in _SIDES}
    for count in range(_FARTHEST):
        moved = shift(own, multiply(step, count))
        if others.isdisjoint(moved) and not beside.isdisjoint(moved):
            return multiply(step, count)
    return multiply(step, _FARTHEST)


def bordering(p: Patch, g: Any) -> bool:
    top, left, bottom, right = _box(p)
    return top == 0 or left == 0 or bottom == len(g) - 1 or right == len(g[0]) - 1


def toindices(p: Patch) -> Indices:
    return frozenset(at for _, at in p) if _has_colours(p) else frozenset(p)


def shift(p: Patch, offset: Vector) -> Patch:
    return _moved(p, lambda i, j: (i + offset[0], j + offset[1]))


def normalize(p: Patch) -> Patch:
    return shift(p, multiply(ulcorner(p), -1)) if p else p


def recolor(colour: int, p: Patch) -> Patch:
    return frozenset((colour, at) for at in toindices(p))


def color(o: Patch) -> int:
    return min(c for c, _ in o)


def colorfilter(objects: Any, colour: int) -> frozenset[Patch]:
    return frozenset(o for o in objects if color(o) == colour)


def height(x: Any) -> int:
    return shape(x)[0]


def width(x: Any) -> int:
    return shape(x)[1]


def portrait(x: Any) -> bool:
    return height(x) > width(x)


def uppermost(p: Patch) -> int:
    return _box(p)[0]


def leftmost(p: Patch) -> int:
    return _box(p)[1]


def lowermost(p: Patch) -> int:
    return _box(p)[2]


def rightmost(p: Patch) -> int:
    return _box(p)[3]


def ulcorner(p: Patch) -> Vector:
    return _box(p)[:2]


def lrcorner(p: Patch) -> Vector:
    return _box(p)[2:]


def urcorner(p: Patch) -> Vector:
    return uppermost(p), rightmost(p)


def llcorner(p: Patch) -> Vector:
    return lowermost(p), leftmost(p)


def corners(p: Patch) -> Indices:
    return frozenset(f(p) for f in (ulcorner, urcorner, llcorner, lrcorner))


def box(p: Patch) -> Indices:
    return _outline(p, 0) if p else frozenset()


def outbox(p: Patch) -> Indices:
    return _outline(p, 1)


def inbox(p: Patch) -> Indices:
    return _outline(p, -1)


def delta(p: Patch) -> Indices:
    return backdrop(p) - toindices(p)


def vline(p: Patch) -> bool:
    return shape(p) == (len(p), 1)


def hline(p: Patch) -> bool:
    return shape(p) == (1, len(p))


def square(x: Any) -> bool:
    return len(x) == len(x[0]) if isinstance(x, tuple) else height(x) == width(x) and len(x) == height(x) ** 2


def shoot(start: Vector, direction: Vector) -> Indices:
    return connect(start, add(start, multiply(direction, _FARTHEST)))


def dneighbors(at: Vector) -> Indices:
    return shift(frozenset(_SIDES), at)


def ineighbors(at: Vector) -> Indices:
    return frozenset((at[0] + i, at[1] + j) for i in (-1, 1) for j in (-1, 1))


def neighbors(at: Vector) -> Indices:
    return dneighbors(at) | ineighbors(at)


def vfrontier(at: Vector) -> Indices:
    return frozenset((i, at[1]) for i in range(30))


def hfrontier(at: Vector) -> Indices:
    return frozenset((at[0], j) for j in range(30))


def adjacent(p: Patch, q: Patch) -> bool:
    return manhattan(p, q) == 1


def vmatching(p: Patch, q: Patch) -> bool:
    return not {j for _, j in toindices(p)}.isdisjoint(j for _, j in toindices(q))


def hmatching(p: Patch, q: Patch) -> bool:
    return not {i for i, _ in toindices(p)}.isdisjoint(i for i, _ in toindices(q))


def hperiod(o: Patch) -> int:
    return _period(o, 1)


def vperiod(o: Patch) -> int:
    return _period(o, 0)
