"""Files as a source, and the threaded loader."""

import itertools
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from assay.data.batch import Batch, regroup
from assay.data.decoding import Decoded, decode
from assay.data.headers import MAX_FILE_BYTES, Unreadable
from assay.data.images import resized
from assay.data.listing import IMAGE_SUFFIXES, list_files, suffix
from assay.data.scans.windows import Scaling
from assay.data.source import Chunks, Reading, Source
from assay.data.threads import side_pool
from assay.errors import InputError
from assay.hashing import digest, file_digest, key_of
from assay.preprocessing import Preprocessing

_SEARCH_SECONDS = 3
"""How long to look for more unreadable files after the first, so that one error can name them all."""


def file_keys(ids: np.ndarray) -> np.ndarray:
    return np.fromiter(map(key_of, ids), np.int64, len(ids))


@dataclass(kw_only=True)
class FileSource(Source):
    """Files whose `ids` are their paths from `root`, as are their `masks`. A folder is a DICOM series."""

    root: Path
    masks: np.ndarray | None = None

    def path(self, index: int) -> Path:
        return self.root / self.ids[index]

    @property
    def task(self) -> str | None:
        return super().task if self.masks is None else "segmentation"

    @cached_property
    def has_scans(self) -> bool:
        return not all(suffix(name) in IMAGE_SUFFIXES for name in self.ids)

    @property
    def _plain(self) -> bool:
        """Whether the samples are pictures and no more."""
        return self.masks is None and not self.has_scans and self.scaling == Scaling()

    def decoder(self, reading: Reading) -> str:
        return reading.loader if self._plain else "pydicom and nibabel" if self.has_scans else "pillow"

    def resize(self, pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
        return resized(pixels, preprocessing)

    def _decode(self, index: int) -> Decoded:
        return decode(self.path(index), None if self.masks is None else self.root / self.masks[index], self.scaling)

    def typical_pixels(self) -> int:
        try:
            return math.prod(self._decode(0).scan.shape)
        except Unreadable:  # Reading reports it.
            return super().typical_pixels()

    def content_digest(self) -> str:
        def of_path(path: str) -> str:
            try:
                return file_digest(path, MAX_FILE_BYTES)
            except IsADirectoryError:
                return digest(of_path(f"{path}/{name}") for name in list_files(Path(path)))
            except OSError:  # Reading reports it.
                return ""

        def of_file(index: int) -> str:
            return "".join(
                of_path(f"{self.root}/{names[index]}") for names in (self.ids, self.masks) if names is not None
            )

        shares = np.array_split(np.arange(len(self)), min(len(self), 256))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return digest(pool.map(lambda share: digest(map(of_file, share)), shares))

    def read(self, chunks: Chunks, reading: Reading) -> Iterator[Batch]:
        def sample(index: int) -> Batch | None:
            try:
                make = partial(self._decode, index)
                decoded = reading.shared.get(index, make) if reading.shared else make()
                pixels = decoded.pixels(reading.preprocessing).unsqueeze(0)
            except Unreadable as error:
                reading.skipped[index] = str(error)
                return None
            self.note(*decoded.notes)
            labels = self.labels_of([index]) if decoded.mask is None else [decoded.mask]
            return Batch(np.array([index]), pixels, labels, None if self._plain else [decoded.scan])

        def several(indices: np.ndarray) -> list[Batch]:
            return list(regroup(filter(None, map(sample, indices.tolist())), len(indices)))

        deadline = None
        with ExitStack() as stack:
            pool = stack.enter_context(side_pool(reading.threads, "decode"))
            dali = None
            if self.decoder(reading) == "dali":
                from assay.data.dali import DaliDecoder

                dali = DaliDecoder(reading, max(map(len, chunks), default=1), pool)
            for chunk in chunks:
                for rows, pixels in dali.decode([self.path(index) for index in chunk]) if dali else ():
                    if deadline is None:
                        yield Batch(chunk[rows], pixels, self.labels_of(chunk[rows]))
                rest = chunk[dali.declined] if dali else chunk
                pieces = list(pool.map(several, np.array_split(rest, min(len(rest), 2 * reading.threads) or 1)))
                if reading.skipped and not reading.skip_unreadable:
                    deadline = deadline or time.monotonic() + _SEARCH_SECONDS
                    if time.monotonic() > deadline:
                        break
                    continue
                yield from itertools.chain.from_iterable(pieces)
        if deadline is not None:
            raise self._unreadable(reading.skipped, reading.may_skip)

    def _unreadable(self, reasons: dict[int, str], may_skip: bool) -> InputError:
        lines = [f"  {self.path(index)}: {reasons[index]}" for index in sorted(reasons)[:20]]
        more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
        advice = (
            "Mend or remove them, or leave them out with --skip-unreadable (assay.Data(..., skip_unreadable=True))."
        )
        return InputError("\n".join(["These files cannot be read:", *lines, *more, *[advice] * may_skip]))
