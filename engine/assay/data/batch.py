"""A batch of pixels, and how batches are formed from images of mixed shapes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from assay.core.calibration import Scan
from assay.core.pixels import send


@dataclass(frozen=True)
class Batch:
    """Images of one shape and dtype, with their positions in the source and their labels as the source gives them."""

    indices: np.ndarray
    pixels: torch.Tensor
    labels: Sequence[Any] | None = None
    scans: Sequence[Scan] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(
            self.indices[rows], self.pixels[rows], self.labels and self.labels[rows], self.scans and self.scans[rows]
        )

    def take(self, rows: np.ndarray) -> "Batch":
        labels, scans = (own and [own[row] for row in rows] for own in (self.labels, self.scans))
        pixels = self.pixels[send(torch.from_numpy(rows), self.pixels.device)]
        return Batch(self.indices[rows], pixels, labels, scans)


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Rows that follow one another as a slice, which copies nothing."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _join(pieces: Sequence[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    labels = None if pieces[0].labels is None else [label for piece in pieces for label in piece.labels or ()]
    scans = [scan for piece in pieces for scan in piece.scans or ()] or None
    pixels = torch.cat([piece.pixels for piece in pieces])
    return Batch(np.concatenate([piece.indices for piece in pieces]), pixels, labels, scans)


def regroup(pieces: Iterable[Batch], size: int, most_pixels: float = math.inf) -> Iterator[Batch]:
    """Gather pieces into batches of `size`, by shape. Rare shapes wait for company, up to two batches in all.

    A batch of large images is shorter, so that it has no more than `most_pixels`.
    """
    waiting: dict[tuple[Any, ...], list[Batch]] = defaultdict(list)
    counts: dict[tuple[Any, ...], int] = defaultdict(int)

    def full(kind: tuple[Any, ...]) -> int:
        return int(max(1, min(size, most_pixels / max(1, math.prod(kind[0][1:])))))

    def fill(kind: tuple[Any, ...]) -> float:
        return counts.get(kind, 0) / full(kind)

    for piece in pieces:
        kind = (piece.pixels.shape[1:], piece.pixels.dtype, piece.pixels.device, piece.scans and piece.scans[0].kind)
        waiting[kind].append(piece)
        counts[kind] += len(piece)
        while fill(kind) >= 1 or (len(counts) > 2 and sum(map(fill, counts)) > 2):
            fullest = max(counts, key=fill)
            joined, length = _join(waiting.pop(fullest)), full(fullest)
            del counts[fullest]
            if len(joined) > length:
                waiting[fullest], counts[fullest] = [joined[length:]], len(joined) - length
            yield joined[:length]
    yield from map(_join, waiting.values())
