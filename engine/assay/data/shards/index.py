"""What opening shards gives, whatever their format: a row for each sample, and the way to its images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from assay.data.headers import Unreadable
from assay.data.shards.contents import Contents

Header = Callable[[str], str | None]
"""Gives the header under which a field is kept, or None if it is of no use to this job."""


class Pictures(NamedTuple):
    """A column of encoded images. `names` has their files' names, or nulls."""

    contents: Contents
    names: pa.ChunkedArray
    are_scans: bool

    def are_alike(self, row: int, other: int) -> bool:
        try:
            return self.contents[row] == self.contents[other]
        except Unreadable:  # Reading reports it.
            return False


@dataclass(kw_only=True)
class Index:
    """The samples of the shards that can be read.

    Attributes:
        counts: How many samples each of the `paths` holds.
        cells: The fields that were kept, as text. A list or an object is written as JSON.
        pictures: The columns that hold images or masks.
        others: The names of the fields that were not kept.
        class_names: For a column of class numbers, or of objects that have them, what the shards call each.
        damaged: Why each of the other shards cannot be read.
    """

    paths: list[Path]
    counts: list[int]
    cells: dict[str, pa.ChunkedArray]
    pictures: dict[str, Pictures]
    others: list[str]
    class_names: dict[str, dict[int, str]] = field(default_factory=dict)
    damaged: dict[Path, str]

    @property
    def shards(self) -> np.ndarray:
        """Each row's place in `paths`."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)


def as_cell(value: Any) -> str | None:
    return value if value is None or type(value) is str else msgspec.json.encode(value).decode()


def each_shard[T](read: Callable[[Path], T], paths: Iterable[Path]) -> tuple[dict[Path, T], dict[Path, str]]:
    """What `read` makes of each shard, and why it could make nothing of the others."""
    found, damaged = {}, {}
    for path in paths:
        try:
            found[path] = read(path)
        except (Unreadable, OSError) as error:
            damaged[path] = getattr(error, "strerror", None) or str(error)
    return found, damaged


def joined(tables: Sequence[pa.Table]) -> dict[str, pa.ChunkedArray]:
    """The columns of all tables, with nulls in the rows of a table that lacks one."""
    table = pa.concat_tables([pa.table({}), *tables], promote_options="default")
    return dict(zip(table.column_names, table.columns, strict=True))
