"""Where compiled code is kept, and how many processes that start together compile it once.

numba tries NUMBA_CACHE_DIR, the package's own folder and the user's cache folder, in that order.
A read-only image without a home has none of them, and falls back to the temporary folder.
"""

import fcntl
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from numba.core import caching, ccallback, codegen, config
from numba.core.compiler_lock import global_compiler_lock

from hpc_lens.errors import HpcLensError


class SharedCache(caching.FunctionCache):
    """On a miss it takes the function's lock, and looks again: another process may have won."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            super().__init__(function)
        except RuntimeError:
            config.CACHE_DIR = str(last_resort())  # type: ignore[attr-defined]
            super().__init__(function)
        self.lock_file = Path(self.cache_path, f"{function.__module__}.{function.__name__}.lock")
        self.held = ExitStack()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is None:
            with suppress(OSError):  # without locks, each process compiles for itself
                fcntl.lockf(self.held.enter_context(self.lock_file.open("a")), fcntl.LOCK_EX)
            found = super().load_overload(sig, target_context)
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk must not end a run
            super().save_overload(sig, data)


class SelfContained(codegen.JITCodeLibrary):
    """Machine code that calls only its own copies of other compiled functions.

    numba leaves those copies weak, so a process uses whichever it met first. Each is optimised
    apart and rounds differently, so the run that compiled would draw another chain than later ones.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                function.linkage = "internal"


def last_resort() -> Path:
    folder = Path(tempfile.gettempdir(), f"hpc-lens-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # its contents would run as our code
        raise HpcLensError(f"{folder} is another user's. Set NUMBA_CACHE_DIR to a folder of yours")
    return folder


def keep_on_disk(dispatcher: Any) -> Any:
    """numba's `cache=True`, with the lock and self-contained code."""
    cache = dispatcher._cache = SharedCache(dispatcher.py_func)
    compile_now = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock, cache.held:
            target = dispatcher.targetctx.codegen()
            cache.held.callback(setattr, target, "_library_class", target._library_class)
            target._library_class = SelfContained
            return compile_now(signature)

    dispatcher.compile = compile_once
    return dispatcher


def callback_on_disk(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """numba's `cfunc(cache=True)`, with the lock."""
    callback: Any = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
    callback._cache = SharedCache(function)
    with global_compiler_lock, callback._cache.held:
        callback.compile()
    return callback


def cache_folder() -> Path:
    """Where this module's compiled code would go. Every kernel's goes to the same kind of place."""
    return Path(SharedCache(cache_folder).cache_path)
