"""The parts of an unfinished run: immutable Parquet files, from which every job carries on."""

import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.store.files import atomic

COMMIT_SECONDS = 7.0
"""With the loop's two seconds, no finished batch stays off the disk for more than ten."""


Piece = Sequence[pa.Table]
"""Tables about the same samples, which each names in its column ``sample``. In a sweep there is one per condition."""

_MOST_UNWRITTEN = 2**27
"""Bytes from which pieces are written without waiting."""


def write_groups(path: Path, tables: Iterable[pa.Table], schema: pa.Schema, group_rows: int) -> None:
    """Write tables as one Parquet file, with nulls for the columns that a table lacks."""
    repeating = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name != "confidence"]
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=repeating, write_statistics=False) as writer:
        for table in tables:
            writer.write_table(pa.concat_tables([schema.empty_table(), table], promote_options="default"), group_rows)


def with_notes(table: pa.Table, notes: Sequence[str]) -> pa.Table:
    """Records that carry what reading has noted so far, so that it reaches other ranks and later starts."""
    return table.append_column(
        "_notes", pa.array(["\n".join(notes), *[""] * (len(table) - 1)][: len(table)], pa.string())
    )


def notes_in(table: pa.Table) -> list[str]:
    texts = table["_notes"].unique().to_pylist() if "_notes" in table.column_names else []
    return [note for text in texts for note in text.splitlines()]


class Parts:
    """Pieces on their way to `folder`, if there is one. A part has a row group for each table of a piece."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.has_written = folder, False
        self._unwritten: list[Piece] = []
        self._bytes, self._committed_at = 0, time.monotonic()

    def read(self, count: int) -> Iterator[Piece]:
        """What earlier starts of the run left, with each of its `count` samples at most once."""
        seen = np.zeros(count, bool)
        for part in sorted(self.folder.glob("*.parquet")) if self.folder else ():
            with pq.ParquetFile(part) as file:
                groups = [file.read_row_group(number) for number in range(file.num_row_groups)]
            tables = [each.select([name for name in each.column_names if not each[name].null_count]) for each in groups]
            new = ~seen[samples := tables[0]["sample"].to_numpy()]
            seen[samples] = True
            if new.any():
                yield tables if new.all() else [table.filter(new) for table in tables]

    def discard(self) -> None:
        self._unwritten = []
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, piece: Piece) -> None:
        if self.folder:
            self._unwritten.append(piece)
            self._bytes += sum(table.nbytes for table in piece)
            if time.monotonic() - self._committed_at >= COMMIT_SECONDS or self._bytes > _MOST_UNWRITTEN:
                self.commit()

    def commit(self) -> None:
        """Write what is new as one part."""
        pieces, self._unwritten, self._bytes = self._unwritten, [], 0
        if self.folder and pieces:
            new = [pa.concat_tables(tables) for tables in zip(*pieces, strict=True)]
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic(self.folder / f"{uuid.uuid4().hex}.parquet") as partial:
                write_groups(partial, new, pa.unify_schemas([table.schema for table in new]), len(new[0]))
            self.has_written = True
        self._committed_at = time.monotonic()
