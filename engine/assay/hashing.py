"""Hashes that are the same on every machine: of names, for random draws, and of contents, for a run's identity."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def key_of(name: str) -> int:
    """A signed 64-bit key."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little", signed=True)


def digest(parts: Iterable[Any]) -> str:
    """SHA-256 of a sequence of texts and buffers; the boundaries between them count."""
    total = hashlib.sha256()
    for part in parts:
        view = memoryview(part.encode() if isinstance(part, str) else part)
        total.update(view.nbytes.to_bytes(8, "little"))
        total.update(view)
    return total.hexdigest()


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
