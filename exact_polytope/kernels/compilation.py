"""The decorator that compiles this package's kernels and caches them on disk."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_SOURCE_CHECKSUM = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, with a disk cache if any cache directory is writable."""
    # Numba validates a cache entry against one file, but kernels call those of other files.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        return njit(**options)(function)
