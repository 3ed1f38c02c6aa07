"""How Numba bodies are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def _compile(function: Callable[..., Any], fastmath: set[str]) -> Any:
    # Numba notices edits to a function's own file only. The cache is filed by name, so the name covers every file.
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return numba.njit(function, cache=True, fastmath=fastmath, **_OPTIONS)
    except RuntimeError:  # No writable cache folder, as in a read-only container.
        return numba.njit(function, fastmath=fastmath, **_OPTIONS)


def jit(function: Callable[..., Any]) -> Any:
    """Compile for finite pixels: multiply-adds may fuse, and min and max need not look for NaN."""
    return _compile(function, {"contract", "nnan", "nsz"})


def exact_jit(function: Callable[..., Any]) -> Any:
    """Compile for finite values, rounding every operation as IEEE 754 does."""
    return _compile(function, {"nnan", "nsz"})
