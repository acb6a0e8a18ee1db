"""The chemical formulas of a command's input. They are always printed, so that a wrong element shows at once."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ase import Atoms

_MAX_FORMULAS = 5


@dataclass
class Formulas:
    """How many structures have each of the first few formulas, how many have others, and the elements of all."""

    counts: dict[str, int] = field(default_factory=dict)
    others: int = 0
    elements: list[str] = field(default_factory=list)

    def add(self, atoms: "Atoms") -> None:
        """Count one structure."""
        formula, symbols = _describe(atoms.numbers.astype(np.int64).tobytes())
        self.elements = sorted({*self.elements, *symbols})
        if formula in self.counts or len(self.counts) < _MAX_FORMULAS:
            self.counts[formula] = self.counts.get(formula, 0) + 1
        else:
            self.others += 1

    def __str__(self) -> str:
        if len(self.counts) == 1:
            return f"formula: {next(iter(self.counts))}"
        text = "formulas: " + ", ".join(f"{formula} ({count:,})" for formula, count in self.counts.items())
        if self.others:
            text += f" and {self.others:,} more; elements: {', '.join(self.elements)}"
        return text


@functools.lru_cache(maxsize=1)  # The frames of a trajectory have the same atoms.
def _describe(numbers: bytes) -> tuple[str, list[str]]:
    from ase.symbols import Symbols

    symbols = Symbols(np.frombuffer(numbers, np.int64))
    return symbols.get_chemical_formula() or "no atoms", list(symbols.species())
