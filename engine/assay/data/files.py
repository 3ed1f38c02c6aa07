"""Image files as a source, and the threaded Pillow loader."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from assay.data.batch import Batch
from assay.data.headers import Unreadable, opened
from assay.data.images import read_image
from assay.data.source import Chunks, Reading, Source
from assay.errors import InputError
from assay.hashing import digest, file_digest, key_of

_SEARCH_SECONDS = 3
"""How long to look for more unreadable files after the first, so that one error can name them all."""


def file_keys(ids: np.ndarray) -> np.ndarray:
    return np.fromiter(map(key_of, ids), np.int64, len(ids))


@dataclass(kw_only=True)
class FileSource(Source):
    """Files whose `ids` are their paths from `root`."""

    root: Path

    def path(self, index: int) -> Path:
        return self.root / self.ids[index]

    def decoder(self, reading: Reading) -> str:
        return reading.loader

    def typical_pixels(self) -> int:
        try:
            with opened(self.path(0)) as image:
                return image.width * image.height
        except Unreadable:  # Reading reports it.
            return super().typical_pixels()

    def content_digest(self) -> str:
        def of_file(index: int) -> str:
            try:
                return file_digest(self.path(index))
            except OSError:  # Reading reports it.
                return ""

        shares = np.array_split(np.arange(len(self)), min(len(self), 256))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return digest(pool.map(lambda share: digest(map(of_file, share)), shares))

    def read(self, chunks: Chunks, reading: Reading) -> Iterator[Batch]:
        def with_pillow(index: int) -> torch.Tensor | None:
            try:
                return read_image(self.path(index), reading.preprocessing)
            except Unreadable as error:
                reading.skipped[int(index)] = str(error)
                return None

        deadline = None
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(torch.get_num_threads(), "assay-decode"))
            dali = None
            if reading.loader == "dali":
                from assay.data.dali import DaliDecoder

                dali = DaliDecoder(reading, max(map(len, chunks), default=1), pool)
            for chunk in chunks:
                for rows, pixels in dali.decode([self.path(index) for index in chunk]) if dali else ():
                    if deadline is None:
                        yield self._batch(chunk[rows], pixels)
                rest = chunk[dali.declined] if dali else chunk
                images = list(pool.map(with_pillow, rest))
                if reading.skipped and not reading.skip_unreadable:
                    deadline = deadline or time.monotonic() + _SEARCH_SECONDS
                    if time.monotonic() > deadline:
                        break
                    continue
                for row, image in enumerate(images):
                    if image is not None:
                        yield self._batch(rest[row : row + 1], image.unsqueeze(0))
        if deadline is not None:
            raise self._unreadable(reading.skipped)

    def _batch(self, indices: np.ndarray, pixels: torch.Tensor) -> Batch:
        return Batch(indices, pixels, None if self.labels is None else [self.labels[index] for index in indices])

    def _unreadable(self, reasons: dict[int, str]) -> InputError:
        lines = [f"  {self.path(index)}: {reasons[index]}" for index in sorted(reasons)[:20]]
        more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
        advice = (
            "Mend or remove them, or leave them out with --skip-unreadable (assay.Data(..., skip_unreadable=True))."
        )
        return InputError("\n".join(["These files cannot be read:", *lines, *more, advice]))
