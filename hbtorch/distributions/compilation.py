"""The decorator that compiles every Numba function of hbtorch and caches it on disk."""

import hashlib
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted


def compile_kernel(**njit_options: Any) -> Callable[[Callable], Any]:
    """Return ``numba.njit(**njit_options)`` with a disk cache that is optional and never stale.

    Numba validates a cache entry against the function's own file only, although it compiles other
    files' functions and constants into it. The entry is therefore named by a digest of those too.
    Import them by name (``from module import name``). If no cache directory is writable, the
    function is compiled once in each process.

    Args:
        njit_options: Options of ``numba.njit``, other than ``cache``.

    Returns:
        A decorator.
    """

    def compile_function(function: Callable) -> Any:
        function.__qualname__ += "_" + _hash_dependencies(function, njit_options)
        try:
            return njit(cache=True, **njit_options)(function)
        except RuntimeError:  # Numba found no writable cache directory.
            return njit(**njit_options)(function)

    return compile_function


def _hash_dependencies(function: Callable, njit_options: dict[str, Any]) -> str:
    """Hash the options, the function's file, and its module's kernels and numeric constants."""
    options = {
        name: sorted(value) if isinstance(value, set) else value
        for name, value in njit_options.items()
    }
    values = function.__globals__.values()
    kernels = [value.py_func.__qualname__ for value in values if is_jitted(value)]
    numeric = numbers.Number | np.ndarray
    constants = [np.asarray(value).tolist() for value in values if isinstance(value, numeric)]
    path = Path(function.__code__.co_filename)
    source = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(source + repr((options, kernels, constants)).encode()).hexdigest()[:12]


# For innermost loops. "nnan" and "ninf" are absent, so NaN and infinity compare as usual.
compile_inline = compile_kernel(
    nogil=True,
    forceinline=True,
    error_model="numpy",
    fastmath={"contract", "reassoc", "nsz", "arcp"},
)
