"""Files as a source."""

import itertools
import math
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.core.frames import drawn_on
from assay.core.hashing import digest, file_digest, key_of
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.data.decode.images import resized
from assay.data.decode.jpeg_png import EncodedImage, parse_header
from assay.data.decode.mask_files import read_mask
from assay.data.decode.options import ReadOptions
from assay.data.decode.sample import Decoded, decode, with_mask
from assay.data.headers import MAX_FILE_BYTES, Unreadable, picture_frame, read_whole
from assay.data.paths import is_picture, list_files, printable
from assay.data.scans.itk import data_file
from assay.data.sources.base import Chunks, Source
from assay.data.sources.reading import read_files


def file_keys(ids: np.ndarray) -> np.ndarray:
    return np.fromiter(map(key_of, ids), np.int64, len(ids))


def path_digest(path: str, most: float = MAX_FILE_BYTES) -> str:
    try:
        return file_digest(path, most)
    except IsADirectoryError:
        return digest(path_digest(f"{path}/{name}") for name in list_files(Path(path)))
    except OSError:  # Reading reports it.
        return ""


def stamp(path: str) -> int:
    """Changes when a file, or one in a folder, is written or replaced."""
    try:
        facts = os.stat(path)  # noqa: PTH116 - a Path for each of many files is slow
    except OSError:
        return 0
    if stat.S_ISDIR(facts.st_mode):
        return hash(tuple(stamp(f"{path}/{name}") for name in list_files(Path(path))))
    return hash((facts.st_ino, facts.st_size, facts.st_ctime_ns))


@dataclass(kw_only=True)
class FileSource(Source):
    """Files whose `ids` are their paths from `root`, as are their `masks`. A folder is a DICOM series."""

    from_disk = lies_in_files = True

    root: Path
    masks: np.ndarray | None = None

    @property
    def has_masks(self) -> bool:
        return self.masks is not None

    @cached_property
    def _has_scans(self) -> bool:
        return not all(map(is_picture, self.ids))

    @property
    def has_scans(self) -> bool:
        return self._has_scans

    @cached_property
    def only_pictures(self) -> bool:
        """Whether the samples are pictures and no more."""
        return self.masks is None and not self.has_scans and self.scaling.leaves_pictures_alone

    def decoder(self, reading: ReadOptions) -> str:
        return reading.loader if self.only_pictures else "pydicom and nibabel" if self.has_scans else "pillow"

    def resize(self, pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
        return resized(pixels, preprocessing)

    def turn_pixels(self, reading: ReadOptions) -> int | None:
        """Several batches, since the model's threads spin after each turn; but one if pictures may be of any size."""
        if self.decoder(reading) == "dali":
            return None
        return 2**23 if reading.preprocessing.size or self.has_scans else 0

    def _private_words(self) -> Iterator[Any]:
        yield from (str(self.root), *super()._private_words(), *(() if self.masks is None else self.masks))

    def shown_path(self, index: int) -> str:
        return self.shown_ids[index] if self.pseudonymise else printable(str(self.root / self.ids[index]))

    def _paths(self, indices: Iterable[int]) -> Iterator[list[str]]:
        """Each sample's files. A face-swap pair without a mask has an empty name for it."""
        columns = [names for names in (self.ids, self.masks) if names is not None]
        for at in indices:
            paths = [f"{self.root}/{names[at]}" for names in columns if names[at]]
            yield paths if self.only_pictures else [*paths, *filter(None, map(data_file, paths))]

    def image_file(self, index: int) -> str | bytes:
        return f"{self.root}/{self.ids[index]}"

    def readable_file(self, index: int) -> str | bytes:
        """`image_file` for a look at its header. It is empty if it cannot be had, which reading will report."""
        try:
            return self.image_file(index)
        except Unreadable:
            return b""

    def mask_file(self, index: int) -> Path | bytes:
        assert self.masks is not None
        return self.root / self.masks[index]

    def checksum(self) -> int:
        root, paths = str(self.root), itertools.chain.from_iterable(self._paths(range(len(self))))
        return hash(tuple(map(stamp, (f"{root}/{name}" for name in self.ids) if self.only_pictures else paths)))

    def content_digest(self) -> str:
        def of_share(share: np.ndarray) -> str:
            return digest("".join(map(path_digest, paths)) for paths in self._paths(share.tolist()))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return digest(pool.map(of_share, np.array_split(np.arange(len(self)), min(len(self), 256))))

    def encoded(self, index: int) -> EncodedImage | None:
        """The sample's file, if it is an ordinary JPEG or PNG file."""
        content = read_whole(f"{self.root}/{self.ids[index]}") if is_picture(self.ids[index]) else None
        return parse_header(content) if content else None

    @cached_property
    def _masks_drawn_on(self) -> str | None:
        """What the masks of turned pictures were drawn on, if all those agree whose shapes tell."""
        found = set()
        for index in range(len(self)):
            with suppress(Unreadable):
                if (image := picture_frame(self.image_file(index))).shape != image.stored_shape:
                    mask = picture_frame(self.mask_file(index))
                    found.add(drawn_on(mask.shape, image) if mask.turn.is_none else None)
        return known.pop() if len(known := found - {None}) == 1 else None

    def some_masks(self) -> Iterator[np.ndarray]:
        for index in self._spread() if self.masks is not None else ():
            with suppress(Unreadable):  # Reading reports it.
                yield read_mask(self.mask_file(index)).values

    def _file_and_header(self, index: int) -> tuple[str | bytes, EncodedImage | None]:
        return self.image_file(index), self.encoded(index)

    def decoded(self, index: int) -> Decoded:
        decoded = decode(*self._file_and_header(index), self.scaling)
        if decoded.has_16_bits:
            self.has_16_bits = True
        if self.masks is None:
            return decoded
        return with_mask(decoded, self.mask_file(index), self.scaling.annotated_on, lambda: self._masks_drawn_on)

    def typical_pixels(self) -> int:
        try:
            return math.prod(self.decoded(0).scan.shape)
        except Unreadable:  # Reading reports it.
            return super().typical_pixels()

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        return read_files(self, chunks, reading)
