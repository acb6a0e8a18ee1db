"""Enough of the C preprocessor to read a kernel's signature. The compilers get the source itself, not this result.

Macros with arguments are not expanded. Where a condition can't be decided here, such as one on `__CUDA_ARCH__`, both
of its branches are read.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

CACHED_SOURCES = 512
"""How many sources are remembered once read. Generated kernels, such as an SDE's, have no end."""

# NVRTC defines these, and so does the emulator.
_PREDEFINED = {"__cplusplus": "201703", "__CUDACC__": "1", "__CUDACC_RTC__": "1"}

_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?<!\w')(?:\\.|[^'\\\n])+'"""  # The quotes in 1'000'000 start no literal.
_COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*.*?\*/|{_LITERAL}", re.DOTALL)
_ANY_LITERAL = re.compile(_LITERAL)
_CONTINUATION = re.compile(r"\\\r?\n")
# Its groups are the directive's name and the rest of its line.
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)", re.MULTILINE)
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")

_OPERATORS: dict[type, Callable[[Any, Any], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class Preprocessed:
    """A source after preprocessing."""

    code: str
    """It has no comments or directives, and its literals are empty, except for the "C" of `extern "C"`."""
    includes: tuple[str, ...]
    """What follows each `#include`, such as "<math.h>"."""
    macros: frozenset[str]
    """The names that the source defines as macros."""


@dataclass
class _Conditional:
    """An `#if` whose `#endif` is still to come."""

    is_read: bool = False  # Whether the present branch counts.
    is_settled: bool = False  # Whether a branch so far was certainly taken.

    def enter_branch(self, condition: bool | None) -> None:
        self.is_read = not self.is_settled and condition is not False
        if condition:
            self.is_settled = True


def without_comments(source: str) -> str:
    """Return `source` with its comments blanked out. Every line keeps its number."""

    def blank(match: re.Match[str]) -> str:
        if match[0].startswith("/"):
            return " " + "\n" * match[0].count("\n")
        return match[0]

    return _COMMENT_OR_LITERAL.sub(blank, source)


@functools.lru_cache(CACHED_SOURCES)
def preprocess(source: str) -> Preprocessed:
    """Follow the directives of `source`."""
    macros = dict(_PREDEFINED)
    conditionals: list[_Conditional] = []
    includes = []
    first_code, *pieces = _DIRECTIVE.split(_CONTINUATION.sub("", without_comments(source)))
    code = [_without_literals(first_code)]

    for directive, rest, following_code in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        argument = rest.strip()
        if directive in ("if", "ifdef", "ifndef"):
            conditionals.append(_Conditional())
        if conditionals and directive in ("if", "ifdef", "ifndef", "elif", "else"):
            conditionals[-1].enter_branch(_decide(directive, argument, macros))
        elif conditionals and directive == "endif":
            conditionals.pop()
        if not all(conditional.is_read for conditional in conditionals):
            continue

        if directive == "include":
            includes.append(argument)
        elif directive == "undef":
            macros.pop(argument, None)
        elif directive == "define" and (name := _IDENTIFIER.match(argument)):
            body = argument[name.end() :]
            if body.startswith("("):
                body = name[0]  # It has arguments, so its uses stay as they are.
            macros[name[0]] = _without_literals(body)
        code.append(substitute(_without_literals(following_code), macros))
    return Preprocessed("".join(code), tuple(includes), frozenset(macros))


def substitute(code: str, macros: Mapping[str, str]) -> str:
    """Replace each name in `macros` by its text, and the names in that text too. As in C, no macro expands itself."""
    names = [name for name in macros if name in code]
    if not names:
        return code

    def expand(match: re.Match[str]) -> str:
        others = {name: body for name, body in macros.items() if name != match[0]}
        return substitute(macros[match[0]], others)

    return re.sub(rf"\b(?:{'|'.join(names)})\b", expand, code)


def _without_literals(code: str) -> str:
    def empty(literal: re.Match[str]) -> str:
        if literal[0] == '"C"':
            return literal[0]
        return '""'

    return _ANY_LITERAL.sub(empty, code)


def _decide(directive: str, condition: str, macros: Mapping[str, str]) -> bool | None:
    """Return whether a branch's condition holds, or None if only a compiler can tell."""
    if directive == "else":
        return True
    if directive == "ifdef":
        condition = f"defined {condition}"
    elif directive == "ifndef":
        condition = f"!defined {condition}"
    # Names that start with two underscores belong to the compiler.
    if any(name.startswith("__") and name not in macros for name in _IDENTIFIER.findall(condition)):
        return None

    text = _DEFINED.sub(lambda match: str(int((match[1] or match[2]) in macros)), condition)
    text = _IDENTIFIER.sub("0", substitute(text, {**macros, "true": "1"}))
    text = re.sub(r"(?<=\d)[uUlL]+\b", "", text)
    # Python's ~ has the precedence of C's !, so `_evaluate` reads it as that.
    text = re.sub(r"!(?!=)", "~", text).replace("&&", " and ").replace("||", " or ")
    try:
        return bool(_evaluate(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError):
        return None


def _evaluate(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.UnaryOp(op=ast.Invert()):
            return not _evaluate(node.operand)
        case ast.BoolOp(op=ast.And()):
            return all(map(_evaluate, node.values))
        case ast.BoolOp(op=ast.Or()):
            return any(map(_evaluate, node.values))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
    raise ValueError("only a compiler can evaluate this condition")
