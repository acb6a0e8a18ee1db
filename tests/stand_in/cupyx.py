from cupy import _emulator


def empty_pinned(shape, dtype):
    return _emulator.pinned(shape, dtype)
