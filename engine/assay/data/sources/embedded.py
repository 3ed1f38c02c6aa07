"""Images that lie inside something else: shards, or the cells of a DataFrame. They are decoded as files are."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.data.batch import Batch
from assay.data.decode.jpeg_png import EncodedImage, parse_header
from assay.data.decode.options import ReadOptions
from assay.data.headers import Unreadable
from assay.data.paths import printable, scan_format
from assay.data.shards.contents import Contents, HeldContents
from assay.data.sources.base import Chunks
from assay.data.sources.files import FileSource, path_digest, stamp


def _content(cell: Any) -> bytes | None:
    return cell.get("bytes") if isinstance(cell, dict) else cell if isinstance(cell, bytes) else None


def embedded_images(frame: pd.DataFrame, places: Mapping[str, int]) -> tuple[pd.DataFrame, dict[str, Contents]]:
    """The table with text in the columns of images, and by role the contents that those held."""
    contents: dict[str, Contents] = {}
    for role, at in places.items():
        cells = frame.iloc[:, at]
        if not len(cells) or not isinstance(cells.iloc[0], dict | bytes):
            continue
        own, frame = cells.map(_content), frame.copy(deep=False)
        if own.isna().all():
            frame.isetitem(at, cells.map(lambda cell: cell and cell.get("path")))
        else:
            contents[role] = HeldContents(own.fillna(b"").tolist())
            frame.isetitem(at, [f"row {number}" for number in frame.index])
    if contents and len(contents) < len(places):
        raise InputError(
            f"The table holds the files' contents under {frame.columns[places[next(iter(contents))]]}, but only names "
            "in its other column. It must hold both the images and their masks, or name files for both."
        )
    return frame, contents


@dataclass(kw_only=True)
class EmbeddedSource(FileSource):
    """`contents` has the encoded images under ``path``, and perhaps masks under ``mask``. `rows` has each sample's."""

    lies_in_files = False

    contents: Mapping[str, Contents]
    rows: np.ndarray
    are_scans: bool = False

    @classmethod
    def of(cls, listed: FileSource, **own: Any) -> Self:
        return cls(**{each.name: getattr(listed, each.name) for each in fields(listed) if each.init} | own)

    @property
    def has_scans(self) -> bool:
        return self.are_scans

    @property
    def run_length(self) -> int:
        return self.contents["path"].run_length

    def image_file(self, index: int) -> bytes:
        return self.contents["path"][self.rows.item(index)]

    def mask_file(self, index: int) -> bytes:
        try:
            return self.contents["mask"][self.rows.item(index)]
        except Unreadable as error:
            raise Unreadable(f"its mask: {error}") from error

    def encoded(self, index: int) -> EncodedImage | None:
        try:
            return parse_header(self.image_file(index))
        except Unreadable:  # Decoding reports it.
            return None

    def _file_and_header(self, index: int) -> tuple[bytes, EncodedImage | None]:
        encoded = parse_header(content := self.image_file(index))
        if not (encoded or self.are_scans) and scan_format(content):
            raise Unreadable("it is a scan, but the first samples are pictures")  # So the run may not be private.
        return content, encoded

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        rows = self.rows[np.concatenate([self.rows[:0], *chunks])]
        with ExitStack() as stack:
            releases = [stack.enter_context(own.expecting(rows)) for own in self.contents.values()]
            for batch in super().read(chunks, reading):
                for release in releases:
                    release(self.rows[batch.indices])
                yield batch


@dataclass(kw_only=True)
class HeldSource(EmbeddedSource):
    """The images of a table in memory."""

    def _cells(self) -> Iterator[bytes]:
        return (own[row] for own in self.contents.values() for row in self.rows.tolist())

    def checksum(self) -> int:
        return hash(tuple(self._cells()))

    def content_digest(self) -> str:
        return digest(self._cells())


def stamp_of(paths: list[Path]) -> int:
    return hash(tuple(stamp(str(path)) for path in paths))


@dataclass(kw_only=True)
class ShardSource(EmbeddedSource):
    """Samples in shards.

    Attributes:
        shards: The place in `paths` of each row's shard.
        columns: What the shards call the images, and the masks.
        indexed: The `checksum` from before the shards were opened. The way to each image holds only for those files.
    """

    paths: list[Path]
    shards: np.ndarray
    columns: list[str]
    indexed: int

    def _private_words(self) -> Iterator[Any]:
        yield from super()._private_words()
        yield from (text for path in self.paths for text in (str(path), path.name))

    def shown_path(self, index: int) -> str:
        shard = self.shards[self.rows[index]]
        if self.pseudonymise:
            return f"{self.shown_ids[index]} in shard {shard + 1:,}"
        return f"{self.ids[index]} in {printable(str(self.paths[shard]))}"

    def checksum(self) -> int:
        return stamp_of(self.paths)

    def pin(self) -> None:
        if self._pinned is None and self.checksum() != self.indexed:
            raise self._changed()
        super().pin()

    def content_digest(self) -> str:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return digest([*self.columns, *pool.map(partial(path_digest, most=math.inf), map(str, self.paths))])
