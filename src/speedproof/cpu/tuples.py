"""Tuples of numbers as rows of an array, so that a kernel can take any number of them."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from speedproof.cpu.llvm import INT32, Definition, define


def pack_tuples(tuples: Sequence[tuple[int | float | bool, ...]]) -> np.ndarray:
    """Return a row of int64 for each tuple, for `load_tuple`. A float is stored as its bits.

    A kernel that took a tuple of tuples instead would be compiled again for each length.
    """
    rows = np.zeros((len(tuples), len(tuples[0])), np.int64)
    for column, values in enumerate(zip(*tuples, strict=True)):
        if isinstance(values[0], float):
            rows.view(np.float64)[:, column] = values
        else:
            rows[:, column] = values
    return rows


@intrinsic
def load_tuple(_: object, row: types.CPointer, like: types.BaseTuple) -> Definition:
    """Return the tuple in a row from `pack_tuples`. Its items have the types of those of `like`."""

    def emit(builder: ir.IRBuilder, result_type: ir.Type, row: ir.Value, _: ir.Value) -> ir.Value:
        result = result_type(ir.Undefined)
        for index, item_type in enumerate(result_type.elements):
            item = builder.load(builder.gep(row, [INT32(index)]))
            if item_type == ir.DoubleType():
                item = builder.bitcast(item, item_type)
            else:
                item = builder.trunc(item, item_type)
            result = builder.insert_value(result, item, index)
        return result

    return define(like, [row, like], emit)
