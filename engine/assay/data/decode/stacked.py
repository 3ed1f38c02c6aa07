"""Small plain pictures, decoded a stack at a time. One by one, the Python around each would take most of the time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import torch

from assay.data.decode.images import from_levels
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.options import ReadOptions
from assay.data.headers import Unreadable

_MOST_PIXELS = 128 * 128


def is_small(plain: EncodedImage | None) -> bool:
    return plain is not None and plain.height * plain.width <= _MOST_PIXELS


class StackDecoder:
    """Decodes small plain pictures, and leaves out any stack that it fails on."""

    most_bytes = 4 * _MOST_PIXELS

    def __init__(self, reading: ReadOptions, pool: Executor) -> None:
        self._reading, self._pool = reading, pool

    def _stack(self, files: Sequence[EncodedImage]) -> np.ndarray | None:
        pictures = [file.decode() for file in files]
        if any(picture is None for picture in pictures):
            return None
        try:
            return from_levels(np.array(pictures), self._reading.preprocessing)
        except Unreadable:
            return None

    def decode(self, files: Sequence[EncodedImage | None]) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Yield rows of `files` with their (n, channels, height, width) pixels."""
        kinds, step = defaultdict(list), -(-len(files) // (2 * self._reading.threads))
        for row, file in enumerate(files):
            if file and is_small(file):
                kinds[file[1:]].append(row)
        shares = [rows[at : at + step] for rows in kinds.values() for at in range(0, len(rows), step)]
        stacks = list(self._pool.map(self._stack, ([files[row] for row in rows] for rows in shares)))
        return (
            (rows, torch.from_numpy(stack)) for rows, stack in zip(shares, stacks, strict=True) if stack is not None
        )
