"""A record on the device, and as an Arrow table on the host."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.core.boxes import offsets_of

Record = dict[str, torch.Tensor]
"""One condition's outcome for a batch: a few small tensors with a row per sample, left on the device.

A tensor of (samples, k, columns) is a table for each sample, padded with rows of NaN; or if it is uint8, a text
padded with zeros. A name that starts with an
underscore serves the report alone, and stays out of the samples table.
"""


Pending = Record | Future[Record]
"""A record, or one that the host is still making while the device goes on."""


def _column(pieces: Sequence[torch.Tensor]) -> Any:
    if pieces[0].ndim == 3 and pieces[0].dtype == torch.uint8:
        return pa.array([row.tobytes().rstrip(b"\0") for piece in pieces for row in piece.numpy()], pa.large_string())
    if pieces[0].ndim == 3:
        tables = [piece.numpy() for piece in pieces]
        real = [~np.isnan(table[..., 0]) for table in tables]
        values = np.concatenate([table[rows] for table, rows in zip(tables, real, strict=True)])
        offsets = offsets_of(np.concatenate([rows.sum(axis=1) for rows in real]))
        return pa.LargeListArray.from_arrays(
            offsets, pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        )
    values = torch.cat(list(pieces)).numpy()
    if values.ndim == 1:
        return pa.array(values)
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel())


def as_table(samples: np.ndarray, pieces: Sequence[Record]) -> pa.Table:
    """Records on the host that follow one another, as one table."""
    # Copied into Arrow's own memory: small blocks that last would splinter the heap that torch's large ones use.
    columns = {name: pa.concat_arrays([_column([piece[name] for piece in pieces])]) for name in pieces[0]}
    return pa.table({"sample": pa.array(samples, pa.int32()), **columns})


def matrix(records: pa.Table, name: str) -> np.ndarray:
    """A column that has equally many values for each sample."""
    column = records[name]
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return values.flatten().to_numpy().reshape(len(records), -1)
