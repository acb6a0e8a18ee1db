"""Integers, vectors and truth values. Beside a vector, an integer applies to both components."""

import operator
from collections.abc import Callable
from typing import Any

Vector = tuple[int, int]


def _each(f: Callable[..., int], *values: Any) -> Any:
    if not any(isinstance(value, tuple) for value in values):
        return f(*values)
    return tuple(f(*(value[at] if isinstance(value, tuple) else value for value in values)) for at in (0, 1))


def _sign(n: int) -> int:
    return (n > 0) - (n < 0)


def add(a: Any, b: Any) -> Any:
    return _each(operator.add, a, b)


def subtract(a: Any, b: Any) -> Any:
    return _each(operator.sub, a, b)


def multiply(a: Any, b: Any) -> Any:
    return _each(operator.mul, a, b)


def divide(a: Any, b: Any) -> Any:
    return _each(operator.floordiv, a, b)


def invert(n: Any) -> Any:
    return multiply(n, -1)


def double(n: Any) -> Any:
    return multiply(n, 2)


def halve(n: Any) -> Any:
    return divide(n, 2)


def sign(n: Any) -> Any:
    return _each(_sign, n)


def increment(n: Any) -> Any:
    return add(n, 1)


def decrement(n: Any) -> Any:
    return add(n, -1)


def crement(n: Any) -> Any:
    return add(n, sign(n))


def even(n: int) -> bool:
    return n % 2 == 0


def positive(n: int) -> bool:
    return n > 0


def greater(a: int, b: int) -> bool:
    return a > b


def equality(a: Any, b: Any) -> bool:
    return a == b


def flip(test: bool) -> bool:
    return not test


def both(a: bool, b: bool) -> bool:
    return a and b


def either(a: bool, b: bool) -> bool:
    return a or b


def identity(x: Any) -> Any:
    return x


def branch(test: bool, a: Any, b: Any) -> Any:
    return a if test else b


def astuple(a: Any, b: Any) -> tuple[Any, Any]:
    return a, b


def toivec(n: int) -> Vector:
    return n, 0


def tojvec(n: int) -> Vector:
    return 0, n


def interval(start: int, stop: int, step: int) -> tuple[int, ...]:
    return tuple(range(start, stop, step))
