"""Calling a compiled program directly, on any values."""

import ctypes

import numpy as np

from speedproof.particles.numerics.constants import TILE

ADDRESS = ctypes.c_void_p
SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.c_int64, ADDRESS, ADDRESS, ADDRESS, ctypes.c_double, ADDRESS, ADDRESS, ADDRESS
)


def run_program(code, columns):
    """Return the one output of a program that reads only columns."""
    count = len(columns[0])
    padded = np.pad(np.array(columns, float), ((0, 0), (0, -count % TILE)))
    tiles = np.ascontiguousarray(padded.reshape(len(columns), -1, TILE).transpose(1, 0, 2))
    results = np.empty((len(tiles), TILE))
    for tile, result in zip(tiles, results, strict=True):
        SIGNATURE(code.address)(TILE, tile.ctypes.data, None, None, 0, None, None, result.ctypes.data)
    return results.ravel()[:count]
