"""How this package compiles with numba.

Compiled code may call compiled code of its own folder alone: numba's cache watches one file per
function, so the cache name here carries a digest of that folder's other kernels too.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from hpc_lens.compile_cache import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums vectorise. Infinities and NaNs keep their meaning.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
# Wrappers that nobody calls would take seconds to compile.
_KERNEL: dict[str, Any] = OPTIONS | {"no_cfunc_wrapper": True}
_NESTED: dict[str, Any] = _KERNEL | {"no_cpython_wrapper": True}


@cache
def source_digest(folder: Path) -> str:
    """A short hash of the modules in `folder` that hold compiled code."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(s for s in sources if b"hpc_lens.jit" in s)).hexdigest()[:10]


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the machine code on disk."""
    function.__qualname__ += "_" + source_digest(Path(inspect.getfile(function)).parent)
    return cast(Function, keep_on_disk(numba.njit(**_KERNEL)(function)))


def inline(function: Function) -> Function:
    """Compile a function into each of its callers, so that their loops can vectorise.

    Called from Python, it stays Python.
    """
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def nested(function: Function) -> Function:
    """Compile a large function once for all the kernels that call it. Python cannot."""
    return cast(Function, numba.njit(**_NESTED)(function))
