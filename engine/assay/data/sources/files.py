"""Files as a source."""

import math
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from assay.core.hashing import digest, file_digest, key_of
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.data.decode.images import resized
from assay.data.decode.jpeg_png import EncodedImage, parse_header
from assay.data.decode.options import ReadOptions
from assay.data.decode.sample import Decoded, decode
from assay.data.headers import MAX_FILE_BYTES, Unreadable, read_whole
from assay.data.paths import is_picture, list_files
from assay.data.scans.windows import Scaling
from assay.data.sources.base import Chunks, Source
from assay.data.sources.reading import read_files


def file_keys(ids: np.ndarray) -> np.ndarray:
    return np.fromiter(map(key_of, ids), np.int64, len(ids))


def _path_digest(path: str) -> str:
    try:
        return file_digest(path, MAX_FILE_BYTES)
    except IsADirectoryError:
        return digest(_path_digest(f"{path}/{name}") for name in list_files(Path(path)))
    except OSError:  # Reading reports it.
        return ""


def _stamp(path: str) -> int:
    """Changes when a file, or one in a folder, is written or replaced."""
    try:
        facts = os.stat(path)  # noqa: PTH116 - a Path for each of many files is slow
    except OSError:
        return 0
    inside = (_stamp(f"{path}/{name}") for name in list_files(Path(path))) if stat.S_ISDIR(facts.st_mode) else ()
    return hash((facts.st_ino, facts.st_size, facts.st_ctime_ns, *inside))


@dataclass(kw_only=True)
class FileSource(Source):
    """Files whose `ids` are their paths from `root`, as are their `masks`. A folder is a DICOM series."""

    from_disk = True

    root: Path
    masks: np.ndarray | None = None

    def path(self, index: int) -> Path:
        return self.root / self.ids[index]

    @property
    def has_masks(self) -> bool:
        return self.masks is not None

    @cached_property
    def has_scans(self) -> bool:
        return not all(map(is_picture, self.ids))

    @cached_property
    def only_pictures(self) -> bool:
        """Whether the samples are pictures and no more."""
        return self.masks is None and not self.has_scans and self.scaling == Scaling()

    def decoder(self, reading: ReadOptions) -> str:
        return reading.loader if self.only_pictures else "pydicom and nibabel" if self.has_scans else "pillow"

    def resize(self, pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
        return resized(pixels, preprocessing)

    def turn_pixels(self, reading: ReadOptions) -> int | None:
        """Several batches, since the model's threads spin after each turn; but one if pictures may be of any size."""
        if self.decoder(reading) == "dali":
            return None
        return 2**23 if reading.preprocessing.size or self.has_scans else 0

    def _paths(self, indices: Iterable[int]) -> Iterator[list[str]]:
        """Each sample's files. A face-swap pair without a mask has an empty name for it."""
        columns = [names for names in (self.ids, self.masks) if names is not None]
        return ([f"{self.root}/{names[at]}" for names in columns if names[at]] for at in indices)

    def checksum(self) -> int:
        return hash(tuple(_stamp(path) for paths in self._paths(range(len(self))) for path in paths))

    def content_digest(self) -> str:
        def of_share(share: np.ndarray) -> str:
            return digest("".join(map(_path_digest, paths)) for paths in self._paths(share.tolist()))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return digest(pool.map(of_share, np.array_split(np.arange(len(self)), min(len(self), 256))))

    def encoded(self, index: int) -> EncodedImage | None:
        """The sample's file, if it is an ordinary JPEG or PNG file."""
        content = read_whole(f"{self.root}/{self.ids[index]}") if is_picture(self.ids[index]) else None
        return parse_header(content) if content else None

    def decoded(self, index: int) -> Decoded:
        mask = None if self.masks is None else self.root / self.masks[index]
        return decode(f"{self.root}/{self.ids[index]}", self.encoded(index), mask, self.scaling)

    def typical_pixels(self) -> int:
        try:
            return math.prod(self.decoded(0).scan.shape)
        except Unreadable:  # Reading reports it.
            return super().typical_pixels()

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        return read_files(self, chunks, reading)
