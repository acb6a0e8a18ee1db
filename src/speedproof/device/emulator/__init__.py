"""The `cuda` back end's host code and kernels, run on the CPU and checked more strictly than hardware does."""

from speedproof.device.emulator.build import find_compiler
from speedproof.device.emulator.device import Emulator

__all__ = ["Emulator", "find_compiler"]
