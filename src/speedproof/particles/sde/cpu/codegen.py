"""Translating a program into SIMD machine code, through LLVM. That takes milliseconds, so nothing is kept on disk."""

import functools
from dataclasses import dataclass

from llvmlite import binding, ir

from speedproof.cpu import llvm
from speedproof.cpu.llvm import INT32, INT64
from speedproof.cpu.numba_internals import target_machine
from speedproof.cpu.simd import DOUBLE_LANES
from speedproof.particles.numerics.constants import TILE
from speedproof.particles.sde.formulas.program import Instruction, Program

_DOUBLE = ir.DoubleType()
_DOUBLES = ir.VectorType(_DOUBLE, DOUBLE_LANES)
_BITS = ir.VectorType(INT64, DOUBLE_LANES)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023

_PARAMETERS = {
    "lanes": INT64,
    "columns": _DOUBLE.as_pointer(),
    "scalars": _DOUBLE.as_pointer(),
    "means": _DOUBLE.as_pointer(),
    "time": _DOUBLE,
    "normals": ir.FloatType().as_pointer(),
    "words": INT32.as_pointer(),
    "out": _DOUBLE.as_pointer(),
}
FUNCTION_TYPE = ir.FunctionType(ir.VoidType(), list(_PARAMETERS.values()))
"""A program's function works on the first `lanes` particles of a tile, which must fill whole vectors.

`columns`, `normals`, `words` and `out` have a row of `TILE` for each index. `out` may be `columns`, since a particle's
results are stored only once all are known.
"""

_BUILDER_METHODS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "negative": "fneg",
    "and": "and_",
    "or": "or_",
    "not": "not_",
    "select": "select",
}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "round": "rint",
    "multiply_add": "fma",
    "copy_sign": "copysign",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}


@dataclass(frozen=True)
class MachineCode:
    """A compiled function of `FUNCTION_TYPE`. Its `address` is valid while this object lives."""

    address: int
    engine: binding.ExecutionEngine


@functools.lru_cache(maxsize=64)
def compile_program(program: Program) -> MachineCode:
    """Return the program as machine code for this processor."""
    machine = target_machine()
    module = ir.Module()
    module.triple = machine.triple
    _Translator(ir.Function(module, FUNCTION_TYPE, "run_tile")).translate(program)
    # The code is already vectorised, with nothing computed twice, so it needs none of LLVM's optimising passes.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module), binding.create_context()), machine)
    engine.finalize_object()
    return MachineCode(engine.get_function_address("run_tile"), engine)


class _Translator:
    """Writes the body of a function: the shared instructions once, and then a loop over the tile's vectors."""

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._arguments = dict(zip(_PARAMETERS, function.args, strict=True))
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._first_lane: ir.Value = INT64(0)

    def translate(self, program: Program) -> None:
        builder = self._builder
        values: dict[int, ir.Value] = {}

        def emit_instructions(is_shared: bool) -> None:
            for place, instruction in enumerate(program.instructions):
                if instruction.is_shared == is_shared:
                    values[place] = self._emit(instruction, [values[operand] for operand in instruction.operands])

        emit_instructions(is_shared=True)
        entry = builder.block
        loop, done = self._function.append_basic_block(), self._function.append_basic_block()
        builder.branch(loop)

        builder.position_at_end(loop)
        self._first_lane = builder.phi(INT64)
        emit_instructions(is_shared=False)
        for row, place in enumerate(program.outputs):
            llvm.store(builder, self._arguments["out"], self._offset(row), values[place])
        next_lane = builder.add(self._first_lane, INT64(DOUBLE_LANES))
        self._first_lane.add_incoming(INT64(0), entry)
        self._first_lane.add_incoming(next_lane, loop)
        builder.cbranch(builder.icmp_signed("<", next_lane, self._arguments["lanes"]), loop, done)

        builder.position_at_end(done)
        builder.ret_void()

    def _emit(self, instruction: Instruction, operands: list[ir.Value]) -> ir.Value:
        builder, operation = self._builder, instruction.operation
        if not operands:
            return self._read_input(operation, instruction.number)
        if operation in _BUILDER_METHODS:
            return getattr(builder, _BUILDER_METHODS[operation])(*operands)
        if operation in _INTRINSICS:
            return llvm.call(builder, f"llvm.{_INTRINSICS[operation]}.v{DOUBLE_LANES}f64", _DOUBLES, *operands)
        if operation in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[operation], *operands)
        return self._rearrange_bits(operation, operands[0])

    def _read_input(self, operation: str, index: int) -> ir.Value:
        builder = self._builder
        if operation == "constant":
            return builder.bitcast(_bits(index), _DOUBLES)
        if operation == "time":
            return llvm.broadcast(builder, _DOUBLES, self._arguments["time"])
        if operation in ("scalar", "mean"):
            value = llvm.load(builder, self._arguments[f"{operation}s"], INT64(index), _DOUBLE)
            return llvm.broadcast(builder, _DOUBLES, value)
        if operation == "column":
            return self._load_row("columns", index, _DOUBLE)
        if operation == "normal":
            return builder.fpext(self._load_row("normals", index, ir.FloatType()), _DOUBLES)
        words = builder.uitofp(self._load_row("words", index, INT32), _DOUBLES)
        return builder.fmul(builder.fadd(words, _doubles(0.5)), _doubles(2.0**-32))

    def _rearrange_bits(self, operation: str, value: ir.Value) -> ir.Value:
        """Emit "power_of_two", "mantissa" or "exponent"."""
        builder = self._builder
        # From 2**52 on, floats are 1 apart, so an integer that is added to that number stands in the low bits.
        shift = 2.0**_MANTISSA_BITS
        if operation == "power_of_two":
            biased = builder.bitcast(builder.fadd(value, _doubles(shift + _EXPONENT_BIAS)), _BITS)
            return builder.bitcast(builder.shl(biased, _bits(_MANTISSA_BITS)), _DOUBLES)
        bits = builder.bitcast(value, _BITS)
        if operation == "mantissa":
            fraction = builder.and_(bits, _bits(2**_MANTISSA_BITS - 1))
            return builder.bitcast(builder.or_(fraction, builder.bitcast(_doubles(1), _BITS)), _DOUBLES)
        biased = builder.or_(builder.lshr(bits, _bits(_MANTISSA_BITS)), builder.bitcast(_doubles(shift), _BITS))
        return builder.fsub(builder.bitcast(biased, _DOUBLES), _doubles(shift + _EXPONENT_BIAS))

    def _offset(self, row: int) -> ir.Value:
        return self._builder.add(self._first_lane, INT64(row * TILE))

    def _load_row(self, array: str, row: int, element: ir.Type) -> ir.Value:
        vector = ir.VectorType(element, DOUBLE_LANES)
        return llvm.load(self._builder, self._arguments[array], self._offset(row), vector)


def _doubles(value: float) -> ir.Constant:
    return ir.Constant(_DOUBLES, [float(value)] * DOUBLE_LANES)


def _bits(value: int) -> ir.Constant:
    return ir.Constant(_BITS, [value] * DOUBLE_LANES)
