"""What a run keeps so that it can be paired with another later, sample by sample, with no model.

``outcomes.parquet`` has a row group that names the samples, and then one for each condition. A column that
``samples.parquet`` has already is not saved again.
"""

import json
import os
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from assay.core.errors import InputError
from assay.core.hashing import file_digest
from assay.store.parts import write_groups

OUTCOMES = "outcomes.parquet"
_ABOUT = b"assay"


def is_public(column: str) -> bool:
    """Whether a record's column goes into the samples table."""
    return column != "sample" and not column.startswith("_")


def about_images(folder: Path, file: str) -> dict[str, Any]:
    """Where a run's images lie. The hash of one `file` tells that folder from another that later takes its place."""
    with suppress(OSError):
        return {"images": str(folder.resolve()), "image": [file, file_digest(folder / file)]}
    return {}


class Outcomes(ABC):
    """One model's records under each condition, clean first.

    Attributes:
        about: The names of the ``conditions``, and whatever the task needs to read the records again.
        rows: For each sample, or each group where those are scored: its ``id``, and the ``unit`` that it is resampled
            with. It may also give the ``group``, the ``sample``'s place in the data, and its ``file``.
    """

    about: dict[str, Any]
    rows: pa.Table

    @abstractmethod
    def column(self, condition: int, name: str) -> pa.ChunkedArray | None:
        """None if that condition has no such column."""

    def has(self, condition: int, name: str) -> bool:
        return self.column(condition, name) is not None

    def image_folder(self) -> Path | None:
        """The folder of the images, if the run may show them and they are still there."""
        if "images" not in self.about:
            return None
        folder, file = Path(self.about["images"]), self.about["image"]
        return folder if (folder / file[0]).is_file() and about_images(folder, file[0]).get("image") == file else None


@dataclass(frozen=True)
class HeldOutcomes(Outcomes):
    """Outcomes in memory. Of the `records`, only the `columns` are kept."""

    about: dict[str, Any]
    rows: pa.Table
    records: Sequence[pa.Table]
    columns: Sequence[str]

    def column(self, condition: int, name: str) -> pa.ChunkedArray | None:
        records = self.records[condition]
        return records[name] if name in self.columns and name in records.column_names else None


@dataclass
class _File:
    """A Parquet file that is read a few rows and columns at a time, and not held open."""

    path: Path

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The run folder {self.path.parent} is damaged: {error}") from error

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self._metadata.row_group(at).num_rows for at in range(self._metadata.num_row_groups))]

    def about(self) -> Any:
        with self._checked():
            return json.loads(self._metadata.metadata[_ABOUT])

    def groups(self, numbers: Sequence[int], columns: Sequence[str]) -> pa.Table:
        with self._checked(), pq.ParquetFile(self.path, metadata=self._metadata, memory_map=True) as file:
            return file.read_row_groups(numbers, columns, use_threads=False).select(columns)

    def rows(self, first: int, count: int, columns: Sequence[str]) -> pa.Table:
        with self._checked():
            numbers = range(bisect_right(self._starts, first) - 1, bisect_left(self._starts, first + count))
        return self.groups(numbers, columns).slice(first - self._starts[numbers[0]], count)


class _SavedOutcomes(Outcomes):
    """Each of the `places` says where the rows, or one condition's columns, lie in the two files."""

    def __init__(self, own: _File, samples: _File, about: dict[str, Any], places: Sequence[dict[str, Any]]) -> None:
        self.about, self._own, self._samples, (self._first, *self._places) = about, own, samples, places
        self._read: dict[tuple[int, str], pa.ChunkedArray] = {}

    @cached_property
    def rows(self) -> pa.Table:
        return self._own.groups([self._first["group"]], self._first["own"])

    def has(self, condition: int, name: str) -> bool:
        return name in self._places[condition]["in_samples"] or name in self._places[condition]["own"]

    def column(self, condition: int, name: str) -> pa.ChunkedArray | None:
        """Columns of single values are small and often wanted, so they are read together and kept."""
        place = self._places[condition]
        if (condition, name) in self._read or not self.has(condition, name):
            return self._read.get((condition, name))
        if name in place["own"]:
            return self._own.groups([place["group"]], [name])[name]
        names = [name] if name not in place["flat"] else place["flat"]
        table = self._samples.rows(place["first_sample"], len(self.rows), names)
        self._read |= {(condition, own): table[own] for own in names if own in place["flat"]}
        return table[name]


def write_outcomes(path: Path, models: Sequence[HeldOutcomes], in_samples: Sequence[pa.Table]) -> None:
    """`in_samples` are the records that the samples table is made of, in its order."""
    starts, row = {}, 0
    for records in in_samples:
        starts[id(records)], row = row, row + len(records)
    groups: list[pa.Table] = []

    def place(table: pa.Table, columns: Sequence[str]) -> dict[str, Any]:
        kept = [name for name in columns if name in table.column_names]
        shared = [name for name in kept if id(table) in starts and is_public(name)]
        number = len(groups)
        if own := [name for name in kept if name not in shared]:
            groups.append(table.select(own))
        flat = [name for name in shared if not pa.types.is_nested(table[name].type)]
        return {"group": number, "own": own, "in_samples": shared, "flat": flat, "first_sample": starts.get(id(table))}

    def portable(about: dict[str, Any]) -> dict[str, Any]:
        """A run folder is shared, so it holds the way to the images and not their whole path."""
        return (
            about | {"images": os.path.relpath(about["images"], path.parent.resolve())} if "images" in about else about
        )

    described = [
        (
            portable(own.about),
            [place(own.rows, own.rows.column_names), *(place(each, own.columns) for each in own.records)],
        )
        for own in models
    ]
    schema = pa.unify_schemas([table.schema for table in groups]).with_metadata({_ABOUT: json.dumps(described)})
    write_groups(path, groups, schema, max(map(len, groups)))


def read_outcomes(samples: Path) -> list[Outcomes]:
    """Of the run whose samples table is that file; none if the run kept none."""
    if not (path := samples.with_name(OUTCOMES)).is_file():
        return []
    described = (own := _File(path)).about()
    for about, _ in described:
        about |= {"images": str(samples.parent / about["images"])} if "images" in about else {}
    table = _File(samples)
    return [_SavedOutcomes(own, table, about, places) for about, places in described]
