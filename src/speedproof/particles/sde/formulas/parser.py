"""Reading a formula. Python's parser gives its syntax tree, and only the parts that are listed here are accepted."""

import ast
import itertools
import math
import re
from collections.abc import Mapping

from speedproof.core.arguments import MAX_VALUE
from speedproof.core.messages import printable, unknown_name
from speedproof.errors import InputError
from speedproof.particles.sde.formulas.expression import Expression, apply, as_expression, leaf, select

MAX_CHARACTERS = 4000
"""Of one formula."""
MAX_DEPTH = 200
"""Of one formula. Each term of a sum counts as a level."""
MAX_OPERATIONS = 4000
"""Of all the formulas of a simulation together."""
MAX_CALLS = 500
"""Of those operations, the powers and the calls of functions. Each expands to dozens of instructions."""
MAX_MEANS = 64

FUNCTIONS = {
    **dict.fromkeys(["abs", "sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tan", "atan"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "mean"], 1),
    **dict.fromkeys(["atan2", "min", "max"], 2),
    "where": 3,
}
"""The number of arguments of each function."""

_NUMPY_SPELLINGS = {"arctan": "atan", "arctan2": "atan2", "minimum": "min", "maximum": "max"}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_RUN_NAMES = ("T", "dt", "Nt")
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
}
_SHOWN_CHARACTERS = 60


class FormulaReader:
    """Reads the formulas of one simulation, which share their names, their means and their limits.

    Attributes
    ----------
    means
        The argument of each distinct `mean(...)` so far. A formula refers to one by its place here.
    """

    def __init__(self, names: Mapping[str, Expression]) -> None:
        self.means: list[Expression] = []
        self._names = {**{name: as_expression(value) for name, value in _CONSTANTS.items()}, **names}
        self._mean_numbers: dict[str, int] = {}
        self._operations = 0
        self._calls = 0
        # Of the formula that is being read.
        self._place = ""
        self._text = ""
        self._is_inside_mean = False

    def read(self, place: str, text: str) -> Expression:
        """Return what `text` means. `place` is what an error calls it, such as "drift[1]"."""
        self._place = place
        if len(text) > MAX_CHARACTERS:
            raise self._error(f"{place} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
        self._text = re.sub(r"\s", " ", text).strip()
        if not self._text:
            raise self._error(f"{place} is empty; give a formula, such as '-x' or '0'.")
        # Python would drop the rest of the line as a comment.
        if stray := re.search(r"[#\x00\ud800-\udfff]", self._text):
            raise self._error_in_column(stray.start(), f"{stray[0]!r} is not part of a formula.")
        try:
            tree = ast.parse(self._text, mode="eval")
        except SyntaxError as error:
            # The offset is 0 where the text ends too soon.
            column = min(error.offset or len(self._text), len(self._text)) - 1
            reason = f"{error.msg.partition('.')[0]}. Write formulas as in Python, such as 2*x**2."
            raise self._error_in_column(column, reason) from None
        except (RecursionError, MemoryError):  # Either is how Python's parser says that the nesting is too deep.
            raise self._error_in_column(0, f"the formula is nested more than {MAX_DEPTH} deep.") from None
        return self._convert(tree.body, depth=0)

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        if isinstance(node, ast.Constant):
            return self._number(node)
        if isinstance(node, ast.Name):
            return self._name(node)

        self._count_operation(node, depth)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd | ast.USub):
            return self._signed(node, depth + 1)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = self._convert(node.left, depth + 1), self._convert(node.right, depth + 1)
            return apply(_OPERATORS[type(node.op)], left, right)
        if isinstance(node, ast.Compare):
            return self._comparison(node, depth + 1)
        if isinstance(node, ast.Call):
            return self._call(node, depth + 1)
        raise self._error_at(node, _why_not_allowed(node))

    def _count_operation(self, node: ast.expr, depth: int) -> None:
        self._operations += 1
        if isinstance(node, ast.Call) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)):
            self._calls += 1
        if depth >= MAX_DEPTH:
            raise self._error_at(
                node, f"the formula is nested more than {MAX_DEPTH} deep; group a long sum with brackets."
            )
        if self._operations > MAX_OPERATIONS:
            raise self._error_at(node, f"the formulas have more than {MAX_OPERATIONS:,} operations in all.")
        if self._calls > MAX_CALLS:
            raise self._error_at(node, f"the formulas have more than {MAX_CALLS} powers and calls of functions in all.")

    def _number(self, node: ast.Constant) -> Expression:
        if isinstance(node.value, bool) or not isinstance(node.value, int | float):
            raise self._error_at(node, "only real numbers are allowed.")
        if node.value > MAX_VALUE:
            raise self._error_at(node, f"this number is above {MAX_VALUE:g}.")
        return as_expression(node.value)

    def _name(self, node: ast.Name) -> Expression:
        if node.id in self._names:
            return self._names[node.id]
        if node.id == "dW":
            raise self._error_at(node, "leave out dW, and give the formula that multiplies it as sigma.")
        if node.id in FUNCTIONS:
            raise self._error_at(node, f"{node.id} is a function; write {node.id}(...).")
        if node.id in _RUN_NAMES:  # The nearest known name is t, which would run and be wrong.
            raise self._error_at(node, f"a formula doesn't know the run's {node.id}; give it in parameters.")
        raise self._error_at(node, f"{unknown_name('name', node.id, self._names)} Your own names go in parameters.")

    def _signed(self, node: ast.UnaryOp, depth: int) -> Expression:
        operand = self._convert(node.operand, depth)
        if isinstance(node.op, ast.UAdd):
            return operand
        if operand.operation == "constant":  # So that the exponent of x**-2 is seen to be an integer.
            return as_expression(-operand.value)
        return -operand

    def _comparison(self, node: ast.Compare, depth: int) -> Expression:
        """Return 1 where a comparison, or a chain such as 0 < x < 1, holds, and 0 elsewhere."""
        self._operations += len(node.ops) - 1
        sides = [self._convert(side, depth) for side in (node.left, *node.comparators)]
        result = as_expression(1)
        for operator, (left, right) in zip(node.ops, itertools.pairwise(sides), strict=True):
            conditions = {
                ast.Lt: left < right,
                ast.LtE: left <= right,
                ast.Gt: left > right,
                ast.GtE: left >= right,
                ast.Eq: left.equals(right),
                ast.NotEq: ~left.equals(right),
            }
            if type(operator) not in conditions:
                raise self._error_at(node, "the comparisons are <, <=, >, >=, == and !=.")
            result = select(conditions[type(operator)], result, 0)
        return result

    def _call(self, node: ast.Call, depth: int) -> Expression:
        if not isinstance(node.func, ast.Name):
            self._convert(node.func, depth)  # If this part is wrong in itself, that is the better message.
            raise self._error_at(node, "only a function can be called; for a product, write *.")
        name = _NUMPY_SPELLINGS.get(node.func.id, node.func.id)
        if name not in FUNCTIONS:
            if name in self._names:
                raise self._error_at(node, f"{name} is not a function; for a product, write {name}*(...).")
            raise self._error_at(node, unknown_name("function", name, FUNCTIONS))
        if node.keywords or len(node.args) != FUNCTIONS[name]:
            raise self._error_at(node, f"write {name}({', '.join('abc'[: FUNCTIONS[name]])}).")
        if name == "mean":
            return self._mean(node, depth)

        arguments = [self._convert(argument, depth) for argument in node.args]
        if name == "where":
            return select(arguments[0].equals(0), arguments[2], arguments[1])
        return apply(name, *arguments)

    def _mean(self, node: ast.Call, depth: int) -> Expression:
        if self._is_inside_mean:
            raise self._error_at(node, "a mean can't be inside another; write a variance as mean(x**2) - mean(x)**2.")
        self._is_inside_mean = True
        argument = self._convert(node.args[0], depth)
        self._is_inside_mean = False

        spelling = ast.dump(node.args[0])
        if spelling not in self._mean_numbers:
            if len(self.means) == MAX_MEANS:
                raise self._error_at(node, f"the formulas have more than {MAX_MEANS} different means.")
            self._mean_numbers[spelling] = len(self.means)
            self.means.append(argument)
        return leaf("mean", self._mean_numbers[spelling])

    def _error_at(self, node: ast.expr, reason: str) -> InputError:
        # Python counts a node's offset in bytes of UTF-8.
        return self._error_in_column(len(self._text.encode()[: node.col_offset].decode()), reason)

    def _error_in_column(self, column: int, reason: str) -> InputError:
        """Return an error that shows the formula, with an arrow before the character at fault."""
        start = max(0, column - _SHOWN_CHARACTERS // 2)
        end = start + _SHOWN_CHARACTERS
        shown = f"{self._text[start:column]}→{self._text[column:end]}"
        if start > 0:
            shown = f"…{shown}"
        if end < len(self._text):
            shown = f"{shown}…"
        return self._error(f'{self._place}, column {column + 1} of "{printable(shown)}": {reason}')

    def _error(self, message: str) -> InputError:
        return InputError(message, arguments=(self._place.partition("[")[0],))


def _why_not_allowed(node: ast.expr) -> str:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        return "write a power with **, not ^."
    if isinstance(node, ast.Attribute):
        if isinstance(node.value, ast.Name) and node.value.id in ("np", "numpy", "math"):
            return f"write {node.attr} without {node.value.id} before it."
        return f"a formula has no attributes, such as .{node.attr}."
    if isinstance(node, ast.Subscript):
        return "a formula has no indices; the axes have names, such as x1 and x2."
    if isinstance(node, ast.IfExp):
        return "write where(condition, a, b) in place of 'if'."
    if isinstance(node, ast.BoolOp) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)):
        return "a comparison is 1 or 0, so write * for 'and', and max(a, b) for 'or'."
    if isinstance(node, ast.Tuple | ast.List):
        return "a formula has one value. Give a list with a formula for each axis, and write decimals with a point."
    return "a formula may have only numbers, names, + - * / % **, comparisons and functions."
