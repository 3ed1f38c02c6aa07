"""Hashes that are the same on every machine: of names, for random draws, and of contents, for a run's identity."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any


def key_of(name: str) -> int:
    """A signed 64-bit key."""
    return int.from_bytes(
        hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=8).digest(), "little", signed=True
    )


def digest(parts: Iterable[Any]) -> str:
    """SHA-256 of a sequence of texts and buffers; the boundaries between them count."""
    total = hashlib.sha256()
    for part in parts:
        view = memoryview(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
        total.update(view.nbytes.to_bytes(8, "little"))
        total.update(view)
    return total.hexdigest()


def file_digest(path: str | Path, most: float = math.inf) -> str:
    """A file's SHA-256. A file of over `most` bytes will be refused anyway, so its size stands in for its hash."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each of many files is slow
        if (size := os.fstat(file.fileno()).st_size) > most:
            return str(size)
        return (hashlib.sha256(file.read()) if size < 2**22 else hashlib.file_digest(file, "sha256")).hexdigest()


def deferred(slow_hash: Callable[[], str | None], quick_check: Callable[[], object]) -> Callable[[], str | None]:
    """A function that hashes on its first call. It returns None if `quick_check` shows a change in the meantime."""
    before = quick_check()
    return cache(lambda: hashed if (hashed := slow_hash()) and quick_check() == before else None)
