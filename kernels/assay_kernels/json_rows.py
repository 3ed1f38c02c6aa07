"""Picks fields out of JSON records and writes them as CSV, for a table reader to convert. On the CPU alone."""

from collections.abc import Sequence

import numpy as np

from assay_kernels.cpu import json_rows as body


def json_rows(text: np.ndarray, keys: Sequence[str], noted: str | None = None) -> tuple[np.ndarray, np.ndarray] | None:
    """A line for each of the objects in uint8 `text`, which commas part; and where each one's `noted` value lies.

    A line has the values of `keys` as they are written, of which the last is a list whose items become cells.
    Other fields are passed over unchecked. None if an object lacks or repeats a key, has an escape in a name, or the
    text is anything but whole objects. It frees the GIL.
    """
    names, out = np.array([noted, *keys] if noted else keys, "S"), np.empty(len(text), np.uint8)
    spans = np.empty((1 + len(text) // len(noted) if noted else 0, 2), np.int64)
    letters = names.view(np.uint8).reshape(len(names), -1)
    length, count = body.json_rows(text, letters, np.strings.str_len(names), out, spans)
    return None if length < 0 else (out[:length], spans[:count].copy())


def run_length_objects(text: np.ndarray, spans: np.ndarray, out: np.ndarray) -> np.ndarray | None:
    """The (n, 2) sizes in objects like ``{"size": [2, 3], "counts": "6"}``; None if any value is something else.

    The counts are written to `out`, which is as long as `text`, and the `spans` become theirs.
    """
    sizes = np.empty_like(spans)
    return sizes if body.run_length_objects(text, spans, sizes, out) else None
