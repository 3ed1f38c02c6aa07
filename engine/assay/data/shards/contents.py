"""The encoded images of one column, by row, wherever they lie. Many threads may ask at once."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.core.boxes import offsets_of
from assay.data.headers import MAX_FILE_BYTES, Unreadable

_OPEN_SHARDS, _OPEN_GROUPS = 64, 16
_ROWS_AT_ONCE = 32


class Contents(ABC):
    run_length = 1
    """How many neighbouring rows are best read by one process."""

    @abstractmethod
    def __getitem__(self, row: int) -> bytes:
        """Raises Unreadable if it cannot be read."""

    @contextmanager
    def expecting(self, rows: np.ndarray) -> Iterator[Callable[[np.ndarray], None]]:
        """Say which rows will be asked for, roughly in order. What is yielded takes those that are finished with."""
        yield lambda done: None


class HeldContents(Contents):
    def __init__(self, cells: Sequence[bytes]) -> None:
        self.cells = cells

    def __getitem__(self, row: int) -> bytes:
        return self.cells[row]


class TarContents(Contents):
    """`places` has each row's shard, offset and size. A sample takes one system call, since shards stay open."""

    run_length = 256

    def __init__(self, paths: Sequence[Path], places: np.ndarray) -> None:
        self._places = places
        self._opened = lru_cache(_OPEN_SHARDS)(lambda shard: pa.OSFile(bytes(paths[shard])))

    def __getitem__(self, row: int) -> bytes:
        shard, offset, size = self._places[row].tolist()
        if not 0 < size <= MAX_FILE_BYTES:
            raise Unreadable("it is over the limit of 4 GiB" if size else "it is missing from its shard, or is a link")
        try:
            content: bytes = self._opened(shard).read_at(size, offset)
        except OSError as error:
            raise Unreadable("its shard can no longer be read") from error
        if len(content) < size:
            raise Unreadable("its shard has been cut off since it was opened")
        return content


class _Cursor:
    """A place in one row group: `cells` begin at the row `start`. Parquet can only be read forwards."""

    def __init__(self) -> None:
        self.lock, self.is_damaged = threading.Lock(), False
        self.batches: Iterator[pa.RecordBatch] | None = None
        self.start, self.cells = 0, pa.array([], pa.binary())


class ParquetContents(Contents):
    """A column of bytes, which `leaf` names. On the way to a row, the expected rows that it passes are kept."""

    def __init__(self, paths: Sequence[Path], footers: Sequence[pq.FileMetaData], leaf: str) -> None:
        self._paths, self._footers, self._leaf = paths, footers, leaf
        self._groups = [(shard, group) for shard, own in enumerate(footers) for group in range(own.num_row_groups)]
        sizes = [footers[shard].row_group(group).num_rows for shard, group in self._groups]
        self._starts, self.run_length = offsets_of(sizes), 8 * max(sizes, default=1)
        self._lock, self._cursor = threading.Lock(), lru_cache(_OPEN_GROUPS)(lambda group: _Cursor())
        self._expected: dict[int, np.ndarray] = {}
        self._held: dict[int, bytes] = {}

    def _are_expected(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.atleast_1d(np.any([own[rows] for own in self._expected.values()], axis=0))

    @contextmanager
    def expecting(self, rows: np.ndarray) -> Iterator[Callable[[np.ndarray], None]]:
        def release(done: np.ndarray) -> None:
            with self._lock:
                expected[done] = False
                for row in done[~self._are_expected(done)].tolist():
                    self._held.pop(row, None)

        (expected := np.zeros(self._starts[-1], bool))[rows] = True
        with self._lock:
            self._expected[id(expected)] = expected
        try:
            yield release
        finally:
            release(np.array(list(self._held), np.int64))
            with self._lock:
                del self._expected[id(expected)]
                self._cursor.cache_clear()

    def _advance(self, cursor: _Cursor, group: int, row: int) -> None:
        if cursor.batches is None or row < cursor.start:
            shard, number = self._groups[group]
            file = pq.ParquetFile(
                self._paths[shard], metadata=self._footers[shard], buffer_size=2**16, pre_buffer=False
            )
            cursor.batches = file.iter_batches(_ROWS_AT_ONCE, [number], [self._leaf], use_threads=False)
            cursor.start, cursor.cells = int(self._starts[group]), cursor.cells[:0]
        while row >= (start := cursor.start + len(cursor.cells)):
            cells = next(cursor.batches).column(0)
            cursor.start, cursor.cells = start, cells.flatten()[0] if pa.types.is_struct(cells.type) else cells
            with self._lock:
                for at in np.flatnonzero(self._are_expected(slice(start, start + len(cells)))).tolist():
                    self._held[start + at] = cursor.cells[at].as_py() or b""
        if cursor.start + len(cursor.cells) == self._starts[group + 1]:
            cursor.batches = None  # It holds a whole page.

    def _read(self, row: int) -> bytes:
        group = int(self._starts.searchsorted(row, "right")) - 1
        with self._lock:
            cursor = self._cursor(group)
        with cursor.lock:
            if (content := self._held.get(row)) is not None:
                return content
            try:
                if not cursor.is_damaged and not 0 <= row - cursor.start < len(cursor.cells):
                    self._advance(cursor, group, row)
            except (OSError, pa.ArrowInvalid, StopIteration):
                cursor.is_damaged = True
            if cursor.is_damaged:
                raise Unreadable("its row group is damaged, or its shard has changed since it was opened")
            return cursor.cells[row - cursor.start].as_py() or b""

    def __getitem__(self, row: int) -> bytes:
        if not (content := self._held.get(row) or self._read(row)):
            raise Unreadable("its cell is empty")
        return content
