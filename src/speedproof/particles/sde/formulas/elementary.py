"""The functions of a formula, built from basic operations that every processor and GPU rounds alike.

The C library's functions would need a call for each lane of a vector, and CUDA's give other last bits. These are
accurate to a few units in the last place. Each moves its argument into a small range, and sums a Taylor series there.
"""

import math
from collections.abc import Callable, Sequence

from speedproof.particles.sde.formulas.expression import Expression, Operand, apply, as_expression, select

# Each constant is a sum of floats, which holds more digits than one float can.
_PI_PARTS = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)
_LOG_TWO_PARTS = (math.log(2), 2.3190468138462996e-17)

# The lowest power comes first. They are of (exp(r) - 1) / r in r; and of sin, atanh and atan, over r, in r squared.
_EXP_SERIES = [1 / math.factorial(k + 1) for k in range(13)]
_SIN_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_ATANH_SERIES = [1 / (2 * k + 1) for k in range(11)]
_ATAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(20)]

_MAX_MULTIPLIED_POWER = 64


def _polynomial(coefficients: Sequence[float], x: Expression) -> Expression:
    value = as_expression(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = apply("multiply_add", value, x, coefficient)
    return value


def _subtract_multiple(x: Expression, count: Expression, parts: Sequence[float]) -> Expression:
    for part in parts:
        x = apply("multiply_add", count, -part, x)
    return x


def clip(x: Expression, low: Operand, high: Operand) -> Expression:
    """Limit `x` to a range. A NaN stays."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


def _is_integer(x: Expression) -> Expression:
    return apply("floor", x).equals(x)


def _exp_parts(x: Expression) -> tuple[Expression, Expression]:
    """Return the integer n and the small p for which exp(x) is 2**n * (1 + p)."""
    n = apply("round", x * (1 / math.log(2)))
    rest = _subtract_multiple(x, n, _LOG_TWO_PARTS)
    return n, rest * _polynomial(_EXP_SERIES, rest)


def _exp(x: Expression, *, halved: bool = False) -> Expression:
    n, small = _exp_parts(clip(x, -750, 720))
    if halved:
        n = n - 1
    # 2**n may be no float itself. In two factors it overflows or underflows just as the result should.
    half = apply("floor", n * 0.5)
    return (1 + small) * apply("power_of_two", half) * apply("power_of_two", n - half)


def exp_of_moderate(x: Expression) -> Expression:
    """Return exp(x) in fewer operations, for x within ±700."""
    n, small = _exp_parts(x)
    return (1 + small) * apply("power_of_two", n)


def _exp_minus_one(x: Expression) -> Expression:
    """Return exp(x) - 1, which keeps its digits near 0, for x within ±700."""
    n, small = _exp_parts(x)
    scale = apply("power_of_two", n)
    return apply("multiply_add", scale, small, scale - 1)


def _log(x: Expression) -> Expression:
    is_subnormal = x < 2.0**-1022
    normal = select(is_subnormal, x * 2.0**54, x)
    mantissa = apply("mantissa", normal)
    exponent = apply("exponent", normal) - select(is_subnormal, 54, 0)
    is_high = mantissa > math.sqrt(2)
    mantissa = select(is_high, mantissa * 0.5, mantissa)
    exponent = select(is_high, exponent + 1, exponent)

    # log m is 2 atanh((m - 1) / (m + 1)).
    ratio = (mantissa - 1) / (mantissa + 1)
    value = apply("multiply_add", exponent, math.log(2), 2 * ratio * _polynomial(_ATANH_SERIES, ratio * ratio))
    value = select(x < math.inf, value, x)
    return select(x > 0, value, select(x.equals(0), -math.inf, math.nan))


def _shifted_sine(x: Expression, half_turns: Expression, sign_turns: Expression) -> Expression:
    """Return sin(x - half_turns * pi), negated where the integer `sign_turns` is odd."""
    # Past 1e15, neighbouring floats are a good part of a turn apart. The clip then keeps the result near ±1.
    rest = clip(_subtract_multiple(x, half_turns, _PI_PARTS), -1.6, 1.6)
    value = rest * _polynomial(_SIN_SERIES, rest * rest)
    return select(_is_integer(sign_turns * 0.5), value, -value)


def _sin(x: Expression) -> Expression:
    half_turns = apply("round", x * (1 / math.pi))
    return _shifted_sine(x, half_turns, half_turns)


def _cos(x: Expression) -> Expression:
    # cos(x) is sin(x + pi / 2).
    half_turns = apply("floor", x * (1 / math.pi)) + 1
    return _shifted_sine(x, half_turns - 0.5, half_turns)


def _atan2(y: Expression, x: Expression) -> Expression:
    is_steep = abs(y) > abs(x)
    shorter, longer = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    # Above an eighth of a half turn, measure the angle from the diagonal.
    is_near_diagonal = shorter > longer * math.tan(math.pi / 8)
    slope = select(is_near_diagonal, shorter - longer, shorter) / select(is_near_diagonal, shorter + longer, longer)
    slope = select(shorter.equals(0) & longer.equals(0), 0, slope)
    angle = slope * _polynomial(_ATAN_SERIES, slope * slope) + select(is_near_diagonal, math.pi / 4, 0)

    angle = select(is_steep, math.pi / 2 - angle, angle)
    angle = select(apply("copy_sign", 1, x) < 0, math.pi - angle, angle)
    return apply("copy_sign", angle, y)


def _sinh(x: Expression) -> Expression:
    grown = _exp_minus_one(clip(abs(x), 0, 700))
    size = select(abs(x) > 700, _exp(abs(x), halved=True), 0.5 * (grown + grown / (grown + 1)))
    return apply("copy_sign", size, x)


def _cosh(x: Expression) -> Expression:
    half = _exp(abs(x), halved=True)
    return half + 0.25 / half


def _tanh(x: Expression) -> Expression:
    grown = _exp_minus_one(2 * clip(x, -20, 20))
    return grown / (grown + 2)


def _power(base: Expression, exponent: Expression) -> Expression:
    if exponent.operation == "constant" and abs(exponent.value) <= _MAX_MULTIPLIED_POWER:
        if exponent.value < 0:
            return 1 / _power(base, as_expression(-exponent.value))
        if exponent.value.is_integer():
            return _integer_power(base, int(exponent.value))
        if (2 * exponent.value).is_integer():
            return _integer_power(base, int(exponent.value)) * apply("sqrt", base)

    size = _exp(exponent * _log(abs(base)))
    of_negative = select(_is_integer(exponent * 0.5), size, select(_is_integer(exponent), -size, math.nan))
    return select(exponent.equals(0) | base.equals(1), 1, select(base < 0, of_negative, size))


def _integer_power(base: Expression, exponent: int) -> Expression:
    if exponent == 0:
        return as_expression(1)
    if exponent == 1:
        return base
    root = _integer_power(base, exponent // 2)
    if exponent % 2:
        return root * root * base
    return root * root


def _remainder(x: Expression, period: Expression) -> Expression:
    """Return what Python's % gives."""
    rest = apply("multiply_add", -apply("floor", x / period), period, x)
    # The quotient may have been rounded up to the next integer.
    return select(rest * period < 0, rest + period, rest)


EXPANSIONS: dict[str, Callable[..., Expression]] = {
    "exp": _exp,
    "log": _log,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "atan": lambda x: _atan2(x, as_expression(1)),
    "atan2": _atan2,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "power": _power,
    "remainder": _remainder,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    # As in NumPy, a NaN on either side is the result.
    "min": lambda a, b: select((a < b) | ~a.equals(a), a, b),
    "max": lambda a, b: select((a > b) | ~a.equals(a), a, b),
}
"""For each operation that isn't basic, the function that builds it from basic ones."""
