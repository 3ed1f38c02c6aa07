"""Tables that hold their images, as Hugging Face's Parquet files do."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.data.decode.jpeg_png import EncodedImage, parse_header
from assay.data.sources.files import FileSource


def _content(cell: Any) -> bytes | None:
    return cell.get("bytes") if isinstance(cell, dict) else cell if isinstance(cell, bytes) else None


def embedded_images(frame: pd.DataFrame, places: Mapping[str, int]) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The table with text in the columns of images, and by role the contents that those held."""
    contents = {}
    for role, at in places.items():
        cells = frame.iloc[:, at]
        if not len(cells) or not isinstance(cells.iloc[0], dict | bytes):
            continue
        own, frame = cells.map(_content), frame.copy(deep=False)
        if own.isna().all():
            frame.isetitem(at, cells.map(lambda cell: cell and cell.get("path")))
        else:
            contents[role] = own.fillna(b"")
            frame.isetitem(at, [f"row {number}" for number in frame.index])
    if contents and len(contents) < len(places):
        raise InputError("A table must hold both the images and their masks, or name files for both.")
    return frame, contents


def label_names(table: Path, header: str) -> dict[int, str] | None:
    """The names that Hugging Face's library saved for a column of class numbers."""
    if table.suffix.lower() != ".parquet":
        return None
    saved = json.loads((pq.read_schema(table).metadata or {}).get(b"huggingface", "{}"))
    return dict(enumerate(saved.get("info", {}).get("features", {}).get(header, {}).get("names", ()))) or None


@dataclass(kw_only=True)
class EmbeddedSource(FileSource):
    """`contents` has each sample's encoded picture under ``path``, and perhaps its mask under ``mask``."""

    contents: Mapping[str, list[bytes]]

    @classmethod
    def of(cls, listed: FileSource, contents: Mapping[str, list[bytes]]) -> "EmbeddedSource":
        return cls(contents=contents, **{own.name: getattr(listed, own.name) for own in fields(listed) if own.init})

    @property
    def has_scans(self) -> bool:
        return False

    def image_file(self, index: int) -> bytes:
        return self.contents["path"][index]

    def mask_file(self, index: int) -> bytes:
        return self.contents["mask"][index]

    def encoded(self, index: int) -> EncodedImage | None:
        return parse_header(self.image_file(index))

    def checksum(self) -> int:
        return hash(tuple(map(tuple, self.contents.values())))

    def content_digest(self) -> str:
        return digest(content for own in self.contents.values() for content in own)
