"""Expressions: what a formula means, as a graph of operations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """An operation and its operands. Python's arithmetic, `<`, `<=`, `&`, `|` and `~` build larger expressions.

    A comparison gives a condition, which only `&`, `|`, `~` and `select` take. All else is float64.

    These operations have no operands:

    - "constant": `value`.
    - "time": the time at the start of the step.
    - "column": the particle's own number in column `index` of the state, such as a coordinate.
    - "scalar": number `index` of those that all particles share. Changing one needs no new code.
    - "mean": the ensemble's mean number `index`.
    - "normal" and "uniform": the particle's random number `index` of this step.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    value: float = 0.0
    index: int = 0

    def __add__(self, other: "Operand") -> "Expression":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Expression":
        return apply("add", other, self)

    def __sub__(self, other: "Operand") -> "Expression":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Expression":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Expression":
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> "Expression":
        return apply("multiply", other, self)

    def __truediv__(self, other: "Operand") -> "Expression":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Expression":
        return apply("divide", other, self)

    def __neg__(self) -> "Expression":
        return apply("negative", self)

    def __abs__(self) -> "Expression":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Expression":
        return apply("less", self, other)

    def __le__(self, other: "Operand") -> "Expression":
        return apply("less_equal", self, other)

    def __gt__(self, other: "Operand") -> "Expression":
        return apply("less", other, self)

    def __ge__(self, other: "Operand") -> "Expression":
        return apply("less_equal", other, self)

    def __and__(self, other: "Expression") -> "Expression":
        return apply("and", self, other)

    def __or__(self, other: "Expression") -> "Expression":
        return apply("or", self, other)

    def __invert__(self) -> "Expression":
        return apply("not", self)

    def equals(self, other: "Operand") -> "Expression":
        """Return the condition that the two are equal. `==` keeps its meaning, since expressions are keys of dicts."""
        return apply("equal", self, other)

    def is_constant(self, value: float) -> bool:
        """Return whether this is just the number `value`."""
        return self.operation == "constant" and self.value == value


Operand = Expression | float
TIME = Expression("time")


def as_expression(operand: Operand) -> Expression:
    """Return a number as a constant, and an expression as it is."""
    if isinstance(operand, Expression):
        return operand
    return Expression("constant", value=float(operand))


def leaf(operation: str, index: int) -> Expression:
    """Return an input that has a number, such as a column."""
    return Expression(operation, index=index)


def apply(operation: str, *operands: Operand) -> Expression:
    """Return `operation` of the operands."""
    return Expression(operation, tuple(map(as_expression, operands)))


def select(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    """Return one of two values. Both are computed."""
    return apply("select", condition, if_true, if_false)


def in_order(roots: Iterable[Expression]) -> list[Expression]:
    """Return every part of the expressions once, each after its operands.

    This uses no recursion, since a step's graph may be thousands of operations deep.
    """
    done: dict[Expression, None] = {}
    pending = list(roots)[::-1]
    while pending:
        missing = [operand for operand in pending[-1].operands if operand not in done]
        if missing:
            pending.extend(reversed(missing))
        else:
            done[pending.pop()] = None
    return list(done)


def fold(roots: Sequence[Expression], visit: Callable[[Expression, list[Result]], Result]) -> list[Result]:
    """Return a result for each root. `visit` gets each part once, with the results of its operands."""
    results: dict[Expression, Result] = {}
    for part in in_order(roots):
        results[part] = visit(part, [results[operand] for operand in part.operands])
    return [results[root] for root in roots]
