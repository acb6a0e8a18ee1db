"""The random numbers of molecular dynamics, in NumPy. The compiled back ends draw the same ones.

Philox4x32-10 turns a replica's key and the counter (atom, replica, stream, step) into four random words, from which the
Box-Muller transform makes three normal numbers. The atom is counted within its replica. The upper half of a step's
number goes into the stream's word, above its two lowest bits.
"""

import numpy as np
from numpy.typing import ArrayLike

_LOW_WORD = 0xFFFFFFFF


def philox(counter: list[np.ndarray], keys: np.ndarray) -> list[np.ndarray]:
    """Return four 32-bit words for four such words and a 64-bit key. All are arrays of uint64."""
    a, b, c, d = counter
    key0, key1 = keys & _LOW_WORD, keys >> 32
    for _ in range(10):
        left = 0xD2511F53 * a
        right = 0xCD9E8D57 * c
        a, b, c, d = (right >> 32) ^ b ^ key0, right & _LOW_WORD, (left >> 32) ^ d ^ key1, left & _LOW_WORD
        key0 = (key0 + 0x9E3779B9) & _LOW_WORD
        key1 = (key1 + 0xBB67AE85) & _LOW_WORD
    return [a, b, c, d]


def normals(keys: np.ndarray, atoms: ArrayLike, replicas: ArrayLike, stream: int, step: int) -> np.ndarray:
    """Return three standard normal numbers for each of `keys`, as (keys, 3)."""
    counter = (atoms, replicas, stream + 4 * (step >> 32), step & _LOW_WORD)
    words = philox([np.full(len(keys), word, np.uint64) for word in counter], keys)
    a, b, c, d = ((word + 0.5) * 2.0**-32 for word in words)
    first_radius, second_radius = np.sqrt(-2 * np.log(a)), np.sqrt(-2 * np.log(c))
    x = first_radius * np.cos(2 * np.pi * b)
    y = first_radius * np.sin(2 * np.pi * b)
    z = second_radius * np.cos(2 * np.pi * d)
    return np.stack([x, y, z], axis=1)
