"""Moves of eight bytes at a time, which the compiler doesn't find for rows as short as a grid's."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD, _INDEX = ir.IntType(64), ir.IntType(32)


def _word(builder: Any, start: Any, step: Any, row: int) -> Any:
    return builder.bitcast(builder.gep(start, [builder.mul(step, _WORD(row))]), _WORD.as_pointer())


@intrinsic
def transpose_8(_: Any, source: Any, down: Any, target: Any, stride: Any) -> Any:
    """An 8 by 8 block, whose rows are `down` apart in the source and `stride` apart in the target."""

    def build(_: Any, builder: Any, __: Any, given: Any) -> None:
        words = ir.VectorType(_WORD, 8)(ir.Undefined)
        for row in range(8):
            words = builder.insert_element(
                words, builder.load(_word(builder, given[0], given[1], row), align=1), _INDEX(row)
            )
        cells = builder.bitcast(words, ir.VectorType(ir.IntType(8), 64))
        order = ir.VectorType(_INDEX, 64)([at % 8 * 8 + at // 8 for at in range(64)])
        words = builder.bitcast(builder.shuffle_vector(cells, cells, order), words.type)
        for row in range(8):
            builder.store(builder.extract_element(words, _INDEX(row)), _word(builder, given[2], given[3], row), align=1)

    return types.void(source, types.int64, target, types.int64), build


@intrinsic
def move_8(_: Any, source: Any, target: Any, is_reversed: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, given: Any) -> None:
        word = builder.load(builder.bitcast(given[0], _WORD.as_pointer()), align=1)
        word = builder.select(given[2], builder.bswap(word), word)
        builder.store(word, builder.bitcast(given[1], _WORD.as_pointer()), align=1)

    return types.void(source, target, types.boolean), build
