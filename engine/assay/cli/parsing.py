"""Option values that have a syntax of their own."""

import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.text import as_text


def number(text: str, option: str) -> float:
    """A decimal, or a fraction such as 8/255."""
    try:
        top, slash, bottom = text.partition("/")
        return float(Fraction(top) / Fraction(bottom if slash else 1))
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"{option} takes numbers, such as 0.1 or 8/255, not {text!r}.") from error


def numbers(text: str | None, option: str) -> list[float] | None:
    return None if text is None else [number(part, option) for part in text.split(",")]


def whole_numbers(text: str, option: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"{option} takes whole numbers, not {text!r}.") from error


def sides(text: str | None, option: str) -> int | list[int] | None:
    """``224`` or ``HEIGHTxWIDTH``."""
    if text is None:
        return None
    parts = text.lower().replace(",", "x").split("x")
    if not all(part.strip().isdecimal() for part in parts):
        raise InputError(f"{option} takes a side such as 224, or each side as in 256x192, not {text!r}.")
    return int(text) if len(parts) == 1 else list(map(int, parts))


def slices(text: str | None) -> bool | int | None:
    """``yes``, ``no`` or the number of an axis."""
    if text is None or text in ("yes", "no"):
        return None if text is None else text == "yes"
    if not text.removeprefix("-").isdecimal():
        raise InputError(f"--slices takes yes, no or the number of an axis, not {text!r}.")
    return int(text)


def pairs(texts: Sequence[str] | None, option: str) -> dict[str, str]:
    """Repeated ``NAME=VALUE``."""
    if bad := [text for text in texts or () if "=" not in text]:
        raise InputError(f"{option} takes NAME=VALUE, not {bad[0]!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def listed(texts: Sequence[str] | None) -> list[str] | None:
    """Repeated ``NAME[,NAME...]``."""
    return [name.strip() for text in texts or () for name in text.split(",")] or None


def selection(texts: Sequence[str] | None) -> list[str | dict[str, list[float] | None]] | None:
    """Repeated ``NAME[,NAME...]``, ``NAME@SEVERITY[,SEVERITY...]`` or ``NAME=STRENGTH[,STRENGTH...]``."""
    chosen: list[str | dict[str, list[float] | None]] = []
    for text in texts or ():
        name, equals, strengths = text.partition("=")
        chosen += (
            [{name.strip(): numbers(strengths, name)}]
            if equals
            else [part.strip() for part in re.split(r",(?!\s*\d)", text)]
        )
    return chosen or None


def names_or_file(text: str | None) -> list[str] | Path | None:
    """``a,b,c``, a single name, or the path of a file that lists them."""
    if text is None:
        return None
    if "," not in text and (Path(text).suffix or "/" in text or Path(text).is_file()):
        return Path(text)
    return [name.strip() for name in text.removesuffix(",").split(",")]


def names(text: str | None) -> list[str] | None:
    """The same, with a file's lines in place of its path."""
    if not isinstance(given := names_or_file(text), Path):
        return given
    try:
        return [line.strip() for line in as_text(given.read_bytes()).splitlines() if line.strip()]
    except OSError as error:
        raise InputError(f"--classes takes a,b,c or a file with a name on each line: {error}") from error


def window(texts: Sequence[str] | None) -> Any:
    """Repeated ``NAME`` or ``CENTRE,WIDTH``."""
    windows = [numbers(text, "--window") if "," in text else text for text in texts or ()]
    return windows[0] if len(windows) == 1 else windows or None
