"""Writing files whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from assay.core.errors import InputError

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` once the block has finished and the bytes are on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its contents move into `path`, a new or empty one, if the block finishes."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already holds other files. Choose a new or empty folder.")
    created, partial = not path.exists(), path / PARTIAL
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from error
    try:
        yield partial
        for entry in list(partial.iterdir()):
            entry.rename(path / entry.name)
    finally:
        shutil.rmtree(partial)
        if created and not any(path.iterdir()):
            path.rmdir()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def as_json(content: object) -> str:
    """Options may have come as NumPy's numbers."""
    return json.dumps(content, indent=2, allow_nan=False, default=lambda value: value.item()) + "\n"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with atomic(path) as partial:
        table.map(as_text).rename(columns=as_text).to_csv(partial, index=False)
