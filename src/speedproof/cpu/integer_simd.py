"""Vectors of small integers for Numba kernels: products of bytes, and int16 lanes.

They extend `simd`, whose rules hold here too. A *quad* is four bytes in one int32 lane.
"""

import platform

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from speedproof.cpu import llvm
from speedproof.cpu.llvm import INT16, INT32, Definition, Vector, define
from speedproof.cpu.numba_internals import target_features
from speedproof.cpu.simd import LANES

_FEATURES = target_features()
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
_INT8 = ir.IntType(8)
_REGISTER = ir.VectorType(INT32, LANES)
_REGISTER_OF_BYTES = ir.VectorType(_INT8, 4 * LANES)
_REGISTER_OF_SHORTS = ir.VectorType(INT16, 2 * LANES)

# Without an instruction for all four products, x86 adds pairs of bytes' products, and then pairs of those sums.
_TWO_STEPS = {
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
}


@intrinsic
def add_quad_products(_: object, sums: Vector, small: Vector, signed: Vector) -> Definition:
    """Add to each int32 lane of `sums` the dot product of that lane's quads in `small` and `signed`.

    The bytes of `small` must be from 0 to 127, and those of `signed` from -127 to 127. Every processor then gives the
    exact result. The number of lanes must be a multiple of `LANES`.
    """

    def emit(builder: ir.IRBuilder, _: ir.Type, *vectors: ir.Value) -> ir.Value:
        parts = []
        for start in range(0, sums.lanes, LANES):
            registers = [llvm.shuffle(builder, vector, vector, range(start, start + LANES)) for vector in vectors]
            parts.append(_emit_quad_products(builder, *registers))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [llvm.shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return define(sums, [sums, sums, sums], emit)


def _emit_quad_products(builder: ir.IRBuilder, sums: ir.Value, small: ir.Value, signed: ir.Value) -> ir.Value:
    if "+avx512vnni" in _FEATURES or (LANES == 8 and "+avxvnni" in _FEATURES):
        return llvm.call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _REGISTER, sums, small, signed)

    small_bytes = builder.bitcast(small, _REGISTER_OF_BYTES)
    signed_bytes = builder.bitcast(signed, _REGISTER_OF_BYTES)
    if _IS_ARM and "+dotprod" in _FEATURES:
        return llvm.call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _REGISTER, sums, small_bytes, signed_bytes)
    if LANES in _TWO_STEPS:
        first_step, second_step = _TWO_STEPS[LANES]
        pairs = llvm.call(builder, first_step, _REGISTER_OF_SHORTS, small_bytes, signed_bytes)
        ones = _REGISTER_OF_SHORTS([1] * 2 * LANES)
        return builder.add(sums, llvm.call(builder, second_step, _REGISTER, pairs, ones))

    wide = ir.VectorType(INT32, 4 * LANES)
    products = builder.mul(builder.zext(small_bytes, wide), builder.sext(signed_bytes, wide))
    for byte in range(4):
        sums = builder.add(sums, llvm.shuffle(builder, products, products, range(byte, 4 * LANES, 4)))
    return sums


@intrinsic
def shift_right(_: object, vector: Vector, counts: Vector) -> Definition:
    """Shift each int32 lane to the right by its count, filling with zeros."""
    return define(vector, [vector, vector], lambda builder, _, values, counts: builder.lshr(values, counts))


@intrinsic
def to_floats(_: object, vector: Vector) -> Definition:
    """Convert int16 or int32 lanes to float32."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, values: ir.Value) -> ir.Value:
        return builder.sitofp(values, result_type)

    return define(Vector(types.float32, vector.lanes), [vector], emit)


@intrinsic
def to_shorts(_: object, vector: Vector) -> Definition:
    """Convert float32 lanes, which must be in range, to int16. Fractions are dropped."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, values: ir.Value) -> ir.Value:
        return builder.trunc(builder.fptosi(values, ir.VectorType(INT32, vector.lanes)), result_type)

    return define(Vector(types.int16, vector.lanes), [vector], emit)


@intrinsic(prefer_literal=True)
def load_shorts(_: object, start: types.CPointer, offset: types.Integer, lanes: types.Integer) -> Definition | None:
    """Return a constant number of int16 values from `start + offset`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def emit(builder: ir.IRBuilder, result_type: ir.Type, start: ir.Value, offset: ir.Value, _: ir.Value) -> ir.Value:
        return llvm.load(builder, start, offset, result_type)

    return define(Vector(types.int16, lanes.literal_value), [start, types.intp, lanes], emit)


@intrinsic
def integer_maximum(_: object, a: Vector, b: Vector) -> Definition:
    """Return the larger of two integers in each lane."""
    return define(a, [a, a], lambda builder, _, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))


@intrinsic
def sum_integers(_: object, vector: Vector) -> Definition:
    """Return the sum of int16 or int32 lanes, as int32."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, values: ir.Value) -> ir.Value:
        wide = builder.sext(values, ir.VectorType(INT32, vector.lanes))
        return llvm.call(builder, f"llvm.vector.reduce.add.v{vector.lanes}i32", result_type, wide)

    return define(types.int32, [vector], emit)


@intrinsic
def where_above(_: object, a: Vector, b: Vector, chosen: Vector, otherwise: Vector) -> Definition:
    """Return `chosen` in the lanes where `a > b` for two float vectors, and `otherwise` in the rest."""

    def emit(builder: ir.IRBuilder, _: ir.Type, a: ir.Value, b: ir.Value, *choices: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return define(chosen, [a, a, chosen, chosen], emit)
