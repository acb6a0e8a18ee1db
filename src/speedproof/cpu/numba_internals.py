"""Every use of a name or behaviour that Numba and llvmlite don't document.

`pyproject.toml` has an upper bound on Numba's version for the sake of this file. Before raising that bound, run
`tests/cpu/`, which exercises each name here.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeGuard

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

Context: TypeAlias = BaseContext
"""What Numba passes to an intrinsic's code generator, to translate Numba's types into LLVM's."""

BYTE_POINTER = cgutils.voidptr_t

WITHOUT_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Options of `njit` for a function that only compiled code calls. They save the time to compile its entry points."""


def target_features() -> list[str]:
    """Return the processor features that Numba compiles for, such as "+avx2". `NUMBA_CPU_FEATURES` overrides them."""
    _triple, _processor, features = cpu_target.target_context.codegen().magic_tuple()
    return features.split(",")


def target_machine() -> binding.TargetMachine:
    """Return a new description of the processor that Numba compiles for. An LLVM engine takes it over."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return binding.Target.from_triple(triple).create_target_machine(cpu=processor, features=features, jit=True)


def add_to_cache_name(function: Callable[..., object], suffix: str) -> None:
    """Make Numba keep `function` in a cache file whose name includes `suffix`. Call this before `njit`."""
    function.__qualname__ += f"_{suffix}"


def is_cached_kernel(value: object) -> TypeGuard[Dispatcher]:
    """Return whether `value` is a function that was compiled with `cache=True`."""
    return issubclass(type(value), Dispatcher) and value.stats.cache_path is not None  # type: ignore[attr-defined]


def llvm_type(context: Context, numba_type: types.Type) -> ir.Type:
    """Return the LLVM type that holds a value of `numba_type`."""
    return context.get_value_type(numba_type)


def array_data(context: Context, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> ir.Value:
    """Return the pointer to the first element of an array."""
    return context.make_array(array_type)(context, builder, array).data


def declare_function(module: ir.Module, name: str, result: ir.Type, parameters: Sequence[ir.Type]) -> ir.Function:
    """Return the function of this name in `module`, declaring it first if necessary."""
    return cgutils.get_or_insert_function(module, ir.FunctionType(result, parameters), name)


@contextmanager
def limit_numba_threads(count: int) -> Iterator[None]:
    """Limit the threads of `parallel=True` functions within the block, if the caller's code has started them."""
    # Numba's public `get_num_threads` would start the threads, after which the process can't fork safely.
    parallel = sys.modules.get("numba.np.ufunc.parallel")
    if parallel is None or not getattr(parallel, "_is_initialized", False):
        yield
        return

    previous = parallel.get_num_threads()
    parallel.set_num_threads(min(count, parallel.NUM_THREADS))
    try:
        yield
    finally:
        parallel.set_num_threads(previous)
