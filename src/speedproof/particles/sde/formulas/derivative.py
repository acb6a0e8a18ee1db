"""The exact derivative of a formula, which Milstein's scheme needs of the noise."""

from collections.abc import Callable

from speedproof.particles.sde.formulas.expression import Expression, Operand, apply, as_expression, fold, select

_ZERO = as_expression(0)

# The derivative of each function of one argument, from that argument and the function's value.
_SLOPES: dict[str, Callable[[Expression, Expression], Operand]] = {
    "negative": lambda x, value: -1,
    "abs": lambda x, value: apply("sign", x),
    "sqrt": lambda x, value: 0.5 / value,
    "exp": lambda x, value: value,
    "log": lambda x, value: 1 / x,
    "sin": lambda x, value: apply("cos", x),
    "cos": lambda x, value: -apply("sin", x),
    "tan": lambda x, value: 1 + value * value,
    "atan": lambda x, value: 1 / (1 + x * x),
    "sinh": lambda x, value: apply("cosh", x),
    "cosh": lambda x, value: apply("sinh", x),
    "tanh": lambda x, value: 1 - value * value,
}

# The derivatives of each operation on two values, by the first and by the second.
_PARTIALS: dict[str, Callable[[Expression, Expression, Expression], tuple[Operand, Operand]]] = {
    "add": lambda a, b, value: (1, 1),
    "subtract": lambda a, b, value: (1, -1),
    "multiply": lambda a, b, value: (b, a),
    "divide": lambda a, b, value: (1 / b, -value / b),
    "remainder": lambda a, b, value: (1, -apply("floor", a / b)),
    "power": lambda a, b, value: (b * apply("power", a, _minus_one(b)), value * apply("log", a)),
    "atan2": lambda a, b, value: (b / (a * a + b * b), -a / (a * a + b * b)),
}

_PIECEWISE_CONSTANT = ("sign", "floor", "less", "less_equal", "equal", "not")


def derivative(formula: Expression, axis: int) -> Expression:
    """Return the derivative by one coordinate. It is the constant 0 if the formula doesn't depend on that.

    Means count as fixed, since one particle of many hardly moves them.
    """

    def differentiate(part: Expression, changes: list[Expression]) -> Expression:
        if part.operation == "column" and part.index == axis:
            return as_expression(1)
        if part.operation in _PIECEWISE_CONSTANT or all(change is _ZERO for change in changes):
            return _ZERO
        return _chain_rule(part, changes)

    return fold([formula], differentiate)[0]


def _chain_rule(part: Expression, changes: list[Expression]) -> Expression:
    """Return the derivative of `part`, given those of its operands."""
    # A choice takes the derivative of the chosen side. A product would let in a NaN from the other side.
    if part.operation == "select":
        return select(part.operands[0], changes[1], changes[2])
    if part.operation in ("min", "max"):
        return select(part.equals(part.operands[0]), changes[0], changes[1])
    if part.operation in _SLOPES:
        return changes[0] * _SLOPES[part.operation](part.operands[0], part)

    partials = _PARTIALS[part.operation](part.operands[0], part.operands[1], part)
    terms = [change * partial for change, partial in zip(changes, partials, strict=True) if change is not _ZERO]
    return sum(terms[1:], terms[0])


def _minus_one(exponent: Expression) -> Expression:
    """Subtract 1, so that a constant stays one, and an integer power is still a few products."""
    if exponent.operation == "constant":
        return as_expression(exponent.value - 1)
    return exponent - 1
