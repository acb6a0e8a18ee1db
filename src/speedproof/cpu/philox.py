"""Philox4x32-10 (Salmon et al. 2011): random bits as a function of a counter and a seed.

There is no state, so any thread, or a GPU, can draw the numbers of any item and step by itself.
"""

import numpy as np

from speedproof.cpu.jit import helper

LOW_WORD = np.uint64(0xFFFFFFFF)
_WORD_BITS = np.uint64(32)
_MULTIPLIER0 = np.uint64(0xD2511F53)
_MULTIPLIER1 = np.uint64(0xCD9E8D57)
_KEY_STEP0 = np.uint64(0x9E3779B9)
_KEY_STEP1 = np.uint64(0xBB67AE85)


@helper
def philox(counter0: int, counter1: int, counter2: int, counter3: int, seed: np.uint64) -> tuple[np.uint64, ...]:
    """Return four words for a counter of four words. Each is the low half of a uint64 whose high half is junk."""
    a, b, c, d = np.uint64(counter0), np.uint64(counter1), np.uint64(counter2), np.uint64(counter3)
    key0, key1 = seed, seed >> _WORD_BITS
    for _ in range(10):
        left = _MULTIPLIER0 * (a & LOW_WORD)
        right = _MULTIPLIER1 * (c & LOW_WORD)
        a, b, c, d = (right >> _WORD_BITS) ^ b ^ key0, right, (left >> _WORD_BITS) ^ d ^ key1, left
        key0 = key0 + _KEY_STEP0
        key1 = key1 + _KEY_STEP1
    return a, b, c, d
