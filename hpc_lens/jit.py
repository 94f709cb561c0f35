"""How this package compiles with numba. Compiled code may call and read from any module."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import register_jitable

from hpc_lens.compile_cache import keep_on_disk

# Reassociation lets sums vectorise. Infinities and NaNs keep their meaning.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
# Wrappers that nobody calls would take seconds to compile.
_KERNEL: dict[str, Any] = OPTIONS | {"no_cfunc_wrapper": True}
_NESTED: dict[str, Any] = _KERNEL | {"no_cpython_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on its first call, and keep the machine code on disk."""
    return cast(Function, keep_on_disk(numba.njit(**_KERNEL)(function)))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into each of its callers, so that their loops can vectorise.

    Called from Python, it stays Python.
    """
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def nested[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a large function once for all the kernels that call it. Python cannot."""
    return cast(Function, numba.njit(**_NESTED)(function))
