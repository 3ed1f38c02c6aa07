"""A run's per-sample records: in memory, and as immutable parts in its folder."""

import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.store.files import atomic

COMMIT_SECONDS = 7.0
"""With the loop's two seconds, no finished batch stays off the disk for more than ten."""

_LARGE = 2**27
"""Bytes from which a condition's records are worth not holding twice."""

_JOINED = 16
"""So many small tables become one, since each has an overhead of some kilobytes."""

Piece = Sequence[pa.Table]
"""A table for each condition, all about the same samples."""


def _is_matrix(column: pa.ChunkedArray) -> bool:
    return pa.types.is_large_list(column.type) and pa.types.is_primitive(column.type.value_type)


def _moved(chunks: list[pa.Array], places: np.ndarray, count: int) -> pa.Array:
    """Put each row of a matrix at its place, or nowhere for -1, letting go of the chunks as they are copied."""
    first = chunks[0].flatten().to_numpy()
    rows, at, unreleased = np.empty((count, len(first) // len(chunks[0])), first.dtype), 0, 0
    while chunks:
        chunk = chunks.pop(0)
        own, at, unreleased = places[at : at + len(chunk)], at + len(chunk), unreleased + chunk.nbytes
        rows[own[own >= 0]] = chunk.flatten().to_numpy().reshape(len(own), -1)[own >= 0]
        if unreleased > _LARGE:
            unreleased = 0
            pa.default_memory_pool().release_unused()
    return pa.LargeListArray.from_arrays(np.arange(count + 1) * rows.shape[1], rows.ravel())


class Records:
    """Tables by condition. A part holds every condition of the samples that it names, one row group each."""

    def __init__(self, conditions: int, parts: Path | None) -> None:
        self._tables: list[list[pa.Table]] = [[] for _ in range(conditions)]
        self._unwritten: list[Piece] = []
        self._parts, self._committed_at = parts, time.monotonic()

    def restore(self) -> None:
        """Take in the parts that earlier starts of the run left."""
        for part in sorted(self._parts.glob("*.parquet")) if self._parts else ():
            with pq.ParquetFile(part) as file:
                groups = map(file.read_row_group, range(len(self._tables)))
                self.keep(
                    [each.select([name for name in each.column_names if not each[name].null_count]) for each in groups]
                )

    def samples(self) -> np.ndarray:
        """The indices of the samples that are done."""
        return np.concatenate([np.empty(0, np.int32), *(table["sample"].to_numpy() for table in self._tables[0])])

    def keep(self, piece: Piece) -> None:
        """Hold records that are on the disk already, or are another rank's to write."""
        for kept, table in zip(self._tables, piece, strict=True):
            kept.append(table)
            if len(kept) >= _JOINED and sum(map(len, kept[-_JOINED:])) <= _JOINED * len(table):
                kept[-_JOINED:] = [pa.concat_tables(kept[-_JOINED:]).combine_chunks()]

    def add(self, piece: Piece) -> None:
        self.keep(piece)
        self._unwritten += [piece] if self._parts else []
        if time.monotonic() - self._committed_at >= COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Write what is new as one part."""
        pieces, self._unwritten = self._unwritten, []
        if self._parts and pieces:
            new = [pa.concat_tables(tables) for tables in zip(*pieces, strict=True)]
            self._parts.mkdir(parents=True, exist_ok=True)
            with atomic(self._parts / f"{uuid.uuid4().hex}.parquet") as partial:
                write_groups(partial, new, pa.unify_schemas([table.schema for table in new]), len(new[0]))
        self._committed_at = time.monotonic()

    def hand_over(self) -> list[Piece]:
        """Give up everything that is held."""
        pieces, self._tables = list(zip(*self._tables, strict=True)), [[] for _ in self._tables]
        return list(pieces)

    def ordered(self, wanted: np.ndarray | None = None) -> list[pa.Table]:
        """Each condition's table in sample order, each sample once; of the `wanted` samples alone, if given."""
        if sum(table.nbytes for table in self._tables[0]) > _LARGE:
            self.commit()  # Scoring so much takes a while.
        held = self.samples()
        samples, rows = np.unique(held, return_index=True)
        places = np.full(len(held), -1)
        places[rows] = np.arange(len(rows))
        for tables in self._tables:
            table = pa.concat_tables(tables)
            tables.clear()
            names = table.column_names
            large = [name for name in names if table[name].nbytes > _LARGE and _is_matrix(table[name])]
            chunks, table = {name: table[name].chunks for name in large}, table.drop_columns(large).take(rows)
            for name in large:
                table = table.append_column(name, _moved(chunks.pop(name), places, len(rows)))
            tables.append(table.select(names).combine_chunks())
        chosen = None if wanted is None else np.isin(samples, wanted)
        return [table if chosen is None or chosen.all() else table.filter(chosen) for (table,) in self._tables]


def write_groups(path: Path, tables: Iterable[pa.Table], schema: pa.Schema, group_rows: int) -> None:
    """Write tables as one Parquet file, with nulls for the columns that a table lacks."""
    repeating = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name != "confidence"]
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=repeating, write_statistics=False) as writer:
        for table in tables:
            writer.write_table(pa.concat_tables([schema.empty_table(), table], promote_options="default"), group_rows)
