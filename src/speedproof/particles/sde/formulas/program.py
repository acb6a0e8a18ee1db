"""Programs: expressions as a plain list of basic operations, ready to be translated for a CPU or a GPU.

Beside the inputs that `Expression` lists, these are the basic operations. Each is exact or correctly rounded, so a
translation that neither fuses nor reorders them gives the same bits everywhere.

- "add", "subtract", "multiply", "divide", "negative", "abs", "sqrt", "floor".
- "round": to the nearest integer, and to the even one at a tie.
- "multiply_add": a * b + c, rounded once.
- "copy_sign": the size of a, with the sign of b.
- "power_of_two": 2**n, for an integer n from -1022 to 1023. For any other n it is some float, and never a fault.
- "mantissa" and "exponent": the m in [1, 2) and the e for which a positive, normal float is m * 2**e.
- "less", "less_equal", "equal": conditions, which are false for a NaN. "and", "or" and "not" combine them.
- "select": b if the condition a holds, else c.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from speedproof.particles.sde.formulas.elementary import EXPANSIONS
from speedproof.particles.sde.formulas.expression import Expression, fold

CONDITIONS = ("less", "less_equal", "equal", "and", "or", "not")
"""The operations whose result is true or false."""

_PARTICLE_INPUTS = ("column", "normal", "uniform")


class Instruction(NamedTuple):
    """One basic operation."""

    operation: str
    operands: tuple[int, ...]
    """The places of earlier instructions."""
    number: int
    """An input's number. For a constant, the bits of its float64, which tell -0 from 0 and equal a NaN's."""
    is_shared: bool
    """Whether the result is the same for all particles, so that it can be computed once."""


@dataclass(frozen=True)
class Program:
    """Instructions, each after its operands. Equal programs compare equal, so a program is the key of its code."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    """The places of the results."""

    def inputs(self, operation: str) -> list[int]:
        """Return the numbers of the inputs of one kind, such as "normal", that the program reads."""
        return sorted(instruction.number for instruction in self.instructions if instruction.operation == operation)


def build_program(outputs: Sequence[Expression]) -> Program:
    """Return a program that computes `outputs`. A part that occurs twice is computed once."""
    places: dict[Instruction, int] = {}
    is_shared: list[bool] = []

    def add_instruction(part: Expression, operands: list[int]) -> int:
        index = part.index
        if part.operation == "constant":
            index = int(np.float64(part.value).view(np.int64))
        shared = part.operation not in _PARTICLE_INPUTS and all(is_shared[operand] for operand in operands)
        instruction = Instruction(part.operation, tuple(operands), index, shared)
        if instruction not in places:
            places[instruction] = len(places)
            is_shared.append(shared)
        return places[instruction]

    output_places = fold(fold(outputs, _expand), add_instruction)
    return Program(tuple(places), tuple(output_places))


def _expand(part: Expression, operands: list[Expression]) -> Expression:
    if part.operation in EXPANSIONS:
        return EXPANSIONS[part.operation](*operands)
    return replace(part, operands=tuple(operands))
