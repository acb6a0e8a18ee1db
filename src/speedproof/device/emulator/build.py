"""Compiling an unchanged `.cu` file for the CPU.

The compiler's sanitizer options make it call a hook before every memory access and on every undefined
integer operation. Their own libraries are not linked: `checks.h` supplies hooks that know CUDA's rules.
"""

import ctypes
import functools
import itertools
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from speedproof.device import nvrtc
from speedproof.device.cache import cached
from speedproof.device.kernel import Kernel, launch_bounds, signatures, without_comments
from speedproof.errors import DeviceError, KernelError

NO_COMPILER = "the emulator needs a C++ compiler; install g++ or clang++, or name one in CXX"
_HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-w", f"-I{_HERE}"]
_HOOKS = ["-O1", "-fsanitize=thread,alignment,signed-integer-overflow,integer-divide-by-zero"]
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\s*\(\s*\d+\s*\))?([\w\s]+?)\s(\w+)\s*\[\s*\]\s*;")
_STATIC_SHARED = re.compile(r"(?:static\s+)?__shared__([^;]+);")


def find_compiler() -> str | None:
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++", "c++"]
    return next(filter(None, map(shutil.which, names)), None)


def _translate(kernel: Kernel) -> str:
    """The source, with shared variables moved to memory that is checked, and a caller for each kernel."""
    slots = itertools.count(1)

    def static(match: re.Match[str]) -> str:
        slot = next(slots)
        declarators = re.sub(r"\[[^\]]*\]", "", match[1]).split(",")
        names = ", ".join(re.findall(r"\w+", declarator)[-1] for declarator in declarators)
        kind = f"emu_shared_{slot}"
        return (
            f'struct {kind} {{{match[1]};}}; auto& [{names}] = *({kind}*)emu_shared({slot}, sizeof({kind}), "{names}");'
        )

    code = _DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)emu_dynamic_shared();", without_comments(kernel.source))
    lines = ['#include "cuda.h"', f"#line 1 {json.dumps(kernel.file_name)}", _STATIC_SHARED.sub(static, code)]
    lines += [
        f'extern "C" EMU_UNCHECKED void emu_call_{name}(void** values) {{ emu_call({name}, values); }}'
        for name in signatures(kernel.source)
    ]
    lines += [
        f'extern "C" const int emu_bounds_{name}[] = {{{bounds}}};'
        for name, bounds in launch_bounds(kernel.source).items()
    ]
    return "\n".join(lines)


def _run(command: list[str | Path], what: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise KernelError(f"{what} does not compile for the emulator:\n{done.stderr[:4000]}")


_loaded: dict[str, ctypes.CDLL] = {}


@functools.cache
def _runtime(compiler: str) -> tuple[Path, list[str]]:
    """The scheduler and the checks, compiled; and what identifies that build."""
    version = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False).stdout
    sources = [path.read_text() for path in sorted([*_HERE.glob("*.h"), *_HERE.glob("*.cpp")])]
    identity = [version, platform.machine(), *_FLAGS[:-1], *_HOOKS, *sources]
    command: list[str | Path] = [compiler, *_FLAGS, "-O2", "-c", _HERE / "runtime.cpp", "-o"]
    return cached(".o", identity, lambda path: _run([*command, path], "the runtime")), identity


def load(kernel: Kernel) -> ctypes.CDLL:
    """The library for the source that holds `kernel`, built once and cached."""
    if kernel.source not in _loaded:
        compiler = find_compiler()
        if compiler is None:
            raise DeviceError(f"{NO_COMPILER}.")
        runtime, identity = _runtime(compiler)
        code = _translate(kernel)

        def link(path: Path) -> None:
            nvrtc.check(kernel)  # A host compiler takes code that a GPU's refuses.
            with tempfile.TemporaryDirectory() as folder:
                source, compiled = Path(folder, "kernel.cpp"), Path(folder, "kernel.o")
                source.write_text(code, encoding="utf-8")
                _run([compiler, *_FLAGS, *_HOOKS, "-c", source, "-o", compiled], kernel.file_name)
                own_symbols = ["-Wl,-Bsymbolic", "-ldl"] if platform.system() == "Linux" else []
                _run([compiler, "-shared", compiled, runtime, *own_symbols, "-o", path], kernel.file_name)

        library = ctypes.CDLL(str(cached(".so", [code, *identity], link)))
        library.emu_launch.restype = ctypes.c_char_p
        _loaded[kernel.source] = library
    return _loaded[kernel.source]
