"""Compiling CUDA source with NVRTC, which needs no driver. What CI compiles is what a GPU loads."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speedproof.device.cache import cached
from speedproof.device.kernel import Kernel
from speedproof.errors import KernelError

# CuPy's own compiler adds -ftz=true, which would flush tiny inputs to zero on the GPU alone.
_OPTIONS = ("--std=c++17", "--ptxas-options=-v")
_USAGE = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads.*?Used (\d+) registers([^\n]*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Usage:
    """What the assembler says one kernel uses."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_bytes: int


def _call(name: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, name)(*arguments)
    if status:
        raise KernelError(f"{name} failed: {status.name}.")
    return results


def architectures() -> list[int]:
    """The compute capabilities that the installed NVRTC compiles for, such as 90."""
    return list(_call("nvrtcGetSupportedArchs")[0])


def _fetch(program: Any, what: str) -> bytes:
    # Not bytes: Python shares those of length 1, which an empty log would overwrite.
    buffer = bytearray(_call(f"nvrtcGet{what}Size", program)[0])
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _compile(kernel: Kernel, target: str) -> tuple[bytes, str]:
    """The binary for a target `sm_*`, or the PTX for `compute_*`; and the compiler's log."""
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={target}")]
    if _call("nvrtcVersion") >= [12, 9]:
        options.append(b"--no-cache")  # Its cache starts the driver, unprobed, and a hit has no log.
    (program,) = _call("nvrtcCreateProgram", kernel.source.encode(), kernel.file_name.encode(), 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except KernelError:
            log = _fetch(program, "ProgramLog").decode(errors="replace").rstrip("\0")
            raise KernelError(f"{kernel.file_name} does not compile for {target}:\n{log}") from None
        code = _fetch(program, "CUBIN" if target.startswith("sm_") else "PTX")
        return code, _fetch(program, "ProgramLog").decode(errors="replace")
    finally:
        _call("nvrtcDestroyProgram", program)


def usage(kernel: Kernel, architecture: int) -> dict[str, Usage]:
    """Registers, memory and spills of every kernel in the same source."""
    found = {}
    for name, stack, stores, loads, registers, rest in _USAGE.findall(_compile(kernel, f"sm_{architecture}")[1]):
        shared = re.search(r"(\d+) bytes smem", rest)
        found[name] = Usage(int(registers), int(shared[1]) if shared else 0, int(stack), int(stores) + int(loads))
    return found


def check(kernel: Kernel) -> None:
    """Raise `KernelError` if NVRTC is installed, and refuses the source."""
    try:
        newest = max(architectures())
    except (ImportError, RuntimeError, OSError):
        return
    _compile(kernel, f"compute_{newest}")


def binary(kernel: Kernel, architecture: int) -> Path:
    """A cached file for the driver to load. A card newer than NVRTC gets PTX, which its driver compiles."""
    older = [known for known in architectures() if known <= architecture]
    if not older:
        raise KernelError(f"this CUDA version has dropped sm_{architecture}; install the cuda12 extra.")
    target, suffix = (f"sm_{architecture}", ".cubin") if architecture in older else (f"compute_{max(older)}", ".ptx")
    ingredients = [kernel.source, target, str(_call("nvrtcVersion")), *_OPTIONS]
    return cached(suffix, ingredients, lambda path: path.write_bytes(_compile(kernel, target)[0]))
