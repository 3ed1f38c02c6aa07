"""A run's per-sample records: in memory, and as immutable parts in its folder."""

import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.results.files import atomic

COMMIT_SECONDS = 7.0
"""With the loop's two seconds, no finished batch stays off the disk for more than ten."""


class Records:
    """Tables by condition. A part holds every condition of the samples that it names, one row group each."""

    def __init__(self, conditions: int, parts: Path | None) -> None:
        self._tables: list[list[pa.Table]] = [[] for _ in range(conditions)]
        self._parts = parts
        for part in sorted(parts.glob("*.parquet")) if parts else ():
            with pq.ParquetFile(part) as file:
                for condition, tables in enumerate(self._tables):
                    table = file.read_row_group(condition)
                    tables.append(table.select([name for name in table.column_names if not table[name].null_count]))
        self._committed = len(self._tables[0])
        self._committed_at = time.monotonic()

    def samples(self) -> np.ndarray:
        """The indices of the samples that are done."""
        return np.concatenate([np.empty(0, np.int32), *(table["sample"].to_numpy() for table in self._tables[0])])

    def add(self, tables: Sequence[pa.Table]) -> None:
        for kept, table in zip(self._tables, tables, strict=True):
            kept.append(table)
        if time.monotonic() - self._committed_at >= COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Write what is new as one part."""
        if self._parts and len(self._tables[0]) > self._committed:
            new = [pa.concat_tables(tables[self._committed :]) for tables in self._tables]
            with atomic(self._parts / f"{uuid.uuid4().hex}.parquet") as partial:
                write_groups(partial, new, pa.unify_schemas([table.schema for table in new]), len(new[0]))
        self._committed, self._committed_at = len(self._tables[0]), time.monotonic()

    def finish(self) -> list[pa.Table]:
        """Hand over each condition's table, in sample order."""
        samples = self.samples()
        order = None if np.all(np.diff(samples) > 0) else np.argsort(samples)
        conditions = []
        while self._tables:
            table = pa.concat_tables(self._tables.pop(0))
            conditions.append(table.combine_chunks() if order is None else table.take(order))
        return conditions


def write_groups(path: Path, tables: Iterable[pa.Table], schema: pa.Schema, group_rows: int) -> None:
    """Write tables as one Parquet file, with nulls for the columns that a table lacks."""
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(pa.concat_tables([schema.empty_table(), table], promote_options="default"), group_rows)
