"""Keeps compiled code on disk, under a name that changes with anything that it depends on.

numba tries NUMBA_CACHE_DIR, the package's own folder and the user's cache folder, in that order.
A read-only image without a home has none of them, and falls back to the temporary folder.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from hpc_lens.compile_cache.fingerprint import digest
from hpc_lens.errors import HpcLensError

try:
    from hpc_lens.compile_cache import shared
except ImportError, AttributeError:  # this numba has other internals, so its own cache serves
    SHARED = False
else:
    SHARED = True


def cache_folder(function: Callable[..., Any]) -> Path:
    """Where this function's compiled code goes. If numba has no place for it, it is given one."""
    cached: Any = numba.njit(cache=True)
    try:
        return Path(cached(function).stats.cache_path)
    except RuntimeError:
        numba.config.CACHE_DIR = str(last_resort())  # type: ignore[attr-defined]
        return Path(cached(function).stats.cache_path)


def last_resort() -> Path:
    folder = Path(tempfile.gettempdir(), f"hpc-lens-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # its contents would run as our code
        raise HpcLensError(f"{folder} is another user's. Set NUMBA_CACHE_DIR to a folder of yours")
    return folder


def prepare(function: Callable[..., Any], *context: Any) -> None:
    """Put the digest in the function's name, after which numba names its files and its symbols."""
    function.__qualname__ = f"{function.__name__}_{digest(function, *context)}"
    cache_folder(function)


def keep_on_disk(dispatcher: Any) -> Any:
    """numba's `cache=True`. The digest waits for the first call, when every global exists."""
    compile_now, function = dispatcher.compile, dispatcher.py_func

    def compile_once(signature: Any) -> Any:
        if signature in dispatcher.overloads:  # each kernel that calls this one asks again
            return compile_now(signature)
        prepare(function, signature, dispatcher.targetoptions)
        if not SHARED:
            dispatcher.enable_caching()
            return compile_now(signature)
        with shared.compiling(dispatcher, function):
            return compile_now(signature)

    dispatcher.compile = compile_once
    return dispatcher


def callback_on_disk(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """numba's `cfunc(cache=True)`."""
    prepare(function, signature.return_type, signature.args, options)
    if not SHARED:
        return numba.cfunc(signature, cache=True, **options)(function)
    return shared.callback(function, signature, options)
