"""Sets, sequences and functions. A set is always walked in the tie rule's order."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

Function = Callable[..., Any]


def _rank(value: Any) -> tuple[Any, ...]:
    if isinstance(value, frozenset):
        return 2, sorted(map(_rank, value))
    if not isinstance(value, tuple):
        return (0, value) if isinstance(value, int) else (3, getattr(value, "__name__", ""))
    if len(value) == 2 and type(value[0]) is int and type(value[1]) is tuple:  # A cell goes by its position first.
        return 1, [_rank(value[1]), (0, value[0])]
    return 1, list(map(_rank, value))


def _walk(xs: Any) -> Sequence[Any]:
    return sorted(xs, key=_rank) if isinstance(xs, frozenset) else xs


def power(f: Function, n: int) -> Function:
    return lambda x: functools.reduce(lambda value, _: f(value), range(n), x)


def first(xs: Any) -> Any:
    return _walk(xs)[0]


def last(xs: Any) -> Any:
    return _walk(xs)[-1]


def size(xs: Any) -> int:
    return len(xs)


def totuple(xs: Any) -> tuple[Any, ...]:
    return tuple(_walk(xs))


def merge(xs: Any) -> Any:
    return type(xs)(x for inner in xs for x in (inner if isinstance(xs, frozenset) else _walk(inner)))


def combine(a: Any, b: Any) -> Any:
    return a.union(b) if isinstance(a, frozenset) else (*a, *_walk(b))


def intersection(a: Any, b: Any) -> Any:
    return type(a)(x for x in a if x in b)


def difference(a: Any, b: Any) -> Any:
    return type(a)(x for x in a if x not in b)


def initset(x: Any) -> frozenset[Any]:
    return frozenset([x])


def insert(x: Any, xs: Any) -> frozenset[Any]:
    return frozenset([*xs, x])


def remove(x: Any, xs: Any) -> Any:
    return type(xs)(one for one in xs if one != x)


def other(xs: Any, x: Any) -> Any:
    return first(remove(x, xs))


def contained(x: Any, xs: Any) -> bool:
    return x in xs


def sizefilter(xs: Any, n: int) -> frozenset[Any]:
    return frozenset(x for x in xs if len(x) == n)


def product(a: Any, b: Any) -> frozenset[Any]:
    return frozenset((x, y) for x in a for y in b)


def pair(a: Any, b: Any) -> tuple[Any, ...]:
    return tuple(zip(_walk(a), _walk(b), strict=False))


def maximum(xs: Any) -> int:
    return max(xs, default=0)


def minimum(xs: Any) -> int:
    return min(xs, default=0)


def repeat(x: Any, n: int) -> tuple[Any, ...]:
    return (x,) * n


def dedupe(xs: Any) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(_walk(xs)))


def mostcommon(xs: Any) -> Any:
    return argmax(frozenset(xs), Counter(xs).__getitem__)


def leastcommon(xs: Any) -> Any:
    return argmin(frozenset(xs), Counter(xs).__getitem__)


def order(xs: Any, f: Function) -> tuple[Any, ...]:
    return tuple(sorted(_walk(xs), key=f))


def argmax(xs: Any, f: Function) -> Any:
    return max(_walk(xs), key=f)


def argmin(xs: Any, f: Function) -> Any:
    return min(_walk(xs), key=f)


def valmax(xs: Any, f: Function) -> Any:
    return max(map(f, xs or [0]))


def valmin(xs: Any, f: Function) -> Any:
    return min(map(f, xs or [0]))


def sfilter(xs: Any, f: Function) -> Any:
    return type(xs)(filter(f, xs))


def mfilter(xs: Any, f: Function) -> Any:
    return merge(sfilter(xs, f))


def extract(xs: Any, f: Function) -> Any:
    return next(filter(f, _walk(xs)))


def apply(f: Function, xs: Any) -> Any:
    return type(xs)(map(f, xs))


def mapply(f: Function, xs: Any) -> Any:
    return merge(apply(f, xs))


def rapply(fs: Any, x: Any) -> Any:
    return type(fs)(f(x) for f in fs)


def papply(f: Function, xs: Any, ys: Any) -> tuple[Any, ...]:
    return tuple(map(f, _walk(xs), _walk(ys)))


def mpapply(f: Function, xs: Any, ys: Any) -> tuple[Any, ...]:
    return merge(papply(f, xs, ys))


def prapply(f: Function, xs: Any, ys: Any) -> frozenset[Any]:
    return frozenset(f(x, y) for x in xs for y in ys)


def compose(f: Function, a: Function) -> Function:
    return lambda x: f(a(x))


def chain(f: Function, a: Function, b: Function) -> Function:
    return lambda x: f(a(b(x)))


def fork(f: Function, a: Function, b: Function) -> Function:
    return lambda x: f(a(x), b(x))


def matcher(f: Function, y: Any) -> Function:
    return lambda x: f(x) == y


def lbind(f: Function, x: Any) -> Function:
    return lambda *rest: f(x, *rest)


def rbind(f: Function, x: Any) -> Function:
    return lambda *rest: f(*rest, x)
