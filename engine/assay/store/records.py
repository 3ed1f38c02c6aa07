"""A run's per-sample records, in memory."""

import numpy as np
import pyarrow as pa

from assay.store.parts import Piece

_LARGE = 2**27
"""Bytes from which a condition's records are worth not holding twice."""

_JOINED, _SMALL = 16, 2**20
"""So many small tables become one, since each has an overhead of some kilobytes."""


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Only screened records have margins, and ranks or restarts may differ in whether they screen."""
    return pa.concat_tables(tables, promote_options="default")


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
    """Tables by condition."""

    def __init__(self, conditions: int) -> None:
        self._tables: list[list[pa.Table]] = [[] for _ in range(conditions)]

    def samples(self) -> np.ndarray:
        """The indices of the samples that are done."""
        return np.concatenate([np.empty(0, np.int32), *(table["sample"].to_numpy() for table in self._tables[0])])

    def add(self, piece: Piece) -> None:
        for kept, table in zip(self._tables, piece, strict=True):
            kept.append(table)
            if (
                table.nbytes < _SMALL
                and len(kept) >= _JOINED
                and sum(map(len, kept[-_JOINED:])) <= _JOINED * len(table)
            ):
                kept[-_JOINED:] = [_joined(kept[-_JOINED:]).combine_chunks()]

    def hand_over(self) -> list[Piece]:
        """Give up everything that is held."""
        pieces, self._tables = list(zip(*self._tables, strict=True)), [[] for _ in self._tables]
        return list(pieces)

    def ordered(self, wanted: np.ndarray | None = None) -> list[pa.Table]:
        """Each condition's table in sample order, each sample once; of the `wanted` samples alone, if given."""
        held = self.samples()
        samples, rows = np.unique(held, return_index=True)
        places = np.full(len(held), -1)
        places[rows] = np.arange(len(rows))
        is_ordered = np.array_equal(held, samples)
        for tables in self._tables:
            if is_ordered and len(tables) == 1 and tables[0]["sample"].num_chunks == 1:
                continue  # As after an earlier call. A copy would hold the records twice.
            table = _joined(tables)
            tables.clear()
            names = table.column_names
            large = [name for name in names if table[name].nbytes > _LARGE and _is_matrix(table[name])]
            chunks, table = {name: table[name].chunks for name in large}, table.drop_columns(large).take(rows)
            for name in large:
                table = table.append_column(name, _moved(chunks.pop(name), places, len(rows)))
            tables.append(table.select(names).combine_chunks())
        chosen = None if wanted is None else np.isin(samples, wanted)
        return [table if chosen is None or chosen.all() else table.filter(chosen) for (table,) in self._tables]
