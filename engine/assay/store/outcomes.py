"""What a run keeps so that it can be paired with another later, sample by sample, with no model.

``outcomes.parquet`` has a row group that names the samples, and then one for each condition. A column that
``samples.parquet`` has already is not saved again.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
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


@dataclass(frozen=True)
class _Files:
    samples: Path
    _columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    def group(self, number: int, columns: Sequence[str]) -> pa.Table:
        try:
            with pq.ParquetFile(self.samples.with_name(OUTCOMES)) as file:
                return file.read_row_group(number, columns)
        except (OSError, ValueError) as error:
            raise InputError(f"The run folder {self.samples.parent} is damaged: {error}") from error

    def of_samples(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            try:
                with pq.ParquetFile(self.samples) as file:
                    self._columns[name] = file.read([name])[name]
            except (OSError, KeyError, ValueError) as error:
                raise InputError(f"The run folder {self.samples.parent} is damaged: {error}") from error
        return self._columns[name]


class _SavedOutcomes(Outcomes):
    """Each of the `places` says where the rows, or one condition's columns, lie in the two files."""

    def __init__(self, files: _Files, about: dict[str, Any], places: Sequence[dict[str, Any]]) -> None:
        self.about, self._files, (self._first, *self._places) = about, files, places

    @cached_property
    def rows(self) -> pa.Table:  # type: ignore[override]
        return self._files.group(self._first["group"], self._first["own"])

    def column(self, condition: int, name: str) -> pa.ChunkedArray | None:
        place = self._places[condition]
        if name in place["in_samples"]:
            return self._files.of_samples(name).slice(place["first_sample"], len(self.rows))
        return self._files.group(place["group"], [name])[name] if name in place["own"] else None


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
        return {"group": number, "own": own, "in_samples": shared, "first_sample": starts.get(id(table))}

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
    try:
        described, files = json.loads(pq.read_schema(path).metadata[_ABOUT]), _Files(samples)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The run folder {samples.parent} is damaged: {error}") from error
    for about, _ in described:
        about |= {"images": str(samples.parent / about["images"])} if "images" in about else {}
    return [_SavedOutcomes(files, about, places) for about, places in described]
