"""Translating an SDE's programs to CUDA. Only operations, indices and the bits of constants reach the source."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.device.kernel import with_includes
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.formulas.program import CONDITIONS, Instruction, Program
from speedproof.particles.sde.step import Programs
from speedproof.particles.sde.types import Sde

# Four particles use all four words of a call of Philox. Two waste half, but need half the registers and half the code.
_MAX_VALUES_FOR_FOUR = 8  # A particle's coordinates and parameters.
_MAX_NOISE_FOR_FOUR = 8
_MAX_INSTRUCTIONS_FOR_FOUR = 400
_MAX_SCALAR_PARAMETERS = 400  # All of a kernel's parameters must fit in 4 KB.

_INPUTS = {
    "time": "common.time",
    "scalar": "common.scalars[{}]",
    "mean": "common.means[{}]",
    "column": "columns[{}]",
    "normal": "normals[{}]",
    "uniform": "uniform_of(words[{}])",
}
# The functions that aren't CUDA's are in kernels/operations.cuh.
OPERATIONS = {
    "add": "add({}, {})",
    "subtract": "subtract({}, {})",
    "multiply": "multiply({}, {})",
    "divide": "{} / {}",
    "negative": "-{}",
    "abs": "fabs({})",
    "sqrt": "sqrt({})",
    "floor": "floor({})",
    "round": "rint({})",
    "multiply_add": "fma({}, {}, {})",
    "copy_sign": "copysign({}, {})",
    "power_of_two": "power_of_two({})",
    "mantissa": "mantissa_of({})",
    "exponent": "exponent_of({})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "!{}",
    "select": "{} ? {} : {}",
}
"""The CUDA text of each basic operation."""

_PROGRAM_PARAMETERS = (
    "const Common& common, const double* columns, const float* normals, const unsigned* words, double* out"
)


@dataclass(frozen=True)
class Model:
    """All that a kernel's source depends on. It has no value of a parameter, no dt, and no count or number of steps."""

    step: Program
    mean_terms: Program
    observe: Program
    axes: int
    parameters: int
    """The number of those that differ between particles."""
    scalars: int
    averages: int

    @classmethod
    def of(cls, sde: Sde, programs: Programs) -> Self:
        """Return the model of an SDE with these programs."""
        return cls(
            step=programs.step,
            mean_terms=programs.mean_terms,
            observe=programs.observe,
            axes=sde.ndim,
            parameters=len(sde.particle_parameters),
            scalars=len(programs.scalars),
            averages=len(sde.averages),
        )

    @functools.cached_property
    def noise_count(self) -> int:
        """The random numbers of one particle's step."""
        return len(self.step.inputs("normal") + self.step.inputs("uniform"))

    @property
    def particles_per_thread(self) -> int:
        """How many particles a thread keeps in its registers."""
        instructions = len(self.step.instructions) + len(self.mean_terms.instructions)
        is_small = self.axes + self.parameters <= _MAX_VALUES_FOR_FOUR and self.noise_count <= _MAX_NOISE_FOR_FOUR
        if is_small and instructions <= _MAX_INSTRUCTIONS_FOR_FOUR:
            return 4
        return 2

    @property
    def threads(self) -> int:
        """The threads of a block, which has one tile."""
        return TILE // self.particles_per_thread


@functools.lru_cache(maxsize=64)
def advance_kernel(model: Model) -> Kernel:
    """Return the kernel of kernels/coupled.cuh if there are means, and else that of kernels/independent.cuh."""
    mean_count = len(model.mean_terms.outputs) - 1
    normal_rows, uniform_rows = model.step.inputs("normal"), model.step.inputs("uniform")
    constants = {
        "AXES": model.axes,
        "PARAMETERS": model.parameters,
        "MEANS": mean_count,
        "AVERAGES": model.averages,
        "MARGINALS": len(model.observe.outputs) - model.averages,
        "PARTICLES_PER_THREAD": model.particles_per_thread,
        "NORMAL_ROWS": sum(1 << row for row in normal_rows),
        "UNIFORM_ROWS": sum(1 << row for row in uniform_rows),
        "NOISE_ROWS": 1 + max(normal_rows + uniform_rows, default=0),
    }
    kind = "independent"
    if mean_count:
        kind = "coupled"
    lines = [
        _file_text("operations.cuh"),
        '#line 1 "generated"',
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        *_scalar_macros(model.scalars),
        *_function("step", model.step),
        *_function("mean_terms", model.mean_terms),
        *_function("observe", model.observe),
        _file_text(f"{kind}.cuh"),
    ]
    return Kernel("\n".join(lines), f"advance_{kind}")


def scalar_arguments(device: Device, scalars: np.ndarray) -> list[object]:
    """Return the kernel's last arguments: each scalar, and then an array of any that its parameters can't hold."""
    further = None
    if len(scalars) > _MAX_SCALAR_PARAMETERS:
        further = device.upload(scalars[_MAX_SCALAR_PARAMETERS:])
    return [*scalars[:_MAX_SCALAR_PARAMETERS].tolist(), further]


def _scalar_macros(count: int) -> list[str]:
    names = [f"scalar{index}" for index in range(min(count, _MAX_SCALAR_PARAMETERS))]
    parameters = [*(f"double {name}" for name in names), "const double* further_scalars"]
    names += [f"further_scalars[{index}]" for index in range(count - len(names))]
    return [f"#define SCALAR_PARAMETERS {', '.join(parameters)}", f"#define SCALAR_NAMES {', '.join(names)}"]


@functools.cache
def _file_text(name: str) -> str:
    return f'#line 1 "{name}"\n' + with_includes(Path(__file__).parent / "kernels" / name)


def _function(name: str, program: Program) -> list[str]:
    """Return the lines of a program's function, for one particle.

    It is inlined for each of a thread's particles, and the compiler then computes the shared instructions only once.
    """
    lines = [f"DEVICE void {name}({_PROGRAM_PARAMETERS}) {{"]
    for place, instruction in enumerate(program.instructions):
        c_type = "double"
        if instruction.operation in CONDITIONS:
            c_type = "bool"
        lines.append(f"    const {c_type} v{place} = {_value(instruction)};")
    lines += [f"    out[{row}] = v{place};" for row, place in enumerate(program.outputs)]
    return [*lines, "}"]


def _value(instruction: Instruction) -> str:
    if instruction.operation == "constant":
        return f"from_bits({instruction.number % 2**64:#018x}ull)"
    if not instruction.operands:
        return _INPUTS[instruction.operation].format(instruction.number)
    return OPERATIONS[instruction.operation].format(*(f"v{place}" for place in instruction.operands))
