"""The usual COCO results file, read as a table.

Detectors write every record with the same keys in the same order. With its punctuation translated, such a file is CSV,
which Arrow parses on all cores and with no Python object per box: three times as fast as a JSON parser.
"""

import json
import mmap
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from assay.data.headers import MAX_TEXT_BYTES

_AS_CSV = bytes.maketrans(b"}:{[]\r\n", b"\n,     ")
_PIECE = 2**20
_NUMBERS = {"image_id": pa.int64(), "category_id": pa.int64(), "score": pa.float64()} | dict.fromkeys(
    "xywh", pa.float64()
)


def _parse(piece: bytes, names: list[str]) -> pa.Table:
    """Raises ValueError unless every record has the cells `names`, of which the quoted ones are keys."""
    table = csv.read_csv(
        pa.BufferReader(piece.translate(_AS_CSV)),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(piece) + 1),
        csv.ParseOptions(quote_char=False),
        csv.ConvertOptions(column_types={name: _NUMBERS.get(name, pa.binary()) for name in names}, null_values=[]),
    )
    for name in names:
        if name[:1] in ("", '"') and any(cell.strip() != name.encode() for cell in table[name].unique().to_pylist()):
            raise ValueError("the records differ")
    return table.select(list(_NUMBERS))


def read_uniform_results(path: Path) -> dict[str, np.ndarray] | None:
    """The columns image_id, category_id, score, x, y, w and h; None for any other kind of file."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            if len(text) > MAX_TEXT_BYTES:
                return None
            start, first_end, end = text.find(b"["), text.find(b"}") + 1, text.rfind(b"}") + 1
            if text[: start + 1].strip() != b"[" or text[end:].strip() != b"]":
                return None
            names = [""]
            for key in json.loads(text[start + 1 : first_end]):
                names += [f'"{key}"', *("xywh" if key == "bbox" else [key if key in _NUMBERS else f"other {key}"])]
            cuts = sorted({start + 1, end, *(text.find(b"}", at) + 1 for at in range(first_end, end, _PIECE))})
            # Each later piece begins with the comma after a record; the first gets one too.
            pieces = (slice(*span) for span in pairwise(cuts))
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                table = pa.concat_tables(
                    pool.map(lambda at: _parse(b"," * (at.start == cuts[0]) + text[at], names), pieces)
                )
    except (OSError, ValueError, KeyError):
        return None
    return {name: table[name].to_numpy() for name in _NUMBERS}
