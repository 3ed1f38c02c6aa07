"""Picks fields out of JSON records and writes them as CSV, for a table reader to convert. On the CPU alone."""

from collections.abc import Sequence

import numpy as np

from assay_kernels.cpu import json_rows as body


def json_rows(text: np.ndarray, keys: Sequence[str]) -> np.ndarray | None:
    """A line for each of the objects in uint8 `text`, which commas part. It frees the GIL.

    A line has the values of `keys` as they are written, of which the last is a list whose items become cells.
    Other fields are passed over unchecked. None if an object lacks or repeats a key, has an escape in a name, or the
    text is anything but whole objects.
    """
    names, out = np.array(keys, "S"), np.empty(len(text), np.uint8)
    length = body.json_rows(text, names.view(np.uint8).reshape(len(keys), -1), np.strings.str_len(names), out)
    return None if length < 0 else out[:length]
