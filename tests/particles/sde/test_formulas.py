import math
import random

import numpy as np
import pytest

from speedproof import InputError, particles
from speedproof.particles.sde.checks.symbols import Symbols
from speedproof.particles.sde.cpu.codegen import compile_program
from speedproof.particles.sde.formulas.derivative import derivative
from speedproof.particles.sde.formulas.program import build_program

from particles.sde.compiled import run_program

SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -3, 5e-324, 1e-310, 1e-200, 709.7, 710, -745, -800, np.inf, -np.inf, np.nan]
ONE_ARGUMENT = {
    **{name: getattr(np, name) for name in ["abs", "sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tan"]},
    **{name: getattr(np, name) for name in ["sinh", "cosh", "tanh", "arctan"]},
}
TWO_ARGUMENTS = {
    "atan2(x, y)": np.arctan2,
    "min(x, y)": np.minimum,
    "max(x, y)": np.maximum,
    "x % y": np.remainder,
    "x < y": np.less,
    "x >= y": np.greater_equal,
    "x != y": np.not_equal,
    "-1 < x <= y": lambda x, y: (x > -1) & (x <= y),
    "where(x > 0, y, 7)": lambda x, y: np.where(x > 0, y, 7),
}


def parse(text):
    return Symbols(["x", "y"], {}).expression("drift", text)


def values_of(formula, *columns):
    return run_program(compile_program(build_program([formula])), columns)


def spread(seed, largest_power=3):
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 1], 20_000) * 10 ** rng.uniform(-8, largest_power, 20_000)


def expect(actual, function, *columns, rtol=2e-15):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, function(*columns).astype(float), rtol=rtol, atol=1e-320)


@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_a_function_is_numpys_to_the_last_bits(name):
    x = np.concatenate([spread(0, 2.8), SPECIAL])
    expect(values_of(parse(f"{name}(x)"), x), ONE_ARGUMENT[name], x)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_large_angle_keeps_its_digits_and_an_absurd_one_stays_bounded(name):
    x = spread(1, 12)
    expect(values_of(parse(f"{name}(x)"), x), ONE_ARGUMENT[name], x)
    assert np.abs(values_of(parse(f"{name}(x)"), spread(2, 60))).max() < 1 + 1e-12


@pytest.mark.parametrize("text", TWO_ARGUMENTS)
def test_an_operation_on_two_values_is_numpys(text):
    x, y = spread(3), spread(4)
    x[:100] = y[:100]
    x[100:104], y[100:104] = [0, 0, np.nan, 1], [-1, 1, 1, np.nan]
    expect(values_of(parse(text), x, y), TWO_ARGUMENTS[text], x, y)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -2, 7, 0.5, -1.5, 1 / 3, 65])
def test_a_power_is_numpys_whether_its_exponent_is_written_or_a_value(exponent):
    x = np.concatenate([np.random.default_rng(5).uniform(-9, 9, 2000), [0, 1, -1]])
    y = np.full(len(x), float(exponent))
    for text in (f"x**{exponent!r}", "x**y"):
        expect(values_of(parse(text), x, y), np.power, x, y, rtol=1e-13)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(0.3*x + y)" for name in ONE_ARGUMENT),
        *TWO_ARGUMENTS,
        *["x*x/(y + x)", "y/x - x", "x**3", "x**-0.5", "y**x", "x**(x*y)", "y % x", "atan2(y, x)", "-x*(x > 1)"],
    ],
)
def test_a_derivative_agrees_with_differences(text):
    x, y = np.random.default_rng(6).uniform(0.1, 2, (2, 500))
    formula = parse(text)
    differences = (values_of(formula, x + 1e-7, y) - values_of(formula, x - 1e-7, y)) / 2e-7
    np.testing.assert_allclose(values_of(derivative(formula, 0), x, y), differences, rtol=1e-4, atol=1e-6)


def random_formula(rng, depth):
    """Return a formula's text, with the function that it should mean."""
    if depth == 0:
        number = rng.uniform(-2, 2)
        return rng.choice([("x", lambda x, y: x), ("y", lambda x, y: y), (f"({number!r})", lambda x, y: number)])
    (left, f), (right, g) = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    return rng.choice(
        [
            (f"({left} + {right})", lambda x, y: f(x, y) + g(x, y)),
            (f"({left} - {right})", lambda x, y: f(x, y) - g(x, y)),
            (f"({left} * {right})", lambda x, y: f(x, y) * g(x, y)),
            (f"({left} / (1 + {right}**2))", lambda x, y: f(x, y) / (1 + g(x, y) ** 2)),
            (f"(-{left}**2)", lambda x, y: -(f(x, y) ** 2)),
            (f"sin({left})", lambda x, y: math.sin(f(x, y))),
            (f"max({left}, {right})", lambda x, y: max(f(x, y), g(x, y))),
        ]
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_random_formula_means_what_python_says(seed, backend):
    text, function = random_formula(random.Random(seed), 4)
    start = np.random.default_rng(seed).uniform(-1, 1, (20, 2))
    run = particles.simulate(start, [text, 0], 0, T=1e-3, Nt=1, backend=backend)
    expected = [x + 1e-3 * function(x, y) for x, y in start]
    assert run.positions[:, 0] == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize(
    ("text", "pointed_at", "reason"),
    [
        ("-x + gama*x", "gama", "did you mean 'gamma'"),
        ("2*z", "z", "unknown name 'z'"),
        ("1 + __import__('os').system('true')", "__import__", "no attributes"),
        ("1 + __import__('os')", "__import__", "unknown function '__import__'"),
        ("eval('1')", "eval", "unknown function"),
        ("γ*x + q", "q", "unknown name 'q'"),
        ("x.real", "x.real", "no attributes"),
        ("np.sin(x)", "np.sin", "write sin without np"),
        ("x[0]", "x[0]", "no indices"),
        ("1 + (x^2)", "x^2", r"power with \*\*"),
        ("x(1 - x)", "x(1", "for a product"),
        ("(x + 1)(x - 1)", "(x + 1)", "for a product"),
        ("2 x", "x", "as in Python"),
        ("sin(x", "(x", "never closed"),
        ("x +", "+", "as in Python"),
        ("sin + 1", "sin", "is a function"),
        ("sin(x, y)", "sin", r"write sin\(a\)"),
        ("max(*x, y)", "*x", "may have only"),
        ("1 if x else 2", "1 if", "where"),
        ("x > 0 and y > 0", "x > 0", r"write \* for 'and'"),
        ("x in y", "x in", "comparisons are"),
        ("0,5*x", "0,5", "decimals with a point"),
        ("(lambda: 1)()", "lambda", "may have only"),
        ("'x'", "'x'", "only real numbers"),
        ("2j", "2j", "only real numbers"),
        ("1e999", "1e999", "above 1e"),
        ("x # + y", "# +", "not part of a formula"),
        ("mean((x - mean(x))**2)", "mean(x)", "inside another"),
    ],
)
def test_a_wrong_formula_is_refused_and_pointed_at(text, pointed_at, reason):
    with pytest.raises(InputError, match=reason) as raised:
        particles.simulate([0, 0], ["y", text], 1, T=1, Nt=1, parameters={"gamma": 1, "γ": 2})
    assert str(raised.value).startswith("drift[1], column ")
    assert f"→{pointed_at}" in str(raised.value)
    assert raised.value.arguments == ("drift",)


def test_a_formula_is_never_run(tmp_path):
    with pytest.raises(InputError):
        particles.simulate(0.0, f"open({str(tmp_path / 'made')!r}, 'w')", 1, T=1, Nt=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["-" * 3999 + "x", "(" * 1500 + "x" + ")" * 1500, "x**" * 1300 + "x", "x+" * 1999 + "x"]
)
def test_deep_nesting_is_refused_briefly(text):
    with pytest.raises(InputError, match="nested") as raised:
        particles.simulate(0.0, text, 1, T=1, Nt=1)
    assert len(str(raised.value)) < 250


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_deepest_formula_runs(backend):
    text = "+".join(["x"] * 200)
    run = particles.simulate(1.0, text, f"{text[4:]} - 198*x", T=0.01, Nt=1, scheme="milstein", backend=backend)
    assert run.positions[0, 0] == 3


def test_a_formula_may_span_lines_and_use_any_letters():
    parameters = {"µ": 2, "e": 3}  # The micro sign, which Python reads as a Greek mu; and a constant's name.
    run = particles.simulate([1, 1], ["  µ*S\n + e", "x1*pi"], 0, T=1, Nt=1, axes=["S", "I"], parameters=parameters)
    assert run.positions.tolist() == [[6, 1 + math.pi]]
