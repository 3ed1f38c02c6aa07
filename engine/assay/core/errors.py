"""The error for bad input, and the phrases that its messages share."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from itertools import islice
from types import ModuleType


class InputError(ValueError):
    """Something the caller gave is wrong or ambiguous. The message names the cause and the fix."""


class DataChanged(InputError):
    """The data changed during a run, so none of the run's records can be trusted."""


def listing(items: Collection[object], most: int = 8) -> str:
    """``a, b, c and 5 more``."""
    shown = ", ".join(map(str, islice(items, most)))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`; it suggests the nearest."""
    names = list(known)
    nearest = [own for own in names if own.endswith(f"_{name}")][:3] or difflib.get_close_matches(
        str(name).lower(), names, n=1
    )
    hint = f"Did you mean {' or '.join(map(repr, nearest))}?" if nearest else f"Choose from {listing(names, 40)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def check_choice(kind: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(kind, name, known)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'{module} is not installed. In Assay\'s checkout, run: pip install ".[{extra}]"') from error


def out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. torch has an exception class for that on a GPU, and only a message on the host."""
    kind = type(error).__name__
    return isinstance(error, MemoryError) or kind == "OutOfMemoryError" or "can't allocate memory" in str(error)
