"""The usual COCO results file, read as a table.

Its records' numbers are picked out as CSV, which Arrow converts on all cores and with no Python object for each box.
Whatever the JSON parser would refuse is left to it, for the message.
"""

import mmap
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv

from assay.core.instance_masks import CodedText
from assay.data.headers import MAX_TEXT_BYTES
from assay_kernels.json_rows import json_rows, run_length_objects
from assay_kernels.run_lengths import Masks

_PIECE = 2**20
_SHORTEST = len('{"image_id":1,"category_id":1,"score":1,"bbox":[1,1,1,1]}')
_KEYS = ("image_id", "category_id", "score", "bbox")
_COLUMNS = dict.fromkeys(_KEYS[:2], pa.int64()) | dict.fromkeys(["score", *"xywh"], pa.float64())
_BETWEEN = re.compile(rb"\}([ \t\r\n]*,[ \t\r\n]*)\{")


def _parse(text: np.ndarray, codes: np.ndarray | None, masks: dict[int, np.ndarray], piece: slice) -> pa.Table:
    """Raises ValueError for anything but whole records with numbers, as a cut within a record leaves.

    With room for their `codes`, the masks' spans and sizes go into `masks`, under the piece's start.
    """
    if (found := json_rows(text[piece], _KEYS, None if codes is None else "segmentation")) is None:
        raise ValueError("not a list of detections")
    rows, spans = found
    # The library checks that it is JSON at all. That holds the GIL, so it goes piece by piece, between the kernels.
    msgspec.json.decode(b"".join([b"[", text[piece].data, b"]"]), type=msgspec.Raw)
    if codes is not None:
        if (sizes := run_length_objects(text[piece], spans, codes[piece])) is None:
            raise ValueError("not run-length codes")
        masks[piece.start] = np.hstack([spans + piece.start, sizes])
    return csv.read_csv(
        pa.BufferReader(rows),
        csv.ReadOptions(column_names=list(_COLUMNS), use_threads=False, block_size=len(rows) + 1),
        csv.ParseOptions(quote_char=False),
        csv.ConvertOptions(column_types=_COLUMNS, null_values=[]),
    )


def _joined(tables: Iterable[pa.Table], most: int) -> dict[str, np.ndarray]:
    """Each table is let go as it comes, for the next to reuse: fresh memory costs more than the copy."""
    columns = {name: np.empty(most, _COLUMNS[name].to_pandas_dtype()) for name in _KEYS[:3]}
    boxes, count = np.empty((most, 4)), 0
    for table in tables:
        for name, column in (*columns.items(), *zip("xywh", boxes.T, strict=True)):
            column[count : count + len(table)] = table[name].to_numpy()
        count += len(table)
    return {name: column[:count] for name, column in (columns | {"xywh": boxes}).items()}


def mentions_masks(path: Path) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return text.find(b'"segmentation"') >= 0
    except (OSError, ValueError):  # Reading the file will say why.
        return False


def read_numeric_results(path: Path, with_masks: bool = False) -> dict[str, Any] | None:
    """The columns image_id, category_id, score, (n, 4) xywh and perhaps masks; None for any other kind of file."""
    try:
        text = np.asarray(np.memmap(path, mode="r"))
        opening, closing = re.match(rb"[ \t\r\n]*\[", text.data), re.search(rb"\][ \t\r\n]*\Z", text[-100:].data)
        if not opening or not closing or len(text) > MAX_TEXT_BYTES:
            return None
        start, pieces = opening.end(), []
        while gap := _BETWEEN.search(text.data, start + _PIECE):
            pieces.append(slice(start, gap.start(1)))
            start = gap.end(1)
        codes, masks = np.empty_like(text) if with_masks else None, dict[int, np.ndarray]()
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            tables = pool.map(partial(_parse, text, codes, masks), [*pieces, slice(start, -len(closing[0]))])
            columns: dict[str, Any] = _joined(tables, len(text) // _SHORTEST)
        if codes is not None:
            codes.setflags(write=False)  # Numba would compile again for another kind of array.
            spans, sizes = np.hsplit(np.vstack([own for _, own in sorted(masks.items())]), 2)
            columns["masks"] = CodedText(Masks(codes, spans.copy()), sizes)
        return columns if np.isfinite(columns["score"].sum() + columns["xywh"].sum()) else None
    except (OSError, ValueError, msgspec.MsgspecError):
        return None
