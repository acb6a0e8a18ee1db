"""Explicit vectors for Numba kernels, for loops in which the auto-vectoriser can't keep the sums in registers.

A vector has a constant number of float32, float64 or int32 lanes. It may be wider than a register: LLVM spreads it
over as many as it takes. The operators `+`, `-`, `*`, `/`, `&`, `|` and `<<` work lane by lane on two vectors of the
same type. This is the dot product of two float32 arrays whose length is a multiple of `LANES`:

    sums = splat(0.0, LANES)
    for i in range(0, len(x), LANES):
        sums = multiply_add(load(data_pointer(x), i, LANES), load(data_pointer(y), i, LANES), sums)
    return sum_lanes(sums)

Memory is reached through `pointers`, with offsets in elements. Nothing checks bounds, and nothing needs alignment.
These functions exist only inside compiled code; `llvm` explains how to read their definitions.
"""

import operator
import platform
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from speedproof.cpu import llvm
from speedproof.cpu.llvm import INT16, INT32, INT64, Definition, Vector, define
from speedproof.cpu.numba_internals import target_features
from speedproof.cpu.numba_internals import trailing_zeros as trailing_zeros

_FEATURES = target_features()
_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _register_lanes() -> int:
    # `pair_products` needs the 16-bit instructions of AVX-512, so its foundation alone is not enough.
    if "+avx512bw" in _FEATURES:
        return 16
    if "+avx2" in _FEATURES:
        return 8
    return 4


LANES = _register_lanes()
"""The number of 32-bit lanes in one register of this processor."""
HAS_FLOAT16 = "+f16c" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")
"""Whether `load` can widen float16."""
GATHER_LANES = 8
"""The number of rows that `gather_columns` reads at once."""
DOUBLE_LANES = 8
"""The number of lanes in a float64 vector, on every processor."""

_PAIR_PRODUCTS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd", 4: "llvm.x86.sse2.pmadd.wd"}


# Making vectors, and moving them to and from memory.


@intrinsic(prefer_literal=True)
def splat(_: object, value: types.Number, lanes: types.Integer) -> Definition | None:
    """Return `value` in each of a constant number of lanes: as float32 if it is a float, else as int32."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    element = types.int32
    if isinstance(value, types.Float):
        element = types.float32

    def emit(builder: ir.IRBuilder, result_type: ir.Type, value: ir.Value, _: ir.Value) -> ir.Value:
        return llvm.broadcast(builder, result_type, value)

    return define(Vector(element, lanes.literal_value), [element, lanes], emit)


@intrinsic
def splat_doubles(_: object, value: types.Number) -> Definition:
    """Return `value` in each of `DOUBLE_LANES` float64 lanes."""
    return define(Vector(types.float64, DOUBLE_LANES), [types.float64], llvm.broadcast)


@intrinsic(prefer_literal=True)
def load(_: object, start: types.CPointer, offset: types.Integer, lanes: types.Integer) -> Definition | None:
    """Return a constant number of values from `start + offset`.

    int32 stays int32, and every kind of float arrives as float32. Numba has no float16, so uint16 stands for it.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value
    stored = start.dtype
    element = types.float32
    if stored == types.int32:
        element = types.int32

    def emit(builder: ir.IRBuilder, result_type: ir.Type, start: ir.Value, offset: ir.Value, _: ir.Value) -> ir.Value:
        if stored == types.float64:
            wide = llvm.load(builder, start, offset, ir.VectorType(ir.DoubleType(), count))
            return builder.fptrunc(wide, result_type)
        if stored == types.uint16:
            narrow = llvm.load(builder, start, offset, ir.VectorType(ir.HalfType(), count))
            return builder.fpext(narrow, result_type)
        return llvm.load(builder, start, offset, result_type)

    return define(Vector(element, count), [start, types.intp, lanes], emit)


@intrinsic
def load_doubles(_: object, start: types.CPointer, offset: types.Integer) -> Definition:
    """Return `DOUBLE_LANES` float64 values from `start + offset`."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, start: ir.Value, offset: ir.Value) -> ir.Value:
        return llvm.load(builder, start, offset, result_type)

    return define(Vector(types.float64, DOUBLE_LANES), [start, types.intp], emit)


@intrinsic
def load_scaled_offsets(
    _: object, start: types.CPointer, offset: types.Integer, origin: types.Float, scale: types.Float
) -> Definition:
    """Return `(value - origin) * scale` as float32, for `LANES` float64 values from `start + offset`."""

    def emit(
        builder: ir.IRBuilder, result_type: ir.Type, start: ir.Value, offset: ir.Value, *scalars: ir.Value
    ) -> ir.Value:
        wide_type = ir.VectorType(ir.DoubleType(), LANES)
        origins, scales = (llvm.broadcast(builder, wide_type, scalar) for scalar in scalars)
        # The subtraction is in float64, so that values far from zero keep the digits in which they differ.
        differences = builder.fsub(llvm.load(builder, start, offset, wide_type), origins)
        return builder.fptrunc(builder.fmul(differences, scales), result_type)

    return define(Vector(types.float32, LANES), [start, types.intp, types.float64, types.float64], emit)


@intrinsic
def store(_: object, start: types.CPointer, offset: types.Integer, vector: Vector) -> Definition:
    """Write a vector to `start + offset`, without converting it."""
    return define(types.none, [start, types.intp, vector], lambda builder, _, *values: llvm.store(builder, *values))


@intrinsic
def add_to_int64(_: object, start: types.CPointer, offset: types.Integer, vector: Vector) -> Definition:
    """Add the integer part of each float to the int64 values at `start + offset`."""

    def emit(builder: ir.IRBuilder, _: ir.Type, start: ir.Value, offset: ir.Value, floats: ir.Value) -> None:
        sums_type = ir.VectorType(INT64, vector.lanes)
        sums = llvm.load(builder, start, offset, sums_type)
        llvm.store(builder, start, offset, builder.add(sums, builder.fptosi(floats, sums_type)))

    return define(types.none, [start, types.intp, vector], emit)


@intrinsic(prefer_literal=True)
def gather_columns(
    _: object,
    table: types.CPointer,
    indices: types.CPointer,
    columns: types.Integer,
    out: types.CPointer,
    stride: types.Integer,
) -> Definition | None:
    """Set `out[column * stride + i] = table[indices[i] + column]`, for `GATHER_LANES` uint32 indices.

    `columns` is the constant 2 or 4. Loading rows and shuffling them beats the gather instruction on many processors.
    """
    if not isinstance(columns, types.IntegerLiteral):
        return None
    width = columns.literal_value

    def emit(builder: ir.IRBuilder, _: ir.Type, *arguments: ir.Value) -> None:
        table, indices, _columns, out, stride = arguments
        rows = []
        for i in range(GATHER_LANES):
            index = builder.zext(llvm.load(builder, indices, INT32(i), INT32), stride.type)
            rows.append(llvm.load(builder, table, index, ir.VectorType(table.type.pointee, width)))
        # A shuffle takes two vectors, so join neighbours until two are left. A column is then every width-th lane.
        while len(rows) > 2:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [llvm.shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        for column in range(width):
            values = llvm.shuffle(builder, rows[0], rows[1], range(column, GATHER_LANES * width, width))
            llvm.store(builder, out, builder.mul(stride, stride.type(column)), values)

    return define(types.none, [table, indices, columns, out, types.intp], emit)


@intrinsic
def transpose(
    _: object,
    source: types.CPointer,
    source_stride: types.Integer,
    target: types.CPointer,
    target_stride: types.Integer,
) -> Definition:
    """Copy a square of `LANES` by `LANES` 32-bit values, transposed. A stride is the distance between rows."""

    def emit(builder: ir.IRBuilder, _: ir.Type, *arguments: ir.Value) -> None:
        source, source_stride, target, target_stride = arguments
        row_type = ir.VectorType(ir.FloatType(), LANES)
        rows = []
        for i in range(LANES):
            rows.append(llvm.load(builder, source, builder.mul(source_stride, source_stride.type(i)), row_type))
        # A transpose swaps each value's row number with its lane number. Each round does that for one bit.
        for power in range(LANES.bit_length() - 1):
            bit = 1 << power
            rows = [
                llvm.shuffle(builder, rows[i & ~bit], rows[i | bit], _lanes_after_swap(i, bit)) for i in range(LANES)
            ]
        for i, row in enumerate(rows):
            llvm.store(builder, target, builder.mul(target_stride, target_stride.type(i)), row)

    return define(types.none, [source, types.intp, target, types.intp], emit)


def _lanes_after_swap(row: int, bit: int) -> list[int]:
    """Return where each lane of `row` comes from, in the pair of rows whose numbers differ only in `bit`."""
    sources = []
    for lane in range(LANES):
        source = (lane & ~bit) | (row & bit)
        if lane & bit:
            source += LANES  # From the second row of the pair.
        sources.append(source)
    return sources


# Arithmetic, lane by lane.


def _define_operator(python_operator: Callable[..., object], *, on_floats: str = "", on_integers: str = "") -> None:
    """Make an operator work on two vectors of one type, by the LLVM instructions of these names."""

    @intrinsic
    def apply(_: object, a: Vector, b: Vector) -> Definition:
        instruction = on_integers
        if isinstance(a.element, types.Float):
            instruction = on_floats
        return define(a, [a, b], lambda builder, _, a, b: getattr(builder, instruction)(a, b))

    @overload(python_operator, strict=False)
    def _(a: types.Type, b: types.Type) -> Callable[..., object] | None:
        if isinstance(a, Vector) and a == b:
            return lambda a, b: apply(a, b)
        return None


_define_operator(operator.add, on_floats="fadd", on_integers="add")
_define_operator(operator.sub, on_floats="fsub", on_integers="sub")
_define_operator(operator.mul, on_floats="fmul", on_integers="mul")
_define_operator(operator.truediv, on_floats="fdiv")
_define_operator(operator.and_, on_integers="and_")
_define_operator(operator.or_, on_integers="or_")
_define_operator(operator.lshift, on_integers="shl")


def _define_call(name: str, value_type: types.Type, argument_count: int) -> Definition:
    """Define a call of LLVM's function `name`, whose arguments and result are all of `value_type`."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, *values: ir.Value) -> ir.Value:
        return llvm.call(builder, name, result_type, *values)

    return define(value_type, [value_type] * argument_count, emit)


@intrinsic
def cast_like(_: object, like: types.Number, value: types.Number) -> Definition:
    """Return the scalar `value` in the type of `like`. Numba would otherwise widen float32 at every constant."""
    # The signature makes Numba convert the value, so there is nothing left to emit.
    return define(like, [like, like], lambda _builder, _type, _like, value: value)


@intrinsic
def multiply_add(_: object, a: types.Type, b: types.Type, c: types.Type) -> Definition:
    """Return `a * b + c` for floats or float vectors, in the type of `a`. It is fused where the processor can."""
    if isinstance(a, Vector):
        return _define_call(f"llvm.fmuladd.{a.llvm_suffix}", a, 3)
    return _define_call(f"llvm.fmuladd.f{a.bitwidth}", a, 3)


@intrinsic
def square_root(_: object, vector: Vector) -> Definition:
    """Return the square root of each lane."""
    return _define_call(f"llvm.sqrt.{vector.llvm_suffix}", vector, 1)


@intrinsic
def copy_sign(_: object, magnitude: Vector, sign: Vector) -> Definition:
    """Return the absolute value of `magnitude` with the sign of `sign`, in each lane."""
    return _define_call(f"llvm.copysign.{magnitude.llvm_suffix}", magnitude, 2)


def _define_choice(comparison: str, value_type: types.Type) -> Definition:
    """Define "a if it passes the comparison with b, else b", which is a single instruction on x86."""

    def emit(builder: ir.IRBuilder, _: ir.Type, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)

    return define(value_type, [value_type, value_type], emit)


@intrinsic
def minimum(_: object, a: types.Type, b: types.Type) -> Definition:
    """Return the smaller of two floats or float vectors. Where either is NaN, the result is `b`."""
    return _define_choice("<", a)


@intrinsic
def maximum(_: object, a: types.Type, b: types.Type) -> Definition:
    """Return the larger of two floats or float vectors. Where either is NaN, the result is `b`."""
    return _define_choice(">", a)


def _define_fast_choice(name: str, value_type: types.Float) -> Definition:
    def emit(builder: ir.IRBuilder, result_type: ir.Type, a: ir.Value, b: ir.Value) -> ir.Value:
        result = llvm.call(builder, f"llvm.{name}.{result_type.intrinsic_name}", result_type, a, b)
        result.fastmath.add("fast")
        return result

    return define(value_type, [value_type, value_type], emit)


@intrinsic
def finite_minimum(_: object, a: types.Float, b: types.Float) -> Definition:
    """Return the smaller of two finite scalars, in a form that lets LLVM vectorise a running minimum."""
    return _define_fast_choice("minnum", a)


@intrinsic
def finite_maximum(_: object, a: types.Float, b: types.Float) -> Definition:
    """Return the larger of two finite scalars, in a form that lets LLVM vectorise a running maximum."""
    return _define_fast_choice("maxnum", a)


def _emit_bitcast(builder: ir.IRBuilder, result_type: ir.Type, value: ir.Value) -> ir.Value:
    return builder.bitcast(value, result_type)


@intrinsic
def to_bits(_: object, vector: Vector) -> Definition:
    """Return the bit patterns of a float32 vector, as int32."""
    return define(Vector(types.int32, vector.lanes), [vector], _emit_bitcast)


@intrinsic
def from_bits(_: object, vector: Vector) -> Definition:
    """Return the float32 values whose bit patterns an int32 vector holds."""
    return define(Vector(types.float32, vector.lanes), [vector], _emit_bitcast)


@intrinsic
def is_positive(_: object, vector: Vector) -> Definition:
    """Return 1 in each lane in which an int32 vector is above zero, and 0 in the others."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, values: ir.Value) -> ir.Value:
        zeros = result_type(None)
        return builder.zext(builder.icmp_signed(">", values, zeros), result_type)

    return define(vector, [vector], emit)


@intrinsic
def pair_products(_: object, a: Vector, b: Vector) -> Definition:
    """Read each of `LANES` int32 lanes as two int16, and return `a.low * b.low + a.high * b.high`."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, a: ir.Value, b: ir.Value) -> ir.Value:
        if _X86:
            halves = [builder.bitcast(pairs, ir.VectorType(INT16, 2 * LANES)) for pairs in (a, b)]
            return llvm.call(builder, _PAIR_PRODUCTS[LANES], result_type, *halves)
        # An arithmetic shift to the right extracts the high half with its sign. The low half is moved up first.
        shift = result_type([16] * LANES)
        low = builder.mul(builder.ashr(builder.shl(a, shift), shift), builder.ashr(builder.shl(b, shift), shift))
        high = builder.mul(builder.ashr(a, shift), builder.ashr(b, shift))
        return builder.add(low, high)

    return define(a, [a, b], emit)


# Combining the lanes of a vector.


@intrinsic
def sum_lanes(_: object, vector: Vector) -> Definition:
    """Return the sum of a float vector's lanes. They are added in a fixed order, as a tree."""

    def emit(builder: ir.IRBuilder, _: ir.Type, values: ir.Value) -> ir.Value:
        return builder.extract_element(llvm.add_halves(builder, values, 1), INT32(0))

    return define(vector.element, [vector], emit)


@intrinsic
def sum_lanes_of_four(_: object, a: Vector, b: Vector, c: Vector, d: Vector) -> Definition:
    """Return the sums of four float32 vectors as a vector of four, for little more than the cost of one sum."""

    def emit(builder: ir.IRBuilder, _: ir.Type, a: ir.Value, b: ir.Value, c: ir.Value, d: ir.Value) -> ir.Value:
        # After two rounds, lane i holds a partial sum of vector i % 4, which halving preserves.
        ab = _interleave_sums(builder, a, b, 1)
        cd = _interleave_sums(builder, c, d, 1)
        return llvm.add_halves(builder, _interleave_sums(builder, ab, cd, 2), 4)

    return define(Vector(types.float32, 4), [a, b, c, d], emit)


def _interleave_sums(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, run: int) -> ir.Value:
    """Add neighbouring runs of `run` lanes within each vector. The result has runs from `a` and `b` by turns."""
    lanes = list(range(a.type.count))
    for lane in range(len(lanes)):
        if lane & run:
            lanes[lane] += len(lanes) - run  # The start of the same pair of runs, in `b`.
    partners = [lane + run for lane in lanes]
    return builder.fadd(llvm.shuffle(builder, a, b, lanes), llvm.shuffle(builder, a, b, partners))


@intrinsic
def any_above(_: object, a: Vector, b: Vector) -> Definition:
    """Return 1 if `a > b` in some lane of two float vectors, else 0."""
    mask_type = ir.IntType(a.lanes)

    def emit(builder: ir.IRBuilder, _: ir.Type, a: ir.Value, b: ir.Value) -> ir.Value:
        mask = builder.bitcast(builder.fcmp_ordered(">", a, b), mask_type)
        return builder.zext(builder.icmp_unsigned("!=", mask, mask_type(0)), INT32)

    return define(types.int32, [a, a], emit)


@intrinsic
def mask_within(_: object, vector: Vector, bound: Vector) -> Definition:
    """Return an integer whose bit i is set if `-bound <= vector <= bound` in lane i of two int32 vectors."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, values: ir.Value, bound: ir.Value) -> ir.Value:
        # One unsigned comparison tests both ends: a value below -bound wraps round to a huge number.
        inside = builder.icmp_unsigned("<=", builder.add(values, bound), builder.add(bound, bound))
        return builder.zext(builder.bitcast(inside, ir.IntType(vector.lanes)), result_type)

    return define(types.int64, [vector, bound], emit)
