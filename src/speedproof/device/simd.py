"""Explicit vectors and raw pointers for Numba kernels, where the auto-vectoriser can't keep sums in registers.

A vector may be any constant number of lanes wide: LLVM spreads it over as many registers as that takes.
Nothing here checks bounds.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_X86 = platform.machine().lower() in ("x86_64", "amd64")

LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
"""32-bit lanes in one register of this processor."""
HAS_FLOAT16 = "+f16c" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")
"""Whether `load` can widen float16."""

_I16, _I32 = ir.IntType(16), ir.IntType(32)
_PAIR_PRODUCTS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd", 4: "llvm.x86.sse2.pmadd.wd"}


class Vector(types.Type):
    """Lanes of float32 or int32. `+`, `-`, `*`, `&`, `|` and `<<` take two of a kind."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


def _emits(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic's definition, from `emit(builder, result_type, *arguments)`."""
    return signature, lambda context, builder, _, arguments: emit(
        builder, context.get_value_type(signature.return_type), *arguments
    )


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _load(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer()), align=1)


def _store(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer()), align=1)


def _operator(python: Any, on_floats: str, on_integers: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        name = on_floats if a.element == types.float32 else on_integers
        return _emits(a(a, b), lambda builder, _, x, y: getattr(builder, name)(x, y))

    @overload(python, strict=False)
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None


_operator(operator.add, "fadd", "add")
_operator(operator.sub, "fsub", "sub")
_operator(operator.mul, "fmul", "mul")
_operator(operator.and_, "", "and_")
_operator(operator.or_, "", "or_")
_operator(operator.lshift, "", "shl")


@intrinsic
def pointer(_: Any, address: Any, element: Any) -> Any:
    """The integer `address` as a pointer to `element`. The caller keeps the memory alive."""
    result = types.CPointer(element.instance_type)
    return _emits(result(types.intp, element), lambda builder, kind, at, _: builder.inttoptr(at, kind))


@intrinsic
def advance(_: Any, start: Any, offset: Any) -> Any:
    """The pointer `offset` elements after `start`."""
    return _emits(start(start, types.intp), lambda builder, _, at, by: builder.gep(at, [by]))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading the line at the integer `address` into the second-level cache. Never faults."""

    def emit(builder: Any, nothing: Any, at: Any) -> Any:
        line = builder.inttoptr(at, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))
        return nothing(None)

    return _emits(types.none(types.intp), emit)


@intrinsic(prefer_literal=True)
def load(_: Any, start: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` values at `start + offset`. float64, and float16 held as uint16, arrive as float32."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count, stored = lanes.literal_value, start.dtype

    def emit(builder: Any, kind: Any, at: Any, by: Any, _: Any) -> Any:
        if stored == types.float64:
            return builder.fptrunc(_load(builder, at, by, ir.VectorType(ir.DoubleType(), count)), kind)
        if stored == types.uint16:
            return builder.fpext(_load(builder, at, by, ir.VectorType(ir.HalfType(), count)), kind)
        return _load(builder, at, by, kind)

    result = Vector(types.int32 if stored == types.int32 else types.float32, count)
    return _emits(result(start, types.intp, lanes), emit)


@intrinsic
def store(_: Any, start: Any, offset: Any, vector: Any) -> Any:
    def emit(builder: Any, nothing: Any, at: Any, by: Any, value: Any) -> Any:
        _store(builder, at, by, value)
        return nothing(None)

    return _emits(types.none(start, types.intp, vector), emit)


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane: as float32 if it is a float, else as int32."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    element = types.float32 if isinstance(value, types.Float) else types.int32

    def emit(builder: Any, kind: Any, scalar: Any, _: Any) -> Any:
        first = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
        return _shuffle(builder, first, first, [0] * kind.count)

    return _emits(Vector(element, lanes.literal_value)(element, lanes), emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on floats, fused where the processor can."""
    name = f"llvm.fmuladd.v{a.lanes}f32"
    return _emits(a(a, b, c), lambda builder, kind, *values: _call(builder, name, kind, *values))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a float vector's lanes."""

    def emit(builder: Any, _: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            low, high = (_shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _I32(0))

    return _emits(types.float32(vector), emit)


@intrinsic
def bits(_: Any, vector: Any) -> Any:
    """The bit patterns of a float vector, as int32."""
    result = Vector(types.int32, vector.lanes)
    return _emits(result(vector), lambda builder, kind, value: builder.bitcast(value, kind))


@intrinsic
def positive(_: Any, vector: Any) -> Any:
    """1 in each lane of an int32 vector that is above zero, else 0."""
    return _emits(vector(vector), lambda b, kind, value: b.zext(b.icmp_signed(">", value, kind(None)), kind))


@intrinsic
def within(_: Any, vector: Any, bound: Any) -> Any:
    """An integer with bit i set where -bound <= vector <= bound in lane i."""

    def emit(builder: Any, kind: Any, value: Any, limit: Any) -> Any:
        inside = builder.icmp_unsigned("<=", builder.add(value, limit), builder.add(limit, limit))
        return builder.zext(builder.bitcast(inside, ir.IntType(vector.lanes)), kind)

    return _emits(types.int64(vector, bound), emit)


@intrinsic
def pair_products(_: Any, a: Any, b: Any) -> Any:
    """Read each int32 lane as two int16, and give a.low * b.low + a.high * b.high. One register wide."""

    def emit(builder: Any, kind: Any, x: Any, y: Any) -> Any:
        if _X86:
            halves = ir.VectorType(_I16, 2 * LANES)
            return _call(builder, _PAIR_PRODUCTS[LANES], kind, builder.bitcast(x, halves), builder.bitcast(y, halves))
        shift = kind([16] * LANES)
        low = builder.mul(*(builder.ashr(builder.shl(value, shift), shift) for value in (x, y)))
        return builder.add(low, builder.mul(*(builder.ashr(value, shift) for value in (x, y))))

    return _emits(a(a, b), emit)


@intrinsic
def transpose(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """Copy a square of LANES by LANES 32-bit values, transposed. Strides are between rows, in values."""

    def emit(builder: Any, nothing: Any, start: Any, step: Any, out: Any, out_step: Any) -> Any:
        kind = ir.VectorType(ir.FloatType(), LANES)
        rows = [_load(builder, start, builder.mul(step, step.type(i)), kind) for i in range(LANES)]
        # Each round swaps one bit of the row's number with the same bit of the lane's.
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            low = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
            high = [lane + LANES if lane & bit else lane + bit for lane in range(LANES)]
            rows = [_shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in range(LANES)]
        for i, row in enumerate(rows):
            _store(builder, out, builder.mul(out_step, out_step.type(i)), row)
        return nothing(None)

    return _emits(types.none(source, types.intp, target, types.intp), emit)
